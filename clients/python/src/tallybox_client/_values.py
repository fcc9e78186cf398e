"""Converts the values that databases and dataframes hold to JSON's own types.

A value that JSON cannot represent is an error, and is never replaced by its `str()`. No driver or dataframe library is
imported: a value is recognised by the name of its class or, where several libraries agree on them, by its attributes.
"""

import base64
import dataclasses
import datetime
import enum
import functools
import ipaddress
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

from .errors import EncodingError

_NANOSECONDS = {
    "hours": 3600 * 10**9,
    "minutes": 60 * 10**9,
    "seconds": 10**9,
    "milliseconds": 10**6,
    "microseconds": 10**3,
    "nanoseconds": 1,
}
_CALENDAR_UNITS = ("years", "months", "weeks", "days")
_BSON_UUID_SUBTYPE = 4


def convert(value: Any) -> Any:
    """Brings a value one step closer to JSON's own types. The result, or its parts, may need converting in turn."""
    kind: type = type(value)
    return _conversion(kind)(value)


def fields_of(record: Any) -> Mapping[Any, Any] | None:
    """The fields of a row or a composite value by name, or None if it has no names."""
    if isinstance(record, Mapping):
        return record
    # Some rows offer each column as an attribute, and a column may be called `_fields` or `keys`, so types are checked.
    if isinstance(names := getattr(record, "_fields", None), tuple | list):
        return pair_with_names(names, record)
    if isinstance(description := getattr(record, "cursor_description", None), tuple | list):
        return pair_with_names([column[0] for column in description], record)
    if dataclasses.is_dataclass(record) and not isinstance(record, type):
        return {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
    if callable(getattr(record, "model_dump", None)):
        return dict(record.model_dump())
    if mapper := getattr(type(record), "__mapper__", None):
        return {column.key: getattr(record, column.key) for column in mapper.column_attrs}
    if names := getattr(getattr(record, "dtype", None), "names", None):
        return {name: record[name] for name in names}
    if hasattr(type(record), "iloc"):
        return pair_with_names(list(record.index), record) if record.ndim == 1 else None
    if callable(getattr(record, "keys", None)):
        with suppress(TypeError, LookupError):
            return pair_with_names(list(record.keys()), (record[index] for index in range(len(record))))
    return None


def row_of(record: Any) -> Mapping[Any, Any]:
    fields = fields_of(record)
    if fields is None:
        raise EncodingError(f"a row needs column names, and a {type(record).__name__} has none; return dicts")
    return fields


def pair_with_names(names: Sequence[Any], values: Iterable[Any]) -> Mapping[Any, Any]:
    cells = tuple(values)
    if len(names) != len(cells):
        raise EncodingError(
            f"a row has {len(cells)} values and {len(names)} names; if two columns share one, rename it"
        )
    row = dict(zip(names, cells, strict=True))
    return row if len(row) == len(names) else dict(zip(distinct(names), cells, strict=True))


def distinct(names: Sequence[Any]) -> list[Any]:
    """The names, with its position added to each repeat, as the service does in a file: `id`, `name`, `id_3`."""
    taken = set(names)
    chosen: dict[Any, None] = {}
    for position, name in enumerate(names, 1):
        if name in chosen:
            while name in taken:
                name = f"{name}_{position}"
            taken.add(name)
        chosen[name] = None
    return list(chosen)


def arrow_values(array: Any) -> Any:
    """An Arrow array as a list. `to_pylist` alone gives a pandas period's ordinal, and drops a time's nanoseconds."""
    kind = getattr(array, "type", None)
    if getattr(kind, "extension_name", "").startswith("pandas."):
        return array.to_pandas().tolist()
    return (array.cast("string") if str(kind) == "time64[ns]" else array).to_pylist()


@functools.lru_cache(maxsize=256)
def _conversion(kind: type) -> Callable[[Any], Any]:
    for base in kind.__mro__:
        if conversion := _BY_NAME.get((base.__module__.partition(".")[0], base.__name__)):
            return conversion
    for bases, conversion in _BY_BASE:
        if issubclass(kind, bases):
            return conversion
    for attributes, conversion in _BY_ATTRIBUTES:
        if all(hasattr(kind, attribute) for attribute in attributes):
            return conversion
    return _composite


def _composite(value: Any) -> Any:
    if (fields := fields_of(value)) is not None:
        return dict(fields)
    if isinstance(value, Sequence):
        return list(value)
    raise _unsupported(value)


def _unsupported(value: Any) -> EncodingError:
    return EncodingError(f"a {type(value).__name__} has no JSON form; convert it first")


def _bytes(value: Any) -> dict[str, str]:
    """Bytes are always base64, even if they are valid text, so that all of a column's values have one form."""
    return {"base64": base64.b64encode(bytes(value)).decode()}


def _bson_binary(value: Any) -> Any:
    if value.subtype == _BSON_UUID_SUBTYPE:
        return value.as_uuid()
    return {**_bytes(value), "subtype": value.subtype} if value.subtype else _bytes(value)


def _bson_datetime(value: Any) -> datetime.datetime:
    try:
        return datetime.datetime(1970, 1, 1) + datetime.timedelta(milliseconds=int(value))
    except OverflowError:
        raise EncodingError("a DatetimeMS is outside the years 1 to 9999; convert it first") from None


def _range(lower: Any, upper: Any, has_lower: bool, has_upper: bool) -> dict[str, Any]:
    return {"lower": lower, "upper": upper, "bounds": ("[" if has_lower else "(") + ("]" if has_upper else ")")}


def _database_range(value: Any) -> dict[str, Any]:
    # An empty range has no bounds at all, since a null bound means that there is no limit.
    return {"empty": True} if value.isempty else _range(value.lower, value.upper, value.lower_inc, value.upper_inc)


def _period(value: Any) -> str:
    """A period's label, or `start/end` if the label would be read as another span, as a fiscal year's `2024Q1` is."""
    label = str(value)
    try:
        if type(value)(label) == value:
            return label
    except ValueError:
        pass
    last = value.end_time
    return f"{value.start_time.isoformat()}/{(last + last.resolution).isoformat()}"


def _duration(nanoseconds: int, months: int = 0, days: int = 0) -> str:
    """An ISO 8601 duration. Months and days have no fixed length, so they stay apart, each with its own sign."""
    whole, fraction = divmod(abs(nanoseconds), 10**9)
    seconds = f"{whole}.{fraction:09}".rstrip("0").rstrip(".")
    sign = "-" if nanoseconds < 0 else ""
    calendar = (f"{months}M" if months else "") + (f"{days}D" if days else "")
    if not calendar:
        return f"{sign}PT{seconds}S"
    return f"P{calendar}T{sign}{seconds}S" if nanoseconds else f"P{calendar}"


def _timedelta(value: datetime.timedelta) -> str:
    microseconds = (value.days * 86_400 + value.seconds) * 10**6 + value.microseconds
    return _duration(microseconds * 1000 + getattr(value, "nanoseconds", 0))


def _date_offset(value: Any) -> str:
    """A DateOffset, which pandas makes of an Arrow interval. One such as "next Monday" has no length and is refused."""
    units = value.kwds
    if not units or not units.keys() <= {*_CALENDAR_UNITS, *_NANOSECONDS} or value.normalize:
        raise _unsupported(value)
    years, months, weeks, days = (units.get(unit, 0) * value.n for unit in _CALENDAR_UNITS)
    nanoseconds = sum(units.get(unit, 0) * value.n * size for unit, size in _NANOSECONDS.items())
    return _duration(round(nanoseconds), years * 12 + months, weeks * 7 + days)


def _numpy(value: Any) -> Any:
    if value.ndim > 0:
        return list(value)
    if value.dtype.names:
        return fields_of(value)
    # `item()` would give the filler under a mask, turn nanosecond times into integers, and keep a long double as it is.
    if getattr(value, "mask", False):
        return None
    if value.dtype.kind in "mM":
        return _numpy_time(value[()])
    return Decimal(str(value)) if value.dtype.char == "g" else value.item()


def _numpy_time(value: Any) -> str | None:
    if str(value) == "NaT":
        return None
    if value.dtype.kind == "M":
        return str(value)
    if value.dtype.name == "timedelta64":
        raise EncodingError("a timedelta64 has no unit; convert it first")
    if value.dtype.name.endswith(("Y]", "M]")):
        return _duration(0, months=int(value.astype("timedelta64[M]").astype("int64")))
    # Seconds and their fraction are converted separately, since 64 bits of nanoseconds hold only 292 years.
    seconds = value.astype("timedelta64[s]")
    rest = (value - seconds).astype("timedelta64[ns]")
    return _duration(int(seconds.astype("int64")) * 10**9 + int(rest.astype("int64")))


def _set(value: Any) -> list[Any]:
    """A set is sorted, so that equal rows have equal hashes."""
    try:
        return sorted(value)
    except TypeError:
        return sorted(value, key=repr)


# Conversions by top-level package and class name. They are tried first, since some of these classes derive from str,
# bytes, tuple or datetime.
_BY_NAME: dict[tuple[str, str], Callable[[Any], Any]] = {
    ("asyncpg", "BitString"): lambda bits: bits.as_string().replace(" ", ""),
    ("asyncpg", "Path"): lambda path: {"points": path.points, "closed": path.is_closed},
    ("bson", "Binary"): _bson_binary,
    ("bson", "Code"): lambda code: {"code": str(code), "scope": code.scope} if code.scope else str(code),
    ("bson", "DatetimeMS"): _bson_datetime,
    ("bson", "DBRef"): lambda reference: reference.as_doc(),
    ("bson", "Decimal128"): lambda number: number.to_decimal(),
    ("bson", "ObjectId"): str,
    ("bson", "Regex"): lambda regex: {"pattern": regex.pattern, "flags": int(regex.flags)},
    ("bson", "Timestamp"): lambda stamp: {"time": stamp.as_datetime(), "increment": stamp.inc},
    # Arrow's interval, whose class names no package.
    ("builtins", "MonthDayNano"): lambda span: _duration(span.nanoseconds, span.months, span.days),
    ("pandas", "Interval"): lambda span: _range(span.left, span.right, span.closed_left, span.closed_right),
    ("pandas", "NAType"): lambda _: None,
    ("pandas", "NaTType"): lambda _: None,
    ("pandas", "Period"): _period,
    ("pandas", "RelativeDeltaOffset"): _date_offset,
}

_BY_BASE: list[tuple[type | tuple[type, ...], Callable[[Any], Any]]] = [
    (str, str.__str__),
    (int, int.__int__),
    (float, float.__float__),
    (Decimal, Decimal),
    ((datetime.date, datetime.time), lambda moment: moment.isoformat()),
    (datetime.timedelta, _timedelta),
    (enum.Enum, lambda member: member.value),
    ((bytes, bytearray, memoryview), _bytes),
    ((uuid.UUID, ipaddress.IPv4Address, ipaddress.IPv6Address, ipaddress.IPv4Network, ipaddress.IPv6Network), str),
    ((list, tuple), list),
    ((set, frozenset), _set),
]

_BY_ATTRIBUTES: list[tuple[tuple[str, ...], Callable[[Any], Any]]] = [
    (("isempty", "lower_inc", "upper_inc"), _database_range),
    (("as_py",), lambda scalar: scalar.as_py()),
    (("to_pylist",), arrow_values),
    (("dtype", "ndim", "item"), _numpy),
    (("dtype", "tolist"), lambda array: array.tolist()),
]
