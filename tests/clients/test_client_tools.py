"""Jobs that call the application's functions, by every way of running code."""

import asyncio
import datetime
import sqlite3
import threading
from contextlib import closing
from decimal import Decimal

import pytest
from tallybox_client import AsyncClient, Client, Finished, QueryResult, Started, Tool, ToolCall, errors
from tallybox_client._requests import MOST_AT_ONCE
from tool_jobs import PRELUDE, double


async def due(day: datetime.date, fee: Decimal):
    await asyncio.sleep(0)
    return {"day": day + datetime.timedelta(days=30), "fee": str(fee * 3)}


@pytest.fixture
def database():
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.execute("CREATE TABLE visits AS SELECT 2030 AS year, 5 AS n UNION SELECT 2031, 7")
        yield connection


def test_blocking_and_async_functions_answer_a_job_and_the_record_lists_their_calls(client, conversation_id):
    chat = client.conversation(conversation_id, tools=[double, due])
    code = (
        "import datetime, decimal\n"
        "call('double', n=call('double', n=2)), call('due', day=datetime.date(2031, 1, 1), fee=decimal.Decimal('0.1'))"
    )
    execution = chat.exec(PRELUDE + code)
    assert execution.result == [8, {"day": "2031-01-31", "fee": "0.3"}]
    assert (execution.is_final, execution.tool_calls, execution.judge) == (True, [], None)
    assert (execution.tools.declared, execution.tools.calls, execution.tools.failed) == (["double", "due"], 3, 0)
    first, second, _ = client.tool_calls(execution.id)
    assert (first.name, first.arguments, first.status, first.result) == ("double", {"n": 2}, "answered", 4)
    assert (second.result, second.error, second.shortened) == (8, None, False)


def test_the_tools_are_in_the_models_description_and_other_defaults_stay(direct, conversation_id, observer):
    def description():
        return observer.tools("anthropic")[0]["description"]

    observer.set_defaults(labels={"user": "ann"})
    chat = direct.conversation(conversation_id, tools=[double])
    assert "Twice the number." in chat.tools("anthropic")[0]["description"]
    assert observer.read()["defaults"]["labels"] == {"user": "ann"}
    chat.set_defaults(timeout_seconds=9)
    assert "double" in description()
    chat.erase()
    chat.token()
    assert "double" in description()
    chat.update_defaults(tools=[Tool(double, name="twofold")])
    assert "twofold" in description() and "double" not in description()
    direct.conversation(conversation_id, tools=[]).tools()
    assert "twofold" not in description()
    assert chat.call_tool("python_exec", {"code": PRELUDE + "call('twofold', n=4)"}).execution.result == 8


def test_a_stream_shows_the_calls_and_answers_them(connect, conversation_id):
    chat = connect().conversation(conversation_id, tools=[double])
    code = "call('double', n=sum(await together(acall('double', n=1), acall('double', n=2))))"
    started, *calls, finished = chat.stream(PRELUDE + code)
    assert isinstance(started, Started) and isinstance(finished, Finished) and finished.execution.result == 12
    assert [(call.arguments["n"], call.more, call.execution_id) for call in calls] == [
        (n, more, started.id) for n, more in [(1, 1), (2, 0), (6, 0)]
    ]


def test_cells_call_tools_also_in_the_background(client, conversation_id):
    with client.conversation(conversation_id, tools=[double]).notebook() as notebook:
        assert notebook.run(PRELUDE + "n = call('double', n=1)").ok
        assert client.wait(notebook.run("call('double', n=n)", background=True).id).result == 4


def test_the_langchain_tool_lists_and_answers_them(require, direct, conversation_id):
    require("langchain_core")
    from tallybox_client.langchain import load_tools

    tool = load_tools(direct.conversation(conversation_id, tools=[double]))[0]
    assert "Twice the number." in tool.description
    assert "4242" in tool.invoke({"code": PRELUDE + "call('double', n=2121)"})


def test_calls_made_together_overlap_where_that_is_safe_and_are_answered_at_once(client, proxy, database):
    running, most, threads = [], {}, threading.Barrier(3)

    async def overlapping(name):
        running.append(name)
        most[name] = max(most.get(name, 0), running.count(name))
        # Long enough for the others to start, however slow the machine.
        for _ in range(500 if name == "free" else 2):
            if most[name] < MOST_AT_ONCE:
                await asyncio.sleep(0.01)
        running.remove(name)

    def count(year: int):
        return database.execute("SELECT n FROM visits WHERE year = ?", [year]).fetchone()[0]

    tools = [
        Tool(overlapping, name="free"),
        Tool(overlapping, name="held", concurrent=False),
        Tool(lambda: threads.wait(10), name="meet", concurrent=True),
        count,
    ]
    code = """
calls = [acall("count", year=2030), acall("count", year=2031), *(acall("meet") for _ in range(3))]
calls += [acall(name, name=name) for name in ["free"] * 20 + ["held"] * 3]
(await together(*calls))[:5]
"""
    execution = client.exec(PRELUDE + code, tools=tools)
    assert (execution.result[:2], sorted(execution.result[2:]), execution.tools.failed) == ([5, 7], [0, 1, 2], 0)
    assert (most, len(proxy.requests("tool-results"))) == ({"free": MOST_AT_ONCE, "held": 1}, 1)


def test_a_blocking_function_leaves_the_event_loop_free(service):
    async def run():
        loop = asyncio.get_running_loop()

        def blocking():
            return asyncio.run_coroutine_threadsafe(asyncio.sleep(0, "turned"), loop).result(10)

        async with AsyncClient(service.url, service.key) as client:
            return await client.exec(PRELUDE + "call('blocking')", tools=[blocking])

    assert asyncio.run(run()).result == "turned"


def test_async_functions_share_one_lasting_loop_even_if_the_blocking_caller_has_its_own(direct):
    async def loop_id():
        return str(id(asyncio.get_running_loop()))

    async def run():
        return direct.exec(PRELUDE + "len({call('loop_id'), call('loop_id')})", tools=[loop_id])

    assert asyncio.run(run()).result == 1


def test_a_query_tools_rows_join_the_turn_and_a_shared_cursor_mixes_none_up(client, conversation_id, database):
    cursor = database.cursor()

    async def fees() -> QueryResult:
        return QueryResult([{"fee": Decimal("0.10")}], partial=True, table_name="fees")

    def visits(year: int) -> sqlite3.Cursor:
        return cursor.execute("SELECT * FROM visits WHERE year = ?", [year])

    chat = client.conversation(conversation_id, tools=[visits, fees])
    chat.start_turn()
    execution = chat.exec(PRELUDE + "await together(acall('fees'), *(acall('visits', year=y) for y in (2030, 2031)))")
    assert execution.result == [[{"fee": 0.1}], [{"year": 2030, "n": 5}], [{"year": 2031, "n": 7}]]
    calls = client.tool_calls(execution.id)
    assert [call.row_count for call in calls] == [1, 1, 1]
    assert (len(execution.sources["queried"]), execution.sources["incomplete"]) == (3, True)
    results = chat.read()["turns"][-1]["results"]
    assert [result["tool_call_id"] for result in results] == [call.id for call in calls]
    assert (results[0]["table_name"], chat.exec("data").result) == ("fees", [{"year": 2031, "n": 7}])


def test_a_decorated_query_is_recorded_once(direct, conversation_id):
    chat = direct.conversation(conversation_id)

    @chat.query(summary=True)
    def weights(least: int):
        return [{"kg": least}]

    chat.update_defaults(tools=[weights])
    assert chat.exec(PRELUDE + "call('weights', least=70)").result == [{"kg": 70}]
    assert [result["tool"] for result in chat.read()["turns"][-1]["results"]] == ["weights"]


@pytest.mark.parametrize("in_conversation", [True, False])
def test_frames_arrow_tables_and_files_are_rows(require, science, conversation_id, tmp_path, in_conversation):
    pandas, pyarrow = require("pandas"), require("pyarrow")
    (tmp_path / "labs.csv").write_text("zip\n01234\n")

    def frame() -> pandas.DataFrame:
        return pandas.DataFrame({"n": [1, 2], "code": ["2031-01-02", "2031-01-03"]})

    def arrow() -> pyarrow.Table:
        return pyarrow.table({"n": range(30_000)})

    tools = [
        frame,
        arrow,
        Tool(lambda: QueryResult(tmp_path / "labs.csv", types={"zip": "text"}), name="file", query=True),
        Tool(lambda: [], name="none", query=True),
        Tool(frame, name="plain", query=False),
    ]
    code = """
dtypes = list(map(str, tallybox.query("frame").dtypes))
dtypes, len(tallybox.query("arrow")), call("file"), call("none"), call("plain")[0]["n"]
"""
    with Client(science.url, science.key) as client:
        runner = client.conversation(conversation_id) if in_conversation else client
        execution = runner.exec(PRELUDE + code, tools=tools)
    assert execution.result == [["int64", "object"], 30_000, [{"zip": "01234"}], [], 1], execution.text
    assert execution.tools.queries == ["frame", "arrow", "file", "none"]


def test_an_edit_and_a_replay_repeat_no_effect(direct, conversation_id):
    sent = []

    def send():
        sent.append("a letter")
        return len(sent)

    chat = direct.conversation(conversation_id, tools=[send])
    original = chat.exec(PRELUDE + "call('send')")
    assert direct.replay(original.id).verdict == "identical"
    assert (chat.exec(PRELUDE + "call('send') + 10", edited_from=original.id).result, len(sent)) == (11, 1)


def test_with_bare_declarations_the_application_answers_by_the_executions_id(client, chat):
    tools = [{"name": "ask"}, {"name": "rows", "query": True}]
    code = "list(map(str, await together(acall('ask', n=1), acall('ask'), acall('rows'), acall('rows'))))"
    waiting = chat.exec(PRELUDE + code, tools=tools)
    first, second, inline, posted = waiting.tool_calls
    assert (waiting.status, waiting.is_final, first) == (
        "waiting",
        False,
        ToolCall(first.id, "ask", {"n": 1}, waiting.id),
    )
    rest = client.answer_tool_calls(waiting.id, {first.id: None}, errors={second.id: "no"})
    assert rest.tool_calls == [inline, posted]
    with pytest.raises(errors.Conflict):
        client.answer_tool_calls(waiting.id, {first.id: 2})
    chat.add_result([{"n": 2}], tool_call_id=posted.id)
    done = client.answer_tool_calls(waiting.id, {inline.id: QueryResult([{"n": 1}], partial=True)}, posted=[posted.id])
    assert (done.result, done.sources["incomplete"]) == (["None", "ask: no", "[{'n': 1}]", "[{'n': 2}]"], True)


def test_a_token_gets_the_waiting_record_and_the_application_answers(connect, service, direct, conversation_id):
    chat = connect().conversation(conversation_id, tools=[double])
    ran = []
    with Client(service.url, chat.token().token) as browser:
        theirs = browser.conversation(conversation_id, tools=[Tool(lambda n: ran.append(n), name="double")])
        waiting = theirs.exec(PRELUDE + "call('double', n=4)")
        assert (waiting.status, ran) == ("waiting", [])
        with pytest.raises(ValueError, match="not an execution of the conversation"):
            direct.conversation("another", tools=[double]).wait(waiting.id)
        assert chat.wait(waiting.id).result == theirs.wait(waiting.id).result == 8
