"""Runs the function that a job has called, and makes an answer of its value or its error."""

import inspect
import logging
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from ._models import Execution, QueryResult, ToolCall
from ._queries import Query
from ._requests import Caller, Operation, in_background, route, work
from ._roads import rows_request
from ._rows_post import RowsPost
from ._sources import is_read_once
from ._thread_bound import needs_another_thread
from ._tool_results import error_answer, posted_answer, result_answer, results_route, told_of
from ._toolbox import Function
from .errors import EncodingError

_log = logging.getLogger("tallybox_client")


@dataclass(frozen=True)
class _Raised:
    """An exception as a value, since neither a future nor a generator can pass on every kind."""

    error: Exception


def answer_call(execution: Execution, call: ToolCall, function: Function | None) -> Operation[bytes | None]:
    """None if the call has been answered already, by sending its rows.

    The value is read to its end before this returns, since the function's next call may use the same cursor.
    """
    if function is None:
        return error_answer(call.id, "The application has no function for this tool.")
    try:
        bound = function.signature.bind(call.arguments, call.id)
    except Exception as error:
        return error_answer(call.id, f"The arguments do not fit. {told_of(error)}")
    value = yield from work(lambda caller: _value_of(function, bound, caller))
    if isinstance(value, _Raised):
        _log.info("the tool %s failed in call %s", call.name, call.id, exc_info=value.error)
        return error_answer(call.id, told_of(value.error))
    try:
        if function.is_query:
            return (yield from _send_rows(execution, call, QueryResult.of(value)))
        if isinstance(value, QueryResult) or (function.is_concurrent and is_read_once(value)):
            raise EncodingError(f"a tool that returns a {type(value).__name__} needs `Tool(function, query=True)`")
        return (yield from work(lambda caller: result_answer(call.id, value, caller)))
    except Exception as error:
        return undeliverable(call.id, error)


def undeliverable(call_id: str, error: Exception) -> bytes:
    _log.info("the answer to call %s could not be delivered", call_id, exc_info=error)
    return error_answer(call_id, f"The tool ran, but its answer could not be delivered. {told_of(error)}")


def _value_of(function: Function, bound: Callable[[], Any], caller: Caller) -> Any:
    def call() -> Any:
        try:
            return bound()
        except Exception as error:
            return _Raised(error)

    try:
        if function.signature.is_async or function.stays_on_caller or needs_another_thread(function.target):
            value = caller.call(call)
        elif inspect.isawaitable(value := call()):
            value = caller.call(lambda: value)
    except Exception as error:
        value = _Raised(error)
    caller.raise_if_gone()
    return value


def _send_rows(execution: Execution, call: ToolCall, result: QueryResult) -> Operation[bytes | None]:
    """The service has marked the query as pending, and counts it as failed if its answer is an error."""
    record = execution.record
    # The rows name the job's own turn, so that they stay out of one that has begun since.
    query = Query(record.get("conversation_id") or "", call.id, call.name, record.get("turn_id"))
    environment = (record.get("environment") or {}).get("name")
    with ExitStack() as files:
        if query.conversation_id and query.turn_id:
            post = RowsPost(route("conversations", query.conversation_id, "results"), query, result, files)
            yield (yield from rows_request(post, environment))
            return posted_answer(call.id)
        post = RowsPost(results_route(execution.id), query, result, files, needs_file=True)
        yield in_background((yield from rows_request(post, environment)))
        return None
