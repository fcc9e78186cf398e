"""Reads ISO 8601 text as dates and times, by the host's rule in src/domain/moment.rs."""

from __future__ import annotations

import re
from datetime import date

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

_HOURS = "(?:[01][0-9]|2[0-3])"
_SIXTY = "[0-5][0-9]"
_MOMENT = re.compile(
    r"([0-9]{4}-[0-9]{2}-[0-9]{2})"
    rf"(?:[T ]({_HOURS}):({_SIXTY})(?::({_SIXTY})(?:\.([0-9]{{1,9}}))?)?(Z|[-+]{_HOURS}(?::?{_SIXTY})?)?)?"
)
_EPOCH_DAY = date(1970, 1, 1).toordinal()
DAY_NANOSECONDS = 86_400 * 10**9
# 64 bits of nanoseconds reach from 1677 to 2262. A day is kept free at each end, for the offsets of zones.
MOST_NANOSECONDS = 2**63 - DAY_NANOSECONDS


class Moments:
    """`kind` is "date", "local" or "zoned". `nanoseconds` gives each text's distance from 1970, in UTC if zoned."""

    def __init__(self, kind: str, nanoseconds: dict[str, int]) -> None:
        self.kind = kind
        self.nanoseconds = nanoseconds

    def fit_nanoseconds(self) -> bool:
        return all(abs(value) < MOST_NANOSECONDS for value in self.nanoseconds.values())

    def counts(self, texts: list[str | None], unit_nanoseconds: int, missing: int | None) -> list[Any]:
        by_text: dict[str | None, int | None] = {None: missing}
        by_text.update((text, value // unit_nanoseconds) for text, value in self.nanoseconds.items())
        return list(map(by_text.__getitem__, texts))


def read(texts: Iterable[str | None]) -> Moments | None:
    """None unless every text is a date or a time, and all or none have a zone."""
    nanoseconds: dict[str, int] = {}
    days: dict[str, int] = {}
    kinds = set()
    for text in texts:
        if text in nanoseconds or text is None:
            continue
        match = _MOMENT.fullmatch(text)
        if match is None:
            return None
        day, hours, minutes, seconds, fraction, zone = match.groups()
        if day not in days:
            try:
                days[day] = date.fromisoformat(day).toordinal() - _EPOCH_DAY
            except ValueError:
                return None
        kinds.add("zoned" if zone else "local" if hours else "date")
        whole_minutes = days[day] * 1440 + (int(hours) * 60 + int(minutes) if hours else 0)
        if zone and zone != "Z":
            offset = int(zone[1:3]) * 60 + (int(zone[-2:]) if len(zone) > 3 else 0)
            whole_minutes -= offset if zone[0] == "+" else -offset
        whole_seconds = whole_minutes * 60 + (int(seconds) if seconds else 0)
        nanoseconds[text] = whole_seconds * 10**9 + (int(fraction.ljust(9, "0")) if fraction else 0)
    if not kinds or ("zoned" in kinds and len(kinds) > 1):
        return None
    return Moments("local" if "local" in kinds else kinds.pop(), nanoseconds)
