"""The blocking client: carries out plans with `httpx.Client`. One client can be shared between threads."""

import functools
import inspect
import itertools
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar, cast

import httpx

from . import _recording
from ._client import ClientPlans
from ._conversation import ConversationPlans
from ._endpoint import Endpoint, is_loopback
from ._events import read_events
from ._models import Check, Event
from ._replies import error_from_response, raising_transport_errors
from ._requests import UPLOAD_CHUNK_BYTES, Plan, Request
from ._retry import Retry
from .errors import TallyboxError

P = ParamSpec("P")
S = TypeVar("S")
T = TypeVar("T")


class _Runner(Protocol):
    def _run(self, plan: Plan[T]) -> T: ...


def _blocking(plan: Callable[Concatenate[S, P], Plan[T]]) -> Callable[Concatenate[S, P], T]:
    @functools.wraps(plan)
    def method(self: S, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return cast(_Runner, self)._run(plan(self, *args, **kwargs))

    return method


def _chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while chunk := file.read(UPLOAD_CHUNK_BYTES):
            yield chunk


class Client(ClientPlans):
    """A connection to Tallybox. `url` and `key` default to `TALLYBOX_URL` and `TALLYBOX_API_KEY`.

    `exec_timeout` bounds the wait for a job's reply and `timeout` every other wait, in seconds. An `http` client of
    your own, for certificates or a proxy, is closed with this one. Without one, the environment's proxy settings apply
    to every host but loopback.
    """

    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        retry: Retry | None = None,
        timeout: float = 60,
        exec_timeout: float = 900,
        http: httpx.Client | None = None,
    ) -> None:
        super().__init__(Endpoint.resolve(url, key, timeout, exec_timeout), retry or Retry())
        # Given a transport, httpx ignores the environment's proxies and still reads its certificate settings.
        direct = is_loopback(self._endpoint.url)
        self._http = http or httpx.Client(transport=httpx.HTTPTransport() if direct else None)

    exec = _blocking(ClientPlans._exec)
    execution = _blocking(ClientPlans._execution)
    stop = _blocking(ClientPlans._stop)
    output = _blocking(ClientPlans._output)
    upload = _blocking(ClientPlans._upload)
    download = _blocking(ClientPlans._download)
    tools = _blocking(ClientPlans._tools)

    def conversation(self, id: str, *, checks: Mapping[str, Check] | None = None) -> "Conversation":
        """A handle on a conversation, which comes into being on first use."""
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

    def _run(self, plan: Plan[T]) -> T:
        with closing(plan):
            try:
                request = next(plan)
                while True:
                    try:
                        response = self._send(request)
                    except TallyboxError as error:
                        request = plan.throw(error)
                    else:
                        request = plan.send(response)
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


class Conversation(ConversationPlans):
    """One conversation's turns, query results and executions. Get it from `Client.conversation`."""

    def __init__(self, client: Client, id: str, checks: Mapping[str, Check] | None) -> None:
        super().__init__(client._ledger, id, checks)
        self._client = client
        self._run = client._run

    start_turn = _blocking(ConversationPlans._start_turn)
    repair = _blocking(ConversationPlans._repair)
    set_defaults = _blocking(ConversationPlans._set_defaults)
    read = _blocking(ConversationPlans._read)
    erase = _blocking(ConversationPlans._erase)
    upload = _blocking(ConversationPlans._upload)
    add_result = _blocking(ConversationPlans._add_result)
    add_failure = _blocking(ConversationPlans._add_failure)
    exec = _blocking(ConversationPlans._exec)
    run_check = _blocking(ConversationPlans._run_check)
    tools = _blocking(ConversationPlans._tools)
    call_tool = _blocking(ConversationPlans._call_tool)

    def stream(self, code: str, **fields: Any) -> Generator[Event, None, None]:
        """Runs code on the turn's rows and yields its events, `Finished` last. Closing the generator stops the job."""
        yield from self._client._events(self._run(self._stream_request(code, fields)))

    def query(self, function: Callable[P, T]) -> Callable[P, T]:
        """Decorates a query function so that what it returns, or raises, becomes the turn's latest result.

        The function does not run unless the call could be marked as pending; `NotRecorded` is raised instead.
        """
        if inspect.iscoroutinefunction(function):
            raise TypeError("an async query function needs a conversation from AsyncClient")

        @functools.wraps(function)
        def recorded(*args: P.args, **kwargs: P.kwargs) -> T:
            call = self._call_of(function, args, kwargs)
            self._run(_recording.mark(self._ledger, call))
            try:
                with self._ledger.owing_on_failure(call):
                    value = function(*args, **kwargs)
            except Exception as error:
                self._run(_recording.fail(self._ledger, call, error))
                raise
            self._run(_recording.store(self._ledger, call, value))
            return value

        return recorded
