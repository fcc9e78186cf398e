"""Chooses the time zone in which SQL finds the hour, day or month of a zoned time: the table's own, as `df` does."""

from __future__ import annotations

import contextlib
import re

import duckdb

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_UTC = "UTC"
_NAMES_OF_UTC = ("Etc/UTC", "+00:00", "Z")
_SETS_ZONE = re.compile(r"\btime\s*zone\b", re.I)
_WHOLE_HOURS = re.compile(r"([+-]\d\d):?00")


class SqlZone:
    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._zones_by_view: dict[str, set[str]] = {}
        self._current = {_UTC}
        self._is_set_by_code = False

    def add_view(self, name: str, schema: Any) -> None:
        zones = {getattr(kind, "tz", None) for kind in schema.types}
        self._zones_by_view[name] = {_UTC if zone in _NAMES_OF_UTC else zone for zone in zones if zone}

    def drop_view(self, name: str) -> None:
        if self._zones_by_view.pop(name, None) and not self._is_set_by_code:
            self._current = {_UTC}
            self._set(_UTC)

    def choose_for(self, statement: Any, warn: Callable[[str], None]) -> None:
        """A statement that names no table with zoned times keeps the zone of the one before it."""
        self._is_set_by_code |= statement.type.name == "SET" and bool(_SETS_ZONE.search(statement.query))
        words = re.findall(r"\w+", statement.query.lower())
        zones = {zone for word in words for zone in self._zones_by_view.get(word, ())}
        if self._is_set_by_code or not zones or zones == self._current:
            return
        self._current = zones
        if len(zones) == 1:
            with contextlib.suppress(duckdb.Error):
                self._set(*zones)
                return
        self._set(_UTC)
        listed = " and ".join(sorted(zones))[:200]
        warn(
            f"SQL took hours, days and months in UTC, though its tables have times in {listed}. "
            "For another zone, begin the query with `SET TimeZone = 'Area/City';`."
        )

    def _set(self, zone: str) -> None:
        if zone[0] in "+-":
            if not (hours := _WHOLE_HOURS.fullmatch(zone)):
                raise duckdb.InvalidInputException("only offsets of whole hours have a zone")
            zone = f"Etc/GMT{-int(hours[1]):+}"  # These zones count westward.
        self._connection.execute("SET TimeZone = ?", [zone]).fetchall()
