"""What lasts from one cell of a notebook to the next, and what each cell returns."""

import json

import driver
import pytest
from jobs import PLOTS, figures, needs, result, succeeded, tables
from notebooks import printed

NOTHING = object()


def test_variables_functions_and_imports_last(notebook):
    succeeded(notebook.cell("import math\nx = 4\ndef root():\n    return math.sqrt(x)"))
    assert result(notebook.cell("x = 9\nroot()")) == 3
    assert notebook.cell("pass").exit["reusable"]


def test_a_cell_returns_only_its_own_output(notebook):
    first = notebook.cell("import sys, tallybox\nprint('a')\nprint('b', file=sys.stderr)\ntallybox.table([{'n': 1}])")
    second = notebook.cell("tallybox.progress('half', 0.5)\ntallybox.table([{'n': 2}])")
    assert (first.parts["stdout"], first.parts["stderr"], tables(first)[0]["rows"]) == (b"a\n", b"b\n", [[1]])
    assert (second.parts["stdout"], second.parts["stderr"], tables(second)[0]["rows"]) == (b"", b"", [[2]])
    assert second.progress == [{"message": "half", "fraction": 0.5}]


@pytest.mark.parametrize(
    ("code", "answer"),
    [
        ("print(result)", NOTHING),
        ("result['a'] + 1", 2),
        ("result", {"a": 1}),
        ("result = result", {"a": 1}),
        ("result['b'] = 2", {"a": 1, "b": 2}),
        ("result.update(a=3)", {"a": 3}),
        ("if False:\n    result = 5", NOTHING),
        ("if True:\n    result = result", {"a": 1}),
        ("for result in [7]:\n    pass", NOTHING),
        ("def later():\n    result['a'] = 0", NOTHING),
        ("del result", NOTHING),
    ],
)
def test_the_result_of_an_earlier_cell_is_no_answer_to_a_later_one(notebook, code, answer):
    assert result(notebook.cell("result = {'a': 1}")) == {"a": 1}
    outcome = succeeded(notebook.cell(code))
    assert (result(outcome) if "result.json" in outcome.parts else NOTHING) == answer
    assert outcome.exit["warnings"] == [] and "expression.json" not in outcome.parts


def test_a_loop_variable_named_result_keeps_its_value(notebook):
    assert result(notebook.cell("result = 1\nfor result in [7]:\n    pass")) == 1
    assert printed(notebook.cell("print(result)")) == "7\n"


def test_return_var_may_name_a_variable_of_an_earlier_cell(notebook):
    notebook.cell("total = 3\nresult = 4")
    assert [result(notebook.cell("pass", return_var=name)) for name in ("total", "result")] == [3, 4]


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        ("1 / 0", "exception"),
        ("raise SystemExit(3)", "exit"),
        ("raise SystemExit", None),
        ("raise KeyboardInterrupt", "exception"),
        ("raise MemoryError", "out_of_memory"),
        ("def again(): again()\nagain()", "exception"),
    ],
)
def test_what_ran_before_a_failure_is_kept(notebook, code, kind):
    outcome = notebook.cell(f"x = 1\n{code}\nx = 2")
    assert (outcome.exit["kind"], outcome.exit["reusable"]) == (kind, True)
    assert result(notebook.cell("x")) == 1


def test_a_cell_that_does_not_run_still_binds_its_inputs(notebook):
    broken = notebook.cell("x = (", data=[{"n": 1}], variables={"limit": 2})
    assert (broken.exit["kind"], broken.exit["reusable"]) == ("syntax_error", True)
    assert {"data", "df", "limit"} <= broken.exit["cell"]["changed"].keys()
    assert notebook.cell("import ctypes", deny=["native_ffi"], variables={"more": 3}).exit["kind"] == "blocked"
    assert result(notebook.cell("[data, limit, more]")) == [[{"n": 1}], 2, 3]


def test_a_traceback_passes_through_the_functions_of_earlier_cells(notebook):
    notebook.cell("\n\ndef weight(row):\n    return row['kgs']", data=[{"kg": 1}])
    failed = notebook.cell("x = 1\nweight(data[0])").exit
    assert failed["line"] == 2
    assert failed["traceback"].splitlines()[1:] == [
        '  File "<cell 2>", line 2, in <module>',
        "    weight(data[0])",
        '  File "<cell 1>", line 4, in weight',
        "    return row['kgs']",
        "KeyError: 'kgs'",
    ]
    assert failed["hint"] == "Did you mean 'kg'? Keys: 'kg'."
    assert result(notebook.cell("import inspect\ninspect.getsource(weight)")).startswith("def weight(row):")


def test_hints_do_not_say_that_nothing_is_kept(notebook):
    notebook.cell("totals = 1\nopen('notes.txt', 'w').close()")
    hints = [notebook.cell(code).exit["hint"] for code in ("total", "open('note.txt')", "assert False", "!ls")]
    assert hints[0].startswith("Did you mean 'totals'? No earlier call left that variable.")
    assert hints[1].startswith("Did you mean 'notes.txt'?") and "are kept" in hints[1]
    assert hints[2].endswith("is kept.")
    assert "not a notebook" not in hints[3]


def test_a_default_variable_is_defined_again_only_when_its_value_changes(notebook):
    def with_defaults(code, **defaults):
        return notebook.cell(code, parts={"notebook/variables.json": json.dumps(defaults).encode()})

    with_defaults("seen.append(1)", seen=[], flag=1)
    assert result(with_defaults("[seen, str(flag)]", seen=[], flag=True)) == [[1], "True"]
    assert result(with_defaults("seen", seen=[5], flag=True)) == [5]


def test_a_requests_own_variables_are_always_defined(notebook):
    notebook.cell("seen.append(1)", variables={"seen": []})
    assert result(notebook.cell("seen", variables={"seen": []})) == []


def test_forgotten_variables_are_gone(notebook):
    notebook.cell("a = b = 1")
    assert result(notebook.cell("['a' in globals(), b]", forget=["a", "never_defined"])) == [False, 1]


def test_generators_are_seeded_again_only_when_the_seed_changes(notebook):
    import random

    draws = [result(notebook.cell("import random\nrandom.random()", seed=seed)) for seed in (1, 1, 2)]
    first = random.Random(1)
    assert draws == [first.random(), first.random(), random.Random(2).random()]


def test_secrets_hold_for_one_cell_and_plain_variables_for_all(notebook):
    read = "import os\n[os.environ.get(name) for name in ('MODE', 'SECRET_KEY')]"
    assert result(notebook.cell(read, parts={"env.json": b'{"MODE": "a"}'}, env={"SECRET_KEY": "k"})) == ["a", "k"]
    assert result(notebook.cell(read, parts={"env.json": b'{"MODE": "a"}'})) == ["a", None]
    assert notebook.cell("x = 1").exit["cell"]["changed"]["x"]["digest"] is None


@pytest.mark.parametrize(
    "code",
    [
        "sys.stdout = io.StringIO()",
        "sys.stdout.close()",
        "sys.stdout = io.TextIOWrapper(sys.stdout.buffer)",
        "sys.stdout = io.TextIOWrapper(sys.stdout.detach())",
        "sys.stdout = None",
    ],
)
def test_a_cell_that_replaces_stdout_does_not_silence_the_next(notebook, code):
    for _ in range(2):
        succeeded(notebook.cell(f"import io, sys\n{code}"))
        assert printed(notebook.cell("print('é')")) == "é\n"


def test_each_cell_shows_its_own_warnings(notebook):
    shown = [notebook.cell("import warnings; warnings.warn('look')").parts["stderr"] for _ in range(2)]
    assert [text.splitlines()[0] for text in shown] == [b"<cell %d>:1: UserWarning: look" % n for n in (1, 2)]


def test_a_task_of_one_cell_can_be_awaited_in_the_next(notebook):
    notebook.cell("import asyncio\ntask = asyncio.ensure_future(asyncio.sleep(0.01, 5))\nawait asyncio.sleep(0)")
    assert result(notebook.cell("await task")) == 5
    assert result(notebook.cell("asyncio.run(asyncio.sleep(0, 6))")) == 6


def test_threads_and_exit_handlers_outlive_their_cell(notebook):
    code = "import atexit, concurrent.futures as f\natexit.register(print, 'bye')\npool = f.ThreadPoolExecutor()\n"
    first = notebook.cell(code + "pool.submit(int).result()")
    assert printed(first) == "" and first.exit["cell"]["has_background"]
    assert result(notebook.cell("pool.submit(abs, -2).result()")) == 2


def test_what_a_thread_sends_between_cells_belongs_to_neither(notebook):
    code = """
import os, threading, time, tallybox
def late():
    while not os.path.exists("go"):
        time.sleep(0.01)
    print("x" * 500_000)
    tallybox.progress("late")
    tallybox.table([{"n": 1}])
    open("done", "w").close()
threading.Thread(target=late).start()
"""
    succeeded(notebook.cell(code))
    succeeded(notebook.command("touch go; until [ -e done ]; do sleep 0.01; done"))
    outcome = notebook.cell("print('mine')")
    assert (printed(outcome), outcome.progress, tables(outcome)) == ("mine\n", [], [])


def test_a_pool_runs_the_functions_of_earlier_cells(notebook):
    notebook.cell("import multiprocessing\ndef inverse(n):\n    return 1 / n")
    assert result(notebook.cell("with multiprocessing.Pool(2) as pool:\n    result = pool.map(inverse, [2])")) == [0.5]
    failed = notebook.cell("with multiprocessing.Pool(2) as pool:\n    pool.map(inverse, [0])").exit
    assert failed["line"] == 2 and 'File "<cell 1>", line 3, in inverse' in failed["traceback"]


def test_a_forked_child_does_not_become_a_second_interpreter(notebook):
    assert result(notebook.cell("import os\nif child := os.fork():\n    os.waitpid(child, 0)\nbool(child)")) is True
    assert result(notebook.cell("bool(child)")) is True


def test_the_garbage_of_earlier_cells_can_be_freed(notebook):
    notebook.cell("import gc, weakref\nclass Node: pass\nnode = Node()\nnode.own = node\nalive = weakref.ref(node)")
    notebook.cell("del node", data=[{"n": 1}], variables={"v": 1})
    assert result(notebook.cell("gc.collect()\nalive() is None")) is True


def test_many_cells_leave_nothing_behind_in_the_interpreter(notebook):
    count = "import os, sys\n[len(os.listdir('/dev/fd')), len(sys.path), len(sys.meta_path), len(globals())]"
    work = "import tempfile, tallybox\nx = '/tmp/x', '/mnt/data/x', 'pip install'\ntallybox.cite(data[0])"
    counts = []
    for _ in range(20):
        succeeded(notebook.cell(work, data=[{"n": 1}]))
        counts.append(result(notebook.cell(count)))
    assert counts[1] == counts[-1]


@needs("matplotlib")
def test_a_figure_is_returned_by_the_cell_that_draws_or_changes_it(notebook):
    drawn = figures(notebook.cell(PLOTS + "fig, ax = plt.subplots()\nax.plot([1, 2]);x = 1"))
    assert len(drawn) == 1 and figures(notebook.cell("x = 2")) == []
    saved = notebook.cell("plt.savefig('a.png')\nfig.savefig('b.png')")
    assert saved.parts["files/a.png"] == saved.parts["files/b.png"] and figures(saved) == []
    changed = figures(notebook.cell("ax.set_title('Title')\nfig"))
    assert len(changed) == 1 and changed != drawn


@needs("pandas", "matplotlib", "duckdb", "pyarrow")
def test_a_rerun_gives_the_same_parts_whether_the_sandbox_is_warm_or_cold(open_session):
    cells = [
        "import random\nprint(random.random(), {'a', 'b', 'c'})\nopen('a.txt', 'w').write('one')",
        "import numpy as np\ndf['noise'] = np.random.rand(len(df))\ndf",
        "open('a.txt', 'w').write('one')\nnp.random.default_rng().random()",
        "import tallybox\ntallybox.sql('SELECT random() AS r, n FROM data')",
        "df.plot(x='n', y='noise')\ndf.to_csv('out.csv')",
        "import os\nos.remove('a.txt')\ntallybox.cite(df.head(1))\nobject().missing",
    ]
    runs = []
    for preload in ([], ["stdlib", "numpy", "pandas", "matplotlib"]):
        notebook = open_session(preload=preload, reuse=bool(preload))
        notebook.cell("pass", data=[{"rid": f"r{n}", "n": n} for n in range(3)])
        runs.append([notebook.cell(code).parts for code in cells])
    assert runs[0] == runs[1]
    assert {"figures/figure-1.png", "files/out.csv"} <= runs[0][4].keys()
    assert {"citations.json", "removed.json"} <= runs[0][5].keys()


def test_a_sandbox_that_has_served_a_job_can_become_a_notebook(start_guest, job):
    guest = start_guest(reuse=True)
    guest.submit({}, job("x = 1"))
    assert guest.outcome().exit["reusable"]
    assert guest.receive()[0] == driver.READY
    guest.send(driver.OPEN, b'{"idle_seconds": 60, "idle_cpu_seconds": 60}')
    tag = (7).to_bytes(4, "big")
    request = json.dumps(job("print('x' in globals())")).encode()
    for kind, payload in ((driver.CELL, b'{"command": false, "remove": [], "in_place": false}'), (driver.RUN, request)):
        guest.send(driver.TAGGED, tag + bytes([kind]) + payload)
    assert guest.receive() == (driver.TAGGED, tag + bytes([driver.BEGAN]))
    assert guest.receive()[1].startswith(tag + bytes([driver.STDOUT]) + b"False")


def test_a_stateless_job_loads_none_of_the_notebooks_modules(warm):
    modules = result(warm("import sys\nlist(sys.modules)"))
    assert [name for name in modules if name.startswith("tallybox") and (".cells" in name or "lineage" in name)] == []


def test_a_result_that_cannot_be_collected_does_not_cost_the_variables(notebook):
    code = "class Odd:\n    def __repr__(self):\n        raise SystemExit\nx = 1\nresult = Odd()"
    failed = notebook.cell(code).exit
    assert (failed["kind"], failed["reusable"]) == ("crash", True)
    assert result(notebook.cell("x")) == 1
