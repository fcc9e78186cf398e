"""Cursors of real drivers as query results."""

import asyncio
import sqlite3
import threading
import tracemalloc
from contextlib import ExitStack, closing
from decimal import Decimal

import pytest
from harness import prerequisites
from tallybox_client import AsyncClient, StoredResult, errors

NUMBERS = "WITH RECURSIVE s(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < {}) SELECT n, -n AS n FROM s"
VISITS = """
SELECT visit.id, site.id,
    timestamp '2024-01-02 03:04:05' + (n % 2) * interval '0.25 s' AS seen,
    timestamptz '2024-10-27 00:30+00' + (n % 2) * interval '1 hour' AS zoned,
    CASE n WHEN 1 THEN 'NaN' WHEN {count} THEN 0.00000000000000000001 ELSE 12345678.9 END::numeric AS fee,
    nullif(9007199254740993, 9007199254740992 + n) AS big,
    CASE n WHEN {count} THEN date '2024-01-02' END AS late,
    '00112233-4455-6677-8899-aabbccddeeff'::uuid AS uid,
    CASE n WHEN {count} THEN '{{"a": [1, null]}}' ELSE '"text"' END::jsonb AS document,
    CASE n WHEN {count} THEN ARRAY[1, NULL] ELSE '{{}}' END AS doses,
    interval '1 day 0.5 s' AS stay,
    '2024-01-02' AS code
FROM generate_series(1, {count}) AS n, LATERAL (SELECT n AS id) AS visit, LATERAL (SELECT -n AS id) AS site ORDER BY n
"""
CHECKS = """
import tallybox
last = data[-1]
result = {
    "ids": [last["id"], last["id_2"]],
    "seen": str(df.seen[0] - df.seen[1]),
    "zoned": [str(moment.tz_convert("UTC")) for moment in df.zoned[:2]],
    "big": [int(df.big.isna().sum()), int(df.big[1])],
    "others": [last[name] for name in ("late", "uid", "document", "doses", "stay")] + [data[0]["document"]],
    "stay": str(df.stay[0]),
    "sql": list(tallybox.sql("SELECT sum(fee)::text, typeof(max(late)), typeof(max(code)) FROM data").iloc[0]),
}
"""
FAILS_LATE = "SELECT 1 / (50000 - n) AS n FROM generate_series(1, 60000) AS n"


def expected_checks(count):
    return {
        "ids": [count, -count],
        "seen": "0 days 00:00:00.250000",
        "zoned": ["2024-10-27 01:30:00+00:00", "2024-10-27 00:30:00+00:00"],
        "big": [1, 9007199254740993],
        "others": [
            "2024-01-02",
            "00112233-4455-6677-8899-aabbccddeeff",
            {"a": [1, None]},
            [1, None],
            "PT86400.5S",
            "text",
        ],
        "stay": "1 days 00:00:00.500000",
        "sql": [f"{Decimal('12345678.9') * (count - 2)}{'0' * 18}1", "DATE", "VARCHAR"],
    }


@pytest.fixture
def service(science):
    return science


@pytest.fixture(params=["psycopg", "psycopg named", "psycopg async", "psycopg2", "sqlalchemy", "sqlalchemy async"])
def store_from_postgres(request, require, postgres, service, observer):
    """Stores a query's result from a session whose zone has daylight saving."""
    driver = require(request.param.split()[0])
    url = f"{postgres.url}?options=-cTimeZone%3DEurope/Berlin"
    engine_url = url.replace("postgres:", "postgresql+psycopg:")

    async def store_async(sql):
        async with AsyncClient(service.url, service.key) as client:
            chat = client.conversation(observer.id)
            if request.param == "psycopg async":
                async with await driver.AsyncConnection.connect(url) as connection, connection.cursor("c") as cursor:
                    return await chat.add_result(await cursor.execute(sql))
            engine = require("sqlalchemy.ext.asyncio").create_async_engine(engine_url, poolclass=driver.NullPool)
            async with engine.connect() as connection:
                return await chat.add_result(await connection.stream(driver.text(sql)))

    def store(sql):
        if request.param.endswith("async"):
            return asyncio.run(store_async(sql))
        if request.param == "sqlalchemy":
            with driver.create_engine(engine_url, poolclass=driver.NullPool).connect() as connection:
                return observer.add_result(connection.execution_options(stream_results=True).execute(driver.text(sql)))
        options = {"row_factory": require("psycopg.rows").dict_row} if request.param == "psycopg" else {}
        name = () if request.param == "psycopg" else ("c",)
        with closing(driver.connect(url, **options)) as connection, closing(connection.cursor(*name)) as cursor:
            cursor.execute(sql)
            return observer.add_result(cursor)

    return store


@pytest.mark.parametrize("count", [4, 10_000])
def test_postgres_types_come_out_right(store_from_postgres, observer, count):
    assert store_from_postgres(VISITS.format(count=count)).row_count == count
    execution = observer.exec(CHECKS)
    assert execution.result == expected_checks(count), execution.text


@pytest.mark.parametrize("count", [4, 10_000])
@pytest.mark.parametrize("form", ["list", "DataFrame"])
def test_postgres_types_come_out_right_from_rows_that_were_fetched(postgres, require, observer, form, count):
    sa = require("sqlalchemy")
    url = f"{postgres.url}?options=-cTimeZone%3DEurope/Berlin".replace("postgres:", "postgresql+psycopg:")
    with sa.create_engine(url, poolclass=sa.NullPool).connect() as connection:
        rows = connection.execute(sa.text(VISITS.format(count=count))).all()
    observer.add_result(rows if form == "list" else require("pandas").DataFrame(rows, dtype=object))
    execution = observer.exec(CHECKS)
    assert execution.ok, execution.text
    assert execution.result["sql"][0] == expected_checks(count)["sql"][0]
    for name in ("ids", "seen", "zoned", "big", "others"):
        assert execution.result[name] == expected_checks(count)[name]


@pytest.mark.parametrize("store_from_postgres", ["psycopg named", "psycopg async", "sqlalchemy"], indirect=True)
def test_a_query_that_fails_after_many_rows_is_failed_and_not_short(store_from_postgres, observer):
    with pytest.raises(Exception, match="division by zero"):
        store_from_postgres(FAILS_LATE)
    with pytest.raises(errors.SourceFailed, match="division by zero"):
        observer.exec("len(data)")


@pytest.mark.parametrize("store_from_postgres", ["psycopg"], indirect=True)
@pytest.mark.parametrize(
    ("last", "wanted"), [("1e30", 1e30), ("1e100", 1e100), ("'Infinity'", "Infinity")], ids=["wide", "huge", "infinite"]
)
def test_numerics_beyond_sqls_decimals_still_arrive(store_from_postgres, observer, last, wanted):
    store_from_postgres(f"SELECT CASE n WHEN 30000 THEN {last} ELSE 1 / 4.0 END AS v FROM generate_series(1, 30000) n")
    execution = observer.exec("[float(df.v.iloc[0]), float(df.v.iloc[-1]), data[-1]['v']]")
    assert execution.result == [0.25, wanted, wanted], execution.text


@pytest.fixture(params=["sqlite3", "sqlite3.Row", "sqlalchemy", "pyodbc", "duckdb", "duckdb relation"])
def execute(request, require):
    with ExitStack() as opened:
        if request.param.startswith("sqlite3"):
            database = opened.enter_context(closing(sqlite3.connect(":memory:")))
            database.row_factory = sqlite3.Row if request.param == "sqlite3.Row" else None
            yield database.execute
        elif request.param == "sqlalchemy":
            engine = require("sqlalchemy").create_engine("sqlite://")
            opened.callback(engine.dispose)
            yield opened.enter_context(engine.connect()).exec_driver_sql
        elif request.param == "pyodbc":
            prerequisites.require_program("isql")
            yield opened.enter_context(closing(require("pyodbc").connect("Driver=SQLite3;Database=:memory:"))).execute
        else:
            database = opened.enter_context(require("duckdb").connect())
            yield database.execute if request.param == "duckdb" else database.sql


def test_a_cursor_is_read_to_its_end(chat, execute):
    for count, format in ((2, None), (15_000, "parquet")):
        stored = chat.add_result(execute(f"SELECT * FROM ({NUMBERS.format(count).replace('AS n', 'AS m')}) AS t"))
        assert (stored.row_count, stored.format) == (count, format)
        assert chat.exec("data[-1]").result == {"n": count, "m": -count}


def test_a_query_that_returns_a_cursor_gives_its_caller_the_stored_result(chat):
    with closing(sqlite3.connect(":memory:")) as database:
        stored = chat.query(database.execute)(NUMBERS.format(3))
    assert isinstance(stored, StoredResult)
    assert [column["name"] for column in stored.columns] == ["n", "n_2"]


def test_a_sqlite_column_widens_as_its_values_change(observer):
    columns = "iif(n < 29000, n, 0.5) AS number, iif(n < 29000, n, 'many') AS mixed, iif(n < 29000, NULL, x'00') AS b"
    with closing(sqlite3.connect(":memory:")) as database:
        stored = observer.add_result(database.execute(f"SELECT {columns} FROM ({NUMBERS.format(30_000)})"))
    assert stored.format == "parquet"
    assert observer.exec("[data[0], data[-1]]").result == [
        {"number": 1, "mixed": 1, "b": None},
        {"number": 0.5, "mixed": "many", "b": {"base64": "AA=="}},
    ]


def test_a_duckdb_query_that_fails_after_many_rows_is_a_failed_query(observer, require):
    sql = "SELECT CASE WHEN range < 3000000 THEN range ELSE error('broke off') END AS n FROM range(3000001)"
    with require("duckdb").connect(config={"threads": 1}) as database, pytest.raises(Exception, match="broke off"):
        observer.add_result(database.sql(sql))
    with pytest.raises(errors.SourceFailed):
        observer.exec("len(data)")


def test_a_cursor_without_usable_rows_is_a_failed_query(chat):
    with closing(sqlite3.connect(":memory:")) as database:
        with pytest.raises(errors.EncodingError, match="no result"):
            chat.add_result(database.execute("CREATE TABLE t (n)"))
        database.row_factory = lambda cursor, row: {c[0]: v for c, v in zip(cursor.description, row, strict=True)}
        with pytest.raises(errors.EncodingError, match="same name"):
            chat.add_result(database.execute(NUMBERS.format(1)))
    with pytest.raises(errors.SourceFailed):
        chat.exec("data")


def test_an_orm_result_gives_its_entities(chat, require):
    sa, orm = require("sqlalchemy"), require("sqlalchemy.orm")

    class Visit(orm.declarative_base()):
        __tablename__ = "visits"
        id = sa.Column(sa.Integer, primary_key=True)

    engine = sa.create_engine("sqlite://")
    Visit.metadata.create_all(engine)
    with orm.Session(engine) as session:
        session.add(expired := Visit(id=1))
        session.commit()
        chat.add_result([expired])
        chat.add_result(session.scalars(sa.select(Visit)))
        chat.add_result(session.execute(sa.select(Visit.id)).mappings())
    engine.dispose()
    assert chat.exec("[result['data'] for result in results]").result == [[{"id": 1}]] * 3


def test_memory_does_not_grow_with_the_cursor(observer):
    megabytes = 200
    with closing(sqlite3.connect(":memory:")) as database:
        cursor = database.execute(f"SELECT printf('%10000d', n) AS text FROM ({NUMBERS.format(megabytes * 100)})")
        tracemalloc.start()
        try:
            stored = observer.add_result(cursor)
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert stored.row_count == megabytes * 100 and peak < megabytes * 10**6 / 3


def test_a_blocking_cursor_leaves_the_event_loop_free_and_stops_when_cancelled(service, conversation_id):
    fetching, may_go_on, fetched = threading.Event(), threading.Event(), []

    def slow(n):
        fetched.append(threading.current_thread())
        if n == 50:
            fetching.set()
            assert may_go_on.wait(60)
        return n

    async def scenario(database):
        async with AsyncClient(service.url, service.key) as client:
            chat = client.conversation(conversation_id)
            adding = asyncio.create_task(
                chat.add_result(database.execute(f"SELECT slow(n) FROM ({NUMBERS.format(10**6)})"))
            )
            assert await asyncio.to_thread(fetching.wait, 60)
            adding.cancel()
            await asyncio.wait([adding])
            may_go_on.set()
            await asyncio.to_thread(fetched[-1].join, 60)
            await chat.exec("data")

    with closing(sqlite3.connect(":memory:", check_same_thread=False)) as database:
        database.create_function("slow", 1, slow)
        with pytest.raises(errors.SourceFailed):
            asyncio.run(scenario(database))
    assert len(fetched) < 1000


def test_cancelling_ends_an_async_fetch_and_frees_its_connection(service, conversation_id, postgres, require):
    psycopg = require("psycopg")
    sleeping = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'"

    async def scenario():
        async with (
            AsyncClient(service.url, service.key) as client,
            await psycopg.AsyncConnection.connect(postgres.url) as connection,
            connection.cursor("c") as cursor,
        ):
            chat = client.conversation(conversation_id)
            adding = asyncio.create_task(chat.add_result(await cursor.execute("SELECT pg_sleep(600)")))
            while await asyncio.to_thread(postgres.sql, sleeping) == "0":
                pass
            adding.cancel()
            await asyncio.wait([adding])
            assert connection.info.transaction_status.name == "INERROR"
            await chat.exec("data")

    with pytest.raises(errors.SourceFailed):
        asyncio.run(asyncio.wait_for(scenario(), 60))


def test_the_blocking_client_refuses_an_async_cursor(observer, postgres, require):
    async def scenario():
        async with await require("psycopg").AsyncConnection.connect(postgres.url) as connection:
            observer.add_result(await connection.execute("SELECT 1"))

    with pytest.raises(errors.EncodingError, match="AsyncClient"):
        asyncio.run(scenario())
