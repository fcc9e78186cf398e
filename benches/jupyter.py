"""The peer for notebooks: jupyter-server with one IPython kernel, reached through its WebSocket.

The comparison favours it: it runs on the host with no sandbox, and keeps no record. It gets the same thread settings.
"""

import ast
import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import httpx

from .peers import VARIABLES
from .subject import SCRATCH
from .works import expect

START_SECONDS = 120


class Kernel:
    def __init__(self, channels: Any) -> None:
        self.channels, self.session = channels, uuid.uuid4().hex

    def run(self, code: str) -> Any:
        """The value of the cell's last expression, once the kernel has both replied and ended its output."""
        id = uuid.uuid4().hex
        header = {"msg_id": id, "msg_type": "execute_request", "session": self.session, "version": "5.3"}
        content = {"code": code, "silent": False, "store_history": False, "allow_stdin": False}
        request = {"channel": "shell", "header": header, "parent_header": {}, "metadata": {}, "content": content}
        self.channels.send(json.dumps(request))

        value, has_replied, is_idle = None, False, False
        while not (has_replied and is_idle):
            message = self._receive()
            if message["parent_header"].get("msg_id") != id:
                continue
            match message["msg_type"], message["content"]:
                case "execute_result", {"data": {"text/plain": text}}:
                    value = ast.literal_eval(text)
                case "execute_reply", reply:
                    expect(reply["status"] == "ok", reply)
                    has_replied = True
                case "status", {"execution_state": "idle"}:
                    is_idle = True
        return value

    def _receive(self) -> Any:
        # The server leaves Nagle's algorithm on, so a delayed acknowledgement would add 40 ms to each of its cells.
        self.channels.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        return json.loads(self.channels.recv())


def _wait_for_port(server: subprocess.Popen[bytes], folder: Path) -> int:
    """The server writes the port that it was given into a file, and starts to listen soon after."""
    announcement, deadline = folder / f"jpserver-{server.pid}.json", time.monotonic() + START_SECONDS
    while True:
        try:
            port = int(json.loads(announcement.read_text())["port"])
            socket.create_connection(("127.0.0.1", port), timeout=5).close()
        except (OSError, ValueError):
            expect(server.poll() is None and time.monotonic() < deadline, (folder / "log").read_text())
            time.sleep(0.1)
        else:
            return port


@contextmanager
def _server(token: str) -> Iterator[int]:
    """Yields its port. Its settings and state are in a folder of their own, so the user's have no effect."""
    options = ["--ip=127.0.0.1", "--port=0", "--no-browser", "--allow-root"]
    with tempfile.TemporaryDirectory(prefix="bench-", dir=SCRATCH) as folder, open(Path(folder, "log"), "w") as log:
        folders = dict.fromkeys(("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"), folder)
        env = os.environ | dict(variable.split("=", 1) for variable in VARIABLES) | folders | {"JUPYTER_TOKEN": token}
        command = [sys.executable, "-m", "jupyter_server", *options]
        server = subprocess.Popen(command, env=env, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            yield _wait_for_port(server, Path(folder))
        finally:
            server.terminate()
            try:
                server.wait(30)
            finally:
                server.kill()


@contextmanager
def kernel() -> Iterator[Kernel]:
    import websocket  # type: ignore[import-not-found, unused-ignore]

    token = secrets.token_hex()
    headers = {"Authorization": f"token {token}"}
    with _server(token) as port:
        kernels = f"127.0.0.1:{port}/api/kernels"
        started = httpx.post(f"http://{kernels}", headers=headers, timeout=START_SECONDS, trust_env=False)
        expect(started.is_success, started.text)
        channels = websocket.create_connection(
            f"ws://{kernels}/{started.json()['id']}/channels",
            header=headers,
            timeout=START_SECONDS,
            http_no_proxy=["127.0.0.1"],
            # The library would check every byte in Python.
            skip_utf8_validation=True,
        )
        with closing(channels):
            yield Kernel(channels)
