"""Runs a shell command. The worker becomes the shell, so the supervisor reads the outcome from its wait status."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import errno
import os
import sys

from ..adapters import determinism
from ..job import paths
from ..shared import endings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..shared.messages import Ending

# The status with which a shell reports a program that it cannot find.
_NOT_FOUND = 127


def become(command: str, workspace: str) -> Ending:
    """Returns only if the shell could not be started."""
    if workspace != paths.WORKSPACE and paths.WORKSPACE in command:
        from . import relocation

        command = relocation.rewrite_command(command, workspace)
    os.environ.update(environment())
    for number in (_signal.SIGINT, _signal.SIGPIPE, _signal.SIGXFSZ):  # Python ignores the last two.
        _signal.signal(number, _signal.SIG_DFL)
    try:
        os.execvp("bash", ["bash", "-c", command])
    except ValueError:
        return _failure("the command holds a NUL character", "Remove it, or write it as $'\\0'.")
    except OSError as error:
        if error.errno == errno.E2BIG:
            return _failure("the command is too long", "Stage it as a file, and run that file with bash.")
        return _failure(f"bash could not be started: {error.strerror}", "Use an environment whose image has bash.")


def environment() -> dict[str, str]:
    # `python3` must be the interpreter that has the environment's packages.
    own_folder, path = os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)
    if own_folder and own_folder not in path.split(":"):
        path = f"{own_folder}:{path}"
    return {**os.environ, "PATH": path, "SOURCE_DATE_EPOCH": determinism.EMBEDDED_DATE, "MPLBACKEND": "agg"}


def _failure(message: str, hint: str) -> Ending:
    return endings.new(_NOT_FOUND, "exception", type="CommandError", message=message, hint=hint)
