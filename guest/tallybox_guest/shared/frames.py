"""Frames: the kinds and encoding of docs/protocol.md, and the worker's channel to the supervisor.

The pipes between supervisor and worker carry the same framing as the stream, with three kinds of their own.
"""

from __future__ import annotations

import _thread
import json
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

START, LOAD, RUN, STOP, PART_BEGIN, PART_DATA, PART_END, READY = range(1, 9)
STDOUT, STDERR, PROGRESS, EXIT, NET_OPEN, NET_OPENED, NET_DATA, NET_CLOSE, BEGAN = range(9, 18)

# From worker to supervisor only. These values never occur in UTF-8, so stray text cannot pass for them.
STARTED = 0xF5  # The inputs are loaded and the code is about to run.
PART_OFFER = 0xF6  # An 8-byte size and a name, so that a part can be refused before any of it is relayed.
REPORT = 0xF7  # How the job ended, as the worker saw it.

HEADER_BYTES = 5
FRAME_BYTES = 4 << 20
PIECE_BYTES = 256 << 10
PROGRESS_CHARACTERS = 1000

# Bound now, because a job may patch the json module.
_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class ProtocolError(Exception):
    """The other side sent something that the protocol does not allow."""


def encode(kind: int, payload: bytes | bytearray = b"") -> bytes:
    return encode_header(kind, len(payload)) + payload


def encode_header(kind: int, size: int) -> bytes:
    return (kind << 32 | size).to_bytes(HEADER_BYTES, "big")


def encode_json(kind: int, value: Any) -> bytes:
    # The host's parser rejects lone surrogates, which an exception's message can hold.
    return encode(kind, _to_json(value).encode("utf-8", "replace"))


def payload_size(header: bytes | bytearray) -> int:
    size = int.from_bytes(header[1:HEADER_BYTES], "big")
    if size > FRAME_BYTES:
        raise ProtocolError(f"a frame of {size} bytes is over the limit of {FRAME_BYTES}")
    return size


def take(buffer: bytearray) -> tuple[int, bytearray] | None:
    """Remove the first frame from `buffer`, if all of it is there."""
    if len(buffer) < HEADER_BYTES:
        return None
    end = HEADER_BYTES + payload_size(buffer)
    if len(buffer) < end:
        return None
    frame = buffer[0], buffer[HEADER_BYTES:end]
    del buffer[:end]
    return frame


def read(fd: int) -> tuple[int, bytes]:
    """Wait for one frame and read nothing beyond it. Raises EOFError when the other side has gone."""
    header = _read_exactly(fd, HEADER_BYTES)
    return header[0], _read_exactly(fd, payload_size(header))


def _read_exactly(fd: int, size: int) -> bytes:
    pieces = []
    while size:
        piece = os.read(fd, size)
        if not piece:
            raise EOFError
        pieces.append(piece)
        size -= len(piece)
    return b"".join(pieces)


def write_all(fd: int, content: bytes) -> None:
    rest = memoryview(content)
    while rest:
        rest = rest[os.write(fd, rest) :]


class Channel:
    """What a job sends besides stdout and stderr. Thread-safe, and silent in processes that the job forks."""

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
            offer = encode(PART_OFFER, len(content).to_bytes(8, "big") + name.encode())
            self.send(offer + encode(PART_DATA, content[:PIECE_BYTES]))
            for start in range(PIECE_BYTES, len(content), PIECE_BYTES):
                self.send(encode(PART_DATA, content[start : start + PIECE_BYTES]))

    def progress(self, message: str | None, fraction: float | None) -> None:
        self.send(encode_json(PROGRESS, {"message": message and message[:PROGRESS_CHARACTERS], "fraction": fraction}))

    def blocked_hosts(self) -> list[str]:
        """The hosts that the proxy was refused for in this job. The supervisor writes one a line."""
        if self._is_ours(self._notices):
            os.set_blocking(self._notices, False)
            try:  # noqa: SIM105 (contextlib is slow to import)
                self._blocked += os.read(self._notices, 1 << 16)
            except BlockingIOError:
                pass
        return self._blocked.decode().split()

    def send(self, frames: bytes) -> bool:
        """Write whole frames. False when the job has closed or spoilt the pipe."""
        if not self._is_ours(self._reports):
            return False
        with self._lock:
            try:
                write_all(self._reports, frames)
            except OSError:
                return False
        return True

    def _is_ours(self, fd: int) -> bool:
        # A job that closes every descriptor may since have opened a file of its own under the same number.
        try:
            return os.getpid() == self._pid and os.fstat(fd).st_ino == self._inodes[fd]
        except OSError:
            return False
