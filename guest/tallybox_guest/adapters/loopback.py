"""Makes `localhost` resolve in a container with an empty /etc/hosts.

Docker fills that file only as part of its network set-up, which would double the time that a container takes to start.
"""

from __future__ import annotations

import functools

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_IPV4 = "127.0.0.1"


def resolve_localhost(socket: Any) -> None:
    def resolved(host: Any, family: int) -> Any:
        name = host.decode("latin-1") if isinstance(host, bytes) else host
        if isinstance(name, str) and name.lower().removesuffix(".") == "localhost":
            return "::1" if family == socket.AF_INET6 else _IPV4
        return host

    def with_host(original: Any) -> Any:
        @functools.wraps(original)
        def look_up(host: Any, *args: Any, **options: Any) -> Any:
            family = options.get("family", args[1] if len(args) > 1 else socket.AF_INET)
            return original(resolved(host, family), *args, **options)

        return look_up

    def with_entry(original: Any) -> Any:
        @functools.wraps(original)
        def look_up(host: Any) -> Any:
            return ("localhost", [], [_IPV4]) if resolved(host, socket.AF_INET) == _IPV4 else original(host)

        return look_up

    def with_address(original: Any) -> Any:
        @functools.wraps(original)
        def method(self: Any, *args: Any) -> Any:
            if args and isinstance(address := args[-1], tuple) and address:
                args = (*args[:-1], (resolved(address[0], self.family), *address[1:]))
            return original(self, *args)

        return method

    for owner, names, adapt in (
        (socket, ("getaddrinfo", "gethostbyname"), with_host),
        (socket, ("gethostbyname_ex", "gethostbyaddr"), with_entry),
        (socket.socket, ("bind", "connect", "connect_ex", "sendto"), with_address),
    ):
        for name in names:
            setattr(owner, name, adapt(getattr(owner, name)))
