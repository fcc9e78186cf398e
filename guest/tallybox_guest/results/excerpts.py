"""The rows of one table that cited rows are compared with: all of them, or in a large table those that may match."""

from __future__ import annotations

import re
from collections.abc import Mapping
from itertools import islice

from ..sources import refusal
from .source_rows import Source, comparable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from ..sources.table import Table

    Row = Mapping[Any, Any]

# Rows that are indexed for comparison take several times the memory that they take in `data`.
_MEMORY_PER_CELL = 4 * refusal.MEMORY_PER_DICT_CELL
_DROPS_TIME_OF_DAY = r"normalize|floor|ceil|round|\.date\b|to_period|resample"


def most_rows(table: Table) -> int:
    return table.memory_bytes // _MEMORY_PER_CELL // max(len(table.reader().column_names()), 1)


class Excerpt:
    """`positions` gives the place in the table of each row of `source`. It is None if `source` has every row."""

    def __init__(self, table: Table, source: Source, positions: list[int] | None = None) -> None:
        self.table = table
        self.source = source
        self.is_whole = positions is None
        self.positions: Sequence[int] = range(len(source.rows)) if positions is None else positions
        self.columns: list[Any] = source.columns() if positions is None else table.reader().column_names()
        self._by_position = None if positions is None else {position: at for at, position in enumerate(positions)}

    @classmethod
    def whole(cls, table: Table) -> Excerpt:
        return cls(table, Source([row for _, row in table.reader().records({})]))

    @classmethod
    def around(cls, table: Table, items: Sequence[Any]) -> Excerpt:
        """The rows that have the rid of one of `items`, or its values if it has no rid."""
        columns = table.reader().column_names()
        rids = [rid for item in items if (rid := rid_of(item)) is not None]
        others = [item for item in items if isinstance(item, Mapping) and rid_of(item) is None]
        by_rid = {"rid": rids} if rids and "rid" in columns else {}
        by_values = {name: [row[name] for row in others] for name in columns if all(name in row for row in others)}
        rows: dict[int, Any] = {}
        for wanted in filter(None, (by_rid, by_values if others else {})):
            rows.update(islice(table.reader().records(wanted), most_rows(table) + 1))
        if len(rows) > most_rows(table):
            raise ValueError(
                f"cannot cite rows that match over {most_rows(table):,} rows of a large table. Cite fewer, whole rows"
            )
        positions = sorted(rows)
        return cls(table, Source([rows[position] for position in positions]), positions)

    def at_label(self, label: Any) -> int | None:
        """Which row of `source` has `label` as its position in the table."""
        if type(label) is not int:
            return None
        return label if self._by_position is None else self._by_position.get(label)

    def agrees(self, row: Row, at: int) -> bool:
        return all(self.source.agrees(row, comparison, at) for comparison in self.source.comparisons(row))

    def with_values(self, row: Row, code: str) -> list[int]:
        comparisons = self.source.comparisons(row)
        found = self.source.matching(row, comparisons) if comparisons else []
        if len(found) > 1 and any(form == "day" for _, form in comparisons) and not re.search(_DROPS_TIME_OF_DAY, code):
            # Midnight matches every time of its day, but here nothing has cut a time short.
            for name in (name for name, form in comparisons if form == "day"):
                clocks = self.source.cells(name, "clock")
                found = [at for at in found if not any(clocks[at][3:])] or found
        return found


def rid_of(item: Any) -> Any:
    rid = item.get("rid") if isinstance(item, Mapping) else item
    return None if comparable(rid) is None else rid
