"""Stand-ins for what the worker and ordinary code expect of POSIX, and WASI lacks."""

from __future__ import annotations

import errno
import io
import os
import select
import struct
import sys
import time
from types import SimpleNamespace

import _host  # type: ignore[import-not-found]

from ..job.import_hooks import after_import
from ..shared import host_calls

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

# WASI has no pipes beyond the standard three. These numbers stand for those to the supervisor.
INPUT, REPORTS = 1 << 20, 1 << 21
_NOBODY = 65534
_LOOPBACK = "127.0.0.1"


def _usage() -> tuple[float, float, int]:
    return struct.unpack(host_calls.USAGE_FORMAT, _host.call(host_calls.USAGE))


def _getrusage(of_self: bool) -> SimpleNamespace:
    _, cpu, peak = _usage() if of_self else (0, 0, 0)
    return SimpleNamespace(ru_utime=cpu, ru_stime=0, ru_maxrss=peak >> 10)


# The process around the instance sets the limits, and any open file may be open for writing.
MODULES: dict[str, Any] = {
    "resource": SimpleNamespace(
        RUSAGE_SELF=True,
        RUSAGE_CHILDREN=False,
        RLIMIT_CPU=0,
        RLIM_INFINITY=-1,
        getrusage=_getrusage,
        getrlimit=lambda _: (0, 0),
    ),
    "fcntl": SimpleNamespace(F_GETFL=0, fcntl=lambda *_: os.O_RDWR),
}


def install() -> None:
    _connect_pipes()
    _write_output_at_once()
    _show_names_as_links()
    own_clock, offset = time.monotonic, _usage()[0] - time.monotonic()
    time.monotonic = lambda: own_clock() + offset  # The supervisor compares the worker's times with its own.
    _point_links_downwards()
    # There are no users or modes, so code that asks is told what a container would tell it.
    vars(os).update(getuid=lambda: _NOBODY, getgid=lambda: _NOBODY, fchmod=lambda *_: None, system=_refuse_process)
    after_import("socket", _cut_off_the_network)
    after_import("asyncio.selector_events", _run_loops_without_sockets)


def _connect_pipes() -> None:
    real_read, real_write, real_fstat, real_select = os.read, os.write, os.fstat, select.select

    def read(fd: int, size: int, /) -> Any:
        return _host.call(b"%s%d" % (host_calls.READ, size)) if fd == INPUT else real_read(fd, size)

    def write(fd: int, content: Any, /) -> int:
        if fd != REPORTS:
            return real_write(fd, content)
        _host.call(host_calls.WRITE + content)
        return len(content)

    def wait(reading: Any, writing: Any, failing: Any, seconds: float | None = None, /) -> Any:
        if reading != [INPUT]:
            return real_select(reading, writing, failing, seconds)
        has_input = _host.call(host_calls.AWAIT_INPUT + (b"" if seconds is None else b"%f" % seconds))
        return [INPUT] if has_input else [], [], []

    vars(os).update(read=read, write=write, fstat=lambda fd: real_fstat(1 if fd in (INPUT, REPORTS) else fd))
    vars(select).update(select=wait)


def _write_output_at_once() -> None:
    """So that it survives a kill. This build ignores PYTHONUNBUFFERED."""
    for name, fd, errors in (("stdout", 1, "surrogateescape"), ("stderr", 2, "backslashreplace")):
        raw = io.FileIO(fd, "w", closefd=False)
        raw.name = f"<{name}>"
        stream = io.TextIOWrapper(raw, "utf-8", errors, "\n", write_through=True)
        vars(sys).update({name: stream, f"__{name}__": stream})


def _show_names_as_links() -> None:
    real, (workspace, *others) = os.path.realpath, host_calls.WORKSPACE_PATHS

    def realpath(path: Any, **options: Any) -> Any:
        found = real(path, **options)
        for name in others:
            if isinstance(found, str) and f"{found}/".startswith(f"{name}/"):
                return workspace + found.removeprefix(name)
        return found

    vars(os.path).update(realpath=realpath)


def _point_links_downwards() -> None:
    """The host allows no other kind. A link to anywhere else is made, but leads to nothing."""
    real = os.symlink

    def symlink(target: Any, link: Any, *_: object, **options: Any) -> None:
        folder = os.path.realpath(os.path.dirname(os.fsdecode(link)))
        below = os.path.relpath(os.path.realpath(os.path.join(folder, os.fsdecode(target))), folder)
        real("(not below this folder)" if ".." in below else below, link, dir_fd=options.get("dir_fd"))

    vars(os).update(symlink=symlink)


def _refuse_process(*_: object) -> NoReturn:
    raise OSError(errno.ENOTSUP, "wasi does not support processes.")


def _cut_off_the_network(socket: Any) -> None:
    """Answers as on a machine with no network. Otherwise the module fails for lack of these functions."""

    def refuse(*_: object, **__: object) -> NoReturn:
        raise OSError(errno.ENETUNREACH, os.strerror(errno.ENETUNREACH))

    def address_of(host: object) -> str:
        return _LOOPBACK if str(host).lower() in ("localhost", _LOOPBACK) else refuse()

    def look_up(host: object, port: object, *_: object, **__: object) -> list[object]:
        return [(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP, "", (address_of(host), port))]

    socket.socket.__init__ = refuse
    vars(socket).update(gethostbyname=address_of, getaddrinfo=look_up, if_nameindex=lambda: [(1, "lo")])


def _run_loops_without_sockets(events: Any) -> None:
    """A loop's pair of sockets is for other threads and for signals, and there are neither."""
    for name in ("_make_self_pipe", "_close_self_pipe", "_write_to_self"):
        setattr(events.BaseSelectorEventLoop, name, lambda _: None)
