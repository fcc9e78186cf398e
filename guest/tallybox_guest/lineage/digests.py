"""Fingerprints of values, by which the host checks a variable that it has rebuilt in another process.

Equal values have equal digests. A value has none if it is large, or if any part of it is of a type not known here.
"""

from __future__ import annotations

from hashlib import blake2b

from .inspection import module_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# A unit is one number or string in a container, or this many bytes of an array or a string.
_BYTES_PER_UNIT = 128
_UNITS_PER_VALUE = 1500
_UNITS_PER_CELL = 4000
_UNITS_PER_OBJECT = 4
_UNITS_PER_COLUMN = 20
_MAX_DEPTH = 20
_SCALARS = frozenset([type(None), bool, int, float, str])
_SHORT = frozenset([type(None), bool, float, complex, range])
# Their `repr` says all about them, and has no address in it.
_BY_REPR = frozenset(
    ["date", "timedelta", "Decimal", "Fraction", "Timedelta", "Period", "NaTType", "NAType", "Interval"]
)
_BY_ISO_FORMAT = frozenset(["datetime", "time", "Timestamp"])
_LIBRARIES = ("datetime", "decimal", "fractions", "pandas")


class _NoDigest(Exception):
    pass


class Digests:
    """Those of one cell, which share a budget."""

    def __init__(self) -> None:
        self._cell_units = _UNITS_PER_CELL
        self._units = 0

    def of(self, value: Any) -> str | None:
        allowed = self._units = min(_UNITS_PER_VALUE, self._cell_units)
        try:
            return blake2b(self._encoded(value, 0), digest_size=8).hexdigest()
        except Exception:  # Besides `_NoDigest`, whatever a library raises about a value that it did not expect.
            return None
        finally:
            self._cell_units -= allowed - self._units

    def _expect(self, units: int) -> None:
        if units > self._units:
            raise _NoDigest

    def _spend(self, units: int) -> None:
        self._expect(units)
        self._units -= units

    def _encoded(self, value: Any, depth: int) -> bytes:
        self._spend(_UNITS_PER_OBJECT)
        if depth > _MAX_DEPTH:
            raise _NoDigest
        content = self._content(value, depth + 1)
        return b"%s %d %s" % (type(value).__name__.encode(), len(content), content)

    def _each(self, values: Any, depth: int) -> list[bytes]:
        self._expect(len(values))
        return [self._encoded(value, depth) for value in values]

    def _in_order(self, values: Any, depth: int) -> bytes:
        self._expect(len(values))
        if not _SCALARS.issuperset(map(type, values)):
            return b"".join(self._each(values, depth))
        self._spend(len(values) + sum(len(value) for value in values if type(value) is str) // _BYTES_PER_UNIT)
        return ascii(list(values)).encode()

    def _content(self, value: Any, depth: int) -> bytes:
        cls = type(value)
        if cls in _SHORT:
            return repr(value).encode()
        if cls is int:
            self._spend(value.bit_length() // 8 // _BYTES_PER_UNIT)
            return b"%x" % value
        if cls in (str, bytes, bytearray):
            self._spend(len(value) // _BYTES_PER_UNIT)
            return value.encode(errors="surrogatepass") if cls is str else bytes(value)
        module, name = module_of(cls).partition(".")[0], cls.__name__
        if cls in (list, tuple) or (module, name) == ("collections", "deque"):
            return self._in_order(value, depth)
        if cls in (set, frozenset):
            return b"".join(sorted(self._each(value, depth)))
        if cls is dict or (module == "collections" and issubclass(cls, dict)):
            self._expect(2 * len(value))
            return self._in_order(value.keys(), depth) + self._in_order(value.values(), depth)
        if module == "numpy":
            return self._array(value, depth)
        if module == "pandas" and (name in ("DataFrame", "Series") or name.endswith("Index")):
            return self._table(value, name, depth)
        if module in _LIBRARIES and name in _BY_REPR | _BY_ISO_FORMAT:
            return (value.isoformat() if name in _BY_ISO_FORMAT else repr(value)).encode()
        raise _NoDigest

    def _array(self, array: Any, depth: int) -> bytes:
        dtype = array.dtype
        header = f"{dtype.str} {array.shape} ".encode()
        if dtype.kind == "O":
            self._expect(array.size)
            return header + self._in_order(array.ravel().tolist(), depth)
        # Records and long doubles have padding, whose bytes are arbitrary. A masked array has more than its bytes.
        if dtype.kind not in "biufcmMSU" or dtype.char in "gG" or hasattr(array, "mask"):
            raise _NoDigest
        self._spend(array.nbytes // _BYTES_PER_UNIT)
        return header + bytes(array.tobytes())

    def _table(self, table: Any, name: str, depth: int) -> bytes:
        if name == "RangeIndex":
            return self._encoded((table.name, table.start, table.stop, table.step), depth)
        self._expect(table.size * 8 // _BYTES_PER_UNIT)
        if name == "DataFrame":
            self._spend(len(table.columns) * _UNITS_PER_COLUMN)
            # `items` would fill pandas' cache of columns, which changes what a later assignment does.
            columns = [self._column(table._get_column_array(at), depth) for at in range(len(table.columns))]
            return b"".join([*self._each((table.columns, table.index), depth), *columns])
        if name == "MultiIndex":
            return b"".join(self._each((list(table.names), list(table.levels), list(table.codes)), depth))
        labels = (table.name, table.index) if name == "Series" else (table.name,)
        return b"".join(self._each(labels, depth)) + self._column(table.array, depth)

    def _column(self, values: Any, depth: int) -> bytes:
        if type(values).__name__ in ("NumpyExtensionArray", "PandasArray"):
            values = values._ndarray
        if type(values).__name__ == "ndarray":
            return self._encoded(values, depth)
        self._expect(len(values))
        return self._encoded((str(values.dtype), list(values)), depth)
