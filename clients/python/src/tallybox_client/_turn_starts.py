"""The turns that the client tried to start and has not seen begin, so that no object computes on the turn before.

Memory is bounded, and yet no failure is forgotten. An entry that must make room sets one bit, chosen by the hash of its
conversation's id. A conversation whose bit is set counts as having a failed start until it is seen to have a new turn,
so a collision costs a refusal and never a wrong answer.
"""

import threading
from collections import OrderedDict
from dataclasses import dataclass, field

from ._requests import new_id

MAX_STARTS = 10_000
_OVERFLOW_BITS = 1 << 20


@dataclass(eq=False)
class Start:
    """One try at starting a turn. By default it has an id that the service has never seen."""

    turn_id: str = field(default_factory=lambda: new_id("unstarted"))
    under_way: bool = False
    # The turn that was current when the client first looked after the failure. Any other is newer than the failure.
    turn_before: str | None = None


class TurnStarts:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        # Oldest first. None overrides a conversation's overflow bit.
        self._starts: OrderedDict[str, Start | None] = OrderedDict()
        self._overflow = bytearray(_OVERFLOW_BITS // 8)

    def unconfirmed(self, conversation_id: str) -> Start | None:
        with self._lock:
            if conversation_id in self._starts:
                self._starts.move_to_end(conversation_id)
            elif self._overflowed(conversation_id):
                self._put(conversation_id, Start())
            return self._starts.get(conversation_id)

    def add(self, conversation_id: str, start: Start) -> None:
        with self._lock:
            self._put(conversation_id, start)

    def replace(self, conversation_id: str, old: Start, new: Start | None) -> None:
        """Does nothing if a later start has taken the place of `old`."""
        with self._lock:
            if self._starts.get(conversation_id, old) is not old:
                return
            if new or self._overflowed(conversation_id):
                self._put(conversation_id, new)
            else:
                self._starts.pop(conversation_id, None)

    def _put(self, conversation_id: str, start: Start | None) -> None:
        self._starts[conversation_id] = start
        self._starts.move_to_end(conversation_id)
        if len(self._starts) > MAX_STARTS:
            oldest, unconfirmed = self._starts.popitem(last=False)
            if unconfirmed:
                index, bit = _position(oldest)
                self._overflow[index] |= bit

    def _overflowed(self, conversation_id: str) -> bool:
        index, bit = _position(conversation_id)
        return bool(self._overflow[index] & bit)


def _position(conversation_id: str) -> tuple[int, int]:
    index, shift = divmod(hash(conversation_id) % _OVERFLOW_BITS, 8)
    return index, 1 << shift
