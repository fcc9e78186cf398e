"""One cell's use of the worker's pipes."""

from __future__ import annotations

from ...job.channel import Channel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from .interrupts import Interrupts


class CellChannel(Channel):
    """No signal may raise in the middle of a frame, so each use ends with any interrupt that came meanwhile."""

    def __init__(self, reports: int, notices: int, interrupts: Interrupts) -> None:
        super().__init__(reports, notices)
        self._interrupts = interrupts

    def part(self, name: str, content: bytes) -> None:
        super().part(name, content)
        self._interrupts.catch_up()

    def progress(self, message: str | None, fraction: float | None) -> None:
        super().progress(message, fraction)
        self._interrupts.catch_up()

    def ask(self, calls: bytes, take: Callable[[str, bytes], None]) -> bool:
        are_whole = super().ask(calls, take)
        self._interrupts.catch_up()
        return are_whole
