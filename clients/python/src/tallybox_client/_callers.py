"""Where an operation's `Work` runs: on the calling thread, or for asyncio on another that can call back to the loop."""

import asyncio
import contextvars
import inspect
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any

from ._requests import Work
from .errors import EncodingError


class ThisThread:
    def call(self, function: Callable[[], Any]) -> Any:
        result = function()
        if inspect.isawaitable(result):
            if inspect.iscoroutine(result):
                result.close()
            raise EncodingError("an async cursor needs a conversation from AsyncClient")
        return result

    def raise_if_gone(self) -> None:
        pass


class Worker:
    """A thread for one operation's work, and the task that awaits it as that thread sees it.

    The thread is not from the loop's pool, since it may wait for a driver that itself needs a thread of that pool.
    """

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._thread = ThreadPoolExecutor(1, "tallybox-client")
        self._gone = False
        self._called: asyncio.Task[Any] | None = None

    async def run(self, work: Work) -> Any:
        return await self._loop.run_in_executor(self._thread, contextvars.copy_context().run, work.run, self)

    async def aclose(self) -> None:
        """Ends an async fetch that is under way, so that its connection is free before the task goes on."""
        self._gone = True
        self._thread.shutdown(wait=False)
        if self._called and self._called.cancel():
            await asyncio.wait([self._called])

    def call(self, function: Callable[[], Any]) -> Any:
        self.raise_if_gone()
        return asyncio.run_coroutine_threadsafe(self._on_loop(function), self._loop).result()

    def raise_if_gone(self) -> None:
        if self._gone:
            raise CancelledError

    async def _on_loop(self, function: Callable[[], Any]) -> Any:
        self.raise_if_gone()
        self._called = asyncio.current_task()
        result = function()
        return await result if inspect.isawaitable(result) else result
