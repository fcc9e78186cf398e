"""Empties the output pipes that no request is reading, so that a background process neither blocks nor dies on them."""

from __future__ import annotations

import os
from select import POLLIN
from time import monotonic

from ..host import NEVER, READ_BYTES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..host import Watches

_MOST_PIPES = 256
# Output that nobody wants is not worth waking for at every write.
_PAUSE_SECONDS = 0.01
# A process can enlarge a pipe to 1 MiB.
_READS_TO_EMPTY = (1 << 20) // READ_BYTES + 1


def empty(fd: int) -> bool:
    """Discard what the pipe holds. False once no process can write to it."""
    try:
        return all(os.read(fd, READ_BYTES) for _ in range(_READS_TO_EMPTY))
    except BlockingIOError:
        return True


class Drain:
    def __init__(self) -> None:
        # For each pipe, whether to close it once its writers have gone.
        self._pipes: dict[int, bool] = {}
        self._paused_until = 0.0

    def add(self, fd: int, *, close: bool) -> None:
        if close and (not empty(fd) or len(self._pipes) >= _MOST_PIPES):
            self.take_back(fd)
            os.close(fd)
        else:
            self._pipes[fd] = close

    def take_back(self, fd: int) -> None:
        self._pipes.pop(fd, None)

    def watch(self, watches: Watches, now: float) -> float:
        """Add to `watches`, and return the time by which to be asked again."""
        if now < self._paused_until:
            return self._paused_until
        for fd in self._pipes:
            watches[fd] = (POLLIN, lambda _events, fd=fd: self._on_readable(fd))  # type: ignore[misc]
        return NEVER

    def _on_readable(self, fd: int) -> None:
        self._paused_until = monotonic() + _PAUSE_SECONDS
        if not empty(fd) and self._pipes.pop(fd):
            os.close(fd)
