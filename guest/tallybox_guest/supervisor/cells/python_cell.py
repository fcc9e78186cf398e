"""A request that runs in the notebook's interpreter, which outlives it unless it has to be killed."""

from __future__ import annotations

import signal
from time import monotonic

from ...shared import frames
from .. import census, outcome
from ..processes import send_signal
from . import drain
from .request import Request

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ...shared.messages import Cell, CellSetting, Ending, JobUsage, Run
    from ..fork import WorkerProcess
    from ..proxy import Proxy
    from .cell_relay import CellRelay
    from .reply import Reply
    from .sandbox import Sandbox


class PythonCell(Request):
    def __init__(self, sandbox: Sandbox, reply: Reply, cell: Cell) -> None:
        super().__init__(sandbox, reply, cell)
        # The processes that an interrupt leaves alone: those of earlier cells, and those that have had theirs.
        self._spared = set(sandbox.background)

    def _needs_worker(self, run: Run) -> bool:
        for fd in (self._sandbox.interpreter.stdout, self._sandbox.interpreter.stderr):
            self._sandbox.drain.take_back(fd)
            drain.empty(fd)  # What was printed between two cells belongs to neither.
        return True

    def _find_worker(self) -> WorkerProcess:
        return self._sandbox.interpreter

    def _open_proxy(self) -> Proxy:
        from ..proxy import Proxy

        proxy = Proxy(self._reply, self._blocked_hosts, self._sandbox.proxy_port)
        self._sandbox.proxy_port = proxy.port
        return proxy

    def _setting(self) -> CellSetting:
        return {**super()._setting(), "names": self._sandbox.files.news_for_interpreter()}

    def write_to_worker(self, _events: int = 0) -> None:
        # Half a frame must never be left in the pipe, and a write this small is made whole or not at all.
        if not self._to_worker and (frame := frames.take(self._blocked_hosts)):
            self._to_worker += frames.encode(*frame)
            super().write_to_worker()
            self.write_to_worker()
        else:
            super().write_to_worker()

    def _interrupt(self, worker: WorkerProcess) -> None:
        # Native libraries listen for SIGINT, but `os.system` ignores it, and so may the code.
        for number in (signal.SIGURG, signal.SIGINT):
            send_signal(worker.pid, number)
        for pid in census.family(worker.pid, census.take()) - self._spared - {worker.pid}:
            self._spared.add(pid)
            send_signal(pid, signal.SIGINT)

    def _kill(self, worker: WorkerProcess) -> None:
        self._sandbox.kill_interpreter()

    def _settle(self, worker: WorkerProcess, relay: CellRelay) -> tuple[Ending | None, JobUsage]:
        sandbox, report = self._sandbox, relay.report
        sandbox.interpreter_has_threads = relay.has_threads
        sandbox.files.may_be_mapped |= relay.may_map_files
        if relay.lineage is None:  # The interpreter died, or says that it cannot go on.
            sandbox.kill_interpreter()
        before = relay.started["usage"] if relay.started else None
        if report:
            after = report["usage"]
        else:
            cpu, peak = sandbox.processes.ended.get(worker.pid, (0, 0.0, 0))[1:]
            after = {"time": monotonic(), "cpu": cpu, "peak_rss_bytes": peak}
        return report["ending"] if report else None, outcome.usage_between(before, after, self.waited_seconds)

    def _release(self, worker: WorkerProcess) -> None:
        for fd in (worker.stdout, worker.stderr):
            self._sandbox.drain.add(fd, close=False)
