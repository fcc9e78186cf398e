"""Whatever becomes of a query, older rows never pass for its result."""

import asyncio
import datetime
from decimal import Decimal

import pytest
from fault_proxy import LOSE_REPLY, LOSE_REQUEST, Refusal
from tallybox_client import AsyncClient, QueryResult, errors

OLD, NEW = [{"n": 1}], [{"n": 2}]


@pytest.fixture
def chat(chat):
    chat.add_result(OLD, tool_call_id="old")
    return chat


def results(conversation):
    state = conversation.read()
    return next(turn["results"] for turn in state["turns"] if turn["id"] == state["current_turn"])


def test_the_call_is_pending_while_it_runs_and_its_rows_then_become_data(chat, observer):
    @chat.query
    def visits(tool_call_id):
        with pytest.raises(errors.SourcePending):
            observer.exec("data")
        return NEW

    assert visits("new") is NEW
    assert chat.exec("data").result == NEW
    assert chat.exec("data", data_ref="old").result == OLD
    assert [(r["tool_call_id"], r["tool"], r["status"]) for r in results(chat)][1] == ("new", "visits", "ok")


def test_decimals_dates_and_nan_arrive_as_numbers_iso_text_and_null(chat):
    chat.query(lambda: [{"dose": Decimal("2.50"), "day": datetime.date(2024, 1, 2), "kg": float("nan")}])()
    assert chat.exec("repr(data)").result == "[{'dose': 2.5, 'day': '2024-01-02', 'kg': None}]"


def test_a_dataframe_arrives_as_rows_and_its_caller_gets_it_back(chat, require):
    pd = require("pandas")
    frame = pd.DataFrame({"id": [2**60 + 1, 2], "kg": [70.5, None], "at": pd.to_datetime(["2024-01-02", None])})
    assert chat.query(lambda: frame)() is frame
    assert chat.exec("data").result == [
        {"id": 2**60 + 1, "kg": 70.5, "at": "2024-01-02T00:00:00"},
        {"id": 2, "kg": None, "at": None},
    ]


def test_a_query_with_no_rows_does_not_revive_older_ones(chat):
    chat.query(lambda: [])()
    with pytest.raises(errors.SourceEmpty):
        chat.exec("data")


def test_overlapping_queries_keep_the_order_in_which_they_began(direct, conversation_id):
    chat = direct.conversation(conversation_id)

    @chat.query
    def begun_first():
        chat.query(lambda: NEW)()
        return OLD

    begun_first()
    assert chat.exec("[data, results[0]['data']]").result == [NEW, OLD]


def test_rows_that_the_service_finds_too_large_count_as_a_failed_query(direct, conversation_id):
    chat = direct.conversation(conversation_id)
    chat.add_result(OLD)
    with pytest.raises(errors.NotRecorded) as raised:
        chat.query(lambda: [{"text": "x" * (8 << 20)}])()
    assert isinstance(raised.value.__cause__, errors.TooLarge)
    with pytest.raises(errors.SourceFailed, match="limit"):
        chat.exec("data")


def test_a_partial_result_is_flagged(chat):
    chat.query(lambda: QueryResult(NEW, partial=True, meta={"limit": 1}))()
    execution = chat.exec("results[-1]['meta']['limit']")
    assert (execution.result, execution.sources["incomplete"]) == (1, True)


@pytest.mark.parametrize(
    ("query", "error"), [(lambda: 1 / 0, ZeroDivisionError), (lambda: [{"n": object()}], errors.EncodingError)]
)
def test_a_failure_is_raised_and_recorded_for_everyone(chat, observer, query, error):
    with pytest.raises(error):
        chat.query(query)()
    with pytest.raises(errors.SourceFailed):
        observer.exec("data")
    assert error.__name__ in results(observer)[-1]["error"]


def test_the_querys_own_error_is_raised_even_when_it_cannot_be_reported(chat, proxy):
    proxy.inject(LOSE_REQUEST, "error")
    with pytest.raises(ZeroDivisionError):
        chat.query(lambda: 1 / 0)()
    proxy.heal()
    with pytest.raises(errors.SourceFailed):
        chat.exec("data")


@pytest.mark.parametrize("fault", [LOSE_REQUEST, Refusal(413)])
def test_rows_that_fail_to_upload_block_older_ones(chat, observer, proxy, fault):
    proxy.inject(fault, "ok")
    with pytest.raises(errors.NotRecorded):
        chat.query(lambda: NEW)()
    with pytest.raises(errors.SourcePending):
        observer.exec("data")
    with pytest.raises(errors.SourceFailed):
        chat.exec("data")


def test_rows_whose_acknowledgement_was_lost_are_still_used(chat, proxy):
    proxy.inject(LOSE_REPLY, "ok")
    with pytest.raises(errors.NotRecorded):
        chat.query(lambda: NEW)()
    assert chat.exec("data").result == NEW


@pytest.mark.parametrize("fault", [LOSE_REQUEST, LOSE_REPLY])
def test_without_a_pending_mark_neither_the_query_nor_any_code_runs(client, chat, proxy, fault):
    ran = []
    proxy.inject(fault, "pending")
    proxy.inject(LOSE_REQUEST, "error")
    with pytest.raises(errors.NotRecorded):
        chat.query(lambda: ran.append(True))()
    for handle in (chat, client.conversation(chat.id)):
        with pytest.raises(errors.NotRecorded):
            handle.exec("data")
        with pytest.raises(errors.NotRecorded):
            list(handle.stream("data"))
    assert (ran, proxy.requests("exec")) == ([], [])

    proxy.heal()
    with pytest.raises(errors.SourceFailed):
        chat.exec("data")


@pytest.mark.parametrize(("second_id", "statuses"), [("first", ["ok", "ok"]), ("second", ["ok", "error", "ok"])])
def test_a_later_query_recovers_from_a_lost_one(chat, proxy, second_id, statuses):
    query = chat.query(lambda tool_call_id: NEW)
    proxy.inject(LOSE_REQUEST, "pending")
    with pytest.raises(errors.NotRecorded):
        query("first")
    proxy.heal()
    query(second_id)
    assert chat.exec("data").result == NEW
    assert [result["status"] for result in results(chat)] == statuses


def test_a_failed_query_runs_again_under_its_id_and_becomes_the_latest(chat):
    query = chat.query(lambda tool_call_id, divisor: [{"n": 6 // divisor}])
    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            query("q", 0)
        with pytest.raises(errors.SourceFailed):
            chat.exec("data")
        chat.add_result(OLD)
    query("q", 3)
    assert chat.exec("data").result == NEW


@pytest.mark.parametrize("fault", [LOSE_REQUEST, LOSE_REPLY, Refusal(413)])
def test_a_query_whose_upload_failed_runs_again_under_its_id(chat, proxy, fault):
    query = chat.query(lambda tool_call_id: NEW)
    proxy.inject(fault, "ok")
    with pytest.raises(errors.NotRecorded):
        query("q")
    proxy.heal()
    query("q")
    assert chat.exec("data").result == NEW


def test_an_interrupted_query_that_runs_again_is_later_than_one_that_began_meanwhile(direct, conversation_id):
    chat = direct.conversation(conversation_id)

    @chat.query
    def interrupted(tool_call_id):
        chat.add_result(OLD)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted("q")
    chat.query(lambda tool_call_id: NEW)("q")
    assert chat.exec("data").result == NEW


def test_a_reused_call_id_does_not_revive_that_calls_rows(chat):
    with pytest.raises(errors.NotRecorded):
        chat.query(lambda tool_call_id: NEW)("old")
    with pytest.raises(errors.SourceFailed):
        chat.exec("data")


def test_adding_a_result_again_is_accepted_only_if_it_is_equal(chat):
    assert chat.add_result(OLD, tool_call_id="old").row_count == 1
    assert chat.exec("data").result == OLD
    with pytest.raises(errors.NotRecorded):
        chat.add_result(NEW, tool_call_id="old")
    with pytest.raises(errors.SourceFailed):
        chat.exec("data")


def test_a_slow_query_does_not_land_in_the_next_turn(client, chat, observer):
    unpinned = client.conversation(chat.id)

    @unpinned.query
    def slow():
        observer.start_turn("the next question")
        return NEW

    with pytest.raises(errors.NotRecorded) as raised:
        slow()
    assert isinstance(raised.value.__cause__, errors.StaleTurn)
    with pytest.raises(errors.NoSource):
        unpinned.exec("data")


def test_a_turn_that_failed_to_start_does_not_see_the_last_turns_rows(chat, proxy):
    proxy.inject(LOSE_REQUEST, "turns")
    with pytest.raises(errors.TransportError):
        chat.start_turn("the next question")
    with pytest.raises(errors.StaleTurn):
        chat.exec("data")


def test_a_repair_keeps_the_rows_and_a_new_turn_forgets_them(chat):
    chat.repair()
    assert chat.exec("data").result == OLD
    chat.add_failure("the database is down")
    chat.start_turn()
    with pytest.raises(errors.NoSource):
        chat.exec("data")


def test_a_failure_under_an_id_that_failed_before_is_the_latest_query(chat):
    chat.add_failure("the database is down", tool_call_id="retried")
    chat.add_result(OLD)
    chat.add_failure("the database is down", tool_call_id="retried")
    with pytest.raises(errors.SourceFailed):
        chat.exec("data")


def test_code_is_refused_while_a_mark_is_still_on_its_way(direct, service, proxy, conversation_id):
    direct.conversation(conversation_id).add_result(OLD)

    async def scenario():
        held, release = proxy.hold("pending")
        async with AsyncClient(proxy.url, service.key) as client:
            chat = client.conversation(conversation_id)
            adding = asyncio.create_task(chat.add_result(NEW))
            await held.wait()
            with pytest.raises(errors.NotRecorded):
                await chat.exec("data")
            release.set()
            await adding
            return await chat.exec("data")

    assert asyncio.run(asyncio.wait_for(scenario(), 60)).result == NEW


def test_a_cancelled_query_counts_as_failed(service, conversation_id):
    async def scenario():
        async with AsyncClient(service.url, service.key) as client:
            chat = client.conversation(conversation_id)
            started = asyncio.Event()
            await chat.add_result(OLD)

            @chat.query
            async def endless():
                started.set()
                await asyncio.Event().wait()

            task = asyncio.create_task(endless())
            await started.wait()
            task.cancel()
            await asyncio.wait([task])
            await chat.exec("data")

    with pytest.raises(errors.SourceFailed):
        asyncio.run(asyncio.wait_for(scenario(), 60))
