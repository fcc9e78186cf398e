"""The data classes that the client takes and returns. They ignore any field that a newer service adds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, Literal, TypeVar

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Json = dict[str, Any]
ToolFormat = Literal["openai", "openai-responses", "anthropic"]
ColumnType = Literal["text", "integer", "number", "decimal", "boolean", "date", "datetime"]
_MAX_COLUMNS_TOLD = 100
_Model = TypeVar("_Model", bound="DataclassInstance")


def from_json(model: type[_Model], reply: Json, **overrides: Any) -> _Model:
    """Fills a data class from the reply's fields of the same names. A missing field becomes None."""
    return model(**{**{part.name: reply.get(part.name) for part in fields(model)}, **overrides})


@dataclass(frozen=True)
class QueryResult:
    """Rows with what is known about them. Set `partial` when a limit cut them short.

    `table_name` is their name in SQL and in `earlier`, and must be new to the conversation. `types` gives columns
    another type than their values have. `options` are the parameters for reading a file, such as `sheet`.
    """

    rows: Any
    partial: bool = False
    meta: Mapping[str, Any] | None = None
    assumptions: Sequence[str] | None = None
    source: Any = None
    table_name: str | None = None
    types: Mapping[str, ColumnType] | None = None
    options: Mapping[str, Any] | None = None

    @classmethod
    def of(cls, value: Any) -> "QueryResult":
        return value if isinstance(value, cls) else cls(value)


@dataclass(frozen=True)
class StoredResult:
    """What the service holds of a query. `format` is None for JSON rows, and `table_name` if there are no rows."""

    tool_call_id: str
    turn_id: str
    status: str
    row_count: int | None
    columns: list[dict[str, str]]
    sha256: str | None
    warnings: list[str]
    table_name: str | None = None
    format: str | None = None
    truncated: bool = False
    # The types that columns have in `df` and in SQL, where `columns` says less: a date is text in JSON.
    frame_types: dict[str, str] = field(default_factory=dict)
    warnings_without_values: list[str] = field(default_factory=list, repr=False)

    @property
    def text(self) -> str:
        """The message for the model, which is also this object's `str`. It has no value from the rows."""
        if not self.row_count:
            return "The query returned no rows."
        types = {column["name"]: column["type"] for column in self.columns} | self.frame_types
        columns = [f"{name} ({type})" for name, type in types.items()][:_MAX_COLUMNS_TOLD]
        more = " and more" if len(self.columns) > _MAX_COLUMNS_TOLD else ""
        rows = "1 row" if self.row_count == 1 else f"{self.row_count:,} rows"
        lines = [
            f"Stored {rows} as the table `{self.table_name}` (data_ref: {self.tool_call_id}).",
            f"Columns: {', '.join(columns)}{more}.",
        ]
        if self.truncated or self.status == "partial":
            lines.append("The rows are incomplete: the query had more.")
        return "\n".join([*lines, *self.warnings_without_values])

    def __str__(self) -> str:
        return self.text

    @classmethod
    def from_reply(cls, reply: Json) -> "StoredResult":
        lists = {name: reply.get(name) or [] for name in ("columns", "warnings", "warnings_without_values")}
        return from_json(
            cls, reply, **lists, truncated=bool(reply.get("truncated")), frame_types=reply.get("frame_types") or {}
        )


@dataclass(frozen=True)
class Artifact:
    """A figure or a file; `download` fetches its bytes."""

    id: str
    name: str
    media_type: str | None
    bytes: int
    sha256: str


@dataclass(frozen=True)
class Table:
    name: str
    columns: list[Any]
    rows: list[list[Any]]
    total_rows: int


@dataclass(frozen=True)
class Failure:
    """`hint` is all of the advice, and `model_hint` the part of it that a model can follow with its tool."""

    category: str
    kind: str
    type: str | None
    message: str
    line: int | None
    traceback: str | None
    hint: str | None
    model_hint: str | None = None

    @classmethod
    def from_record(cls, error: Json) -> "Failure":
        # The record has a `model_hint` only where it differs from the `hint`.
        return from_json(cls, error, model_hint=error.get("model_hint", error.get("hint")))


@dataclass(frozen=True)
class Runner:
    """What ran the code: the service's version, and the hash of Tallybox's own Python in the sandbox."""

    version: str
    guest_sha256: str


@dataclass(frozen=True)
class EarlierValue:
    """A variable, file or table that a cell read, and that comes from the rows of the earlier turn `turn_id`."""

    name: str
    cell: int
    turn_id: str


@dataclass(frozen=True)
class Cell:
    """An execution's place in the notebook `id`. `cell` counts from 1.

    `state` says how the cell found the variables, and is None if it has not started. `lost` names those that are gone.
    `is_aside` marks the replay or the edit of a cell, which the notebook's later cells do not build on.
    """

    id: str
    cell: int
    state: Literal["kept", "new", "rebuilt", "lost"] | None
    lost: list[str]
    earlier: list[EarlierValue]
    is_aside: bool = False

    @classmethod
    def from_record(cls, cell: Json) -> "Cell":
        earlier = [from_json(EarlierValue, value) for value in cell.get("earlier") or []]
        return from_json(cls, cell, lost=cell.get("lost") or [], earlier=earlier, is_aside=bool(cell.get("is_aside")))


@dataclass(frozen=True)
class NotebookInfo:
    """A notebook as it was when this was read. `cells` counts its cells, and `is_live` says that it has a sandbox."""

    id: str
    conversation_id: str | None
    environment: str | None
    profile: str | None
    env: dict[str, str] | None = field(repr=False)
    secrets: list[str] | None
    network: list[str] | None
    idle_seconds: float | None
    labels: dict[str, str] | None
    cells: int
    is_live: bool
    created_at: str


@dataclass(frozen=True)
class WorkspaceFile:
    """A file of a notebook. `path` is relative to its workspace."""

    path: str
    bytes: int
    sha256: str


@dataclass(frozen=True)
class ToolCall:
    """A job's call that has no answer yet. In a stream, `more` counts the calls that came with it and still follow."""

    id: str
    name: str
    arguments: Json
    execution_id: str
    more: int = 0


@dataclass(frozen=True)
class RecordedCall:
    """A job's call and its answer. A query has `row_count`, and `shortened` says that a long value has been cut."""

    id: str
    name: str
    arguments: Any
    status: Literal["waiting", "answered", "failed", "unanswered"]
    result: Any
    error: str | None
    row_count: int | None
    shortened: bool


@dataclass(frozen=True)
class ToolUse:
    """The names of a job's tools and of those that are queries, and how many calls it made and how many failed."""

    declared: list[str]
    queries: list[str]
    calls: int
    failed: int


@dataclass(frozen=True)
class Denial:
    """Why the judge blocked a job. The `reason` is `unavailable` if output was withheld for want of a verdict."""

    side: Literal["code", "output"]
    reason: str


@dataclass(frozen=True)
class Execution:
    """The record of one run. `text` is the message for the model, and `record` is the whole reply.

    `final_expression` is the value of the code's last expression, if the code assigned a different value to `result`.
    `runner` is None if the record has none, and `notebook` unless the execution is a notebook's cell.
    `tool_calls` are those that a `waiting` job needs answered. `tools` is None if the job had none, and `judge` unless
    the judge blocked it.
    """

    id: str
    status: Literal["queued", "running", "waiting", "succeeded", "failed", "stopped"]
    result: Any
    error: Failure | None
    exit_code: int | None
    output_incomplete: bool
    warnings: list[str]
    stdout: str = field(repr=False)
    stderr: str = field(repr=False)
    text: str = field(repr=False)
    tables: list[Table] = field(repr=False)
    figures: list[Artifact] = field(repr=False)
    files: list[Artifact] = field(repr=False)
    sources: Json = field(repr=False)
    hashes: dict[str, str | None] = field(repr=False)
    record: Json = field(repr=False)
    final_expression: Any = field(default=None, repr=False)
    runner: Runner | None = field(default=None, repr=False)
    notebook: Cell | None = field(default=None, repr=False)
    tool_calls: list[ToolCall] = field(default_factory=list, repr=False)
    tools: ToolUse | None = field(default=None, repr=False)
    judge: Denial | None = field(default=None, repr=False)

    @property
    def ok(self) -> bool:
        return self.status == "succeeded"

    @property
    def is_final(self) -> bool:
        return self.status not in ("queued", "running", "waiting")

    @classmethod
    def from_record(cls, record: Json) -> "Execution":
        return from_json(
            cls,
            record,
            record=record,
            error=Failure.from_record(record["error"]) if record.get("error") else None,
            runner=from_json(Runner, record["runner"]) if record.get("runner") else None,
            notebook=Cell.from_record(record["notebook"]) if record.get("notebook") else None,
            tool_calls=[
                from_json(ToolCall, call, execution_id=record["id"], more=0) for call in record.get("tool_calls") or []
            ],
            tools=from_json(ToolUse, record["tools"]) if record.get("tools") else None,
            judge=from_json(Denial, record["judge"]) if record.get("judge") else None,
            output_incomplete=bool(record.get("output_incomplete")),
            warnings=record.get("warnings") or [],
            tables=[from_json(Table, table) for table in record.get("tables") or []],
            **{name: record.get(name) or "" for name in ("stdout", "stderr", "text")},
            **{name: record.get(name) or {} for name in ("sources", "hashes")},
            **{name: [from_json(Artifact, item) for item in record.get(name) or []] for name in ("figures", "files")},
        )


@dataclass(frozen=True)
class Difference:
    """How one output of a replay differs. `close` says that it alone would leave the verdict at `close`."""

    part: str
    kind: str
    close: bool
    detail: str
    causes: list[str]


@dataclass(frozen=True)
class Replay:
    """How a second run compares with the original. `execution` is the second run's record."""

    verdict: Literal["identical", "close", "different"]
    differences: list[Difference]
    causes: list[str]
    execution: Execution

    @classmethod
    def from_reply(cls, reply: Json) -> "Replay":
        differences = [from_json(Difference, difference) for difference in reply["differences"]]
        return from_json(cls, reply, differences=differences, execution=Execution.from_record(reply["execution"]))


@dataclass(frozen=True)
class Token:
    """A credential for one conversation. `expires_at` is an RFC 3339 time."""

    token: str = field(repr=False)
    conversation_id: str
    expires_at: str


@dataclass(frozen=True)
class Check:
    """The script of a pinned check, and its libraries by name, for a check of which the service has only hashes."""

    code: str
    libraries: Mapping[str, str] | None = None


@dataclass(frozen=True)
class CheckRun:
    """`passed` is None when the check was stopped or lost, and so has no verdict."""

    passed: bool | None
    execution: Execution


@dataclass(frozen=True)
class ToolReply:
    """The answer to a model's tool call. `execution` is None when the call was refused."""

    text: str
    ok: bool
    execution: Execution | None = None


@dataclass(frozen=True)
class Started:
    id: str


@dataclass(frozen=True)
class Output:
    stream: Literal["stdout", "stderr"]
    text: str


@dataclass(frozen=True)
class Progress:
    message: str | None
    fraction: float | None


@dataclass(frozen=True)
class Finished:
    execution: Execution


Event = Started | Output | Progress | ToolCall | Finished
