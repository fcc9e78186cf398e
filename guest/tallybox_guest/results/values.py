"""Converts any Python value to plain JSON data, by the value rules in docs/python.md.

Conversion never raises and its work is bounded by the size limit: what has no JSON form becomes a description, and
what lies far past the limit is counted and not visited.
"""

from __future__ import annotations

import re
from itertools import islice

from ..job import paths
from .encoding import CHUNK, to_text, well_formed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

    # Given a value and a name for it: what stands for the value if it was sent as a table or a figure, else None.
    Attach = Callable[[Any, str], dict[str, str | None] | None]

MAX_DEPTH = 100

_INFINITY = float("inf")
# Python's own JSON parser refuses longer numbers, so a reply that held one would be unreadable to many callers.
_LONGEST_NUMBER = 10**4300
_MAX_DESCRIPTION = 10_000
# Past the limit, later values still get this many items or characters each, so that shortening can keep their start.
_LEAST_KEPT = 200
# That stops once the limit is exceeded by this much.
_EXTRA_BYTES = 1 << 20


class Converter:
    """Converts values that share one size limit. With `attach`, frames become tables and plots become figures.

    `name` is what a table would be called: at first the variable's name, and inside an object the key.
    """

    def __init__(self, limit: int, warn: Callable[[str], None], name: str = "", attach: Attach | None = None) -> None:
        self.warn = warn
        self._name = name
        self._attach = attach
        # Each value takes no more from the room than its JSON will need, so a value that fits is never cut.
        self.room = limit
        self.skipped = 0
        self._open: set[int] = set()

    def convert(self, value: Any, depth: int = 0) -> Any:
        kind = type(value)
        self.room -= 1
        if kind is str:
            if len(value) > _LEAST_KEPT and len(value) > self.room:
                keep = max(self.room, _LEAST_KEPT)
                self.skipped += len(value) - keep
                value = value[:keep]
            self.room -= len(value)
            return value
        if kind is float:
            if -_INFINITY < value < _INFINITY:
                return value
            return None if value != value else "Infinity" if value > 0 else "-Infinity"
        if kind is int:
            return value if abs(value) < _LONGEST_NUMBER else str(value)
        if value is None or kind is bool:
            return value
        return self._compound(value, depth)

    def _compound(self, value: Any, depth: int) -> Any:
        identity, kind = id(value), type(value)
        if identity in self._open:
            self.warn("A value contains itself; the inner reference was replaced by a description.")
            return "<circular reference>"
        if depth >= MAX_DEPTH:
            self.warn(f"Values nested more than {MAX_DEPTH} deep were replaced by a description.")
            return "<nested too deeply>"
        self._open.add(identity)
        try:
            if kind is dict:
                return self.mapping(value, depth)
            if kind is list or kind is tuple:
                return self.sequence(value, len(value), depth)
            from . import objects

            return objects.convert(self, value, depth)
        except (Exception, SystemExit) as error:  # Generators, properties and the like run the job's own code.
            return self.describe(value, f"raised {type(error).__name__} while it was read")
        finally:
            self._open.discard(identity)

    def sequence(self, items: Iterable[Any], total: int, depth: int) -> list[Any]:
        converted: list[Any] = []
        convert, iterator = self.convert, iter(items)
        while True:
            start, room = len(converted), self.room
            for item in islice(iterator, CHUNK):
                if self.room < 0 and (len(converted) >= _LEAST_KEPT or self.room < -_EXTRA_BYTES):
                    self.skipped += max(total - len(converted), 1)
                    return converted
                converted.append(convert(item, depth + 1))
            if len(converted) < start + CHUNK:
                return converted
            if self.room > 0:  # Long lists count at their true size, so that little is converted only to be cut.
                self.room = max(room - len(to_text(converted[start:])) + 2, -1)

    def mapping(self, entries: Any, depth: int) -> dict[str, Any]:
        converted: dict[str, Any] = {}
        outer_name = self._name
        repeats: dict[str, int] = {}
        for key, item in entries.items():
            if self.room < 0 and (len(converted) >= CHUNK or (depth and self.room < -_EXTRA_BYTES)):
                self.skipped += len(entries) - len(converted)
                break
            label = key if type(key) is str and key.isascii() else self.label(key, depth + 1)
            if label is not key:
                # A key that is already text keeps its name; a converted one gets a number.
                stem = label
                while label in converted or (label != key and label in entries):
                    repeats[stem] = repeats.get(stem, 1) + 1
                    label = f"{stem} ({repeats[stem]})"
            self.room -= len(label) + 3
            self._name = label or outer_name
            converted[label] = self.convert(item, depth + 1)
        self._name = outer_name
        return converted

    def attach(self, value: Any) -> dict[str, str | None] | None:
        return self._attach(value, self._name) if self._attach else None

    def label(self, key: Any, depth: int = 0) -> str:
        """`key` as the text of an object key or a column name."""
        room, self.room = self.room, max(self.room, _EXTRA_BYTES)
        plain = self.convert(key, depth)
        self.room = room
        return well_formed(plain if isinstance(plain, str) else to_text(plain))

    def describe(self, value: Any, reason: str = "has no JSON form") -> str:
        name = type(value).__name__
        self.warn(f"A value of type {name} {reason} and was replaced by a description.")
        try:
            text = repr(value)[:_MAX_DESCRIPTION]
        except Exception:
            text = f"<{name} object>"
        text = re.sub(r"\b0x[0-9a-fA-F]{9,}\b", "0x…", paths.portable(text))
        self.room -= len(text)
        return text
