"""The tool calls that a client has taken up, kept so that it runs none twice however often it sees one."""

import threading
from collections import OrderedDict
from collections.abc import Iterable

MAX_CALLS = 10_000


class CallLedger:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        # Oldest first. An answer is kept from when its function has ended until the service has it.
        self._answers: OrderedDict[str, bytes | None] = OrderedDict()

    def claim(self, call_id: str) -> bool:
        """True only the first time."""
        with self._lock:
            if call_id in self._answers:
                return False
            self._answers[call_id] = None
            if len(self._answers) > MAX_CALLS:
                self._answers.popitem(last=False)
            return True

    def keep(self, call_id: str, answer: bytes) -> None:
        with self._lock:
            self._answers[call_id] = answer

    def undelivered(self, call_ids: Iterable[str]) -> dict[str, bytes]:
        with self._lock:
            return {id: answer for id in call_ids if (answer := self._answers.get(id))}

    def drop_answers(self, call_ids: Iterable[str]) -> None:
        with self._lock:
            self._answers.update({id: None for id in call_ids if id in self._answers})

    def drop_answers_of(self, execution_id: str) -> None:
        """A call's id starts with that of its execution."""
        with self._lock:
            call_ids = [id for id, answer in self._answers.items() if answer and id.startswith(execution_id)]
        self.drop_answers(call_ids)
