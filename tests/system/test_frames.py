"""`df`, `tallybox.sql` and `cite` on typed tables, in real sandboxes, and their replays and packages."""

import io
import uuid
from datetime import datetime, timezone
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from harness.packages import download, run_py, verdicts

PARQUET = "application/vnd.apache.parquet"
SQL = "from tallybox import cite, frame, sql\n"
VISITS = pa.table(
    {
        "id": [2**53 + 1, None],
        "code": ["00420", "00007"],
        "fee": [Decimal("0.10"), Decimal("0.20")],
        "seen": pa.array(
            [datetime(2031, month, 1, 12, tzinfo=timezone.utc) for month in (1, 7)], pa.timestamp("us", "Europe/Paris")
        ),
    }
)


class Chat:
    def __init__(self, service):
        self.service = service
        self.id = uuid.uuid4().hex
        self.path = f"/v1/conversations/{self.id}"

    def post(self, table, name, **options):
        file = io.BytesIO()
        pq.write_table(table, file, **options)
        params = {"tool_call_id": f"call-{name}", "table_name": name}
        headers = {"Content-Type": PARQUET}
        self.service.call("POST", f"{self.path}/results", params=params, headers=headers, content=file.getvalue())

    def run(self, code, **fields):
        return self.service.exec(code, conversation_id=self.id, timeout_seconds=30, **fields)

    def succeeds(self, code, **fields):
        record = self.run(code, **fields)
        assert record["status"] == "succeeded", record["text"]
        return record

    def assert_reproduced(self, record, folder):
        path = f"/v1/executions/{record['id']}"
        assert self.service.call("POST", f"{path}/replay")["verdict"] == "identical"
        status, output = run_py(download(self.service, path, folder / "package"))
        assert (status, verdicts(output)) == (0, {record["id"]: "identical"}), output


@pytest.fixture
def chat(science):
    return Chat(science)


def counted(count):
    return pa.table({"key": np.arange(count) % 5, "n": np.arange(count)})


def test_parquet_keeps_its_types_in_df_in_sql_and_in_data(chat, tmp_path):
    chat.post(VISITS, "visits")
    code = """cite(df.tail(1))
[df.id.tolist(), df.code.tolist(), df.seen.dt.hour.tolist(), sql('SELECT sum(fee) AS n FROM visits').n[0], data[1]]"""
    record = chat.succeeds(SQL + code)
    last = {"id": None, "code": "00007", "fee": 0.2, "seen": "2031-07-01T14:00:00+02:00"}
    assert record["result"] == [[2**53 + 1, None], ["00420", "00007"], [13, 14], "0.30", last]
    assert record["citations"] == [{"tool_call_id": "call-visits", "rid": None, "position": 1}]
    chat.assert_reproduced(record, tmp_path)


def test_json_has_the_types_that_were_declared_and_those_that_it_shows(chat, tmp_path):
    rows = [{"fee": "0.10", "at": "2031-01-01T10:00:00+01:00"}, {"fee": "0.20", "at": "2031-07-01T10:00:00.5+02:00"}]
    params = {"types": '{"fee": "decimal"}'}
    chat.service.call("POST", f"{chat.path}/results", params=params, json={"tool_call_id": "q", "data": rows})
    record = chat.succeeds(SQL + "[df['at'].dt.hour.tolist(), sql('SELECT sum(fee) AS n FROM data').n[0], data]")
    assert record["result"] == [[9, 8], "0.30", rows]
    chat.assert_reproduced(record, tmp_path)


def test_a_table_near_the_size_limit_is_worked_in_sql_and_refused_as_df(chat):
    count = 16_500_000
    chat.post(counted(count), "big", compression=None, use_dictionary=False)
    code = """cite(sql('FROM data ORDER BY n DESC LIMIT 1'))
int(sql('SELECT key, sum(n) AS n FROM data GROUP BY key').n.sum())"""
    record = chat.succeeds(SQL + code)
    assert (record["result"], record["citations"][0]["position"]) == (sum(range(count)), count - 1)
    assert "tallybox.sql(" in chat.run("df.n.sum()")["error"]["hint"]
    assert chat.run(SQL + "sql('SELECT len(list(n::VARCHAR)) FROM data')")["error"]["kind"] == "out_of_memory"


def test_an_earlier_table_is_read_and_cited_by_its_name(chat, tmp_path):
    chat.post(VISITS, "visits")
    chat.service.call("POST", f"{chat.path}/turns", json={})
    record = chat.succeeds(SQL + "cite(frame('visits').head(1))\nlen(sql('FROM visits'))", earlier=["visits"])
    assert record["citations"] == [{"tool_call_id": "call-visits", "rid": None, "position": 0, "table_name": "visits"}]
    chat.assert_reproduced(record, tmp_path)
    assert "tallybox.frame('visits')" in chat.run("df.head()", earlier=["visits"])["error"]["hint"]


def test_a_rerun_goes_without_the_rows_that_were_withheld(chat, tmp_path):
    chat.post(counted(100_000), "big")
    chat.post(VISITS, "visits")
    record = chat.run(SQL + "print(len(sql('FROM data')))\nframe('b' + 'ig')")
    assert (record["sources"]["withheld"], record["stdout"]) == (["results/1"], "2\n")
    assert "literally" in record["error"]["message"]
    chat.assert_reproduced(record, tmp_path)
    assert chat.succeeds(SQL + "len(frame('big'))")["result"] == 100_000
