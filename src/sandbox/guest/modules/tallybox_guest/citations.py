"""Finds the source rows that a job cites, and refuses anything that is not among them.

A row is recognised as the very object, else by its `rid`, else by its values. Positions are those at the time this
class is made, which the runner arranges to be before the code runs.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping

from . import values

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .inputs import Inputs

    # The number of a source and a position in it.
    Place = tuple[int, int]


class _Source:
    def __init__(self, call_id: str | None, rows: list[Any]) -> None:
        self.call_id = call_id
        self.rows = list(rows)
        self.rids = [row.get("rid") if type(row) is dict else None for row in rows]
        self.columns = list(rows[0]) if rows and type(rows[0]) is dict else []
        self._by_rid: dict[Any, list[int]] | None = None
        self._by_values: dict[tuple[Any, ...], dict[Any, list[int]]] = {}

    def with_rid(self, rid: Any) -> list[int]:
        if self._by_rid is None:
            self._by_rid = _positions(map(_comparable, self.rids))
        return self._by_rid.get(_comparable(rid), []) if _comparable(rid) is not None else []

    def matching(self, row: Mapping[Any, Any]) -> tuple[list[int], bool]:
        """The rows that agree with `row` on the columns they share, and whether those are all the columns."""
        # A column that the code converted, say to dates, no longer compares with its source.
        shared = tuple(name for name in self.columns if name in row and _is_json(row[name]))
        if not shared:
            return [], False
        if shared not in self._by_values:
            self._by_values[shared] = _positions(
                _comparable([own.get(name) for name in shared]) if type(own) is dict else None for own in self.rows
            )
        found = self._by_values[shared].get(_comparable([row[name] for name in shared]), [])
        return found, len(shared) == len(self.columns)


class Citations:
    def __init__(self, inputs: Inputs) -> None:
        results = sorted(inputs.results, key=lambda result: result["data"] is not inputs.data)
        self._sources = [_Source(result.get("tool_call_id"), result["data"]) for result in results]
        if inputs.has_data and not (results and results[0]["data"] is inputs.data):
            self._sources.insert(0, _Source(None, inputs.data))
        self._by_identity: dict[int, Place] | None = None
        self.cited: dict[Place, None] = {}

    def add(self, rows_or_rids: Any) -> None:
        places: dict[Place, None] = {}
        for item, label in _items(rows_or_rids):
            places.update(dict.fromkeys(self._find(item, label, places)))
        self.cited.update(places)

    def to_json(self) -> bytes:
        cited = ((self._sources[number], position) for number, position in self.cited)
        return values.to_json(
            [{"tool_call_id": source.call_id, "rid": source.rids[at], "position": at} for source, at in cited]
        )

    def _find(self, item: Any, label: Any, taken: dict[Place, None]) -> list[Place]:
        if isinstance(item, (Mapping, list)):
            if self._by_identity is None:
                self._by_identity = {
                    id(row): (number, position)
                    for number, source in enumerate(self._sources)
                    for position, row in enumerate(source.rows)
                }
            if id(item) in self._by_identity:
                return [self._by_identity[id(item)]]
        if not isinstance(item, Mapping):
            return self._with_rid(item, {})
        if _comparable(item.get("rid")) is not None:
            return self._with_rid(item["rid"], item)
        return [self._with_values(item, label, taken)]

    def _with_rid(self, rid: Any, row: Mapping[Any, Any]) -> list[Place]:
        places = [(number, at) for number, source in enumerate(self._sources) for at in source.with_rid(rid)]
        if not places:
            raise ValueError(f"cannot cite rid {_plain(rid)!r:.80}: no row of the sources has it")
        if len(places) > 1:  # Results may number their rows alike; the row's other values tell them apart.
            places = [place for place in places if place[1] in self._sources[place[0]].matching(row)[0]] or places
        return [place for place in places if place[0] == places[0][0]]

    def _with_values(self, row: Mapping[Any, Any], label: Any, taken: dict[Place, None]) -> Place:
        by_overlap = sorted(enumerate(self._sources), key=lambda entry: -sum(name in row for name in entry[1].columns))
        for number, source in by_overlap:
            found, whole = source.matching(row)
            if len(found) == 1:
                return number, found[0]
            if isinstance(label, int) and label in found:  # A DataFrame's index still holds the row's position.
                return number, label
            if found and whole:  # Twins: each copy stands for the next.
                return next(((number, at) for at in found if (number, at) not in taken), (number, found[0]))
            if found:
                raise ValueError("cannot cite a row without a rid that matches several source rows: keep all columns")
        raise ValueError("cannot cite a row that has no rid and matches no source row: pass the original rows")


def _items(cited: Any) -> Iterable[tuple[Any, Any]]:
    """Each row or rid in `cited`, with its DataFrame index label if it has one."""
    frame = values.as_frame(cited)
    if frame is not None and frame.ndim == 1 and "rid" in frame.index:  # One row of a DataFrame.
        return [(frame.to_dict(), frame.name)]
    if frame is not None and "rid" in frame.index.names:
        return [(rid, None) for rid in frame.index.get_level_values("rid")]
    if frame is not None and frame.ndim == 2:
        return zip(frame.to_dict("records"), frame.index.tolist(), strict=True)
    if frame is not None and frame.name != "rid" and frame.index.inferred_type == "string":
        return [(frame.to_dict(), _plain(frame.name))]
    if isinstance(cited, (str, Mapping)) or hasattr(cited, "_asdict") or not isinstance(cited, Iterable):
        cited = [cited]
    return [
        (item._asdict(), getattr(item, "Index", None)) if hasattr(item, "_asdict") else _unwrapped(item)
        for item in cited
    ]


def _unwrapped(item: Any) -> tuple[Any, Any]:
    series = values.as_frame(item)
    return (item, None) if series is None else (series.to_dict(), _plain(getattr(series, "name", None)))


def _plain(value: Any) -> Any:
    """`value` as JSON would have given it, where numpy or pandas only changed its type."""
    if type(value).__module__ == "numpy" and value.ndim == 0:
        value = value.item()
    if value is getattr(sys.modules.get("pandas"), "NA", None) or (isinstance(value, float) and value != value):
        return None
    return value


def _is_json(value: Any) -> bool:
    return isinstance(_plain(value), (str, int, float, list, dict, type(None)))


def _comparable(value: Any) -> Any:
    if type(value) in (str, int):
        return value
    if isinstance(value, list):
        return tuple(map(_comparable, value))
    if isinstance(value, dict):
        return frozenset((key, _comparable(item)) for key, item in value.items())
    return _plain(value) if _is_json(value) else object()


def _positions(keys: Iterable[Any]) -> dict[Any, list[int]]:
    positions: dict[Any, list[int]] = {}
    for position, key in enumerate(keys):
        positions.setdefault(key, []).append(position)
    return positions
