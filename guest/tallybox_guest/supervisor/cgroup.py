"""The counters by which a container's cgroup, v1 or v2, tells that it enforced a limit."""

from __future__ import annotations

import os

_ROOT = "/sys/fs/cgroup/"
_COUNTERS = {
    "out_of_memory": (b"oom_kill", ("memory.events", "memory/memory.oom_control")),
    "process_limit": (b"max", ("pids.events", "pids/pids.events")),
}


class Counters:
    """The counters are never reset. Only a notebook goes on after hitting a limit, and it compares `counts`.

    Outside a container the cgroup is shared with other programs, so nothing is counted there.
    """

    def __init__(self, in_container: bool) -> None:
        self._sources: dict[str, tuple[int, bytes]] = {}
        for kind, (key, names) in _COUNTERS.items() if in_container else ():
            for name in names:
                try:
                    fd = os.open(_ROOT + name, os.O_RDONLY)
                except OSError:
                    continue
                self._sources[kind] = fd, key
        self.fds = [fd for fd, _ in self._sources.values()]
        self._at_start = self.counts()

    def counts(self) -> dict[str, int]:
        return {kind: _read(fd, key) for kind, (fd, key) in self._sources.items()}

    def limits_hit(self, since: dict[str, int] | None = None) -> list[str]:
        """The failure kinds whose limit was hit since those counts, or since the start. Memory comes first."""
        return [kind for kind, count in self.counts().items() if count > (since or self._at_start)[kind]]


def _read(fd: int, key: bytes) -> int:
    words = os.pread(fd, 4096, 0).split()
    return int(words[words.index(key) + 1]) if key in words else 0
