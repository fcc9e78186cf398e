"""Query tools, whose rows join the job's turn, and tools in a notebook."""

import io

import pyarrow
import pyarrow.ipc
from harness import packages
from harness.jobs import final
from notebook_calls import Chat, earlier, state
from tool_calls import IMPORTS, TOOLS, answer, conversation, post_answers, refusal, serve, start

ROWS = [{"rid": "a", "kg": 70}, {"rid": "b", "kg": 73}]
QUERY = "call('visits', year=2026)"


def next_job(service, fields):
    return service.http.post("/v1/exec", json={"code": "data", **fields})


def test_a_querys_rows_join_the_turn_and_older_rows_never_pass_as_the_latest(service):
    fields, path = conversation(service)
    service.call("POST", f"{path}/results", json={"tool_call_id": "old", "data": [{"kg": 1}]})
    waiting = start(service, f"rows = {QUERY}\nrows.reverse()\ntallybox.cite(rows[0])\ndata, rows", **fields)
    id = waiting["tool_calls"][0]["id"]
    assert refusal(next_job(service, fields)) == (409, "source_pending")
    assert refusal(post_answers(service, waiting, {})) == (409, "source_pending")
    assert refusal(post_answers(service, waiting, {"result": "no rows"})) == (422, "invalid_request")
    record = answer(service, waiting, {"result": ROWS})
    assert (record["result"], record["sources"]["queried"]) == ([[{"kg": 1}], ROWS[::-1]], [id])
    assert record["citations"] == [{"tool_call_id": id, "rid": "b", "position": 1}]
    assert next_job(service, fields).json()["result"] == ROWS
    stored = service.call("GET", path)["turns"][0]["results"][-1]
    assert (stored["tool"], stored["arguments"], stored["table_name"]) == ("visits", {"year": 2026}, "t2")

    assert answer(service, start(service, QUERY, **fields), {"error": "no column"})["error"]["type"] == "ToolError"
    assert refusal(next_job(service, fields)) == (409, "source_failed")
    empty = answer(service, start(service, f"'data' in globals(), {QUERY}", **fields), {"result": []})
    assert empty["result"] == [False, []] and "returned no rows" in empty["text"]
    assert refusal(next_job(service, fields)) == (409, "source_empty")
    service.call("POST", f"/v1/executions/{start(service, QUERY, **fields)['id']}/stop")
    assert refusal(next_job(service, fields)) == (409, "source_failed")


def test_a_query_that_its_schema_refuses_counts_as_failed(service):
    fields, path = conversation(
        service, tools=[{"name": "visits", "query": True, "parameters": {"required": ["ward"]}}]
    )
    service.call("POST", f"{path}/results", json={"tool_call_id": "old", "data": [{"kg": 1}]})
    assert "ward" in start(service, QUERY, **fields)["error"]["message"]
    assert refusal(next_job(service, fields)) == (409, "source_failed")


def test_rows_for_a_turn_that_is_over_are_refused_and_so_are_those_of_an_erased_conversation(service):
    fields, path = conversation(service)
    waiting = start(service, f"try: {QUERY}\nexcept tallybox.ToolError as error: print(error)\n{QUERY}", **fields)
    service.call("POST", f"{path}/turns", json={"id": "next"})
    assert refusal(post_answers(service, waiting, {"result": ROWS})) == (409, "stale_turn")
    record = final(service, waiting["id"])
    assert "moved on" in record["stdout"] and "moved on" in record["error"]["message"]
    assert service.call("GET", path)["turns"][-1]["results"] == []

    waiting = start(service, QUERY, **fields)
    service.call("DELETE", path)
    assert refusal(post_answers(service, waiting, {"result": ROWS})) == (404, "not_found")
    assert service.http.get(path).status_code == 404


def test_rows_come_as_arrow_as_json_or_from_the_turn_and_replay_as_they_came(science, tmp_path):
    table, stream = pyarrow.table({"rid": ["a", "b"], "n": [2**60 + 1, 1]}), io.BytesIO()
    with pyarrow.ipc.new_stream(stream, table.schema) as writer:
        writer.write_table(table)
    fields, path = conversation(science)
    code = "frames = [tallybox.query('visits', n=n) for n in range(3)]\ntallybox.cite(frames[0].head(1))\n"
    first = start(science, code + "[int(frame.n.sum()) for frame in frames]", **fields)

    def post_arrow(record, content=None):
        address = f"/v1/executions/{record['id']}/tool-results?tool_call_id={record['tool_calls'][0]['id']}"
        return science.http.post(
            address,
            content=content or stream.getvalue(),
            headers={"Content-Type": "application/vnd.apache.arrow.stream"},
        )

    assert refusal(post_arrow(first, b"not arrow")) == (422, "invalid_request")
    second = post_arrow(first).json()
    assert post_arrow(first).json() == second
    assert refusal(post_answers(science, first, {"result": [{"n": 0}]})) == (409, "conflict")
    third = answer(science, second, {"result": {"data": [{"n": 5}], "status": "partial"}})
    ids = [record["tool_calls"][0]["id"] for record in (first, second, third)]
    science.call(
        "POST", f"{path}/results?tool_call_id={ids[2]}", content="n\n7\n", headers={"Content-Type": "text/csv"}
    )
    record = answer(science, third, {})
    assert (record["result"], record["citations"][0]["tool_call_id"]) == ([2**60 + 2, 5, 7], ids[0])
    assert (record["sources"]["partial"], record["sources"]["incomplete"]) == ([ids[1]], True)
    assert "The data is incomplete" in record["text"]
    assert [result["status"] for result in science.call("GET", path)["turns"][0]["results"]] == ["ok", "partial", "ok"]

    again = science.call("POST", f"/v1/executions/{record['id']}/replay")
    assert (again["verdict"], again["execution"]["sources"]) == ("identical", record["sources"])
    science.exec("1", edited_from=record["id"])
    science.exec("1", edited_from=record["id"], tools=TOOLS)
    folder = packages.download(science, path, tmp_path / "package")
    for status, output in (packages.run_py(folder, "--check"), packages.verify(tmp_path, folder)):
        assert status == 0, output

    arguments = "frame = pd.DataFrame({'id': [7, 9]})[::-1]\ncall('visits', frame.iloc[0], ids=frame.id, rows=frame)"
    waiting = start(science, "import pandas as pd\n" + arguments)
    assert waiting["tool_calls"][0]["arguments"] == {"id": 9, "ids": [9, 7], "rows": [{"id": 9}, {"id": 7}]}
    answer(science, waiting, {"result": []})

    alone = post_arrow(start(science, "len(tallybox.query('visits'))")).json()
    assert alone["result"] == 2
    listed = science.call("GET", f"/v1/executions/{alone['id']}/tool-calls")["items"]
    assert [(call["status"], call["row_count"]) for call in listed] == [("answered", 2)]


def test_a_rebuilt_notebook_repeats_no_call_and_a_later_turn_is_told_of_old_answers(start_service, tmp_path):
    service = start_service(TALLYBOX_MAX_NOTEBOOKS=1)
    chat = Chat(service, tools=TOOLS)
    chat.turn("first")
    serve(service, chat.run(IMPORTS + "value = call('lab', patient=4)\nplain = 1"))
    serve(service, chat.run("many = await asyncio.gather(acall('lab', patient=1), acall('lab', patient=2))"))
    answer(service, chat.run(f"rows = {QUERY}"), {"result": {"data": ROWS, "meta": {"truncated": True}}})
    assert chat.value("data == rows") is True

    waiting = chat.run("call('lab', patient=9)")
    stopped = service.call("POST", f"/v1/executions/{waiting['id']}/stop")
    record = serve(service, chat.run("value, call('lab', patient=5)"))
    assert (stopped["status"], record["result"], state(record), earlier(record)) == (
        "stopped",
        [40, 50],
        ("kept", []),
        {},
    )

    chat.evict()
    chat.turn("second")
    record = chat.run("value, plain, many, len(rows)")
    assert (record["result"], state(record)) == ([40, 1, [10, 20], 2], ("rebuilt", []))
    assert earlier(record) == dict.fromkeys(["many", "rows", "value"], "first")
    assert "incomplete: rows came from" in record["text"]
    assert chat.replay(record)["verdict"] == "identical"
    status, output = packages.run_py(packages.download(service, f"/v1/notebooks/{chat.id}", tmp_path / "package"))
    assert status == 0 and list(packages.verdicts(output).values()).count("identical") == 6, output


def test_a_notebook_keeps_the_data_that_a_cell_made_of_its_own_queries(start_service):
    service = start_service(TALLYBOX_MAX_NOTEBOOKS=1)
    chat = Chat(service, tools=TOOLS)
    chat.turn("first", 1)
    waiting = chat.run(IMPORTS + f"data = {QUERY} + {QUERY}")
    record = answer(service, answer(service, waiting, {"result": ROWS}), {"result": ROWS[:1]})
    assert "did not change `data` or `df`" in record["text"]
    record = chat.run("len(data), len(results)")
    assert (record["result"], record["warnings"]) == ([3, 3], [])
    assert chat.replay(record)["verdict"] == "identical"
    answer(service, chat.run(f"data = data[1:]\n{QUERY}"), {"error": "down"})
    answer(service, chat.run(f"more = {QUERY}"), {"result": ROWS[:1]})
    chat.evict()
    assert chat.value("len(data)") == 2
    chat.query("from the application", 5)
    assert chat.value("data") == [{"kg": 5}]


def test_a_command_goes_on_while_a_cell_waits_but_the_background_does_not(service):
    chat = Chat(service, tools=TOOLS)
    chat.run(command="(while sleep 0.02; do echo >> /tmp/ticks; done) >/dev/null 2>&1 &")
    waiting = chat.run(IMPORTS + "len(call('lab', patient=1))")
    count = "touch /tmp/ticks; a=$(wc -l </tmp/ticks); sleep 0.6; echo $(( $(wc -l </tmp/ticks) - a ))"
    assert chat.run(command=count)["stdout"] == "0\n"
    assert answer(service, waiting, {"result": ["é" * 1000] * 1500})["result"] == 1500
    assert int(chat.run(command=count)["stdout"]) > 0


def test_rows_that_take_a_job_past_its_limit_count_as_a_failed_query_and_the_job_is_told(start_service):
    service = start_service(TALLYBOX_STANDARD_LIMITS="table_bytes=100KiB")
    first, second = ([{"note": letter * 60_000}] for letter in "ab")
    fields, _ = conversation(service)
    waiting = answer(service, start(service, f"{QUERY}, {QUERY}", **fields), {"result": first})
    refused = post_answers(service, waiting, {"result": second})
    assert refusal(refused) == (413, "too_large") and "Answer with less" not in refused.text
    error = final(service, waiting["id"])["error"]
    assert error["type"] == "ToolError" and "table_bytes" in error["message"]
    assert refusal(next_job(service, fields)) == (409, "source_failed")
    # The clients follow a refusal with an error.
    assert post_answers(service, waiting, {"error": "not delivered"}).status_code == 200

    waiting = answer(service, start(service, f"len({QUERY} + {QUERY})"), {"result": first})
    assert refusal(post_answers(service, waiting, {"result": second})) == (413, "too_large")
    assert answer(service, waiting, {"result": ROWS})["result"] == 3
