"""Gathers what a job returns: its result, tables, figures and citations. Each module loads at its first use."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ..job.inputs import Inputs
    from ..sources.content import Content
    from ..sources.table import Table
    from .citations import Citations
    from .figures import Gallery
    from .sender import Sender
    from .tables import Tables

_DRAWING_MODULES = ("matplotlib.figure", "plotnine", "plotly.basedatatypes", "PIL.Image", "tallybox_guest.notebook")

current: Outputs | None = None


def of_running_job() -> Outputs:
    assert current is not None, "there are outputs only while a job or a rehearsal runs"
    return current


def _may_have_plots() -> bool:
    """Whether a drawing library is loaded. plotnine counts by itself, since it imports matplotlib only to draw."""
    return any(name in sys.modules for name in _DRAWING_MODULES)


class Outputs:
    def __init__(self, sender: Sender, inputs: Inputs, code: str) -> None:
        self.sender = sender
        self.inputs = inputs
        # What `plt.savefig` means before anything is drawn: in a notebook, the figure that an earlier cell showed.
        self.last_figure: Any = None
        # Made by `tallybox.tools` at its first use.
        self.toolbox: object = None
        self._code = code
        self._result = b""
        self._tables: Tables | None = None
        self._gallery: Gallery | None = None
        self._citations: Citations | None = None

    def tables(self) -> Tables:
        if self._tables is None:
            from .tables import Tables

            self._tables = Tables(self.sender)
        return self._tables

    def gallery(self) -> Gallery:
        if self._gallery is None:
            from .figures import Gallery

            self._gallery = Gallery(self.sender, self.last_figure)
        return self._gallery

    def citations(self) -> Citations:
        if self._citations is None:
            from .citations import Citations

            self._citations = Citations(self.inputs, self._code)
        return self._citations

    def add_queried_table(self, folder: str, parts: dict[str, bytes | Content]) -> Table:
        """Take the rows that a query tool gave, so that they can be cited."""
        table, *_ = [self.inputs.tables.add_part(f"{folder}/{name}", content) for name, content in parts.items()]
        if self._citations is not None:
            self._citations.add_queried_table(table)
        return table

    def display(self, *objects: Any, **_notebook_options: Any) -> Any:
        """Show each object: a DataFrame or Series as a table, a plot or image as a figure, the rest as text."""
        from .dataframes import as_frame

        for value in objects:
            frame = as_frame(value)
            if frame is not None and self.sender.in_job_process():
                self.tables().add(frame)
            elif not self.capture_if_drawing(value, strict=True):
                print(value)

    def capture_open_figures(self) -> None:
        if "matplotlib.pyplot" in sys.modules:
            self.gallery().show_open(strict=False)

    def capture_if_drawing(self, value: Any, *, strict: bool = False) -> bool:
        """If `value` is nothing but what a plotting call returns, capture its figures."""
        return _may_have_plots() and self.gallery().show_if_drawing(value, strict=strict)

    def send_result(self, value: Any, name: str) -> None:
        self._result = self._send_value("result.json", value, name)

    def send_expression(self, value: Any) -> None:
        """Send the value of a final expression, unless it says the same as the result."""
        if self._tables is not None:
            self._tables.stop_sending_repeats()
        self._send_value("expression.json", value, "expression")

    def _send_value(self, part: str, value: Any, name: str) -> bytes:
        """Returns the value's JSON as it was before any shortening."""
        from . import encoding, values

        limit = self.sender.limits["result_bytes"]
        converter = values.Converter(limit, self.sender.warn, name, self._attach)
        plain = converter.convert(value)
        content = fitted = encoding.to_json(plain)
        if content == self._result:
            return content
        if len(content) > limit or converter.skipped:
            from . import shortening

            short, fitted = shortening.fit(plain, content, limit)
            if converter.skipped:
                total = shortening.count_items(plain) + converter.skipped
                self.sender.leave_out(part, shortening.count_items(short), total, "items")
            else:
                self.sender.leave_out(part, len(fitted), len(content), "bytes")
        self.sender.channel.part(part, fitted)
        return content

    def _attach(self, value: Any, name: str) -> dict[str, str | None] | None:
        """If `value` is a table or a figure, send it as a part of its own and return what stands for it in the JSON."""
        from .dataframes import as_frame

        if (frame := as_frame(value)) is not None:
            return {"table": self.tables().add(frame, name, in_result=True)}
        if _may_have_plots() and (figure := self.gallery().figure_of(value)) is not None:
            return {"figure": self.gallery().show(figure, strict=False)}
        return None

    def close(self) -> None:
        """Send the citations, and note how many tables and figures were left out."""
        if self._gallery is not None:
            self.last_figure = self._gallery.last
        if self._citations is not None and self._citations.cited:
            self.sender.channel.part("citations.json", self._citations.to_json())
        for part, collection in (("tables", self._tables), ("figures", self._gallery)):
            if collection is not None and collection.kept < collection.total:
                self.sender.leave_out(part, collection.kept, collection.total, "items")
