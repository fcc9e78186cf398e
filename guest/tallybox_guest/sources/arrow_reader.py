"""Reads a Parquet or Arrow file where it lies, on the calling thread. What pandas stored about an index is ignored."""

from __future__ import annotations

import re
from datetime import date, datetime

import pyarrow
import pyarrow.compute

from . import arrow_cells, column_names

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping
    from typing import Any

    from .content import Content

_BATCH_ROWS = 32_768
# In an Arrow file, each compressed buffer is its full size in 8 bytes and then an LZ4 or a Zstandard frame.
_COMPRESSED_FRAME = rb"\x04\x22\x4d\x18|\x28\xb5\x2f\xfd"


class ArrowReader:
    def __init__(self, content: Content, file_name: str) -> None:
        self.content = content
        self.is_parquet = file_name == "rows.parquet"
        self._is_stream = file_name == "rows.arrows"
        self._row_count: int | None = None
        if self.is_parquet:
            file = self._parquet()
            self._metadata, self._row_count, schema = file.metadata, file.metadata.num_rows, file.schema_arrow
        else:
            schema = self._ipc().schema
        names = column_names.unique(schema.names)
        self.schema = pyarrow.schema(field.with_name(name) for field, name in zip(schema, names, strict=True))

    def scan(self) -> Iterator[None]:
        """Unlike JSON, these formats tell their columns without being read."""
        yield

    def column_names(self) -> list[str]:
        return list(self.schema.names)

    def row_count(self) -> int:
        if self._row_count is None:
            self._row_count = sum(batch.num_rows for batch in self.batches())
        return self._row_count

    def release(self) -> None:
        pyarrow.default_memory_pool().release_unused()

    def unpacked_bytes(self) -> int | None:
        """About how large the values are once read, judged without reading them. None if there is no telling."""
        if any(pyarrow.types.is_nested(kind) for kind in self.schema.types):
            return None
        if not self.is_parquet:
            view = self.content.view()
            starts = (match.start() for match in re.finditer(_COMPRESSED_FRAME, view))
            return len(view) + sum(int.from_bytes(view[start - 8 : start], "little") for start in starts)
        chunks = [chunk for column in range(self._metadata.num_columns) for chunk in self._chunks(column)]
        if any("DELTA_BYTE_ARRAY" in chunk.encodings for chunk in chunks):  # It stores shared prefixes once.
            return None
        fixed = (column.length * self.row_count() for column in self._metadata.schema)
        return int(sum(chunk.total_uncompressed_size for chunk in chunks) + sum(fixed))

    def batches(self) -> Iterator[Any]:
        """Record batches, with the names that the file has."""
        if self.is_parquet:
            file = self._parquet()
            for group in range(file.num_row_groups):
                yield from file.iter_batches(_BATCH_ROWS, row_groups=[group], use_threads=False)
            return
        file = self._ipc()
        for batch in file if self._is_stream else map(file.get_batch, range(file.num_record_batches)):
            for start in range(0, batch.num_rows, _BATCH_ROWS):
                yield batch.slice(start, _BATCH_ROWS)

    def frame_columns(self) -> Iterator[tuple[str, Any]]:
        from . import arrow_frames

        if self.is_parquet:
            columns = self._parquet(self._repetitive_columns()).read(use_threads=False).columns
        else:
            columns = self._ipc().read_all().columns
        for name in self.column_names():
            yield name, arrow_frames.for_pandas(columns.pop(0), exact_decimals=False)
            self.release()

    def records(self, wanted: Mapping[str, list[Any]]) -> Iterator[tuple[int, dict[str, Any]]]:
        """The rows with their positions, as `data` has them.

        `wanted` gives some columns' values. Rows with other values are skipped where that can be told quickly.
        """
        names, start = self.column_names(), 0
        filters = [(names.index(name), _value_set(self.schema.field(name).type, wanted[name])) for name in wanted]
        for batch in self.batches():
            positions: Any = range(start, start + batch.num_rows)
            start += batch.num_rows
            for column, values in filters:
                if values is not None and positions:
                    kept = _matches(batch.column(column), values)
                    positions = [positions[at] for at in kept.to_pylist()] if len(kept) < len(positions) else positions
                    batch = pyarrow.record_batch([_taken(array, kept) for array in batch.columns], names=names)
            cells = zip(*map(arrow_cells.of_column, batch.columns), strict=True) if positions else ()
            for position, row in zip(positions, cells, strict=True):
                yield position, dict(zip(names, row, strict=True))

    def holds_text(self, text: str) -> bool:
        columns = (arrow_cells.decoded(column) for batch in self.batches() for column in batch.columns)
        texts = (column for column in columns if arrow_cells.is_text(column.type))
        return any(pyarrow.compute.any(pyarrow.compute.match_substring(column, text)).as_py() for column in texts)

    def _parquet(self, as_dictionaries: list[int] | None = None) -> Any:
        from pyarrow import parquet

        # As nanoseconds, Spark's and Hive's times would wrap around after the year 2262.
        return parquet.ParquetFile(
            self._file(), read_dictionary=as_dictionaries, pre_buffer=False, coerce_int96_timestamp_unit="us"
        )

    def _ipc(self) -> Any:
        opener = pyarrow.ipc.open_stream if self._is_stream else pyarrow.ipc.open_file
        return opener(self._file(), options=pyarrow.ipc.IpcReadOptions(use_threads=False))

    def _file(self) -> Any:
        return pyarrow.BufferReader(pyarrow.py_buffer(self.content.view()))

    def _chunks(self, column: int) -> list[Any]:
        return [self._metadata.row_group(group).column(column) for group in range(self._metadata.num_row_groups)]

    def _repetitive_columns(self) -> list[int]:
        """The columns whose texts are stored once each. Reading them so keeps a long text from being repeated."""
        return [
            number
            for number, column in enumerate(self._metadata.schema)
            if column.physical_type == "BYTE_ARRAY"
            and column.path == column.name
            and column.logical_type.type in ("STRING", "NONE")
            and not any("DELTA" in encoding for chunk in self._chunks(number) for encoding in chunk.encodings)
        ]


def _value_set(kind: Any, values: list[Any]) -> Any:
    """`values` as an array to look a column's cells up in, or None if the two cannot be compared exactly."""
    types = pyarrow.types
    kind = kind.value_type if types.is_dictionary(kind) else kind
    present = [value for value in values if value is not None]
    if arrow_cells.is_text(kind):
        kind, fits = pyarrow.large_string(), all(type(value) is str for value in present)
    elif types.is_integer(kind) or types.is_boolean(kind):
        fits = all(isinstance(value, (int, float)) for value in present)
    elif types.is_float64(kind) or types.is_decimal(kind):
        kind, fits = pyarrow.float64(), all(type(value) in (int, float) for value in present)
        values = [*values, *([float("nan")] if None in values else []), *([0.0, -0.0] if 0 in values else [])]
    elif types.is_timestamp(kind):
        fits = all(isinstance(value, datetime) and (value.tzinfo is None) == (kind.tz is None) for value in present)
    else:
        fits = types.is_date(kind) and all(isinstance(value, date) for value in present)
    try:
        return pyarrow.array(values, kind) if fits else None
    except (pyarrow.ArrowException, OverflowError, ValueError):
        return None


def _matches(column: Any, values: Any) -> Any:
    """The positions of the cells of `column` that are among `values`."""
    column = arrow_cells.decoded(column)
    column = arrow_cells.as_floats(column) if pyarrow.types.is_decimal(column.type) else column.cast(values.type)
    return pyarrow.compute.indices_nonzero(pyarrow.compute.is_in(column, values))


def _taken(column: Any, positions: Any) -> Any:
    if not len(positions):
        return column.slice(0, 0)
    return (column if arrow_cells.is_json(column.type) else arrow_cells.decoded(column)).take(positions)
