"""The template: the process from which a reused sandbox forks each job's worker.

A fork inherits all of its parent's memory, freed buffers included. The supervisor passes every job's bytes on, so it
cannot be that parent. The template is forked before the first job and imports the libraries. From then on it is sent
nothing but the new pipes for each worker, which it never reads. All that it learns of a job is what `wait4` tells a
parent, which it passes on.

A job runs as the same user. It cannot read or write the template's memory, which is not dumpable. Any signal that it
sends is ignored, or stops or kills the template; the supervisor continues a stopped one, and exits without one.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _socket
import fcntl
import os
import stat
import sys
from select import POLLIN

from ..shared import libc
from . import fork, kernel
from .host import NEVER, CannotContinue
from .huge_pages import collapse_heap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import NoReturn

    from ..shared.messages import Start
    from .host import Host

_INT_BYTES = 4
# A worker's standard input, and its four pipes.
_DESCRIPTORS = 5
_MESSAGE_BYTES = 256
_SET_PIPE_BYTES = 1031
_INPUT_PIPE_BYTES = 256 << 10


class Template:
    """The template, seen from the supervisor. `private` are descriptors that it must not inherit.

    It answers a request with the worker's pid, and then sends a message for each of its children that ends.
    """

    def __init__(self, start: Start, host: Host, private: list[int]) -> None:
        self._host = host
        self._control, theirs = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
        self.pid = os.fork()
        if self.pid == 0:
            _become_template(start, theirs, [self._control.detach(), *private])
        theirs.close()
        self._control.setblocking(False)
        self.fd = self._control.fileno()
        self._devices = os.open("/dev", os.O_RDONLY | os.O_DIRECTORY)
        self.fds = [self.fd, self._devices]
        self.has_children = False

    def fork_worker(self) -> fork.WorkerProcess:
        worker = fork.WorkerProcess(self._request_fork)
        try:  # noqa: SIM105 (contextlib is slow to import)
            fcntl.fcntl(worker.input, _SET_PIPE_BYTES, _INPUT_PIPE_BYTES)
        except OSError:
            pass  # The user's pipes are at their limit, so rows just pass in more pieces.
        return worker

    def endings(self) -> Iterator[tuple[int, int, float, int]]:
        """For each child that has ended: its pid, its wait status, its CPU seconds and its `ru_maxrss`."""
        while self.has_children:
            try:
                fields = self._control.recv(_MESSAGE_BYTES).split()
            except BlockingIOError:
                return
            # The children of a template that has died are the supervisor's.
            self.has_children = fields[4:] == [b"1"]
            if fields:
                yield int(fields[0]), int(fields[1]), float(fields[2]), int(fields[3])

    def _request_fork(self, pipes: list[int], _ours: list[int]) -> int:
        # Forks share an open file's flags and locks, through which one job could reach the next. So each gets its own.
        null = os.open("null", os.O_RDWR, dir_fd=self._devices)
        rights = b"".join(fd.to_bytes(_INT_BYTES, sys.byteorder) for fd in (null, *pipes))
        answer: list[bytes] = []
        try:
            self._control.sendmsg([b"fork"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, rights)])
            while not answer:
                self._host.wait({self.fd: (POLLIN, lambda _: answer.append(self._control.recv(_MESSAGE_BYTES)))}, NEVER)
        except ConnectionError:
            pass
        finally:
            os.close(null)
        if not any(answer):
            raise CannotContinue("the template has ended")
        self.has_children = True
        return int(answer[0])


def _become_template(start: Start, control: _socket.socket, private: list[int]) -> NoReturn:
    try:
        libc.prctl(libc.SET_PARENT_DEATH_SIGNAL, _signal.SIGKILL)
        fork.leave_supervisor(is_shielded=True)
        libc.prctl(libc.SET_DUMPABLE, 0)  # Where this fails it has for the supervisor, which then serves one job only.
        for fd in private:
            os.close(fd)
        become_worker = fork.warm_up(start)
        files = _open_files([control.fileno(), *kernel.fds])
        collapse_heap()
        while descriptors := _await_descriptors(control):
            if (worker := os.fork()) == 0:
                os.dup2(descriptors[0], 0)
                for fd in (control.detach(), descriptors[0], *kernel.fds):
                    os.close(fd)
                libc.prctl(libc.SET_DUMPABLE, 1)
                _reopen(files)
                become_worker(descriptors[1:])
            control.send(b"%d" % worker)
            for fd in descriptors:
                os.close(fd)
            _pass_on_endings(control)
    except ConnectionError:
        pass  # The supervisor has gone.
    except BaseException as error:
        from .reports import report_crash

        report_crash(error)
    finally:
        os._exit(1)


def _await_descriptors(control: _socket.socket) -> list[int]:
    """Empty once the supervisor has gone."""
    room = _socket.CMSG_SPACE(_DESCRIPTORS * _INT_BYTES)
    extras = control.recvmsg(_MESSAGE_BYTES, room, _socket.MSG_CMSG_CLOEXEC)[1]
    return memoryview(extras[0][2]).cast("i").tolist() if extras else []


def _pass_on_endings(control: _socket.socket) -> None:
    """Returns once no child is left. There can be several, since a worker can clone itself a sibling."""
    has_children = True
    while has_children:
        pid, status, usage = os.wait4(-1, 0)
        try:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            has_children = False
        control.send(b"%d %d %f %d %d" % (pid, status, usage.ru_utime + usage.ru_stime, usage.ru_maxrss, has_children))


def _open_files(own: list[int]) -> list[tuple[int, os.stat_result, int | None]]:
    """What the libraries keep open: each descriptor, its file, and its position if it reads a regular file."""
    files = []
    for fd in set(map(int, kernel.listing("self/fd"))) - {0, 1, 2, *own}:
        try:
            status = os.fstat(fd)
        except OSError:  # One that listed the folder.
            continue
        is_read = stat.S_ISREG(status.st_mode) and fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
        files.append((fd, status, os.lseek(fd, 0, os.SEEK_CUR) if is_read else None))
    return files


def _reopen(files: list[tuple[int, os.stat_result, int | None]]) -> None:
    """Forks share an open file's position, so a job could change what the next one reads. A pipe or the like is cut."""
    for fd, before, position in files:
        try:
            is_still_open = os.path.samestat(os.fstat(fd), before)
        except OSError:  # The library has closed it on being forked.
            continue
        if is_still_open:
            own = os.open(os.devnull, os.O_RDWR) if position is None else os.open(f"/proc/self/fd/{fd}", os.O_RDONLY)
            os.lseek(own, position or 0, os.SEEK_SET)
            os.dup2(own, fd, inheritable=os.get_inheritable(fd))
            os.close(own)
