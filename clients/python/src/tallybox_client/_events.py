"""Reads the server-sent events of a running job as `Event` objects."""

from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Iterable, Iterator
from contextlib import aclosing

import httpx
from httpx_sse import EventSource, ServerSentEvent

from ._models import Event, Execution, Finished, Output, Progress, Started, ToolCall, from_json
from ._replies import error_from_problem
from .errors import TransportError

MAX_EVENT_BYTES = 64 << 20


def read_events(body: Iterable[bytes]) -> Iterator[Event]:
    """Raises `TransportError` if the body ends before `Finished`, or if an event is too large."""
    reader = _Reader()

    def chunks() -> Iterator[bytes]:
        for chunk in body:
            reader.count(chunk)
            yield chunk

    for message in _parser(chunks()).iter_sse():
        if event := reader.to_event(message):
            yield event
    reader.require_finished()


async def aread_events(body: AsyncIterable[bytes]) -> AsyncGenerator[Event, None]:
    """`read_events` for asyncio."""
    reader = _Reader()

    async def chunks() -> AsyncIterator[bytes]:
        async for chunk in body:
            reader.count(chunk)
            yield chunk

    async with aclosing(_parser(chunks()).aiter_sse()) as messages:
        async for message in messages:
            if event := reader.to_event(message):
                yield event
    reader.require_finished()


def _parser(chunks: Iterable[bytes] | AsyncIterable[bytes]) -> EventSource:
    # httpx-sse reads only from a response and sets no limit on an event, so it gets a response made of counted chunks.
    return EventSource(httpx.Response(200, headers={"Content-Type": "text/event-stream"}, content=chunks))


class _Reader:
    """What is known of one stream: the size of the event that is arriving, and whether the job has finished."""

    def __init__(self) -> None:
        self._bytes_since_event = 0
        self._finished = False

    def count(self, chunk: bytes) -> None:
        if self._bytes_since_event > MAX_EVENT_BYTES:
            raise TransportError(f"an event is larger than {MAX_EVENT_BYTES} bytes")
        self._bytes_since_event += len(chunk)

    def to_event(self, message: ServerSentEvent) -> Event | None:
        """Returns None for a kind of event that this client does not know."""
        self._bytes_since_event = 0
        match message.event:
            case "started":
                return Started(message.json()["id"])
            case "stdout" | "stderr" as stream:
                return Output(stream, message.json()["text"])
            case "progress":
                return from_json(Progress, message.json())
            case "tool_call":
                call = message.json()
                return from_json(ToolCall, call, more=call.get("more") or 0)
            case "finished":
                self._finished = True
                return Finished(Execution.from_record(message.json()))
            case "error":
                problem = message.json()
                raise error_from_problem(problem, problem["status"])
        return None

    def require_finished(self) -> None:
        if not self._finished:
            raise TransportError("the event stream ended before the execution finished")
