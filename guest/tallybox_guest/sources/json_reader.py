"""Reads JSON rows as typed columns, a batch at a time, so that they never all exist as dicts."""

from __future__ import annotations

from itertools import chain

from . import json_columns, json_text
from .refusal import TableError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping
    from typing import Any

_MOST_CELLS_PER_VALUE = 8


class _Batch:
    """Rows that each have keys of their own would make huge columns. They stay dicts, in `sparse` under each key."""

    def __init__(self, row_count: int, columns: dict[str, list[Any]], sparse: dict[str, list[Any]]) -> None:
        self.row_count = row_count
        self.columns = columns
        self.sparse = sparse

    def cells(self, name: str) -> list[Any]:
        if name in self.sparse:
            return _cells(self.sparse[name], name)
        return self.columns.get(name) or [None] * self.row_count


class JsonReader:
    """The columns are the keys of all the rows, in the order in which they first appear."""

    def __init__(self, text: bytes, types: dict[str, str]) -> None:
        self._text = text
        self._types = types
        self._names: list[str] | None = None
        self._row_count = 0
        self._batches: list[_Batch] = []

    def scan(self) -> Iterator[None]:
        """Parse the rows, unless that is done. The caller may give up after any step."""
        if self._batches:
            return
        batches = []
        # A float has lost digits that a decimal, or a text, must keep. Those columns come from a second reading.
        exact = [name for name, kind in self._types.items() if kind in ("decimal", "text")]
        spelled = json_text.batches(self._text, keep_digits=True)
        for rows in json_text.batches(self._text):
            if not set(map(type, rows)) <= {dict}:
                raise TableError("the rows are not all objects, so they have no columns", "Read them from `data`.")
            spelled_rows = next(spelled) if exact else rows
            names = dict.fromkeys(chain.from_iterable(rows))
            sources = {name: spelled_rows if name in exact else rows for name in names}
            is_sparse = len(names) * len(rows) > _MOST_CELLS_PER_VALUE * sum(map(len, rows))
            columns = {} if is_sparse else {name: _cells(source, name) for name, source in sources.items()}
            batches.append(_Batch(len(rows), columns, sources if is_sparse else {}))
            yield
        self._names = list(dict.fromkeys(name for batch in batches for name in (*batch.columns, *batch.sparse)))
        self._row_count = sum(batch.row_count for batch in batches)
        self._batches = batches

    def column_names(self) -> list[str]:
        if self._names is None:
            self._scan_all()
        return self._names or []

    def row_count(self) -> int:
        self.column_names()
        return self._row_count

    def release(self) -> None:
        self._batches = []

    def unpacked_bytes(self) -> int | None:
        return len(self._text)

    def frame_columns(self) -> Iterator[tuple[str, Any]]:
        return ((name, column.for_pandas()) for name, column in self._columns())

    def arrow_table(self) -> Any:
        import pyarrow

        arrays = [column.for_arrow() for _, column in self._columns()]
        self.release()
        return pyarrow.Table.from_arrays(arrays, list(map(json_columns.well_formed, self.column_names())))

    def records(self, wanted: Mapping[str, list[Any]]) -> Iterator[tuple[int, dict[str, Any]]]:
        """The rows with their positions, as in `data` but with declared types. See `ArrowReader.records`."""
        columns = {
            name: [None if cell is None else float(cell) for cell in column.values]
            if column.kind == "decimal"
            else column.values
            for name, column in self._columns()
        }
        positions: Any = range(self.row_count())
        for name, values in wanted.items():
            cells = columns[name]
            if all(isinstance(value, (str, int, float, type(None))) and value != "Infinity" for value in values):
                allowed = set(values)
                positions = [at for at in positions if isinstance(cells[at], (list, dict)) or cells[at] in allowed]
        return ((at, {name: cells[at] for name, cells in columns.items()}) for at in positions)

    def holds_text(self, text: str) -> bool:
        return any(text in repr(rows) for rows in json_text.batches(self._text))

    def _scan_all(self) -> None:
        for _ in self.scan():
            pass

    def _columns(self) -> Iterator[tuple[str, json_columns.Column]]:
        self._scan_all()
        for name in self.column_names():
            values = list(chain.from_iterable(batch.cells(name) for batch in self._batches))
            yield name, json_columns.Column(values, self._types.get(name))


def _cells(rows: list[dict[str, Any]], name: str) -> list[Any]:
    """Equal texts become one object, which saves memory and makes them quicker to group by."""
    cells = [row.get(name) for row in rows]
    if set(map(type, cells)) <= {str, type(None)}:
        shared: dict[Any, Any] = {}
        return list(map(shared.setdefault, cells, cells))
    return cells
