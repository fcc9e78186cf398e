"""Explains a failure to find `data`, `df`, data.json or a table's name, by what the job was and was not given."""

from __future__ import annotations

import re

from ..sources.refusal import TableError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .failed_job import FailedJob


def explained(error: BaseException, job: FailedJob) -> BaseException:
    """If `error` is about something that could not be built for the code, the reason for that in its place."""
    name = undefined_name(error)
    if isinstance(error, OSError) and re.search(r"(?<![\w.-])data\.json\b", str(error)):
        name = "data.json" if isinstance(error, FileNotFoundError) else None
    reason = job.inputs.refusals.get(name or "")
    if reason is None:
        return error
    if isinstance(reason, TableError):
        reason = TableError(f"`{name}` is not available: {reason}", reason.hint)
    return reason.with_traceback(error.__traceback__)


def undefined_name(error: BaseException) -> str | None:
    match = re.search(r"name '(\w+)' is not defined", str(error)) if isinstance(error, NameError) else None
    return match[1] if match else None


def hint_for_name(name: str, job: FailedJob) -> str | None:
    tables = job.inputs.tables
    if name in ("data", "df") and not tables.chosen and tables.earlier():
        names = [table.name for table in tables.earlier()]
        return (
            f"`{name}` is only ever a query of this turn, and there is none. The earlier tables are "
            f"{', '.join(names)}. {_how_to_read(names[0])}"
        )
    if name in ("data", "df") and not tables.chosen and job.inputs.is_notebook:
        return (
            f"`{name}` is undefined, since this notebook does not hold the latest query's rows. Run a query, or name "
            "an earlier turn's table in `earlier` and read it with `import tallybox; tallybox.frame(name)`."
        )
    if name != "data" and (table := tables.find(name)):
        return f"`{table.name}` is a table, not a variable. {_how_to_read(table.name)}"
    if name in ("data", "df") and tables.chosen and job.inputs.is_notebook:
        rows = "tallybox.frame('data')" if name == "df" else "tallybox.frame('data').to_dict('records')"
        return f"`{name}` was deleted, or this code may assign it. For the rows: `import tallybox; {name} = {rows}`."
    if name == "df" and tables.chosen:
        return (
            "`df` holds the query's rows only for code that reads it before any line that may assign it. Give your own "
            "variable another name, or start with `import tallybox; df = tallybox.frame('data')`."
        )
    if name == "data" and tables.chosen:
        return "Large rows are built as `data` only for code that reads the variable by its name. Write `data` itself."
    return None


def _how_to_read(name: str) -> str:
    return f"After `import tallybox`, use `tallybox.frame({name!r})` or `tallybox.sql('SELECT * FROM {name}')`."
