"""A client for Tallybox: store what a query returned, then run a model's Python on those rows."""

from . import errors
from ._asynchronous import AsyncClient, AsyncConversation
from ._blocking import Client, Conversation
from ._endpoint import is_loopback
from ._models import (
    Artifact,
    Check,
    CheckRun,
    Event,
    Execution,
    Failure,
    Finished,
    Output,
    Progress,
    QueryResult,
    Runner,
    Started,
    StoredResult,
    Table,
    ToolReply,
)
from ._retry import Retry
from .errors import TallyboxError

__all__ = [
    "Artifact",
    "AsyncClient",
    "AsyncConversation",
    "Check",
    "CheckRun",
    "Client",
    "Conversation",
    "Event",
    "Execution",
    "Failure",
    "Finished",
    "Output",
    "Progress",
    "QueryResult",
    "Retry",
    "Runner",
    "Started",
    "StoredResult",
    "Table",
    "TallyboxError",
    "ToolReply",
    "errors",
    "is_loopback",
]
