"""pandas jobs that come when they like, whether or not the last has ended, to a service with default settings.

Each is in a new conversation, and is sent the moment that its rows are stored, so the pool gets no warning.
"""

import functools
import itertools
import random
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from . import peers, sustained
from .machine import CORES, QUIET
from .options import Options
from .report import Timings, at_most, figure, progress, table, tally
from .subject import Subject, Turn, serving
from .works import WORKS

WORK = WORKS["group"]
BURST = 10


def _send(subject: Subject, moments: Sequence[float]) -> tuple[Timings, Counter[str]]:
    """Sends a job at each of these seconds from now."""
    timings, began = Timings(), time.perf_counter()

    def send_at(moment: float) -> str:
        time.sleep(max(0, began + moment - time.perf_counter()))
        turn = Turn(subject.client(), WORK)
        with closing(turn.client.connection):
            turn.post_rows()
            with timings.timing():
                answer = turn.run()
        WORK.check(answer)
        return turn.start

    with ThreadPoolExecutor(len(moments)) as threads:
        return timings, Counter(threads.map(send_at, moments))


def _docker_run(options: Options) -> tuple[Timings, float]:
    """The time of one `docker run` on a quiet machine, and the rate that it sustains."""
    with serving(TALLYBOX_POOL_SIZE=0) as subject:
        record = subject.client().exec("pass")
    alone = Timings()
    with peers.beside(record) as others:
        for _ in range(options.runs):
            QUIET.wait()
            with alone.timing():
                answer = others.docker_run(WORK)
            WORK.check(answer)
        clients = [functools.partial(others.docker_run, WORK)] * CORES
        return alone, sustained.rate(WORK, clients, options.seconds, lead_in=1)[0]


def measure(options: Options) -> None:
    progress("arrivals: docker run")
    docker_run, capacity = _docker_run(options)
    chance = random.Random(1)
    gaps = [chance.expovariate(1) for _ in range(options.arrivals)]
    # Scaled, so that this sample has exactly the rate that is asked for.
    at_random = list(itertools.accumulate(gap * len(gaps) / sum(gaps) / (capacity / 2) for gap in gaps))
    half = f"{len(gaps)} at random times, {figure(capacity / 2)} a second"
    # The patterns in one list go to the same service, one after the other.
    services: list[dict[str, Sequence[float]]] = [
        {half: at_random},
        {"20, one a second": range(20)},
        {f"{BURST} at once, for the first time": [0] * BURST, f"{BURST} at once, again": [0] * BURST},
    ]
    rows = []
    for patterns in services:
        with serving() as subject:
            for title, moments in patterns.items():
                progress(f"arrivals: {title}")
                subject.settle()
                timings, starts = _send(subject, moments)
                p90 = timings.percentile(90)
                verdict = at_most(p90 / docker_run.median, 0.1) if title == half else ["", "", ""]
                rows.append([title, timings, figure(p90), tally(starts), *verdict])
    table(
        f"{WORK.title}. `docker run` takes {docker_run} ms, and sustains {figure(capacity)} a second.",
        ["Jobs", "Median / p99 ms", "p90 ms", "Sandboxes", "p90 against `docker run`", "Target", "Met"],
        rows,
    )
