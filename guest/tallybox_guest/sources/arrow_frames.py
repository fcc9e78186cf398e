"""Turns Arrow's columns into a DataFrame's, with the types that the same rows would get from JSON.

Narrow numbers are widened, since numpy lets them overflow in silence. Dictionaries are decoded, since a categorical
column brings groups that have no rows.
"""

from __future__ import annotations

import numpy
import pandas  # type: ignore[import-untyped,unused-ignore]
import pyarrow
import pyarrow.compute

from . import arrow_cells, moments, pandas_columns

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# The years 1 to 9999, which are all that Python's dates hold, in nanoseconds from 1970.
_EARLIEST = -719_162 * moments.DAY_NANOSECONDS
_LATEST = 2_932_897 * moments.DAY_NANOSECONDS - 1


def for_pandas(chunked: Any, *, exact_decimals: bool) -> Any:
    """A numpy or pandas array. With `exact_decimals`, decimals with a fraction become `Decimal`s and not floats."""
    types, chunks = pyarrow.types, chunked.chunks or [pyarrow.nulls(0, chunked.type)]
    kind = chunked.type.value_type if types.is_dictionary(chunked.type) else chunked.type
    if _holds_json(kind):
        return pandas_columns.objects([cell for chunk in chunks for cell in arrow_cells.of_column(chunk)])
    if arrow_cells.is_text(kind) or types.is_binary(kind) or types.is_large_binary(kind):
        return numpy.concatenate([_shared_objects(chunk) for chunk in chunks])
    column = pyarrow.concat_arrays([arrow_cells.decoded(chunk) for chunk in chunks])
    kind = column.type
    if types.is_integer(kind):
        return _integers(column)
    if types.is_decimal(kind) and kind.scale <= 0:  # Sums of integers, and the ids of several databases.
        return _whole_decimals(column)
    if types.is_decimal(kind) and exact_decimals:
        return pandas_columns.objects(column.to_pylist())
    if types.is_floating(kind) or types.is_decimal(kind):
        return arrow_cells.as_floats(column).to_numpy(zero_copy_only=False)
    if types.is_boolean(kind):
        values = column.fill_null(False).to_numpy(zero_copy_only=False)
        return pandas.arrays.BooleanArray(values, _nulls(column)) if column.null_count else values
    if types.is_timestamp(kind) or types.is_date(kind) or types.is_duration(kind):
        return _times(column)
    if types.is_interval(kind):
        return _intervals(column)
    return pandas_columns.objects(column.to_pylist(maps_as_pydicts="strict"))


def _holds_json(kind: Any) -> bool:
    return arrow_cells.is_json(kind) or any(_holds_json(kind.field(number).type) for number in range(kind.num_fields))


def _nulls(column: Any) -> Any:
    return column.is_null().to_numpy(zero_copy_only=False)


def _shared_objects(chunk: Any) -> Any:
    """Equal texts become one object, which saves memory and makes them quicker to group by."""
    if not pyarrow.types.is_dictionary(chunk.type):
        chunk = arrow_cells.decoded(chunk).dictionary_encode()
    values = arrow_cells.decoded(chunk.dictionary).to_numpy(zero_copy_only=False)
    indices = chunk.indices.cast(pyarrow.int64()).fill_null(len(values)).to_numpy()
    return numpy.append(values, pandas_columns.objects([None]))[indices]


def _integers(column: Any) -> Any:
    if (pyarrow.compute.max(column).as_py() or 0) >= 2**63:
        return pandas_columns.objects(column.to_pylist())
    values = column.cast(pyarrow.int64()).fill_null(0).to_numpy()
    return pandas.arrays.IntegerArray(values, _nulls(column)) if column.null_count else values


def _whole_decimals(column: Any) -> Any:
    try:
        return _integers(column.cast(pyarrow.int64()))
    except pyarrow.ArrowInvalid:
        return pandas_columns.objects([None if value is None else int(value) for value in column.to_pylist()])


def _times(column: Any) -> Any:
    """In nanoseconds, which is what code written for pandas expects, or in microseconds if those are too few."""
    kind, types = column.type, pyarrow.types
    step = moments.DAY_NANOSECONDS if types.is_date32(kind) else arrow_cells.NANOSECONDS_IN[getattr(kind, "unit", "ms")]
    counts = column.view(pyarrow.int32() if types.is_date32(kind) else pyarrow.int64())
    counts = counts.cast(pyarrow.int64()).fill_null(0).to_numpy()
    least, most = int(counts.min(initial=0)) * step, int(counts.max(initial=0)) * step
    if max(-least, most) < (2**63 - 1 if step == 1 else moments.MOST_NANOSECONDS):
        unit, counts = "ns", counts * step
    elif step > 1 and least >= _EARLIEST and most <= _LATEST:
        unit, counts = "us", counts * (step // 1000)
    else:  # Such as `infinity`, which makes a column of JSON stay text too.
        return pandas_columns.objects(arrow_cells.of_column(column))
    counts[_nulls(column)] = -(2**63)
    if types.is_duration(kind):
        return counts.view(f"m8[{unit}]")
    return pandas_columns.times(counts.view(f"M8[{unit}]"), getattr(kind, "tz", None))


def _intervals(column: Any) -> Any:
    """A month has no fixed length, so a column with months holds offsets instead of durations."""
    spans = column.to_pylist()
    lengths = [None if span is None else span.days * moments.DAY_NANOSECONDS + span.nanoseconds for span in spans]
    if all(not span.months and abs(length or 0) < 2**63 for span, length in zip(spans, lengths, strict=True) if span):
        return _times(pyarrow.array(lengths, pyarrow.duration("ns")))
    return pandas_columns.objects([span and _offset(*span) for span in spans])


def _offset(months: int, days: int, nanoseconds: int) -> Any:
    microseconds, nanoseconds = divmod(nanoseconds, 1000)
    parts = {"days": days, "microseconds": microseconds, "nanoseconds": nanoseconds}
    return pandas.DateOffset(months=months, **{unit: count for unit, count in parts.items() if count})
