"""One query's rows, with look-ups by rid and by values that also work after the code has converted a column."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping
    from typing import Any

    # A column, and the form in which its cells are compared: "json", "decimal", "day", "clock" or "instant".
    Comparison = tuple[Any, str]

_JSON_TYPES = (str, int, float, list, dict, type(None))


class Source:
    """One query's rows. Positions are those at the time this is made, whatever the code then does to the list."""

    def __init__(self, rows: list[Any]) -> None:
        self.rows = [row if type(row) is dict else {} for row in rows]
        self.originals = list(rows)
        self.rids = [row.get("rid") for row in self.rows]
        self.first_columns = list(self.rows[0]) if rows else []
        self.forget_look_ups()

    def forget_look_ups(self) -> None:
        """Call this when the code may have changed the rows' values."""
        self._columns: list[Any] | None = None
        self._by_rid: dict[Any, list[int]] | None = None
        self._cells: dict[Comparison, list[Any]] = {}
        self._readable: dict[Comparison, bool] = {}
        self._iso: dict[Any, bool] = {}
        self._groups: dict[tuple[Comparison, ...], dict[Any, list[int]]] = {}

    def columns(self) -> list[Any]:
        if self._columns is None:
            self._columns = list({name: None for row in self.rows for name in row})
        return self._columns

    def with_rid(self, rid: Any) -> list[int]:
        if self._by_rid is None:
            self._by_rid = _positions(map(comparable, self.rids))
        return self._by_rid.get(comparable(rid), []) if comparable(rid) is not None else []

    def comparisons(self, row: Mapping[Any, Any]) -> tuple[Comparison, ...]:
        """The columns on which `row` can be compared with these rows."""
        comparisons = ((name, _form(row[name])) for name in self.columns() if name in row)
        return tuple((name, form) for name, form in comparisons if form == "json" or (form and self._reads(name, form)))

    def without_added_zones(self, row: Mapping[Any, Any]) -> Mapping[Any, Any]:
        """`row` without the time zone that the code gave to times that have none here."""
        zoned = [name for name, value in row.items() if _form(value) == "instant" and not self._reads(name, "instant")]
        return {**row, **{name: row[name].replace(tzinfo=None) for name in zoned}} if zoned else row

    def matching(self, row: Mapping[Any, Any], comparisons: tuple[Comparison, ...]) -> list[int]:
        """The positions of the rows that agree with `row` on those columns."""
        keys = []
        for name, form in comparisons:
            if name not in row or (form != "json" and _form(row[name]) != form):
                return []
            keys.append(comparable(row[name]) if form == "json" else self._key(name, form, row[name]))
        return self.groups(comparisons).get(tuple(keys), [])

    def agrees(self, row: Mapping[Any, Any], comparison: Comparison, position: int) -> bool:
        name, form = comparison
        if form == "json":
            return bool(comparable(row[name]) == comparable(self.rows[position].get(name)))
        return bool(self._key(name, form, row[name]) == self.cells(name, form)[position])

    def groups(self, comparisons: tuple[Comparison, ...]) -> dict[Any, list[int]]:
        if comparisons not in self._groups:
            keys = zip(*(self.cells(*comparison) for comparison in comparisons), strict=True)
            self._groups[comparisons] = _positions(keys if comparisons else [()] * len(self.rows))
        return self._groups[comparisons]

    def tells_apart(self, comparisons: tuple[Comparison, ...]) -> bool:
        return len(self.groups(comparisons)) == len(self.rows)

    def cells(self, name: Any, form: str) -> list[Any]:
        if (name, form) not in self._cells:
            cells = [comparable(row.get(name)) for row in self.rows]
            if form != "json":
                read = {cell: _read(cell, form) for cell in set(cells)}
                # The code may also have converted the rows themselves.
                converted = (
                    row[name] if _is_converted(row.get(name), form) else read[cell]
                    for row, cell in zip(self.rows, cells, strict=True)
                )
                cells = [None if value is None else self._key(name, form, value) for value in converted]
            self._cells[name, form] = cells
        return self._cells[name, form]

    def _reads(self, name: Any, form: str) -> bool:
        if (name, form) not in self._readable:
            self._readable[name, form] = any(cell is not None for cell in self.cells(name, form))
        return self._readable[name, form]

    def _key(self, name: Any, form: str, value: Any) -> Any:
        if form == "decimal":
            return value
        key = _date_key(value, form)
        return key if form == "instant" or self._has_iso_dates(name) else _either_order(key)

    def _has_iso_dates(self, name: Any) -> bool:
        if name not in self._iso:
            cells = (row.get(name) for row in self.rows)
            self._iso[name] = all(cell[:4].isdigit() for cell in cells if isinstance(cell, str) and cell[:1].isdigit())
        return self._iso[name]


def plain(value: Any) -> Any:
    """`value` as JSON would have given it, where numpy or pandas only changed its type."""
    if type(value).__module__ == "numpy" and getattr(value, "ndim", None) == 0 and value.dtype.kind not in "mM":
        value = value.item()
    if value is getattr(sys.modules.get("pandas"), "NA", None) or (isinstance(value, float) and value != value):
        return None
    return value


def is_number(value: Any) -> bool:
    return isinstance(value, (int, float)) and not isinstance(value, bool)


def comparable(value: Any) -> Any:
    if type(value) in (str, int):
        return value
    if isinstance(value, list):
        return tuple(map(comparable, value))
    if isinstance(value, dict):
        return frozenset((key, comparable(item)) for key, item in value.items())
    value = plain(value)
    return value if isinstance(value, _JSON_TYPES) else object()


def _form(value: Any) -> str:
    """How `value` compares with a source's cell, or "" if it cannot."""
    if isinstance(plain(value), _JSON_TYPES):
        return "json"
    if "decimal" in sys.modules and isinstance(value, sys.modules["decimal"].Decimal):
        return "decimal" if value.is_finite() else ""
    if not isinstance(value, getattr(sys.modules.get("datetime"), "date", ())) or value != value:
        return ""
    if getattr(value, "tzinfo", None) is not None:
        return "instant"
    # Midnight may be what is left of any time of that day.
    return "clock" if any(getattr(value, unit, 0) for unit in ("hour", "minute", "second", "microsecond")) else "day"


def _is_converted(cell: Any, form: str) -> bool:
    return _form(cell) == form or (form == "day" and _form(cell) == "clock")


def _read(cell: Any, form: str) -> Any:
    """What `cell` becomes when it is converted to that form, or None if that is not certain."""
    if form == "decimal":
        try:
            number = sys.modules["decimal"].Decimal(str(cell))
        except ArithmeticError:
            return None
        return number if number.is_finite() else None
    moment = _parse_date(cell) if isinstance(cell, str) else None
    return moment if moment is not None and (moment.tzinfo is not None) == (form == "instant") else None


def _parse_date(text: str) -> Any:
    from datetime import datetime

    try:
        return datetime.fromisoformat(text.replace("Z", "+00:00"))
    except ValueError:
        pass
    try:
        from dateutil.parser import parse  # type: ignore[import-untyped,unused-ignore]

        # As pandas does, take a missing day or month to be the first.
        return parse(text, default=datetime(1, 1, 1), ignoretz=True)
    except (ImportError, ValueError, OverflowError):
        return None


def _date_key(moment: Any, form: str) -> Any:
    if form == "instant":
        return round(moment.timestamp(), 6)
    clock = (moment.hour, moment.minute, moment.second, moment.microsecond) if form == "clock" else ()
    return (moment.year, moment.month, moment.day, *clock)


def _either_order(key: tuple[int, ...]) -> tuple[int, ...]:
    """The code may have read 01/02 with the day first or the month, so it matches both."""
    return (key[0], *sorted(key[1:3]), *key[3:])


def _positions(keys: Iterable[Any]) -> dict[Any, list[int]]:
    positions: dict[Any, list[int]] = {}
    for position, key in enumerate(keys):
        positions.setdefault(key, []).append(position)
    return positions
