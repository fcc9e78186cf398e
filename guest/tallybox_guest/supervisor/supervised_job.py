"""One job, from the worker's `Ready` to `Exit`, as the supervisor sees it.

Input frames go to the worker unread. `Exit` is only ever sent in answer to `Run`: if the worker dies sooner, the rest
of its input is discarded until `Run` arrives.
"""

from __future__ import annotations

import json
import os
from select import POLLIN, POLLOUT
from time import monotonic

from . import frames, outcome
from .host import NEVER
from .relay import Relay
from .streams import Capture
from .workspace import Collector

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .cgroup import Counters
    from .host import Host, Watches
    from .processes import Family
    from .proxy import Proxy
    from .supervisor import Worker

_INPUT_KINDS = (frames.PART_BEGIN, frames.PART_DATA, frames.PART_END, frames.LOAD, frames.RUN)
_NET_KINDS = (frames.NET_OPENED, frames.NET_DATA, frames.NET_CLOSE)
_FEED_BYTES = 1 << 20
_RETIRING_KINDS = ("timeout", "stopped", "crash", "out_of_memory", "process_limit", "output_limit")


class Job:
    def __init__(self, start: dict[str, Any], host: Host, family: Family, counters: Counters, worker: Worker) -> None:
        self._start, self._host, self._family, self._worker = start, host, family, worker
        self._relay = Relay(worker.reports, host)
        self._captures = (
            Capture("stdout", frames.STDOUT, worker.stdout, host),
            Capture("stderr", frames.STDERR, worker.stderr, host),
        )
        self._counters = counters
        self._feed = bytearray()
        self._request: dict[str, Any] = {}
        self._proxy: Proxy | None = None
        self._verdict: str | None = None
        self._deadline = self._measure_at = NEVER
        if start["rlimits"]:
            from . import rlimits

            self._rlimits = rlimits
        family.adopt(worker.pid)

    def serve(self) -> bool:
        """Returns, once `Exit` is written, whether the sandbox may serve another job."""
        self._await_ready()
        self._take_frames()
        while not (self._request and self._is_over()):
            self._wait()
            self._take_frames()
            self._enforce_limits()
        ending = self._conclude()
        self._host.send(frames.encode_json(frames.EXIT, ending))
        self._host.drain()
        self._host.renew_lease()
        return bool(ending["reusable"])

    def _await_ready(self) -> None:
        """Frames that the host wrote ahead wait here, so that warming up never counts against a deadline."""
        while not self._relay.ready:
            if not self._relay.open:
                raise RuntimeError("the worker ended before it was ready")
            self._wait()
        self._host.renew_lease()

    def _is_over(self) -> bool:
        return bool(self._verdict or self._relay.report) or self._family.worker_status is not None

    def _wait(self) -> None:
        relay, now = self._relay, monotonic()
        until = min(self._deadline, self._measure_at)
        watches: Watches = {self._family.wakeup: (POLLIN, self._family.reap)}
        if self._feed:
            watches[self._worker.feed] = (POLLOUT, self._write_feed)
        if not self._host.congested:
            until = min(until, relay.progress_due)
            if relay.open and not relay.report:
                watches[relay.fd] = (POLLIN, relay.on_readable)
            # Both rest together, or one stream would overtake what was printed to the other before it.
            rest_until = max(self._captures[0].rest_until, self._captures[1].rest_until)
            for capture in self._captures if self._request else ():
                if rest_until > now:
                    until = min(until, rest_until)
                elif capture.open:
                    watches[capture.fd] = (POLLIN, capture.on_readable)
        if self._proxy:
            watches.update(self._proxy.watches())
        self._host.wait(watches, until)

    def _take_frames(self) -> None:
        inbox = self._host.inbox
        while inbox:
            if inbox[0] in _INPUT_KINDS:
                if self._request:
                    break  # These are the next job's.
                if len(self._feed) >= _FEED_BYTES:
                    self._write_feed()
                    if self._feed:
                        return
            elif self._proxy and self._proxy.congested:
                break
            frame = frames.take(inbox)
            if frame is None:
                break
            self._accept(*frame)
        self._write_feed()

    def _accept(self, kind: int, payload: bytearray) -> None:
        if kind == frames.RUN:
            self._begin(payload)
        elif kind in _INPUT_KINDS:
            self._feed += frames.encode_header(kind, len(payload))
            self._feed += payload
        elif kind == frames.STOP:
            if self._request and not self._is_over():
                self._verdict = "stopped"
        elif kind not in _NET_KINDS:
            raise frames.ProtocolError(f"the host sent a frame of kind {kind}")
        elif self._proxy:
            self._proxy.accept(kind, payload)

    def _begin(self, payload: bytearray) -> None:
        request = json.loads(payload.decode())
        self._host.send(frames.encode(frames.BEGAN))
        if request["network"]:
            from .proxy import Proxy

            self._proxy = Proxy(self._host, self._feed)
            self._feed += frames.encode_json(frames.RUN, request | {"env": request["env"] | self._proxy.environment})
        else:
            self._feed += frames.encode(frames.RUN, payload)
        self._write_feed()

        now, seconds = monotonic(), request["timeout_seconds"]
        self._request, self._deadline = request, now + seconds
        self._host.renew_lease(seconds)
        self._relay.set_limits(request["limits"], seconds)
        for capture in self._captures:
            capture.set_limits(request["limits"])
        if self._start["rlimits"]:
            self._measure_at = now + self._rlimits.POLL_SECONDS

    def _write_feed(self, _events: int = 0) -> None:
        try:
            if self._feed:
                del self._feed[: os.write(self._worker.feed, self._feed)]
        except BlockingIOError:
            pass
        except BrokenPipeError:
            self._feed.clear()

    def _enforce_limits(self) -> None:
        now = monotonic()
        if now >= self._relay.progress_due and not self._host.congested:
            self._relay.send_progress()
        if self._is_over():
            return
        if self._captures[0].flooded or self._captures[1].flooded:
            self._verdict = "output_limit"
        elif now >= self._deadline:
            self._verdict = "timeout"
        elif now >= self._measure_at:
            self._verdict = self._rlimits.exceeded(self._start["rlimits"])
            self._measure_at = monotonic() + self._rlimits.POLL_SECONDS

    def _conclude(self) -> dict[str, Any]:
        """Halt the job, send what it left behind, and return the payload of `Exit`."""
        relay, family, request, ended_at = self._relay, self._family, self._request, monotonic()
        if relay.report:
            family.halt()
        else:
            family.end()
        if self._proxy:
            self._proxy.close()

        left_out = relay.finish()
        for capture in self._captures:
            left_out += capture.finish()
            if capture.flooded:
                self._verdict = self._verdict or "output_limit"
        usage = self._usage(ended_at)
        limits_hit = self._counters.risen()
        if self._start["rlimits"] and usage["peak_rss_bytes"] > self._start["rlimits"]["memory_bytes"]:
            self._verdict = self._verdict or "out_of_memory"  # A peak between two measurements.

        loading = relay.started is None
        ending = outcome.decide(request, self._verdict, limits_hit, relay.report, family.worker_status, loading)
        ending.update(usage)
        ending["left_out"] += left_out
        if relay.started:
            # In a sandbox the workspace is a mount, which no job can replace, and a relative path is quicker to follow.
            files = Collector("." if family.is_init else self._start["workspace"], relay.started, self._host)
            files.send(request["limits"]["output_bytes"] - relay.output_bytes, request["limits"]["entries"])
            ending["warnings"] += files.warnings
            ending["left_out"] += files.left_out
        if family.exposed:
            ending["warnings"].append("This image's Python lacks ctypes, so the job could reach its supervisor.")

        tainted = request["env"] or request["network"] or limits_hit or loading or relay.spoilt or family.exposed
        ending["reusable"] = self._start["reuse"] and not tainted and ending["kind"] not in _RETIRING_KINDS
        return ending

    def _usage(self, ended_at: float) -> dict[str, Any]:
        """The worker measures itself. Processes that the supervisor reaped, which may include it, are counted here."""
        family, started, report = self._family, self._relay.started, self._relay.report
        cpu, peak = family.cpu_seconds, family.peak_rss_bytes
        if report:
            ended_at = report["usage"]["time"]
            peak = max(peak, report["usage"]["peak_rss_bytes"])
            if family.worker_status is None:
                cpu += report["usage"]["cpu"]
        before = started["usage"] if started else {"time": ended_at, "cpu": cpu}
        return {
            "wall_ms": round(max(0, ended_at - before["time"]) * 1000, 3),
            "cpu_ms": round(max(0, cpu - before["cpu"]) * 1000, 3),
            "peak_rss_bytes": peak,
        }
