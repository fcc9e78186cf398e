import hashlib
import time

import httpx
import pytest
from tallybox_client import Check, Finished, Output, Progress, Started, errors

WAIT = "import time\nprint('waiting', flush=True)\ntime.sleep(25)"


def test_failed_code_is_a_record_with_a_hint_and_not_an_exception(client):
    execution = client.exec("data[0]['weight']", data=[{"kg": 70}])
    assert (execution.ok, execution.error.type, execution.error.line) == (False, "KeyError", 1)
    assert "kg" in execution.error.hint
    assert client.execution(execution.id).hashes == execution.hashes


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
    deadline = time.monotonic() + 60
    while (status := direct.execution(started.id).status) in ("queued", "running") and time.monotonic() < deadline:
        time.sleep(0.05)
    assert status == "stopped"


def test_the_tool_definition_names_the_turns_columns_but_no_values(chat):
    chat.add_result([{"diagnosis": "a-private-value"}])
    (tool,) = chat.tools("openai")
    assert tool["function"]["name"] == "python_exec"
    assert "diagnosis" in str(tool) and "a-private-value" not in str(tool)


def test_a_model_can_use_every_argument_that_the_definition_offers(chat):
    chat.add_result([{"n": 1}], tool_call_id="q")
    arguments = {"code": "len(data)", "timeout_seconds": 9, "data_ref": "q"}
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
        ("run_check", {"name": "unknown"}, "no check"),
        ("shell", {}, "no tool"),
    ],
)
def test_a_bad_tool_call_is_explained_to_the_model_and_never_sent(chat, proxy, name, arguments, cause):
    sent = len(proxy.seen)
    reply = chat.call_tool(name, arguments)
    assert (reply.ok, len(proxy.seen)) == (False, sent)
    assert cause in reply.text


def test_a_refusal_reaches_the_model_as_the_services_text(chat):
    with pytest.raises(errors.NoSource) as raised:
        chat.exec("data")
    assert chat.call_tool("python_exec", {"code": "data"}).text == raised.value.text


def test_a_pinned_check_runs_by_name_and_only_unchanged(client, service, conversation_id):
    name, code = conversation_id, "import sys\nsys.exit(0 if data[0]['n'] > 0 else 1)"
    pin = {"sha256": hashlib.sha256(code.encode()).hexdigest(), "expected_exit_code": 0}
    headers = {"Authorization": f"Bearer {service.key}"} if service.key else {}
    httpx.put(f"{service.url}/v1/checks/{name}", json=pin, headers=headers).raise_for_status()
    chat = client.conversation(conversation_id, checks={name: Check(code)})
    chat.add_result([{"n": 1}], tool_call_id="good")
    chat.add_result([{"n": -1}])
    assert "run_check" in [tool["name"] for tool in chat.tools("anthropic")]
    assert chat.call_tool("run_check", {"name": name, "data_ref": "good"}).ok
    assert not chat.run_check(name).passed
    with pytest.raises(errors.HashMismatch):
        client.conversation(conversation_id, checks={name: Check("pass")}).run_check(name)
