"""Recognises code that was escaped once too often on its way here: for JSON, or for HTML.

The code is never unescaped and run, since there is no telling which escapes inside its strings were meant.
"""

from __future__ import annotations

import ast
import contextlib
import html
import io
import re
import textwrap
import tokenize
import warnings

from ..job import source

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..job.inputs import Inputs

_ENTITY = re.compile(r"&(lt|gt|amp|quot|apos|nbsp|#\d+|#[xX][0-9a-fA-F]+);")
_UNESCAPED = {"n": "\n", "r": "", "t": "\t", '"': '"', "'": "'", "\\": "\\"}
_REAL_BREAKS = "Send the code again with real line breaks and plain quotes."
_PLAIN_CHARACTERS = "Write the characters themselves, such as < > & and quotes, and send the code again."


def syntax_hint(error: SyntaxError, lines: list[str]) -> str | None:
    text = "\n".join(lines)
    line = lines[error.lineno - 1] if error.lineno and error.lineno <= len(lines) else ""
    if re.search(r"""\\[nrt"']""", line) and ("line continuation" in error.msg or _parse(_unescape(text))):
        return (
            f'The code is escaped twice: it has a backslash and n for a line break, or \\" for a quote. {_REAL_BREAKS}'
        )
    # An entity inside a string cannot be the cause.
    if entity := _ENTITY.search(re.sub(r"""(["']).*?\1""", "", line)):
        return _about_entity(entity[0])
    entity = _ENTITY.search(text)
    return _about_entity(entity[0]) if entity and _parse(html.unescape(text)) else None


def failure_hint(error: BaseException, message: str, line: str) -> str | None:
    """A hint for an entity that fails only at run time: in `a &lt; b`, in a column's name or in a `query`."""
    for entity in _ENTITY.finditer(line):
        is_named = f"name '{entity[1]}' is not defined" in message
        if is_named or isinstance(error, SyntaxError) or (isinstance(error, KeyError) and entity[0] in message):
            return _about_entity(entity[0])
        if "query(" in line and type(error).__name__ == "ValueError":
            return _about_entity(entity[0])
    return None


def comment_warning(text: str, tree: ast.Module) -> str | None:
    """A warning about a comment that runs on over escaped line breaks, and so hides the code after them."""
    is_one_line = "\n" not in text.strip()
    with contextlib.suppress(tokenize.TokenError, SyntaxError):
        for token in tokenize.generate_tokens(io.StringIO(text).readline):
            hidden = _unescape(token.string).partition("\n")[2] if token.type == tokenize.COMMENT else ""
            pieces = [hidden, *hidden.split("\n")] if is_one_line or not tree.body else [hidden]
            if hidden.strip() and ((is_one_line and not tree.body) or any(map(_is_code, pieces))):
                what = f"The rest of line {token.start[0]} did not run" if tree.body else "None of the code ran"
                return (
                    f"{what}: its line breaks are escaped (a backslash and n), so all that follows the # is one "
                    f"comment. {_REAL_BREAKS}"
                )
    return None


def entity_warning(tree: ast.Module, inputs: Inputs) -> str | None:
    """A warning about a text such as "R&amp;D" that the rows hold only unescaped, so that no filter matches it."""
    texts = (node for node in ast.walk(tree) if isinstance(node, ast.Constant) and isinstance(node.value, str))
    escaped = [(str(node.value), node.lineno) for node in texts if _ENTITY.search(str(node.value))]
    escaped = [(text, line) for text, line in escaped if not _ENTITY.fullmatch(text)]
    if not escaped:
        return None
    rows = (row for rows in inputs.given_rows() for row in rows if isinstance(row, dict))
    cells = {cell for row in rows for cell in row.values() if isinstance(cell, str)}
    framed = (table for table in inputs.tables.all() if table.was_given_as_frame and table.given_rows is None)
    readers = [table.reader() for table in framed]
    for text, line in escaped:
        plain = html.unescape(text)
        is_only_unescaped = any(reader.holds_text(plain) and not reader.holds_text(text) for reader in readers)
        if text not in cells and (plain in cells or is_only_unescaped):
            return f"A text on line {line} holds an HTML entity, so it equals no value in the rows. {_PLAIN_CHARACTERS}"
    return None


def _about_entity(entity: str) -> str:
    return f"The code holds HTML entities, such as {entity} for {html.unescape(entity)!r}. {_PLAIN_CHARACTERS}"


def _unescape(text: str) -> str:
    return re.sub(r"\\(.)", lambda match: _UNESCAPED.get(match[1], match[0]), text)


def _is_code(text: str) -> bool:
    """Prose may parse too, but it calls, assigns and imports nothing."""
    tree = _parse(textwrap.dedent(text))
    actions = (ast.Call, ast.Assign, ast.AugAssign, ast.Import, ast.ImportFrom, ast.Return)
    return tree is not None and any(isinstance(node, actions) for node in ast.walk(tree))


def _parse(text: str) -> ast.Module | None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return source.parse(text)
        except (SyntaxError, ValueError, RecursionError):
            return None
