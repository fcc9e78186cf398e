"""Large results: storing them, grouping them through `df` and SQL, and what they cost the service and a later job.

Each time is set against another way of doing the same work. The two alternate, so a change in the machine's speed
affects both.
"""

import io
import tempfile
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tallybox_client

from . import frames, peers
from .latency import LLM_SANDBOX, MODEL_WRITES_FOR
from .options import Options
from .report import Timings, at_least, at_most, progress, table
from .subject import SCRATCH, Subject, serving
from .works import MEAN, Answer, Work, expect, expect_means, rows

GROUP_DF = 'result = df.groupby("site")["value"].mean().to_dict()'
READ_DF = "import pandas as pd\ndf = pd.read_parquet('/rows/medium.parquet')\n"
GROUP_SQL = """import tallybox
result = dict(tallybox.sql("SELECT site, avg(value) FROM data GROUP BY site").values.tolist())"""
# The interpreter keeps DuckDB's default connection from one run to the next.
GROUP_DUCKDB = """import duckdb
duckdb.execute("SET threads = 1")
result = dict(duckdb.sql("SELECT site, avg(value) FROM '/rows/large.parquet' GROUP BY site").df().values.tolist())"""
COUNT_SQL = """import tallybox
result = [int(value) for value in tallybox.sql("SELECT count(*), sum(n)::bigint FROM data").iloc[0]]"""
SMALL_QUERY = Work("Mean of 10 rows", 10, MEAN)

# A line of the report.
Line = list[object]


@dataclass(frozen=True)
class Bench:
    subject: Subject
    client: tallybox_client.Client
    options: Options

    def size(self, full: int) -> int:
        return max(1, full // self.options.shrink)

    def new_chat(self) -> tallybox_client.Conversation:
        """Returns once the pool is full."""
        self.subject.settle()
        return self.client.conversation(uuid.uuid4().hex)

    def time_job(self, chat: tallybox_client.Conversation, code: str, timings: Timings) -> Any:
        """Returns the job's result, and erases the conversation, which frees its sandbox and its rows."""
        lean = self.subject.client()
        lean.reconnect()
        with timings.timing():
            record = lean.exec(code, conversation_id=chat.id)
        expect(record["status"] == "succeeded", record["text"])
        chat.erase()
        return record["result"]

    def alternate(self, title: str, *sides: Callable[[Timings], None]) -> list[Timings]:
        """Each side adds one sample a call. The first round is discarded."""
        timings = [Timings() for _ in sides]
        for run in range(self.options.runs + 1):
            progress(f"tables, {title}: run {run} of {self.options.runs}")
            for side, kept in zip(sides, timings, strict=True):
                side(kept if run else Timings())
        return timings


def _group_through_df(bench: Bench, visits: Any, llm_sandbox: Callable[[Work], Answer]) -> Line:
    frame, wanted = visits.to_pandas(), frames.means_by_site(visits)

    def ours(timings: Timings) -> None:
        chat = bench.new_chat()
        chat.add_result(frame)
        time.sleep(MODEL_WRITES_FOR)
        expect_means(bench.time_job(chat, GROUP_DF, timings), wanted)

    def theirs(timings: Timings) -> None:
        bench.subject.settle()
        with timings.timing():
            answer = llm_sandbox(Work("Group-by", 0, READ_DF + GROUP_DF))
        expect_means(answer.result, wanted)

    own, other = bench.alternate("df", ours, theirs)
    title = f"Group-by of {len(frame):,} rows through `df`, posted {MODEL_WRITES_FOR} s earlier"
    against = f"{LLM_SANDBOX}, reading Parquet"
    return [title, own, against, other, *at_least(other.median / own.median, 50, "× faster")]


def _group_through_sql(bench: Bench, visits: Any, path: Path, hot: Callable[[Work], tuple[float, Answer]]) -> Line:
    wanted = frames.means_by_site(visits)

    def ours(timings: Timings) -> None:
        chat = bench.new_chat()
        chat.add_result(path)
        time.sleep(MODEL_WRITES_FOR)
        bench.subject.settle()
        expect_means(bench.time_job(chat, GROUP_SQL, timings), wanted)

    def theirs(timings: Timings) -> None:
        bench.subject.settle()
        took, answer = hot(Work("Group-by", 0, GROUP_DUCKDB))
        expect_means(answer.result, wanted)
        timings.samples.append(took)

    own, other = bench.alternate("SQL", ours, theirs)
    title = f"SQL group-by of {len(visits):,} rows ({path.stat().st_size / 10**6:.0f} MB), posted earlier"
    return [title, own, "DuckDB in a hot interpreter", other, *at_most(own.median / other.median, 2)]


def _store_frame(bench: Bench) -> Line:
    visits = frames.visits(bench.size(1_000_000))
    frame, wanted = visits.to_pandas(), frames.means_by_site(visits)

    def ours(timings: Timings) -> None:
        chat = bench.new_chat()
        with timings.timing():
            stored = chat.add_result(frame)
        expect(stored.row_count == len(frame), stored)
        expect_means(bench.time_job(chat, GROUP_SQL, Timings()), wanted)

    def theirs(timings: Timings) -> None:
        bench.subject.settle()
        with timings.timing():
            frame.to_parquet(io.BytesIO())

    own, other = bench.alternate("storing", ours, theirs)
    title = f"The client stores {len(frame):,} rows from a DataFrame"
    return [title, own, "`to_parquet` into memory", other, *at_most(own.median / other.median, 3)]


def _small_after_large(bench: Bench) -> Line:
    large = rows(bench.size(150_000))

    def after(*earlier: list[dict[str, Any]]) -> Callable[[Timings], None]:
        def side(timings: Timings) -> None:
            chat = bench.new_chat()
            for result in (*earlier, rows(SMALL_QUERY.count)):
                chat.add_result(result)
            time.sleep(MODEL_WRITES_FOR)
            bench.subject.settle()
            SMALL_QUERY.check(Answer(bench.time_job(chat, SMALL_QUERY.code, timings)))

        return side

    own, alone = bench.alternate("a small query", after(large), after())
    title = f"A {SMALL_QUERY.count}-row query's job, after {len(large):,} JSON rows in that turn"
    return [title, own, "The same job alone", alone, *at_most(own.median / alone.median, 1)]


def _receive(bench: Bench, path: Path) -> Line:
    """It must come first, since the peak is that of the service's whole life."""
    count, total = frames.write_noise(path, bench.size(500 * 10**6))
    chat, upload = bench.new_chat(), Timings()
    chat.set_defaults(profile="heavy")
    with upload.timing():
        chat.add_result(path)
    answer = bench.time_job(chat, COUNT_SQL, Timings())
    expect(answer == [count, total], answer)
    title = (
        f"The service's peak memory while a {path.stat().st_size / 10**6:.0f} MB result arrives and is read by a job"
    )
    return [title, upload, "", "", *at_most(bench.subject.mebibytes(peak=True), 100, " MiB")]


def _against_peers(bench: Bench, path: Path) -> list[Line]:
    medium, large = frames.visits(bench.size(100_000)), frames.visits(bench.size(10_000_000))
    files = {"medium.parquet": frames.as_parquet(medium), "large.parquet": frames.as_parquet(large)}
    path.write_bytes(files["large.parquet"])
    with peers.beside(bench.subject.client().exec("pass"), files) as others:
        with others.llm_sandbox() as llm_sandbox:
            through_df = _group_through_df(bench, medium, llm_sandbox)
        with others.hot_interpreter() as hot:
            return [through_df, _group_through_sql(bench, large, path, hot)]


def measure(options: Options) -> None:
    with (
        serving() as subject,
        tallybox_client.Client(subject.service.url, subject.service.key) as client,
        tempfile.TemporaryDirectory(dir=SCRATCH) as folder,
    ):
        bench, path = Bench(subject, client, options), Path(folder, "rows.parquet")
        received = _receive(bench, path)
        lines = [*_against_peers(bench, path), _store_frame(bench), received, _small_after_large(bench)]
    table(
        f"Milliseconds, median / p99 of {options.runs} runs; the largest result is sent once. Ratios are of medians.",
        ["Work", "Tallybox", "Against", "Its time", "Measured", "Target", "Met"],
        lines,
    )
