"""The LangChain tools in a conversation that has a notebook, inside real agents and graphs. The model is scripted."""

import asyncio

import pytest
from tallybox_client import AsyncClient, Client


def message(*codes):
    from langchain_core.messages import AIMessage

    return AIMessage("", tool_calls=[{"name": "python_exec", "args": {"code": code}, "id": code} for code in codes])


@pytest.fixture(params=["blocking", "async"])
def invoke(request, require, service, conversation_id, monkeypatch):
    """Runs the graph that `build` makes of the conversation's tools, and returns the tools' messages."""
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    require("deepagents")
    from tallybox_client.langchain import aload_tools, load_tools

    def blocking(build, state, key):
        with Client(service.url, key) as client:
            return build(load_tools(client.conversation(conversation_id))).invoke(state)

    async def asynchronous(build, state, key):
        async with AsyncClient(service.url, key) as client:
            return await build(await aload_tools(client.conversation(conversation_id))).ainvoke(state)

    def invoke(build, first_message, key=service.key):
        arguments = build, {"messages": [first_message]}, key
        state = blocking(*arguments) if request.param == "blocking" else asyncio.run(asynchronous(*arguments))
        return [each for each in state["messages"] if each.type == "tool"]

    return invoke


def deep_agent(*codes):
    from deepagents import create_deep_agent
    from langchain_core.language_models import GenericFakeChatModel

    class Scripted(GenericFakeChatModel):
        def bind_tools(self, tools, **_):
            return self

    return lambda tools: create_deep_agent(model=Scripted(messages=iter([*map(message, codes), "Done."])), tools=tools)


def tool_node(tools):
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode

    return StateGraph(MessagesState).add_node(ToolNode(tools)).add_edge(START, "tools").compile()


def test_an_agents_calls_share_variables_and_files_and_it_is_told_of_earlier_turns(invoke, observer):
    observer.set_defaults(notebook=True)
    observer.start_turn()
    observer.add_result([{"kg": 70}, {"kg": 81}])
    agent = deep_agent("weights = [row['kg'] for row in data]", "open('n', 'w').write('2')\n1 / 0", "sum(weights)")
    defined, failed, summed = invoke(agent, ("user", "What do they weigh together?"))
    assert (defined.status, failed.status, summed.artifact["result"]) == ("success", "error", 151)

    observer.start_turn()
    (mean,) = invoke(deep_agent("sum(weights) / int(open('n').read())"), ("user", "And on average?"))
    assert (mean.artifact["result"], mean.artifact["notebook"]["cell"]) == (75.5, 4)
    assert "weights (cell 1)" in mean.content and "earlier rows" in mean.content


def test_the_tool_says_that_variables_last_and_takes_only_python(require, observer):
    require("langchain_core")
    from tallybox_client.langchain import load_tools

    observer.start_turn()
    stateless = load_tools(observer)[0]
    observer.set_defaults(notebook=True)
    tool = load_tools(observer)[0]
    assert "notebook" in tool.description and "notebook" not in stateless.description
    assert list(tool.args) == list(stateless.args)


def test_a_cell_never_overtakes_an_earlier_one_of_its_message(invoke, observer):
    observer.set_defaults(notebook=True)
    for key in ({}, {"key": observer.token().token}):
        first, second = invoke(tool_node, message("n = 1", "n += 1"), **key)
        assert (first.status, second.status, second.artifact) == ("success", "error", None)
        assert "only one python_exec call" in second.content
        assert invoke(tool_node, message("n"), **key)[0].artifact["result"] == 1


def test_without_a_notebook_all_the_code_of_a_message_runs(invoke, observer):
    observer.add_result([{"kg": 70}])
    for key in ({}, {"key": observer.token().token}):
        assert [each.artifact["result"] for each in invoke(tool_node, message("1", "2"), **key)] == [1, 2]
