"""What the Python client adds to a job, against the leanest HTTP client. The two alternate."""

from collections.abc import Callable

import tallybox_client

from .options import Options
from .report import Timings, at_most, progress, table
from .subject import Subject, Turn, serving
from .works import WORKS, Answer, Work, expect


def _through_http(turn: Turn) -> Callable[[], Answer]:
    turn.client.reconnect()
    return turn.run


def _through_client(client: tallybox_client.Client, turn: Turn) -> Callable[[], Answer]:
    """Like an application, it sends the job over a connection that has just been used."""
    conversation = client.conversation(turn.id)
    conversation.read()

    def run() -> Answer:
        execution = conversation.exec(turn.work.code)
        expect(execution.ok, execution.text)
        return Answer(execution.result)

    return run


def _compare(subject: Subject, client: tallybox_client.Client, work: Work, runs: int) -> list[object]:
    plain, ours = Timings(), Timings()
    for _ in range(runs + 1):
        for timings in (plain, ours):
            turn = Turn(subject.client(), work)
            subject.settle()
            turn.post_rows()
            subject.settle()
            run = _through_http(turn) if timings is plain else _through_client(client, turn)
            with timings.timing():
                answer = run()
            work.check(answer)
    del plain.samples[0], ours.samples[0]
    return [work.title, ours, plain, *at_most(ours.median / plain.median, 1.2)]


def measure(options: Options) -> None:
    runs, rows = 2 * options.runs, []
    with serving() as subject, tallybox_client.Client(subject.service.url, subject.service.key) as client:
        for work in (WORKS[name] for name in ("mean", "group") if name in options.works):
            progress(f"client: {work.title}")
            rows.append(_compare(subject, client, work, runs))
    table(
        f"Milliseconds, median / p99 of {runs} runs. The client sends an `Idempotency-Key`, and plain HTTP none.",
        ["Work", "Python client", "Plain HTTP", "Measured", "Target", "Met"],
        rows,
    )
