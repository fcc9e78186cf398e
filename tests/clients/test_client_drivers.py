"""What real database drivers and dataframe libraries return, as JSON."""

import asyncio
import datetime as dt
import json
import uuid
from contextlib import closing
from decimal import Decimal

import pytest
from harness import prerequisites
from tallybox_client._callers import ThisThread
from tallybox_client._encoding import encode
from tallybox_client._sources import rows_of
from tallybox_client.errors import EncodingError

ID = "00112233-4455-6677-8899-aabbccddeeff"
ONE_TO_FIVE = {"lower": 1, "upper": 5, "bounds": "[)"}
POSTGRES = {
    "'10.1.2.3/8'::inet": "10.1.2.3/8",
    "'::1'::inet": "::1",
    "'10.0.0.0/8'::cidr": "10.0.0.0/8",
    "int4range(1, 5)": ONE_TO_FIVE,
    "'empty'::int4range": {"empty": True},
    "'(,)'::int4range": {"lower": None, "upper": None, "bounds": "()"},
    "numrange(0, 0.10000000000000000001, '(]')": {
        "lower": 0,
        "upper": Decimal("0.10000000000000000001"),
        "bounds": "(]",
    },
    "daterange('2024-01-02', NULL)": {"lower": "2024-01-02", "upper": None, "bounds": "[)"},
    "ARRAY[int4range(1, 5), NULL]": [ONE_TO_FIVE, None],
    "interval '-1 day -0.5 seconds'": "-PT86400.5S",
    "'\\x00ff'::bytea": {"base64": "AP8="},
    "B'000101011'": "000101011",
    f"'{ID}'::uuid": ID,
    "'NaN'::numeric": None,
    "'03:04:05+02'::timetz": "03:04:05+02:00",
}


def encoded(result):
    return json.loads(encode(rows_of(result, ThisThread())), parse_float=Decimal)


def value(cell):
    return encoded([{"v": cell}])[0]["v"]


@pytest.fixture(params=["psycopg", "psycopg2", "asyncpg", "sqlalchemy"])
def select(request, require, postgres):
    driver, database = require(request.param), postgres.new_database()

    async def with_asyncpg(sql):
        connection = await driver.connect(database)
        try:
            return await connection.fetch(sql)
        finally:
            await connection.close()

    def select(sql):
        if request.param == "asyncpg":
            return asyncio.run(with_asyncpg(sql))
        if request.param == "sqlalchemy":
            url = database.replace("postgres:", "postgresql+psycopg:")
            with driver.create_engine(url, poolclass=driver.NullPool).connect() as connection:
                return connection.exec_driver_sql(sql).all()
        if request.param == "psycopg":
            rows = {"row_factory": require("psycopg.rows").dict_row}
        else:
            rows = {"cursor_factory": require("psycopg2.extras").DictCursor}
        with closing(driver.connect(database, **rows)) as connection, connection.cursor() as cursor:
            cursor.execute(sql)
            return cursor.fetchall()

    return select


def test_postgres_values_are_the_same_through_every_driver(select):
    (row,) = encoded(select("SELECT " + ", ".join(f"{sql} AS c{n}" for n, sql in enumerate(POSTGRES))))
    assert dict(zip(POSTGRES, row.values(), strict=True)) == POSTGRES


@pytest.mark.parametrize("select", ["psycopg", "asyncpg", "sqlalchemy"], indirect=True)
def test_a_multirange_is_a_list_of_ranges(select):
    assert encoded(select("SELECT int4multirange(int4range(1, 5)) AS v")) == [{"v": [ONE_TO_FIVE]}]


@pytest.mark.parametrize("select", ["asyncpg", "sqlalchemy"], indirect=True)
def test_the_second_column_of_one_name_is_renamed(select):
    assert encoded(select("SELECT 1 AS n, 2 AS n")) == [{"n": 1, "n_2": 2}]


@pytest.mark.parametrize("select", ["psycopg2"], indirect=True)
def test_a_row_that_has_lost_a_columns_name_is_refused(select):
    with pytest.raises(EncodingError, match="two columns"):
        encoded(select("SELECT 1 AS n, 2 AS n"))


@pytest.mark.parametrize("select", ["asyncpg"], indirect=True)
def test_asyncpg_composites_and_shapes_keep_their_parts(select):
    select("CREATE TYPE dose AS (mg int, days int4range)")
    assert encoded(select("SELECT (2, int4range(1, 5))::dose AS dose, '[(0,1),(2,3)]'::path AS path")) == [
        {"dose": {"mg": 2, "days": ONE_TO_FIVE}, "path": {"points": [[0, 1], [2, 3]], "closed": False}}
    ]


def test_sqlalchemy_mappings_and_entities_become_rows(require):
    sa, orm = require("sqlalchemy"), require("sqlalchemy.orm")

    class Visit(orm.declarative_base()):
        __tablename__ = "visits"
        id = sa.Column(sa.Integer, primary_key=True)
        kg = sa.Column(sa.Integer)

    engine = sa.create_engine("sqlite://")
    Visit.metadata.create_all(engine)
    with orm.Session(engine) as session:
        session.add(Visit(id=1, kg=70))
        assert encoded(session.scalars(sa.select(Visit)).all()) == [{"id": 1, "kg": 70}]
        assert encoded(session.execute(sa.select(Visit)).all()) == [{"Visit": {"id": 1, "kg": 70}}]
        assert encoded(session.execute(sa.select(Visit.kg)).mappings().all()) == [{"kg": 70}]
    engine.dispose()


def test_pyodbc_rows_keep_their_names_whatever_those_are(require):
    prerequisites.require_program("isql")
    pyodbc = require("pyodbc")
    prerequisites.require("SQLite3" in pyodbc.drivers(), "SQLite's ODBC driver")
    with closing(pyodbc.connect("Driver=SQLite3;Database=:memory:")) as database:
        rows = database.execute("SELECT 1 AS keys, 'a' AS _fields, NULL AS model_dump, x'00ff' AS [a b]").fetchall()
        assert encoded(rows) == [{"keys": 1, "_fields": "a", "model_dump": None, "a b": {"base64": "AP8="}}]
        assert encoded(database.execute("SELECT 1 AS n, 2 AS n").fetchall()) == [{"n": 1, "n_2": 2}]


def test_a_mongodb_document_keeps_every_value(require):
    bson = require("bson")
    pairs = [
        (bson.ObjectId("0123456789abcdef01234567"), "0123456789abcdef01234567"),
        (bson.Decimal128("1234567890.123456789012345678901234"), Decimal("1234567890.123456789012345678901234")),
        (bson.Decimal128("NaN"), None),
        (bson.Int64(2**62 + 1), 2**62 + 1),
        (bson.Binary.from_uuid(uuid.UUID(ID)), ID),
        (bson.Binary(b"\0\xff", 128), {"base64": "AP8=", "subtype": 128}),
        (bson.Timestamp(60, 2), {"time": "1970-01-01T00:01:00+00:00", "increment": 2}),
        (bson.Regex("^a", "i"), {"pattern": "^a", "flags": 2}),
        (bson.DBRef("visits", 7), {"$ref": "visits", "$id": 7}),
        (bson.Code("x", {"x": 1}), {"code": "x", "scope": {"x": 1}}),
        (dt.datetime(2024, 1, 2, 3, 4, 5, 6000), "2024-01-02T03:04:05.006000"),
    ]
    stored = bson.encode({"v": [given for given, _ in pairs]})
    for options in (None, bson.CodecOptions(datetime_conversion=bson.DatetimeConversion.DATETIME_MS)):
        assert encoded([bson.decode(stored, options)]) == [{"v": [wanted for _, wanted in pairs]}]
    for formless in (bson.MinKey(), bson.DatetimeMS(2**60)):
        with pytest.raises(EncodingError, match=f'"v": a {type(formless).__name__}'):
            value(formless)


@pytest.mark.parametrize("fetch", ["df", "to_arrow_table"])
@pytest.mark.parametrize(
    ("sql", "wanted"),
    [
        ("[1.5::DOUBLE, NULL]", [1.5, None]),
        ("[[0, NULL], NULL]", [[0, None], None]),
        ("[NULL::INT, NULL]", [None, None]),
        ("[false, NULL]::BOOL[2]", [False, None]),
        ("[TIMESTAMP '2024-01-02 03:04:05.678901', NULL]", ["2024-01-02T03:04:05.678901", None]),
        ("[INTERVAL 90 SECOND, NULL]", ["PT90S", None]),
        ("[{'a': [1, NULL]}, NULL]", [{"a": [1, None]}, None]),
        ("'\\x00\\xFF'::BLOB", {"base64": "AP8="}),
    ],
)
def test_duckdb_nulls_stay_null_at_any_depth(require, fetch, sql, wanted):
    with require("duckdb").connect() as database:
        assert encoded(getattr(database.sql(f"SELECT {sql} AS v"), fetch)()) == [{"v": wanted}]


def test_a_masked_value_reaches_the_code_as_none(require, observer):
    with require("duckdb").connect() as database:
        observer.add_result(database.sql("SELECT [5.5, NULL] AS readings").df())
    assert observer.exec("data").result == [{"readings": [5.5, None]}]


def test_numpy_masks_records_and_units_are_kept(require):
    np = require("numpy")
    records = np.ma.array([(1, 2.5)], dtype=[("id", "i4"), ("kg", "f8")], mask=[(False, True)])
    assert encoded(records) == [{"id": 1, "kg": None}]
    assert value([np.ma.masked, np.ma.array(3, mask=True), np.ma.array(3, mask=False)]) == [None, None, 3]
    with pytest.raises(EncodingError, match="no unit"):
        value(np.timedelta64(5))
    durations = [np.timedelta64(*span) for span in ((1, "Y"), (-1, "ns"), (200_000, "D"), ("NaT", "ns"))]
    assert value(durations) == ["P12M", "-PT0.000000001S", "PT17280000000S", None]
    assert value([np.longdouble("0.5"), np.bool_(True), np.str_("a"), np.float64("inf")]) == [
        0.5,
        True,
        "a",
        "Infinity",
    ]


def test_arrow_intervals_keep_their_months_also_through_pandas(require):
    pa = require("pyarrow")
    spans = [(14, -3, 4_500_000_001), (1, 0, 0), (0, 0, 0), None]
    table = pa.table({"v": pa.array(spans, pa.month_day_nano_interval())})
    wanted = ["P14M-3DT4.500000001S", "P1M", "PT0S", None]
    for result in (table, table.to_pandas()):
        assert [row["v"] for row in encoded(result)] == wanted
    assert value([table["v"], table["v"][1]]) == [wanted, "P1M"]


def test_arrow_keeps_pandas_periods_and_a_times_nanoseconds(require):
    pa, pd = require("pyarrow"), require("pandas")
    frame = pd.DataFrame({"month": pd.PeriodIndex(["2024-01", None], freq="M"), "age": pd.interval_range(0, 2)})
    table = pa.table(frame).append_column("at", pa.array([1, None], pa.time64("ns")))
    for result in (table, table.to_batches()[0]):
        assert encoded(result) == [
            {"month": "2024-01", "age": {"lower": 0, "upper": 1, "bounds": "(]"}, "at": "00:00:00.000000001"},
            {"month": None, "age": {"lower": 1, "upper": 2, "bounds": "(]"}, "at": None},
        ]


def test_pandas_rows_keep_their_labels_and_nullable_arrays_their_gaps(require):
    pd = require("pandas")
    assert encoded([pd.Series({1: "one", 0: "zero"})]) == [{"1": "one", "0": "zero"}]
    assert value([pd.array([1, None]), pd.Categorical(["a", None])]) == [[1, None], ["a", None]]


def test_arrow_columns_of_one_name_get_names_that_no_other_has(require):
    table = require("pyarrow").table([[1], [2], [3]], names=["n", "n", "n_2"])
    assert encoded(table) == [{"n": 1, "n_2_2": 2, "n_2": 3}]


def test_pandas_periods_bins_and_nanoseconds_are_kept(require):
    pd = require("pandas")
    frame = pd.DataFrame({"month": pd.PeriodIndex(["2024-01"], freq="M"), "age": pd.cut([30], [18, 65]), "n": [1]})
    assert encoded(frame.groupby(["month", "age"], observed=True).sum()) == [
        {"month": "2024-01", "age": {"lower": 18, "upper": 65, "bounds": "(]"}, "n": 1}
    ]
    assert value(pd.Period("2024Q1")) == "2024Q1"
    assert value(pd.Period("2024Q1", freq="Q-MAR")) == "2023-04-01T00:00:00/2023-07-01T00:00:00"
    assert value(pd.Period("2024-01", freq="2M")) == "2024-01-01T00:00:00/2024-03-01T00:00:00"
    assert value([pd.Timedelta(-1), pd.Timedelta("1 day 1ns")]) == ["-PT0.000000001S", "PT86400.000000001S"]
    for formless in (pd.offsets.MonthEnd(), pd.DateOffset(day=31), frame):
        with pytest.raises(EncodingError, match=f"a {type(formless).__name__} has no JSON form"):
            value(formless)
