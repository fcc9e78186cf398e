"""Parquet, Arrow and large CSV as query results, from the libraries that people write them with."""

import datetime
import decimal
import io
import os
import struct
import uuid

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from harness.jobs import sha256
from harness.packages import download, run_py, verdicts, verify

PARQUET = "application/vnd.apache.parquet"
STREAM = "application/vnd.apache.arrow.stream"
FILE = "application/vnd.apache.arrow.file"
NOON = datetime.datetime(2031, 7, 1, 12, tzinfo=datetime.UTC)
TABLE = pa.table(
    {
        "id": [2**60 + 1, None, 3],
        "zip": pa.array(["00420", "10115", None]).dictionary_encode(),
        "price": pa.array([decimal.Decimal("0.10"), decimal.Decimal("0.20"), None], pa.decimal128(10, 2)),
        "day": [NOON.date()] * 3,
        "at": pa.array([NOON] * 3, pa.timestamp("us", "Europe/Berlin")),
        "tags": [["a"], [], None],
    }
)
KINDS = ["integer", "text", "decimal", "date", "datetime", "list"]


def written(write):
    out = io.BytesIO()
    write(out)
    return out.getvalue()


def parquet(table=TABLE, **options):
    return written(lambda out: pq.write_table(table, out, **options))


def stream(table=TABLE, **options):
    def write(out):
        with pa.ipc.new_stream(out, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
            writer.write_table(table, max_chunksize=max(2, len(table) // 20))

    return written(write)


def by_duckdb(folder):
    duckdb.from_arrow(TABLE).write_parquet(str(folder / "t.parquet"))
    return (folder / "t.parquet").read_bytes()


WRITERS = {
    **{
        f"pyarrow {codec}": (PARQUET, lambda _, codec=codec: parquet(compression=codec))
        for codec in ("none", "snappy", "gzip", "zstd", "lz4", "brotli")
    },
    "pages of version 2": (PARQUET, lambda _: parquet(data_page_version="2.0", compression="gzip", row_group_size=2)),
    "with indexes": (PARQUET, lambda _: parquet(write_page_index=True, write_page_checksum=True)),
    "duckdb": (PARQUET, by_duckdb),
    "polars": (PARQUET, lambda _: written(pl.from_arrow(TABLE).write_parquet)),
    "stream": (STREAM, lambda _: stream()),
    "zstd stream": (STREAM, lambda _: stream(compression="zstd")),
    "legacy stream": (STREAM, lambda _: stream(use_legacy_format=True)),
    "polars stream": (STREAM, lambda _: written(pl.from_arrow(TABLE).write_ipc_stream)),
    "feather": (FILE, lambda _: written(lambda out: pyarrow.feather.write_feather(TABLE, out))),
    "polars file": (FILE, lambda _: written(pl.from_arrow(TABLE).write_ipc)),
    "a stream called a file": (FILE, lambda _: stream()),
}


class Chat:
    def __init__(self, service):
        self.service, self.id = service, uuid.uuid4().hex

    def post(self, media_type, content, **parameters):
        path, headers = f"/v1/conversations/{self.id}/results", {"Content-Type": media_type}
        return self.service.http.post(path, content=content, headers=headers, params={"tool_call_id": "q"} | parameters)

    def store(self, media_type, content, **parameters):
        reply = self.post(media_type, content, **parameters)
        assert reply.status_code == 201, reply.text
        return reply.json()

    def run(self, code, **fields):
        record = self.service.exec(code, conversation_id=self.id, timeout_seconds=30, **fields)
        assert record["status"] == "succeeded", record["text"]
        return record

    def refusal(self):
        return self.service.http.post("/v1/exec", json={"code": "1", "conversation_id": self.id}).json()["code"]


@pytest.mark.parametrize("writer", WRITERS)
def test_each_writers_file_is_stored_as_it_came_and_read_with_its_types(science, writer, tmp_path):
    chat, (media_type, write) = Chat(science), WRITERS[writer]
    content = write(tmp_path)
    stored = chat.store(media_type, content)
    assert (stored["row_count"], stored["sha256"], stored["warnings"]) == (3, sha256(content), [])
    assert [column["type"] for column in stored["columns"]] == KINDS
    code = "import tallybox\nint(df.id[0]), data[0]['zip'], str(tallybox.sql('SELECT sum(price) AS s FROM t1').s[0])"
    assert chat.run(code)["result"] == [2**60 + 1, "00420", "0.30"]
    assert chat.post(media_type, content).status_code == 200


def test_what_a_file_says_and_a_job_does_not_get_is_a_warning(service):
    frame = pd.DataFrame(
        {
            "size": pd.Categorical(["small", "large"], ["small", "large"], ordered=True),
            "ward": pd.Categorical(["a", "b"]),
            "month": pd.period_range("2031-01", periods=2, freq="M"),
        },
        pd.RangeIndex(2030, 2032, name="year"),
    )
    for media_type, content in ((PARQUET, frame.to_parquet()), (STREAM, stream(pa.table(frame)))):
        warnings = Chat(service).store(media_type, content)["warnings"]
        assert [warning.split('"')[1] for warning in warnings] == ["size", "month", "year"]


def test_columns_are_described_as_the_job_gets_them(service):
    table = pa.table({"at": pa.array([NOON], pa.timestamp("s", "Asia/Tokyo")), "id": pa.array([uuid.uuid4()])})
    stored = Chat(service).store(PARQUET, parquet(table))
    assert (stored["frame_types"], stored["columns"][1]["type"]) == ({"at": "datetime (Asia/Tokyo)"}, "text")


def damaged(content, at):
    return content[:at] + bytes(64) + content[at + 64 :]


NUMBERS = pa.table({"n": range(0, 70_000, 7)})
BROKEN = {
    "empty": (PARQUET, b"", "empty"),
    "CSV as Parquet": (PARQUET, b"a,b\n1,2\n" * 9, "not Parquet"),
    "CSV as Arrow": (STREAM, b"a,b\n1,2\n" * 9, "not Arrow"),
    "Parquet as CSV": ("text/csv", parquet(), PARQUET),
    "cut Parquet": (PARQUET, parquet()[:-20], "cut off"),
    "a stream cut between batches": (STREAM, stream()[:-8], "cut off"),
    "a lost page header": (PARQUET, damaged(parquet(NUMBERS), 4), 'column "n"'),
    "a damaged page": (PARQUET, damaged(parquet(NUMBERS), 5000), 'column "n"'),
    "a wrong checksum": (PARQUET, damaged(parquet(NUMBERS, compression="none", write_page_checksum=True), 5000), "CRC"),
    "joined Parquet files": (PARQUET, parquet(pa.table({"a": [1, 2]})) + parquet(pa.table({"a": [3, 4]})), "joined"),
    "joined Arrow files": (FILE, written(pl.from_arrow(TABLE).write_ipc) * 2, "joined"),
    "text that is not UTF-8": (STREAM, stream().replace(b"00420", b"\xff0420"), "UTF"),
}


@pytest.mark.parametrize("fault", BROKEN)
def test_a_broken_file_is_a_failed_query_with_its_cause(service, fault):
    chat, (media_type, content, cause) = Chat(service), BROKEN[fault]
    chat.store(PARQUET, parquet(), tool_call_id="older")
    reply = chat.post(media_type, content)
    assert (reply.status_code, chat.refusal()) == (422, "source_failed")
    assert cause in reply.json()["detail"]


def test_a_small_file_that_claims_a_huge_size_is_refused(service):
    nulls = pa.table({"n": pa.nulls(123_456)})
    many_rows = stream(nulls.slice(0, 2)).replace(struct.pack("<q", 2), struct.pack("<q", 10**12))
    zeros = stream(pa.table({"n": [0] * 20 * 12_345}), compression="zstd")
    many_bytes = zeros.replace(struct.pack("<q", 8 * 12_345), struct.pack("<q", 1 << 40))
    for content, cause in ((many_rows, "rows, over the limit"), (many_bytes, "unpacks to more")):
        chat = Chat(service)
        reply = chat.post(STREAM, content)
        assert (reply.status_code, chat.refusal()) == (413, "source_failed")
        assert cause in reply.json()["detail"]


def test_the_turn_rules_hold_for_a_table(service):
    chat = Chat(service)
    assert chat.store(PARQUET, parquet(TABLE.slice(0, 0)), tool_call_id="none")["row_count"] == 0
    assert chat.refusal() == "source_empty"
    assert "types" in chat.post(PARQUET, parquet(), types="id:text").json()["detail"]
    assert chat.store(PARQUET, parquet(), truncated="true", meta='{"unit": "kg"}')["truncated"]
    assert chat.run("1")["sources"]["partial"] == ["q"]
    assert chat.post(PARQUET, parquet(TABLE.slice(1))).json()["code"] == "conflict"
    assert chat.refusal() == "source_failed"


def test_a_follow_up_on_tables_replays_and_its_package_reruns(science, tmp_path):
    chat = Chat(science)
    chat.store(PARQUET, parquet(), table_name="prices", status="partial")
    science.call("POST", f"/v1/conversations/{chat.id}/turns", json={})
    chat.store(STREAM, stream(pa.table({"id": [3], "n": [5]})))
    code = "import tallybox\ntallybox.cite(tallybox.frame('prices').tail(1))\n"
    record = chat.run(code + "tallybox.sql('SELECT n FROM data JOIN prices USING (id)').n[0]", earlier=["prices"])
    assert (record["result"], record["citations"][0]["table_name"]) == (5, "prices")
    assert science.call("POST", f"/v1/executions/{record['id']}/replay")["verdict"] == "identical"

    package = download(science, f"/v1/executions/{record['id']}", tmp_path / "package")
    assert next(package.rglob("rows.parquet")).read_bytes() == parquet()
    assert run_py(package, "--check")[0] == 0
    for _, output in (verify(tmp_path, "--run", package), run_py(package)):
        assert verdicts(output) == {record["id"]: "identical"}, output


def test_a_csv_that_is_too_large_for_json_becomes_parquet(start_service):
    limits = "rows_bytes=64KiB,table_bytes=1MiB"
    service = start_service(
        TALLYBOX_DEFAULT_ENVIRONMENT=None, TALLYBOX_STANDARD_LIMITS=limits, TALLYBOX_HEAVY_LIMITS="rows_bytes=64KiB"
    )
    # One is tried as JSON first, and one is too long for that.
    for count in (5_000, 60_000):
        rows = "".join(f"{n % 100:05};{n % 28 + 1}.03.2031;{n % 9},10\n" for n in range(count))
        content, chat = f"Prices\n\nzip;day;price\n{rows}".encode(), Chat(service)
        stored = chat.store("text/csv", content, types="price:decimal")
        assert (stored["format"], stored["row_count"], stored["file_sha256"]) == ("parquet", count, sha256(content))
        code = (
            "import tallybox\ndf.zip[7], df.day.dt.day.max(), str(tallybox.sql('SELECT sum(price) s FROM data').s[0])"
        )
        total = sum(n % 9 for n in range(count)) + decimal.Decimal("0.10") * count
        assert chat.run(code)["result"] == ["00007", 28, str(total)]

    chat = Chat(service)
    chat.store(PARQUET, parquet(pa.table({"noise": [os.urandom(2 << 20)]})))
    assert chat.refusal() == "too_large"
    chat.run("len(df)", profile="heavy")


def test_the_model_is_told_beforehand_and_afterwards_when_only_sql_will_do(science):
    chat = Chat(science)
    chat.store(PARQUET, parquet(pa.table({name: pa.repeat(1, 3_000_000) for name in "abc"})))
    tools = science.http.get("/v1/tools", params={"conversation_id": chat.id}).text
    assert "too many for `data` or `df`" in tools
    for code in ("len(data)", "df.a.sum()"):
        assert "tallybox.sql" in science.exec(code, conversation_id=chat.id)["text"]
    assert chat.run("import tallybox\ntallybox.sql('SELECT sum(a) AS n FROM data').n[0]")["result"] == 3_000_000
