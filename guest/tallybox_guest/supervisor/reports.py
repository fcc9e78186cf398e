"""What the supervisor tells the operator, on the sandbox's own standard error. The host writes each line to its log.

No report may hold user data. An exception's message can (a file's name, a piece of a row), so it is left out unless
the supervisor wrote it.
"""

from __future__ import annotations

import errno
import os

from .host import CannotContinue

_GUEST = "<tallybox>/tallybox_guest/"


def report(text: str) -> None:
    try:  # noqa: SIM105 (contextlib is slow to import)
        os.write(2, f"\ntallybox supervisor: {text}\n".encode(errors="replace"))
    except OSError:
        pass  # The host has left.


def report_crash(error: BaseException) -> None:
    """Reports the exception's class, and the lines of the guest that it passed through, innermost first."""
    what = type(error).__name__
    if isinstance(error, CannotContinue):
        what = str(error)
    elif isinstance(error, OSError) and isinstance(error.errno, int) and error.errno in errno.errorcode:
        what += f" ({errno.errorcode[error.errno]})"
    places: list[str] = []
    step = error.__traceback__
    while step:
        file = step.tb_frame.f_code.co_filename
        if file.startswith(_GUEST):
            places.insert(0, f"{file.removeprefix(_GUEST)}:{step.tb_lineno}")
        step = step.tb_next
    report(f"crashed: {what}, at {', '.join(places[:8])}")
