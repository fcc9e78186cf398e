"""Plans for what belongs to no conversation: lone executions, records, files and tool definitions."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from ._endpoint import Endpoint
from ._ledger import Ledger
from ._models import Artifact, Execution, Json, ToolFormat, from_json
from ._requests import Plan, Request, fetch, json_body, new_id, route
from ._retry import Retry
from .errors import TransportError


def job_request(path: str, fields: Mapping[str, Any], idempotency_key: str | None = None) -> Request:
    """The key makes a retry join the first run instead of starting another."""
    headers = {"Idempotency-Key": idempotency_key or new_id("key")}
    return Request("POST", path, json_body(**fields), headers=headers, slow=True)


def stream_request(fields: Mapping[str, Any]) -> Request:
    """It has no key, so that closing the stream stops the job; it is therefore retried only if nothing ran."""
    headers = {"Accept": "text/event-stream"}
    return Request("POST", route("exec"), json_body(**fields), headers=headers, repeatable=False, slow=True)


def tools_request(format: ToolFormat, max_description_length: int | None, **params: str | None) -> Request:
    cap = None if max_description_length is None else str(max_description_length)
    return Request("GET", route("tools"), params={"format": format, "max_description_length": cap, **params})


def upload(source: bytes | str | os.PathLike[str], name: str | None, conversation_id: str | None) -> Plan[Artifact]:
    body = source if isinstance(source, bytes) else Path(source)
    if name is None:
        if isinstance(body, bytes):
            raise ValueError("bytes need a file name")
        name = body.name
    size = len(body) if isinstance(body, bytes) else body.stat().st_size
    headers = {"Content-Type": "application/octet-stream", "Content-Length": str(size)}
    params = {"name": name, "conversation_id": conversation_id}
    return from_json(
        Artifact, (yield from fetch(Request("POST", route("files"), body, params, headers, repeatable=False)))
    )


def _refuse_conversation(fields: Mapping[str, Any]) -> None:
    if "conversation_id" in fields:
        raise TypeError("use client.conversation(id), which refuses to run after a lost query result")


class ClientPlans:
    def __init__(self, endpoint: Endpoint, retry: Retry) -> None:
        self._endpoint = endpoint
        self._retry = retry
        self._ledger = Ledger()

    def _exec(self, /, code: str, *, idempotency_key: str | None = None, **fields: Any) -> Plan[Execution]:
        """Runs code outside any conversation. `fields` are those of `POST /v1/exec`, such as `data`."""
        _refuse_conversation(fields)
        request = job_request(route("exec"), {"code": code, **fields}, idempotency_key)
        return Execution.from_record((yield from fetch(request)))

    def _stream_request(self, code: str, fields: Json) -> Request:
        _refuse_conversation(fields)
        return stream_request({"code": code, **fields})

    def _execution(self, execution_id: str) -> Plan[Execution]:
        """Reads an execution's record."""
        return Execution.from_record((yield from fetch(Request("GET", route("executions", execution_id)))))

    def _stop(self, execution_id: str) -> Plan[Execution]:
        """Stops an execution and returns its record."""
        return Execution.from_record((yield from fetch(Request("POST", route("executions", execution_id, "stop")))))

    def _output(self, execution_id: str, part: Literal["stdout", "stderr", "result"] = "stdout") -> Plan[bytes]:
        """Reads the whole of an output that the record may have cut."""
        return (yield Request("GET", route("executions", execution_id, part))).content

    def _upload(self, source: bytes | str | os.PathLike[str], *, name: str | None = None) -> Plan[Artifact]:
        """Stores bytes, or streams the file at a path. Pass its id in `files` to stage it."""
        return upload(source, name, None)

    def _download(self, artifact: Artifact) -> Plan[bytes]:
        """Fetches a figure or a file and checks it against its hash."""
        content = (yield Request("GET", route("files", artifact.id))).content
        if hashlib.sha256(content).hexdigest() != artifact.sha256:
            raise TransportError(f"the bytes of {artifact.name!r} do not match their SHA-256")
        return content

    def _tools(self, format: ToolFormat = "openai", *, max_description_length: int | None = None) -> Plan[list[Json]]:
        """This deployment's tool definitions. `max_description_length` caps each description, in characters."""
        return fetch(tools_request(format, max_description_length))
