"""The limits that hold for a notebook as a whole, during its requests and between them."""

from __future__ import annotations

import signal

from .. import polling
from ..host import MustExit
from ..processes import send_signal
from . import census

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

    def attend(self, now: float, requests: list[Request]) -> None:
        """Raises `MustExit` when the background has used up its CPU time."""
        sandbox, rlimits = self._sandbox, self._sandbox.start["rlimits"]
        if self._is_busy != bool(requests):
            self._is_busy, self._cpu_when_idle = bool(requests), None
            self.due = min(self.due, now + (polling.INTERVAL_SECONDS if rlimits else _BACKGROUND_INTERVAL_SECONDS))
        if now < self.due:
            return
        if rlimits and (kind := polling.exceeded(rlimits)):
            self._end_heaviest(kind, requests)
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

    def _end_heaviest(self, kind: str, requests: list[Request]) -> None:
        """Kill the process group that uses the most. The interpreter counts apart from the processes it started."""
        sandbox, interpreter = self._sandbox, self._sandbox.interpreter.pid
        processes = census.take()
        groups: dict[int | None, list[census.Process]] = {}
        for process in processes:
            groups.setdefault(None if process.pid == interpreter else process.group, []).append(process)

        def weight(group: list[census.Process]) -> int:
            if kind == "process_limit":
                return sum(process.threads for process in group)
            return sum(polling.proportional_bytes(process.pid, process.resident_bytes) for process in group)

        heaviest = max(groups.values(), key=weight, default=[])
        pids = {process.pid for process in heaviest}
        for request in requests:
            if request.worker and not pids.isdisjoint(census.family(request.worker.pid, processes)):
                request.end_for(kind)
        # Processes that have ended count until their parent waits for them, and cannot be killed again.
        if interpreter in pids or (heaviest and all(it.has_ended and it.parent == interpreter for it in heaviest)):
            sandbox.kill_interpreter()
        elif heaviest and heaviest[0].group != interpreter:
            sandbox.kill_family(heaviest[0].group)
        else:
            for pid in pids:
                send_signal(pid, signal.SIGKILL)
