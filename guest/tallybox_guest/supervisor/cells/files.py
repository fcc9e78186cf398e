"""Knows which of the workspace's files the host has, so that a request returns only those that are new or changed.

A file has changed when its content has. Its times only say when it need not be read: they come from a coarse clock,
and a cell's outputs must not depend on how soon it followed the cell before.
"""

from __future__ import annotations

import json
import os
from hashlib import blake2b
from time import time_ns

from ...shared import frames, staged
from ..workspace import CLOCK_TICK_NS, Collector
from . import placing

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ...shared.messages import Fingerprint, Limits, WorkspaceNames
    from ..host import Outlet
    from ..workspace import File

DATA_FILE = "data.json"
# A list of names must fit in a frame beside the rest of its message.
_MOST_LISTED = 400


class _Seen:
    """A file as it was at `seen_ns`. `digest` is None if the host does not have this version of it."""

    def __init__(self, status: os.stat_result, digest: bytes | None, seen_ns: int) -> None:
        self.size = status.st_size
        self.stamp = _stamp(status)
        self.digest = digest
        self.is_stamp_reliable = status.st_ctime_ns < seen_ns - CLOCK_TICK_NS


class Files:
    def __init__(self, workspace: str) -> None:
        self._workspace = workspace
        self._seen: dict[str, _Seen] = {}
        # The names of which the host has some version.
        self._saved: set[str] = set()
        self._unsaved: set[str] = set()
        self._given: set[str] = set()
        self._replaced_modules: set[str] = set()
        self._have_names_changed = False
        self._last_warnings: list[str] = []
        self._staging: _Staging | None = None
        # That of data.json, while the file holds a request's rows and is no part of the workspace.
        self.rows_fingerprint: Fingerprint | None = None
        # A write through a memory map can leave a file's times as they were.
        self.may_be_mapped = False

    @property
    def is_staging(self) -> bool:
        return self._staging is not None

    @property
    def has_own_data_file(self) -> bool:
        return DATA_FILE in self._seen

    def unsaved(self) -> list[str]:
        return sorted(self._unsaved)[:_MOST_LISTED]

    def news_for_interpreter(self) -> WorkspaceNames | None:
        """None unless files were staged or removed, or a module changed, since the last call."""
        if not self._have_names_changed:
            return None
        self._have_names_changed = False
        modules = sorted(name for name in self._seen if name.endswith(".py"))
        given, replaced, self._replaced_modules = sorted(self._given), sorted(self._replaced_modules), set()
        return {"given": given[:_MOST_LISTED], "modules": modules[:_MOST_LISTED], "replaced": replaced[:_MOST_LISTED]}

    def remove(self, name: str) -> None:
        placing.delete(self._workspace, name)
        self._forget(name)

    def begin_staging(self, name: str, *, in_place: bool) -> None:
        self._staging = _Staging(name, placing.create(self._workspace, name, in_place=in_place))

    def stage(self, piece: bytes | bytearray) -> None:
        assert self._staging
        self._staging.write(piece)

    def end_staging(self) -> None:
        assert self._staging
        name, seen = self._staging.name, self._staging.close()
        self._staging = None
        if "__pycache__" not in name.split("/"):  # Such files are never collected, so they would count as removed.
            if name.endswith(".py") and name in self._seen and self._seen[name].digest != seen.digest:
                self._replaced_modules.add(name)
            self._note(name, seen)
            self._given.add(name)
            self._have_names_changed = True

    def discard_staging(self) -> None:
        if self._staging:
            staging, self._staging = self._staging, None
            os.close(staging.fd)
            placing.delete(self._workspace, staging.name)

    def collect(
        self, reply: Outlet, limits: Limits, used_bytes: int, *, are_rows_in_use: bool, since_ns: int
    ) -> Collector:
        """Send what has changed since the last call, and `removed.json`. The collector holds the notes for `Exit`.

        Files that were last written before `since_ns` are left for another request.
        """
        collector, now = Collector(self._workspace, reply), time_ns()
        present = dict(collector.walk())
        ignored = {self._staging.name} if self._staging else set()
        ignored.update(name for name, status in present.items() if status.st_ctime_ns < since_ns - CLOCK_TICK_NS)
        may_hold_rows = DATA_FILE in present and not self.has_own_data_file
        if may_hold_rows and (are_rows_in_use or self._take_rows_away(collector, present[DATA_FILE])):
            ignored.add(DATA_FILE)

        changed = [file for file in present.items() if file[0] not in ignored and self._differs(collector, file, now)]
        digests = collector.send(changed, limits["output_bytes"] - used_bytes, limits["entries"], blake2b)
        for name, status in changed:
            self._note(name, _Seen(status, digests.get(name), now))
        self._send_removals(reply, (self._seen.keys() - present.keys() - ignored) | collector.vanished)

        # A name that cannot be returned is mentioned by the request that made it, not by every later one.
        warnings, self._last_warnings = self._last_warnings, collector.warnings
        collector.warnings = [warning for warning in collector.warnings if warning not in warnings]
        return collector

    def _take_rows_away(self, collector: Collector, status: os.stat_result) -> bool:
        """Delete data.json, unless the code wrote to it and so made it a file of its own."""
        fingerprint, self.rows_fingerprint = self.rows_fingerprint, None
        if fingerprint is None or not collector.is_as_staged((DATA_FILE, status), fingerprint, 0):
            return False
        try:
            placing.delete(self._workspace, DATA_FILE)
        except OSError:
            self.rows_fingerprint = fingerprint
        return True

    def _differs(self, collector: Collector, file: File, now: int) -> bool:
        name, status = file
        seen = self._seen.get(name)
        if seen is None or seen.size != status.st_size:
            return True
        has_same_stamp = seen.stamp == _stamp(status)
        if seen.digest is None:
            return not has_same_stamp
        if has_same_stamp and seen.is_stamp_reliable and not self.may_be_mapped:
            return False
        digest = blake2b()
        try:
            for piece in collector.pieces(file):
                digest.update(piece)
        except OSError:
            return True
        if digest.digest() != seen.digest:
            return True
        self._seen[name] = _Seen(status, seen.digest, now)
        return False

    def _send_removals(self, reply: Outlet, gone: set[str]) -> None:
        removed = sorted(gone & self._saved)
        for name in gone:
            self._forget(name)
        if removed:
            content = json.dumps(removed, ensure_ascii=False, separators=(",", ":")).encode()
            reply.send(frames.encode(frames.PART_BEGIN, b"removed.json"))
            for start in range(0, len(content), frames.PIECE_BYTES):
                reply.send(frames.encode(frames.PART_DATA, content[start : start + frames.PIECE_BYTES]))
                reply.make_room()
            reply.send(frames.encode(frames.PART_END))

    def _note(self, name: str, seen: _Seen) -> None:
        self._seen[name] = seen
        self._have_names_changed |= name.endswith(".py")
        if seen.digest is None:
            self._unsaved.add(name)
        else:
            self._unsaved.discard(name)
            self._saved.add(name)

    def _forget(self, name: str) -> None:
        self._seen.pop(name, None)
        self._have_names_changed |= name in self._given or name.endswith(".py")
        for names in (self._saved, self._unsaved, self._given):
            names.discard(name)


class _Staging:
    def __init__(self, name: str, fd: int) -> None:
        self.name = name
        self.fd = fd
        self._start = b""
        self._digest = blake2b()

    def write(self, piece: bytes | bytearray) -> None:
        frames.write_all(self.fd, piece)
        self._start = (self._start + piece[:2])[:2]
        self._digest.update(piece)

    def close(self) -> _Seen:
        return _Seen(staged.close(self.fd, self._start), self._digest.digest(), 0)


def _stamp(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_mtime_ns, status.st_ctime_ns
