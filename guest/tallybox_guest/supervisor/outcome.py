"""Decides how a job ended, from why the supervisor killed it, the cgroup, the worker's report and its wait status.

An exit code alone proves nothing, since a job can exit with any. Messages are hashed, so they name no limit's value.
The host writes the hint for a limit, and names the value there.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os

from ..shared import endings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..shared.messages import Ending, JobUsage, Usage


CAN_REACH_SUPERVISOR = "This image's Python lacks ctypes, so the job could reach its supervisor."

_TIMED_OUT = 124
_MESSAGES = {
    "stopped": "the job was stopped",
    "timeout": "the job did not finish before its deadline",
    "out_of_memory": "the job ran out of memory",
    "process_limit": "the job tried to run too many processes or threads",
    "output_limit": "the job printed too much",
}
_MESSAGES_WHILE_LOADING = _MESSAGES | {
    "out_of_memory": "the inputs did not fit in memory or scratch space, so the code never ran",
    "timeout": "the deadline passed while the inputs were loading, so the code never ran",
}
# For a job that hit a limit and succeeded all the same.
_WARNINGS = {
    "out_of_memory": "A process of the job was killed for lack of memory, so its work may be missing.",
    "process_limit": "The job reached its limit of processes and threads, so some were not started.",
}


def decide(
    killed_for: str | None, limits_hit: list[str], reported: Ending | None, status: int | None, loading: bool
) -> Ending:
    """`killed_for` is the kind of failure for which the supervisor ended the job, if it did."""
    if reported and not killed_for:
        ending = reported.copy()
    elif status is not None and not killed_for:
        ending = _unreported(os.waitstatus_to_exitcode(status))
    else:
        ending = endings.new(endings.KILLED, killed_for or "crash")

    kind = ending["kind"]
    if kind is None:
        ending["warnings"] += [_WARNINGS[limit] for limit in limits_hit]
    elif limits_hit and kind not in ("stopped", "output_limit"):
        # A pool that lost a process to the kernel fails, or hangs, in ways that do not name the cause.
        kind = limits_hit[0]
        ending.update({"kind": kind, "type": reported["type"] if reported else None, "message": None, "clean": False})
    if kind in _MESSAGES and (ending["message"] is None or not reported):
        ending["message"] = (_MESSAGES_WHILE_LOADING if loading else _MESSAGES)[kind]
        ending["hint"] = None
        ending["exit_code"] = _TIMED_OUT if kind == "timeout" else ending["exit_code"] or endings.KILLED
    return ending


def of_command(status: int) -> Ending:
    """The ending of a command whose shell ended with this wait status."""
    code = os.waitstatus_to_exitcode(status)
    if code == 0:
        return endings.new(0, clean=True)
    if -code == _signal.SIGXCPU:
        return endings.new(endings.KILLED, "timeout")
    code = code if code > 0 else 128 - code  # As a shell reports a signal.
    return endings.new(code, "exit", type="CommandError", message=f"the command exited with status {code}", clean=True)


def usage_between(before: Usage | None, after: Usage, waited_seconds: float = 0) -> JobUsage:
    """`before` is None if the code never started. The time for which it waited for tools is not its own."""
    before = before or after
    return {
        "wall_ms": round(max(0, after["time"] - before["time"] - waited_seconds) * 1000, 3),
        "cpu_ms": round(max(0, after["cpu"] - before["cpu"]) * 1000, 3),
        "peak_rss_bytes": after["peak_rss_bytes"],
    }


def _unreported(code: int) -> Ending:
    """The ending of a worker that sent no report. `code` is its exit code, or minus the signal that ended it."""
    if code == 0:
        ending = endings.new(0)
        warning = "The job ended abruptly (os._exit, or it closed the runner's pipe), so no result was collected."
        ending["warnings"].append(warning)
        return ending
    if code > 0:
        hint = "The process ended without Python's usual exit. Let the code run to its end, or raise an exception."
        return endings.new(code, "exit", message=f"the process exited with code {code}", hint=hint)
    if -code == _signal.SIGXCPU:
        return endings.new(endings.KILLED, "timeout")
    import signal

    name = next((known.name for known in signal.Signals if known == -code), f"signal {-code}")
    hint = (
        "The interpreter died, usually in native code or by very deep recursion. Print between steps to find "
        "the call, then try other arguments or another function."
    )
    return endings.new(128 - code, "crash", type=name, message=f"the process was killed by {name}", hint=hint)
