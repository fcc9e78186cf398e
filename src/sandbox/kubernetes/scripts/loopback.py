"""Gives every Python in a sandbox pod a loopback interface, as `sitecustomize`.

A pod's seccomp filter allows only Unix sockets, since it cannot tell one address from another. So a TCP socket is
really a Unix socket that is named after its port. That is how jobs reach the proxy, and each other. This is a
convenience and no part of the confinement: code that goes around it gets no socket at all.
"""

from __future__ import annotations

import _socket
import errno
import os
import socket
from _weakrefset import WeakSet

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_NAME = b"\0tcp:"
_OWN_HOSTS = ("", "0.0.0.0", "localhost", "localhost.")
_FREE_PORTS = range(32768, 61000)
_LONGEST_BACKLOG = 4096
_tcp_sockets: WeakSet[socket.socket] = WeakSet()
_real_init = socket.socket.__init__


def _failure(number: int) -> OSError:
    return OSError(number, os.strerror(number))


def _init(self: socket.socket, family: int = -1, type: int = -1, proto: int = -1, fileno: int | None = None) -> None:
    if family == socket.AF_INET6 and fileno is None:
        raise _failure(errno.EAFNOSUPPORT)
    is_internet = family == socket.AF_INET or (family == -1 and fileno is None)
    if is_internet and (type == -1 or type & 0xF == socket.SOCK_STREAM):
        _real_init(self, socket.AF_UNIX, type, 0, fileno)
        _tcp_sockets.add(self)
    else:
        _real_init(self, family, type, proto, fileno)


def _port(address: Any, if_elsewhere: int) -> int:
    host = os.fsdecode(address[0]).lower()
    if host not in _OWN_HOSTS and not socket.getaddrinfo(host, None)[0][4][0].startswith("127."):  # type: ignore[union-attr]
        raise _failure(if_elsewhere)
    return int(address[1])


def _address(name: bytes) -> tuple[str, int]:
    return ("127.0.0.1", int(name[len(_NAME) :])) if name else ("0.0.0.0", 0)


def _bind(self: socket.socket, address: Any) -> None:
    port = _port(address, errno.EADDRNOTAVAIL)
    for each in [port] if port else _FREE_PORTS:
        try:
            return _socket.socket.bind(self, b"%s%d" % (_NAME, each))
        except OSError as error:
            if port or error.errno != errno.EADDRINUSE:
                raise
    raise _failure(errno.EADDRINUSE)


def _bind_if_unbound(self: socket.socket) -> None:
    if not _socket.socket.getsockname(self):
        _bind(self, ("", 0))


def _connect(self: socket.socket, address: Any) -> None:
    port = _port(address, errno.ENETUNREACH)
    _bind_if_unbound(self)
    try:
        _socket.socket.connect(self, b"%s%d" % (_NAME, port))
    except BlockingIOError:  # The backlog is full. Callers would take this error for a connection under way.
        raise _failure(errno.ECONNREFUSED) from None


def _listen(self: socket.socket, _backlog: int = 0) -> None:
    """TCP would keep trying a listener whose backlog is full. A Unix socket cannot, so its backlog is the longest."""
    _bind_if_unbound(self)
    _socket.socket.listen(self, _LONGEST_BACKLOG)


def _connect_ex(self: socket.socket, address: Any) -> int:
    try:
        _connect(self, address)
    except socket.gaierror:
        raise
    except OSError as error:
        return error.errno or errno.EIO
    return 0


def _accept(self: Any) -> tuple[int, tuple[str, int]]:
    fd, name = _socket.socket._accept(self)  # type: ignore[attr-defined]
    return fd, _address(name)


def _setsockopt(self: socket.socket, level: int, option: int, *value: Any) -> None:
    if level == socket.SOL_SOCKET and option != socket.SO_REUSEPORT:
        _socket.socket.setsockopt(self, level, option, *value)


def _getsockopt(self: socket.socket, level: int, option: int, *size: Any) -> Any:
    if level == socket.SOL_SOCKET:
        return _socket.socket.getsockopt(self, level, option, *size)
    return bytes(*size) if size else 0


def _replace(name: str, for_tcp: Any) -> None:
    real = getattr(socket.socket, name)

    def method(self: socket.socket, *arguments: Any) -> Any:
        return (for_tcp if self in _tcp_sockets else real)(self, *arguments)

    method.__name__ = name
    setattr(socket.socket, name, method)


def _install(kind: Any) -> None:
    kind.__init__ = _init
    family = kind.family.fget
    kind.family = property(lambda self: socket.AF_INET if self in _tcp_sockets else family(self))
    _replace("bind", _bind)
    _replace("connect", _connect)
    _replace("connect_ex", _connect_ex)
    _replace("listen", _listen)
    _replace("getsockopt", _getsockopt)
    _replace("_accept", _accept)
    _replace("setsockopt", _setsockopt)
    _replace("getsockname", lambda self: _address(_socket.socket.getsockname(self)))
    _replace("getpeername", lambda self: _address(_socket.socket.getpeername(self)))
    socket.if_nameindex = lambda: [(1, "lo")]


_install(socket.socket)
