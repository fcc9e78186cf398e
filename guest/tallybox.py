"""What a job can ask of the service and tell it: its tables and tools, its progress, and the rows behind its answer."""

from __future__ import annotations

import sys as _sys

from tallybox_guest import tools
from tallybox_guest.results import outputs as _outputs
from tallybox_guest.tools import ToolError, query

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

__all__ = ["ToolError", "cite", "frame", "progress", "query", "sql", "table", "tools"]

_sys.modules["tallybox.tools"] = tools  # For `from tallybox.tools import call`.

_MAX_MESSAGE = 1000


def frame(table_name: str = "data") -> Any:
    """The rows of one of the job's tables as a new DataFrame, with the types that `df` has."""
    tables = _job().inputs.tables
    table = tables.named(table_name)
    if tables.on_read:
        tables.on_read(table_name.lower())
    return table.frame()


def sql(query: str) -> Any:
    """Run DuckDB's SQL on `data` and on the job's other tables by their names, and return a DataFrame."""
    outputs = _job()
    return outputs.inputs.tables.database().query(query, outputs.sender.warn)


def progress(message: Any = None, fraction: Any = None) -> None:
    """Report progress: `progress("fitting", 0.5)`, `progress("fitting")`, `progress(0.5)` or `progress(3, 10)`."""
    if _is_number(message) and _is_number(fraction):
        message, fraction = f"{message} of {fraction}", message / fraction if fraction else None
    elif _is_number(message):
        message, fraction = fraction, message
    if fraction is not None:
        if not _is_number(fraction):
            raise TypeError(f"progress() takes a fraction from 0 to 1, not {type(fraction).__name__}")
        fraction = float(fraction)
        if 1 < fraction <= 100:  # A percentage.
            fraction /= 100
        fraction = min(max(fraction, 0.0), 1.0) if fraction == fraction else None
    if message is not None:
        message = str(message)[:_MAX_MESSAGE].encode(errors="replace").decode()
    _job().sender.channel.progress(message, fraction)


def table(rows_or_frame: Any, name: str | None = None) -> None:
    """Return a table: a DataFrame, a Series, a list of dicts or of lists, or a dict of columns."""
    if isinstance(rows_or_frame, str) and name is not None and not isinstance(name, str):
        rows_or_frame, name = name, rows_or_frame
    _job("table").tables().add(rows_or_frame, None if name is None else str(name))


def cite(rows_or_rids: Any, table_name: str | None = None) -> None:
    """Record the source rows behind the answer, given as rows, rids, one of either, a DataFrame or a Series of rids.

    `table_name` says which table they are from, where several have such rows.
    Raises ValueError, and records nothing, unless each of them is certainly one of the source rows.
    """
    outputs = _job("cite")
    with outputs.sender.lock:
        outputs.citations().add(rows_or_rids, table_name)


def _is_number(value: Any) -> bool:
    return hasattr(value, "__float__") and not isinstance(value, str)


def _job(main_process_only: str | None = None) -> _outputs.Outputs:
    outputs = _outputs.of_running_job()
    if main_process_only and not outputs.sender.in_job_process():
        raise RuntimeError(f"{main_process_only}() works only in the main process: return the rows to it first")
    return outputs
