"""What large files cost: room on the disk, and the time that another tenant's writes wait for them."""

import json
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import BinaryIO

from .machine import QUIET
from .options import Options
from .report import Timings, at_most, figure, progress, table
from .subject import SCRATCH, Client, Subject, Turn, new_database, serving
from .works import WORKS, expect

MIB = 1 << 20
STAGED_MIB, UPLOADED_MIB, JOBS = 50, 500, 10
STORED = 'tallybox_storage_bytes{of="all_tenants"}'


def _random_file(mebibytes: int) -> BinaryIO:
    file = tempfile.TemporaryFile(dir=SCRATCH)  # noqa: SIM115
    file.writelines(os.urandom(MIB) for _ in range(mebibytes))
    return file


def _upload(client: Client, file: BinaryIO, query: str) -> str:
    file.seek(0)
    length = {"Content-Length": str(os.fstat(file.fileno()).st_size)}
    return str(json.load(client.send("POST", f"/v1/files?{query}", file, **length))["id"])


def _staged(subject: Subject) -> Iterator[list[str]]:
    client, timings = subject.client(), Timings()
    with _random_file(STAGED_MIB) as file:
        staged = _upload(client, file, "name=table")
    for _ in range(JOBS):
        subject.settle()
        with timings.timing():
            record = client.exec("import os\nos.path.getsize('table')", files=[staged])
        expect(record.get("result") == STAGED_MIB * MIB, record["text"])
    stored = subject.service.metric(STORED) / MIB
    yield [
        f"Stored for one {STAGED_MIB} MiB file and {JOBS} jobs, over its size",
        f"{figure(stored)} MiB; {figure(timings.median)} ms a job",
        *at_most(stored / STAGED_MIB, 1.1),
    ]


def _packaged(subject: Subject) -> Iterator[list[str]]:
    client = subject.client()
    turn, sizes = Turn(client, WORKS["large"]), []
    turn.post_rows()
    for jobs in (1, JOBS - 1):
        for _ in range(jobs):
            expect(client.exec("len(data)", conversation_id=turn.id).get("result") == turn.work.count, "wrong count")
        sizes.append(len(client.send("GET", f"/v1/conversations/{turn.id}/package").read()))
    yield [
        f"A package of {JOBS} executions on {turn.work.count:,} rows, over one of 1",
        " and ".join(f"{figure(size / MIB)} MiB" for size in sizes),
        *at_most(sizes[1] / sizes[0], 1.2),
    ]


def _beside(name: str, large: Callable[[], object], other: Client) -> list[str]:
    """Runs `large`, while another tenant starts turns one after another."""
    QUIET.wait()
    other.reconnect()
    waits, started = Timings(), time.perf_counter()
    with ThreadPoolExecutor() as background:
        running = background.submit(large)
        while not running.done():
            with waits.timing():
                other.call("POST", "/v1/conversations/other/turns", b"{}")
            time.sleep(0.005)
        running.result()
    took, longest = (time.perf_counter() - started) * 1000, max(waits.samples)
    return [
        f"Another tenant's longest write, over {name}",
        f"{figure(longest)} of {figure(took)} ms",
        *at_most(100 * longest / took, 5, "%"),
    ]


def _stalls(subject: Subject) -> Iterator[list[str]]:
    other = Client(subject.service.url, subject.client().call("POST", "/v1/keys", b'{"tenant": "other"}')["key"])
    with _random_file(UPLOADED_MIB) as file:
        yield _beside(
            f"an upload of {UPLOADED_MIB} MiB",
            lambda: _upload(subject.client(), file, "name=a&conversation_id=large"),
            other,
        )
    yield _beside("its erasure", lambda: subject.client().send("DELETE", "/v1/conversations/large").read(), other)


def measure(options: Options) -> None:
    for database in options.database:
        progress(f"storage: {database}")
        with new_database(database) as url, serving(DATABASE_URL=url) as subject:
            rows = [row for part in (_staged, _packaged, _stalls) for row in part(subject)]
        table(f"Large files in {database}, one run.", ["", "Figures", "Measured", "Target", "Met"], rows)
