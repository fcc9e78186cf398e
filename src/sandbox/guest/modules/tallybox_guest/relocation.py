"""Keeps code that says `/workspace` working where the workspace is another folder.

Paths in the code's string constants are pointed at the real folder, and printed text is translated back, so the
output is the same as in a container.
"""

from __future__ import annotations

import re
import sys

from . import paths

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ast
    from typing import Any

_PATH = re.compile(rf"^(\w+:/{{0,3}})?{paths.WORKSPACE}(?=/|$)|(?<=[\s'\"=]){paths.WORKSPACE}(?=[/\s'\"]|$)")


def rewrite_constants(tree: ast.Module, workspace: str) -> None:
    import ast

    # In f"{root}/workspace", the constant continues another path.
    continuations = {id(part) for node in ast.walk(tree) if isinstance(node, ast.JoinedStr) for part in node.values[1:]}
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            start = "." if id(node) in continuations else ""
            node.value = _PATH.sub(lambda match: (match[1] or "") + workspace, start + node.value)[len(start) :]


def translate_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        _translate(stream)


def _translate(stream: Any) -> None:
    original = stream.write

    def write(text: str) -> int:
        original(paths.virtual(text) if isinstance(text, str) else text)
        return len(text)

    stream.write = write
