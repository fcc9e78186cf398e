"""The limits that hold for a notebook as a whole, during its requests and between them."""

from __future__ import annotations

import signal

from .. import census, polling
from ..host import MustExit
from ..processes import send_signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .request import Request
    from .sandbox import Sandbox

_BACKGROUND_INTERVAL_SECONDS = 0.1
# Even an interpreter that seems to be at rest may have a thread that `threading` does not know of.
_RESTING_INTERVAL_SECONDS = 1.0


class Limits:
    def __init__(self, sandbox: Sandbox, idle_cpu_seconds: float) -> None:
        self.due = 0.0
        self._sandbox = sandbox
        self._idle_cpu_seconds = idle_cpu_seconds
        # Taken at the first measurement after a request, so that a quick run of cells pays nothing for it.
        self._cpu_when_idle: float | None = None
        self._is_busy = False
        # The processes that have been killed for a limit, and have yet to give up what they hold.
        self._dying: set[int] = set()

    def attend(self, now: float, requests: list[Request]) -> None:
        """Raises `MustExit` when the background has used up its CPU time."""
        sandbox, rlimits = self._sandbox, self._sandbox.start["rlimits"]
        if self._is_busy != bool(requests):
            self._is_busy, self._cpu_when_idle = bool(requests), None
            self.due = min(self.due, now + (polling.INTERVAL_SECONDS if rlimits else _BACKGROUND_INTERVAL_SECONDS))
        if now < self.due:
            return
        if rlimits and polling.exceeded(rlimits):
            self._end_heaviest("process_limit", rlimits["processes"], requests)
            self._end_heaviest("out_of_memory", rlimits["memory_bytes"], requests)
        if requests:
            self.due = now + (polling.INTERVAL_SECONDS if rlimits else _RESTING_INTERVAL_SECONDS)
            return
        processes = census.take()
        cpu = sandbox.processes.cpu_seconds + sum(process.cpu_seconds for process in processes)
        if self._cpu_when_idle is None:
            self._cpu_when_idle = cpu
        elif cpu - self._cpu_when_idle > self._idle_cpu_seconds:
            raise MustExit
        has_background = len(processes) > 1 or sandbox.interpreter_has_threads
        self.due = now + (_BACKGROUND_INTERVAL_SECONDS if has_background else _RESTING_INTERVAL_SECONDS)

    def _end_heaviest(self, kind: str, limit: int, requests: list[Request]) -> None:
        """If over `limit`, kill the process group that uses the most. The interpreter counts as a group by itself."""
        sandbox, interpreter = self._sandbox, self._sandbox.interpreter.pid
        processes = census.take()
        self._dying.intersection_update(process.pid for process in processes)
        groups: dict[int | None, set[int]] = {}
        uses: dict[int, int] = {}
        for process in processes:
            # A child that has ended counts against the interpreter until that waits for it.
            is_interpreters = process.pid == interpreter or (process.has_ended and process.parent == interpreter)
            groups.setdefault(None if is_interpreters else process.group, set()).add(process.pid)
            uses[process.pid] = 0 if process.pid in self._dying else _use(kind, process)
        # What was over the limit a moment ago may have ended since, and nothing else must be killed in its place.
        if sum(uses.values()) <= limit:
            return
        group, pids = max(groups.items(), key=lambda item: sum(map(uses.__getitem__, item[1])))
        for request in requests:
            if request.worker and not pids.isdisjoint(census.family(request.worker.pid, processes)):
                request.end_for(kind)
        self._dying |= pids
        if group is None:
            sandbox.kill_interpreter()
        elif any(request.worker and request.worker.pid == group != interpreter for request in requests):
            sandbox.kill_family(group)
        else:  # The group's id need not be that of a process below the supervisor, so it is not signalled whole.
            for pid in pids:
                send_signal(pid, signal.SIGKILL)


def _use(kind: str, process: census.Process) -> int:
    if kind == "process_limit":
        return process.threads
    return polling.proportional_bytes(process.pid, process.resident_bytes)
