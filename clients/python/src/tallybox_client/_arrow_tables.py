"""Turns a source's batches into Arrow tables, whose types widen as more values are seen."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ._arrow_types import is_storable, survives_json, type_for, without_view
from ._batches import Batch
from ._declared import as_declared
from ._encoding import encode, key_names
from ._profile import ColumnProfile
from ._values import arrow_values, convert
from .errors import EncodingError

_SMALL_BYTES = 4 << 20


class NoColumnarForm(EncodingError):
    """Parquet cannot hold these rows, though JSON may."""


class TableMaker:
    def __init__(self, declared: Mapping[str, str]) -> None:
        self._declared = declared
        self._profiles: dict[str, ColumnProfile] = defaultdict(ColumnProfile)
        self._types: dict[str, Any] = {}

    @property
    def schema(self) -> Any:
        """It holds every batch so far."""
        return pa.schema(self._types.items())

    @property
    def keeps_values(self) -> bool:
        """Whether `data` would be the same from these tables as from the rows in JSON."""
        return not self._declared and all(profile.is_uniform for profile in self._profiles.values())

    def table(self, batch: Batch) -> Any:
        """The batch, in the schema as it is after this batch."""
        columns = batch.columns()
        if not columns:
            raise NoColumnarForm("the rows have no columns")
        arrays = {}
        for name, column in zip(key_names(columns), columns.values(), strict=True):
            try:
                arrays[name] = self._array(name, column)
                self._types[name] = pa.field(name, arrays[name].type).type
            except EncodingError as error:
                raise EncodingError(f"{encode(name).decode()}: {error}") from None
            except (pa.ArrowException, UnicodeError, OverflowError, RecursionError) as error:
                raise NoColumnarForm(f"the column {name!r} cannot be written as Parquet: {error}") from error
        return self.widened(pa.table(arrays))

    def widened(self, table: Any) -> Any:
        """A table that `table` made earlier, in the present schema."""
        columns = dict(zip(table.column_names, table.columns, strict=True))
        arrays = []
        for name, type in self._types.items():
            column = columns.get(name)
            if column is None or pa.types.is_null(column.type):
                column = pa.nulls(table.num_rows, type)
            arrays.append(column if column.type == type else _from_values(column.to_pylist(), type))
        return pa.table(arrays, schema=self.schema)

    def require_declared_columns(self) -> None:
        if unknown := [name for name in self._declared if name not in self._types]:
            raise EncodingError(f"`types` names {unknown[0]!r}, which is not a column")

    def _array(self, name: str, column: Any) -> Any:
        if not isinstance(column, list):
            column = without_view(column)
            if name not in self._declared and is_storable(column.type):
                return _floats_as_in_json(column)
            column = _spans(column) if pa.types.is_interval(column.type) else arrow_values(column)
        if name in self._declared:
            column = as_declared(column, self._declared[name])
        profile = self._profiles[name]
        values = profile.add(column)
        return _from_values(values, type_for(profile))


def suits_json(batches: Iterable[Batch]) -> bool:
    """Whether these few rows would lose no type as JSON."""
    maker = TableMaker({})
    try:
        tables = [maker.table(batch) for batch in batches]
    except NoColumnarForm:
        return True
    if not tables:
        return True
    whole = pa.concat_tables(map(maker.widened, tables))
    return whole.nbytes <= _SMALL_BYTES and all(map(survives_json, whole.columns))


def _spans(column: Any) -> list[Any]:
    """Intervals as durations, unless one has months, which have no fixed length, or nanoseconds."""
    spans: list[Any] = column.to_pylist()
    if any(span and (span.months or span.nanoseconds % 1000) for span in spans):
        return spans
    return [span and timedelta(span.days, microseconds=span.nanoseconds // 1000) for span in spans]


def _floats_as_in_json(column: Any) -> Any:
    """NaN is null and a float has 64 bits, so that no number depends on the road that it took."""
    if not pa.types.is_floating(column.type):
        return column
    column = column.cast(pa.float64())
    is_nan = pc.is_nan(column)
    return pc.if_else(is_nan, None, column) if pc.any(is_nan).as_py() else column


def _from_values(values: list[Any], type: Any) -> Any:
    if isinstance(type, pa.JsonType):
        return pa.array([None if value is None else encode(value).decode() for value in values], type)
    return pa.array(_fitted(values, type), type)


def _fitted(values: list[Any], type: Any) -> list[Any]:
    """Converts the values that Arrow would not take for a type which is wider than their own."""
    if pa.types.is_list(type):
        return [None if value is None else _fitted(value, type.value_type) for value in values]
    if pa.types.is_floating(type):
        return [None if value is None else float(value) for value in values]
    if pa.types.is_string(type):
        return [value if value is None or isinstance(value, str) else convert(value) for value in values]
    return values
