"""Sends a job's parts, and keeps count of the room that is left, the warnings and whatever was left out.

Only the job's own process sends parts: a forked child shares the channel but not the counts kept here.
"""

from __future__ import annotations

import _thread
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from ..job.channel import Channel
    from ..shared.messages import LeftOut, Limits


_MAX_WARNINGS = 20


class Sender:
    def __init__(self, limits: Limits, channel: Channel) -> None:
        self.limits = limits
        self.channel = channel
        self.room = limits["output_bytes"]
        self.warnings: list[str] = []
        self.left_out: list[LeftOut] = []
        self.lock = _thread.RLock()
        self.on_sent: Callable[[str], None] = lambda _: None
        self._pid = os.getpid()

    def in_job_process(self) -> bool:
        return os.getpid() == self._pid

    def send(self, name: str, content: bytes) -> None:
        """Send a table or a figure, which count against `output_bytes`."""
        self.room -= len(content)
        self.channel.part(name, content)
        self.on_sent(name)

    def warn(self, text: str) -> None:
        if text not in self.warnings and len(self.warnings) < _MAX_WARNINGS:
            self.warnings.append(text)

    def leave_out(self, part: str, kept: int, total: int, unit: str) -> None:
        self.left_out.append({"part": part, "kept": kept, "total": total, "unit": unit})
