"""The files and SQL tables of the cell that is being walked. Each is an object, which its handles share."""

from __future__ import annotations

import os
import stat
from itertools import islice

from . import file_log, scopes, strings
from .values import EMPTY, inside

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    from .file_log import FileLog
    from .memory import Memory
    from .values import Heap

TABLE_PREFIX = "table:"
_MAX_LOOKUPS = 500
_MAX_MATCHES = 1000
# File times come from a coarse clock, so a file that was written just now can seem older than the cell.
_CLOCK_TICK_NS = 20_000_000


class Storage:
    """`read` are those whose old contents were read, and `written` those that changed."""

    def __init__(self, log: FileLog, heap: Heap, memory: Memory, began_ns: int) -> None:
        # The log does not know when SQL replaces a table, so whether one was read as it was is settled here.
        self.read = {name for name in log.read_as_they_were if not name.startswith(TABLE_PREFIX)}
        self.written: set[str] = set().union(*log.writes.values())
        self._log = log
        self._heap = heap
        self._memory = memory
        self._began_ns = began_ns
        self._replaced = set(log.replaced)
        self._replaced_so_far: set[str] = set()
        self._objects: dict[str, frozenset[int]] = {}
        self._walked_lines: set[int] = set()
        self._matches: dict[str, list[str]] = {}
        # The files that Python opened in the statement that is being walked.
        self._opened: set[str] = set()

    def name_of(self, path: str) -> str | None:
        return self._log.name_of(path)

    def object_of(self, name: str) -> frozenset[int]:
        if name not in self._objects:
            self._objects[name] = self._heap.made_at(name)
        return self._objects[name]

    def files_among(self, objects: frozenset[int]) -> frozenset[str]:
        return frozenset(name for name, own in self._objects.items() if inside(own) <= inside(objects))

    def logged(self, node: Any) -> tuple[frozenset[str], frozenset[int]]:
        """What flows from the files that were read on the node's lines, and the objects of those that were written."""
        log = self._log
        if not (log.reads or log.writes):
            return EMPTY, EMPTY
        lines = range(node.lineno, node.end_lineno + 1)
        self._walked_lines.update(lines)
        read, written = (EMPTY.union(*(side.get(line, ()) for line in lines)) for side in (log.reads, log.writes))
        self._opened = {*read, *written}
        self._replaced_so_far |= written & log.replaced
        if any(name.startswith(TABLE_PREFIX) for name in read):
            # `tallybox.sql` tells of every table that a statement names, also of the one that it replaces.
            sql = "; ".join(scopes.Scope([node]).texts).lower()
            read -= {TABLE_PREFIX + table for table in strings.tables_made(sql) - strings.tables_read(sql)}
        return self._logged_sources(read), EMPTY.union(*map(self.object_of, written))

    def unplaced(self) -> tuple[frozenset[str], set[str]]:
        """The same for what happened on no line that was walked, but with the written files' names."""
        read, written = (
            set().union(*(names for line, names in side.items() if line not in self._walked_lines))
            for side in (self._log.reads, self._log.writes)
        )
        return self._logged_sources(read), written

    def _logged_sources(self, names: Iterable[str]) -> frozenset[str]:
        inner = (self._heap.sources_in(self._objects[name]) for name in names if name in self._objects)
        tables = (self._read(name) for name in names if name.startswith(TABLE_PREFIX))
        files = (name for name in self._log.read_as_they_were.intersection(names) if not name.startswith(TABLE_PREFIX))
        return EMPTY.union(files, *tables, *inner)

    def use(self, names: Iterable[str]) -> tuple[frozenset[str], frozenset[int]]:
        """C code may read these files, and may have changed them. Returns what flows from them, and their objects."""
        sources, objects = EMPTY, EMPTY
        for name in names:
            sources |= self._read(name)
            if self._has_changed(name):
                self.written.add(name)
                objects |= self.object_of(name)
        return sources, objects

    def overwrite(self, names: Iterable[str]) -> frozenset[int]:
        """C code was told to write these files. Returns the objects of those that it did write."""
        written = [name for name in names if self._has_changed(name)]
        self.written.update(written)
        self._replaced.update(written)
        self._replaced_so_far.update(written)
        return EMPTY.union(*map(self.object_of, written))

    def named_by(self, paths: Iterable[str], *, to_write: bool = False) -> list[str]:
        """The files that these paths, folders or patterns stand for, unless Python itself opened one of them here."""
        names: list[str] = []
        for path in sorted(paths):
            if path not in self._matches and len(self._matches) < _MAX_LOOKUPS:
                self._matches[path] = self._look_up(path, to_write)
            if self._opened.isdisjoint(matches := self._matches.get(path, ())):
                names += matches
        return names

    def run_sql(self, sql: str, sources: frozenset[str], *, is_sure: bool) -> frozenset[str]:
        """Follow the tables that SQL keeps from one call to the next. Returns `sources` with what flows from those."""
        for table in strings.tables_read(sql):
            name = TABLE_PREFIX + table.lower()
            if name in self._memory.stored or name in self.written:
                sources |= self._read(name)
        for table in strings.tables_changed(sql):
            self.write_table(table, sources, is_replaced=False)
        for table in strings.tables_made(sql):
            self.write_table(table, sources, is_replaced=is_sure)
        return sources

    def write_table(self, table: str, sources: frozenset[str], *, is_replaced: bool) -> None:
        name = TABLE_PREFIX + table.lower()
        self.written.add(name)
        self._heap.write(self.object_of(name), sources)
        if is_replaced:
            self._replaced.add(name)
            self._replaced_so_far.add(name)

    def was_queried(self, table: str) -> bool:
        """Whether `tallybox.sql` found a table of this name."""
        return any(name.lower() == TABLE_PREFIX + table.lower() for name in self._opened)

    def changes(self) -> dict[str, frozenset[str]]:
        """What has flowed into each table that was written, and each such file that is still there."""
        changes = {}
        for name in self.written:
            if name.startswith(TABLE_PREFIX) or self.time_of(name) is not None:
                itself = EMPTY if name in self._replaced else frozenset([name])
                changes[name] = itself | self._heap.sources_in(self.object_of(name))
        return changes

    def time_of(self, name: str) -> int | None:
        try:
            status = os.stat(self._log.path_of(name))
        except (OSError, ValueError):
            return None
        return status.st_mtime_ns if stat.S_ISREG(status.st_mode) else None

    def _has_changed(self, name: str) -> bool:
        time = self.time_of(name)
        return (
            time is not None and time >= self._began_ns - _CLOCK_TICK_NS and time != self._memory.file_times.get(name)
        )

    def _read(self, name: str) -> frozenset[str]:
        sources = self._heap.sources_in(self.object_of(name))
        if name in self._replaced_so_far:
            return sources
        self.read.add(name)
        return sources | {name}

    def _look_up(self, path: str, to_write: bool) -> list[str]:
        name_of = self._log.name_to_write if to_write else self._log.name_of
        try:
            if "*" in path:
                if not name_of(path.partition("*")[0] + "x"):
                    return []
                import glob

                found = list(islice(glob.iglob(path, recursive="**/" in path), _MAX_MATCHES))
            elif name := name_of(path):
                found = [path] if os.path.exists(path) or name in self._replaced else []
            else:
                return []
            files = (file for each in found for file in (file_log.files_below(each) if os.path.isdir(each) else [each]))
            return [name for name in map(name_of, islice(files, _MAX_MATCHES)) if name]
        except (OSError, ValueError):
            return []
