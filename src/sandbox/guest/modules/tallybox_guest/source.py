"""Turns submitted text into a code object. Line numbers always refer to the text as it was submitted."""

from __future__ import annotations

import _ast  # The node classes without the cost of importing `ast`.
import sys

from .import_hooks import after_import
from .paths import CODE_FILE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType
    from typing import Any

FINAL_VALUE = "__final_value__"
_MARKUP = ("HTML", "Latex", "Markdown")

_remembered: dict[str, tuple[int, None, list[str], str]] = {}


def parse(text: str) -> _ast.Module:
    flags = _ast.PyCF_ONLY_AST | _ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    tree: _ast.Module = compile(text, CODE_FILE, "exec", flags, dont_inherit=True)
    return tree


def build(tree: _ast.Module) -> CodeType:
    """Compile `tree` so that the value of a final expression is left in the variable `FINAL_VALUE`."""
    last = tree.body[-1] if tree.body else None
    if isinstance(last, _ast.Expr):
        place: Any = {name: getattr(last, name) for name in last._attributes}
        tree.body[-1] = _ast.Assign([_ast.Name(FINAL_VALUE, _ast.Store(), **place)], last.value, **place)
    code: CodeType = compile(tree, CODE_FILE, "exec", _ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    return code


def drop_display_import(tree: _ast.Module) -> None:
    """Importing from `IPython.display` is a habit from notebooks. The job has its own `display`, and markup is text."""
    for index, statement in enumerate(tree.body):
        if isinstance(statement, _ast.ImportFrom) and statement.module == "IPython.display":
            names = [alias for alias in statement.names if (alias.name, alias.asname) != ("display", None)]
            if all(alias.name in _MARKUP for alias in names):
                for alias in names:
                    alias.name, alias.asname = "str", alias.asname or alias.name
                statement.module, statement.names = "builtins", names
                if not names:
                    place: Any = {name: getattr(statement, name) for name in statement._attributes}
                    tree.body[index] = _ast.Pass(**place)


def split_lines(text: str) -> list[str]:
    """Split as the compiler does; `str.splitlines` also breaks at form feeds and Unicode separators."""
    return text.replace("\r\n", "\n").replace("\r", "\n").split("\n")


def remember(text: str, *filenames: str) -> None:
    """Let tracebacks, warnings and `inspect` find source that is in no file."""
    lines = [line + "\n" for line in split_lines(text)]
    first = not _remembered
    for filename in filenames:
        _remembered[filename] = (len(text), None, lines, filename)
    if first or "linecache" in sys.modules:
        after_import("linecache", lambda linecache: linecache.cache.update(_remembered))


def forget() -> None:
    """Undo `remember`."""
    while _remembered:
        filename, _ = _remembered.popitem()
        if "linecache" in sys.modules:
            sys.modules["linecache"].cache.pop(filename, None)
