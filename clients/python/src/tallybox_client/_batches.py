"""Some or all of a query's rows, which can be read by row for JSON or by column for Parquet."""

import itertools
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol

from ._values import arrow_values, distinct

Row = Mapping[Any, Any]
# A column is a list of Python values, or an Arrow array.
Columns = Mapping[Any, Any]

_ROWS_AT_ONCE = 1000
_SAMPLE_ROWS = 100


class Batch(Protocol):
    row_count: int
    width: int

    def rows(self) -> Iterable[Row]: ...

    def columns(self) -> Columns: ...


def bytes_per_row(batch: Batch) -> int:
    """Roughly, in memory, judged by the first rows."""
    sample = list(itertools.islice(batch.rows(), _SAMPLE_ROWS))
    return max(1, sum(sys.getsizeof(value) for row in sample for value in row.values()) // len(sample))


class Records:
    """Rows that each have their own names. A row that lacks a column has None there."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self._rows = rows
        self.row_count, self.width = len(rows), len(rows[0])

    def rows(self) -> Iterable[Row]:
        return self._rows

    def columns(self) -> Columns:
        names = dict.fromkeys(itertools.chain.from_iterable(self._rows))
        return {name: [row.get(name) for row in self._rows] for name in names}


class Tuples:
    def __init__(self, names: Sequence[Any], values: Sequence[Iterable[Any]]) -> None:
        self._names, self._values = names, values
        self.row_count, self.width = len(values), len(names)

    def rows(self) -> Iterable[Row]:
        return _named(self._names, self._values)

    def columns(self) -> Columns:
        return dict(zip(self._names, map(list, zip(*self._values, strict=True)), strict=True))


class PandasFrame:
    def __init__(self, names: Sequence[Any], frame: Any) -> None:
        self._names, self._frame = names, frame
        self.row_count, self.width = len(frame), len(names)

    def rows(self) -> Iterable[Row]:
        return _named(self._names, self._frame.itertuples(index=False, name=None))

    def columns(self) -> Columns:
        return dict(zip(self._names, (_pandas_column(series) for _, series in self._frame.items()), strict=True))


def _pandas_column(series: Any) -> Any:
    import pyarrow
    from pandas.api.types import infer_dtype  # type: ignore[import-untyped, unused-ignore]

    from ._arrow_types import is_storable

    # Left to guess at Python objects, Arrow would read a bool as a number, or a date and a datetime as two dates.
    if series.dtype == object and infer_dtype(series) != "string":
        return series.to_numpy().tolist()
    try:
        array = pyarrow.array(series, from_pandas=True)
    except (pyarrow.ArrowException, TypeError, ValueError):
        return list(series)
    return array if is_storable(array.type) else list(series)


class PolarsFrame:
    def __init__(self, frame: Any) -> None:
        self._frame = frame
        self.row_count, self.width = frame.shape

    def rows(self) -> Iterable[Row]:
        return _named(self._frame.columns, self._frame.iter_rows())

    def columns(self) -> Columns:
        return {series.name: _polars_column(series) for series in self._frame}


def _polars_column(series: Any) -> Any:
    # As Arrow, an `Object` is its address in memory, and 128-bit integers are of a type that only polars knows.
    return series.to_list() if any(name in str(series.dtype) for name in ("Object", "Int128")) else series.to_arrow()


class ArrowTable:
    def __init__(self, table: Any) -> None:
        self._names, self._table = distinct(table.schema.names), table
        self.row_count, self.width = table.shape

    def rows(self) -> Iterable[Row]:
        for start in range(0, self.row_count, _ROWS_AT_ONCE):
            columns = map(arrow_values, self._table.slice(start, _ROWS_AT_ONCE).columns)
            yield from _named(self._names, zip(*columns, strict=True))

    def columns(self) -> Columns:
        return dict(zip(self._names, self._table.columns, strict=True))


def _named(names: Sequence[Any], rows: Iterable[Iterable[Any]]) -> Iterable[Row]:
    return (dict(zip(names, row, strict=True)) for row in rows)
