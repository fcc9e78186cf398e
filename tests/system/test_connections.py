"""Clients that stall, and what the log says about any client."""

import contextlib
import http.client
import json
import socket
from pathlib import Path

import pytest
from harness.jobs import assert_nothing_lost, ending, final
from harness.prerequisites import has_docker, require
from harness.service import KEY, Service
from harness.waiting import until


@pytest.fixture(scope="module")
def impatient(tmp_path_factory):
    require(has_docker(), "a Docker engine")
    settings = {"TALLYBOX_HTTP_TIMEOUT": "1s", "TALLYBOX_LOG": "trace", "TALLYBOX_SECRET_KEY": "ab" * 32}
    with Service(tmp_path_factory.mktemp("impatient"), **settings) as service:
        # A pooled connection could be closed as idle just when it is used again.
        service.http.headers["Connection"] = "close"
        yield service


def connect(service, sent=b""):
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2048)
    connection.settimeout(20)
    connection.connect(("127.0.0.1", service.http.base_url.port))
    connection.sendall(sent)
    return connection


def request(line, body=b"", length=None, accept="*/*"):
    headers = f"Host: localhost\r\nAuthorization: Bearer {KEY}\r\nAccept: {accept}\r\n"
    return f"{line} HTTP/1.1\r\n{headers}Content-Length: {length or len(body)}\r\n\r\n".encode() + body


def read_to_the_end(connection):
    with connection, connection.makefile("rb") as reader:
        return reader.read()


def is_held(connection):
    """Whether the service's end of this connection is still established."""
    try:
        ends = [f"0100007F:{address[1]:04X}" for address in (connection.getpeername(), connection.getsockname())]
    except OSError:
        return False  # It has been reset.
    return any(line.split()[1:4] == [*ends, "01"] for line in Path("/proc/net/tcp").read_text().splitlines())


def test_idle_and_stalled_connections_are_closed(impatient):
    silent = connect(impatient)
    half_a_head = connect(impatient, b"POST /v1/exec HTTP/1.1\r\nHost: loc")
    idle_after_a_request = connect(impatient, request("GET /healthz"))
    half_a_body = connect(impatient, request("POST /v1/exec", b'{"code":', length=100))
    half_an_upload = connect(impatient, request("POST /v1/files?name=half", b"half", length=100))

    assert read_to_the_end(silent) == read_to_the_end(half_a_head) == b""
    assert read_to_the_end(idle_after_a_request).startswith(b"HTTP/1.1 200")
    for connection in (half_a_body, half_an_upload):
        reply = read_to_the_end(connection)
        assert reply.startswith(b"HTTP/1.1 408") and b"TALLYBOX_HTTP_TIMEOUT" in reply
    assert impatient.call("GET", "/v1/files")["items"] == []


@pytest.mark.parametrize(
    "start", [b"GET /healthz HTTP/1.1\r\nX-Slow: ", request("POST /v1/exec", length=10_000)], ids=["head", "body"]
)
def test_a_request_that_trickles_in_is_cut_off(impatient, start):
    with connect(impatient, start) as connection:

        def cut_off():
            with contextlib.suppress(BrokenPipeError, ConnectionResetError):
                connection.sendall(b" ")
                return not is_held(connection)
            return True

        until(cut_off, "the service to hang up", seconds=20)


def reply_to(connection):
    reply = http.client.HTTPResponse(connection)
    reply.begin()
    reply.read()
    return reply


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (request("POST /v1/exec", length=100).replace(KEY.encode(), b"wrong"), 401),
        (request("POST /v1/nowhere", length=100), 404),
        (request("POST /v1/exec", b"{", length=1 << 40), 413),
    ],
    ids=["wrong key", "unknown route", "too large"],
)
def test_a_reply_that_comes_before_the_body_is_read_says_that_the_connection_closes(impatient, sent, status):
    with connect(impatient, sent) as connection:
        reply = reply_to(connection)
        assert (reply.status, reply.getheader("Connection")) == (status, "close")
        assert connection.recv(1) == b""


def test_a_connection_serves_more_requests_after_each_body_that_was_read(start_service):
    chunked = request("POST /v1/exec").replace(b"Content-Length: 0", b"Transfer-Encoding: chunked")
    exchanges = [
        (request("GET /healthz"), 200),
        (request("POST /v1/conversations/kept/turns", b"{}"), 201),
        (request("POST /v1/exec", b"{"), 400),
        (chunked + b"1\r\n{\r\n0\r\n\r\n", 400),
        (request("POST /v1/files?name=kept", b"kept"), 201),
    ]
    with connect(start_service(ready=False)) as connection:
        for sent, status in exchanges:
            connection.sendall(sent)
            reply = reply_to(connection)
            assert (reply.status, reply.getheader("Connection")) == (status, None)


def test_a_job_may_be_silent_for_longer_than_the_timeout(impatient):
    assert impatient.exec("import time; time.sleep(1.5); 42")["result"] == 42


def test_a_streaming_client_that_never_reads_holds_up_no_job_and_is_dropped(impatient):
    # Each of these bytes takes six in an event, so the stream is far more than the kernel buffers.
    code = "import sys\nfor stream in sys.stdout, sys.stderr: stream.write('\\x01' * 1_000_000)\nresult = 42"
    body = json.dumps({"code": code, "labels": {"client": "deaf"}}).encode()
    with connect(impatient, request("POST /v1/exec", body, accept="text/event-stream")) as caller:
        (first,) = until(lambda: impatient.call("GET", "/v1/executions?label=client=deaf")["items"])
        with connect(impatient, request(f"GET /v1/executions/{first['id']}/events")) as follower:
            record = final(impatient, first["id"])
            until(lambda: not is_held(caller) and not is_held(follower), "the service to hang up")
            assert b"event: finished" not in read_to_the_end(follower)
    assert (ending(record), record["result"]) == (("succeeded", None), 42)
    assert impatient.http.get(f"/v1/executions/{record['id']}/stdout").content == b"\x01" * 1_000_000
    assert_nothing_lost(impatient, record)


def test_log_lines_carry_the_request_id_and_never_code_rows_or_credentials(impatient):
    mark = "confidential"
    rows = {"tool_call_id": mark, "data": [{mark: mark}]}
    impatient.call("PUT", "/v1/secrets/token", json={"value": f"{mark}-value"})
    impatient.call("POST", f"/v1/conversations/{mark}/turns", json={"question": mark})
    impatient.call("POST", f"/v1/conversations/{mark}/results", json=rows)
    file = impatient.call("POST", f"/v1/files?name={mark}&conversation_id={mark}", content=mark)
    fields = {"conversation_id": mark, "secrets": ["token"], "files": [file["id"]], "labels": {mark: mark}}
    record = impatient.exec(f"print(data); raise ValueError('{mark}')", headers={"X-Request-Id": "mine-1"}, **fields)
    assert mark in record["stdout"]
    refused = [
        impatient.http.post("/v1/exec", json={"code": mark, mark: mark}),
        impatient.http.post(f"/v1/conversations/{mark}/results", content=f'{{"data": [{mark}'),
        impatient.http.get(f"/{mark}?{mark}", headers={"Authorization": f"Bearer {mark}"}),
    ]
    impatient.call("DELETE", f"/v1/conversations/{mark}")

    log = impatient.log()
    assert mark not in log and KEY not in log
    lines = [json.loads(line) for line in log.rpartition("\n")[0].splitlines() if line.startswith("{")]

    def about(request_id):
        return {line["message"]: line for line in lines if line.get("span", {}).get("request_id") == request_id}

    assert about("mine-1")["execution finished"]["execution"] == record["id"]
    assert about("mine-1")["request"]["route"] == "/v1/exec"
    for reply in refused:
        assert about(reply.headers["X-Request-Id"])["request"]["code"] == reply.json()["code"]
