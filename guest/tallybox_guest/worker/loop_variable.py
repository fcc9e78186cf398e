"""Tells an assignment to `result` from an incidental use of the name, as in `for result in results`.

Which of the two came last is known only at run time, so the code is made to report each as it happens.
"""

from __future__ import annotations

import ast
import builtins

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

_NAME = "result"
# The watcher is kept among the built-in names, so that the code's own `globals()` stay as they are.
_WATCHER = "__result_watcher__"
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class Watcher:
    def __init__(self, tree: ast.Module, namespace: dict[str, Any]) -> None:
        self._namespace = namespace
        # Each list is empty or holds one value.
        self._assigned: list[Any] = []
        self._incidental: list[Any] = []
        self.note_assignment()
        self.has_seen_assignment = False
        setattr(builtins, _WATCHER, self)
        _instrument(tree, is_global=True)
        ast.fix_missing_locations(tree)

    def note_assignment(self) -> None:
        self._assigned = [self._namespace[_NAME]] if _NAME in self._namespace else []
        self._incidental = []
        self.has_seen_assignment = True

    def note_value(self, value: Any) -> Any:
        self._assigned, self._incidental = [value], []
        self.has_seen_assignment = True
        return value

    def note_incidental_use(self) -> bool:
        self._incidental = [self._namespace.get(_NAME)]
        return True

    def restore(self) -> bool:
        """Undo an incidental use that came last. Returns whether that brought back an assigned value."""
        # Another value got there by a way that is not watched, such as `globals()`.
        if not self._incidental or self._namespace.get(_NAME, self) is not self._incidental[0]:
            return False
        del self._namespace[_NAME]
        if self._assigned:
            self._namespace[_NAME] = self._assigned[0]
        return bool(self._assigned)


def _instrument(node: Any, *, is_global: bool) -> None:
    """Add the reports below `node`. `is_global` says whether the name means the module's variable there."""
    if isinstance(node, _SCOPES):
        is_global = any(isinstance(own, ast.Global) and _NAME in own.names for own in _in_scope(node))
    elif isinstance(node, ast.Lambda):
        return
    for child in ast.iter_child_nodes(node):
        _instrument(child, is_global=is_global)
    if not is_global:
        return
    for field in ("body", "orelse", "finalbody"):
        if isinstance(block := getattr(node, field, None), list):
            block[:] = [step for statement in block for step in (statement, *_report_after(statement))]
    if isinstance(node, ast.NamedExpr) and _binds(node.target):
        node.value = _call("note_value", node, node.value)
    elif isinstance(node, (ast.For, ast.AsyncFor)) and _binds(node.target):
        node.body.insert(0, _statement("note_incidental_use", node))
    elif isinstance(node, (ast.With, ast.AsyncWith)):
        if any(item.optional_vars and _binds(item.optional_vars) for item in node.items):
            node.body.insert(0, _statement("note_incidental_use", node))
    elif isinstance(node, ast.match_case) and _binds(node.pattern):
        report = _call("note_incidental_use", node.pattern)
        node.guard = ast.copy_location(ast.BoolOp(ast.And(), [report, node.guard]), report) if node.guard else report


def _in_scope(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        yield child
        if not isinstance(child, _SCOPES):
            yield from _in_scope(child)


def _report_after(statement: ast.stmt) -> list[ast.stmt]:
    targets: list[Any] = []
    if isinstance(statement, (ast.Assign, ast.Delete)):
        targets = statement.targets
    elif isinstance(statement, (ast.AugAssign, ast.AnnAssign)) and statement.value:
        targets = [statement.target]
    elif isinstance(statement, _SCOPES) and statement.name == _NAME:
        return [_statement("note_incidental_use", statement)]
    return [_statement("note_assignment", statement)] if any(map(_binds, targets)) else []


def _binds(target: ast.AST) -> bool:
    return any(
        node.id == _NAME and not isinstance(node.ctx, ast.Load)
        if isinstance(node, ast.Name)
        else _NAME in (getattr(node, "name", None), getattr(node, "rest", None))
        for node in ast.walk(target)
    )


def _call(method: str, place: ast.AST, *arguments: ast.expr) -> ast.expr:
    function = ast.Attribute(ast.Name(_WATCHER, ast.Load()), method, ast.Load())
    return ast.copy_location(ast.Call(function, list(arguments), []), place)


def _statement(method: str, place: ast.AST) -> ast.stmt:
    return ast.copy_location(ast.Expr(_call(method, place)), place)
