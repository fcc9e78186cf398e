"""A cell whose result is what it displayed. The variable `result` means nothing here."""

from __future__ import annotations

import builtins
import os

from ....job import source
from ... import home, repair
from ..cell_runner import CellRunner
from . import magics
from .screen import Screen
from .shell_lines import Shell

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ast
    from types import CodeType

    from ....job.channel import Channel
    from ....shared.messages import Ending, Lineage, Run
    from ..state import State


class InteractiveRunner(CellRunner):
    _display_module = f"{__package__}.display"

    def __init__(self, state: State, request: Run, channel: Channel, given: set[str]) -> None:
        super().__init__(state, request, channel, given)
        self.outputs = self._screen = Screen(self.sender, self.inputs, self.text)
        self._screen.last_figure = state.last_figure
        self._home = home.HOME

    def run(self) -> tuple[Ending, Lineage]:
        variables = self.inputs.call.get("env", {})
        hidden = {name: os.environ.get(name) for name in variables}
        os.environ.update(variables)
        try:
            return super().run()
        finally:
            for name, value in hidden.items():
                os.environ.pop(name, None)
                os.environ.update({} if value is None else {name: value})

    def take_over_process(self) -> None:
        super().take_over_process()
        setattr(builtins, magics.SHELL, Shell(may_spawn="process_spawn" not in self.request["deny"]))
        if "cwd" in self.inputs.call:
            self._home = home.take_over_interpreter(self.inputs)

    def _repair(self) -> tuple[str, list[str]]:
        return repair.repair(magics.whole_cell(self.text) or self.text, magics.line)

    def _adapt(self, tree: ast.Module) -> None:
        home.rewrite_constants(tree, self._home)
        super()._adapt(tree)

    def _needs_watcher(self, tree: ast.Module) -> bool:
        return False

    def _evaluate(self, code: CodeType) -> Ending | None:
        try:
            if (folder := self.inputs.call.get("cwd")) and folder != self._state.first_folder:
                home.enter(folder, self._home, self.inputs.workspace, make=True)
                self._state.first_folder = folder
            return super()._evaluate(code)
        except BaseException as error:
            self._screen.error = error
            raise

    def collect(self, ending: Ending) -> Ending:
        self._screen.marks_places = False
        final = self.namespace.pop(source.FINAL_VALUE, None)
        if final is not None and not self._ends_in_a_semicolon():
            self._screen.show_result(final)
        self._screen.capture_open_figures()
        self._screen.send(ending["message"])
        return ending

    def _ends_in_a_semicolon(self) -> bool:
        last = self._final_expression
        if last is None or last.end_lineno is None:
            return False
        rest = source.split_lines(self.text)[last.end_lineno - 1].encode()[last.end_col_offset :]
        return rest.lstrip(b" )").startswith(b";")

    def mention_stray_files(self) -> None:
        """These programs fetch the files that they want, wherever those are."""
