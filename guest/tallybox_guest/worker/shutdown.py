"""Does what an interpreter does at exit and a job can observe, without collecting garbage or freeing the rows."""

from __future__ import annotations

import atexit
import fcntl
import gc
import io
import os
import stat
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

    from ..shared.messages import Ending

# Archives write a trailer when they are closed, so flushing is not enough.
_ARCHIVES = (("gzip", "GzipFile"), ("bz2", "BZ2File"), ("lzma", "LZMAFile"), ("zipfile", "ZipFile"))
_USUAL_DESCRIPTORS = 1024


def join_threads() -> None:
    threading: Any = sys.modules.get("threading")
    if threading is not None and threading.active_count() > 1:
        threading._shutdown()
        threading._SHUTTING_DOWN = False  # Drawing the last figures may still import a module that uses threads.


def finish() -> None:
    """Run the exit handlers and flush whatever the code left open."""
    atexit._run_exitfuncs()
    if writes_to_a_file():
        _flush_files()
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        attempt(stream, "flush")


def end_forked_child(ending: Ending) -> NoReturn:
    """A child that reaches the end of the code must not report as if it were the job."""
    try:
        if ending["traceback"] and not ending["clean"]:
            sys.stderr.write(ending["traceback"])
        join_threads()
        finish()
    finally:
        os._exit(ending["exit_code"])


def writes_to_a_file() -> bool:
    """Whether a regular file is open for writing. Most jobs leave none, and are spared the search for its object."""
    return bool(writable_files())


def writable_files() -> list[int]:
    try:
        descriptors = list(map(int, os.listdir("/proc/self/fd" if sys.platform == "linux" else "/dev/fd")))
    except OSError:  # There is no /proc, or no descriptor left to list it with.
        descriptors = list(range(_USUAL_DESCRIPTORS))
    return list(filter(_is_writable_file, descriptors))


def _is_writable_file(descriptor: int) -> bool:
    try:
        # The mode comes first, because `fstat` on one of the image's files can be a call to the storage driver.
        is_writable = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY
        return is_writable and stat.S_ISREG(os.fstat(descriptor).st_mode)
    except OSError:
        return False


def _flush_files() -> None:
    archives = tuple(getattr(sys.modules[module], name) for module, name in _ARCHIVES if module in sys.modules)
    layers = ((io.TextIOWrapper, "flush"), (archives, "close"), ((io.BufferedWriter, io.BufferedRandom), "flush"))
    wanted = tuple(kinds for kinds, _ in layers)
    files = [candidate for candidate in gc.get_objects() if issubclass(type(candidate), wanted)]
    for kinds, method in layers:
        for file in files:
            if isinstance(file, kinds):
                attempt(file, method)


def attempt(file: Any, method: str) -> None:
    try:
        getattr(file, method)()
    except Exception:  # Closed, detached or replaced by the code; the interpreter ignores these too.
        return
