"""The hash that encoders feed, and the prices by which they decide how much of a value to feed it.

Each value is given an allowance, which it shares out among its parts. A unit is about a nanosecond's work.
"""

from __future__ import annotations

import re
from hashlib import sha1

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# A byte that is hashed costs one unit.
BYTES_SUMMED_PER_UNIT = 6
ITEM_COST = 70
OBJECT_COST = 3000
# Enough for a sample, however large the value.
GLANCE = 100_000
_SAMPLE_SIZE = 128
# The summary of a statsmodels model says when it was printed.
_SUMMARY_STAMPS = rb"(Date:\s+)\w{3}, \d\d \w{3} \d{4}|(Time:\s+)\d\d:\d\d:\d\d"


class Writer:
    """`encode` writes one value, given its allowance."""

    def __init__(self, encode: Callable[[Writer, Any, int], None]) -> None:
        self.is_partial = False
        # Inside a library's object, which may keep times and ids that are no part of its value.
        self.is_in_library = False
        # The addresses of the objects around the one that is being written.
        self.path: list[int] = []
        self._encode = encode
        self._hash = sha1(usedforsecurity=False)

    def value(self, value: Any, allowance: int) -> None:
        self._encode(self, value, allowance)

    def label(self, *facts: Any) -> None:
        """Only for numbers and strings, and tuples and lists of them."""
        self._hash.update(ascii(facts).encode())

    def raw(self, content: Any) -> None:
        self._hash.update(content)

    def text(self, content: bytes) -> None:
        if b"Dep. Variable:" in content:
            content, count = re.subn(_SUMMARY_STAMPS, rb"\1\2", content)
            self.is_partial |= count > 0
        self.label(len(content))
        self.raw(content)

    def sample(self, length: int, most: int = _SAMPLE_SIZE) -> list[int]:
        """Positions that are evenly spread from the first to the last. The digest becomes partial."""
        self.is_partial = True
        count = min(length, _SAMPLE_SIZE, max(most, 2))
        return [at * (length - 1) // max(count - 1, 1) for at in range(count)]

    def apart(self, value: Any, allowance: int) -> bytes:
        """The hash of one value by itself, for putting values in an order."""
        outer, self._hash = self._hash, sha1(usedforsecurity=False)
        try:
            self.value(value, allowance)
            return self._hash.digest()
        finally:
            self._hash = outer

    def digest(self) -> str:
        return "~" * self.is_partial + self._hash.hexdigest()[:16]
