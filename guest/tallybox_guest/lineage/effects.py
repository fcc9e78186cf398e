"""Applies what the notebook's own functions may do, wherever a value that can run them is used."""

from __future__ import annotations

import sys

from . import known_calls, strings, unseeded
from .values import CLASS, EMPTY, LIBRARY, NOTHING, OTHER, STATELESS, TABLE, Value, either

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from .definition import Definition
    from .variables import Variables

CALLED = frozenset(["__init__", "__post_init__", "__new__", "__call__"])
_SCANNING_LIBRARIES = ("duckdb", "polars", "pandasql")


def named(code: frozenset[Definition], names: Iterable[str]) -> set[Definition]:
    """The functions with one of these names, and the constructors of the classes with one."""
    wanted = set(names)
    return {each for each in code if each.name in wanted or (each.class_name in wanted and each.name in CALLED)}


def selected(value: Value, names: Iterable[str]) -> set[Definition]:
    """The functions that may run when the attributes `names` of the value are used, but for special methods."""
    if value.kind == LIBRARY:
        return set(value.code)
    chosen = named(value.code, {*names} - {"__call__"} if value.kind == CLASS else names)
    if CALLED.issuperset(each.name for each in chosen):
        chosen |= {each for each in value.code if each.class_name is None}
    while more := named(value.code, (name for each in chosen for name in each.attributes)) - chosen:
        chosen |= more
    return chosen


def variables_in_sql(variables: Variables, sql: str) -> list[str]:
    if not any(library in sys.modules for library in _SCANNING_LIBRARIES):
        return []
    return [name for name in strings.tables_read(sql) if not variables.storage.was_queried(name)]


class Run:
    """One use of some values. `add` gathers the functions that may run and all that they read, and `finish` writes."""

    def __init__(self, variables: Variables, sources: frozenset[str]) -> None:
        self.sources = sources
        self.files: frozenset[int] = EMPTY
        self.ran: set[Definition] = set()
        self._variables = variables
        self._changed_owners: list[Value] = []
        self._globals: dict[str, Value] = {}

    def add(self, value: Value, names: Iterable[str] = ()) -> None:
        pending = [(value, names)]
        while pending:
            value, names = pending.pop()
            chosen = selected(value, names)
            if any(_changes_owner(definition, value) for definition in chosen):
                self._changed_owners.append(value)
            if value.kind != CLASS:
                chosen |= {each for each in value.code if each.name.startswith("__") and each.name not in CALLED}
            for definition in chosen - self.ran:
                self.ran.add(definition)
                self._variables.read_if_unseeded(*definition.unseeded_shown)
                self.sources |= self._variables.read_if_unseeded(*definition.unseeded_kept)
                for name in self._read_by(definition):
                    used = self._load(name, definition)
                    is_called = name in definition.calls
                    if used.code:
                        pending.append((used, definition.attributes | CALLED if is_called else definition.attributes))
                    if is_called and used.kind == LIBRARY:
                        self._changed_owners.append(used)

    def changes_parameter(self, definition: Definition, parameter: str, argument: Value) -> bool:
        if parameter in definition.changes or (parameter in definition.may_change and argument.kind != TABLE):
            return True
        others = (each for each in self.ran if each is not definition)
        return parameter in definition.passes and any(self.changes_an_argument(each, argument) for each in others)

    def changes_an_argument(self, definition: Definition, argument: Value) -> bool:
        changed = definition.changes if argument.kind == TABLE else definition.changes | definition.may_change
        return bool(changed & definition.parameters - set(definition.positional[: definition.takes_self]))

    def returned_globals(self) -> Value:
        names = (name for each in self.ran for name in each.returns - each.parameters)
        return either(self._globals.get(name, NOTHING) for name in names)

    def finish(self, arguments: Value = NOTHING) -> None:
        variables, storage = self._variables, self._variables.storage
        for definition in self.ran:
            sources, files = storage.use(storage.named_by(definition.paths))
            self.sources |= sources
            self.files |= files | storage.overwrite(storage.named_by(definition.paths_written, to_write=True))
        for sql, _ in (each for definition in self.ran for each in definition.sql):
            self.sources = storage.run_sql(sql, self.sources | variables.control, is_sure=False)
        variables.heap.write(self.files, self.sources | variables.control)
        if any(not known_calls.DRAW.isdisjoint(definition.attributes) for definition in self.ran):
            variables.change(variables.drawing(), Value(self.sources))
        given = Value(self.sources, OTHER, arguments.objects)
        for owner in self._changed_owners:
            variables.change(owner, given, is_deep=True)
        for definition in self.ran:
            for name in definition.reads & self._globals.keys():
                if self.changes_parameter(definition, name, self._globals[name]):
                    variables.change(self._globals[name], given, is_deep=True)
            for name in definition.binds:
                objects = variables.heap.made_at((definition, name))
                if definition.returns:
                    objects |= arguments.objects | self.returned_globals().objects
                variables.may_bind(name, Value(self.sources, OTHER, objects))

    def _read_by(self, definition: Definition) -> list[str]:
        if definition.reads_any_global:
            return self._variables.names()
        scanned = (variables_in_sql(self._variables, sql) for sql, sees_variables in definition.sql if sees_variables)
        return [*definition.reads, *(name for names in scanned for name in names)]

    def _load(self, name: str, reader: Definition) -> Value:
        if name not in self._globals:
            self._globals[name] = self._variables.load_global(name)
        value = self._globals[name]
        is_only_shown = value.kind == STATELESS and name in reader.shown_names
        self.sources |= value.sources - unseeded.SOURCES if is_only_shown else value.sources
        may_run_sql = value.strings and not known_calls.TAKE_SQL.isdisjoint(reader.attributes | reader.calls)
        if may_run_sql and unseeded.is_in_sql(value.strings):
            self.sources |= self._variables.read_unseeded()
        return value


def _changes_owner(definition: Definition, owner: Value) -> bool:
    """A method that changes its instance leaves the class as it is."""
    return definition.changes_own_state and (owner.kind != CLASS or definition.takes_class)


def use(variables: Variables, value: Value, names: Iterable[str] = ()) -> Value:
    """The value, after whatever its properties, operators and generators do."""
    if not value.code:
        return value
    run = Run(variables, value.sources)
    run.add(value, names)
    run.finish()
    return value.with_sources(run.sources)
