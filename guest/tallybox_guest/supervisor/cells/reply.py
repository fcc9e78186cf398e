"""One request's share of the stream."""

from __future__ import annotations

from ...shared import frames

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..host import Host


class Reply:
    """Takes the place of `Host` for whatever sends a request's frames, and tags each with the request's id."""

    def __init__(self, host: Host, tag: bytes) -> None:
        self._host = host
        self._tag = tag

    @property
    def congested(self) -> bool:
        return self._host.congested

    def send(self, encoded: bytes) -> None:
        """`encoded` is exactly one frame."""
        self._host.send(frames.encode(frames.TAGGED, self._tag + encoded[:1] + encoded[frames.HEADER_BYTES :]))

    def flush_soon(self) -> None:
        self._host.flush_soon()

    def make_room(self) -> None:
        self._host.make_room()
