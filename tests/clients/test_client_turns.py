"""After a turn fails to start, no object of that client computes on the turn before."""

import asyncio

import pytest
from fault_proxy import LOSE_REPLY, LOSE_REQUEST, Refusal
from tallybox_client import AsyncClient, _queries, _turn_starts, errors

OLD, NEW = [{"n": 1}], [{"n": 2}]


@pytest.fixture
def chat(chat):
    chat.add_result(OLD, tool_call_id="old")
    return chat


def lose_a_start(conversation, proxy, fault=LOSE_REQUEST):
    proxy.inject(fault, "turns")
    with pytest.raises(errors.TallyboxError):
        conversation.start_turn("the next question")
    proxy.heal()


def assert_stale(conversation):
    with pytest.raises(errors.StaleTurn):
        conversation.exec("data", data_ref="old")
    with pytest.raises(errors.StaleTurn):
        list(conversation.stream("data"))
    assert conversation.call_tool("python_exec", {"code": "data"}).execution is None


@pytest.mark.parametrize("fault", [LOSE_REQUEST, Refusal(413), Refusal(422, "invalid_request"), Refusal(503)])
def test_every_object_knows_of_a_start_that_never_arrived(client, chat, proxy, fault):
    failing = client.conversation(chat.id)
    last_turn = chat.turn_id
    lose_a_start(failing, proxy, fault)
    for conversation in (failing, chat, client.conversation(chat.id)):
        assert_stale(conversation)
    with pytest.raises(errors.StaleTurn):
        failing.exec("data", turn_id=last_turn)
    with pytest.raises(errors.NotRecorded):
        client.conversation(chat.id).query(lambda: pytest.fail("the query ran"))()


@pytest.mark.parametrize("arguments", [{"question": object()}, {"question": 5}, {"id": 5}, {"id": "x" * 5000}])
def test_every_object_knows_of_a_start_with_a_bad_argument(client, chat, arguments):
    with pytest.raises((errors.EncodingError, errors.InvalidRequest)):
        chat.start_turn(**arguments)
    assert_stale(chat)
    assert_stale(client.conversation(chat.id))


def test_every_object_knows_of_a_start_that_is_under_way_or_cancelled(observer, service, proxy):
    observer.add_result(OLD)

    async def scenario():
        held, release = proxy.hold("turns")
        async with AsyncClient(proxy.url, service.key) as client:
            starting = asyncio.create_task(client.conversation(observer.id).start_turn())
            await held.wait()
            with pytest.raises(errors.StaleTurn):
                await client.conversation(observer.id).exec("data")
            starting.cancel()
            await asyncio.wait([starting])
            with pytest.raises(errors.StaleTurn):
                await client.conversation(observer.id).exec("data")
            release.set()

    asyncio.run(asyncio.wait_for(scenario(), 60))


def test_a_query_after_a_lost_start_hides_the_old_rows_from_other_processes(client, chat, proxy, observer):
    lose_a_start(chat, proxy)
    with pytest.raises(errors.NotRecorded):
        client.conversation(chat.id).add_result(NEW)
    with pytest.raises(errors.NoSource):
        observer.exec("data")


def test_a_turn_whose_reply_was_lost_is_used(client, chat, proxy):
    lose_a_start(client.conversation(chat.id), proxy, LOSE_REPLY)
    client.conversation(chat.id).add_result(NEW)
    assert client.conversation(chat.id).exec("[result['data'] for result in results]").result == [NEW]
    assert_stale(chat)


@pytest.mark.parametrize("way_out", ["start_turn", "erase"])
def test_a_new_turn_or_erasure_clears_the_way(client, chat, proxy, way_out):
    lose_a_start(chat, proxy)
    getattr(client.conversation(chat.id), way_out)()
    client.conversation(chat.id).add_result(NEW)
    assert client.conversation(chat.id).exec("data").result == NEW


def test_a_turn_that_another_process_starts_clears_the_way_and_is_not_ended(client, chat, proxy, observer):
    lose_a_start(chat, proxy)
    proxy.inject(LOSE_REQUEST, "pending")
    with pytest.raises(errors.NotRecorded):
        chat.add_result(NEW)
    proxy.heal()
    observer.start_turn()
    observer.add_result(NEW)
    assert client.conversation(chat.id).exec("data").result == NEW


def test_repeating_the_last_turns_start_does_not_clear_the_way(client, chat, proxy):
    lose_a_start(client.conversation(chat.id), proxy)
    chat.start_turn(id=chat.turn_id)
    assert_stale(chat)
    assert_stale(client.conversation(chat.id))


def test_a_question_cut_inside_an_emoji_starts_its_turn(chat):
    chat.start_turn("Is it \ud83d\ude00 or \ud83d")
    assert chat.read()["turns"][-1]["question"] == "Is it 😀 or \ufffd"


def test_memory_is_bounded_and_forgets_no_failed_start(client, chat, monkeypatch):
    monkeypatch.setattr(_turn_starts, "MAX_STARTS", 3)
    for id in (chat.id, *(f"other-{n}" for n in range(10))):
        with pytest.raises(errors.EncodingError):
            client.conversation(id).start_turn(object())
    assert len(client._recorder.turn_starts._starts) == 3
    assert_stale(client.conversation(chat.id))
    chat.start_turn()
    chat.add_result(NEW)
    assert client.conversation(chat.id).exec("data").result == NEW


def test_memory_is_bounded_and_forgets_no_lost_query(client, chat, proxy, monkeypatch):
    monkeypatch.setattr(_queries, "MAX_UNREPORTED", 2)
    proxy.inject(Refusal(403), "pending")
    for id in (chat.id, *(f"other-{n}" for n in range(4))):
        with pytest.raises(errors.NotRecorded):
            client.conversation(id).add_result(NEW)
    assert len(client._recorder.queries._unreported) == 2
    assert_stale(chat)
    assert_stale(client.conversation(chat.id))


def test_turns_that_start_leave_nothing_in_memory(client, chat):
    chat.start_turn()
    assert not client._recorder.turn_starts._starts
