"""The worker: warms up, loads one job's inputs, runs the job and reports. It never holds the stream."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import gc
import json
import os
import resource
import select
import sys
import time

from ..job.channel import Channel
from ..shared import endings, frames
from . import runner
from .loading import Loader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import NoReturn

    from ..shared.messages import Ending, Ready, Run, Start, Started, Usage

# A forked worker that has had no input for this long is not in a burst of jobs, and has time to prepare its memory.
_QUIET_SECONDS = 0.05
# The rest of a job that is already known follows `Load` sooner than this.
_NO_JOB_YET_SECONDS = 0.02
# The supervisor ends a worker that has reported. If that takes this long, the report was lost.
_AWAIT_KILL_SECONDS = 0.25


def warm_up(preload: list[str]) -> list[str]:
    """Import and rehearse. Returns what the image had of `preload`."""
    if not preload:
        return []
    from . import rehearsal

    preloaded = rehearsal.rehearse(preload)
    gc.collect()
    gc.freeze()
    _tell_kernel("clear_refs", b"5")  # Forget the rehearsal's peak of memory.
    return preloaded


def main(start: Start, preloaded: list[str] | None, input_fd: int, reports: int, stdout: int, stderr: int) -> NoReturn:
    """`preloaded` is None unless this process is a fork of a supervisor that has already warmed up."""
    forked_warm = preloaded is not None
    _drop_supervisor_settings(forked_warm)
    channel = Channel(reports, input_fd)
    if preloaded is None:
        preloaded = warm_up(start["preload"])
    if start["rlimits"]:
        from . import rlimits

        rlimits.limit_memory(start["rlimits"])
    ready: Ready = {"python": sys.version.split()[0], "arch": os.uname().machine, "preloaded": preloaded}
    channel.send(frames.encode_json(frames.READY, ready))
    if forked_warm and preloaded and _is_quiet(input_fd):
        from . import rehearsal

        rehearsal.copy_pages_ahead()

    for pipe, fd in ((stdout, 1), (stderr, 2)):
        os.dup2(pipe, fd)
        os.close(pipe)
    ending = _serve(start, input_fd, channel)
    if channel.send(frames.encode_json(frames.REPORT, {"ending": ending, "usage": _usage()})):
        # Exiting would tear down the address space just while the supervisor writes the reply.
        select.select([], [], [], _AWAIT_KILL_SECONDS)
    os._exit(ending["exit_code"] & 0xFF)


def _drop_supervisor_settings(forked_warm: bool) -> None:
    """Undo the settings that protect the supervisor, and become the kernel's first choice when memory runs out."""
    os.setpgid(0, 0)
    _signal.signal(_signal.SIGINT, _signal.default_int_handler)
    if forked_warm:
        _signal.set_wakeup_fd(-1)
        for number in (_signal.SIGCHLD, _signal.SIGTERM, _signal.SIGHUP):
            _signal.signal(number, _signal.SIG_DFL)
    if forked_warm or os.getppid() != 1:
        from ..shared import libc

        libc.prctl(libc.SET_DUMPABLE, 1)
        libc.prctl(libc.SET_PARENT_DEATH_SIGNAL, _signal.SIGKILL)
    _tell_kernel("oom_score_adj", b"1000")
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def _serve(start: Start, input_fd: int, channel: Channel) -> Ending:
    loader = Loader(start["workspace"], start["tmp"])
    try:
        kind = 0
        while kind != frames.RUN:
            kind, payload = frames.read(input_fd)
            loader.accept(kind, payload)
            if kind == frames.LOAD and loader.inputs.has_data and _is_quiet(input_fd, _NO_JOB_YET_SECONDS):
                from . import ahead

                ahead.prepare(loader.inputs.tables, lambda: not _is_quiet(input_fd, 0))
        request: Run = json.loads(payload)
        loader.finish(request)
        for name, value in request["env"].items():
            os.environ[name] = value
    except EOFError:
        os._exit(0)
    except (MemoryError, OSError, RecursionError, ValueError, frames.ProtocolError) as error:
        return _loading_failure(error)

    usage = _usage()
    if start["rlimits"]:
        from . import rlimits

        if usage["peak_rss_bytes"] > start["rlimits"]["memory_bytes"]:
            return _loading_failure(MemoryError())
        rlimits.limit_job(start["rlimits"])
    _limit_cpu_time(usage["cpu"] + request["timeout_seconds"])
    started: Started = {"usage": usage, "clock_ns": time.time_ns(), "fingerprints": loader.fingerprints}
    channel.send(frames.encode_json(frames.STARTED, started))
    try:
        return runner.run(request, loader.inputs, channel)
    except MemoryError:
        return endings.new(endings.KILLED, "out_of_memory")
    except Exception as error:
        # The runner catches what the code raises, so the code has broken something that the runner needs.
        message = f"the job's outcome could not be collected: {error}"
        return endings.new(1, "crash", type=type(error).__name__, message=message)


def _is_quiet(input_fd: int, seconds: float = _QUIET_SECONDS) -> bool:
    return not select.select([input_fd], [], [], seconds)[0]


def _loading_failure(error: Exception) -> Ending:
    import errno

    # Scratch space is memory too.
    if isinstance(error, MemoryError) or getattr(error, "errno", None) in (errno.ENOSPC, errno.ENOMEM, errno.EDQUOT):
        return endings.new(endings.KILLED, "out_of_memory")
    cause = error.strerror if isinstance(error, OSError) else error
    message = f"the inputs could not be loaded: {cause}"
    return endings.new(1, "exception", type=type(error).__name__, message=message)


def _limit_cpu_time(seconds: float) -> None:
    """A second guard for the deadline, which holds even if the supervisor gets no CPU or is gone."""
    soft = int(seconds) + 2
    ceiling = resource.getrlimit(resource.RLIMIT_CPU)[1]
    if ceiling == resource.RLIM_INFINITY or ceiling > soft:
        resource.setrlimit(resource.RLIMIT_CPU, (soft, soft + 1))


def _usage(now: Callable[[], float] = time.monotonic) -> Usage:
    """`now` is bound early, because a job may have patched the clock."""
    own, children = resource.getrusage(resource.RUSAGE_SELF), resource.getrusage(resource.RUSAGE_CHILDREN)
    return {
        "time": now(),
        "cpu": own.ru_utime + own.ru_stime + children.ru_utime + children.ru_stime,
        "peak_rss_bytes": max(own.ru_maxrss, children.ru_maxrss) * (1 if sys.platform == "darwin" else 1024),
    }


def _tell_kernel(setting: str, value: bytes) -> None:
    try:
        with open(f"/proc/self/{setting}", "wb", buffering=0) as file:
            file.write(value)
    except OSError:
        pass  # Only Linux has these settings, and jobs run correctly without them.
