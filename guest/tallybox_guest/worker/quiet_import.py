"""Tells whether a package can be imported ahead of the job that imports it, without that job faring differently."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import importlib
import os

from ..adapters import determinism
from ..shared.origin import IS_WASI, SUPERVISOR_IS_INIT


def import_quietly(modules: list[str], *, will_fork: bool) -> bool:
    """False if an import failed, printed, drew a random number, or left something running, open or changed.

    A thread is no harm unless this process `will_fork` its workers, which would not have it. WASI cannot
    redirect a descriptor, so there printing goes unnoticed, and is dropped.
    """
    determinism.rewind_global_generators()
    with open(f"{os.environ['TMPDIR']}/printed", "wb") as printed:
        os.unlink(printed.name)
        streams = {fd: os.dup(fd) for fd in (1, 2) if not IS_WASI}
        before = _traces(will_fork)
        try:
            for fd in streams:
                os.dup2(printed.fileno(), fd)
            for module in modules:
                importlib.import_module(module)
            has_printed = os.fstat(printed.fileno()).st_size > 0
            return _traces(will_fork) == before and not has_printed and not determinism.rewind_global_generators()
        except BaseException:  # An import may even exit.
            return False
        finally:
            for fd, saved in streams.items():
                os.dup2(saved, fd)
                os.close(saved)


def _traces(with_threads: bool) -> list[object]:
    handlers = [
        _signal.getsignal(number) for number in (range(1, _signal.NSIG) if IS_WASI else _signal.valid_signals())
    ]
    # Without namespaces, shared memory is the whole machine's.
    folders = [".", os.environ["TMPDIR"], *(["/dev/shm"] if SUPERVISOR_IS_INIT else [])]
    files = [list(os.walk(folder)) for folder in folders]
    return [handlers, os.getcwd(), files, IS_WASI or _has_children(), *_kernel_traces(with_threads)]


def _has_children() -> bool:
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return False
    return True


def _kernel_traces(with_threads: bool) -> list[object]:
    """The threads, the descriptors, and the memory that forks would share. Only Linux shows them."""
    try:
        with open("/proc/self/maps", "rb") as maps:
            shared = [line for line in maps if line.split()[1] in (b"rw-s", b"rwxs")]
        return [with_threads and os.listdir("/proc/self/task"), os.listdir("/proc/self/fd"), shared]
    except OSError:
        return []
