"""Refuses copies of source rows that may match them only by chance: aggregates, and rows with converted numbers.

An index label that is the matched row's position speaks for a row that was selected. The code's text is read only
for reasons to doubt.
"""

from __future__ import annotations

import re

from .source_rows import is_number, plain

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from .source_rows import Comparison, Source

    Row = Mapping[Any, Any]

HOW_TO_CITE = "Pass rows of `data` themselves, unchanged rows of a frame with its original index, or the rows' own rids"
SEVERAL = f"cannot cite a row without a rid that matches several source rows. {HOW_TO_CITE}"
_AGGREGATE = f"cannot cite what may be an aggregate: cite the rows that it was computed from. {HOW_TO_CITE}"
_CONVERTED = f"cannot cite a row without a rid that may be an aggregate or another row, converted. {HOW_TO_CITE}"

_GROUPS = r"groupby|pivot|resample"
_NUMBERS_GROUPS = r"as_index|reset_index"
_NUMBERS_ROWS = r"drop\s*=\s*True|ignore_index"
_AGGREGATES_RIDS = r"""["']rid["']\s*[,:]\s*["'](first|last|min|max)["']\s*[,)}]"""


class Copy:
    """A cited row, its index label if it has one, and the position of the source row that it matches."""

    __slots__ = ("label", "position", "row")

    def __init__(self, row: Row, label: Any, position: int) -> None:
        self.row = row
        self.label = label
        self.position = position


class Candidates:
    """Source rows that one copy matches. Any is right if they are equal, or if one call cites them all."""

    def __init__(self, positions: list[int], are_equal: bool) -> None:
        self._positions = positions
        self._are_equal = are_equal
        self._free = set(positions)
        self._in_order = iter(positions)

    def take(self, label: Any, *, or_next: bool = False) -> int:
        """With `or_next`, a label that is no position is passed over, as those of a query's result are."""
        if isinstance(label, int) and label in self._free:
            position = label
        elif self._are_equal or or_next:
            position = next((at for at in self._in_order if at in self._free), self._positions[0])
        else:
            raise ValueError(SEVERAL)
        self._free.discard(position)
        return position

    def is_certain(self) -> bool:
        return self._are_equal or not self._free


def may_group(code: str) -> bool:
    return bool(re.search(_GROUPS, code))


def may_renumber(code: str) -> bool:
    """Whether the code may give rows or groups a new index that counts from 0."""
    return bool(re.search(_NUMBERS_ROWS, code) or (may_group(code) and re.search(_NUMBERS_GROUPS, code)))


def check_is_current(source: Source, item: Any, position: int) -> None:
    """For a cell that also reads rows of an earlier query, whose rids may be the same: only the values tell."""
    comparisons = source.comparisons(item) if hasattr(item, "keys") else ()
    has_values = any(name != "rid" for name, _ in comparisons)
    if not has_values or not all(source.agrees(item, comparison, position) for comparison in comparisons):
        raise ValueError(
            "cannot cite what may be a row of an earlier query, which this code also reads. Pass whole, unchanged "
            "rows of the current `data` or `df`"
        )


def check_with_rids(source: Source, copies: list[Copy], code: str) -> None:
    """Refuse aggregates. A copy may have converted values, but `groupby().max()` mixes a rid with other rows'."""
    changed: dict[Any, list[Row]] = {}
    for copy in copies:
        for name, original in source.rows[copy.position].items():
            if _is_changed(copy.row.get(name), original):
                changed.setdefault(name, []).append(copy.row)
    first = copies[0].row
    is_numbered = is_number(plain(first["rid"]))  # Then the rid may itself be a count or a sum.
    is_partial = any(name not in first for name in source.first_columns)
    may_be_grouped = is_partial and (copies[0].label is None or re.search(_GROUPS, code))
    added = [name for name in first if name not in source.columns()] if may_be_grouped else []
    if not (changed or added or (is_numbered and is_partial)):
        return
    if (changed or added) and re.search(_AGGREGATES_RIDS, code):
        raise ValueError(_AGGREGATE)
    from .aggregates import Aggregates

    aggregates = Aggregates(source)
    keys = tuple(
        comparison
        for comparison in source.comparisons(first)
        if comparison[0] != "rid" and comparison[0] not in changed
    )
    cited = [copy.row for copy in copies]
    if is_numbered and keys and aggregates.counts_rows(cited, "rid", keys):
        raise ValueError(_AGGREGATE)
    if added and aggregates.explain_added(cited, [copy.position for copy in copies], added, keys):
        raise ValueError(_AGGREGATE)
    for name, rows in changed.items():
        if aggregates.explain_column(rows, name, keys):
            raise ValueError(_AGGREGATE)
        # The unchanged columns confirm a rid if they match only one source row.
        is_confirmed = all(len(source.matching(row, keys)) == 1 for row in rows)
        if is_numbered and not is_confirmed and all(source.matching(row, ((name, "json"),)) for row in rows):
            raise ValueError(f"cannot cite a row whose rid belongs to a source row with other values. {HOW_TO_CITE}")


def _is_changed(value: Any, original: Any) -> bool:
    """Whether a cell was changed. It was not if it was only tidied, rounded, filled in or given another type."""
    if type(value) is type(original) and type(value) in (str, int, float) and value == original:
        return False
    value = plain(value)
    if isinstance(value, str) and isinstance(original, str):
        return value.strip().casefold() != original.strip().casefold()
    if not is_number(value) or not (is_number(original) or isinstance(original, str)) or value == original:
        return False
    from .aggregates import is_rounded

    try:
        return not is_rounded(value, float(original) if isinstance(original, str) else original)
    except ValueError:
        return True


def check_without_rids(
    source: Source, copies: list[Copy], code: str, index_names: list[Any] | None, *, counts_from_zero: bool
) -> None:
    """Each copy agrees with a source row, but so can a group's total or a converted row.

    An index that `counts_from_zero` may be the original one or a new one.
    """
    rows = [copy.row for copy in copies]
    first = rows[0]
    comparisons = source.comparisons(first)
    is_partial = any(name not in first for name in source.first_columns)
    index = tuple(comparison for comparison in comparisons if comparison[0] in (index_names or ()))
    is_grouped = bool(index) and not source.tells_apart(index)
    if is_partial:
        has_new_columns = any(name not in source.columns() for name in first)
        if index_names is None or is_grouped or (has_new_columns and not source.tells_apart(comparisons)):
            raise ValueError(_AGGREGATE)

    has_new_index = counts_from_zero and re.search(_NUMBERS_ROWS, code)
    unconfirmed = [copy for copy in copies if has_new_index or _original_label(source, copy) != copy.position]
    may_be_groups = bool(
        re.search(_GROUPS, code) and (unconfirmed or (counts_from_zero and re.search(_NUMBERS_GROUPS, code)))
    )
    has_new_floats = any(_became_float(source, first, name) for name, _ in comparisons)
    if may_be_groups or is_partial or is_grouped or index_names is None or has_new_floats:
        from .aggregates import Aggregates

        with_extremes = may_be_groups or (is_partial and bool(unconfirmed))
        if Aggregates(source).explain_rows(rows, comparisons, with_extremes=with_extremes):
            raise ValueError(_AGGREGATE)
    if unconfirmed and _may_be_other_rows(source, copies, unconfirmed, comparisons):
        raise ValueError(_CONVERTED)


def _became_float(source: Source, row: Row, name: Any) -> bool:
    return isinstance(row[name], float) and all(type(own.get(name)) is int for own in source.rows)


def _original_label(source: Source, copy: Copy) -> int | None:
    """The copy's label, if it is a position. `reset_index()` moves it to the column "index"."""
    label = copy.row["index"] if "index" in copy.row and "index" not in source.columns() else copy.label
    return label if type(label) is int and 0 <= label < len(source.rows) else None


def _may_be_other_rows(
    source: Source, copies: list[Copy], unconfirmed: list[Copy], comparisons: tuple[Comparison, ...]
) -> bool:
    """Whether a conversion could have made an unconfirmed copy out of a row that is not being cited.

    That is the row at its label if they differ only in convertible cells, and any row that differs in just one number.
    """
    rows = list(zip(*(_cells(source, *comparison) for comparison in comparisons), strict=True))
    others = set(rows).difference(rows[copy.position] for copy in copies)
    for copy in unconfirmed:
        label = _original_label(source, copy)
        if label is not None and rows[label] in others and all(map(_may_become, rows[label], rows[copy.position])):
            return True
    # Rows that differ in one cell share one of their halves, which rules most rows out at once.
    matched = {rows[copy.position] for copy in unconfirmed}
    half = len(comparisons) // 2
    halves = {part for row in matched for part in (row[:half], row[half:])}
    near = [row for row in others if row[:half] in halves or row[half:] in halves]
    for at in range(len(comparisons)):
        rests = {row[:at] + row[at + 1 :] for row in near if _is_number_or_null(row[at])}
        if rests and any(row[:at] + row[at + 1 :] in rests for row in matched):
            return True
    return False


def _cells(source: Source, name: Any, form: str) -> list[Any]:
    """A column as it is compared. Text that was read as a time or a decimal is wrapped, so as not to be a number."""
    cells = source.cells(name, form)
    if form == "json":
        return cells
    return [(cell,) if isinstance(row.get(name), str) else cell for row, cell in zip(source.rows, cells, strict=True)]


def _may_become(original: Any, value: Any) -> bool:
    if isinstance(original, str) and isinstance(value, str):
        return not _is_changed(value, original)
    return original == value or value is None or _is_number_or_null(original)


def _is_number_or_null(cell: Any) -> bool:
    return cell is None or hasattr(cell, "__float__")
