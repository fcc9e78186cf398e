"""A job's inputs, once the worker has loaded them."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Inputs:
    """Everything that the code can see. `staged` names the files that were put in the workspace for it."""

    def __init__(self, workspace: str, tmp: str) -> None:
        self.has_data = False
        self.data: Any = None
        self.results: list[dict[str, Any]] = []
        self.variables: dict[str, Any] = {}
        self.staged: list[str] = []
        self.context: Any = None
        self.libraries: dict[str, str] = {}
        self.workspace = workspace
        self.tmp = tmp
