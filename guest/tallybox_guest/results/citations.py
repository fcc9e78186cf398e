"""Finds the source rows that a job cites, and refuses whenever it is not sure which rows are meant.

A row is recognised as the very object, else by its `rid`, else by its values. A DataFrame's index is never evidence
on its own, since it may have been reset. Positions are those that the rows had when the code was given them.
Jobs that read more than JSON rows as dicts are served by `table_citations`.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Mapping

from ..sources.refusal import MEMORY_PER_DICT_CELL
from . import copies, encoding
from .dataframes import as_frame
from .source_rows import Source, comparable, plain

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ..job.inputs import Inputs
    from ..sources.table import Table
    from .source_rows import Comparison
    from .table_citations import TableCitations

    # The number of a source and a position in it.
    Place = tuple[int, int]
    Row = Mapping[Any, Any]


class Citations:
    def __init__(self, inputs: Inputs, code: str) -> None:
        self._catalog = inputs.tables
        self._tables = inputs.tables.all()
        self._code = code = inputs.earlier_code + code
        self._sees_only_data = inputs.has_data and not any("results" in t for t in (code, *inputs.libraries.values()))
        self._sees_only_data &= not inputs.tables.queried()
        self._may_shift_times = "tz_convert" in code or "astimezone" in code
        self._code_with_modules = inputs.with_modules(code)
        self._snapshots: dict[Table, Source] = inputs.snapshots
        self._inputs = inputs
        self._sources: list[Source] = []
        self._by_identity: dict[int, Place] | None = None
        self._in_tables: TableCitations | None = None
        # The rid of each cited row.
        self.cited: dict[Place, Any] = {}
        for table in self._tables:
            table.on_rows_given = self._take_snapshot
            if table.given_rows is not None and table not in self._snapshots:
                self._take_snapshot(table)

    def add_queried_table(self, table: Table) -> None:
        self._tables.append(table)
        self._sees_only_data = False
        table.on_rows_given = self._take_snapshot

    def _take_snapshot(self, table: Table) -> None:
        self._snapshots[table] = Source(table.rows())
        self._by_identity = None

    def add(self, rows_or_rids: Any, table_name: str | None = None) -> None:
        table = None if table_name is None else self._catalog.named(table_name)
        if table is None and self._has_only_dicts():
            self._add_from_dicts(rows_or_rids)
        else:
            self._add_from_tables(rows_or_rids, table)

    def _has_only_dicts(self) -> bool:
        """Whether every table is JSON of this turn, and the code has read none as a DataFrame or in SQL."""
        database = self._catalog.opened_database
        return not (database and database.log.tables_read) and all(
            (table.is_ordinary_json or (table.text is not None and table in self._snapshots))
            and not (table.is_earlier or table.was_given_as_frame)
            for table in self._tables
        )

    def _add_from_tables(self, rows_or_rids: Any, named: Table | None) -> None:
        from .table_citations import TableCitations

        most_cells = self._catalog.memory_bytes // MEMORY_PER_DICT_CELL
        if (frame := as_frame(rows_or_rids)) is not None and frame.size > most_cells:
            raise ValueError(f"cannot cite over {most_cells:,} cells at once. Cite the rows that the answer rests on")
        items, index_names = _items(rows_or_rids)
        places = [self._as_object(item) for item, _ in items]
        if named and any(place and self._tables[place[0]] is not named for place in places):
            raise ValueError(f"cannot cite a row of another table as one of {named.sql_name!r}")
        cited = {place: self._snapshots[self._tables[place[0]]].rids[place[1]] for place in places if place}
        if others := [item for item, place in zip(items, places, strict=True) if not place]:
            if self._in_tables is None:
                self._in_tables = TableCitations(
                    self._catalog,
                    self._code_with_modules,
                    self._snapshots,
                    may_be_former=self._inputs.may_read_former_rows,
                )
            from_zero = _counts_from_zero(rows_or_rids, [label for _, label in others])
            for table, position, rid in self._in_tables.find(others, named, index_names, counts_from_zero=from_zero):
                cited[self._tables.index(table), position] = rid
        self.cited.update(cited)

    def _add_from_dicts(self, rows_or_rids: Any) -> None:
        for table in self._tables:
            table.rows()
        self._sources = [self._snapshots[table] for table in self._tables]
        items, index_names = _items(rows_or_rids)
        places: dict[Place, None] = {}
        with_rids: dict[int, list[copies.Copy]] = {}
        without_rids: dict[int, list[copies.Copy]] = {}
        candidates: dict[int, copies.Candidates] = {}
        for item, label in items:
            if place := self._as_object(item):
                found = [place]
            elif not isinstance(item, Mapping):
                found = self._with_rid(item, {})
            elif comparable(item.get("rid")) is not None:
                found = self._with_rid(item["rid"], item)
                with_rids.setdefault(found[0][0], []).append(copies.Copy(item, label, found[0][1]))
            else:
                found = [self._with_values(item, label, candidates)]
                without_rids.setdefault(found[0][0], []).append(copies.Copy(item, label, found[0][1]))
            if self._inputs.may_read_former_rows and not place:
                copies.check_is_current(self._sources[found[0][0]], item, found[0][1])
            places.update(dict.fromkeys(found))
        if not all(group.is_certain() for group in candidates.values()):
            raise ValueError(copies.SEVERAL)
        for number, rows in with_rids.items():
            copies.check_with_rids(self._sources[number], rows, self._code)
        for number, rows in without_rids.items():
            rows[0].row = self._as_compared(rows[0].row, self._sources[number])  # It decides which columns count.
            from_zero = _counts_from_zero(rows_or_rids, [copy.label for copy in rows])
            copies.check_without_rids(self._sources[number], rows, self._code, index_names, counts_from_zero=from_zero)
        self.cited.update({(number, at): self._sources[number].rids[at] for number, at in places})

    def to_json(self) -> bytes:
        calls = [table.fields().get("tool_call_id") for table in self._tables]
        names = [{"table_name": table.name} if table.is_earlier else {} for table in self._tables]
        return encoding.to_json(
            [
                {"tool_call_id": calls[number], "rid": rid, "position": at, **names[number]}
                for (number, at), rid in self.cited.items()
            ]
        )

    def _as_object(self, item: Any) -> Place | None:
        if not isinstance(item, (Mapping, list)):
            return None
        if self._by_identity is None:
            self._by_identity = {
                id(row): (number, position)
                for number, table in enumerate(self._tables)
                if table in self._snapshots
                for position, row in enumerate(self._snapshots[table].originals)
            }
        return self._by_identity.get(id(item))

    def _with_rid(self, rid: Any, row: Row) -> list[Place]:
        places = [(number, at) for number, source in enumerate(self._sources) for at in source.with_rid(rid)]
        if not places:
            raise ValueError(f"cannot cite rid {plain(rid)!r:.80}: no row of the sources has it")
        if len(places) > 1 and row:  # Results may number their rows alike; the row's other values tell them apart.
            scores = [self._agreement(row, place) for place in places]
            best = max(scores)
            places = [place for place, score in zip(places, scores, strict=True) if score == best]
        if self._is_ambiguous(places):
            # A text that was read from a row is that row's own object.
            places = [(number, at) for number, at in places if self._sources[number].rids[at] is rid] or places
        if self._is_ambiguous(places) and (row or not self._is_written_out(rid)):
            raise ValueError(f"cannot cite rid {plain(rid)!r:.80}: several results have it. Pass the whole rows")
        return [place for place in places if place[0] == places[0][0]]

    def _agreement(self, row: Row, place: Place) -> int:
        source = self._sources[place[0]]
        return sum(source.agrees(row, comparison, place[1]) for comparison in source.comparisons(row))

    def _is_ambiguous(self, places: list[Place]) -> bool:
        """Whether `places` are unlike rows of different results, any of which the code may have read."""
        first, at = places[0]
        if first == 0 and self._sees_only_data:
            return False
        row = self._sources[first].rows[at]
        return any(number != first and self._sources[number].rows[other] != row for number, other in places)

    def _is_written_out(self, rid: Any) -> bool:
        """A rid in the call itself, as in `cite("r1")`, means the row of `data`."""
        arguments = ",".join(re.findall(r"cite\(\s*[\[({]?([^()\[\]{}]*)[\])}]", self._code))
        return str(rid) in (argument.strip().strip("'\"") for argument in arguments.split(","))

    def _as_compared(self, row: Row, source: Source) -> Row:
        return row if self._may_shift_times else source.without_added_zones(row)

    def _with_values(self, row: Row, label: Any, candidates: dict[int, copies.Candidates]) -> Place:
        overlaps = [sum(name in row for name in source.columns()) for source in self._sources]
        matches = []
        for number, source in enumerate(self._sources):
            if overlaps[number] < max(overlaps):
                continue
            copy = self._as_compared(row, source)
            comparisons = source.comparisons(copy)
            if comparisons and (found := source.matching(copy, comparisons)):
                matches.append((number, found, _is_whole(source, comparisons)))
        if not matches:
            raise ValueError("cannot cite a row that has no rid and matches no source row: pass the original rows")
        matches = [match for match in matches if match[2]] or matches
        number, found, whole = matches[0]
        if self._is_ambiguous([(other, positions[0]) for other, positions, _ in matches]):
            raise ValueError(copies.SEVERAL)
        if len(found) == 1:
            return number, found[0]
        if id(found) not in candidates:
            rows = self._sources[number].rows
            candidates[id(found)] = copies.Candidates(found, whole and all(rows[at] == rows[found[0]] for at in found))
        return number, candidates[id(found)].take(label)


def _is_whole(source: Source, comparisons: tuple[Comparison, ...]) -> bool:
    return {name for name, _ in comparisons}.issuperset(source.first_columns)


def _counts_from_zero(cited: Any, labels: list[Any]) -> bool:
    """Whether the labels are as in a new index. A frame that was filtered or sorted has another type of index."""
    if getattr(cited, "ndim", None) == 2 and type(getattr(cited, "index", None)).__name__ != "RangeIndex":
        return False
    return all(type(label) is int and label == at for at, label in enumerate(labels))


def _items(cited: Any) -> tuple[list[tuple[Any, Any]], list[Any] | None]:
    """Each row or rid in `cited` with its index label, if it has one, and the names of the index's levels.

    The names are None for a Series that no DataFrame had as a row, such as `df.mean()`.
    """
    frame = as_frame(cited)
    if frame is None:
        if isinstance(cited, getattr(sys.modules.get("pandas"), "Index", ())):
            _check_are_rids(cited)
        if isinstance(cited, (str, Mapping)) or hasattr(cited, "_asdict") or not isinstance(cited, Iterable):
            cited = [cited]
        return [_unwrapped(item) for item in cited], []
    names = [name for name in frame.index.names if name is not None]
    has_columns_as_index = frame.ndim == 1 and not names and frame.index.inferred_type == "string"
    if has_columns_as_index and ("rid" in frame.index or frame.name != "rid"):  # One row of a DataFrame.
        return [_unwrapped(frame)], None if frame.name is None else []
    if frame.ndim == 1 and "rid" in names:
        return [(rid, None) for rid in frame.index.get_level_values("rid")], []
    if frame.ndim == 1 and not (names and frame.name == "rid"):
        _check_are_rids(frame)
        return [(rid, None) for rid in frame], []
    table = frame.to_frame() if frame.ndim == 1 else frame
    rows = table.to_dict("records") if len(table.columns) else [{} for _ in range(len(table))]
    for name in names:
        for row, value in zip(rows, frame.index.get_level_values(name), strict=True):
            row.setdefault(name, value)
    return list(zip(rows, [None] * len(rows) if names else frame.index.tolist(), strict=True)), names


def _check_are_rids(column: Any) -> None:
    """Refuse numbers that are not named as rids, since any count, measurement or index label could pass for one."""
    is_unnamed_series = column.name is None and hasattr(column, "index") and column.index.names == [None]
    is_named_rid = re.search(r"(?<![a-z])rids?(?![a-z])", str(column.name).lower())
    if len(column) and column.dtype.kind in "iufb" and not is_unnamed_series and not is_named_rid:
        raise ValueError(f"cannot cite numbers that are not the `rid` column. {copies.HOW_TO_CITE}")


def _unwrapped(item: Any) -> tuple[Any, Any]:
    if hasattr(item, "_asdict"):
        row = item._asdict()
        return row, row.pop("Index", None)
    series = as_frame(item)
    return (item, None) if series is None else (series.to_dict(), plain(getattr(series, "name", None)))
