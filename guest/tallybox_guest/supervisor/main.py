"""The supervisor: owns the stream, forks a worker for each job, and outlives whatever the job does.

It is one thread around one `poll`. Modules are imported as late as they can be, because each is compiled at every
start: a single-use worker is forked first, so that the two processes compile their modules at the same time.
"""

from __future__ import annotations

import gc
import json
import os
import sys

from ..shared import frames
from .fork import WorkerProcess

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

    from ..shared.messages import Start
    from .cgroup import Counters
    from .host import Host
    from .processes import ProcessTree

# After its last job the supervisor waits this long for the host to hang up, since exiting takes CPU from the reply.
_HANG_UP_SECONDS = 1.0


def main() -> NoReturn:
    stream = _take_stream()
    try:
        kind, payload = frames.read(stream[0])
    except EOFError:
        os._exit(0)
    if kind != frames.START:
        sys.exit(f"tallybox guest: the first frame is of kind {kind}, not Start")
    start: Start = json.loads(payload)
    _make_scratch(start)
    worker = None
    if not start["reuse"]:
        if _has_own_mounts_folder(start):
            _link_data_folder()
        worker = WorkerProcess(start, None, stream)

    from .cgroup import Counters
    from .host import Host, MustExit
    from .processes import ProcessTree

    host = Host(stream[0], stream[1], start["idle_seconds"])
    processes = ProcessTree()
    status = 1
    try:
        counters = Counters(in_container=processes.is_init and not start["rlimits"])
        if worker:
            _serve(start, host, processes, counters, stream, worker)
        else:
            _serve_many(start, host, processes, counters, stream)
        host.wait_for_hang_up(_HANG_UP_SECONDS)
    except MustExit:
        status = 0
    except BaseException as error:
        from .reports import report_crash

        report_crash(error)
    finally:
        try:
            _clean_up(start, processes)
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


def _make_scratch(start: Start) -> None:
    home = f"{start['tmp']}/home"
    os.umask(0o022)
    os.makedirs(start["workspace"], exist_ok=True)
    os.makedirs(home, exist_ok=True)
    os.environ.update(HOME=home, TMPDIR=start["tmp"])
    os.chdir(start["workspace"])


def _has_own_mounts_folder(start: Start) -> bool:
    """A container gets an empty /mnt, since an engine cannot mount the workspace twice or add a link to an image."""
    is_confined = os.getpid() == 1 and start["workspace"] == "/workspace"
    return is_confined and os.path.ismount("/mnt") and os.access("/mnt", os.W_OK)


def _link_data_folder() -> None:
    try:
        os.symlink("/workspace", "/mnt/data")
        os.chmod("/mnt", 0o555)  # A file saved beside the link would be lost in silence.
    except OSError:
        pass  # The worker then points the code's own paths at the workspace.


def _serve(
    start: Start, host: Host, processes: ProcessTree, counters: Counters, stream: list[int], worker: WorkerProcess
) -> bool:
    """Serve one job, or a whole notebook. Returns whether the sandbox may serve another job."""
    from .host import MustExit
    from .supervised_job import SupervisedJob

    job = SupervisedJob(start, host, processes, counters, worker)
    is_reusable = job.serve()
    if job.opening:
        from .cells.sandbox import Sandbox
        from .cells.server import Server

        sandbox = Sandbox(start, processes, counters, worker, stream + processes.fds + counters.fds)
        Server(host, sandbox, job.opening).serve()
        raise MustExit
    return is_reusable


def _serve_many(start: Start, host: Host, processes: ProcessTree, counters: Counters, stream: list[int]) -> None:
    from ..worker.main import warm_up
    from . import supervised_job  # noqa: F401 (compiled before the heap is collapsed)
    from .host import CannotContinue
    from .huge_pages import collapse_heap
    from .wipe import InitialState

    has_mounts = _has_own_mounts_folder(start)
    initial_state = InitialState(start, ["/mnt"] if has_mounts else [])
    if initial_state.unwiped_mount:
        from .reports import report

        report(f"not reusing this sandbox, since jobs can write to {initial_state.unwiped_mount}, which is not wiped")
        start["reuse"] = False
    preloaded = warm_up(start["preload"])
    collapse_heap()
    while True:
        if has_mounts:
            _link_data_folder()
        worker = WorkerProcess(start, preloaded, stream + processes.fds + counters.fds)
        if not _serve(start, host, processes, counters, stream, worker):
            return
        worker.close()
        if not processes.end():
            raise CannotContinue("a process of the last job would not end")
        initial_state.restore()
        os.mkdir(os.environ["HOME"])
        gc.collect()  # The next worker must not find this job among the garbage.


def _clean_up(start: Start, processes: ProcessTree) -> None:
    processes.end()
    if start["remove_on_exit"]:
        from .wipe import remove

        remove(start["remove_on_exit"])
