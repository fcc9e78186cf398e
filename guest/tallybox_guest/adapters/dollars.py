"""Tells dollar signs that mean money from those around a formula. matplotlib takes any two for a formula."""

from __future__ import annotations

import functools
import re

_SIGN = re.compile(r"(?<!\\)\$")
_TEX = re.compile(r"\\[^$]|[\^{]")
_AMOUNT = re.compile(r" ?[-+\u2212]?\.?\d")
_PROSE = re.compile(r"[^\W\d_]{2}[,:;.]? +[^\W\d_]{2}|(?<!\w)(?i:vs|to|and|or|per|in|for|of)(?!\w)")
_WORD = re.compile(r"[^\W\d_]{2}")
_LONG_WORD = re.compile(r"\b(?!(?:a?(?:sin|cos|tan)h?|log|exp|lim|min|max)\b)[^\W\d_]{3,}\b(?!\()")
_OPERATION = re.compile(r"[\w)] *[-+*/<>] *[\w(]")
_SEPARATOR_AT_AN_END = re.compile(r"^ *[/,;:&]|[/,;&] *$")


@functools.lru_cache(maxsize=1024)
def escape_money(text: str) -> str:
    """`text` with a backslash before each dollar sign that is no end of a formula."""
    pieces = _SIGN.split(text)
    if len(pieces) % 2 == 0:  # With an odd number of signs, matplotlib already sets the text as it is.
        return text
    escaped, at = pieces[0], 1
    while at < len(pieces):
        if at + 1 < len(pieces) and not _is_money(*pieces[at - 1 : at + 2]):
            escaped += f"${pieces[at]}${pieces[at + 1]}"
            at += 2
        else:
            escaped += rf"\${pieces[at]}"
            at += 1
    return escaped


def _is_money(before: str, between: str, after: str) -> bool:
    """Judges two signs by the text around them. When that is unclear, they are a formula."""
    if _TEX.search(between):
        return False
    if not between.strip() or "%" in between or "#" in between:  # "$$"; no formula can hold the other two.
        return True
    if _AMOUNT.match(between) and _AMOUNT.match(after) and (after[0] != " " or between[0] == " "):  # "$10 to $50"
        return True
    if re.match(r"[^(\[]*[)\]].*[(\[]", between) or between[-1] in "([":  # "Cost ($) and price ($)"
        return True
    if not between[0].isalnum() and between[0] != "_":
        for unit in (r"\d$", r"\d $", r"\d[kKM]$", r"\b[A-Z]{1,3}$"):  # "10$ to 50$", "US$/CA$"
            if re.search(unit, before) and re.search(unit, between):
                return True
    if "=" in between:
        return False
    is_spaced = between != between.strip()
    if _SEPARATOR_AT_AN_END.search(between) and (is_spaced or _LONG_WORD.search(between)):
        return True  # "Q1 $ / Q2 $", "$ in, $ out", "Sales$/Cost$"
    if is_spaced and _LONG_WORD.search(between) and not _OPERATION.search(between):  # "$ spent $ saved"
        return True
    if between[-1] == " " and between[0] != " " and _WORD.search(between):  # "$5 each, $x$", "$AAPL, $MSFT"
        return bool(_AMOUNT.match(between) or after[:1].isalnum() or _PROSE.search(between))
    has_loose_end = is_spaced or _AMOUNT.match(between)
    return bool(has_loose_end and _PROSE.search(between))  # "Sales in $ and costs in $"
