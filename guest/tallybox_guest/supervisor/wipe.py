"""Wiping a sandbox between two jobs, and checking that it worked.

This runs only after every process of the job has ended, so nothing else changes the files. Whatever cannot be undone
raises, and the supervisor then exits instead of serving another job.
"""

from __future__ import annotations

import fcntl
import os
import resource
import stat
import sys

from ..shared import libc
from ..shared.origin import SUPERVISOR_IS_INIT
from . import kernel
from .host import CannotContinue
from .mounts import unwiped_mount

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..shared.messages import Start

    # A scratch folder's mode, extended attributes and flags.
    Description = tuple[int, dict[str, bytes], bytes]

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_QUEUES = "/dev/mqueue"
_IPC_KINDS = ("msg", "sem", "shm")
_GET_FLAGS = 0x80086601
_RLIMITS = [number for name, number in vars(resource).items() if name.startswith("RLIMIT_")]


def forbid_what_cannot_be_wiped() -> None:
    """Message queues that cannot be listed cannot be removed, so none may be made."""
    if SUPERVISOR_IS_INIT and not os.path.ismount(_QUEUES) and sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_MSGQUEUE, (0, 0))


class InitialState:
    """Remembers the sandbox as it is now, before any job. `template` is that process's pid."""

    def __init__(self, start: Start, more_folders: list[str], template: int) -> None:
        # Unless the supervisor is PID 1, shared memory, IPC objects and the network belong to the whole machine.
        self._owns_namespaces = SUPERVISOR_IS_INIT
        roots = [start["workspace"], start["tmp"], *more_folders]
        if self._owns_namespaces:
            roots += filter(os.path.isdir, ("/dev/shm", _QUEUES))
        self._roots = {root: _Root(root) for root in map(os.path.realpath, roots)}
        self.fds = [root.fd for root in self._roots.values()]
        self._settings = {pid: _settings_of(pid) for pid in (os.getpid(), template)}
        self._network = _network()
        # A mount where a job could leave a file for the next. It is not wiped, since its files may be the host's.
        self.unwiped_mount = unwiped_mount(list(self._roots)) if self._owns_namespaces else None

    def folder(self, path: str) -> int:
        """The descriptor of one of the folders that are wiped."""
        return self._roots[os.path.realpath(path)].fd

    def restore(self) -> None:
        for root in self._roots.values():
            root.restore(may_be_replaced=not self._owns_namespaces)
        if self._owns_namespaces:
            _remove_ipc_objects()
            if _network() != self._network:
                raise CannotContinue("the last job used the loopback interface or left a socket behind")
        if any(_settings_of(pid) != before for pid, before in self._settings.items()):
            raise CannotContinue("the last job ended the template, or changed its or the supervisor's settings")


class _Root:
    """A scratch folder. It is held open, since on some storage drivers each path costs a call to a daemon."""

    def __init__(self, path: str) -> None:
        self._path = path
        self.fd = os.open(path, _FOLDER)
        self._before = _describe(self.fd)
        self._is_writable = os.access(".", os.W_OK, dir_fd=self.fd)

    def restore(self, *, may_be_replaced: bool) -> None:
        """In a sandbox with namespaces the folder is a mount, which no job can replace."""
        fd, (mode, attributes, _) = self.fd, self._before
        if may_be_replaced and not os.path.samestat(os.lstat(self._path), os.stat(fd)):
            raise CannotContinue(f"the last job replaced {self._path}")
        if os.stat(fd).st_mode != mode:
            os.chmod(fd, stat.S_IMODE(mode))
        if sys.platform == "linux":
            for name in _attributes(fd).keys() - attributes.keys():
                os.removexattr(fd, name)
        had_files = bool(os.listdir(fd))
        if had_files:
            empty(os.dup(fd))
        if self._is_writable:
            os.utime(fd)
        if (had_files and os.listdir(fd)) or _describe(fd) != self._before:
            raise CannotContinue(f"{self._path} could not be wiped")


def remove(folder: str) -> None:
    if os.path.isdir(folder):
        os.chdir("/")
        os.chmod(folder, 0o700)
        empty(os.open(folder, _FOLDER))
        os.rmdir(folder)


def _describe(root: int) -> Description:
    return os.stat(root).st_mode, _attributes(root), _flags(root)


def _flags(root: int) -> bytes:
    """Those of `chattr`, which new files inherit."""
    try:
        return fcntl.ioctl(root, _GET_FLAGS, bytes(8))
    except OSError:  # The file system has none.
        return b""


def _attributes(root: int) -> dict[str, bytes]:
    if sys.platform != "linux":
        return {}
    try:
        return {name: os.getxattr(root, name) for name in os.listxattr(root)}
    except OSError as error:
        import errno

        if error.errno != errno.ENOTSUP:
            raise
        return {}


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
    """Returns the names of the subfolders that are not empty."""
    with os.scandir(fd) as scan:
        entries = [(entry.name, entry.is_dir(follow_symlinks=False)) for entry in scan]
    folders = []
    for name, is_folder in entries:
        try:
            (os.rmdir if is_folder else os.unlink)(name, dir_fd=fd)
        except OSError:
            if not is_folder:
                raise
            folders.append(name)
    return folders


def _remove_ipc_objects() -> None:
    for kind in _IPC_KINDS:
        identifiers = _ipc_identifiers(kind)
        for identifier in identifiers:
            libc.call(f"{kind}ctl", identifier, 0, 0, 0)  # IPC_RMID is 0, wherever it stands among the arguments.
        if identifiers and _ipc_identifiers(kind):
            raise CannotContinue(f"a System V {kind} object could not be removed")


def _ipc_identifiers(kind: str) -> list[int]:
    return [int(line.split()[1]) for line in kernel.read(f"sysvipc/{kind}").splitlines()[1:]]


def _network() -> list[bytes]:
    """A closed connection holds its port for a minute, and sockets that were sent through each other outlive a job."""
    # A pod also has an interface that no job can use, whose counters move by themselves.
    loopback = [line for line in kernel.read("net/dev").splitlines() if line.lstrip().startswith(b"lo:")]
    return [*loopback, kernel.read("net/unix")]


def _settings_of(pid: int) -> list[object]:
    """What a job can change in another process of its user. Empty if the process has ended."""
    settings: list[object] = []
    if sys.platform == "linux":
        try:
            settings += [resource.prlimit(pid, limit) for limit in _RLIMITS]
            settings += [os.getpriority(os.PRIO_PROCESS, pid), os.sched_getaffinity(pid), os.sched_getscheduler(pid)]
        except ProcessLookupError:
            return []
    # These files are root's, which a job's user stands for if bubblewrap runs as root.
    settings += [kernel.read(f"{pid}/{name}") for name in ("oom_score_adj", "coredump_filter")]
    return [*settings, libc.scheduling_of(pid)]
