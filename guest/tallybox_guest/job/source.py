"""Turns submitted text into a code object. Line numbers always refer to the text as it was submitted."""

from __future__ import annotations

import _ast  # The node classes without the cost of importing `ast`.
import sys

from . import paths
from .import_hooks import after_import

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType
    from typing import Any

FINAL_VALUE = "__final_value__"
_BLOCKS = ("body", "orelse", "finalbody", "handlers")

_remembered: dict[str, tuple[int, None, list[str], str]] = {}


def parse(text: str) -> _ast.Module:
    flags = _ast.PyCF_ONLY_AST | _ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    tree: _ast.Module = compile(text, paths.code_file, "exec", flags, dont_inherit=True)
    return tree


def keep_final_value(tree: _ast.Module) -> _ast.expr | None:
    """Make a final expression leave its value in the variable `FINAL_VALUE`, and return that expression."""
    last = tree.body[-1] if tree.body else None
    if not isinstance(last, _ast.Expr):
        return None
    place: Any = {name: getattr(last, name) for name in last._attributes}
    tree.body[-1] = _ast.Assign([_ast.Name(FINAL_VALUE, _ast.Store(), **place)], last.value, **place)
    return last.value


def build(tree: _ast.Module) -> CodeType:
    code: CodeType = compile(tree, paths.code_file, "exec", _ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    return code


def may_bind_incidentally(block: list[Any], name: str) -> bool:
    """Whether a loop, `with`, `case` or definition may bind `name`. Only statements are visited, which is quick."""
    for node in block:
        targets = [item.optional_vars for item in getattr(node, "items", ())]
        if isinstance(node, (_ast.For, _ast.AsyncFor)):
            targets.append(node.target)
        for target in targets:  # The list grows by the parts of each tuple.
            if getattr(target, "id", None) == name:
                return True
            targets += [target.value] if isinstance(target, _ast.Starred) else getattr(target, "elts", ())
        if isinstance(node, _ast.Match) or getattr(node, "name", None) == name:
            return True
        if hasattr(node, "body") and any(may_bind_incidentally(getattr(node, field, []), name) for field in _BLOCKS):
            return True
    return False


def split_lines(text: str) -> list[str]:
    """Split as the compiler does; `str.splitlines` also breaks at form feeds and Unicode separators."""
    return text.replace("\r\n", "\n").replace("\r", "\n").split("\n")


def remember(text: str, *filenames: str) -> None:
    """Let tracebacks, warnings and `inspect` find source that is in no file."""
    lines = [line + "\n" for line in split_lines(text)]
    first = not _remembered
    for filename in filenames:
        _remembered[filename] = (len(text), None, lines, filename)
    if linecache := sys.modules.get("linecache"):
        linecache.cache.update((filename, _remembered[filename]) for filename in filenames)
    elif first:
        after_import("linecache", lambda linecache: linecache.cache.update(_remembered))


def text_of(filename: str) -> str:
    return "".join(_remembered[filename][2])


def forget() -> None:
    """Undo `remember`."""
    while _remembered:
        filename, _ = _remembered.popitem()
        if "linecache" in sys.modules:
            sys.modules["linecache"].cache.pop(filename, None)
