"""Sends a job's result, tables, figures and citations, within its limits, and notes whatever was left out.

Only the job's own process sends parts: a forked child shares the channel but not the counts kept here.
"""

from __future__ import annotations

import _thread
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .citations import Citations
    from .figures import Gallery
    from .frames import Channel
    from .inputs import Inputs
    from .tables import Tables

_MAX_WARNINGS = 20
_DRAWING_MODULES = ("matplotlib.figure", "plotnine", "PIL.Image", f"{__package__}.notebook")

current: Outputs | None = None


def may_have_plots() -> bool:
    """plotnine makes its plots without matplotlib, which it imports only to draw one."""
    return any(name in sys.modules for name in _DRAWING_MODULES)


class Outputs:
    def __init__(self, limits: dict[str, int], inputs: Inputs, channel: Channel, code: str) -> None:
        self.limits = limits
        self.channel = channel
        self.room = limits["output_bytes"]
        self.warnings: list[str] = []
        self.left_out: list[dict[str, Any]] = []
        self.lock = _thread.RLock()
        self._inputs = inputs
        self._code = code
        self._result = b""
        self._pid = os.getpid()
        self._tables: Tables | None = None
        self._gallery: Gallery | None = None
        self._citations: Citations | None = None

    def in_job_process(self) -> bool:
        return os.getpid() == self._pid

    def tables(self) -> Tables:
        if self._tables is None:
            from .tables import Tables

            self._tables = Tables(self)
        return self._tables

    def gallery(self) -> Gallery:
        if self._gallery is None:
            from .figures import Gallery

            self._gallery = Gallery(self)
        return self._gallery

    def citations(self) -> Citations:
        if self._citations is None:
            from .citations import Citations

            self._citations = Citations(self._inputs, self._code)
        return self._citations

    def send(self, name: str, content: bytes) -> None:
        """Send a table or a figure, which count against `output_bytes`."""
        self.room -= len(content)
        self.channel.part(name, content)

    def warn(self, text: str) -> None:
        if text not in self.warnings and len(self.warnings) < _MAX_WARNINGS:
            self.warnings.append(text)

    def leave_out(self, part: str, kept: int, total: int, unit: str) -> None:
        self.left_out.append({"part": part, "kept": kept, "total": total, "unit": unit})

    def display(self, *objects: Any, **_notebook_options: Any) -> None:
        """Show each object: a DataFrame or Series as a table, a plot or image as a figure, the rest as text."""
        from . import values

        for value in objects:
            frame = values.as_frame(value)
            if frame is not None and self.in_job_process():
                self.tables().add(frame)
            elif not self.capture_if_drawing(value, strict=True):
                print(value)

    def capture_open_figures(self) -> None:
        if "matplotlib.pyplot" in sys.modules:
            self.gallery().show_open(strict=False)

    def capture_if_drawing(self, value: Any, *, strict: bool = False) -> bool:
        """If `value` is nothing but what a plotting call returns, capture its figures."""
        return may_have_plots() and self.gallery().show_if_drawing(value, strict=strict)

    def send_result(self, value: Any, name: str) -> None:
        self._result = self._send_value("result.json", value, name)

    def send_expression(self, value: Any) -> None:
        """Send the value of a final expression, unless it says the same as the result."""
        if self._tables is not None:
            self._tables.repeat_none()
        self._send_value("expression.json", value, "expression")

    def _send_value(self, part: str, value: Any, name: str) -> bytes:
        """Returns the value's JSON as it was before any shortening."""
        from . import values

        limit = self.limits["result_bytes"]
        converter = values.Converter(self, limit, name)
        plain = converter.convert(value)
        content = fitted = values.to_json(plain)
        if content == self._result:
            return content
        if len(content) > limit or converter.skipped:
            from . import shortening

            short, fitted = shortening.fit(plain, content, limit)
            if converter.skipped:
                total = shortening.count_items(plain) + converter.skipped
                self.leave_out(part, shortening.count_items(short), total, "items")
            else:
                self.leave_out(part, len(fitted), len(content), "bytes")
        self.channel.part(part, fitted)
        return content

    def close(self) -> dict[str, Any]:
        """Send the citations, and return the `warnings` and `left_out` of the `Exit` frame."""
        if self._citations is not None and self._citations.cited:
            self.channel.part("citations.json", self._citations.to_json())
        for part, collection in (("tables", self._tables), ("figures", self._gallery)):
            if collection is not None and collection.kept < collection.total:
                self.leave_out(part, collection.kept, collection.total, "items")
        return {"warnings": self.warnings, "left_out": self.left_out}
