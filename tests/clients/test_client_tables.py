"""Frames, Arrow data and long lists: the road that they take, and what the code then sees."""

import datetime as dt
import itertools
import json
import sys
import uuid
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from fault_proxy import LOSE_REPLY, LOSE_REQUEST
from tallybox_client import QueryResult, _roads, _spool, errors
from tallybox_client._callers import ThisThread
from tallybox_client._encoding import encode
from tallybox_client._sources import rows_of

pd, pa, np = (pytest.importorskip(name) for name in ("pandas", "pyarrow", "numpy"))

MANY = _roads.SMALL_CELLS + 1
BERLIN = ZoneInfo("Europe/Berlin")


@pytest.fixture
def service(science):
    return science


@pytest.fixture
def little_json(monkeypatch):
    monkeypatch.setattr(_roads, "MAX_JSON_BYTES", 1000)


def in_sql(chat, query):
    execution = chat.exec(f"import tallybox\n[str(value) for value in tallybox.sql({query!r}).astype(object).iloc[0]]")
    assert execution.ok, execution.text
    return execution.result


def repeated(frame):
    return frame.iloc[np.arange(MANY) % len(frame)].reset_index(drop=True)


def assert_data_is_as_in_json(chat, table, count):
    """Compares as text, since 2 equals 2.0."""
    wanted = json.loads(encode(rows_of(table, ThisThread())[:count]))
    execution = chat.exec(f"[repr(row) for row in data[:{count}]]")
    assert execution.result == list(map(repr, wanted)), execution.text


def typed_frame():
    moments = pd.to_datetime(["2024-03-31 00:30:00", "2024-03-31 01:30:00.25", None], format="ISO8601")
    return pd.DataFrame(
        {
            "id": pd.array([2**60 + 1, None, -1], "Int64"),
            "unsigned": np.array([2**64 - 1, 0, 1], "uint64"),
            "kg": [70.0, np.nan, np.inf],
            "single": np.array([0.1, np.nan, 2], "float32"),
            "flag": [True, None, False],
            "zip": ["00420", np.nan, "2024-01-02"],
            "note": pd.array(["é😀", None, ""], "string"),
            "site": pd.Categorical(["b", None, "a"], ["b", "a"], ordered=True),
            "at": moments,
            "nanos": moments + pd.Timedelta(1),
            "zoned": moments.tz_localize("UTC").tz_convert(BERLIN),
            "day": [dt.date(2024, 1, 2), pd.NaT, dt.date(1, 1, 1)],
            "time": [dt.time(3, 4), None, dt.time(3, 4, 5, 6)],
            "stay": pd.to_timedelta(["90s", None, "-1ns"]),
            "fee": [Decimal("2.50"), Decimal("NaN"), Decimal("-0.10")],
            "count": [Decimal(2), None, Decimal(10**30)],
            "uid": [uuid.UUID(int=1), None, uuid.UUID(int=2)],
            "scan": [b"\0\xff", None, b"text"],
            "month": pd.PeriodIndex(["2024-01", None, "2024-03"], freq="M"),
            "age": pd.cut([30, 1, 70], [18, 65, 99]),
            "tags": [["a"], None, []],
            "readings": [np.array([1.5, np.nan]), None, (2.0,)],
            "document": [{"a": [1, {"b": None}]}, None, {"c": dt.date(2024, 1, 2)}],
            "mixed": [1, "one", True],
            "nothing": [None, None, None],
            7: [1, 2, 3],
        }
    )


def test_a_large_frame_goes_as_parquet_and_gives_the_same_data_as_json_would(chat):
    frame = repeated(typed_frame())
    stored = chat.add_result(frame)
    assert (stored.format, stored.row_count, stored.table_name) == ("parquet", MANY, "t1")
    assert_data_is_as_in_json(chat, frame.head(3), 3)


@pytest.mark.parametrize(
    "values",
    [
        [1, 2.5],
        [Decimal(2), Decimal("2.50")],
        [dt.date(2024, 1, 2), dt.datetime(2024, 1, 2, 3)],
        [dt.datetime.fromisoformat(f"2024-01-02T03:00+0{hours}:00") for hours in (1, 2)],
        ["\ud83d", "half of an emoji"],
    ],
    ids=["numbers", "scales", "dates", "offsets", "surrogate"],
)
def test_a_frame_whose_values_parquet_would_change_stays_json(observer, values):
    frame = repeated(pd.DataFrame({"v": pd.Series(values, dtype=object)}))
    assert observer.add_result(frame).format is None
    assert_data_is_as_in_json(observer, frame.head(2), 2)


def test_the_index_of_a_large_frame_is_kept_only_if_it_has_labels(observer):
    frame = pd.DataFrame({"k": np.arange(2 * MANY), "n": 1})
    for table, first in [
        (frame[frame.k > 0], {"k": 1, "n": 1}),
        (frame.groupby("k").agg({"n": ["sum"]}), {"k": 0, "n_sum": 1}),
        (frame.set_index("k", drop=False), {"k": 0, "n": 1}),
        (frame[["k", "n", "k"]], {"k": 0, "n": 1, "k_3": 0}),
    ]:
        assert observer.add_result(table).format == "parquet"
        assert observer.exec("data[0]").result == first


def test_a_small_frame_is_json_unless_that_would_lose_a_type(observer):
    frame = typed_frame()
    assert observer.add_result(frame[["id", "kg", "at", "fee", "zip"]]).format is None
    assert in_sql(observer, "SELECT max(id), sum(fee)::text, min(zip) FROM data") == [str(2**60 + 1), "2.40", "00420"]
    assert observer.add_result(frame[["zoned", "stay"]]).format == "parquet"
    assert observer.exec("[str(df.zoned[1]), df.stay[0].total_seconds()]").result == [str(frame.zoned[1]), 90]


def test_a_frame_stays_json_for_an_environment_without_pyarrow(start_service, connect, conversation_id):
    service = start_service(TALLYBOX_DEFAULT_ENVIRONMENT="base")
    chat = connect(service.url, service.key).conversation(conversation_id)
    assert chat.add_result(repeated(typed_frame()[["stay"]])).format is None
    assert chat.exec("[len(data), data[0]]").result == [MANY, {"stay": "PT90S"}]


class OnlyAStream:
    def __init__(self, table):
        self.__arrow_c_stream__ = table.__arrow_c_stream__


@pytest.mark.parametrize("count", [3, MANY])
@pytest.mark.parametrize("kind", ["table", "batch", "reader", "stream", "polars"])
def test_arrow_and_polars_keep_their_types_at_any_size(observer, require, kind, count):
    table = pa.table({"id": [2**60 + 1] * count, "fee": [Decimal("0.10")] * count, "code": ["2024-01-02"] * count})
    table = table.append_column("kg", pa.array([float("nan")] + [1.0] * (count - 1)))
    sources = {
        "table": lambda: table,
        "batch": lambda: table.to_batches()[0],
        "reader": lambda: table.to_reader(1000),
        "stream": lambda: OnlyAStream(table),
        "polars": lambda: require("polars").from_arrow(table),
    }
    assert observer.add_result(sources[kind]()).format == ("parquet" if count == MANY else None)
    wanted = [str(2**60 + 1), str(Decimal("0.10") * count), "VARCHAR", str(count - 1.0)]
    assert in_sql(observer, "SELECT max(id), sum(fee)::text, typeof(max(code)), sum(kg) FROM data") == wanted


def test_nested_and_unusual_arrow_types_give_the_same_data_as_json_would(observer):
    columns = {
        "record": pa.array([{"day": dt.date(2024, 1, 2), "fee": Decimal("1.5")}, None]),
        "pairs": pa.array([[("a", 1)], None], pa.map_(pa.string(), pa.int8())),
        "span": pa.array([(14, -3, 1), None], pa.month_day_nano_interval()),
        "seconds": pa.array([1, None], pa.timestamp("s")),
        "clock": pa.array([1, None], pa.time64("ns")),
        "view": pa.array(["a", None], pa.string_view()),
        "uid": pa.array([uuid.UUID(int=1).bytes, None], pa.uuid()),
        "half": pa.array(np.array([0.5, 1], "float16")),
    }
    table = pa.concat_tables([pa.table(columns)] * 2000)
    assert observer.add_result(table).format == "parquet"
    assert_data_is_as_in_json(observer, table.slice(0, 2), 2)


@pytest.mark.parametrize("count", [1, MANY])
def test_intervals_without_months_are_durations(observer, count):
    observer.add_result(
        pa.table({"stay": pa.array([(0, 2, 0), (0, 10, 0), None] * count, pa.month_day_nano_interval())})
    )
    assert observer.exec("df.stay.max().days").result == 10


def test_polars_objects_and_categories_arrive_as_their_values(observer, require):
    pl = require("polars")
    columns = [
        pl.Series("uid", [uuid.UUID(int=1)] * MANY, pl.Object),
        pl.Series("site", ["a"] * MANY, pl.Categorical),
        pl.Series("wide", [2**100] * MANY, pl.Int128),
        pl.Series("tags", [["x"]] * MANY),
    ]
    assert observer.add_result(pl.DataFrame(columns)).format == "parquet"
    assert_data_is_as_in_json(observer, pl.DataFrame(columns).head(1), 1)


@pytest.mark.parametrize("wrap", [lambda reader: reader, OnlyAStream])
def test_a_reader_that_fails_midway_is_a_failed_query(chat, observer, proxy, wrap):
    batch = pa.record_batch({"n": range(MANY)})

    def batches():
        yield from (batch, batch)
        raise OSError("the connection was reset")

    with pytest.raises((OSError, pa.ArrowException), match="was reset"):
        chat.add_result(wrap(pa.RecordBatchReader.from_batches(batch.schema, batches())))
    with pytest.raises(errors.SourceFailed, match="was reset"):
        observer.exec("len(data)")
    assert proxy.requests("ok") == []


@pytest.mark.parametrize("fault", [LOSE_REQUEST, LOSE_REPLY])
def test_a_retry_sends_all_of_a_reader_again(chat, proxy, fault):
    proxy.inject(fault, "ok", times=1)
    assert chat.add_result(pa.table({"n": range(3 * MANY)}).to_reader(1000)).row_count == 3 * MANY
    first, second = proxy.requests("ok")
    assert first.body == second.body
    assert len(chat.read()["turns"][-1]["results"]) == 1


def test_a_list_keeps_its_bytes_and_declares_what_json_hides(chat, proxy):
    rows = [
        {"fee": Decimal("0.10"), "code": "2024-01-02", "day": dt.date(2024, 1, 2), "ratio": float("inf"), "any": 1},
        {"fee": 2, "code": None, "day": np.datetime64("2024-01-03"), "ratio": 0.5, "any": Decimal(1)},
        {"fee": Decimal("NaN"), "any": "text"},
    ]
    chat.add_result(rows)
    (sent,) = proxy.requests("ok")
    assert sent.body.endswith(b'"data":' + encode(rows) + b"}")
    assert json.loads(sent.parameters["types"]) == {"fee": "decimal", "ratio": "number"}
    query = "SELECT sum(fee)::text, typeof(max(code)), typeof(max(day)), min(ratio) FROM data"
    assert in_sql(chat, query) == ["2.10", "DATE", "DATE", "0.5"]
    chat.add_result(rows, types={"code": "text"})
    assert in_sql(chat, query) == ["2.10", "VARCHAR", "DATE", "0.5"]


def test_a_list_of_plain_values_has_the_hashes_that_it_has_over_http(observer, service):
    rows = [{"day": "2024-01-02", "kg": 70.5}]
    observer.add_result(rows, tool_call_id="q")
    other = f"{observer.id}-http"
    service.call("POST", f"/v1/conversations/{other}/results", content=encode({"tool_call_id": "q", "data": rows}))
    assert observer.exec("data").hashes == service.exec("data", conversation_id=other)["hashes"]


def test_a_reader_that_never_ends_is_a_failed_query(observer, monkeypatch):
    monkeypatch.setattr(_spool, "MAX_BYTES", 1 << 20)
    batch = pa.record_batch({"n": range(100_000)})
    with pytest.raises(errors.EncodingError, match="fewer rows"):
        observer.add_result(pa.RecordBatchReader.from_batches(batch.schema, itertools.repeat(batch)))
    with pytest.raises(errors.SourceFailed, match="fewer rows"):
        observer.exec("len(data)")


@pytest.mark.parametrize(
    "row",
    [
        {"v": Decimal("1E+400"), "w": Decimal("-Infinity"), "x": Decimal("1E-70")},
        {"a,b:c": Decimal(1), "": Decimal(1), 1: Decimal(1), " é\n": "2024-02-30", "x" * 300: Decimal(1)},
        {f"column_{n}": Decimal(n) for n in range(5000)},
    ],
    ids=["extremes", "names", "wide"],
)
def test_found_types_never_get_a_list_refused(observer, row):
    assert observer.add_result([row]).row_count == 1
    assert observer.exec("len(data[0])").result == len(row)


def test_a_list_too_large_for_json_goes_as_parquet(chat, little_json):
    rows = [{"n": n} for n in range(12_000)] + [{"n": 0.5, "late": Decimal("0.1")}]
    assert chat.add_result(rows).format == "parquet"
    assert in_sql(chat, "SELECT count(*), sum(n), sum(late)::text FROM data") == ["12001", "71994000.5", "0.1"]


@pytest.mark.parametrize("count", [1, MANY])
def test_declared_types_hold_on_either_road(observer, little_json, count):
    row = {"fee": "0.10", "zip": 420, "day": "2024-01-02", "at": "2024-01-02 03:04Z", "n": "", "ok": "true", "x": "1e3"}
    types = dict(zip(row, ("decimal", "text", "date", "datetime", "integer", "boolean", "number"), strict=True))
    frame = pd.DataFrame([{**row, "ok": True}] * count)
    assert observer.add_result(frame, types=types).format == ("parquet" if count == MANY else None)
    query = """SELECT sum(fee)::text, max(zip) || '', typeof(max(day)), epoch(max("at")), count(n), max(x) FROM data"""
    assert in_sql(observer, query) == [str(Decimal("0.10") * count), "420", "DATE", "1704164640.0", "0", "1000.0"]
    for wrong, cause in (({"fee": "integer"}, "fee"), ({"fees": "decimal"}, "fees"), ({"fee": "money"}, "money")):
        with pytest.raises((errors.EncodingError, errors.NotRecorded), match=cause):
            observer.add_result(frame, types=wrong)
        with pytest.raises(errors.SourceFailed):
            observer.exec("data")


@pytest.mark.parametrize(("note", "format"), [("short", "parquet"), ("long " * 5000, None)], ids=["short", "long"])
def test_what_is_known_about_a_large_result_arrives_with_it(observer, note, format):
    frame = pd.DataFrame({"n": range(MANY)})
    result = QueryResult(frame, partial=True, meta={"note": note}, assumptions=["adults"], source={"db": "clinic"})
    stored = observer.add_result(result, table_name="visits", tool="sql")
    assert (stored.format, stored.table_name) == (format, "visits")
    assert "incomplete" in stored.text
    execution = observer.exec("r = results[0]\n[r['meta']['note'], r['assumptions'], r['source'], r['tool']]")
    assert execution.result == [note, ["adults"], {"db": "clinic"}, "sql"] and execution.sources["incomplete"]


def test_an_empty_table_is_an_empty_result(observer):
    for empty in (typed_frame().head(0), pa.table({"n": [1]}).slice(1).to_reader()):
        assert observer.add_result(empty).text == "The query returned no rows."
        with pytest.raises(errors.SourceEmpty):
            observer.exec("data")


def test_without_pyarrow_a_frame_is_json_with_types(observer, monkeypatch):
    frame, stream = pd.DataFrame({"fee": [Decimal("0.10")] * MANY}), OnlyAStream(pa.table({"n": [1]}))
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert observer.add_result(frame).format is None
    assert in_sql(observer, "SELECT sum(fee)::text FROM data") == [str(Decimal("0.10") * MANY)]
    with pytest.raises(errors.EncodingError, match=r"tallybox-client\[arrow\]"):
        observer.add_result(stream)


def test_inline_data_can_be_a_table(client, tmp_path):
    frame = pd.DataFrame({"n": [1, 2]})
    assert client.exec("data", data=frame).result == [{"n": 1}, {"n": 2}]
    assert list(client.stream("len(data)", data=pa.table(frame).to_reader()))[-1].execution.result == 2
    with pytest.raises(errors.EncodingError, match="add_result"):
        client.exec("data", data=tmp_path / "rows.csv")
