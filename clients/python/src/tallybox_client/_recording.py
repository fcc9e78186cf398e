"""Plans that store a query's outcome so that older rows can never pass for it.

The call is marked pending before the query starts, and its outcome is pinned to the turn that the mark landed in. What
cannot be delivered is owed, and is reported as a failed query before the conversation's next query or execution.
"""

from contextlib import suppress
from typing import Any

from ._encoding import rows_of
from ._ledger import Call, Ledger
from ._models import QueryResult, StoredResult, build
from ._wire import Plan, Request, fetch, json_body, route
from .errors import Conflict, InvalidRequest, NotRecorded, StaleTurn, TallyboxError

_MAX_ERROR_CHARS = 1000


def mark(ledger: Ledger, call: Call, *, may_repeat: bool = False) -> Plan[None]:
    """Holds the call's place, or raises. With `may_repeat`, a finished call is left for the final post to judge."""
    with ledger.marking(call):
        yield from pay_debts(ledger, call.conversation_id)
        try:
            reply = yield from fetch(_post(call, status="pending"))
        except TallyboxError as error:
            if may_repeat and isinstance(error, Conflict):
                return
            raise NotRecorded(f"query {call.id} could not be marked as pending: {error}") from error
        call.turn_id, call.marked = reply["turn_id"], True


def store(ledger: Ledger, call: Call, value: Any) -> Plan[StoredResult]:
    result = value if isinstance(value, QueryResult) else QueryResult(value)
    with ledger.owing_on_failure(call):
        try:
            request = _post(
                call,
                status="partial" if result.partial else "ok",
                data=rows_of(result.rows),
                meta=result.meta,
                assumptions=result.assumptions,
                source=result.source,
            )
        except Exception as error:
            yield from fail(ledger, call, error)
            raise
        try:
            reply = yield from fetch(request)
        except TallyboxError as error:
            call.error = _shorten(f"The query's result could not be stored: {error}")
            raise NotRecorded(f"the result of query {call.id} could not be stored: {error}") from error
    return build(StoredResult, reply, columns=reply.get("columns") or [], warnings=reply.get("warnings") or [])


def fail(ledger: Ledger, call: Call, error: BaseException | str) -> Plan[None]:
    """Reports that the query failed. If it cannot, the debt stays, and the caller still sees the query's own error."""
    call.error = _shorten(error if isinstance(error, str) else f"{type(error).__name__}: {error}")
    ledger.owe(call)
    with suppress(NotRecorded):
        yield from pay_debts(ledger, call.conversation_id)


def pay_debts(ledger: Ledger, conversation_id: str) -> Plan[None]:
    for call in ledger.debts(conversation_id):
        try:
            yield from _report(call)
        except StaleTurn:
            pass  # Nothing can compute on that turn any more.
        except TallyboxError as error:
            raise NotRecorded(f"the failure of query {call.id} has not reached Tallybox: {error}") from error
        ledger.settle(call)


def _report(call: Call) -> Plan[None]:
    try:
        yield _post(call, status="error", error=call.error)
    except (Conflict, InvalidRequest) as error:
        # After a mark, a conflict means that the rows did arrive and only the reply was lost.
        if not (call.marked and isinstance(error, Conflict)):
            spare = Call(call.conversation_id, call.spare_id, None, call.turn_id)
            yield _post(spare, status="error", error=call.error)


def _post(call: Call, **fields: Any) -> Request:
    # The query string lets the service charge a body that is too large to read to the right call.
    identity = {"tool_call_id": call.id, "turn_id": call.turn_id}
    path = route("conversations", call.conversation_id, "results")
    return Request("POST", path, json_body(**identity, tool=call.tool, **fields), params=identity)


def _shorten(message: str) -> str:
    # A lone surrogate would get the report itself rejected.
    return message[:_MAX_ERROR_CHARS].encode(errors="replace").decode()
