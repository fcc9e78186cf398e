"""What a notebook's requests share: the interpreter, the workspace and the processes left in the background."""

from __future__ import annotations

import os
import signal

from ...shared import frames
from .. import census, fork
from ..processes import send_signal
from .drain import Drain
from .files import Files

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ...shared.messages import Start
    from ..cgroup import Counters
    from ..processes import ProcessTree


class Sandbox:
    """`private` are the supervisor's descriptors, which no worker may inherit."""

    def __init__(
        self,
        start: Start,
        processes: ProcessTree,
        counters: Counters,
        interpreter: fork.WorkerProcess,
        private: list[int],
    ) -> None:
        self.start = start
        self.processes = processes
        self.counters = counters
        self.interpreter = interpreter
        self.files = Files("." if processes.is_init else start["workspace"])
        self.drain = Drain()
        # The processes, other than the interpreter, that were running when the last request ended.
        self.background: set[int] = set()
        self.interpreter_has_threads = False
        # An HTTP client that a cell has made remembers the proxy's port, so later cells ask for the same one.
        self.proxy_port = 0
        # The workers of the commands under way.
        self.commands: set[int] = set()
        self._private = private + interpreter.fds
        self._was_killed = False

        processes.watch(interpreter.pid)
        for fd in (interpreter.stdout, interpreter.stderr):
            self.drain.add(fd, close=False)
        try:
            os.write(interpreter.input, frames.encode_json(frames.OPEN, {"command": False}))
        except BrokenPipeError:
            self.kill_interpreter()

    @property
    def has_interpreter(self) -> bool:
        return not self._was_killed and self.interpreter.pid not in self.processes.ended

    def kill_interpreter(self) -> None:
        """The notebook cannot go on after this, though the commands under way may finish."""
        if self.has_interpreter:
            self.kill_family(self.interpreter.pid)
        self._was_killed = True

    def kill_family(self, leader: int) -> None:
        members = census.family(leader, census.take())
        send_signal(-leader, signal.SIGKILL)
        for pid in members - self.processes.ended.keys():
            send_signal(pid, signal.SIGKILL)

    def fork_for_command(self) -> fork.WorkerProcess:
        worker = fork.for_command(self.start, self._private)
        self.processes.watch(worker.pid)
        self.commands.add(worker.pid)
        return worker

    def note_background(self) -> bool:
        """Whether anything runs besides the interpreter's main thread and the commands under way."""
        others = census.take(without=self.interpreter.pid)
        self.background = {process.pid for process in others if not process.has_ended}
        for leader in self.commands:
            self.background -= census.family(leader, others)
        return bool(self.background) or self.interpreter_has_threads
