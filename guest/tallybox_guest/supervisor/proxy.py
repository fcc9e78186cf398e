"""An HTTP proxy on the sandbox's loopback whose connections are tunnelled over the stream.

The host decides what may be reached, and connects. This side only speaks the proxy protocol: CONNECT, and plain HTTP
in absolute form with one request per connection, so that a request never reaches a server it was not meant for.
"""

from __future__ import annotations

import contextlib
import json
import re
import socket
from select import POLLIN, POLLOUT

from ..shared import frames
from .host import READ_BYTES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..shared.messages import NetOpened
    from .host import Outlet, Watches

# Clients beyond this many wait in the listener's backlog.
_MOST_CONNECTIONS = 32
_HEAD_BYTES = 64 << 10
# The protocol has no flow control for one connection: past this, the whole stream waits for the job to read.
_UNREAD_BYTES = 16 << 20
_MOST_BLOCKED_HOSTS = 20
_AUTHORITY = rb"(?:\[(?P<address>[0-9A-Fa-f:.]{2,45})\]|(?P<name>[A-Za-z0-9._-]{1,253}))(?::(?P<port>\d{1,5}))?"
_CONNECT = re.compile(rb"CONNECT " + _AUTHORITY + rb" HTTP/1\.[01]")
_ABSOLUTE = re.compile(
    rb"(?P<method>[A-Za-z-]+) (?i:http)://(?:[^/?@ ]*@)?"
    + _AUTHORITY
    + rb"(?P<path>[/?]\S*)? (?P<version>HTTP/1\.[01])"
)
_HOP_BY_HOP = (b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization")


class Proxy:
    """`notices` is the buffer of the worker's input pipe, where refused hosts are written for `Channel`.

    The proxy listens on `port` if that is free, and otherwise on any.
    """

    def __init__(self, host: Outlet, notices: bytearray, port: int = 0) -> None:
        self._host, self._notices = host, notices
        self._listener = socket.socket()
        self._listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            self._listener.bind(("127.0.0.1", port))
        except OSError:
            self._listener.bind(("127.0.0.1", 0))
        self.port: int = self._listener.getsockname()[1]
        self._listener.listen(128)
        self._listener.setblocking(False)
        self._connections: dict[int, _Connection] = {}
        self._last_id = 0
        self._blocked: set[str] = set()
        url = f"http://127.0.0.1:{self.port}"
        self.environment = dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), url)

    @property
    def congested(self) -> bool:
        return sum(len(connection.unread) for connection in self._connections.values()) >= _UNREAD_BYTES

    def watches(self) -> Watches:
        self._connections = {key: each for key, each in self._connections.items() if not each.closed}
        watches: Watches = {}
        if len(self._connections) < _MOST_CONNECTIONS:
            watches[self._listener.fileno()] = (POLLIN, self._on_client)
        for connection in self._connections.values():
            if events := connection.interest():
                watches[connection.client.fileno()] = (events, connection.on_events)
        return watches

    def accept(self, kind: int, payload: bytearray) -> None:
        """Handle a frame from the host. It may concern a connection whose client has already gone."""
        answer: NetOpened | None = json.loads(payload) if kind == frames.NET_OPENED else None
        connection = self._connections.get(answer["id"] if answer else int.from_bytes(payload[:4], "big"))
        if connection is None or connection.closed:
            return
        if answer:
            self._on_opened(connection, answer)
        elif kind == frames.NET_DATA:
            connection.on_server_data(payload[4:])
        else:
            connection.on_server_end()

    def _on_opened(self, connection: _Connection, answer: NetOpened) -> None:
        if answer["blocked"]:
            self._note_blocked(connection.name)
            connection.refuse(f"403 Blocked host {connection.name}", f"{connection.name}: {answer['error']}")
        elif answer["error"] is not None:
            connection.refuse("502 Bad Gateway", f"{connection.name}: {answer['error']}")
        else:
            connection.on_connected()

    def close(self) -> None:
        self._listener.close()
        for connection in self._connections.values():
            connection.close()

    def _on_client(self, _events: int) -> None:
        with contextlib.suppress(BlockingIOError, ConnectionError):
            client = self._listener.accept()[0]
            self._last_id += 1
            self._connections[self._last_id] = _Connection(self._last_id, client, self._host)

    def _note_blocked(self, name: str) -> None:
        if name not in self._blocked and len(self._blocked) < _MOST_BLOCKED_HOSTS:
            self._blocked.add(name)
            self._notices += frames.encode(frames.BLOCKED, name.encode())


class _Connection:
    """Reads a request's head, waits for the host to connect, then relays until both directions have ended."""

    def __init__(self, identifier: int, client: socket.socket, host: Outlet) -> None:
        client.setblocking(False)
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.client = client
        self.name = ""
        self.unread = bytearray()
        self.closed = False
        self._id, self._host = identifier, host
        self._state = "head"  # Then "opening" and "open", or "refused".
        self._request = b""
        self._response_head: bytes | None = None  # Gathered only for plain HTTP.
        self._client_ended = self._server_ended = False

    def interest(self) -> int:
        reading = self._state != "opening" and not self._client_ended and not self._host.congested
        return (POLLIN if reading else 0) | (POLLOUT if self.unread else 0)

    def on_events(self, events: int) -> None:
        try:
            if self.unread and events != POLLIN:
                del self.unread[: self.client.send(self.unread)]
                self._end_if_finished()
            if events != POLLOUT and not self.closed and self.interest() & POLLIN:
                self._on_client_data(self.client.recv(READ_BYTES))
        except BlockingIOError:
            pass
        except OSError:
            self.close()

    def on_connected(self) -> None:
        self._state = "open"
        if self._response_head is None:
            self.unread += b"HTTP/1.1 200 Connection established\r\n\r\n"
        if self._request:
            self._send(frames.NET_DATA, self._request)
        self._request = b""

    def on_server_data(self, content: bytes | bytearray) -> None:
        if self._response_head is None:
            self.unread += content
            return
        # The client must learn that this connection takes no further request, whether or not the server says so.
        self._response_head += content
        while self._response_head is not None:
            head, end, rest = self._response_head.partition(b"\r\n\r\n")
            if not end:
                if len(head) > _HEAD_BYTES:
                    self.unread += head
                    self._response_head = None
                return
            if head[9:10] == b"1":  # An interim response, such as 100 Continue.
                self.unread += head + end
                self._response_head = rest
            else:
                self.unread += _closing(*head.split(b"\r\n")) + rest
                self._response_head = None

    def on_server_end(self) -> None:
        self.unread += self._response_head or b""
        self._response_head, self._server_ended = None, True
        self._end_if_finished()

    def refuse(self, status: str, reason: str) -> None:
        body = f"{reason}\n".encode()
        fields = (b"Content-Type: text/plain; charset=utf-8", b"Content-Length: %d" % len(body))
        self.unread += _closing(f"HTTP/1.1 {status}".encode(), *fields) + body
        # What the client still sends is read and dropped: closing on unread bytes would reset the answer away.
        self._state, self._request, self._server_ended = "refused", b"", True

    def close(self) -> None:
        if self._state in ("opening", "open") and not self._client_ended:
            self._send(frames.NET_CLOSE)
        self._client_ended = self.closed = True
        self.unread.clear()
        self.client.close()

    def _on_client_data(self, content: bytes) -> None:
        if not content:
            if self._state == "open":
                self._send(frames.NET_CLOSE)
            self._client_ended = True
            self._server_ended |= self._state == "head"
            self._end_if_finished()
        elif self._state == "open":
            self._send(frames.NET_DATA, content)
        elif self._state == "head":
            self._request += content
            head, end, rest = self._request.partition(b"\r\n\r\n")
            if len(head) > _HEAD_BYTES:
                self.refuse("431 Request Header Fields Too Large", f"the head is over {_HEAD_BYTES} bytes")
            elif end:
                self._open(head.split(b"\r\n"), rest)

    def _open(self, lines: list[bytes], body: bytes) -> None:
        match = _CONNECT.fullmatch(lines[0]) or _ABSOLUTE.fullmatch(lines[0])
        port = int(match["port"] or (443 if match.re is _CONNECT else 80)) if match else 0
        if not match or not 0 < port < 65536:
            self.refuse("400 Bad Request", "expected CONNECT host:port, or a request for an http:// URL")
            return
        self._state, self._request = "opening", body
        self.name = (match["name"] or match["address"]).decode().lower()
        if match.re is _ABSOLUTE:
            path = b"/" + (match["path"] or b"").removeprefix(b"/")
            self._request = _closing(b" ".join((match["method"], path, match["version"])), *lines[1:]) + body
            self._response_head = b""
        self._host.send(frames.encode_json(frames.NET_OPEN, {"id": self._id, "host": self.name, "port": port}))
        self._host.flush_soon()

    def _end_if_finished(self) -> None:
        """Pass on the server's end once the client has everything that came before it."""
        if self._server_ended and not self.unread:
            with contextlib.suppress(OSError):
                self.client.shutdown(socket.SHUT_WR)
            if self._client_ended:
                self.close()

    def _send(self, kind: int, content: bytes = b"") -> None:
        self._host.send(frames.encode(kind, self._id.to_bytes(4, "big") + content))
        self._host.flush_soon()


def _closing(first_line: bytes, *fields: bytes) -> bytes:
    """The head of a request or response after which the connection closes."""
    kept = [field for field in fields if field.partition(b":")[0].strip().lower() not in _HOP_BY_HOP]
    return b"\r\n".join([first_line, *kept, b"Connection: close", b"", b""])
