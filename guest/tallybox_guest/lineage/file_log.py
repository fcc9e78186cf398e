"""Notes which files and tables a running cell uses, and on which of its lines.

Python tells an audit hook of each file that it opens. Files that C code opens are found by `storage`, from their names.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

WORKSPACE = "/workspace/"
_LINKS_TO_WORKSPACE = ("/mnt/data/", "/home/user/")
_EVENTS = frozenset(["open", "os.rename", "os.remove", "os.link", "os.symlink"])
_MAX_NAMES = 5000
# Where no line of the cell is running, as in a thread.
NO_LINE = 0

_current: FileLog | None = None
_is_hooked = False


def _hook(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _EVENTS and _current is not None:
        try:  # noqa: SIM105 (a hook must be quick)
            _current.note_event(event, arguments)
        except (OSError, TypeError, ValueError):  # Such as a working folder that is gone. The call itself will say so.
            pass


class FileLog:
    """`reads` and `writes` hold names by line. `outside` are the files beyond the workspace that cells have written."""

    def __init__(self, workspace: str, filename: str, text: str, outside: set[str]) -> None:
        self.reads: dict[int, set[str]] = {}
        self.writes: dict[int, set[str]] = {}
        # Those that were read before the cell had replaced them, and those that it replaced or removed.
        self.read_as_they_were: set[str] = set()
        self.replaced: set[str] = set()
        self._prefix = f"{workspace}/"
        self._filename = filename
        self._text = text
        self._outside = outside
        self._names: set[str] = set()

    def start(self) -> None:
        global _current, _is_hooked
        if not _is_hooked:
            _is_hooked = True
            sys.addaudithook(_hook)
        _current = self

    def stop(self) -> None:
        global _current
        _current = None

    def name_of(self, path: str) -> str | None:
        """What the host calls this file. None for one that is not followed."""
        path = os.path.abspath(path)
        for prefix in (self._prefix, *_LINKS_TO_WORKSPACE):
            if path.startswith(prefix):
                return None if "__pycache__" in path else WORKSPACE + path.removeprefix(prefix)
        return path if path in self._outside else None

    def path_of(self, name: str) -> str:
        return self._prefix + name.removeprefix(WORKSPACE) if name.startswith(WORKSPACE) else name

    def name_to_write(self, path: str) -> str | None:
        """Beyond the workspace, only a file that the cell names is followed: libraries keep their caches there."""
        is_named = os.path.basename(path) in self._text and not path.startswith(("/dev/", "/proc/"))
        return self.name_of(path) or (os.path.abspath(path) if is_named else None)

    def is_top_level(self, frame: FrameType) -> bool:
        return frame.f_code.co_filename == self._filename and frame.f_code.co_name == "<module>"

    def note_read(self, name: str | None) -> None:
        if name and self._note(self.reads, name) and name not in self.replaced:
            self.read_as_they_were.add(name)

    def note_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if isinstance(arguments[0], int):
            return
        path = os.fsdecode(arguments[0])
        if event == "open":
            flags = arguments[2]
            is_replaced = bool(flags & (os.O_TRUNC | os.O_EXCL))
            mode = flags & os.O_ACCMODE  # On WASI, reading is a bit too.
            if not is_replaced and mode != os.O_WRONLY:
                self.note_read(self.name_of(path))
            if mode != os.O_RDONLY:
                self._note_write(path, is_replaced=is_replaced)
        elif event == "os.remove":
            if (name := self.name_of(path)) and len(self.replaced) < _MAX_NAMES:
                self.replaced.add(name)
        else:
            self._note_move(path, os.fsdecode(arguments[1]))

    def _note_move(self, source: str, target: str) -> None:
        below = files_below(source) if os.path.isdir(source) else [source]
        for path in below:
            self.note_read(self.name_of(path))
            self._note_write(target + path.removeprefix(source), is_replaced=True)

    def _note_write(self, path: str, *, is_replaced: bool) -> None:
        if (name := self.name_to_write(path)) and self._note(self.writes, name) and is_replaced:
            self.replaced.add(name)

    def _note(self, by_line: dict[int, set[str]], name: str) -> bool:
        if len(self._names) >= _MAX_NAMES and name not in self._names:
            return False
        self._names.add(name)
        line = NO_LINE
        frame: FrameType | None = sys._getframe()
        while frame:
            if self.is_top_level(frame):
                line = frame.f_lineno or NO_LINE
            frame = frame.f_back
        by_line.setdefault(line, set()).add(name)
        return True


def files_below(folder: str) -> list[str]:
    found: list[str] = []
    for visited, (parent, _, names) in enumerate(os.walk(folder)):
        found += [os.path.join(parent, name) for name in names]
        if len(found) + visited >= _MAX_NAMES:
            break
    return found[:_MAX_NAMES]
