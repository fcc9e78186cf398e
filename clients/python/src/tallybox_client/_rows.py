"""Finds the rows, with their column names, in whatever a query function returned."""

from collections.abc import Mapping, Sequence
from typing import Any

from ._values import arrow_values, fields_of, pair_with_names, require_distinct
from .errors import EncodingError


def rows_of(result: Any) -> list[Mapping[Any, Any]]:
    """The rows of a DataFrame, an Arrow table or a list of records."""
    if hasattr(result, "reset_index") and hasattr(result, "columns"):
        return _pandas_rows(result)
    if hasattr(result, "column_names") and hasattr(result, "to_pylist"):
        names = result.column_names
        return [pair_with_names(names, row) for row in zip(*map(arrow_values, result.columns), strict=True)]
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
    return [pair_with_names(columns, values) for values in frame.itertuples(index=False, name=None)]


def _row(row: Any) -> Mapping[Any, Any]:
    fields = fields_of(row)
    if fields is None:
        raise EncodingError(f"a row needs column names, and a {type(row).__name__} has none; return dicts")
    return fields
