"""Where the service is, and the key and timeouts that go with every request to it."""

import ipaddress
import os
import socket
from dataclasses import dataclass, field

import httpx

from ._models import Json
from ._requests import Request, without_none

DEFAULT_URL = "http://127.0.0.1:8080"
_CONNECT_SECONDS = 10.0


@dataclass(frozen=True)
class Endpoint:
    url: str
    key: str | None = field(repr=False)
    timeout: float
    exec_timeout: float

    @classmethod
    def resolve(cls, url: str | None, key: str | None, timeout: float, exec_timeout: float) -> "Endpoint":
        url = url or os.environ.get("TALLYBOX_URL") or DEFAULT_URL
        if not url.startswith(("http://", "https://")):
            raise ValueError(f"the Tallybox URL must start with http:// or https://, not {url!r}")
        return cls(url.rstrip("/"), os.environ.get("TALLYBOX_API_KEY") if key is None else key, timeout, exec_timeout)

    def arguments(self, request: Request) -> Json:
        """The arguments for httpx's `build_request`, except `content`."""
        headers = {"Content-Type": "application/json"} if request.body is not None else {}
        if self.key:
            headers["Authorization"] = f"Bearer {self.key}"
        return {
            "method": request.method,
            "url": self.url + request.path,
            "params": without_none(request.params),
            "headers": {**headers, **request.headers},
            "timeout": httpx.Timeout(
                self.exec_timeout if request.waits_for_job else self.timeout, connect=_CONNECT_SECONDS
            ),
        }


def is_loopback(url: str) -> bool:
    """Whether the URL names this machine.

    Such a URL must not go through a proxy, which would connect to its own machine and would see the key and the rows.
    """
    host = httpx.URL(url).host.removesuffix(".")
    if host == "localhost" or host.endswith(".localhost"):
        return True
    try:
        # `inet_aton` also reads short forms such as 127.1, as the resolver does.
        address = ipaddress.ip_address(host if ":" in host else socket.inet_aton(host))
    except (OSError, ValueError):
        return False
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified
