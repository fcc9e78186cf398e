"""What is known of each variable from one cell to the next: its kind, and the objects that it shares with others."""

from __future__ import annotations

import itertools
import weakref

from .inspection import module_of
from .values import EMPTY, LIBRARY, NOTHING, PLAIN, TABLE, Value, whole

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

_MAX_KEPT_LENGTH = 1000
_MAX_FILE_TIMES = 5000


class Known:
    """`held` are the objects inside the value at any depth, and `files` those that it is an open handle on."""

    __slots__ = ("files", "held", "value", "witness")

    def __init__(self, value: Value, held: frozenset[int] = EMPTY, files: frozenset[str] = EMPTY) -> None:
        self.value = value
        self.held = held
        self.files = files
        self.witness: Any = None

    def watch(self, live: Any, *, is_flat: bool) -> None:
        """A new object often gets the address of the one that it replaces, which would hide the replacement.

        So a small value is kept alive, and a DataFrame or the like is watched. numpy cannot resize a watched array.
        """
        cls = type(live)
        is_of_numpy = module_of(cls).startswith("numpy")
        if self.value.kind in (TABLE, LIBRARY):
            self.witness = weakref.ref(live) if cls.__weakrefoffset__ and not is_of_numpy else None
        elif is_flat or cls is str:
            self.witness = live if len(live) <= _MAX_KEPT_LENGTH else None
        elif cls is int or cls is float or (is_of_numpy and self.value.kind == PLAIN):
            self.witness = live


class Memory:
    def __init__(self) -> None:
        self.numbers = itertools.count(2, 2)
        self.variables: dict[str, Known] = {}
        # For each module of the workspace: its object, which is negative, and the files that importing it read.
        self.modules: dict[str, tuple[int, frozenset[str]]] = {}
        # The SQL tables, and the files outside the workspace, that cells have written.
        self.stored: set[str] = set()
        # When each file that a cell wrote was last changed.
        self.file_times: dict[str, int] = {}
        self._owners: dict[int, set[str]] = {}

    def owners(self, objects: Iterable[int]) -> set[str]:
        """The variables that are, hold or are part of one of these objects."""
        return set().union(*(self._owners.get(whole(number), EMPTY) for number in objects))

    def forget(self, name: str) -> None:
        known = self.variables.pop(name, None)
        for number in {*map(whole, known.value.objects | known.held)} if known else ():
            self._owners[number].discard(name)
            if not self._owners[number]:
                del self._owners[number]

    def remember(self, changed: dict[str, Known]) -> None:
        """Objects that the same variables have in the same way are merged, so that nothing grows from cell to cell."""
        for name, known in changed.items():
            self._put(name, known)
        redundant = self._redundant(changed.values())
        merged = {name: self._merged(known, redundant) for name, known in changed.items()}
        for name, known in merged.items():
            self._put(name, known)

    def value_of(self, name: str) -> Value:
        return self.variables[name].value if name in self.variables else NOTHING

    def files_of(self, name: str) -> frozenset[str]:
        return self.variables[name].files if name in self.variables else EMPTY

    def has_died(self, name: str) -> bool:
        """Whether the object that the variable held is known to be gone."""
        witness = self.variables[name].witness if name in self.variables else None
        return type(witness) is weakref.ref and witness() is None

    def put_inside(self, inner: str, outer: str) -> None:
        if known := self.variables.get(outer):
            self._put(outer, Known(known.value, known.held | self.value_of(inner).objects))

    def note_written(self, name: str, time: int | None, *, is_in_workspace: bool) -> None:
        if not is_in_workspace:
            self.stored.add(name)
        if time is not None:
            self.file_times.pop(name, None)
            self.file_times[name] = time
            if len(self.file_times) > _MAX_FILE_TIMES:
                del self.file_times[next(iter(self.file_times))]

    def _redundant(self, changed: Iterable[Known]) -> set[int]:
        """The objects that no variable could tell from an older one."""
        redundant, seen = set(), set()
        for number in sorted({whole(each) for known in changed for each in known.value.objects | known.held}):
            owners = ((name, self.variables[name]) for name in self._owners[number])
            roles = frozenset(
                (name, *(each in side for side in (known.value.objects, known.held) for each in (number, number | 1)))
                for name, known in owners
            )
            if number > 0 and roles in seen:
                redundant.add(number)
            seen.add(roles)
        return redundant

    def _merged(self, known: Known, redundant: set[int]) -> Known:
        def merge(objects: frozenset[int]) -> frozenset[int]:
            shared = frozenset(each for each in objects if each < 0 or len(self._owners[whole(each)]) > 1)
            own = EMPTY if shared == objects else frozenset([next(self.numbers)])
            return own.union(each for each in shared if whole(each) not in redundant)

        merged = Known(known.value.with_objects(known.value.kind, merge(known.value.objects)), merge(known.held))
        merged.files, merged.witness = known.files, known.witness
        return merged

    def _put(self, name: str, known: Known) -> None:
        self.forget(name)
        self.variables[name] = known
        for number in known.value.objects | known.held:
            self._owners.setdefault(whole(number), set()).add(name)
