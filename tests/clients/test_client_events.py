"""Bytes to events, which needs no service."""

import asyncio

import pytest
from tallybox_client import Finished, Output, _events
from tallybox_client.errors import StoreUnavailable, TransportError

FINISHED = b'event: finished\ndata: {"id": "e", "status": "succeeded"}\n\n'


@pytest.fixture(params=["blocking", "async"])
def read(request):
    """Reads chunks into `events`, which keeps what came before an error."""

    async def read_async(chunks, events):
        async def body():
            for chunk in chunks:
                yield chunk

        async for event in _events.aread_events(body()):
            events.append(event)

    def read(chunks, events):
        if request.param == "async":
            asyncio.run(read_async(chunks, events))
        else:
            events.extend(_events.read_events(chunks))
        return events

    return read


def stdout(text):
    return f'event: stdout\r\ndata: {{"text": "{text}"}}\r\n\r\n'.encode()


def pieces(stream, size):
    return [stream[start : start + size] for start in range(0, len(stream), size)]


@pytest.mark.parametrize("size", [1, 2, 7, 1000])
def test_events_survive_any_chunking_and_an_early_end_is_an_error(read, size):
    text = "春\u2028\u2029\u0085"
    events = []
    with pytest.raises(TransportError, match="ended before"):
        read(pieces(b": keep-alive\n\n" + stdout(text), size), events)
    assert events == [Output("stdout", text)]


def test_an_unknown_event_is_skipped_whole_whatever_its_data_holds(read):
    unknown = "event: newer\ndata: a\f\fb\v\x1c\u0085event: finished\u2028\u2028\n\n".encode()
    (event,) = read([unknown, FINISHED], [])
    assert isinstance(event, Finished) and event.execution.ok


def test_a_stream_cut_anywhere_in_an_event_gives_no_part_of_it(read):
    for length in range(len(FINISHED)):
        events = []
        with pytest.raises(TransportError, match="ended before"):
            read([stdout("a"), FINISHED[:length]], events)
        assert events == [Output("stdout", "a")]


def test_a_refusal_within_a_stream_is_typed(read):
    with pytest.raises(StoreUnavailable, match="away"):
        read([b'event: error\ndata: {"status": 503, "code": "store_unavailable", "detail": "away"}\n\n'], [])


def test_the_size_of_an_event_is_limited_and_that_of_the_stream_is_not(read, monkeypatch):
    monkeypatch.setattr(_events, "MAX_EVENT_BYTES", 100)
    assert len(read(pieces(stdout("a") * 50 + FINISHED, 10), [])) == 51
    for large in (stdout("a" * 200), b"data: a\n" * 50):
        with pytest.raises(TransportError, match="larger than 100"):
            read(pieces(large + FINISHED, 10), [])
