"""Plans that store a query's outcome so that older rows can never pass for it.

The call is marked pending before the query starts, and its outcome is pinned to the turn that the mark landed in. What
cannot be delivered is owed, and is reported as a failed query before the conversation's next query or execution.
"""

from contextlib import suppress
from typing import Any

from ._encoding import replace_lone_surrogates
from ._ledger import Call, Ledger
from ._models import QueryResult, StoredResult, from_json
from ._requests import Plan, Request, fetch, json_body, route
from ._rows import rows_of
from .errors import Conflict, InvalidRequest, NotFound, NotRecorded, StaleTurn, TallyboxError

_MAX_ERROR_CHARS = 1000


def turn_to_use(ledger: Ledger, conversation_id: str, pinned: str | None) -> Plan[str | None]:
    """The turn that a request must name. After a failed start it is that turn, which the service then refuses."""
    start = ledger.starts.unconfirmed(conversation_id)
    if start is None:
        return pinned
    if not start.under_way:
        # Only the reply may have been lost, or another process may have started a turn since.
        with suppress(TallyboxError):
            current = (yield from fetch(Request("GET", route("conversations", conversation_id))))["current_turn"]
            start.turn_before = start.turn_before or current
            if current == start.turn_id or current != start.turn_before:
                ledger.starts.replace(conversation_id, start, None)
                for call in ledger.debts(conversation_id):
                    if call.turn_id == start.turn_id != current:
                        ledger.settle(call)  # A report that names a turn which never started would end this one.
                return pinned
    if pinned not in (None, start.turn_id):
        raise StaleTurn(f"`{pinned}` is over, and the next turn has not started.", status=409, code="stale_turn")
    return start.turn_id


def mark(ledger: Ledger, call: Call, *, may_repeat: bool = False) -> Plan[None]:
    """Holds the call's place, or raises. With `may_repeat`, a finished call is left for the final post to judge.

    So is one whose rows arrived although its caller was told that it failed, since that caller will try again.
    """
    unsure = next(
        (debt for debt in ledger.debts(call.conversation_id) if debt.id == call.id and debt.maybe_stored), None
    )
    with ledger.marking(call):
        try:
            call.turn_id = yield from turn_to_use(ledger, call.conversation_id, call.turn_id)
            yield from pay_debts(ledger, call.conversation_id)
            reply = yield from fetch(_post(call, status="pending"))
        except NotRecorded:
            raise
        except TallyboxError as error:
            if isinstance(error, Conflict) and (may_repeat or unsure):
                call.turn_id = unsure.turn_id if unsure else call.turn_id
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
        call.maybe_stored = call.marked
        try:
            reply = yield from fetch(request)
        except TallyboxError as error:
            call.maybe_stored &= not isinstance(error, Conflict)
            call.error = _shorten(f"The query's result could not be stored: {error}")
            raise NotRecorded(f"the result of query {call.id} could not be stored: {error}") from error
    return from_json(StoredResult, reply, columns=reply.get("columns") or [], warnings=reply.get("warnings") or [])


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
    # Reporting a failure would withdraw rows that did arrive.
    if call.maybe_stored and (yield from _has_rows(call)):
        return
    try:
        yield _post(call, status="error", error=call.error)
    except (Conflict, InvalidRequest) as error:
        # After a mark, a conflict means that the call has rows, which the service then counts as failed.
        if not (call.marked and isinstance(error, Conflict)):
            spare = Call(call.conversation_id, call.spare_id, None, call.turn_id)
            yield _post(spare, status="error", error=call.error)


def _has_rows(call: Call) -> Plan[bool]:
    try:
        conversation = yield from fetch(Request("GET", route("conversations", call.conversation_id)))
    except NotFound:
        return False
    results = (result for turn in conversation["turns"] if turn["id"] == call.turn_id for result in turn["results"])
    return any(result["tool_call_id"] == call.id and result["status"] in ("ok", "partial") for result in results)


def _post(call: Call, **fields: Any) -> Request:
    # The query string lets the service charge a body that is too large to read to the right call.
    identity = {"tool_call_id": call.id, "turn_id": call.turn_id}
    path = route("conversations", call.conversation_id, "results")
    return Request("POST", path, json_body(**identity, tool=call.tool, **fields), params=identity)


def _shorten(message: str) -> str:
    return replace_lone_surrogates(message[:_MAX_ERROR_CHARS])
