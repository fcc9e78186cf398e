"""A client for Tallybox: store what a query returned, then run a model's Python on those rows."""

from . import errors
from ._asynchronous import AsyncClient, AsyncConversation
from ._blocking import Client, Conversation
from ._endpoint import is_loopback
from ._models import (
    Artifact,
    Check,
    CheckRun,
    ColumnType,
    Difference,
    Event,
    Execution,
    Failure,
    Finished,
    Output,
    Progress,
    QueryResult,
    Replay,
    Runner,
    Started,
    StoredResult,
    Table,
    Token,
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
    "ColumnType",
    "Conversation",
    "Difference",
    "Event",
    "Execution",
    "Failure",
    "Finished",
    "Output",
    "Progress",
    "QueryResult",
    "Replay",
    "Retry",
    "Runner",
    "Started",
    "StoredResult",
    "Table",
    "TallyboxError",
    "Token",
    "ToolReply",
    "errors",
    "is_loopback",
]
