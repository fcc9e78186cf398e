"""All the query results that a job was given, by their folders and by their names."""

from __future__ import annotations

from ..shared import frames
from . import json_text, refusal
from .table import Table

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from .content import Content
    from .database import Database

COLUMNAR_FILES = ("rows.parquet", "rows.arrows", "rows.arrow")
# What a notebook's lineage calls the answers of tools. No table can have these names.
ANSWERS, INCOMPLETE_ANSWERS = "<tools>", "<incomplete tools>"
# That of the `standard` profile, until the host says how much the job has.
_DEFAULT_MEMORY_BYTES = 512 << 20
_MAX_LISTED = 50


class Catalog:
    def __init__(self) -> None:
        self.chosen: Table | None = None
        self.memory_bytes = _DEFAULT_MEMORY_BYTES
        self.seed = 0
        self.opened_database: Database | None = None
        # Told the name of each table that the code reads by its name.
        self.on_read: Callable[[str], None] | None = None
        self._by_folder: dict[str, Table] = {}

    def add_part(self, name: str, content: bytes | Content) -> Table:
        """Take `data.json`, or a part of a result below `results/`, `earlier/` or `tools/`."""
        folder, _, file_name = name.rpartition("/")
        if folder and not folder.partition("/")[2].isdecimal():
            raise frames.ProtocolError(f"the input {name!r} is unknown")
        table = self._by_folder.setdefault(folder, Table(folder))
        table.memory_bytes = self.memory_bytes
        if not isinstance(content, bytes):
            table.file_name, table.content = file_name, content
        elif file_name in ("rows.json", "data.json"):
            table.file_name, table.text = file_name, content
        elif file_name == "result.json":
            table.envelope = content
        elif file_name == "types.json":
            table.types = json_text.parse(content)
        else:
            raise frames.ProtocolError(f"the input {name!r} is unknown")
        return table

    def choose(self, rows_part: str | None) -> None:
        """Say which part holds the rows of `data`. None means the inline rows, if there are any."""
        folder, _, file_name = (rows_part or "data.json").rpartition("/")
        table = self._by_folder.get(folder)
        if table and table.file_name == file_name:
            self.chosen, table.is_chosen = table, True
        elif rows_part is not None:
            raise frames.ProtocolError(f"data.ref names {rows_part!r}, which was not sent")

    def replace(self, tables: list[Table], folders_by_name: dict[str, str]) -> None:
        """From now on a notebook has these tables. SQL keeps whatever the code itself has created."""
        self._by_folder = {table.folder: table for table in tables}
        self.chosen = next((table for table in tables if table.is_chosen), None)
        self.set_memory(self.memory_bytes)
        self.set_names(folders_by_name)
        if self.opened_database:
            self.opened_database.follow_catalog()

    def set_names(self, folders_by_name: dict[str, str]) -> None:
        for name, folder in folders_by_name.items():
            if folder not in self._by_folder:
                raise frames.ProtocolError(f"names.json names {folder!r}, which was not sent")
            self._by_folder[folder].name = name

    def set_memory(self, memory_bytes: int) -> None:
        self.memory_bytes = memory_bytes
        for table in self._by_folder.values():
            table.memory_bytes = memory_bytes

    def check_withheld(self, folders: list[str]) -> None:
        for table in self._by_folder.values():
            if table.is_withheld and table.folder not in folders:
                raise frames.ProtocolError(f"the rows of {table.folder!r} were neither sent nor withheld")

    def of_turn(self) -> list[Table]:
        """In the order of `results`."""
        return self._below("results/")

    def earlier(self) -> list[Table]:
        return self._below("earlier/")

    def queried(self) -> list[Table]:
        """In the order in which the code got them."""
        return [table for table in self._by_folder.values() if table.is_queried]

    def all(self) -> list[Table]:
        """The chosen one first."""
        others = [table for table in (*self.of_turn(), *self.earlier(), *self.queried()) if not table.is_chosen]
        return [self.chosen, *others] if self.chosen else others

    def _below(self, prefix: str) -> list[Table]:
        tables = (table for folder, table in self._by_folder.items() if folder.startswith(prefix))
        return sorted(tables, key=lambda table: int(table.folder.removeprefix(prefix)))

    def names(self) -> list[str]:
        named = [table.name for table in (*self.of_turn(), *self.earlier()) if table.name]
        return ["data", *named] if self.chosen else named

    def find(self, name: str) -> Table | None:
        if name.lower() == "data":
            return self.chosen
        return next((table for table in self.all() if name and table.name.lower() == name.lower()), None)

    def named(self, name: str) -> Table:
        if not isinstance(name, str):
            raise TypeError(f"a table's name is a string, not {type(name).__name__}")
        table = self.find(name)
        if table is None:
            raise self.unknown_table(name)
        return table

    def unknown_table(self, name: str) -> refusal.TableError:
        names = self.names()
        listed = ", ".join(names[:_MAX_LISTED]) + (" and more" if len(names) > _MAX_LISTED else "")
        known = f"The job's tables are: {listed}." if names else "The job was given no tables."
        if name == "df" and self.chosen:
            advice = "SQL does not see Python's variables: the rows of `df` are the table `data`."
        elif name.lower() == "data":
            advice = "`data` is only ever a query of this turn, and there is none."
        elif any(not table.name for table in self.of_turn()):
            advice = "Other tables get their names only in code that spells out `tallybox.sql(` or `tallybox.frame(`."
        else:
            advice = "A table of an earlier turn is given only if the call names it in `earlier`."
        return refusal.TableError(f"there is no table {name[:100]!r}. {known}", f"{known} {advice}")

    def database(self) -> Database:
        if self.opened_database is None:
            refusal.require("tallybox.sql", "duckdb", "pyarrow", "pandas")
            from .database import Database

            self.opened_database = Database(self)
        return self.opened_database
