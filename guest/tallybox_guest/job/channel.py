"""The worker's pipes to the supervisor, for everything that a job sends besides stdout and stderr."""

from __future__ import annotations

import _thread
import os
import select

from ..shared import frames

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


class Channel:
    """Thread-safe, and silent in processes that the job forks.

    Frames are written to the pipe `reports`. On the pipe `notices` come refused hosts, and the answers to tool calls.
    """

    def __init__(self, reports: int, notices: int) -> None:
        self._reports = reports
        self._notices = notices
        self._inodes = {fd: os.fstat(fd).st_ino for fd in (reports, notices)}
        self._pid = os.getpid()
        self._lock = _thread.RLock()
        self._is_open = True
        self._blocked: list[str] = []
        self._received = bytearray()
        self._is_owed_answers = False

    def part(self, name: str, content: bytes) -> None:
        """Send the result, the final expression, the citations, a table or a figure. Each name can be sent once."""
        if os.getpid() != self._pid:
            return
        with self._lock:
            offer = frames.encode(frames.PART_OFFER, len(content).to_bytes(8, "big") + name.encode())
            self.send(offer + frames.encode(frames.PART_DATA, content[: frames.PIECE_BYTES]))
            for start in range(frames.PIECE_BYTES, len(content), frames.PIECE_BYTES):
                self.send(frames.encode(frames.PART_DATA, content[start : start + frames.PIECE_BYTES]))

    def progress(self, message: str | None, fraction: float | None) -> None:
        message = message and message[: frames.PROGRESS_CHARACTERS]
        self.send(frames.encode_json(frames.PROGRESS, {"message": message, "fraction": fraction}))

    def ask(self, calls: bytes, take: Callable[[str, bytes], None]) -> bool:
        """Send tool calls, and give `take` each piece of their answers' parts. False if those are not whole."""
        with self._lock:
            self._await_answers(_discard)
            self._is_owed_answers = self._is_ours(self._notices) and self.send(frames.encode(frames.CALLS, calls))
            return self._await_answers(take)

    def _await_answers(self, take: Callable[[str, bytes], None]) -> bool:
        """An exception, as from one of the code's signal handlers, leaves the rest for the next call of this."""
        while self._is_owed_answers:
            kind, payload = self._receive()
            if kind == frames.ANSWER:
                name, _, piece = payload.partition(b"\n")
                take(name.decode(), bytes(piece))
            elif kind == frames.ANSWERED:
                self._is_owed_answers = False
                return not payload
        return False

    def blocked_hosts(self) -> list[str]:
        """The hosts that the proxy was refused for in this job."""
        with self._lock:
            self._await_answers(_discard)
            while self._is_ours(self._notices) and select.select([self._notices], [], [], 0)[0]:
                try:
                    self._receive()
                except EOFError:
                    break
        return self._blocked

    def _receive(self) -> tuple[int, bytearray]:
        """Reads nothing beyond one frame, since the pipe also carries a notebook's next cell."""
        received = self._received
        while not (frame := frames.take(received)):
            size = frames.HEADER_BYTES + (frames.payload_size(received) if len(received) >= frames.HEADER_BYTES else 0)
            if not (piece := os.read(self._notices, size - len(received))):
                raise EOFError
            received += piece
        if frame[0] == frames.BLOCKED:
            self._blocked.append(frame[1].decode())
        return frame

    def send(self, encoded: bytes) -> bool:
        """Write whole frames. False when the job has ended, or has closed or replaced the pipe."""
        if not self._is_ours(self._reports):
            return False
        with self._lock:
            if not self._is_open:
                return False
            try:
                frames.write_all(self._reports, encoded)
            except OSError:
                return False
        return True

    def end_with(self, encoded: bytes) -> bool:
        """Send the last frame. A thread that a notebook's cell leaves behind may still try to send more."""
        with self._lock:
            self._await_answers(_discard)
            was_sent = self.send(encoded)
            self._is_open = False
        return was_sent

    def _is_ours(self, fd: int) -> bool:
        # A job that closes every descriptor may since have opened a file of its own under the same number.
        try:
            return os.getpid() == self._pid and os.fstat(fd).st_ino == self._inodes[fd]
        except OSError:
            return False


def _discard(_name: str, _piece: bytes) -> None:
    pass
