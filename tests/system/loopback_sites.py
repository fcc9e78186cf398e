"""Web servers on loopback for jobs and builds to reach: an API behind a bearer token, and a package index."""

import contextlib
import http.server
import json
import ssl
import subprocess
import threading

from harness.package_index import wheel
from harness.prerequisites import require_program


class Site(http.server.BaseHTTPRequestHandler):
    def answer(self, status, body, **headers):
        with contextlib.suppress(OSError):  # Some tests have the connection cut.
            self.send_response(status)
            for name, value in {"Content-Type": "text/html", "Content-Length": len(body), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    def parse_request(self):
        self.server.requests += 1
        return super().parse_request()

    def log_message(self, *_):
        pass


class Server(http.server.ThreadingHTTPServer):
    connections = requests = 0

    def verify_request(self, *_):
        self.connections += 1
        return True


@contextlib.contextmanager
def serving(site, certificate=None):
    with Server(("127.0.0.1", 0), site) as server:
        if certificate:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(certificate, certificate.with_suffix(".key"))
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.address = f"127.0.0.1:{server.server_port}"
        server.url = f"http{'s' if certificate else ''}://{server.address}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def make_certificate(folder):
    """A self-signed certificate for 127.0.0.1 and localhost, with its key beside it."""
    path = folder / "site.pem"
    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=site -addext"
    names = "subjectAltName=IP:127.0.0.1,DNS:localhost"
    files = ("-out", path, "-keyout", path.with_suffix(".key"))
    subprocess.run([require_program("openssl"), *options.split(), names, *files], check=True, capture_output=True)
    return path


class Api(Site):
    """`/private` needs TOKEN, `/bytes/N` is N bytes, `/to/URL` redirects, and a POST is echoed."""

    TOKEN = "tok-4Fq9/zX+71bL_secret"

    def do_GET(self):
        route, _, rest = self.path[1:].partition("/")
        if route == "bytes":
            self.answer(200, b"x" * int(rest))
        elif route == "to":
            self.answer(302, b"", Location=rest)
        elif self.headers["Authorization"] == f"Bearer {self.TOKEN}":
            self.answer(200, json.dumps({"readings": [3, 4], "you_sent": self.headers["Authorization"]}).encode())
        else:
            self.answer(401, b"")

    def do_POST(self):
        self.answer(200, self.rfile.read(int(self.headers["Content-Length"])))


class Index(Site):
    """Offers VERSIONS of each package. A request for `stalled` waits until its client leaves."""

    VERSIONS = {"scales": ["1.0", "2.0"], "rulers": ["0.3"]}

    def do_GET(self):
        name = self.path.strip("/").rpartition("/")[2]
        if name in self.VERSIONS:
            links = (f'<a href="/{name}-{version}-py3-none-any.whl">.</a>' for version in self.VERSIONS[name])
            self.answer(200, "".join(links).encode())
        elif name.endswith(".whl"):
            self.answer(200, wheel(*name.split("-")[:2]))
        elif name == "stalled":
            self.server.stalled = True
            self.rfile.read()
            self.server.stalled = False
        else:
            self.answer(404, b"")
