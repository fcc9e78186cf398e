"""Good, failing, timed-out, memory-hungry and abandoned jobs from many clients, and then a search for what leaked."""

import json
import random
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from . import notebook_soak
from .options import Options
from .report import at_most, progress, table, tally
from .subject import Client, Subject, Turn, new_database, once_calm, serving
from .works import WORKS, expect

SHARES = {"good": 70, "failing": 15, "timed out": 5, "memory-hungry": 5, "abandoned": 5}
FAILURES = {
    "failing": ("data[0]['age']", 15, "exception"),
    "timed out": ("while True: pass", 1, "timeout"),
    "memory-hungry": ("hoard = []\nwhile True: hoard.append(b'x' * 2**24)", 30, "out_of_memory"),
}
# The service opens database connections as it needs them and keeps them, with up to two descriptors each.
DATABASE_DESCRIPTORS = 32


def _abandon(turn: Turn) -> Any:
    request = json.dumps({"code": "import time; time.sleep(60)", "conversation_id": turn.id, "timeout_seconds": 30})
    with turn.client.send("POST", "/v1/exec", request.encode(), Accept="text/event-stream") as events:
        started = next(json.loads(line[5:]) for line in events if line.startswith(b"data:"))
    turn.client.connection.close()
    return {"id": started["id"], "status": "stopped"}


def _run(turn: Turn, kind: str) -> Any:
    """Returns the fields that the stored record must have."""
    if kind == "abandoned":
        return _abandon(turn)
    if kind == "good":
        turn.work.check(turn.run())
        return turn.record
    code, seconds, failure = FAILURES[kind]
    record = turn.client.exec(code, conversation_id=turn.id, timeout_seconds=seconds)
    expect(record["status"] == "failed" and record["error"]["kind"] == failure, record["text"])
    return record


def _stored(client: Client) -> Iterator[Any]:
    cursor = ""
    while cursor is not None:
        page = client.call("GET", f"/v1/executions?limit=200&cursor={cursor}")
        yield from page["items"]
        cursor = page["next_cursor"]


def _soak(subject: Subject, database: str, options: Options) -> None:
    kinds = [*SHARES, *random.Random(0).choices(list(SHARES), list(SHARES.values()), k=options.jobs)][: options.jobs]
    own, turns = threading.local(), []

    def job(number: int) -> Any:
        if not hasattr(own, "turn"):
            own.turn = Turn(subject.client(), WORKS["mean"])
            turns.append(own.turn)
            own.turn.post_rows()
        if number % 100 == 0:
            progress(f"soak on {database}: job {number} of {options.jobs}")
        return _run(own.turn, kinds[number])

    subject.settle()
    descriptors, started = subject.descriptors(), time.monotonic()
    with ThreadPoolExecutor(options.clients) as threads:
        acknowledged = list(threads.map(job, range(options.jobs)))
    took = time.monotonic() - started
    for turn in turns:
        turn.client.connection.close()

    def stray_containers() -> int:
        return len(subject.service.containers()) - subject.pooled("waiting", "loaded", "kept")

    unfinished = once_calm(lambda: sum(record["finished_at"] is None for record in _stored(subject.client())))
    subject.settle()
    stored = {record["id"]: record for record in _stored(subject.client())}
    lost = sum(not reply.items() <= stored.get(reply["id"], {}).items() for reply in acknowledged)
    grown = once_calm(lambda: subject.descriptors() - descriptors, DATABASE_DESCRIPTORS)
    table(
        f"On {database}: {options.jobs:,} jobs ({tally(Counter(kinds))}) from {options.clients} clients "
        f"in {took:.0f} s.",
        ["Afterwards", "Measured", "Target", "Met"],
        [
            ["Records lost or unlike their reply", *at_most(lost, 0, "")],
            ["Records that no client asked for", *at_most(len(stored) - len(acknowledged) + lost, 0, "")],
            ["Records unfinished", *at_most(unfinished, 0, "")],
            ["Containers beyond the pool", *at_most(once_calm(stray_containers), 0, "")],
            ["Descriptors gained, the database's included", *at_most(grown, DATABASE_DESCRIPTORS, "")],
            ["The service's peak memory", *at_most(subject.mebibytes(peak=True), 150, " MiB")],
        ],
    )


def measure(options: Options) -> None:
    for database in options.database:
        with new_database(database) as url, serving(DATABASE_URL=url) as subject:
            _soak(subject, database, options)
        # With a service of its own, since killing one would hide what it had leaked.
        with new_database(database) as url:
            notebook_soak.measure(database, url, options)
