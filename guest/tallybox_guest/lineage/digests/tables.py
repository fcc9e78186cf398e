"""Encodes the tables, columns and indexes of pandas, Arrow and Polars."""

from __future__ import annotations

from . import arrays, containers
from .writer import GLANCE, ITEM_COST, OBJECT_COST

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .writer import Writer

_COLUMN_COST = 4 * OBJECT_COST


def write(writer: Writer, value: Any, library: str, kinds: set[str], allowance: int) -> bool:
    """`kinds` are the names of the value's classes. Returns whether it is of a kind that is known here."""
    if library == "pandas":
        return _of_pandas(writer, value, kinds, allowance)
    if library == "pyarrow" and not kinds.isdisjoint(("Table", "RecordBatch")):
        writer.label(value.schema.names)
        positions = _columns(writer, value.num_columns, allowance)
        for at in positions:
            arrays.of_arrow(writer, value.column(at), allowance // len(positions))
    elif library == "pyarrow" and not kinds.isdisjoint(("Array", "ChunkedArray")):
        arrays.of_arrow(writer, value, allowance)
    elif library == "polars" and "DataFrame" in kinds:
        positions = _columns(writer, value.width, allowance)
        for at in positions:
            arrays.of_polars(writer, value.to_series(at), allowance // len(positions))
    elif library == "polars" and "Series" in kinds:
        arrays.of_polars(writer, value, allowance)
    else:
        return False
    return True


def _columns(writer: Writer, count: int, allowance: int) -> list[int]:
    """The positions of those that can be afforded."""
    writer.label(count)
    most = max(allowance, GLANCE) // _COLUMN_COST
    return list(range(count)) if count <= most else writer.sample(count, most)


def _of_pandas(writer: Writer, value: Any, kinds: set[str], allowance: int) -> bool:
    if "DataFrame" in kinds:
        # `items` would fill pandas' cache of columns, which changes what a later assignment does.
        columns = [value._get_column_array(at) for at in _columns(writer, len(value.columns), allowance)]
        _share(writer, [value.columns, value.index, *columns], allowance)
    elif "Series" in kinds:
        writer.value(value.name, GLANCE)
        _share(writer, [value.index, value._values], allowance)
    elif "RangeIndex" in kinds:
        writer.value(value.name, GLANCE)
        writer.label(int(value.start), int(value.stop), int(value.step))
    elif "MultiIndex" in kinds:
        writer.value(list(value.names), GLANCE)
        _share(writer, [*value.levels, *value.codes], allowance)
    elif "Index" in kinds:
        writer.value(value.name, GLANCE)
        writer.value(value._values, allowance)
    elif "ExtensionArray" in kinds:
        _extension(writer, value, kinds, allowance)
    else:
        return False
    return True


def _share(writer: Writer, parts: list[Any], allowance: int) -> None:
    """In proportion to their costs, so that all are written in full if the whole can be afforded."""
    costs = list(map(_cost, parts))
    total = sum(costs)
    for part, cost in zip(parts, costs, strict=True):
        writer.value(part, max(allowance * cost // total, min(allowance, GLANCE) // 4))


def _cost(part: Any) -> int:
    if type(part).__name__ == "RangeIndex":
        return _COLUMN_COST
    is_numeric = type(part).__name__ != "MultiIndex" and part.dtype.kind != "O"
    return _COLUMN_COST + len(part) * (getattr(part.dtype, "itemsize", 8) if is_numeric else ITEM_COST)


def _extension(writer: Writer, array: Any, kinds: set[str], allowance: int) -> None:
    writer.label(str(array.dtype))
    if "Categorical" in kinds:
        writer.label(bool(array.ordered))
        _share(writer, [array.categories, array.codes], allowance)
    elif "NDArrayBackedExtensionArray" in kinds:
        arrays.of_numpy(writer, array._ndarray, allowance)
    elif "BaseMaskedArray" in kinds:
        arrays.with_mask(writer, array._data, array._mask, allowance)
    elif "ArrowExtensionArray" in kinds:
        arrays.of_arrow(writer, array.__arrow_array__(), allowance)
    elif "IntervalArray" in kinds:
        _share(writer, [array._left, array._right], allowance)
    else:
        writer.label(len(array))
        positions = writer.sample(len(array), allowance // (8 * OBJECT_COST))
        containers.items(writer, [array[at] for at in positions], allowance)
