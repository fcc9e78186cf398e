"""A client for Tallybox: store what a query returned, then run a model's Python on those rows."""

from . import errors
from ._answers import Answer, AnswerNumber
from ._asynchronous import AsyncClient, AsyncConversation, AsyncNotebook
from ._blocking import Client, Conversation, Notebook
from ._endpoint import is_loopback
from ._models import (
    Artifact,
    Cell,
    Check,
    CheckRun,
    ColumnType,
    Difference,
    EarlierValue,
    Event,
    Execution,
    Failure,
    Finished,
    NotebookInfo,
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
    WorkspaceFile,
)
from ._retry import Retry
from .errors import TallyboxError

__all__ = [
    "Answer",
    "AnswerNumber",
    "Artifact",
    "AsyncClient",
    "AsyncConversation",
    "AsyncNotebook",
    "Cell",
    "Check",
    "CheckRun",
    "Client",
    "ColumnType",
    "Conversation",
    "Difference",
    "EarlierValue",
    "Event",
    "Execution",
    "Failure",
    "Finished",
    "Notebook",
    "NotebookInfo",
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
    "WorkspaceFile",
    "errors",
    "is_loopback",
]
