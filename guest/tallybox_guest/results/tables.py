"""Turns DataFrames, Series and lists of rows into `tables/N.json`.

Values are read column by column, so one column's type never changes another's. A table over the limit keeps its first
rows whole: a cell is never cut.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping
from itertools import islice

from . import encoding, objects, values
from .dataframes import as_frame

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

    from .sender import Sender

    Layout = tuple[list[Any], Iterator[Iterable[Any]], int]

_MAX_NAME = 200
_CELL_DEPTH = 3


class Tables:
    def __init__(self, sender: Sender) -> None:
        self.kept = 0
        self.total = 0
        self._sender = sender
        self._names: set[str] = set()
        self._displayed: dict[tuple[int, int], str] = {}
        self._by_content: dict[int, str] = {}
        self._may_repeat = True

    def stop_sending_repeats(self) -> None:
        """From here on, a table that equals an earlier one goes by that one's name and is not sent."""
        self._may_repeat = False

    def add(self, source: Any, name: str | None = None, *, in_result: bool = False) -> str | None:
        """Send `source` as a table and return its name, or None if there was no room for it."""
        sender = self._sender
        frame = as_frame(source)
        labels, rows, total_rows = _rows_layout(source) if frame is None else _frame_layout(frame)
        with sender.lock:
            if self.kept >= sender.limits["tables"]:
                self.total += 1
                return None
            limit = min(sender.limits["result_bytes"], sender.room)
            converter = values.Converter(limit, sender.warn)
            name = self._unique(encoding.well_formed(name or f"table-{self.kept + 1}")[:_MAX_NAME])
            columns = encoding.to_json([_column_name(label, converter.label) for label in labels])
            head = b'{"name":%b,"columns":%b,"rows":[' % (encoding.to_json(name), columns)
            tail = b'],"total_rows":%d}' % total_rows
            room = limit - len(head) - len(tail)
            body, kept_rows = _encode_rows(rows, converter, room)

            # `display(df)` followed by `result = df` is one table.
            fingerprint = (id(source), hash((columns, body)))
            if in_result and fingerprint in self._displayed:
                return self._displayed[fingerprint]
            content = hash((fingerprint[1], total_rows))
            if not self._may_repeat and content in self._by_content:
                return self._by_content[content]
            self.total += 1
            if room < 0:
                return None
            if not in_result:
                self._displayed[fingerprint] = name
            self.kept += 1
            self._names.add(name)
            self._by_content[content] = name
            part = f"tables/{self.kept}.json"
            sender.send(part, head + body + tail)
            if kept_rows < total_rows:
                sender.leave_out(part, kept_rows, total_rows, "rows")
            return name

    def _unique(self, stem: str) -> str:
        name, count = stem, 1
        while name in self._names:
            count += 1
            name = f"{stem}-{count}"
        return name


def _encode_rows(rows: Iterator[Iterable[Any]], converter: values.Converter, room: int) -> tuple[bytes, int]:
    """The JSON of as many whole rows as fit in `room` bytes, and their number."""
    pieces: list[bytes] = []
    count, convert = 0, converter.convert
    while room > 0:
        batch = []
        converter.room = room
        for row in islice(rows, encoding.CHUNK):
            cells = [convert(cell, _CELL_DEPTH) for cell in row]
            if converter.skipped:
                break
            batch.append(cells)
        piece = encoding.to_json(batch)[1:-1]
        if len(piece) > room:
            for cells in batch:
                piece = encoding.to_json(cells)
                room -= len(piece) + 1
                if room < -1:
                    break
                pieces.append(piece)
                count += 1
            break
        if batch:
            pieces.append(piece)
            count += len(batch)
            room -= len(piece) + 1
        if len(batch) < encoding.CHUNK:
            break
    return b",".join(pieces), count


def _column_name(label: Any, as_text: Callable[[Any], str]) -> str:
    if isinstance(label, tuple):
        return " / ".join(filter(None, map(as_text, label)))
    return as_text(label)


def _frame_layout(frame: Any) -> Layout:
    if frame.ndim == 1:
        labels, columns = ["value" if frame.name is None else frame.name], [frame]
    else:
        labels, columns = list(frame.columns), [column for _, column in frame.items()]
    index = frame.index
    if _has_labels(frame):
        unnamed = ["index"] if index.nlevels == 1 else [f"level_{level}" for level in range(index.nlevels)]
        labels[:0] = [default if name is None else name for name, default in zip(index.names, unnamed, strict=True)]
        columns[:0] = [index.get_level_values(level) for level in range(index.nlevels)]
    return labels, zip(*map(_cells, columns), strict=True), len(frame) if columns else 0


def _has_labels(frame: Any) -> bool:
    """False for an index that only numbers the rows from 0."""
    index, counting = frame.index, sys.modules["pandas"].RangeIndex
    if index.nlevels > 1 or index.name is not None:
        return True
    # In a Series such as the counts of the values 0 and 1, integers that happen to count up are labels.
    if frame.ndim == 1:
        may_count = isinstance(index, counting) and frame.name not in ("count", "proportion")
    else:
        may_count = index.dtype.kind == "i"
    return len(index) > 0 and not (may_count and index.equals(counting(len(index))))


def _cells(column: Any) -> Iterator[Any]:
    if isinstance(column.dtype, sys.modules["numpy"].dtype):
        return objects.array_items(column.to_numpy())
    cells: Iterator[Any] = iter(column.array)
    return cells


def _rows_layout(source: Any) -> Layout:
    if isinstance(source, (str, bytes)) or not isinstance(source, Iterable):
        raise TypeError(f"table() takes a DataFrame, a Series, rows or a dict of columns, not {type(source).__name__}")
    if isinstance(source, Mapping):
        if not source or not all(map(_is_row, source.values())):
            return ["key", "value"], iter(source.items()), len(source)
        lengths = {len(column) for column in source.values()}
        if len(lengths) > 1:
            raise ValueError(f"table() needs columns of one length, but their lengths are {sorted(lengths)}")
        return list(source), zip(*source.values(), strict=True), lengths.pop()
    rows = [row._asdict() if hasattr(row, "_asdict") else row for row in source]
    if all(isinstance(row, Mapping) for row in rows):
        keys = list({key: None for row in rows for key in row})
        return keys, ([row.get(key) for key in keys] for row in rows), len(rows)
    if all(map(_is_row, rows)):
        width = max(map(len, rows))
        return list(range(width)), ([*row, *[None] * (width - len(row))] for row in rows), len(rows)
    return ["value"], ([row] for row in rows), len(rows)


def _is_row(value: Any) -> bool:
    return isinstance(value, (list, tuple, range)) or getattr(value, "ndim", 0) == 1
