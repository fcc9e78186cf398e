"""Collects the new and changed regular files below the workspace, after the job's processes have halted.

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
    from ..shared.messages import LeftOut, Started
    from .host import Host

_NAME_BYTES = 1024
# Control characters, the backslash, and the surrogates that stand for bytes that are not UTF-8.
_FORBIDDEN_IN_NAME = frozenset(map(chr, [*range(0x20), *range(0x7F, 0xA0), ord("\\"), *range(0xDC80, 0xDD00)]))
_MOST_NOTES = 20
# File times come from a coarse clock: a write this soon after staging may leave the change time as it was.
_CLOCK_TICK_NS = 20_000_000


class Collector:
    def __init__(self, workspace: str, started: Started, host: Host) -> None:
        self._workspace, self._host = workspace, host
        self._fingerprints = started["fingerprints"]
        self._times_reliable_before_ns = started["clock_ns"] - _CLOCK_TICK_NS
        self.warnings: list[str] = []
        self.left_out: list[LeftOut] = []

    def send(self, room_bytes: int, most_files: int) -> None:
        changed = [file for file in self._walk() if not self._is_as_staged(*file)]
        changed.sort(key=lambda file: file[0].encode())
        kept = 0
        for name, status in changed:
            if kept == most_files:
                break
            if status.st_size > room_bytes:
                if len(self.left_out) < _MOST_NOTES:
                    self.left_out.append({"part": f"files/{name}", "kept": 0, "total": status.st_size, "unit": "bytes"})
                continue
            room_bytes -= status.st_size
            try:
                self._send_file(name, status)
                kept += 1
            except OSError as error:
                self._warn(name, f"it could not be read ({error.strerror})")
        if kept < len(changed):
            self.left_out.append({"part": "files", "kept": kept, "total": len(changed), "unit": "items"})

    def _walk(self) -> list[tuple[str, os.stat_result]]:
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

    def _list(self, folder: str) -> list[tuple[str, os.stat_result]]:
        path = f"{self._workspace}/{folder}".rstrip("/")
        try:
            mode = os.lstat(path).st_mode
            if not stat.S_ISDIR(mode):
                return []
            if mode & 0o500 != 0o500:
                os.chmod(path, 0o700)
            names = sorted(name for name in os.listdir(path) if name != "__pycache__")
            return [(folder + name, os.lstat(f"{path}/{name}")) for name in names]
        except OSError as error:
            self._warn(folder or ".", f"it could not be listed ({error.strerror})")
            return []

    def _is_as_staged(self, name: str, status: os.stat_result) -> bool:
        if name not in self._fingerprints:
            return False
        size, staged_ns, changed_ns, checksum = self._fingerprints[name]
        if (status.st_size, status.st_mtime_ns) != (size, staged_ns):
            return False
        # Times alone miss a copy that preserves them, and on tmpfs a write through mmap. Mapping does count as access.
        if (status.st_atime_ns, status.st_ctime_ns) == (
            staged_ns,
            changed_ns,
        ) and changed_ns < self._times_reliable_before_ns:
            return True
        try:
            fd = self._open(name, status)
        except OSError:
            return False
        try:
            actual = 0
            while size > 0 and (piece := os.read(fd, min(size, 1 << 16))):
                actual = crc32(piece, actual)
                size -= len(piece)
            return actual == checksum
        finally:
            os.close(fd)

    def _send_file(self, name: str, status: os.stat_result) -> None:
        fd, remaining = self._open(name, status), status.st_size
        try:
            self._host.send(frames.encode(frames.PART_BEGIN, f"files/{name}".encode()))
            while remaining and (piece := os.read(fd, min(remaining, frames.PIECE_BYTES))):
                remaining -= len(piece)
                self._host.send(frames.encode(frames.PART_DATA, piece))
                self._host.make_room()
            self._host.send(frames.encode(frames.PART_END))
        finally:
            os.close(fd)

    def _open(self, name: str, status: os.stat_result) -> int:
        path = f"{self._workspace}/{name}"
        if not status.st_mode & stat.S_IRUSR:
            os.chmod(path, 0o600)
        return os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)

    def _warn(self, name: str, reason: str) -> None:
        if len(self.warnings) < _MOST_NOTES:
            self.warnings.append(f"{name[:100]!r} was left out of the files: {reason}.")
