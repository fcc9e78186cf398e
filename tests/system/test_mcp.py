"""`/mcp` through the official Python client, and as clients of older protocol versions speak it."""

import asyncio
import base64
import hashlib
import json
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

import httpx2
import pytest
from harness.waiting import until
from mcp.client.streamable_http import streamable_http_client

from mcp import Client, MCPError

WAIT = {"code": "import time\ntime.sleep(25)", "timeout_seconds": 30}
ACCEPT = {"Accept": "application/json, text/event-stream"}
both_handshakes = pytest.mark.parametrize("mode", ["auto", "legacy"])


@asynccontextmanager
async def connected(service, credential=None, mode="auto", **binding):
    headers = {f"Tallybox-{name.title()}": value for name, value in binding.items()}
    headers["Authorization"] = f"Bearer {credential or service.key}"
    async with (
        httpx2.AsyncClient(headers=headers, timeout=120, trust_env=False) as http,
        Client(streamable_http_client(f"{service.url}/mcp", http_client=http), mode=mode) as client,
    ):
        yield client


def in_session(service, work, **options):
    async def session():
        async with connected(service, **options) as client:
            return await work(client)

    return asyncio.run(session())


def call(service, tool, arguments, **options):
    return in_session(service, lambda client: client.call_tool(tool, arguments), **options)


def tools(service, **options):
    return {tool.name: tool for tool in in_session(service, lambda client: client.list_tools(), **options).tools}


def text(reply):
    return "\n".join(block.text for block in reply.content if block.type == "text")


def record(service, reply):
    execution = reply.structured_content or reply.meta["tallybox/execution"]
    return service.call("GET", f"/v1/executions/{execution['id']}")


def executions(service, chat):
    return service.call("GET", "/v1/executions", params={"conversation_id": chat})["items"]


def statuses(service, chat):
    return [item["status"] for item in executions(service, chat)]


def add_result(service, chat, id, **fields):
    service.call("POST", f"/v1/conversations/{chat}/results", json={"tool_call_id": id, **fields})


def token(service, chat):
    return service.call("POST", "/v1/tokens", json={"conversation_id": chat})["token"]


@pytest.fixture
def chat(service):
    """A conversation in the turn `t1`, whose query `q1` has two rows."""
    chat = f"chat-{uuid.uuid4().hex}"
    service.call("POST", f"/v1/conversations/{chat}/turns", json={"id": "t1"})
    add_result(service, chat, "q1", data=[{"kg": 70}, {"kg": 81}])
    return chat


@both_handshakes
def test_a_token_lists_the_tools_and_computes_on_its_conversations_rows(service, chat, mode):
    async def work(client):
        assert client.protocol_version == {"auto": "2026-07-28", "legacy": "2025-11-25"}[mode]
        listing = await client.list_tools()
        return client.server_info, listing.tools, await client.call_tool("python_exec", {"code": code})

    code = "sum(row['kg'] for row in data)"
    server, listed, reply = in_session(service, work, credential=token(service, chat), mode=mode)
    assert server.name == "tallybox"
    assert [tool.name for tool in listed if tool.name != "run_check"] == [
        "python_exec",
        "read_output",
        "list_environments",
    ]
    assert '"q1": ok, 2 rows; columns "kg" integer' in listed[0].description
    stored = record(service, reply)
    assert (reply.is_error, stored["result"], stored["conversation_id"]) == (False, 151, chat)
    assert text(reply) == reply.structured_content["text"] == stored["text"]


@pytest.mark.parametrize("credential", [None, "wrong", "tbt_unknown"])
def test_without_a_valid_credential_nothing_is_answered(service, credential):
    reply = service.client(credential).post("/mcp", json=message("tools/list"), headers=ACCEPT)
    assert (reply.status_code, reply.json()["code"]) == (401, "unauthorized")
    assert reply.headers["WWW-Authenticate"] == "Bearer"


@both_handshakes
def test_revoking_a_key_ends_its_open_session(service, mode):
    key = service.call("POST", "/v1/keys", json={"tenant": "short-lived"})

    async def work(client):
        assert (await client.list_tools()).tools
        service.call("DELETE", f"/v1/keys/{key['id']}")
        with pytest.raises(MCPError):
            await client.call_tool("list_environments", {})

    in_session(service, work, credential=key["key"], mode=mode)


def test_headers_choose_the_conversation_and_guard_the_turn(service, chat):
    add_result(service, chat, "q2", data=[{"kg": 1}])
    arguments = {"code": "len(data)", "data_ref": "q1", "timeout_seconds": 9}
    stored = record(service, call(service, "python_exec", arguments, conversation=chat, turn="t1"))
    assert (stored["result"], stored["turn_id"], stored["limits"]["timeout_seconds"]) == (2, "t1", 9)

    service.call("POST", f"/v1/conversations/{chat}/turns", json={"id": "t2"})
    add_result(service, chat, "q1", data=[{"kg": 1}])
    for binding in ({"conversation": chat}, {"credential": token(service, chat)}):
        stale = call(service, "python_exec", arguments, turn="t1", **binding)
        assert stale.is_error and "stale_turn" in text(stale)


def test_a_header_takes_no_one_into_anothers_conversation(service, chat):
    bound = service.client(token(service, "another"))
    reply = bound.post("/mcp", json=message("tools/list"), headers=ACCEPT | {"Tallybox-Conversation": chat})
    assert (reply.status_code, reply.json()["code"]) == (403, "forbidden")
    stranger = service.call("POST", "/v1/keys", json={"tenant": "stranger"})["key"]
    assert "no_source" in text(call(service, "python_exec", {"code": "data"}, credential=stranger, conversation=chat))


@pytest.mark.parametrize(
    "headers",
    [[("Tallybox-Turn", "t1")], [("Tallybox-Conversation", "")], [("Tallybox-Conversation", id) for id in "ab"]],
)
def test_a_binding_that_is_unclear_is_refused_and_not_ignored(service, headers):
    reply = service.http.post("/mcp", json=message("tools/list"), headers=[*ACCEPT.items(), *headers])
    assert reply.status_code == 422 and headers[0][0] in reply.json()["detail"]


def test_a_model_cannot_name_a_conversation_or_anything_else_that_is_the_applications(service, chat):
    forbidden = {"conversation_id": chat, "turn_id": "t1", "data": [{"kg": 1}], "profile": "heavy", "secrets": ["s"]}

    async def work(client):
        for name, value in forbidden.items():
            for tool, required in (("python_exec", {"code": "data"}), ("run_check", {"name": "any"})):
                reply = await client.call_tool(tool, required | {name: value})
                assert reply.is_error and f"`{name}`" in text(reply)
        return await client.call_tool("python_exec", {"code": "data"}, meta={"conversation_id": chat})

    assert "NameError" in text(in_session(service, work))
    assert executions(service, chat) == []
    assert "`data` is undefined" in tools(service)["python_exec"].description


@both_handshakes
def test_in_a_notebook_calls_share_variables_and_files_across_sessions_and_turns(service, chat, mode):
    def run(code):
        return call(service, "python_exec", {"code": code}, **session)

    session = {"credential": token(service, chat), "mode": mode}
    assert "notebook" not in tools(service, **session)["python_exec"].description
    service.call("PUT", f"/v1/conversations/{chat}", json={"defaults": {"notebook": True}})
    assert "notebook" in tools(service, **session)["python_exec"].description
    assert not run("weights = [row['kg'] for row in data]\nopen('unit', 'w').write('kg')").is_error
    second = record(service, run("[sum(weights), open('unit').read()]"))
    assert (second["result"], second["notebook"]["cell"], second["notebook"]["state"]) == ([151, "kg"], 2, "kept")

    service.call("POST", f"/v1/conversations/{chat}/turns", json={"id": "t2"})
    add_result(service, chat, "q2", status="pending")
    assert run("sum(weights)").structured_content["code"] == "source_pending"
    add_result(service, chat, "q2", data=[{"kg": 1}])
    reply = run("sum(weights) + data[0]['kg']")
    stored = record(service, reply)
    assert (stored["result"], stored["notebook"]["earlier"]) == (152, [{"name": "weights", "cell": 1, "turn_id": "t1"}])
    assert "weights (cell 1)" in text(reply) and "earlier rows" in text(reply)


def test_a_model_is_offered_only_python_and_cannot_choose_a_notebook(service, chat):
    service.call("PUT", f"/v1/conversations/{chat}", json={"defaults": {"notebook": True}})
    offered = tools(service, conversation=chat)["python_exec"].input_schema["properties"]
    for name, value in {"command": "true", "script_path": "a.py", "notebook": False, "notebook_id": "other"}.items():
        reply = call(service, "python_exec", {"code": "1", name: value}, conversation=chat)
        assert name not in offered and reply.is_error and f"`{name}`" in text(reply)
    assert executions(service, chat) == []


@pytest.mark.parametrize(
    ("latest", "arguments", "code", "advice"),
    [
        ({"status": "pending"}, {"code": "data"}, "source_pending", "Wait"),
        ({"status": "error", "error": "no such table"}, {"code": "data"}, "source_failed", "no such table"),
        ({"data": []}, {"code": "data"}, "source_empty", "Do not make up"),
        ({"data": [1]}, {"code": "data", "data_ref": "q9"}, "no_source", "q1, q2"),
        ({"data": [1]}, {}, "invalid_request", "`code`"),
        ({"data": [1]}, {"code": "1", "timeout_seconds": "long"}, "invalid_request", "timeout_seconds"),
    ],
)
def test_a_refusal_is_a_tool_error_that_the_model_can_read(service, chat, latest, arguments, code, advice):
    add_result(service, chat, "q2", **latest)
    reply = call(service, "python_exec", arguments, conversation=chat)
    assert (reply.is_error, reply.structured_content["code"]) == (True, code)
    assert advice in text(reply) and executions(service, chat) == []


def test_failed_code_is_a_tool_error_with_its_hint_and_an_unknown_tool_a_protocol_error(service, chat):
    async def work(client):
        with pytest.raises(MCPError, match="no tool `shell`"):
            await client.call_tool("shell", {})
        return await client.call_tool("python_exec", {"code": "data[0]['kgs']"})

    reply = in_session(service, work, conversation=chat)
    assert reply.is_error and "KeyError" in text(reply) and "'kg'" in text(reply).partition("Hint:")[2]


def test_figures_are_images_and_one_that_is_too_large_is_named_instead(science):
    code = """
import matplotlib.pyplot as plt, numpy as np
plt.figure().figimage(np.random.rand(1200, 1200, 3), resize=True)
plt.figure().gca().plot([1, 3, 2])
"""
    science.call("PUT", "/v1/conversations/plots", json={"defaults": {"require_data": False}})
    reply = call(science, "python_exec", {"code": code, "timeout_seconds": 30}, credential=token(science, "plots"))
    (image,) = (block for block in reply.content if block.type == "image")
    noise, plot = record(science, reply)["figures"]
    assert (image.mime_type, hashlib.sha256(base64.b64decode(image.data)).hexdigest()) == ("image/png", plot["sha256"])
    assert not reply.is_error and f"{noise['name']} is not attached" in text(reply)
    assert reply.structured_content is None, "some clients would show it in place of the image"


def test_a_plotly_figure_is_named_and_never_sent_as_an_image(science):
    code = "import plotly.graph_objects as go\ngo.Figure(go.Bar(y=[1, 3])).show()"
    science.call("PUT", "/v1/conversations/charts", json={"defaults": {"require_data": False}})
    reply = call(science, "python_exec", {"code": code, "timeout_seconds": 30}, credential=token(science, "charts"))
    assert not reply.is_error and {block.type for block in reply.content} == {"text"}
    assert "figure-1.plotly.json is not attached: it is a plotly figure" in text(reply)


async def pages(client, **arguments):
    texts, offset = [], 0
    while offset is not None:
        reply = await client.call_tool("read_output", {**arguments, "offset": offset})
        assert not reply.is_error, text(reply)
        offset = reply.structured_content["next_offset"]
        assert reply.content[-1].text.endswith("This is the end.]" if offset is None else f"next_offset: {offset}]")
        texts.append("".join(block.text for block in reply.content[:-1]))
    return texts


def test_long_output_is_read_in_pages_that_split_no_character(service, chat):
    code = """
import tallybox
print('a' + '春🙂' * 15_000)
tallybox.table([{'n': n} for n in range(3000)])
result = list(range(20_000))
"""

    async def work(client):
        reply = await client.call_tool("python_exec", {"code": code})
        assert "`read_output`" in text(reply)
        id = reply.structured_content["id"]
        printed = await pages(client, execution_id=id)
        assert (len(printed), "".join(printed)) == (6, "a" + "春🙂" * 15_000 + "\n")
        assert await pages(client, execution_id=id, part="stderr") == [""]
        assert json.loads("".join(await pages(client, execution_id=id, part="result"))) == list(range(20_000))
        assert json.loads("".join(await pages(client, execution_id=id, part="table")))["rows"][-1] == [2999]

        inside = await client.call_tool("read_output", {"execution_id": id, "offset": 6, "limit": 1})
        assert (inside.structured_content["offset"], inside.content[0].text) == (4, "🙂")
        most = await client.call_tool("read_output", {"execution_id": id, "limit": 2**64 - 1})
        assert 39_996 < most.structured_content["next_offset"] <= 40_000
        for wrong, cause in (
            ({"offset": 2**64 - 1}, "past the end"),
            ({"offset": -1}, "offset"),
            ({"table": "x"}, "one of"),
        ):
            refused = await client.call_tool("read_output", {"execution_id": id, **wrong})
            assert refused.is_error and cause in text(refused)
        return id

    id = in_session(service, work, credential=token(service, chat))
    stranger = service.call("POST", "/v1/keys", json={"tenant": "stranger"})["key"]
    for other in ({"conversation": "another"}, {"credential": token(service, "another")}, {"credential": stranger}):
        assert call(service, "read_output", {"execution_id": id}, **other).structured_content["code"] == "not_found"


def test_environments_are_listed_with_their_packages_and_the_one_in_use(science):
    def listed(**options):
        reply = call(science, "list_environments", {}, **options)
        assert not reply.is_error, text(reply)
        return {environment["name"]: environment for environment in json.loads(text(reply))["environments"]}

    science.call("PUT", "/v1/conversations/plain", json={"defaults": {"environment": "base"}})
    usual = listed(conversation="never-used")
    assert "pandas" in usual["science"]["installed"] and usual["science"]["status"] == "ready"
    assert (usual["science"]["in_use"], usual["base"]["in_use"]) == (True, False)
    for binding in ({"conversation": "plain"}, {"credential": token(science, "plain")}):
        assert [name for name, environment in listed(**binding).items() if environment["in_use"]] == ["base"]


def test_a_check_that_was_registered_with_its_script_runs_by_name(service, chat, request):
    script = "import sys\nsys.exit(3 if data[0]['kg'] > context['least'] else 0)"
    check = {"sha256": hashlib.sha256(script.encode()).hexdigest(), "expected_exit_code": 3, "context": {"least": 0}}
    for name, fields in (("plausible", {"code": script}), ("hash-only", {})):
        service.call("PUT", f"/v1/checks/{name}", json=check | fields)
        request.addfinalizer(lambda name=name: service.call("DELETE", f"/v1/checks/{name}"))
    add_result(service, chat, "q2", data=[{"kg": -1}])

    async def work(client):
        schema = next(tool.input_schema for tool in (await client.list_tools()).tools if tool.name == "run_check")
        assert {"plausible", "hash-only"} & set(schema["properties"]["name"]["enum"]) == {"plausible"}
        calls = [{"data_ref": "q1"}, {}, {"name": "hash-only"}, {"code": "pass"}]
        return [await client.call_tool("run_check", {"name": "plausible", **arguments}) for arguments in calls]

    passed, failed, unoffered, altered = in_session(service, work, credential=token(service, chat))
    assert not passed.is_error and text(passed).startswith("Check `plausible` passed")
    assert failed.is_error and text(failed).startswith("Check `plausible` did not pass")
    assert unoffered.is_error and "plausible" in text(unoffered)
    assert altered.is_error and len(executions(service, chat)) == 2


@both_handshakes
def test_cancelling_a_call_stops_its_job_and_the_session_goes_on(service, chat, mode):
    async def work(client):
        waiting = asyncio.create_task(client.call_tool("python_exec", WAIT))
        await asyncio.to_thread(until, lambda: statuses(service, chat) == ["running"])
        waiting.cancel()
        await asyncio.to_thread(until, lambda: statuses(service, chat) != ["running"])
        return await client.call_tool("list_environments", {})

    assert not in_session(service, work, conversation=chat, mode=mode).is_error
    assert statuses(service, chat) == ["stopped"]


def message(method, id=1, **params):
    return {"jsonrpc": "2.0", "method": method, "params": params} | ({} if id is None else {"id": id})


def initialized(service, version, chat):
    """An HTTP client that has made the handshake, and sends the headers that its version prescribes."""
    http = service.client(service.key)
    http.headers.update(ACCEPT | {"Tallybox-Conversation": chat})
    hello = message("initialize", protocolVersion=version, capabilities={}, clientInfo={"name": "old", "version": "1"})
    reply = http.post("/mcp", json=hello)
    assert (reply.json()["result"]["protocolVersion"], reply.json()["result"]["capabilities"]) == (
        version,
        {"tools": {}},
    )
    http.headers["Mcp-Session-Id"] = reply.headers["Mcp-Session-Id"]
    if version != "2025-03-26":
        http.headers["MCP-Protocol-Version"] = version
    assert http.post("/mcp", json=message("notifications/initialized", id=None)).status_code == 202
    return http


@pytest.mark.parametrize("version", ["2025-03-26", "2025-06-18"])
def test_an_older_client_is_answered_in_its_own_version(service, chat, version):
    http = initialized(service, version, chat)
    assert http.post("/mcp", json=message("ping", id="p")).json() == {"jsonrpc": "2.0", "id": "p", "result": {}}
    listed = http.post("/mcp", json=message("tools/list")).json()["result"]["tools"]
    assert (listed[0]["name"], listed[0]["inputSchema"]["required"]) == ("python_exec", ["code"])
    ran = http.post("/mcp", json=message("tools/call", name="python_exec", arguments={"code": "len(data)"})).json()
    assert ran["result"]["isError"] is False and ran["result"]["content"][0]["text"].endswith("Result:\n2")
    assert http.post("/mcp", json=message("no/such")).json()["error"]["code"] == -32601
    assert (http.get("/mcp").status_code, http.delete("/mcp").status_code) == (405, 405)


def test_a_batch_is_answered_in_the_one_version_that_has_batches(service, chat):
    http, note = initialized(service, "2025-03-26", chat), message("notifications/initialized", id=None)
    batch = [
        message("tools/call", id=1, name="python_exec", arguments={"code": "len(data)"}),
        note,
        message("ping", 2),
        7,
    ]
    ran, pinged, wrong = http.post("/mcp", json=batch).json()
    assert (ran["id"], ran["result"]["isError"], pinged["id"], wrong["error"]["code"]) == (1, False, 2, -32600)
    assert http.post("/mcp", json=[note]).status_code == 202
    assert http.post("/mcp", json=[note] * 9).json()["code"] == "too_large"
    assert initialized(service, "2025-06-18", chat).post("/mcp", json=[note]).status_code == 400


def test_a_cancellation_stops_only_the_call_of_the_client_that_sent_it(service, chat):
    own, other = (initialized(service, "2025-06-18", chat) for _ in range(2))
    cancel = message("notifications/cancelled", id=None, requestId=5)
    with ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(own.post, "/mcp", json=message("tools/call", id=5, name="python_exec", arguments=WAIT))
        until(lambda: statuses(service, chat) == ["running"])
        assert other.post("/mcp", json=cancel).status_code == 202
        assert service.exec("1")["status"] == "succeeded"
        assert not waiting.done() and statuses(service, chat) == ["running"]
        assert own.post("/mcp", json=cancel).status_code == 202
        assert waiting.result().json()["result"]["isError"]
    until(lambda: statuses(service, chat) == ["stopped"])


def test_a_malformed_or_oversized_body_gets_a_clear_error(service):
    headers = ACCEPT | {"Content-Type": "application/json"}
    assert service.http.post("/mcp", content="{", headers=headers).json()["error"]["code"] == -32700
    assert "2 MiB" in service.http.post("/mcp", content=" " * (2 << 20) + "{}", headers=headers).json()["detail"]
    assert "text/event-stream" in service.http.post("/mcp", json=message("ping")).json()["detail"]


def test_a_call_may_outlast_the_timeout_for_idle_connections(start_service):
    service = start_service(TALLYBOX_BACKEND="process", TALLYBOX_HTTP_TIMEOUT="1s")
    assert text(call(service, "python_exec", {"code": "import time\ntime.sleep(1.5)\n42"})).endswith("Result:\n42")


def test_a_page_on_an_origin_that_is_not_listed_is_refused_even_with_a_key(start_service):
    service = start_service(TALLYBOX_CORS_ORIGINS="https://app.example.org")
    for origin, status in (("https://other.example.org", 403), ("null", 403), ("https://app.example.org", 200)):
        reply = service.http.post("/mcp", json=message("tools/list"), headers=ACCEPT | {"Origin": origin})
        assert reply.status_code == status, reply.text


def test_blank_optional_arguments_count_as_absent(service, chat):
    reply = call(service, "python_exec", {"code": "print(7)", "data_ref": "", "timeout_seconds": 0}, conversation=chat)
    ran = record(service, reply)
    assert (ran["status"], ran["limits"]["timeout_seconds"]) == ("succeeded", 15)
    page = call(service, "read_output", {"execution_id": ran["id"], "part": "", "table": "", "offset": 0, "limit": 0})
    assert page.structured_content["text"] == "7\n"
    assert list(tools(service)["python_exec"].input_schema["properties"]) == ["code", "timeout_seconds"]


def test_with_no_key_a_local_client_is_served_and_a_web_page_is_not(start_service):
    service = start_service(TALLYBOX_API_KEY=None, ready=False)

    async def session():
        async with Client(f"{service.url}/mcp") as client:
            return await client.list_tools()

    assert asyncio.run(session()).tools[0].name == "python_exec"
    for foreign in ({"Origin": "https://page.example"}, {"Host": "rebound.example"}):
        assert service.http.post("/mcp", json=message("ping"), headers=ACCEPT | foreign).status_code == 403
