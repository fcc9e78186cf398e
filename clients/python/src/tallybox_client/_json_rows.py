"""Writes rows as a JSON array or as JSON Lines, and finds the types that the JSON does not show."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import IO

from ._batches import Records, Row
from ._encoding import encode, key_name
from ._models import ColumnType
from ._profile import ColumnProfile
from ._spool import require_within

_ROWS_AT_ONCE = 500


def write_json_rows(
    rows: Iterator[Row], file: IO[bytes], max_bytes: int | None, *, as_lines: bool = False
) -> dict[str, ColumnType]:
    """Returns the types to declare. Raises `Overflow` as soon as the file is longer than `max_bytes`."""
    profiles: dict[str, ColumnProfile] = defaultdict(ColumnProfile)
    separator = b""
    file.write(b"" if as_lines else b"[")
    while some := list(itertools.islice(rows, _ROWS_AT_ONCE)):
        file.write(b"".join(encode(row) + b"\n" for row in some) if as_lines else separator + encode(some)[1:-1])
        separator = b","
        require_within(file, max_bytes)
        for name, values in Records(some).columns().items():
            profiles[key_name(name)].add(values)
    file.write(b"" if as_lines else b"]")
    return {name: hidden for name, profile in profiles.items() if (hidden := profile.type_that_json_hides)}
