"""Wiping a sandbox between two jobs, and checking that it worked.

This runs only after every process of the job has ended, so nothing else changes the files. Whatever cannot be undone
raises, and the supervisor then exits instead of serving another job.
"""

from __future__ import annotations

import os
import resource
import stat
import sys

from ..shared import libc
from .host import CannotContinue
from .mounts import unwiped_mount
from .processes import kernel_file, listing

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..shared.messages import Start

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_QUEUES = "/dev/mqueue"
_RLIMITS = [number for name, number in vars(resource).items() if name.startswith("RLIMIT_")]


class InitialState:
    """Remembers the sandbox as it is now, before any job."""

    def __init__(self, start: Start, more_folders: list[str]) -> None:
        # Unless the supervisor is PID 1, shared memory and IPC objects belong to the whole machine.
        self._owns_namespaces = os.getpid() == 1
        roots = [start["workspace"], start["tmp"], *more_folders]
        if self._owns_namespaces:
            roots += filter(os.path.isdir, ("/dev/shm", _QUEUES))
            if not os.path.ismount(_QUEUES) and sys.platform == "linux":
                # Message queues that cannot be listed cannot be removed, so none may be made.
                resource.setrlimit(resource.RLIMIT_MSGQUEUE, (0, 0))
        self._roots = {root: _describe(root) for root in map(os.path.realpath, roots)}
        self._settings = _inherited_settings()
        # A mount where a job could leave a file for the next. It is not wiped, since its files may be the host's.
        self.unwiped_mount = unwiped_mount(list(self._roots)) if self._owns_namespaces else None

    def restore(self) -> None:
        for root, before in self._roots.items():
            _restore_root(root, before)
        if self._owns_namespaces:
            _remove_ipc_objects()
        if _inherited_settings() != self._settings:
            raise CannotContinue("the last job changed the supervisor's limits or scheduling")


def remove(folder: str) -> None:
    if os.path.isdir(folder):
        os.chdir("/")
        os.chmod(folder, 0o700)
        empty(os.open(folder, _FOLDER))
        os.rmdir(folder)


def _describe(root: str | int) -> tuple[int, int, dict[str, bytes]]:
    status = os.stat(root)
    return status.st_ino, status.st_mode, _attributes(root)


def _attributes(root: str | int) -> dict[str, bytes]:
    if sys.platform != "linux":
        return {}
    try:
        return {name: os.getxattr(root, name) for name in os.listxattr(root)}
    except OSError as error:
        import errno

        if error.errno != errno.ENOTSUP:
            raise
        return {}


def _restore_root(root: str, before: tuple[int, int, dict[str, bytes]]) -> None:
    """Empty a scratch folder. Uses a descriptor, since on some storage drivers each path costs a call to a daemon."""
    inode, mode, attributes = before
    status = os.lstat(root)
    if status.st_ino != inode or not stat.S_ISDIR(status.st_mode):
        raise CannotContinue(f"the last job replaced {root}")
    if status.st_mode != mode:
        os.chmod(root, stat.S_IMODE(mode))
    fd = os.open(root, _FOLDER)
    try:
        if sys.platform == "linux":
            for name in _attributes(fd).keys() - attributes.keys():
                os.removexattr(fd, name)
        empty(os.dup(fd))
        if os.access(".", os.W_OK, dir_fd=fd):
            os.utime(fd)
        if os.listdir(fd) or _describe(fd) != before:
            raise CannotContinue(f"{root} could not be wiped")
    finally:
        os.close(fd)


def empty(fd: int) -> None:
    """Delete everything below a folder with no recursion, since a tree can be of any depth, and close `fd`."""
    try:
        pending = [_unlink_files(fd)]  # For each level down to the open folder: its subfolders that still exist.
        while pending[-1] or len(pending) > 1:
            if pending[-1]:
                os.chmod(pending[-1][-1], 0o700, dir_fd=fd)
                fd = _step(fd, pending[-1][-1])
                pending.append(_unlink_files(fd))
            else:
                pending.pop()
                fd = _step(fd, "..")
                os.rmdir(pending[-1].pop(), dir_fd=fd)
    finally:
        os.close(fd)


def _step(fd: int, name: str) -> int:
    following = os.open(name, _FOLDER, dir_fd=fd)
    os.close(fd)
    return following


def _unlink_files(fd: int) -> list[str]:
    """Returns the names of the subfolders."""
    with os.scandir(fd) as scan:
        entries = [(entry.name, entry.is_dir(follow_symlinks=False)) for entry in scan]
    for name, is_folder in entries:
        if not is_folder:
            os.unlink(name, dir_fd=fd)
    return [name for name, is_folder in entries if is_folder]


def _remove_ipc_objects() -> None:
    for kind in listing("/proc/sysvipc"):
        identifiers = _ipc_identifiers(kind)
        for identifier in identifiers:
            libc.call(f"{kind}ctl", identifier, 0, 0, 0)  # IPC_RMID is 0, wherever it stands among the arguments.
        if identifiers and _ipc_identifiers(kind):
            raise CannotContinue(f"a System V {kind} object could not be removed")


def _ipc_identifiers(kind: str) -> list[int]:
    return [int(line.split()[1]) for line in kernel_file(f"/proc/sysvipc/{kind}").splitlines()[1:]]


def _inherited_settings() -> list[object]:
    """What a job under the same user id can change in the supervisor, and the next worker would inherit."""
    settings: list[object] = [*map(resource.getrlimit, _RLIMITS), os.getpriority(os.PRIO_PROCESS, 0)]
    if sys.platform == "linux":
        settings += [os.sched_getaffinity(0), os.sched_getscheduler(0)]
    return settings
