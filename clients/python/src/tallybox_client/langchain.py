"""Tallybox as LangChain tools, for LangGraph and Deep Agents. Needs the `langchain` extra.

Names, descriptions and schemas come from the service. They reflect the conversation's defaults at the time of loading,
and omit the turn's results, since the same tools are used in later turns.
"""

from collections.abc import Mapping
from typing import Any

from langchain_core.tools import BaseTool, StructuredTool, ToolException

from ._asynchronous import AsyncConversation
from ._blocking import Conversation
from ._models import Json, ToolReply
from ._notebook_operations import runs_in_notebook
from ._tool_calls import TOOL_ARGUMENTS, is_absent

__all__ = ["aload_tools", "load_tools"]

_ONE_CELL_AT_A_TIME = (
    "The code was not run, because it was sent together with an earlier python_exec call whose variables and files it "
    "may need. Send it again now, with only one python_exec call in each message."
)


def load_tools(conversation: Conversation, *, max_description_length: int | None = None) -> list[BaseTool]:
    """`python_exec`, and `run_check` if there is a check that the conversation can run.

    `max_description_length` caps each description, in characters.
    """

    def bind(definition: Json) -> BaseTool:
        def run(runtime: Any = None, **arguments: Any) -> tuple[str, Json]:
            _refuse_if_sent_with_other_tools(runtime, arguments)
            if _follows_other_code(runtime) and conversation._run(runs_in_notebook(conversation.id)):
                raise ToolException(_ONE_CELL_AT_A_TIME)
            return _content_and_artifact(conversation.call_tool(definition["name"], arguments))

        return _tool(definition, func=run)

    definitions = conversation.tools("anthropic", with_results=False, max_description_length=max_description_length)
    return [bind(definition) for definition in definitions]


async def aload_tools(conversation: AsyncConversation, *, max_description_length: int | None = None) -> list[BaseTool]:
    """The same tools, for `ainvoke`."""

    def bind(definition: Json) -> BaseTool:
        async def run(runtime: Any = None, **arguments: Any) -> tuple[str, Json]:
            _refuse_if_sent_with_other_tools(runtime, arguments)
            if _follows_other_code(runtime) and await conversation._run(runs_in_notebook(conversation.id)):
                raise ToolException(_ONE_CELL_AT_A_TIME)
            return _content_and_artifact(await conversation.call_tool(definition["name"], arguments))

        return _tool(definition, coroutine=run)

    definitions = await conversation.tools(
        "anthropic", with_results=False, max_description_length=max_description_length
    )
    return [bind(definition) for definition in definitions]


def _tool(definition: Json, **implementation: Any) -> BaseTool:
    return StructuredTool(
        name=definition["name"],
        description=definition["description"],
        args_schema=definition["input_schema"],
        response_format="content_and_artifact",
        handle_tool_error=True,
        **implementation,
    )


def _calls_of_message(runtime: Any) -> list[Json]:
    """The tool calls that LangGraph has started together. It passes `runtime` to any tool that takes it."""
    state = getattr(runtime, "state", None)
    messages = state.get("messages") if isinstance(state, Mapping) else getattr(state, "messages", state)
    return next((m.tool_calls for m in reversed(messages or []) if getattr(m, "tool_calls", None)), [])


def _follows_other_code(runtime: Any) -> bool:
    """Whether this is a `python_exec` call after another in its message. In a notebook it could overtake that one."""
    ids = [call["id"] for call in _calls_of_message(runtime) if call["name"] == "python_exec"]
    return getattr(runtime, "tool_call_id", None) in ids[1:]


def _refuse_if_sent_with_other_tools(runtime: Any, arguments: Json) -> None:
    """LangGraph starts a message's tool calls together, so code could run before a query in the same message.

    Code with a `data_ref` is safe, since it names its query.
    """
    others = sorted({call["name"] for call in _calls_of_message(runtime)} - set(TOOL_ARGUMENTS))
    if others and is_absent(arguments.get("data_ref")):
        raise ToolException(
            f"The code was not run, because it was sent together with {', '.join(others)}, which may change `data`. "
            "Send the same call again now, in a message of its own."
        )


def _content_and_artifact(reply: ToolReply) -> tuple[str, Json]:
    """The model reads the text; the application finds the record in the message's `artifact`."""
    if not reply.ok or reply.execution is None:
        raise ToolException(reply.text)
    return reply.text, reply.execution.record
