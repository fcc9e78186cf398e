"""One cell's use of the worker's pipes."""

from __future__ import annotations

import select

from ...job.channel import Channel
from ...shared import frames

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .interrupts import Interrupts


class CellChannel(Channel):
    """Silent once its cell has ended, since a thread that the cell left behind may still report progress."""

    def __init__(self, reports: int, notices: int, interrupts: Interrupts) -> None:
        super().__init__(reports, notices)
        self._interrupts = interrupts
        self._is_open = True

    def part(self, name: str, content: bytes) -> None:
        super().part(name, content)
        self._interrupts.catch_up()

    def progress(self, message: str | None, fraction: float | None) -> None:
        super().progress(message, fraction)
        self._interrupts.catch_up()  # A tight loop spends most of its time here, where no signal may raise.

    def blocked_hosts(self) -> list[str]:
        """The pipe also carries the next cell, so here the names come as frames."""
        while self._is_ours(self._notices) and select.select([self._notices], [], [], 0)[0]:
            self._blocked += frames.read(self._notices)[1] + b"\n"
        return self._blocked.decode().split()

    def end_with(self, encoded: bytes) -> bool:
        with self._lock:
            was_sent = self.send(encoded)
            self._is_open = False
        return was_sent

    def _write(self, encoded: bytes) -> None:
        if self._is_open:
            super()._write(encoded)
