"""The counters by which a container's cgroup, v1 or v2, tells that it enforced a limit."""

from __future__ import annotations

import os

from .processes import kernel_file

_ROOT = "/sys/fs/cgroup/"
_COUNTERS = {
    "out_of_memory": (b"oom_kill", ("memory.events", "memory/memory.oom_control")),
    "process_limit": (b"max", ("pids.events", "pids/pids.events")),
}


class Counters:
    """Counts from the moment it is made, for a sandbox's whole life: the first limit that is hit retires it.

    Outside a container the cgroup is shared, so there it counts nothing.
    """

    def __init__(self, in_container: bool) -> None:
        self._sources = {
            kind: (_ROOT + name, key, _read(_ROOT + name, key))
            for kind, (key, names) in _COUNTERS.items()
            for name in names
            if in_container and os.path.exists(_ROOT + name)
        }

    def risen(self) -> list[str]:
        """The failure kinds whose limit was hit, the gravest first."""
        return [kind for kind, (path, key, before) in self._sources.items() if _read(path, key) > before]


def _read(path: str, key: bytes) -> int:
    words = kernel_file(path).split()
    return int(words[words.index(key) + 1]) if key in words else 0
