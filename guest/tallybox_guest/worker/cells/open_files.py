"""Sees to it that what a cell wrote has left Python's buffers when the cell ends, and that the next one can print."""

from __future__ import annotations

import gc
import io
import os
import sys
import weakref

from .. import shutdown

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Text first, since flushing it fills the buffer below.
_LAYERS = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)


class OpenFiles:
    """Files are flushed but never closed, since a later cell may write more."""

    def __init__(self) -> None:
        self._descriptors: dict[int, int] = {}
        self._files: list[weakref.ref[Any]] = []
        self._streams = {"stdout": sys.stdout, "stderr": sys.stderr}
        # A cell's own wrapper around `sys.stdout.buffer` would close that buffer if it were freed.
        self._replaced: list[Any] = []

    def flush(self) -> None:
        descriptors = {fd: _inode(fd) for fd in shutdown.writable_files()}
        files = [reference() for reference in self._files]
        # The search visits every object, so it is not repeated for a log or a database that simply stays open.
        if not descriptors:
            files = []
        elif descriptors != self._descriptors or not all(map(_is_open, files)):
            found = [candidate for candidate in gc.get_objects() if issubclass(type(candidate), _LAYERS)]
            found = [file for file in found if _descriptor(file) in descriptors]  # Flushing a pipe could block.
            files = [file for layer in _LAYERS for file in found if isinstance(file, layer)]
        self._descriptors, self._files = descriptors, list(map(weakref.ref, files))
        for file in (*files, sys.stdout, sys.stderr, *self._streams.values()):
            shutdown.attempt(file, "flush")

    def restore_streams(self) -> None:
        """A cell that redirected or closed a stream, perhaps by failing halfway, must not silence all later ones."""
        for fd, name, errors in ((1, "stdout", "tallybox"), (2, "stderr", "backslashreplace")):
            if not _is_open(self._streams[name]):
                raw = io.FileIO(fd, "w", closefd=False)
                self._streams[name] = io.TextIOWrapper(raw, "utf-8", errors, write_through=True)
            if (current := getattr(sys, name, None)) is not self._streams[name]:
                if isinstance(current, io.TextIOWrapper):
                    self._replaced.append(current)
                setattr(sys, name, self._streams[name])


def _inode(fd: int) -> int:
    try:
        return os.fstat(fd).st_ino
    except OSError:  # A thread has just closed it.
        return 0


def _descriptor(file: Any) -> int | None:
    try:
        return int(file.fileno())
    except (AttributeError, OSError, ValueError):  # Closed, or in memory.
        return None


def _is_open(file: Any) -> bool:
    try:
        return not file.closed
    except (AttributeError, ValueError):  # Freed, or detached from its buffer.
        return False
