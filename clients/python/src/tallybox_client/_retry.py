"""When a failed request is sent again, and after how long."""

import random
from dataclasses import dataclass

import httpx

from .errors import ServiceError, TallyboxError

_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)
_TRANSIENT_STATUSES = (429, 502, 503, 504)
# The service did nothing with a request that it refused with one of these codes, so any request can be repeated.
_NOTHING_RAN = ("overloaded", "executor_unavailable", "judge_unavailable")


@dataclass(frozen=True)
class Retry:
    """At most `attempts` tries, with pauses that double from `backoff` and never exceed `max_wait` seconds.

    A pause is never shorter than the service's `Retry-After`; if that exceeds `max_wait`, the error is raised at once.
    """

    attempts: int = 4
    backoff: float = 0.25
    max_wait: float = 30.0

    def pause(self, error: TallyboxError, attempt: int, *, repeatable: bool) -> float | None:
        """The seconds to wait after the failure of try number `attempt`, or None to give up."""
        if isinstance(error, ServiceError):
            worthwhile = error.code in _NOTHING_RAN or (repeatable and error.status in _TRANSIENT_STATUSES)
            retry_after = error.retry_after or 0.0
        else:
            worthwhile = repeatable or isinstance(error.__cause__, _NEVER_SENT)
            retry_after = 0.0
        if not worthwhile or attempt >= self.attempts or retry_after > self.max_wait:
            return None
        return min(self.max_wait, retry_after + self.backoff * 2.0 ** (attempt - 1) * random.uniform(0.5, 1))
