"""Shortens plain JSON data to a size limit and keeps its shape: long lists and strings go first, keys last."""

from __future__ import annotations

from itertools import islice

from .encoding import to_json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Lists this short are likely records or pairs, and strings this short are labels: cutting them changes their meaning.
_SHORT_LIST = 16
_SHORT_TEXT = 64
# An object with more keys than this is a look-up table, and gives way before short lists do.
_LARGE_RECORD = 256
# What to cut, in order, and to what length at the least.
_STAGES = (((list, str), _SHORT_LIST), ((dict,), _LARGE_RECORD), ((list,), 1), ((dict,), 0))


def fit(plain: Any, content: bytes, limit: int) -> tuple[Any, bytes]:
    """`plain`, whose JSON is `content`, cut to at most `limit` bytes, and the JSON of that."""
    for kinds, floor in _STAGES:
        if len(content) <= limit:
            break
        cap, caution = _longest(plain, kinds), 0.98
        while len(content) > limit and cap > floor:
            cap = max(int(cap * caution * limit / len(content)), cap // 8, floor)
            caution *= caution  # Size is rarely proportional to the cap, so each miss cuts deeper.
            plain = _clip(plain, cap, kinds)
            content = to_json(plain)
    return (plain, content) if len(content) <= limit else (None, b"null")


def count_items(plain: Any) -> int:
    """The entries of every list and object, or the characters of a lone string."""
    return len(plain) if isinstance(plain, str) else _entries(plain)


def _children(plain: Any) -> Any:
    return plain.values() if type(plain) is dict else plain if type(plain) is list else ()


def _entries(plain: Any) -> int:
    children = _children(plain)
    return len(children) + sum(_entries(child) for child in children if type(child) in (list, dict))


def _longest(plain: Any, kinds: tuple[type, ...]) -> int:
    nested = (_longest(child, kinds) for child in _children(plain) if type(child) in (list, dict, str))
    return max(len(plain) if type(plain) in kinds else 0, max(nested, default=0))


def _clip(plain: Any, cap: int, kinds: tuple[type, ...]) -> Any:
    kind = type(plain)
    length = cap if kind in kinds else None
    if kind is str:
        return plain[: length and max(length, _SHORT_TEXT)]
    if kind is list:
        return [_clip(item, cap, kinds) for item in plain[:length]]
    if kind is dict:
        return {key: _clip(item, cap, kinds) for key, item in islice(plain.items(), length)}
    return plain
