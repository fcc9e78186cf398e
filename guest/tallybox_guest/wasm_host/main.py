"""Takes a worker's place below the supervisor, which treats this process as it does any worker.

The instance gets the scratch folders, the standard library, the job's output pipes, and this process's own two pipes
to the supervisor. It has no other way to ask for anything.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import json
import os
import resource
import select
import struct
import threading
import time

from ..shared import frames, host_calls
from . import disk, installation
from .instance import Instance

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

    from ..shared.messages import Start, Wasm

# Its own files, such as the folders that it has been given.
_OWN_DESCRIPTORS = 32
# The instance's compiled code uses this thread's stack, and so do the calls that it makes.
_THREAD_STACK_BYTES = 2 * installation.STACK_BYTES


class Pipes:
    """Answers the instance's calls."""

    def __init__(self, input_fd: int, reports: int, outputs: dict[int, int]) -> None:
        self._input, self._reports, self._outputs = input_fd, reports, outputs
        self.instance: Instance | None = None

    def answer(self, message: bytes) -> bytes:
        kind, payload = message[:1], message[1:]
        if kind == host_calls.READ:
            return os.read(self._input, min(int(payload), frames.PIECE_BYTES))
        if kind == host_calls.WRITE:
            # The first frame is `Ready`. What was printed before it is no job's.
            while self._outputs:
                os.dup2(*self._outputs.popitem())
            frames.write_all(self._reports, payload)
            return b""
        if kind == host_calls.AWAIT_INPUT:
            return b"1" * len(select.select([self._input], [], [], float(payload) if payload else None)[0])
        peak = self.instance.memory_bytes if self.instance else 0
        return struct.pack(host_calls.USAGE_FORMAT, time.monotonic(), time.process_time(), peak)


def main(start: Start, wasm: Wasm, input_fd: int, reports: int, stdout: int, stderr: int) -> NoReturn:
    os.setpgid(0, 0)
    _signal.set_wakeup_fd(-1)
    for number in (_signal.SIGINT, _signal.SIGURG):  # WASI has no signals, so the supervisor has to kill instead.
        _signal.signal(number, _signal.SIG_IGN)
    os.environ["TOKIO_WORKER_THREADS"] = "1"
    supervisor = os.getppid()
    pipes = Pipes(input_fd, reports, {stdout: 1, stderr: 2})
    threading.stack_size(_THREAD_STACK_BYTES)
    thread = threading.Thread(target=_run, args=(start, wasm, pipes))
    thread.start()
    while thread.is_alive() and os.getppid() == supervisor:
        thread.join(1)
    os._exit(1)


def _run(start: Start, wasm: Wasm, pipes: Pipes) -> NoReturn:
    guest = _compiled_guest(wasm)
    for limit, value in (
        (resource.RLIMIT_CORE, 0),
        (resource.RLIMIT_NOFILE, wasm["open_files"] + _OWN_DESCRIPTORS),
        (resource.RLIMIT_FSIZE, max(wasm["workspace_bytes"], wasm["tmp_bytes"])),
    ):
        resource.setrlimit(limit, (value, value))
    # An empty file stands in for /dev/null.
    workspace, tmp, devices = start["workspace"], start["tmp"], f"{start['tmp']}-devices"
    os.mkdir(devices)
    open(f"{devices}/null", "x").close()

    def room() -> int:
        return disk.room(([workspace], wasm["workspace_bytes"]), ([tmp, devices], wasm["tmp_bytes"]))

    pipes.instance = instance = Instance(wasm["folder"], wasm["memory_bytes"], pipes.answer, room)
    for path in host_calls.WORKSPACE_PATHS:
        instance.wasi.preopen_dir(workspace, path)
    instance.wasi.preopen_dir(tmp, "/tmp")
    instance.wasi.preopen_dir(devices, "/dev")
    instance.wasi.inherit_stdout()
    instance.wasi.stdin_file = guest
    # This process has only the variables that every sandbox is given.
    instance.wasi.env = list({**os.environ, "HOME": "/tmp/home", "TMPDIR": "/tmp", "PYTHONTZPATH": ""}.items())
    inside: Start = {**start, "workspace": "/workspace", "tmp": "/tmp", "remove_on_exit": None, "wasm": None}
    code = instance.run("-c", wasm["bootstrap"], json.dumps(inside))
    if code is None:
        os.abort()
    os._exit(code)


def _compiled_guest(wasm: Wasm) -> str:
    """The path of the guest's bytecode for this Python. The first instance makes it, before it has seen any job."""
    path = f"{wasm['guest']}.compiled"
    if not os.path.exists(path):
        instance = Instance(wasm["folder"], 1 << 30, lambda _: b"", lambda: 1 << 30)
        instance.wasi.stdin_file, instance.wasi.stdout_file = wasm["guest"], (partial := f"{path}.{os.getpid()}")
        if instance.run("-c", wasm["bootstrap"]) != 0:
            os._exit(1)
        os.rename(partial, path)
    return path
