"""The operations behind the methods of `Client` and `AsyncClient`, which need no conversation."""

import hashlib
import io
import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar

import httpx

from ._callers import BackgroundLoop
from ._endpoint import Endpoint, is_loopback
from ._jobs import Functions, Job, Jobs, read_execution, stop_request
from ._models import Artifact, Execution, Json, RecordedCall, Replay, ToolFormat, from_json
from ._recording import Recorder
from ._requests import Operation, Request, fetch, fetch_pages, file_headers, json_body, new_id, route, work
from ._retry import Retry
from ._sources import is_table, rows_of
from ._tool_results import error_answer, posted_answer, result_answer, results_request
from ._toolbox import Toolbox, Tools
from .errors import EncodingError, TransportError

Http = TypeVar("Http", httpx.Client, httpx.AsyncClient)


def job_request(path: str, fields: Mapping[str, Any], idempotency_key: str | None = None) -> Operation[Request]:
    """A request that runs code. Its idempotency key makes a retry wait for the first run, not start another."""
    headers = {"Idempotency-Key": idempotency_key or new_id("key")}
    return Request("POST", path, (yield from _job_body(fields)), headers=headers, waits_for_job=True)


def stream_request(fields: Mapping[str, Any]) -> Operation[Request]:
    """A request that runs code and streams its events.

    It has no idempotency key, so that closing the stream stops the job. It is therefore retried only if nothing ran.
    """
    body = yield from _job_body(fields)
    headers = {"Accept": "text/event-stream"}
    return Request("POST", route("exec"), body, headers=headers, repeatable=False, waits_for_job=True)


def with_tools(fields: Json, toolbox: Toolbox | None = None) -> tuple[Json, Functions]:
    """A job's fields with its tools as declarations, and its functions. Its own `tools` come before `toolbox`."""
    if fields.get("tools") is not None:
        toolbox = Toolbox.of(fields["tools"])
    elif toolbox is None:
        return fields, None
    elif fields.get("command") is not None or fields.get("edited_from") is not None:
        # A command has no tools, and an edit that declared them would repeat their effects.
        return fields, toolbox.functions
    return {**fields, "tools": toolbox.declarations}, toolbox.functions


def exec_job(fields: Json, functions: Functions, idempotency_key: str | None) -> Operation[Job]:
    return Job((yield from job_request(route("exec"), fields, idempotency_key)), functions)


def stream_job(fields: Json, functions: Functions) -> Operation[Job]:
    return Job((yield from stream_request(fields)), functions)


def _job_body(fields: Mapping[str, Any]) -> Operation[bytes]:
    data = fields.get("data")
    if isinstance(data, os.PathLike):
        raise EncodingError("inline `data` cannot be a file; store it with a conversation's `add_result`")
    if not is_table(data):
        return json_body(**fields)
    return (yield from work(lambda caller: json_body(**{**fields, "data": rows_of(data, caller)})))


def tools_request(format: ToolFormat, max_description_length: int | None, **params: str | None) -> Request:
    cap = None if max_description_length is None else str(max_description_length)
    return Request("GET", route("tools"), params={"format": format, "max_description_length": cap, **params})


def upload(
    source: bytes | str | os.PathLike[str], name: str | None, conversation_id: str | None
) -> Operation[Artifact]:
    if name is None:
        if isinstance(source, bytes):
            raise ValueError("bytes need a file name")
        name = Path(source).name
    params = {"name": name, "conversation_id": conversation_id}
    with io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as file:
        headers = file_headers(file, "application/octet-stream")
        reply = yield from fetch(Request("POST", route("files"), file, params, headers, repeatable=False))
    return from_json(Artifact, reply)


def save_package(owner: str, path: str | os.PathLike[str]) -> Operation[Path]:
    """Saves the package of the route `owner` at `path`."""
    return save_reply(f"{owner}/package", path)


def save_reply(source: str, path: str | os.PathLike[str]) -> Operation[Path]:
    """Streams the reply of the route `source` to `path`, which is written only if all of it arrives."""
    target = Path(path)
    partial = target.with_name(f"{target.name}.{new_id('partial')}")
    try:
        with partial.open("wb") as file:
            yield Request("GET", source, save_to=file)
        return partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _refuse_conversation(fields: Mapping[str, Any]) -> None:
    if "conversation_id" in fields:
        raise TypeError("use client.conversation(id), which refuses to run after a lost query result")
    if fields.get("notebook_id") is not None:
        raise TypeError("use client.notebook(id), which in a conversation refuses to run after a lost query result")


class ClientOperations(ABC, Generic[Http]):
    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        retry: Retry | None = None,
        timeout: float = 60,
        exec_timeout: float = 900,
        http: Http | None = None,
        record_arguments: bool = True,
    ) -> None:
        self._endpoint = Endpoint.resolve(url, key, timeout, exec_timeout)
        self._retry = retry or Retry()
        self._recorder = Recorder()
        self._jobs = Jobs()
        self._loop = BackgroundLoop()
        self._record_arguments = record_arguments
        ignore_proxies = is_loopback(self._endpoint.url)
        self._http: Http = http or self._new_http(ignore_proxies)

    @abstractmethod
    def _new_http(self, ignore_proxies: bool) -> Http:
        """To ignore proxies, give httpx a transport. `trust_env=False` would also ignore the certificate settings."""

    def _exec(
        self,
        /,
        code: str | None = None,
        *,
        tools: Tools | None = None,
        idempotency_key: str | None = None,
        **fields: Any,
    ) -> Operation[Execution]:
        """Runs code outside any conversation. `fields` are those of `POST /v1/exec`, such as `data`.

        The field `command` or `script_path` can take the place of `code`. `tools` are functions that it may call.
        """
        _refuse_conversation(fields)
        job = yield from exec_job(*with_tools({"code": code, "tools": tools, **fields}), idempotency_key)
        return (yield from self._jobs.run(job))

    def _stream_job(self, code: str, fields: Json) -> Operation[Job]:
        _refuse_conversation(fields)
        return stream_job(*with_tools({"code": code, **fields}))

    def _execution(self, execution_id: str) -> Operation[Execution]:
        """Reads an execution's record."""
        return read_execution(execution_id)

    def _wait(self, execution_id: str) -> Operation[Execution]:
        """Waits until an execution has ended, and returns its record.

        Meanwhile it answers the tool calls of a cell that this client has started in the background.
        """
        return self._jobs.wait(execution_id)

    def _tool_calls(self, execution_id: str) -> Operation[list[RecordedCall]]:
        """Every tool call that an execution has made, with its answer, oldest first."""
        items = yield from fetch_pages(route("executions", execution_id, "tool-calls"))
        return [from_json(RecordedCall, item, shortened=bool(item.get("shortened"))) for item in items]

    def _answer_tool_calls(
        self,
        execution_id: str,
        results: Mapping[str, Any] | None = None,
        *,
        errors: Mapping[str, str] | None = None,
        posted: Collection[str] = (),
        background: bool = False,
    ) -> Operation[Execution]:
        """Answers a waiting job's calls, by their ids, and returns its next waiting record or its final one.

        `posted` are the calls whose rows have been stored with `add_result(rows, tool_call_id=…)`. With `background`
        it returns as soon as the answers are stored.
        """
        values = (results or {}).items()
        answers = yield from work(lambda caller: [result_answer(id, value, caller) for id, value in values])
        answers += [*(error_answer(id, error) for id, error in (errors or {}).items()), *map(posted_answer, posted)]
        return Execution.from_record((yield from fetch(results_request(execution_id, answers, background=background))))

    def _stop(self, execution_id: str) -> Operation[Execution]:
        """Stops an execution and returns its record."""
        return Execution.from_record((yield from fetch(stop_request(execution_id))))

    def _output(self, execution_id: str, part: Literal["stdout", "stderr", "result"] = "stdout") -> Operation[bytes]:
        """Reads an output in full. The copy in the execution's record may be shortened."""
        return bytes((yield Request("GET", route("executions", execution_id, part))).content)

    def _replay(self, execution_id: str) -> Operation[Replay]:
        """Runs an execution again on its stored inputs, and compares the outputs."""
        request = Request("POST", route("executions", execution_id, "replay"), repeatable=False, waits_for_job=True)
        return Replay.from_reply((yield from fetch(request)))

    def _package(self, execution_id: str, path: str | os.PathLike[str]) -> Operation[Path]:
        """Saves an execution's replication package, a zip, at `path`."""
        return save_package(route("executions", execution_id), path)

    def _upload(self, source: bytes | str | os.PathLike[str], *, name: str | None = None) -> Operation[Artifact]:
        """Stores bytes, or streams the file at a path. Code can read the file if its id is passed in `files`."""
        return upload(source, name, None)

    def _download(self, artifact: Artifact) -> Operation[bytes]:
        """Fetches a figure or a file and checks it against its hash."""
        content: bytes = (yield Request("GET", route("files", artifact.id))).content
        if hashlib.sha256(content).hexdigest() != artifact.sha256:
            raise TransportError(f"the bytes of {artifact.name!r} do not match their SHA-256")
        return content

    def _tools(
        self, format: ToolFormat = "openai", *, max_description_length: int | None = None
    ) -> Operation[list[Json]]:
        """This deployment's tool definitions. `max_description_length` caps each description, in characters."""
        return fetch(tools_request(format, max_description_length))
