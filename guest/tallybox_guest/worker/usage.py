"""What the worker has used so far, and the settings of the kernel that concern it."""

from __future__ import annotations

import resource
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from ..shared.messages import Usage

_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


def measure(earlier_peak: int = 0, now: Callable[[], float] = time.monotonic) -> Usage:
    """A peak of the children that is no higher than `earlier_peak` does not count.

    `now` is bound early, because a job may have patched the clock.
    """
    own, children = resource.getrusage(resource.RUSAGE_SELF), resource.getrusage(resource.RUSAGE_CHILDREN)
    peak_of_children = children.ru_maxrss if children.ru_maxrss > earlier_peak else 0
    return {
        "time": now(),
        "cpu": own.ru_utime + own.ru_stime + children.ru_utime + children.ru_stime,
        "peak_rss_bytes": max(own.ru_maxrss, peak_of_children) * _RSS_UNIT,
    }


def forget_peak() -> int:
    """Measure this process's peak of memory from now. Returns that of its children, which cannot be reset."""
    tell_kernel("clear_refs", b"5")
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss


def tell_kernel(setting: str, value: bytes) -> None:
    try:
        with open(f"/proc/self/{setting}", "wb", buffering=0) as file:
            file.write(value)
    except OSError:
        pass  # Only Linux has these settings, and jobs run correctly without them.
