"""The supervisor: owns the stream, has a worker forked for each job, and outlives whatever the job does.

It is one thread around one `poll`. Modules are imported as late as they can be, because every sandbox pays for them:
a single-use worker is forked first, so that the two processes load their modules at the same time.
"""

from __future__ import annotations

import json
import os
import sys

from ..shared import frames
from ..shared.origin import SUPERVISOR_IS_INIT
from . import fork

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import NoReturn

    from ..shared.messages import Start
    from .cgroup import Counters
    from .fork import WorkerProcess
    from .host import Host
    from .processes import ProcessTree

# After its last job the supervisor waits this long for the host to hang up, since exiting takes CPU from the reply.
_HANG_UP_SECONDS = 1.0
# The name of the link to the workspace in each folder.
_LINKS = {"/mnt": "data", "/home": "user"}


def main(compile_guest: Callable[[], bytes]) -> NoReturn:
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
    # Only on Linux can the supervisor tell that no job has changed the template, and adopt a notebook's worker from it.
    start["reuse"] = start["reuse"] and sys.platform == "linux" and not start.get("wasm")
    if not start["reuse"]:
        for path in _folders_for_links(start):
            _link_workspace(path, folder := os.open(path, os.O_RDONLY))
            os.close(folder)
        worker = fork.from_supervisor(start, stream)

    from .cgroup import Counters
    from .host import Host, MustExit
    from .processes import ProcessTree

    host = Host(stream[0], stream[1], start["idle_seconds"])
    processes = ProcessTree()
    status = 1
    try:
        if start["compile"]:
            host.send(frames.encode(frames.COMPILED, compile_guest()))
            host.drain()
        has_cgroup = not start["rlimits"] or start["rlimits"]["has_cgroup"]
        counters = Counters(in_container=processes.is_init and has_cgroup)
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


def _folders_for_links(start: Start) -> list[str]:
    """A container gets these empty, since an engine cannot mount the workspace twice or add a link to an image."""
    is_confined = SUPERVISOR_IS_INIT and start["workspace"] == "/workspace"
    return [path for path in _LINKS if is_confined and os.path.ismount(path) and os.access(path, os.W_OK)]


def _link_workspace(path: str, folder: int) -> None:
    try:
        os.symlink("/workspace", _LINKS[path], dir_fd=folder)
        os.chmod(folder, 0o555)  # A file saved beside the link would be lost in silence.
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
        from . import kernel
        from .cells.sandbox import Sandbox
        from .cells.server import Server

        processes.end_template()
        sandbox = Sandbox(start, processes, counters, worker, stream + processes.fds + counters.fds + kernel.fds)
        Server(host, sandbox, job.opening).serve()
        raise MustExit
    return is_reusable


def _serve_many(start: Start, host: Host, processes: ProcessTree, counters: Counters, stream: list[int]) -> None:
    from .host import CannotContinue, MustExit
    from .reports import report
    from .template import Template
    from .wipe import InitialState, forbid_what_cannot_be_wiped

    for_links = _folders_for_links(start)
    forbid_what_cannot_be_wiped()
    template = Template(start, host, stream + processes.fds + counters.fds)
    processes.set_template(template)
    worker = template.fork_worker()
    initial_state = InitialState(start, for_links, template.pid)
    if initial_state.unwiped_mount:
        report(f"not reusing this sandbox, since jobs can write to {initial_state.unwiped_mount}, which is not wiped")
        start["reuse"] = False
    tmp, folders = initial_state.folder(start["tmp"]), {path: initial_state.folder(path) for path in for_links}
    while True:
        for path, folder in folders.items():
            _link_workspace(path, folder)
        if not _serve(start, host, processes, counters, stream + template.fds + initial_state.fds, worker):
            return
        worker.close()
        try:
            if not processes.end_job():
                raise CannotContinue("a process of the last job would not end")
            initial_state.restore()
        except CannotContinue as why:
            report(f"not reusing this sandbox, since {why}")
            raise MustExit from None
        os.mkdir("home", dir_fd=tmp)
        worker = template.fork_worker()


def _clean_up(start: Start, processes: ProcessTree) -> None:
    processes.end()
    if start["remove_on_exit"]:
        from .wipe import remove

        remove(start["remove_on_exit"])
