"""Tells whether a cell's code sets `result`, where the variable is left over from an earlier cell.

The earlier value stays in the namespace, but it is no answer to this cell.
"""

from __future__ import annotations

import ast

_NAME = "result"
_ADDING_METHODS = ("add", "append", "extend", "insert", "setdefault", "update")
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)


def is_surely_assigned(tree: ast.Module) -> bool:
    targets = (target for node in tree.body if isinstance(node, ast.Assign) for target in node.targets)
    return any(isinstance(target, ast.Name) and target.id == _NAME for target in targets)


def is_added_to(tree: ast.Module) -> bool:
    """Whether the cell has such as `result["total"] = 3` or `result.append(row)`, outside any function."""
    nodes: list[ast.AST] = [tree]
    for node in nodes:
        if isinstance(node, (ast.Subscript, ast.Attribute)):
            is_method = isinstance(node, ast.Attribute) and node.attr in _ADDING_METHODS
            if (is_method or isinstance(node.ctx, ast.Store)) and _root(node) == _NAME:
                return True
        nodes += (child for child in ast.iter_child_nodes(node) if not isinstance(child, _SCOPES))
    return False


def _root(node: ast.expr) -> str | None:
    while isinstance(node, (ast.Subscript, ast.Attribute)):
        node = node.value
    return node.id if isinstance(node, ast.Name) else None
