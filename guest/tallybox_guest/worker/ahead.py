"""Builds what a job is likely to need from its rows, in the time between `Load` and the code's arrival.

The work is done in short steps, and ends as soon as more input comes. It is limited to rows that take a small part of
the job's memory. Nothing here decides what a job is given: `provision` builds whatever is missing.
"""

from __future__ import annotations

import gc
import sys

from ..sources import refusal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from ..sources.catalog import Catalog
    from ..sources.table import Table

_PIECE_BYTES = 1 << 20
# About what a group-by allocates, and a size of block that glibc still adapts to.
_WORKING_BYTES_PER_ROW = 64
_MOST_WORKING_BYTES = 24 << 20
# The share of the job's memory that the values of a DataFrame may have, as JSON or unpacked, to be built ahead.
_FRAME_SHARE = 1 / 20


def prepare(tables: Catalog, has_input: Callable[[], bool]) -> None:
    table = tables.chosen
    if table is None:
        return
    try:
        for _ in _steps(tables, table):
            if has_input():
                break
    except Exception:  # A job that needs what failed here meets the same error, and reports it.
        table.drop_spare_frame()
    table.release()


def _steps(tables: Catalog, table: Table) -> Iterator[None]:
    working_bytes = 0
    if table.is_ordinary_json:
        table.prepare_rows()
        working_bytes = table.size * 7 // 4
        yield
    if "pandas" in sys.modules:
        is_light = table.size <= tables.memory_bytes * _FRAME_SHARE
        if is_light:
            yield from table.reader().scan()
        if is_light and _is_modest(table):
            yield from table.prepare_frame()
            working_bytes = max(working_bytes, table.reader().row_count() * _WORKING_BYTES_PER_ROW)
            table.release()
        else:
            table.release()
            yield from _prepare_sql(tables, table)
        gc.freeze()
        yield
    _claim_working_memory(min(working_bytes, _MOST_WORKING_BYTES))


def _prepare_sql(tables: Catalog, table: Table) -> Iterator[None]:
    table.reader()
    yield
    import duckdb  # noqa: F401

    yield
    database = tables.database()
    yield
    yield from database.rehearse()


def _is_modest(table: Table) -> bool:
    unpacked = table.reader().unpacked_bytes()
    if unpacked is None or unpacked > table.memory_bytes * _FRAME_SHARE:
        return False
    return table.cells() <= table.memory_bytes // refusal.MEMORY_PER_DICT_CELL


def _claim_working_memory(size: int) -> None:
    """Take the page faults of the job's first arrays before the job does.

    Having freed one large block, glibc keeps up to twice its size of free heap for the next allocations.
    """
    bytes(size)
    pieces = [b"x" * _PIECE_BYTES for _ in range(size // _PIECE_BYTES)]
    pieces.clear()
