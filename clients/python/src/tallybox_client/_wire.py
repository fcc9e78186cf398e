"""Requests and replies, without I/O.

Each operation is written once, as a plan: a generator that yields requests and is sent each response, or thrown the
`TallyboxError` that retries could not cure. `_blocking` and `_asynchronous` only carry plans out.
"""

import ipaddress
import json
import os
import socket
import time
import uuid
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import httpx

from ._encoding import encode
from ._models import Event, Execution, Finished, Json, Output, Progress, Started, build
from .errors import ServiceError, TransportError

DEFAULT_URL = "http://127.0.0.1:8080"
CHUNK_BYTES = 1 << 20
_CONNECT_SECONDS = 10.0
_MAX_EVENT_BYTES = 64 << 20


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    body: bytes | Path | None = None
    params: Mapping[str, str | None] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)
    # Whether it is harmless to send again when the first try may have arrived.
    repeatable: bool = True
    # Whether the reply waits for a job.
    slow: bool = False


T = TypeVar("T")
Plan = Generator[Request, httpx.Response, T]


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
        """Everything for httpx's `build_request` but the content."""
        headers = {"Content-Type": "application/json"} if request.body is not None else {}
        if self.key:
            headers["Authorization"] = f"Bearer {self.key}"
        return {
            "method": request.method,
            "url": self.url + request.path,
            "params": given(request.params),
            "headers": {**headers, **request.headers},
            "timeout": httpx.Timeout(self.exec_timeout if request.slow else self.timeout, connect=_CONNECT_SECONDS),
        }


def is_loopback(url: str) -> bool:
    """Whether the URL names this machine. A proxy would take it to mean its own, and would see the key and the rows."""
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


def new_id(prefix: str) -> str:
    return f"{prefix}_{uuid.uuid4().hex}"


def given(fields: Mapping[str, Any]) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def json_body(**fields: Any) -> bytes:
    return encode(given(fields))


def route(*segments: str) -> str:
    """A path under /v1 in which no id can act as anything but one segment."""
    if not all(segments):
        raise ValueError("an id or name cannot be empty")
    escaped = (part.replace(".", "%2E") if part in (".", "..") else quote(part, safe="") for part in segments)
    return "/v1/" + "/".join(escaped)


def fetch(request: Request) -> Plan[Any]:
    return read_json((yield request))


def read_json(response: httpx.Response) -> Any:
    try:
        return response.json()
    except ValueError as error:
        raise TransportError(f"the reply to {response.url.path} is not JSON; is this a Tallybox URL?") from error


@contextmanager
def typed_errors() -> Iterator[None]:
    try:
        yield
    except httpx.RequestError as error:
        raise TransportError(f"no complete reply from Tallybox: {type(error).__name__}: {error}") from error


def refusal(response: httpx.Response) -> ServiceError:
    problem: Any = None
    with suppress(ValueError):
        problem = response.json()
    if not isinstance(problem, dict):
        problem = {}
    return _typed(problem, response.status_code, _retry_after(response.headers.get("Retry-After", "")))


def _typed(problem: Json, status: int, retry_after: float | None = None) -> ServiceError:
    code = str(problem.get("code", ""))
    detail = problem.get("detail") or f"HTTP {status} {httpx.codes.get_reason_phrase(status)}"
    error = ServiceError.by_code.get(code, ServiceError)
    return error(detail, problem.get("text"), status=status, code=code, retry_after=retry_after)


def _retry_after(header: str) -> float | None:
    if header.isdecimal():
        return float(header)
    try:
        return max(0.0, parsedate_to_datetime(header).timestamp() - time.time())
    except ValueError:
        return None


class EventParser:
    """Server-sent events from bytes. httpx's line reader is no use here: it also breaks at U+2028 inside a string."""

    def __init__(self) -> None:
        self._unfinished = b""
        self._name = b""
        self._data = b""
        self._finished = False

    def feed(self, chunk: bytes) -> Iterator[Event]:
        *lines, self._unfinished = (self._unfinished + chunk).split(b"\n")
        for line in lines:
            name, _, value = line.removesuffix(b"\r").partition(b":")
            if name == b"event":
                self._name = value.strip()
            elif name == b"data":
                self._data += value + b"\n"
            elif not line.strip():
                yield from self._dispatch()
        if len(self._unfinished) + len(self._data) > _MAX_EVENT_BYTES:
            raise TransportError(f"an event is larger than {_MAX_EVENT_BYTES} bytes")

    def end(self) -> None:
        if not self._finished:
            raise TransportError("the event stream ended before the execution finished")

    def _dispatch(self) -> Iterator[Event]:
        name, data, self._name, self._data = self._name, self._data, b"", b""
        if name == b"started":
            yield Started(json.loads(data)["id"])
        elif name in (b"stdout", b"stderr"):
            yield Output("stdout" if name == b"stdout" else "stderr", json.loads(data)["text"])
        elif name == b"progress":
            yield build(Progress, json.loads(data))
        elif name == b"finished":
            self._finished = True
            yield Finished(Execution.from_record(json.loads(data)))
        elif name == b"error":
            problem = json.loads(data)
            raise _typed(problem, problem["status"])
