"""Makes a DataFrame's columns from Python's values, without the conversions by which pandas would lose digits."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def integers(values: list[int | None]) -> Any:
    """int64; Int64 beside nulls; and Python's own integers beyond 64 bits."""
    import numpy
    import pandas  # type: ignore[import-untyped,unused-ignore]

    has_nulls = None in values
    try:
        numbers = numpy.array([value or 0 for value in values] if has_nulls else values, dtype="int64")
    except OverflowError:
        return objects(values)
    if not has_nulls:
        return numbers
    return pandas.arrays.IntegerArray(numbers, numpy.array([value is None for value in values]))


def booleans(values: list[bool | None]) -> Any:
    import numpy
    import pandas

    return pandas.array(values, dtype="boolean") if None in values else numpy.array(values, dtype=bool)


def times(instants: Any, zone: Any) -> Any:
    """`instants` is a numpy array, in UTC if there is a zone."""
    import pandas

    return instants if zone is None else pandas.array(instants).tz_localize("UTC").tz_convert(zone)


def objects(values: list[Any]) -> Any:
    import numpy

    return numpy.fromiter(values, dtype=object, count=len(values))
