"""The queries whose state the service has not been told, kept so that code cannot run on older rows meanwhile.

A query is tracked in two states:

- Announcing: the request that posts it as `pending` has not been answered yet.
- Unreported: it failed, or a request about it did, and the service has yet to hear of that failure.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from ._models import Json
from ._requests import new_id
from ._turn_starts import TurnStart, UnconfirmedStarts
from .errors import StaleTurn

MAX_UNREPORTED = 1000


@dataclass(eq=False)
class Query:
    """One run of a query. `id` is its `tool_call_id`."""

    conversation_id: str
    id: str
    tool: str | None
    turn_id: str | None
    # What the query function was called with, for the console to show.
    arguments: Json | None = None
    # Whether the service accepted the query as `pending`. From then on the service itself refuses to use older rows.
    announced: bool = False
    # Whether the rows were sent and may have arrived, although no reply said so.
    maybe_stored: bool = False
    # The message to report if the query fails.
    error: str = "The query's result did not reach Tallybox. Run the query again."
    # The id to report the failure under if `id` is invalid or belongs to an earlier query.
    fallback_id: str = field(default_factory=lambda: new_id("lost"))

    @property
    def ids(self) -> dict[str, str | None]:
        """They also go in a post's URL, so that the service knows which query failed when it cannot read the body."""
        return {"tool_call_id": self.id, "turn_id": self.turn_id}


class QueryTracker:
    def __init__(self, turn_starts: UnconfirmedStarts) -> None:
        self._turn_starts = turn_starts
        self._lock = threading.Lock()
        self._announcing: list[Query] = []
        # Oldest first.
        self._unreported: list[Query] = []

    @contextmanager
    def announcing(self, query: Query) -> Iterator[None]:
        """Tracks `query` while it is posted as `pending`. It replaces earlier tries that were never announced."""
        with self._lock:
            self._announcing.append(query)
            self._unreported = [
                earlier
                for earlier in self._unreported
                if earlier.announced or (earlier.conversation_id, earlier.id) != (query.conversation_id, query.id)
            ]
        try:
            with self.remembering_failure(query):
                yield
        finally:
            with self._lock:
                self._announcing.remove(query)

    @contextmanager
    def remembering_failure(self, query: Query) -> Iterator[None]:
        """Adds `query` to the unreported ones if the block raises, even through cancellation or Ctrl-C."""
        try:
            yield
        except BaseException as error:
            # A query that was refused for its stale turn needs no report, since no code can run in that turn. If the
            # turn never started, a report that names it would even make the service end the current turn.
            if query.announced or not isinstance(error.__cause__, StaleTurn):
                self.remember_failure(query)
            raise

    def remember_failure(self, query: Query) -> None:
        with self._lock:
            if query not in self._unreported:
                self._unreported.append(query)
            if len(self._unreported) > MAX_UNREPORTED:
                oldest = self._unreported.pop(0)
                # The service knows nothing of a query that was never announced, so to forget one safely the client
                # blocks its whole turn, as it does after a failed start.
                if not oldest.announced:
                    self._turn_starts.add(oldest.conversation_id, TurnStart())

    def forget(self, *queries: Query) -> None:
        """Drops failures that have been reported, or whose turn is over."""
        with self._lock:
            self._unreported = [query for query in self._unreported if query not in queries]

    def unreported(self, conversation_id: str) -> list[Query]:
        with self._lock:
            return [query for query in self._unreported if query.conversation_id == conversation_id]

    def first_unannounced(self, conversation_id: str) -> Query | None:
        """A query of this conversation that the service may never have heard of, if there is one."""
        with self._lock:
            for query in (*self._announcing, *self._unreported):
                if query.conversation_id == conversation_id and not query.announced:
                    return query
            return None
