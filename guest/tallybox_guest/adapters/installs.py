"""Fails an attempt to install a package at once; pip would spend most of the deadline retrying a missing network."""

from __future__ import annotations

import functools
import os
import re
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_INSTALL = re.compile(r"(^|[;&|]\s*|\s-m\s*|\buv\s+|\s-c\s+)(\S*/)?pip[\d.]*\s+(-\S+\s+)*install\b")


class InstallBlocked(PermissionError):
    """The job tried to run `pip install`."""


@functools.cache  # An audit hook cannot be removed, so a notebook's cells share one.
def refuse() -> None:
    """Call this only for code that mentions pip, since an audit hook slows every call that raises an event."""
    sys.addaudithook(_watch)


def _watch(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "import" and arguments[0].startswith("pip._internal"):
        raise InstallBlocked("pip install is not available in a job")
    if event in ("os.system", "subprocess.Popen"):
        command = arguments[0] if event == "os.system" else arguments[1]
        words = command if isinstance(command, (list, tuple)) else [command]
        if _INSTALL.search(" ".join(map(os.fsdecode, words))):
            raise InstallBlocked("pip install is not available in a job")
