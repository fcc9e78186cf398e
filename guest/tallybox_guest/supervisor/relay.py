"""What the worker sends, checked and passed on to the host.

The job can write to this pipe, so nothing on it is trusted. At the first frame that the worker's own code would not
send, the pipe counts as corrupt: it is still emptied, but all that follows is ignored.
"""

from __future__ import annotations

import json
import os
import re
from time import monotonic

from ..shared import endings, frames
from .host import NEVER, READ_BYTES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ..shared.messages import Ending, LeftOut, Limits, Report, Started, Usage
    from .host import Outlet

_PART_NAME = re.compile(
    r"(result|expression|citations)\.json|tables/[1-9]\d{0,8}\.json|figures/figure-[1-9]\d{0,8}\.(png|plotly\.json)",
    re.A,
)
# This many progress frames pass at once, and as many again are spread over the job's time.
_PROGRESS_BURST = 500
_MOST_NOTES = 100
# It leaves room in the frame for a notebook's tag.
_CALLS_BYTES = 3 << 20


class Relay:
    def __init__(self, fd: int, host: Outlet) -> None:
        self.fd, self._host = fd, host
        self.open = True
        self.is_corrupt = False
        self.ready = False
        self.started: Started | None = None
        self.report: Report | None = None
        # Tool calls that the worker has sent, until they are taken.
        self.calls: bytes | None = None
        self.output_bytes = 0
        self.progress_due = NEVER
        self._buffer = bytearray()
        self._limits: Limits | None = None
        self._left_out: list[LeftOut] = []
        self._sent: set[str] = set()
        self._offered = {"tables": 0, "figures": 0}
        self._part_remaining = 0
        self._part_accepted = False
        self._progress = b""
        self._progress_sent = 0
        self._progress_interval = 0.0
        self._progress_at = 0.0

    def set_limits(self, limits: Limits, timeout_seconds: float) -> None:
        self._limits = limits
        self._progress_interval = timeout_seconds / _PROGRESS_BURST

    def on_readable(self, _events: int = 0) -> int:
        try:
            piece = os.read(self.fd, READ_BYTES)
        except BlockingIOError:
            return 0
        self.open = bool(piece)
        if not self.is_corrupt:
            self._buffer += piece
            try:
                while not self.report and (frame := frames.take(self._buffer)):
                    self._accept(*frame)
            except (frames.ProtocolError, ValueError, TypeError, LookupError, RecursionError, OverflowError):
                self.is_corrupt = True
        return len(piece)

    def finish(self) -> list[LeftOut]:
        """Once the job's processes have halted: relay what they left. Returns the entries for `left_out`."""
        while not self.report and not self.is_corrupt and self.on_readable():
            self._host.make_room()
        self.send_progress()
        for group, total in self._offered.items():
            if total and (kept := self._kept(group)) < total:
                self._left_out.append({"part": group, "kept": kept, "total": total, "unit": "items"})
        return self._left_out

    def send_progress(self) -> None:
        if self._progress:
            self._host.send(self._progress)
            self._progress_sent += 1
            self._progress_at = monotonic()
        self._progress, self.progress_due = b"", NEVER

    def _accept(self, kind: int, payload: bytearray) -> None:
        if kind == frames.READY and not self.ready:
            self.ready = True
            self._host.send(frames.encode(kind, payload))
        elif kind == frames.STARTED and not self.started:
            self.started = json.loads(payload.decode())
        elif kind == frames.PART_OFFER:
            self._begin_part(payload[8:].decode(), int.from_bytes(payload[:8], "big"))
        elif kind == frames.PART_DATA:
            self._continue_part(payload)
        elif kind == frames.PROGRESS:
            self._note_progress(json.loads(payload.decode()))
        elif kind == frames.CALLS and self.started and len(payload) <= _CALLS_BYTES:
            self.calls = bytes(payload)
        elif kind == frames.REPORT:
            self.report = checked_report(json.loads(payload.decode()))
        else:
            raise frames.ProtocolError

    def _begin_part(self, name: str, size: int) -> None:
        if not _PART_NAME.fullmatch(name):
            raise frames.ProtocolError
        self._part_remaining = size
        self._part_accepted = name not in self._sent and self._admit(name, size)
        if self._part_accepted:
            self._sent.add(name)
            self._host.send(frames.encode(frames.PART_BEGIN, name.encode()))

    def _admit(self, name: str, size: int) -> bool:
        group, limits = name.partition("/")[0], self._limits
        if limits is None:
            raise frames.ProtocolError("the worker sent a part before its job began")
        fits = group == "figures" or size <= limits["result_bytes"]
        if group in self._offered:
            self._offered[group] += 1
            if self._kept(group) >= (limits["tables"] if group == "tables" else limits["figures"]):
                return False
            fits = fits and self.output_bytes + size <= limits["output_bytes"]
            self.output_bytes += size if fits else 0
        if not fits and len(self._left_out) < _MOST_NOTES:
            self._left_out.append({"part": name, "kept": 0, "total": _count(size), "unit": "bytes"})
        return fits

    def _kept(self, group: str) -> int:
        return sum(name.startswith(group) for name in self._sent)

    def _continue_part(self, piece: bytearray) -> None:
        self._part_remaining -= len(piece)
        if self._part_remaining < 0 or len(piece) > frames.PIECE_BYTES:
            raise frames.ProtocolError
        if self._part_accepted:
            self._host.send(frames.encode(frames.PART_DATA, piece))
            if not self._part_remaining:
                self._host.send(frames.encode(frames.PART_END))
                self._part_accepted = False

    def _note_progress(self, progress: Any) -> None:
        message, fraction = _text(progress["message"], frames.PROGRESS_CHARACTERS), progress["fraction"]
        fraction = float(fraction) if fraction is not None and abs(fraction) < NEVER else None
        self._progress = frames.encode_json(frames.PROGRESS, {"message": message, "fraction": fraction})
        self.progress_due = self._progress_at + self._progress_interval
        if self._progress_sent < _PROGRESS_BURST:
            self.send_progress()


def checked_report(sent: Any) -> Report:
    """The report with the types and sizes that `Exit` promises. Raises if it cannot be given them."""
    return {"ending": _checked_ending(sent["ending"]), "usage": checked_usage(sent["usage"])}


def checked_usage(sent: Any) -> Usage:
    return {
        "time": _count(sent["time"] * 1e6) / 1e6,
        "cpu": _count(sent["cpu"] * 1e6) / 1e6,
        "peak_rss_bytes": _count(sent["peak_rss_bytes"]),
    }


def _checked_ending(sent: Any) -> Ending:
    ending = endings.new(
        int(sent["exit_code"]) & 0xFF,
        _text(sent["kind"], 100),
        type=_text(sent["type"], 1000),
        message=_text(sent["message"], 100_000),
        line=None if sent["line"] is None else _count(sent["line"]) & 0x7FFF_FFFF,
        traceback=_text(sent["traceback"], 100_000),
        hint=_text(sent["hint"], 20_000),
        clean=bool(sent["clean"]),
    )
    ending["warnings"] = [str(warning)[:2000] for warning in sent["warnings"][:_MOST_NOTES]]
    ending["left_out"] = [
        {
            "part": str(entry["part"])[:200],
            "kept": _count(entry["kept"]),
            "total": _count(entry["total"]),
            "unit": str(entry["unit"])[:10],
        }
        for entry in sent["left_out"][:_MOST_NOTES]
    ]
    return ending


def _text(value: Any, most: int) -> str | None:
    return None if value is None else str(value)[:most]


def _count(value: Any) -> int:
    return min(max(0, int(value)), 1 << 62)
