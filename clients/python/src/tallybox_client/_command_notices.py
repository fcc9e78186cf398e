"""What a model that runs commands has to know, and their own output does not show."""

import posixpath
from collections.abc import Iterable, Iterator

from ._models import Execution
from ._notebook_operations import _WORKSPACE

_MAX_NAMES_TOLD = 20
_ADVICE = (
    "If the question is about current rows, compute the answer again from data.json. "
    "Otherwise say that it uses the earlier ones."
)


def notices_about_sandbox(cell: Execution) -> Iterator[str]:
    """These still hold if the model reads them only with a later command's output."""
    if cell.notebook and (cell.notebook.state == "lost" or cell.record["notebook"].get("skipped")):
        lost = f" Lost: {_listing(cell.notebook.lost)}." if cell.notebook.lost else ""
        yield f"The sandbox was replaced. Background processes and files outside /workspace may be gone.{lost}"
    parts = [cut["part"] for cut in cell.record.get("truncation") or []]
    if unstored := [part.removeprefix("files/") for part in parts if part.startswith("files/")]:
        yield f"Not stored, so they cannot be downloaded and may be lost with the sandbox: {_listing(unstored)}."
    yield from cell.warnings


def notices_about_rows(cell: Execution) -> Iterator[str]:
    """These belong with this command's output alone."""
    if cell.notebook and (names := [each.name for each in cell.notebook.earlier]):
        yield f"This command may have read files made from an earlier turn's rows: {_listing(names)}. {_ADVICE}"
    sources = cell.record["sources"]
    if partial := sources["partial"]:
        yield f"The data is incomplete: {_listing(partial)} held only part of the rows. Say so in the answer."
    if missing := sources["missing"]:
        yield f"Missing from `results`, because failed, pending or too large: {_listing(missing)}."


class EarlierFiles:
    """The files that come from an earlier turn's rows. A command counts as reading every file, so its record lists all.

    A tool that shows a file has no place for a notice beside it. So its first call in a turn gives the notice instead.
    """

    def __init__(self) -> None:
        self._turn_id: str | None = None
        self._paths: set[str] = set()
        self._told: set[str] = set()

    def note(self, command: Execution) -> None:
        if (turn_id := command.record.get("turn_id")) != self._turn_id:
            self._turn_id, self._told = turn_id, set()
        self._paths = {_absolute(each.name) for each in command.notebook.earlier} if command.notebook else set()

    def warn_once(self, paths: Iterable[str]) -> str | None:
        if not (untold := (set(map(_absolute, paths)) & self._paths) - self._told):
            return None
        self._told |= untold
        return f"Made from an earlier turn's rows: {_listing(sorted(untold))}. {_ADVICE} Repeat this call to see it."


def _absolute(path: str) -> str:
    return posixpath.normpath(posixpath.join(_WORKSPACE, path))


def _listing(names: list[str]) -> str:
    return ", ".join(names[:_MAX_NAMES_TOLD]) + (" and more" if len(names) > _MAX_NAMES_TOLD else "")
