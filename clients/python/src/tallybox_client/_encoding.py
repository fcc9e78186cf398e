"""Query results to JSON without loss.

`json.dumps` cannot write a Decimal's own digits as a number, hence this encoder. A value that has no faithful form is
an error, never its `str()`. pandas, numpy and the like are recognised by their shape, and never imported.
"""

import dataclasses
import datetime
import enum
import math
import uuid
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from json.encoder import encode_basestring_ascii as quote
from typing import Any

from .errors import EncodingError

_MISSING_TYPES = ("NAType", "NaTType")


def encode(value: Any) -> bytes:
    try:
        return _json(value).encode()
    except RecursionError:
        raise EncodingError("a value contains itself or is nested too deeply") from None


def rows_of(result: Any) -> list[Mapping[Any, Any]]:
    """The rows of a DataFrame, an Arrow table or a list of records."""
    if hasattr(result, "reset_index") and hasattr(result, "columns"):
        return _pandas_rows(result)
    for method in ("to_dicts", "to_pylist"):
        if hasattr(result, method):
            return rows_of(getattr(result, method)())
    # Reading a cursor or a generator here would leave nothing for the caller.
    if not isinstance(result, Sequence) or isinstance(result, str | bytes):
        raise EncodingError(f"a query result must be a list of rows or a DataFrame, not {type(result).__name__}")
    return [_row(row) for row in result]


def _pandas_rows(frame: Any) -> list[Mapping[Any, Any]]:
    # A named or labelled index is data, as after a group-by. Plain row numbers are not.
    names = [name for name in frame.index.names if name is not None]
    has_labels = names or frame.index.dtype.kind not in "iu"
    repeats_columns = len(names) == frame.index.nlevels and all(
        name in frame.columns and list(frame[name]) == list(frame.index.get_level_values(name)) for name in names
    )
    if has_labels and not repeats_columns:
        frame = frame.reset_index(allow_duplicates=True)
    columns = ["_".join(str(part) for part in c if part != "") if isinstance(c, tuple) else c for c in frame.columns]
    return [_named(columns, values) for values in frame.itertuples(index=False, name=None)]


def _row(row: Any) -> Mapping[Any, Any]:
    if isinstance(row, Mapping):
        return row
    if hasattr(row, "_fields"):
        return _named(row._fields, row)
    if dataclasses.is_dataclass(row):
        return {field.name: getattr(row, field.name) for field in dataclasses.fields(row)}
    if hasattr(row, "model_dump"):
        return dict(row.model_dump())
    if hasattr(row, "keys"):
        return _named(list(row.keys()), (row[index] for index in range(len(row))))
    raise EncodingError(f"a row needs column names, and a {type(row).__name__} has none; return dicts")


def _named(names: Sequence[Any], values: Iterable[Any]) -> Mapping[Any, Any]:
    row = dict(zip(names, values, strict=True))
    if len(row) < len(names):
        repeated = next(name for name in row if names.count(name) > 1)
        raise EncodingError(f"two columns are called {repeated!r}; rename one")
    return row


def _json(value: Any) -> str:
    if isinstance(value, str):
        return quote(value)
    if value is None:
        return "null"
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int):
        return int.__repr__(value)
    if isinstance(value, float):
        return float.__repr__(value) if math.isfinite(value) else _not_finite(value)
    if isinstance(value, Mapping):
        return _object(value)
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_json, value))}]"
    if isinstance(value, Decimal):
        if value.is_finite():
            return str(value)
        return "null" if value.is_nan() else _not_finite(float(value))
    return _json(_plain(value))


def _not_finite(value: float) -> str:
    if math.isnan(value):
        return "null"
    return '"Infinity"' if value > 0 else '"-Infinity"'


def _object(mapping: Mapping[Any, Any]) -> str:
    members = {}
    for key, value in mapping.items():
        name = _json(key)
        if not name.startswith('"'):
            name = quote(name)
        if name in members:
            raise EncodingError(f"two keys are both {name} in JSON; rename one")
        try:
            members[name] = f"{name}:{_json(value)}"
        except EncodingError as error:
            raise EncodingError(f"{name}: {error}") from None
    return f"{{{','.join(members.values())}}}"


def _plain(value: Any) -> Any:
    """One step closer to JSON's own types."""
    if type(value).__name__ in _MISSING_TYPES:
        return None
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, datetime.timedelta):
        seconds = Decimal(abs(value) // datetime.timedelta(microseconds=1)).scaleb(-6)
        return f"{'-' if value.days < 0 else ''}PT{f'{seconds:f}'.rstrip('0').rstrip('.')}S"
    if isinstance(value, uuid.UUID):
        return str(value)
    if isinstance(value, enum.Enum):
        return value.value
    if hasattr(value, "dtype") and hasattr(value, "item"):
        return _plain_numpy(value)
    raise EncodingError(f"a {type(value).__name__} has no JSON form; convert it first")


def _plain_numpy(value: Any) -> Any:
    if value.ndim > 0:
        return list(value)
    # `item()` turns nanosecond times into bare integers.
    if value.dtype.kind == "M":
        return None if str(value) == "NaT" else str(value)
    if value.dtype.kind == "m":
        return value.astype("timedelta64[us]").item()
    return value.item()
