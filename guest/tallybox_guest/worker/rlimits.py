"""The resource limits that a worker sets on itself, on backends where no cgroup holds them all.

Those on memory and processes are only generous backstops: the supervisor enforces the real ones, by polling.
"""

from __future__ import annotations

import os
import resource

from ..shared.origin import SUPERVISOR_IS_INIT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..shared.messages import Rlimits

# Arrow's allocator, BLAS and thread stacks map gigabytes that they never touch.
_UNTOUCHED_BYTES = 4 << 30


def limit_memory(limits: Rlimits) -> None:
    """Call this before the inputs load."""
    _lower(resource.RLIMIT_DATA, 2 * limits["memory_bytes"] + _UNTOUCHED_BYTES)


def limit_job(limits: Rlimits) -> None:
    """Call this once the inputs are on disk: a staged file may be larger than any that the job can write."""
    _lower(resource.RLIMIT_FSIZE, limits["file_bytes"])
    _limit_counts(limits)


def limit_notebook(limits: Rlimits) -> None:
    """A hard limit cannot be raised again, so this one leaves room for the rows of later cells."""
    _lower(resource.RLIMIT_FSIZE, max(limits["file_bytes"], limits["memory_bytes"]))
    _limit_counts(limits)
    limit_file_size(limits, is_loading=False)


def limit_file_size(limits: Rlimits | None, *, is_loading: bool) -> None:
    if limits:
        ceiling = resource.getrlimit(resource.RLIMIT_FSIZE)[1]
        resource.setrlimit(
            resource.RLIMIT_FSIZE, (ceiling if is_loading else min(ceiling, limits["file_bytes"]), ceiling)
        )


def _limit_counts(limits: Rlimits) -> None:
    _lower(resource.RLIMIT_NOFILE, limits["open_files"])
    if SUPERVISOR_IS_INIT and _counts_processes_by_namespace():
        _lower(resource.RLIMIT_NPROC, 2 * limits["processes"])


def _counts_processes_by_namespace() -> bool:
    """Before Linux 5.14, or with no user namespace of its own, RLIMIT_NPROC also counts processes outside a sandbox."""
    try:
        with open("/proc/self/uid_map") as ranges:
            if ranges.read().split()[2:] != ["1"]:  # A sandbox's own namespace has one user.
                return False
    except OSError:
        return False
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
