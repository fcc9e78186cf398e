"""Finds the row or DataFrame that a failing statement got a name wrong in, and lists the names that it does have.

Keys and columns can themselves be row values, as in a count by patient or a pivot, and those are never listed.
"""

from __future__ import annotations

import re
import sys
from itertools import islice

from ..job import source
from . import tracebacks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence
    from typing import Any

    from ..sources.table import Table
    from .failed_job import FailedJob

_MAX_LISTED = 60
_MAX_NAME = 60
_SAMPLED_ROWS = 1000
_UNKNOWN = object()
# How pandas, patsy, formulaic, seaborn and plotnine say that a column is missing. The group is its name.
_MISSING_COLUMN = re.compile(
    r"^KeyError: .*?'(?:Column not found: )?(.+?)'|^KeyError"
    r"|^AttributeError: '(?:DataFrame|DataFrameGroupBy|Series)' object has no attribute '(?!append')(\w+)'"
    r"|^(?:PatsyError|FactorEvaluationError|PlotnineError|UndefinedVariableError): (?s:.*?)name \\?['`](\w+)"
    r"|^ValueError: Could not interpret (?:value|input) [`'](.+?)[`']"
)


def listing(names: Sequence[Any]) -> str:
    shown = ", ".join(repr(name)[:_MAX_NAME] for name in names[:_MAX_LISTED]) or "none"
    return f"{shown} and {len(names) - _MAX_LISTED} more" if len(names) > _MAX_LISTED else shown


def nearest(wanted: str, names: Iterable[Any]) -> str:
    """A sentence that offers the closest of `names`, or an empty string."""
    from difflib import get_close_matches

    folded = {name.casefold().strip(): name for name in names if isinstance(name, str)}
    key = wanted.casefold().strip()
    close = get_close_matches(key, folded, 1, 0.7) or [name for name in folded if len(key) > 2 and key in name]
    return f"Did you mean {folded[close[0]]!r}? " if close else ""


class FailingStatement:
    def __init__(self, error: BaseException, job: FailedJob) -> None:
        self.job = job
        self._error = error
        self._code = job.inputs.earlier_code + job.text
        self._step = tracebacks.deepest_own_step(error)

    def local_names(self) -> list[str]:
        return list(self._step[0].f_locals) if self._step else []

    def involves(self, value: Any) -> bool:
        if isinstance(self._error, AttributeError):
            return self._error.obj is value
        return any(found is value for found in self._operands(subscripted=True))

    def data_columns(self) -> list[Any]:
        chosen = self.job.inputs.tables.chosen
        return _table_columns(chosen) if chosen else []

    def wrong_name(self, text: str) -> str | None:
        """A hint for `text`, an exception's type and message, if that is about a missing key or column."""
        error = self._error
        if isinstance(error, AttributeError) and isinstance(error.obj, dict):
            keys = self._safe_keys(error.obj)
            return f"A row is a dict: write `row['name']`. {nearest(error.name or '', keys)}Keys: {listing(keys)}."
        match = _MISSING_COLUMN.search(text)
        if match is None:
            return None
        wanted = next(filter(None, match.groups()), "")
        if (frame := self._frame()) is not None:
            return self._about_frame(frame, wanted)
        return self._about_keys(wanted) if isinstance(error, KeyError) else None

    def _about_frame(self, frame: Any, wanted: str) -> str | None:
        if wanted and wanted in frame.index.names:
            return f"{wanted!r} is in the index, as after a groupby. Call `.reset_index()` first."
        if frame.ndim == 1:
            if isinstance(self._error, AttributeError):
                return None
            labels = [label for label in frame.index[:_SAMPLED_ROWS] if label in self._source_columns()]
            if labels:
                return f"{nearest(wanted, labels)}Columns: {listing(labels)}."
            return "That label is not in the Series' index. Print `.index`, or select by position with `.iloc`."
        columns = self._without_row_values(list(frame.columns))
        hidden = len(frame.columns) - len(columns)
        hint = f"{nearest(wanted, columns)}Columns: {listing(columns)}"
        hint += f", and {hidden} named after values in the rows." if hidden else "."
        if self._error.args and isinstance(self._error.args[0], tuple) and frame.columns.nlevels == 1:
            return f"Select several columns with a list: `df[['a', 'b']]`. {hint}"
        return hint if wanted else f"{hint} Select rows by position with `.iloc`."

    def _about_keys(self, wanted: str) -> str | None:
        key = self._error.args[0] if self._error.args else None
        subscripted = self._operands(subscripted=True)
        if any(type(value).__name__ == "_Environ" for value in subscripted):
            return "That environment variable is not set. Any secret that the job has is in SECRET_<NAME>."
        # A comprehension's own variable is gone by now, but the list that it ran over is not.
        rows = [row for value in self._operands() if isinstance(value, list) for row in value[:_SAMPLED_ROWS]]
        candidates = [*subscripted, *rows, *self.job.inputs.data]
        lacking = next((value for value in candidates if isinstance(value, dict) and key not in value), None)
        if lacking is None:
            return None
        keys = self._safe_keys(lacking)
        if not keys:
            return "The dict has no such key. Test with `in`, or use `.get` or collections.defaultdict."
        if key in self.data_columns() and any(lacking is row for row in self.job.inputs.data):
            return f"Only some rows have that key; use `row.get(key)`. This row has: {listing(keys)}."
        hint = f"{nearest(wanted, keys)}Keys: {listing(keys)}."
        for position, table in enumerate(self.job.inputs.tables.of_turn()):
            if not table.is_chosen and key in _table_columns(table):
                return f"{hint} The rows in `results[{position}]['data']` do have that key."
        return hint

    def _frame(self) -> Any:
        """The DataFrame or Series that a library was given, else one that the statement names."""
        pandas = sys.modules.get("pandas")
        if pandas is None:
            return None
        given: list[Any] = [getattr(self._error, "obj", None)]
        passed = tracebacks.steps(self._error)
        for frame, _ in passed[passed.index(self._step) + 1 :] if self._step else ():
            given += (frame.f_locals.get(name) for name in ("self", "data", "df", "obj"))
        if len(given) > 1 or not isinstance(self._error, KeyError):
            given += self._operands()
        frames = []
        for value in given:
            is_accessor = type(value).__name__.endswith(("GroupBy", "Indexer")) and hasattr(value, "obj")
            value = value.obj if is_accessor else value.data if type(value).__name__ == "ggplot" else value
            if isinstance(value, (pandas.DataFrame, pandas.Series)):
                frames.append(value)
        # In a merge, the frame at fault is the one that lacks the key.
        key = self._error.args[0] if isinstance(self._error, KeyError) and self._error.args else None
        lacking = (frame for frame in frames if not isinstance(key, str) or key not in frame)
        return next(lacking, frames[0] if frames else None)

    def _operands(self, *, subscripted: bool = False) -> list[Any]:
        """The values of the failing statement's names and simple look-ups, found without calling anything."""
        import ast

        if self._step is None:
            return []
        frame, line = self._step
        scope = {**frame.f_globals, **frame.f_locals}

        def value_of(node: ast.AST) -> Any:
            if isinstance(node, ast.Name):
                return scope.get(node.id, _UNKNOWN)
            if isinstance(node, (ast.Constant, ast.UnaryOp)):
                try:
                    return ast.literal_eval(node)
                except ValueError:
                    return _UNKNOWN
            if isinstance(node, ast.Subscript):
                owner, key = value_of(node.value), value_of(node.slice)
                if isinstance(owner, dict) and isinstance(key, (str, int)):
                    return dict.get(owner, key, _UNKNOWN)
                if isinstance(owner, list) and isinstance(key, int) and -len(owner) <= key < len(owner):
                    return owner[key]
            if isinstance(node, ast.Attribute):
                return getattr(value_of(node.value), "__dict__", {}).get(node.attr, _UNKNOWN)
            return _UNKNOWN

        expressions = [
            node
            for node in ast.walk(source.parse(source.text_of(frame.f_code.co_filename)))
            if isinstance(node, ast.expr) and node.lineno <= line <= (node.end_lineno or node.lineno)
        ]
        nodes: Iterable[ast.AST]
        if subscripted:
            # Of `totals[row["key"]] += 1`, only the look-up of the missing key is at fault.
            key = self._error.args[0] if isinstance(self._error, KeyError) and self._error.args else _UNKNOWN
            lookups = [(node.value, value_of(node.slice)) for node in expressions if isinstance(node, ast.Subscript)]
            nodes = [
                owner
                for owner, index in lookups
                if key is _UNKNOWN or index is _UNKNOWN or (type(index) is type(key) and index == key)
            ][::-1]
        else:
            nodes = dict.fromkeys(child for node in expressions for child in ast.walk(node))
        return [value for value in map(value_of, nodes) if value is not _UNKNOWN]

    def _source_columns(self) -> set[Any]:
        return {name for table in self.job.inputs.tables.all() for name in _table_columns(table)}

    def _safe_keys(self, mapping: dict[Any, Any]) -> list[Any]:
        """The keys that are known to be names: columns, fields of the inputs, or words in the code."""
        inputs = self.job.inputs
        known = self._source_columns() | {"data", "results"} | _columns_of_files(self.job)
        envelopes = [table.fields() for table in inputs.tables.of_turn()]
        for described in (*envelopes, *inputs.variables.values(), inputs.context):
            known.update(_field_names(described))
        known.update(name for rows in inputs.given_rows() for name in _field_names(rows))
        keys = list(islice(mapping, _SAMPLED_ROWS))
        in_code = (key for key in keys if isinstance(key, str) and re.search(rf"\b{re.escape(key)}\b", self._code))
        known.update(in_code)
        return self._without_row_values([key for key in keys if key in known])

    def _without_row_values(self, names: list[Any]) -> list[Any]:
        columns = self._source_columns()
        if all(name in columns for name in names):
            return names
        tables = self.job.inputs.tables.all()
        is_typed = (table.given_rows is None and (table.was_given_as_frame or "sql" in self._code) for table in tables)
        if self.job.inputs.has_had_other_rows or any(is_typed):
            # These rows may be too many to search, or gone, so a name is safe only if the code itself holds it.
            words = set(re.findall(r"\w+", self._code))
            return [name for name in names if name in columns or name in words or name == "count_star()"]
        rows = (row for rows in self.job.inputs.given_rows() for row in rows if isinstance(row, dict))
        cells = {str(cell) for row in rows for cell in row.values() if isinstance(cell, (str, int, float))}
        # A pivot's labels are cells or tuples with one, and `get_dummies` joins a column's name to one.
        return [
            name
            for name in names
            if name in columns
            or cells.isdisjoint(map(str, name if isinstance(name, tuple) else [name]))
            and not any(str(name).removeprefix(f"{column}_") in cells for column in columns)
        ]


def _table_columns(table: Table) -> list[Any]:
    if table.given_rows is not None:
        return _columns(table.given_rows)
    return table.known_columns()


def _columns(rows: list[Any]) -> list[Any]:
    return list({name: None for row in rows[:_SAMPLED_ROWS] if isinstance(row, dict) for name in row})


def _field_names(value: Any, nesting: int = 3) -> set[Any]:
    """The keys of `value` and of the objects in it, taking each list's first item as typical."""
    if isinstance(value, list):
        return _field_names(value[0], nesting) if value else set()
    if not isinstance(value, dict) or not nesting:
        return set()
    return set(value).union(*(_field_names(item, nesting - 1) for item in islice(value.values(), _MAX_LISTED)))


def _columns_of_files(job: FailedJob) -> set[str]:
    """The header of each staged CSV file, and the keys in the first record of each JSON one."""
    names: set[str] = set()
    for name in job.inputs.staged[:_MAX_LISTED]:
        try:
            with open(f"{job.inputs.workspace}/{name}", errors="replace") as file:
                start = file.read(1 << 14)
        except OSError:
            continue
        if start.lstrip().startswith(("[", "{")):
            names.update(re.findall(r'"([^"]+)"\s*:', start.partition("}")[0]))
        else:
            names.update(cell.strip('"') for cell in re.split(r"[,;\t|]", start.partition("\n")[0]))
    return names
