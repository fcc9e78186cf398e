"""What one tenant's load costs another: the wait for a job, the wait for a post, and the service's peak memory."""

import io
import json
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from harness.postgres import Postgres  # type: ignore[import-not-found, unused-ignore]
from harness.service import Service  # type: ignore[import-not-found, unused-ignore]

from .machine import CORES
from .options import Options
from .report import Timings, at_least, at_most, figure, progress, table
from .subject import SCRATCH, Client, Subject, Turn, serving
from .works import WORKS, expect

LONG_SECONDS = 45
LONG_JOB = f"import time\nend = time.monotonic() + {LONG_SECONDS}\nwhile time.monotonic() < end: pass"
XLSX = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
QUESTIONS = [f"Q{n} How often in the past two weeks?" for n in range(10, 50)]
RESULTS = "/v1/conversations/{n}/results?tool_call_id=q"


def _databases(options: Options) -> Iterator[tuple[str, Callable[[], str | None]]]:
    """Each database's name, and what makes the URL of an empty one."""
    for name in options.database:
        with ExitStack() as stack:
            yield (
                name,
                stack.enter_context(Postgres(is_durable=True)).new_database if name == "postgres" else lambda: None,
            )


def _new_key(service: Any, tenant: str) -> str:
    return str(service.call("POST", "/v1/keys", json={"tenant": tenant})["key"])


def _time_short_job(subject: Subject, key: str, timings: Timings) -> None:
    turn = Turn(Client(subject.service.url, key), WORKS["mean"])
    turn.post_rows()
    with timings.timing():
        answer = turn.run()
    turn.work.check(answer)


def _wait_for_a_job(subject: Subject, database: str, runs: int) -> list[list[str]]:
    key, alone, beside, running = _new_key(subject.service, "other"), Timings(), Timings(), []
    request = json.dumps({"code": LONG_JOB, "profile": "heavy"}).encode()
    for _ in range(runs):
        subject.settle()
        _time_short_job(subject, key, alone)
        subject.settle()
        client = subject.client()
        long = [json.load(client.send("POST", "/v1/exec", request, Prefer="respond-async")) for _ in range(2 * CORES)]
        time.sleep(1)
        running.append(subject.service.metric('tallybox_jobs{state="running"}'))
        _time_short_job(subject, key, beside)
        for record in reversed(long):
            subject.service.http.post(f"/v1/executions/{record['id']}/stop")
    wait = (max(beside.samples) - alone.median) / (LONG_SECONDS * 1000) * 100
    return [
        [database, "The first tenant's running jobs, per core", *at_least(min(running) / CORES, 1)],
        [
            database,
            f"The other's longest delay, of {LONG_SECONDS} s: {alone} ms became {beside}",
            *at_most(wait, 1, "%"),
        ],
    ]


def measure_jobs(options: Options) -> None:
    rows = []
    for database, new_url in _databases(options):
        with serving(DATABASE_URL=new_url()) as subject:
            rows += _wait_for_a_job(subject, database, options.runs)
    table(
        f"One tenant sends {2 * CORES} jobs that each compute for {LONG_SECONDS} s, and another then takes the mean of "
        f"1,000 rows. Default settings; median / p99 of {options.runs} runs.",
        ["Database", "What", "Measured", "Target", "Met"],
        rows,
    )


@dataclass(frozen=True)
class Flood:
    """`count` requests at once. In `path`, `{n}` is the request's number. A reply's `field` must be `expected`."""

    name: str
    count: int
    body: Callable[[], bytes]
    media_type: str
    expected: object
    field: str = "row_count"
    path: str = RESULTS


def _answers(rows: int) -> Iterator[list[int]]:
    return ([(row * 7 + column * column) % 5 + 1 for column in range(len(QUESTIONS))] for row in range(rows))


def _survey(rows: int) -> bytes:
    return "\n".join([",".join(QUESTIONS), *(",".join(map(str, row)) for row in _answers(rows))]).encode()


def _objects(rows: int) -> list[dict[str, int]]:
    return [dict(zip(QUESTIONS, row, strict=True)) for row in _answers(rows)]


def _readings(rows: int) -> bytes:
    return ("rid,site,value\n" + "".join(f"r{n:07},c{n % 8},{n % 211}\n" for n in range(rows))).encode()


def _workbook(rows: int) -> bytes:
    header = "".join(f'<c t="inlineStr"><is><t>{question}</t></is></c>' for question in QUESTIONS)
    lines = [header, *("".join(f"<c><v>{answer}</v></c>" for answer in row) for row in _answers(rows))]
    kinds = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    link = f'<Relationships><Relationship Id="r" Type="{kinds}/{{}}" Target="{{}}"/></Relationships>'
    sheets = '<sheets><sheet name="S" sheetId="1" r:id="r"/></sheets>'
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("_rels/.rels", link.format("officeDocument", "xl/workbook.xml"))
        archive.writestr("xl/_rels/workbook.xml.rels", link.format("worksheet", "s.xml"))
        archive.writestr("xl/workbook.xml", f'<workbook xmlns:r="{kinds}">{sheets}</workbook>')
        archive.writestr(
            "xl/s.xml", f"<worksheet><sheetData><row>{'</row><row>'.join(lines)}</row></sheetData></worksheet>"
        )
    return file.getvalue()


def _json(**fields: object) -> bytes:
    return json.dumps(fields).encode()


JSON = "application/json"
FLOODS = [
    Flood("Survey, CSV", 30, lambda: _survey(22_000), "text/csv", 22_000),
    Flood("Survey, xlsx", 30, lambda: _workbook(22_000), XLSX, 22_000),
    Flood("Survey, JSON Lines", 30, lambda: "\n".join(map(json.dumps, _objects(1_200))).encode(), "text/jsonl", 1_200),
    Flood("Survey, JSON near the limit", 4, lambda: _json(data=_objects(28_000)), JSON, 28_000),
    Flood("Narrow CSV near the limit", 4, lambda: _readings(1_150_000), "text/csv", 1_150_000),
    Flood("Inline rows", 30, lambda: _json(code="len(data)", data=_objects(6_000)), JSON, 6_000, "result", "/v1/exec"),
    Flood(
        "Jobs' 15 MB results", 30, lambda: _json(code="'é' * 2_500_000 + 'x' * 10**7"), JSON, 0, "exit_code", "/v1/exec"
    ),
]


def _send(service: Any, key: str, flood: Flood, body: bytes, number: int) -> None:
    """Tries again after a 429, as clients do."""
    headers = {"Content-Type": flood.media_type}
    with service.client(key) as client:
        while True:
            reply = client.post(flood.path.format(n=number), content=body, headers=headers, timeout=900)
            if reply.status_code != 429:
                break
            time.sleep(float(reply.headers["retry-after"]))
    expect(reply.is_success and reply.json()[flood.field] == flood.expected, reply.text[:1000])


def _parse(service: Any, flood: Flood, body: bytes) -> list[str]:
    """Meanwhile another tenant posts a small file again and again."""
    other, small, posts = Client(service.url, _new_key(service, "other")), _survey(10), Timings()
    started = time.perf_counter()
    with ThreadPoolExecutor(flood.count) as threads:
        sent = [threads.submit(_send, service, service.key, flood, body, n) for n in range(flood.count)]
        while not posts.samples or not all(request.done() for request in sent):
            with posts.timing():
                other.send("POST", RESULTS.format(n=len(posts.samples)), small, **{"Content-Type": "text/csv"}).read()
            time.sleep(0.1)
        for request in sent:
            request.result()
    took = time.perf_counter() - started
    share = f"{figure(max(posts.samples) / took / 10)}%"
    return [figure(took), str(posts), share, *at_most(service.memory("VmHWM") / 2**20, 200, " MiB")]


def measure_parsing(options: Options) -> None:
    SCRATCH.mkdir(exist_ok=True)
    rows = []
    for database, new_url in _databases(options):
        for flood in FLOODS:
            body = flood.body()
            with (
                tempfile.TemporaryDirectory(prefix="bench-", dir=SCRATCH) as folder,
                Service(folder, DATABASE_URL=new_url()) as service,
            ):
                sent = f"{flood.count} × {len(body) / 2**20:.1f}"
                rows.append([database, flood.name, sent, *_parse(service, flood, body)])
            progress(" | ".join(rows[-1]))
    table(
        "One tenant sends large requests at once to a new service, while another posts a 10-row CSV file every 0.1 s.",
        [
            *["Database", "Requests", "MiB", "All done, s", "The other's post, median / p99 ms"],
            *["Its slowest, of the whole time", "Peak memory", "Target", "Met"],
        ],
        rows,
    )
