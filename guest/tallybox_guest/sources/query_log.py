"""Remembers a job's queries, so that `cite` can tell the rows that one selected from the values that it computed."""

from __future__ import annotations

import json
import re

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from .table import Table

# The share of the job's memory that the results of its latest queries may keep.
_MEMORY_SHARE = 1 / 32
_MOST_QUERIES = 1000
_NEW_NAME = re.compile(r'\b(?:table|view|macro|function|rename\s+to)\s+(?:if\s+not\s+exists\s+)?(?:\w+\.)*"?(\w+)')


class Query:
    """`rows` is the result as an Arrow table, unless that was too large to keep."""

    def __init__(self, text: str, rows: Any, tables: list[Table], *, is_traceable: bool) -> None:
        self.text = text
        self.column_names: list[str] = rows.column_names
        self.rows = rows
        self.size: int = rows.nbytes
        self.tables = tables
        self.is_traceable = is_traceable


class QueryLog:
    def __init__(self, connection: Any) -> None:
        self.queries: list[Query] = []
        self.tables_read: list[Table] = []
        # The tables, views and macros that the code has created.
        self.own_names: set[str] = set()
        self._connection = connection
        # A view, table or macro of the job's own can put anything under a column's name.
        self._has_own_objects = False

    def note(self, statement: Any) -> None:
        if statement.type.name == "CREATE" and not statement.query.strip().upper().startswith("CREATE TYPE"):
            self._has_own_objects = True
        if statement.type.name in ("CREATE", "ALTER"):
            self.own_names.update(_NEW_NAME.findall(statement.query.lower()))

    def keep_only(self, tables: list[Table]) -> None:
        """Forget the queries that read any other table."""
        self.tables_read = [table for table in self.tables_read if table in tables]
        self.queries = [query for query in self.queries if all(table in tables for table in query.tables)]

    def add(self, statement: Any, rows: Any, views: dict[str, Table], memory_bytes: int) -> None:
        text = statement.query
        self.tables_read = list(views.values())
        words = set(re.findall(r"\w+", text.lower()))
        is_traceable = statement.type.name == "SELECT" and not self._has_own_objects
        tables = [table for name, table in views.items() if name in words or not is_traceable]
        self.queries.append(Query(text, rows, tables, is_traceable=is_traceable))
        if len(self.queries) > _MOST_QUERIES:
            del self.queries[0]
        room = memory_bytes * _MEMORY_SHARE
        for query in reversed(self.queries):
            if query.rows is not None and query.size <= room:
                room -= query.size
            else:
                query.rows = None

    def computed_columns(self, query: Query) -> set[str]:
        """The result's columns, in lower case, that may hold anything but a table's cells under their own name."""
        every = {name.lower() for name in query.column_names}
        if not query.is_traceable:
            return every
        tree = json.loads(self._connection.execute("SELECT json_serialize_sql(?)", [query.text]).fetchall()[0][0])
        nodes = list(_nodes(tree))
        if tree["error"] or any(map(_renames_by_position, nodes)):
            return every
        return every.intersection(name.lower() for node in nodes for name in _new_names(node))


def _nodes(tree: Any) -> Iterator[dict[str, Any]]:
    pending = [tree]
    while pending:
        node = pending.pop()
        if isinstance(node, dict):
            yield node
            pending += node.values()
        elif isinstance(node, list):
            pending += node


def _new_names(node: dict[str, Any]) -> Iterator[str]:
    """The names that one node of a syntax tree gives to what did not have them."""
    for item in node.get("select_list", ()):
        own_name = item["column_names"][-1] if item["class"] == "COLUMN_REF" else ""
        if item["alias"] and item["alias"].lower() != own_name.lower():
            yield item["alias"]
    yield from (entry["key"] for entry in node.get("replace_list", ()))
    yield from (entry["value"] for entry in node.get("rename_list", ()))
    yield from (*node.get("column_name_alias", ()), *node.get("aliases", ()))


def _renames_by_position(node: dict[str, Any]) -> bool:
    """Whether a column can get a name that the query does not spell out beside the expression that fills it."""
    if node.get("type") in ("PIVOT", "RECURSIVE_CTE_NODE", "TABLE_FUNCTION", "SHOW_REF"):
        return True
    if node.get("type") == "SET_OPERATION_NODE":
        return not _selects_alike(node)
    # `max(COLUMNS(*))` keeps the columns' names, and `unnest` of a struct takes those of its fields.
    items = (item for item in node.get("select_list", ()) if item["class"] != "STAR" or item["alias"])
    inner = (part for item in items for part in _nodes(item))
    return any(part.get("columns") is True or part.get("function_name") == "unnest" for part in inner)


def _selects_alike(operation: dict[str, Any]) -> bool:
    """Whether every side of a UNION or the like selects the same columns, or `*`."""
    sides = [node["select_list"] for node in _nodes(operation) if "select_list" in node]
    shapes = {tuple((item["class"], *item.get("column_names", ())[-1:]) for item in side) for side in sides}
    return len(shapes) == 1
