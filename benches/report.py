"""Timings, and the Markdown that they are printed as."""

import math
import statistics
import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager


class Timings:
    """Samples in milliseconds. With fewer than 100 of them, the p99 is the slowest."""

    def __init__(self) -> None:
        self.samples: list[float] = []

    @contextmanager
    def timing(self) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.samples.append((time.perf_counter() - started) * 1000)

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    def percentile(self, percent: int) -> float:
        return sorted(self.samples)[math.ceil(len(self.samples) * percent / 100) - 1]

    def __str__(self) -> str:
        return f"{figure(self.median)} / {figure(self.percentile(99))}"


def figure(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def tally(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.most_common())


def at_least(value: float, target: float, unit: str = "×") -> list[str]:
    """The cells under "Measured", "Target" and "Met"."""
    return [f"{figure(value)}{unit}", f"at least {target:g}{unit}", "yes" if value >= target else "**no**"]


def at_most(value: float, target: float, unit: str = "×") -> list[str]:
    shown = f"{value:,}" if isinstance(value, int) else figure(value)
    return [f"{shown}{unit}", f"at most {target:g}{unit}", "yes" if value <= target else "**no**"]


def table(caption: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n{caption}\n")
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def progress(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
