"""The supervisor: owns the stream, forks a worker for each job, and outlives whatever the job does.

It is one thread around one `poll`. Modules are imported as late as they can be, because each is compiled at every
start: a single-use worker is forked first, so that the two processes compile their halves side by side.
"""

from __future__ import annotations

import gc
import json
import os
import sys

from . import frames

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

    from .cgroup import Counters
    from .host import Host
    from .processes import Family

# After its only job the supervisor leaves the CPU to the reply, and lets the host hang up first.
_PARTING_SECONDS = 1.0


class Worker:
    """A forked worker, seen from the supervisor: its pid and our ends of its pipes.

    `preloaded` is None when the worker has to warm itself up. `private` are descriptors that it must not inherit.
    """

    def __init__(self, start: dict[str, Any], preloaded: list[str] | None, private: list[int]) -> None:
        feed, self.feed = os.pipe()
        self.reports, reports = os.pipe()
        self.stdout, stdout = os.pipe()
        self.stderr, stderr = os.pipe()
        self.fds = [self.feed, self.reports, self.stdout, self.stderr]
        self.pid = os.fork()
        if self.pid == 0:
            try:
                for fd in self.fds + private:
                    os.close(fd)
                from . import worker

                worker.main(start, preloaded, feed, reports, stdout, stderr)
            except BaseException:
                sys.__excepthook__(*sys.exc_info())
            finally:
                os._exit(1)
        for fd in (feed, reports, stdout, stderr):
            os.close(fd)
        for fd in self.fds:
            os.set_blocking(fd, False)

    def close(self) -> None:
        for fd in self.fds:
            os.close(fd)


def main() -> NoReturn:
    stream = _take_stream()
    try:
        kind, payload = frames.read(stream[0])
    except EOFError:
        os._exit(0)
    if kind != frames.START:
        sys.exit(f"tallybox guest: the first frame is of kind {kind}, not Start")
    start = json.loads(payload)
    _make_scratch(start)
    worker = None
    if not start["reuse"]:
        if _has_own_mounts_folder(start):
            _link_data_folder()
        worker = Worker(start, None, stream)

    from .cgroup import Counters
    from .host import Dismissed, Host
    from .processes import Family

    host, family, status = Host(stream[0], stream[1], start["lease_seconds"]), Family(), 1
    try:
        counters = Counters(in_container=family.is_init and not start["rlimits"])
        if worker:
            from .job import Job

            Job(start, host, family, counters, worker).serve()
        else:
            _serve_many(start, host, family, counters, stream)
        host.linger(_PARTING_SECONDS)
    except Dismissed:
        status = 0
    except BaseException:
        sys.__excepthook__(*sys.exc_info())
    finally:
        try:
            _leave(start, family)
        finally:
            os._exit(status)


def _take_stream() -> list[int]:
    """Move the stream off descriptors 0 and 1, where a stray print could corrupt it."""
    stream = [os.dup(0), os.dup(1)]
    null = os.open(os.devnull, os.O_RDWR)
    os.dup2(null, 0)
    os.dup2(null, 1)
    os.close(null)
    return stream


def _make_scratch(start: dict[str, Any]) -> None:
    home = f"{start['tmp']}/home"
    os.umask(0o022)
    os.makedirs(start["workspace"], exist_ok=True)
    os.makedirs(home, exist_ok=True)
    os.environ.update(HOME=home, TMPDIR=start["tmp"])
    os.chdir(start["workspace"])


def _has_own_mounts_folder(start: dict[str, Any]) -> bool:
    """A container gets an empty /mnt, since an engine cannot mount the workspace twice or add a link to an image."""
    is_confined = os.getpid() == 1 and start["workspace"] == "/workspace"
    return is_confined and os.path.ismount("/mnt") and os.access("/mnt", os.W_OK)


def _link_data_folder() -> None:
    try:
        os.symlink("/workspace", "/mnt/data")
        os.chmod("/mnt", 0o555)  # A file saved beside the link would be lost in silence.
    except OSError:
        pass  # The worker then points the code's own paths at the workspace.


def _serve_many(start: dict[str, Any], host: Host, family: Family, counters: Counters, stream: list[int]) -> None:
    from .huge_pages import collapse_heap
    from .job import Job
    from .wipe import CleanSlate
    from .worker import warm_up

    has_mounts = _has_own_mounts_folder(start)
    slate = CleanSlate(start, ["/mnt"] if has_mounts else [])
    preloaded = warm_up(start["preload"])
    collapse_heap()
    while True:
        if has_mounts:
            _link_data_folder()
        worker = Worker(start, preloaded, stream + family.fds + counters.fds)
        if not Job(start, host, family, counters, worker).serve():
            return
        worker.close()
        if not family.end():
            raise RuntimeError("a process of the last job would not end")
        slate.restore()
        os.mkdir(os.environ["HOME"])
        gc.collect()  # The next worker must not find this job among the garbage.


def _leave(start: dict[str, Any], family: Family) -> None:
    family.end()
    if start["remove_on_exit"]:
        from .wipe import remove

        remove(start["remove_on_exit"])
