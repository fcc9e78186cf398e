"""Tells whether rows that are being cited may be totals, means or counts that only look like source rows.

An aggregate keeps no trace of how it was made, so this recomputes the usual ones over the likely groups.
"""

from __future__ import annotations

import itertools
import math
import statistics

from .source_rows import is_number, plain

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

    from .source_rows import Comparison, Source

    Row = Mapping[Any, Any]

_MOST_DECIMALS = 4


def is_rounded(value: Any, exact: Any) -> bool:
    """Whether `value` is `exact`, give or take rounding."""
    if not (is_number(value) and is_number(exact)) or max(abs(value), abs(exact)) > 2**53:
        return bool(value == exact)
    close = math.isclose(value, exact, rel_tol=1e-7)
    return close or any(value == round(exact, decimals) for decimals in range(_MOST_DECIMALS + 1))


class Aggregates:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._statistics: dict[tuple[Any, ...], tuple[list[Any], list[Any]]] = {}

    def explain_column(self, rows: Sequence[Row], name: Any, keys: tuple[Comparison, ...]) -> bool:
        """Whether, for some grouping by `keys`, column `name` of every row is an aggregate of the row's group."""
        return any(
            all(
                self._kind(row, name, grouping) in ("computed", "picked") and self._has_rid_of_group(row, grouping)
                for row in rows
            )
            for grouping in _groupings(rows[0], keys)
            if not grouping or self._has_one_row_a_group(rows, grouping)
        )

    def explain_added(
        self, rows: Sequence[Row], positions: Sequence[int], added: Sequence[Any], keys: tuple[Comparison, ...]
    ) -> bool:
        """Whether, for some grouping by `keys`, one of the `added` columns aggregates a column of the source."""
        own_rows = [self._source.rows[at] for at in positions]
        for grouping in _groupings(rows[0], keys):
            if not self._has_one_row_a_group(rows, grouping) or self._source.tells_apart(grouping):
                continue
            if not all(self._has_rid_of_group(row, grouping) for row in rows):
                continue
            columns = [column for column in self._source.columns() if column not in dict(grouping)]
            for name, column in itertools.product(added, columns):
                values = [plain(row.get(name)) for row in rows]
                is_renamed = all(
                    is_rounded(value, own.get(column)) for value, own in zip(values, own_rows, strict=True)
                )
                kinds = (self._kind(row, name, grouping, column) for row in rows)
                if not (is_renamed or isinstance(values[0], bool)) and all(kinds):
                    return True
        return False

    def explain_rows(self, rows: Sequence[Row], comparisons: tuple[Comparison, ...], *, with_extremes: bool) -> bool:
        """Whether grouping by some of these columns and aggregating the rest gives exactly such rows.

        Minima and maxima alone count only `with_extremes`, since the rows that hold them are often cited on purpose.
        """
        for grouping in _groupings(rows[0], comparisons):
            names = [name for name, form in comparisons if (name, form) not in grouping]
            are_numbers = all(is_number(plain(rows[0][name])) for name in names)
            if not (names and are_numbers and self._has_one_row_a_group(rows, grouping)):
                continue
            if self._source.tells_apart(grouping):
                continue
            kinds = set()
            for kind in (self._kind(row, name, grouping) for row in rows for name in names):
                kinds.add(kind)
                if kind is None:
                    break
            if None not in kinds and ("computed" in kinds or (with_extremes and "picked" in kinds)):
                return True
        return False

    def counts_rows(self, rows: Sequence[Row], name: Any, keys: tuple[Comparison, ...]) -> bool:
        """Whether column `name` is the size of each row's group, and some group has several rows."""
        sizes = [len(self._source.matching(row, keys)) for row in rows]
        return max(sizes) > 1 and all(plain(row[name]) == size for row, size in zip(rows, sizes, strict=True))

    def _has_rid_of_group(self, row: Row, grouping: tuple[Comparison, ...]) -> bool:
        """Whether the row's rid is the first, the last or an aggregate of those of its group."""
        group, rids = self._source.matching(row, grouping), self._source.rids
        computed, picked = self._of_group("rid", grouping, group)
        return plain(row["rid"]) in (rids[group[0]], rids[group[-1]], *computed, *picked)

    def _of_group(self, name: Any, grouping: tuple[Comparison, ...], group: list[int]) -> tuple[list[Any], list[Any]]:
        if (key := (grouping, group[0], name)) not in self._statistics:
            self._statistics[key] = _statistics([self._source.rows[at].get(name) for at in group])
        return self._statistics[key]

    def _has_one_row_a_group(self, rows: Sequence[Row], grouping: tuple[Comparison, ...]) -> bool:
        seen = set()
        for row in rows:
            group = self._source.matching(row, grouping)
            if not group or group[0] in seen:
                return False
            seen.add(group[0])
        return True

    def _kind(self, row: Row, name: Any, grouping: tuple[Comparison, ...], column: Any = None) -> str | None:
        """How the row's value can come from its group: "computed", "picked" from it, as its "only" row, or None.

        The group's values are those in `column`, if that has another name than the row's.
        """
        group, value = self._source.matching(row, grouping), plain(row.get(name))
        if not group or not isinstance(value, (str, int, float)):
            return None
        computed, picked = self._of_group(name if column is None else column, grouping, group)
        if len(group) == 1:
            return "only" if value in picked else "computed" if value == 1 else None
        if value in picked:
            return "picked"
        return "computed" if any(is_rounded(value, statistic) for statistic in computed) else None


def _groupings(row: Row, keys: tuple[Comparison, ...]) -> list[tuple[Comparison, ...]]:
    """No column, each column, all the columns, and those that are no numbers."""
    labels = tuple(key for key in keys if not is_number(plain(row.get(key[0]))))
    return list(dict.fromkeys([(), *((key,) for key in keys), labels, keys]))


def _statistics(cells: list[Any]) -> tuple[list[Any], list[Any]]:
    """What the usual aggregates compute from `cells`, and which cells they pick."""
    numbers = [cell for cell in cells if is_number(cell) and abs(cell) < 1e150]
    present = numbers or [cell for cell in cells if isinstance(cell, str)]
    computed: list[Any] = [len(cells), len(present), len(set(present))]
    if len(numbers) > 1:
        total = math.fsum(numbers)
        mean = total / len(numbers)
        variance = math.fsum((number - mean) ** 2 for number in numbers) / (len(numbers) - 1)
        computed += [total, mean, statistics.median(numbers), variance, math.sqrt(variance)]
    return computed, [min(present), max(present)] if present else []
