"""Gives each value its allowance and its encoder."""

from __future__ import annotations

import sys

from . import arrays, code, containers, members, objects, tables
from .writer import GLANCE, OBJECT_COST, Writer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# This covers in full a 10 MB array, a list of 140,000 numbers, or a DataFrame of 60,000 rows and five mixed columns.
_ALLOWANCE = 10_000_000
# A cell that changes more values than this shares out what these would get.
_FULLY_ALLOWED_VALUES = 8
_MAX_DEPTH = 24
_TABLE_LIBRARIES = ("pandas", "pyarrow", "polars")


def allowance_among(count: int) -> int:
    """For each of a cell's values. It takes no account of what the others use, so that one that differs from run to
    run cannot change the digest of another."""
    allowance, covered = _ALLOWANCE, _FULLY_ALLOWED_VALUES
    while covered < count:
        allowance, covered = allowance // 4, covered * 4
    return allowance


class Digester:
    """`is_own` says whether the module of this name is the notebook or a file in its workspace."""

    def __init__(self, is_own: Callable[[str], bool]) -> None:
        self._is_own = is_own

    def of(self, value: Any, allowance: int = GLANCE) -> str | None:
        writer = Writer(self._encode)
        try:
            writer.value(value, allowance)
        except Exception:  # Besides `Opaque`, whatever a library raises about a value that it did not expect.
            return None
        return writer.digest()

    def of_name(self, value: Any) -> str | None:
        """The same, but only for a library's module, class or function. Its digest can give no secret away."""
        try:
            return self.of(value) if code.library_name(value, self._is_own) else None
        except Exception:
            return None

    def _encode(self, writer: Writer, value: Any, allowance: int) -> None:
        cls = type(value)
        if cls is int:
            # In a library's object, so large a number is an address, a hash or a time.
            is_steady = not writer.is_in_library or value.bit_length() < 40
            containers.write(writer, value if is_steady else 0, int, allowance)
        elif cls is float or cls is bool or cls is complex or value is None:
            writer.label(value)
        elif cls is str:
            containers.write(writer, "" if writer.is_in_library and " at 0x" in value else value, str, allowance)
        elif (address := object.__hash__(value)) in writer.path:
            writer.label("holds itself", writer.path.index(address))
        elif len(writer.path) >= _MAX_DEPTH or allowance < OBJECT_COST // 2:
            writer.is_partial = True
        else:
            writer.path.append(address)
            try:
                self._encode_object(writer, value, allowance - OBJECT_COST // 2)
            except Exception:
                if len(writer.path) == 1:
                    raise
                writer.is_partial = True
            finally:
                writer.path.pop()

    def _encode_object(self, writer: Writer, value: Any, allowance: int) -> None:
        cls = type(value)
        library = members.library_of(cls)
        writer.label(library, members.name_of(cls))
        if any(cls is base for base in containers.BASES):
            containers.write(writer, value, cls, allowance)
        elif library == "numpy" and issubclass(cls, (sys.modules["numpy"].ndarray, sys.modules["numpy"].generic)):
            arrays.of_numpy(writer, value, allowance)
        elif library in _TABLE_LIBRARIES and tables.write(
            writer, value, library, set(map(members.name_of, members.bases_of(cls))), allowance
        ):
            return
        elif name := code.library_name(value, self._is_own):
            writer.label(name)
        elif not code.write(writer, value, self._is_own, allowance):
            objects.write(writer, value, self._is_own, allowance)
