"""Runs one job's code as `__main__` and reports how it ended.

Whatever the code raises, `run` returns the job's part of the `Exit` frame. Modules that only some jobs need are
imported when they are needed, because a cold sandbox pays for each one.
"""

from __future__ import annotations

import os
import sys

from ..adapters import determinism, interpreter
from ..job import paths, source
from ..results import outputs
from ..results.sender import Sender
from ..shared import endings
from ..shared.origin import IS_WASI
from . import provision, shutdown

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ast
    from collections.abc import Coroutine
    from types import CodeType, ModuleType
    from typing import Any

    from ..job.channel import Channel
    from ..job.inputs import Inputs
    from ..job.script import Script
    from ..shared.messages import Ending, Run
    from .loop_variable import Watcher

_CO_COROUTINE = 0x80
_SCRATCH_WORDS = ("tmp", "temp", "home", "~")


def run(request: Run, inputs: Inputs, channel: Channel) -> Ending:
    """Run the job and do what an interpreter does at exit. Call it once per process."""
    interpreter.install()
    runner = Runner(request, inputs, channel)
    runner.take_over_process()
    ending = runner.execute()
    if not runner.sender.in_job_process():
        shutdown.end_forked_child(ending)
    shutdown.join_threads()
    ending = runner.collect(ending)
    shutdown.finish()
    runner.mention_stray_files()
    runner.outputs.close()
    return {**ending, "warnings": runner.sender.warnings, "left_out": runner.sender.left_out}


class Runner:
    """The steps of `run`. A rehearsal calls only `execute` and `collect`, which leave the process as it was.

    `cells.cell_runner` overrides the steps that differ in a notebook.
    """

    # The module that stands in for `IPython.display`, if that is not `notebook`.
    _display_module: str | None = None

    def __init__(self, request: Run, inputs: Inputs, channel: Channel) -> None:
        self.request = request
        self.inputs = inputs
        self.channel = channel
        self.text = request["code"]
        self._last_line = 1
        self._final_expression: ast.expr | None = None
        self._watcher: Watcher | None = None
        self._uses_shared_tmp = inputs.tmp != "/tmp" and "/tmp" in self.text
        self.sender = Sender(request["limits"], channel)
        self.outputs = outputs.Outputs(self.sender, inputs, self.text)
        # Holds the value of the function that the caller named, once that has returned.
        self._returned: list[Any] = []
        self.module = self._main_module()
        self.namespace = vars(self.module)

    def _main_module(self) -> ModuleType:
        inputs, module = self.inputs, type(sys)("__main__")
        namespace = vars(module)
        namespace.update(
            __file__=f"{inputs.workspace}/__main__.py",
            __builtins__=sys.modules["builtins"],
            display=self.outputs.display,
            results=inputs.results,
        )
        if inputs.tables.chosen and inputs.tables.chosen.is_small_json:
            namespace["data"] = inputs.tables.chosen.rows()
        namespace.update(inputs.variables)
        return module

    def take_over_process(self) -> None:
        inputs = self.inputs
        paths.set_scratch(inputs.workspace, inputs.tmp)
        sys.modules["__main__"] = self.module
        sys.argv = [self.namespace["__file__"]]
        if self.request["check"]:
            from . import checks

            self.namespace["context"] = checks.read_only(inputs.context)
            checks.serve_libraries(inputs.libraries)
        elif inputs.workspace not in sys.path:
            # The workspace comes last, so that no file in it replaces an installed module, preloaded or not.
            sys.path.append(inputs.workspace)
        if inputs.script:
            inputs.script.take_over_process(self.namespace)
        if inputs.workspace != paths.WORKSPACE:
            from . import relocation

            relocation.translate_output()
        if self._uses_shared_tmp:
            from ..diagnosis import stray_files

            stray_files.watch_shared_tmp()
        if "tempfile" in self.text or inputs.has_modules:
            from ..diagnosis import stray_files

            stray_files.watch_tempfile(inputs.workspace)
        if "pip" in self.text and "install" in self.text:
            from ..adapters import installs

            installs.refuse()
        if "cite" in inputs.with_modules(self.text):
            self.outputs.citations()  # Notes each row's position before the code can reorder them.

    def execute(self) -> Ending:
        outputs.current = self.outputs
        if self.inputs.script and self.inputs.script.failure:
            return self.inputs.script.failure
        try:
            code = self._compile()
        except (SyntaxError, ValueError, RecursionError, OverflowError) as error:
            from ..diagnosis import failures

            return failures.from_compiling(error, self)
        if isinstance(code, dict):
            return code
        self._seed()
        try:
            return self._evaluate(code) or endings.new(0, clean=True)
        except BaseException as error:
            if isinstance(error, SystemExit) and _means_success(error.code):
                return endings.new(0, clean=True)
            from ..diagnosis import failures

            return failures.from_running(error, self)

    def _seed(self) -> None:
        determinism.start(self.request["seed"])

    def _evaluate(self, code: CodeType) -> Ending | None:
        """Returns an ending if the code lacks the function that the caller named."""
        script = self.inputs.script
        recursion_limit = sys.getrecursionlimit()
        try:
            if code.co_flags & _CO_COROUTINE:
                self._await(eval(code, self.namespace))
            else:
                exec(code, self.namespace)
            if script and script.function_name:
                return self._call(script, script.function_name)
        finally:
            if sys.getrecursionlimit() < recursion_limit:  # Reporting needs the depth back.
                sys.setrecursionlimit(recursion_limit)
        if "plotnine" in sys.modules and source.FINAL_VALUE in self.namespace:
            self._draw_final_plot()
        return None

    def _await(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        import asyncio

        return asyncio.run(coroutine)

    def _call(self, script: Script, name: str) -> Ending | None:
        if not callable(function := self.namespace.get(name)):
            from ..diagnosis import failures

            return failures.missing_function(name, self)
        value = function(**script.arguments)
        self._returned = [self._await(value) if type(value).__name__ == "coroutine" else value]
        return None

    def _draw_final_plot(self) -> None:
        """A plotnine plot checks its columns only when drawn, and a mistake there is the last statement's failure."""
        step = compile("\n" * (self._last_line - 1) + "draw(plot)", paths.code_file, "exec")
        exec(step, {"draw": self.outputs.gallery().figure_of, "plot": self.namespace[source.FINAL_VALUE]})

    def _compile(self) -> CodeType | Ending:
        """The code object, or the ending of a job that preflight refuses."""
        source.remember(self.text, paths.code_file, self.namespace["__file__"])
        try:
            tree = source.parse(self.text)
        except SyntaxError:
            if self.request["check"]:
                raise
            self.text, notes = self._repair()
            self.sender.warnings.extend(notes)
            source.remember(self.text, paths.code_file, self.namespace["__file__"])
            tree = source.parse(self.text)
        if self.request["deny"]:
            from . import preflight

            if denial := preflight.first_denial(tree, self.text, self.request["deny"]):
                return denial
        if self.inputs.script and self.inputs.script.function_name:
            self.inputs.script.skip_main_block(tree)
        self._provide(tree)
        self._warn_of_escapes(tree)
        self._adapt(tree)
        if IS_WASI:
            from ..adapters.wide_integers import rewriting

            if self.inputs.is_notebook or self.inputs.has_modules or rewriting.may_have_arrays(self.text):
                return rewriting.build(tree, source.build)
        return source.build(tree)

    def _repair(self) -> tuple[str, list[str]]:
        from . import repair

        return repair.repair(self.text)

    def _provide(self, tree: ast.Module) -> None:
        provision.provide(self.namespace, self.inputs, self.request, self.text, tree)

    def _warn_of_escapes(self, tree: ast.Module) -> None:
        text = self.text
        in_comment = "\\n" in text and any("\\n" in line.partition("#")[2] for line in text.split("\n"))
        has_entity = "&" in text and any(start in text for start in ("&amp;", "&lt;", "&gt;", "&quot;", "&apos;", "&#"))
        if in_comment or has_entity:
            from ..diagnosis import escapes

            if in_comment and (warning := escapes.comment_warning(text, tree)):
                self.sender.warn(warning)
            if has_entity and (warning := escapes.entity_warning(tree, self.inputs)):
                self.sender.warn(warning)

    def _adapt(self, tree: ast.Module) -> None:
        if self.inputs.workspace != paths.WORKSPACE and paths.WORKSPACE in self.text:
            from . import relocation

            relocation.rewrite_constants(tree, self.inputs.workspace)
        if paths.MOUNTS in self.text and os.path.realpath(paths.DATA_FOLDER) != self.inputs.workspace:
            from . import relocation

            relocation.stand_in_for_data_folder(tree, self.text, self.inputs)
        if "IPython" in self.text:
            from .. import notebook

            notebook.redirect_imports(tree, self.text, self._display_module)
        self._last_line = tree.body[-1].lineno if tree.body else 1
        self._final_expression = source.keep_final_value(tree)
        if self._needs_watcher(tree):
            from .loop_variable import Watcher

            self._watcher = Watcher(tree, self.namespace)

    def _needs_watcher(self, tree: ast.Module) -> bool:
        return not self._is_result_asked_for() and source.may_bind_incidentally(tree.body, "result")

    def _is_result_asked_for(self) -> bool:
        """A caller that names the variable, or code that ends with it, means whatever it holds."""
        return bool(self.request["return_var"]) or getattr(self._final_expression, "id", None) == "result"

    def _has_answer_in(self, name: str) -> bool:
        return name in self.namespace

    def collect(self, ending: Ending) -> Ending:
        """Send the result and the figures that are still open. A job that ended by an exception has no result."""
        final = self.namespace.pop(source.FINAL_VALUE, None)
        name = self.request["return_var"] or "result"
        self.outputs.capture_open_figures()
        if final is not None and self.outputs.capture_if_drawing(final):
            final = None
        if not ending["clean"]:
            return ending
        if self.inputs.script and self.inputs.script.function_name:
            for value in self._returned:
                self.outputs.send_result(value, name)
            return ending
        if self._watcher and self._watcher.restore() and self._has_answer_in(name):
            self.sender.warn(
                "The name `result` was used again, by a loop or the like, after the code assigned it. The result is "
                "the value that was assigned. Give the other variable a name of its own."
            )
        if self._has_answer_in(name):
            self.outputs.send_result(self.namespace[name], name)
            if final is not None and final is not self.namespace[name] and self._ends_in_an_answer():
                self.outputs.send_expression(final)
        elif self.request["return_var"]:
            from ..diagnosis import failures

            return ending if ending["kind"] else failures.missing_return_var(name, self)
        elif final is not None:
            self.outputs.send_result(final, name)
        return ending

    def _ends_in_an_answer(self) -> bool:
        if self.request["check"] or self._final_expression is None:  # A check answers by its result alone.
            return False
        from . import side_effects

        return not side_effects.is_only_effect(self._final_expression, self.namespace)

    def mention_stray_files(self) -> None:
        # A path can also come from a variable or a staged module. Other jobs are spared the search.
        may_have_any = self.inputs.variables or self.inputs.staged or self._names_scratch()
        if may_have_any and (warning := self._stray_files_warning()):
            self.sender.warn(warning)

    def _names_scratch(self) -> bool:
        text = self.text.lower()
        return any(word in text for word in _SCRATCH_WORDS)

    def _stray_files_warning(self) -> str | None:
        tmp = self.inputs.tmp
        try:
            is_untouched = os.listdir(tmp) == ["home"] and not os.listdir(f"{tmp}/home")
        except OSError:
            is_untouched = False
        if is_untouched and not self._uses_shared_tmp:
            return None
        from ..diagnosis import stray_files

        return stray_files.warning(self.inputs.workspace, tmp, self.text)


def _means_success(code: object) -> bool:
    # A numpy integer is no `int`, but whoever passes one to `sys.exit` means a status.
    return code is None or (hasattr(code, "__index__") and code == os.EX_OK)
