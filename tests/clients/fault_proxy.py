"""A loopback proxy in front of the real service that loses or refuses chosen requests."""

import asyncio
import json
import threading
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

import httpx

LOSE_REQUEST = "lose the request"
LOSE_REPLY = "lose the reply"
FORWARDED_HEADERS = ("Authorization", "Content-Type", "Accept", "Idempotency-Key", "Prefer")


@dataclass
class Seen:
    path: str
    key: str | None
    body: bytes

    @property
    def kind(self):
        """The route's last segment or, for a query result, its status."""
        last = self.path.partition("?")[0].rpartition("/")[2]
        if last != "results":
            return last
        return self.parameters.get("status") or json.loads(self.body)["status"]

    @property
    def parameters(self):
        return dict(parse_qsl(self.path.partition("?")[2]))


@dataclass
class Refusal:
    status: int
    code: str | None = None
    headers: dict[str, str] = field(default_factory=dict)


@dataclass
class Rule:
    kinds: tuple[str, ...]
    # A callable runs while the request is held, and the request then goes through.
    fault: str | Refusal | Callable[[], object]
    times: float


class QuietHandler(BaseHTTPRequestHandler):
    def read_body(self):
        return self.rfile.read(int(self.headers.get("Content-Length", 0)))

    def reply(self, status, body, headers):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def serving(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            thread.join()


class FaultProxy:
    def __init__(self, upstream):
        self.upstream = upstream
        self.url = None
        self.seen = []
        self.rules = []

    def inject(self, fault, *kinds, times=float("inf")):
        self.rules.append(Rule(kinds, fault, times))

    def hold(self, kind):
        """For asyncio tests. Returns an event that is set when such a request arrives, and one that lets it through."""
        loop = asyncio.get_running_loop()
        held = asyncio.Event()
        release = asyncio.Event()

        async def wait_for_release():
            held.set()
            await release.wait()

        self.inject(lambda: asyncio.run_coroutine_threadsafe(wait_for_release(), loop).result(30), kind)
        return held, release

    def heal(self):
        self.rules.clear()

    def requests(self, kind):
        return [request for request in self.seen if request.kind == kind]

    def fault_for(self, request):
        self.seen.append(request)
        for rule in self.rules:
            if request.kind in rule.kinds and rule.times > 0:
                rule.times -= 1
                return rule.fault
        return None

    def relay(self, handler):
        body = handler.read_body()
        fault = self.fault_for(Seen(handler.path, handler.headers.get("Idempotency-Key"), body))
        if fault == LOSE_REQUEST:
            return
        if isinstance(fault, Refusal):
            problem = json.dumps({"code": fault.code, "detail": "injected"}) if fault.code else "<h1>Refused</h1>"
            handler.reply(fault.status, problem.encode(), fault.headers)
            return
        if callable(fault):
            fault()
        headers = {name: handler.headers[name] for name in FORWARDED_HEADERS if name in handler.headers}
        response = self.upstream.request(handler.command, handler.path, content=body, headers=headers)
        if fault != LOSE_REPLY:
            kept = {name: value for name, value in response.headers.items() if name in ("content-type", "retry-after")}
            handler.reply(response.status_code, response.content, kept)


@contextmanager
def running(service_url):
    with httpx.Client(base_url=service_url, timeout=120, trust_env=False) as upstream:
        proxy = FaultProxy(upstream)

        class Handler(QuietHandler):
            def do_GET(self):
                proxy.relay(self)

            do_POST = do_PUT = do_PATCH = do_DELETE = do_GET

        with serving(Handler) as proxy.url:
            yield proxy
