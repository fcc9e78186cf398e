"""`df`, `tallybox.frame`, and the released forms of the rows, for every format."""

import json
import sys
import time
import uuid
import venv
from datetime import date, datetime, timedelta, timezone
from datetime import time as clock
from decimal import Decimal

import driver
import pyarrow as pa
import pytest
from jobs import needs, result, succeeded
from turns import COLUMNAR, FORMATS, encoded, numbered, turn

pytestmark = needs("pandas", "pyarrow", "duckdb")
MIB = 1 << 20
COLUMN = "[str(df.v.dtype), df.v.tolist()]"
ROWS = [{"ward": "a", "kg": 70}, {"ward": "b", "kg": 80}]


def values(*cells):
    return [{"v": cell} for cell in cells]


@pytest.mark.parametrize(
    ("cells", "dtype", "wanted"),
    [
        ([1, 2], "int64", None),
        ([2**53 + 1, None], "Int64", None),
        ([2**70 + 1, None], "object", None),
        ([1, 2.5, None], "float64", None),
        ([1.5, "Infinity"], "float64", None),
        ([True, False], "bool", None),
        ([True, None], "boolean", None),
        (["00420", None, ""], "object", None),
        ([1, "a", True], "object", None),
        ([[1, 2], [3, 4]], "object", None),
        ([None, None], "object", None),
        (["2031-01-02", None], "datetime64[ns]", ["2031-01-02T00:00:00", None]),
        (["0001-01-01", "9999-12-31"], "datetime64[us]", ["0001-01-01T00:00:00", "9999-12-31T00:00:00"]),
        (
            ["2031-01-02 10:00", "2031-01-02T10:00:59.123456789"],
            "datetime64[ns]",
            ["2031-01-02T10:00:00", "2031-01-02T10:00:59.123456789"],
        ),
        (
            ["2031-01-02T10:00Z", "2031-07-02 10:00:00+02", "2031-01-02T10:00:00.5-0330"],
            "datetime64[ns, UTC]",
            ["2031-01-02T10:00:00+00:00", "2031-07-02T08:00:00+00:00", "2031-01-02T13:30:00.500000+00:00"],
        ),
        (["2031-01-02T10:00Z", "2031-01-02T10:00"], "object", None),
        (["2031-01-02", ""], "object", None),
        (["2031-02-30"], "object", None),
        (["2031-01-02T24:00"], "object", None),
    ],
)
def test_a_column_of_json_gets_its_true_type(warm, cells, dtype, wanted):
    assert result(warm(COLUMN, data=values(*cells))) == [dtype, wanted or cells]


@pytest.mark.parametrize(
    ("declared", "cells", "dtype", "wanted"),
    [
        ("text", b'"2031-01-02", 1.50, 7, true, ""', "object", ["2031-01-02", "1.50", "7", "true", ""]),
        ("text", b'"2031-01-02"', "object", ["2031-01-02"]),
        ("integer", b'"9007199254740993", "", "+007"', "Int64", [2**53 + 1, None, 7]),
        ("number", b'"1e3", "NaN", 2', "float64", [1000, None, 2]),
        ("decimal", b'"0.10", 0.2, ""', "float64", [0.1, 0.2, None]),
        ("boolean", b'true, ""', "boolean", [True, None]),
        ("date", b'"2031-01-02", ""', "datetime64[ns]", ["2031-01-02T00:00:00", None]),
        ("datetime", b"null", "datetime64[ns]", [None]),
    ],
)
def test_a_declared_type_holds_in_df_and_leaves_data_alone(warm, declared, cells, dtype, wanted):
    rows = b"[%b]" % b",".join(b'{"v": %b}' % cell for cell in cells.split(b", "))
    outcome = warm(f"{COLUMN}, data", parts=turn(rows, types={"v": declared}))
    assert result(outcome) == [[dtype, wanted], json.loads(rows)]


WINTER, SUMMER = (datetime(2031, month, 1, 12, tzinfo=timezone.utc) for month in (1, 7))
IN_PARIS = ["2031-01-01T13:00:00+01:00", "2031-07-01T14:00:00+02:00"]
NANOS = ["1970-01-01T00:00:00.000000001", None]
ID = uuid.UUID(int=7)
# An Arrow column, then its type and values in `df`, and its values in `data` if they are others.
ARROW_COLUMNS = {
    "int8": (pa.array([127, 1], pa.int8()), "int64", [127, 1], None),
    "bigint": (pa.array([2**53 + 1, None]), "Int64", [2**53 + 1, None], None),
    "uint64": (pa.array([2**64 - 1, None], pa.uint64()), "object", [2**64 - 1, None], None),
    "float32": (pa.array([0.1, float("nan")], pa.float32()), "float64", [0.1, None], None),
    "infinite": (pa.array([float("inf"), None]), "float64", ["Infinity", None], None),
    "decimal": (pa.array([Decimal("1234567.89"), None]), "float64", [1234567.89, None], None),
    "whole": (pa.array([Decimal(2**53 + 1), None]), "Int64", [2**53 + 1, None], None),
    "boolean": (pa.array([True, None]), "boolean", [True, None], None),
    "code": (pa.array(["00420", None]).dictionary_encode(), "object", ["00420", None], None),
    "view": (pa.array(["2031-01-01", None], pa.string_view()), "object", ["2031-01-01", None], None),
    "date": (pa.array([date(2031, 1, 2), None]), "datetime64[ns]", ["2031-01-02T00:00:00", None], ["2031-01-02", None]),
    "last": (pa.array([date.max, None]), "datetime64[us]", ["9999-12-31T00:00:00", None], ["9999-12-31", None]),
    "endless": (pa.array([2**31 - 1, 0], pa.date32()), "object", ["infinity", "1970-01-01"], None),
    "zoned": (
        pa.array([WINTER, SUMMER], pa.timestamp("us", "Europe/Paris")),
        "datetime64[ns, Europe/Paris]",
        IN_PARIS,
        None,
    ),
    "nanos": (pa.array([1, None], pa.timestamp("ns")), "datetime64[ns]", NANOS, None),
    "time": (pa.array([clock(10, 30), None]), "object", ["10:30:00", None], None),
    "duration": (pa.array([timedelta(seconds=90), None]), "timedelta64[ns]", ["PT1M30S", None], ["PT90S", None]),
    "bytes": (pa.array([b"\xff", None]), "object", [{"base64": "/w=="}, None], None),
    "uuid": (pa.array([ID.bytes, None], pa.uuid()), "object", [str(ID), None], None),
    "list": (pa.array([[2**53 + 1, None], None]), "object", [[2**53 + 1, None], None], None),
    "struct": (pa.array([{"on": date(2031, 1, 2)}, None]), "object", [{"on": "2031-01-02"}, None], None),
    "map": (pa.array([[("a", 1)], None], pa.map_(pa.string(), pa.int8())), "object", [{"a": 1}, None], None),
    "json": (pa.array(['{"a": [1]}', None], pa.json_()), "object", [{"a": [1]}, None], None),
    "null": (pa.nulls(2), "object", [None, None], None),
}


@pytest.mark.parametrize("form", COLUMNAR)
def test_columnar_types_are_kept_in_df_and_spelled_as_json_in_data(warm, form):
    table = pa.table({name: column[0] for name, column in ARROW_COLUMNS.items()})
    code = """import json, tallybox
assert json.load(open('data.json')) == {'data': data, 'results': results} and results[0]['data'] is data
assert len(tallybox.sql('FROM data')) == 2
{name: [str(df[name].dtype), df[name].tolist(), [row[name] for row in data]] for name in df}"""
    wanted = {name: [dtype, cells, plain or cells] for name, (_, dtype, cells, plain) in ARROW_COLUMNS.items()}
    assert result(warm(code, parts=turn(table, form=form))) == wanted


@pytest.mark.parametrize("form", COLUMNAR)
def test_repeated_column_names_are_told_apart_everywhere(warm, form):
    table = pa.Table.from_arrays([pa.array([cell]) for cell in ("a", "b", 3)], ["id", "id", "id_2"])
    code = "import tallybox\n[data, df.to_dict('records'), tallybox.sql('FROM data').to_dict('records')]"
    assert result(warm(code, parts=turn(table, form=form))) == [[{"id": "a", "id_2_2": "b", "id_2": 3}]] * 3


def test_a_stored_index_is_a_column(warm):
    table = pa.Table.from_pandas(pa.Table.from_pylist(ROWS).to_pandas().set_index("ward"))
    assert result(warm("list(df), list(df.index)", parts=turn(table, form="parquet"))) == [["kg", "ward"], [0, 1]]


@pytest.mark.parametrize(
    "options",
    [
        *({"compression": codec} for codec in ("gzip", "zstd", "brotli", "lz4")),
        {"use_dictionary": False, "column_encoding": {"ward": "DELTA_BYTE_ARRAY"}},
        {"row_group_size": 1},
    ],
)
def test_parquet_is_read_however_it_was_written(warm, options):
    code = "import tallybox\n[df.to_dict('records'), tallybox.sql('FROM data').to_dict('records')]"
    assert result(warm(code, parts=turn(encoded(ROWS, "parquet", **options), form="parquet"))) == [ROWS, ROWS]


@pytest.mark.parametrize("form", FORMATS)
def test_each_frame_is_new_whatever_the_code_did_to_the_others(warm, form):
    code = """import tallybox
df.loc[0, 'kg'] = data[1]['kg'] = 0
[tallybox.frame(name).kg.tolist() for name in ('data', 'T2', 't1', 'Old')]"""
    parts = turn([{"kg": 1}], ROWS, earlier={"old": [{"kg": 2}]}, form=form)
    assert result(warm(code, parts=parts)) == [[70, 80], [70, 80], [1], [2]]


def test_rows_that_each_have_keys_of_their_own_are_counted_before_they_become_columns(warm):
    assert result(warm("[df.shape, df.k7.sum()]", data=[{f"k{n}": n} for n in range(20)])) == [[20, 20], 7]
    assert "too many" in warm("df", data=[{f"k{n}": n} for n in range(50_000)]).exit["message"]


def test_large_json_is_read_in_batches_whatever_its_rows_hold(warm):
    rows = [{"a": n, "text": '},{"a":' * 9, "inner": [{"a": 1}, {"a": 2}]} for n in range(30_000)] + [{"late": 1}]
    code = "[list(df), df.a.sum(), df.text.nunique(), df.late.count(), len(df)]"
    assert result(warm(code, data=rows)) == [["a", "text", "inner", "late"], sum(range(30_000)), 1, 1, 30_001]


@pytest.mark.parametrize(
    "code",
    [
        "df = df[df.kg > 0]\nlen(df)",
        "df['x'] = 1\nlen(df)",
        "def count(): return len(df)\nn = count()\ndf = None\nn",
        "def load(): return df.copy()\ndf = load()\nlen(df)",
        "def count(df): return len(df)\ncount(df)",
        "def own():\n    df = 1\nown()\nlen(df)",
        "[df for df in [1]]\nlen(df)",
        "class A:\n    def n(self): return len(df)\nA().n()",
        "for _, df in df.groupby(lambda _: 0): pass\nlen(df)",
        "dict(df=1)\nint(f'{len(df)}')",
        "len(eval('df'))",
        "len(globals()['df'])",
        "import duckdb\nduckdb.sql('SELECT count(*) FROM df').fetchall()[0][0]",
        "```python\nlen(df)\n```",
    ],
)
def test_code_that_reads_df_gets_it(warm, code):
    assert result(warm(code, data=ROWS)) == 2


@pytest.mark.parametrize(
    "code",
    [
        "df = 7",
        "df: int = 7",
        "def f(): return df\ndf = 7\nf()",
        "def f():\n    global df\n    df = 7\nf()\ndf + 1",
        "for df in [7]: df + 1",
        "df, _ = 7, 8\ndf + 1",
        "if 'df' not in globals(): df = 7\ndf + 1",
        "try: df\nexcept NameError: df = 7",
        "import math as df\ndf.pi\ndf = 7",
        "def f(df): return df\ndf = f(df=7)",
        "df = 7" + " + 0" * 700,
    ],
)
def test_code_with_a_df_of_its_own_is_given_none(run, code):
    assert result(run(f"import sys\n{code}\nresult = [df, 'pandas' in sys.modules]", data=ROWS)) == [7, False]


def test_the_rows_never_stand_in_for_an_assignment_that_failed(warm):
    outcome = warm("try:\n    df = open('missing.csv')\nexcept OSError:\n    pass\nlen(df)", data=ROWS)
    assert outcome.exit["message"] == "name 'df' is not defined"
    assert "tallybox.frame('data')" in outcome.exit["hint"]


def test_a_variable_called_df_wins_and_return_var_can_name_df(warm):
    assert result(warm("df", data=ROWS, variables={"df": 3})) == 3
    assert result(warm("pass", data=ROWS, return_var="df")) == {"table": "df"}


@pytest.fixture(scope="module")
def too_many():
    return turn(numbered(1_500_000), form="parquet")


@pytest.mark.parametrize("use", ["len(data)", "len(df)", "results[0]['data']", "dict(results[0])", "open('data.json')"])
def test_too_many_rows_are_refused_with_the_way_to_sql(warm, too_many, use):
    outcome = warm(f"print(results[0]['tool_call_id'])\n{use}", parts=too_many, limits={"memory_bytes": 256 * MIB})
    assert (outcome.exit["type"], outcome.exit["line"], outcome.parts["stdout"]) == ("TableError", 2, b"q1\n")
    assert "4,500,000 cells" in outcome.exit["message"]
    assert all("tallybox.sql(" in outcome.exit[field] for field in ("message", "hint"))


def test_rows_too_many_for_data_still_make_a_frame(warm, too_many):
    assert result(warm("data = df.id.max()\ndata", parts=too_many)) == 1_499_999


@pytest.mark.parametrize("form", ["json", "parquet"])
def test_rows_are_not_built_or_written_for_code_that_does_not_read_them(run, form):
    code = "import os, sys\n[os.path.exists('da' + 'ta.js' + 'on'), 'pyarrow' in sys.modules]"
    broken = b"[" + b"x" * MIB
    assert result(run(code, parts=turn(broken, broken, form=form))) == [False, False]


@pytest.mark.parametrize(
    "code",
    [
        "len(globals()['da' + 'ta'])",
        "if False: data = []\nlen(data)",
        "import helper\nhelper.count()",
        "import glob, json\nlen(json.load(open(glob.glob('d*')[0]))['data'])",
        "len(results[0]['data']) if type(results[0]) is dict else 0",
    ],
)
def test_large_json_is_there_for_code_that_reaches_it_indirectly(warm, code):
    files = {"helper.py": "import __main__\ndef count(): return len(__main__.data)"} if "helper" in code else None
    assert result(warm(code, parts=turn(numbered(9000)), files=files)) == 9000


@pytest.mark.parametrize(
    "use",
    [
        "results[0]['data']",
        "results[0].get('data', [])",
        "{**results[0]}",
        "import json; json.dumps(results)",
        "import copy; copy.deepcopy(results)",
        "tallybox.frame('t1')",
        "tallybox.sql('FROM t2, t1')",
        "open('data.json')",
    ],
)
def test_withheld_rows_are_an_error_that_says_how_to_get_them(warm, use):
    code = f"import tallybox\nprint(results[0]['tool_call_id'], len(tallybox.sql('SELECT kg AS t1 FROM t2')))\n{use}"
    outcome = warm(code, parts=turn([{"kg": 1}], ROWS), withheld=["results/1"])
    assert (outcome.exit["type"], outcome.exit["line"], outcome.parts["stdout"]) == ("TableError", 3, b"q1 2\n")
    assert "literally" in outcome.exit["message"] and "literally" in outcome.exit["hint"]


def test_rows_that_are_missing_without_being_withheld_fail_the_loading(run):
    parts = turn(ROWS, ROWS)
    del parts["results/1/rows.json"]
    assert run("1", parts=parts).exit["loading"]


@pytest.mark.parametrize(
    ("code", "phrase"),
    [
        ("visits.head()", "tallybox.frame('visits')"),
        ("df.head()", "The earlier tables are visits"),
        ("len(data)", "The earlier tables are visits"),
        ("import tallybox\ntallybox.frame('visit')", "tables are: visits"),
        ("import tallybox\ntallybox.sql('FROM data')", "only ever a query of this turn"),
    ],
)
def test_a_slip_about_an_earlier_table_gets_a_hint(warm, code, phrase):
    assert phrase in warm(code, parts=turn(earlier={"visits": ROWS})).exit["hint"]


def test_a_hint_about_a_columnar_frame_lists_columns_and_no_values(warm):
    parts = turn([{"patient": "Marrowby", "weight": 70}], form="parquet")
    assert "Did you mean 'weight'" in warm("df['wieght']", parts=parts).exit["hint"]
    hint = warm("df.pivot(columns='patient', values='weight')['x']", parts=parts).exit["hint"]
    assert "1 named after values" in hint and "Marrowby" not in hint


@pytest.mark.parametrize(
    ("module", "form", "use"),
    [("pandas", "json", "df"), ("pyarrow", "parquet", "data"), ("duckdb", "json", "tallybox.sql('SELECT 1')")],
)
def test_a_missing_package_is_named(start_guest, job, bare_python, module, form, use):
    guest = start_guest(bare_python)
    guest.submit(turn(ROWS, form=form), job(f"import tallybox\n{use}"))
    ending = guest.outcome().exit
    assert (ending["kind"], ending["line"]) == ("missing_module", 2)
    assert ending["message"].startswith(f"No module named {module!r}, which")


@pytest.fixture(scope="module")
def bare_python(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bare")
    venv.create(folder, symlinks=True)
    return str(folder / "bin/python")


def test_a_damaged_file_is_an_error_where_the_code_reads_it(warm):
    whole = encoded(numbered(1000), "parquet")
    outcome = warm("print(1)\ndf", parts=turn(whole[:4] + bytes(2000) + whole[2004:], form="parquet"))
    assert (outcome.exit["line"], "could not be read" in outcome.exit["message"]) == (2, True)


def wait_until_idle(guest):
    """Until the worker has used no CPU for longer than it waits before it starts to build ahead."""

    def cpu_ticks():
        with open(f"/proc/{guest.process.pid}/task/{guest.process.pid}/children") as children:
            worker = children.read().split()[0]
        with open(f"/proc/{worker}/stat") as status:
            fields = status.read().rpartition(")")[2].split()
        return fields[11:13] if fields[0] == "S" else object()

    before = None
    while before != (before := cpu_ticks()):
        time.sleep(0.3)


@pytest.mark.skipif(sys.platform != "linux", reason="watches the worker through /proc")
@pytest.mark.parametrize(
    ("form", "count"), [("json", 20_000), ("parquet", 20_000), ("arrow", 20_000), ("parquet", 500_000)]
)
def test_building_ahead_changes_no_output(start_guest, job, form, count):
    code = """import random, sys, tallybox
ahead = ['duckdb' in sys.modules, tallybox._job().inputs.tables.chosen._spare_frame is not None]
tallybox.progress(str(any(ahead)))
frame = tallybox.frame('data')
print(frame.dtypes, frame.sample(3), random.Random().random(), sorted(name for name in frame))
tallybox.cite(frame.tail(1))
result = tallybox.sql('SELECT ward, sum(kg), max(random()), count(*) FROM data GROUP BY ward')"""
    parts, outcomes = turn(numbered(count), form=form), []
    guest = start_guest(preload=["stdlib", "numpy", "pandas"], reuse=True)
    assert guest.receive()[0] == driver.READY
    guest.load(parts, 512 * MIB)
    wait_until_idle(guest)
    guest.run(parts, job(code))
    outcomes.append(succeeded(guest.outcome()))
    guest = start_guest()
    guest.submit(parts, job(code))
    outcomes.append(succeeded(guest.outcome()))
    assert [outcome.progress[0]["message"] for outcome in outcomes] == ["True", "False"]
    assert outcomes[0].parts == outcomes[1].parts


def test_load_may_have_no_payload(start_guest, job):
    guest = start_guest()
    guest.send_part("data.json", b'[{"v": 1}]')
    guest.send(driver.LOAD)
    guest.run({}, job("df.v.sum()"))
    assert result(guest.outcome()) == 1
