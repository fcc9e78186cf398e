"""Turns the supervisor's signals into a KeyboardInterrupt, but only where that leaves the interpreter fit to go on.

The supervisor repeats them until the cell ends, so one that comes at a bad moment can simply be let pass.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import sys
from time import monotonic

from ...job import channel, paths

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import TypeVar

    Value = TypeVar("Value")

# Code that has been interrupted gets this long for its `finally` blocks before it is interrupted again.
_CLEAN_UP_SECONDS = 0.5


class Interrupts:
    def __init__(self) -> None:
        self.has_come = False
        self._raised_at = 0.0
        self.listen()

    def listen(self) -> None:
        """Take the signals back, in case a cell has set a handler of its own."""
        for number in (_signal.SIGINT, _signal.SIGURG):
            _signal.signal(number, self._on_signal)

    def catch_up(self) -> None:
        """Raise an interrupt that was let pass, if this is a better moment."""
        if self.has_come:
            self._on_signal(0, sys._getframe())

    def begin_cell(self) -> None:
        self.listen()
        self.has_come, self._raised_at = False, 0.0

    def allow(self, step: Callable[[], Value]) -> Value:
        """Run `step`, which may be interrupted."""
        if self.has_come:
            raise KeyboardInterrupt
        return _interruptible(step)

    def _on_signal(self, _number: int, frame: FrameType | None) -> None:
        self.has_come = True
        if monotonic() - self._raised_at >= _CLEAN_UP_SECONDS and _may_raise_in(frame):
            self._raised_at = monotonic()
            raise KeyboardInterrupt


def _interruptible(step: Callable[[], Value]) -> Value:
    return step()


def _may_raise_in(frame: FrameType | None) -> bool:
    """Not in the middle of a frame for the supervisor, nor of a library's import: numpy's cannot be tried twice."""
    is_in_own_code = False
    while frame is not None:
        code = frame.f_code
        if code is _interruptible.__code__:
            return True
        is_in_own_code = is_in_own_code or paths.is_own(code.co_filename)
        if frame.f_globals is vars(channel) or (code.co_name == "_find_and_load" and not is_in_own_code):
            return False
        frame = frame.f_back
    return False
