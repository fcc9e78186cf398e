"""What the client raises. Code that ran and failed is not an error: it is an `Execution` whose `ok` is false."""

from typing import ClassVar


class TallyboxError(Exception):
    """The base of every error here. `text` is the message to show a model."""

    def __init__(self, detail: str, text: str | None = None) -> None:
        super().__init__(detail)
        self.text = text or detail


class TransportError(TallyboxError):
    """No complete, readable reply came from the service."""


class EncodingError(TallyboxError):
    """Rows or a value cannot be sent without changing their meaning."""


class NotRecorded(TallyboxError):
    """The service does not know the state of a query, so going on could compute on older rows."""


class ServiceError(TallyboxError):
    """A refusal. Each problem `code` has a subclass; a reply without one, such as a proxy's, has an empty `code`."""

    by_code: ClassVar[dict[str, type["ServiceError"]]] = {}

    def __init_subclass__(cls, code: str | None = None) -> None:
        if code is not None:
            cls.by_code[code] = cls

    def __init__(
        self, detail: str, text: str | None = None, *, status: int = 0, code: str = "", retry_after: float | None = None
    ) -> None:
        super().__init__(detail, text)
        self.status = status
        self.code = code
        self.retry_after = retry_after


class InvalidRequest(ServiceError, code="invalid_request"):
    """A field is wrong; the message names it."""


class LanguageNotExecutable(InvalidRequest, code="language_not_executable"):
    """Only Python runs."""


class Unauthorized(ServiceError, code="unauthorized"):
    """The key or token is missing, wrong or expired."""


class Forbidden(ServiceError, code="forbidden"):
    """The key or token may not do this."""


class ToolDisabled(ServiceError, code="tool_disabled"):
    """The operator has turned this tool off."""


class NotFound(ServiceError, code="not_found"):
    """This tenant has nothing with that id."""


class SourceError(ServiceError):
    """The chosen query has no rows to compute on. Older rows are never used in its place."""


class NoSource(SourceError, code="no_source"):
    """The turn has no such query."""


class SourcePending(SourceError, code="source_pending"):
    """The query is still running."""


class SourceFailed(SourceError, code="source_failed"):
    """The query failed, or its result could not be stored."""


class SourceEmpty(SourceError, code="source_empty"):
    """The query returned no rows."""


class StaleTurn(ServiceError, code="stale_turn"):
    """The conversation is in another turn."""


class Conflict(ServiceError, code="conflict"):
    """The id or idempotency key was already used for something else."""


class HashMismatch(ServiceError, code="hash_mismatch"):
    """The script is not the one that was pinned."""


class TooLarge(ServiceError, code="too_large"):
    """The request is over a limit; the message names it."""


class Overloaded(ServiceError, code="overloaded"):
    """The service is busy."""


class ExecutorUnavailable(ServiceError, code="executor_unavailable"):
    """No code can run now. Stored results remain valid."""


class JudgeUnavailable(ServiceError, code="judge_unavailable"):
    """The judge gave no verdict on the code, so it did not run."""


class StoreUnavailable(ServiceError, code="store_unavailable"):
    """The service cannot reach its database."""


class InternalError(ServiceError, code="internal_error"):
    """The service failed; its log says why."""
