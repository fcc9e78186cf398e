"""Writes a file into the workspace piece by piece, with a fingerprint by which the supervisor tells if it changed."""

from __future__ import annotations

import os
from binascii import crc32

from ..shared import frames, staged

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..shared.messages import Fingerprint


class StagedFile:
    def __init__(self, workspace: str, name: str) -> None:
        if not {"", ".", ".."}.isdisjoint(name.split("/")):
            raise frames.ProtocolError(f"{name!r} is not a name below the workspace")
        self.name = name
        self._path = f"{workspace}/{name}"
        self._checksum = 0
        self._start = b""
        if "/" in name:
            os.makedirs(os.path.dirname(self._path), exist_ok=True)
        self._fd = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644)

    def write(self, content: bytes) -> None:
        frames.write_all(self._fd, content)
        self._checksum = crc32(content, self._checksum)
        self._start = (self._start + content[:2])[:2]

    def close(self) -> Fingerprint:
        status = staged.close(self._fd, self._start)
        return status.st_size, staged.TIME_NS, status.st_ctime_ns, self._checksum

    def discard(self) -> None:
        os.close(self._fd)
        os.unlink(self._path)
