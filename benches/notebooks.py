"""Notebooks: one cell against Jupyter's, a late cell against an early one, and more notebooks than can be live.

The two sides of each comparison alternate, so a change in the machine's speed affects both.
"""

import json
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from . import jupyter
from .machine import CORES
from .options import Options
from .report import Timings, at_most, progress, table, tally
from .subject import Subject, serving
from .works import WORKS, Answer, Work, encoded_rows, expect

MAKE_FRAME = "import pandas as pd\nvisits = pd.DataFrame(data)"
GROUP_BY = 'visits.groupby("site")["value"].mean().to_dict()'
EARLY_CELL, LATE_CELL = 50, 500
# How many cells on each side of those two are timed with them.
NEIGHBOURS = 20
# Lets whatever one side does after its reply end before the other side is timed.
PAUSE_SECONDS = 0.02
ROUNDS = 3
FIRST_TURN = "totals = []\n"
EACH_TURN = """totals.append(int(df["n"].sum()))
with open("totals.txt", "a") as file:
    print(totals[-1], file=file)
{"variable": totals, "file": [int(line) for line in open("totals.txt")]}"""

# A line of the report.
Line = list[object]


class Chat:
    """A new conversation whose calls are cells. Between calls it may be left for as long as the others take."""

    def __init__(self, subject: Subject) -> None:
        self.client, self.id = subject.client(), uuid.uuid4().hex
        self.path = f"/v1/conversations/{self.id}"
        self.client.call("PUT", self.path, b'{"defaults":{"notebook":true}}')

    def start_turn(self, rows: bytes) -> None:
        self.client.reconnect()
        self.client.call("POST", f"{self.path}/turns", json.dumps({"id": uuid.uuid4().hex}).encode())
        self.client.call("POST", f"{self.path}/results", b'{"tool_call_id":"query","data":' + rows + b"}")

    def run(self, code: str) -> Any:
        return self.client.exec(code, conversation_id=self.id)

    def run_live(self, code: str) -> Any:
        """The result of a cell that must succeed without a rebuild."""
        record = self.run(code)
        expect(record["status"] == "succeeded" and record["notebook"]["state"] in ("new", "kept"), record["text"])
        return record.get("result")

    def erase(self) -> None:
        self.client.send("DELETE", self.path).read()


def _chat_with_frame(subject: Subject, work: Work) -> Chat:
    chat = Chat(subject)
    chat.start_turn(encoded_rows(work.count))
    chat.run_live(MAKE_FRAME)
    return chat


def _alternate(work: Work, samples: int, *sides: Callable[[], Any]) -> list[Timings]:
    """Times each side's call, and checks that it returns the work's means. The first round is discarded."""
    timings = [Timings() for _ in sides]
    for run in range(samples + 1):
        for side, kept in zip(sides, timings, strict=True):
            time.sleep(PAUSE_SECONDS)
            with (kept if run else Timings()).timing():
                means = side()
            work.check(Answer(means))
    return timings


def _against_jupyter(subject: Subject, kernel: jupyter.Kernel, work: Work, samples: int) -> Line:
    progress(f"notebooks: {work.title}")
    kernel.run(f"import json\ndata = json.loads({encoded_rows(work.count)!r})\n{MAKE_FRAME}")
    chat = _chat_with_frame(subject, work)
    subject.settle()
    chat.client.reconnect()
    ours, theirs = _alternate(work, samples, lambda: chat.run_live(GROUP_BY), lambda: kernel.run(GROUP_BY))
    chat.erase()
    title = f"Group-by on a DataFrame of {work.count:,} rows"
    return [title, ours, "jupyter-server's WebSocket", theirs, *at_most(ours.median / theirs.median, 2)]


def _late_against_early(subject: Subject, work: Work, *, adds_variables: bool) -> Line:
    """Two notebooks are brought to just before their cell. Each cell assigns one variable: the same, or a new one."""

    def bring_to(cell: int) -> tuple[Chat, Callable[[], Any]]:
        progress(f"notebooks: up to cell {cell}")
        chat, numbers = _chat_with_frame(subject, work), iter(range(2, cell + NEIGHBOURS + 1))

        def next_cell() -> Any:
            name = f"means_{next(numbers)}" if adds_variables else "means"
            return chat.run_live(f"{name} = {GROUP_BY}\n{name}")

        # The cell just before the neighbours is the discarded round.
        for _ in range(2, cell - NEIGHBOURS - 1):
            work.check(Answer(next_cell()))
        return chat, next_cell

    long_chat, late_cell = bring_to(LATE_CELL)
    short_chat, early_cell = bring_to(EARLY_CELL)
    chats = (long_chat, short_chat)
    subject.settle()
    for chat in chats:
        chat.client.reconnect()
    late, early = _alternate(work, 2 * NEIGHBOURS + 1, late_cell, early_cell)
    for chat in chats:
        chat.erase()
    variable = "a new" if adds_variables else "the same"
    title = f"Cell {LATE_CELL} and the {NEIGHBOURS} on each side, each assigning {variable} variable"
    return [title, late, f"Cell {EARLY_CELL} and its neighbours", early, *at_most(late.median / early.median, 1)]


def _take_turns(subject: Subject, count: int) -> None:
    """Each conversation waits for all the others between its turns, which is the worst order for eviction."""
    chats = [Chat(subject) for _ in range(count)]
    wanted: list[list[int]] = [[] for _ in chats]

    def take_turn(number: int) -> tuple[str, Timings]:
        chat, totals, timings = chats[number], wanted[number], Timings()
        values = [1000 * number + len(totals) + row for row in range(100)]
        chat.start_turn(json.dumps([{"n": value} for value in values]).encode())
        with timings.timing():
            record = chat.run(EACH_TURN if totals else FIRST_TURN + EACH_TURN)
        totals.append(sum(values))
        expect(record["notebook"]["state"] != "lost", record["text"])
        expect(record.get("result") == {"variable": totals, "file": totals}, record["text"])
        return record["notebook"]["state"], timings

    by_state: defaultdict[str, Timings] = defaultdict(Timings)
    subject.settle()
    started = time.monotonic()
    with ThreadPoolExecutor(CORES) as threads:
        for round_number in range(1, ROUNDS + 1):
            progress(f"notebooks: round {round_number} of {ROUNDS}, {count} conversations")
            for state, timings in threads.map(take_turn, range(count)):
                by_state[state].samples += timings.samples
    took = time.monotonic() - started

    series = 'tallybox_notebook_evictions_total{{reason="{}"}}'.format
    evictions = Counter({f"for {why}": int(subject.service.metric(series(why))) for why in ("count", "memory")})
    table(
        f"{count} conversations took {ROUNDS} turns each, {CORES} at a time, in {took:.0f} s. Every cell found its "
        f"variable and its file as the earlier turns left them. Evictions: {tally(evictions)}. "
        f"The service peaked at {subject.mebibytes(peak=True):.0f} MiB.",
        ["The cell's `state`", "Cells", "Median / p99, ms"],
        [[f"`{state}`", len(timings.samples), timings] for state, timings in by_state.items()],
    )


def measure(options: Options) -> None:
    samples = 10 * options.runs
    with serving() as subject:
        with jupyter.kernel() as kernel:
            lines = [_against_jupyter(subject, kernel, WORKS[name], samples) for name in ("group", "large")]
        lines += [_late_against_early(subject, WORKS["group"], adds_variables=adds) for adds in (False, True)]
        table(
            f"Milliseconds, median / p99. Each group-by ran {samples} times. Tallybox's time includes the commit.",
            ["Work", "Tallybox", "Against", "Its time", "Measured", "Target", "Met"],
            lines,
        )
        _take_turns(subject, options.notebooks)
