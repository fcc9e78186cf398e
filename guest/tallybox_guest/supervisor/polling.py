"""Measures a job's memory and processes through /proc, on backends that have no cgroup to limit them.

Resource limits cannot do this: RLIMIT_AS breaks libraries that reserve address space, and root is exempt from
RLIMIT_NPROC.
"""

from __future__ import annotations

import os
import resource

from .processes import descendants, status_fields

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..shared.messages import Rlimits


INTERVAL_SECONDS = 0.02


def exceeded(limits: Rlimits) -> str | None:
    """The failure kind of a limit that the job is over right now."""
    page_bytes = resource.getpagesize()
    threads, resident = 0, {}
    for pid in descendants():
        if fields := status_fields(pid):
            threads += int(fields[17])
            resident[pid] = int(fields[21]) * page_bytes
        if threads > limits["processes"]:
            return "process_limit"
    # Forks share most of their pages. Counting those once is slow, so it is done only when it could matter.
    limit = limits["memory_bytes"]
    if sum(resident.values()) > limit and sum(proportional_bytes(*process) for process in resident.items()) > limit:
        return "out_of_memory"
    return None


def proportional_bytes(pid: int, resident_bytes: int) -> int:
    try:
        with open(f"/proc/{pid}/smaps_rollup", "rb") as file:
            words = file.read().split()
    except OSError as error:
        gone = isinstance(error, ProcessLookupError) or not os.path.exists(f"/proc/{pid}")
        return 0 if gone else resident_bytes
    return int(words[words.index(b"Pss:") + 1]) * 1024 if b"Pss:" in words else 0
