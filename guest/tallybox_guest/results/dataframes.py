"""Recognises pandas objects without importing pandas."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def as_frame(value: Any) -> Any:
    """The DataFrame or Series that `value` is or wraps, else None."""
    kind = type(value)
    if kind.__module__ == "pyarrow.lib" and kind.__name__ in ("Table", "RecordBatch"):
        return value.to_pandas()
    if kind.__module__ == "pandas.io.formats.style":
        return value.data
    pandas = sys.modules.get("pandas")
    return value if pandas is not None and isinstance(value, (pandas.DataFrame, pandas.Series)) else None
