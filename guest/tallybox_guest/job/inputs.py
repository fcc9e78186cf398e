"""A job's inputs, once the worker has loaded them."""

from __future__ import annotations

from ..sources.catalog import Catalog

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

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
        self._modules: str | None = None

    @property
    def has_data(self) -> bool:
        return self.tables.chosen is not None

    @property
    def data(self) -> list[Any]:
        """The chosen rows, if the code has been given them as dicts."""
        rows = self.tables.chosen.given_rows if self.tables.chosen else None
        return [] if rows is None else rows

    def given_rows(self) -> list[list[Any]]:
        """Every list of dicts that the code has been given."""
        return [table.given_rows for table in self.tables.all() if table.given_rows is not None]

    def with_modules(self, code: str) -> str:
        """`code` and the text of all else that may run: staged modules, and a check's libraries."""
        if self._modules is None:
            texts, room = list(self.libraries.values()), _MODULE_CHARACTERS
            for name in self.staged:
                if name.endswith(".py"):
                    with open(f"{self.workspace}/{name}", errors="replace") as file:
                        texts.append(file.read(room))
                    room -= len(texts[-1])
            self._modules = "".join(f"\n{text}" for text in texts)
        return code + self._modules
