"""Finds the variables, tables and files that a string names. `*` stands for a piece of it that is not known."""

from __future__ import annotations

import ast
import re

from . import known_calls
from .values import EMPTY, MAX_STRINGS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

MAX_LENGTH = 20_000
NAMES_OF_TALLYBOX = ("tallybox", "tb")
UNKNOWN = frozenset("*")

# The patterns are compiled when first used, which most notebooks never do.
_WORD = r"(?<![\w.])[^\W\d]\w*"
_TABLE = r"""["']?(?:\w+\.)?(\w+)["']?"""
_TABLES_READ = rf"(?i)\b(?:from|join|pivot|unpivot|summarize|describe|using|copy)\s+(?={_TABLE})"
_FROM_CLAUSE = r"(?is)\bfrom\b(.*?)(?=\b(?:where|group|order|having|limit|select|union|qualify|window)\b|;|$)"
_TABLES_MADE = rf"(?i)\bcreate\s+(?:or\s+replace\s+)?(?:temp\w*\s+)?(?:table|view)\s+(?!if\s){_TABLE}"
_TABLES_DROPPED = rf"(?i)\bdrop\s+(?:table|view)\s+(?:if\s+exists\s+)?{_TABLE}"
_TABLES_CHANGED = rf"(?i)\b(?:insert\s+(?:or\s+\w+\s+)?into|update|delete\s+from|alter\s+table|not\s+exists)\s+{_TABLE}"
_COPY_TARGET = r"(?i)\bto\s+'([^']+)'"


def concatenated(pieces: Iterable[frozenset[str]]) -> frozenset[str]:
    """The texts that joining one choice from each piece can give. A piece without choices is unknown."""
    texts = {""}
    for piece in pieces:
        choices = piece if 0 < len(piece) * len(texts) <= MAX_STRINGS else UNKNOWN
        texts = {(text + choice)[:MAX_LENGTH] for text in texts for choice in choices}
    return frozenset(text for text in texts if text.strip("*"))


def spelled(node: ast.AST) -> str | None:
    """The text of a string constant or an f-string."""
    if isinstance(node, ast.JoinedStr):
        return "".join(spelled(piece) or "*" for piece in node.values)
    return node.value[:MAX_LENGTH] if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def with_fields_unknown(template: str) -> str:
    """What `template.format(…)` or `template % …` gives."""
    return re.sub(r"\{[^{}]*\}|%(\(\w+\))?[\d.]*[sdrf]", "*", template)


def words(text: str) -> set[str]:
    return set(re.findall(_WORD, text))


def marked_variables(text: str) -> set[str]:
    """The variables in an expression for `DataFrame.query`."""
    return set(re.findall(r"(?<!\w)@(\w+)", text)) if "@" in text else set()


def is_expression(text: str, call_name: str) -> bool:
    """Whether a library evaluates the text, looking among the variables for each name that is not a column."""
    if call_name in ("eval", "evaluate", "dmatrix", "model_matrix"):
        return True
    if call_name == "aes":
        return not text.isidentifier()
    # Prose has words side by side, and a formula has none outside its quotes.
    is_formula = "~" in text and not re.search(r"\w%? +\w", re.sub(r"'[^']*'|\"[^\"]*\"", "", text))
    return is_formula and call_name not in ("print", "query")


def tables_read(sql: str) -> set[str]:
    listed = (name for clause in re.findall(_FROM_CLAUSE, sql) for name in re.findall(rf",\s*{_TABLE}", clause))
    return {*re.findall(_TABLES_READ, sql), *listed}


def tables_made(sql: str) -> set[str]:
    """Those that keep nothing of what they held."""
    return {*re.findall(_TABLES_MADE, sql), *re.findall(_TABLES_DROPPED, sql)}


def tables_changed(sql: str) -> set[str]:
    return set(re.findall(_TABLES_CHANGED, sql))


def is_only_a_query(sql: str) -> bool:
    return bool(re.match(r"(?i)[\s(]*(select|from|with)\b", sql)) and not (tables_made(sql) or tables_changed(sql))


def sql_sees_variables(call: ast.Call) -> bool:
    """DuckDB and Polars take an unknown table for the variable of that name. `tallybox.sql` does not."""
    return known_calls.root_of(call.func) not in NAMES_OF_TALLYBOX


def copy_targets(sql: str) -> frozenset[str]:
    """The files that `COPY … TO` writes."""
    return frozenset(re.findall(_COPY_TARGET, sql)) if "'" in sql else EMPTY


def paths(text: str) -> set[str]:
    """What may be a path: the text itself, or a word or quotation in it, as in SQL or a shell command."""
    if "." not in text and "/" not in text:
        return set()
    pieces = {text}
    if " " in text or "'" in text or ":" in text:
        pieces.update(re.findall(r"'([^'\n]+)'", text), re.split(r"""[\s'"<>|;,()=]+|\w+:///?""", text))
    return {piece for piece in pieces if len(piece) < 1024 and re.search(r"\.[^\W\d]|\w/|/[\w*]", piece)}
