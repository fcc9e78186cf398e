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
from ..shared.origin import SUPERVISOR_IS_INIT
from . import kernel
from .host import MustExit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .host import Watches
    from .template import Template

_END_SECONDS = 5
_RSS_UNIT = 1 if sys.platform == "darwin" else 1024

# It is below the supervisor, but belongs to no job.
_template: Template | None = None


class ProcessTree:
    """Every process below the supervisor, and what those that have ended used."""

    def __init__(self) -> None:
        self.is_init = SUPERVISOR_IS_INIT
        # A job under the same user id could otherwise open the stream through /proc, or trace this process.
        self.can_reach_supervisor = not libc.prctl(libc.SET_DUMPABLE, 0) and self.is_init
        if self.is_init:
            # The kernel shields PID 1 only from the signals that it does not handle.
            _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
        else:
            libc.prctl(libc.SET_CHILD_SUBREAPER, 1)
            for number in (_signal.SIGINT, _signal.SIGTERM, _signal.SIGHUP):
                _signal.signal(number, _exit_on_signal)
        self.wakeup, signalled = os.pipe()
        self.fds = [self.wakeup, signalled]
        for fd in self.fds:
            os.set_blocking(fd, False)
        _signal.set_wakeup_fd(signalled, warn_on_full_buffer=False)
        _signal.signal(_signal.SIGCHLD, lambda *_: None)
        self._watched: set[int] = set()
        # For each watched child that has ended: its wait status, its CPU seconds and its peak of memory.
        self.ended: dict[int, tuple[int, float, int]] = {}
        self.begin_job(0)

    def set_template(self, template: Template | None) -> None:
        """From now on the workers are its children."""
        global _template
        _template = template

    def end_template(self) -> None:
        """Its children become the supervisor's."""
        if template := _template:
            send_signal(template.pid, _signal.SIGKILL)
            os.waitpid(template.pid, 0)
            self.reap()
            self.set_template(None)

    def watches(self) -> Watches:
        """What to wait for, to learn that a process has ended."""
        return dict.fromkeys(self._sources_of_endings(), (select.POLLIN, self.reap))

    def _sources_of_endings(self) -> list[int]:
        return [self.wakeup, _template.fd] if _template and _template.has_children else [self.wakeup]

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
        self._is_killed_alone = False
        if worker and not _template:
            self.reap()  # The worker may have ended before there was a handler to notice.

    def reap(self, _events: int = 0) -> bool:
        """Collect the children that have ended. Returns whether any are left."""
        try:  # noqa: SIM105 (contextlib is slow to import)
            os.read(self.wakeup, 4096)
        except BlockingIOError:
            pass
        for ending in _template.endings() if _template else ():
            self._note_ending(*ending)
        # The loop is bounded, or a job that makes orphans without pause could keep the supervisor from its deadline.
        for _ in range(256):
            try:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if not pid:
                return True
            if _template and pid == _template.pid:
                self.set_template(None)
            else:
                self._note_ending(pid, status, usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
        os.kill(os.getpid(), _signal.SIGCHLD)
        return True

    def _note_ending(self, pid: int, status: int, cpu_seconds: float, max_rss: int) -> None:
        self.cpu_seconds += cpu_seconds
        self.peak_rss_bytes = max(self.peak_rss_bytes, max_rss * _RSS_UNIT)
        if pid == self._worker and self.worker_status is None:
            self.worker_status = status
        if pid in self._watched:
            self.ended.setdefault(pid, (status, cpu_seconds, max_rss * _RSS_UNIT))

    def halt(self) -> None:
        """Keep every process from running on, without waiting for any of them to end."""
        if self.is_init and _template and self.worker_status is None and kernel.last_pid() == self._worker:
            # The job has made no other process, so the template need not be disturbed.
            send_signal(self._worker, _signal.SIGKILL)
            self._is_killed_alone = True
        elif self.is_init:
            # Stopping costs nothing. Killing would free the worker's memory while the reply needs the CPU.
            send_signal(-1, _signal.SIGSTOP)
        else:
            self._kill()

    def end_job(self) -> bool:
        """Like `end`, but spares the template.

        A process that forks and exits can slip through a listing. But once the template has no child, that process's
        topmost ancestor is the supervisor's child, which stays listed until it is reaped here. So an empty listing then
        proves that nothing is left.
        """
        deadline = monotonic() + _END_SECONDS
        if self._is_killed_alone:
            self._await_ending()
        while (_template and _template.has_children) or descendants():
            if monotonic() > deadline:
                return False
            if self.is_init:
                send_signal(-1, _signal.SIGSTOP)  # What has stopped cannot fork faster than it is killed.
            else:
                self._kill()
            for pid in descendants():
                send_signal(pid, _signal.SIGKILL)
            self._continue_template()
            self._await_ending()
        self._continue_template()
        self._worker, self._is_killed_alone = 0, False
        return True

    def _await_ending(self) -> None:
        select.select(self._sources_of_endings(), [], [], 0.05)
        self.reap()

    def _continue_template(self) -> None:
        if _template:
            send_signal(_template.pid, _signal.SIGCONT)

    def end(self) -> bool:
        """Kill every process and wait for them. False if one is still there after some seconds."""
        self.set_template(None)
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
    """Every process below this one but the template, zombies included. Empty without /proc."""
    own = os.getpid()
    spared = (own, _template and _template.pid)
    if own == 1:
        return [pid for pid in map(int, filter(str.isdigit, kernel.listing("."))) if pid not in spared]
    found = [own]
    if os.path.exists(f"/proc/{own}/task/{own}/children"):
        for pid in found:
            for task in kernel.listing(f"{pid}/task"):
                found += map(int, kernel.read(f"{pid}/task/{task}/children").split())
    else:
        children: dict[int, list[int]] = {}
        for name in filter(str.isdigit, kernel.listing(".")):
            if fields := status_fields(int(name)):
                children.setdefault(int(fields[1]), []).append(int(name))
        for pid in found:
            found += children.pop(pid, ())
    return [pid for pid in found if pid not in spared]


def status_fields(pid: int) -> list[bytes]:
    """The fields of /proc/PID/stat from the third on, which follow a name that may hold anything."""
    return kernel.read(f"{pid}/stat").rpartition(b")")[2].split()


def send_signal(target: int, number: int) -> None:
    try:  # noqa: SIM105
        os.kill(target, number)
    except (ProcessLookupError, PermissionError):
        pass  # The process has ended. macOS answers with the second error for a group of zombies.


def _exit_on_signal(number: int, _frame: object) -> None:
    _signal.signal(number, _signal.SIG_IGN)  # A second signal must not interrupt the clean-up.
    raise MustExit
