"""Writes the answers to a job's tool calls, and the request that carries them."""

import re
from collections.abc import Iterable
from typing import Any

from ._arguments import without_secrets
from ._encoding import encode, replace_lone_surrogates
from ._models import QueryResult
from ._requests import Caller, Request, in_background, route, without_none
from ._sources import is_table, rows_of
from .errors import EncodingError

_MAX_ERROR_CHARS = 1000
# An error from another process may carry that process's traceback in its message.
_TRACEBACK = re.compile(r"\s*Traceback \(most recent call last\).*", re.DOTALL)


def results_request(execution_id: str, answers: Iterable[bytes], *, background: bool) -> Request:
    """Its reply comes when the job has ended or waits again, or with `background` when the answers are stored."""
    body = b'{"results":[%b]}' % b",".join(answers)
    request = Request("POST", results_route(execution_id), body, waits_for_job=not background)
    return in_background(request) if background else request


def results_route(execution_id: str) -> str:
    return route("executions", execution_id, "tool-results")


def result_answer(call_id: str, value: Any, caller: Caller) -> bytes:
    if isinstance(value, QueryResult):
        value = _as_posted(value, caller)
    return encode({"id": call_id, "result": rows_of(value, caller) if is_table(value) else value})


def posted_answer(call_id: str) -> bytes:
    """For a query whose rows have been posted to the conversation under the call's id."""
    return encode({"id": call_id})


def error_answer(call_id: str, message: str) -> bytes:
    return encode({"id": call_id, "error": replace_lone_surrogates(message[:_MAX_ERROR_CHARS])})


def told_of(error: BaseException) -> str:
    """What the job, and so the model, learns of an exception."""
    try:
        message = without_secrets(_TRACEBACK.sub("", str(error)[: 4 * _MAX_ERROR_CHARS]))
    except Exception:
        message = ""
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def _as_posted(result: QueryResult, caller: Caller) -> Any:
    if result.types or result.options:
        raise EncodingError("rows with `types` or `options` must be stored with `add_result`, under the call's id")
    notes = {name: getattr(result, name) for name in ("meta", "assumptions", "source", "table_name")}
    return {"data": rows_of(result.rows, caller), "status": "partial" if result.partial else "ok"} | without_none(notes)
