"""The code runs as an ordinary script, whatever it was wrapped in."""

import gzip
import io
import zipfile

import pytest
from jobs import result, succeeded

F = "`" * 3


def test_classes_of_the_main_module_can_be_pickled_and_inspected(run):
    code = """
from __future__ import annotations
import dataclasses, inspect, pickle
@dataclasses.dataclass
class Reading:
    value: int
def double(x):
    return 2 * x
result = [__name__, pickle.loads(pickle.dumps(Reading(3))).value, inspect.getsource(double), inspect.getsource(Reading)]
"""
    name, value, function, kind = result(run(code))
    assert (name, value, function) == ("__main__", 3, "def double(x):\n    return 2 * x\n")
    assert "value: int" in kind


def test_the_runners_own_future_imports_do_not_reach_the_code(run):
    assert result(run("def f(x: int): pass\nf.__annotations__['x'] is int")) is True


@pytest.mark.parametrize("method", ["None", "'spawn'", "'forkserver'"])
def test_a_process_pool_works_whichever_start_method_is_asked_for(run, method):
    code = f"import multiprocessing as m\ndef f(x): return -x\nwith m.get_context({method}).Pool(2) as p: result = p.map(f, [1])"  # noqa: E501
    assert result(run(code)) == [-1]


def test_a_staged_module_can_be_imported_but_replaces_no_installed_one(run):
    broken = "raise SystemExit('shadowed')"
    files = {"rates.py": "VAT = 20", "json.py": broken, "difflib.py": broken, "decimal.py": broken}
    assert result(run("import rates, decimal\n[rates.VAT, decimal.Decimal(1)]", files=files)) == [20, "1"]
    assert "total" in run("total = 1\ntotl", files=files).exit["hint"]


def test_the_result_is_return_var_then_result_then_the_final_expression(run):
    assert result(run("a = 1\nresult = 2\n3", return_var="a")) == 1
    assert result(run("result = None\n3")) is None
    assert result(run("n + 1", variables={"n": 2})) == 3
    assert "result.json" not in succeeded(run("print(3)")).parts
    assert result(run("import sys\nresult = 4\nsys.exit(0)\nresult = 5")) == 4


def test_a_missing_return_var_fails_and_lists_the_names(run):
    ending = run("import os\ntotals = 1", return_var="total").exit
    assert (ending["kind"], ending["type"]) == ("exception", "NameError")
    assert "Did you mean 'totals'" in ending["hint"]


def test_top_level_await_works_in_statements_and_in_the_final_expression(run):
    assert result(run("import asyncio\nx = await asyncio.sleep(0, 2)\nawait asyncio.sleep(0, x + 1)")) == 3


@pytest.mark.parametrize(
    "code",
    [
        f"{F}python\nresult = 7\n{F}",
        f"\n{F}\r\nresult = 7\r\n{F}\r\n",
        f"Here's the code:\n\n{F}Python\nx = 3\n{F}\nIt's followed by:\n{F}py\nresult = x + 4\n{F}\nDone!",
        f"{F}bash\npip install x\n{F}\n{F}python\nresult = 7\n{F}\nOutput:\n{F}\nseven and more\n{F}",
        f"1. Run:\n   {F}python\n   if True:\n       result = 7\n   {F}",
        "~~~python\nresult = 7\n~~~",
        f"{F}python\nresult = 7",
        f"{F}python\nresult = 7{F}",
        f"result = 7\n{F}",
        f"{F}python result = 7{F}",
        f"{F}python\ntext = '''\n{F}\n'''\nresult = len(text) + 2\n{F}",
        "    x = 7\n    result = x",
        "\ufeffresult = 7",
        "%matplotlib inline\nresult = (17\n% 10)",
    ],
)
def test_code_is_recovered_from_its_wrapping(warm, code):
    assert result(warm(code)) == 7


def test_line_numbers_count_the_lines_of_the_wrapping(run):
    assert run(f"Try:\n{F}python\nx = 1\n{F}\nthen\n{F}python\nx / 0\n{F}").exit["line"] == 7
    ending = run(f"{F}python\nx = 1\nif x\n{F}").exit
    assert (ending["kind"], ending["line"]) == ("syntax_error", 3)


def test_a_fence_in_a_string_is_not_run_in_place_of_broken_code(run):
    ending = run(f"usage = '''\n{F}python\nresult = 1\n{F}\n'''\nif usage\n").exit
    assert (ending["kind"], ending["line"]) == ("syntax_error", 6)


def test_a_notebook_install_line_is_skipped_with_a_warning(run):
    outcome = run("!pip install json\nimport json\n1")
    assert result(outcome) == 1
    assert "Line 1 was skipped" in outcome.exit["warnings"][0]


def test_threads_are_joined_and_exit_handlers_run(run):
    code = """
import atexit, threading
result = []
atexit.register(print, 'handler')
def finish():
    threading.main_thread().join()
    result.append(1)
    print('thread')
threading.Thread(target=finish).start()
threading.Thread(target=threading.Event().wait, daemon=True).start()
"""
    outcome = run(code)
    assert (result(outcome), outcome.parts["stdout"]) == ([1], b"thread\nhandler\n")


def test_files_left_open_are_completed(run):
    code = """
import gzip, io, sys, zipfile
text = open('a.txt', 'w'); text.write('text')
packed = gzip.open('b.gz', 'wt'); packed.write('packed')
archive = zipfile.ZipFile('c.zip', 'w'); archive.writestr('inner', 'zipped')
sys.stdout = io.TextIOWrapper(sys.stdout.buffer); print('buffered')
"""
    parts = succeeded(run(code)).parts
    assert (parts["files/a.txt"], parts["stdout"]) == (b"text", b"buffered\n")
    assert gzip.decompress(parts["files/b.gz"]) == b"packed"
    assert zipfile.ZipFile(io.BytesIO(parts["files/c.zip"])).read("inner") == b"zipped"


def test_a_forked_child_that_reaches_the_end_does_not_report(run):
    code = "import os\npid = os.fork()\nresult = os.waitpid(pid, 0)[1] if pid else 'child'"
    assert result(run(code)) == 0


def test_the_workspace_has_its_usual_name_wherever_it_is(run):
    code = """
import json, os, sqlite3
name = 'out.txt'
open(f'/workspace/{name}', 'w').write(str(json.load(open('/workspace/data.json'))['data']))
print('saved to /workspace/out.txt', os.path.abspath(name))
result = [os.getcwd(), f'{name}/workspace', '/workspaces']
"""
    outcome = run(code, data=[1])
    assert result(outcome) == ["/workspace", "out.txt/workspace", "/workspaces"]
    assert outcome.parts["stdout"] == b"saved to /workspace/out.txt /workspace/out.txt\n"
    assert outcome.parts["files/out.txt"] == b"[1]"
    assert run("open('/workspace/none')").exit["message"].endswith("'/workspace/none'")


def test_progress_takes_a_message_a_fraction_or_a_count(run):
    outcome = run("from tallybox import progress\nprogress('a', 0.25); progress(0.5); progress(3, 4); progress('b')")
    sent = [(event["message"], event["fraction"]) for event in succeeded(outcome).progress]
    assert sent == [("a", 0.25), (None, 0.5), ("3 of 4", 0.75), ("b", None)]


def test_the_notebook_import_of_display_needs_no_ipython(run):
    code = "from IPython.display import display\nfrom IPython.display import HTML, Markdown as M\ndisplay(1, M('# a'))"
    assert succeeded(run(code)).parts["stdout"] == b"1\n# a\n"


def test_a_lone_surrogate_in_a_row_can_be_printed(run):
    outcome = run("print(data[0]['note'], b'\\xfe'.decode(errors='surrogateescape'))", data=b'[{"note": "a\\ud83d"}]')
    assert succeeded(outcome).parts["stdout"] == "a\ufffd ".encode() + b"\xfe\n"


def test_a_lowered_recursion_limit_does_not_spoil_the_result(run):
    assert result(run("import sys\nsys.setrecursionlimit(40)\n[[[[[[[[[[1]]]]]]]]]]")) == [[[[[[[[[[1]]]]]]]]]]
