"""Makes the template cheaper to fork.

A fork, and the exit that follows it, each visit every page of the heap, which is most of what a short job costs in a
reused sandbox. Huge pages are visited whole, and a write still copies only one small page. Needs Linux 6.1; anywhere
else this does nothing.
"""

from __future__ import annotations

from ..shared import libc
from . import kernel

_MADV_COLLAPSE = 25
_HUGE_PAGE_BYTES = 2 << 20


def collapse_heap() -> None:
    start = end = 0
    for words in map(bytes.split, kernel.read("self/smaps").splitlines()):
        if not words[0].endswith(b":"):
            is_heap = words[1] == b"rw-p" and words[5:] in ([], [b"[heap]"])
            start, end = (int(address, 16) for address in words[0].split(b"-")) if is_heap else (0, 0)
        # Collapsing fills the holes, so mappings that are mostly unused are left alone.
        elif words[0] == b"Rss:" and int(words[1]) * 1024 * 2 >= end - start >= _HUGE_PAGE_BYTES:
            libc.call("madvise", start, end - start, _MADV_COLLAPSE)
