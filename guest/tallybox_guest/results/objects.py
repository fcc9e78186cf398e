"""The value rules for everything but JSON's own types: the standard library's, numpy's, scipy's and pandas's.

A library is looked up and never imported: if the job has not loaded it, no value can be of its types.
"""

from __future__ import annotations

import io
import sys
from collections.abc import Collection, Iterator, Mapping, MappingView, Sequence, Set
from itertools import islice

from . import encoding
from .dataframes import as_frame

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any, Protocol

    class Converter(Protocol):
        """What these rules need of `values.Converter`, which calls them and converts what an object holds."""

        skipped: int
        warn: Callable[[str], None]

        def convert(self, value: Any, depth: int) -> Any: ...
        def sequence(self, items: Iterable[Any], total: int, depth: int) -> list[Any]: ...
        def mapping(self, entries: Any, depth: int) -> dict[str, Any]: ...
        def attach(self, value: Any) -> dict[str, str | None] | None: ...
        def describe(self, value: Any) -> str: ...


_MAX_GENERATED = 1_000_000
_AS_TEXT = (
    ("fractions", "Fraction"),
    ("uuid", "UUID"),
    ("pathlib", "PurePath"),
    ("ipaddress", "_IPAddressBase"),
    ("datetime", "tzinfo"),
    ("pandas", "Period"),
    ("pandas", "Interval"),
    ("numpy", "dtype"),
    ("pandas.api.extensions", "ExtensionDtype"),
)


def _is(value: Any, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def convert(converter: Converter, value: Any, depth: int) -> Any:
    if _is(value, "numpy", "generic") or _is(value, "numpy", "ndarray"):
        return _numpy(converter, value, depth)
    plain = _scalar(value)
    if plain is not value:
        return converter.convert(plain, depth)
    if (reference := converter.attach(value)) is not None:
        return reference
    if (frame := as_frame(value)) is not None:  # A frame in a table's cell cannot be a table of its own.
        return converter.convert(frame.to_dict(), depth)
    if isinstance(value, Mapping):
        return converter.mapping(value, depth)
    if (fields := _fields(value)) is not None:
        return converter.mapping(fields, depth)
    if isinstance(value, Set) and not isinstance(value, MappingView):
        return sorted(converter.sequence(value, len(value), depth), key=_set_order)
    if isinstance(value, Collection) and _is_listing(value):
        return converter.sequence(value, len(value), depth)
    if isinstance(value, Iterator) and not isinstance(value, io.IOBase):
        return _generated(converter, value, depth)
    return converter.describe(value)


def _scalar(value: Any) -> Any:
    """A simpler stand-in for `value`, or `value` itself if it is no scalar."""
    pandas = sys.modules.get("pandas")
    if pandas is not None and (value is pandas.NA or value is pandas.NaT):
        return None
    if _is(value, "enum", "Enum"):
        return value.value
    if isinstance(value, str):
        return "".join(value)
    if isinstance(value, int):
        return int(value)
    if isinstance(value, float):
        return float(value)
    if _is(value, "datetime", "date") or _is(value, "datetime", "time"):
        return value.isoformat()
    if _is(value, "datetime", "timedelta"):
        microseconds = (value.days * 86_400 + value.seconds) * 10**6 + value.microseconds
        return _duration(microseconds * 1000 + getattr(value, "nanoseconds", 0))
    if _is(value, "decimal", "Decimal"):
        return None if value.is_nan() else str(value)
    if isinstance(value, complex):
        return {"real": value.real, "imag": value.imag}
    if isinstance(value, (bytes, bytearray, memoryview)):
        return _bytes(bytes(value))
    if any(_is(value, module, name) for module, name in _AS_TEXT):
        return str(value)
    if type(value).__module__.startswith("statsmodels.iolib.") and hasattr(value, "as_text"):
        return value.as_text()
    if _is(value, "pyarrow", "Scalar"):
        return value.as_py()
    return value


def _bytes(content: bytes) -> Any:
    try:
        return content.decode()
    except UnicodeDecodeError:
        import binascii

        return {"base64": binascii.b2a_base64(content, newline=False).decode()}


def _duration(nanoseconds: int) -> str:
    seconds, fraction = divmod(abs(nanoseconds), 10**9)
    minutes, seconds = divmod(seconds, 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    time = (f"{hours}H" if hours else "") + (f"{minutes}M" if minutes else "")
    if seconds or fraction or not nanoseconds:
        time += f"{seconds}.{fraction:09}".rstrip("0").rstrip(".") + "S"
    return ("-P" if nanoseconds < 0 else "P") + (f"{days}D" if days else "") + (f"T{time}" if time else "")


def _fields(value: Any) -> dict[str, Any] | None:
    """The named fields of a record-like object, else None."""
    kind = type(value)
    if isinstance(value, tuple) and hasattr(kind, "_fields"):
        named = dict(zip(kind._fields, value, strict=False))
        return named | {name: getattr(value, name) for name in getattr(kind, "_extra_fields", ())}
    if hasattr(kind, "__dataclass_fields__"):
        return {field.name: getattr(value, field.name) for field in sys.modules["dataclasses"].fields(value)}
    is_scipy_result = kind.__module__.startswith("scipy.") and kind.__name__.endswith("Result")
    if is_scipy_result or _is(value, "types", "SimpleNamespace"):
        return {name: item for name, item in vars(value).items() if not name.startswith("_")}
    return None


def _is_listing(value: Any) -> bool:
    return (
        isinstance(value, (Sequence, MappingView))
        or _is(value, "array", "array")
        or _is(value, "pandas", "Index")
        or _is(value, "pandas.api.extensions", "ExtensionArray")
    )


def _set_order(plain: Any) -> tuple[int, Any]:
    if isinstance(plain, (int, float)):
        return 0, plain
    if isinstance(plain, str):
        return 1, plain
    if isinstance(plain, list):
        return 2, [_set_order(item) for item in plain]
    return 3, encoding.to_json(plain)


def _generated(converter: Converter, iterator: Iterator[Any], depth: int) -> list[Any]:
    items = converter.sequence(islice(iterator, _MAX_GENERATED), 0, depth)
    for _ in iterator:
        converter.skipped += 1
        converter.warn(f"An iterator was read to item {len(items):,} only; its full length is unknown.")
        break
    return items


def _numpy(converter: Converter, value: Any, depth: int) -> Any:
    numpy = sys.modules["numpy"]
    if isinstance(value, numpy.ndarray):
        if value.ndim == 0:
            masked = _is(value, "numpy.ma", "MaskedArray") and value.mask.all()
            return None if masked else converter.convert(value[()], depth)
        if isinstance(value, numpy.matrix):  # Its rows are matrices again, without end.
            value = numpy.asarray(value)
        return converter.sequence(array_items(value), len(value), depth)
    kind = value.dtype.kind
    if value.dtype.names:
        return converter.mapping({name: value[name] for name in value.dtype.names}, depth)
    if kind in "mM":
        return None if numpy.isnat(value) else _instant(value) if kind == "M" else _numpy_duration(numpy, value)
    if kind == "c":
        return converter.mapping({"real": value.real, "imag": value.imag}, depth)
    if kind == "f" and value.itemsize < 8:
        # The shortest digits that identify it: 0.1, not the 0.10000000149 that widening gives.
        return converter.convert(float(numpy.format_float_scientific(value)), depth)
    if kind == "f":
        is_wider = value.itemsize > 8 and numpy.isfinite(value) and float(value) != value
        return str(value) if is_wider else converter.convert(float(value), depth)
    return converter.convert(value.item(), depth)


def array_items(array: Any) -> Iterator[Any]:
    """The items along a numpy array's first axis; as Python's own values where that is exact, which is faster."""
    exact = array.ndim == 1 and (array.dtype.kind in "biuUO" or array.dtype == "float64")
    for start in range(0, len(array), encoding.CHUNK):
        chunk = array[start : start + encoding.CHUNK]
        yield from chunk.tolist() if exact else chunk


def _instant(value: Any) -> str:
    """A numpy date and time as `datetime.isoformat` writes it, whatever the unit."""
    whole, _, fraction = str(value).partition(".")
    fraction = fraction.rstrip("0")
    return f"{whole}.{fraction.ljust(6 if len(fraction) <= 6 else 9, '0')}" if fraction else whole


def _numpy_duration(numpy: Any, value: Any) -> str:
    unit, step = numpy.datetime_data(value.dtype)
    count = int(value.astype("int64")) * step
    if unit in ("Y", "M"):
        return f"{'-' if count < 0 else ''}P{abs(count)}{unit}"
    return _duration(count * int(numpy.timedelta64(1, unit) / numpy.timedelta64(1, "ns")))
