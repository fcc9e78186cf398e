"""Digests: the same for a faithful rerun in another process, different for another value, and without effects."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from lineage_cells import Cells

for library in ("pandas", "pyarrow", "polars", "sklearn", "statsmodels", "lifelines", "docx", "openpyxl", "seaborn"):
    pytest.importorskip(library)

START = """
import abc, collections, dataclasses, datetime, decimal, enum, functools, io, pathlib, random, re, types
import numpy as np, pandas as pd, polars as pl, pyarrow as pa, matplotlib.pyplot as plt, seaborn as sns
import docx, lifelines, openpyxl, scipy.sparse, scipy.stats, statsmodels.formula.api as smf
from sklearn import ensemble, linear_model, model_selection, pipeline, preprocessing

def frame(rows, n):
    rng = np.random.default_rng(0)
    made = pd.DataFrame({'g': rng.choice(['p', 'q', None], rows), 'x': rng.random(rows), 'y': rng.random(rows)})
    made['t'] = pd.to_datetime(np.arange(rows), unit='s', utc=True)
    made.loc[rows // 3, 'y'] = n
    return made

def document(text):
    made = docx.Document()
    made.add_paragraph(text)
    return made

def workbook(n):
    made = openpyxl.Workbook()
    made.active.append(['total', n])
    return made

def with_one(values, n):
    values[len(values) // 3 + 1] = n
    return values
"""
FIT = "[['x']], frame(50, N).y"
# Each is run with N as 1 and as 2.
FULL = [
    "a = [N, 1.0, True, None, 'x', b'x', 10**30, (1, 2), {'k': {'p', 'q', 'r', None, 2.5}}]",
    "a = collections.Counter('banana' * N), collections.OrderedDict(k=1), collections.deque([1])",
    "a = datetime.date(2020, 1, N), decimal.Decimal('1.50'), pathlib.Path('x'), re.compile('x'), {1: 2}.keys()",
    "a = []; a += [a, N]",
    "a = with_one([0.5] * 100_000, N)",
    "a = with_one(['word'] * 50_000, str(N))",
    "a = with_one([{'k': 'v', 'n': None, 'm': [1]}] * 5000, {'k': N})",
    "a = with_one([datetime.date(2020, 1, 1)] * 10_000, datetime.date(2021, 1, N))",
    "a = {str(n) for n in range(N, 5000 + N)}",
    "a = with_one(np.zeros(10**6), N)",
    "a = np.arange(6.0).reshape(2, 3).T, np.float32(N), np.array(['p', None], dtype=object)",
    "a = np.array([(1, N)], np.dtype('i1,f8', align=True)), np.longdouble(1)",
    "a = np.ma.array([N, random.SystemRandom().random()], mask=[0, 1])",
    "a = frame(50_000, N)",
    "a = frame(50, N).groupby(['g', 'y']).size()",
    "a = frame(50, N).convert_dtypes(), frame(50, 1).g.astype('category'), pd.cut(frame(50, 1).x, 3)",
    "a = frame(50, N).convert_dtypes(dtype_backend='pyarrow')",
    "a = pa.table(frame(50, N))",
    "a = pl.from_pandas(frame(50, N))",
    "a = np.random.default_rng(N), random.Random(1), np.random.RandomState(1)",
    "a = [np, plt][N - 1]",
    "a = [pd.DataFrame, linear_model.Ridge][N - 1]",
    "a = [random.random, np.log][N - 1], np.sum, len, random.choice, plt.plot, np.random.rand",
    "def a(x): return x in {'p', 'q', None, N}",
    "def a(x=N): return x",
    "a = (lambda n: lambda: n)(N)",
    "a = functools.partial(round, ndigits=N)",
    "class a(abc.ABC):\n rate = N\n @property\n def p(self): return super().p",
    "@dataclasses.dataclass\nclass a:\n n: int = N\n items: list = dataclasses.field(default_factory=list)",
    "a = collections.namedtuple('Point', 'x y')(N, 2)",
]
PARTIAL = [
    "a = with_one(np.zeros(4 * 10**6), N)",
    "a = np.arange(N, 10**7 + N)",
    "a = list(range(N, 10**6 + N))",
    "a = {n: N for n in range(10**5)}",
    "a = {str(n) for n in range(10**5 + N)}",
    "a = str(N) * 2 * 10**7",
    "a = frame(400_000, N)",
    "a = pd.DataFrame(np.full((3, 5000), N))",
    "a = pa.table(frame(50_000, N))",
    "a = pa.chunked_array([['p'] * 9000, with_one(['q'] * 9000, str(N))])[5:]",
    "a = pl.from_pandas(frame(20_000, N))",
    "a = frame(50, N).groupby('g')",
    "a = scipy.sparse.eye(3).tocsr() * N",
    "a = scipy.stats.ttest_1samp([1, 2, 4], N)",
    "a = smf.ols('y ~ x + C(g)', frame(50, N)).fit(); a.summary()",
    "a = smf.glm('y ~ x', frame(50, N)).fit()",
    "a = smf.ols('y ~ x', frame(50, 1)).fit().summary(), N",
    "a = smf.ols('y ~ x', frame(50, N)).fit().summary().as_text()",
    "a = document(smf.ols('y ~ x', frame(50, N)).fit().summary().as_text())",
    f"a = linear_model.LinearRegression().fit(frame(50, 1){FIT})",
    f"a = ensemble.RandomForestRegressor(random_state=0).fit(frame(50, 1){FIT})",
    f"a = pipeline.make_pipeline(preprocessing.StandardScaler(), linear_model.Ridge()).fit(frame(50, 1){FIT})",
    f"a = model_selection.GridSearchCV(linear_model.Ridge(), dict(alpha=[1, 2])).fit(frame(50, 1){FIT})",
    "a = lifelines.KaplanMeierFitter().fit(frame(50, N).y)",
    "a = lifelines.CoxPHFitter().fit(frame(50, N)[['x', 'y']], 'y')",
    "a = workbook(N)",
    "a, axes = plt.subplots(); axes.plot([1, N])",
    "figure, a = plt.subplots(1, 2); a[1].bar(['p'], [N])",
    "figure, a = plt.subplots(); a.set_title(str(N))",
    "a = sns.relplot(frame(50, N), x='x', y='y')",
    "class A:\n def __init__(self): self.me = self; self.seen = {object(), object()}; self._n = N\na = A()",
    "class A:\n __slots__ = ('n', 'unset')\na = A(); a.n = N",
    "a = enum.Enum('Colour', 'red green')(N)",
    "a = types.SimpleNamespace(n=N)",
    "a = ValueError(N)",
    "a = functools.lru_cache(lambda: N)",
    "a = [object(), N]",
    "from statsmodels.stats import multicomp; a = multicomp.pairwise_tukeyhsd([1, 2, 4, N], list('ppqq'))",
    "import argparse, os; a = argparse.Namespace(n=N, owner=id(np), text=repr(object()), pid=os.getpid())",
    "from statsmodels.tsa.seasonal import seasonal_decompose; a = seasonal_decompose(frame(50, N).y, period=2)",
]
SCRIPT = """
import json, sys, time, lineage_cells
start, cases, shift = json.load(sys.stdin)
local_time = time.localtime
time.localtime = lambda *given: local_time(*given or [time.time() + shift])
cells = lineage_cells.Cells('.')
cells.run(start)
print(json.dumps([cells.run('\\n' + case)['changed']['a']['digest'] for case in cases]))
"""


@pytest.fixture(scope="module")
def digests(tmp_path_factory):
    """For each case: its digest, the one in another process on another day, and that of another value."""

    def run(numbers, seed):
        cases = [re.sub(r"\bN\b", str(n), case) for n in numbers for case in FULL + PARTIAL]
        settings = {"PYTHONHASHSEED": str(seed), "PYTHONPATH": str(Path(__file__).parent), "MPLBACKEND": "Agg"}
        output = subprocess.check_output(
            [sys.executable, "-c", SCRIPT],
            input=json.dumps([START, cases, seed * 100_000]).encode(),
            cwd=tmp_path_factory.mktemp("workspace"),
            env=os.environ | settings,
            timeout=300,
        )
        return json.loads(output)

    first, (other, again) = run([1], 1), halves(run([2, 1], 2))
    return dict(zip(FULL + PARTIAL, zip(first, again, other, strict=True), strict=True))


def halves(items):
    return items[: len(items) // 2], items[len(items) // 2 :]


@pytest.fixture
def cells(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cells = Cells(tmp_path)
    cells.run("import numpy as np, pandas as pd")
    return cells


def digests_in(report):
    return {name: change["digest"] for name, change in report["changed"].items()}


@pytest.mark.parametrize("case", FULL + PARTIAL)
def test_a_digest_is_the_same_in_another_process_and_differs_for_another_value(digests, case):
    first, again, other = digests[case]
    assert first == again != other
    assert first.startswith("~") == (case in PARTIAL)


def test_values_that_are_alike_have_different_digests(cells):
    values = ["1", "1.0", "True", "'1'", "[1]", "(1,)", "['a', 'b']", "['ab']", "[[1], 2]", "[[1, 2]]", "{1: 2}"]
    values += ["{2: 1}", "np.zeros((2, 3))", "np.zeros((3, 2))", "np.zeros((2, 3), int)", "pd.Series([1])"]
    values += ["pd.Series([2])", "pd.Series([1], index=[5])", "pd.Series([1], name='x')", "pd.DataFrame({'x': [1]})"]
    values += ["pd.DataFrame({'y': [1]})", "pd.DataFrame({'x': ['p']})", "pd.DataFrame({'x': ['q']})"]
    values += [r"['a\0', 'b']", r"['a', '\0b']", "[[1], []] * 8", "[[], [1]] * 8", "[(), (1,)] * 8", "b'1'"]
    digests = {digests_in(cells.run(f"a = {value}"))["a"] for value in values}
    assert len(digests - {None}) == len(values)


@pytest.mark.parametrize(
    "code", ["a = object()", "a = iter([1])", "a = (n for n in [1])", "import threading; a = threading.Thread()"]
)
def test_a_value_of_which_nothing_can_be_seen_has_no_digest(cells, code):
    assert digests_in(cells.run(code))["a"] is None


@pytest.mark.parametrize(
    "code",
    [
        "a = []\nfor _ in range(200): a = [a] * 10",
        "a = []\nfor _ in range(200): a = [a, a]",
        "a = [[] for _ in range(10)]\nfor row in a: row += a",
        "a = ['x' * 10**6] * 10**5",
        "a = np.broadcast_to(1.0, (10**6, 10**6))",
    ],
)
def test_a_value_that_unfolds_without_end_has_a_partial_digest(cells, code):
    assert digests_in(cells.run("\n" + code))["a"].startswith("~")


def test_a_digest_does_not_depend_on_the_size_of_the_cells_other_values(cells):
    reports = [cells.run(f"a = b = np.zeros({size}); c = np.ones(10**6)") for size in (1, 10**6)]
    assert digests_in(reports[0])["c"] == digests_in(reports[1])["c"]


def test_a_large_table_that_is_only_shown_or_named_again_is_only_sampled(cells):
    assert not digests_in(cells.run("big = pd.Series(np.zeros(10**6))"))["big"].startswith("~")
    assert [digest[0] for digest in digests_in(cells.run("same = big\nbig")).values()] == ["~", "~"]


def test_a_digest_runs_none_of_the_notebooks_code_and_changes_nothing(cells):
    cells.run("""
        import datetime
        events = []
        def spy(*_): events.append(1)
        names = '__getattribute__ __iter__ __len__ __getitem__ __repr__ __str__ __reduce_ex__ __pos__ items utcoffset'
        def spying(base): return type('Spy', (base,), dict.fromkeys(names.split(), spy) | {'__dict__': property(spy)})
        spies = [spying(base)() for base in (object, list, dict, set, str, int, bytes, Exception)]
        spies.append(datetime.datetime(2020, 1, 1, tzinfo=spying(datetime.tzinfo)()))
        numbers, rng = iter([1]), np.random.default_rng(0)
        events.clear()
    """)
    assert digests_in(cells.run("held = [*spies, numbers, rng]"))["held"].startswith("~")
    cells.run("assert not events and next(numbers) == 1 and rng.random() == np.random.default_rng(0).random()")


def test_a_module_of_the_workspace_is_known_by_its_variables(cells, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "drawn.py").write_text("import os\nvalue = os.urandom(8)")
    digests = set()
    for _ in range(2):
        digests.add(digests_in(cells.run("import drawn"))["drawn"])
        del sys.modules["drawn"]
    assert [digest[0] for digest in digests] == ["~", "~"]


@pytest.mark.parametrize("with_digests", [True, False])
def test_rows_are_given_until_the_cell_changes_or_rebinds_them(cells, with_digests):
    def given(code):
        report = cells.run(code, with_digests=with_digests, data=[1], df=cells.namespace["pd"].DataFrame(), n=1)
        return {name for name, digest in digests_in(report).items() if digest == "given"}

    assert given("a = len(data) + len(df)") == {"data", "df"}
    assert given("data.append(2)") == {"df"}
    assert given("df = df.dropna()") == {"data"}


def test_data_that_is_built_after_a_change_to_results_is_not_given(cells):
    rows = [1]
    cells.run("results[0]['data'].append(2)", results=[{"data": rows}])
    assert digests_in(cells.run("pass", data=rows))["data"] == digests_in(cells.run("a = [1, 2]"))["a"]
    assert digests_in(cells.run("pass", data=[3]))["data"] == "given"


def test_after_secrets_only_a_librarys_names_have_digests(cells):
    code = """
        import math
        from pandas import DataFrame
        from math import floor
        key = 'secret'
        made, find = type(key, (), {'__module__': 'math'}), key.find
        def own(): return 'secret'
    """
    before, after = (digests_in(cells.run(code, with_digests=flag)) for flag in (True, False))
    assert {name: digest for name, digest in after.items() if digest} == {
        name: before[name] for name in ("math", "DataFrame", "floor")
    }
