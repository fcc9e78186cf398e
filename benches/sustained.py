"""Jobs back to back from one client for each core: under each kind of reuse, and with a new container for each."""

import functools
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import NamedTuple

from . import peers
from .machine import CORES, QUIET
from .options import Options
from .report import Timings, at_least, figure, progress, table, tally
from .subject import Subject, Turn, serving
from .works import WORKS, Answer, Work


class Case(NamedTuple):
    reuse: str
    work: str
    # Each job comes in a new conversation, and the post of its rows is timed with it.
    is_anew: bool = False
    # How many times llm-sandbox's rate it should reach.
    target: float = 15


CASES = [
    Case("never", "mean", target=0),
    Case("never", "group", target=1),
    Case("conversation", "mean"),
    Case("conversation", "group"),
    Case("tenant", "mean"),
    Case("tenant", "group", is_anew=True),
]


def rate(work: Work, clients: Sequence[Callable[[], Answer]], seconds: float, lead_in: int) -> tuple[float, Timings]:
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


def _service_rate(subject: Subject, case: Case, seconds: float) -> tuple[float, Timings, Counter[str]]:
    work = WORKS[case.work]
    turns, starts = [Turn(subject.client(), work) for _ in range(CORES)], []

    def run(turn: Turn) -> Answer:
        answer = turn.run_anew() if case.is_anew else turn.run()
        starts.append(turn.start)
        return answer

    for turn in () if case.is_anew else turns:
        turn.post_rows()
    subject.settle()
    for turn in turns:
        turn.client.reconnect()
    # Enough untimed jobs to use up every sandbox that was waiting.
    lead_in = subject.pool_size // CORES + 2
    ours, timings = rate(work, [functools.partial(run, turn) for turn in turns], seconds, lead_in)
    return ours, timings, Counter(starts[lead_in * CORES :])


def measure(options: Options) -> None:
    rows = []
    with ExitStack() as stack:
        if not options.alone:
            with serving(TALLYBOX_POOL_SIZE=0) as subject:
                record = subject.client().exec("pass")
            llm_sandbox = stack.enter_context(stack.enter_context(peers.beside(record)).llm_sandbox())
        for case in (case for case in CASES if case.work in options.works):
            work = WORKS[case.work]
            progress(f"sustained: {work.title}, TALLYBOX_REUSE={case.reuse}")
            with serving(TALLYBOX_REUSE=case.reuse) as subject:
                ours, timings, starts = _service_rate(subject, case, options.seconds)
            title = work.title + (", each in a new conversation" if case.is_anew else "")
            row = [f"`{case.reuse}`", title, figure(ours), timings, tally(starts)]
            if not options.alone:
                QUIET.wait()
                theirs, _ = rate(work, [functools.partial(llm_sandbox, work)] * CORES, options.seconds, lead_in=1)
                verdict = at_least(ours / theirs, case.target)
                row += [figure(theirs), *(verdict if case.target else [verdict[0], "", ""])]
            rows.append(row)
    compared = [] if options.alone else ["llm-sandbox, jobs/s", "Measured", "Target", "Met"]
    table(
        f"{CORES} clients for {options.seconds:g} s, on a service that has just started.",
        ["`TALLYBOX_REUSE`", "Work", "Tallybox, jobs/s", "Median / p99 ms", "Sandboxes", *compared],
        rows,
    )
