"""Tells whether code reads a global variable before it has given that name a value of its own.

Statements are followed in the order in which they run. A function's body counts where the function is first named.
"""

from __future__ import annotations

import _ast
import re

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

READS, MAY_ASSIGN, ASSIGNS = "reads", "may assign", "assigns"
_FUNCTIONS = (_ast.FunctionDef, _ast.AsyncFunctionDef, _ast.Lambda)
_COMPREHENSIONS = (_ast.ListComp, _ast.SetComp, _ast.DictComp, _ast.GeneratorExp)
# The fields of other nodes are in the order in which they run.
_FIELDS_IN_ORDER: dict[type, tuple[str, ...]] = {
    _ast.Assign: ("value", "targets"),
    _ast.AnnAssign: ("value", "target"),
    _ast.NamedExpr: ("value", "target"),
    _ast.For: ("iter", "target", "body", "orelse"),
    _ast.AsyncFor: ("iter", "target", "body", "orelse"),
}


def uses(tree: _ast.Module, name: str, text: str) -> Iterator[str]:
    """What the code does with the global `name`, in order. Only an assignment at top level is sure to happen."""
    walk = _Walk(name, text)
    for statement in tree.body:
        targets = statement.targets if isinstance(statement, _ast.Assign) else ()
        is_sure = any(getattr(target, "id", None) == name for target in targets)
        for use in walk.uses(statement):
            yield ASSIGNS if is_sure and use == MAY_ASSIGN else use
    while walk.definitions:
        yield from walk.of_definition(next(iter(walk.definitions)))


class _Walk:
    def __init__(self, name: str, text: str) -> None:
        self._name = name
        # The functions and classes whose bodies have not been followed yet.
        self.definitions: dict[str, list[Any]] = {}
        # Strings that read a variable: DuckDB finds one by a table's name, pandas after an @, and `eval` anywhere.
        forms = [f"@{name}"] if "@" in text else []
        forms += [rf"(?i:from|join)\s+{name}"] if "duckdb" in text else []
        forms += [rf"\b{name}(?!\s*=[^=])"] if "eval(" in text or "exec(" in text else []
        self._in_string = re.compile(rf"(?:{'|'.join(forms)})\b").search if forms else None

    def uses(self, node: Any) -> Iterator[str]:
        name = self._name
        if isinstance(node, _ast.Name):
            if node.id == name:
                yield MAY_ASSIGN if isinstance(node.ctx, _ast.Store) else READS
            elif node.id in self.definitions:
                yield from self.of_definition(node.id)
        elif isinstance(node, _ast.Constant):
            if self._in_string and isinstance(node.value, str) and self._in_string(node.value):
                yield READS
        elif isinstance(node, (*_FUNCTIONS, _ast.ClassDef)):
            yield from self._define(node)
        elif isinstance(node, _COMPREHENSIONS):
            is_own = any(_assigns(generator.target, name) for generator in node.generators)
            yield from self.uses(node.generators[0].iter) if is_own else self._in_children(node)
        else:
            if (isinstance(node, _ast.AugAssign) and getattr(node.target, "id", None) == name) or _looks_up(node, name):
                yield READS
            elif _binds(node, name) or (isinstance(node, _ast.Try) and _has_fallback(node, name)):
                yield MAY_ASSIGN
            yield from self._in_children(node)

    def of_definition(self, defined_name: str) -> Iterator[str]:
        for definition in self.definitions.pop(defined_name):
            yield from self._in_body(definition)

    def _in_children(self, node: Any) -> Iterator[str]:
        for child in _children(node):
            yield from self.uses(child)

    def _define(self, node: Any) -> Iterator[str]:
        for part in (*getattr(node, "decorator_list", ()), *getattr(node, "bases", ()), getattr(node, "args", None)):
            if part is not None:
                yield from self.uses(part)
        if isinstance(node, (_ast.Lambda, _ast.ClassDef)) or node.decorator_list:
            yield from self._in_body(node)
        else:
            self.definitions.setdefault(node.name, []).append(node)
        if _binds(node, self._name):
            yield MAY_ASSIGN

    def _in_body(self, definition: Any) -> Iterator[str]:
        name = self._name
        if isinstance(definition, _ast.ClassDef):
            # A class's own names are no globals, and its methods run once the class is named.
            for statement in definition.body:
                if isinstance(statement, _FUNCTIONS):
                    self.definitions.setdefault(definition.name, []).append(statement)
                else:
                    yield from (use for use in self.uses(statement) if use == READS)
            return
        own = list(_in_scope(definition))
        is_global = any(isinstance(node, _ast.Global) and name in node.names for node in own)
        is_local = not is_global and any(_binds(node, name) or getattr(node, "arg", None) == name for node in own)
        if is_local:
            # Only the functions that this one names can reach the global.
            for node in own:
                if isinstance(node, _ast.Name) and node.id in self.definitions:
                    yield from self.of_definition(node.id)
            return
        for statement in definition.body if isinstance(definition.body, list) else [definition.body]:
            yield from self.uses(statement)


def _children(node: Any) -> Iterator[Any]:
    for field in _FIELDS_IN_ORDER.get(type(node), node._fields):
        value = getattr(node, field, None)
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, _ast.AST):
                yield child


def _in_scope(node: Any) -> Iterator[Any]:
    """The nodes below `node`, but not those inside other scopes, nor the keywords of calls."""
    for child in _children(node):
        if not isinstance(child, _ast.keyword):
            yield child
        if isinstance(child, _COMPREHENSIONS):
            yield from (part for part in _in_scope(child) if isinstance(getattr(part, "ctx", None), _ast.Load))
        elif not isinstance(child, (*_FUNCTIONS, _ast.ClassDef)):
            yield from _in_scope(child)


def _binds(node: Any, name: str) -> bool:
    if isinstance(node, _ast.Name):
        return node.id == name and not isinstance(node.ctx, _ast.Load)
    return (getattr(node, "asname", None) or getattr(node, "name", None)) == name


def _assigns(node: Any, name: str) -> bool:
    return any(_binds(part, name) for part in (node, *_in_scope(node)))


def _has_fallback(node: _ast.Try, name: str) -> bool:
    """Whether this is `try: df` with an `except` that makes the variable, as code for notebooks has."""
    return any(_assigns(handler, name) for handler in node.handlers)


def _looks_up(node: Any, name: str) -> bool:
    """Whether this is such as `globals()["df"]`."""
    if not (isinstance(node, _ast.Subscript) and isinstance(node.ctx, _ast.Load)):
        return False
    called = getattr(getattr(node.value, "func", None), "id", None)
    return called in ("globals", "locals", "vars") and getattr(node.slice, "value", None) == name
