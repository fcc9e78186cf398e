"""Plans for one conversation. Whatever computes on its rows takes its fields from `_source`, the one gate."""

import inspect
import json
import os
from collections.abc import Callable, Mapping
from typing import Any

from . import _recording
from ._client import job_request, stream_request, tools_request, upload
from ._encoding import replace_lone_surrogates
from ._ledger import Call, Ledger
from ._models import Artifact, Check, CheckRun, Execution, Json, StoredResult, ToolFormat, ToolReply
from ._replies import read_json
from ._requests import Plan, Request, fetch, json_body, new_id, route, without_none
from ._turn_starts import Start
from .errors import EncodingError, Forbidden, InvalidRequest, NotRecorded, ServiceError, Unauthorized

# All that a model may set. The first argument of each tool is required.
TOOL_ARGUMENTS = {"python_exec": ("code", "timeout_seconds", "data_ref"), "run_check": ("name", "data_ref")}


class ConversationPlans:
    def __init__(self, ledger: Ledger, id: str, checks: Mapping[str, Check] | None) -> None:
        self.id = id
        self.turn_id: str | None = None
        self._path = route("conversations", id)
        self._ledger = ledger
        self._checks = dict(checks or {})

    def _start_turn(self, question: str | None = None, *, id: str | None = None) -> Plan[str]:
        """Starts a turn for a new question, and pins this object's later calls to it.

        If it fails, no object of this client can use the last turn's rows.
        """
        starts = self._ledger.starts
        debts, failed_before = self._ledger.debts(self.id), starts.unconfirmed(self.id)
        # Noted before anything can fail, so that later calls are stale instead of seeing the last turn's rows.
        start = Start(id or new_id("turn"), under_way=True)
        self.turn_id = start.turn_id
        starts.add(self.id, start)
        # A caller's id may be that of the last turn, and repeating that does not make up for the start that failed.
        unresolved = failed_before if id and failed_before and failed_before.turn_id != id else None
        try:
            body = json_body(
                id=start.turn_id, question=replace_lone_surrogates(question) if isinstance(question, str) else question
            )
            response = yield Request("POST", f"{self._path}/turns", body)
            turn_id = str(read_json(response)["id"])
        except BaseException as error:
            if unresolved or isinstance(error, EncodingError | InvalidRequest):
                # The id may be invalid or the last turn's, so later calls name one that is certain to be stale.
                self.turn_id = start.turn_id = new_id("unstarted")
            raise
        finally:
            start.under_way = False
        opened = not id or response.status_code == 201
        starts.replace(self.id, start, None if opened else unresolved)
        if opened:
            for call in debts:
                self._ledger.settle(call)
        return turn_id

    def _repair(self) -> Plan[None]:
        """Notes a follow-up that corrects the answer; the turn keeps its results."""
        yield Request("POST", f"{self._path}/turns", json_body(id=new_id("repair"), kind="repair"))

    def _set_defaults(self, /, **defaults: Any) -> Plan[None]:
        """Sets execution fields for calls that send only code: `environment`, `profile`, `files`, `labels`…"""
        yield Request("PUT", self._path, json_body(defaults=defaults))

    def _read(self) -> Plan[Json]:
        """The conversation's turns and a summary of their results."""
        return fetch(Request("GET", self._path))

    def _erase(self) -> Plan[None]:
        """Erases the conversation with its results, executions and files."""
        earlier, start = self._ledger.debts(self.id), self._ledger.starts.unconfirmed(self.id)
        yield Request("DELETE", self._path)
        self.turn_id = None
        if start:
            self._ledger.starts.replace(self.id, start, None)
        for call in earlier:
            self._ledger.settle(call)

    def _upload(self, source: bytes | str | os.PathLike[str], *, name: str | None = None) -> Plan[Artifact]:
        """Stores a file that is erased with the conversation. Pass its id in `files` to stage it."""
        return upload(source, name, self.id)

    def _add_result(self, rows: Any, *, tool_call_id: str | None = None, tool: str | None = None) -> Plan[StoredResult]:
        """Stores rows, a DataFrame or a `QueryResult` as the latest query. `query` also covers the time it runs."""
        call = self._call(tool_call_id, tool)
        yield from _recording.mark(self._ledger, call, may_repeat=True)
        return (yield from _recording.store(self._ledger, call, rows))

    def _add_failure(self, error: str, *, tool_call_id: str | None = None, tool: str | None = None) -> Plan[None]:
        """Records that the latest query failed."""
        return _recording.fail(self._ledger, self._call(tool_call_id, tool), error)

    def _call(self, tool_call_id: str | None, tool: str | None) -> Call:
        return Call(self.id, tool_call_id or new_id("call"), tool, self.turn_id)

    def _call_of(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: Json) -> Call:
        """The call for one use of a query function, named by its `tool_call_id` argument if it has one."""
        try:
            arguments = {**kwargs, **inspect.signature(function).bind_partial(*args, **kwargs).arguments}
        except TypeError:
            # The function will raise the same, and that is recorded as the query's failure.
            arguments = kwargs
        return self._call(arguments.get("tool_call_id"), getattr(function, "__name__", None))

    def _source(self, fields: Json) -> Plan[Json]:
        """`fields`, bound to this conversation and turn, once the service knows of every query."""
        # The turn that the caller names counts as this object's pin, so it cannot get past a failed start either.
        turn_id = yield from _recording.turn_to_use(self._ledger, self.id, fields.get("turn_id") or self.turn_id)
        yield from _recording.pay_debts(self._ledger, self.id)
        if call := self._ledger.unknown_to_service(self.id):
            raise NotRecorded(f"query {call.id} has not reached Tallybox yet; try again when it has finished")
        return {**without_none(fields), "turn_id": turn_id, "conversation_id": self.id}

    def _exec(
        self,
        /,
        code: str,
        *,
        data_ref: str | None = None,
        timeout_seconds: float | None = None,
        idempotency_key: str | None = None,
        **fields: Any,
    ) -> Plan[Execution]:
        """Runs code on the turn's latest query, or on `data_ref`. `fields` are the others of `POST /v1/exec`."""
        body = yield from self._source(
            {"code": code, "data_ref": data_ref, "timeout_seconds": timeout_seconds, **fields}
        )
        return Execution.from_record((yield from fetch(job_request(route("exec"), body, idempotency_key))))

    def _stream_request(self, code: str, fields: Json) -> Plan[Request]:
        return stream_request((yield from self._source({"code": code, **fields})))

    def _run_check(self, /, name: str, *, data_ref: str | None = None, **fields: Any) -> Plan[CheckRun]:
        """Runs a pinned check whose script this conversation was given, or that was registered with its script."""
        check = self._checks.get(name)
        script = {"code": check.code, "libraries": check.libraries} if check else {}
        body = yield from self._source({**fields, **script, "data_ref": data_ref})
        reply = yield from fetch(job_request(route("checks", name, "run"), body))
        return CheckRun(reply["passed"], Execution.from_record(reply["execution"]))

    def _tools(
        self, format: ToolFormat = "openai", *, with_results: bool = True, max_description_length: int | None = None
    ) -> Plan[list[Json]]:
        """The tools that `call_tool` can answer. With `with_results`, they describe the turn's results as of now.

        `max_description_length` caps each description, in characters.
        """
        request = tools_request(
            format,
            max_description_length,
            conversation_id=self.id,
            held_checks=",".join(self._checks),
            results=None if with_results else "false",
        )
        return fetch(request)

    def _call_tool(self, name: str, arguments: Mapping[str, Any] | str) -> Plan[ToolReply]:
        """Answers a model's tool call. A refusal becomes text for the model; a bad key or no reply still raises."""
        try:
            checked = _check_arguments(name, arguments)
            if name == "run_check":
                run = yield from self._run_check(**checked)
                return ToolReply(run.execution.text, run.passed is True, run.execution)
            execution = yield from self._exec(**checked)
        except (Unauthorized, Forbidden):
            raise
        except (ServiceError, NotRecorded) as error:
            return ToolReply(error.text, ok=False)
        return ToolReply(execution.text, execution.ok, execution)


def is_absent(argument: Any) -> bool:
    """Models fill an optional argument that they do not need with null, "" or 0."""
    return argument is None or argument in ("", 0)


def _check_arguments(tool: str, arguments: Mapping[str, Any] | str) -> Json:
    if tool not in TOOL_ARGUMENTS:
        raise InvalidRequest(f"there is no tool called {tool!r}")
    allowed = TOOL_ARGUMENTS[tool]
    try:
        parsed = json.loads(arguments) if isinstance(arguments, str) else arguments
    except ValueError as error:
        raise InvalidRequest(f"the arguments are not valid JSON: {error}") from None
    if not isinstance(parsed, Mapping) or not isinstance(parsed.get(allowed[0]), str) or not parsed[allowed[0]]:
        raise InvalidRequest(f"{tool} needs `{allowed[0]}` as a string that is not empty")
    if unknown := [name for name in parsed if name not in allowed]:
        raise InvalidRequest(f"{tool} takes only {', '.join(allowed)}, not {unknown}")
    return {name: value for name, value in parsed.items() if not is_absent(value)}
