"""The supervisor's end of the stream, and the one place where it waits.

Every wait watches the stream and the lease, so the supervisor leaves when either ends, whatever it was doing. Neither
direction blocks, and both buffers are bounded: callers stop producing while `congested` holds.
"""

from __future__ import annotations

import os
import select
from time import monotonic

from . import frames

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    # For each descriptor: the events to wait for, and what to call with those that occurred.
    Watches = dict[int, tuple[int, Callable[[int], object]]]

READ_BYTES = 64 << 10
# Output waits this long for company, so that a short job's whole reply is a single write.
LINGER_SECONDS = 0.02
NEVER = float("inf")
_BUFFER_BYTES = 1 << 20
_HANG_UP = getattr(select, "POLLRDHUP", 0)


class Dismissed(Exception):
    """The stream closed, the lease ended or the supervisor was told to terminate."""


class Host:
    def __init__(self, source: int, sink: int, lease_seconds: float) -> None:
        self._source, self._sink = source, sink
        os.set_blocking(source, False)
        os.set_blocking(sink, False)
        self._lease_seconds = lease_seconds
        self._lease_end = monotonic() + lease_seconds
        self._outbox = bytearray()
        self._flush_at = NEVER
        self.inbox = bytearray()

    def renew_lease(self, job_seconds: float = 0) -> None:
        self._lease_end = monotonic() + job_seconds + self._lease_seconds

    @property
    def congested(self) -> bool:
        return len(self._outbox) >= _BUFFER_BYTES

    def send(self, encoded: bytes) -> None:
        if not self._outbox:
            self._flush_at = monotonic() + LINGER_SECONDS
        self._outbox += encoded
        if len(self._outbox) >= READ_BYTES:
            self.hurry()

    def hurry(self) -> None:
        """Write what has been sent at the next wait, without lingering."""
        self._flush_at = 0

    def flush(self) -> None:
        """Write what the stream takes now. The rest follows during later waits."""
        try:
            del self._outbox[: os.write(self._sink, self._outbox)]
        except BlockingIOError:
            pass
        except OSError:
            raise Dismissed from None
        self._flush_at = 0 if self._outbox else NEVER

    def make_room(self) -> None:
        while self.congested:
            self.wait({}, NEVER)

    def drain(self) -> None:
        self.flush()
        while self._outbox:
            self.wait({}, NEVER)

    def linger(self, seconds: float) -> None:
        """Wait to be dismissed, for at most this long."""
        self._lease_end = min(self._lease_end, monotonic() + seconds)
        while True:
            self.inbox.clear()
            self.wait({}, NEVER)

    def wait(self, watches: Watches, until: float) -> None:
        """Wait for one round of events, or until that time, and handle them."""
        now = monotonic()
        if now >= self._lease_end:
            raise Dismissed
        if now >= self._flush_at:
            self.flush()
            if not self._outbox:
                return  # What the caller watches may depend on the room that this made.
        stalled = now >= self._flush_at
        hungry = len(self.inbox) < _BUFFER_BYTES or self._lacks_a_frame()

        poll = select.poll()
        poll.register(self._source, select.POLLIN if hungry else _HANG_UP)
        if stalled:
            poll.register(self._sink, select.POLLOUT)
        for fd, (events, _) in watches.items():
            poll.register(fd, events)
        until = min(until, self._lease_end, NEVER if stalled else self._flush_at, now + 3600)

        for fd, events in poll.poll(max(0, until - now) * 1000):
            if fd == self._source:
                if not hungry:
                    raise Dismissed
                self._receive()
            elif fd == self._sink:
                self.flush()
            else:
                watches[fd][1](events)

    def _lacks_a_frame(self) -> bool:
        return len(self.inbox) < frames.HEADER_BYTES + frames.payload_size(self.inbox)

    def _receive(self) -> None:
        try:
            piece = os.read(self._source, READ_BYTES)
        except BlockingIOError:
            return
        except OSError:
            piece = b""
        if not piece:
            raise Dismissed
        self.inbox += piece
