"""How much room a job has left in its scratch folders, which are plain folders on the host's disk."""

from __future__ import annotations

import os
import stat

# What any file or folder counts for, besides its content.
ENTRY_BYTES = 4096


def room(workspace: tuple[list[str], int], tmp: tuple[list[str], int]) -> int:
    """Each is some folders and their limit. The answer is for the fuller, and is negative if that is over its limit."""
    return min(workspace[1] - _used(workspace[0]), tmp[1] - _used(tmp[0]) - _deleted_but_open())


def _used(folders: list[str]) -> int:
    total, pending = 0, list(folders)
    while pending:
        with os.scandir(pending.pop()) as entries:
            for entry in entries:
                total += ENTRY_BYTES + entry.stat(follow_symlinks=False).st_size
                pending += [entry.path] * entry.is_dir(follow_symlinks=False)
    return total


def _deleted_but_open() -> int:
    sizes = {}
    for fd in map(int, os.listdir("/dev/fd")):
        try:
            status = os.fstat(fd)
        except OSError:  # The one that listed the folder.
            continue
        if stat.S_ISREG(status.st_mode) and not status.st_nlink and not os.get_inheritable(fd):
            sizes[status.st_dev, status.st_ino] = status.st_size
    return sum(sizes.values())
