"""The queries whose fate the service does not know, so that none is forgotten.

A query is `marking` until its pending mark is acknowledged, and becomes a debt if the mark or the outcome is lost. The
ledger belongs to the client, so every object for one conversation sees the same entries. It also holds the
turns that failed to start.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from ._requests import new_id
from ._turn_starts import Start, TurnStarts
from .errors import StaleTurn

MAX_DEBTS = 1000


@dataclass(eq=False)
class Call:
    """One query of one conversation."""

    conversation_id: str
    id: str
    tool: str | None
    turn_id: str | None
    # Whether the service holds this call's place as pending.
    marked: bool = False
    # Whether its rows were sent and may have arrived, although no reply said so.
    maybe_stored: bool = False
    error: str = "The query's result did not reach Tallybox. Run the query again."
    # Reports the failure when `id` is invalid or belongs to an earlier query.
    spare_id: str = field(default_factory=lambda: new_id("lost"))


class Ledger:
    def __init__(self) -> None:
        self.starts = TurnStarts()
        self._lock = threading.Lock()
        self._marking: list[Call] = []
        self._debts: list[Call] = []

    @contextmanager
    def marking(self, call: Call) -> Iterator[None]:
        """Holds `call` while its mark is under way. It takes over the debt of an earlier try that was never marked."""
        with self._lock:
            self._marking.append(call)
            name = (call.conversation_id, call.id)
            self._debts = [debt for debt in self._debts if debt.marked or (debt.conversation_id, debt.id) != name]
        try:
            with self.owing_on_failure(call):
                yield
        finally:
            with self._lock:
                self._marking.remove(call)

    @contextmanager
    def owing_on_failure(self, call: Call) -> Iterator[None]:
        """Cancellation and Ctrl-C count as failures too."""
        try:
            yield
        except BaseException as error:
            # Nothing can compute on a stale turn, and naming one that never started would end the current turn.
            if call.marked or not isinstance(error.__cause__, StaleTurn):
                self.owe(call)
            raise

    def owe(self, call: Call) -> None:
        with self._lock:
            if call not in self._debts:
                self._debts.append(call)
            if len(self._debts) > MAX_DEBTS:
                # The service refuses code after a marked call by itself. After any other, the whole turn is given up.
                oldest = self._debts.pop(0)
                if not oldest.marked:
                    self.starts.add(oldest.conversation_id, Start())

    def settle(self, call: Call) -> None:
        with self._lock:
            if call in self._debts:
                self._debts.remove(call)

    def debts(self, conversation_id: str) -> list[Call]:
        with self._lock:
            return [call for call in self._debts if call.conversation_id == conversation_id]

    def unknown_to_service(self, conversation_id: str) -> Call | None:
        with self._lock:
            calls = (*self._marking, *self._debts)
            return next((call for call in calls if call.conversation_id == conversation_id and not call.marked), None)
