"""Writes batches to a temporary Parquet file. Of a cursor or a reader, about one row group is in memory at a time.

A file has one schema, but a later batch can widen a type: a column was null so far, or a decimal needs more places. So
each schema starts a file of its own, and if there are several, they are joined in the last schema at the end.
"""

import itertools
import math
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from ._arrow_tables import TableMaker
from ._batches import Batch
from ._spool import new_spool, require_within

_GROUP_ROWS = 120_000
_GROUP_BYTES = 32 << 20


def write_parquet(batches: Iterable[Batch], maker: TableMaker, files: ExitStack) -> IO[bytes]:
    """There must be a batch. The file is closed with `files`."""
    with ExitStack() as opened:
        runs = itertools.groupby(map(maker.table, batches), lambda table: table.schema)
        parts = [(schema, _write(tables, schema, opened)) for schema, tables in runs]
        maker.require_declared_columns()
        if len(parts) > 1:
            return _write((maker.widened(table) for part in parts for table in _read(*part)), maker.schema, files)
        files.push(opened.pop_all())
        return parts[0][1]


def _write(tables: Iterable[Any], schema: Any, files: ExitStack) -> IO[bytes]:
    file = new_spool(files)
    with pq.ParquetWriter(file, schema) as writer:
        for group in _row_groups(tables):
            # A frame comes as one table, and a reader's memory grows with the size of a row group.
            pieces = max(1, group.num_rows // _GROUP_ROWS, group.nbytes // _GROUP_BYTES)
            writer.write_table(group, row_group_size=math.ceil(group.num_rows / pieces))
            require_within(file)
    return file


def _row_groups(tables: Iterable[Any]) -> Iterator[Any]:
    waiting, rows, size = [], 0, 0
    for table in tables:
        waiting.append(table)
        rows, size = rows + table.num_rows, size + table.nbytes
        if rows >= _GROUP_ROWS or size >= _GROUP_BYTES:
            yield pa.concat_tables(waiting)
            waiting, rows, size = [], 0, 0
    if waiting:
        yield pa.concat_tables(waiting)


def _read(schema: Any, file: IO[bytes]) -> Iterator[Any]:
    parquet = pq.ParquetFile(file)
    for group in range(parquet.num_row_groups):
        # Parquet gives some types back as others, such as seconds as milliseconds.
        yield parquet.read_row_group(group, use_threads=False).cast(schema)
