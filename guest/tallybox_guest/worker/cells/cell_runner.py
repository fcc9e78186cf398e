"""Runs one cell: as `Runner` runs a job, but among the variables of the cells before it."""

from __future__ import annotations

import sys

from ...adapters import determinism
from ...job import paths, source
from ...lineage.tracker import GIVEN
from ...shared import endings
from .. import shutdown
from ..runner import Runner
from . import result_variable

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ast
    from collections.abc import Coroutine
    from types import CodeType, ModuleType
    from typing import Any

    from ...job.channel import Channel
    from ...job.script import Script
    from ...shared.messages import Ending, Lineage, Run
    from .state import State

_ABSENT = object()


class CellRunner(Runner):
    """`given` are the names that the host bound for this cell."""

    def __init__(self, state: State, request: Run, channel: Channel, given: set[str]) -> None:
        self._state = state
        self._given = given
        self._has_begun = False
        self._built: set[str] = set()
        self._earlier_result = _ABSENT if "result" in given else state.namespace.get("result", _ABSENT)
        self._sets_result = False
        super().__init__(request, state.inputs, channel)
        self.outputs.last_figure = state.last_figure

    def _main_module(self) -> ModuleType:
        self._state.namespace["__file__"] = f"{self.inputs.workspace}/__main__.py"
        # A warning is shown once for each line number, which would hide those of a later cell.
        self._state.namespace.pop("__warningregistry__", None)
        return self._state.module

    def run(self) -> tuple[Ending, Lineage]:
        state = self._state
        self.take_over_process()
        try:
            ending = self.execute()
            if self.sender.in_job_process():
                state.interrupts.listen()
                ending = self._collect_unless_interrupted(ending)
        except KeyboardInterrupt:  # It came while rows were being built, before the code.
            ending = endings.new(endings.KILLED, "stopped")
        except (Exception, SystemExit) as error:  # Collecting runs the methods of the code's objects.
            ending = endings.collecting_failure(error)
        if not self.sender.in_job_process():
            shutdown.end_forked_child(ending)
        self.namespace.pop(source.FINAL_VALUE, None)
        state.open_files.flush()
        self.mention_stray_files()
        self.outputs.close()
        state.last_figure = self.outputs.last_figure
        return {**ending, "warnings": self.sender.warnings, "left_out": self.sender.left_out}, self._lineage()

    def _collect_unless_interrupted(self, ending: Ending) -> Ending:
        last_value = self.namespace.get("result", _ABSENT)
        try:
            return self._state.interrupts.allow(lambda: self.collect(ending))
        except KeyboardInterrupt:
            if "matplotlib.pyplot" in sys.modules:  # The next cell must not return this one's unfinished figures.
                sys.modules["matplotlib.pyplot"].close("all")
            return ending if ending["kind"] else endings.new(endings.KILLED, "stopped")
        finally:
            if self._watcher and last_value is not _ABSENT:  # It chose the answer, but the variable is the code's.
                self.namespace["result"] = last_value

    def _provide(self, tree: ast.Module) -> None:
        state = self._state
        needed = state.tracker.names_needed(tree, self.text)
        state.note_needs(needed)
        self._built = state.interrupts.allow(lambda: state.rows.provide(self.request, self.text, tree, needed))
        self._begin_tracking(tree, self.text)
        if self.inputs.script:
            state.tracker.note_read(f"{paths.WORKSPACE}/{self.inputs.script.name}")

    def _begin_tracking(self, tree: ast.Module, text: str) -> None:
        self._has_begun = True
        given = (self._given | self._built) & self.namespace.keys()
        self._state.tracker.begin(tree, text, paths.code_file, given)

    def _lineage(self) -> Lineage:
        if not self._has_begun:  # None of the code ran, but the host's names were bound.
            self._begin_tracking(source.parse(""), "")
        state = self._state
        lineage = state.tracker.end(with_digests=not state.environment.has_had_secrets)
        # To the host, `data` and `df` exist from the cell that brought their rows, whenever they are built.
        for name in self._given & state.rows.owed - self.namespace.keys():
            lineage["changed"][name] = {"from": [], "digest": GIVEN}
        for name in self._built - self._given:
            if name in lineage["changed"] and not lineage["changed"][name]["from"]:
                lineage["changed"][name]["from"] = [name]
        lineage["deleted"] = [name for name in lineage["deleted"] if name not in state.rows.owed]
        return lineage

    def _seed(self) -> None:
        if self._state.seed != self.request["seed"]:
            self._state.seed = self.request["seed"]
            determinism.start(self.request["seed"])

    def _evaluate(self, code: CodeType) -> Ending | None:
        evaluate = super()._evaluate
        try:
            return self._state.interrupts.allow(lambda: evaluate(code))
        except BaseException as error:
            self._state.tracker.note_failure(error)
            raise

    def _call(self, script: Script, name: str) -> Ending | None:
        self._state.tracker.note_call(name)
        return super()._call(script, name)

    def _await(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        """One loop serves all cells, since their tasks, locks and connections belong to it."""
        import asyncio

        state = self._state
        if state.event_loop is None or state.event_loop.is_closed():
            state.event_loop = asyncio.new_event_loop()
        task = state.event_loop.create_task(coroutine)
        try:
            return state.event_loop.run_until_complete(task)
        finally:
            if task.cancel():  # It was interrupted, and must not go on during a later cell.
                state.event_loop.run_until_complete(asyncio.wait([task]))

    def _needs_watcher(self, tree: ast.Module) -> bool:
        if self._earlier_result is not _ABSENT and "result" in self.text:
            self._sets_result = result_variable.is_surely_assigned(tree) or result_variable.is_added_to(tree)
            if not self._sets_result and "result" in self.text.replace("results", ""):
                return not self._is_result_asked_for()  # An assignment in a branch may give it the same object again.
        return super()._needs_watcher(tree)

    def _has_answer_in(self, name: str) -> bool:
        if name not in self.namespace:
            return False
        if self.request["return_var"] or self.namespace[name] is not self._earlier_result:
            return True
        return self._sets_result or bool(self._watcher and self._watcher.has_seen_assignment)

    def mention_stray_files(self) -> None:
        if self._names_scratch():
            warning = self._stray_files_warning()
            if warning and warning != self._state.stray_files_warning:
                self.sender.warn(warning)
            self._state.stray_files_warning = warning
