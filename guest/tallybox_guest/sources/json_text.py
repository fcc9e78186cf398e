"""Parses rows that arrived as JSON: exactly, and if need be a part at a time."""

from __future__ import annotations

import gc
import json
import re
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

_BATCH_BYTES = 1 << 20
# The decoders are bound at import, because a job may patch the json module.
_decode = json.JSONDecoder().decode
_decode_keeping_digits = json.JSONDecoder(parse_float=str).decode

# A notebook's interpreter turns this off, since what is frozen is never freed.
freezes_what_it_keeps = True


def parse(content: bytes, *, keep_digits: bool = False) -> Any:
    """Integers may have any length. With `keep_digits`, other numbers become the strings that spell them."""
    set_digit_limit = getattr(sys, "set_int_max_str_digits", None)  # Python has no such limit before 3.10.7.
    digit_limit = sys.get_int_max_str_digits() if set_digit_limit else 0
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        if set_digit_limit:
            set_digit_limit(0)
        return (_decode_keeping_digits if keep_digits else _decode)(content.decode())
    finally:
        if set_digit_limit:
            set_digit_limit(digit_limit)
        if was_collecting:
            gc.enable()


def parse_to_keep(content: bytes) -> Any:
    """For use before the code runs: the collector will never walk the result, nor anything else that exists by now."""
    if not freezes_what_it_keeps:
        return parse(content)
    gc.disable()
    try:
        return parse(content)
    finally:
        gc.freeze()
        gc.enable()


def batches(content: bytes, *, keep_digits: bool = False) -> Iterator[list[Any]]:
    """The items of a JSON list, about a megabyte at a time.

    The text is cut where a row seems to start. A cut inside a row leaves a string or a bracket open, so that batch
    does not parse, and a longer one is tried.
    """
    first_key = re.match(rb'\s*\[\s*\{\s*("(?:[^"\\]|\\.)*")', content)
    boundary = re.compile(rb"\}\s*(,)\s*\{\s*" + (re.escape(first_key[1]) if first_key else b""))
    start, length = content.index(b"[") + 1, _BATCH_BYTES
    while cut := boundary.search(content, start + length):
        try:
            batch = parse(b"[%b]" % content[start : cut.start(1)], keep_digits=keep_digits)
        except ValueError:
            length += length // 16
            continue
        yield batch
        start, length = cut.end(1), _BATCH_BYTES
    yield parse(b"[" + content[start:], keep_digits=keep_digits)
