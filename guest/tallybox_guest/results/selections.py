"""Tells whether rows that are being cited came from SQL, and whether the query selected them or computed them."""

from __future__ import annotations

from ..sources import json_cells
from .source_rows import comparable, plain

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

    from ..sources.query_log import Query, QueryLog

    Row = Mapping[Any, Any]

# The types of a DataFrame's cells that `data` spells in another way, apart from dates.
_RESPELLED = ("Decimal", "Timedelta", "timedelta", "time", "bytes", "float", "list", "dict")


def as_cell(value: Any) -> Any:
    """A value of a DataFrame as `data` has it. Dates stay dates, since many texts can spell the same one."""
    if type(value) in (str, int):
        return value
    value = plain(value)
    kind = type(value).__name__
    return None if kind == "NaTType" else json_cells.of_value(value) if kind in _RESPELLED else value


class Selections:
    """`rows` are the cited copies, and `labels` their index labels."""

    def __init__(self, log: QueryLog, rows: Sequence[Row], labels: Sequence[Any], *, may_be_relabelled: bool) -> None:
        self._log = log
        self._rows = rows
        self._labels = labels
        self._may_be_relabelled = may_be_relabelled

    def queries_that_gave(self, names: list[str]) -> list[Query]:
        """The queries whose results hold the copies at their labels, as far as those columns tell."""
        return [query for query in self._with_columns(names) if self._holds_at_labels(query, names)]

    def selects(self, query: Query, names: list[str]) -> bool:
        """Whether those columns of the query's result are cells of a table."""
        return self._log.computed_columns(query).isdisjoint(name.lower() for name in names)

    def may_be_computed(self, names: list[str], evidence: list[str]) -> bool:
        """Whether a copy may be from a query that computed one of the columns `evidence`."""
        cited = {_key(row, names) for row in self._rows}
        return any(
            query.rows is None or not cited.isdisjoint(_keys(query.rows, names))
            for query in self._with_columns(names)
            if not self.selects(query, evidence)
        )

    def _with_columns(self, names: list[str]) -> list[Query]:
        return [query for query in self._log.queries if names and set(names) <= set(query.column_names)]

    def _holds_at_labels(self, query: Query, names: list[str]) -> bool:
        if query.rows is None:
            return False
        cited, count = [_key(row, names) for row in self._rows], query.rows.num_rows
        if len(cited) == count and cited == _keys(query.rows, names):
            return True
        if self._may_be_relabelled or not all(type(label) is int and 0 <= label < count for label in self._labels):
            return False
        return cited == _keys(query.rows.select(names).take(list(self._labels)), names)


def _key(row: Row, names: list[str]) -> tuple[Any, ...]:
    return tuple(_hashable(row.get(name)) for name in names)


def _keys(columns: Any, names: list[str]) -> list[tuple[Any, ...]]:
    import pandas  # type: ignore[import-untyped,unused-ignore]

    from ..sources.arrow_frames import for_pandas

    arrays = (pandas.Series(for_pandas(columns[name], exact_decimals=True)) for name in names)
    return list(zip(*([_hashable(as_cell(cell)) for cell in array] for array in arrays), strict=True))


def _hashable(cell: Any) -> Any:
    return cell if hasattr(cell, "isoformat") else comparable(cell)
