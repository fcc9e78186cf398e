"""The LangChain tools inside the real `deepagents` package. The model is scripted."""

import asyncio
from typing import Annotated

import pytest
from tallybox_client import AsyncClient

ROWS = [{"kg": 70}, {"kg": 81}]
CALLS = [
    ("python_exec", {"code": "len(data)"}),
    ("weights", {}),
    ("python_exec", {"code": "sum(row['weight'] for row in data)"}),
    ("python_exec", {"code": "sum(row['kg'] for row in data)"}),
]
QUESTION = {"messages": [{"role": "user", "content": "What do they weigh together?"}]}
IN_ORDER = {"max_concurrency": 1}


@pytest.fixture
def build_agent(require, monkeypatch):
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    deepagents = require("deepagents")
    from langchain_core.language_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage

    class Scripted(GenericFakeChatModel):
        def bind_tools(self, tools, **_):
            assert "python_exec" in [tool.name for tool in tools]
            return self

    calls = [{"name": name, "args": args, "id": f"call{index}"} for index, (name, args) in enumerate(CALLS)]
    # The query and the code that needs it come in one message.
    script = [*(AIMessage("", tool_calls=some) for some in (calls[:1], calls[1:3], calls[3:])), AIMessage("Done.")]
    return lambda tools: deepagents.create_deep_agent(model=Scripted(messages=iter(script)), tools=tools)


def assert_the_agent_recovered(state):
    refused, queried, failed, succeeded = (message for message in state["messages"] if message.type == "tool")
    assert [m.status for m in (refused, queried, failed, succeeded)] == ["error", "success", "error", "success"]
    assert "KeyError" in failed.content and "kg" in failed.content
    assert "151" in succeeded.content
    assert (succeeded.artifact["result"], succeeded.artifact["sources"]["tool_call_ids"]) == (151, ["call1"])


def test_a_deep_agent_queries_fails_reads_the_hint_and_succeeds(build_agent, observer):
    from langchain_core.tools import InjectedToolCallId, tool
    from tallybox_client.langchain import load_tools

    @tool
    @observer.query
    def weights(tool_call_id: Annotated[str, InjectedToolCallId]):
        """Everyone's weight."""
        return ROWS

    agent = build_agent([weights, *load_tools(observer)])
    observer.start_turn()
    assert_the_agent_recovered(agent.invoke(QUESTION, IN_ORDER))


def test_an_async_deep_agent_does_the_same(build_agent, service, conversation_id):
    from langchain_core.tools import InjectedToolCallId, tool
    from tallybox_client.langchain import aload_tools

    async def scenario():
        async with AsyncClient(service.url, service.key) as client:
            chat = client.conversation(conversation_id)

            @tool
            @chat.query
            async def weights(tool_call_id: Annotated[str, InjectedToolCallId]):
                """Everyone's weight."""
                return ROWS

            agent = build_agent([weights, *await aload_tools(chat)])
            await chat.start_turn()
            return await agent.ainvoke(QUESTION, IN_ORDER)

    assert_the_agent_recovered(asyncio.run(scenario()))
