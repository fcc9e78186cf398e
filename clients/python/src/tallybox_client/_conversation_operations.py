"""The operations behind the methods of `Conversation` and `AsyncConversation`.

Every operation that runs code builds its request with `_execution_fields`, which refuses when the rows may be stale.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from ._answers import Answer
from ._arguments import Recorded, arguments_to_record, named_arguments
from ._client_operations import (
    ClientOperations,
    exec_job,
    job_request,
    save_package,
    stream_job,
    tools_request,
    upload,
    with_tools,
)
from ._encoding import replace_lone_surrogates
from ._jobs import Functions, Job, read_execution, wait_for_end
from ._models import (
    Artifact,
    Check,
    CheckRun,
    ColumnType,
    Execution,
    Json,
    QueryResult,
    StoredResult,
    Token,
    ToolFormat,
    ToolReply,
    from_json,
)
from ._queries import Query
from ._replies import read_json
from ._requests import Operation, Request, fetch, json_body, new_id, read_conversation, route, without_none, work
from ._sources import is_read_once
from ._tool_calls import parse_arguments
from ._toolbox import Toolbox, Tools
from ._turn_starts import TurnStart, unknown_turn_id
from ._workbook import choose_sheets
from .errors import EncodingError, Forbidden, InvalidRequest, NotRecorded, ServiceError, Unauthorized


def _toolbox_in(defaults: Json) -> Toolbox | None:
    return None if defaults["tools"] is None else Toolbox.of(defaults["tools"])


class ConversationOperations:
    def __init__(
        self, client: ClientOperations[Any], id: str, checks: Mapping[str, Check] | None, tools: Tools | None
    ) -> None:
        self.id = id
        # The turn that this object's requests name. None leaves it to the service, which uses its current turn.
        self.turn_id: str | None = None
        self._path = route("conversations", id)
        self._recorder = client._recorder
        self._jobs = client._jobs
        self._checks = dict(checks or {})
        self._record_arguments = client._record_arguments
        self._toolbox = None if tools is None else Toolbox.of(tools)
        # Whether this object has put its tools in the conversation's defaults.
        self._has_declared = False

    def _start_turn(self, question: str | None = None, *, id: str | None = None) -> Operation[str]:
        """Starts a turn for a new question, and returns its id. This object's later calls belong to that turn.

        If it fails, none of this client's objects for the conversation can use the previous turn's rows.
        """
        starts = self._recorder.turn_starts
        old_failures = self._recorder.queries.unreported(self.id)
        other_start = starts.get(self.id)
        # The caller's `id` may only repeat the previous turn's, which does not make up for another start that failed.
        # So that start is kept until the service says that this turn is new. A generated id is always new.
        if not id or (other_start and other_start.turn_id == id):
            other_start = None

        # The start is noted before anything can fail, so that later calls are refused instead of seeing old rows.
        start = TurnStart(id or new_id("turn"), in_flight=True)
        self.turn_id = start.turn_id
        starts.add(self.id, start)
        try:
            if isinstance(question, str):
                question = replace_lone_surrogates(question)
            response = yield Request("POST", f"{self._path}/turns", json_body(id=start.turn_id, question=question))
            turn_id = str(read_json(response)["id"])
        except BaseException as error:
            if other_start or isinstance(error, EncodingError | InvalidRequest):
                # The id may be invalid or the previous turn's, so later calls name one that is sure to be refused.
                self.turn_id = start.turn_id = unknown_turn_id()
            raise
        finally:
            start.in_flight = False

        is_new = not id or response.status_code == 201
        starts.remove(self.id, start, restore=None if is_new else other_start)
        if is_new:
            self._recorder.queries.forget(*old_failures)
        return turn_id

    def _repair(self) -> Operation[None]:
        """Notes a follow-up message that corrects the answer. Unlike a new turn, it keeps the query results."""
        yield Request("POST", f"{self._path}/turns", json_body(id=new_id("repair"), kind="repair"))

    def _set_defaults(self, /, **defaults: Any) -> Operation[None]:
        """Replaces the execution fields for calls that send only code: `environment`, `notebook`, `files`…

        This object's tools stay, unless `tools` is given.
        """
        toolbox = _toolbox_in(defaults) if "tools" in defaults else self._toolbox
        yield from self._send_defaults("PUT", defaults, toolbox)

    def _update_defaults(self, /, **changes: Any) -> Operation[None]:
        """Changes these defaults and keeps the others. None removes one."""
        if "tools" in changes:
            yield from self._send_defaults("PATCH", changes, _toolbox_in(changes))
        else:
            yield Request("PATCH", self._path, json_body(defaults=changes))

    def _send_defaults(self, method: str, defaults: Json, toolbox: Toolbox | None) -> Operation[None]:
        tools = {"tools": toolbox.declarations} if toolbox else {}
        yield Request(method, self._path, json_body(defaults=defaults | tools))
        self._toolbox, self._has_declared = toolbox, True

    def _declared_tools(self, *, anew: bool = False) -> Operation[Toolbox | None]:
        """This object's tools, once they are in the defaults. None for a token, which cannot declare or answer."""
        if self._toolbox and (anew or not self._has_declared):
            try:
                yield from self._send_defaults("PATCH", {}, self._toolbox)
            except Forbidden:
                return None
        return self._toolbox

    def _token(self, *, ttl_seconds: int | None = None) -> Operation[Token]:
        """A credential for a browser or an MCP client, which can run code in this conversation alone."""
        yield from self._declared_tools()
        request = Request("POST", route("tokens"), json_body(conversation_id=self.id, ttl_seconds=ttl_seconds))
        return from_json(Token, (yield from fetch(request)))

    def _package(self, path: str | os.PathLike[str]) -> Operation[Path]:
        """Saves the replication package of all the conversation's finished executions, a zip, at `path`."""
        return save_package(self._path, path)

    def _read(self) -> Operation[Json]:
        """The conversation's turns and a summary of their results."""
        return fetch(read_conversation(self.id))

    def _erase(self) -> Operation[None]:
        """Erases the conversation with its results, executions and files."""
        old_failures = self._recorder.queries.unreported(self.id)
        start = self._recorder.turn_starts.get(self.id)
        yield Request("DELETE", self._path)
        self.turn_id, self._has_declared = None, False
        if start:
            self._recorder.turn_starts.remove(self.id, start)
        self._recorder.queries.forget(*old_failures)

    def _upload(self, source: bytes | str | os.PathLike[str], *, name: str | None = None) -> Operation[Artifact]:
        """Stores a file that is erased with the conversation. Code can read it if its id is passed in `files`."""
        return upload(source, name, self.id)

    def _add_result(
        self,
        rows: Any,
        *,
        tool_call_id: str | None = None,
        tool: str | None = None,
        table_name: str | None = None,
        types: Mapping[str, ColumnType] | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> Operation[StoredResult]:
        """Stores rows, a table, a cursor, a file or a `QueryResult` as the result of the latest query.

        `table_name`, `types` and `options` are those of `QueryResult`. Prefer the `query` decorator, which also keeps
        code from using older rows while the query runs.
        """
        given = without_none({"table_name": table_name, "types": types, "options": options})
        query = self._new_query(tool_call_id, tool)
        yield from self._recorder.announce(query, may_repeat=True)
        return (yield from self._recorder.store(query, replace(QueryResult.of(rows), **given)))

    def _add_workbook(
        self,
        path: str | os.PathLike[str],
        *,
        sheets: Sequence[str] | Mapping[str, str | None] | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> Operation[dict[str, StoredResult]]:
        """Stores each visible sheet of an xlsx file that holds cells as a result, and returns them by sheet.

        `sheets` chooses some, and as a mapping gives each its table name. The last sheet is the latest query. It is
        pending until all are stored, and fails if any does, so that no code takes part of the workbook for the whole.
        """
        listing = self._new_query(None, "workbook")
        with self._recorder.queries.announcing(listing):
            names = yield from self._recorder.read(listing, work(lambda _: choose_sheets(Path(path), sheets)))
        queries = {name: self._new_query(None, "workbook", {"file": Path(path).name, "sheet": name}) for name in names}
        table_names = sheets if isinstance(sheets, Mapping) else {}
        results = [
            (query, QueryResult(path, table_name=table_names.get(name), options={**(options or {}), "sheet": name}))
            for name, query in queries.items()
        ]
        return dict(zip(queries, (yield from self._recorder.store_together(results)), strict=True))

    def _add_failure(self, error: str, *, tool_call_id: str | None = None, tool: str | None = None) -> Operation[None]:
        """Records that the latest query failed."""
        query = self._new_query(tool_call_id, tool)
        # Without the mark, the same failure under the same id is a repeat, and keeps the first one's place.
        with suppress(NotRecorded):
            yield from self._recorder.announce(query, may_repeat=True)
        yield from self._recorder.fail(query, error)

    def _new_query(self, tool_call_id: str | None, tool: str | None, arguments: Json | None = None) -> Query:
        return Query(self.id, tool_call_id or new_id("call"), tool, self.turn_id, arguments)

    def _query_for_call(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: Json, recorded: Recorded | None
    ) -> Query:
        """The `Query` for one call of a decorated function. Its id is the `tool_call_id` argument, if there is one."""
        arguments = named_arguments(function, args, kwargs)
        shown = arguments_to_record(function, arguments, self._record_arguments if recorded is None else recorded)
        return self._new_query(arguments.get("tool_call_id"), getattr(function, "__name__", None), shown)

    def _store_returned(self, query: Query, value: Any, summary: bool) -> Operation[Any]:
        """Stores what a decorated function returned, and returns what its caller is to get."""
        result = QueryResult.of(value)
        stored = yield from self._recorder.store(query, result)
        # A cursor that has been read to its end would pass for a query that found nothing.
        return stored if summary or is_read_once(result.rows) else value

    def _execution_fields(self, fields: Json) -> Operation[Json]:
        """Adds the conversation and turn to `fields`. Raises unless the service knows of every query made so far."""
        # A `turn_id` from the caller is checked like this object's own, so it cannot get past a failed start either.
        turn_id = yield from self._recorder.turn_to_use(self.id, fields.get("turn_id") or self.turn_id)
        yield from self._recorder.report_failures(self.id)
        if query := self._recorder.queries.first_unannounced(self.id):
            raise NotRecorded(f"query {query.id} has not reached Tallybox yet; try again when it has finished")
        return {**without_none(fields), "turn_id": turn_id, "conversation_id": self.id}

    def _job_fields(self, fields: Json) -> Operation[tuple[Json, Functions]]:
        """Each job names its tools too, so that it keeps them if another object changes the defaults."""
        fields, functions = with_tools(fields, (yield from self._declared_tools()))
        return (yield from self._execution_fields(fields)), functions

    def _exec(
        self,
        /,
        code: str | None = None,
        *,
        data_ref: str | None = None,
        timeout_seconds: float | None = None,
        earlier: Sequence[str] | None = None,
        require_data: bool | Literal["if_queried"] | None = None,
        notebook: bool | None = None,
        tools: Tools | None = None,
        idempotency_key: str | None = None,
        **fields: Any,
    ) -> Operation[Execution]:
        """Runs code on the turn's latest query, or on `data_ref`. `fields` are the others of `POST /v1/exec`.

        `earlier` names tables of earlier turns that the code may read too. With `require_data="if_queried"`, the code
        also runs in a turn that has no query. `notebook` overrides the default of that name: whether the code shares
        variables and files with the conversation's other cells. `tools` take the place of this object's.
        """
        named: Json = {"code": code, "data_ref": data_ref, "timeout_seconds": timeout_seconds, "notebook": notebook}
        named |= {"earlier": earlier, "require_data": require_data, "tools": tools}
        body, functions = yield from self._job_fields(named | fields)
        return (yield from self._jobs.run((yield from exec_job(body, functions, idempotency_key))))

    def _stream_job(self, code: str, fields: Json) -> Operation[Job]:
        body, functions = yield from self._job_fields({"code": code, **fields})
        return (yield from stream_job(body, functions))

    def _wait(self, execution_id: str) -> Operation[Execution]:
        """Answers a job's tool calls until it has ended, and returns its record. Another caller may have started it."""
        execution = yield from read_execution(execution_id)
        if execution.record.get("conversation_id") != self.id:
            raise ValueError(f"{execution_id} is not an execution of the conversation {self.id!r}")
        toolbox = yield from self._declared_tools()
        if toolbox is None or toolbox.functions is None:
            return (yield from self._jobs.wait(execution_id))
        return (yield from self._jobs.finish(execution, toolbox.functions))

    def _run_check(self, /, name: str, *, data_ref: str | None = None, **fields: Any) -> Operation[CheckRun]:
        """Runs a pinned check. Its script comes from this object's `checks`, or else from the service."""
        check = self._checks.get(name)
        script = {"code": check.code, "libraries": check.libraries} if check else {}
        body = yield from self._execution_fields({**fields, **script, "data_ref": data_ref})
        request = yield from job_request(route("checks", name, "run"), body)
        reply = yield from fetch(request)
        return CheckRun(reply["passed"], Execution.from_record(reply["execution"]))

    def _check_answer(self, text: str) -> Operation[Answer]:
        """Finds the source of each number in the model's final text, and stores the answer with the turn.

        Unless it is `supported`, send its `text` to the model, and check what comes back.
        """
        body = yield from self._execution_fields({})
        fields = json_body(text=replace_lone_surrogates(text), turn_id=body["turn_id"])
        return Answer.from_reply((yield from fetch(Request("POST", f"{self._path}/answers", fields, repeatable=False))))

    def _tools(
        self, format: ToolFormat = "openai", *, with_results: bool = True, max_description_length: int | None = None
    ) -> Operation[list[Json]]:
        """The tools that `call_tool` can answer. With `with_results`, they describe the turn's results as of now.

        `max_description_length` caps each description, in characters.
        """
        yield from self._declared_tools(anew=True)
        request = tools_request(
            format,
            max_description_length,
            conversation_id=self.id,
            held_checks=",".join(self._checks),
            results=None if with_results else "false",
        )
        return list((yield from fetch(request)))

    def _call_tool(self, name: str, arguments: Mapping[str, Any] | str) -> Operation[ToolReply]:
        """Answers a model's tool call. A refusal becomes text for the model; a refused key or a lost reply raises."""
        try:
            checked = parse_arguments(name, arguments)
            if name == "run_check":
                run = yield from self._run_check(**checked)
                return ToolReply(run.execution.text, run.passed is True, run.execution)
            execution = yield from self._exec(**checked)
            if not execution.is_final:
                # This object has no functions, so another process answers.
                execution = yield from wait_for_end(execution.id)
        except (Unauthorized, Forbidden):
            raise
        except (ServiceError, NotRecorded) as error:
            return ToolReply(error.text, ok=False)
        return ToolReply(execution.text, execution.ok, execution)
