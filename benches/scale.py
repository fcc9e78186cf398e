"""How time grows with the executions that are stored, and with the rows that a job is given."""

import dataclasses
import json
import random
import secrets
import sqlite3
import subprocess
from collections import defaultdict
from contextlib import ExitStack, closing
from pathlib import Path

from .machine import QUIET
from .options import Options
from .report import Timings, at_most, progress, table
from .subject import Subject, Turn, new_database, serving
from .works import MEAN, WORKS, expect, rows

ORIGINALS = 5
REQUESTS_PER_RUN = 25
PAGE = 20
CONVERSATIONS = 25
# Each search, and whether it fills a page. The rest combine filters that are each common, and find nothing.
LISTS = {
    "list": ("", True),
    "list by status": ("&status=failed", True),
    "list by label": ("&label=user_id%3D1", True),
    "list one day long ago": ("&since=2020-01-02&until=2020-01-03", True),
    "list by label on that day": ("&label=user_id%3D1&since=2020-01-02&until=2020-01-03", True),
    "list a day with nothing": ("&since=2100-01-01", False),
    "list by label and status": ("&label=user_id%3D1&status=failed", False),
    "list by two labels": ("&label=user_id%3D1&label=team%3D0", False),
}


def _fill(subject: Subject, stored: int) -> list[str]:
    """Runs a few real jobs, then stops the service and clones their rows in SQLite. Returns the clones' ids."""
    client = subject.client()
    for user in range(ORIGINALS):
        labels = {"user_id": str(user), "team": str(user % 2)}
        record = client.exec(MEAN if user else "data[0]['age']", data=rows(10), labels=labels)
        expect(record["status"] == ("succeeded" if user else "failed"), record["text"])
    for number in range(CONVERSATIONS):
        client.call("POST", f"/v1/conversations/c{number}/turns", b'{"question": "What is the mean?"}')
        client.call("POST", f"/v1/conversations/c{number}/results", b'{"tool_call_id": "q", "data": [1]}')
    prefix = record["id"].partition("_")[0]
    ids = [f"{prefix}_{secrets.token_hex(12)}" for _ in range(stored - ORIGINALS)]
    subject.service.stop()
    with closing(sqlite3.connect(subject.service.folder / "data/tallybox.db")) as database, database:
        originals = [seq for (seq,) in database.execute("SELECT seq FROM executions")]
        database.execute("CREATE TEMP TABLE clones (number INTEGER PRIMARY KEY, id TEXT, original INTEGER)")
        clones = ((1000 + index, clone, originals[index % ORIGINALS]) for index, clone in enumerate(ids))
        database.executemany("INSERT INTO clones VALUES (?, ?, ?)", clones)
        database.executescript(Path(__file__).with_name("clone.sql").read_text())
        expect(database.execute("SELECT count(*) FROM executions").fetchone() == (stored,), "clones are missing")
    return ids


def _time_requests(turn: Turn, some_id: str, timings: dict[str, Timings]) -> None:
    def get(name: str, path: str) -> bytes:
        with timings[name].timing():
            return turn.client.send("GET", path).read()

    with timings["exec"].timing():
        answer = turn.run()
    turn.work.check(answer)
    expect(json.loads(body := get("get", f"/v1/executions/{some_id}"))["id"] == some_id, body)
    for name, (query, is_full) in LISTS.items():
        body = get(name, f"/v1/executions?limit={PAGE}{query}")
        expect(len(json.loads(body)["items"]) == PAGE * is_full, body)
    expect(json.loads(body := get("read a conversation", "/v1/conversations/c0"))["turns"], body)
    expect(b"What is the mean?" in (body := get("console's conversations", "/conversations")), body)


def _stored_executions(options: Options, database: str) -> None:
    # The smaller store must reach the day that is searched for.
    large = max(options.stored, 30_000)
    timings: dict[int, dict[str, Timings]] = {size: defaultdict(Timings) for size in (large // 10, large)}
    turns, ids, chance = {}, {}, random.Random(0)
    with ExitStack() as stack:
        for size in timings:
            progress(f"scale: storing {size:,} executions in {database}")
            # A kept sandbox makes the job fastest, so that a slower store shows most. With no key, the console is open.
            settings = {"TALLYBOX_REUSE": "conversation", "TALLYBOX_POOL_SIZE": 0, "TALLYBOX_API_KEY": None}
            subject = stack.enter_context(serving(**settings))
            ids[size], service = _fill(subject, size), subject.service
            if url := stack.enter_context(new_database(database)):
                subprocess.run(
                    [*service.command, "move-to-postgres", url], env=service.env, check=True, capture_output=True
                )
                service.env["DATABASE_URL"] = url
                stack.callback(service.stop)
            service.start()
            turns[size] = Turn(subject.client(), WORKS["mean"])
        for size, turn in turns.items():
            turn.client.reconnect()
            turn.post_rows()
            _time_requests(turn, ids[size][0], defaultdict(Timings))
        QUIET.wait()
        for _ in range(options.runs * REQUESTS_PER_RUN):
            for size, turn in turns.items():
                _time_requests(turn, chance.choice(ids[size]), timings[size])
    few, many = timings.values()
    table(
        f"Milliseconds by executions stored in {database}, median / p99 of {options.runs * REQUESTS_PER_RUN} requests. "
        f"Jobs run in a kept sandbox, a page holds {PAGE} records, and a conversation has a turn for 100 executions.",
        ["Request", *(f"{size:,}" for size in timings), "Measured", "Target", "Met"],
        ([name, few[name], many[name], *at_most(many[name].median / few[name].median, 1.2)] for name in few),
    )


def _rows_given(options: Options) -> None:
    timings = {count: Timings() for count in (10_000, 100_000)}
    with serving() as subject:
        for _ in range(options.runs):
            for count, timing in timings.items():
                turn = Turn(subject.client(), dataclasses.replace(WORKS["large"], count=count))
                subject.settle()
                with timing.timing():
                    turn.post_rows()
                    answer = turn.run()
                turn.work.check(answer)
    few, many = timings.values()
    table(
        f"Milliseconds to post rows and at once group them with pandas, median / p99 of {options.runs} pool hits.",
        [*(f"{count:,} rows" for count in timings), "Measured", "Target", "Met"],
        [[few, many, *at_most(many.median / few.median, 12)]],
    )


def measure(options: Options) -> None:
    for database in options.database:
        _stored_executions(options, database)
    _rows_given(options)
