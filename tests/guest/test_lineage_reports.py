"""The tracker's reports: their form and bounds, and what it must not disturb."""

import ast
import gc
import json
import random
import sys

import pytest
from lineage_cells import Cells


@pytest.fixture
def cells(tmp_path, monkeypatch):
    (tmp_path / "workspace").mkdir()
    monkeypatch.chdir(tmp_path / "workspace")
    return Cells(tmp_path / "workspace")


def flows(report):
    return {name: change["from"] for name, change in report["changed"].items()}


def test_a_report_names_what_was_read_changed_and_deleted(cells):
    cells.run("import math\nkept = gone = 1\nitems = []")
    report = cells.run(
        "total = math.floor(rate) + kept\nitems.append(total)\ndel gone\nopen('out.txt', 'w').write(str(kept))\nNone",
        with_digests=False,
        rate=2.5,
    )
    assert json.loads(json.dumps(report)) == {
        "read": ["items", "kept", "rate"],
        "changed": {
            "rate": {"from": [], "digest": None},
            "total": {"from": ["kept", "rate"], "digest": None},
            "items": {"from": ["items", "kept", "rate"], "digest": None},
            "/workspace/out.txt": {"from": ["kept"], "digest": None},
        },
        "deleted": ["gone"],
    }


def test_a_given_name_that_the_cell_changes_comes_from_itself(cells):
    assert flows(cells.run("data.append(1)", data=[])) == {"data": ["data"]}


def test_a_change_to_data_is_one_to_the_results_that_hold_it(cells):
    rows = [{"x": 1}]
    cells.run("pass", data=rows, results=[{"data": rows}], n=1)
    assert flows(cells.run("data[0]['x'] = n")) == {"data": ["data", "n"], "results": ["data", "n", "results"]}


def test_a_variable_that_was_forgotten_between_cells_is_neither_read_nor_deleted(cells):
    cells.run("a = []; b = a")
    del cells.namespace["b"]
    report = cells.run("a.append(1)\nb", may_fail=True)
    assert (report["read"], list(report["changed"]), report["deleted"]) == (["a"], ["a"], [])


def test_a_table_flows_only_into_the_statement_that_queried_it(cells):
    pytest.importorskip("duckdb")
    cells.run("sales = 1", sql=lambda _: cells.tracker.note_read("table:sales"))
    report = cells.run("sales = sql('select * from sales')\nother = 2")
    assert report["read"] == ["sql", "table:sales"]
    assert flows(report) == {"sales": ["sql", "table:sales"], "other": []}


def test_a_function_that_the_worker_calls_reads_its_globals(cells):
    cells.run("rate = 2")
    code = "def main():\n    global total\n    total = rate"
    cells.tracker.begin(ast.parse(code), code, "script.py", ())
    exec(compile(code, "script.py", "exec"), cells.namespace)
    cells.tracker.note_call("main")
    cells.namespace["main"]()
    report = cells.tracker.end(with_digests=False)
    assert report["read"] == ["rate"] and flows(report) == {"main": [], "total": ["rate"]}


def test_a_named_file_outside_the_workspace_is_followed_and_a_librarys_own_is_not(cells, tmp_path):
    kept = str(tmp_path / "kept.txt")
    report = cells.run(f"open({kept!r}, 'w').write(n)\nopen(cache, 'w').close()", n="1", cache=tmp_path / "cached")
    assert {name: sources for name, sources in flows(report).items() if "/" in name} == {kept: ["n"]}
    assert cells.run(f"a = open({kept!r}).read() + open(cache).read()")["read"] == [kept, "cache"]


@pytest.mark.parametrize(
    ("earlier", "code", "needed"),
    [
        ("pass", "df.x", {"df"}),
        ("pass", "df = 1", set()),
        ("pass", "def f(df): return df", set()),
        ("pass", "def f(): return data\nf()", {"data"}),
        ("def g(): return df\ndef f(): return g()", "f()", {"df"}),
        ("class A:\n def m(self): return results\na = A()", "a.m()", {"results"}),
        ("q = 'select * from df'", "duckdb.sql(q)", {"df"}),
        ("q = 'select * from data'", "tallybox.sql(q)", set()),
        ("pass", "vars(a)", set()),
        ("def f(): return df", "1 + 1", set()),
        ("pass", "class A:\n n = len(data)", {"data"}),
        ("def f(k): return globals()[k]", "f('x')", {"data", "df", "results"}),
    ],
)
def test_rows_are_needed_only_by_a_cell_that_may_read_them(cells, earlier, code, needed):
    cells.run("\n" + earlier)
    assert cells.tracker.names_needed(ast.parse(code), code) & {"data", "df", "results"} == needed


def test_a_cell_too_deep_to_walk_is_taken_to_mix_all_that_it_mentions(cells):
    cells.run("items = []; apart = []", old=1)
    report = cells.run("items.append(old)\nb = " + " + ".join(["1"] * 600))
    assert report["read"] == ["items", "old"] and flows(report) == {"items": ["*"], "b": ["*"]}


def test_a_report_has_at_most_5000_names_and_keeps_those_into_which_something_flowed(cells):
    report = cells.run("\n".join(f"a{n} = 0" for n in range(5100)) + "\nz = old", old=1)
    assert len(report["changed"]) == 5000 and flows(report)["z"] == ["old"]


def test_the_tracker_keeps_no_object_alive_and_runs_none_of_the_notebooks_code(cells):
    cells.run("""
        events = []
        class Spy(list):
            def __getattribute__(self, name): events.append(name)
            def __iter__(self): events.append('iter')
            def __len__(self): events.append('len')
            def __eq__(self, other): events.append('eq')
            def __repr__(self): events.append('repr')
            def __del__(self): events.append('del')
        spy = Spy(); holder = {'k': [spy]}
    """)
    cells.run("spy = holder = None\nseen = list(events)")
    assert cells.namespace["seen"] == ["del"]


def test_an_array_can_be_resized_in_a_later_cell(cells):
    pytest.importorskip("numpy")
    cells.run("import numpy as np; a = np.zeros(2)")
    cells.run("a.resize(4)")
    assert cells.namespace["a"].shape == (4,)


def test_what_the_tracker_holds_does_not_grow_with_the_number_of_cells(cells):
    def objects_after(count):
        for _ in range(count):
            cells.run("a = [a[0], []]; b = {'k': a}; c = io.StringIO(c.getvalue()); a[1].append(c)")
        gc.collect()
        return sys.getallocatedblocks()

    cells.run("import io; a = [[]]; c = io.StringIO()")
    early = objects_after(100)
    assert objects_after(500) - early < 200


NUMBERS, LISTS = "abc", "pqr"
STATEMENTS = [
    "{n} = old",
    "{n} = 1",
    "{n} = {m} + 1",
    "{n} += {m}",
    "{n}, {m} = {m}, {n}",
    "{n} = sum({l})",
    "{n} = len({l})",
    "{n} = {l}.pop() if {l} else 0",
    "{l} = []",
    "{l} = {k}",
    "{l} = {k} if {n} % 2 else [{m}]",
    "{l} = list({k})",
    "{l} = box['k']",
    "{l} = same({k})",
    "{l} = [v + {n} for v in {k}]",
    "{l}.append({n})",
    "{l} += [{n}]",
    "{l}.clear()",
    "box['k'] = {l}",
    "box['k'].append({n})",
    "box = dict(k={l})",
    "for each in ({l}, {k}): each.append({n})",
    "put({l}, {n})",
    "keep({n})",
    "{n} = peek()",
    "holder.items = {l}",
    "holder.add({n})",
    "{n} = holder.total()",
    "holder = Holder({l})",
    "1 / (len('x') - 1)",
]
BLOCKS = ["if {n} % 2:", "if not {l}:", "for i in range({n} % 3):", "for i in range(2):"]
START = """
a = b = c = 0; p = []; q = []; r = []; box = {'k': []}
def same(v): return v
def put(target, v): target.append(v)
def keep(v):
    global c
    c = v
def peek(): return a + sum(p)
class Holder:
    def __init__(self, items): self.items = items
    def add(self, v): self.items.append(v)
    def total(self): return sum(self.items)
holder = Holder([])
"""


def random_block(chance, depth=0):
    def filled(template):
        names = dict(zip("nmlk", chance.choices(NUMBERS, k=2) + chance.choices(LISTS, k=2), strict=True))
        return " " * depth + template.format(**names)

    lines = []
    for _ in range(chance.randint(1, 3)):
        if depth < 2 and chance.random() < 0.25:
            lines += [filled(chance.choice(BLOCKS)), *random_block(chance, depth + 1)]
        else:
            lines.append(filled(chance.choice(STATEMENTS[: -1 if depth else None])))
    return lines


@pytest.mark.parametrize("batch", range(4))
def test_in_random_notebooks_whatever_depends_on_old_rows_is_named(tmp_path, batch):
    """Each notebook runs with two values of `old`. A variable that then differs must be stale.

    If `old` decided whether two variables share a list, that holds only for the run in which they do.
    """

    def contents(cells):
        found = {name: cells.namespace[name] for name in (*NUMBERS, *LISTS, "box")}
        return found | {"holder": cells.namespace["holder"].items}

    for seed in range(batch * 50, batch * 50 + 50):
        chance, history = random.Random(seed), []
        one, other = Cells(tmp_path), Cells(tmp_path)
        for cells, old in ((one, 1001), (other, 2000)):
            cells.run(START, old=old)
            cells.stale = {"old"}
        for _ in range(12):
            history.append("\n".join(random_block(chance)))
            for cells in (one, other):
                cells.run("\n" + history[-1] + "\npass", may_fail=True, with_digests=False)
            differing = {name for name, value in contents(one).items() if value != contents(other)[name]}
            assert differing <= one.stale | other.stale, f"seed {seed}:\n" + "\n--\n".join(history)
