"""Earlier turns' tables, defaults, tokens, replay and packages."""

import asyncio
import zipfile

import pytest
from fault_proxy import LOSE_REPLY
from tallybox_client import AsyncClient, errors
from tallybox_client.langchain import aload_tools, load_tools

TOTAL = "import tallybox\nint(tallybox.frame('weights').kg.sum())"


@pytest.fixture
def service(science):
    return science


@pytest.fixture
def follow_up(chat):
    chat.add_result([{"kg": 70}, {"kg": 81}], table_name="weights")
    chat.start_turn("And together?")
    return chat


def test_an_earlier_table_is_used_only_when_it_is_named(follow_up):
    execution = follow_up.exec(TOTAL, earlier=["weights"])
    assert (execution.result, execution.sources["earlier"]) == (151, ["weights"])
    with pytest.raises(errors.NoSource):
        follow_up.exec(TOTAL)


def test_a_model_can_name_an_earlier_table(follow_up, observer):
    assert follow_up.call_tool("python_exec", {"code": TOTAL, "earlier": ["weights"]}).execution.result == 151
    assert load_tools(observer)[0].invoke({"code": TOTAL, "earlier": ["weights"]}).endswith("151")
    refused = follow_up.call_tool("python_exec", {"code": TOTAL, "earlier": ["heights"]})
    assert not refused.ok and "heights" in refused.text


def test_a_models_empty_list_does_not_override_the_default(follow_up):
    follow_up.update_defaults(earlier=["weights"])
    assert follow_up.call_tool("python_exec", {"code": TOTAL, "earlier": []}).execution.result == 151


def test_if_queried_runs_without_a_query_but_not_after_a_failed_one(follow_up):
    assert follow_up.exec("2**12", require_data="if_queried").result == 4096
    follow_up.add_failure("the database is down")
    with pytest.raises(errors.SourceFailed):
        follow_up.exec("2**12", require_data="if_queried")


def test_a_model_gets_if_queried_from_the_defaults_and_cannot_choose_it(follow_up, observer):
    assert not follow_up.call_tool("python_exec", {"code": "2**12", "require_data": "if_queried"}).ok
    assert not follow_up.call_tool("python_exec", {"code": "2**12"}).ok
    follow_up.update_defaults(require_data="if_queried")
    assert follow_up.call_tool("python_exec", {"code": "2**12"}).execution.result == 4096
    assert load_tools(observer)[0].invoke({"code": "2**12"}).endswith("4096")


def test_langchain_tools_loaded_before_any_query_offer_earlier(service, observer):
    async def scenario():
        async with AsyncClient(service.url, service.key) as client:
            chat = client.conversation(observer.id)
            tool = (await aload_tools(chat))[0]
            await chat.add_result([{"kg": 70}, {"kg": 81}], table_name="weights")
            await chat.start_turn()
            return tool.args, await tool.ainvoke({"code": TOTAL, "earlier": ["weights"]})

    offered, text = asyncio.run(scenario())
    assert "earlier" in offered and text.endswith("151")


def test_a_table_name_that_is_taken_fails_the_query(follow_up):
    with pytest.raises(errors.NotRecorded, match="weights"):
        follow_up.add_result([{"kg": 1}], table_name="weights")
    with pytest.raises(errors.SourceFailed):
        follow_up.exec("data")


def test_one_default_changes_and_the_others_stay(chat):
    chat.set_defaults(seed=7, profile="heavy", variables={"n": 1})
    chat.update_defaults(require_data="if_queried", profile=None)
    defaults = {name: value for name, value in chat.read()["defaults"].items() if value is not None}
    assert defaults == {"seed": 7, "variables": {"n": 1}, "require_data": "if_queried"}


def test_a_token_runs_code_in_its_conversation_alone(chat, connect):
    chat.add_result([{"kg": 70}])
    token = chat.token(ttl_seconds=60)
    assert token.conversation_id == chat.id and token.token not in repr(token)
    browser = connect(key=token.token)
    assert browser.conversation(chat.id).exec("len(data)").result == 1
    with pytest.raises(errors.Forbidden):
        browser.conversation("another").exec("1")


def test_a_replay_gives_its_verdict_and_is_not_sent_twice(client, proxy):
    steady, clock = client.exec("6 * 7"), client.exec("import time\ntime.time_ns()")
    same, other = client.replay(steady.id), client.replay(clock.id)
    assert (same.verdict, same.execution.result, same.differences) == ("identical", 42, [])
    assert (other.verdict, other.differences[0].part) == ("different", "result.json") and other.causes
    proxy.inject(LOSE_REPLY, "replay")
    with pytest.raises(errors.TransportError):
        client.replay(steady.id)
    assert len(proxy.requests("replay")) == 3


def test_a_package_is_saved_whole_or_not_at_all(client, chat, proxy, tmp_path):
    folder = tmp_path / "packages"
    folder.mkdir()
    chat.add_result([{"kg": 70}])
    execution = chat.exec("len(data)")
    proxy.inject(LOSE_REPLY, "package", times=1)
    for path in (client.package(execution.id, folder / "one.zip"), chat.package(folder / "all.zip")):
        with zipfile.ZipFile(path) as package:
            assert package.testzip() is None and "run.py" in package.namelist()
    with pytest.raises(errors.NotFound):
        client.package("missing", folder / "none.zip")
    assert sorted(path.name for path in folder.iterdir()) == ["all.zip", "one.zip"]
