"""Recognises a file of rows by its path, and words the parameters for reading it."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

from .errors import EncodingError

PARQUET = "application/vnd.apache.parquet"
JSON_LINES = "application/x-ndjson"
_ARROW_FILE = "application/vnd.apache.arrow.file"
_ARROW_STREAM = "application/vnd.apache.arrow.stream"
_MEDIA_TYPES = {
    ".csv": "text/csv",
    ".tsv": "text/tab-separated-values",
    ".jsonl": JSON_LINES,
    ".ndjson": JSON_LINES,
    ".xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    ".parquet": PARQUET,
    ".arrow": _ARROW_FILE,
    ".arrows": _ARROW_FILE,
    ".feather": _ARROW_FILE,
}
_ARROW_FILE_MAGIC = b"ARROW1"
# What the client itself sets. An option of one of these names could post the rows as another query's.
_NOT_OPTIONS = ("tool_call_id", "turn_id", "tool", "status", "table_name")


def path_in(rows: Any) -> Path | None:
    """Text counts as a path only if it ends as one does, so that no other text makes the client open a file."""
    if isinstance(rows, str):
        return Path(rows) if Path(rows).suffix.lower() in _MEDIA_TYPES else None
    return Path(rows) if isinstance(rows, os.PathLike) else None


def media_type(path: Path, file: IO[bytes]) -> str:
    found = _MEDIA_TYPES.get(path.suffix.lower())
    if found is None:
        raise EncodingError(f"the format of {path.name} is unknown; its name must end in {', '.join(_MEDIA_TYPES)}")
    # Arrow's two formats go by the same suffixes.
    return _ARROW_STREAM if found == _ARROW_FILE and file.read(len(_ARROW_FILE_MAGIC)) != _ARROW_FILE_MAGIC else found


def read_parameters(options: Mapping[str, Any]) -> dict[str, str]:
    if reserved := [name for name in options if name in _NOT_OPTIONS]:
        raise EncodingError(f"`{reserved[0]}` is not an option for reading a file")
    return {name: _parameter(name, value) for name, value in options.items() if value is not None}


def _parameter(name: str, value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, list | tuple):
        return json.dumps(list(map(str, value))) if name == "null_values" else ",".join(map(str, value))
    return json.dumps(value)
