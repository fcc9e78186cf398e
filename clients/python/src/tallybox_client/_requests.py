"""Describes requests to the service without sending them.

So that the blocking and the asyncio client share their logic, each call to the service is written once, as an
`Operation`: a generator that yields a `Request` whenever it needs one sent. The client sends it, with retries, and
resumes the generator with the response, or raises the `TallyboxError` at the `yield`. What the generator returns is the
call's result.
"""

import uuid
from collections.abc import Generator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import httpx

from ._encoding import encode
from ._models import Json
from ._replies import read_json

UPLOAD_CHUNK_BYTES = 1 << 20


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    body: bytes | Path | None = None
    params: Mapping[str, str | None] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)
    # Whether the request is harmless to send again when the first try may have arrived.
    repeatable: bool = True
    # Whether the reply comes only once code has run, and so gets the longer timeout.
    waits_for_job: bool = False


T = TypeVar("T")
Operation = Generator[Request, httpx.Response, T]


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


def fetch(request: Request) -> Operation[Any]:
    """Has the request sent, and returns the JSON of its reply."""
    return read_json((yield request))
