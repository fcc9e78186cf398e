"""Suspends a job while the application answers its tool calls, and says how much of that time its deadline gets back.

A process can arrange to be woken, for instance by a timer that sends SIGCONT. So the suspended ones are watched:
time in which one was awake is not given back, and it is suspended again.
"""

from __future__ import annotations

import signal
from time import monotonic

from ..shared import frames
from . import census, kernel
from .processes import send_signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection

    from .host import Outlet

_FIRST_LOOK_SECONDS = 0.02
_LOOK_SECONDS = 0.25


class ToolWait:
    """`commands` has the pids of a notebook's commands under way, which go on. No wait outlasts `most_seconds`."""

    def __init__(self, host: Outlet, worker: int, most_seconds: float, commands: Collection[int]) -> None:
        self._host = host
        self._worker = worker
        self._most_seconds = most_seconds
        self._commands = commands
        # The worker's calls have gone to the host, and it has not had all their answers.
        self.is_asking = False
        self.is_suspended = False
        self.look_at = 0.0
        # All the time that has been given back.
        self.seconds = 0.0
        self._began_at = self._looked_at = 0.0
        self._stopped: set[int] = set()
        self._cpu_seconds: dict[int, float] = {}
        # For each process that was seen stopped: how often it had been given the processor.
        self._switches: dict[int, bytes] = {}

    def begin(self, calls: bytes) -> None:
        self.is_asking = self.is_suspended = True
        self._began_at = self._looked_at = monotonic()
        self.look_at = self._began_at + _FIRST_LOOK_SECONDS
        processes = self._processes()
        self._cpu_seconds = {process.pid: process.cpu_seconds for process in processes}
        self._switches = {}
        self._stop(processes)
        self._host.send(frames.encode(frames.CALLS, calls))
        self._host.flush_soon()

    def counted_until(self, now: float) -> float:
        """The time to hold against the deadline: what has passed since the last look may yet be given back."""
        return self._looked_at if self.is_suspended else now

    def look(self) -> float:
        """Returns the seconds by which the deadline moves."""
        processes, now = self._processes(), monotonic()
        elapsed, self._looked_at, self.look_at = now - self._looked_at, now, now + _LOOK_SECONDS
        used = sum(max(0, it.cpu_seconds - self._cpu_seconds.get(it.pid, 0)) for it in processes)
        switches = {it.pid: _switches(it.pid) for it in processes if it.is_stopped}
        if any(switches.get(it.pid) != self._switches[it.pid] for it in processes if it.pid in self._switches):
            used = elapsed
        self._cpu_seconds, self._switches = {it.pid: it.cpu_seconds for it in processes}, switches
        self._stop(processes)
        given_back = 0 if now - self._began_at > self._most_seconds else max(0, elapsed - used)
        self.seconds += given_back
        return given_back

    def resume(self) -> float:
        """Returns the same as `look`."""
        if not self.is_suspended:
            return 0
        given_back, self.is_suspended = self.look(), False
        while self._stopped:
            send_signal(self._stopped.pop(), signal.SIGCONT)
        return given_back

    def _processes(self) -> list[census.Process]:
        processes = census.take()
        spared = {pid for leader in self._commands for pid in census.family(leader, processes)}
        return [process for process in processes if process.pid not in spared and not process.has_ended]

    def _stop(self, processes: list[census.Process]) -> None:
        # Without /proc, only the worker's group can be found.
        for pid in [it.pid for it in processes if not it.is_stopped] if processes else [-self._worker]:
            self._stopped.add(pid)
            send_signal(pid, signal.SIGSTOP)


def _switches(pid: int) -> bytes:
    return b"".join(line for line in kernel.read(f"{pid}/status").splitlines() if b"ctxt_switches" in line)
