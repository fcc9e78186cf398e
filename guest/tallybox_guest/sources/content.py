"""Holds the bytes of a Parquet or Arrow file once, where both Arrow and DuckDB can read them.

That is a file without a name, in memory. It takes no room in the workspace or in /tmp, which are smaller than a table.
"""

from __future__ import annotations

import mmap
import os

from ..shared import frames
from ..shared.origin import IS_WASI

# Smaller files get a descriptor only when SQL reads them, since a turn can have hundreds of results.
_OWN_FILE_BYTES = 4 << 20


class Content:
    def __init__(self, tmp: str) -> None:
        self.size = 0
        self._tmp = tmp
        self._bytes: bytearray | mmap.mmap = bytearray()
        self._fd: int | None = None
        self._inode = 0

    def write(self, piece: bytes) -> None:
        self.size += len(piece)
        if self._fd is not None:
            frames.write_all(self._fd, piece)
        elif isinstance(self._bytes, bytearray):
            self._bytes += piece
            if self.size >= _OWN_FILE_BYTES and not IS_WASI:  # That has neither reader, and cannot map a file.
                self._move_to_file()

    def finish(self) -> None:
        """Call this after the last piece. A file that is open for writing would slow the end of the job."""
        if self._fd is not None and os.path.exists(f"/proc/self/fd/{self._fd}"):
            writable, self._fd = self._fd, os.open(f"/proc/self/fd/{self._fd}", os.O_RDONLY)
            os.close(writable)

    def discard(self) -> None:
        try:
            if self._fd is not None:
                os.close(self._checked(self._fd))
        except OSError:
            pass  # The code has closed it.
        self._fd = None

    # A notebook lets go of its tables when it gets new ones.
    __del__ = discard

    def view(self) -> memoryview:
        if self._fd is not None and not isinstance(self._bytes, mmap.mmap):
            self._bytes = mmap.mmap(self._checked(self._fd), self.size, prot=mmap.PROT_READ)
        return memoryview(self._bytes).toreadonly()

    def path(self) -> str:
        if self._fd is None:
            self._move_to_file()
            self.finish()
        assert self._fd is not None
        return f"{'/proc/self' if os.path.isdir('/proc/self') else '/dev'}/fd/{self._checked(self._fd)}"

    def _move_to_file(self) -> None:
        if hasattr(os, "memfd_create"):
            self._fd = os.memfd_create("rows")
        else:  # macOS, where only a replication package or the `process` backend runs.
            path = f"{self._tmp}/.rows"
            self._fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
            os.unlink(path)
        self._inode = os.fstat(self._fd).st_ino
        frames.write_all(self._fd, bytes(self._bytes))
        self._bytes = bytearray()

    def _checked(self, fd: int) -> int:
        # A job that closes every descriptor may since have opened a file of its own under the same number.
        if os.fstat(fd).st_ino != self._inode:
            raise OSError("the code closed the file that held a table's rows")
        return fd
