"""Reading what the kernel shows in /proc. Where it shows nothing, or there is no /proc, the answer is empty."""

from __future__ import annotations

import os

_READ_BYTES = 64 << 10
try:
    # Paths start from here, since on some storage drivers each one that starts from / costs a call to a daemon.
    fds = [os.open("/proc", os.O_RDONLY | os.O_DIRECTORY)]
except OSError:
    fds = []


def read(path: str) -> bytes:
    """A relative `path` is below /proc."""
    content = b""
    try:
        fd = os.open(path, os.O_RDONLY, dir_fd=fds[0])
        try:
            while piece := os.read(fd, _READ_BYTES):
                content += piece
        finally:
            os.close(fd)
    except (OSError, IndexError):
        return b""
    return content


def listing(path: str) -> list[str]:
    """A relative `path` is below /proc."""
    try:
        fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY, dir_fd=fds[0])
        try:
            return os.listdir(fd)
        finally:
            os.close(fd)
    except (OSError, IndexError):
        return []


def last_pid() -> int:
    """The last that was given out in this namespace, to a process or a thread. 0 if that is not known."""
    return int(read("loadavg").rpartition(b" ")[2] or 0)
