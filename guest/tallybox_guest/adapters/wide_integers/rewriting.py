"""Compiles the job's own code, and its own modules, so that their calls and arithmetic are watched."""

from __future__ import annotations

import ast
import builtins
from importlib.machinery import SourceFileLoader

from ...job import paths
from . import calls, values

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from types import CodeType
    from typing import Any

_CALLEE, _OPERAND, _DTYPE = "__tallybox_callee__", "__tallybox_operand__", "__tallybox_dtype__"
_CAN_OVERFLOW = (ast.Add, ast.Sub, ast.Mult, ast.Pow, ast.LShift, ast.MatMult)
# Indexing these makes a new array.
_ARRAY_MAKERS = ("r_", "c_", "mgrid")
# A job that has none of these words has no arrays, and is spared the cost.
_SIGNS = ("numpy", "pandas", "scipy", "sklearn", "statsmodels", "seaborn", "df", "tallybox")


def install() -> None:
    vars(builtins).update({_CALLEE: calls.callee, _OPERAND: values.operand, _DTYPE: values.dtype})
    usual: Any = SourceFileLoader.source_to_code

    def source_to_code(loader: SourceFileLoader, text: bytes, path: str, *more: Any, **options: Any) -> Any:
        return compile_module(text, path) if paths.is_own(path) else usual(loader, text, path, *more, **options)

    SourceFileLoader.source_to_code = source_to_code  # type: ignore[assignment, method-assign]


def may_have_arrays(text: str) -> bool:
    return any(sign in text for sign in _SIGNS)


def compile_module(text: str | bytes, filename: str) -> CodeType:
    return build(ast.parse(text, filename), lambda tree: compile(tree, filename, "exec", dont_inherit=True))


def build(tree: ast.Module, compile_tree: Callable[[ast.Module], CodeType]) -> CodeType:
    """The tree is afterwards as it was, since a notebook's lineage and the hints read it too."""
    changes = [change for node in _nodes(tree) for change in _changes_in(node)]
    before = [(node, field, getattr(node, field)) for node, field, _ in changes]
    try:
        for node, field, value in changes:
            setattr(node, field, value)
        return compile_tree(tree)
    finally:
        for node, field, value in before:
            setattr(node, field, value)


def _nodes(tree: ast.AST) -> Iterator[ast.AST]:
    """All but the patterns of a `match`, which can hold no call."""
    pending = [tree]
    while pending:
        yield (node := pending.pop())
        pending += (child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.pattern))


def _changes_in(node: ast.AST) -> Iterator[tuple[ast.AST, str, Any]]:
    if isinstance(node, ast.Attribute) and node.attr == "int_" and getattr(node.value, "id", None) in ("np", "numpy"):
        yield node, "attr", values.WIDE
    for field, old in ast.iter_fields(node):
        if isinstance(old, list):
            new = [_replacement(node, field, item) for item in old]
            if any(each is not item for each, item in zip(new, old, strict=True)):
                yield node, field, new
        elif (replacement := _replacement(node, field, old)) is not old:
            yield node, field, replacement


def _replacement(parent: ast.AST, field: str, child: Any) -> Any:
    if not isinstance(child, ast.expr) or isinstance(child, ast.Starred):
        return child
    if isinstance(parent, ast.Call) and field == "func":
        return child if getattr(child, "id", None) in vars(builtins) else _through(_CALLEE, child)
    if getattr(parent, "arg", None) == "dtype" and isinstance(parent, ast.keyword):
        return _through(_DTYPE, child)
    if isinstance(parent, ast.Compare) and _compares_types(parent) and _names_int(child):
        return _through(_DTYPE, child)
    is_operand = _can_overflow(parent) and not isinstance(child, ast.Constant)
    is_new_array = isinstance(child, ast.Subscript) and getattr(child.value, "attr", None) in _ARRAY_MAKERS
    return _through(_OPERAND, child) if is_operand or is_new_array or _can_overflow(child) else child


def _can_overflow(node: ast.AST) -> bool:
    return isinstance(node, ast.BinOp) and isinstance(node.op, _CAN_OVERFLOW)


def _compares_types(comparison: ast.Compare) -> bool:
    names = (getattr(node, "attr", None) or getattr(node, "id", None) for node in ast.walk(comparison))
    return any(name in ("dtype", "dtypes") for name in names)


def _names_int(node: ast.expr) -> bool:
    items = getattr(node, "elts", [node])
    return any("int" in (getattr(item, "id", None), getattr(item, "value", None)) for item in items)


def _through(helper: str, node: ast.expr) -> ast.expr:
    return ast.copy_location(ast.Call(ast.copy_location(ast.Name(helper, ast.Load()), node), [node], []), node)
