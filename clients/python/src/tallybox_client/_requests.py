"""Describes requests to the service without sending them.

So that the blocking and the asyncio client share their logic, each call to the service is written once, as an
`Operation`: a generator that yields a `Request` whenever it needs one sent. The client sends it, with retries, and
resumes the generator with the response, or raises the `TallyboxError` at the `yield`. What the generator returns is the
call's result.

An operation yields `Work` for whatever takes long without the network, such as reading and encoding rows. The asyncio
client runs that in a thread. `Pause`, `Together` and `Regardless` are the other steps. An interruption or a
cancellation is raised at the `yield` too.
"""

import os
import uuid
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import IO, Any, Protocol, TypeVar, cast
from urllib.parse import quote

from ._encoding import encode
from ._models import Json
from ._replies import read_json

MOST_AT_ONCE = 16
_UPLOAD_CHUNK_BYTES = 1 << 20


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    # A file is sent from its start on each try.
    body: bytes | IO[bytes] | None = None
    params: Mapping[str, str | None] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)
    # Whether the request is harmless to send again when the first try may have arrived.
    repeatable: bool = True
    # Whether the reply comes only once code has run, and so gets the longer timeout.
    waits_for_job: bool = False
    # Where a successful reply's body is written, in place of memory.
    save_to: IO[bytes] | None = None


class Caller(Protocol):
    """The thread that called the client, and its event loop if it has one."""

    def call(self, function: Callable[[], Any]) -> Any:
        """Calls `function` there, and awaits its result if that is awaitable."""

    def raise_if_gone(self) -> None:
        """Ends the work if nobody waits for it any more."""


@dataclass(frozen=True)
class Work:
    run: Callable[[Caller], Any]


@dataclass(frozen=True)
class Pause:
    seconds: float


@dataclass(frozen=True)
class Together:
    """Operations that call the application's functions. `here` runs beside up to `MOST_AT_ONCE` of `elsewhere`."""

    here: "Operation[None]"
    elsewhere: Sequence["Operation[None]"]


@dataclass(frozen=True)
class Regardless:
    """An operation that cleans up, and so runs to its end even in a task that is being cancelled."""

    operation: "Operation[None]"


T = TypeVar("T")
Step = Request | Work | Pause | Together | Regardless
Operation = Generator[Step, Any, T]


def new_id(prefix: str) -> str:
    return f"{prefix}_{uuid.uuid4().hex}"


def without_none(fields: Mapping[str, Any]) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def json_body(**fields: Any) -> bytes:
    return encode(without_none(fields))


def route(*segments: str) -> str:
    """A path under /v1. Each segment is escaped, so that an id such as `..` or `a/b` cannot change the route."""
    if not all(segments):
        raise ValueError("an id or name cannot be empty")
    escaped = (part.replace(".", "%2E") if part in (".", "..") else quote(part, safe="") for part in segments)
    return "/v1/" + "/".join(escaped)


def read_conversation(conversation_id: str) -> Request:
    return Request("GET", route("conversations", conversation_id))


def in_background(request: Request) -> Request:
    """The same request, to be answered with the record so far."""
    return replace(request, headers={**request.headers, "Prefer": "respond-async"})


def fetch(request: Request) -> Operation[Any]:
    """Has the request sent, and returns the JSON of its reply."""
    return read_json((yield request))


def fetch_pages(path: str, **params: str | None) -> Operation[list[Json]]:
    """The items of every page of a list."""
    items: list[Json] = []
    cursor = None
    while True:
        page = yield from fetch(Request("GET", path, params={**params, "cursor": cursor}))
        items += page["items"]
        if not (cursor := page.get("next_cursor")):
            return items


def work(function: Callable[[Caller], T]) -> Operation[T]:
    """Has the function run where it blocks no event loop, and returns its result or raises its error."""
    return cast(T, (yield Work(function)))


def file_headers(file: IO[bytes], media_type: str) -> dict[str, str]:
    """The length lets the service tell a whole body from one that broke off."""
    return {"Content-Type": media_type, "Content-Length": str(file.seek(0, os.SEEK_END))}


def chunks(file: IO[bytes]) -> Iterator[bytes]:
    file.seek(0)
    while chunk := file.read(_UPLOAD_CHUNK_BYTES):
        yield chunk
