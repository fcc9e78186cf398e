"""Limits for backends without a cgroup.

Resource limits cannot hold memory or processes: RLIMIT_AS breaks libraries that reserve address space, and root is
exempt from RLIMIT_NPROC. So the supervisor measures both through /proc, and the rlimits are only generous backstops.
"""

from __future__ import annotations

import os
import resource

POLL_SECONDS = 0.02
# Arrow's allocator, BLAS and thread stacks map gigabytes that they never touch.
_UNTOUCHED_BYTES = 4 << 30


def limit_memory(limits: dict[str, int]) -> None:
    """In the worker, before its inputs load."""
    _lower(resource.RLIMIT_DATA, 2 * limits["memory_bytes"] + _UNTOUCHED_BYTES)


def limit_job(limits: dict[str, int]) -> None:
    """In the worker, once its inputs are on disk: a staged file may be larger than any that the job can write."""
    _lower(resource.RLIMIT_NOFILE, limits["open_files"])
    _lower(resource.RLIMIT_FSIZE, limits["file_bytes"])
    if os.getppid() == 1 and _counts_processes_by_namespace():
        _lower(resource.RLIMIT_NPROC, 2 * limits["processes"])


def exceeded(limits: dict[str, int]) -> str | None:
    """In the supervisor: the failure kind of a limit that the job is over right now."""
    from .processes import descendants, status_fields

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
    if sum(resident.values()) > limit and sum(_proportional_bytes(*process) for process in resident.items()) > limit:
        return "out_of_memory"
    return None


def _proportional_bytes(pid: int, resident_bytes: int) -> int:
    try:
        with open(f"/proc/{pid}/smaps_rollup", "rb") as file:
            words = file.read().split()
    except OSError as error:
        gone = isinstance(error, ProcessLookupError) or not os.path.exists(f"/proc/{pid}")
        return 0 if gone else resident_bytes
    return int(words[words.index(b"Pss:") + 1]) * 1024 if b"Pss:" in words else 0


def _counts_processes_by_namespace() -> bool:
    """Before Linux 5.14, RLIMIT_NPROC also counts the user's processes outside the sandbox."""
    version = os.uname().release.partition("-")[0].split(".")[:2]
    return all(map(str.isdigit, version)) and tuple(map(int, version)) >= (5, 14)


def _lower(which: int, value: int) -> None:
    ceiling = resource.getrlimit(which)[1]
    if ceiling != resource.RLIM_INFINITY:
        value = min(value, ceiling)
    try:
        resource.setrlimit(which, (value, value))
    except ValueError:
        # macOS refuses a data limit below what the process has already mapped.
        if which != resource.RLIMIT_DATA:
            raise
