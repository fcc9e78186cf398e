"""Query results to JSON without loss.

`json.dumps` cannot write a Decimal's own digits as a number, hence this encoder. It writes JSON's own types, and
`_values` brings every other value to those.
"""

import math
from collections.abc import Mapping, Sequence
from decimal import Decimal
from json.encoder import encode_basestring_ascii as quote
from typing import Any

from ._values import arrow_values, fields_of, named, plain, require_distinct
from .errors import EncodingError


def encode(value: Any) -> bytes:
    try:
        return _json(value).encode()
    except RecursionError:
        raise EncodingError("a value contains itself or is nested too deeply") from None


def well_formed(text: str) -> str:
    """`text` with U+FFFD for each half of a surrogate pair that stands alone, which the service would refuse."""
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def rows_of(result: Any) -> list[Mapping[Any, Any]]:
    """The rows of a DataFrame, an Arrow table or a list of records."""
    if hasattr(result, "reset_index") and hasattr(result, "columns"):
        return _pandas_rows(result)
    if hasattr(result, "column_names") and hasattr(result, "to_pylist"):
        names = result.column_names
        return [named(names, row) for row in zip(*map(arrow_values, result.columns), strict=True)]
    for method in ("to_dicts", "to_pylist"):
        if hasattr(result, method):
            # Either method would keep only one of two columns with the same name.
            require_distinct(getattr(result, "columns", ()))
            return rows_of(getattr(result, method)())
    if getattr(getattr(result, "dtype", None), "names", None):
        return rows_of(list(result))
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
    return [named(columns, values) for values in frame.itertuples(index=False, name=None)]


def _row(row: Any) -> Mapping[Any, Any]:
    fields = fields_of(row)
    if fields is None:
        raise EncodingError(f"a row needs column names, and a {type(row).__name__} has none; return dicts")
    return fields


def _json(value: Any) -> str:
    # By exact type, since a subclass may mean more than its base shows.
    kind = type(value)
    if kind is str:
        return quote(value)
    if value is None:
        return "null"
    if kind is bool:
        return "true" if value else "false"
    if kind is int:
        return repr(value)
    if kind is float:
        return repr(value) if math.isfinite(value) else _not_finite(value)
    if kind is Decimal:
        if value.is_finite():
            return str(value)
        return "null" if value.is_nan() else _not_finite(float(value))
    if kind is list:
        return f"[{','.join(map(_json, value))}]"
    if isinstance(value, Mapping):
        return _object(value)
    return _json(plain(value))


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
