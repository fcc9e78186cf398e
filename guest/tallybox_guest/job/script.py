"""Takes a job's code from a file of the workspace, and calls one of its functions."""

from __future__ import annotations

import ast
import os
import sys
from importlib.util import decode_source

from ..shared import endings
from . import paths

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ..shared.messages import Call, Ending

_MAIN_TESTS = ("__name__ == '__main__'", "'__main__' == __name__")


class Script:
    """`text` is the file's code. If there is none to be had, `failure` says why."""

    def __init__(self, call: Call, workspace: str) -> None:
        self.name = call["script_path"].removeprefix(f"{paths.WORKSPACE}/")
        self.path = f"{workspace}/{self.name}"
        self.function_name = call.get("function_name")
        self.text = ""
        self.failure: Ending | None = None
        self.arguments = call.get("args") or {}
        try:
            if not os.path.isfile(self.path):  # Opening a named pipe would never return.
                raise FileNotFoundError
            with open(self.path, "rb") as file:
                self.text = decode_source(file.read())
        except OSError:
            message = f"script_path names {self.name!r}, which is not a readable file in the workspace"
            hint = "Stage the script with the request, or give its path from the workspace's root."
            self.failure = endings.new(1, "file_not_found", type="FileNotFoundError", message=message, hint=hint)
        except (SyntaxError, UnicodeError):
            message = f"the script {self.name!r} is not UTF-8 text"
            self.failure = endings.new(1, "syntax_error", type="SyntaxError", message=message, hint="Save it as UTF-8.")

    def take_over_process(self, namespace: dict[str, Any]) -> None:
        """As under `python script.py`, the script knows its own path and can import the modules beside it."""
        namespace["__file__"] = self.path
        sys.argv = [self.path]
        if (folder := os.path.dirname(self.path)) not in sys.path:
            sys.path.append(folder)

    def skip_main_block(self, tree: ast.Module) -> None:
        """A caller that names a function wants that to run, and not the script's own entry point as well."""
        for statement in tree.body:
            if isinstance(statement, ast.If) and ast.unparse(statement.test) in _MAIN_TESTS:
                statement.test = ast.copy_location(ast.Constant(False), statement.test)
