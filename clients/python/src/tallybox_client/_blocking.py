"""The blocking client: runs operations with `httpx.Client`. One client can be shared between threads."""

import functools
import inspect
import itertools
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar, cast

import httpx

from ._client_operations import ClientOperations
from ._conversation_operations import ConversationOperations
from ._events import read_events
from ._models import Check, Event
from ._replies import error_from_response, raising_transport_errors
from ._requests import UPLOAD_CHUNK_BYTES, Operation, Request
from .errors import TallyboxError

P = ParamSpec("P")
S = TypeVar("S")
T = TypeVar("T")


class _RunsOperations(Protocol):
    def _run(self, operation: Operation[T]) -> T: ...


def _blocking(operation: Callable[Concatenate[S, P], Operation[T]]) -> Callable[Concatenate[S, P], T]:
    """Turns an operation into a method that runs it, with the same arguments and docstring."""

    @functools.wraps(operation)
    def method(self: S, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return cast(_RunsOperations, self)._run(operation(self, *args, **kwargs))

    return method


def _chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while chunk := file.read(UPLOAD_CHUNK_BYTES):
            yield chunk


class Client(ClientOperations[httpx.Client]):
    """A connection to Tallybox. `url` and `key` default to `TALLYBOX_URL` and `TALLYBOX_API_KEY`.

    `exec_timeout` is how many seconds to wait for the reply to running code, and `timeout` for any other reply. Pass
    your own httpx client as `http` to set certificates or a proxy; closing this client closes it too. Without `http`,
    the environment's proxy settings apply to every host but loopback.
    """

    exec = _blocking(ClientOperations._exec)
    execution = _blocking(ClientOperations._execution)
    stop = _blocking(ClientOperations._stop)
    output = _blocking(ClientOperations._output)
    upload = _blocking(ClientOperations._upload)
    download = _blocking(ClientOperations._download)
    tools = _blocking(ClientOperations._tools)

    def conversation(self, id: str, *, checks: Mapping[str, Check] | None = None) -> "Conversation":
        """An object for one conversation. This sends nothing: the service creates the conversation on first use."""
        return Conversation(self, id, checks)

    def stream(self, code: str, **fields: Any) -> Generator[Event, None, None]:
        """Runs code and yields its events, `Finished` last. Closing the generator stops the job."""
        return self._events(self._stream_request(code, fields))

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _new_http(self, ignore_proxies: bool) -> httpx.Client:
        return httpx.Client(transport=httpx.HTTPTransport() if ignore_proxies else None)

    def _run(self, operation: Operation[T]) -> T:
        """Sends each request that the operation yields, and returns the operation's result."""
        with closing(operation):
            try:
                request = next(operation)
                while True:
                    try:
                        response = self._send(request)
                    except TallyboxError as error:
                        request = operation.throw(error)
                    else:
                        request = operation.send(response)
            except StopIteration as done:
                return cast(T, done.value)

    def _send(self, request: Request, *, stream: bool = False) -> httpx.Response:
        attempts = itertools.count(1)
        while True:
            try:
                return self._send_once(request, stream)
            except TallyboxError as error:
                pause = self._retry.pause(error, next(attempts), repeatable=request.repeatable)
                if pause is None:
                    raise
            time.sleep(pause)

    def _send_once(self, request: Request, stream: bool) -> httpx.Response:
        content = _chunks(request.body) if isinstance(request.body, Path) else request.body
        with raising_transport_errors():
            built = self._http.build_request(**self._endpoint.arguments(request), content=content)
            response = self._http.send(built, stream=stream)
            if response.is_success:
                return response
            with closing(response):
                response.read()
        raise error_from_response(response)

    def _events(self, request: Request) -> Generator[Event, None, None]:
        with closing(self._send(request, stream=True)) as response, raising_transport_errors():
            yield from read_events(response.iter_bytes())


class Conversation(ConversationOperations):
    """One conversation's turns, query results and executions. Get it from `Client.conversation`."""

    def __init__(self, client: Client, id: str, checks: Mapping[str, Check] | None) -> None:
        super().__init__(client._recorder, id, checks)
        self._client = client
        self._run = client._run

    start_turn = _blocking(ConversationOperations._start_turn)
    repair = _blocking(ConversationOperations._repair)
    set_defaults = _blocking(ConversationOperations._set_defaults)
    read = _blocking(ConversationOperations._read)
    erase = _blocking(ConversationOperations._erase)
    upload = _blocking(ConversationOperations._upload)
    add_result = _blocking(ConversationOperations._add_result)
    add_failure = _blocking(ConversationOperations._add_failure)
    exec = _blocking(ConversationOperations._exec)
    run_check = _blocking(ConversationOperations._run_check)
    tools = _blocking(ConversationOperations._tools)
    call_tool = _blocking(ConversationOperations._call_tool)

    def stream(self, code: str, **fields: Any) -> Generator[Event, None, None]:
        """Runs code on the turn's rows and yields its events, `Finished` last. Closing the generator stops the job."""
        yield from self._client._events(self._run(self._stream_request(code, fields)))

    def query(self, function: Callable[P, T]) -> Callable[P, T]:
        """Decorates a query function so that what it returns, or raises, becomes the turn's latest result.

        The service is told first that the query is pending. If that fails, `NotRecorded` is raised and it does not run.
        """
        if inspect.iscoroutinefunction(function):
            raise TypeError("an async query function needs a conversation from AsyncClient")

        @functools.wraps(function)
        def recorded(*args: P.args, **kwargs: P.kwargs) -> T:
            query = self._query_for_call(function, args, kwargs)
            self._run(self._recorder.announce(query))
            try:
                with self._recorder.queries.remembering_failure(query):
                    value = function(*args, **kwargs)
            except Exception as error:
                self._run(self._recorder.fail(query, error))
                raise
            self._run(self._recorder.store(query, value))
            return value

        return recorded
