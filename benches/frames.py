"""Large tables for the benchmarks. They have the columns of `works.rows`, and are made without a loop over rows."""

import io
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

# DuckDB's own size, and about what the client writes.
ROW_GROUP = 122_880


def visits(count: int) -> Any:
    """An Arrow table. Its dates are timestamps, which is how a DataFrame holds them."""
    chance, index = np.random.default_rng(count), np.arange(count)
    return pa.table(
        {
            "rid": pc.binary_join_element_wise("r", pa.array(index).cast(pa.string()), ""),
            "day": (np.datetime64("2024-01-01") + index % 366).astype("datetime64[ns]"),
            "site": pa.array([f"clinic-{number}" for number in range(8)]).take(chance.integers(8, size=count)),
            "value": chance.normal(120, 15, count).round(2),
            "unit": pa.repeat("mmHg", count),
        }
    )


def means_by_site(table: Any) -> dict[str, float]:
    means = table.group_by("site").aggregate([("value", "mean")])
    return {row["site"]: row["value_mean"] for row in means.to_pylist()}


def as_parquet(table: Any) -> bytes:
    file = io.BytesIO()
    pq.write_table(table, file, row_group_size=ROW_GROUP)
    return file.getvalue()


def write_noise(path: Path, size: int) -> tuple[int, int]:
    """Writes a Parquet file of at least `size` bytes that do not compress. Returns its row count and the sum of `n`."""
    chance, count = np.random.default_rng(size), 0
    schema = pa.schema({"n": pa.int64(), **dict.fromkeys("abcd", pa.float64())})
    with path.open("wb") as file, pq.ParquetWriter(file, schema, use_dictionary=False) as writer:
        while file.tell() < size:
            writer.write_table(
                pa.table([np.arange(count, count + ROW_GROUP), *chance.random((4, ROW_GROUP))], schema=schema)
            )
            count += ROW_GROUP
    return count, count * (count - 1) // 2
