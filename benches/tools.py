"""What a call to one of the application's tools adds to a job. Jobs with and without calls alternate."""

import json
import uuid
from collections.abc import Callable
from typing import Any

import tallybox_client

from .options import Options
from .report import Timings, at_most, figure, progress, table
from .subject import Subject, serving
from .works import expect

CALLS = 40
# Each job imports the same modules and gives the same result, so that only its calls differ.
_IMPORTS = "import asyncio, tallybox\n"
JOBS = {
    "none": f"sum(2 * n for n in range({CALLS}))",
    "in turn": f"sum(tallybox.tools.call('double', n=n) for n in range({CALLS}))",
    "together": f"sum(await asyncio.gather(*(tallybox.tools.acall('double', n=n) for n in range({CALLS}))))",
}
_PARAMETERS = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}

# Makes a conversation that has the tool, and returns what runs code in it and gives the final record.
Way = Callable[[], Callable[[str], Any]]


def double(n: int) -> int:
    return 2 * n


def _through_http(subject: Subject) -> Callable[[str], Any]:
    client, id = subject.client(), uuid.uuid4().hex
    defaults = {"tools": [{"name": "double", "parameters": _PARAMETERS}]}
    client.call("PATCH", f"/v1/conversations/{id}", json.dumps({"defaults": defaults}).encode())

    def run(code: str) -> Any:
        record = client.exec(code, conversation_id=id)
        while record["status"] == "waiting":
            results = [{"id": call["id"], "result": double(**call["arguments"])} for call in record["tool_calls"]]
            body = json.dumps({"results": results}).encode()
            record = client.call("POST", f"/v1/executions/{record['id']}/tool-results", body)
        return record

    return run


def _through_client(client: tallybox_client.Client) -> Callable[[str], Any]:
    conversation = client.conversation(uuid.uuid4().hex, tools=[double])
    conversation.tools()
    return lambda code: conversation.exec(code).record


def _time(subject: Subject, ways: dict[str, Way], runs: int) -> dict[str, dict[str, Timings]]:
    timings = {way: {job: Timings() for job in JOBS} for way in ways}
    for number in range(runs + 1):
        progress(f"tools: run {number} of {runs}")
        for way, prepare in ways.items():
            for job, code in JOBS.items():
                subject.settle()
                run = prepare()
                with (timings[way][job] if number else Timings()).timing():
                    record = run(_IMPORTS + code)
                expect(record["result"] == CALLS * (CALLS - 1), record["text"])
                expect(record["tools"]["calls"] == (0 if job == "none" else CALLS), record["tools"])
    return timings


def measure(options: Options) -> None:
    with serving() as subject, tallybox_client.Client(subject.service.url, subject.service.key) as client:
        ways: dict[str, Way] = {
            "Python client": lambda: _through_client(client),
            "Plain HTTP": lambda: _through_http(subject),
        }
        timings = _time(subject, ways, options.runs)

    def added(way: str, job: str) -> float:
        return timings[way][job].median - timings[way]["none"].median

    table(
        f"Milliseconds, median / p99 of {options.runs} jobs. Measured is what one call adds.",
        ["Through", "No call", f"{CALLS} calls in turn", "Measured", "Target", "Met"],
        [
            [way, jobs["none"], jobs["in turn"], *at_most(added(way, "in turn") / CALLS, 10, " ms")]
            for way, jobs in timings.items()
        ],
    )
    table(
        "The same calls, awaited together.",
        ["Through", f"{CALLS} calls together", "They add"],
        [[way, jobs["together"], f"{figure(added(way, 'together'))} ms"] for way, jobs in timings.items()],
    )
