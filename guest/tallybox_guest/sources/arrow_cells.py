"""Turns Arrow's values into those that `data` holds, which are what the same rows would be as JSON."""

from __future__ import annotations

from datetime import date, datetime, timedelta, timezone

import pyarrow
import pyarrow.compute

from . import json_cells, json_text

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

NANOSECONDS_IN = {"s": 10**9, "ms": 10**6, "us": 1000, "ns": 1}
_EPOCH = datetime(1970, 1, 1)
# The calendar repeats after 400 years, which is this many days.
_CYCLE_DAYS = 146_097
# DuckDB and PostgreSQL's drivers store an infinite date or time as the largest number that its type holds.
_INFINITE_DAYS = 2**31 - 1
_INFINITE_COUNT = 2**63 - 1


def is_text(kind: Any) -> bool:
    return bool(pyarrow.types.is_string(kind) or kind in (pyarrow.large_string(), pyarrow.string_view()))


def is_json(kind: Any) -> bool:
    """Whether each value is a JSON document, as those of a column with objects or mixed values are."""
    return isinstance(kind, pyarrow.BaseExtensionType) and kind.extension_name == "arrow.json"


def decoded(column: Any) -> Any:
    """The same values in the plainest layout, which every function of Arrow accepts."""
    kind = column.type
    if pyarrow.types.is_dictionary(kind):
        return decoded(column.dictionary).take(column.indices)
    if pyarrow.types.is_run_end_encoded(kind):
        return decoded(pyarrow.compute.run_end_decode(column))
    if kind in (pyarrow.string_view(), pyarrow.binary_view()):
        return column.cast(pyarrow.large_string() if is_text(kind) else pyarrow.large_binary())
    if isinstance(kind, pyarrow.BaseExtensionType):
        if kind.extension_name == "arrow.bool8":
            return column.storage.cast(pyarrow.bool_())
        if kind.extension_name == "arrow.uuid":
            return pyarrow.array([value and str(value) for value in column.to_pylist()], pyarrow.string())
        return decoded(column.storage)
    return column


def as_floats(column: Any) -> Any:
    """The float64 nearest to each number's digits: 0.1, not the 0.10000000149 that a float32 widens to."""
    if pyarrow.types.is_float64(column.type):
        return column
    if pyarrow.types.is_float16(column.type):
        return column.cast(pyarrow.float64())
    return column.cast(pyarrow.string()).cast(pyarrow.float64())


def of_column(column: Any) -> list[Any]:
    if is_json(column.type):
        return [text and json_text.parse(text.encode()) for text in decoded(column).to_pylist()]
    column = decoded(column)
    kind, types = column.type, pyarrow.types
    if types.is_integer(kind) or types.is_boolean(kind) or is_text(kind):
        return list(column.to_pylist())
    if types.is_floating(kind) or (types.is_decimal(kind) and kind.scale > 0):
        return list(map(json_cells.of_value, as_floats(column).to_pylist()))
    if types.is_temporal(kind) and not types.is_interval(kind):
        counts = column.view(pyarrow.int32() if kind.bit_width == 32 else pyarrow.int64()).to_pylist()
        zone = zone_of(kind)
        texts = {count: None if count is None else _time_text(count, kind, zone) for count in set(counts)}
        return list(map(texts.__getitem__, counts))
    if types.is_struct(kind) and kind.num_fields:
        names = [field.name for field in kind]
        rows = zip(column.is_valid().to_pylist(), *map(of_column, column.flatten()), strict=True)
        return [dict(zip(names, cells, strict=True)) if is_valid else None for is_valid, *cells in rows]
    if types.is_map(kind):
        entry = pyarrow.struct([kind.key_field.with_name("key"), kind.item_field.with_name("value")])
        maps = of_column(column.cast(pyarrow.list_(entry)))
        return [None if pairs is None else {json_cells.key(p["key"]): p["value"] for p in pairs} for pairs in maps]
    if hasattr(column, "value_lengths"):
        items = iter(of_column(column.flatten()))
        lengths = column.value_lengths().to_pylist()
        return [None if length is None else [next(items) for _ in range(length)] for length in lengths]
    return list(map(json_cells.of_value, column.to_pylist()))


def zone_of(kind: Any) -> Any:
    return pyarrow.scalar(0, pyarrow.timestamp("s", kind.tz)).as_py().tzinfo if getattr(kind, "tz", None) else None


def _time_text(count: int, kind: Any, zone: Any) -> str:
    types = pyarrow.types
    if types.is_duration(kind):
        return json_cells.duration(count * NANOSECONDS_IN[kind.unit])
    if abs(count) >= (_INFINITE_DAYS if types.is_date32(kind) else _INFINITE_COUNT):
        return "infinity" if count > 0 else "-infinity"
    if types.is_date(kind):
        return _moment_text(count * (86_400 * 10**9 if types.is_date32(kind) else 10**6), None).partition("T")[0]
    text = _moment_text(count * NANOSECONDS_IN[kind.unit], zone)
    return text.partition("T")[2] if types.is_time(kind) else text


def _moment_text(nanoseconds: int, zone: Any) -> str:
    """As `datetime.isoformat` writes it, also with nanoseconds and beyond the years that it knows."""
    microseconds, rest = divmod(nanoseconds, 1000)
    days, microseconds = divmod(microseconds, 86_400 * 10**6)
    is_known = 1 < days + _EPOCH.toordinal() < date.max.toordinal()
    cycles, days = (0, days) if is_known else divmod(days, _CYCLE_DAYS)
    moment = _EPOCH + timedelta(days, 0, microseconds)
    if zone is not None:
        moment = moment.replace(tzinfo=timezone.utc).astimezone(zone if is_known else timezone.utc)
    text = moment.isoformat(timespec="microseconds" if rest else "auto")
    if rest:
        text = f"{text[:26]}{rest:03}{text[26:]}"
    year = moment.year + 400 * cycles
    return f"{year:04}{text[4:]}" if 0 <= year <= 9999 else f"{year:+05}{text[4:]}"
