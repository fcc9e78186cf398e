"""Where an operation's `Work` runs: on the calling thread, or for asyncio on another that can call back to the loop."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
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


class BackgroundLoop:
    """The event loop on which a blocking client awaits async tools. It lasts, so that they can keep connections."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: Future[tuple[asyncio.AbstractEventLoop, asyncio.Event]] | None = None

    def submit(self, awaitable: Awaitable[Any]) -> Future[Any]:
        with self._lock:
            if self._running is None:
                self._running = Future()
                serve = self._serve(self._running)
                threading.Thread(target=asyncio.run, args=[serve], name="tallybox-client-loop", daemon=True).start()
            loop, _ = self._running.result()
        return asyncio.run_coroutine_threadsafe(_keeping_the_loop(awaitable), loop)

    def close(self) -> None:
        with self._lock:
            running, self._running = self._running, None
        if running:
            loop, closed = running.result()
            loop.call_soon_threadsafe(closed.set)

    @staticmethod
    async def _serve(running: Future[tuple[asyncio.AbstractEventLoop, asyncio.Event]]) -> None:
        closed = asyncio.Event()
        running.set_result((asyncio.get_running_loop(), closed))
        await closed.wait()


class _Exit(Exception):
    """Carries an exception that would end the loop to the thread that waits."""


async def _keeping_the_loop(awaitable: Awaitable[Any]) -> Any:
    try:
        return await awaitable
    except (KeyboardInterrupt, SystemExit) as error:
        raise _Exit(error) from None


class ThreadsWithLoop:
    """The threads of a blocking client that run tools. Closing it cancels what they await."""

    def __init__(self, loop: BackgroundLoop) -> None:
        self._loop = loop
        self._gone = False
        self._awaited: list[Future[Any]] = []

    def call(self, function: Callable[[], Any]) -> Any:
        self.raise_if_gone()
        if not inspect.isawaitable(result := function()):
            return result
        self._awaited.append(future := self._loop.submit(result))
        if self._gone:
            future.cancel()
        try:
            return future.result()
        except _Exit as exit:
            raise exit.args[0] from None

    def raise_if_gone(self) -> None:
        if self._gone:
            raise CancelledError

    def close(self) -> None:
        self._gone = True
        for future in self._awaited:
            future.cancel()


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
