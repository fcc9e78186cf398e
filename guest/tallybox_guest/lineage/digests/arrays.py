"""Encodes the arrays of numpy, Arrow and Polars. A library is at hand whenever one of its values is."""

from __future__ import annotations

import sys

from . import containers
from .writer import BYTES_SUMMED_PER_UNIT, ITEM_COST, OBJECT_COST

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .writer import Writer

# For turning one cell of an Arrow or Polars column into a Python object.
_CONVERSION_COST = 1500
_SMALL_BYTES = 1024


def of_numpy(writer: Writer, array: Any, allowance: int) -> None:
    numpy = sys.modules["numpy"]
    if type(array).__name__ == "MaskedArray":
        with_mask(writer, array.data, numpy.broadcast_to(array.mask, array.shape), allowance)
        return
    array = numpy.asarray(array)
    dtype = array.dtype
    writer.label(dtype.str, array.shape, dtype.names)
    if dtype.names:  # Records have padding, whose bytes are arbitrary.
        for name in dtype.names:
            of_numpy(writer, array[name], allowance // len(dtype.names))
    elif dtype.kind in "OT" or dtype.char in "gG":  # So have long doubles.
        is_whole = array.size * ITEM_COST <= allowance
        values = (array.ravel() if is_whole else array.flat[writer.sample(array.size)]).tolist()
        containers.items(writer, list(map(str, values)) if dtype.char in "gG" else values, allowance)
    elif array.nbytes <= max(allowance, _SMALL_BYTES):
        writer.raw(array.tobytes())
    else:
        writer.raw(array.flat[writer.sample(array.size, allowance // dtype.itemsize)].tobytes())
        # A sum of whole numbers cannot round or raise, and is the same in any order.
        if dtype.itemsize in (1, 2, 4, 8) and array.nbytes <= allowance * BYTES_SUMMED_PER_UNIT:
            bits = array.view(f"u{dtype.itemsize}")
            writer.label(int(bits.sum(dtype=bits.dtype)))


def with_mask(writer: Writer, data: Any, mask: Any, allowance: int) -> None:
    """What lies under the mask is arbitrary."""
    writer.label(data.shape)
    if data.nbytes > allowance // 2:
        positions = writer.sample(data.size)
        data, mask = data.flat[positions], mask.flat[positions]
    of_numpy(writer, mask, allowance // 2)
    of_numpy(writer, data[~mask], allowance // 2)


def of_arrow(writer: Writer, column: Any, allowance: int) -> None:
    """An array or a chunked one. Where its chunks begin is no part of its value."""
    length = len(column)
    writer.label(str(column.type), length, column.null_count)
    if length * _CONVERSION_COST <= allowance and column.nbytes <= max(allowance, _SMALL_BYTES):
        containers.items(writer, column.to_pylist(), allowance)
        return
    positions = writer.sample(length, allowance // (8 * OBJECT_COST))
    containers.items(writer, [column[at].as_py() for at in positions], allowance)
    # The bytes behind a null are arbitrary.
    if not column.null_count and column.nbytes <= allowance:
        for chunk in getattr(column, "chunks", [column]):
            writer.raw(_arrow_bytes(chunk))


def _arrow_bytes(chunk: Any) -> Any:
    """The numbers or the text in an array, end to end. Nothing for other types."""
    types, kind = sys.modules["pyarrow"].types, chunk.type
    first, last = chunk.offset, chunk.offset + len(chunk)
    if first == last:
        return b""
    if types.is_integer(kind) or types.is_floating(kind) or types.is_temporal(kind):
        return memoryview(chunk.buffers()[1])[first * kind.byte_width : last * kind.byte_width]
    if types.is_string(kind) or types.is_large_string(kind):
        _, offsets, text = chunk.buffers()
        width, code = (4, "i") if types.is_string(kind) else (8, "q")
        view: Any = memoryview(offsets)[first * width : (last + 1) * width]
        ends = view.cast(code)
        return memoryview(text or b"")[ends[0] : ends[-1]]
    return b""


def of_polars(writer: Writer, series: Any, allowance: int) -> None:
    length, dtype = len(series), series.dtype
    writer.label(series.name, str(dtype), length, series.null_count())
    is_flat = not dtype.is_nested()
    if is_flat and length * _CONVERSION_COST <= allowance:
        containers.items(writer, series.to_list(), allowance)
        return
    positions = writer.sample(length, allowance // (8 * OBJECT_COST))
    containers.items(writer, [series[at] for at in positions], allowance // 2)
    # A category's hash may depend on which others the process has seen.
    if (dtype.is_numeric() or dtype.is_temporal() or str(dtype) in ("String", "Boolean")) and (
        length * ITEM_COST <= allowance
    ):
        writer.label(series.hash(0).sum())
