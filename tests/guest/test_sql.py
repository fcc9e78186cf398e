"""`tallybox.sql` runs DuckDB on the job's tables, exactly and within the job's limits."""

from datetime import datetime, timedelta, timezone
from decimal import Decimal

import pyarrow as pa
import pytest
from jobs import needs, result, succeeded
from turns import FORMATS, encoded, numbered, turn

pytestmark = needs("pandas", "pyarrow", "duckdb")
MIB = 1 << 20
SQL = "from tallybox import sql\n"
ROWS = [{"ward": "a", "kg": 70}, {"ward": "b", "kg": 80}]


def rows_of(warm, query, **inputs):
    return result(warm(SQL + f"sql({query!r}).astype(object).values.tolist()", **inputs))


@pytest.mark.parametrize(
    ("expression", "dtype", "wanted"),
    [
        ("9007199254740993", "Int64", 2**53 + 1),
        ("(SELECT sum(n) FROM (VALUES (9007199254740993), (2)) t(n))", "Int64", 2**53 + 3),
        ("(SELECT sum(n) FROM (VALUES (9223372036854775807), (2)) t(n))", "object", 2**63 + 1),
        (f"{2**128 - 1}::UHUGEINT", "object", 2**128 - 1),
        (f"'{10**50}'::BIGNUM", "object", 10**50),
        ("0.10 + 12345678901234567.20", "object", "12345678901234567.30"),
        ("0.1::FLOAT", "float64", 0.1),
        ("true", "boolean", True),
        ("DATE '2031-01-02'", "datetime64[ns]", "2031-01-02T00:00:00"),
        ("'infinity'::DATE", "object", "infinity"),
        ("TIMESTAMPTZ '2031-07-01 12:00:00+02'", "datetime64[ns, UTC]", "2031-07-01T10:00:00+00:00"),
        ("INTERVAL 36 HOUR", "timedelta64[ns]", "P1DT12H"),
        ("TIMETZ '10:00:00+02'", "object", "10:00:00+02"),
        ("'101'::BIT", "object", "101"),
        ("'a'::ENUM('a', 'b')", "object", "a"),
        ("[9007199254740993, NULL]", "object", [2**53 + 1, None]),
        ("{'BIT': 1}", "object", {"BIT": 1}),
    ],
)
def test_a_value_comes_back_whole_beside_a_null(warm, expression, dtype, wanted):
    query = f"SELECT CASE WHEN range = 0 THEN {expression} END AS v FROM range(2)"
    assert result(warm(SQL + f"v = sql({query!r}).v\n[str(v.dtype), v.tolist()]")) == [dtype, [wanted, None]]


def test_a_month_is_not_counted_as_thirty_days(warm):
    code = SQL + "import pandas as pd\npd.Timestamp('2031-02-01') + sql('SELECT INTERVAL 1 MONTH AS v').v[0]"
    assert result(warm(code)) == "2031-03-01T00:00:00"


def test_a_result_without_rows_has_its_columns(warm):
    code = SQL + "sql(\"SELECT *, 1.5 AS d, now() AS t FROM data WHERE ward = 'z'\").shape"
    assert result(warm(code, data=ROWS)) == [0, 4]


def test_json_columns_have_their_types(warm):
    row = {"n": 1, "big": 2**70, "x": 0.5, "code": "007", "day": "2031-01-02", "at": "2031-01-02 10:00", "ok": True}
    row |= {"zoned": "2031-01-02T10:00Z", "tags": ["a"], "more": {"k": 1}, "cut": "\ud83d"}
    assert [kind for _, kind, *_ in rows_of(warm, "DESCRIBE data", data=[row])] == [
        *("BIGINT", "DECIMAL(38,0)", "DOUBLE", "VARCHAR", "DATE", "TIMESTAMP", "BOOLEAN"),
        *("TIMESTAMP WITH TIME ZONE", "VARCHAR[]", "VARCHAR", "VARCHAR"),
    ]
    assert rows_of(warm, "SELECT more->>'k', big + 1, cut FROM data", data=[row]) == [["1", 2**70 + 1, "\ufffd"]]


def test_declared_decimals_add_up_exactly(warm):
    rows = b'[{"v": 12345678901234567.01}, {"v": "0.1"}, {"v": 2e-2}, {"v": ""}, {"v": 1}]'
    parts = turn(rows, types={"v": "decimal"})
    assert rows_of(warm, "SELECT sum(v), count(v) FROM data", parts=parts) == [["12345678901234568.13", 4]]


@pytest.mark.parametrize("form", ["parquet", "arrows"])
def test_types_that_duckdb_would_misread_keep_their_meaning(warm, form):
    wide = "1" * 40 + ".5"
    table = pa.table({"d": [timedelta(seconds=90)], "wide": [Decimal(wide)], "v": [Decimal("0.10")]})
    assert rows_of(warm, "FROM data", parts=turn(table, form=form)) == [["PT1M30S", wide, "0.10"]]


@pytest.mark.parametrize("form", FORMATS)
def test_tables_are_joined_by_name_in_any_case_and_more_than_once(warm, form):
    parts = turn([{"ward": "b", "beds": 9}], ROWS, earlier={"Old": [{"kg": 80}]}, form=form)
    query = "SELECT beds, b.kg FROM data a JOIN t2 b USING (ward) JOIN T1 USING (ward) JOIN data c USING (ward), old"
    assert rows_of(warm, query, parts=parts) == [[9, 80]]
    assert rows_of(warm, "SHOW TABLES", parts=parts) == [["data"], ["old"], ["t1"], ["t2"]]


@pytest.mark.parametrize("form", ["json", "parquet"])
def test_names_are_text_and_those_that_differ_only_in_case_must_be_chosen_between(warm, form):
    parts = turn([{"n": 1, "N": 2, 'a"); DROP': 3}], form=form)
    assert result(warm(SQL + "list(sql('FROM data'))", parts=parts)) == ["n_1", "N_2", 'a"); DROP']
    assert warm(SQL + "sql('SELECT N FROM data')", parts=parts).exit["type"] == "BinderException"


def test_a_table_that_no_query_uses_is_not_read(warm):
    parts = turn(b"PAR1 not Parquet", ROWS, form="parquet")
    assert rows_of(warm, "SELECT sum(kg) AS t1 FROM data", parts=parts) == [[150]]


@pytest.mark.parametrize("form", ["json", "parquet"])
def test_a_table_that_the_code_makes_is_never_hidden_by_a_given_one(warm, form):
    parts = turn(ROWS, form=form)
    heavy = "TABLE data AS FROM data WHERE kg > 70; SELECT count(*) FROM data"
    assert rows_of(warm, f"CREATE TEMPORARY {heavy}", parts=parts) == [[1]]
    assert warm(SQL + f"sql('CREATE OR REPLACE {heavy}')", parts=parts).exit["type"] == "CatalogException"


def evening(zone):
    return pa.table({"t": pa.array([datetime(2031, 1, 31, 23, 30, tzinfo=timezone.utc)], pa.timestamp("us", zone))})


@pytest.mark.parametrize("form", ["parquet", "arrows"])
@pytest.mark.parametrize(("zone", "day_and_hour"), [("Europe/Berlin", [1, 0]), ("-03:00", [31, 20]), ("UTC", [31, 23])])
def test_a_zoned_time_has_the_day_and_hour_that_it_has_in_df(warm, form, zone, day_and_hour):
    code = "[sql('SELECT day(t), hour(t) FROM data').values.tolist()[0], [df.t[0].day, df.t[0].hour]]"
    assert result(warm(SQL + code, parts=turn(evening(zone), form=form))) == [day_and_hour] * 2


def test_each_query_takes_the_zone_of_its_tables_unless_the_code_sets_one(warm):
    parts = turn(evening("Asia/Tokyo"), evening("Europe/Berlin"), evening("+05:30"), form="parquet")
    code = """hour = lambda tables, start='': int(sql(f'{start} SELECT hour(a.t) FROM {tables}').iloc[0, 0])
in_dubai = "SET TimeZone = 'Asia/Dubai';"
[hour('t1 a'), hour('t2 a'), hour('t1 a, t2'), hour('t3 a'), hour('t2 a', in_dubai), hour('t1 a')]"""
    job = warm(SQL + code, parts=parts)
    assert result(job) == [8, 0, 23, 23, 3, 3]
    assert [text.split("times in ")[1].split(".")[0] for text in job.exit["warnings"]] == [
        "Asia/Tokyo and Europe/Berlin",
        "+05:30",
    ]


@pytest.mark.parametrize("form", ["parquet", "arrows"])
@pytest.mark.parametrize("kind", [pa.float32(), pa.float64()])
def test_nan_is_missing_and_not_the_largest_number(warm, form, kind):
    parts = turn(pa.table({"f": pa.array([1, float("nan"), 3, None], kind)}), form=form)
    assert rows_of(warm, "SELECT count(f), count(*) FILTER (f > 2), max(f) FROM data", parts=parts) == [[2, 1, 3]]


def test_a_far_date_in_the_layout_of_spark_does_not_wrap_around(warm):
    file = encoded([{"t": datetime(9999, 12, 30)}], "parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    code = "[data[0]['t'], df.t[0].year, sql('FROM data').t[0].year]"
    assert result(warm(SQL + code, parts=turn(file, form="parquet"))) == ["9999-12-30T00:00:00", 9999, 9999]


def test_statements_build_on_each_other(warm):
    code = """sql('CREATE TABLE heavy AS FROM data WHERE kg > 70')
[sql("SET TimeZone = 'Asia/Tokyo'; SELECT kg, hour(TIMESTAMPTZ '2031-01-01 00:00:00Z') FROM heavy").values.tolist(),
 sql('PIVOT data ON ward USING max(kg)').to_dict('records')]"""
    assert result(warm(SQL + code, data=ROWS)) == [[[80, 9]], [{"a": 70, "b": 80}]]


@pytest.mark.parametrize(
    ("query", "phrase"),
    [
        ("FROM visits", "The job's tables are: data, t1."),
        ("FROM df", "the rows of `df` are the table `data`"),
        ("SELECT weight FROM data", "DESCRIBE data"),
        ("SELECT 1; LOAD json", "built in"),
        ("SELECT st_point(1, 2)", "cannot load any"),
    ],
)
def test_a_slip_in_sql_gets_a_hint(warm, query, phrase):
    ending = warm(SQL + f"sql({query!r})", parts=turn(ROWS)).exit
    assert (ending["kind"], ending["line"]) == ("exception", 2)
    assert phrase in ending["hint"]


@pytest.mark.parametrize("setting", ["threads = 4", "memory_limit = '9GB'", "autoinstall_known_extensions = true"])
def test_a_query_cannot_lift_its_limits(warm, setting):
    assert "locked" in warm(SQL + f'sql("SET {setting}")').exit["message"]


def test_a_query_starts_no_thread_and_works_in_a_fork(warm):
    code = """import multiprocessing, os
def total(_): return int(sql('SELECT sum(id) AS n FROM data').n[0])
first = total(0)
threads = len(os.listdir('/proc/self/task')) if os.path.isdir('/proc') else 1
with multiprocessing.Pool(2) as pool: result = [threads, first, *pool.map(total, [1, 2])]"""
    outcome = warm(SQL + code, parts=turn(numbered(100_000), form="parquet"))
    assert result(outcome) == [1, *[sum(range(100_000))] * 3]


def test_random_rows_follow_the_seed(warm):
    code = SQL + "print(sql('SELECT id, random(), uuid() FROM data USING SAMPLE 3'))"
    parts = turn(numbered(1000), form="parquet")
    first, again, other = (succeeded(warm(code, parts=parts, seed=seed)).parts["stdout"] for seed in (1, 1, 2))
    assert first == again != other


def test_a_query_that_needs_too_much_memory_reaches_that_limit(run):
    assert run(SQL + "sql('SELECT len(list(range)) FROM range(500000000)')").exit["kind"] == "out_of_memory"


def test_the_tables_bytes_count_against_a_querys_memory(run):
    parts = turn(bytes(300 * MIB), form="parquet")
    ending = run(SQL + "sql('SELECT count(DISTINCT range) FROM range(8000000)')", parts=parts).exit
    assert (ending["kind"], ending["type"], ending["line"]) == ("out_of_memory", "MemoryError", 2)


def test_a_result_too_large_for_a_frame_is_refused_and_never_cut(warm):
    ending = warm(SQL + "sql('FROM range(1000000000000)')").exit
    assert (ending["type"], "LIMIT" in ending["hint"]) == ("TableError", True)


@pytest.mark.parametrize("form", ["parquet", "arrows"])
def test_a_table_of_nearly_half_the_memory_can_be_grouped(run, form):
    import numpy

    count = 15_000_000
    table = pa.table({"key": numpy.arange(count) % 5, "n": numpy.arange(count)})
    options = {"compression": None, "use_dictionary": False} if form == "parquet" else {}
    parts = turn(encoded(table, form, **options), form=form)
    code = SQL + "int(sql('SELECT key, sum(n) AS n FROM data GROUP BY key').n.sum())"
    assert result(run(code, parts=parts, timeout_seconds=120)) == sum(range(count))


def test_a_compressed_stream_is_never_unpacked_whole(run):
    batch, sink = pa.record_batch({"n": pa.repeat(1, 1_000_000)}), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        for _ in range(100):
            writer.write_batch(batch)
    parts = turn(sink.getvalue().to_pybytes(), form="arrows")
    assert result(run(SQL + "sql('SELECT sum(n) AS n FROM data').n[0]", parts=parts, timeout_seconds=120)) == 10**8
