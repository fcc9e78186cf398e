"""The command line's options, which `__main__.py` describes."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    runs: int
    alone: bool
    works: list[str]
    seconds: float
    arrivals: int
    stored: int
    megabytes: int
    shrink: int
    notebooks: int
    unsigned: str | None
    jobs: int
    cells: int
    clients: int
    database: list[str]
