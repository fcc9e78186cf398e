"""Reads a DB-API cursor or an SQLAlchemy result, blocking or async, a batch at a time."""

import inspect
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from ._batches import Batch, Records, Tuples, bytes_per_row
from ._requests import Caller
from ._thread_bound import belongs_to_another_thread
from ._values import distinct, row_of
from .errors import EncodingError

_FIRST_ROWS = 100
_CELLS_AT_ONCE = 50_000
_BYTES_AT_ONCE = 8 << 20


def cursor_batches(cursor: Any, caller: Caller) -> Iterator[Batch]:
    on_caller = inspect.iscoroutinefunction(cursor.fetchmany) or _is_bound_to_another_thread(cursor)
    size = _FIRST_ROWS

    def fetch() -> Any:
        with _giving_tuples(cursor):
            rows = caller.call(lambda: cursor.fetchmany(size)) if on_caller else cursor.fetchmany(size)
            return caller.call(lambda: rows) if inspect.isawaitable(rows) else rows

    # Only an empty batch is the end: a driver may give fewer rows than it was asked for.
    while rows := fetch():
        batch = _batch(_column_names(cursor), rows)
        yield batch
        caller.raise_if_gone()
        size = _rows_at_once(batch)
    if getattr(cursor, "description", ()) is None:
        raise EncodingError("the cursor has no result; execute a statement that returns rows")


def _column_names(cursor: Any) -> list[Any] | None:
    """A server-side cursor may know them only after its first fetch. A result of scalars or entities has none."""
    if description := getattr(cursor, "description", None):
        return [column[0] for column in description]
    return list(cursor.keys()) if hasattr(cursor, "keys") else None


def _batch(names: list[Any] | None, rows: Sequence[Any]) -> Batch:
    first = rows[0]
    if names and hasattr(first, "__len__") and not isinstance(first, Mapping | str | bytes):
        return Tuples(distinct(names), rows)
    if names and names != distinct(names):
        raise EncodingError("two columns have the same name, and this cursor's rows keep only one; fetch tuples")
    return Records([row_of(row) for row in rows])


def _rows_at_once(last: Batch) -> int:
    """Fewer rows are fetched if they are wide, or hold long text or bytes."""
    return max(1, min(_CELLS_AT_ONCE // max(1, last.width), _BYTES_AT_ONCE // bytes_per_row(last)))


@contextmanager
def _giving_tuples(cursor: Any) -> Iterator[None]:
    """psycopg's `dict_row` would keep only one of two columns with the same name."""
    psycopg = sys.modules.get("psycopg")
    if psycopg is None or not isinstance(cursor, psycopg.Cursor | psycopg.AsyncCursor):
        yield
        return
    original, cursor.row_factory = cursor.row_factory, psycopg.rows.tuple_row
    try:
        yield
    finally:
        cursor.row_factory = original


def _is_bound_to_another_thread(cursor: Any) -> bool:
    """sqlite3 lets only the thread that opened a connection use it. SQLAlchemy has the cursor under these names."""
    for wrapped in ("_real_result", "raw", "cursor"):
        cursor = getattr(cursor, wrapped, None) or cursor
    return belongs_to_another_thread(cursor)
