"""Makes a table readable by DuckDB under a name, without copying a Parquet or Arrow file."""

from __future__ import annotations

import pyarrow
import pyarrow.compute

from . import arrow_cells, column_names
from .arrow_reader import ArrowReader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .table import Table

_MOST_DIGITS = 38


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def create(connection: Any, table: Table, name: str) -> Any:
    """Returns the table's Arrow schema.

    The view is not temporary: that kind would hide, in silence, a table that the code makes under the same name.
    """
    reader = table.reader()
    if not isinstance(reader, ArrowReader):
        table.drop_spare_rows()
        columns = reader.arrow_table()
        connection.from_arrow(_Stream(columns.schema, columns.to_batches)).create_view(name)
        return columns.schema
    if reader.is_parquet and not any(map(_is_misread_from_parquet, reader.schema.types)):
        names = list(map(quoted, column_names.for_sql(reader.column_names())))
        values = ", ".join(map(_selected, names, reader.schema.types))
        file = f"read_parquet('{reader.content.path()}') AS file({', '.join(names)})"
        connection.execute(f"CREATE VIEW {quoted(name)} AS SELECT {values} FROM {file}").fetchall()
    else:
        connection.from_arrow(_Stream(reader.schema, reader.batches)).create_view(name)
    return reader.schema


def _selected(name: str, kind: Any) -> str:
    """NaN is a missing value, as in `data` and `df`. DuckDB would count it as the largest number."""
    return f"if(isnan({name}), NULL, {name}) AS {name}" if pyarrow.types.is_floating(kind) else name


def _is_misread_from_parquet(kind: Any) -> bool:
    """DuckDB would read a duration as a bare count, and a wide decimal as a float."""
    if pyarrow.types.is_duration(kind) or _is_wide_decimal(kind):
        return True
    return any(_is_misread_from_parquet(kind.field(number).type) for number in range(kind.num_fields))


def _is_wide_decimal(kind: Any) -> bool:
    return bool(pyarrow.types.is_decimal256(kind))


def _readable(column: Any) -> Any:
    """`column` in a type that DuckDB has. Decimals that it cannot hold become text, which keeps their digits."""
    column = arrow_cells.decoded(column)
    kind = column.type
    if _is_wide_decimal(kind):
        fits = kind.precision <= _MOST_DIGITS
        return column.cast(pyarrow.decimal128(kind.precision, kind.scale) if fits else pyarrow.string())
    if pyarrow.types.is_floating(kind):
        column = column.cast(pyarrow.float32()) if pyarrow.types.is_float16(kind) else column
        return pyarrow.compute.if_else(pyarrow.compute.is_nan(column), None, column)
    return column


class _Stream:
    """DuckDB asks for a new stream at every scan, and reads it a batch at a time."""

    def __init__(self, schema: Any, batches: Any) -> None:
        types = [_readable(pyarrow.nulls(0, kind)).type for kind in schema.types]
        self._schema = pyarrow.schema(zip(column_names.for_sql(schema.names), types, strict=True))
        self._batches = batches

    def __arrow_c_schema__(self) -> Any:
        return self._schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        schema = self._schema
        batches = (
            pyarrow.record_batch(list(map(_readable, batch.columns)), schema=schema) for batch in self._batches()
        )
        return pyarrow.RecordBatchReader.from_batches(schema, batches).__arrow_c_stream__(requested_schema)
