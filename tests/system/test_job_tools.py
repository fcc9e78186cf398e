"""A job calls the application's tools: the exchange, its bounds, and the record from which it replays."""

import time

import pytest
from harness import packages
from harness.jobs import ASYNC, assert_whole, ending, events, final, read
from harness.waiting import until
from tool_calls import IMPORTS, LAB, TOOLS, answer, conversation, post_answers, refusal, serve, start

ONE_CALL = "call('lab', patient=1)"


def replay(service, record):
    return service.call("POST", f"/v1/executions/{record['id']}/replay")


def test_a_job_waits_for_each_answer_and_keeps_every_digit(service):
    code = "print(tallybox.tools.list()[1], tallybox.tools.schema('lab')['required'])\n"
    first = start(service, code + "a = call('lab', patient=2**70)\n[a, call('lab', patient=1, name='x')]")
    assert first["tool_calls"] == [{"id": f"{first['id']}_1", "name": "lab", "arguments": {"patient": 2**70}}]
    assert read(service, first["id"])["tool_calls"] == first["tool_calls"]
    assert first["id"] in [each["id"] for each in service.call("GET", "/v1/executions?status=waiting")["items"]]
    last = answer(service, answer(service, first, {"result": {"n": 3**50}}), {"result": None})
    assert (last["result"], last["tools"]["calls"], last["warnings"]) == ([{"n": 3**50}, None], 2, [])
    declared = {"name": "visits", "description": "", "parameters": {"type": "object"}, "query": True}
    assert last["stdout"] == f"{declared} ['patient']\n"
    assert "tool_calls" not in last
    assert_whole(service, last)
    found = service.call("GET", "/v1/executions", params={"hash": last["hashes"]["data"]})["items"]
    assert [each["id"] for each in found] == [last["id"]]


def test_the_data_hash_covers_the_answers_and_nothing_that_varies(service):
    hashes = [answer(service, start(service, ONE_CALL), {"result": value})["hashes"]["data"] for value in (1, 1, 2)]
    assert hashes[0] == hashes[1] != hashes[2]


TOGETHER = {
    "gather": "await asyncio.gather(*(acall('lab', patient=n) for n in range(40)))",
    "nested": """async def four(start):
    return await asyncio.gather(*(asyncio.wait_for(acall('lab', patient=start + n), 60) for n in range(4)))
sum(await asyncio.gather(*(four(start) for start in range(0, 40, 4))), [])""",
}


@pytest.mark.parametrize("way", TOGETHER)
def test_calls_that_are_made_together_arrive_together(service, way):
    batches = []
    record = serve(service, start(service, TOGETHER[way]), batches)
    assert (batches, record["result"]) == ([list(range(40))], list(range(0, 400, 10)))
    assert replay(service, record)["verdict"] == "identical"


def test_a_slow_answer_trips_no_timeout_of_the_event_loop(service):
    waiting = start(service, "await asyncio.gather(*(asyncio.wait_for(acall('lab', patient=n), 1) for n in (1, 2, 3)))")
    time.sleep(1.2)
    assert serve(service, waiting)["result"] == [10, 20, 30]


def test_the_usual_slips_are_explained(service):
    for code in ("lab(patient=1)", "tallybox.tools.lab(patient=1)", "call('lab', 1)"):
        assert "call('lab', x=1)" in start(service, code)["text"]
    assert "effects" not in start(service, "call('lab')")["text"]


def test_threads_share_their_waits_and_replay_whatever_their_order(service):
    code = "from concurrent.futures import ThreadPoolExecutor\n"
    batches = []
    waiting = start(service, code + "list(ThreadPoolExecutor(8).map(lambda n: call('lab', patient=n), range(24)))")
    record = serve(service, waiting, batches)
    assert record["result"] == list(range(0, 240, 10)) and len(batches) < 24
    assert replay(service, record)["verdict"] == "identical"


def test_answers_may_come_in_parts_and_again(service):
    code = "pair = await asyncio.gather(acall('lab', patient=1), acall('lab', patient=2))\n"
    first = start(service, code + "pair, call('lab', patient=3)")
    rest = answer(service, first, {"result": {"a": 1, "b": 2}})
    assert rest["tool_calls"] == first["tool_calls"][1:]
    assert answer(service, first, {"result": {"b": 2, "a": 1}})["tool_calls"] == rest["tool_calls"]
    assert refusal(post_answers(service, first, {"result": 9})) == (409, "conflict")
    assert refusal(post_answers(service, first, {"error": "late"})) == (409, "conflict")
    for entries in (
        [{"id": f"{first['id']}_2", "result": 0}, {"id": f"{first['id']}_3", "result": 0}],
        [{"id": f"{first['id']}_2", "result": 0}] * 2,
        [{"id": f"{first['id']}_2", "result": 0, "error": "both"}],
        [{"id": f"{first['id']}_2"}],
    ):
        reply = service.http.post(f"/v1/executions/{first['id']}/tool-results", json={"results": entries})
        assert refusal(reply) == (422, "invalid_request")
    third = answer(service, rest, {"result": 2})
    assert answer(service, rest, {"result": 2})["tool_calls"] == third["tool_calls"]
    last = answer(service, third, {"result": 3})
    assert last["result"] == [[{"a": 1, "b": 2}, 2], 3]
    assert answer(service, third, {"result": 3}) == last


def test_bad_calls_never_reach_the_application_and_failures_reach_the_model(start_service):
    service = start_service(TALLYBOX_SECRET_KEY="1" * 64)
    service.call("PUT", "/v1/secrets/word", json={"value": "open sesame"})
    code = """import os
deep = []
for _ in range(30): deep = [deep]
for name, arguments in [("lab", {"patient": "7"}), ("lob", {}), ("lab", {"patient": 1, "x": "a" * 300_000}),
        ("lab", {"patient": 1, "x": deep}), ("lab", {"patient": 1, "x": os.environ["SECRET_WORD"]}),
        ("lab", {"patient": object()}), ("lab", {"patient": 7})]:
    try: call(name, **arguments)
    except (tallybox.ToolError, TypeError) as error: print(error)"""
    waiting = start(service, code, secrets=["word"])
    assert [call["arguments"] for call in waiting["tool_calls"]] == [{"patient": 7}]
    record = answer(service, waiting, {"error": "no such patient"})
    causes = ["want integer", "no tool 'lob'", "256 KiB", "levels deep", "a secret", "JSON data", "no such patient"]
    lines = record["stdout"].splitlines()
    assert all(cause in line for cause, line in zip(causes, lines, strict=True)), lines
    assert "4 of the 4 tool calls failed" in record["text"] and "could not be made" in record["text"]
    listed = service.call("GET", f"/v1/executions/{record['id']}/tool-calls", params={"limit": 3, "cursor": 1})
    assert [call["status"] for call in listed["items"]] == ["failed"] * 3 and "sesame" not in str(listed)

    failed = answer(service, start(service, ONE_CALL), {"error": "down"})
    assert (failed["error"]["type"], failed["error"]["message"], failed["error"]["line"]) == (
        "ToolError",
        "lab: down",
        3,
    )
    assert "effects stand" in failed["text"] and "do not make up" in failed["text"]


@pytest.mark.parametrize(
    "tools",
    [
        [LAB, LAB],
        [{"name": "a b"}],
        [{"name": "a", "parameters": {"type": "strnig"}}],
        [{"name": "a", "parameters": []}],
    ],
)
def test_a_bad_declaration_is_refused(service, tools):
    reply = service.http.post("/v1/exec", json={"code": "1", "tools": tools})
    assert refusal(reply) == (422, "invalid_request") and "`tools`" in reply.json()["detail"]


def test_a_token_calls_the_defaults_tools_but_can_neither_declare_nor_answer(service):
    fields, _ = conversation(service)
    token = service.call("POST", "/v1/tokens", json={"conversation_id": fields["conversation_id"]})["token"]
    headers = {"Authorization": f"Bearer {token}"}
    declared = service.http.post("/v1/exec", json={"code": "1", "tools": TOOLS}, headers=headers)
    assert refusal(declared) == (403, "forbidden")
    waiting = start(service, ONE_CALL, headers=headers, **fields)
    assert refusal(post_answers(service, waiting, {"result": 1}, headers=headers)) == (403, "forbidden")
    assert answer(service, waiting, {"result": 1})["result"] == 1
    description = str(service.call("GET", "/v1/tools", headers=headers))
    assert "A patient's latest value." in description.replace("\\'", "'") and "tallybox.tools.call" in description


def test_a_replay_an_edit_and_a_package_answer_from_the_record(service, tmp_path):
    code = (
        "seen = [call('lab', patient=1), call('lab', patient=1)]\ntry: call('lab')\nexcept Exception as e: print(e)\n"
    )
    record = answer(service, answer(service, start(service, code + "seen"), {"result": "a"}), {"result": "b"})
    again = replay(service, record)
    assert (again["verdict"], again["execution"]["hashes"]) == ("identical", record["hashes"])

    edit = service.exec(IMPORTS + ONE_CALL, edited_from=record["id"])
    assert edit["result"] == "a" and f"the answers are those that {record['id']} got" in edit["text"]
    other = service.exec(IMPORTS + "call('lab', patient=2)", edited_from=edit["id"])
    assert "lacks this call" in other["error"]["message"]
    assert serve(service, start(service, ONE_CALL, edited_from=record["id"]))["result"] == 10

    folder = packages.download(service, f"/v1/executions/{record['id']}", tmp_path / "package")
    for status, output in (packages.run_py(folder), packages.verify(tmp_path, "--run", folder)):
        assert (status, packages.verdicts(output)) == (0, {record["id"]: "identical"}), output
    (folder / "executions" / record["id"] / "inputs/tools/2/answer.json").write_text('"c"')
    assert packages.run_py(folder, "--check")[0] == 1


def test_a_stream_shows_open_calls_and_never_answered_ones(service):
    body = {"code": IMPORTS + "await asyncio.gather(acall('lab', patient=1), acall('lab', patient=2))", "tools": TOOLS}
    with service.http.stream("POST", "/v1/exec", json=body, headers={"Accept": "text/event-stream"}) as reply:
        seen = events(reply.iter_lines())
        id, calls = next(seen)[1]["id"], [next(seen), next(seen)]
        assert [(name, call["execution_id"], call["more"]) for name, call in calls] == [
            ("tool_call", id, 1),
            ("tool_call", id, 0),
        ]
        record = {"id": id, "tool_calls": [call for _, call in calls]}
        assert post_answers(service, record, {"result": 1}, {"result": 2}, headers=ASYNC).status_code == 202
        assert [(name, data["result"]) for name, data in seen] == [("finished", [1, 2])]
    replayed = service.http.get(f"/v1/executions/{id}/events").text.splitlines()
    assert [name for name, _ in events(replayed)] == ["started", "finished"]


SPINNER = """import threading
turns = 0
def spin():
    global turns
    while True: turns += 1
threading.Thread(target=spin, daemon=True).start()
"""
# The kernel's timers send SIGCONT ten times a second.
SELF_WAKING = """import ctypes, signal
libc, timer = ctypes.CDLL(None), ctypes.c_void_p()
for tenths in range(1, 300):
    assert libc.timer_create(1, (ctypes.c_int * 16)(0, 0, signal.SIGCONT), ctypes.byref(timer)) == 0
    assert libc.timer_settime(timer, 0, (ctypes.c_long * 4)(0, 0, tenths // 10, tenths % 10 * 10**8), None) == 0
"""


@pytest.mark.parametrize("backend", ["docker", "bubblewrap"])
def test_waiting_costs_a_job_no_time_and_gains_it_no_processor_and_no_slot(start_service, backend):
    service = start_service(TALLYBOX_BACKEND=backend, TALLYBOX_MAX_RUNNING=1, TALLYBOX_MAX_WAITING=4)
    notebook = {"notebook_id": service.call("POST", "/v1/notebooks", json={})["id"]}
    honest = [start(service, SPINNER + ONE_CALL, timeout_seconds=4, **place) for place in ({}, notebook)]
    assert service.exec("1 + 1")["result"] == 2
    assert [service.metric(f'tallybox_jobs{{state="{state}"}}') for state in ("running", "waiting")] == [0, 2]
    cheat = start(service, SELF_WAKING + SPINNER + ONE_CALL, timeout_seconds=4)
    assert ending(final(service, cheat["id"])) == ("failed", "timeout")
    time.sleep(0.5)
    for waiting in honest:
        record = answer(service, waiting, {"result": 1})
        assert record["result"] == 1 and max(record["metrics"]["wall_ms"], record["metrics"]["cpu_ms"]) < 4000
    assert answer(service, cheat, {"result": 1})["error"]["kind"] == "timeout"
    assert service.call("GET", f"/v1/executions/{cheat['id']}/tool-calls")["items"][0]["status"] == "unanswered"


def test_the_wait_the_calls_and_the_answers_are_bounded(start_service):
    limits = {"TALLYBOX_STANDARD_LIMITS": "rows_bytes=100KiB", "TALLYBOX_REUSE": "tenant"}
    service, impatient = start_service(**limits), start_service(TALLYBOX_TOOL_WAIT="3s")
    twice = f"for _ in range(2):\n  try: {ONE_CALL}\n  except tallybox.ToolError as error: print(error)"
    unanswered = start(impatient, twice)

    waiting = answer(service, start(service, f"len({ONE_CALL} + {ONE_CALL})"), {"result": "a" * 60_000})
    assert refusal(post_answers(service, waiting, {"result": "a" * 60_000})) == (413, "too_large")
    assert answer(service, waiting, {"result": "a"})["result"] == 60_001
    many = start(
        service, f"await asyncio.gather(*(acall('lab') for _ in range(1000)), return_exceptions=True)\n{ONE_CALL}"
    )
    assert "at most 1,000" in many["error"]["message"] and many["tools"]["calls"] == 1000

    record = final(impatient, unanswered["id"])
    assert "did not answer in time" in record["stdout"] and "used up its time" in record["stdout"]
    assert replay(impatient, record)["verdict"] == "identical"
    stopped = service.call("POST", f"/v1/executions/{start(service, ONE_CALL)['id']}/stop")
    assert stopped["status"] == "stopped"
    assert_whole(service, stopped)


def test_any_replica_takes_the_answer_and_a_dead_one_leaves_a_whole_record(postgres, start_service):
    shared = {"DATABASE_URL": postgres.new_database(), "TALLYBOX_REPLICA_LEASE": "2s"}
    one, other = start_service(**shared), start_service(**shared)
    two_calls = f"[{ONE_CALL}, call('lab', patient=2)]"
    assert serve(other, start(one, two_calls))["result"] == [10, 20]

    # The second cell is accepted by one replica, and run by the one that holds the notebook.
    notebook = {"notebook_id": one.call("POST", "/v1/notebooks", json={})["id"]}
    one.exec("kept = 5", **notebook)
    assert serve(other, start(other, f"kept, {two_calls}", **notebook))["result"] == [5, [10, 20]]

    fields, path = conversation(one)
    waiting = answer(other, start(one, f"{ONE_CALL}\ncall('visits')", **fields), {"result": 1})
    with other.http.stream("GET", f"/v1/executions/{waiting['id']}/events") as reply:
        seen = events(reply.iter_lines())
        assert next(data for name, data in seen if name == "tool_call")["name"] == "visits"
    one.kill()
    record = final(other, waiting["id"])
    assert ending(record) == ("failed", "interrupted") and "2 tool calls, whose effects stand" in record["text"]
    assert "only if its tool calls are safe to repeat" in record["error"]["hint"]
    assert_whole(other, record)
    assert other.call("GET", path)["turns"][0]["results"][0]["status"] == "error"
    until(lambda: not one.containers(), "the dead replica's containers to go")
