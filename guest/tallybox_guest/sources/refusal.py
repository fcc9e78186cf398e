"""The error for rows that cannot be given in the form that the code asked for."""

from __future__ import annotations

import sys

# The memory that a job must have for each cell of `data`, and of a DataFrame. The host warns by the same figures.
MEMORY_PER_DICT_CELL = 400
MEMORY_PER_FRAME_CELL = 64


class TableError(Exception):
    """The message is hashed and says what is wrong. `hint` says what the model should write instead."""

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.hint = hint


def require(purpose: str, *modules: str) -> None:
    """Import `modules`, which `purpose` cannot do without."""
    for module in modules:
        if module in sys.modules:
            continue
        try:
            __import__(module)
        except ModuleNotFoundError as error:
            package = module.partition(".")[0]
            if error.name != package:
                raise
            message = f"No module named {package!r}, which {purpose} needs"
            raise ModuleNotFoundError(message, name=package) from None


def too_many(name: str, form: str, cells: int, most_cells: int) -> TableError:
    """`name` is the table's name in SQL, if it has one."""
    query = f'tallybox.sql("SELECT count(*) FROM {name or "<its table name>"}")'
    return TableError(
        f"the table has {cells:,} cells, too many for {form}, which holds {most_cells:,}; use {query} and the like",
        f"Aggregate or filter in SQL, which does not load the rows and returns a DataFrame: `import tallybox`, then "
        f"`{query}`.",
    )
