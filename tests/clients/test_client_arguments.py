"""What `@chat.query` records of a call, and what it tells the model."""

import datetime as dt
import json
import sqlite3
from contextlib import closing
from typing import Annotated

import pytest
from fault_proxy import Refusal

ROWS = [{"kg": 70}]


def recorded(chat):
    return chat.read()["turns"][-1]["results"][-1].get("arguments")


def test_the_arguments_are_recorded_and_change_no_hash(chat):
    def visits(tool_call_id, sql, since=None, **filters):
        return ROWS

    chat.query(visits)("q", "SELECT kg FROM visits", dt.date(2024, 1, 2), sites=("north",))
    assert recorded(chat) == {"sql": "SELECT kg FROM visits", "since": "2024-01-02", "sites": ["north"]}
    with_arguments = chat.exec("data").hashes
    chat.start_turn()
    chat.query(arguments=False)(visits)("q", "SELECT kg FROM visits")
    assert (recorded(chat), chat.exec("data").hashes) == (None, with_arguments)


def test_a_failed_query_keeps_its_arguments(chat):
    with pytest.raises(ZeroDivisionError):
        chat.query(lambda divisor: 1 / divisor)(0)
    assert recorded(chat) == {"divisor": 0}


def test_objects_secrets_and_injected_state_are_left_out(chat, require):
    injected = require("langgraph.prebuilt").InjectedState
    statement = require("sqlalchemy").text("SELECT :n")

    def visits(self, database, sql, api_key, url, filters, state: Annotated[dict, injected], config, more: "InjectedX"):  # noqa: F821
        return ROWS

    def only_state(user: Annotated[str, injected("user")], n):
        return ROWS

    with closing(sqlite3.connect(":memory:")) as database:
        url, filters = "postgres://app:hunter2@db/x?password=hunter2", {"site": "north", "password": "hunter2"}
        chat.query(visits)("me", database, statement, "hunter2", url, filters, {"a": 1}, {"b": 2}, "c")
    assert recorded(chat) == {
        "sql": "SELECT :n",
        "url": "postgres://app:***@db/x?password=***",
        "filters": {"site": "north"},
    }
    chat.query(only_state)("someone", 1)
    assert recorded(chat) == {"n": 1}


def test_recording_can_be_turned_off_or_limited_to_some_names(connect, conversation_id):
    chat = connect(record_arguments=False).conversation(conversation_id)
    chat.query(lambda sql, patient: ROWS)("SELECT 1", "Ada")
    assert recorded(chat) is None
    chat.query(arguments=["sql"])(lambda sql, patient: ROWS)("SELECT 1", "Ada")
    assert recorded(chat) == {"sql": "SELECT 1"}


def test_huge_and_odd_arguments_are_cut_and_never_fail_the_query(chat):
    endless = []
    endless.append(endless)
    query = chat.query(lambda **arguments: ROWS)
    assert query(sql="x" * 10**6, ids=list(range(10**5)), more="é" * 7000, endless=endless, half="\ud83d", n=10**5000)
    shown = recorded(chat)
    assert len(json.dumps(shown)) < 17_000
    assert (shown["sql"][-2:], shown["ids"][-2:], shown["more"]) == ("x…", [49, "…"], "…")
    assert (shown["endless"], shown["half"]) == ([[["…"]]], "\ufffd")


def test_a_query_runs_even_if_its_arguments_are_refused(chat, proxy):
    proxy.inject(Refusal(413, "too_large"), "pending", times=1)
    chat.query(lambda sql: ROWS)("SELECT 1")
    assert chat.exec("data").result == ROWS


def test_the_summary_names_the_table_and_shows_no_value(chat):
    stored = chat.query(summary=True)(lambda tool_call_id: [{"kg": 70, "day": dt.date(2024, 1, 2)}])("q")
    assert str(stored) == "Stored 1 row as the table `t1` (data_ref: q).\nColumns: kg (integer), day (date)."


def test_a_langchain_tool_gives_the_model_the_summary(observer, require):
    @require("langchain_core.tools").tool
    @observer.query(summary=True)
    def weights(site: str):
        """Everyone's weight."""
        return ROWS

    message = weights.invoke({"type": "tool_call", "name": "weights", "id": "c", "args": {"site": "north"}})
    assert message.content.startswith("Stored 1 row as the table `t1`")
    assert recorded(observer) == {"site": "north"}
