"""Ports for servers that must be told their port, or that stop and come back on the same one."""

import socket

_HOLDERS = []


def reserved_port():
    """A port that the kernel gives to nobody else for as long as this process lives.

    One that was only free a moment ago can go to any other test's server or connection. The socket that holds this one
    never listens, so a server can still take it with SO_REUSEADDR, and until then connections to it are refused.
    """
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    _HOLDERS.append(holder)
    return holder.getsockname()[1]
