"""The service's own memory, without its sandboxes: when idle, and while a large file passes through it."""

import tempfile
import time

from .options import Options
from .report import Timings, at_most, figure, table
from .subject import SCRATCH, Turn, serving
from .works import STANDING_WORKS, expect

IDLE_SECONDS = 15
ANALYSIS = """import pandas as pd
frame = pd.read_csv("readings.csv", usecols=["site", "value"])
result = {"rows": len(frame), "total": int(frame.groupby("site")["value"].sum().sum())}"""


def measure_idle(options: Options) -> None:
    with serving() as subject:
        subject.settle()
        at_start = subject.mebibytes()
        for work in [*STANDING_WORKS.values()] * options.runs:
            turn = Turn(subject.client(), work)
            turn.post_rows()
            work.check(turn.run())
        time.sleep(IDLE_SECONDS)
        subject.settle()
        after = f"{IDLE_SECONDS} s after {options.runs} runs of each work (peak {figure(subject.mebibytes(True))} MiB)"
        table(
            "Resident memory of the idle service, with a full pool.",
            ["When", "Measured", "Target", "Met"],
            [["At the start", *at_most(at_start, 30, " MiB")], [after, *at_most(subject.mebibytes(), 30, " MiB")]],
        )


def measure_staging(options: Options) -> None:
    upload, analysis, count, total = Timings(), Timings(), 0, 0
    with serving() as subject, tempfile.TemporaryFile(dir=SCRATCH) as file:
        file.write(b"rid,day,site,value,unit\n")
        while file.tell() < options.megabytes * 10**6:
            batch = range(count, count := count + 1000)
            file.write("".join(f"r{n:08},2024-01-{n % 28 + 1:02},c{n % 8},{n % 211},mmHg\n" for n in batch).encode())
            total += sum(n % 211 for n in batch)
        size, before = file.tell(), subject.mebibytes()
        for _ in range(options.runs):
            subject.settle()
            client = subject.client()
            file.seek(0)
            with upload.timing():
                stored = client.call("POST", "/v1/files?name=readings.csv", file)
            expect(stored["bytes"] == size, stored)
            with analysis.timing():
                record = client.exec(ANALYSIS, files=[stored["id"]], profile="heavy")
            expect(record.get("result") == {"rows": count, "total": total}, record["text"])
        table(
            f"A CSV file of {size / 10**6:.0f} MB and {count:,} rows, uploaded and then grouped by pandas under "
            f"`heavy`. Median / p99 of {options.runs} runs.",
            ["Upload, ms", "Job, ms", "Service before, MiB", "Service at its peak, MiB"],
            [[upload, analysis, figure(before), figure(subject.mebibytes(peak=True))]],
        )
