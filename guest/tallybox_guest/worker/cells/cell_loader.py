"""Takes the input frames of one request of a notebook. Its files never come this way: the supervisor stages them."""

from __future__ import annotations

from ...shared import frames
from ...sources import json_text
from ..loading import Loader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ...shared.messages import CellFacts, CellSetting, Run
    from ...sources.content import Content


class CellLoader(Loader):
    """`inputs` holds only what came with this request."""

    def __init__(self, workspace: str, tmp: str) -> None:
        super().__init__(workspace, tmp)
        self.facts: CellFacts | None = None
        self.default_variables = b"{}"
        self.setting: CellSetting = {"proxy": {}, "has_own_data_file": False, "names": None}

    def read(self, input_fd: int) -> Run:
        """Wait for the whole request."""
        while True:
            kind, payload = frames.read(input_fd)
            if kind == frames.CELL:
                self.setting = json_text.parse(payload)
            elif kind != frames.BLOCKED:  # Such a frame is left over from the last cell.
                self.accept(kind, payload)
            if kind == frames.RUN:
                request: Run = json_text.parse(payload)
                return request

    def _keep(self, name: str, content: bytes | Content) -> None:
        if name == "notebook/cell.json" and isinstance(content, bytes):
            self.facts = json_text.parse(content)
        elif name == "notebook/variables.json" and isinstance(content, bytes):
            self.default_variables = content
        else:
            super()._keep(name, content)

    def _prepare_small_rows(self) -> None:
        """What is made of the rows depends on what the notebook already has."""
