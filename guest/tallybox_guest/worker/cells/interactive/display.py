"""What an interactive cell imports from `IPython.display`."""

from __future__ import annotations

import json
import os
import sys
from types import SimpleNamespace

from ....notebook import Image, display

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

__all__ = ["HTML", "JSON", "SVG", "Image", "Javascript", "Latex", "Markdown", "Math", "clear_output", "display"]

display_module = sys.modules[__name__]
IPython = SimpleNamespace(display=display_module, core=SimpleNamespace(display=display_module))


class _Typed:
    """Content of one media type, given as it is or by its file's name."""

    media_type = ""

    def __init__(self, data: Any = None, url: Any = None, filename: Any = None, **_options: Any) -> None:
        if filename is None and isinstance(data, (str, os.PathLike)) and os.path.isfile(data):
            filename = data
        if filename is not None:
            with open(filename, "rb") as file:
                data = file.read()
        self.data = data.decode() if isinstance(data, bytes) else data

    def _content(self) -> Any:
        return self.data

    def _repr_mimebundle_(self, **_options: Any) -> dict[str, Any]:
        return {self.media_type: self._content()}

    def __repr__(self) -> str:
        return f"<IPython.core.display.{type(self).__name__} object>"


class HTML(_Typed):
    media_type = "text/html"


class Markdown(_Typed):
    media_type = "text/markdown"


class Latex(_Typed):
    media_type = "text/latex"


class Math(Latex):
    def _content(self) -> str:
        return f"$\\displaystyle {self.data.strip('$')}$"


class SVG(_Typed):
    media_type = "image/svg+xml"


class Javascript(_Typed):
    media_type = "application/javascript"


class JSON(_Typed):
    media_type = "application/json"

    def _content(self) -> Any:
        return json.loads(self.data) if isinstance(self.data, str) else self.data


def clear_output(wait: bool = False) -> None:
    """All output stays, since it is the record."""
