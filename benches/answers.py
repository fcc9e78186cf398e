"""How long checking an answer takes, and what signing adds to the fastest job."""

import json
from pathlib import Path

from .options import Options
from .report import Timings, at_most, progress, table
from .subject import Subject, Turn, serving
from .works import WORKS, expect

# A job takes a few milliseconds, so a difference of 5% shows only in many.
SIGNING_RUNS_PER_RUN = 20


def _text(means: dict[str, float], has_slip: bool) -> str:
    """With a slip the rows are searched too, since no output has the number."""
    lines = [f"| {site} | {mean:.1f} |" for site, mean in means.items()]
    ending = "The clinics differ by 1,234.5 mmHg." if has_slip else "The clinics hardly differ."
    return "\n".join(["Mean pressure in 2024:\n", "| Site | mmHg |", "| --- | --- |", *lines, "", ending])


def _check(subject: Subject, name: str, has_slip: bool, runs: int) -> Timings:
    turn, timings = Turn(subject.client(), WORKS[name]), Timings()
    turn.post_rows()
    for _ in range(3):
        turn.work.check(turn.run())
    body = json.dumps({"text": _text(turn.record["result"], has_slip)}).encode()
    subject.settle()
    turn.client.reconnect()
    for _ in range(runs):
        with timings.timing():
            answer = turn.client.call("POST", f"/v1/conversations/{turn.id}/answers", body)
        expect(
            [number["status"] for number in answer["numbers"]] == ["computed"] * 8 + ["unsupported"] * has_slip, answer
        )
    return timings


def _signing(subject: Subject, unsigned: Subject, runs: int) -> list[object]:
    timings = {subject: Timings(), unsigned: Timings()}
    for run in range(runs):
        for each in (subject, unsigned) if run % 2 else (unsigned, subject):
            turn = Turn(each.client(), WORKS["mean"])
            turn.post_rows()
            subject.settle()
            unsigned.settle()
            turn.client.reconnect()
            with timings[each].timing():
                answer = turn.run()
            turn.work.check(answer)
    return [timings[subject], timings[unsigned], *at_most(timings[subject].median / timings[unsigned].median, 1.05)]


def measure(options: Options) -> None:
    with serving() as subject:
        rows = []
        for name, has_slip in (("group", False), ("group", True), ("large", False), ("large", True)):
            progress(f"answers: {WORKS[name].title}")
            timings = _check(subject, name, has_slip, options.runs)
            target = at_most(timings.median, 50, " ms") if name == "group" else ["", "", ""]
            rows.append(
                [f"{WORKS[name].count:,}", "One has no source" if has_slip else "All computed", timings, *target]
            )
        table(
            f"Milliseconds, median / p99 of {options.runs} checks of eight means, in a turn with three jobs.",
            ["Rows", "Numbers", "Check", "Measured", "Target", "Met"],
            rows,
        )
        if options.unsigned:
            runs = SIGNING_RUNS_PER_RUN * options.runs
            with serving(binary=Path(options.unsigned).resolve()) as unsigned:
                row = _signing(subject, unsigned, runs)
            table(
                f"Milliseconds, median / p99 of {runs} means. The two builds alternate.",
                ["Signed", "Before signing", "Measured", "Target", "Met"],
                [row],
            )
