"""The variables of the cell that is being walked: what each may hold by now, and which old values have been read."""

from __future__ import annotations

from . import unseeded
from .values import DRAWING, EMPTY, LIBRARY, NOTHING, OTHER, PLAIN, STATELESS, TABLE, Value, either

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    from .memory import Memory
    from .outcome import Outcome
    from .storage import Storage
    from .values import Heap

    Bindings = dict[str, Value]

# Among a binding's sources, this says that the variable may still hold what it held when the cell began.
_OLD = ""
_UNBOUND = Value(frozenset([_OLD]))


class Variables:
    """`last_bindings` has the last place where the cell's own code binds each."""

    def __init__(
        self,
        memory: Memory,
        heap: Heap,
        storage: Storage,
        outcome: Outcome,
        last_bindings: dict[str, Any],
    ) -> None:
        self.heap = heap
        self.storage = storage
        self.outcome = outcome
        self.read: set[str] = set()
        self.bound: Bindings = {}
        # Every binding so far, in order.
        self.trail: list[tuple[str, Value]] = []
        # The scopes of the comprehensions and class bodies that are open.
        self.scopes: list[Bindings] = []
        # What decides whether the code that is being walked runs at all.
        self.control: frozenset[str] = EMPTY
        # What may have flowed anywhere in the cell.
        self.everywhere: frozenset[str] = EMPTY
        # The first line that can still run: that of the statement, or of the outermost loop around it.
        self.line = 0
        self.is_in_loop = False
        # Whether the statement is known to have run to its end.
        self.is_sure = True
        self._memory = memory
        self._last_bindings = last_bindings
        self._taken_as_replaced: set[str] = set()

    def exists(self, name: str) -> bool:
        return name in self.bound or name in self._memory.variables or any(name in scope for scope in self.scopes)

    def names(self) -> list[str]:
        return sorted(self._memory.variables.keys() | self.bound.keys())

    def load(self, name: str) -> Value:
        for scope in reversed(self.scopes):
            if name in scope:
                return self._current(scope[name])
        return self.load_global(name)

    def load_global(self, name: str) -> Value:
        value = self.bound.get(name)
        if value is None:
            value = self._read_old(name)
        elif _OLD in value.sources:
            value = _without_old(value)
            site = self._last_bindings.get(name)
            if name in self.outcome.rebound and (site is None or site.lineno < self.line):
                self._taken_as_replaced.add(name)
            elif name in self._memory.variables:
                value |= self._read_old(name)
        if unseeded.NAME in value.sources:
            self.read.add(unseeded.NAME)
        return self._current(value)

    def read_unseeded(self) -> frozenset[str]:
        """The code reads the clock, or entropy that the seed does not fix. Returns what flows from that."""
        self.read.add(unseeded.NAME)
        return unseeded.SOURCES

    def read_if_unseeded(self, *mentions: unseeded.Mention | None) -> frozenset[str]:
        is_read = any(each and unseeded.is_meant(each, self.outcome.values) for each in mentions)
        return self.read_unseeded() if is_read else EMPTY

    def at_end(self, name: str) -> Value:
        value = self.bound.get(name, _UNBOUND)
        if _OLD in value.sources:
            value = _without_old(value) | (NOTHING if name in self.outcome.rebound else self._old(name))
        return self._current(value)

    def was_written(self, value: Value) -> bool:
        return not self.heap.reach(value.objects).isdisjoint(self.heap.written)

    def bind(self, name: str, value: Value, site: Any = None) -> None:
        if self.scopes:
            self.scopes[-1][name] = value
        else:
            self.bind_global(name, value, site)

    def bind_global(self, name: str, value: Value, site: Any = None) -> None:
        if site is not None and site is self._last_bindings.get(name):
            value = self._corrected(value, self.outcome.describe(name), site)
        self.bound[name] = value = value.with_sources(self.control)
        self.trail.append((name, value))

    def may_bind(self, name: str, value: Value) -> None:
        """Bind a global as a function or `exec` may, on no line of the cell."""
        if name in self._taken_as_replaced:
            self.everywhere |= self._read_old(name).sources
        self.bind_global(name, self.bound.get(name, _UNBOUND) | value)

    def change(self, target: Value, given: Value, *, is_deep: bool = False) -> None:
        """`given` flows into the object `target`, and if `is_deep` into those that it holds."""
        objects = target.objects
        if is_deep or target.kind in (TABLE, LIBRARY, DRAWING):
            objects |= self.heap.parts_of(target)
        self.heap.write(objects, target.sources | given.sources | self.control)
        if target.kind not in (TABLE, LIBRARY, DRAWING):
            self.heap.hold(target.objects, given.objects)

    def empty(self, name: str) -> None:
        """`clear` leaves nothing in a container of what it came from."""
        known = self._memory.variables.get(name)
        if known and name not in self.bound and type(self.outcome.values.get(name)) in (list, dict, set):
            self.bind_global(name, Value(kind=OTHER, objects=known.value.objects))

    def part_of(self, value: Value) -> Value:
        """An item or attribute."""
        return value.with_objects(value.kind, self.heap.parts_of(value)) if value.objects else value

    def everything(self, names: Iterable[str] | None = None) -> Value:
        return either(map(self.load_global, self.names() if names is None else names))

    def join(self, other: Bindings) -> None:
        """The code may have come this way, or the way that led to `other`."""
        own = self.bound
        self.bound = {name: own.get(name, _UNBOUND) | other.get(name, _UNBOUND) for name in own.keys() | other.keys()}

    def mark(self) -> tuple[Bindings, int]:
        return dict(self.bound), len(self.trail)

    def stop_anywhere_since(self, mark: tuple[Bindings, int]) -> None:
        """The code since the mark may have been left at any point."""
        self.bound = dict(mark[0])
        for name, value in self.trail[mark[1] :]:
            self.bound[name] = self.bound.get(name, _UNBOUND) | value

    def size(self) -> int:
        """Grows with each flow that is found, so a loop is done when a pass leaves it as it was."""
        return self.heap.additions + len(self.bound) + sum(value.size() for value in self.bound.values())

    def drawing(self) -> Value:
        return Value(kind=DRAWING, objects=self.heap.made_at(DRAWING))

    def imported(self, module_name: str, files: frozenset[str]) -> Value:
        """A module, whose import read `files`. One from the workspace has state, which all its importers share."""
        module, path = self.outcome.module(module_name)
        if path is None:
            return self.drawing() if module.kind == DRAWING else Value(kind=STATELESS)
        modules = self._memory.modules
        number, earlier_files = modules.get(module_name, (-2 * len(modules) - 2, EMPTY))
        own_file = frozenset(filter(None, [self.storage.name_of(path)]))
        modules[module_name] = number, earlier_files | own_file | {name for name in files if name.startswith("/")}
        sources = files | (earlier_files if files or earlier_files else own_file)
        self.storage.read |= sources & modules[module_name][1]
        sharing = (self._read_old(name).sources for name in self._memory.owners([number]))
        return self._current(Value(sources.union(*sharing), OTHER, frozenset([number]), module.code))

    def _current(self, value: Value) -> Value:
        return value.with_sources(self.heap.sources_in(value.objects))

    def _read_old(self, name: str) -> Value:
        value = self._old(name)
        if name in value.sources:
            self.read.add(name)
            if files := self._memory.variables[name].files:
                sources, objects = self.storage.use(files)
                return value.with_sources(sources).with_objects(value.kind, value.objects | objects)
        return value

    def _old(self, name: str) -> Value:
        known = self._memory.variables.get(name)
        if known is None:
            return Value(kind=STATELESS)
        value = known.value
        if value.kind == DRAWING:
            return self.drawing()
        self.heap.hold(value.objects, known.held)
        return value

    def _corrected(self, value: Value, real: Value | None, site: Any) -> Value:
        """What the variable holds after the cell shows what its last binding gave it."""
        if real is None or (real.kind == PLAIN and self.is_in_loop):  # Another pass may have given another kind.
            return value
        if real.kind == DRAWING:
            return self.drawing()
        if real.kind in (PLAIN, STATELESS):
            return Value(value.sources, real.kind, strings=value.strings | real.strings)
        is_new = not value.objects or (real.kind == TABLE and value.kind == LIBRARY)
        objects = self.heap.made_at(site) if is_new else value.objects
        code = real.code | value.code if self.is_in_loop else real.code
        return Value(value.sources, real.kind, objects, code, value.strings | real.strings)


def _without_old(value: Value) -> Value:
    return Value(value.sources - {_OLD}, value.kind, value.objects, value.code, value.strings)
