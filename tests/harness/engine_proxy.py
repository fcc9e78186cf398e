"""A proxy in front of the Docker engine's socket, which fakes Docker's faults for one service alone.

It never passes on a request to pull or import an image.
"""

import contextlib
import copy
import http.client
import json
import os
import re
import shutil
import socket
import tempfile
import threading
import urllib.parse
from dataclasses import dataclass
from pathlib import Path

from .service import docker


@dataclass
class Call:
    method: str
    version: str | None
    path: str
    query: str
    headers: http.client.HTTPMessage
    body: bytes

    def parameter(self, name):
        return dict(urllib.parse.parse_qsl(self.query)).get(name, "")

    def json(self):
        return json.loads(self.body)

    def encoded(self):
        target = f"{f'/v{self.version}' if self.version else ''}{self.path}?{self.query}".rstrip("?")
        # One request to a connection, so that whatever follows can be copied without being understood.
        last = "Connection: Upgrade\r\nUpgrade: tcp" if "Upgrade" in self.headers else "Connection: close"
        head = f"Host: engine\r\nContent-Type: application/json\r\nContent-Length: {len(self.body)}\r\n{last}"
        return f"{self.method} {target} HTTP/1.1\r\n{head}\r\n\r\n".encode() + self.body


class EngineProxy:
    def __init__(self, listening=True):
        # Not under pytest's folder, whose paths can be too long for a socket.
        self.socket = Path(tempfile.mkdtemp(prefix="engine-")) / "docker.sock"
        self.url = f"unix://{self.socket}"
        self.calls = []
        # Applied to each piece that the service writes to a container.
        self.tamper = lambda piece: piece
        self._engine = real_socket()
        self._rules, self._open, self._listener = [], set(), None
        self._flowing = threading.Event()
        self._flowing.set()
        if listening:
            self.come_back()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.go_away()
        self._flowing.set()
        shutil.rmtree(self.socket.parent)

    def on(self, method, path, rule):
        """Passes each matching call to `rule`, which may change it, or answer by returning a status and a JSON object.

        If it returns a generator in place of the object, each item is sent as one line.
        """
        self._rules.append((method, re.compile(path), rule))

    def forget_rules(self):
        self._rules = []

    def seen(self, method, path):
        return [call for call in self.calls if call.method == method and re.fullmatch(path, call.path)]

    def ask_engine(self, call):
        with self._connect(call) as engine:
            reply = http.client.HTTPResponse(engine)
            reply.begin()
            return reply.status, json.loads(reply.read())

    def go_away(self):
        """Acts like a stopped Docker engine: no socket, and every connection closed."""
        self.socket.unlink(missing_ok=True)
        for connection in [self._listener, *self._open.copy()]:
            hang_up(connection)

    def come_back(self):
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(str(self.socket))
        self._listener.listen(128)
        threading.Thread(target=self._accept, args=[self._listener], daemon=True).start()

    @contextlib.contextmanager
    def hanging(self):
        """Connections are accepted and stay open, but nothing moves."""
        self._flowing.clear()
        try:
            yield
        finally:
            self._flowing.set()

    def _accept(self, listener):
        with listener, contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=[listener.accept()[0]], daemon=True).start()

    def _serve(self, client):
        self._open.add(client)
        with client, client.makefile("rb") as reader, contextlib.suppress(OSError):
            if call := read_call(reader):
                self.calls.append(copy.copy(call))
                self._flowing.wait()
                if answer := self._answer(call):
                    write_answer(client, *answer)
                else:
                    self._relay(call, client, reader)
        self._open.discard(client)

    def _answer(self, call):
        for method, path, rule in self._rules:
            if method in (call.method, "*") and path.fullmatch(call.path) and (answer := rule(call)):
                return answer
        return (500, {"message": "tests never pull"}) if call.path == "/images/create" else None

    def _connect(self, call):
        engine = socket.socket(socket.AF_UNIX)
        engine.connect(self._engine)
        engine.sendall(call.encoded())
        return engine

    def _relay(self, call, client, reader):
        def pump(read, sink, change):
            with contextlib.suppress(OSError):
                while (piece := read(1 << 16)) and self._flowing.wait():
                    sink.sendall(change(piece))
            self._flowing.wait()
            hang_up(client)
            hang_up(engine)

        with self._connect(call) as engine:
            inward = threading.Thread(target=pump, args=[reader.read1, engine, self.tamper], daemon=True)
            inward.start()
            pump(engine.recv, client, bytes)
            inward.join()


def real_socket():
    host = os.environ.get("DOCKER_HOST") or docker("context", "inspect", "-f", "{{.Endpoints.docker.Host}}")
    return host.strip().removeprefix("unix://")


def hang_up(connection):
    if connection:
        with contextlib.suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)


def read_call(reader):
    line = re.match(r"(\w+) (?:/v([\d.]+))?([^? ]*)\??(\S*) ", reader.readline().decode())
    if not line:
        return None
    headers = http.client.parse_headers(reader)
    pieces = [reader.read(int(headers.get("Content-Length", 0)))]
    while headers.get("Transfer-Encoding") == "chunked":
        size = int(reader.readline() or b"0", 16)
        pieces.append(reader.read(size + 2)[:size])
        if not size:
            break
    return Call(*line.groups(), headers, b"".join(pieces))


def write_answer(client, status, document):
    client.sendall(f"HTTP/1.1 {status} Faked\r\nContent-Type: application/json\r\nConnection: close\r\n\r\n".encode())
    for line in [document] if isinstance(document, dict) else document:
        client.sendall(json.dumps(line).encode() + b"\r\n")
