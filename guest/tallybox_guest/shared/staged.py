"""What every staged file looks like, whichever process writes it."""

from __future__ import annotations

import os

# Staged files are dated 2000-01-01: the same in every run, and late enough for a zip archive.
TIME_NS = 946_684_800 * 10**9


def close(fd: int, start: bytes) -> os.stat_result:
    """Finish a file whose content begins with `start`. A script can be run by its name."""
    if start.startswith(b"#!"):
        os.fchmod(fd, 0o755)
    os.utime(fd, ns=(TIME_NS, TIME_NS))
    status = os.fstat(fd)
    os.close(fd)
    return status
