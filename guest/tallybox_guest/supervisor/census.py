"""Looks at a sandbox's processes through /proc: whose each one is, and what it uses. Empty without /proc."""

from __future__ import annotations

import os
import resource

from .processes import descendants, status_fields

_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")


class Process:
    def __init__(self, pid: int, fields: list[bytes]) -> None:
        self.pid = pid
        self.has_ended = fields[0] in (b"Z", b"X")
        self.is_stopped = fields[0] == b"T"
        self.parent = int(fields[1])
        self.group = int(fields[2])
        # With that of the children which it has waited for.
        self.cpu_seconds = sum(map(int, fields[11:15])) / _TICKS_PER_SECOND
        self.threads = int(fields[17])
        self.resident_bytes = int(fields[21]) * resource.getpagesize()


def take(without: int = 0) -> list[Process]:
    """Every process below the supervisor but the one whose pid is `without`."""
    return [Process(pid, fields) for pid in descendants() if pid != without and (fields := status_fields(pid))]


def family(leader: int, processes: list[Process]) -> set[int]:
    """The pids of `leader`'s process group, and of all that descends from one of them."""
    found = {leader, *(process.pid for process in processes if process.group == leader)}
    while children := {process.pid for process in processes if process.parent in found} - found:
        found |= children
    return found
