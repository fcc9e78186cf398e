"""Keeps the wait for an answer off the event loop's clock.

Otherwise `asyncio.wait_for` would time out by how slow the application was, and a replay would go another way.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


class _Clock:
    """Takes the place of a loop's method `time`."""

    def __init__(self, real: Callable[[], float]) -> None:
        self._real = real
        self.behind = 0.0

    def __call__(self) -> float:
        return self._real() - self.behind


def stopped_during(wait: Callable[[], None]) -> None:
    asyncio = sys.modules.get("asyncio")
    loop = asyncio and asyncio._get_running_loop()
    if not loop:
        wait()
        return
    if not isinstance(loop.time, _Clock):
        loop.time = _Clock(loop.time)
    began = loop.time()
    wait()
    loop.time.behind += loop.time() - began
