"""The notebooks of a replication package: checks the chain of each one's cells, and reruns them in one interpreter.

Before each cell the workspace is put as the records say that it was, so a cell that is skipped or comes out differently
cannot change the files that later ones read. `tallybox verify` follows the same rules.
"""

import functools
import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import driver

CELL_PART = "notebook/cell.json"
REMOVED_PART = "removed.json"
FILES = "files/"
ROW_PARTS = ("data.json", "data.ref", "results/")

Parts = Mapping[str, Path]


@dataclass(eq=False)
class Cell:
    """An execution whose record has a `notebook`."""

    folder: Path
    record: dict[str, Any]
    job: dict[str, Any]
    inputs: Parts
    outputs: Parts

    def __post_init__(self) -> None:
        place = self.record["notebook"]
        self.notebook: str = place["id"]
        self.number: int = place["cell"]
        self.first_cell: int = place["first_cell"]
        self.on_rebuild: str = place["on_rebuild"]
        self.has_started = place["state"] is not None
        # A replay or an edit, which ran in a sandbox of its own and left the notebook as it was.
        self.is_aside: bool = place["is_aside"]
        self.is_command = bool((self.record.get("call") or {}).get("command"))

    @functools.cached_property
    def hashed(self) -> dict[str, Any]:
        """Only a cell that has started has this."""
        facts: dict[str, Any] = json.loads(self.inputs[CELL_PART].read_bytes())
        return facts

    def why_not_rerun(self) -> str | None:
        if not self.has_started:
            return "never started"
        if not self.job["rerun"]:
            return "was stopped, interrupted or blocked"
        if self.is_aside or self.on_rebuild == "rerun":
            return None
        if self.on_rebuild == "drop":
            return "ended its interpreter"
        if (self.record["error"] or {}).get("category") == "resource_limit":
            return "was stopped at a limit"
        if self.is_command:
            return "used the network, overlapped another cell or left processes running"
        return "used the network"


class Notebooks:
    """All the cells of a package."""

    def __init__(self, cells: Iterable[Cell]) -> None:
        self._cells = [cell for cell in cells if cell.has_started]
        self._by_number = {(cell.notebook, cell.number): cell for cell in self._cells if not cell.is_aside}

    def before(self, cell: Cell) -> list[Cell]:
        """The cells that went through the same interpreter before this one, in order."""
        numbers = sorted(number for notebook, number in self._by_number if notebook == cell.notebook)
        return [self._by_number[cell.notebook, number] for number in numbers if cell.first_cell <= number < cell.number]

    def problems(self) -> Iterator[tuple[Cell, str]]:
        """Where a cell's hashed account of what came before it departs from the package's other records."""
        latest_fresh: dict[str, int] = {}
        for cell in sorted(self._cells, key=lambda cell: (cell.number, cell.is_aside)):
            if not cell.is_aside and self._by_number[cell.notebook, cell.number] is not cell:
                yield cell, f"another execution is cell {cell.number} of the same notebook"
            if cell.hashed["fresh"] and not cell.is_aside:
                latest_fresh[cell.notebook] = cell.number
            if not cell.hashed["fresh"] and latest_fresh.get(cell.notebook) != cell.first_cell:
                yield cell, f"it builds on cell {cell.first_cell}, which is missing or did not start its interpreter"
            for link in cell.hashed["previous"]:
                earlier = self._by_number.get((cell.notebook, link["cell"]))
                if earlier is None and link["cell"] >= cell.first_cell:
                    yield cell, f"it builds on cell {link['cell']}, which is missing"
                elif earlier and any(
                    link[kind] != earlier.record["hashes"][kind] for kind in ("code", "data", "result")
                ):
                    yield cell, f"it is chained to other hashes than cell {link['cell']} has"

    def rerun(
        self, chosen: list[Cell], guest_dir: Path, sha256: Callable[[Path], str]
    ) -> Iterator[tuple[Cell, driver.Outcome | driver.GuestLost | None]]:
        """Each chosen cell with its outcome, or None if it is not one to rerun. They must share one interpreter.

        Earlier cells are run too, and later ones are not. `sha256` hashes a file of the package.
        """
        pending = sorted(chosen, key=lambda cell: cell.number)
        if to_run := [cell for cell in pending if not cell.why_not_rerun()]:
            line = [*self.before(to_run[-1]), to_run[-1]]
            try:
                with driver.open_notebook(guest_dir, line[0].job["run"]["limits"], line[0].job["preload"]) as guest:
                    interpreter = _Interpreter(guest, sha256)
                    for cell in line:
                        outcome = interpreter.take(cell)
                        while pending and pending[0].number <= cell.number:
                            reached = pending.pop(0)
                            yield reached, outcome if reached is cell and not cell.why_not_rerun() else None
            except driver.GuestLost as error:
                yield from ((cell, None if cell.why_not_rerun() else error) for cell in pending)
                return
        yield from ((cell, None) for cell in pending)


def interpreter_of(cell: Cell) -> object:
    """Cells for which this is equal are rerun in one pass."""
    return cell if cell.is_aside or not cell.has_started else (cell.notebook, cell.first_cell)


class _Interpreter:
    def __init__(self, guest: driver.Notebook, sha256: Callable[[Path], str]) -> None:
        self._guest = guest
        self._sha256 = sha256
        # The workspace as the records have it, and the hash of each file that the guest really has.
        self._recorded: dict[str, Path] = {}
        self._actual: dict[str, str] = {}
        self._ended_in: int | None = None

    def take(self, cell: Cell) -> driver.Outcome | None:
        """Go past a cell in the way that its record says. There is an outcome if anything had to be sent."""
        self._record_files(cell.hashed["removed"], cell.inputs)
        keeps_rows = cell.hashed["rows"] == "same"
        inputs = {
            name: path
            for name, path in cell.inputs.items()
            if not name.startswith(FILES) and not (keeps_rows and name.startswith(ROW_PARTS))
        }
        if cell.is_aside or cell.on_rebuild == "rerun":
            outcome = self._send(cell, inputs, {"code": (cell.folder / "code.py").read_bytes().decode()})
            removed = cell.outputs.get(REMOVED_PART)
            self._record_files(json.loads(removed.read_bytes()) if removed else [], cell.outputs)
            return outcome
        if cell.on_rebuild == "skip" and not cell.is_command:
            # Later cells count on the rows and variables that came with it.
            inputs.pop("call.json", None)
            return self._send(cell, inputs, {"code": "pass", "return_var": None})
        return None

    def _record_files(self, removed: list[str], parts: Parts) -> None:
        for path in removed:
            self._recorded.pop(path, None)
        self._recorded |= {name.removeprefix(FILES): file for name, file in parts.items() if name.startswith(FILES)}

    def _send(self, cell: Cell, inputs: Parts, request: dict[str, Any]) -> driver.Outcome:
        if self._ended_in is not None:
            raise driver.GuestLost(f"the interpreter ended in cell {self._ended_in}")
        wanted = {path: self._sha256(file) for path, file in self._recorded.items()}
        files = {FILES + path: self._recorded[path] for path in wanted if self._actual.get(path) != wanted[path]}
        surplus = sorted(self._actual.keys() - wanted.keys())
        outcome = self._guest.run_cell({**inputs, **files}, cell.job["run"] | request, surplus)

        self._actual = wanted
        for path in json.loads(outcome.parts.get(REMOVED_PART, b"[]")):
            self._actual.pop(path, None)
        for name, content in outcome.parts.items():
            if name.startswith(FILES):
                self._actual[name.removeprefix(FILES)] = hashlib.sha256(content).hexdigest()
        # A file that is too large to be sent is left alone, as it was the first time.
        for path in outcome.exit.get("cell", {}).get("unsaved", ()):
            self._actual.pop(path, None)
        if not outcome.exit["reusable"]:
            self._ended_in = cell.number
        return outcome
