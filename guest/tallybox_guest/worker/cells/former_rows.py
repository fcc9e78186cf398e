"""Knows which variables may hold rows of tables that the notebook no longer has.

Each query numbers its rows alike, so `cite` would take such a row for the current one that has the same rid.
"""

from __future__ import annotations

from types import ModuleType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ...shared.messages import Lineage

_ROWS = ("data", "df", "results", "/workspace/data.json")


class FormerRows:
    def __init__(self, namespace: dict[str, Any]) -> None:
        self.variables: set[str] = set()
        self._namespace = namespace
        self._of_current_tables: set[str] = set()

    def note_new_tables(self) -> None:
        self.variables |= self._of_current_tables
        self._of_current_tables = set()

    def follow(self, lineage: Lineage, ending_tables: set[str]) -> None:
        """Call this after each cell. `ending_tables` are those that the notebook had for that cell only."""
        former, current = set(), set()
        for name, change in lineage["changed"].items():
            value = self._namespace.get(name)
            if value is None or isinstance(value, (int, float, type, ModuleType)):
                continue
            sources = lineage["read"] if "*" in change["from"] else change["from"]
            if any(source in self.variables or source in ending_tables for source in sources):
                former.add(name)
            elif any(it in _ROWS or it in self._of_current_tables or it.startswith("table:") for it in sources):
                current.add(name)
        replaced = {*lineage["changed"], *lineage["deleted"]}
        self.variables = self.variables - replaced | former
        self._of_current_tables = self._of_current_tables - replaced | current
