"""Which names flow from `?`: the clock, and entropy that the seed does not fix. Cells are parted by `--`."""

import sys

import pytest
from lineage_cells import Cells

pd = pytest.importorskip("pandas")
pytest.importorskip("duckdb")

IMPORTS = """
import datetime, functools, os, random, secrets, sqlite3, subprocess, tempfile, time, uuid
import duckdb, numpy as np, pandas as pd
"""


@pytest.fixture
def cells(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    cells = Cells(tmp_path)
    cells.run(IMPORTS, df=pd.DataFrame({"time": [1, 2], "id": [3, 4], "day": pd.to_datetime(["2020-01-01"] * 2)}))
    yield cells
    sys.modules.pop("stamps", None)


def last_report(cells, code):
    return [cells.run("\n" + cell + "\npass") for cell in code.split(" -- ")][-1]


def marked(report):
    return {name for name, change in report["changed"].items() if "?" in change["from"]}


SOURCES = [
    "time.time()",
    "time.perf_counter_ns()",
    "time.strftime('%H')",
    "time.localtime()",
    "datetime.datetime.now().year",
    "datetime.date.today()",
    "pd.Timestamp.now() - df.day",
    "pd.Timestamp('today')",
    "pd.date_range(end='now', periods=2)",
    "np.datetime64('now')",
    "df[df.day < 'today']",
    "[uuid.uuid4().hex for _ in range(2)]",
    "df.id.map(lambda _: uuid.uuid1())",
    "secrets.choice('ab')",
    "random.SystemRandom().random()",
    "os.urandom(2)",
    "os.getpid()",
    "os.stat('.').st_mtime",
    "id(df)",
    "sorted([[], []], key=id)",
    "tempfile.mktemp()",
    "subprocess.run(['true']).stdout",
    "duckdb.sql('select current_date').fetchall()",
    "duckdb.sql(f'select random() + {1}').df()",
    "pd.read_sql(\"select date('now')\", sqlite3.connect(':memory:'))",
]
STEADY = [
    "df.time.sum() + df.id.sum()",
    "df.day.dt.time",
    "df.day.dt.strftime('%Y')",
    "datetime.time(1, 2)",
    "time.strftime('%Y', time.gmtime(0))",
    "time.sleep(0)",
    "random.choice('ab'), np.random.default_rng().random(), df.sample(1)",
    "uuid.uuid5(uuid.NAMESPACE_DNS, 'a')",
    "[id for id in df.id]",
    "df.assign(when='today')",
    "duckdb.sql('select 1 as today').fetchall()",
]
PLACES = ["a = {}; b = df.dropna()", "def f(): return {} -- def g(): return f() -- a = g(); b = df.dropna()"]


@pytest.mark.parametrize("place", PLACES, ids=["cell", "function"])
@pytest.mark.parametrize("expression", SOURCES)
def test_a_source_marks_only_the_value_that_it_flows_into(cells, place, expression):
    report = last_report(cells, place.format(expression))
    assert marked(report) == {"a"} and "?" in report["read"]


@pytest.mark.parametrize("place", PLACES, ids=["cell", "function"])
@pytest.mark.parametrize("expression", STEADY)
def test_what_only_resembles_a_source_marks_nothing(cells, place, expression):
    report = last_report(cells, place.format(expression))
    assert not marked(report) and "?" not in report["read"]


TIMED = "def timed(f):\n def g(*a):\n  t = time.time()\n  r = f(*a)\n  print(time.time() - t)\n  return r\n return g"


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("t = time.time(); clean = df.dropna(); print(time.time() - t)", "t"),
        ("import time as clock; a = clock.time()", "a"),
        ("from time import time as clock; a = clock()", "a"),
        ("from time import time -- a = time()", "a"),
        ("from uuid import * -- a = uuid4()", "a"),
        # Calling an object may change it.
        ("from secrets import choice -- a = choice('ab')", "a choice"),
        ("from datetime import datetime -- a = datetime.utcnow()", "a"),
        ("clock = time.time -- a = clock()", "a"),
        ("clocks = {'wall': time.time} -- a = clocks['wall']()", "a clocks"),
        ("draw = functools.partial(os.urandom, 2) -- a = draw()", "a draw"),
        ("system = random.SystemRandom() -- a = [system.random() for _ in 'ab']", "a system"),
        (
            "from dataclasses import *\n@dataclass\nclass A:\n at: float = field(default_factory=time.time) -- a = A()",
            "a",
        ),
        ("class A:\n def __init__(self): self.at = time.time() -- a = A()", "a"),
        ("log = [] -- log.append(time.time())", "log"),
        ("log = []\ndef f(): log.append(time.time()) -- f()", "log"),
        ("def f():\n global a\n a = time.time() -- f()", "a"),
        ("def f():\n import time as t\n return t.time() -- a = f()", "a"),
        ("def f():\n from time import time as t\n return t() -- a = f()", "a"),
        ("from time import time\ndef f(): return time() -- a = f()", "a"),
        ("exec('def f(): return time.time()') -- a = f()", "a f"),
        ("a = 0\nif time.time() > 5: a = 1", "a"),
        ("df['age'] = pd.Timestamp.now() - df.day", "df"),
        ("q = 'select now()::text' -- a = duckdb.sql(q).fetchall()", "a"),
        ("q = 'select uuid()'\ndef f(): return duckdb.sql(q).fetchall() -- a = f()", "a"),
        ("def f(q): return duckdb.sql(q).fetchall() -- a = f('select uuid()')", "a"),
        ("open('at.txt', 'w').write(str(time.time()))", "/workspace/at.txt"),
        (
            "open('stamps.py', 'w').write('import time as t\\ndef f(): return t.time()')"
            " -- import stamps -- a = stamps.f()",
            "a",
        ),
        ("def f():\n t = time.time()\n d = df.dropna()\n print(f'{time.time() - t:.1f}')\n return d -- a = f()", ""),
        ("from time import time\ndef f():\n t = time()\n print(round(time() - t))\n return 1 -- a = f()", ""),
        ("def f():\n t = time.time()\n took = time.time() - t\n print(took)\n return took -- a = f()", "a"),
        (TIMED + "\n@timed\ndef f(): return 1 -- a = f()", ""),
    ],
)
def test_a_source_is_followed_through_aliases_functions_and_objects(cells, code, expected):
    report = last_report(cells, code)
    assert marked(report) == set(expected.split()) and "?" in report["read"]


@pytest.mark.parametrize(
    "code", ["from time import time", "def f(): return time.time()", "t = time.time() -- a = t", "id = 1 -- a = id"]
)
def test_a_cell_that_does_not_itself_use_a_source_is_not_marked(cells, code):
    report = last_report(cells, code)
    assert not marked(report) and "?" not in report["read"]


def test_a_cell_too_deep_to_walk_reads_any_source_that_it_mentions(cells):
    report = cells.run("a = time.time() + " + " + ".join(["1"] * 600))
    assert report["changed"]["a"]["from"] == ["*"] and "?" in report["read"]
