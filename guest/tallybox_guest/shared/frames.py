"""The kinds of frame in docs/protocol.md, and how frames are encoded.

The pipes between supervisor and worker carry the same framing as the stream, with four kinds of their own.
"""

from __future__ import annotations

import json
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .messages import FromGuest, ToWorker

START, LOAD, RUN, STOP, PART_BEGIN, PART_DATA, PART_END, READY = range(1, 9)
STDOUT, STDERR, PROGRESS, EXIT, NET_OPEN, NET_OPENED, NET_DATA, NET_CLOSE, BEGAN = range(9, 18)
OPEN, TAGGED, CELL, COMPILED, CALLS, ANSWER, ANSWERED = range(18, 25)

# Kinds between the worker and the supervisor. These values never occur in UTF-8, so stray text cannot pass for them.
STARTED = 0xF5  # The inputs are loaded and the code is about to run.
PART_OFFER = 0xF6  # An 8-byte size and a name, so that a part can be refused before any of it is relayed.
REPORT = 0xF7  # How the job ended, as the worker saw it.
BLOCKED = 0xF8  # To the worker: the name of a host that the proxy was refused for.

HEADER_BYTES = 5
FRAME_BYTES = 4 << 20
PIECE_BYTES = 256 << 10
PROGRESS_CHARACTERS = 1000
# The most that a cell's lineage may take of the frames that carry it.
LINEAGE_BYTES = 2 << 20

# The encoder is bound at import, because a job may patch the json module.
_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class ProtocolError(Exception):
    """The other side sent something that the protocol does not allow."""


def encode(kind: int, payload: bytes | bytearray = b"") -> bytes:
    return encode_header(kind, len(payload)) + payload


def encode_header(kind: int, size: int) -> bytes:
    return (kind << 32 | size).to_bytes(HEADER_BYTES, "big")


def encode_json(kind: int, value: FromGuest | ToWorker) -> bytes:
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


def write_all(fd: int, content: bytes | bytearray) -> None:
    rest = memoryview(content)
    while rest:
        rest = rest[os.write(fd, rest) :]
