"""The time of one job, in Tallybox and in its peers. They alternate, so a change in the machine's speed affects all."""

import time
from collections import Counter, defaultdict
from contextlib import ExitStack

from . import peers
from .machine import QUIET
from .options import Options
from .report import Timings, at_least, figure, progress, table, tally
from .subject import Subject, Turn, serving
from .works import WORKS, Work, expect

FIRST, SECOND = "Tallybox", "Tallybox, the turn's second job"
UNSEEN = "Tallybox, the first such job ever"
DOCKER_RUN, LLM_SANDBOX, HOT = "`docker run`", "llm-sandbox, pooled", "Hot interpreter"
TARGETS = [
    ("mean", DOCKER_RUN, 20),
    ("mean", LLM_SANDBOX, 20),
    ("group", LLM_SANDBOX, 50),
    ("plot", LLM_SANDBOX, 7),
    ("large", LLM_SANDBOX, 10),
    ("t-test", LLM_SANDBOX, 40),
    ("ols", LLM_SANDBOX, 40),
    ("regression", LLM_SANDBOX, 40),
    ("seaborn", LLM_SANDBOX, 8),
    ("heavy", LLM_SANDBOX, 40),
    ("second", LLM_SANDBOX, 40),
]
MODEL_WRITES_FOR = 2


def _time_unseen(subject: Subject, work: Work) -> Timings:
    """The service's first job of this kind, for which it could not prepare."""
    turn, timings = Turn(subject.client(), work), Timings()
    turn.post_rows()
    subject.settle()
    turn.client.reconnect()
    with timings.timing():
        answer = turn.run()
    work.check(answer)
    return timings


def _time_service(subject: Subject, work: Work, timings: dict[str, Timings], starts: Counter[str]) -> None:
    turn = Turn(subject.client(), work)

    def time_job(column: str) -> None:
        turn.client.reconnect()
        with timings[column].timing():
            answer = turn.run()
        work.check(answer)
        expect(turn.start != "cold", "the job missed the pool")

    subject.settle()
    turn.post_rows()
    if work is WORKS["large"]:
        time.sleep(MODEL_WRITES_FOR)
    else:
        subject.settle()
    time_job(FIRST)
    starts[turn.start] += 1
    # The first job used up the sandbox that had loaded the rows, so this one shows a pool hit without that help.
    if work is not WORKS["large"]:
        subject.settle()
        time_job(SECOND)


def measure(options: Options) -> None:
    timings: dict[str, dict[str, Timings]] = defaultdict(lambda: defaultdict(Timings))
    starts: dict[str, Counter[str]] = defaultdict(Counter)
    with serving() as subject, ExitStack() as stack:
        if "second" in options.works:
            subject.add_second_environment()
        if not options.alone:
            others = stack.enter_context(peers.beside(subject.client().exec("pass")))
            runners = {DOCKER_RUN: others.docker_run, LLM_SANDBOX: stack.enter_context(others.llm_sandbox())}
            hot = stack.enter_context(others.hot_interpreter())
        unseen = {name: _time_unseen(subject, WORKS[name]) for name in options.works}
        for run in range(options.runs + 1):
            progress(f"latency: run {run} of {options.runs}")
            for name in options.works:
                work = WORKS[name]
                _time_service(subject, work, timings[name], starts[name])
                if options.alone:
                    continue
                subject.settle()
                for column, runner in runners.items():
                    with timings[name][column].timing():
                        answer = runner(work)
                    work.check(answer)
                    QUIET.wait()
                took, answer = hot(work)
                work.check(answer)
                timings[name][HOT].samples.append(took)
            if run == 0:
                timings.clear()
                starts.clear()

    columns = [FIRST, SECOND] if options.alone else [FIRST, SECOND, DOCKER_RUN, LLM_SANDBOX, HOT]
    table(
        f"Milliseconds, median / p99 of {options.runs} runs. The rows are already posted to the turn; the 100,000 were "
        f"posted {MODEL_WRITES_FOR} s earlier. A plot's time includes fetching the PNG.",
        ["Work", *columns, UNSEEN, "First job's sandbox"],
        (
            [
                WORKS[name].title,
                *(timings[name].get(column, "") for column in columns),
                figure(unseen[name].median),
                tally(starts[name]),
            ]
            for name in options.works
        ),
    )
    if not options.alone:
        table(
            "How many times faster Tallybox is, by medians.",
            ["Work", "Against", "Measured", "Target", "Met"],
            (
                [WORKS[name].title, peer, *at_least(timings[name][peer].median / timings[name][FIRST].median, target)]
                for name, peer, target in TARGETS
                if name in options.works
            ),
        )
