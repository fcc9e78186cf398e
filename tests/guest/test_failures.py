"""How failures are classed, shown and explained."""

import pytest
from jobs import FRAMES, conversation, needs

ROWS = [
    {"patient": "Quillfeather", "weight_kg": 70, "ward": "Zephyr"},
    {"patient": "Marrowby", "weight_kg": None, "ward": "Zephyr"},
]
DF = FRAMES + "df = pd.DataFrame(data)\n"


def assert_hint(outcome, *phrases):
    hint = outcome.exit["hint"]
    assert all(phrase in hint for phrase in phrases), outcome.exit
    assert not any(value in hint for value in ("Quillfeather", "Marrowby", "Zephyr")), hint


def test_the_traceback_shows_the_code_and_where_a_library_raised(run):
    outcome = run("import json\ndef load():\n    return json.loads('x')\nload()")
    lines = outcome.exit["traceback"].splitlines()
    assert lines[:6] == [
        "Traceback (most recent call last):",
        '  File "<code>", line 4, in <module>',
        "    load()",
        '  File "<code>", line 3, in load',
        "    return json.loads('x')",
        "  [2 library frames]",
    ]
    assert lines[6].startswith('  File "json/decoder.py", line')
    assert (outcome.exit["line"], outcome.exit["clean"], outcome.parts["stderr"]) == (3, False, b"")


def test_a_failed_job_has_no_result(run):
    assert "result.json" not in run("result = 1\n1 / 0").parts


def test_tracebacks_and_messages_are_bounded_and_stable(run):
    assert len(run("def f(): f()\nf()").exit["traceback"]) < 2000
    assert len(run("raise ValueError('x' * 10**7)").exit["message"]) == 2000
    assert run("raise ValueError(object())").exit["message"] == "<object object>"
    assert run(r"raise ValueError('\ud800')").exit["message"] == "\ufffd"
    assert run("class E(Exception):\n    def __str__(self): 1 / 0\nraise E").exit["type"] == "E"


def test_a_chain_shows_both_exceptions(run):
    text = run("try:\n    1 / 0\nexcept Exception as e:\n    raise ValueError('no mean') from e").exit["traceback"]
    assert text.index("ZeroDivisionError") < text.index("ValueError: no mean")


def test_the_line_is_found_in_a_pool_worker_and_in_a_coroutine(run):
    assert run("import multiprocessing as m\ndef f(x):\n    1 / x\nm.Pool(1).map(f, [0])").exit["line"] == 3
    ending = run("async def f():\n    1 / 0\nawait f()").exit
    assert (ending["line"], ending["traceback"].count('File "')) == (2, 2)


@pytest.mark.parametrize(("argument", "status", "stderr"), [("3", 3, b""), ("'bad'", 1, b"bad\n"), ("256", 1, b"")])
def test_a_failing_exit_is_clean_and_keeps_the_result(run, argument, status, stderr):
    outcome = run(f"import sys\nresult = 1\nsys.exit({argument})")
    assert [outcome.exit[key] for key in ("kind", "type", "exit_code", "clean")] == ["exit", "SystemExit", status, True]
    assert (outcome.parts["stderr"], outcome.parts["result.json"]) == (stderr, b"1")


# Tests of the backends meet these limits for real; here the system's error is injected.
@pytest.mark.parametrize(
    ("code", "kind", "phrase"),
    [
        ("raise OSError(errno.EROFS, 'Read-only', '/etc/x')", "blocked", "'/etc/x'"),
        ("try: raise OSError(errno.EACCES, 'No', '/x')\nexcept OSError: raise RuntimeError", "blocked", "'/x'"),
        ("try: raise OSError(errno.EACCES, 'No', '/x')\nexcept OSError: nope", "exception", "Defined so far"),
        ("socket.getaddrinfo('db.invalid', 1, flags=socket.AI_NUMERICHOST)", "blocked", "db.invalid"),
        ("raise OSError(errno.ENETUNREACH, 'Unreachable')", "blocked", "no network"),
        ("raise BlockingIOError(errno.EAGAIN, 'Again')", "exception", ""),
        ("subprocess.run([sys.executable, '-m', 'pip', 'install', '--no-index', 'x'])", "blocked", "pip install"),
        ("os.system('pip install --no-index x')", "blocked", "pip install"),
        ("subprocess.run(['no-such-program'])", "file_not_found", "program 'no-such-program'"),
        ("import json.nope", "exception", ""),
        ("x = 1\0", "syntax_error", ""),
    ],
)
def test_each_kind_of_failure_is_told_apart(run, code, kind, phrase):
    ending = run("import errno, os, socket, subprocess, sys\n" + code).exit
    assert ending["kind"] == kind and phrase in ending["hint"], ending


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        ("bytearray(1 << 60)", "out_of_memory"),
        ("raise OSError(errno.ENOSPC, 'Full')", "output_limit"),
        ('raise RuntimeError("can\'t start new thread")', "process_limit"),
        ("if 0: os.fork()\nraise BlockingIOError(errno.EAGAIN, 'Again')", "process_limit"),
    ],
)
def test_a_limit_is_told_apart_and_leaves_the_hint_to_the_host(run, code, kind):
    ending = run("import errno, os\n" + code).exit
    assert (ending["kind"], ending["hint"]) == (kind, None)


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_host_that_the_proxy_refuses_is_named(run, scheme):
    ending = run(f"import urllib.request\nurllib.request.urlopen('{scheme}://api.invalid/')", network=True).exit
    assert ending["kind"] == "blocked" and "api.invalid" in ending["hint"], ending


def test_a_missing_module_leaves_the_hint_to_the_host(run):
    ending = run("try: import absent\nexcept ImportError: raise ImportError('install absent')").exit
    assert (ending["kind"], ending["hint"]) == ("missing_module", None)


@needs("pandas")
def test_a_folder_that_pandas_misses_on_another_computer_is_explained(warm):
    outcome = warm(FRAMES + "pd.DataFrame().to_csv('/Users/someone/out.csv')")
    assert outcome.exit["kind"] == "file_not_found"
    assert_hint(outcome, "cannot see anyone's own computer")


def test_a_missing_file_lists_the_staged_ones(run):
    outcome = run("open('C:/reports/Sales.csv')", files={"sales.csv": "", "notes.txt": ""})
    assert outcome.exit["kind"] == "file_not_found"
    assert_hint(outcome, "Did you mean 'sales.csv'", "notes.txt", "/workspace")


@pytest.mark.parametrize(
    ("code", "phrases"),
    [
        ("sum(r['Weight'] for r in data)", ["Did you mean 'weight_kg'", "'ward'"]),
        ("[r['kg'] for r in data]", ["'patient', 'weight_kg', 'ward'"]),
        ("import operator\nsorted(data, key=operator.itemgetter('kg'))", ["'weight_kg'"]),
        ("t = {}\nfor r in data: t[r['wards']] = 1", ["Did you mean 'ward'"]),
        ("t = {}\nfor r in data: t[r['ward']] += 1", ["defaultdict"]),
        ("{r['patient']: 1 for r in data}['x']", []),
        ("by = {r['patient']: r for r in data}\nby['Quillfeathers']", ["no such key"]),
        ("s = {'total': 1}\ns['totals']", ["Did you mean 'total'"]),
        ("data[0].ward", ["row['name']", "'ward'"]),
        ("data.groupby('ward')", ["pd.DataFrame(data)"]),
        ("data['ward']", ["pd.DataFrame(data)", "'ward'"]),
        ("rows[0]", ["pd.DataFrame(data)"]),
        ("sum(r['weight_kg'] for r in data)", ["is not None"]),
        ("sum(r['ward'] for r in data)", ["text"]),
        ("np.mean([1])", ["import numpy as np"]),
        ("x = null", ["None"]),
        ("input()", ["in the code"]),
        ("import math\nmath.sqr(2)", ["Did you mean 'sqrt'"]),
        ("!ls", ["notebook"]),
        ("return 1", ["`result`"]),
    ],
)
def test_a_hint_says_what_to_do_and_holds_no_row_value(warm, code, phrases):
    assert_hint(warm(code, data=ROWS), *phrases)


def test_hints_know_the_other_inputs(run):
    assert_hint(run("len(data)"), "no rows")
    assert_hint(run("data[0]['dose']", parts=conversation([{"dose": 1}], ROWS)), "results[0]['data']")
    assert_hint(run("results[0]['rows']", parts=conversation(ROWS)), "'tool_call_id'", "'data'")
    code = "import csv\nfor row in csv.DictReader(open('a.csv')): row['kg']"
    assert_hint(run(code, files={"a.csv": "name,mass\nMarrowby,1\n"}), "'name', 'mass'")


@needs("pandas")
@pytest.mark.parametrize(
    ("code", "phrase"),
    [
        ("df['weight']", "Did you mean 'weight_kg'"),
        ("df.weight", "Did you mean 'weight_kg'"),
        ("df[['ward', 'weight']]", "Did you mean 'weight_kg'"),
        ("df.groupby('ward')['weight'].sum()", "Did you mean 'weight_kg'"),
        ("pd.DataFrame(data).sort_values('weight')", "Did you mean 'weight_kg'"),
        ("df.query('weight > 1')", "Did you mean 'weight_kg'"),
        ("df.apply(lambda row: row['weight'], axis=1)", "Did you mean 'weight_kg'"),
        ("df.groupby('ward').count()['ward']", "reset_index"),
        ("df.pivot(index='ward', columns='patient', values='weight_kg')['x']", "2 named after values"),
    ],
)
def test_a_wrong_column_lists_the_real_ones(warm, code, phrase):
    assert_hint(warm(DF + code, data=ROWS), phrase)


@needs("statsmodels", "seaborn", "plotnine")
@pytest.mark.parametrize(
    "code",
    [
        "import statsmodels.formula.api as smf\nsmf.ols('weight ~ ward', df)",
        "import seaborn\nseaborn.histplot(df, x='weight')",
        "from plotnine import *\n(ggplot(df, aes('weight')) + geom_bar()).show()",
        "from plotnine import *\nggplot(df, aes('weight')) + geom_bar()",
    ],
)
def test_a_wrong_column_in_a_formula_or_a_plot_lists_the_real_ones(warm, code):
    assert_hint(warm(DF + code, data=ROWS), "Did you mean 'weight_kg'")
