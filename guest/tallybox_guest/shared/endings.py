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


def loading_failure(error: Exception) -> Ending:
    import errno

    # Scratch space is memory too.
    if isinstance(error, MemoryError) or getattr(error, "errno", None) in (errno.ENOSPC, errno.ENOMEM, errno.EDQUOT):
        return new(KILLED, "out_of_memory")
    cause = error.strerror if isinstance(error, OSError) else error
    return new(1, "exception", type=type(error).__name__, message=f"the inputs could not be loaded: {cause}")


def collecting_failure(error: BaseException) -> Ending:
    """The runner catches what the code raises, so the code has broken something that the runner needs."""
    if isinstance(error, MemoryError):
        return new(KILLED, "out_of_memory")
    return new(1, "crash", type=type(error).__name__, message=f"the job's outcome could not be collected: {error}")
