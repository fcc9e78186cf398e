"""One job's tools: checks each call as far as the job can, and turns its answer into a value.

Whatever is refused here follows from the code and the inputs alone, so a replay refuses the same.
"""

from __future__ import annotations

from ..results import dataframes, encoding, values
from ..shared.tool_error import ToolError
from ..sources import json_text, refusal
from ..sources.catalog import ANSWERS, INCOMPLETE_ANSWERS
from . import loop_clock
from .answers import ERROR, Application, Call, Recorded

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ..results.outputs import Outputs
    from ..sources.table import Table

# The host ends a job that goes beyond these two.
_MOST_CALLS = 1000
_ARGUMENTS_BYTES = 256 << 10
# How many turns of the event loop must pass without a new call. Each level of nested tasks takes one or two.
_QUIET_TURNS = 8


class Toolbox:
    def __init__(self, outputs: Outputs) -> None:
        inputs = outputs.inputs
        self._outputs = outputs
        declarations = inputs.tool_parts.get("tools.json")
        self._declarations = declarations if isinstance(declarations, bytes) else b"[]"
        self._is_query = {tool["name"]: tool["query"] for tool in self.declared()}
        self._answers = (
            Application(outputs.sender.channel, inputs.tmp) if inputs.has_application else Recorded(inputs.tool_parts)
        )
        self._count = 0

    def declared(self) -> list[dict[str, Any]]:
        tools: list[dict[str, Any]] = json_text.parse(self._declarations)
        return tools

    def named(self, name: str) -> dict[str, Any]:
        self._require(name)
        return next(tool for tool in self.declared() if tool["name"] == name)

    def _require(self, name: str) -> None:
        if not isinstance(name, str):
            raise TypeError(f"a tool's name is a string, not {type(name).__name__}")
        if name not in self._is_query:
            known = f"The job's tools are: {', '.join(self._is_query)}" if self._is_query else "The job was given none"
            raise ToolError(f"there is no tool {name[:100]!r}. {known}")

    def begin(self, name: str, given: Any, arguments: dict[str, Any], *, as_frame: bool = False) -> Call:
        try:
            return self._begin(name, given, arguments, as_frame)
        except (ToolError, TypeError):
            # The record does not hear of this call, and the code may catch the error.
            self._outputs.sender.warn("A tool call could not be made. Say so, if the answer goes without it.")
            raise

    def _begin(self, name: str, given: Any, arguments: dict[str, Any], as_frame: bool) -> Call:
        self._require(name)
        if as_frame and not self._is_query[name]:
            raise ToolError(f"{name!r} is no query tool: call it with tallybox.tools.call")
        if as_frame:
            refusal.require("tallybox.query", "pandas")
        if given is not None and not hasattr(given, "keys"):
            raise TypeError(f"give the arguments of {name!r} by their names, as in call({name!r}, x=1)")
        sender = self._outputs.sender
        if not sender.in_job_process():
            raise RuntimeError("tools can be called only in the main process: use threads or asyncio.gather")
        arguments = arguments if given is None else {**given, **arguments}
        call = Call(name, b'{"name":%b,"arguments":%b}' % (encoding.to_json(name), _as_json(name, arguments)))
        with sender.lock:
            if self._count == _MOST_CALLS:
                raise ToolError(f"a job can make at most {_MOST_CALLS:,} tool calls")
            self._count += 1
            self._answers.add(call)
        return call

    def answered(self, call: Call) -> Call:
        loop_clock.stopped_during(lambda: self._answers.settle(call))
        self._note_read(ANSWERS)
        if isinstance(error := call.parts.get(ERROR), bytes):
            raise ToolError(f"{call.name}: {error.decode()}")
        return call

    async def answered_with_others(self, call: Call) -> Call:
        """A replay lets the loop turn just as often, so that its tasks go on in the same order."""
        import asyncio

        try:
            count = 0
            while count != (count := self._count):
                for _ in range(_QUIET_TURNS):
                    await asyncio.sleep(0)
        except asyncio.CancelledError:
            self._answers.withdraw(call)
            raise
        return self.answered(call)

    def value_of(self, call: Call) -> Any:
        answer = call.parts.get("answer.json")
        return json_text.parse(answer) if isinstance(answer, bytes) else self.table_of(call).rows()

    def table_of(self, call: Call) -> Table:
        with self._outputs.sender.lock:
            table = self._outputs.add_queried_table(call.folder, call.parts)
        fields = table.fields()
        if fields["status"] == "partial" or fields["meta"]["truncated"]:
            self._note_read(INCOMPLETE_ANSWERS)
        return table

    def _note_read(self, name: str) -> None:
        if on_read := self._outputs.inputs.tables.on_read:
            on_read(name)


def _as_json(name: str, arguments: dict[str, Any]) -> bytes:
    faults: list[str] = []

    def from_pandas(value: Any, _name: str) -> Any:
        """A frame goes as its rows and a column as its values. A Series with named items stays an object."""
        frame = dataframes.as_frame(value)
        if frame is None or (frame.ndim == 1 and frame.index.inferred_type == "string"):
            return None
        return converter.convert(frame.to_dict("records") if frame.ndim == 2 else frame.tolist())

    converter: values.Converter = values.Converter(_ARGUMENTS_BYTES, faults.append, attach=from_pandas)
    text = encoding.to_json(converter.convert(arguments))
    if faults:
        raise TypeError(f"the arguments of {name!r} must be JSON data. {faults[0].partition(' and was ')[0]}")
    if converter.skipped or len(text) > _ARGUMENTS_BYTES:
        raise ToolError(f"the arguments of {name!r} are over the limit of {_ARGUMENTS_BYTES >> 10} KiB")
    return text
