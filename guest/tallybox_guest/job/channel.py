"""The worker's pipes to the supervisor, for everything that a job sends besides stdout and stderr."""

from __future__ import annotations

import _thread
import os

from ..shared import frames


class Channel:
    """Thread-safe, and silent in processes that the job forks.

    Frames are written to the pipe `reports`. The supervisor names refused hosts on the pipe `notices`.
    """

    def __init__(self, reports: int, notices: int) -> None:
        self._reports = reports
        self._notices = notices
        self._inodes = {fd: os.fstat(fd).st_ino for fd in (reports, notices)}
        self._pid = os.getpid()
        self._lock = _thread.RLock()
        self._blocked = b""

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

    def blocked_hosts(self) -> list[str]:
        """The hosts that the proxy was refused for in this job. The supervisor writes one a line."""
        if self._is_ours(self._notices):
            os.set_blocking(self._notices, False)
            try:  # noqa: SIM105 (contextlib is slow to import)
                self._blocked += os.read(self._notices, 1 << 16)
            except BlockingIOError:
                pass
        return self._blocked.decode().split()

    def send(self, encoded: bytes) -> bool:
        """Write whole frames. False when the job has closed or replaced the pipe."""
        if not self._is_ours(self._reports):
            return False
        with self._lock:
            try:
                self._write(encoded)
            except OSError:
                return False
        return True

    def _write(self, encoded: bytes) -> None:
        frames.write_all(self._reports, encoded)

    def _is_ours(self, fd: int) -> bool:
        # A job that closes every descriptor may since have opened a file of its own under the same number.
        try:
            return os.getpid() == self._pid and os.fstat(fd).st_ino == self._inodes[fd]
        except OSError:
            return False
