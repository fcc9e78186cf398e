"""Makes the request that posts a query's rows, as JSON or as a file.

Rows are written out whole before any are sent. So a source that fails midway sends nothing, and a retry sends the same
bytes without reading the source again.
"""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO
from urllib.parse import quote

from ._encoding import encode, encode_with, replace_lone_surrogates
from ._files import JSON_LINES, media_type, read_parameters
from ._json_rows import write_json_rows
from ._models import Json, QueryResult
from ._queries import Query
from ._requests import Request, file_headers, without_none
from ._sources import Source
from ._spool import new_spool

JSON = "application/json"
# Proxies commonly refuse a request line of 8 KiB.
_MAX_PARAMETER_CHARS = 6000


@dataclass(frozen=True)
class RowsPost:
    """Its requests stay valid until `files` is closed."""

    path: str
    query: Query
    result: QueryResult
    files: ExitStack
    # Whether `path` takes rows only as a file, so that JSON has to be JSON Lines.
    needs_file: bool = False

    def of_path(self, path: Path) -> Request:
        file = self.files.enter_context(path.open("rb"))
        parameters = read_parameters(self.result.options or {}) | _types_parameter(self.result.types or {})
        return self.of_file(file, media_type(path, file), **parameters)

    def of_file(self, file: IO[bytes], media_type: str, /, **parameters: str) -> Request:
        notes = {name: encode(value).decode() for name, value in self._notes.items()}
        return self._request(file, media_type, parameters | notes | self._fields)

    def of_json(self, source: Source, max_bytes: int | None = None) -> Request:
        file = new_spool(self.files)
        if self.needs_file:
            found = write_json_rows(source.rows(), file, max_bytes, as_lines=True)
        else:
            file.write(encode_with(self._fields | self._notes, "data"))
            found = write_json_rows(source.rows(), file, max_bytes)
            file.write(b"}")
        if source.is_list:
            # Text such as "2024-01-02" is how SQLite and JSON APIs give a date, so the service may read it as one.
            found = {name: type for name, type in found.items() if type != "text"}
        types = {**_within_a_url(found), **(self.result.types or {})}
        if self.needs_file:
            return self.of_file(file, JSON_LINES, **_types_parameter(types))
        return self._request(file, JSON, {**self.query.ids, **_types_parameter(types)})

    @property
    def has_long_notes(self) -> bool:
        """Beside a file they have to go in the URL."""
        return len(quote(encode(self._notes), safe="")) > _MAX_PARAMETER_CHARS

    def _request(self, file: IO[bytes], media_type: str, parameters: Mapping[str, str | None]) -> Request:
        return Request("POST", self.path, file, parameters, file_headers(file, media_type))

    @property
    def _fields(self) -> Json:
        status = "partial" if self.result.partial else "ok"
        fields = {"tool": self.query.tool, "status": status, "table_name": self.result.table_name}
        return without_none(self.query.ids | fields)

    @property
    def _notes(self) -> Json:
        result = self.result
        return without_none({"meta": result.meta, "assumptions": result.assumptions, "source": result.source})


def _types_parameter(types: Mapping[str, str]) -> dict[str, str]:
    return {"types": encode(types).decode()} if types else {}


def _within_a_url(found: Mapping[str, str]) -> dict[str, str]:
    """As many of the found types as can be declared without the risk that the post is refused."""
    kept, length = {}, 0
    for name, type in found.items():
        length += len(quote(encode({name: type}), safe=""))
        if length <= _MAX_PARAMETER_CHARS and name and name == replace_lone_surrogates(name):
            kept[name] = type
    return kept
