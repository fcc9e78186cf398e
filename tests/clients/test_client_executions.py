import hashlib
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness.waiting import until
from tallybox_client import Check, Execution, Finished, Output, Progress, Started, errors

WAIT = "import time\nprint('waiting', flush=True)\ntime.sleep(25)"
CHECK = "import sys\nsys.exit(0 if data[0]['n'] > 0 else 1)"


def test_failed_code_is_a_record_with_a_hint_and_not_an_exception(client):
    execution = client.exec("data[0]['weight']", data=[{"kg": 70}])
    assert (execution.ok, execution.error.type, execution.error.line) == (False, "KeyError", 1)
    assert "kg" in execution.error.hint and "kg" in execution.error.model_hint
    assert client.execution(execution.id).hashes == execution.hashes


def test_the_models_hint_leaves_out_what_only_the_application_can_do(client):
    error = client.exec("while True: pass", timeout_seconds=1).error
    assert "profile" in error.hint and "profile" not in error.model_hint


def test_refusals_are_typed(client):
    with pytest.raises(errors.InvalidRequest, match="colour"):
        client.exec("1", colour="red")
    with pytest.raises(errors.SourceEmpty) as raised:
        client.exec("1", data=[])
    assert (raised.value.status, raised.value.code) == (409, "source_empty")


def test_an_id_with_url_syntax_stays_one_id(client, proxy):
    with pytest.raises(errors.ServiceError):
        client.execution("../tools?x#y")
    assert proxy.seen[-1].path == "/v1/executions/..%2Ftools%3Fx%23y"


def test_erasing_a_conversation_removes_it(chat):
    chat.erase()
    with pytest.raises(errors.NotFound):
        chat.read()


def test_files_go_in_and_come_out(client, chat, tmp_path):
    path = tmp_path / "春.txt"
    path.write_text("spring")
    chat.set_defaults(files=[chat.upload(path).id], require_data=False)
    execution = chat.exec("open('out.txt', 'w').write(open('春.txt').read().upper())")
    assert [(file.name, client.download(file)) for file in execution.files] == [("out.txt", b"SPRING")]


def test_the_whole_of_a_cut_output_can_be_read(client):
    execution = client.exec("print('x' * 100_000)")
    assert execution.output_incomplete
    assert client.output(execution.id) == b"x" * 100_000 + b"\n"


def test_a_stream_gives_typed_events_and_ends_with_the_record(chat):
    chat.add_result([{"n": 1}])
    events = list(chat.stream("import tallybox\nprint('a\\u2028b')\ntallybox.progress('half', 0.5)\nlen(data)"))
    assert events[0] == Started(events[-1].execution.id)
    assert "".join(event.text for event in events if isinstance(event, Output)) == "a\u2028b\n"
    assert Progress("half", 0.5) in events
    assert events[-1].execution.result == 1


def test_output_arrives_while_the_job_runs_and_stop_ends_it(connect, direct):
    events = connect().stream(WAIT, timeout_seconds=30)
    started = next(events)
    assert next(events).text.startswith("waiting")
    assert direct.stop(started.id).status == "stopped"
    last = list(events)[-1]
    assert isinstance(last, Finished) and last.execution.status == "stopped"


def test_closing_a_stream_stops_the_job(connect, direct):
    events = connect().stream(WAIT, timeout_seconds=30)
    started = next(events)
    events.close()
    until(lambda: direct.execution(started.id).status not in ("queued", "running"))
    assert direct.execution(started.id).status == "stopped"


def test_the_tool_definition_names_the_turns_columns_but_no_values(chat):
    chat.add_result([{"diagnosis": "a-private-value"}])
    (tool,) = chat.tools("openai")
    assert tool["function"]["name"] == "python_exec"
    assert "diagnosis" in str(tool) and "a-private-value" not in str(tool)


def test_definitions_without_results_still_follow_the_conversations_defaults(chat):
    chat.add_result([{"diagnosis": 1}])
    chat.set_defaults(profile="heavy", files=[chat.upload(b"x", name="labs.csv").id])
    described = str(chat.tools(with_results=False))
    assert "labs.csv" in described and "2 GiB" in described and "diagnosis" not in described


def test_a_token_computes_on_its_conversation_but_cannot_supply_rows(connect, service, observer):
    observer.add_result([{"n": 1}])
    token = service.call("POST", "/v1/tokens", json={"conversation_id": observer.id})["token"]
    chat = connect(key=token).conversation(observer.id)
    assert chat.call_tool("python_exec", {"code": "len(data)"}).execution.result == 1
    with pytest.raises(errors.NotRecorded, match="token"):
        chat.add_result([{"n": 2}])
    with pytest.raises(errors.Unauthorized):
        connect(key="wrong").conversation(observer.id).call_tool("python_exec", {"code": "1"})


@pytest.mark.parametrize("id", ["..", "a/b?c#d %2F", "春"])
def test_any_conversation_id_that_the_service_allows_works(direct, id):
    chat = direct.conversation(id)
    chat.add_result([{"n": 1}], tool_call_id=id)
    assert (chat.read()["id"], chat.exec("data", data_ref=id).result) == (id, [{"n": 1}])


def test_every_problem_code_of_the_service_has_its_own_error(service):
    codes = service.call("GET", "/openapi.json")["components"]["schemas"]["Code"]["enum"]
    assert set(codes) == set(errors.ServiceError.by_code)


def test_a_model_can_use_every_argument_that_the_definition_offers(chat):
    chat.add_result([{"n": 1}], tool_call_id="q")
    arguments = {"code": "len(data)", "timeout_seconds": 9, "data_ref": "q", "earlier": ["t1"]}
    assert set(chat.tools("anthropic")[0]["input_schema"]["properties"]) == set(arguments)
    reply = chat.call_tool("python_exec", arguments)
    assert (reply.ok, reply.execution.record["limits"]["timeout_seconds"]) == (True, 9)


@pytest.mark.parametrize(
    ("name", "arguments", "cause"),
    [
        ("python_exec", '{"code": ', "JSON"),
        ("python_exec", "[]", "`code`"),
        ("python_exec", {"code": "1", "data": [{"n": 9}]}, "only"),
        ("python_exec", {"code": "1", "conversation_id": "another"}, "only"),
        ("run_check", {"name": ""}, "`name`"),
        ("run_check", {"name": "c", "code": "pass"}, "only"),
        ("shell", {}, "no tool"),
    ],
)
def test_a_bad_tool_call_is_explained_to_the_model_and_never_sent(chat, proxy, name, arguments, cause):
    sent = len(proxy.seen)
    reply = chat.call_tool(name, arguments)
    assert (reply.ok, len(proxy.seen)) == (False, sent)
    assert cause in reply.text


@pytest.mark.parametrize("blank", ["", 0, 0.0, None])
def test_a_blank_optional_argument_is_not_sent(chat, proxy, blank):
    chat.add_result([{"n": 1}])
    reply = chat.call_tool("python_exec", {"code": "len(data)", "timeout_seconds": blank, "data_ref": blank})
    assert reply.execution.result == 1
    assert set(json.loads(proxy.requests("exec")[0].body)) == {"code", "conversation_id", "turn_id"}


def test_tools_come_in_the_responses_form(client, chat):
    for source in (client, chat):
        (tool,), (nested,) = source.tools("openai-responses"), source.tools("openai")
        assert tool == {"type": "function", **nested["function"], "strict": False}


def test_descriptions_can_be_capped(client, chat):
    for source in (client, chat):
        capped, whole = (source.tools("anthropic", max_description_length=n)[0]["description"] for n in (300, None))
        assert len(capped) <= 300 < len(whole)


def test_an_execution_shows_both_of_two_answers(client):
    execution = client.exec("result = 1\nresult + 1")
    assert (execution.result, execution.final_expression) == (1, 2)
    assert client.exec("result = 1").final_expression is None


def test_an_execution_names_its_runner_unless_its_record_does_not(client):
    execution = client.exec("1")
    assert len(execution.runner.guest_sha256) == 64 and execution.runner.version
    old = {name: value for name, value in execution.record.items() if name != "runner"}
    assert Execution.from_record(old).runner is None


def test_a_refusal_reaches_the_model_as_the_services_text(chat):
    with pytest.raises(errors.NoSource) as raised:
        chat.exec("data")
    assert chat.call_tool("python_exec", {"code": "data"}).text == raised.value.text


@pytest.fixture
def checks(service):
    """`held` is pinned by its hash alone, and `stored` with its script."""
    pin = {"sha256": hashlib.sha256(CHECK.encode()).hexdigest(), "expected_exit_code": 0}
    service.call("PUT", "/v1/checks/held", json=pin)
    service.call("PUT", "/v1/checks/stored", json=pin | {"code": CHECK})
    yield
    for name in ("held", "stored"):
        service.call("DELETE", f"/v1/checks/{name}")


def offered(chat):
    return chat.tools("anthropic")[1]["input_schema"]["properties"]["name"]["enum"]


def test_a_pinned_check_runs_by_name_and_only_unchanged(client, checks, conversation_id):
    chat = client.conversation(conversation_id, checks={"held": Check(CHECK)})
    chat.add_result([{"n": 1}], tool_call_id="good")
    chat.add_result([{"n": -1}])
    assert offered(chat) == ["held", "stored"]
    assert chat.call_tool("run_check", {"name": "held", "data_ref": "good"}).ok
    assert not chat.run_check("held").passed
    with pytest.raises(errors.HashMismatch):
        client.conversation(conversation_id, checks={"held": Check("pass")}).run_check("held")


def test_a_stopped_check_has_no_verdict_and_is_not_ok(service, direct, observer):
    pin = {"sha256": hashlib.sha256(WAIT.encode()).hexdigest(), "expected_exit_code": 0, "code": WAIT}
    service.call("PUT", "/v1/checks/slow", json=pin)
    observer.add_result([{"n": 1}])

    def running():
        listed = service.call("GET", "/v1/executions", params={"conversation_id": observer.id})["items"]
        return next((item["id"] for item in listed if item["status"] == "running"), None)

    def stopped(function, *arguments):
        with ThreadPoolExecutor() as pool:
            outcome = pool.submit(function, *arguments)
            direct.stop(until(running))
            return outcome.result()

    try:
        assert stopped(observer.run_check, "slow").passed is None
        assert stopped(observer.call_tool, "run_check", {"name": "slow"}).ok is False
    finally:
        service.call("DELETE", "/v1/checks/slow")


def test_without_scripts_only_the_checks_that_the_service_holds_are_offered(chat, checks):
    chat.add_result([{"n": 1}])
    assert offered(chat) == ["stored"]
    stored, held, unknown = (chat.call_tool("run_check", {"name": name}) for name in ("stored", "held", "unknown"))
    assert stored.ok and stored.text.startswith("Check `stored` passed")
    assert (held.ok, held.execution, unknown.ok) == (False, None, False) and "unknown" in unknown.text
