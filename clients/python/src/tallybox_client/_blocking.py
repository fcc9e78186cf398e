"""The blocking client: runs operations with `httpx.Client`. One client can be shared between threads."""

import contextvars
import functools
import inspect
import itertools
import time
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing
from typing import IO, Any, Concatenate, Literal, ParamSpec, Protocol, TypeVar, cast, overload

import httpx

from ._arguments import Recorded
from ._callers import ThisThread, ThreadsWithLoop
from ._client_operations import ClientOperations
from ._conversation_operations import ConversationOperations
from ._events import read_events
from ._jobs import Job
from ._models import Check, Event, NotebookInfo, StoredResult, ToolCall
from ._notebook_operations import NotebookOperations, create_notebook, list_notebooks, own_notebook, read_notebook
from ._replies import error_from_response, raising_transport_errors
from ._requests import MOST_AT_ONCE, Caller, Operation, Pause, Regardless, Request, Step, Together, Work, chunks
from ._toolbox import DECORATED_QUERIES, Tools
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


def _save(response: httpx.Response, file: IO[bytes]) -> None:
    with closing(response):
        file.truncate(file.seek(0))
        file.writelines(response.iter_bytes())


class Client(ClientOperations[httpx.Client]):
    """A connection to Tallybox. `url` and `key` default to `TALLYBOX_URL` and `TALLYBOX_API_KEY`.

    `exec_timeout` is how many seconds to wait for the reply to running code, and `timeout` for any other reply. Pass
    your own httpx client as `http` to set certificates or a proxy; closing this client closes it too. Without `http`,
    the environment's proxy settings apply to every host but loopback. `record_arguments=False` keeps the arguments of
    query functions from the service.
    """

    exec = _blocking(ClientOperations._exec)
    execution = _blocking(ClientOperations._execution)
    wait = _blocking(ClientOperations._wait)
    tool_calls = _blocking(ClientOperations._tool_calls)
    answer_tool_calls = _blocking(ClientOperations._answer_tool_calls)
    stop = _blocking(ClientOperations._stop)
    output = _blocking(ClientOperations._output)
    upload = _blocking(ClientOperations._upload)
    download = _blocking(ClientOperations._download)
    tools = _blocking(ClientOperations._tools)
    replay = _blocking(ClientOperations._replay)
    package = _blocking(ClientOperations._package)

    def conversation(
        self, id: str, *, checks: Mapping[str, Check] | None = None, tools: Tools | None = None
    ) -> "Conversation":
        """An object for one conversation. This sends nothing: the service creates the conversation on first use.

        `tools` are functions, blocking or async, that the conversation's jobs may call.
        """
        return Conversation(self, id, checks, tools)

    def create_notebook(self, /, **fields: Any) -> "Notebook":
        """Makes a notebook. `fields` are those of `POST /v1/notebooks`, such as `environment` and `env`."""
        return self._notebook_from(self._run(create_notebook(fields)))

    def notebook(self, id: str) -> "Notebook":
        """Finds a notebook that exists."""
        return self._notebook_from(self._run(read_notebook(id)))

    def notebooks(self, *, conversation_id: str | None = None) -> list[NotebookInfo]:
        """All notebooks, or those of one conversation, newest first."""
        return self._run(list_notebooks(conversation_id))

    def stream(self, code: str, **fields: Any) -> Generator[Event, None, None]:
        """Runs code and yields its events, `Finished` last. Closing the generator stops the job."""
        return self._events(self._stream_job(code, fields))

    def close(self) -> None:
        self._loop.close()
        self._http.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _notebook_from(self, info: NotebookInfo) -> "Notebook":
        return Notebook(self, info, self.conversation(info.conversation_id) if info.conversation_id else None)

    def _new_http(self, ignore_proxies: bool) -> httpx.Client:
        return httpx.Client(transport=httpx.HTTPTransport() if ignore_proxies else None)

    def _run(self, operation: Operation[T], caller: Caller | None = None) -> T:
        """Takes each step that the operation yields, and returns the operation's result."""
        with closing(operation):
            try:
                step = next(operation)
                while True:
                    try:
                        outcome = self._take(step, caller or ThisThread())
                    except BaseException as error:
                        step = operation.throw(error)
                    else:
                        step = operation.send(outcome)
            except StopIteration as done:
                return cast(T, done.value)

    def _take(self, step: Step, caller: Caller) -> Any:
        match step:
            case Request():
                return self._send(step)
            case Work():
                return step.run(caller)
            case Pause():
                time.sleep(step.seconds)
            case Together():
                self._run_together(step)
            case Regardless():
                self._run(step.operation)
        return None

    def _run_together(self, step: Together) -> None:
        threads = ThreadPoolExecutor(MOST_AT_ONCE, "tallybox-client")
        with closing(ThreadsWithLoop(self._loop)) as caller:
            try:
                run = functools.partial(self._run, caller=caller)
                others = [threads.submit(contextvars.copy_context().run, run, other) for other in step.elsewhere]
                run(step.here)
                for other in as_completed(others):
                    other.result()
            finally:
                threads.shutdown(wait=False, cancel_futures=True)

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
        content = request.body if isinstance(request.body, bytes | None) else chunks(request.body)
        with raising_transport_errors():
            built = self._http.build_request(**self._endpoint.arguments(request), content=content)
            response = self._http.send(built, stream=stream or request.save_to is not None)
            if response.is_success:
                if request.save_to is not None:
                    _save(response, request.save_to)
                return response
            with closing(response):
                response.read()
        raise error_from_response(response)

    def _events(self, prepare: Operation[Job]) -> Generator[Event, None, None]:
        job = self._run(prepare)
        with closing(self._send(job.request, stream=True)) as response, raising_transport_errors():
            for event in read_events(response.iter_bytes()):
                yield event
                if isinstance(event, ToolCall):
                    self._run(self._jobs.answer_in_stream(event, job.functions))


class Conversation(ConversationOperations):
    """One conversation's turns, query results and executions. Get it from `Client.conversation`."""

    def __init__(self, client: Client, id: str, checks: Mapping[str, Check] | None, tools: Tools | None) -> None:
        super().__init__(client, id, checks, tools)
        self._client = client
        self._run = client._run

    start_turn = _blocking(ConversationOperations._start_turn)
    repair = _blocking(ConversationOperations._repair)
    set_defaults = _blocking(ConversationOperations._set_defaults)
    update_defaults = _blocking(ConversationOperations._update_defaults)
    read = _blocking(ConversationOperations._read)
    erase = _blocking(ConversationOperations._erase)
    upload = _blocking(ConversationOperations._upload)
    add_result = _blocking(ConversationOperations._add_result)
    add_workbook = _blocking(ConversationOperations._add_workbook)
    add_failure = _blocking(ConversationOperations._add_failure)
    exec = _blocking(ConversationOperations._exec)
    wait = _blocking(ConversationOperations._wait)
    run_check = _blocking(ConversationOperations._run_check)
    check_answer = _blocking(ConversationOperations._check_answer)
    tools = _blocking(ConversationOperations._tools)
    call_tool = _blocking(ConversationOperations._call_tool)
    package = _blocking(ConversationOperations._package)
    token = _blocking(ConversationOperations._token)

    def notebook(self) -> "Notebook":
        """The notebook in which `notebook=True` runs code, made now if there is none. It follows this object's turn."""
        return Notebook(self._client, self._run(own_notebook(self.id)), self)

    def stream(self, code: str, **fields: Any) -> Generator[Event, None, None]:
        """Runs code on the turn's rows and yields its events, `Finished` last. Closing the generator stops the job."""
        yield from self._client._events(self._stream_job(code, fields))

    @overload
    def query(self, function: Callable[P, T]) -> Callable[P, T]: ...
    @overload
    def query(
        self, *, summary: Literal[True], arguments: Recorded | None = None
    ) -> Callable[[Callable[P, Any]], Callable[P, StoredResult]]: ...
    @overload
    def query(
        self, *, summary: Literal[False] = False, arguments: Recorded | None = None
    ) -> Callable[[Callable[P, T]], Callable[P, T]]: ...
    def query(
        self, function: Callable[..., Any] | None = None, *, summary: bool = False, arguments: Recorded | None = None
    ) -> Any:
        """Decorates a query function so that what it returns, or raises, becomes the turn's latest result.

        The service is told first that the query is pending. If that fails, `NotRecorded` is raised and it does not run.

        The decorated function returns its own value. With `summary`, or if that value is a cursor or a reader and so
        has been used up, it returns the `StoredResult`. `arguments` is False to record none, or the names to record.
        """

        def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
            if inspect.iscoroutinefunction(function):
                raise TypeError("an async query function needs a conversation from AsyncClient")

            @functools.wraps(function)
            def recorded(*args: Any, **kwargs: Any) -> Any:
                query = self._query_for_call(function, args, kwargs, arguments)
                self._run(self._recorder.announce(query))
                try:
                    with self._recorder.queries.remembering_failure(query):
                        value = function(*args, **kwargs)
                except Exception as error:
                    self._run(self._recorder.fail(query, error))
                    raise
                return self._run(self._store_returned(query, value, summary))

            DECORATED_QUERIES[recorded] = function
            return recorded

        return decorate if function is None else decorate(function)


class Notebook(NotebookOperations):
    """Cells that share variables and files. Leaving its `with` block deletes it.

    Get it from `Client.create_notebook`, `Client.notebook` or `Conversation.notebook`.
    """

    def __init__(self, client: Client, info: NotebookInfo, conversation: Conversation | None) -> None:
        super().__init__(client._jobs, info, conversation)
        self._client = client
        self._run = client._run

    run = _blocking(NotebookOperations._run_code)
    command = _blocking(NotebookOperations._command)
    script = _blocking(NotebookOperations._script)
    read = _blocking(NotebookOperations._read)
    cells = _blocking(NotebookOperations._cells)
    files = _blocking(NotebookOperations._files)
    read_file = _blocking(NotebookOperations._read_file)
    write_file = _blocking(NotebookOperations._write_file)
    delete_file = _blocking(NotebookOperations._delete_file)
    interrupt = _blocking(NotebookOperations._interrupt)
    restart = _blocking(NotebookOperations._restart)
    package = _blocking(NotebookOperations._package)
    ipynb = _blocking(NotebookOperations._ipynb)
    delete = _blocking(NotebookOperations._delete)

    def stream(self, code: str | None = None, **fields: Any) -> Generator[Event, None, None]:
        """Runs code or a `command` and yields its events, `Finished` last. Closing the generator stops the cell."""
        return self._client._events(self._stream_job(code, fields))

    def __enter__(self) -> "Notebook":
        return self

    def __exit__(self, *_: object) -> None:
        self.delete()
