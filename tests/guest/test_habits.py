"""Habits of models that must work, or be answered with advice that a model can follow."""

import re
import tempfile

import pytest
from jobs import FRAMES, PLOTS, needs, result, succeeded


def warnings(outcome):
    return " ".join(succeeded(outcome).exit["warnings"])


def test_files_saved_in_tmp_or_home_are_named(run):
    code = """
import os, pathlib, tempfile
os.makedirs(f'{tempfile.gettempdir()}/out')
open(f'{tempfile.gettempdir()}/out/trend.csv', 'w').write('a')
(pathlib.Path.home() / 'chart.svg').write_text('a')
"""
    said = warnings(run(code))
    assert all(words in said for words in ("'/tmp/out/trend.csv'", "'~/chart.svg'", "/workspace"))


def test_a_file_saved_in_the_machines_own_tmp_is_named(run):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        assert f"{folder}/trend.csv" in warnings(run(f"open('{folder}/trend.csv', 'w').close()"))


@pytest.mark.parametrize(
    ("code", "named"),
    [
        ("with tempfile.NamedTemporaryFile(suffix='.csv', delete=False) as f: f.write(b'a')", "/tmp/tmp*.csv"),
        ("open(tempfile.mkdtemp() + '/report.csv', 'w').write('a')", "/tmp/tmp*/report.csv"),
        ("tempfile.mkstemp(prefix='plot-', suffix='.png')", "/tmp/plot-*.png"),
        ("open(tempfile.mktemp('.txt'), 'w').write('a')", "/tmp/tmp*.txt"),
        ("os.rename(tempfile.mkstemp()[1], tempfile.gettempdir() + '/moved.csv')", "/tmp/moved.csv"),
        ("open(tempfile.gettempdir() + '/data.json', 'w').write('[]')", "/tmp/data.json"),
        ("open('a.csv', 'w').write('1'); open(tempfile.gettempdir() + '/a.csv', 'w').write('2')", "/tmp/a.csv"),
    ],
)
def test_the_codes_own_temporary_files_are_named_alike_in_every_run(run, warm, code, named):
    code = f"import os, tempfile\n{code}"
    said = warnings(run(code, data=[{"kg": 70}]))
    assert f": '{named}'. " in said
    assert warnings(warm(code, data=[{"kg": 70}])) == said


def test_caches_the_temporary_files_of_libraries_and_copied_files_are_not_named(run):
    code = """
import multiprocessing.util, os, shutil, tempfile, urllib.request
urllib.request.urlretrieve('data:,a')
open(multiprocessing.util.get_temp_dir() + '/part.csv', 'w').write('b')
with tempfile.TemporaryDirectory() as folder: open(folder + '/gone.csv', 'w').write('c')
with tempfile.NamedTemporaryFile(delete=False) as file: file.write(b'd')
shutil.copy(file.name, 'renamed.txt')
for folder in ('.cache/fonts', '.config', 'numba_cache', 'seaborn' + '-data'):
    os.makedirs(os.path.expanduser(f'~/{folder}'))
    open(os.path.expanduser(f'~/{folder}/entry'), 'w').write('e')
open(os.path.expanduser('~/kept.txt'), 'w').close()
shutil.copy(os.path.expanduser('~/kept.txt'), '.')
"""
    assert warnings(run(code)) == ""


@needs("matplotlib", "openpyxl")
@pytest.mark.parametrize("start", ["", "import tempfile\n"])
def test_real_libraries_leave_nothing_to_mention(run, start):
    assert warnings(run(start + FRAMES + PLOTS + "plt.plot([1]); pd.DataFrame([1]).to_excel('a.xlsx')")) == ""


def test_mnt_data_is_the_workspace(warm):
    code = """
import os, pathlib, subprocess
os.makedirs('/mnt/data', exist_ok=True)
name = 'report.txt'
with open(f'/mnt/data/{name}', 'w') as file: file.write(open('/mnt/data/given.txt').read())
(pathlib.Path('/mnt') / 'data' / 'joined.txt').write_text('b')
subprocess.run('echo c >/mnt/data/shell.txt', shell=True, check=True)
print('saved to /mnt/data/report.txt', file.name, 'sandbox:/mnt/data/report.txt', os.path.realpath('/mnt/data'))
[file.name, '/mnt/database']
"""
    for _ in range(2):
        outcome = warm(code, files={"given.txt": "a"})
        files = {name: content for name, content in outcome.parts.items() if name.startswith("files/")}
        assert (result(outcome), warnings(outcome)) == (["/mnt/data/report.txt", "/mnt/database"], "")
        assert files == {"files/report.txt": b"a", "files/joined.txt": b"b", "files/shell.txt": b"c\n"}
        assert outcome.parts["stdout"] == (
            b"saved to /mnt/data/report.txt /mnt/data/report.txt sandbox:/mnt/data/report.txt /workspace\n"
        )


def test_a_missing_file_in_mnt_data_keeps_its_name(run):
    ending = run("open('/mnt/data/sale.csv')", files={"sales.csv": ""}).exit
    assert ending["message"].endswith("'/mnt/data/sale.csv'")
    assert "Did you mean 'sales.csv'" in ending["hint"] and "own computer" not in ending["hint"]


def test_rows_about_mnt_data_can_still_be_filtered(run):
    code = "sum(row['gb'] for row in data if row['path'].startswith('/mnt/data'))"
    assert result(run(code, data=[{"path": "/mnt/data/a", "gb": 3}, {"path": "/srv", "gb": 4}])) == 3


@needs("pandas")
@pytest.mark.parametrize(
    "value",
    [
        "pd.Series(1, index=names[:64])",
        "pd.DataFrame({'g': names, 'v': 1}).groupby('g').sum()",
        "pd.Index(names)",
        "pd.Categorical(names)",
        "np.array([[name] * 20 for name in names[:64]])",
    ],
)
def test_a_few_hundred_groups_print_whole(warm, value):
    printed = succeeded(warm(FRAMES + f"names = [f'g{{n:03}}' for n in range(366)]\nprint({value})")).parts["stdout"]
    assert all(b"g%03d" % number in printed for number in range(64))


@needs("pandas")
def test_long_frames_and_arrays_print_short(warm):
    printed = succeeded(warm(FRAMES + "print(pd.DataFrame({'a': range(401)}), np.arange(2001))")).parts["stdout"]
    assert printed.count(b"\n") == 14 and b"[401 rows x 1 columns]" in printed and len(printed) < 300


@needs("numpy")
def test_arrays_print_alike_whichever_thread_imported_numpy(run):
    code = "import threading\nt = threading.Thread(target=__import__, args=['numpy']); t.start(); t.join()\n"
    assert result(run(code + "import numpy\n'...' in str(numpy.arange(1500))")) is False


@pytest.mark.parametrize(
    ("code", "phrase"),
    [
        (r"n = 2\nprint(n)", "real line breaks"),
        (r"def f():\n    return 1\nf()", "real line breaks"),
        (r"print(\"a\")", "plain quotes"),
        (r"```python\nprint(1)\n```", "real line breaks"),
        ("if 1 &lt; 2: pass", "&lt; for '<'"),
        ("print(&quot;a&quot;)", "HTML entities"),
        ("print(&#39;a&#39;)", "HTML entities"),
        ("x = [n for n in (1, 2)\n     if n &gt;= 2]", "HTML entities"),
        ("a = 1\nb = a &gt; 0", "HTML entities"),
        ("{'R&D': 1}['R&amp;D']", "HTML entities"),
        pytest.param(FRAMES + "pd.DataFrame({'a': [1]}).query('a &gt; 0')", "HTML entities", marks=needs("pandas")),
    ],
)
def test_escaped_code_that_fails_is_told_why(warm, code, phrase):
    assert phrase in warm(code).exit["hint"]


@pytest.mark.parametrize("code", ["print('a\\n' 1)", "print('&lt;' 1)", "print('&lt;', nope)", "x = 1 \\ 2"])
def test_escapes_are_not_blamed_for_other_mistakes(warm, code):
    assert not re.search("escaped|HTML", warm(code).exit["hint"])


@pytest.mark.parametrize(
    ("code", "phrase"),
    [
        (r"# triple it\nn = 2\nprint(n * 3)", "None of the code ran"),
        (r"#!/usr/bin/env python\r\n6 * 7" + "\n", "None of the code ran"),
        (r"import math  # roots\nprint(\"a\\n\", math.sqrt(4))", "The rest of line 1"),
        ("n = 2\n" + r"# triple it\nprint(n * 3)", "The rest of line 2"),
    ],
)
def test_a_comment_that_swallows_code_gets_a_warning(warm, code, phrase):
    said = warnings(warm(code))
    assert phrase in said and "escaped" in said


@pytest.mark.parametrize(
    "code",
    [
        r"parts = 'a'.split()  # not on \n or \t",
        r"print('# title\nx = 1')",
        "n = 1\n" + r"# print('a\nb = 3')",
        "html = '<p>R&amp;D</p>'.replace('&amp;', '&')",
    ],
)
def test_escapes_that_are_meant_get_no_warning(warm, code):
    assert warnings(warm(code, data=[{"unit": "R&D"}])) == ""


def test_a_filter_that_an_entity_empties_gets_a_warning(warm):
    code = "sum(row['unit'] == 'R&amp;D' for row in data)"
    assert "HTML entity" in warnings(warm(code, data=[{"unit": "R&D"}]))
    assert warnings(warm(code, data=[{"unit": "R&amp;D"}])) == ""


@pytest.mark.parametrize(
    ("code", "options"),
    [
        ("data", {}),
        ("data", {"files": {"a.csv": ""}}),
        ("input()", {}),
        ("open('none.csv')", {}),
        ("import os\nos.environ['SECRET_KEY']", {}),
        ("import os\nos.system('pip install --no-index x')", {}),
        ("import errno\nraise OSError(errno.ENETUNREACH, 'Unreachable')", {}),
        ("import urllib.request\nurllib.request.urlopen('http://api.invalid/')", {"network": True}),
    ],
)
def test_a_hint_asks_for_nothing_that_a_models_tool_lacks(run, code, options):
    hint = run(code, **options).exit["hint"]
    beyond = r"profile|[Ss]tage|administrator|operator|send `data`|`(variables|files|network|secrets)`"
    assert hint and not re.search(beyond, hint), hint
