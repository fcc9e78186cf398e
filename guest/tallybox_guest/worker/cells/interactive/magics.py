"""Turns IPython's `!` and `%` lines into calls to `shell_lines.Shell`. Any other magic stays a syntax error."""

from __future__ import annotations

import re

# The name of the cell's `Shell` among the built-ins.
SHELL = "__shell__"

_WHOLE_CELL = re.compile(r"\s*%%(bash|sh|writefile)\b[ \t]*(.*)\r?\n?")
_LINE = re.compile(r"(\s*)(?:([\w.]+)\s*=\s*)?(?:!|%(cd|env|pwd|ls|time)\b)\s*(.*)")


def whole_cell(text: str) -> str | None:
    if not (match := _WHOLE_CELL.match(text)):
        return None
    body = text[match.end() :]
    if match[1] == "writefile":
        return f"{SHELL}.writefile({match[2].strip()!r}, {body!r})"
    return f"{SHELL}.script({match[1]!r}, {body!r})"


def line(text: str) -> str | None:
    if not (match := _LINE.fullmatch(text)):
        return None
    indent, target, magic, rest = match.groups()
    start = f"{indent}{target} = " if target else indent
    if magic == "time":
        return start + rest
    if magic in (None, "ls"):
        command = f"ls {rest}" if magic else rest
        return f"{start}{SHELL}.{'lines' if target else 'run'}({command!r})"
    return f"{start}{SHELL}.{magic}({rest.strip()!r})"
