"""The turns that the client tried to start and has not seen begin, kept so that no code runs on the turn before.

Memory is bounded, yet no failed start is forgotten. When the oldest entry is evicted, it sets one bit in a table,
chosen by the hash of its conversation's id. A conversation whose bit is set counts as having a failed start until it is
seen to have a new turn. Two conversations that share a bit can cause a needless refusal, but never a wrong answer.
"""

import threading
from collections import OrderedDict
from dataclasses import dataclass, field

from ._requests import new_id

MAX_STARTS = 10_000
_EVICTED_BITS = 1 << 20


def unknown_turn_id() -> str:
    """An id that the service has never seen, so that it refuses any request naming it with `stale_turn`."""
    return new_id("unstarted")


@dataclass(eq=False)
class TurnStart:
    """One try at starting a turn."""

    turn_id: str = field(default_factory=unknown_turn_id)
    # Whether the request is still waiting for its reply.
    in_flight: bool = False
    # The service's current turn when the client first asked after the failure. Any other turn began after the failure.
    turn_at_first_check: str | None = None


class UnconfirmedStarts:
    """The latest unconfirmed start of each conversation."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        # Least recently used first. An entry of None says that the conversation is fine although its bit is set.
        self._starts: OrderedDict[str, TurnStart | None] = OrderedDict()
        self._evicted = bytearray(_EVICTED_BITS // 8)

    def get(self, conversation_id: str) -> TurnStart | None:
        with self._lock:
            if conversation_id in self._starts:
                self._starts.move_to_end(conversation_id)
            elif self._maybe_evicted(conversation_id):
                self._put(conversation_id, TurnStart())
            return self._starts.get(conversation_id)

    def add(self, conversation_id: str, start: TurnStart) -> None:
        with self._lock:
            self._put(conversation_id, start)

    def remove(self, conversation_id: str, start: TurnStart, *, restore: TurnStart | None = None) -> None:
        """Removes `start`, and puts `restore` in its place. Does nothing if a later start has already replaced it."""
        with self._lock:
            if self._starts.get(conversation_id, start) is not start:
                return
            if restore or self._maybe_evicted(conversation_id):
                self._put(conversation_id, restore)
            else:
                self._starts.pop(conversation_id, None)

    def _put(self, conversation_id: str, start: TurnStart | None) -> None:
        self._starts[conversation_id] = start
        self._starts.move_to_end(conversation_id)
        if len(self._starts) > MAX_STARTS:
            oldest_id, oldest_start = self._starts.popitem(last=False)
            if oldest_start:
                index, mask = _bit_of(oldest_id)
                self._evicted[index] |= mask

    def _maybe_evicted(self, conversation_id: str) -> bool:
        index, mask = _bit_of(conversation_id)
        return bool(self._evicted[index] & mask)


def _bit_of(conversation_id: str) -> tuple[int, int]:
    """The index of the conversation's byte in the table, and the mask of its bit."""
    index, shift = divmod(hash(conversation_id) % _EVICTED_BITS, 8)
    return index, 1 << shift
