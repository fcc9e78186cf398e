"""What `tallybox doctor` runs in a WebAssembly instance, which has no /proc. It is used as `probes.py` is."""

import _socket
import _thread
import errno
import os
import posix
import time
from collections.abc import Callable
from typing import Any

Limits = dict[str, Any]


def fails(attempt: Callable[[], object]) -> bool:
    try:
        attempt()
    except (OSError, RuntimeError):
        return True
    return False


def in_gvisor() -> bool:
    return False


def network(_: Limits) -> bool:
    return fails(_socket.socket)


def filesystem(_: Limits) -> bool:
    attempts = (lambda: os.mkdir("/usr/local/lib/a"), lambda: os.stat("/etc/passwd"), lambda: posix.symlink("..", "a"))
    return all(map(fails, attempts))


def workspace_bytes(limits: Limits) -> bool:
    for number in range(5):
        try:
            with open(str(number), "wb") as file:
                file.truncate(limits["workspace_bytes"] // 4)
        except OSError as error:
            for name in os.listdir():
                os.remove(name)
            return error.errno == errno.ENOSPC
    return False


def open_files(limits: Limits) -> bool:
    return fails(lambda: [os.open("/tmp", os.O_RDONLY) for _ in range(limits["open_files"] + 64)])


def processes(_: Limits) -> bool:
    return not hasattr(os, "fork") and fails(lambda: _thread.start_new_thread(print, ()))


def memory_bytes(limits: Limits) -> bool:
    return not [b"x" * (limits["memory_bytes"] // 16) for _ in range(18)]


def timeout_seconds(limits: Limits) -> bool:
    time.sleep(limits["timeout_seconds"] + 3)
    return False
