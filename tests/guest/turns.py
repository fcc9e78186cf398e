"""Builds the parts that hold a job's query results, in every format."""

import json

import pyarrow as pa
import pyarrow.parquet as pq

COLUMNAR = ["parquet", "arrows", "arrow"]
FORMATS = ["json", *COLUMNAR]


def encoded(rows, form, **options):
    """`rows` is a list of dicts, an Arrow table, or the file's bytes."""
    if isinstance(rows, bytes):
        return rows
    if form == "json":
        return json.dumps(rows.to_pylist() if isinstance(rows, pa.Table) else rows, default=str).encode()
    table, sink = rows if isinstance(rows, pa.Table) else pa.Table.from_pylist(rows), pa.BufferOutputStream()
    if form == "parquet":
        pq.write_table(table, sink, **options)
    else:
        new = pa.ipc.new_stream if form == "arrows" else pa.ipc.new_file
        with new(sink, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
            writer.write_table(table, max_chunksize=50_000)
    return sink.getvalue().to_pybytes()


def turn(*results, form="json", types=None, earlier=None):
    """The results are the tables t1, t2… of the calls q1, q2…, and the last is `data`. `earlier` is by table name."""
    tables = [(f"t{n}", f"results/{n}", f"q{n}", rows) for n, rows in enumerate(results, 1)]
    tables += [(name, f"earlier/{n}", f"e{n}", rows) for n, (name, rows) in enumerate((earlier or {}).items(), 1)]
    parts = {"names.json": json.dumps({name: folder for name, folder, _, _ in tables}).encode()}
    for _, folder, call, rows in tables:
        parts[f"{folder}/rows.{form}"] = encoded(rows, form)
        parts[f"{folder}/result.json"] = json.dumps({"tool_call_id": call, "meta": {}}).encode()
        if types:
            parts[f"{folder}/types.json"] = json.dumps(types).encode()
    if results:
        parts["data.ref"] = f"results/{len(results)}/rows.{form}".encode()
    return parts


def numbered(count, *, rids=False):
    """A table whose row n has the id n."""
    columns = {
        "id": range(count),
        "ward": [f"w{n % 7}" for n in range(count)],
        "kg": [n % 1000 / 4 for n in range(count)],
    }
    return pa.table({"rid": [f"r{n}" for n in range(count)], **columns} if rids else columns)
