"""Follows the cells of one interpreter, and reports each one's lineage.

A name is a variable, a file's path or `table:NAME`. In `read` and `from`, it means what it held when the cell began.
There, `?` stands for the clock and for entropy that the seed does not fix.
"""

from __future__ import annotations

import ast
import os
import time
from types import ModuleType

from . import scopes, strings, unseeded
from .digests.digester import Digester, allowance_among
from .expressions import Expressions
from .file_log import NO_LINE, WORKSPACE, FileLog
from .inspection import Inspector
from .memory import Known, Memory
from .outcome import Outcome
from .registry import Registry
from .statements import Statements
from .storage import Storage
from .summaries import summarise
from .values import DRAWING, EMPTY, NOTHING, OTHER, PLAIN, STATELESS, TABLE, Heap, Value
from .variables import Variables

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any, TypedDict

    from .definition import Definition

    Change = TypedDict("Change", {"from": list[str], "digest": str | None})

    class Lineage(TypedDict):
        read: list[str]
        changed: dict[str, Change]
        deleted: list[str]


_MAX_NAMES = 5000
_AFTER_ALL_LINES = 1 << 30
_MAX_FLOWS = 20_000
_ALL_THAT_WAS_READ = frozenset("*")
# The worker builds these only for a cell that may read them.
_BUILT_ON_DEMAND = ("data", "df", "results")
# The digest of one of those while it is as the host bound it, from rows whose hash the host has.
GIVEN = "given"


class _Cell:
    """The cell that is running."""

    def __init__(self, tree: ast.Module, text: str, given: set[str], log: FileLog) -> None:
        self.tree = tree
        self.text = text
        self.scope = scopes.Scope(tree.body)
        self.given = given
        self.log = log
        self.began_ns = time.time_ns()
        self.failed_line: int | None = None
        self.calls_after: list[ast.stmt] = []
        self._definitions: dict[Any, frozenset[Definition]] = {}

    def definitions_of(self, node: Any) -> frozenset[Definition]:
        if node not in self._definitions:
            try:
                self._definitions[node] = frozenset(summarise(node))
            except RecursionError:  # The registry then goes by the function's bytecode.
                self._definitions[node] = EMPTY
        return self._definitions[node]


class Tracker:
    """Call `begin` and `end` around each cell's code, and `note_read` and `note_failure` in between."""

    def __init__(self, namespace: dict[str, Any], workspace: str) -> None:
        self._namespace = namespace
        self._workspace = os.path.realpath(workspace)
        self._registry = Registry()
        self._inspector = Inspector(namespace, self._workspace, self._registry)
        self._digester = Digester(self._inspector.is_own_module)
        self._memory = Memory()
        self._addresses: dict[str, int] = {}
        self._cell: _Cell | None = None
        # A `data` that is built late is the list in `results`, with whatever a cell has done to it there.
        self._may_unbuilt_data_differ = False

    def names_needed(self, tree: ast.Module, text: str) -> set[str]:
        """The globals that the cell may read, also through the functions and the strings of earlier cells."""
        scope = scopes.Scope(tree.body)
        try:
            code = [definition for node in scope.definitions for definition in summarise(node)]
        except RecursionError:
            return {*self._namespace, *_BUILT_ON_DEMAND}
        classes = [node for node in scope.definitions if hasattr(node, "bases")]
        pending = scope.loads.union(*(scopes.Scope(node.body).loads for node in classes))
        texts = scope.texts
        needed: set[str] = set()
        tables: set[str] = set()
        while pending or code or texts:
            for definition in code:
                pending |= definition.reads
                texts += [sql for sql, sees_variables in definition.sql if sees_variables]
            for each in texts:
                pending |= strings.words(each) if "~" in each else strings.marked_variables(each)
                tables.update(strings.tables_read(each) if " " in each else ())
            known = [self._memory.value_of(name) for name in pending - needed]
            needed |= pending
            code = [definition for value in known for definition in value.code]
            pending, texts = set(), [each for value in known for each in value.strings]
        if "duckdb" in needed or needed.isdisjoint(strings.NAMES_OF_TALLYBOX):
            needed |= tables
        is_indirect = not needed.isdisjoint(scopes.INDIRECT) or "locals()" in text or "vars()" in text
        return {*needed, *self._namespace, *_BUILT_ON_DEMAND} if is_indirect else needed

    def begin(self, tree: ast.Module, text: str, filename: str, given: Iterable[str]) -> None:
        """`given` are the names that the host has just bound."""
        cell = _Cell(tree, text, set(given), FileLog(self._workspace, filename, text, self._memory.stored))
        if cell.scope.definitions:
            found = (each for node in cell.scope.definitions for each in cell.definitions_of(node))
            self._registry.add_cell(filename, found)
        values, rebound, deleted = self._look()
        for name in deleted:
            self._memory.forget(name)
        fresh = {name: self._new(name, values[name]) for name in (rebound | cell.given) & values.keys()}
        self._memory.remember(fresh)
        if not fresh.keys().isdisjoint(("data", "results")):
            self._memory.put_inside("data", "results")
        self._cell = cell
        cell.log.start()

    def note_read(self, name: str) -> None:
        """The running code reads something of which only the caller knows, such as `table:NAME`."""
        if self._cell:
            self._cell.log.note_read(name)

    def note_call(self, function_name: str) -> None:
        """The caller is about to call this function of the cell, whose code has run."""
        if self._cell:
            call = ast.Expr(ast.Call(ast.Name(function_name, ast.Load()), [], []), lineno=_AFTER_ALL_LINES)
            call.end_lineno = _AFTER_ALL_LINES
            self._cell.calls_after.append(ast.fix_missing_locations(call))

    def note_failure(self, error: BaseException) -> None:
        """The code ended by this exception, so what follows its line has not run."""
        if self._cell:
            trace = error.__traceback__
            while trace and not self._cell.log.is_top_level(trace.tb_frame):
                trace = trace.tb_next
            self._cell.failed_line = (trace and trace.tb_lineno) or NO_LINE

    def end(self, *, with_digests: bool) -> Lineage:
        """Without `with_digests`, only what can hold no secret has one: the host's rows, and a library's names."""
        cell, self._cell = self._cell, None
        if cell is None:
            return {"read": [], "changed": {}, "deleted": []}
        cell.log.stop()
        memory = self._memory
        values, rebound, deleted = self._look()
        rebound.update(name for name in cell.scope.last_bindings if name in values and memory.has_died(name))
        outcome = Outcome(values, rebound, self._inspector)
        try:
            read, flows, changed = self._follow(cell, outcome)
        except Exception:  # The cell is too long or too deep to walk. Whatever the cause, its variables must live on.
            read, flows, changed = self._assume_the_worst(cell, outcome)
        for name in deleted:
            memory.forget(name)
        memory.remember(changed)

        report: dict[str, Change] = {name: {"from": [], "digest": None} for name in sorted(cell.given - deleted)}
        is_too_long = sum(map(len, flows.values())) > _MAX_FLOWS
        # If some must be left out, those into which nothing flowed matter least.
        for name in sorted(flows, key=lambda name: (not flows[name], name))[: max(0, _MAX_NAMES - len(report))]:
            is_everything = "*" in flows[name] or (is_too_long and len(flows[name]) > 3)
            report[name] = {"from": ["*"] if is_everything else sorted(flows[name]), "digest": None}
            if is_everything:
                read |= flows[name] - _ALL_THAT_WAS_READ
        as_given = cell.given - flows.keys() - rebound
        as_bound = as_given.intersection(_BUILT_ON_DEMAND) - ({"data"} if self._may_unbuilt_data_differ else set())
        self._may_unbuilt_data_differ = "data" not in values and (self._may_unbuilt_data_differ or "results" in flows)
        names = report.keys() & (changed.keys() | as_given) & values.keys()
        for name, digest in self._digests(names, outcome, as_bound, with_digests).items():
            report[name]["digest"] = digest
        return {"read": sorted(read)[:_MAX_NAMES], "changed": report, "deleted": sorted(deleted)[:_MAX_NAMES]}

    def _digests(
        self, names: set[str], outcome: Outcome, as_bound: set[str], is_allowed: bool
    ) -> dict[str, str | None]:
        digester, values = self._digester, outcome.values
        digests: dict[str, str | None] = dict.fromkeys(names & as_bound, GIVEN)
        names = names - digests.keys()
        if not is_allowed:
            return digests | {name: digester.of_name(values[name]) for name in names}
        kinds = {name: self._memory.value_of(name).kind for name in names}
        allowance = allowance_among(sum(kind not in (PLAIN, STATELESS, DRAWING) for kind in kinds.values()))
        by_address: dict[int, str | None] = {}
        for name in names:
            # Showing a table, or giving it a second name, costs nothing however large it is.
            if kinds[name] in (TABLE, OTHER) and (name == "_" or self._is_alias(name, names)):
                digests[name] = digester.of(values[name])
                continue
            if (address := self._addresses[name]) not in by_address:
                by_address[address] = digester.of(values[name], allowance)
            digests[name] = by_address[address]
        return digests

    def _is_alias(self, name: str, changed: set[str]) -> bool:
        """Whether the variable holds the same table or list as one that has not changed."""
        address, sharing = self._addresses[name], self._memory.owners(self._memory.value_of(name).objects)
        is_shared = any(self._addresses.get(other) == address for other in sharing - changed)
        return is_shared and self._memory.value_of(name).code == EMPTY

    def _look(self) -> tuple[dict[str, Any], set[str], set[str]]:
        """The variables, those that are new or hold another object since the last look, and those that are gone."""
        values, before = self._namespace.copy(), self._addresses
        # This gives the address as `id` does, but without calling the audit hook.
        now = self._addresses = dict(zip(values, map(object.__hash__, values.values()), strict=True))
        if now == before:
            return values, set(), set()
        rebound = {name for name, address in now.items() if before.get(name) != address and _is_variable(name)}
        return values, rebound, set(filter(_is_variable, before.keys() - now.keys()))

    def _follow(self, cell: _Cell, outcome: Outcome) -> tuple[set[str], dict[str, frozenset[str]], dict[str, Known]]:
        """What was read, what flowed into each name that changed, and what to remember of the variables among those."""
        memory, heap = self._memory, Heap(self._memory.numbers)
        storage = Storage(cell.log, heap, memory, cell.began_ns)
        variables = Variables(memory, heap, storage, outcome, cell.scope.last_bindings)
        statements = Statements(variables, Expressions(variables, cell.definitions_of))
        statements.cell([*cell.tree.body, *cell.calls_after], cell.failed_line)
        read_elsewhere, written_elsewhere = storage.unplaced()
        everywhere = variables.everywhere | read_elsewhere

        flows = {name: sources | everywhere for name, sources in storage.changes().items()}
        flows |= {name: flows[name] | _ALL_THAT_WAS_READ for name in written_elsewhere & flows.keys()}
        changed = {}
        for name in filter(_is_variable, variables.bound.keys() | outcome.rebound | memory.owners(heap.written)):
            if (real := outcome.describe(name)) is None:
                continue
            value = variables.at_end(name)
            if real.kind == DRAWING:
                flows[name] = EMPTY
            elif name in variables.bound:
                flows[name] = value.sources - real.sources if real.kind == STATELESS else value.sources | everywhere
            elif name in outcome.rebound:
                flows[name] = EMPTY if real.kind == STATELESS else _ALL_THAT_WAS_READ
            elif variables.was_written(value):
                flows[name] = value.sources | everywhere
            else:
                continue
            changed[name] = self._known(name, outcome.values[name], real, value.objects, heap)
            if hasattr(type(outcome.values[name]), "close") or type(outcome.values[name]).__module__ == "_csv":
                changed[name].files = storage.files_among(value.objects)
                changed[name].files |= EMPTY if name in outcome.rebound else memory.files_of(name)
        self._share_same_objects(changed, outcome.rebound)
        for name in flows.keys() - changed.keys():
            memory.note_written(name, storage.time_of(name), is_in_workspace=name.startswith(WORKSPACE))
        return variables.read | storage.read, flows, changed

    def _assume_the_worst(
        self, cell: _Cell, outcome: Outcome
    ) -> tuple[set[str], dict[str, frozenset[str]], dict[str, Known]]:
        """For a cell that cannot be walked: all that it mentions was read, and flowed into all that could change."""
        memory = self._memory
        read = self.names_needed(cell.tree, cell.text) & memory.variables.keys()
        objects = (memory.variables[name].value.objects | memory.variables[name].held for name in read)
        names = outcome.rebound | memory.owners(EMPTY.union(*objects)) | cell.scope.last_bindings.keys()
        changed = {name: self._new(name, outcome.values[name]) for name in names & outcome.values.keys()}
        for name in changed.keys() & memory.variables.keys() - outcome.rebound:
            changed[name] = memory.variables[name]
        stateful = [name for name, known in changed.items() if known.value.kind not in (STATELESS, DRAWING)]
        flows = {name: _ALL_THAT_WAS_READ | ({name} - outcome.rebound) for name in stateful}
        for name in set().union(*cell.log.writes.values()):
            flows[name] = _ALL_THAT_WAS_READ | ({name} - cell.log.replaced)
        return read | cell.log.read_as_they_were | self._unseeded_anywhere(cell, read), flows, changed

    def _unseeded_anywhere(self, cell: _Cell, read: set[str]) -> frozenset[str]:
        uses, values = unseeded.Uses(cell.tree), [self._memory.value_of(name) for name in read]
        mentions = uses.kept.union(uses.shown, *(each.unseeded_kept for value in values for each in value.code))
        is_read = any(unseeded.is_meant(each, self._namespace) for each in mentions)
        return unseeded.SOURCES if is_read or any(unseeded.NAME in value.sources for value in values) else EMPTY

    def _new(self, name: str, live: Any) -> Known:
        return self._known(name, live, self._inspector.describe(live), EMPTY, Heap(self._memory.numbers))

    def _known(self, name: str, live: Any, real: Value, objects: frozenset[int], heap: Heap) -> Known:
        is_module = issubclass(type(live), ModuleType) and real.kind != OTHER
        is_flat = real.kind == OTHER and self._inspector.is_flat(live)
        if real.kind in (PLAIN, STATELESS, DRAWING):
            objects = held = EMPTY
        else:
            objects = objects or heap.made_at(("variable", name))
            held = EMPTY if is_flat or real.kind == TABLE else frozenset(heap.reach(heap.held_by(objects)))
        sources = EMPTY if is_module else real.sources | {name}
        known = Known(Value(sources, real.kind, objects, real.code, real.strings), held)
        known.watch(live, is_flat=is_flat)
        return known

    def _share_same_objects(self, changed: dict[str, Known], rebound: set[str]) -> None:
        """A call may have returned the very object that another variable holds."""
        names = [name for name in rebound if name in changed and changed[name].value.objects]
        addresses = list(self._addresses.values()) if names else []
        for name in names:
            address = self._addresses[name]
            holders = self._addresses.items() if addresses.count(address) > 1 else ()
            for other in [other for other, its_address in holders if its_address == address and other != name][:1]:
                known = changed.get(other) or self._memory.variables.get(other) or Known(NOTHING)
                changed[name].value |= Value(objects=known.value.objects)
                changed[name].held |= known.held


def _is_variable(name: object) -> bool:
    return isinstance(name, str) and name.isidentifier() and not (name.startswith("__") and name.endswith("__"))
