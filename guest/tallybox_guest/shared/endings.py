"""Builds the account of how a job ended."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .messages import Ending


# The exit code of a process that was ended by SIGKILL.
KILLED = 128 + 9


def new(
    exit_code: int,
    kind: str | None = None,
    *,
    type: str | None = None,
    message: str | None = None,
    line: int | None = None,
    traceback: str | None = None,
    hint: str | None = None,
    clean: bool = False,
) -> Ending:
    return {
        "exit_code": exit_code,
        "kind": kind,
        "type": type,
        "message": message,
        "line": line,
        "traceback": traceback,
        "hint": hint,
        "clean": clean,
        "warnings": [],
        "left_out": [],
    }
