"""Builds a job's inputs from the parts that the host sends.

Rows are only kept as they arrive. What is made of them is decided once the code is known, or guessed in `ahead`.
"""

from __future__ import annotations

from ..job.inputs import Inputs
from ..shared import frames
from ..sources import json_text
from ..sources.catalog import COLUMNAR_FILES
from ..sources.refusal import TableError
from . import data_file, provision
from .staging import StagedFile

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..shared.messages import Fingerprint, Load, Run
    from ..sources.content import Content

LOADING_ERRORS = (MemoryError, OSError, RecursionError, ValueError, frames.ProtocolError)
_LIBRARIES = "check/libraries/"


class Loader:
    """Takes the input frames of one job, in order."""

    def __init__(self, workspace: str, tmp: str) -> None:
        self.inputs = Inputs(workspace, tmp)
        self.fingerprints: dict[str, Fingerprint] = {}
        self.environment: dict[str, str] = {}
        self.table_names: dict[str, str] = {}
        self._chosen_part: str | None = None
        self._variables_name_data_file = False
        self._loaded = False
        self._name = ""
        self._pieces: list[bytes] = []
        self._sink: StagedFile | Content | None = None

    def accept(self, kind: int, payload: bytes) -> None:
        if kind == frames.PART_DATA:
            if self._sink:
                self._sink.write(payload)
            else:
                self._pieces.append(payload)
        elif kind == frames.PART_END:
            self._end_part()
        elif kind == frames.PART_BEGIN:
            self._discard_open_part()
            self._begin_part(payload.decode())
        else:
            self._discard_open_part()
            if kind == frames.LOAD and payload:
                load: Load = json_text.parse(payload)
                self.inputs.tables.set_memory(load["memory_bytes"])
            if not self._loaded:
                self._load_rows()

    def finish(self, request: Run) -> None:
        """Do the loading that depends on the code."""
        inputs, tables = self.inputs, self.inputs.tables
        inputs.has_application = "wait_seconds" in request
        tables.seed = request["seed"]
        tables.set_memory(request["limits"]["memory_bytes"])
        tables.set_names(self.table_names)
        tables.check_withheld(request.get("withheld", []))
        self.read_script(request, inputs)
        code = inputs.with_modules(request["code"])
        is_missing = data_file.NAME not in self.fingerprints
        if is_missing and (self._variables_name_data_file or data_file.is_needed(tables, code)):
            try:
                self.fingerprints[data_file.NAME] = data_file.write(inputs.workspace, tables)
            except (TableError, ModuleNotFoundError) as error:
                inputs.refusals[data_file.NAME] = error
        if not inputs.call.get("command"):
            provision.parse_needed_rows(inputs, code)

    def read_script(self, request: Run, inputs: Inputs) -> None:
        """If the code is in a file, put it in the place of the request's caption."""
        inputs.script = None
        if "script_path" in inputs.call:
            from ..job.script import Script

            inputs.script = Script(inputs.call, inputs.workspace)
            request["code"] = inputs.script.text

    def _begin_part(self, name: str) -> None:
        self._name = name
        if name.startswith("files/"):
            self._sink = StagedFile(self.inputs.workspace, name.removeprefix("files/"))
        elif name.rpartition("/")[2] in COLUMNAR_FILES:
            from ..sources.content import Content

            self._sink = Content(self.inputs.tmp)

    def _discard_open_part(self) -> None:
        if self._sink:
            self._sink.discard()
        self._name, self._pieces, self._sink = "", [], None

    def _end_part(self) -> None:
        name, content, sink = self._name, b"".join(self._pieces), self._sink
        self._name, self._pieces, self._sink = "", [], None
        if isinstance(sink, StagedFile):
            self.fingerprints[sink.name] = sink.close()
            self.inputs.staged.append(sink.name)
            return
        if sink:
            sink.finish()
        self._keep(name, sink or content)

    def _keep(self, name: str, content: bytes | Content) -> None:
        inputs = self.inputs
        if name.startswith("earlier/") or (not self._loaded and (name == "data.json" or name.startswith("results/"))):
            inputs.tables.add_part(name, content)
        elif name.startswith(("tools.json", "tools/")):
            inputs.tool_parts[name] = content
        elif not isinstance(content, bytes):
            raise frames.ProtocolError(f"the input {name!r} is unknown or out of order")
        elif name == "call.json":
            inputs.call = json_text.parse(content)
        elif name == "env.json":
            self.environment = json_text.parse(content)
        elif name == "variables.json":
            inputs.variables = json_text.parse_to_keep(content)
            self._variables_name_data_file = data_file.NAME.encode() in content
        elif name == "check/context.json":
            inputs.context = json_text.parse_to_keep(content)
        elif name.startswith(_LIBRARIES):
            inputs.libraries[name.removeprefix(_LIBRARIES).removesuffix(".py")] = content.decode()
        elif name == "names.json":
            self.table_names = json_text.parse(content)
        elif name == "data.ref" and not self._loaded:
            self._chosen_part = content.decode()
        else:
            raise frames.ProtocolError(f"the input {name!r} is unknown or out of order")

    def _load_rows(self) -> None:
        self._loaded = True
        self.inputs.tables.choose(self._chosen_part)
        self._prepare_small_rows()

    def _prepare_small_rows(self) -> None:
        """Small rows are loaded in every form at once, which costs less than finding out what the code needs."""
        tables = self.inputs.tables
        # A staged file of the same name is the caller's own, and wins.
        if data_file.NAME not in self.fingerprints and data_file.is_cheap(tables):
            self.fingerprints[data_file.NAME] = data_file.write(self.inputs.workspace, tables)
        for table in tables.all():
            if table.is_small_json:
                table.prepare_rows()
