"""Run by `exec` in the relay container. It gives its input and output to the sandbox, and passes on its errors."""

import _socket
import os
import struct
import time

relay = _socket.socket(_socket.AF_UNIX)
for _ in range(3000):  # The sandbox's Python may still be starting.
    if not relay.connect_ex("\0tallybox-stream"):
        break
    time.sleep(0.01)
relay.sendmsg([b"x"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("2i", 0, 1))])
while errors := relay.recv(4096):
    os.write(2, errors)
