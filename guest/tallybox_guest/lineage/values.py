"""What stands for a real value while a cell is walked, and for the objects that such values share.

An object is an even number. The odd number after it stands for whatever is inside it and has no number of its own.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Any

    from .definition import Definition

PLAIN = "a value that cannot change"
STATELESS = "a module, function or class of a library"
DRAWING = "pyplot, seaborn or one of their functions, which all draw on the current figure"
TABLE = "a DataFrame, Series or array"
LIBRARY = "any other object of a library"
CLASS = "a class that the notebook defined"
OTHER = "a container, a function or instance that the notebook defined, or a value of unknown kind"

EMPTY: frozenset[Any] = frozenset()
MAX_STRINGS = 64


class Value:
    """`sources` are the names that flowed into it, `objects` those that it may be, `code` the notebook's functions that
    using it may run, and `strings` the texts that it may be or hold, with `*` for an unknown piece."""

    __slots__ = ("code", "kind", "objects", "sources", "strings")

    def __init__(
        self,
        sources: frozenset[str] = EMPTY,
        kind: str = PLAIN,
        objects: frozenset[int] = EMPTY,
        code: frozenset[Definition] = EMPTY,
        strings: frozenset[str] = EMPTY,
    ) -> None:
        self.sources = sources
        self.kind = kind
        self.objects = objects
        self.code = code
        self.strings = strings if len(strings) <= MAX_STRINGS else frozenset(sorted(strings)[:MAX_STRINGS])

    def __or__(self, other: Value) -> Value:
        """A value that may be either."""
        if other is self:
            return self
        kind = self.kind if other.kind in (PLAIN, self.kind) else other.kind if self.kind == PLAIN else OTHER
        return Value(
            self.sources | other.sources,
            kind,
            self.objects | other.objects,
            self.code | other.code,
            self.strings | other.strings,
        )

    def with_sources(self, sources: frozenset[str]) -> Value:
        """The same value, into which these names have flowed too."""
        if sources <= self.sources:
            return self
        return Value(self.sources | sources, self.kind, self.objects, self.code, self.strings)

    def with_objects(self, kind: str, objects: frozenset[int]) -> Value:
        return Value(self.sources, kind, objects, self.code, self.strings)

    def size(self) -> int:
        """Grows whenever `|` adds a flow. Strings are left out, since a loop can lengthen them for ever."""
        return len(self.sources) + len(self.objects) + len(self.code)


NOTHING = Value()


def either(values: Iterable[Value]) -> Value:
    joined = NOTHING
    for value in values:
        joined = value if joined is NOTHING else joined | value
    return joined


def inside(objects: Iterable[int]) -> frozenset[int]:
    return frozenset(number | 1 for number in objects)


def whole(number: int) -> int:
    return number & ~1


class Heap:
    """What one cell has written into each object, and which other objects each one holds."""

    def __init__(self, numbers: Iterator[int]) -> None:
        self.written: dict[int, frozenset[str]] = {}
        self.additions = 0
        self._numbers = numbers
        self._held: dict[int, frozenset[int]] = {}
        self._made: dict[object, frozenset[int]] = {}

    def made_at(self, place: object, holding: frozenset[int] = EMPTY) -> frozenset[int]:
        """The object that this place in the code makes. It is the same in every pass of a loop."""
        if place not in self._made:
            self._made[place] = frozenset([next(self._numbers)])
        self.hold(self._made[place], holding)
        return self._made[place]

    def hold(self, objects: Iterable[int], held: frozenset[int]) -> None:
        for number in objects if held else ():
            self._add(self._held, number, held)

    def write(self, objects: Iterable[int], sources: frozenset[str]) -> None:
        for number in objects:
            self._add(self.written, number, sources)

    def held_by(self, objects: Iterable[int]) -> frozenset[int]:
        return EMPTY.union(*(self._held.get(number, EMPTY) for number in objects))

    def parts_of(self, value: Value) -> frozenset[int]:
        """What an item or attribute of the value may be. A library's object is taken not to hand out what it holds."""
        if value.kind in (TABLE, LIBRARY, DRAWING):
            return inside(value.objects)
        return inside(value.objects) | self.held_by(value.objects)

    def reach(self, objects: frozenset[int]) -> set[int]:
        """The objects, and all that they hold at any depth."""
        found: set[int] = set()
        while objects:
            objects |= inside(objects)
            found |= objects
            objects = self.held_by(objects) - found
        return found

    def sources_in(self, objects: frozenset[int]) -> frozenset[str]:
        if not (self.written and objects):
            return EMPTY
        return EMPTY.union(*(self.written[number] for number in self.reach(objects) & self.written.keys()))

    def _add(self, table: dict[int, frozenset[Any]], number: int, added: frozenset[Any]) -> None:
        if number not in table or not added <= table[number]:
            table[number] = table.get(number, EMPTY) | added
            self.additions += 1
