"""The worker: warms up, loads one job's inputs, runs the job and reports. It never holds the stream.

At `Open` it becomes a notebook's interpreter instead, or the worker of one of its commands.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import json
import os
import resource
import select
import sys
import time

from ..job.channel import Channel
from ..shared import endings, frames
from ..shared.origin import SUPERVISOR_IS_INIT
from . import runner, usage
from .loading import LOADING_ERRORS, Loader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

    from ..shared.messages import Ending, Ready, Role, Run, Start, Started

# A forked worker that has had no input for this long is not in a burst of jobs, and has time to prepare its memory.
_QUIET_SECONDS = 0.05
# The rest of a job that is already known follows `Load` sooner than this.
_NO_JOB_YET_SECONDS = 0.02
# The supervisor ends a worker that has reported. If that takes this long, the report was lost.
_AWAIT_KILL_SECONDS = 0.25


def warm_up(preload: list[str], *, will_fork: bool = False) -> bytes:
    """Import and rehearse. Returns the `Ready` frame."""
    preloaded: list[str] = []
    if preload:
        from . import rehearsal

        preloaded = rehearsal.rehearse(preload, will_fork=will_fork)
        usage.forget_peak()
    ready: Ready = {
        "python": sys.version.split()[0],
        "arch": os.uname().machine,
        "preloaded": preloaded,
        "resident_bytes": usage.measure()["peak_rss_bytes"],
    }
    return frames.encode_json(frames.READY, ready)


def import_command_modules() -> None:
    from .cells import command  # noqa: F401


def drop_supervisor_settings() -> None:
    """Undo the settings that protect the supervisor, and become the kernel's first choice when memory runs out."""
    _signal.set_wakeup_fd(-1)
    for number in (_signal.SIGINT, _signal.SIGCHLD, _signal.SIGTERM, _signal.SIGHUP):
        _signal.signal(number, _signal.SIG_DFL)
    usage.tell_kernel("oom_score_adj", b"1000")
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def main(start: Start, ready: bytes | None, input_fd: int, reports: int, stdout: int, stderr: int) -> NoReturn:
    """Call `drop_supervisor_settings` first. `ready` is None unless this is a fork of a process that has warmed up."""
    os.setpgid(0, 0)
    _signal.signal(_signal.SIGINT, _signal.default_int_handler)
    channel = Channel(reports, input_fd)
    frame = ready or warm_up(start["preload"])
    if start["rlimits"]:
        from . import rlimits

        rlimits.limit_memory(start["rlimits"])
    channel.send(frame)
    if ready and start["preload"] and _is_quiet(input_fd):
        from . import rehearsal

        rehearsal.copy_pages_ahead()

    for pipe, fd in ((stdout, 1), (stderr, 2)):
        os.dup2(pipe, fd)
        os.close(pipe)
    _end_with_supervisor(input_fd)
    serve_and_report(start, input_fd, reports, channel)


def serve_and_report(start: Start, input_fd: int, reports: int, channel: Channel) -> NoReturn:
    """All that follows `Ready`."""
    ending = _serve(start, input_fd, reports, channel)
    if channel.send(frames.encode_json(frames.REPORT, {"ending": ending, "usage": usage.measure()})):
        # Exiting would tear down the address space just while the supervisor writes the reply.
        select.select([], [], [], _AWAIT_KILL_SECONDS)
    os._exit(ending["exit_code"] & 0xFF)


def _end_with_supervisor(input_fd: int) -> None:
    """A supervisor that is PID 1 takes all processes with it. The parent is settled once there is input."""
    if not SUPERVISOR_IS_INIT:
        from ..shared import libc

        select.select([input_fd], [], [])
        libc.prctl(libc.SET_PARENT_DEATH_SIGNAL, _signal.SIGKILL)


def _serve(start: Start, input_fd: int, reports: int, channel: Channel) -> Ending:
    loader = Loader(start["workspace"], start["tmp"])
    try:
        kind = 0
        while kind != frames.RUN:
            kind, payload = frames.read(input_fd)
            if kind == frames.OPEN:
                return _serve_notebook(json.loads(payload), start, input_fd, reports, channel)
            loader.accept(kind, payload)
            if kind == frames.LOAD and loader.inputs.has_data and _is_quiet(input_fd, _NO_JOB_YET_SECONDS):
                from . import ahead

                ahead.prepare(loader.inputs.tables, lambda: not _is_quiet(input_fd, 0))
        request: Run = json.loads(payload)
        loader.finish(request)
        for name, value in (loader.environment | request["env"]).items():
            os.environ[name] = value
    except EOFError:
        os._exit(0)
    except LOADING_ERRORS as error:
        return endings.loading_failure(error)

    used = usage.measure()
    if start["rlimits"]:
        from . import rlimits

        if used["peak_rss_bytes"] > start["rlimits"]["memory_bytes"]:
            return endings.loading_failure(MemoryError())
        rlimits.limit_job(start["rlimits"])
    _limit_cpu_time(used["cpu"] + request["timeout_seconds"])
    started: Started = {
        "usage": used,
        "clock_ns": time.time_ns(),
        "fingerprints": loader.fingerprints,
        "is_command": bool(loader.inputs.call.get("command")),
    }
    channel.send(frames.encode_json(frames.STARTED, started))
    if started["is_command"]:
        from . import shell

        return shell.become(request["code"], start["workspace"])
    try:
        return runner.run(request, loader.inputs, channel)
    except Exception as error:
        return endings.collecting_failure(error)


def _serve_notebook(role: Role, start: Start, input_fd: int, reports: int, channel: Channel) -> Ending:
    if role["command"]:
        from .cells import command

        return command.serve(start, input_fd, channel)
    from .cells import loop

    return loop.serve(start, input_fd, reports)


def _is_quiet(input_fd: int, seconds: float = _QUIET_SECONDS) -> bool:
    return not select.select([input_fd], [], [], seconds)[0]


def _limit_cpu_time(seconds: float) -> None:
    """A second guard for the deadline, which holds even if the supervisor gets no CPU or is gone."""
    soft = int(seconds) + 2
    ceiling = resource.getrlimit(resource.RLIMIT_CPU)[1]
    if ceiling == resource.RLIM_INFINITY or ceiling > soft:
        resource.setrlimit(resource.RLIMIT_CPU, (soft, soft + 1))
