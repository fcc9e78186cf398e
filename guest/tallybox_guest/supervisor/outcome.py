"""How a job ended, from the evidence: why the supervisor killed it, the cgroup, its report and its wait status.

An exit code alone proves nothing, since a job can exit with any. Messages are hashed, so figures go in the hints.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_KILLED = 128 + 9
_EXPLANATIONS = {
    "stopped": ("the job was stopped", None),
    "timeout": (
        "the job did not finish before its deadline",
        "The limit is {seconds:g} s. Look for a loop that never ends, use vectorised operations, try a sample first, "
        "or set a longer timeout_seconds.",
    ),
    "out_of_memory": (
        "the job ran out of memory",
        "The limit is {memory:g} MiB, and files in the scratch folders count toward it. Keep only the columns you "
        "need, work in chunks, and avoid copies and cross joins.",
    ),
    "process_limit": (
        "the job tried to run too many processes or threads",
        "The limit is {processes} processes and threads together, on one CPU. Use a small pool, or none.",
    ),
    "output_limit": (
        "the job printed too much",
        "The limit is {printed:g} MiB for each of stdout and stderr. Print a summary, and write the detail to a file.",
    ),
    "inputs_too_large": (
        "the inputs did not fit in memory or scratch space, so the code never ran",
        "The code is not at fault. The limit is {memory:g} MiB, and parsed rows take many times their JSON size. "
        "Query fewer rows or columns.",
    ),
    "inputs_too_slow": (
        "the deadline passed while the inputs were loading, so the code never ran",
        "The code is not at fault. The limit is {seconds:g} s. Query fewer rows or set a longer timeout_seconds.",
    ),
}
_WHILE_LOADING = {"out_of_memory": "inputs_too_large", "timeout": "inputs_too_slow"}
_SURVIVED = {
    "out_of_memory": "A process of the job was killed for lack of memory, so its work may be missing.",
    "process_limit": "The job reached its limit of processes and threads, so some were not started.",
}


def decide(
    request: dict[str, Any],
    verdict: str | None,
    limits_hit: list[str],
    report: dict[str, Any] | None,
    status: int | None,
    loading: bool,
) -> dict[str, Any]:
    """The fields of `Exit` that describe the ending. `verdict` is the kind for which the supervisor ended the job."""
    ending: dict[str, Any] = dict.fromkeys(("exit_code", "kind", "type", "message", "line", "traceback", "hint"))
    ending.update(clean=False, loading=loading, warnings=[], left_out=[])
    if verdict or (report is None and status is None):
        ending.update(exit_code=_KILLED, kind=verdict or "crash")
    elif report:
        ending.update(report)
        del ending["usage"]
    elif status is not None:
        ending.update(_unreported(os.waitstatus_to_exitcode(status)))

    kind = ending["kind"]
    if kind is None:
        ending["warnings"] += [_SURVIVED[limit] for limit in limits_hit]
    elif limits_hit and kind not in ("stopped", "output_limit"):
        # A pool that lost a process to the kernel fails, or hangs, in ways that do not name the cause.
        kind = limits_hit[0]
        ending.update(kind=kind, type=report and report["type"], message=None, clean=False)
    if kind in _EXPLANATIONS and (ending["message"] is None or not report):
        _explain(ending, request)
    return ending


def _unreported(code: int) -> dict[str, Any]:
    if code == 0:
        warning = "The job ended abruptly (os._exit, or it closed the runner's pipe), so no result was collected."
        return {"exit_code": 0, "warnings": [warning]}
    if code > 0:
        hint = "The process ended without Python's usual exit. Let the code run to its end, or raise an exception."
        return {"exit_code": code, "kind": "exit", "message": f"the process exited with code {code}", "hint": hint}
    if -code == _signal.SIGXCPU:
        return {"kind": "timeout"}
    import signal

    name = next((known.name for known in signal.Signals if known == -code), f"signal {-code}")
    return {
        "exit_code": 128 - code,
        "kind": "crash",
        "type": name,
        "message": f"the process was killed by {name}",
        "hint": "The interpreter died, usually in native code or by very deep recursion. Print between steps to find "
        "the call, then try other arguments or another function.",
    }


def _explain(ending: dict[str, Any], request: dict[str, Any]) -> None:
    kind, limits = ending["kind"], request["limits"]
    message, hint = _EXPLANATIONS[_WHILE_LOADING.get(kind, kind) if ending["loading"] else kind]
    ending["message"] = message
    ending["hint"] = hint and hint.format(
        seconds=request["timeout_seconds"],
        memory=limits["memory_bytes"] / 2**20,
        processes=limits["processes"],
        printed=limits["stream_kill_bytes"] / 2**20,
    )
    ending["exit_code"] = 124 if kind == "timeout" else ending["exit_code"] or _KILLED
