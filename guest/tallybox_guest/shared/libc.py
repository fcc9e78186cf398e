"""The few Linux calls that the `os` module lacks. Each reports failure where it does not exist."""

from __future__ import annotations

import os
import sys

SET_PARENT_DEATH_SIGNAL = 1
SET_DUMPABLE = 4
SET_CHILD_SUBREAPER = 36

# The numbers of `sched_getattr` and `ioprio_get`, for which the C library has no function.
_SCHEDULING_CALLS = {"x86_64": (315, 252), "aarch64": (275, 31)}.get(os.uname().machine)
_SCHEDULING_BYTES = 56
_ONE_PROCESS = 1

_library = None
if sys.platform == "linux":
    try:
        import ctypes

        _library = ctypes.CDLL(None)
    except (ImportError, OSError):
        pass  # An interpreter built without libffi, or linked statically.


def call(function: str, *arguments: int) -> bool:
    return _library is not None and getattr(_library, function)(*map(ctypes.c_long, arguments)) == 0


def prctl(option: int, value: int) -> bool:
    return call("prctl", option, value, 0, 0, 0)


def scheduling_of(pid: int) -> tuple[bytes, int] | None:
    """How the kernel shares out the processor and the disk to a process, beyond what `os` can ask."""
    if _library is None or _SCHEDULING_CALLS is None:
        return None
    processor, disk = _SCHEDULING_CALLS
    attributes = ctypes.create_string_buffer(_SCHEDULING_BYTES)
    _library.syscall(processor, pid, attributes, _SCHEDULING_BYTES, 0)
    return attributes.raw, _library.syscall(disk, _ONE_PROCESS, pid)
