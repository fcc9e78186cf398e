"""Collects the new and changed regular files below the workspace.

Files go in the order of their names' bytes, so the same ones are kept in every run. No link is followed, and nothing
is read that could not be kept.
"""

from __future__ import annotations

import os
import stat
from binascii import crc32

from ..shared import frames

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

    from ..shared.messages import Fingerprint, LeftOut, Started
    from .host import Outlet

    File = tuple[str, os.stat_result]

_NAME_BYTES = 1024
# Control characters, the backslash, and the surrogates that stand for bytes that are not UTF-8.
_FORBIDDEN_IN_NAME = frozenset(map(chr, [*range(0x20), *range(0x7F, 0xA0), ord("\\"), *range(0xDC80, 0xDD00)]))
_MOST_NOTES = 20
# File times come from a coarse clock: a write this soon after staging may leave the change time as it was.
CLOCK_TICK_NS = 20_000_000


class Collector:
    def __init__(self, workspace: str, host: Outlet) -> None:
        self._workspace, self._host = workspace, host
        self.warnings: list[str] = []
        self.left_out: list[LeftOut] = []
        # The files that were deleted between being listed and being read.
        self.vanished: set[str] = set()

    def changed_since(self, started: Started) -> list[File]:
        staged, now = started["fingerprints"], started["clock_ns"]
        return [it for it in self.walk() if it[0] not in staged or not self.is_as_staged(it, staged[it[0]], now)]

    def send(
        self, changed: list[File], room_bytes: int, most_files: int, new_hash: Callable[[], Any] | None = None
    ) -> dict[str, bytes]:
        """Returns the names of the files that were sent, each with its digest if there is a `new_hash`."""
        kept: dict[str, bytes] = {}
        for name, status in sorted(changed, key=lambda file: file[0].encode()):
            if len(kept) == most_files:
                break
            if status.st_size > room_bytes:
                if len(self.left_out) < _MOST_NOTES:
                    self.left_out.append({"part": f"files/{name}", "kept": 0, "total": status.st_size, "unit": "bytes"})
                continue
            room_bytes -= status.st_size
            try:
                kept[name] = self._send_file((name, status), new_hash and new_hash())
            except FileNotFoundError:
                self.vanished.add(name)
            except OSError as error:
                self._warn(name, f"it could not be read ({error.strerror})")
        if len(kept) < (total := len(changed) - len(self.vanished)):
            self.left_out.append({"part": "files", "kept": len(kept), "total": total, "unit": "items"})
        return kept

    def walk(self) -> list[File]:
        files, folders = [], [""]
        while folders:
            folder = folders.pop()
            for name, status in self._list(folder):
                is_folder = stat.S_ISDIR(status.st_mode)
                if not is_folder and not stat.S_ISREG(status.st_mode):
                    continue
                if not _FORBIDDEN_IN_NAME.isdisjoint(name):
                    self._warn(name, "its name is not UTF-8, or holds a control character or a backslash")
                elif len(name.encode()) > _NAME_BYTES:
                    self._warn(name, f"its name is longer than {_NAME_BYTES} bytes")
                elif is_folder:
                    folders.append(name + "/")
                else:
                    files.append((name, status))
        return files

    def _list(self, folder: str) -> list[File]:
        path = f"{self._workspace}/{folder}".rstrip("/")
        try:
            mode = os.lstat(path).st_mode
            if not stat.S_ISDIR(mode):
                return []
            if mode & 0o500 != 0o500:
                os.chmod(path, 0o700)
            names = sorted(name for name in os.listdir(path) if name != "__pycache__")
            return [(folder + name, status) for name in names if (status := _status(f"{path}/{name}"))]
        except FileNotFoundError:
            return []
        except OSError as error:
            self._warn(folder or ".", f"it could not be listed ({error.strerror})")
            return []

    def is_as_staged(self, file: File, fingerprint: Fingerprint, started_ns: int) -> bool:
        status = file[1]
        size, staged_ns, changed_ns, checksum = fingerprint
        if (status.st_size, status.st_mtime_ns) != (size, staged_ns):
            return False
        # Times alone miss a copy that preserves them, and on tmpfs a write through mmap. Mapping does count as access.
        is_untouched = (status.st_atime_ns, status.st_ctime_ns) == (staged_ns, changed_ns)
        if is_untouched and changed_ns < started_ns - CLOCK_TICK_NS:
            return True
        actual = 0
        try:
            for piece in self.pieces(file):
                actual = crc32(piece, actual)
        except OSError:
            return False
        return actual == checksum

    def _send_file(self, file: File, digest: Any) -> bytes:
        pieces = self.pieces(file)
        piece = next(pieces, b"")  # A file that cannot be opened begins no part.
        self._host.send(frames.encode(frames.PART_BEGIN, f"files/{file[0]}".encode()))
        while piece:
            if digest:
                digest.update(piece)
            self._host.send(frames.encode(frames.PART_DATA, piece))
            self._host.make_room()
            piece = next(pieces, b"")
        self._host.send(frames.encode(frames.PART_END))
        return digest.digest() if digest else b""

    def pieces(self, file: File) -> Iterator[bytes]:
        """The file's content, up to the size that it had when it was listed."""
        name, status = file
        path, remaining = f"{self._workspace}/{name}", status.st_size
        if not status.st_mode & stat.S_IRUSR:
            os.chmod(path, 0o600)
        fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            while remaining and (piece := os.read(fd, min(remaining, frames.PIECE_BYTES))):
                remaining -= len(piece)
                yield piece
        finally:
            os.close(fd)

    def _warn(self, name: str, reason: str) -> None:
        if len(self.warnings) < _MOST_NOTES:
            self.warnings.append(f"{name[:100]!r} was left out of the files: {reason}.")


def _status(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except FileNotFoundError:  # In a notebook, processes go on running while their files are collected.
        return None
