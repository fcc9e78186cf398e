"""Which names the tracker finds to come from an earlier turn's rows.

In each case `old` and `old_df` are such rows, and `df` and `data` are this turn's. A case is some cells, parted by
`--`, and the other names that must then be stale: no fewer, which would hide a stale number, and no more.
"""

import sys

import pytest
from lineage_cells import Cells

pd = pytest.importorskip("pandas")


@pytest.fixture
def cells(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    cells = Cells(tmp_path)
    rows = [{"g": "ab"[n % 2], "x": n, "y": n * n % 7} for n in range(300)]
    cells.run("import pandas as pd, numpy as np", df=pd.DataFrame(rows), data=rows, old=3, old_df=pd.DataFrame(rows))
    cells.stale = {"old", "old_df"}
    yield cells
    for name in ("helpers", "loaded"):
        sys.modules.pop(name, None)
    if "matplotlib.pyplot" in sys.modules:
        sys.modules["matplotlib.pyplot"].close("all")


def check(cells, code, expected, may_fail=False):
    for cell in code.split(" -- "):
        cells.run("\n" + cell.strip(" ") if "\n" in cell else cell, may_fail=may_fail)
    assert cells.stale - {"old", "old_df", "_"} == set(expected.split())


def cases(*pairs):
    return pytest.mark.parametrize(("code", "expected"), pairs, ids=[" ".join(code.split())[:90] for code, _ in pairs])


@cases(
    ("a = old + 1; b = df.x.sum()", "a"),
    ("a = old -- a = 1", ""),
    ("a = old -- a = 3", ""),
    ("a = len(old_df) -- a = len(df)", ""),
    ("a = old; b = a; a = 1", "b"),
    ("a = old -- b = a; a = 1 -- c = a", "b"),
    ("df = df.dropna(); print(old)", ""),
    ("a, b = old, 2", "a"),
    ("a = old; b = 1 -- a, b = b, a", "b"),
    ("a, *b = old_df.x", "a b"),
    ("a = b = old", "a b"),
    ("a: int = old\nb: int", "a"),
    ("b = (a := old) + 1", "a b"),
    ("a = f'{df.x.mean():.{old}f}'", "a"),
    ("a = 0 -- a += old", "a"),
    ("a = old -- a += 1", "a"),
    ("a = old -- del a", ""),
    ("a = old -- del a; a = 1", ""),
    ("x = old -- a = [x for x in data]", "x"),
    ("a = [r for r in data if r['x'] > old]", "a"),
    ("a = {k: old for k in 'ab'}; b = {old: 1}", "a b"),
    ("old + 1 -- a = _", "a"),
    ("old + 1 -- 5 -- a = _", ""),
    ("old_df.head() -- print(1) -- a = _", "a"),
    ("import asyncio\nasync def f(): return old\na = await f()", "a"),
)
def test_assignments(cells, code, expected):
    check(cells, code, expected)


@cases(
    ("a = [] -- a.append(old_df.x.mean())", "a"),
    ("a = [] -- a.append(df.x.mean()); print(old)", ""),
    ("d = {} -- d['k'] = old", "d"),
    ("d = {} -- d[old] = 1", "d"),
    ("d = {3: 1} -- del d[old]", "d"),
    ("d = {} -- d.setdefault('k', []).append(old)", "d"),
    ("d = {'k': 1} -- a = d.get('k', old)", "a"),
    ("d = {'k': 1} -- a = d['k']; a += old", "a"),
    ("a = [old] -- a.clear(); a.append(1)", ""),
    ("a = [1] -- a += [old]", "a"),
    ("a = [] -- old_df.x.apply(a.append)", "a"),
    ("d = [df, old_df] -- for each in d: each.info()", "d each"),
    ("df['z'] = old", "df"),
    ("df.loc[df.x > old, 'y'] = 0", "df"),
    ("df.x += old", "df"),
    ("df.fillna(old, inplace=True)", "df"),
    ("df.fillna(old, inplace=False)", ""),
    ("df.insert(0, 'z', old)", "df"),
    ("df.update(old_df)", "df"),
    ("df.merge(old_df); df.x.corr(old_df.x); df.groupby('g').head(old)", ""),
    ("a = pd.concat([df, old_df]); a['z'] = old; a.loc[0, 'x'] = old", "a"),
    ("d = {'k': df} -- d['k'].merge(old_df)", ""),
    ("a = np.zeros(3) -- np.add(a, old, out=a)", "a"),
    ("a = np.zeros(3) -- b = np.append(a, old)", "b"),
    ("import heapq; a = [] -- heapq.heappush(a, old)", "a"),
    ("import types; a = types.SimpleNamespace() -- setattr(a, 'k', old)", "a"),
    ("import io; a = io.StringIO() -- print(old, file=a)", "a"),
    ("import io; a = io.StringIO() -- old_df.to_csv(a)", "a"),
    ("import io, csv; a = io.StringIO(); w = csv.writer(a) -- w.writerow([old])", "a w"),
    ("import collections; a = collections.Counter() -- a.update(old_df.g)", "a"),
    ("pd.options.display.max_rows = old * 20; np.random.seed(old) -- a = pd.Series([np.pi])", ""),
)
def test_changes_in_place(cells, code, expected):
    check(cells, code, expected)


MODEL = "from sklearn.linear_model import LinearRegression; m = LinearRegression()"


@cases(
    (f"{MODEL} -- m.fit(old_df[['x']], old_df.y)", "m"),
    (f"{MODEL} -- a = m.fit(old_df[['x']], old_df.y).coef_", "m a"),
    (f"{MODEL}; m.fit(df[['x']], df.y) -- a = m.predict(old_df[['x']]); m.score(old_df[['x']], old_df.y)", "a"),
    (f"{MODEL}; m.fit(df[['x']], df.y) -- m.fit(old_df[['x']], old_df.y)", "m"),
    (f"{MODEL}; m.fit(old_df[['x']], old_df.y) -- {MODEL}; m.fit(df[['x']], df.y)", ""),
    (f"{MODEL}; d = {{'k': m}}\nfor each in d.values(): each.fit(old_df[['x']], old_df.y)", "m d each"),
    ("import statsmodels.formula.api as smf; z = old_df.y -- m = smf.ols('x ~ z', df).fit()", "z m"),
    ("import statsmodels.formula.api as smf; y = old -- m = smf.ols('x ~ y', data=df).fit()", "y"),
)
def test_models(cells, code, expected):
    pytest.importorskip("sklearn")
    pytest.importorskip("statsmodels")
    check(cells, code, expected)


@cases(
    ("a = []; b = a -- b.append(old)", "a b"),
    ("a = []; b = a; b.append(old); c = sum(a)", "a b c"),
    ("a = []; c = sum(a); b = a; b.append(old)", "a b"),
    ("a = []; b = a -- b = [] -- b.append(old)", "b"),
    ("a = []; d = {'k': a} -- a.append(old)", "a d"),
    ("a = []; d = {'k': a} -- d['k'].append(old)", "a d"),
    ("a = []; d = {'k': a} -- d['j'] = old", "d"),
    ("a = []; d = [] -- d.append(a) -- a.append(old)", "a d"),
    ("a = [1]; b = list(a); c = a.copy(); d = a + [2] -- a.append(old)", "a"),
    ("a = {'k': []}; b = dict(a) -- a['k'].append(old)", "a b"),
    ("import copy; a = {'k': []}; b = copy.deepcopy(a) -- a['k'].append(old)", "a"),
    ("a = []; add = a.append -- add(old)", "a add"),
    ("for r in data: r['z'] = old", "data r"),
    ("for i, r in enumerate(sorted(data, key=len)): r['z'] = old\ndel i", "data r"),
    ("r = data[250] -- r['x'] = old", "data r"),
    ("a = [r for r in data if r['x'] > 200] -- a[0]['x'] = old", "data a"),
    ("a = [r for r in data if r['x'] > 200] -- a.append(old)", "a"),
    ("a = [dict(r) for r in data]\nfor r in a: r['z'] = old", "a r"),
    ("a = df -- a['z'] = old", "a df"),
    ("a = df.copy() -- a['z'] = old", "a"),
    ("a = df[df.x > 1]; a['z'] = old", "a"),
    ("a = df.loc[df.x > 1, 'y'] -- a -= old", "a"),
    ("a = np.zeros(5); b = a[:2] -- b[0] = old", "a b"),
    ("a = np.zeros(6); b = a.reshape(2, 3) -- a[0] = old", "a b"),
    ("a = np.zeros(5); b = a * 2 -- b[0] = old", "b"),
    ("g = df.groupby('g') -- df['y'] = old", "df g"),
    ("import operator; a = []; b = operator.itemgetter(0)([a]) -- b.append(old)", "a b"),
    ("a = df -- df = df.copy() -- a['z'] = old", "a"),
)
@pytest.mark.filterwarnings("ignore:(?s).*copy of a slice")
def test_aliases_and_containers(cells, code, expected):
    check(cells, code, expected)


ACCOUNT = """
class Account:
    def __init__(self, start=0):
        self.items = [start]
    def add(self, item):
        self.items.append(item)
    def twice(self, item):
        self.add(item)
    def plus(self, item):
        return sum(self.items) + item
    def with_global(self):
        return t
"""
COUNTER = """
def make():
    total = 0
    def add(n):
        nonlocal total
        total += n
    return add, lambda: total
"""


@cases(
    ("def f(): return old -- a = f()", "a"),
    ("def f(): return old\na = f()", "a"),
    ("def f(n): return n + 1 -- a = f(old) -- b = f(1)", "a"),
    ("def f(old): return old -- a = f(1)", ""),
    ("def f(): return [old for old in data] -- a = f()", ""),
    ("t = old\ndef f(): return t -- t = 1 -- a = f()", ""),
    ("def f(): return g() -- def g(): return old -- a = f()", "a"),
    ("def f(n): return f(n - 1) if n else old -- a = f(2)", "a"),
    ("def f(n=old): return n -- a = f()", "f a"),
    ("f = lambda v: v + old -- a = df.x.map(f)", "a"),
    ("a = df.x.map(lambda v: v + old)", "a"),
    ("d = {'k': lambda: old} -- a = d['k']()", "a"),
    ("d = {}; d['k'] = lambda: old; a = d['k']()", "a"),
    ("d = []; d.append(lambda: old); a = [f() for f in d]", "a"),
    ("def f():\n global a\n a = old -- f()", "a"),
    ("def f():\n global a\n a = old -- b = 1", ""),
    ("a = old\ndef f():\n global a\n a = df.x.sum()\n return a -- b = f() -- c = a", ""),
    ("a = []\ndef f(v): a.append(v) -- f(old)", "a"),
    ("a = []\ndef f(v): a.append(v)\ndef g(): f(old) -- g()", "a"),
    ("def f(d, v): d['z'] = v -- f(df, old)", "df"),
    ("def f(d, v): d['z'] = v -- f(v=old, d=df)", "df"),
    ("def f(d, v): d['z'] = v\ndef g(e): f(e, old) -- g(df)", "df"),
    ("def f(d, v):\n d = d.copy()\n d['z'] = v\n return d -- a = f(df, old)", "a"),
    ("def f(a, b): print(a.merge(b).shape) -- f(df, old_df)", ""),
    ("def f(d, t):\n m = (d.x > t) & d.y.notna()\n s = d[m].copy()\n u = d[~m]\n u.z = 1 -- f(df, old)", ""),
    ("def f(d): d['z'] = old -- df.pipe(f)", "df"),
    ("class A:\n def f(self): return old\nx = A() -- a = getattr(x, 'f')()", "a"),
    ("class A:\n def __call__(self): return old\nx = A() -- a = x()", "a"),
    ("class A:\n def f(self): return old\nclass B(A):\n def f(self): return super().f() -- a = B().f()", "a"),
    ("def f(r): r['z'] = old -- a = list(map(f, data))", "data a"),
    ("def f(v, seen=[]):\n seen.append(v)\n return sum(seen) -- f(old) -- a = f(1)", "f a"),
    ("a = []\ndef f(): return a -- f().append(old)", "a"),
    ("def make(n): return lambda: n -- f = make(old) -- a = f(); b = make(1)()", "f a"),
    (f"{COUNTER}add, get = make() -- add(old) -- a = get(); b = make()[1]()", "add get a"),
    (f"{COUNTER}add, get = make(); add(old); a = get()", "add get a"),
    ("import functools\nt = old\n@functools.cache\ndef f(): return t -- f() -- t = 1 -- a = f()", "f a"),
    ("import functools\ndef f(n): return n + old\ng = functools.partial(f, 1) -- a = g()", "g a"),
    ("def deco(f): return lambda *a: f(*a)\n@deco\ndef f(): return old -- a = f()", "a"),
    ("t = 1; g = (t + n for n in range(3)) -- t = old -- a = sum(g)", "t a"),
    ("def f():\n yield old\ng = f() -- a = list(g)", "g a"),
    ("exec('def f(): return old') -- a = f()", "a"),
    ("t = 1; s = 'def f(): return t' -- exec(s) -- t = old -- b = f()", "t b"),
    (f"{ACCOUNT} -- a = Account(old) -- b = Account()", "a"),
    (f"{ACCOUNT}a = Account(); b = Account() -- a.add(old)", "a"),
    (f"{ACCOUNT}a = Account(); b = Account(); a.twice(old); c = a.plus(1)", "a c"),
    (f"{ACCOUNT}a = Account() -- b = a.plus(old)", "b"),
    (f"{ACCOUNT}a = Account(); t = old -- b = a.with_global(); c = a.plus(1)", "t b"),
    (f"{ACCOUNT}def f(v):\n a = Account()\n a.add(v)\n return a -- b = f(old) -- c = Account()", "b"),
    (f"{ACCOUNT}a = Account() -- Account.rate = old -- b = a.rate", "Account b"),
    ("class A:\n rate = old -- a = A().rate", "A a"),
    ("class A:\n seen = []\n def add(self, v): self.seen.append(v)\na = A(); b = A() -- a.add(old)", "A a b"),
    ("class A:\n @property\n def p(self): return old\na = A() -- b = a.p", "b"),
    ("class A:\n def __str__(self): return str(old)\na = A() -- b = f'{a}'; c = str(a)", "b c"),
    ("import dataclasses\n@dataclasses.dataclass\nclass A:\n old: int -- a = A(1); b = A(old) -- c = a.old", "b"),
)
def test_functions_and_classes(cells, code, expected):
    check(cells, code, expected)


@cases(
    ("if old > 1: a = 1\nelse: a = 2\nb = 1", "a"),
    ("a = 1 if old else 2; b = old and 1", "a b"),
    ("a = []\nif old: a.append(1)", "a"),
    ("a = []; old and a.append(1)", "a"),
    ("a = old -- if len(df) < 0: a = 1", "a"),
    ("a = old -- if len(df) > 0: a = 1", ""),
    ("a = old -- if len(df) > 0: a = 1\nb = a", ""),
    ("a = old -- if len(df) < 0: a = 1\nb = a\na = 2", "b"),
    ("a = old -- for n in []: a = 1", "a"),
    ("a = old * 1.5 -- for n in range(9): a = n * 1.5\nb = a", ""),
    ("a = 0\nfor n in range(old): a += 1", "a n"),
    ("a = b = c = 0\nfor n in range(3): c = b; b = a; a = old", "a b c"),
    ("a = 0\nwhile a < old: a += 1", "a"),
    ("a = 0\nfor n in range(9):\n a += 1\n if n > old: break\nb = 1", "a n"),
    ("for n in range(2):\n if old > 9: break\nelse: a = 1", "a n"),
    ("match old:\n case 3: a = 1\n case _: a = 2", "a"),
    ("match [old]:\n case [a]: pass", "a"),
    ("try:\n 1 / (old - 3)\nexcept ZeroDivisionError: a = 0", "a"),
    ("a = old -- try:\n 1 / 0\n a = 1\nexcept ZeroDivisionError: pass", "a"),
    ("try:\n a = old\n 1 / 0\n a = 1\nexcept ZeroDivisionError: b = a", "a b"),
    ("a = old -- try: a = df.x.sum()\nexcept KeyError: a = None\nb = a", ""),
    ("import contextlib; a = old -- with contextlib.suppress(Exception):\n 1 / 0\n a = 1", "a"),
    ("if old: import math\na = math.pi", ""),
    ("assert old > 0\na = 1", ""),
)
def test_control_flow(cells, code, expected):
    check(cells, code, expected)


@cases(
    ("a = old -- 1 / 0\na = 1", "a"),
    ("a = old -- a = 1\n1 / 0", ""),
    ("a = old -- a = df.missing", "a"),
    ("a = old\n1 / 0\na = 1", "a"),
    ("a = 1 -- 1 / 0\na = old", ""),
    ("a = []\nfor n in (1, 0): a.append(old / n)", "a"),
    ("if True:\n a = old\n 1 / 0\n a = 1", "a"),
    ("a = old -- raise SystemExit\na = 1", "a"),
    ("a = old -- raise KeyboardInterrupt\ndel a", "a"),
    ("def f():\n global a\n a = old\n 1 / 0 -- f()", "a"),
    ("old_df.to_csv('a.csv') -- 1 / 0\ndf.to_csv('a.csv')", "a.csv"),
)
def test_cells_that_fail(cells, code, expected):
    check(cells, code, expected, may_fail=True)


@cases(
    ("a = globals()['old']; b = globals()['df']", "a"),
    ("a = globals().get('old'); b = 'old' in globals()", "a"),
    ("k = 'df' -- a = globals()[f'old_{k}']", "a"),
    ("k = 'o' + 'ld' -- a = globals()[k]", "a"),
    ("globals()['a'] = old", "a"),
    ("for k in 'ab': globals()[f'v_{k}'] = old", "v_a v_b"),
    ("globals().update(a=old)", "a"),
    ("a = '{old}'.format(**globals())", "a"),
    ("a = eval('old + 1'); b = eval('1 + 1')", "a"),
    ("s = 'old' -- a = eval(s)", "a"),
    ("exec('a = old\\nb = 1')", "a"),
    ("a = []; s = 'a.append(old)' -- exec(s)", "a"),
    ("def f(k): return globals()[k] -- a = f('old')", "a"),
    ("import __main__; a = __main__.old", "a"),
    ("a = df.query('x > @old'); b = df.query('x > 1')", "a"),
    ("q = 'x > @old' -- a = df.query(q)", "a"),
    ("def f(d): return d.query('x > @old') -- a = f(df)", "a"),
    ("x = old -- a = df.eval('x + y'); b = pd.eval('x + 1')", "x b"),
    ("a = str.upper('~5% of old rows')", ""),
    ("a = 'old'; b = df.assign(old=1)['old']; print('from old_df')", ""),
)
def test_names_in_strings(cells, code, expected):
    check(cells, code, expected)


@cases(
    ("a = duckdb.sql('select sum(x) from old_df').df(); b = duckdb.sql('select 1 as old from df').df()", "a"),
    ("a = duckdb.sql('select count(*) from df d, old_df o').fetchall()", "a"),
    ("q = 'select 1 from df join old_df using (x)' -- a = duckdb.sql(q).df()", "a"),
    ("t = 'old_df' -- a = duckdb.sql(f'from {t}').df()", "a"),
    ("def f(): return duckdb.sql('select * from old_df').df() -- a = f()", "a"),
    ("def f(q): return duckdb.sql(q).df() -- a = f('select * from old_df')", "a"),
    ("duckdb.sql('create or replace table t as from old_df') -- a = duckdb.sql('from t').df()", "table:t a"),
    (
        "duckdb.sql('create or replace table t as from old_df') -- duckdb.sql('create or replace table t as from df')",
        "",
    ),
    ("duckdb.sql('create or replace table t as from old_df') -- duckdb.sql('drop table if exists t')", ""),
    ("duckdb.register('v', old_df) -- a = duckdb.sql('from v').df()", "table:v a"),
    ("c = duckdb.connect() -- c.execute('create table t as from old_df') -- a = c.sql('from t').df()", "c a"),
    ("c = duckdb.connect() -- a = c.execute('select * from old_df').df() -- b = c.sql('from df').df()", "a"),
    ("duckdb.sql(\"copy old_df to 'a.parquet'\"); duckdb.sql(\"copy (from df) to 'b.parquet'\")", "a.parquet"),
    ("old_df.to_csv('a.csv') -- a = duckdb.sql(\"select * from 'a.csv'\").df()", "a.csv a"),
    ("old_df.to_csv('a.csv') -- a = duckdb.sql(\"from read_csv('*.csv')\").df()", "a.csv a"),
)
def test_sql(cells, code, expected):
    cells.namespace["duckdb"] = pytest.importorskip("duckdb")
    check(cells, code, expected)


@cases(
    ("old_df.to_csv('a.csv')\ndf.to_csv('b.csv')", "a.csv"),
    ("old_df.to_csv('a.csv') -- a = pd.read_csv('a.csv')\nb = 1", "a.csv a"),
    ("old_df.to_csv('a.csv')\na = pd.read_csv('a.csv')", "a.csv a"),
    ("old_df.to_csv('a.csv') -- df.to_csv('a.csv')\na = pd.read_csv('a.csv')", ""),
    ("old_df.to_csv('a.csv') -- a = pd.read_csv('a.csv')\ndf.to_csv('a.csv')", "a"),
    ("old_df.to_csv('a.csv') -- df.to_csv('a.csv', mode='a')", "a.csv"),
    ("old_df.to_csv('a.csv') -- import os; a = os.path.exists('a.csv'); print('see a.csv')", "a.csv"),
    ("old_df.to_csv('a.csv')\ndf.to_csv('b.csv') -- k = chr(98); a = pd.read_csv(f'{k}.csv')", "a.csv"),
    ("with open('a.txt', 'w') as f:\n f.write(str(old))\ndel f", "a.txt"),
    ("import json\nwith open('a.json', 'w') as f:\n json.dump(old, f)\ndel f", "a.json"),
    ("f = open('a.txt', 'w') -- f.write(str(old)); f.close()", "f a.txt"),
    ("from pathlib import Path\nPath('a.txt').write_text(str(old)) -- a = Path('a.txt').read_text()", "a.txt a"),
    (
        "def save(d): d.to_csv('a.csv')\ndef load(): return pd.read_csv('a.csv') -- save(old_df) -- a = load()",
        "a.csv a",
    ),
    ("def save(d, p): d.to_csv(p)\nsave(old_df, 'a.csv') -- save(df, 'a.csv')", ""),
    ("old_df.to_csv('a.csv') -- import shutil; shutil.copy('a.csv', 'b.csv')", "a.csv b.csv"),
    ("old_df.to_csv('a.csv') -- import os; os.rename('a.csv', 'b.csv')", "a.csv b.csv"),
    ("old_df.to_csv('a.csv') -- a = []\nfor p in ['a.csv']:\n a.append(pd.read_csv(p))", "a.csv a"),
    (
        "import threading\nt = threading.Thread(target=lambda: old_df.to_csv('a.csv')); t.start(); t.join(); del t",
        "a.csv",
    ),
    ("np.save('a', old_df.x) -- a = np.load('a.npy')", "a.npy a"),
    ("import sqlite3; c = sqlite3.connect('a.db') -- old_df.to_sql('t', c) -- del c", "a.db"),
    (
        "import sqlite3\nold_df.to_sql('t', sqlite3.connect('a.db'))"
        " -- a = sqlite3.connect('a.db').execute('select * from t')",
        "a.db a",
    ),
    ("old_df.to_csv('a.csv') -- import subprocess; a = subprocess.getoutput('wc -l < a.csv')", "a.csv a"),
)
def test_files(cells, code, expected):
    check(cells, code, expected)


@cases(
    ("pl.from_pandas(old_df).write_parquet('a.parquet') -- a = pl.read_parquet('a.parquet')", "a.parquet a"),
    ("pl.from_pandas(old_df).write_parquet('a.parquet') -- pl.from_pandas(df).write_parquet('a.parquet')", ""),
    ("p = 'a.parquet' -- pq.write_table(pa.table(old_df), p) -- a = pq.read_table(p)", "a.parquet a"),
    ("old_df.to_parquet('a1.parquet') -- a = [pl.read_parquet(f'a{n}.parquet') for n in [1]]", "a1.parquet a"),
    ("os.mkdir('out'); old_df.to_parquet('out/a.parquet') -- a = pq.read_table('out')", "out/a.parquet a"),
    ("old_df.to_parquet('a.parquet') -- a = [pl.read_parquet(p) for p in os.listdir()]", "a.parquet a"),
    ("old_df.to_parquet('a.parquet') -- def f(): return pl.read_parquet('a.parquet') -- a = f()", "a.parquet a"),
    (
        "os.mkdir('o'); old_df.to_parquet('o/a.pq')\ndf.to_parquet('o/b.pq')"
        " -- b = pl.read_parquet(os.path.join('o', 'b.pq'))",
        "o/a.pq",
    ),
)
def test_files_that_c_code_opens(cells, code, expected):
    pytest.importorskip("polars")
    cells.run("import os, polars as pl, pyarrow as pa, pyarrow.parquet as pq")
    check(cells, code, expected)


@cases(
    ("plt.plot(old_df.x)\nplt.savefig('a.png')", "a.png"),
    ("old_df.plot()\nplt.savefig('a.png')", "a.png"),
    ("def draw(d): d.plot()\ndraw(old_df)\nplt.savefig('a.png')", "a.png"),
    ("import matplotlib.pyplot as plt\nplt.plot(old_df.x)", ""),
    ("print(old)\nplt.plot(df.x)\nplt.savefig('a.png')", ""),
    ("plt.plot(old_df.x); plt.close() -- plt.plot(df.x)\nplt.savefig('a.png')", ""),
    ("fig, ax = plt.subplots() -- ax.plot(df.x, old_df.x) -- fig.savefig('a.png')", "fig ax a.png"),
    ("fig, axes = plt.subplots(2) -- b = axes[0].bar(1, old) -- fig.savefig('a.png')", "fig axes b a.png"),
    ("fig, ax = plt.subplots() -- old_df.plot(ax=ax) -- fig.savefig('a.png')", "fig ax a.png"),
    ("fig, ax = plt.subplots(); ax.plot(df.x) -- ax.xaxis.set_label_text(old)", "fig ax"),
)
def test_figures(cells, code, expected):
    pytest.importorskip("matplotlib")
    cells.run("import matplotlib.pyplot as plt")
    check(cells, code, expected)


HELPERS = """
import math
SEEN = []
def double(n): return math.floor(n) * 2
def note(n): SEEN.append(n)
def note_twice(n): note(n); note(n)
def total(): return sum(SEEN)
def mark(table, value): table['z'] = value
"""


@cases(
    ("import helpers -- a = helpers.double(old) -- b = helpers.double(1)", "a"),
    ("import helpers -- helpers.note_twice(old) -- a = helpers.total()", "helpers a"),
    ("import helpers -- helpers.RATE = old -- import helpers as h; a = h.RATE", "helpers h a"),
    ("from helpers import note, total -- note(old) -- a = total()", "note total a"),
    ("from helpers import * -- a = double(old); b = math.pi", "a"),
    ("from helpers import mark -- mark(df, old)", "df"),
    (
        "open('loaded.py', 'w').write(f'N = {old}') -- from loaded import N -- del N -- from loaded import N",
        "loaded.py N",
    ),
    (
        "old_df.to_csv('a.csv')\nopen('loaded.py', 'w').write('T = open(\"a.csv\").read()')"
        " -- import loaded -- a = loaded.T",
        "a.csv loaded a",
    ),
)
def test_modules_of_the_workspace(cells, tmp_path, code, expected):
    (tmp_path / "helpers.py").write_text(HELPERS)
    check(cells, code, expected)
