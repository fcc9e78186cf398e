"""What a model that runs commands has to know, and their own output does not show."""

import posixpath
import re
from collections.abc import Iterable, Iterator

from ._models import Execution
from ._notebook_operations import _WORKSPACE

ROWS_FILE = "data.json"
_MAX_NAMES_TOLD = 20
_IS_EARLIER = "May be made from an earlier turn's rows"
_ADVICE = (
    "If the question is about current rows, delete those files, and then compute again from data.json. "
    "Otherwise say that the answer uses the earlier ones."
)


def notices_about_sandbox(cell: Execution) -> Iterator[str]:
    """These still hold if the model reads them only with a later command's output."""
    if cell.notebook and (cell.notebook.state == "lost" or cell.record["notebook"].get("skipped")):
        lost = f" Lost: {_listing(cell.notebook.lost)}." if cell.notebook.lost else ""
        yield f"The sandbox was replaced. Background processes and files outside /workspace may be gone.{lost}"
    parts = [cut["part"] for cut in cell.record.get("truncation") or []]
    if unstored := [part.removeprefix("files/") for part in parts if part.startswith("files/")]:
        yield f"Not stored, so they cannot be downloaded and may be lost with the sandbox: {_listing(unstored)}."


def notices_about_command(cell: Execution) -> Iterator[str]:
    """These belong with this command's output alone."""
    if names := _earlier(cell):
        yield f"This command may have read files made from an earlier turn's rows: {_listing(names)}. {_ADVICE}"
    yield from _gaps(cell)
    yield from cell.warnings


class FileNotices:
    """For the tools that show files, which have no place for a notice. In each turn, the first call gives it instead.

    A command counts as reading every file, so the record of the latest one has what there is to say of each.
    """

    def __init__(self) -> None:
        self._latest: Execution | None = None
        self._told: set[tuple[str, str]] = set()

    def note(self, command: Execution) -> None:
        if self._latest and self._latest.record.get("turn_id") != command.record.get("turn_id"):
            self._told = set()
        self._latest = command

    def tell_once(self, paths: Iterable[str]) -> str | None:
        if (cell := self._latest) is None:
            return None
        names = {posixpath.normpath(posixpath.join(_WORKSPACE, path)).removeprefix(_WORKSPACE) for path in paths}
        due = {(name, _IS_EARLIER) for name in names.intersection(_earlier(cell))}
        due |= {(name, warning) for warning in cell.warnings for name in names if _is_named(name, warning)}
        due |= {(ROWS_FILE, gap) for gap in _gaps(cell) if ROWS_FILE in names}
        if not (untold := due - self._told):
            return None
        self._told |= untold
        notices = sorted({notice for _, notice in untold if notice != _IS_EARLIER})
        if earlier := sorted(name for name, notice in untold if notice == _IS_EARLIER):
            notices.insert(0, f"{_IS_EARLIER}: {_listing(earlier)}. {_ADVICE}")
        return " ".join([*notices, "Repeat this call to see the content."])


def _earlier(cell: Execution) -> list[str]:
    return [each.name for each in cell.notebook.earlier] if cell.notebook else []


def _gaps(cell: Execution) -> Iterator[str]:
    sources = cell.record["sources"]
    if partial := sources["partial"]:
        yield f"The data is incomplete: {_listing(partial)} held only part of the rows. Say so in the answer."
    if missing := sources["missing"]:
        yield f"Missing from `results`, because failed, pending or too large: {_listing(missing)}."


def _is_named(name: str, text: str) -> bool:
    return bool(re.search(rf"(?:^| ){re.escape(name)}(?:[, ]|$)", text))


def _listing(names: list[str]) -> str:
    return ", ".join(names[:_MAX_NAMES_TOLD]) + (" and more" if len(names) > _MAX_NAMES_TOLD else "")
