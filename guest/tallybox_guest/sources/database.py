"""`tallybox.sql`: DuckDB in the job's own process and thread, over the tables that the job was given.

A table becomes a view when a query first fails to find it, so a table that no query uses is never read. With one
thread, a fixed memory limit and the job's seed, a query gives the same rows in the same order in every run.
"""

from __future__ import annotations

import _thread
import contextlib
import re

import duckdb
import pandas  # type: ignore[import-untyped,unused-ignore]

from . import arrow_frames, pandas_columns, refusal, sql_views
from .query_log import QueryLog
from .sql_zone import SqlZone

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any, Protocol

    from .table import Table

    class Catalog(Protocol):
        """What this module needs of `catalog.Catalog`, which opens it."""

        memory_bytes: int
        seed: int
        on_read: Callable[[str], None] | None

        def all(self) -> list[Table]: ...
        def names(self) -> list[str]: ...
        def find(self, name: str) -> Table | None: ...
        def unknown_table(self, name: str) -> refusal.TableError: ...


_SETTINGS: dict[str, Any] = {
    "threads": 1,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_community_extensions": False,
    "python_enable_replacements": False,
    # Scratch space is memory too, so neither spilling to it nor caching its files would gain anything.
    "temp_directory": "",
    "enable_external_file_cache": False,
}
# From version 2, DuckDB reads files on threads of its own, which a fork of the job would wait for in vain.
_SETTINGS_FROM_VERSION_2 = {"async_threads": 0}
_MAY_BE_SET = "['TimeZone', 'Calendar', 'default_order', 'default_null_order', 'integer_division']"
# What the interpreter and its libraries take before any rows are read.
_INTERPRETER_BYTES = 128 << 20
_LEAST_MEMORY_BYTES = 32 << 20
_MISSING_TABLE = re.compile(r"Catalog Error: Table with name (.+?) does not exist")
_LISTS_TABLES = re.compile(r"\bshow\s+(all\s+)?tables\b|\binformation_schema\b|\bduckdb_(tables|views|columns)\b", re.I)
# Arrow has no such types, and would get them with digits or a zone missing, or as their internal bytes.
_WIDE_INTEGERS = ("UHUGEINT", "BIGNUM")
_NEEDS_TEXT = re.compile(r"\b(UHUGEINT|BIGNUM|BIT|VARIANT|GEOMETRY|TIME WITH TIME ZONE)\b(?![\"']| [A-Z])")
_SAMPLE_QUERY = "SELECT (n % 3)::VARCHAR, sum(n), avg(n), count(*) FROM range(9) AS t(n) GROUP BY ALL ORDER BY ALL"


def _connect() -> Any:
    is_version_2 = int(duckdb.__version__.partition(".")[0]) >= 2
    connection = duckdb.connect(config=_SETTINGS | (_SETTINGS_FROM_VERSION_2 if is_version_2 else {}))
    connection.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'").fetchall()
    return connection


class Database:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._connection = _connect()
        self._views: dict[str, Table] = {}
        self._seed: int | None = None
        # The tables that the catalog had under each name when it was last followed.
        self._known = {name.lower(): catalog.find(name) for name in catalog.names()}
        self._lock = _thread.RLock()
        self._zone = SqlZone(self._connection)
        self.log = QueryLog(self._connection)

    def rehearse(self) -> Iterator[None]:
        """Pay the costs of a first query, in steps, leaving nothing that a later one could see."""
        with contextlib.suppress(duckdb.CatalogException):
            # For the first missing table, DuckDB loads its own views in search of a similar name.
            self._connection.sql("FROM data")
        yield
        _frame(*self._fetch(self._connection.sql(_SAMPLE_QUERY)))

    def query(self, text: str, warn: Callable[[str], None]) -> Any:
        """The result of the last statement in `text`, as a DataFrame."""
        if not isinstance(text, str):
            raise TypeError(f"sql() takes the query as a string, not {type(text).__name__}")
        with self._lock:
            self._begin()
            statements = self._connection.extract_statements(text)
            if not statements:
                raise ValueError("sql() was given no statement")
            if self._catalog.on_read:
                self._tell_of_reads(text, self._catalog.on_read)
            if _LISTS_TABLES.search(text):
                for name in self._catalog.names():
                    self._add_view(name)
            try:
                for statement in statements:
                    columns, are_integers = self._run(statement, warn)
            except duckdb.OutOfMemoryException:
                # DuckDB's message has sizes that vary, and advises settings that a job cannot change.
                raise MemoryError("the query needs more memory than the job has") from None
            except duckdb.Error as error:
                # The message is hashed, and a descriptor's number varies.
                error.args = (re.sub(r"/(proc/self|dev)/fd/\d+", "rows.parquet", str(error)),)
                raise
            if columns is None:
                return pandas.DataFrame()
            frame = _frame(columns, are_integers)
            self.log.add(statement, columns, self._views, self._catalog.memory_bytes)
            return frame

    def _begin(self) -> None:
        catalog, seed = self._catalog, self._seed
        if seed != catalog.seed:
            self._connection.execute(f"SELECT setseed({catalog.seed % 2**31 / 2**31}::DOUBLE)").fetchall()
            self._seed = catalog.seed
        if seed is not None:
            return
        free_bytes = catalog.memory_bytes - _INTERPRETER_BYTES - sum(table.size for table in catalog.all())
        self._connection.execute(
            f"SET memory_limit = '{max(free_bytes, _LEAST_MEMORY_BYTES)}B';"
            f"SET allowed_configs = {_MAY_BE_SET}; SET lock_configuration = true"
        ).fetchall()

    def follow_catalog(self) -> None:
        """Call this when a notebook's tables have changed: no name may go on meaning rows that it no longer has."""
        with self._lock:
            before, catalog = self._known, self._catalog
            self._known = {name.lower(): catalog.find(name) for name in catalog.names()}
            changed = [name for name in before | self._known if before.get(name) is not self._known.get(name)]
            if changed:
                with contextlib.suppress(duckdb.TransactionException):
                    self._connection.execute("COMMIT")  # A later rollback would bring the old views back.
            for name in changed:
                self._drop(name)
                self._views.pop(name, None)
                self._zone.drop_view(name)
            self.log.keep_only(catalog.all())

    def _drop(self, name: str) -> None:
        """Drop our view, and any table or view of the code's own that would hide the next one."""
        for kind in ("VIEW", "TABLE"):
            for schema in ("temp.main.", "memory.main.", ""):
                with contextlib.suppress(duckdb.CatalogException):  # It is of the other kind.
                    self._connection.execute(f"DROP {kind} IF EXISTS {schema}{sql_views.quoted(name)}")

    def _tell_of_reads(self, text: str, on_read: Callable[[str], None]) -> None:
        words = set(re.findall(r"\w+", text.lower()))
        for name in sorted(words & (self._known.keys() | self.log.own_names)):
            on_read(name)

    def _run(self, statement: Any, warn: Callable[[str], None]) -> tuple[Any, list[bool]]:
        """An Arrow table, if the statement returns rows, and which of its columns are integers spelled as text."""
        if statement.type.name in ("LOAD", "EXTENSION", "UPDATE_EXTENSIONS"):
            hint = "Remove that statement. The functions for JSON, Parquet and time zones are built in."
            raise refusal.TableError("a job cannot install or load DuckDB's extensions", hint)
        self.log.note(statement)
        while True:
            self._zone.choose_for(statement, warn)
            try:
                relation = self._connection.sql(statement)
                return (None, []) if relation is None else self._fetch(relation)
            except duckdb.CatalogException as error:
                missing = _MISSING_TABLE.match(str(error))
                if missing is None or missing[1].lower() in self._views:
                    raise
            self._add_view(missing[1])

    def _add_view(self, name: str) -> None:
        table = self._catalog.find(name)
        if table is None:
            raise self._catalog.unknown_table(name)
        if name.lower() not in self._views:
            self._zone.add_view(name.lower(), sql_views.create(self._connection, table, name.lower()))
            self._views[name.lower()] = table

    def _fetch(self, relation: Any) -> tuple[Any, list[bool]]:
        types = [str(kind) for kind in relation.types]
        most_cells = self._catalog.memory_bytes // refusal.MEMORY_PER_FRAME_CELL
        most_rows = most_cells // len(types)
        relation = relation.limit(most_rows + 1)
        if any(map(_NEEDS_TEXT.search, types)):
            relation = relation.project(
                ", ".join(
                    f"#{number}{'::VARCHAR' if _NEEDS_TEXT.search(kind) else ''} AS {sql_views.quoted(name)}"
                    for number, (name, kind) in enumerate(zip(relation.columns, types, strict=True), 1)
                )
            )
        columns = relation.to_arrow_table()
        if columns.num_rows > most_rows:
            raise refusal.TableError(
                f"the query returns more than {most_rows:,} rows of {len(types)} columns, too many for a DataFrame",
                "Aggregate or filter in the query itself, select fewer columns, or add a LIMIT.",
            )
        return columns, [kind in _WIDE_INTEGERS for kind in types]


def _frame(columns: Any, are_integers: list[bool]) -> Any:
    arrays = {
        name: pandas_columns.integers([text and int(text) for text in column.to_pylist()])
        if is_integer
        else arrow_frames.for_pandas(column, exact_decimals=True)
        for name, column, is_integer in zip(columns.column_names, columns.columns, are_integers, strict=True)
    }
    return pandas.DataFrame(arrays, index=pandas.RangeIndex(columns.num_rows))
