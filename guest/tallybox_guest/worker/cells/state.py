"""All that a notebook's interpreter keeps from one cell to the next, and how a request changes it before its code."""

from __future__ import annotations

import importlib
import re
import sys

from ...job import paths
from ...job.inputs import Inputs
from ...lineage.tracker import Tracker
from ...results import outputs
from ...sources.catalog import ANSWERS
from ...sources.refusal import TableError
from .. import data_file
from .former_rows import FormerRows
from .given import DefaultVariables, Environment
from .interrupts import Interrupts
from .open_files import OpenFiles
from .rows import Rows

TYPE_CHECKING = False
if TYPE_CHECKING:
    from asyncio import AbstractEventLoop
    from typing import Any

    from ...shared.messages import Fingerprint, Lineage, Run, WorkspaceNames
    from .cell_loader import CellLoader

# How much of the earlier cells' code is searched for signs of how a cited row was made.
_EARLIER_CODE_CHARACTERS = 256 << 10
_MAPS_FILES = ("mmap", "memmap")


def display(*objects: Any, **notebook_options: Any) -> Any:
    """Show each object: a DataFrame or Series as a table, a plot or image as a figure, the rest as text."""
    return outputs.of_running_job().display(*objects, **notebook_options)


class State:
    def __init__(self, workspace: str, tmp: str) -> None:
        self.module = type(sys)("__main__")
        self.namespace = vars(self.module)
        self.namespace.update(__builtins__=sys.modules["builtins"], display=display)
        self.inputs = Inputs(workspace, tmp)
        self.inputs.is_notebook = True
        self.rows = Rows(self.namespace, self.inputs)
        self.tracker = Tracker(self.namespace, workspace)
        self.inputs.tables.on_read = lambda name: self.tracker.note_read(f"table:{name}")
        self.environment = Environment()
        self.interrupts = Interrupts()
        self.open_files = OpenFiles()
        self.seed: int | None = None
        self.event_loop: AbstractEventLoop | None = None
        self.last_figure: Any = None
        self.stray_files_warning: str | None = None
        self.may_map_files = False
        # The working directory that the caller asked for. The code may have left it since.
        self.first_folder: str | None = None
        self._defaults = DefaultVariables(self.namespace)
        self._cell = 0
        # The functions that may open data.json, and the variables that hold its name.
        self._data_file_users: set[str] = set()
        self._uses_data_file = False
        self._former_rows = FormerRows(self.namespace)

    def begin_cell(self, loader: CellLoader, request: Run) -> set[str]:
        """Apply all of a request but its code. Returns the names that it bound."""
        inputs, arrived = self.inputs, loader.inputs
        has_rows = arrived.has_data or arrived.tables.of_turn()
        facts = loader.facts or {"cell": self._cell + 1, "rows": "new" if has_rows else "same", "forget": []}
        self._cell = facts["cell"]
        paths.begin_cell(self._cell)
        if names := loader.setting["names"]:
            self._note_files(names)
        inputs.call = arrived.call
        inputs.tool_parts, inputs.has_application = arrived.tool_parts, "wait_seconds" in request
        loader.read_script(request, inputs)
        inputs.refusals.clear()
        for snapshot in inputs.snapshots.values():
            snapshot.forget_look_ups()

        for name in facts["forget"]:
            self.namespace.pop(name, None)
        self.rows.owed.difference_update(facts["forget"])
        inputs.tables.set_memory(request["limits"]["memory_bytes"])
        inputs.tables.seed = request["seed"]
        if facts["rows"] == "new" and inputs.tables.all():
            inputs.has_had_other_rows = True
            self._former_rows.note_new_tables()
        given = self.rows.update(facts["rows"], arrived.tables, loader.table_names, facts.get("kept", []))
        self._defaults.forget([*facts["forget"], *given])
        variables = self._defaults.define(loader.default_variables) | arrived.variables
        self.namespace.update(variables)
        inputs.variables.update(variables)
        given.update(variables)
        self._former_rows.variables -= given
        self._data_file_users.update(name for name, value in variables.items() if _names_data_file(value))

        self.environment.begin_cell(loader.environment, request["env"], loader.setting["proxy"])
        self.open_files.restore_streams()
        return given

    def _note_files(self, names: WorkspaceNames) -> None:
        self.inputs.staged = names["given"]
        self.inputs.set_modules(names["modules"])
        # A module that the application has replaced is imported anew, since the record now has its new text.
        if replaced := {f"{self.inputs.workspace}/{name}" for name in names["replaced"]}:
            for name, module in list(sys.modules.items()):
                if type(module) is type(sys) and name != "__main__" and vars(module).get("__file__") in replaced:
                    del sys.modules[name]
        importlib.invalidate_caches()  # A folder's time is too coarse to show that it has a new module.
        if linecache := sys.modules.get("linecache"):
            for name in names["modules"]:
                linecache.cache.pop(f"{self.inputs.workspace}/{name}", None)

    def write_data_file(self, loader: CellLoader, request: Run) -> dict[str, Fingerprint]:
        """If the cell may read the file. Returns the fingerprints for `Started`."""
        inputs, code, users = self.inputs, request["code"], self._data_file_users
        self._uses_data_file = data_file.NAME in inputs.with_modules(code) or bool(
            users and users.intersection(re.findall(r"\w+", code))
        )
        try:
            if self._uses_data_file and not loader.setting["has_own_data_file"]:
                return data_file.write_anew(inputs.workspace, inputs.tables)
        except (TableError, ModuleNotFoundError) as error:
            inputs.refusals[data_file.NAME] = error
        return {}

    def note_needs(self, needed: set[str]) -> None:
        self.inputs.may_read_former_rows = not self._former_rows.variables.isdisjoint(needed)

    def end_cell(self, text: str, lineage: Lineage) -> None:
        inputs = self.inputs
        self.environment.end_cell()
        inputs.earlier_code = f"{inputs.earlier_code[-_EARLIER_CODE_CHARACTERS:]}{text}\n"
        self.may_map_files = self.may_map_files or any(word in inputs.with_modules(text) for word in _MAPS_FILES)
        changed = lineage["changed"]
        if self._uses_data_file:
            values = ((name, self.namespace.get(name)) for name in changed)
            self._data_file_users.update(name for name, value in values if callable(value) or _names_data_file(value))
        inputs.tool_parts = {}
        ending = [table.name.lower() for table in inputs.tables.earlier()]
        ending += [ANSWERS] if inputs.tables.queried() else []
        self._former_rows.follow(lineage, {f"table:{name}" for name in ending})
        if ending:
            inputs.has_had_other_rows = True
            self.rows.drop_tables_of_one_cell()


def _names_data_file(value: Any) -> bool:
    is_path = type(value) is str or type(value).__module__ == "pathlib"
    return is_path and str(value).endswith(data_file.NAME)
