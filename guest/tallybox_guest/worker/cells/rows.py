"""Keeps `data`, `df`, `results` and the SQL tables in step with the rows that the host sends.

As in a stateless job, `data` and `df` are built only for code that reads them. Until then they are *owed*: absent from
the namespace, so that no cell can meet the ones that were made of earlier rows.
"""

from __future__ import annotations

import re

from ...sources.lazy_result import Result
from .. import provision

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ast
    from typing import Any

    from ...job.inputs import Inputs
    from ...shared.messages import Run
    from ...sources.catalog import Catalog
    from ...sources.table import Table

_LAZY_NAMES = ("data", "df")


class Rows:
    def __init__(self, namespace: dict[str, Any], inputs: Inputs) -> None:
        self.owed: set[str] = set()
        self._namespace = namespace
        self._inputs = inputs
        # Which of the two names a function or class of an earlier cell may read.
        self._named_in_definitions: set[str] = set()
        namespace["results"] = inputs.results

    def update(self, how: str, arrived: Catalog, table_names: dict[str, str], kept: list[str]) -> set[str]:
        """`how` and `kept` are from cell.json. Returns the names that were bound, or that have become owed."""
        tables, bound = self._inputs.tables, set()
        if how == "new":
            if tables.chosen or arrived.chosen:
                replaced = set(_LAZY_NAMES).difference(kept)
                self.owed = set(replaced) if arrived.chosen else set()
                bound |= self.owed
                for name in replaced:
                    self._namespace.pop(name, None)
            self._hold(arrived.all(), table_names)
        elif how == "more":
            self._hold([self._held_copy(table) for table in arrived.all()], table_names)
        elif earlier := arrived.earlier():
            self._hold([*tables.all(), *earlier], table_names)
        if not tables.chosen:
            self.owed.clear()
        if how != "same":
            self._namespace["results"] = self._inputs.results = [_entry(table) for table in tables.of_turn()]
            bound.add("results")
        if "data" in self.owed and tables.chosen and tables.chosen.is_small_json:
            self._namespace["data"] = tables.chosen.rows()
        return bound

    def drop_tables_of_one_cell(self) -> None:
        self._hold([table for table in self._inputs.tables.all() if not (table.is_earlier or table.is_queried)], {})

    def _held_copy(self, arrived: Table) -> Table:
        """The same result as it is already held, which knows the rows that cells were given from it."""
        for held in self._inputs.tables.all():
            is_same = held.folder == arrived.folder and (held.envelope, held.size) == (arrived.envelope, arrived.size)
            if held.is_chosen == arrived.is_chosen and (is_same or held.is_chosen):
                held.folder, held.envelope = arrived.folder, arrived.envelope
                return held
        return arrived

    def _hold(self, tables: list[Table], table_names: dict[str, str]) -> None:
        inputs = self._inputs
        inputs.tables.replace(tables, table_names)
        for table in inputs.snapshots.keys() - set(tables):
            del inputs.snapshots[table]
        for table in tables:
            table.on_rows_given = self._take_snapshot

    def _take_snapshot(self, table: Table) -> None:
        """Note each row's position before any cell can reorder them, for a later cell that cites one."""
        from ...results.source_rows import Source

        if table in self._inputs.tables.all():
            self._inputs.snapshots[table] = Source(table.rows())

    def provide(self, request: Run, text: str, tree: ast.Module, needed: set[str]) -> set[str]:
        """Build what is owed, if the cell may read it. `needed` are the globals that it reaches. Returns the names."""
        inputs, namespace, chosen = self._inputs, self._namespace, self._inputs.tables.chosen
        self.owed -= namespace.keys()
        all_code = inputs.with_modules(text)
        if "results" in needed:
            for entry in inputs.results:
                if isinstance(entry, Result) and entry.table.is_ordinary_json:
                    entry.read()
        for name in sorted(self.owed):
            assert chosen is not None
            is_reached = name in needed and (name in self._named_in_definitions or name not in text)
            may_be_reached = name == "data" and chosen.is_ordinary_json and provision.is_indirect(all_code)
            if is_reached or may_be_reached or provision.is_read(name, request, text, tree):
                provision.define(namespace, inputs, name, chosen.rows if name == "data" else chosen.frame)
        if "def " in text or "lambda" in text:
            self._named_in_definitions.update(re.findall(r"\b(data|df)\b", text))
        provision.provide_parquet(inputs, all_code)
        built = self.owed & namespace.keys()
        self.owed -= built
        return built


def _entry(table: Table) -> dict[str, Any]:
    # Rows that an earlier cell was given may have been changed, and `results` starts afresh.
    entry = Result(table, table.rows if table.given_rows is None else table.new_rows)
    return dict(entry) if table.is_small_json else entry
