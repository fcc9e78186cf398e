"""The processes below the supervisor: finding, reaping and ending them, and staying out of their reach.

As PID 1 the supervisor signals its whole namespace at once. Anywhere else that call would hit every process of the
user, so it signals the worker's group and, on Linux, each descendant that it finds as their subreaper.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
import select
import sys
from time import monotonic

from ..shared import libc
from .host import MustExit

_END_SECONDS = 5
_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


class ProcessTree:
    """Every process below the supervisor, and what those that have ended used."""

    def __init__(self) -> None:
        self.is_init = os.getpid() == 1
        # A job under the same user id could otherwise open the stream through /proc, or trace this process.
        self.can_reach_supervisor = not libc.prctl(libc.SET_DUMPABLE, 0) and self.is_init
        if self.is_init:
            # The kernel shields PID 1 only from the signals that it does not handle.
            _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
        else:
            libc.prctl(libc.SET_CHILD_SUBREAPER, 1)
            for number in (_signal.SIGINT, _signal.SIGTERM, _signal.SIGHUP):
                _signal.signal(number, _exit_on_signal)
        self.fds = list(os.pipe())
        self.wakeup = self.fds[0]
        for fd in self.fds:
            os.set_blocking(fd, False)
        _signal.set_wakeup_fd(self.fds[1], warn_on_full_buffer=False)
        _signal.signal(_signal.SIGCHLD, lambda *_: None)
        self._watched: set[int] = set()
        # For each watched child that has ended: its wait status, its CPU seconds and its peak of memory.
        self.ended: dict[int, tuple[int, float, int]] = {}
        self.begin_job(0)

    def watch(self, pid: int) -> None:
        """Keep this child's ending in `ended`, until `forget`. A notebook has several workers at once."""
        self._watched.add(pid)
        if pid == self._worker and self.worker_status is not None:
            self.ended[pid] = self.worker_status, self.cpu_seconds, self.peak_rss_bytes

    def forget(self, pid: int) -> None:
        self._watched.discard(pid)
        self.ended.pop(pid, None)

    def begin_job(self, worker: int) -> None:
        """Start counting for a new job, whose first process is `worker`."""
        self._worker = worker
        self.worker_status: int | None = None
        self.cpu_seconds = 0.0
        self.peak_rss_bytes = 0
        if worker:
            self.reap()  # The worker may have ended before there was a handler to notice.

    def reap(self, _events: int = 0) -> bool:
        """Collect the children that have ended. Returns whether any are left."""
        try:  # noqa: SIM105 (contextlib is slow to import)
            os.read(self.wakeup, 4096)
        except BlockingIOError:
            pass
        # The loop is bounded, or a job that makes orphans without pause could keep the supervisor from its deadline.
        for _ in range(256):
            try:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if not pid:
                return True
            self.cpu_seconds += usage.ru_utime + usage.ru_stime
            self.peak_rss_bytes = max(self.peak_rss_bytes, usage.ru_maxrss * _RSS_UNIT)
            if pid == self._worker and self.worker_status is None:
                self.worker_status = status
            if pid in self._watched:
                self.ended.setdefault(pid, (status, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * _RSS_UNIT))
        os.kill(os.getpid(), _signal.SIGCHLD)
        return True

    def halt(self) -> None:
        """Keep every process from running on, without waiting for any of them to end."""
        if self.is_init:
            # Stopping costs nothing. Killing would free the worker's memory while the reply needs the CPU.
            send_signal(-1, _signal.SIGSTOP)
        else:
            self._kill()

    def end(self) -> bool:
        """Kill every process and wait for them. False if one is still there after some seconds."""
        deadline = monotonic() + _END_SECONDS
        self._kill()
        while self.reap():
            if monotonic() > deadline:
                return False
            select.select([self.wakeup], [], [], 0.05)
            self._kill()
        self._worker = 0
        return True

    def _kill(self) -> None:
        if self.is_init:
            send_signal(-1, _signal.SIGKILL)
            return
        # List before killing: a process is hard to find while it moves from a dying parent to this one.
        found = descendants()
        if self._worker:
            send_signal(-self._worker, _signal.SIGKILL)
            if self.worker_status is None:
                found.append(self._worker)
        found += (-pid for pid in self._watched - self.ended.keys())
        for pid in found:
            send_signal(pid, _signal.SIGKILL)


def descendants() -> list[int]:
    """Every process below this one, zombies included. Empty without /proc."""
    own = os.getpid()
    if own == 1:
        return [int(name) for name in listing("/proc") if name.isdigit() and name != "1"]
    found = [own]
    if os.path.exists(f"/proc/{own}/task/{own}/children"):
        for pid in found:
            for task in listing(f"/proc/{pid}/task"):
                found += map(int, kernel_file(f"/proc/{pid}/task/{task}/children").split())
    else:
        children: dict[int, list[int]] = {}
        for name in filter(str.isdigit, listing("/proc")):
            if fields := status_fields(int(name)):
                children.setdefault(int(fields[1]), []).append(int(name))
        for pid in found:
            found += children.pop(pid, ())
    return found[1:]


def status_fields(pid: int) -> list[bytes]:
    """The fields of /proc/PID/stat from the third on, which follow a name that may hold anything."""
    return kernel_file(f"/proc/{pid}/stat").rpartition(b")")[2].split()


def kernel_file(path: str) -> bytes:
    """Empty when the file does not exist, or its process no longer does."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""


def listing(path: str) -> list[str]:
    try:
        return os.listdir(path)
    except OSError:
        return []


def send_signal(target: int, number: int) -> None:
    try:  # noqa: SIM105
        os.kill(target, number)
    except (ProcessLookupError, PermissionError):
        pass  # The process has ended. macOS answers with the second error for a group of zombies.


def _exit_on_signal(number: int, _frame: object) -> None:
    _signal.signal(number, _signal.SIG_IGN)  # A second signal must not interrupt the clean-up.
    raise MustExit
