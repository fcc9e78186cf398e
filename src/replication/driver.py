"""The host side of the sandbox protocol in Python: runs a job or a notebook through the guest with no service.

The guest runs as a plain child process, in temporary folders and with a cleared environment. That is not a sandbox:
the code can do whatever the user who runs it can. Standard library only.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import select
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

START, LOAD, RUN, STOP, PART_BEGIN, PART_DATA, PART_END, READY = range(1, 9)
STDOUT, STDERR, PROGRESS, EXIT, NET_OPEN, NET_OPENED, NET_DATA, NET_CLOSE, BEGAN = range(9, 18)
OPEN, TAGGED, CELL, COMPILED, CALLS, ANSWER, ANSWERED = range(18, 25)

PIECE_BYTES = 256 << 10
# How long the guest may stay silent beyond a job's deadline. Importing the libraries takes most of it.
SILENCE_SECONDS = 120

_Guest = TypeVar("_Guest", bound="Guest")


class GuestLost(Exception):
    """The guest ended, or fell silent, before it reported the job's outcome."""


@dataclass
class Outcome:
    """`parts` holds every part of the result manifest. The rest are the payloads of the frames of those names."""

    parts: dict[str, bytes] = field(default_factory=dict)
    exit: dict[str, Any] = field(default_factory=dict)
    ready: dict[str, Any] = field(default_factory=dict)
    progress: list[dict[str, Any]] = field(default_factory=list)


def manifest(kind: str, hashes: Mapping[str, str]) -> bytes:
    """The `data` or `result` manifest of the parts with these SHA-256 hashes."""
    lines = [f"{hashes[name]}  {name}\n" for name in sorted(hashes, key=str.encode)]
    return "".join([f"# tallybox {kind} manifest 1\n", *lines]).encode()


def run_job(
    guest_dir: Path,
    inputs: Mapping[str, Path | bytes],
    request: dict[str, Any],
    preload: list[str],
    python: str = sys.executable,
) -> Outcome:
    """Run one job. `inputs` are the parts of the data manifest, and `request` is the payload of `Run`."""
    with Guest(guest_dir, python, preload=preload, rlimits=_rlimits(request["limits"])) as guest:
        guest.submit(inputs, request)
        return guest.outcome()


def open_notebook(
    guest_dir: Path, limits: Mapping[str, int], preload: list[str], python: str = sys.executable
) -> Notebook:
    """Start a guest for a notebook, under the memory and process limits of `limits`. Use it in a `with` block."""
    return Notebook(guest_dir, python, preload=preload, rlimits=_rlimits(limits))


@functools.cache
def bundle_of(guest_dir: Path) -> bytes:
    """The guest's modules, as the bootstrap reads them."""
    modules = sorted(set(guest_dir.rglob("*.py")) - {guest_dir / "bootstrap.py"})
    sources = {path.relative_to(guest_dir).as_posix(): path.read_text(encoding="utf-8") for path in modules}
    return json.dumps(sources).encode()


def _rlimits(limits: Mapping[str, int]) -> dict[str, int]:
    return {
        "memory_bytes": limits["memory_bytes"],
        "processes": limits["processes"],
        "open_files": 1024,
        "has_cgroup": False,
        "file_bytes": 4 * limits["memory_bytes"],
    }


class Guest:
    """A running guest. `start` overrides fields of `Start`, and `wrapper` is a command to run Python under."""

    def __init__(
        self, guest_dir: Path, python: str = sys.executable, wrapper: Sequence[str] = (), **start: Any
    ) -> None:
        self.scratch = Path(tempfile.mkdtemp(prefix="tallybox-")).resolve()
        self._received = bytearray()
        self._wait_seconds: float = SILENCE_SECONDS
        settings = (guest_dir / "environment.env").read_text(encoding="utf-8").split()
        self.process = subprocess.Popen(
            [*wrapper, python, "-s", "-c", (guest_dir / "bootstrap.py").read_text(encoding="utf-8")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            cwd="/",
            env={"PATH": os.defpath, **dict(line.split("=", 1) for line in settings)},
            start_new_session=True,
        )
        assert self.process.stdin and self.process.stdout
        self._input, self._output = self.process.stdin, self.process.stdout
        os.set_blocking(self._input.fileno(), False)

        bundle = bundle_of(guest_dir)
        defaults = {
            "idle_seconds": SILENCE_SECONDS,
            "preload": [],
            "reuse": False,
            "compile": False,
            "workspace": str(self.scratch / "workspace"),
            "tmp": str(self.scratch / "tmp"),
            "rlimits": None,
            "remove_on_exit": str(self.scratch),
        }
        try:
            self._write(len(bundle).to_bytes(4, "big") + bundle)
            self.send(START, json.dumps(defaults | start).encode())
        except GuestLost:
            self.close()
            raise

    def __enter__(self: _Guest) -> _Guest:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the stream, upon which the guest ends its processes and removes its folders."""
        self._input.close()
        self._output.close()
        try:
            self.process.wait(timeout=30)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        with contextlib.suppress(OSError):
            self.scratch.rmdir()

    def send(self, kind: int, payload: bytes = b"") -> None:
        self._write(bytes([kind]) + len(payload).to_bytes(4, "big") + payload)

    def send_part(self, name: str, content: Path | bytes) -> None:
        self.send(PART_BEGIN, name.encode())
        if isinstance(content, bytes):
            for start in range(0, len(content), PIECE_BYTES):
                self.send(PART_DATA, content[start : start + PIECE_BYTES])
        else:
            with content.open("rb") as file:
                while piece := file.read(PIECE_BYTES):
                    self.send(PART_DATA, piece)
        self.send(PART_END)

    def submit(self, inputs: Mapping[str, Path | bytes], request: dict[str, Any]) -> None:
        self.load(inputs, request["limits"]["memory_bytes"], request.get("withheld", ()))
        self.run(inputs, request)

    def load(self, inputs: Mapping[str, Path | bytes], memory_bytes: int, withheld: Sequence[str] = ()) -> None:
        """Send the rows of the job's turn, apart from those in the folders `withheld`, and then `Load`."""
        for name in sorted(filter(_holds_rows, inputs)):
            folder, _, file_name = name.rpartition("/")
            if not (folder in withheld and file_name.startswith("rows.")):
                self.send_part(name, inputs[name])
        self.send(LOAD, json.dumps({"memory_bytes": memory_bytes}).encode())

    def run(self, inputs: Mapping[str, Path | bytes], request: dict[str, Any]) -> None:
        """Send the inputs that `load` does not, and then `Run`."""
        for name in sorted(name for name in inputs if not _holds_rows(name)):
            self.send_part(name, inputs[name])
        self.send(RUN, json.dumps(request).encode())
        self._wait_seconds = request["timeout_seconds"] + SILENCE_SECONDS

    def receive(self) -> tuple[int, bytes]:
        """Wait for the next frame."""
        deadline = time.monotonic() + self._wait_seconds
        received = self._received
        while len(received) < (end := 5 + int.from_bytes(received[1:5], "big")):
            self._exchange(b"", deadline)
        frame = received[0], bytes(received[5:end])
        del received[:end]
        return frame

    def outcome(self) -> Outcome:
        """Gather the frames up to `Exit`. No connection is ever made: each one that the job asks for is refused."""
        outcome = Outcome()
        streams = {STDOUT: bytearray(), STDERR: bytearray()}
        name, content = "", bytearray()
        while not outcome.exit:
            kind, payload = self.receive()
            if kind in streams:
                streams[kind] += payload
            elif kind == PART_BEGIN:
                name, content = payload.decode(), bytearray()
            elif kind == PART_DATA:
                content += payload
            elif kind == PART_END:
                outcome.parts[name] = bytes(content)
            elif kind == READY:
                outcome.ready = json.loads(payload)
            elif kind == PROGRESS:
                outcome.progress.append(json.loads(payload))
            elif kind == NET_OPEN:
                refusal = {"id": json.loads(payload)["id"], "error": "this run has no network", "blocked": True}
                self.send(NET_OPENED, json.dumps(refusal).encode())
            elif kind == EXIT:
                outcome.exit = json.loads(payload)
        outcome.parts["stdout"] = bytes(streams[STDOUT])
        outcome.parts["stderr"] = bytes(streams[STDERR])
        outcome.parts["outcome.txt"] = _outcome_text(outcome.exit)
        return outcome

    def _write(self, content: bytes) -> None:
        deadline = time.monotonic() + self._wait_seconds
        while content:
            content = content[self._exchange(content, deadline) :]

    def _exchange(self, content: bytes, deadline: float) -> int:
        """Read what has arrived and write what fits, so that neither side can block the other."""
        wait = max(0.0, deadline - time.monotonic())
        readable, writable, _ = select.select([self._output], [self._input] if content else [], [], wait)
        if readable:
            piece = self._output.read(1 << 16)
            if not piece:
                raise GuestLost("the guest ended without reporting an outcome")
            self._received += piece
        elif not writable:
            raise GuestLost(f"the guest did not answer within {self._wait_seconds:g} seconds")
        try:
            return (self._input.write(content) or 0) if writable else 0
        except BrokenPipeError:
            raise GuestLost("the guest ended before it had read its input") from None


class Notebook(Guest):
    """A guest whose cells share variables and files. The methods of `Guest` concern the request `request_id`."""

    def __init__(
        self,
        guest_dir: Path,
        python: str = sys.executable,
        wrapper: Sequence[str] = (),
        idle_seconds: float = 3600,
        idle_cpu_seconds: float = 3600,
        **start: Any,
    ) -> None:
        self.request_id = 0
        # The frames that have arrived for each request that is under way.
        self._frames: dict[int, deque[tuple[int, bytes]]] = {}
        self._last_id = 0
        self._ready: dict[str, Any] = {}
        super().__init__(guest_dir, python, wrapper, **start)
        self.send(OPEN, json.dumps({"idle_seconds": idle_seconds, "idle_cpu_seconds": idle_cpu_seconds}).encode())

    def run_cell(
        self, inputs: Mapping[str, Path | bytes], request: dict[str, Any], remove: Sequence[str] = ()
    ) -> Outcome:
        """Delete the workspace's files `remove`, then run a cell, which is a command if its `call.json` says so.

        The notebook can take another cell only if the outcome's `exit["reusable"]` is true.
        """
        return self.outcome_of(self.begin_cell(inputs, request, remove))

    def begin_cell(
        self, inputs: Mapping[str, Path | bytes], request: dict[str, Any], remove: Sequence[str] = ()
    ) -> int:
        """Send a cell without waiting for it, and return its request's id."""
        call = inputs.get("call.json", b"{}")
        is_command = bool(json.loads(call if isinstance(call, bytes) else call.read_bytes()).get("command"))
        self.request_id = self._last_id = self._last_id + 1
        self._frames[self.request_id] = deque()
        self.send(CELL, json.dumps({"command": is_command, "remove": list(remove), "in_place": True}).encode())
        self.submit(inputs, request)
        return self.request_id

    def outcome_of(self, request_id: int) -> Outcome:
        self.request_id = request_id
        outcome = self.outcome()
        outcome.ready = self._ready
        del self._frames[request_id]
        return outcome

    def send(self, kind: int, payload: bytes = b"") -> None:
        if kind in (START, OPEN):
            super().send(kind, payload)
        else:
            super().send(TAGGED, self.request_id.to_bytes(4, "big") + bytes([kind]) + payload)

    def receive(self) -> tuple[int, bytes]:
        while not self._frames[self.request_id]:
            kind, payload = super().receive()
            if kind == READY:
                self._ready = json.loads(payload)
            elif (request_id := int.from_bytes(payload[:4], "big")) in self._frames:
                self._frames[request_id].append((payload[4], payload[5:]))
        return self._frames[self.request_id].popleft()


def _holds_rows(name: str) -> bool:
    return name in ("data.json", "data.ref") or name.startswith("results/")


def _outcome_text(exit_frame: Mapping[str, Any]) -> bytes:
    values = exit_frame if exit_frame["kind"] else {"exit_code": exit_frame["exit_code"]}
    fields = ("exit_code", "kind", "type", "line", "message")
    return "".join(f"{name}={'' if values.get(name) is None else values[name]}\n" for name in fields).encode()
