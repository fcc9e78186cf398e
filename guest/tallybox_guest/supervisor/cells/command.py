"""A request that runs a shell command. A worker of its own loads its inputs and then becomes the shell."""

from __future__ import annotations

import os
import signal
from time import monotonic

from ...shared import frames
from .. import census, outcome
from ..processes import send_signal
from .request import Request

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ...shared.messages import Cell, Ending, JobUsage, Run, Usage
    from ..fork import WorkerProcess
    from ..proxy import Proxy
    from .cell_relay import CellRelay
    from .reply import Reply
    from .sandbox import Sandbox


class Command(Request):
    def __init__(self, sandbox: Sandbox, reply: Reply, cell: Cell) -> None:
        super().__init__(sandbox, reply, cell)
        self._to_worker += frames.encode_json(frames.OPEN, {"command": True})
        self._interrupted: set[int] = set()
        self._is_asking = False

    def _attend_to_calls(self, run: Run, worker: WorkerProcess, relay: CellRelay) -> None:
        """A command calls only for its standard input. It goes on meanwhile, and so does its clock."""
        if relay.calls and "wait_seconds" in run and not self._is_asking and not self._ending_for:
            self._reply.send(frames.encode(frames.CALLS, relay.calls))
            self._is_asking, relay.calls = True, None

    def accept_answer(self, kind: int, payload: bytes | bytearray) -> None:
        if self._is_asking:
            self._to_worker += frames.encode(kind, payload)
            self._is_asking = kind == frames.ANSWER

    def _needs_worker(self, run: Run) -> bool:
        return bool(run["code"])

    def _find_worker(self) -> WorkerProcess:
        return self._sandbox.fork_for_command()

    def _open_proxy(self) -> Proxy:
        from ..proxy import Proxy

        return Proxy(self._reply, self._blocked_hosts)

    def _interrupt(self, worker: WorkerProcess) -> None:
        members = census.family(worker.pid, census.take())
        for pid in members - self._interrupted:
            send_signal(pid, signal.SIGINT)
        self._interrupted |= members

    def _kill(self, worker: WorkerProcess) -> None:
        # Once the shell has gone, a child that left its group can no longer be traced to it.
        left = self._interrupted and self._interrupted.intersection(process.pid for process in census.take())
        self._sandbox.kill_family(worker.pid)
        for pid in left:
            send_signal(pid, signal.SIGKILL)

    def _settle(self, worker: WorkerProcess, relay: CellRelay) -> tuple[Ending | None, JobUsage]:
        status, cpu, peak = self._sandbox.processes.ended.get(worker.pid, (None, 0.0, 0))
        if self._ending_for or status is None:
            self._kill(worker)
        after: Usage = {"time": monotonic(), "cpu": cpu, "peak_rss_bytes": peak}
        usage = outcome.usage_between(relay.started["usage"] if relay.started else None, after)
        if relay.report:  # The worker never became the shell.
            return relay.report["ending"], usage
        if status is None or not relay.started:
            return None, usage
        ending = outcome.of_command(status)
        if ending["kind"] and self._blocked_hosts:
            hosts = [name.decode() for _, name in iter(lambda: frames.take(self._blocked_hosts), None)]
            ending["hint"] = f"Network access to {', '.join(hosts)} was blocked."
        return ending, usage

    def _release(self, worker: WorkerProcess) -> None:
        self._sandbox.processes.forget(worker.pid)
        os.close(worker.input)
        os.close(worker.reports)
        for fd in (worker.stdout, worker.stderr):
            self._sandbox.drain.add(fd, close=True)
