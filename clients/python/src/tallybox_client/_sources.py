"""Finds the rows, as batches, in whatever a query function returned. A source is recognised without importing it."""

import importlib.util
import itertools
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ._batches import ArrowTable, Batch, PandasFrame, PolarsFrame, Records, Row, bytes_per_row
from ._cursors import cursor_batches
from ._requests import Caller
from ._values import distinct, row_of
from .errors import EncodingError

INSTALL_ARROW = "install tallybox-client[arrow]"

_RECORDS_AT_ONCE = 5000
_MOST_HELD_BYTES = 8 << 20


@dataclass
class Source:
    # A list if the rows are in memory, and an iterator if they can be read only once.
    batches: Iterable[Batch]
    # Whether the rows are plain records, which unlike a table have no types but those of their values.
    is_list: bool = False

    @property
    def can_be_read_again(self) -> bool:
        return isinstance(self.batches, list)

    def rows(self) -> Iterator[Row]:
        return (row for batch in self.batches for row in batch.rows())

    def hold_if_within(self, max_cells: int) -> bool:
        """Whether the rows are this few, in which case they are now in memory. Either way none is used up."""
        unread, first, cells, size = iter(self.batches), [], 0, 0
        for batch in unread:
            first.append(batch)
            cells += batch.row_count * batch.width
            if cells > max_cells or (size := size + batch.row_count * bytes_per_row(batch)) > _MOST_HELD_BYTES:
                if not self.can_be_read_again:
                    self.batches = itertools.chain(first, unread)
                return False
        self.batches = first
        return True


def has_pyarrow() -> bool:
    return importlib.util.find_spec("pyarrow") is not None


def is_table(value: Any) -> bool:
    return (
        _is(value, "pandas", "DataFrame") or _is(value, "polars", "DataFrame") or _is_arrow(value) or _is_cursor(value)
    )


def is_read_once(value: Any) -> bool:
    return _is_cursor(value) or (_is_arrow(value) and not hasattr(value, "__len__"))


def rows_of(value: Any, caller: Caller) -> list[Row]:
    return list(open_source(value, caller).rows())


def open_source(value: Any, caller: Caller) -> Source:
    if _is(value, "pandas", "DataFrame"):
        return _whole(PandasFrame(*_with_labels(value)))
    if _is(value, "polars", "DataFrame"):
        return _whole(PolarsFrame(value))
    if _is(value, "pyarrow", "Table") or _is(value, "pyarrow", "RecordBatch"):
        return _whole(ArrowTable(value))
    if _is_cursor(value):
        # DuckDB's and ADBC's cursors can give Arrow, which makes no Python object for each cell.
        to_reader = getattr(value, "to_arrow_reader", None) or getattr(value, "fetch_record_batch", None)
        if callable(to_reader) and has_pyarrow():
            return Source(_arrow_batches(to_reader(), caller))
        return Source(cursor_batches(value, caller))
    if _is_arrow(value):
        return Source(_arrow_batches(value, caller))
    return _listed(_records_in(value), caller)


def _is(value: Any, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _is_cursor(value: Any) -> bool:
    """From version 2, a DuckDB relation has no `fetchmany`."""
    return callable(getattr(value, "fetchmany", None)) or (hasattr(value, "to_arrow_reader") and has_pyarrow())


def _is_arrow(value: Any) -> bool:
    # A single column has the same method, and may hold whole rows as Python objects.
    return hasattr(value, "__arrow_c_stream__") and not hasattr(value, "dtype") and not hasattr(value, "type")


def _whole(table: Batch) -> Source:
    return Source([table] if table.row_count else [])


def _arrow_batches(stream: Any, caller: Caller) -> Iterator[Batch]:
    if not has_pyarrow():
        raise EncodingError(f"reading a {type(stream).__name__} needs pyarrow; {INSTALL_ARROW}")
    import pyarrow

    # A reader of pyarrow's own is read directly, so that an error in it keeps its class.
    is_reader = isinstance(stream, pyarrow.RecordBatchReader)
    for batch in stream if is_reader else pyarrow.RecordBatchReader.from_stream(stream):
        caller.raise_if_gone()
        if batch.num_rows:
            yield ArrowTable(batch)


def _with_labels(frame: Any) -> tuple[list[Any], Any]:
    """A pandas frame's column names, and the frame. A named or labelled index is data, and row numbers are not."""
    names = [name for name in frame.index.names if name is not None]
    has_labels = names or frame.index.dtype.kind not in "iu"
    repeats_columns = len(names) == frame.index.nlevels and all(
        name in frame.columns and list(frame[name]) == list(frame.index.get_level_values(name)) for name in names
    )
    if has_labels and not repeats_columns:
        frame = frame.reset_index(allow_duplicates=True)
    columns = ["_".join(str(part) for part in c if part != "") if isinstance(c, tuple) else c for c in frame.columns]
    return distinct(columns), frame


def _records_in(value: Any) -> Sequence[Any]:
    if hasattr(value, "reset_index") and hasattr(value, "columns"):
        return list(PandasFrame(*_with_labels(value)).rows())
    for method in ("to_dicts", "to_pylist"):
        if hasattr(value, method):
            # Either method would keep only one of two columns with the same name.
            if (names := list(getattr(value, "columns", ()))) != distinct(names):
                raise EncodingError("two columns have the same name; rename one")
            return _records_in(getattr(value, method)())
    if getattr(getattr(value, "dtype", None), "names", None):
        return list(value)
    # Reading a generator here would leave nothing for the caller.
    if not isinstance(value, Sequence) or isinstance(value, str | bytes):
        raise EncodingError(
            f"a query result must be a list of rows, a table, a cursor or a file's path, not {type(value).__name__}"
        )
    return value


def _listed(records: Sequence[Any], caller: Caller) -> Source:
    rows = list(records)
    if not all(isinstance(record, Mapping) for record in rows):
        # An entity may load an attribute through a session that belongs to the caller's thread.
        rows = caller.call(lambda: [row_of(record) for record in records])
    starts = range(0, len(rows), _RECORDS_AT_ONCE)
    return Source([Records(rows[start : start + _RECORDS_AT_ONCE]) for start in starts], is_list=True)
