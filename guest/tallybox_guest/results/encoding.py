"""Writes plain JSON data, as `values` makes it, in the one form that is hashed."""

from __future__ import annotations

import json

from ..job import paths

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


# Long lists are converted and measured this many items at a time.
CHUNK = 1024

to_text = json.JSONEncoder(ensure_ascii=False, allow_nan=False, check_circular=False, separators=(",", ":")).encode


def to_json(plain: Any) -> bytes:
    text = paths.virtual(to_text(plain))
    try:
        return text.encode()
    except UnicodeEncodeError:
        return well_formed(text).encode()


def well_formed(text: str) -> str:
    """`text` with surrogate pairs joined and lone surrogates replaced."""
    return text if text.isascii() else text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
