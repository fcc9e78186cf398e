"""The asyncio client: carries out the same plans as the blocking one, with `httpx.AsyncClient`."""

import asyncio
import functools
import inspect
import itertools
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Coroutine, Mapping
from contextlib import aclosing, closing
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar, cast

import httpx

from . import _recording
from ._client import ClientPlans
from ._conversation import ConversationPlans
from ._endpoint import Endpoint, is_loopback
from ._events import aread_events
from ._models import Check, Event
from ._replies import error_from_response, raising_transport_errors
from ._requests import UPLOAD_CHUNK_BYTES, Plan, Request
from ._retry import Retry
from .errors import TallyboxError

P = ParamSpec("P")
S = TypeVar("S")
T = TypeVar("T")


class _Runner(Protocol):
    async def _run(self, plan: Plan[T]) -> T: ...


def _awaitable(plan: Callable[Concatenate[S, P], Plan[T]]) -> Callable[Concatenate[S, P], Coroutine[Any, Any, T]]:
    @functools.wraps(plan)
    async def method(self: S, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await cast(_Runner, self)._run(plan(self, *args, **kwargs))

    return method


async def _chunks(path: Path) -> AsyncIterator[bytes]:
    with path.open("rb") as file:
        while chunk := await asyncio.to_thread(file.read, UPLOAD_CHUNK_BYTES):
            yield chunk


class AsyncClient(ClientPlans):
    """`Client` for asyncio, with the same arguments and methods."""

    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        retry: Retry | None = None,
        timeout: float = 60,
        exec_timeout: float = 900,
        http: httpx.AsyncClient | None = None,
    ) -> None:
        super().__init__(Endpoint.resolve(url, key, timeout, exec_timeout), retry or Retry())
        # Given a transport, httpx ignores the environment's proxies and still reads its certificate settings.
        direct = is_loopback(self._endpoint.url)
        self._http = http or httpx.AsyncClient(transport=httpx.AsyncHTTPTransport() if direct else None)

    exec = _awaitable(ClientPlans._exec)
    execution = _awaitable(ClientPlans._execution)
    stop = _awaitable(ClientPlans._stop)
    output = _awaitable(ClientPlans._output)
    upload = _awaitable(ClientPlans._upload)
    download = _awaitable(ClientPlans._download)
    tools = _awaitable(ClientPlans._tools)

    def conversation(self, id: str, *, checks: Mapping[str, Check] | None = None) -> "AsyncConversation":
        """A handle on a conversation, which comes into being on first use."""
        return AsyncConversation(self, id, checks)

    def stream(self, code: str, **fields: Any) -> AsyncGenerator[Event, None]:
        """Runs code and yields its events, `Finished` last. Closing the generator stops the job."""
        return self._events(self._stream_request(code, fields))

    async def aclose(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> "AsyncClient":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _run(self, plan: Plan[T]) -> T:
        # Closing the plan is what tells it of a cancellation.
        with closing(plan):
            try:
                request = next(plan)
                while True:
                    try:
                        response = await self._send(request)
                    except TallyboxError as error:
                        request = plan.throw(error)
                    else:
                        request = plan.send(response)
            except StopIteration as done:
                return cast(T, done.value)

    async def _send(self, request: Request, *, stream: bool = False) -> httpx.Response:
        attempts = itertools.count(1)
        while True:
            try:
                return await self._send_once(request, stream)
            except TallyboxError as error:
                pause = self._retry.pause(error, next(attempts), repeatable=request.repeatable)
                if pause is None:
                    raise
            await asyncio.sleep(pause)

    async def _send_once(self, request: Request, stream: bool) -> httpx.Response:
        content = _chunks(request.body) if isinstance(request.body, Path) else request.body
        with raising_transport_errors():
            built = self._http.build_request(**self._endpoint.arguments(request), content=content)
            response = await self._http.send(built, stream=stream)
            if response.is_success:
                return response
            async with aclosing(response):
                await response.aread()
        raise error_from_response(response)

    async def _events(self, request: Request) -> AsyncGenerator[Event, None]:
        async with aclosing(await self._send(request, stream=True)) as response:
            with raising_transport_errors():
                async with aclosing(aread_events(response.aiter_bytes())) as events:
                    async for event in events:
                        yield event


class AsyncConversation(ConversationPlans):
    """`Conversation` for asyncio. Get it from `AsyncClient.conversation`."""

    def __init__(self, client: AsyncClient, id: str, checks: Mapping[str, Check] | None) -> None:
        super().__init__(client._ledger, id, checks)
        self._client = client
        self._run = client._run

    start_turn = _awaitable(ConversationPlans._start_turn)
    repair = _awaitable(ConversationPlans._repair)
    set_defaults = _awaitable(ConversationPlans._set_defaults)
    read = _awaitable(ConversationPlans._read)
    erase = _awaitable(ConversationPlans._erase)
    upload = _awaitable(ConversationPlans._upload)
    add_result = _awaitable(ConversationPlans._add_result)
    add_failure = _awaitable(ConversationPlans._add_failure)
    exec = _awaitable(ConversationPlans._exec)
    run_check = _awaitable(ConversationPlans._run_check)
    tools = _awaitable(ConversationPlans._tools)
    call_tool = _awaitable(ConversationPlans._call_tool)

    async def stream(self, code: str, **fields: Any) -> AsyncGenerator[Event, None]:
        """Runs code on the turn's rows and yields its events, `Finished` last. Closing the generator stops the job."""
        request = await self._run(self._stream_request(code, fields))
        async with aclosing(self._client._events(request)) as events:
            async for event in events:
                yield event

    def query(self, function: Callable[P, Awaitable[T]]) -> Callable[P, Coroutine[Any, Any, T]]:
        """Decorates an async query function, as `Conversation.query` does a blocking one."""
        if not inspect.iscoroutinefunction(function):
            raise TypeError("a blocking query function needs a conversation from Client")

        @functools.wraps(function)
        async def recorded(*args: P.args, **kwargs: P.kwargs) -> T:
            call = self._call_of(function, args, kwargs)
            await self._run(_recording.mark(self._ledger, call))
            try:
                with self._ledger.owing_on_failure(call):
                    value: T = await function(*args, **kwargs)
            except Exception as error:
                await self._run(_recording.fail(self._ledger, call, error))
                raise
            await self._run(_recording.store(self._ledger, call, value))
            return value

        return recorded
