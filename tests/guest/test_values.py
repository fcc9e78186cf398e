"""The value rules, and what happens to a result that is too large or has no JSON form."""

import json
import random

import pytest
from jobs import FRAMES, needs, result

STANDARD = """
import collections, dataclasses, datetime as dt, decimal, enum, fractions, itertools, pathlib, types, uuid
Point = collections.namedtuple('Point', 'x y')
Colour = enum.Enum('Colour', {'RED': 'r'})
@dataclasses.dataclass
class Visit:
    day: dt.date
"""


def assert_values(run, preamble, wanted):
    outcome = run(preamble + "result = [" + ", ".join(wanted) + "]")
    # As text, since 1, 1.0 and True are equal.
    assert dict(zip(wanted, map(repr, result(outcome)), strict=True)) == {k: repr(v) for k, v in wanted.items()}
    assert (outcome.exit["warnings"], outcome.parts["stderr"]) == ([], b"")


def test_standard_types_follow_the_value_rules(run):
    wanted = {
        "3**50": 3**50,
        "10**5000": "1" + "0" * 5000,
        "1 / 3": 1 / 3,
        "[float('nan'), float('inf'), -float('inf')]": [None, "Infinity", "-Infinity"],
        "decimal.Decimal('1.50')": "1.50",
        "fractions.Fraction(2, 6)": "1/3",
        "1 - 2j": {"real": 1.0, "imag": -2.0},
        "dt.datetime(2001, 2, 3, 4, 5, tzinfo=dt.timezone.utc)": "2001-02-03T04:05:00+00:00",
        "dt.time(6, 7)": "06:07:00",
        "dt.timedelta(days=1, minutes=90, milliseconds=500)": "P1DT1H30M0.5S",
        "[dt.timedelta(), dt.timedelta(seconds=-10), dt.timedelta(2)]": ["PT0S", "-PT10S", "P2D"],
        "[b'text', b'\\xff']": ["text", {"base64": "/w=="}],
        "Point(1, 2)": {"x": 1, "y": 2},
        "Visit(dt.date(2001, 2, 3))": {"day": "2001-02-03"},
        "types.SimpleNamespace(a=Colour.RED)": {"a": "r"},
        "uuid.UUID(int=1)": "00000000-0000-0000-0000-000000000001",
        "pathlib.Path('a/b')": "a/b",
        "{10, 9, 'b', 'a', (1, 2), None}": [9, 10, "a", "b", [1, 2], None],
        "{'b': 1, 'a': 2}.keys()": ["b", "a"],
        "collections.Counter('aab')": {"a": 2, "b": 1},
        "[range(2), collections.deque([1]), (n for n in [1]), zip('a', 'b')]": [[0, 1], [1], [1], [["a", "b"]]],
        "'\\udc00a\\ud83d\\ude00\\ud83db'": "\ufffda\U0001f600\ufffdb",
    }
    assert_values(run, STANDARD, wanted)


@needs("pandas")
def test_numpy_and_pandas_values_become_plain_ones(run):
    wanted = {
        "[np.uint64(2**64 - 1), np.bool_(0), np.str_('a'), np.float64('inf')]": [2**64 - 1, False, "a", "Infinity"],
        "[np.float32(0.1), np.float16(0.1), np.float32('nan')]": [0.1, 0.1, None],
        "np.array([[0.1, np.nan]], 'float32')": [[0.1, None]],
        "np.matrix([[1, 2]])": [[1, 2]],
        "[np.ma.array([1, 2], mask=[0, 1]), np.ma.masked]": [[1, None], None],
        "np.array([(1, 'a')], [('n', 'i4'), ('s', 'U1')])": [{"n": 1, "s": "a"}],
        "np.array(['2001-02-03T04:05', 'NaT'], 'datetime64[ns]')": ["2001-02-03T04:05:00", None],
        "[np.datetime64('2001-02-03'), np.timedelta64(90, 'm')]": ["2001-02-03", "PT1H30M"],
        "np.complex64(0.1j)": {"real": 0.0, "imag": 0.1},
        "[pd.NA, pd.NaT, pd.Timedelta(1), pd.Period('2001Q2')]": [None, None, "PT0.000000001S", "2001Q2"],
        "pd.Interval(1, 2)": "(1, 2]",
        "[pd.Index(['a']), pd.MultiIndex.from_tuples([(1, 'a')])]": [["a"], [[1, "a"]]],
        "[pd.Categorical(['a', None]), pd.array([1, None])]": [["a", None], [1, None]],
        "{np.int64(1): 1, pd.Timestamp('2001'): 2, np.str_('a'): 3}": {"1": 1, "2001-01-01T00:00:00": 2, "a": 3},
        "np.dtype('int8')": "int8",
    }
    assert_values(run, FRAMES, wanted)


@needs("scipy")
def test_scipy_results_keep_their_field_names(warm):
    code = "from scipy import stats\n[stats.ttest_1samp([1, 2, 3], 2), stats.binomtest(1, 2), stats.describe([1, 3])]"
    t_test, binomial, described = result(warm(code))
    assert (t_test, binomial["pvalue"], described["mean"]) == ({"statistic": 0, "pvalue": 1, "df": 2}, 1, 2)


def test_no_entry_is_lost_when_keys_collide(run):
    code = r"{1: 0, '1': 1, '1 (2)': 2, None: 3, 'null': 4, float('nan'): 5, '\ud800': 6, '\ud801': 7, '\ufffd': 8}"
    entries = result(run(code))
    assert list(entries.values()) == list(range(9))
    assert (entries["1"], entries["1 (2)"], entries["null"], entries["\ufffd"]) == (1, 2, 4, 8)


def test_what_has_no_json_form_is_described_and_costs_nothing_else(run):
    code = """
class Sulky:
    def __repr__(self): raise RuntimeError
loop = [1]; loop.append(loop)
result = {'a': object(), 'b': Sulky(), 'c': loop, 'd': (1 / n for n in [0]), 'e': len, 'n': 5}
"""
    outcome = run(code)
    value = result(outcome)
    assert (value["a"], value["b"], value["n"]) == ("<object object>", "<Sulky object>", 5)
    assert value["c"] == [1, "<circular reference>"]
    assert b"0x" not in outcome.parts["result.json"]
    assert any("ZeroDivisionError" in warning for warning in outcome.exit["warnings"])


def test_nesting_stops_at_a_hundred_levels(run):
    outcome = run("result = []\nfor _ in range(5000): result = [result]")
    assert outcome.parts["result.json"].count(b"[") == 100
    assert outcome.exit["warnings"]


@pytest.mark.parametrize(
    "big",
    ["list(range(9999))", "range(10**15)", "'語' * 10**6", "itertools.count()", "doubled", "[[0.1] * 300] * 300"],
)
def test_a_result_over_the_limit_keeps_its_keys(run, big):
    code = f"import itertools\ndoubled = []\nfor _ in range(60): doubled = [doubled] * 2\n{{'big': {big}, 'n': 7}}"
    outcome = run(code, limits={"result_bytes": 20_000})
    assert len(outcome.parts["result.json"]) <= 20_000
    assert result(outcome)["n"] == 7
    assert result(outcome)["big"]
    (cut,) = outcome.exit["left_out"]
    assert cut["part"] == "result.json" and 0 < cut["kept"] < cut["total"]


def test_keys_are_dropped_when_nothing_else_will_do(run):
    outcome = run("{n: [n, n] for n in range(9999)}", limits={"result_bytes": 20_000})
    kept = result(outcome)
    assert 500 < len(kept) < 9999
    assert kept == {str(n): [n, n] for n in range(len(kept))}


@pytest.mark.parametrize("seed", range(5))
def test_json_data_that_exactly_fits_comes_back_whole(warm, seed):
    draw = random.Random(seed)

    def value(depth):
        kind = draw.randrange(6 if depth else 4)
        if kind < 4:
            return [draw.random(), draw.randrange(10 ** draw.randrange(1, 30)), "é\n" * draw.randrange(150), None][kind]
        items = [value(depth - 1) for _ in range(draw.randrange(6))]
        return items if kind == 4 else {f"k{n}": item for n, item in enumerate(items)}

    rows = [value(2) for _ in range(1500)]
    size = len(json.dumps(rows, ensure_ascii=False, separators=(",", ":")).encode())
    outcome = warm("data", data=rows, limits={"result_bytes": size})
    assert (result(outcome), outcome.exit["left_out"]) == (rows, [])
