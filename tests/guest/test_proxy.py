"""The job's HTTP proxy. The test plays the host and the server, so no connection leaves the guest's own listener."""

import json

import driver
import pytest

CLIENT = """import os, socket, urllib.request
def connect(request):
    client = socket.create_connection(('127.0.0.1', int(os.environ['https_proxy'].rpartition(':')[2])))
    client.sendall(request)
    return client
def read(client):
    return client.makefile('rb').read()
"""


class Host:
    def __init__(self, guest):
        self.guest = guest

    def expect(self, wanted):
        kind, payload = self.guest.receive()
        while kind in (driver.READY, driver.BEGAN):
            kind, payload = self.guest.receive()
        assert kind == wanted, payload
        return payload

    def answer(self, error=None, blocked=False):
        opening = json.loads(self.expect(driver.NET_OPEN))
        self.guest.send(
            driver.NET_OPENED, json.dumps({"id": opening["id"], "error": error, "blocked": blocked}).encode()
        )
        self.id = opening["id"].to_bytes(4, "big")
        return opening["host"], opening["port"]

    def read_until(self, ending):
        content = b""
        while not content.endswith(ending):
            payload = self.expect(driver.NET_DATA)
            assert payload[:4] == self.id
            content += payload[4:]
        return content

    def reply(self, *pieces):
        for piece in pieces:
            self.guest.send(driver.NET_DATA, self.id + piece)
        self.guest.send(driver.NET_CLOSE, self.id)

    def printed(self):
        outcome = self.guest.outcome()
        assert outcome.exit["kind"] is None, outcome.exit
        return outcome.parts["stdout"].decode()


@pytest.fixture
def networked(start_guest, job):
    def start(code):
        guest = start_guest()
        guest.submit({}, job(CLIENT + code, network=True))
        return Host(guest)

    return start


def test_a_job_without_network_has_no_proxy(run):
    assert run("import os\nprint([name for name in os.environ if 'proxy' in name.lower()])").parts["stdout"] == b"[]\n"


def test_plain_http_is_sent_in_origin_form_and_closes_after_one_request(networked):
    host = networked(
        "request = urllib.request.Request('http://Api.test:81/a?b=1', b'body', {'Proxy-Authorization': 'x'})\n"
        "reply = urllib.request.urlopen(request)\nprint(reply.read(), reply.headers.get_all('Connection'))"
    )
    assert host.answer() == ("api.test", 81)
    request = host.read_until(b"\r\n\r\nbody")
    assert request.startswith(b"POST /a?b=1 HTTP/1.1\r\n")
    assert b"Connection: close\r\n" in request
    assert b"Proxy-" not in request
    host.reply(b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nConnection: keep", b"-alive\r\n\r\nhel", b"lo")
    assert host.printed() == "b'hello' ['close']\n"


def test_a_tunnel_carries_megabytes_both_ways_and_passes_on_each_end(networked):
    host = networked(
        "client = connect(b'CONNECT [2001:db8::1]:443 HTTP/1.1\\r\\n\\r\\nearly')\n"
        "client.sendall(bytes(range(256)) * 12_000 + b'end'); client.shutdown(socket.SHUT_WR)\n"
        "head, _, body = read(client).partition(b'\\r\\n\\r\\n')\nprint(head[:12], body == bytes(range(256)) * 100_000)"
    )
    assert host.answer() == ("2001:db8::1", 443)
    assert host.read_until(b"end") == b"early" + bytes(range(256)) * 12_000 + b"end"
    assert host.expect(driver.NET_CLOSE) == host.id
    host.reply(*[bytes(range(256)) * 1000] * 100)
    assert host.printed() == "b'HTTP/1.1 200' True\n"


@pytest.mark.parametrize(("blocked", "status"), [(True, "403"), (False, "502")])
def test_a_refusal_and_a_failed_connection_name_the_host(networked, blocked, status):
    host = networked("print(read(connect(b'GET http://api.test HTTP/1.1\\r\\n\\r\\n')).decode())")
    assert host.answer("the reason", blocked) == ("api.test", 80)
    response = host.printed()
    assert response.startswith(f"HTTP/1.1 {status} ")
    assert response.endswith("\r\n\r\napi.test: the reason\n\n")


def test_a_job_that_fails_on_a_refused_host_is_blocked(networked):
    host = networked("urllib.request.urlopen('https://api.test/')")
    assert host.answer("not listed", blocked=True) == ("api.test", 443)
    ending = host.guest.outcome().exit
    assert ending["kind"] == "blocked"
    assert "api.test" in ending["message"] + ending["hint"]


@pytest.mark.parametrize(
    ("request_bytes", "status"),
    [
        (r"b'GET /relative HTTP/1.1\r\n\r\n'", "400"),
        (r"b'CONNECT a.test:99999 HTTP/1.1\r\n\r\n'", "400"),
        (r"b'CONNECT a\xff.test:443 HTTP/1.1\r\n\r\n'", "400"),
        (r"b'GET http://a.test/ HTTP/1.1\r\nX: ' + b'x' * 500_000", "431"),
    ],
)
def test_a_bad_request_is_answered_without_asking_the_host(networked, request_bytes, status):
    assert networked(f"print(read(connect({request_bytes})).split()[1].decode())").printed() == status + "\n"


def test_the_thirty_third_connection_waits_for_a_free_place(networked):
    host = networked(
        "clients = [connect(b'CONNECT a.test:%d HTTP/1.1\\r\\n\\r\\n' % (n + 1)) for n in range(33)]\n"
        "read(clients[0]); clients[0].close(); read(clients[32])"
    )
    openings = [json.loads(host.expect(driver.NET_OPEN)) for _ in range(32)]
    assert sorted(opening["port"] for opening in openings) == list(range(1, 33))
    first = next(opening["id"] for opening in openings if opening["port"] == 1)
    host.guest.send(driver.NET_OPENED, json.dumps({"id": first, "error": None, "blocked": False}).encode())
    host.guest.send(driver.NET_CLOSE, first.to_bytes(4, "big"))
    assert host.expect(driver.NET_CLOSE) == first.to_bytes(4, "big")
    assert host.answer("unreachable") == ("a.test", 33)
    assert host.printed() == ""
