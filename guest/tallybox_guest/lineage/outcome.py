"""What the variables hold once the cell has run, which settles much that its syntax leaves open."""

from __future__ import annotations

import sys

from . import inspection
from .values import NOTHING, TABLE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .inspection import Inspector
    from .values import Value


class Outcome:
    """`values` are the variables after the cell, and `rebound` those that are new or hold another object."""

    def __init__(self, values: dict[str, Any], rebound: set[str], inspector: Inspector) -> None:
        self.values = values
        self.rebound = rebound
        self._inspector = inspector
        self._described: dict[str, Value] = {}

    def describe(self, name: str) -> Value | None:
        if name not in self._described and name in self.values:
            self._described[name] = self._inspector.describe(self.values[name])
        return self._described.get(name)

    def is_own_table(self, name: str) -> bool:
        """Whether the variable holds a table that is no view of another."""
        return (self.describe(name) or NOTHING).kind == TABLE and inspection.owns_memory(self.values[name])

    def columns_of(self, name: str) -> set[str]:
        table: Any = self.values.get(name)
        if type(table).__name__ != "DataFrame" or not inspection.module_of(type(table)).startswith("pandas"):
            return set()
        return {column for column in table.columns if isinstance(column, str)}

    def module(self, name: str) -> tuple[Value, str | None]:
        """An imported module, and its path if it is in the workspace."""
        module = sys.modules.get(name)
        return self._inspector.describe(module), self._inspector.file_of(module)

    def exported_by(self, module_name: str) -> list[str]:
        """The variables that `from … import *` gave."""
        members = getattr(sys.modules.get(module_name), "__dict__", {})
        shared = members.keys() & self.values.keys()
        return [name for name in shared if members[name] is self.values[name] and not name.startswith("_")]
