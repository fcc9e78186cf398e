"""Makes pandas and numpy print whole tables and arrays, since a model can read only what is printed."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


# Enough for a row for each day of a year. pandas shortens anything longer to its first and last five rows.
_PRINTED_ROWS = 400
_PRINTED_ARRAY_ITEMS = 2000


def print_frames_whole(pandas: Any) -> None:
    pandas.set_option("display.max_columns", None)
    pandas.set_option("display.max_colwidth", None)
    pandas.set_option("display.expand_frame_repr", False)
    for option in ("max_rows", "max_seq_items", "max_info_columns"):
        pandas.set_option(f"display.{option}", _PRINTED_ROWS)
    shortened = pandas.Categorical.__repr__

    def all_values(self: Any) -> str:
        """No option governs a Categorical, such as a column's `unique()`, which prints ten values at most."""
        text: str = shortened(self)
        if not 10 < len(self) <= _PRINTED_ROWS:
            return text
        tens = (shortened(self[at : at + 10]).partition("\n")[0][1:-1] for at in range(0, len(self), 10))
        return "\n".join([f"[{', '.join(tens)}]", text.partition("\n")[2]])

    pandas.Categorical.__repr__ = all_values


def print_arrays_whole(numpy: Any) -> None:
    # Since numpy 2.1, `set_printoptions` holds only in the thread or task that happened to import numpy.
    if options := sys.modules.get("numpy._core.printoptions"):
        options.format_options.get()["threshold"] = _PRINTED_ARRAY_ITEMS
    else:
        numpy.set_printoptions(threshold=_PRINTED_ARRAY_ITEMS)
