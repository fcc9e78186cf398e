"""Jobs back to back from one client for each core: with sandboxes kept, and with the pool exhausted."""

import functools
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from . import peers
from .machine import CORES
from .options import Options
from .report import Timings, at_least, figure, progress, table, tally
from .subject import Subject, Turn, serving
from .works import WORKS, Answer, Work


def _rate(work: Work, clients: Sequence[Callable[[], Answer]], seconds: float, lead_in: int) -> tuple[float, Timings]:
    """Jobs a second. Each client first runs `lead_in` jobs that do not count."""
    timings = Timings()

    def keep_going(run: Callable[[], Answer]) -> float:
        for _ in range(lead_in):
            work.check(run())
        started, jobs = time.perf_counter(), 0
        while time.perf_counter() - started < seconds:
            with timings.timing():
                answer = run()
            work.check(answer)
            jobs += 1
        return jobs / (time.perf_counter() - started)

    with ThreadPoolExecutor(len(clients)) as threads:
        return sum(threads.map(keep_going, clients)), timings


def _service_rate(subject: Subject, work: Work, seconds: float) -> tuple[float, Timings, Counter[str]]:
    turns, starts = [Turn(subject.client(), work) for _ in range(CORES)], []

    def run(turn: Turn) -> Answer:
        answer = turn.run()
        starts.append(turn.start)
        return answer

    for turn in turns:
        turn.post_rows()
    subject.settle()
    for turn in turns:
        turn.client.reconnect()
    # Enough untimed jobs to use up every sandbox that was waiting.
    lead_in = subject.pool_size // CORES + 2
    rate, timings = _rate(work, [functools.partial(run, turn) for turn in turns], seconds, lead_in)
    return rate, timings, Counter(starts[lead_in * CORES :])


def _compare(options: Options, reuse: bool) -> None:
    rows = []
    with serving(TALLYBOX_REUSE="conversation" if reuse else None) as subject, ExitStack() as stack:
        if not options.alone:
            others = stack.enter_context(peers.beside(subject.client().exec("pass")))
            runner = stack.enter_context(others.llm_sandbox()) if reuse else others.docker_run
        for work in (WORKS[name] for name in ("mean", "group") if name in options.works):
            progress(f"sustained: {work.title}")
            rate, timings, starts = _service_rate(subject, work, options.seconds)
            row = [work.title, figure(rate), timings, tally(starts)]
            if not options.alone:
                subject.settle()
                theirs, timings = _rate(work, [functools.partial(runner, work)] * CORES, options.seconds, lead_in=1)
                row += [figure(theirs), timings, *at_least(rate / theirs, 15 if reuse else 1)]
            rows.append(row)
    mode, peer = ("`TALLYBOX_REUSE=conversation`", "llm-sandbox") if reuse else ("Pool exhausted", "`docker run`")
    compared = [f"{peer}, jobs/s", "Median / p99 ms", "Measured", "Target", "Met"]
    table(
        f"{mode}: {CORES} clients for {options.seconds:g} s.",
        ["Work", "Tallybox, jobs/s", "Median / p99 ms", "Sandboxes", *([] if options.alone else compared)],
        rows,
    )


def measure(options: Options) -> None:
    _compare(options, reuse=True)
    _compare(options, reuse=False)
