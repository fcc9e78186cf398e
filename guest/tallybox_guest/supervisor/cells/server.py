"""Serves a notebook's requests, from `Open` until the interpreter is gone, the sandbox idles or the stream closes."""

from __future__ import annotations

import json
from select import POLLIN
from time import monotonic

from ...shared import frames
from ..host import NEVER
from .command import Command
from .limits import Limits
from .python_cell import PythonCell
from .reply import Reply
from .request import GRACE_SECONDS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ...shared.messages import Cell, Open
    from ..host import Host, Watches
    from .request import Request
    from .sandbox import Sandbox

_INPUT_KINDS = (frames.PART_BEGIN, frames.PART_DATA, frames.PART_END, frames.LOAD, frames.RUN)
_NET_KINDS = (frames.NET_OPENED, frames.NET_DATA, frames.NET_CLOSE)
_ANSWER_KINDS = (frames.ANSWER, frames.ANSWERED)
_MOST_COMMANDS = 16
_TAG_BYTES = 4
_TAG_END = frames.HEADER_BYTES + _TAG_BYTES


class Server:
    def __init__(self, host: Host, sandbox: Sandbox, opening: Open) -> None:
        self._host = host
        self._sandbox = sandbox
        self._limits = Limits(sandbox, opening["idle_cpu_seconds"])
        self._requests: dict[bytes, Request] = {}
        host.idle_seconds = opening["idle_seconds"]
        host.restart_idle_limit()

    def serve(self) -> None:
        while self._sandbox.has_interpreter or self._requests:
            self._take_frames()
            requests = list(self._requests.values())
            now = monotonic()
            self._limits.attend(now, requests)
            for request in requests:
                request.write_to_worker()
                request.attend(now)
            if any(request.waited_seconds for request in requests):
                self._restart_idle_limit()
            if not self._conclude_one() and (self._sandbox.has_interpreter or requests):
                self._wait()
        self._host.drain()

    def _wait(self) -> None:
        processes, now = self._sandbox.processes, monotonic()
        watches: Watches = {processes.wakeup: (POLLIN, processes.reap)}
        until = min(self._limits.due, self._sandbox.drain.watch(watches, now))
        for request in self._requests.values():
            until = min(until, request.watch(watches, now))
        if self._has_frame_to_take():
            until = now
        self._host.wait(watches, until)

    def _conclude_one(self) -> bool:
        tag = next((tag for tag, request in self._requests.items() if request.is_over), None)
        if tag is None:
            return False
        self._requests.pop(tag).conclude(list(self._requests.values()))
        self._host.flush()
        self._restart_idle_limit()
        return True

    def _restart_idle_limit(self) -> None:
        """The limit counts from the latest time at which a request under way can end."""
        now = monotonic()
        sending_inputs = now + self._sandbox.start["idle_seconds"]
        ends = (
            sending_inputs if it.deadline == NEVER else it.deadline + GRACE_SECONDS for it in self._requests.values()
        )
        self._host.restart_idle_limit(max(0, max(ends, default=now) - now))

    def _has_frame_to_take(self) -> bool:
        """Whether the next frame has arrived whole, and whatever it is meant for has room for it."""
        inbox = self._host.inbox
        if len(inbox) < frames.HEADER_BYTES or len(inbox) < frames.HEADER_BYTES + frames.payload_size(inbox):
            return False
        if inbox[0] != frames.TAGGED or frames.payload_size(inbox) <= _TAG_BYTES:
            raise frames.ProtocolError("the host sent a notebook a frame without a tag")
        request = self._requests.get(bytes(inbox[frames.HEADER_BYTES : _TAG_END]))
        if request is None:
            return True
        if inbox[_TAG_END] in _INPUT_KINDS + _ANSWER_KINDS:
            return request.has_room_for_input()
        return not (inbox[_TAG_END] == frames.NET_DATA and request.proxy and request.proxy.congested)

    def _take_frames(self) -> None:
        while self._has_frame_to_take() and (frame := frames.take(self._host.inbox)):
            tagged = frame[1]
            self._accept(bytes(tagged[:_TAG_BYTES]), tagged[_TAG_BYTES], tagged[_TAG_BYTES + 1 :])

    def _accept(self, tag: bytes, kind: int, payload: bytearray) -> None:
        request = self._requests.get(tag)
        if kind == frames.CELL:
            self._add(tag, json.loads(payload))
        elif request is None:
            return  # The request has ended, which the host did not know yet.
        elif kind in _INPUT_KINDS:
            request.accept_input(kind, payload)
        elif kind in _ANSWER_KINDS:
            request.accept_answer(kind, payload)
        elif kind == frames.STOP:
            request.end_for("stopped")
        elif kind not in _NET_KINDS:
            raise frames.ProtocolError(f"the host sent a frame of kind {kind}")
        elif request.proxy:
            request.proxy.accept(kind, payload)
        if kind in (frames.CELL, frames.RUN):
            self._restart_idle_limit()

    def _add(self, tag: bytes, cell: Cell) -> None:
        kind, most = (Command, _MOST_COMMANDS) if cell["command"] else (PythonCell, 1)
        under_way = self._requests.values()
        if tag in self._requests or any(request.run is None for request in under_way):
            raise frames.ProtocolError("the host interleaved the inputs of two requests")
        if sum(isinstance(request, kind) for request in under_way) >= most:
            raise frames.ProtocolError("the host sent too many requests at once")
        self._requests[tag] = kind(self._sandbox, Reply(self._host, tag), cell)
