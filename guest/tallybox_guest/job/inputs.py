"""A job's inputs, once the worker has loaded them."""

from __future__ import annotations

import os

from ..sources.catalog import Catalog

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ..shared.messages import Call
    from ..sources.content import Content
    from ..sources.table import Table
    from .script import Script

# How much of the staged modules is searched for signs of what they read.
_MODULE_CHARACTERS = 4 << 20


class Inputs:
    """Everything that the code can see. `staged` names the files that were put in the workspace for it."""

    def __init__(self, workspace: str, tmp: str) -> None:
        self.tables = Catalog()
        self.results: list[dict[str, Any]] = []
        # Why `data`, `df` or data.json is missing, although the code seems to read it.
        self.refusals: dict[str, Exception] = {}
        self.variables: dict[str, Any] = {}
        self.staged: list[str] = []
        self.context: Any = None
        self.libraries: dict[str, str] = {}
        self.workspace = workspace
        self.tmp = tmp
        self.call: Call = {}
        self.script: Script | None = None
        # `tools.json`, and in a replay the recorded calls and answers.
        self.tool_parts: dict[str, bytes | Content] = {}
        # Whether an application answers tool calls.
        self.has_application = False
        # The rows of each table as they were when the code was given them, which `cite` needs.
        self.snapshots: dict[Table, Any] = {}
        self._modules: str | None = None
        self._module_names: list[str] | None = None

        self.is_notebook = False
        self.earlier_code = ""
        # Whether a notebook has had tables that it no longer has, and whether this cell may read what came of them.
        self.has_had_other_rows = False
        self.may_read_former_rows = False

    @property
    def has_data(self) -> bool:
        return self.tables.chosen is not None

    @property
    def data(self) -> list[Any]:
        """The chosen rows, if the code has been given them as dicts."""
        rows = self.tables.chosen.given_rows if self.tables.chosen else None
        return [] if rows is None else rows

    @property
    def has_modules(self) -> bool:
        return bool(self._module_names) or any(name.endswith(".py") for name in self.staged)

    def given_rows(self) -> list[list[Any]]:
        """Every list of dicts that the code has been given."""
        return [table.given_rows for table in self.tables.all() if table.given_rows is not None]

    def set_modules(self, names: list[str]) -> None:
        """In a notebook the code can also import the modules that earlier cells wrote."""
        self._module_names, self._modules = names, None

    def with_modules(self, code: str) -> str:
        """`code` and the text of all else that may run: staged modules, and a check's libraries."""
        if self._modules is None:
            texts, room = list(self.libraries.values()), _MODULE_CHARACTERS
            for name in self.staged if self._module_names is None else self._module_names:
                if name.endswith(".py") and os.path.isfile(path := f"{self.workspace}/{name}"):
                    with open(path, errors="replace") as file:
                        texts.append(file.read(room))
                    room -= len(texts[-1])
            self._modules = "".join(f"\n{text}" for text in texts)
        return code + self._modules
