"""One job, from the worker's `Ready` to `Exit`, as the supervisor sees it.

Input frames go to the worker unread. `Exit` is only ever sent in answer to `Run`: if the worker dies sooner, the rest
of its input is discarded until `Run` arrives.
"""

from __future__ import annotations

import json
import os
from select import POLLIN, POLLOUT
from time import monotonic

from ..shared import frames
from . import outcome
from .host import NEVER, CannotContinue
from .relay import Relay
from .streams import Capture
from .workspace import Collector

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..shared.messages import Exit, JobUsage, Open, Run, Start
    from .cgroup import Counters
    from .fork import WorkerProcess
    from .host import Host
    from .processes import ProcessTree
    from .proxy import Proxy
    from .tool_wait import ToolWait

_INPUT_KINDS = (frames.PART_BEGIN, frames.PART_DATA, frames.PART_END, frames.LOAD, frames.RUN)
_NET_KINDS = (frames.NET_OPENED, frames.NET_DATA, frames.NET_CLOSE)
_ANSWER_KINDS = (frames.ANSWER, frames.ANSWERED)
_TO_WORKER_BYTES = 1 << 20
# After these failures a sandbox serves no further job.
_NO_REUSE_AFTER = ("timeout", "stopped", "crash", "out_of_memory", "process_limit", "output_limit")


class SupervisedJob:
    def __init__(
        self, start: Start, host: Host, processes: ProcessTree, counters: Counters, worker: WorkerProcess
    ) -> None:
        self._start = start
        self._host = host
        self._processes = processes
        self._worker = worker
        self._relay = Relay(worker.reports, host)
        self._captures = (
            Capture("stdout", frames.STDOUT, worker.stdout, host),
            Capture("stderr", frames.STDERR, worker.stderr, host),
        )
        self._counters = counters
        self._to_worker = bytearray()
        self._request: Run | None = None
        # Set if the host opens a notebook instead of sending a job. The worker is then its interpreter.
        self.opening: Open | None = None
        self._proxy: Proxy | None = None
        self._tool_wait: ToolWait | None = None
        self._killed_for: str | None = None
        self._deadline = self._measure_at = NEVER
        if start["rlimits"]:
            from . import polling

            self._polling = polling
        processes.begin_job(worker.pid)

    def serve(self) -> bool:
        """Returns, once `Exit` is written, whether the sandbox may serve another job. Also returns at `Open`."""
        self._await_ready()
        self._take_frames()
        while not (self._request and self._is_over()):
            if self.opening:
                return False
            self._wait()
            self._take_frames()
            self._attend_to_calls()
            self._enforce_limits()
        ending = self._conclude(self._request)
        self._host.send(frames.encode_json(frames.EXIT, ending))
        self._host.drain()
        self._host.restart_idle_limit()
        return ending["reusable"]

    def _await_ready(self) -> None:
        """Frames that the host wrote ahead wait here, so that warming up never counts against a deadline."""
        while not self._relay.ready:
            if not self._relay.open:
                raise CannotContinue("the worker ended before it was ready")
            self._wait()
        self._host.restart_idle_limit()

    def _is_over(self) -> bool:
        return bool(self._killed_for or self._relay.report) or self._processes.worker_status is not None

    def _wait(self) -> None:
        relay, now = self._relay, monotonic()
        wait = self._tool_wait
        until = min(wait.look_at if wait and wait.is_suspended else self._deadline, self._measure_at)
        watches = self._processes.watches()
        if self._to_worker:
            watches[self._worker.input] = (POLLOUT, self._write_to_worker)
        if not self._host.congested:
            until = min(until, relay.progress_due)
            if relay.open and not relay.report:
                watches[relay.fd] = (POLLIN, relay.on_readable)
            # stdout and stderr pause together, or one stream would overtake what was printed to the other before it.
            paused_until = max(self._captures[0].paused_until, self._captures[1].paused_until)
            for capture in self._captures if self._request else ():
                if paused_until > now:
                    until = min(until, paused_until)
                elif capture.open:
                    watches[capture.fd] = (POLLIN, capture.on_readable)
        if self._proxy:
            watches.update(self._proxy.watches())
        self._host.wait(watches, until)

    def _take_frames(self) -> None:
        inbox = self._host.inbox
        while inbox and not self.opening:
            if inbox[0] in _INPUT_KINDS + _ANSWER_KINDS:
                if self._request and inbox[0] in _INPUT_KINDS:
                    break  # These inputs are the next job's.
                if len(self._to_worker) >= _TO_WORKER_BYTES:
                    self._write_to_worker()
                    if self._to_worker:
                        return
            elif self._proxy and self._proxy.congested:
                break
            frame = frames.take(inbox)
            if frame is None:
                break
            self._accept(*frame)
        self._write_to_worker()

    def _accept(self, kind: int, payload: bytearray) -> None:
        if kind == frames.RUN:
            self._begin(payload)
        elif kind in _INPUT_KINDS:
            self._to_worker += frames.encode_header(kind, len(payload))
            self._to_worker += payload
        elif kind in _ANSWER_KINDS:
            # Otherwise it is left over from the last job.
            if (wait := self._tool_wait) and wait.is_asking:
                self._deadline += wait.resume()
                self._to_worker += frames.encode(kind, payload)
                wait.is_asking = kind == frames.ANSWER
        elif kind == frames.OPEN and not self._request:
            self.opening = json.loads(payload)
        elif kind == frames.STOP:
            if self._request and not self._is_over():
                self._killed_for = "stopped"
        elif kind not in _NET_KINDS:
            raise frames.ProtocolError(f"the host sent a frame of kind {kind}")
        elif self._proxy:
            self._proxy.accept(kind, payload)

    def _begin(self, payload: bytearray) -> None:
        request: Run = json.loads(payload.decode())
        self._host.send(frames.encode(frames.BEGAN))
        if request["network"]:
            from .proxy import Proxy

            self._proxy = Proxy(self._host, self._to_worker)
            with_proxy: Run = {**request, "env": request["env"] | self._proxy.environment}
            self._to_worker += frames.encode_json(frames.RUN, with_proxy)
        else:
            self._to_worker += frames.encode(frames.RUN, payload)
        self._write_to_worker()

        now, seconds = monotonic(), request["timeout_seconds"]
        self._request, self._deadline = request, now + seconds
        self._host.restart_idle_limit(seconds)
        self._relay.set_limits(request["limits"], seconds)
        for capture in self._captures:
            capture.set_limits(request["limits"])
        if self._start["rlimits"]:
            self._measure_at = now + self._polling.INTERVAL_SECONDS

    def _attend_to_calls(self) -> None:
        wait, calls, self._relay.calls = self._tool_wait, self._relay.calls, None
        if wait and wait.is_suspended:
            if monotonic() >= wait.look_at:
                self._deadline += wait.look()
                self._host.restart_idle_limit(self._deadline - monotonic())
        elif calls and self._request and "wait_seconds" in self._request and not (wait and wait.is_asking):
            from .tool_wait import ToolWait

            self._tool_wait = wait or ToolWait(self._host, self._worker.pid, self._request["wait_seconds"], ())
            self._tool_wait.begin(calls)

    def _write_to_worker(self, _events: int = 0) -> None:
        try:
            if self._to_worker:
                del self._to_worker[: os.write(self._worker.input, self._to_worker)]
        except BlockingIOError:
            pass
        except BrokenPipeError:
            self._to_worker.clear()

    def _enforce_limits(self) -> None:
        now = monotonic()
        if now >= self._relay.progress_due and not self._host.congested:
            self._relay.send_progress()
        if self._is_over():
            return
        if self._captures[0].reached_kill_limit or self._captures[1].reached_kill_limit:
            self._killed_for = "output_limit"
        elif (wait.counted_until(now) if (wait := self._tool_wait) else now) >= self._deadline:
            self._killed_for = "timeout"
        elif now >= self._measure_at and self._start["rlimits"]:
            self._killed_for = self._polling.exceeded(self._start["rlimits"])
            self._measure_at = monotonic() + self._polling.INTERVAL_SECONDS

    def _conclude(self, request: Run) -> Exit:
        """Halt the job, send what it left behind, and return the payload of `Exit`."""
        relay, processes = self._relay, self._processes
        if self._tool_wait and self._tool_wait.is_suspended:
            self._tool_wait.look()
        ended_at = monotonic()
        if relay.report:
            processes.halt()
        else:
            processes.end_job()
        if self._proxy:
            self._proxy.close()

        left_out = relay.finish()
        for capture in self._captures:
            left_out += capture.finish()
            if capture.reached_kill_limit:
                self._killed_for = self._killed_for or "output_limit"
        usage = self._usage(ended_at)
        limits_hit = self._counters.limits_hit()
        if self._start["rlimits"] and usage["peak_rss_bytes"] > self._start["rlimits"]["memory_bytes"]:
            self._killed_for = self._killed_for or "out_of_memory"  # A peak between two measurements.

        loading = relay.started is None
        reported = relay.report["ending"] if relay.report else None
        if relay.started and relay.started["is_command"] and not reported and processes.worker_status is not None:
            reported = outcome.of_command(processes.worker_status)
        ending = outcome.decide(self._killed_for, limits_hit, reported, processes.worker_status, loading)
        ending["left_out"] += left_out
        if relay.started:
            # In a sandbox the workspace is a mount, which no job can replace, and a relative path is quicker to follow.
            files = Collector("." if processes.is_init else self._start["workspace"], self._host)
            room_bytes = request["limits"]["output_bytes"] - relay.output_bytes
            files.send(files.changed_since(relay.started), room_bytes, request["limits"]["entries"])
            ending["warnings"] += files.warnings
            ending["left_out"] += files.left_out
        if processes.can_reach_supervisor:
            ending["warnings"].append(outcome.CAN_REACH_SUPERVISOR)

        may_have_left_traces = request["env"] or request["network"] or processes.can_reach_supervisor
        went_wrong = limits_hit or loading or relay.is_corrupt or ending["kind"] in _NO_REUSE_AFTER
        reusable = self._start["reuse"] and not may_have_left_traces and not went_wrong
        return {**ending, **usage, "loading": loading, "reusable": reusable}

    def _usage(self, ended_at: float) -> JobUsage:
        """What the worker measured of itself, plus the processes that the supervisor reaped, which may include it."""
        processes, started, report = self._processes, self._relay.started, self._relay.report
        cpu, peak = processes.cpu_seconds, processes.peak_rss_bytes
        if report:
            ended_at = report["usage"]["time"]
            peak = max(peak, report["usage"]["peak_rss_bytes"])
            if processes.worker_status is None:
                cpu += report["usage"]["cpu"]
        before = started["usage"] if started else None
        waited = self._tool_wait.seconds if self._tool_wait else 0
        return outcome.usage_between(before, {"time": ended_at, "cpu": cpu, "peak_rss_bytes": peak}, waited)
