"""Gives a column of JSON values its type, which is then the same in a DataFrame and in SQL."""

from __future__ import annotations

import contextlib
import json
import math
from decimal import Decimal

from . import moments, pandas_columns

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# JSON has no infinity, so clients spell it out.
_INFINITIES = {"Infinity", "-Infinity"}
_MOST_DIGITS = 38
_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else _to_json(value)


def _as_float(value: Any) -> float | None:
    try:
        number = float(value)
    except OverflowError:
        return math.inf if value > 0 else -math.inf
    return number if number == number else None


_CONVERSIONS: dict[str, Callable[[Any], Any]] = {
    "text": _as_text,
    "integer": int,
    "number": _as_float,
    "decimal": Decimal,
}


class Column:
    """`kind` is "integer", "number", "decimal", "boolean", "text", "moment", "null" or "other".

    The host has checked that the values fit a `declared` type. For text and decimals they must have kept their digits.
    """

    def __init__(self, values: list[Any], declared: str | None) -> None:
        self.moments: moments.Moments | None = None
        if declared and declared != "text":
            values = [None if value == "" else value for value in values]
        self.kind = declared or _kind_of(values)
        if declared in _CONVERSIONS or (self.kind == "number" and not set(map(type, values)) <= {float, type(None)}):
            convert = _CONVERSIONS[self.kind]
            values = [None if value is None else convert(value) for value in values]
        elif self.kind in ("text", "date", "datetime"):
            self.moments = moments.read(values) or (moments.Moments("date", {}) if declared else None)
            if self.moments:
                self.kind = "moment"
                if declared == "datetime" and self.moments.kind == "date":
                    self.moments.kind = "local"
        self.values = values

    def for_pandas(self) -> Any:
        import numpy

        values = self.values
        if self.moments:
            unit, step = ("ns", 1) if self.moments.fit_nanoseconds() else ("us", 1000)
            counts = numpy.array(self.moments.counts(values, step, missing=-(2**63)), dtype="int64")
            return pandas_columns.times(counts.view(f"M8[{unit}]"), "UTC" if self.moments.kind == "zoned" else None)
        if self.kind == "integer":
            return pandas_columns.integers(values)
        if self.kind in ("number", "decimal"):
            return numpy.array(values, dtype="float64")
        if self.kind == "boolean":
            return pandas_columns.booleans(values)
        return pandas_columns.objects(values)

    def for_arrow(self) -> Any:
        import pyarrow

        if self.moments:
            return _arrow_times(self.moments, self.values)
        if self.kind == "integer":
            with contextlib.suppress(OverflowError):
                return pyarrow.array(self.values, pyarrow.int64())
        if self.kind in ("integer", "decimal"):
            return _arrow_decimals(self.values)
        if self.kind in ("number", "boolean"):
            return pyarrow.array(self.values, pyarrow.float64() if self.kind == "number" else pyarrow.bool_())
        if self.kind == "other" and _are_plain_lists(self.values):
            try:
                return pyarrow.array(self.values)
            except (OverflowError, ValueError):  # An item that Arrow cannot hold exactly.
                pass
        return _arrow_texts([None if value is None else _as_text(value) for value in self.values])


def _kind_of(values: list[Any]) -> str:
    types = set(map(type, values)) - {type(None)}
    if len(types) < 2:
        kinds = {int: "integer", float: "number", bool: "boolean", str: "text"}
        return kinds.get(types.pop(), "other") if types else "null"
    if types <= {int, float, str} and all(value in _INFINITIES for value in values if type(value) is str):
        return "number"
    return "other"


def _are_plain_lists(values: list[Any]) -> bool:
    if any(type(value) is not list for value in values if value is not None):
        return False
    return _kind_of([item for value in values for item in value or ()]) not in ("other", "null")


def _arrow_times(times: moments.Moments, texts: list[Any]) -> Any:
    import pyarrow

    if times.kind == "date":
        return pyarrow.array(times.counts(texts, moments.DAY_NANOSECONDS, None), pyarrow.date32())
    needs_nanoseconds = any(value % 1000 for value in times.nanoseconds.values()) and times.fit_nanoseconds()
    unit, step = ("ns", 1) if needs_nanoseconds else ("us", 1000)
    kind = pyarrow.timestamp(unit, "UTC" if times.kind == "zoned" else None)
    return pyarrow.array(times.counts(texts, step, None), kind)


def _arrow_decimals(values: list[Any]) -> Any:
    """Numbers that DECIMAL cannot hold stay text, which SQL will not add up unless the query casts it."""
    import pyarrow

    numbers = [None if value is None else Decimal(value) for value in values]
    present = [number for number in numbers if number is not None]
    scale = max([0, *(-int(number.as_tuple().exponent) for number in present)])
    whole_digits = max([0, *(number.adjusted() + 1 for number in present if number)])
    if whole_digits + scale > _MOST_DIGITS:
        return _arrow_texts([None if number is None else str(number) for number in numbers])
    # Arithmetic on a narrow DECIMAL overflows sooner, so every column gets the full width.
    return pyarrow.array(numbers, pyarrow.decimal128(_MOST_DIGITS, scale))


def _arrow_texts(texts: list[str | None]) -> Any:
    import pyarrow

    try:
        return pyarrow.array(texts, pyarrow.string())
    except UnicodeEncodeError:
        return pyarrow.array([text and well_formed(text) for text in texts], pyarrow.string())


def well_formed(text: str) -> str:
    """`text` with U+FFFD for each lone surrogate, which JSON can hold and UTF-8 cannot."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
