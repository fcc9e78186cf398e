"""The LangChain tools inside the real `deepagents` package. The model is scripted."""

import asyncio
from typing import Annotated

import pytest
from tallybox_client import AsyncClient

ROWS = [{"kg": 70}, {"kg": 81}]
CALLS = [
    ("python_exec", {"code": "len(data)"}),
    ("weights", {}),
    ("python_exec", {"code": "len(data)"}),
    ("python_exec", {"code": "sum(row['weight'] for row in data)"}),
    ("python_exec", {"code": "sum(row['kg'] for row in data)"}),
]
QUESTION = {"messages": [{"role": "user", "content": "What do they weigh together?"}]}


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
    # The query comes in one message with code that needs it.
    script = [
        *(AIMessage("", tool_calls=some) for some in (calls[:1], calls[1:3], calls[3:4], calls[4:])),
        AIMessage("Done."),
    ]
    return lambda tools: deepagents.create_deep_agent(model=Scripted(messages=iter(script)), tools=tools)


def assert_the_agent_recovered(state):
    refused, queried, raced, failed, succeeded = (message for message in state["messages"] if message.type == "tool")
    assert [m.status for m in (refused, queried, failed, succeeded)] == ["error", "success", "error", "success"]
    assert raced.status == "error" and "together with weights" in raced.content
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
    assert_the_agent_recovered(agent.invoke(QUESTION))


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
            return await agent.ainvoke(QUESTION)

    assert_the_agent_recovered(asyncio.run(scenario()))


def test_in_a_graph_code_beside_a_query_never_gets_the_previous_querys_rows(require, observer):
    require("langgraph")
    from langchain_core.messages import AIMessage
    from langchain_core.tools import tool
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode
    from tallybox_client.langchain import load_tools

    @tool
    def slow_to_start():
        """A query that the service has not heard of yet."""

    def answers(*calls):
        message = AIMessage("", tool_calls=[{"name": n, "args": a, "id": f"c{i}"} for i, (n, a) in enumerate(calls)])
        return graph.invoke({"messages": [message]})["messages"][1:]

    observer.add_result(ROWS, tool_call_id="previous")
    python_exec = load_tools(observer)[0]
    graph = (
        StateGraph(MessagesState).add_node(ToolNode([slow_to_start, python_exec])).add_edge(START, "tools").compile()
    )
    latest, named = (("python_exec", {"code": "len(data)", **more}) for more in ({}, {"data_ref": "previous"}))
    _, raced, chosen = answers(("slow_to_start", {}), latest, named)
    assert (raced.status, raced.artifact, chosen.artifact["result"]) == ("error", None, 2)
    for blank in ("", 0, None):
        unnamed = ("python_exec", {"code": "len(data)", "data_ref": blank, "timeout_seconds": blank})
        assert "together with slow_to_start" in answers(("slow_to_start", {}), unnamed)[1].content
        assert answers(unnamed)[0].artifact["result"] == 2
    assert [answer.artifact["result"] for answer in answers(latest, latest)] == [2, 2]
    assert python_exec.invoke({"code": "len(data)"}).endswith("Result:\n2")
    assert list(python_exec.args) == ["code", "timeout_seconds", "data_ref", "earlier"]


def test_the_tools_descriptions_can_be_capped(require, service, observer):
    require("langchain_core")
    from tallybox_client.langchain import aload_tools, load_tools

    async def load():
        async with AsyncClient(service.url, service.key) as client:
            return await aload_tools(client.conversation(observer.id), max_description_length=300)

    observer.start_turn()
    for (tool,) in (load_tools(observer, max_description_length=300), asyncio.run(load())):
        assert len(tool.description) <= 300 < len(load_tools(observer)[0].description)
        assert "data_ref" in tool.args
