"""A job's stdout or stderr: passed on up to a limit, then reduced to its tail.

What is sent depends only on the bytes written, never on how they were split into reads, because it is hashed.
"""

from __future__ import annotations

import os
from time import monotonic

from ..shared import frames
from .host import READ_BYTES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..shared.messages import LeftOut, Limits
    from .host import Outlet

_PAUSE_SECONDS = 0.005
_TAIL_BYTES = 32 << 10
# The head stops this far short of the limit, so that it can still be completed to a whole UTF-8 character.
_MOST_CONTINUATION_BYTES = 3
# A job can enlarge a pipe to 1 MiB.
_READS_TO_EMPTY = (1 << 20) // READ_BYTES + 1


class Capture:
    def __init__(self, name: str, kind: int, fd: int, host: Outlet) -> None:
        self._name, self._kind, self._host = name, kind, host
        self._head_bytes = self._kill_bytes = self._total = 0
        # The first bytes past the head, which may complete its last character.
        self._after_head = b""
        self._tail = b""
        self.fd = fd
        self.open = True
        self.reached_kill_limit = False
        # Unbuffered prints would wake the supervisor for every word, so after a small read the pipe is left to fill.
        self.paused_until = 0.0

    def set_limits(self, limits: Limits) -> None:
        self._head_bytes = max(0, limits["stream_bytes"] - _MOST_CONTINUATION_BYTES)
        self._kill_bytes = limits["stream_kill_bytes"]

    def on_readable(self, _events: int) -> None:
        if self._read() < READ_BYTES // 4:
            self.paused_until = monotonic() + _PAUSE_SECONDS

    def finish(self) -> list[LeftOut]:
        """Send what is still in the pipe, then the tail. Returns the entries for `left_out`."""
        for _ in range(_READS_TO_EMPTY):
            if self._read() < READ_BYTES:
                break
        beyond_head = self._total - self._head_bytes
        if beyond_head <= len(self._tail):
            self._send(self._tail)
            return []
        end_of_head = self._after_head[: _continuation_bytes(self._after_head)]
        tail = self._tail[-_TAIL_BYTES:]
        tail = tail[_continuation_bytes(tail) :]
        dropped = beyond_head - len(end_of_head) - len(tail)
        self._send(end_of_head + f"\n[{dropped} bytes of {self._name} were dropped here]\n".encode() + tail)
        return [{"part": self._name, "kept": self._total - dropped, "total": self._total, "unit": "bytes"}]

    def _read(self) -> int:
        if not self.open:
            return 0
        try:
            piece = os.read(self.fd, min(READ_BYTES, self._kill_bytes - self._total))
        except BlockingIOError:
            return 0
        room = max(0, self._head_bytes - self._total)
        self._send(piece[:room])
        if rest := piece[room:]:
            self._after_head += rest[: _MOST_CONTINUATION_BYTES - len(self._after_head)]
            self._tail = (self._tail + rest)[-(_TAIL_BYTES + _MOST_CONTINUATION_BYTES) :]
        self._total += len(piece)
        self.reached_kill_limit = bool(piece) and self._total >= self._kill_bytes
        self.open = bool(piece) and not self.reached_kill_limit
        return len(piece)

    def _send(self, content: bytes) -> None:
        if content:
            self._host.send(frames.encode(self._kind, content))


def _continuation_bytes(content: bytes) -> int:
    """How many bytes at the start belong to a character that began earlier."""
    start = content[:_MOST_CONTINUATION_BYTES]
    return len(start) - len(start.lstrip(bytes(range(0x80, 0xC0))))
