"""Gives the code `data`, `results` and `df`, building only those that it shows signs of reading.

What is given follows from the code and the inputs alone, never from what happens to have been built ahead. A wrong
guess costs time or ends in an error. It never changes a value.
"""

from __future__ import annotations

from ..job.import_hooks import after_import
from ..sources.refusal import TableError, require

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ast
    from typing import Any

    from ..job.inputs import Inputs
    from ..shared.messages import Run
    from ..sources.table import Table

# With any of these, code may reach a variable without naming it.
_INDIRECT = ("globals", "locals", "vars(", "dir()", "eval", "exec", "inspect", "__main__", "_getframe")


def parse_needed_rows(inputs: Inputs, code: str) -> None:
    """Parse the JSON that the code is likely to read as dicts, so that rows which do not fit are not blamed on it."""
    uses_tables = "tallybox" in code and ("sql" in code or "frame" in code)
    may_use_columns = uses_tables or "df" in code
    for table in inputs.tables.all():
        is_named = "results" in code or (table.is_chosen and "data" in code and not uses_tables)
        is_likely = is_named and (table.is_ordinary_json or not may_use_columns)
        if not table.is_earlier and (table.is_small_json or is_likely):
            table.prepare_rows()


def provide(namespace: dict[str, Any], inputs: Inputs, request: Run, text: str, tree: ast.Module) -> None:
    """Define the names in `namespace`. For one that cannot be defined, `inputs.refusals` says why."""
    all_code = inputs.with_modules(text)
    may_reach_any = is_indirect(all_code)
    reads_results = may_reach_any or "results" in all_code or request["return_var"] == "results"
    inputs.results += [_entry(table, is_read=reads_results) for table in inputs.tables.of_turn()]
    chosen = inputs.tables.chosen
    if chosen is None:
        return

    def is_wanted(name: str) -> bool:
        return name not in namespace and is_read(name, request, text, tree)

    may_be_reached = may_reach_any and chosen.is_ordinary_json
    if (may_be_reached and "data" not in namespace) or is_wanted("data"):
        define(namespace, inputs, "data", chosen.rows)
    if is_wanted("df"):
        define(namespace, inputs, "df", chosen.frame)
    elif not ("tallybox" in all_code and "frame" in all_code):
        chosen.drop_spare_frame()
    provide_parquet(inputs, all_code)


def is_indirect(code: str) -> bool:
    return any(word in code for word in _INDIRECT)


def provide_parquet(inputs: Inputs, all_code: str) -> None:
    if "parquet" in all_code and any(table.file_name == "rows.parquet" for table in inputs.tables.all()):
        # Reading ahead imports this. Code that uses it without importing it must fare the same in a replay.
        after_import("pyarrow", lambda _: require("Parquet", "pyarrow.parquet"))


def is_read(name: str, request: Run, text: str, tree: ast.Module) -> bool:
    """Code that may assign its own `df` gets none: were the assignment skipped, the rows would take its place unseen.

    `data` is there whatever the code assigns, so it is left out only if it is sure to be replaced.
    """
    if name in text:
        from . import name_use

        try:
            for use in name_use.uses(tree, name, text):
                if use != name_use.MAY_ASSIGN or name == "df":
                    return use == name_use.READS
        except RecursionError:  # The compiler follows deeper expressions than Python code can.
            return name == "data"
    return request["return_var"] == name


def _entry(table: Table, *, is_read: bool) -> dict[str, Any]:
    if table.is_small_json or (is_read and table.is_ordinary_json):
        table.prepare_rows()
        return {**table.fields(), "data": table.rows()}
    from ..sources.lazy_result import Result

    return Result(table, table.rows)


def define(namespace: dict[str, Any], inputs: Inputs, name: str, build: Any) -> None:
    try:
        namespace[name] = build()
    except MemoryError:
        raise
    except (TableError, ModuleNotFoundError) as error:
        inputs.refusals[name] = error
    except Exception as error:  # The host checks a file's structure, but does not decode all of its values.
        inputs.refusals[name] = TableError(f"the rows could not be read: {error}", "Run the query again.")
