"""The workloads that are timed: their rows, their code, and the answer that Tallybox and each peer have to give."""

import functools
import json
import math
import random
import struct
from collections import defaultdict
from dataclasses import dataclass
from typing import Any


class WrongAnswer(Exception):
    """A figure is worthless if the work behind it was not done."""


def expect(holds: bool, got: object) -> None:
    if not holds:
        raise WrongAnswer(str(got)[:2000])


def expect_means(got: Any, wanted: dict[str, float]) -> None:
    expect(isinstance(got, dict) and got.keys() == wanted.keys(), got)
    expect(all(math.isclose(got[name], mean, rel_tol=1e-9) for name, mean in wanted.items()), got)


@functools.cache
def rows(count: int) -> list[dict[str, Any]]:
    """Five fields, and about 85 bytes a row as compact JSON."""
    chance = random.Random(count)
    return [
        {
            "rid": f"r{index:06}",
            "day": f"2024-{index % 12 + 1:02}-{index % 28 + 1:02}",
            "site": f"clinic-{chance.randrange(8)}",
            "value": round(chance.gauss(120, 15), 2),
            "unit": "mmHg",
        }
        for index in range(count)
    ]


@functools.cache
def encoded_rows(count: int) -> bytes:
    return json.dumps(rows(count), separators=(",", ":")).encode()


@functools.cache
def _means(count: int, by_site: bool) -> dict[str, float]:
    groups = defaultdict(list)
    for row in rows(count):
        groups[row["site"] if by_site else "mean"].append(row["value"])
    return {name: math.fsum(values) / len(values) for name, values in groups.items()}


@dataclass(frozen=True)
class Answer:
    result: Any
    png: bytes = b""


@dataclass(frozen=True)
class Work:
    title: str
    # The rows in `data`. It is 0 for code that reads a file itself.
    count: int
    code: str
    by_site: bool = False
    draws: bool = False

    def check(self, answer: Answer) -> None:
        expect_means(answer.result, _means(self.count, self.by_site))
        if self.draws:
            header = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", 640, 480)
            # Empty axes take under 10 kB.
            expect(answer.png.startswith(header) and len(answer.png) > 15_000, (answer.png[:24], len(answer.png)))


MEAN = 'result = {"mean": sum(row["value"] for row in data) / len(data)}'
GROUP_BY = """import pandas as pd
result = pd.DataFrame(data).groupby("site")["value"].mean().to_dict()"""
PLOT = """import matplotlib.pyplot as plt
figure, axes = plt.subplots(figsize=(6.4, 4.8))
(line,) = axes.plot([row["value"] for row in data])
figure.savefig("plot.png", dpi=100)
plt.close(figure)
result = {"mean": float(line.get_ydata().mean())}"""

WORKS = {
    "mean": Work("Mean of 1,000 rows", 1000, MEAN),
    "group": Work("pandas group-by, 1,000 rows", 1000, GROUP_BY, by_site=True),
    "plot": Work("Line plot to PNG, 1,000 rows", 1000, PLOT, draws=True),
    "large": Work("pandas group-by, 100,000 rows", 100_000, GROUP_BY, by_site=True),
}
