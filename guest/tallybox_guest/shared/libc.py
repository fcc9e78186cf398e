"""The few Linux calls that the `os` module lacks. Each reports failure where it does not exist."""

from __future__ import annotations

import sys

SET_PARENT_DEATH_SIGNAL = 1
SET_DUMPABLE = 4
SET_CHILD_SUBREAPER = 36

_library = None
if sys.platform == "linux":
    try:
        import ctypes

        _library = ctypes.CDLL(None)
    except (ImportError, OSError):
        pass  # An interpreter built without libffi, or linked statically.


def call(function: str, *arguments: int) -> bool:
    return _library is not None and _library[function](*map(ctypes.c_long, arguments)) == 0


def prctl(option: int, value: int) -> bool:
    return call("prctl", option, value, 0, 0, 0)
