"""The asyncio client: runs the same operations as the blocking one, with `httpx.AsyncClient`."""

import asyncio
import functools
import inspect
import itertools
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Coroutine, Mapping
from contextlib import aclosing, closing
from typing import IO, Any, Concatenate, Literal, ParamSpec, Protocol, TypeVar, cast, overload

import httpx

from ._arguments import Recorded
from ._callers import Worker
from ._client_operations import ClientOperations
from ._conversation_operations import ConversationOperations
from ._events import aread_events
from ._jobs import Job
from ._models import Check, Event, NotebookInfo, StoredResult, ToolCall
from ._notebook_operations import NotebookOperations, create_notebook, list_notebooks, own_notebook, read_notebook
from ._replies import error_from_response, raising_transport_errors
from ._requests import MOST_AT_ONCE, Operation, Pause, Regardless, Request, Step, Together, Work, chunks
from ._toolbox import DECORATED_QUERIES, Tools
from .errors import TallyboxError

P = ParamSpec("P")
S = TypeVar("S")
T = TypeVar("T")

# The event loop keeps only weak references to its tasks.
_CLEANING_UP: set[asyncio.Task[None]] = set()


class _RunsOperations(Protocol):
    async def _run(self, operation: Operation[T]) -> T: ...


def _awaitable(
    operation: Callable[Concatenate[S, P], Operation[T]],
) -> Callable[Concatenate[S, P], Coroutine[Any, Any, T]]:
    """Turns an operation into an async method that runs it, with the same arguments and docstring."""

    @functools.wraps(operation)
    async def method(self: S, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await cast(_RunsOperations, self)._run(operation(self, *args, **kwargs))

    return method


async def _chunks(file: IO[bytes]) -> AsyncIterator[bytes]:
    remaining = chunks(file)
    while chunk := await asyncio.to_thread(next, remaining, b""):
        yield chunk


async def _save(response: httpx.Response, file: IO[bytes]) -> None:
    async with aclosing(response):
        file.truncate(file.seek(0))
        async for chunk in response.aiter_bytes():
            await asyncio.to_thread(file.write, chunk)


class AsyncClient(ClientOperations[httpx.AsyncClient]):
    """`Client` for asyncio, with the same arguments and methods."""

    exec = _awaitable(ClientOperations._exec)
    execution = _awaitable(ClientOperations._execution)
    wait = _awaitable(ClientOperations._wait)
    tool_calls = _awaitable(ClientOperations._tool_calls)
    answer_tool_calls = _awaitable(ClientOperations._answer_tool_calls)
    stop = _awaitable(ClientOperations._stop)
    output = _awaitable(ClientOperations._output)
    upload = _awaitable(ClientOperations._upload)
    download = _awaitable(ClientOperations._download)
    tools = _awaitable(ClientOperations._tools)
    replay = _awaitable(ClientOperations._replay)
    package = _awaitable(ClientOperations._package)

    def conversation(
        self, id: str, *, checks: Mapping[str, Check] | None = None, tools: Tools | None = None
    ) -> "AsyncConversation":
        """An object for one conversation. This sends nothing: the service creates the conversation on first use.

        `tools` are functions, blocking or async, that the conversation's jobs may call.
        """
        return AsyncConversation(self, id, checks, tools)

    async def create_notebook(self, /, **fields: Any) -> "AsyncNotebook":
        """Makes a notebook. `fields` are those of `POST /v1/notebooks`, such as `environment` and `env`."""
        return self._notebook_from(await self._run(create_notebook(fields)))

    async def notebook(self, id: str) -> "AsyncNotebook":
        """Finds a notebook that exists."""
        return self._notebook_from(await self._run(read_notebook(id)))

    async def notebooks(self, *, conversation_id: str | None = None) -> list[NotebookInfo]:
        """All notebooks, or those of one conversation, newest first."""
        return await self._run(list_notebooks(conversation_id))

    def stream(self, code: str, **fields: Any) -> AsyncGenerator[Event, None]:
        """Runs code and yields its events, `Finished` last. Closing the generator stops the job."""
        return self._events(self._stream_job(code, fields))

    async def aclose(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> "AsyncClient":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def _notebook_from(self, info: NotebookInfo) -> "AsyncNotebook":
        return AsyncNotebook(self, info, self.conversation(info.conversation_id) if info.conversation_id else None)

    def _new_http(self, ignore_proxies: bool) -> httpx.AsyncClient:
        return httpx.AsyncClient(transport=httpx.AsyncHTTPTransport() if ignore_proxies else None)

    async def _run(self, operation: Operation[T]) -> T:
        """Takes each step that the operation yields, and returns the operation's result."""
        async with aclosing(Worker()) as worker:
            with closing(operation):
                try:
                    step = next(operation)
                    while True:
                        try:
                            outcome = await self._take(step, worker)
                        except GeneratorExit:
                            raise
                        except BaseException as error:
                            # That includes a cancellation, so that the operation can see to what it left unfinished.
                            step = operation.throw(error)
                        else:
                            step = operation.send(outcome)
                except StopIteration as done:
                    return cast(T, done.value)

    async def _take(self, step: Step, worker: Worker) -> Any:
        match step:
            case Request():
                return await self._send(step)
            case Work():
                return await worker.run(step)
            case Pause():
                await asyncio.sleep(step.seconds)
            case Together():
                await self._run_together(step)
            case Regardless():
                _CLEANING_UP.add(task := asyncio.create_task(self._run(step.operation)))
                task.add_done_callback(_CLEANING_UP.discard)
                await asyncio.shield(task)
        return None

    async def _run_together(self, step: Together) -> None:
        unstarted = iter(step.elsewhere)

        async def run_some() -> None:
            for operation in unstarted:
                await self._run(operation)

        tasks = [asyncio.create_task(run_some()) for _ in step.elsewhere[:MOST_AT_ONCE]]
        try:
            await self._run(step.here)
            await asyncio.gather(*tasks)
        finally:
            if unfinished := [task for task in tasks if task.cancel()]:
                await asyncio.wait(unfinished)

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
        content = request.body if isinstance(request.body, bytes | None) else _chunks(request.body)
        with raising_transport_errors():
            built = self._http.build_request(**self._endpoint.arguments(request), content=content)
            response = await self._http.send(built, stream=stream or request.save_to is not None)
            if response.is_success:
                if request.save_to is not None:
                    await _save(response, request.save_to)
                return response
            async with aclosing(response):
                await response.aread()
        raise error_from_response(response)

    async def _events(self, prepare: Operation[Job]) -> AsyncGenerator[Event, None]:
        job = await self._run(prepare)
        async with aclosing(await self._send(job.request, stream=True)) as response:
            with raising_transport_errors():
                async with aclosing(aread_events(response.aiter_bytes())) as events:
                    async for event in events:
                        yield event
                        if isinstance(event, ToolCall):
                            await self._run(self._jobs.answer_in_stream(event, job.functions))


class AsyncConversation(ConversationOperations):
    """`Conversation` for asyncio. Get it from `AsyncClient.conversation`."""

    def __init__(self, client: AsyncClient, id: str, checks: Mapping[str, Check] | None, tools: Tools | None) -> None:
        super().__init__(client, id, checks, tools)
        self._client = client
        self._run = client._run

    start_turn = _awaitable(ConversationOperations._start_turn)
    repair = _awaitable(ConversationOperations._repair)
    set_defaults = _awaitable(ConversationOperations._set_defaults)
    update_defaults = _awaitable(ConversationOperations._update_defaults)
    read = _awaitable(ConversationOperations._read)
    erase = _awaitable(ConversationOperations._erase)
    upload = _awaitable(ConversationOperations._upload)
    add_result = _awaitable(ConversationOperations._add_result)
    add_workbook = _awaitable(ConversationOperations._add_workbook)
    add_failure = _awaitable(ConversationOperations._add_failure)
    exec = _awaitable(ConversationOperations._exec)
    wait = _awaitable(ConversationOperations._wait)
    run_check = _awaitable(ConversationOperations._run_check)
    check_answer = _awaitable(ConversationOperations._check_answer)
    tools = _awaitable(ConversationOperations._tools)
    call_tool = _awaitable(ConversationOperations._call_tool)
    package = _awaitable(ConversationOperations._package)
    token = _awaitable(ConversationOperations._token)

    async def notebook(self) -> "AsyncNotebook":
        """The notebook in which `notebook=True` runs code, made now if there is none. It follows this object's turn."""
        return AsyncNotebook(self._client, await self._run(own_notebook(self.id)), self)

    async def stream(self, code: str, **fields: Any) -> AsyncGenerator[Event, None]:
        """Runs code on the turn's rows and yields its events, `Finished` last. Closing the generator stops the job."""
        async with aclosing(self._client._events(self._stream_job(code, fields))) as events:
            async for event in events:
                yield event

    @overload
    def query(self, function: Callable[P, Awaitable[T]]) -> Callable[P, Coroutine[Any, Any, T]]: ...
    @overload
    def query(
        self, *, summary: Literal[True], arguments: Recorded | None = None
    ) -> Callable[[Callable[P, Awaitable[Any]]], Callable[P, Coroutine[Any, Any, StoredResult]]]: ...
    @overload
    def query(
        self, *, summary: Literal[False] = False, arguments: Recorded | None = None
    ) -> Callable[[Callable[P, Awaitable[T]]], Callable[P, Coroutine[Any, Any, T]]]: ...
    def query(
        self, function: Callable[..., Any] | None = None, *, summary: bool = False, arguments: Recorded | None = None
    ) -> Any:
        """Decorates an async query function, as `Conversation.query` does a blocking one."""

        def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
            if not inspect.iscoroutinefunction(function):
                raise TypeError("a blocking query function needs a conversation from Client")

            @functools.wraps(function)
            async def recorded(*args: Any, **kwargs: Any) -> Any:
                query = self._query_for_call(function, args, kwargs, arguments)
                await self._run(self._recorder.announce(query))
                try:
                    with self._recorder.queries.remembering_failure(query):
                        value = await function(*args, **kwargs)
                except Exception as error:
                    await self._run(self._recorder.fail(query, error))
                    raise
                return await self._run(self._store_returned(query, value, summary))

            DECORATED_QUERIES[recorded] = function
            return recorded

        return decorate if function is None else decorate(function)


class AsyncNotebook(NotebookOperations):
    """`Notebook` for asyncio. Leaving its `async with` block deletes it."""

    def __init__(self, client: AsyncClient, info: NotebookInfo, conversation: AsyncConversation | None) -> None:
        super().__init__(client._jobs, info, conversation)
        self._client = client
        self._run = client._run

    run = _awaitable(NotebookOperations._run_code)
    command = _awaitable(NotebookOperations._command)
    script = _awaitable(NotebookOperations._script)
    read = _awaitable(NotebookOperations._read)
    cells = _awaitable(NotebookOperations._cells)
    files = _awaitable(NotebookOperations._files)
    read_file = _awaitable(NotebookOperations._read_file)
    write_file = _awaitable(NotebookOperations._write_file)
    delete_file = _awaitable(NotebookOperations._delete_file)
    interrupt = _awaitable(NotebookOperations._interrupt)
    restart = _awaitable(NotebookOperations._restart)
    package = _awaitable(NotebookOperations._package)
    ipynb = _awaitable(NotebookOperations._ipynb)
    delete = _awaitable(NotebookOperations._delete)

    def stream(self, code: str | None = None, **fields: Any) -> AsyncGenerator[Event, None]:
        """Runs code or a `command` and yields its events, `Finished` last. Closing the generator stops the cell."""
        return self._client._events(self._stream_job(code, fields))

    async def __aenter__(self) -> "AsyncNotebook":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.delete()
