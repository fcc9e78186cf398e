"""Reads the service's replies, and turns every failure into one of the classes in `errors`."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from typing import Any

import httpx

from ._models import Json
from .errors import ServiceError, TransportError


def read_json(response: httpx.Response) -> Any:
    try:
        return response.json()
    except ValueError as error:
        raise TransportError(f"the reply to {response.url.path} is not JSON; is this a Tallybox URL?") from error


@contextmanager
def raising_transport_errors() -> Iterator[None]:
    try:
        yield
    except httpx.RequestError as error:
        raise TransportError(f"no complete reply from Tallybox: {type(error).__name__}: {error}") from error


def error_from_response(response: httpx.Response) -> ServiceError:
    problem: Any = None
    with suppress(ValueError):
        problem = response.json()
    if not isinstance(problem, dict):
        problem = {}
    return error_from_problem(problem, response.status_code, _retry_after(response.headers.get("Retry-After", "")))


def error_from_problem(problem: Json, status: int, retry_after: float | None = None) -> ServiceError:
    """The error class for the `code` of an `application/problem+json` body."""
    code = str(problem.get("code", ""))
    detail = problem.get("detail") or f"HTTP {status} {httpx.codes.get_reason_phrase(status)}"
    error = ServiceError.by_code.get(code, ServiceError)
    return error(detail, problem.get("text"), status=status, code=code, retry_after=retry_after)


def _retry_after(header: str) -> float | None:
    """The seconds to wait. The header holds either seconds or a date."""
    if header.isdecimal():
        return float(header)
    try:
        return max(0.0, parsedate_to_datetime(header).timestamp() - time.time())
    except ValueError:
        return None
