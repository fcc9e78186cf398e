"""Whatever goes wrong while a job calls a tool, the job does not hang and no function runs twice."""

import asyncio
import logging
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from fault_proxy import LOSE_REPLY, LOSE_REQUEST, Refusal
from harness.waiting import until
from tallybox_client import AsyncClient, Client, Denial, Execution, QueryResult, Tool, ToolCall, errors
from tool_jobs import PRELUDE, double


def each_of(*names):
    return PRELUDE + f"[str(answer) for answer in await together(*map(acall, {names}))]"


@pytest.fixture
def only_job(service, conversation_id):
    def only_job():
        items = service.call("GET", "/v1/executions", params={"conversation_id": conversation_id})["items"]
        return items[0] if len(items) == 1 else None

    return only_job


@pytest.fixture
def counter():
    def count(tool_call_id):
        count.ids.append(tool_call_id)
        return len(count.ids)

    count.ids = []
    return count


def test_a_failure_is_that_calls_error_and_the_others_are_answered(client, caplog):
    def leaky():
        raise ConnectionError("postgres://app:hunter2@db refused")

    async def missing():
        raise KeyError(7)

    tools = {
        "leaky": leaky,
        "missing": missing,
        "exhausted": lambda: next(iter([])),
        "opaque": lambda: object(),
        "huge": lambda: "x" * (2 << 20),
        "cut": lambda: QueryResult([{"n": 1}], partial=True),
        "fine": lambda: 1,
    }
    with caplog.at_level(logging.INFO, "tallybox_client"):
        execution = client.exec(each_of(*tools), tools=[Tool(tools[name], name=name) for name in tools])
    told = dict(zip(tools, execution.result, strict=True))
    assert told["leaky"] == "leaky: ConnectionError: postgres://***@db refused"
    assert (told["missing"], told["exhausted"], told["fine"]) == (
        "missing: KeyError: 7",
        "exhausted: StopIteration",
        "1",
    )
    assert "The tool ran" in told["opaque"] and "no JSON form" in told["opaque"]
    assert "The tool ran" in told["huge"] and "TooLarge" in told["huge"]
    assert "query=True" in told["cut"]
    assert execution.tools.failed == 6 and "in leaky" in caplog.text


def test_a_query_that_fails_leaves_no_older_rows_for_the_next_job(observer):
    def broken():
        raise TimeoutError

    observer.add_result([{"n": 1}])
    tools = [
        Tool(broken, query=True),
        Tool(lambda: [(1, 2)], name="nameless", query=True),
        Tool(lambda: QueryResult([{"n": "x"}], types={"n": "integer"}), name="unfit", query=True),
    ]
    told = observer.exec(each_of("broken", "nameless", "unfit"), tools=tools).result
    assert told[0] == "broken: TimeoutError" and "column names" in told[1] and "InvalidRequest" in told[2]
    with pytest.raises(errors.SourceFailed):
        observer.exec("data")


@pytest.mark.parametrize("way", ["exec", "stream"])
def test_rows_stay_out_of_a_turn_that_began_meanwhile(direct, observer, conversation_id, way):
    def late():
        observer.start_turn()
        return [{"n": 1}]

    chat = direct.conversation(conversation_id, tools=[Tool(late, query=True)])
    code = PRELUDE + "call('late')"
    execution = chat.exec(code) if way == "exec" else list(chat.stream(code))[-1].execution
    assert (execution.status, execution.error.type) == ("failed", "ToolError")
    assert observer.read()["turns"][-1]["results"] == []


def test_an_unknown_tool_and_arguments_that_do_not_fit_get_errors(direct, observer, conversation_id):
    code = PRELUDE + "list(map(str, await together(acall('other'), acall('double', n='two'))))"
    waiting = observer.exec(code, tools=[{"name": "other"}, {"name": "double"}])
    unknown, unfit = direct.conversation(conversation_id, tools=[double]).wait(waiting.id).result
    assert "no function for this tool" in unknown and '`n`: "two" is not an integer' in unfit


def test_a_models_call_waits_while_another_process_answers(direct, observer, conversation_id, only_job):
    chat = direct.conversation(conversation_id, tools=[double])
    chat.tools()
    with ThreadPoolExecutor(1) as thread:
        reply = thread.submit(observer.call_tool, "python_exec", {"code": PRELUDE + "call('double', n=4)"})
        until(lambda: (only_job() or {}).get("status") == "waiting", "the job to wait")
        assert chat.wait(only_job()["id"]).result == reply.result().execution.result == 8


def test_lost_replies_run_no_function_twice(client, proxy, counter):
    proxy.inject(LOSE_REPLY, "exec", times=1)
    proxy.inject(LOSE_REPLY, "tool-results", times=2)
    execution = client.exec(PRELUDE + "call('count'), call('count')", tools=[counter])
    assert (execution.result, counter.ids) == ([1, 2], [call.id for call in client.tool_calls(execution.id)])


def test_after_an_outage_the_same_key_delivers_the_answer_that_was_kept(client, proxy, counter, conversation_id):
    def run():
        return client.exec(PRELUDE + "call('count')", tools=[counter], idempotency_key=conversation_id)

    proxy.inject(LOSE_REQUEST, "tool-results", "stop")
    with pytest.raises(errors.TransportError):
        run()
    proxy.heal()
    assert (run().result, len(counter.ids)) == (1, 1)


def test_two_threads_that_wait_for_one_job_run_its_call_once(service, proxy, observer, conversation_id):
    ran = []

    def slow():
        ran.append(1)
        until(lambda: len(proxy.requests(waiting.id)) > 2, "the other thread to see the call")
        return len(ran)

    waiting = observer.exec(PRELUDE + "call('slow')", tools=[{"name": "slow"}])
    with Client(proxy.url, service.key) as client, ThreadPoolExecutor(2) as threads:
        ended = threads.map(client.conversation(conversation_id, tools=[slow]).wait, [waiting.id] * 2)
        assert ([execution.result for execution in ended], ran) == ([1, 1], [1])


def test_a_job_whose_answers_cannot_be_delivered_is_stopped(client, proxy, conversation_id, only_job):
    proxy.inject(Refusal(500, "internal_error"), "tool-results")
    with pytest.raises(errors.InternalError):
        client.conversation(conversation_id, tools=[double]).exec(PRELUDE + "call('double', n=1)")
    assert only_job()["status"] == "stopped"


@pytest.mark.parametrize("when", ["in a function", "in an async function", "before the first reply"])
def test_ctrl_c_stops_the_job(direct, conversation_id, only_job, when):
    def interrupt():
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    async def interrupt_and_wait():
        interrupt()
        await asyncio.Event().wait()

    tool = Tool(interrupt if when == "in a function" else interrupt_and_wait, name="tool")
    code = PRELUDE + "call('tool')"
    if when == "before the first reply":
        code = "import time; time.sleep(20)"
        threading.Thread(target=lambda: until(only_job, "the job") and interrupt()).start()
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            direct.conversation(conversation_id, tools=[tool]).exec(code)
    finally:
        signal.signal(signal.SIGINT, handler)
    assert only_job()["status"] == "stopped"


def test_cancellation_ends_the_functions_and_stops_the_job(service, conversation_id, only_job):
    started, cancelled = [], []

    async def run():
        async def forever():
            started.append(1)
            if len(started) == 2:
                task.cancel()
            try:
                await asyncio.Event().wait()
            finally:
                cancelled.append(1)

        async with AsyncClient(service.url, service.key) as client:
            chat = client.conversation(conversation_id, tools=[forever])
            task = asyncio.create_task(chat.exec(each_of("forever", "forever")))
            await asyncio.wait([task])
            return task.cancelled(), len(cancelled)

    assert (asyncio.run(run()), only_job()["status"]) == ((True, 2), "stopped")


def test_closing_a_stream_at_a_call_stops_the_job(connect, conversation_id, only_job, counter):
    events = connect().conversation(conversation_id, tools=[counter]).stream(PRELUDE + "call('count')")
    next(event for event in events if isinstance(event, ToolCall))
    events.close()
    until(lambda: only_job()["status"] == "stopped", "the job to stop")
    assert counter.ids == []


def test_a_judge_without_a_verdict_is_retried_and_then_told_to_the_model(chat, proxy):
    proxy.inject(Refusal(503, "judge_unavailable"), "exec")
    with pytest.raises(errors.JudgeUnavailable):
        list(chat.stream("1"))
    assert (len(proxy.requests("exec")), chat.call_tool("python_exec", {"code": "1"}).ok) == (3, False)


def test_a_record_says_why_the_judge_blocked_it():
    record = {"id": "e", "status": "failed", "judge": {"side": "output", "reason": "unavailable"}}
    assert Execution.from_record(record).judge == Denial("output", "unavailable")
