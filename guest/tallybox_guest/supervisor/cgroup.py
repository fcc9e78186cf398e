"""The counters by which a container's cgroup, v1 or v2, tells that it enforced a limit."""

from __future__ import annotations

import os

_ROOT = "/sys/fs/cgroup/"
_COUNTERS = {
    "out_of_memory": (b"oom_kill", ("memory.events", "memory/memory.oom_control")),
    "process_limit": (b"max", ("pids.events", "pids/pids.events")),
}


class Counters:
    """The counters are never reset, since a sandbox that has hit a limit serves no further job.

    Outside a container the cgroup is shared with other programs, so nothing is counted there.
    """

    def __init__(self, in_container: bool) -> None:
        self._sources: dict[str, tuple[int, bytes, int]] = {}
        for kind, (key, names) in _COUNTERS.items() if in_container else ():
            for name in names:
                try:
                    fd = os.open(_ROOT + name, os.O_RDONLY)
                except OSError:
                    continue
                self._sources[kind] = fd, key, _read(fd, key)
        self.fds = [fd for fd, _, _ in self._sources.values()]

    def limits_hit(self) -> list[str]:
        """The failure kinds whose limit was hit, memory before processes."""
        return [kind for kind, (fd, key, before) in self._sources.items() if _read(fd, key) > before]


def _read(fd: int, key: bytes) -> int:
    words = os.pread(fd, 4096, 0).split()
    return int(words[words.index(key) + 1]) if key in words else 0
