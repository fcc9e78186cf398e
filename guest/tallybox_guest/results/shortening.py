"""Shortens plain JSON data to a size limit and keeps its shape: long lists and strings go first, keys last.

This is the only place that fits a value to the limit. `values.Converter` merely stops reading far past it, and a table
keeps whole rows instead.
"""

from __future__ import annotations

from itertools import islice

from .encoding import to_json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

# Lists this short are likely records or pairs, and strings this short are labels: cutting them changes their meaning.
_SHORT_LIST = 16
_SHORT_TEXT = 64
# An object with more keys than this is a look-up table, and is cut before short lists are.
_LARGE_RECORD = 256
# What to cut, in order, and to what length at the least.
_STAGES = (((list, str), _SHORT_LIST), ((dict,), _LARGE_RECORD), ((list,), 1), ((dict,), 0))


def fit(plain: Any, content: bytes, limit: int) -> tuple[Any, bytes]:
    """`plain`, whose JSON is `content`, cut to at most `limit` bytes, and the JSON of that."""
    longest = None
    for kinds, floor in _STAGES:
        if len(content) <= limit:
            break
        longest = longest or _longest(plain)
        cap = max(longest[kind] for kind in kinds)
        margin = 0.98
        while len(content) > limit and cap > floor:
            cap = max(int(cap * margin * limit / len(content)), cap // 8, floor)
            margin *= margin  # Size is rarely proportional to the cap, so each miss cuts deeper.
            plain = _clip(plain, cap, kinds)
            content = to_json(plain)
            longest = None
    return (plain, content) if len(content) <= limit else (None, b"null")


def count_items(plain: Any) -> int:
    """The entries of every list and object, or the characters if `plain` is one string."""
    return len(plain) if isinstance(plain, str) else sum(map(len, _levels(plain))) - 1


def _levels(plain: Any) -> Iterator[list[Any]]:
    """`[plain]`, then all that it holds, then all that those hold. This is much faster than a call for each value."""
    level = [plain]
    while level:
        yield level
        parents, level = level, []
        for parent in parents:
            if type(parent) is list:
                level += parent
            elif type(parent) is dict:
                level += parent.values()


def _longest(plain: Any) -> dict[type, int]:
    """The greatest length of a list, of an object and of a string, anywhere in `plain`."""
    longest: dict[type, int] = {list: 0, dict: 0, str: 0}
    for level in _levels(plain):
        for value in level:
            if (kind := type(value)) in longest and len(value) > longest[kind]:
                longest[kind] = len(value)
    return longest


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
