"""Widening and narrowing numpy's and pandas' values. Neither library is imported here."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

WIDE = "int64"
_NARROW_RANGE = range(-(2**31), 2**31)
_PLAIN = frozenset((int, float, str, bool, list, tuple, dict, type(None)))


def operand(value: Any) -> Any:
    """The same value with 64-bit integers for any of 32 bits. It is the very same object if it has none."""
    if type(value) in _PLAIN or not (numpy := sys.modules.get("numpy")):
        return value
    pandas = sys.modules.get("pandas")
    if isinstance(value, (numpy.ndarray, numpy.generic)) or (pandas and isinstance(value, pandas.Series)):
        return value.astype(WIDE) if value.dtype == numpy.int32 else value
    if pandas and isinstance(value, pandas.DataFrame):
        narrow = {name: WIDE for name, kind in value.dtypes.items() if kind == numpy.int32}
        return value.astype(narrow) if narrow else value
    return value


def returned(value: Any) -> Any:
    """As `operand`, also for each of several arrays."""
    if not isinstance(value, (list, tuple)) or not value or type(value[-1]) in _PLAIN:
        return operand(value)
    wide = list(map(operand, value))
    if all(new is old for new, old in zip(wide, value, strict=True)):
        return value
    return getattr(value, "_make", type(value))(wide)


def given(value: Any, *, is_beside_an_array: bool) -> Any:
    """Python's integers as wide ones, before a library makes narrow ones of them.

    A number beside an array takes that array's type, and a tuple of small numbers may be a shape or a list of axes.
    """
    numpy = sys.modules["numpy"]
    if type(value) is int:
        is_needed = not is_beside_an_array or value not in _NARROW_RANGE
        return numpy.int64(value) if is_needed and abs(value) < 2**63 else value
    if type(value) not in (list, tuple, range) or not value:
        return value
    first = value[0]
    if type(first) in (list, tuple, range):
        return type(value)(given(item, is_beside_an_array=True) for item in value)
    if type(first) is not int or (type(value) is tuple and all(type(item) is not int or item < 64 for item in value)):
        return value
    is_whole = all(type(item) is int and abs(item) < 2**63 for item in value)
    return numpy.array(value, WIDE) if is_whole else value


def dtype(value: Any) -> Any:
    """What names a type, with `int` as the wide one. That may be in a dict of columns or a list of fields."""
    if value is int or (type(value) is str and value == "int"):
        return WIDE
    if type(value) is dict:
        return {name: dtype(item) for name, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(item if type(item) is str else dtype(item) for item in value)
    return value


def narrowed(value: Any) -> Any:
    """The same integers in 32 bits if it is an array of wide ones that fit, and otherwise the very same object."""
    if str(getattr(value, "dtype", None)) != WIDE or not hasattr(value, "astype"):
        return value
    narrow = value.astype("int32")
    return narrow if (narrow == value).all() else value
