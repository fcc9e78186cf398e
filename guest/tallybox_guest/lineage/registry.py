"""Finds the `Definition` of a live function, from the cell or the workspace file that it was compiled from."""

from __future__ import annotations

import ast
import os
from types import CodeType, ModuleType

from . import scopes, unseeded
from .definition import Definition
from .summaries import summarise

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    # A file's definitions by their first line and name. Two lambdas can have both in common.
    Index = dict[tuple[int, str], list[Definition]]

# The functions of a file that has been forgotten are judged by their bytecode, as those made by `exec` are.
_MAX_FILES = 2000
_MAX_MODULE_BYTES = 1 << 20


class Registry:
    def __init__(self) -> None:
        self._cells: dict[str, Index] = {}
        self._modules: dict[str, tuple[int, Index]] = {}

    def add_cell(self, filename: str, definitions: Iterable[Definition]) -> None:
        self._cells[filename] = _index(definitions)
        _bound(self._cells)

    def of_cell(self, code: CodeType) -> list[Definition]:
        """For a function whose globals are the notebook's variables."""
        found = self._cells.get(code.co_filename, {}).get((code.co_firstlineno, code.co_name))
        return found or [_from_bytecode(code)]

    def of_module(self, code: CodeType, module_globals: dict[str, Any]) -> list[Definition]:
        """For a function of a module in the workspace, whose globals count as its own state."""
        found = self._module_index(code.co_filename, module_globals).get((code.co_firstlineno, code.co_name))
        return found or [_confined(_from_bytecode(code), module_globals)]

    def _module_index(self, path: str, module_globals: dict[str, Any]) -> Index:
        try:
            status = os.stat(path)
            if self._modules.get(path, (None,))[0] != status.st_ctime_ns:
                with open(path, "rb") as file:
                    tree = ast.parse(file.read(_MAX_MODULE_BYTES))
                found = [each for node in scopes.Scope(tree.body).definitions for each in summarise(node)]
                for definition in (inner for each in found for inner in each.with_nested()):
                    _confined(definition, module_globals)
                self._modules[path] = status.st_ctime_ns, _index(found)
                _bound(self._modules)
        except (OSError, SyntaxError, ValueError, RecursionError):
            return {}
        return self._modules[path][1]


def _bound(files: dict[str, Any]) -> None:
    if len(files) > _MAX_FILES:
        del files[next(iter(files))]


def _index(definitions: Iterable[Definition]) -> Index:
    index: Index = {}
    for definition in (inner for each in definitions for inner in each.with_nested()):
        index.setdefault((definition.line, definition.name), []).append(definition)
    return index


def _confined(definition: Definition, module_globals: dict[str, Any]) -> Definition:
    changed = (definition.changes | definition.may_change) - definition.parameters
    definition.changes_own_state |= bool(definition.binds) or any(
        name in module_globals and not isinstance(module_globals[name], ModuleType) for name in changed
    )
    for mentions in (definition.unseeded_kept, definition.unseeded_shown):
        if any(unseeded.is_meant(each, module_globals) for each in mentions):
            mentions.add(unseeded.CERTAIN)
    definition.attributes |= definition.reads
    definition.reads, definition.binds, definition.reads_any_global = set(), set(), False
    definition.sql = {(text, False) for text, _ in definition.sql}
    for names in (definition.changes, definition.may_change, definition.passes, definition.returns):
        names &= definition.parameters
    return definition


def _from_bytecode(code: CodeType) -> Definition:
    """Without its source, a function that stores into anything or calls a method may change all that it can reach."""
    import dis

    definition = Definition(code.co_name)
    definition.positional = list(code.co_varnames[: code.co_argcount])
    definition.parameters = set(code.co_varnames)
    if code.co_name.startswith("__") and code.co_filename.startswith("<string"):
        definition.class_name = ""  # `dataclass` wrote this method, and it only sets or compares fields.
        return definition
    operations, pending = set(), [code]
    while pending:
        current = pending.pop()
        pending += [constant for constant in current.co_consts if isinstance(constant, CodeType)]
        definition.attributes.update(current.co_names)
        for instruction in dis.get_instructions(current):
            operations.add(instruction.opname)
            if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                definition.reads.add(instruction.argval)
            elif instruction.opname in ("STORE_GLOBAL", "DELETE_GLOBAL"):
                definition.binds.add(instruction.argval)
    definition.calls = set(definition.reads)
    mentions = ((owner, name) for owner in definition.reads for name in definition.attributes)
    definition.unseeded_kept = {each for each in mentions if unseeded.may_be_source(each[1])}
    definition.returns = definition.reads | definition.parameters
    definition.reads_any_global = not definition.reads.isdisjoint(scopes.INDIRECT)
    if not operations.isdisjoint(("STORE_SUBSCR", "STORE_ATTR", "STORE_DEREF", "STORE_SLICE")):
        definition.changes = set(definition.returns)
    if not operations.isdisjoint(("LOAD_METHOD", "LOAD_ATTR")):
        definition.may_change = set(definition.returns)
    definition.changes_own_state = bool(definition.changes or definition.may_change)
    return definition
