"""Which names one body of code binds and mentions, leaving aside the functions and classes inside it."""

from __future__ import annotations

import ast

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
# With one of these, code can reach a variable without naming it.
INDIRECT = frozenset(["globals", "eval", "exec", "__main__"])


def children(node: ast.AST) -> list[Any]:
    found = []
    for field in node._fields:
        value = getattr(node, field, None)
        if isinstance(value, list):
            found += [item for item in value if isinstance(item, ast.AST)]
        elif isinstance(value, ast.AST) and field != "ctx":
            found.append(value)
    return found


def evaluated_when_defined(node: Any) -> list[ast.expr]:
    """The decorators, bases and default arguments of a function or class."""
    if isinstance(node, ast.ClassDef):
        return [*node.decorator_list, *node.bases, *(keyword.value for keyword in node.keywords)]
    return [*getattr(node, "decorator_list", ()), *node.args.defaults, *filter(None, node.args.kw_defaults)]


def name_bound_by(node: Any) -> str | None:
    if isinstance(node, ast.Name):
        return None if isinstance(node.ctx, ast.Load) else node.id
    if isinstance(node, ast.alias):
        return node.asname or node.name.partition(".")[0]
    name = getattr(node, "name", None) or getattr(node, "rest", None)
    return name if isinstance(name, str) else None


class Scope:
    def __init__(self, body: Iterable[ast.AST]) -> None:
        self.last_bindings: dict[str, Any] = {}
        self.loads: set[str] = set()
        self.globals: set[str] = set()
        self.nonlocals: set[str] = set()
        self.texts: list[str] = []
        self.definitions: list[Any] = []
        pending: list[Any] = list(body)[::-1]
        while pending:
            pending += self._note(pending.pop())[::-1]

    def _note(self, node: Any) -> list[Any]:
        """Returns the nodes to go on with."""
        if isinstance(node, ast.Constant):
            if isinstance(node.value, str):
                self.texts.append(node.value)
            return []
        if name := name_bound_by(node):
            self.last_bindings[name] = node
        if isinstance(node, ast.Name):
            if not name:
                self.loads.add(node.id)
            return []
        if isinstance(node, (*FUNCTIONS, ast.ClassDef)):
            self.definitions.append(node)
            return evaluated_when_defined(node)
        if isinstance(node, ast.comprehension):
            return [node.iter, *node.ifs]
        if isinstance(node, ast.GeneratorExp):
            self.definitions.append(node)
        elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            self.loads.add(node.target.id)
        elif isinstance(node, ast.Global):
            self.globals.update(node.names)
        elif isinstance(node, ast.Nonlocal):
            self.nonlocals.update(node.names)
        return children(node)
