"""The supervisor's end of the stream, and the one place where it waits.

Every wait watches the stream and the idle limit, so the supervisor exits when the stream closes or the limit passes,
whatever it was doing. Neither direction blocks, and both buffers are bounded: callers stop producing while `congested`
holds.
"""

from __future__ import annotations

import os
import select
from time import monotonic

from ..shared import frames

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Protocol

    # For each descriptor: the events to wait for, and what to call with those that occurred.
    Watches = dict[int, tuple[int, Callable[[int], object]]]

    class Outlet(Protocol):
        """Where a job's frames go: to the `Host`, or in a notebook to the request's share of it."""

        @property
        def congested(self) -> bool: ...
        def send(self, encoded: bytes) -> None: ...
        def flush_soon(self) -> None: ...
        def make_room(self) -> None: ...


READ_BYTES = 64 << 10
# Output is held back this long in case more follows, so that a short job's whole reply is a single write.
_BATCH_SECONDS = 0.02
NEVER = float("inf")
_BUFFER_BYTES = 1 << 20
_HANG_UP = getattr(select, "POLLRDHUP", 0)


class MustExit(Exception):
    """The stream closed, the idle limit passed or the supervisor was told to terminate."""


class CannotContinue(Exception):
    """The sandbox is unfit for a job. The message goes to the operator's log, so it holds no user data."""


class Host:
    def __init__(self, source: int, sink: int, idle_seconds: float) -> None:
        self._source, self._sink = source, sink
        os.set_blocking(source, False)
        os.set_blocking(sink, False)
        self.idle_seconds = idle_seconds
        self._idle_deadline = monotonic() + idle_seconds
        self._outbox = bytearray()
        self._flush_at = NEVER
        self.inbox = bytearray()

    def restart_idle_limit(self, job_seconds: float = 0) -> None:
        """Count the idle time from now, or from the deadline of a job that may take `job_seconds`."""
        self._idle_deadline = monotonic() + job_seconds + self.idle_seconds

    @property
    def congested(self) -> bool:
        return len(self._outbox) >= _BUFFER_BYTES

    def send(self, encoded: bytes) -> None:
        if not self._outbox:
            self._flush_at = monotonic() + _BATCH_SECONDS
        self._outbox += encoded
        if len(self._outbox) >= READ_BYTES:
            self.flush_soon()

    def flush_soon(self) -> None:
        """Write what has been sent at the next wait, without holding it back."""
        self._flush_at = 0

    def flush(self) -> None:
        """Write what the stream takes now. The rest follows during later waits."""
        try:
            del self._outbox[: os.write(self._sink, self._outbox)]
        except BlockingIOError:
            pass
        except OSError:
            raise MustExit from None
        self._flush_at = 0 if self._outbox else NEVER

    def make_room(self) -> None:
        """Wait until the host has read enough for more to be sent."""
        while self.congested:
            self.wait({}, NEVER)

    def drain(self) -> None:
        self.flush()
        while self._outbox:
            self.wait({}, NEVER)

    def wait_for_hang_up(self, seconds: float) -> None:
        """Raises `MustExit` when the host closes the stream, or after `seconds` at the latest."""
        self._idle_deadline = min(self._idle_deadline, monotonic() + seconds)
        while True:
            self.inbox.clear()
            self.wait({}, NEVER)

    def wait(self, watches: Watches, until: float) -> None:
        """Wait for one round of events, or until that time, and handle them."""
        now = monotonic()
        if now >= self._idle_deadline:
            raise MustExit
        if now >= self._flush_at:
            self.flush()
            if not self._outbox:
                return  # What the caller watches may depend on the room that this made.
        stalled = now >= self._flush_at
        wants_input = len(self.inbox) < _BUFFER_BYTES or self._lacks_a_frame()

        poll = select.poll()
        poll.register(self._source, select.POLLIN if wants_input else _HANG_UP)
        if stalled:
            poll.register(self._sink, select.POLLOUT)
        for fd, (events, _) in watches.items():
            poll.register(fd, events)
        until = min(until, self._idle_deadline, NEVER if stalled else self._flush_at, now + 3600)

        for fd, events in poll.poll(max(0, until - now) * 1000):
            if fd == self._source:
                if not wants_input:
                    raise MustExit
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
            raise MustExit
        self.inbox += piece
