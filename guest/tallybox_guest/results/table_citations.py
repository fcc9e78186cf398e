"""Finds cited rows for a job that reads tables as DataFrames or in SQL, or that has Parquet, Arrow or earlier ones.

Only the tables that the code has read are searched, and a row that several of them hold is refused. The checks of
`copies` need all of a table's rows. In a large table a copy must instead be confirmed: by its index label, by the
query that selected it, or by a rid and unchanged values.
"""

from __future__ import annotations

import re
from collections.abc import Mapping

from . import copies
from .excerpts import Excerpt, most_rows, rid_of
from .selections import Selections, as_cell

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ..sources.catalog import Catalog
    from ..sources.table import Table
    from .source_rows import Source

    # A cited row or rid, and its index label.
    Item = tuple[Any, Any]
    # A table, a position in it, and that row's rid.
    Found = tuple[Table, int, Any]

_READS_DATA = r"(?i:(?<!from )(?<!join ))\bdata\b"
_COMPUTED = (
    "cannot cite values that a query computed, which may equal a row only by chance. Select the rows themselves, with "
    "`SELECT * ... WHERE`, or pass their rids"
)
_UNCONFIRMED = (
    "cannot cite a copy of a large table's row that may have been changed or aggregated. Pass unchanged rows of `df` "
    "or of a query's result, with their index, or the rows' own rids"
)


class TableCitations:
    """`snapshots` holds the tables that the code was given as dicts, as they were then.

    `may_be_former` says that a notebook's cell also reads rows of tables that it no longer has.
    """

    def __init__(self, catalog: Catalog, code: str, snapshots: dict[Table, Source], *, may_be_former: bool) -> None:
        self._catalog = catalog
        self._code = code
        self._snapshots = snapshots
        self._may_be_former = may_be_former
        self._whole: dict[Table, Excerpt] = {}

    def find(
        self, items: list[Item], table: Table | None, index_names: list[Any] | None, *, counts_from_zero: bool
    ) -> list[Found]:
        """The source row of each item; for a rid, every row that has it."""
        items = [(_as_source_has_it(item), label) for item, label in items]
        call = _Call(self._code, index_names, counts_from_zero=counts_from_zero)
        tables = [table] if table else self._tables_read(items, call)
        excerpts = [self._excerpt(table, items) for table in tables]
        found: list[Found] = []
        groups: dict[tuple[Excerpt, bool], list[copies.Copy]] = {}
        for item, label in items:
            excerpt, rows = call.match(item, label, excerpts)
            if self._may_be_former:
                copies.check_is_current(excerpt.source, item, rows[0])
            found += [(excerpt.table, excerpt.positions[at], excerpt.source.rids[at]) for at in rows]
            if isinstance(item, Mapping):
                groups.setdefault((excerpt, rid_of(item) is not None), []).append(copies.Copy(item, label, rows[0]))
        call.check_choices()
        for (excerpt, have_rids), group in groups.items():
            if not self._were_selected(excerpt, group, call, have_rids=have_rids):
                call.check_copies(excerpt, group, have_rids=have_rids)
        return found

    def _tables_read(self, items: list[Item], call: _Call) -> list[Table]:
        catalog = self._catalog
        in_python = [table for table in catalog.all() if table.was_given_as_frame or self._is_read_as_dicts(table)]
        in_sql = catalog.opened_database.log.tables_read if catalog.opened_database else []
        if len(in_sql) > 1 and all(isinstance(item, Mapping) for item, _ in items):
            selections = self._selections([copies.Copy(item, label, 0) for item, label in items], call)
            queries = selections.queries_that_gave(list(items[0][0])) if selections else []
            in_sql = [table for query in queries for table in query.tables] or in_sql
        read = [table for table in catalog.all() if table in in_python or table in in_sql]
        return read or [table for table in catalog.all() if table.is_chosen or not catalog.chosen]

    def _is_read_as_dicts(self, table: Table) -> bool:
        """Small rows are given to every job, so the code must also name them."""
        is_named = (
            table.is_queried or "results" in self._code or (table.is_chosen and re.search(_READS_DATA, self._code))
        )
        return not table.is_earlier and ("data.json" in self._code or bool(is_named and table in self._snapshots))

    def _excerpt(self, table: Table, items: list[Item]) -> Excerpt:
        database = self._catalog.opened_database
        is_typed = table.was_given_as_frame or bool(database and table in database.log.tables_read)
        if table in self._snapshots and not is_typed:
            return Excerpt(table, self._snapshots[table])
        if table not in self._whole:
            if table.reader().row_count() > most_rows(table):
                return Excerpt.around(table, [item for item, _ in items])
            self._whole[table] = Excerpt.whole(table)
        return self._whole[table]

    def _selections(self, group: list[copies.Copy], call: _Call) -> Selections | None:
        database = self._catalog.opened_database
        if database is None:
            return None
        rows, labels = [copy.row for copy in group], [copy.label for copy in group]
        return Selections(database.log, rows, labels, may_be_relabelled=call.may_be_relabelled)

    def _were_selected(self, excerpt: Excerpt, group: list[copies.Copy], call: _Call, *, have_rids: bool) -> bool:
        """Whether a query gave the copies as the table has them. Refuses those that a query may have computed."""
        selections = self._selections(group, call)
        if selections is None:
            return False
        names = [name for name in excerpt.columns if name in group[0].row]
        evidence = ["rid"] if have_rids else names
        queries = selections.queries_that_gave(names)
        if any(excerpt.table in query.tables and selections.selects(query, evidence) for query in queries):
            return True
        if selections.may_be_computed(names, evidence):
            raise ValueError(_COMPUTED)
        return False


class _Call:
    """One call of `cite`: matches its items, and checks the copies that no query vouches for."""

    def __init__(self, code: str, index_names: list[Any] | None, *, counts_from_zero: bool) -> None:
        self._code = code
        self._index_names = index_names
        self._counts_from_zero = counts_from_zero
        self._candidates: dict[tuple[Excerpt, int, int], copies.Candidates] = {}
        self.may_be_relabelled = counts_from_zero and copies.may_renumber(code)

    def match(self, item: Any, label: Any, excerpts: list[Excerpt]) -> tuple[Excerpt, list[int]]:
        if (rid := rid_of(item)) is not None or not isinstance(item, Mapping):
            return self._with_rid(rid, item if isinstance(item, Mapping) else {}, excerpts)
        overlaps = [sum(name in item for name in excerpt.columns) for excerpt in excerpts]
        likeliest = (excerpt for excerpt, overlap in zip(excerpts, overlaps, strict=True) if overlap == max(overlaps))
        matches = [(excerpt, excerpt.with_values(item, self._code)) for excerpt in likeliest]
        matches = [match for match in matches if match[1]]
        if not matches:
            raise ValueError("cannot cite a row that has no rid and matches no source row: pass the original rows")
        excerpt, found = _only(matches)
        if len(found) == 1:
            return excerpt, found
        if (key := (excerpt, found[0], len(found))) not in self._candidates:
            rows = excerpt.source.rows
            is_whole = all(name in item for name in excerpt.columns)
            self._candidates[key] = copies.Candidates(
                found, is_whole and all(rows[at] == rows[found[0]] for at in found)
            )
        candidates = self._candidates[key]
        return excerpt, [candidates.take(excerpt.at_label(label), or_next=True)]

    def _with_rid(self, rid: Any, row: Mapping[Any, Any], excerpts: list[Excerpt]) -> tuple[Excerpt, list[int]]:
        matches = [(excerpt, found) for excerpt in excerpts if (found := excerpt.source.with_rid(rid))]
        if not matches:
            raise ValueError(f"cannot cite rid {rid!r:.80}: no row of the tables that the code read has it")
        if row and (len(matches) > 1 or len(matches[0][1]) > 1):  # The row's other values may tell them apart.
            agreeing = [(excerpt, [at for at in found if excerpt.agrees(row, at)]) for excerpt, found in matches]
            matches = [match for match in agreeing if match[1]]
            if not matches:
                raise ValueError(f"cannot cite rid {rid!r:.80}: several rows have it. Pass the whole rows, unchanged")
        return _only(matches)

    def check_choices(self) -> None:
        if not all(candidates.is_certain() for candidates in self._candidates.values()):
            raise ValueError(copies.SEVERAL)

    def check_copies(self, excerpt: Excerpt, group: list[copies.Copy], *, have_rids: bool) -> None:
        source = excerpt.source
        if not excerpt.is_whole:
            if not all(self._is_confirmed(excerpt, copy, has_rid=have_rids) for copy in group):
                raise ValueError(_UNCONFIRMED)
        elif have_rids:
            copies.check_with_rids(source, group, self._code)
        else:
            from_zero = self._counts_from_zero
            copies.check_without_rids(source, group, self._code, self._index_names, counts_from_zero=from_zero)

    def _is_confirmed(self, excerpt: Excerpt, copy: copies.Copy, *, has_rid: bool) -> bool:
        if self._index_names is None:
            return False
        if "index" in copy.row and "index" not in excerpt.columns:  # Where `reset_index()` puts the label.
            label = copy.row["index"]
        else:
            label = None if self.may_be_relabelled else copy.label
        is_at_label = excerpt.at_label(label) == copy.position
        is_unchanged = excerpt.agrees(copy.row, copy.position)
        if not copies.may_group(self._code):
            return is_at_label or (has_rid and is_unchanged)
        # The first groups are numbered like the first rows, and may carry their rids.
        if all(name in copy.row for name in excerpt.columns):
            return is_unchanged and (is_at_label or has_rid)
        return is_unchanged and is_at_label and all(name in excerpt.columns or name == "index" for name in copy.row)


def _only(matches: list[tuple[Excerpt, list[int]]]) -> tuple[Excerpt, list[int]]:
    if len(matches) > 1:
        names = [excerpt.table.sql_name for excerpt, _ in matches if excerpt.table.sql_name]
        how = f"Say which, as in cite(rows, table_name={names[0]!r})" if names else copies.HOW_TO_CITE
        raise ValueError(f"cannot cite a row that several tables have ({', '.join(names)}). {how}")
    return matches[0]


def _as_source_has_it(item: Any) -> Any:
    return {name: as_cell(value) for name, value in item.items()} if isinstance(item, Mapping) else as_cell(item)
