"""Keeps code that says `/workspace` or `/mnt/data` working where the workspace is another folder.

Paths in the code's string constants are pointed at the real folder, and printed text is translated back, so the
output is the same as in a container.
"""

from __future__ import annotations

import functools
import os
import re
import sys

from ..job import paths

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ast
    from collections.abc import Callable
    from typing import Any

    from ..job.inputs import Inputs

# Matches /mnt/data written whole, or in pieces as in `Path("/mnt") / "data"`.
_NAMES_DATA_FOLDER = rf"{paths.MOUNTS}[/'\"), +]+data\b"
# Only the /mnt of each path is matched. That folder alone is the start of a path that is joined from pieces.
_MOUNTS = rf"^(\w+:/{{0,3}})?{paths.MOUNTS}(?=/?$|/data(/|$))|(?<=[\s'\"=>]){paths.MOUNTS}(?=/data([/\s'\";]|$))"


def rewrite_constants(tree: ast.Module, real: str, written: str = paths.WORKSPACE) -> None:
    path = re.compile(rf"^(\w+:/{{0,3}})?{written}(?=/|$)|(?<=[\s'\"=]){written}(?=[/\s'\"]|$)")
    _rewrite(tree, path, real, lambda _: False)


def rewrite_command(command: str, real: str, written: str = paths.WORKSPACE) -> str:
    return re.sub(rf"(?<![\w./-]){written}(?![\w.-])", lambda _: real, command)


def stand_in_for_data_folder(tree: ast.Module, code: str, inputs: Inputs) -> None:
    """Make a link like /mnt/data among the temporary files, and point the code at it."""
    if not re.search(_NAMES_DATA_FOLDER, code):
        return
    mounts = f"{inputs.tmp}/.mnt"
    os.makedirs(mounts, exist_ok=True)
    if not os.path.islink(f"{mounts}/data"):
        os.symlink(inputs.workspace, f"{mounts}/data")
    paths.add_scratch(mounts, paths.MOUNTS)
    if inputs.workspace == paths.WORKSPACE:  # Otherwise the runner has already done so.
        translate_output()
    # Rows about disks and files hold such paths too, and a constant that is compared with them must stay as it is.
    _rewrite(tree, re.compile(_MOUNTS), mounts, functools.cache(lambda text: _is_in_rows(text, inputs)))


def _is_in_rows(text: str, inputs: Inputs) -> bool:
    from importlib.util import find_spec

    has_arrow = find_spec("pyarrow") is not None
    tables = [table for table in inputs.tables.all() if table.text is not None or (table.content and has_arrow)]
    return any(text in repr(table.fields()) or table.reader().holds_text(text) for table in tables)


def _rewrite(tree: ast.Module, path: re.Pattern[str], real: str, is_data: Callable[[str], bool]) -> None:
    import ast

    # In f"{root}/workspace", the constant continues another path.
    continuations = {id(part) for node in ast.walk(tree) if isinstance(node, ast.JoinedStr) for part in node.values[1:]}
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            start = "." if id(node) in continuations else ""
            rewritten = path.sub(lambda match: (match[1] or "") + real, start + node.value)[len(start) :]
            if rewritten != node.value and not is_data(node.value):
                node.value = rewritten


def translate_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        if getattr(stream.write, "__module__", None) != __name__:
            _translate(stream)


def _translate(stream: Any) -> None:
    original = stream.write

    def write(text: str) -> int:
        original(paths.virtual(text) if isinstance(text, str) else text)
        return len(text)

    stream.write = write
