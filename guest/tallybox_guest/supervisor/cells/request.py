"""One request of a notebook, from `Cell` to `Exit`. `PythonCell` and `Command` say how each kind runs and ends.

The supervisor stages the request's files itself, since the interpreter may be busy. Other inputs go to the worker
unread. `Exit` is only ever sent in answer to `Run`.
"""

from __future__ import annotations

import json
import os
import time
from select import POLLIN, POLLOUT
from time import monotonic

from ...shared import endings, frames
from .. import outcome
from ..host import NEVER
from ..streams import Capture
from .cell_relay import CellRelay
from .files import DATA_FILE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ...shared.messages import Cell, CellSetting, Ending, JobUsage, NotebookExit, Run
    from ..fork import WorkerProcess
    from ..host import Watches
    from ..proxy import Proxy
    from ..tool_wait import ToolWait
    from .reply import Reply
    from .sandbox import Sandbox

# How long an interrupted request has to end before it is killed.
GRACE_SECONDS = 1.5
_INTERRUPT_EVERY_SECONDS = 0.05
_TO_WORKER_BYTES = 1 << 20
_FILES = b"files/"
# As the payload of `Answered`: the worker is to discard the answers.
_CUT_SHORT = b"cut short"


class Request:
    def __init__(self, sandbox: Sandbox, reply: Reply, cell: Cell) -> None:
        self.run: Run | None = None
        self.deadline = NEVER
        self.worker: WorkerProcess | None = None
        self.proxy: Proxy | None = None
        self._sandbox = sandbox
        self._reply = reply
        self._in_place = cell["in_place"]
        self._began_ns = time.time_ns()
        self._relay: CellRelay | None = None
        self._tool_wait: ToolWait | None = None
        self._captures: list[Capture] = []
        self._to_worker = bytearray()
        self._blocked_hosts = bytearray()
        self._counts_before: dict[str, int] = {}
        # The ending of a request that could not be given to a worker.
        self._failure: Ending | None = None
        # The kind of failure for which the supervisor is ending the request.
        self._ending_for: str | None = None
        self._interrupt_at = NEVER
        self._kill_at = NEVER
        self._was_killed = False
        self._found_own_data_file = False
        try:
            for name in cell["remove"]:
                sandbox.files.remove(name)
        except OSError as error:
            self._fail_to_stage(error)

    def _find_worker(self) -> WorkerProcess:
        raise NotImplementedError

    def _open_proxy(self) -> Proxy:
        raise NotImplementedError

    def _setting(self) -> CellSetting:
        proxy = self.proxy.environment if self.proxy else {}
        self._found_own_data_file = self._sandbox.files.has_own_data_file
        return {"proxy": proxy, "has_own_data_file": self._found_own_data_file, "names": None}

    def _interrupt(self, worker: WorkerProcess) -> None:
        """Called again and again until the request ends or its grace is over."""
        raise NotImplementedError

    def _kill(self, worker: WorkerProcess) -> None:
        raise NotImplementedError

    def _settle(self, worker: WorkerProcess, relay: CellRelay) -> tuple[Ending | None, JobUsage]:
        """Once the relay has finished: the worker's own account of the ending, if it has one, and what it used."""
        raise NotImplementedError

    def _release(self, worker: WorkerProcess) -> None:
        raise NotImplementedError

    @property
    def is_over(self) -> bool:
        if self.run is None:
            return False
        if self._failure or self._was_killed or not (self.worker and self._relay):
            return True
        return bool(self._relay.report) or self.worker.pid in self._sandbox.processes.ended

    @property
    def may_use_data_file(self) -> bool:
        """Whether the worker has written the rows to data.json, or may be about to."""
        started = self._relay and self._relay.started
        return DATA_FILE in started["fingerprints"] if started else self.run is not None

    @property
    def waited_seconds(self) -> float:
        return self._tool_wait.seconds if self._tool_wait else 0

    def has_room_for_input(self) -> bool:
        if len(self._to_worker) >= _TO_WORKER_BYTES:
            self._attach()
            self.write_to_worker()
        return len(self._to_worker) < _TO_WORKER_BYTES

    def accept_input(self, kind: int, payload: bytearray) -> None:
        if self.run is not None:
            raise frames.ProtocolError("the host sent an input after Run")
        try:
            if not self._failure and not self._stage(kind, payload) and kind != frames.RUN:
                self._to_worker += frames.encode_header(kind, len(payload))
                self._to_worker += payload
        except OSError as error:
            self._fail_to_stage(error)
        if kind == frames.RUN:
            self._begin(payload)

    def accept_answer(self, kind: int, payload: bytes | bytearray) -> None:
        if (wait := self._tool_wait) and wait.is_asking:
            self.deadline += wait.resume()
            self._to_worker += frames.encode(kind, payload)
            wait.is_asking = kind == frames.ANSWER

    def _attend_to_calls(self, run: Run, worker: WorkerProcess, relay: CellRelay) -> None:
        wait, calls, relay.calls = self._tool_wait, relay.calls, None
        if wait and wait.is_suspended:
            self.deadline += wait.look() if monotonic() >= wait.look_at else 0
        elif calls and self._ending_for:
            self._to_worker += frames.encode(frames.ANSWERED, _CUT_SHORT)
        elif calls and "wait_seconds" in run and not (wait and wait.is_asking):
            from ..tool_wait import ToolWait

            self._tool_wait = wait or ToolWait(self._reply, worker.pid, run["wait_seconds"], self._sandbox.commands)
            self._tool_wait.begin(calls)

    def _stage(self, kind: int, payload: bytearray) -> bool:
        """Returns whether the frame was part of a file."""
        files = self._sandbox.files
        if files.is_staging and kind == frames.PART_DATA:
            files.stage(payload)
        elif files.is_staging and kind == frames.PART_END:
            files.end_staging()
        else:
            files.discard_staging()
            if kind != frames.PART_BEGIN or not payload.startswith(_FILES):
                return False
            files.begin_staging(payload[len(_FILES) :].decode(), in_place=self._in_place)
        return True

    def _fail_to_stage(self, error: OSError) -> None:
        """The workspace is no longer what the host takes it for, so the notebook ends with this request."""
        self._failure = endings.loading_failure(error)
        self._to_worker.clear()
        self._sandbox.kill_interpreter()
        try:  # noqa: SIM105 (contextlib is slow to import)
            self._sandbox.files.discard_staging()
        except OSError:
            pass

    def _attach(self) -> None:
        if self.worker is None and not self._failure:
            try:
                self.worker = self._find_worker()
                self._relay = CellRelay(self.worker.reports, self._reply)
            except OSError as error:
                is_limit = isinstance(error, BlockingIOError)
                self._failure = endings.new(endings.KILLED, "process_limit") if is_limit else None
                self._failure = self._failure or endings.loading_failure(error)
                self._to_worker.clear()

    def _needs_worker(self, run: Run) -> bool:
        return True

    def _begin(self, payload: bytearray) -> None:
        run: Run = json.loads(payload.decode())
        self.run = run
        self.deadline = monotonic() + run["timeout_seconds"]
        self._counts_before = self._sandbox.counters.counts()
        self._reply.send(frames.encode(frames.BEGAN))
        if self._needs_worker(run):
            self._attach()
        if self._failure or not (self.worker and self._relay):
            return
        self._relay.set_limits(run["limits"], run["timeout_seconds"])
        self._captures = [
            Capture("stdout", frames.STDOUT, self.worker.stdout, self._reply),
            Capture("stderr", frames.STDERR, self.worker.stderr, self._reply),
        ]
        for capture in self._captures:
            capture.set_limits(run["limits"])
        if run["network"]:
            self.proxy = self._open_proxy()
        self._to_worker += frames.encode_json(frames.CELL, self._setting()) + frames.encode(frames.RUN, payload)
        self.write_to_worker()

    def write_to_worker(self, _events: int = 0) -> None:
        try:
            if self._to_worker and self.worker:
                del self._to_worker[: os.write(self.worker.input, self._to_worker)]
        except BlockingIOError:
            pass
        except BrokenPipeError:
            self._to_worker.clear()

    def watch(self, watches: Watches, now: float) -> float:
        """Add what this request waits for to `watches`, and return the time by which it must be attended to."""
        relay = self._relay
        if not (self.worker and relay):
            return NEVER
        until = min(self._interrupt_at, self._kill_at) if self._ending_for else self.deadline
        if self._tool_wait and self._tool_wait.is_suspended:
            until = self._tool_wait.look_at
        if self._to_worker:
            watches[self.worker.input] = (POLLOUT, self.write_to_worker)
        if self._captures and not self._reply.congested:
            until = min(until, relay.progress_due)
            if relay.open:
                watches[relay.fd] = (POLLIN, relay.on_readable)
            # stdout and stderr pause together, or one stream would overtake what was printed to the other before it.
            paused_until = max(capture.paused_until for capture in self._captures)
            if paused_until > now:
                until = min(until, paused_until)
            else:
                watches.update((each.fd, (POLLIN, each.on_readable)) for each in self._captures if each.open)
        if self.proxy:
            watches.update(self.proxy.watches())
        return until

    def end_for(self, kind: str) -> None:
        """Interrupt the request, which will then fail with `kind`."""
        if self.run is not None and not self.is_over and not self._ending_for:
            self._ending_for = kind
            self._interrupt_at = monotonic()
            self._kill_at = self._interrupt_at + GRACE_SECONDS
            # The worker cannot be interrupted while it waits for answers, or it could leave half of one in its pipe.
            self.accept_answer(frames.ANSWERED, _CUT_SHORT)

    def attend(self, now: float) -> None:
        relay = self._relay
        if self.is_over or not (self.run and self.worker and relay):
            return
        if now >= relay.progress_due and not self._reply.congested:
            relay.send_progress()
        for capture in self._captures:
            if capture.reached_kill_limit:
                self.end_for("output_limit")
                self._sandbox.drain.add(capture.fd, close=False)
        self._attend_to_calls(self.run, self.worker, relay)
        if (self._tool_wait.counted_until(now) if self._tool_wait else now) >= self.deadline:
            self.end_for("timeout")
        if now >= self._kill_at or relay.is_corrupt:
            self._ending_for = self._ending_for or "crash"
            self._was_killed = True
            self._kill(self.worker)
        elif now >= self._interrupt_at:
            self._interrupt_at = now + _INTERRUPT_EVERY_SECONDS
            if relay.started:  # Before that, the worker would take the signal for a late one of the last request.
                self._interrupt(self.worker)

    def note_data_file(self) -> None:
        """Tell the workspace of the data.json that this request's worker wrote, unless a later one replaced it."""
        started, files = self._relay and self._relay.started, self._sandbox.files
        if started and (fingerprint := started["fingerprints"].get(DATA_FILE)):
            files.rows_fingerprint = max(fingerprint, files.rows_fingerprint or fingerprint, key=lambda it: it[2])

    def conclude(self, others: list[Request]) -> None:
        """Send what the request left behind, and `Exit`. `others` are the requests that are still under way."""
        assert self.run is not None
        sandbox, relay = self._sandbox, self._relay
        if self.proxy:
            self.proxy.close()
        if self._tool_wait:
            self._tool_wait.resume()
        if self.worker:
            sandbox.commands.discard(self.worker.pid)
        ending, usage, loading = self._finish()
        self.note_data_file()
        # What was written before a command began belongs in the record of the Python cell beside it.
        is_beside_python = any(other.worker is sandbox.interpreter for other in others)
        files = sandbox.files.collect(
            self._reply,
            self.run["limits"],
            relay.output_bytes if relay else 0,
            are_rows_in_use=any(other.may_use_data_file for other in others),
            since_ns=self._began_ns if is_beside_python else 0,
        )
        ending["warnings"] += files.warnings
        ending["left_out"] += files.left_out
        if sandbox.processes.can_reach_supervisor:
            ending["warnings"].append(outcome.CAN_REACH_SUPERVISOR)
        lineage = relay and relay.lineage or {"read": [], "changed": {}, "deleted": []}
        message: NotebookExit = {
            **ending,
            **usage,
            "loading": loading,
            "reusable": sandbox.has_interpreter,
            "cell": {
                **lineage,
                "unsaved": sandbox.files.unsaved(),
                "has_background": sandbox.note_background(),
                "found_own_data_file": self._found_own_data_file,
            },
        }
        self._reply.send(frames.encode_json(frames.EXIT, message))

    def _finish(self) -> tuple[Ending, JobUsage, bool]:
        """How the request ended, what it used, and whether its code never ran."""
        sandbox, worker, relay = self._sandbox, self.worker, self._relay
        if self._failure or not (worker and relay):
            if worker:
                self._kill(worker)
                self._release(worker)
            ending = outcome.decide(None, [], self._failure or endings.new(0, clean=True), None, loading=True)
            return ending, {"wall_ms": 0, "cpu_ms": 0, "peak_rss_bytes": 0}, bool(self._failure)

        left_out = relay.finish()
        for capture in self._captures:
            left_out += capture.finish()
            if capture.reached_kill_limit:
                self._ending_for = self._ending_for or "output_limit"
        reported, usage = self._settle(worker, relay)
        rlimits = sandbox.start["rlimits"]
        if rlimits and usage["peak_rss_bytes"] > rlimits["memory_bytes"]:  # A peak between two measurements.
            self._ending_for = self._ending_for or "out_of_memory"
            self._kill(worker)
        status = sandbox.processes.ended[worker.pid][0] if worker.pid in sandbox.processes.ended else None
        limits_hit, loading = sandbox.counters.limits_hit(self._counts_before), relay.started is None
        ending = outcome.decide(self._ending_for, limits_hit, reported, status, loading)
        if self._ending_for and reported:
            ending["traceback"] = reported["traceback"]  # Where the code had got to.
        ending["left_out"] += left_out
        self._release(worker)
        return ending, usage, loading
