"""What code imports from `IPython.display`, out of habit from notebooks.

The code's own import statements are pointed here. A module named IPython would make libraries assume a notebook.
This module is outside the packages because its name is in hashed messages, such as that of a missing attribute.
"""

from __future__ import annotations

import ast
import binascii
import importlib.util
import os
import re
import sys
from types import SimpleNamespace

from .results import outputs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

__all__ = ["HTML", "Image", "Latex", "Markdown", "display"]

HTML = Latex = Markdown = str
display_module = sys.modules[__name__]
IPython = SimpleNamespace(display=display_module, core=SimpleNamespace(display=display_module))

_DISPLAY_MODULES = ("IPython.display", "IPython.core.display")
# How PNG, JPEG and GIF files begin in base64.
_BASE64 = re.compile(r"data:image/[\w+.-]+;base64,|(?=iVBORw0KGgo|/9j/|R0lGOD)")


def display(*objects: Any, **options: Any) -> Any:
    return outputs.of_running_job().display(*objects, **options)


class Image:
    """A picture from bytes, base64 or a file. `data` is None for one on the web, which is never fetched."""

    def __init__(self, data: Any = None, url: Any = None, filename: Any = None, *_: Any, **_options: Any) -> None:
        source = next((given for given in (data, filename, url) if given is not None), None)
        self.data: bytes | None = None
        if isinstance(source, str) and (prefix := _BASE64.match(source)):
            self.data = binascii.a2b_base64(source[prefix.end() :])
        elif isinstance(source, (bytes, bytearray, memoryview)):
            self.data = bytes(source)
        elif not isinstance(source, (str, os.PathLike)):
            raise TypeError(f"Image() takes bytes or a file's name, not {type(source).__name__}")
        elif not str(source).startswith(("http://", "https://")):
            with open(source, "rb") as file:
                self.data = file.read()

    def __repr__(self) -> str:
        return "<IPython.core.display.Image object>"


def redirect_imports(tree: ast.Module, text: str, module: str | None) -> None:
    """To this module, or to another that has `__all__`, `display_module` and `IPython` as this one does."""
    _Redirection(module or __name__, in_try_blocks=bool(module) or "Image" in text).visit(tree)


class _Redirection(ast.NodeTransformer):
    def __init__(self, module: str, *, in_try_blocks: bool) -> None:
        self._module = module
        self._names = importlib.import_module(module).__all__
        self._in_try_blocks = in_try_blocks
        self._is_installed = importlib.util.find_spec("IPython") is not None

    def visit_Try(self, node: ast.Try) -> ast.AST:
        """Code that is ready for a missing IPython keeps its own fallback, unless that would lose a picture."""
        return self.generic_visit(node) if self._in_try_blocks else node

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.AST:
        names = {alias.name for alias in node.names}
        has_names = names.issubset(self._names if self._is_installed else [*self._names, "*"])
        # In an interactive cell the error then names what is missing. A job's error is in released hashes.
        stands_in = has_names or (self._module != __name__ and not self._is_installed)
        if node.module in _DISPLAY_MODULES and stands_in:
            node.module = self._module
        elif node.module == "IPython" and names == {"display"} and not self._is_installed:
            return self._own_import("display_module", node.names[0].asname or "display", node)
        return node

    def visit_Import(self, node: ast.Import) -> list[ast.AST]:
        statements: list[ast.AST] = []
        for alias in node.names:
            if self._is_installed or alias.name not in ("IPython", *_DISPLAY_MODULES):
                statements.append(ast.copy_location(ast.Import([alias]), node))
            else:
                name = "display_module" if alias.asname and alias.name != "IPython" else "IPython"
                statements.append(self._own_import(name, alias.asname or "IPython", node))
        return statements

    def _own_import(self, name: str, bound_as: str, place: ast.AST) -> ast.AST:
        statement = ast.ImportFrom(self._module, [ast.alias(name, bound_as)], 0)
        return ast.fix_missing_locations(ast.copy_location(statement, place))
