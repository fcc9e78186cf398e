"""Tells the service how each query ends, so that older rows can never pass for its result.

1. Before a query runs, `announce` posts it as `pending`. The reply says which turn it belongs to.
2. `store` then posts its rows to that turn, or `fail` posts its error.
3. If one of these requests fails, the query counts as failed. The client remembers that, and `report_failures` posts it
   before the conversation's next query or execution.
"""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Any

from ._encoding import replace_lone_surrogates
from ._models import QueryResult, StoredResult
from ._queries import Query, QueryTracker
from ._requests import Operation, Request, T, fetch, json_body, read_conversation, route
from ._roads import advice_on, rows_request
from ._rows_post import RowsPost
from ._turn_starts import TurnStart, UnconfirmedStarts
from .errors import Conflict, InvalidRequest, NotFound, NotRecorded, StaleTurn, TallyboxError, TooLarge

_MAX_ERROR_CHARS = 1000


class Recorder:
    """A client has one, so that a failure on one `Conversation` object also stops the others with the same id."""

    def __init__(self) -> None:
        self.turn_starts = UnconfirmedStarts()
        self.queries = QueryTracker(self.turn_starts)

    def turn_to_use(self, conversation_id: str, wanted: str | None) -> Operation[str | None]:
        """The `turn_id` for a request: `wanted`, or after a failed start that start's id, which the service refuses."""
        start = self.turn_starts.get(conversation_id)
        if start is None:
            return wanted
        if not start.in_flight and (yield from self._clear_if_turn_began(conversation_id, start)):
            return wanted
        if wanted not in (None, start.turn_id):
            raise StaleTurn(f"`{wanted}` is over, and the next turn has not started.", status=409, code="stale_turn")
        return start.turn_id

    def _clear_if_turn_began(self, conversation_id: str, start: TurnStart) -> Operation[bool]:
        """A start can be cleared if only its reply was lost, or if another process has started a turn since."""
        try:
            conversation = yield from fetch(read_conversation(conversation_id))
        except TallyboxError:
            return False
        current = conversation["current_turn"]
        start.turn_at_first_check = start.turn_at_first_check or current
        arrived = current == start.turn_id
        if not arrived and current == start.turn_at_first_check:
            return False
        self.turn_starts.remove(conversation_id, start)
        if not arrived:
            # Reporting a failure in a turn that never started would make the service end the current turn.
            unreported = self.queries.unreported(conversation_id)
            self.queries.forget(*(query for query in unreported if query.turn_id == start.turn_id))
        return True

    def announce(self, query: Query, *, may_repeat: bool = False) -> Operation[None]:
        """Posts the query as `pending`, or raises `NotRecorded`.

        The service answers `conflict` if the query's id already has rows. That is let pass with `may_repeat`, or when
        those rows come from a try whose caller was told that it failed. `store` then succeeds only with the same rows.
        """
        unreported = self.queries.unreported(query.conversation_id)
        earlier_try = next((other for other in unreported if other.id == query.id and other.maybe_stored), None)
        with self.queries.announcing(query):
            try:
                query.turn_id = yield from self.turn_to_use(query.conversation_id, query.turn_id)
                yield from self.report_failures(query.conversation_id)
                reply = yield from _mark_pending(query)
            except NotRecorded:
                raise
            except TallyboxError as error:
                if not (isinstance(error, Conflict) and (may_repeat or earlier_try)):
                    raise NotRecorded(f"query {query.id} could not be marked as pending: {error}") from error
                if earlier_try:
                    query.turn_id = earlier_try.turn_id
            else:
                query.turn_id = reply["turn_id"]
                query.announced = True

    def store(self, query: Query, result: QueryResult) -> Operation[StoredResult]:
        """Posts what the query returned. If that cannot be read, encoded or sent, the query counts as failed."""
        with self.queries.remembering_failure(query), ExitStack() as files:
            post = RowsPost(route("conversations", query.conversation_id, "results"), query, result, files)
            request = yield from self.read(query, rows_request(post))
            query.maybe_stored = query.announced
            try:
                reply = yield from fetch(request)
            except TallyboxError as error:
                if isinstance(error, Conflict):
                    query.maybe_stored = False
                query.error = _shorten(f"The query's result could not be stored: {error}")
                advice = advice_on(error, request)
                raise NotRecorded(f"the result of query {query.id} could not be stored: {error}{advice}") from error
        return StoredResult.from_reply(reply)

    def store_together(self, results: Sequence[tuple[Query, QueryResult]]) -> Operation[list[StoredResult]]:
        """Announces all of the queries and then stores each. After a failure, those that remain count as failed."""
        stored: list[StoredResult] = []
        try:
            for query, _ in results:
                yield from self.announce(query)
            for query, result in results:
                stored.append((yield from self.store(query, result)))
        except BaseException:
            for query, _ in results[len(stored) :]:
                if query.announced:
                    self.queries.remember_failure(query)
            raise
        return stored

    def read(self, query: Query, reading: Operation[T]) -> Operation[T]:
        """Runs an operation that reads the query's source. An error in it is the query's failure."""
        try:
            return (yield from reading)
        except Exception as error:
            yield from self.fail(query, error)
            raise

    def fail(self, query: Query, error: BaseException | str) -> Operation[None]:
        """Reports that the query failed, now or else later. It does not raise, so as not to hide the query's error."""
        query.error = _shorten(error if isinstance(error, str) else f"{type(error).__name__}: {error}")
        self.queries.remember_failure(query)
        with suppress(NotRecorded):
            yield from self.report_failures(query.conversation_id)

    def report_failures(self, conversation_id: str) -> Operation[None]:
        """Posts each of the conversation's unreported failures, or raises `NotRecorded`."""
        for query in self.queries.unreported(conversation_id):
            try:
                yield from _report_failure(query)
            except StaleTurn:
                pass  # No code can run in the query's turn, so the report is not needed.
            except TallyboxError as error:
                raise NotRecorded(f"the failure of query {query.id} has not reached Tallybox: {error}") from error
            self.queries.forget(query)


def _mark_pending(query: Query) -> Operation[Any]:
    if query.arguments:
        # The arguments are only for show, so a service or a proxy that refuses them must not fail the query.
        with suppress(InvalidRequest, TooLarge):
            return (yield from fetch(_post_result(query, status="pending", arguments=query.arguments)))
    return (yield from fetch(_post_result(query, status="pending")))


def _report_failure(query: Query) -> Operation[None]:
    # If the rows did arrive and only the reply was lost, reporting a failure would withdraw them.
    if query.maybe_stored and (yield from _has_rows(query)):
        return
    try:
        yield _post_result(query, status="error", error=query.error)
    except (Conflict, InvalidRequest) as error:
        if query.announced and isinstance(error, Conflict):
            # The query has rows, and the conflict itself makes the service count it as failed.
            return
        substitute = Query(query.conversation_id, query.fallback_id, tool=None, turn_id=query.turn_id)
        yield _post_result(substitute, status="error", error=query.error)


def _has_rows(query: Query) -> Operation[bool]:
    try:
        conversation = yield from fetch(read_conversation(query.conversation_id))
    except NotFound:
        return False
    results = (result for turn in conversation["turns"] if turn["id"] == query.turn_id for result in turn["results"])
    return any(result["tool_call_id"] == query.id and result["status"] in ("ok", "partial") for result in results)


def _post_result(query: Query, **fields: Any) -> Request:
    body = json_body(**query.ids, tool=query.tool, **fields)
    return Request("POST", route("conversations", query.conversation_id, "results"), body, params=query.ids)


def _shorten(message: str) -> str:
    return replace_lone_surrogates(message[:_MAX_ERROR_CHARS])
