"""How time grows with the executions that are stored, and with the rows that a job is given."""

import dataclasses
import json
import random
import secrets
import sqlite3
from collections import defaultdict
from contextlib import ExitStack, closing
from pathlib import Path

from .machine import QUIET
from .options import Options
from .report import Timings, at_most, progress, table
from .subject import Subject, Turn, serving
from .works import MEAN, WORKS, expect, rows

ORIGINALS = 5
REQUESTS_PER_RUN = 25
PAGE = 20
LISTS = {"list": "", "list by status": "&status=failed", "list by label": "&label=user_id%3D1"}


def _fill(subject: Subject, stored: int) -> list[str]:
    """Runs a few real jobs, and clones their database rows while the service is stopped. Returns the clones' ids."""
    client = subject.client()
    for user in range(ORIGINALS):
        record = client.exec(MEAN if user else "data[0]['age']", data=rows(10), labels={"user_id": str(user)})
        expect(record["status"] == ("succeeded" if user else "failed"), record["text"])
    prefix = record["id"].partition("_")[0]
    ids = [f"{prefix}_{secrets.token_hex(12)}" for _ in range(stored - ORIGINALS)]
    subject.service.stop()
    (file,) = (path for path in (subject.service.folder / "data").iterdir() if path.suffix in (".db", ".sqlite"))
    with closing(sqlite3.connect(file)) as database, database:
        originals = [seq for (seq,) in database.execute("SELECT seq FROM executions")]
        database.execute("CREATE TEMP TABLE clones (number INTEGER PRIMARY KEY, id TEXT, original INTEGER)")
        clones = ((1000 + index, clone, originals[index % ORIGINALS]) for index, clone in enumerate(ids))
        database.executemany("INSERT INTO clones VALUES (?, ?, ?)", clones)
        database.executescript(Path(__file__).with_name("clone.sql").read_text())
        expect(database.execute("SELECT count(*) FROM executions").fetchone() == (stored,), "clones are missing")
    subject.service.start()
    return ids


def _time_requests(turn: Turn, some_id: str, timings: dict[str, Timings]) -> None:
    with timings["exec"].timing():
        answer = turn.run()
    turn.work.check(answer)
    with timings["get"].timing():
        body = turn.client.send("GET", f"/v1/executions/{some_id}").read()
    expect(json.loads(body)["id"] == some_id, body)
    for name, query in LISTS.items():
        with timings[name].timing():
            body = turn.client.send("GET", f"/v1/executions?limit={PAGE}{query}").read()
        expect(len(json.loads(body)["items"]) == PAGE, body)


def _stored_executions(options: Options) -> None:
    large = max(options.stored, 10 * PAGE * ORIGINALS)
    timings: dict[int, dict[str, Timings]] = {size: defaultdict(Timings) for size in (large // 10, large)}
    turns, ids, chance = {}, {}, random.Random(0)
    with ExitStack() as stack:
        for size in timings:
            progress(f"scale: storing {size:,} executions")
            # A kept sandbox makes the job fastest, so that a slower store shows most.
            subject = stack.enter_context(serving(TALLYBOX_REUSE="conversation", TALLYBOX_POOL_SIZE=0))
            ids[size], turns[size] = _fill(subject, size), Turn(subject.client(), WORKS["mean"])
        for size, turn in turns.items():
            turn.post_rows()
            _time_requests(turn, ids[size][0], defaultdict(Timings))
        QUIET.wait()
        for _ in range(options.runs * REQUESTS_PER_RUN):
            for size, turn in turns.items():
                _time_requests(turn, chance.choice(ids[size]), timings[size])
    few, many = timings.values()
    table(
        f"Milliseconds by executions stored in SQLite, median / p99 of {options.runs * REQUESTS_PER_RUN} requests. "
        f"Jobs run in a kept sandbox, and a page holds {PAGE} records.",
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
    _stored_executions(options)
    _rows_given(options)
