"""Makes a table's column names unique, as a join's often are not."""

from __future__ import annotations


def unique(names: list[str]) -> list[str]:
    """A name that came before gets its position appended, counting from 1, as the host lists it."""
    own, taken = set(names), dict[str, None]()
    for position, name in enumerate(names, 1):
        if name in taken:
            while name in taken or name in own:
                name += f"_{position}"
        taken[name] = None
    return list(taken)


def for_sql(names: list[str]) -> list[str]:
    """SQL ignores case, so it would read `n` for `N`. Both of such a pair are renamed, and a query must choose."""
    counts: dict[bytes, int] = {}
    for name in names:
        counts[_folded(name)] = counts.get(_folded(name), 0) + 1
    renamed = []
    for position, name in enumerate(names, 1):
        if not name or counts[_folded(name)] > 1:
            while not name or _folded(name) in counts:
                name += f"_{position}"
            counts[_folded(name)] = 1
        renamed.append(name)
    return renamed


def _folded(name: str) -> bytes:
    return name.encode(errors="replace").lower()  # DuckDB folds only ASCII, as bytes do.
