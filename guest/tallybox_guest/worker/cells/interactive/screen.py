"""What a cell displays, in order. It becomes the cell's result, in the form that docs/compatibility.md gives."""

from __future__ import annotations

import contextlib
import os
import sys

from ....results import encoding
from ....results.outputs import Outputs
from . import bundles

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ....job.inputs import Inputs
    from ....results.sender import Sender

_MOST_DISPLAYS = 10_000
# For the JSON around the entries.
_MARGIN = 100
# Stands in stdout where something was shown, so that a Jupyter client gets both in their order. Unicode sets it aside
# for such a use.
_PLACE = "\ufdd0".encode()


class DisplayHandle:
    """What was shown stays, since it is the record, so an update is shown after it."""

    def __init__(self, screen: Screen) -> None:
        self.display = self.update = screen.display


class Screen(Outputs):
    def __init__(self, sender: Sender, inputs: Inputs, code: str) -> None:
        super().__init__(sender, inputs, code)
        self.error: BaseException | None = None
        self._entries: list[bytes] = []
        self._room = sender.limits["result_bytes"] - _MARGIN
        self._left_out = 0
        self._result_figure: int | None = None
        # Once the code has ended there is no more text to keep an order with.
        self.marks_places = inputs.call.get("style") == "jupyter"
        sender.on_sent = lambda name: self._mark_place() if name.startswith("figures/") else None

    def _mark_place(self) -> None:
        if self.marks_places:
            # The code may have closed or replaced its stdout.
            with contextlib.suppress(OSError, ValueError, AttributeError):
                sys.stdout.flush()
                os.write(1, _PLACE)

    def display(self, *objects: Any, raw: bool = False, display_id: Any = None, **_options: Any) -> Any:
        for value in objects:
            if not self.sender.in_job_process():
                print(value)
            elif raw:
                self._add(bundles.plain(value), is_result=False)
            elif not self.capture_if_drawing(value, strict=True):
                self._add(self._bundle(value), is_result=False)
        return DisplayHandle(self) if display_id else None

    def show_result(self, value: Any) -> None:
        before = self._figures()
        if not self.capture_if_drawing(value):
            self._add(self._bundle(value), is_result=True)
        elif self._figures() > before and not isinstance(value, (list, tuple, dict)):
            self._result_figure = self._figures()

    def _bundle(self, value: Any) -> dict[str, Any]:
        return bundles.of(value, self.sender.warn, as_data=self.inputs.call.get("style") == "e2b", room=self._room)

    def _figures(self) -> int:
        return self._gallery.kept if self._gallery else 0

    def _add(self, bundle: dict[str, Any], *, is_result: bool) -> None:
        """A form that does not fit is left out whole, the largest first."""
        with self.sender.lock:
            while bundle and (is_result or len(self._entries) < _MOST_DISPLAYS):
                entry = encoding.to_json({"data": bundle, "is_result": is_result, "after_figures": self._figures()})
                if len(entry) < self._room:
                    self._room -= len(entry) + 1
                    self._entries.append(entry)
                    self._mark_place()
                    return
                largest = max(bundle, key=lambda kind: len(encoding.to_json(bundle[kind])))
                self.sender.warn(f"The {largest} of a value was left out: it is over the limit (`result_bytes`).")
                del bundle[largest]
            self._left_out += 1

    def send(self, recorded_message: str | None) -> None:
        """The record shortens an exception's message, and some programs read their answer from it."""
        fields = [b'"displays":[%b]' % b",".join(self._entries)] if self._entries else []
        if self._result_figure:
            fields.append(b'"result_figure":%d' % self._result_figure)
        if self.error is not None and (message := bundles.text_of(self.error, str)) != recorded_message:
            if len(encoded := encoding.to_json(message)) < self._room:
                fields.append(b'"error_message":%b' % encoded)
            else:
                self.sender.warn("The exception's message was shortened: it is over the limit (`result_bytes`).")
        if self._left_out:
            self.sender.warn(f"{self._left_out} displayed values were left out, since there was no room for them.")
        if fields:
            self.sender.channel.part("result.json", b"{%b}" % b",".join(fields))
