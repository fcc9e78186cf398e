"""The environment's proxy is for other hosts. Loopback is reached directly."""

import ssl
import subprocess
import threading
from http.server import HTTPServer

import pytest
from fault_proxy import QuietHandler
from harness.prerequisites import require_program
from tallybox_client import errors, is_loopback


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_a_loopback_call_does_not_go_through_the_proxy(web_proxy, connect, service, host):
    assert connect(service.url.replace("127.0.0.1", host)).exec("6 * 7").result == 42
    assert web_proxy == []


def test_a_proxy_that_httpx_cannot_use_does_not_matter_on_loopback(web_proxy, connect, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "socks4://127.0.0.1")
    assert connect().tools()[0]["type"] == "function"


def test_another_host_is_reached_through_the_proxy(web_proxy, connect):
    with pytest.raises(errors.ServiceError, match="418"):
        connect("http://tallybox.invalid").tools()
    assert web_proxy == ["http://tallybox.invalid/v1/tools?format=openai"]


def test_the_environments_certificates_are_trusted_on_loopback(connect, monkeypatch, tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    request = ["req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-subj", "/CN=test"]
    files = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run([require_program("openssl"), *request, *files], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)

    class Handler(QuietHandler):
        def do_GET(self):
            self.reply(200, b"[]", {})

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        url = f"https://127.0.0.1:{server.server_port}"
        try:
            with pytest.raises(errors.TransportError, match="CERTIFICATE"):
                connect(url).tools()
            monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
            assert connect(url).tools() == []
        finally:
            server.shutdown()


def test_loopback_is_recognised_however_it_is_written():
    local = ["LOCALHOST", "localhost.", "app.localhost", "127.8.9.1", "127.1", "[::1]", "[::ffff:127.0.0.1]", "0.0.0.0"]
    remote = ["localhost.example", "notlocalhost", "127.0.0.1.example", "192.0.2.1", "[2001:db8::1]", "tallybox"]
    assert [host for host in local + remote if is_loopback(f"http://{host}:8080/v1")] == local
