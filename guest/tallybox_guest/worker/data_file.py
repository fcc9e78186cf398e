"""Writes `data.json`, which holds `data` and `results`. JSON rows are spliced in, never encoded again."""

from __future__ import annotations

import json
import os
import re

from ..sources.refusal import TableError
from .staging import StagedFile

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..shared.messages import Fingerprint
    from ..sources.catalog import Catalog
    from ..sources.table import Table

NAME = "data.json"
# With any of these, code may come upon the file without naming it.
_MAY_FIND_IT = (
    r"""\.json\b(?!\()|['"]json['"]|listdir|scandir|glob|walk|iterdir|subprocess|system|popen|spawn|shutil|tarfile"""
)


def is_cheap(tables: Catalog) -> bool:
    return all(table.is_small_json for table in _tables_in_it(tables))


def is_needed(tables: Catalog, code: str) -> bool:
    if NAME in code:
        return True
    return all(table.is_ordinary_json for table in _tables_in_it(tables)) and bool(re.search(_MAY_FIND_IT, code))


def write(workspace: str, tables: Catalog) -> Fingerprint:
    """Raises TableError, and writes nothing, if some of the rows cannot be given."""
    texts = {table.folder: _text(table) for table in _tables_in_it(tables)}
    file = StagedFile(workspace, NAME)
    file.write(b'{"data": ')
    file.write(texts[tables.chosen.folder] if tables.chosen else b"null")
    separator = b', "results": ['
    for position, table in enumerate(tables.of_turn()):
        fields = table.envelope.strip()[1:-1].strip()
        file.write(separator + (b", {" if position else b"{") + fields + (b', "data": ' if fields else b'"data": '))
        file.write(texts[table.folder])
        separator = b"}"
    file.write(separator + b"]}")
    return file.close()


def write_anew(workspace: str, tables: Catalog) -> dict[str, Fingerprint]:
    """For a notebook, where another request may be reading the file that it wrote. Without rows there is no file."""
    if not _tables_in_it(tables):
        return {}
    if os.path.isdir(path := f"{workspace}/{NAME}"):
        raise TableError("a folder has that name")
    if os.path.lexists(path):
        os.unlink(path)
    return {NAME: write(workspace, tables)}


def _tables_in_it(tables: Catalog) -> list[Table]:
    return [table for table in tables.all() if not table.is_earlier]


def _text(table: Table) -> bytes:
    if table.text is not None:
        return table.text
    return json.dumps(table.new_rows(), ensure_ascii=False, separators=(",", ":")).encode()
