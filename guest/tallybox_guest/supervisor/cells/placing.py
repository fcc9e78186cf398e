"""Writes and deletes the workspace files that the host names.

The notebook's processes may be running, and may have put anything at a path. No link is followed, and whatever is in a
staged file's way is replaced, since the host's copy of the workspace is the one that counts.
"""

from __future__ import annotations

import os
import stat

from ...shared import frames
from .. import wipe

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def create(workspace: str, name: str, *, in_place: bool) -> int:
    """Returns the descriptor of an empty file. It is a new one, unless `in_place` and there is a plain one to empty."""
    folder, last = _open_parent(workspace, name, make=True)
    try:
        mode = _mode(folder, last)
        if in_place and stat.S_ISREG(mode) and (fd := _emptied(folder, last)) is not None:
            return fd
        if stat.S_ISDIR(mode):
            wipe.empty(_open_folder(last, folder))
            os.rmdir(last, dir_fd=folder)
        elif mode:
            os.unlink(last, dir_fd=folder)
        return os.open(last, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=folder)
    finally:
        os.close(folder)


def delete(workspace: str, name: str) -> None:
    """Does nothing if there is no such file."""
    try:
        folder, last = _open_parent(workspace, name, make=False)
    except FileNotFoundError:
        return
    try:
        if stat.S_ISREG(_mode(folder, last)):
            os.unlink(last, dir_fd=folder)
    finally:
        os.close(folder)


def _emptied(folder: int, name: str) -> int | None:
    """None if the file cannot be written to, or has another name as well."""
    try:
        fd = os.open(name, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    except OSError:
        return None
    status = os.fstat(fd)
    if not stat.S_ISREG(status.st_mode) or status.st_nlink > 1:
        os.close(fd)
        return None
    os.ftruncate(fd, 0)
    return fd


def _open_parent(workspace: str, name: str, *, make: bool) -> tuple[int, str]:
    *steps, last = name.split("/")
    if not {"", ".", ".."}.isdisjoint([*steps, last]):
        raise frames.ProtocolError("the host named a file that is not below the workspace")
    folder = _open_folder(workspace, None)
    try:
        for step in steps:
            mode = _mode(folder, step)
            if not stat.S_ISDIR(mode):
                if not make:
                    raise FileNotFoundError(name)
                if mode:
                    os.unlink(step, dir_fd=folder)
                os.mkdir(step, dir_fd=folder)
            parent, folder = folder, _open_folder(step, folder)
            os.close(parent)
    except OSError:
        os.close(folder)
        raise
    return folder, last


def _open_folder(name: str, parent: int | None) -> int:
    mode = _mode(parent, name)
    if stat.S_ISDIR(mode) and mode & stat.S_IRWXU != stat.S_IRWXU:
        os.chmod(name, stat.S_IMODE(mode) | stat.S_IRWXU, dir_fd=parent)
    return os.open(name, _FOLDER, dir_fd=parent)


def _mode(folder: int | None, name: str) -> int:
    try:
        return os.lstat(name, dir_fd=folder).st_mode
    except FileNotFoundError:
        return 0
