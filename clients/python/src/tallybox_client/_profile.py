"""Learns a column's type from its Python values, a batch at a time. The type only ever widens."""

import datetime
import math
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, Literal

from ._models import ColumnType
from ._values import convert

Kind = ColumnType | Literal["null", "bytes", "time", "duration", "list", "json"]

_MAX_DECIMAL_DIGITS = 76
_LOOKS_LIKE_A_DATE = re.compile(r"\d{4}-\d\d-\d\d($|[T ]\d\d:)")
_UTC_NAMES = ("Etc/UTC", "+00:00")
_KINDS: dict[type, Kind] = {
    bool: "boolean",
    int: "integer",
    float: "number",
    Decimal: "decimal",
    str: "text",
    bytes: "bytes",
    datetime.date: "date",
    datetime.datetime: "datetime",
    datetime.time: "time",
    datetime.timedelta: "duration",
    list: "list",
    dict: "json",
}
_TEXT_IN_JSON = {str, datetime.date, datetime.datetime, datetime.time, datetime.timedelta}


class ColumnProfile:
    def __init__(self) -> None:
        self._classes: set[type] = set()
        self._largest_integer = 0
        self._whole_digits = 1
        self._exponents: set[int] = set()
        self._has_infinity = False
        self._all_text_looks_like_dates = True
        # Whether any text stands for another value, such as a UUID or a numpy date.
        self._has_converted_text = False
        # None stands for times without a zone, and "" for a zone that has no name.
        self._zones: set[str | None] = set()
        self.items: ColumnProfile | None = None

    def add(self, values: list[Any]) -> list[Any]:
        """Takes the values into account, and returns them as instances of the classes in `_KINDS`, or None."""
        classes = set(map(type, values)) - {type(None)}
        if not classes <= _KINDS.keys() - {float, Decimal}:
            given, values = values, [value if type(value) is str else _plain(value) for value in values]
            if not classes <= _KINDS.keys():
                pairs = zip(given, values, strict=True)
                self._has_converted_text |= any(type(new) is str and not isinstance(old, str) for old, new in pairs)
            classes = set(map(type, values)) - {type(None)}
        self._classes |= classes
        for class_ in classes:
            self._measure(class_, [value for value in values if type(value) is class_])
        if self.items and list in classes:
            return [list(map(_plain, value)) if type(value) is list else value for value in values]
        return values

    def _measure(self, class_: type, values: list[Any]) -> None:
        if class_ is int:
            self._largest_integer = max(self._largest_integer, max(values), ~min(values))
            self._whole_digits = max(self._whole_digits, Decimal(self._largest_integer + 1).adjusted() + 1)
        elif class_ is float:
            self._has_infinity |= any(map(math.isinf, values))
        elif class_ is Decimal:
            finite = list(filter(Decimal.is_finite, values))
            self._has_infinity |= len(finite) < len(values)
            self._whole_digits = max(self._whole_digits, max(map(Decimal.adjusted, finite), default=0) + 1)
            self._exponents |= {value.as_tuple().exponent for value in finite}
        elif class_ is str:
            self._all_text_looks_like_dates &= all(map(_LOOKS_LIKE_A_DATE.match, values))
        elif class_ in (datetime.datetime, datetime.time):
            self._zones |= set(map(_zone_name, {id(value.tzinfo): value.tzinfo for value in values}.values()))
        elif class_ is list:
            self.items = self.items or ColumnProfile()
            self.items.add([item for value in values for item in value])

    @property
    def kind(self) -> Kind:
        """The one type that holds every value so far. `json` holds anything."""
        classes = self._classes
        if not classes:
            return "null"
        if classes <= {int, float, Decimal}:
            return self._kind_of_numbers()
        is_partly_zoned = None in self._zones and len(self._zones) > 1
        is_zoned_time = datetime.time in classes and self._zones != {None}
        if len(classes) > 1 or is_partly_zoned or is_zoned_time:
            return "text" if classes <= _TEXT_IN_JSON else "json"
        return "json" if self.items and self.items.kind == "json" else _KINDS[next(iter(classes))]

    def _kind_of_numbers(self) -> Kind:
        if self._classes == {int} and self._largest_integer < 2**63:
            return "integer"
        if float not in self._classes and not self._has_infinity and self.digits <= _MAX_DECIMAL_DIGITS:
            return "decimal"
        # A float would round a long integer.
        return "number" if self._largest_integer <= 2**53 else "json"

    @property
    def scale(self) -> int:
        return -min({0, *self._exponents})

    @property
    def digits(self) -> int:
        return self._whole_digits + self.scale

    @property
    def zone(self) -> str | None:
        """The zone that all the times share, or else UTC."""
        zone = next(iter(self._zones)) if len(self._zones) == 1 else ""
        return "UTC" if zone == "" else zone

    @property
    def is_uniform(self) -> bool:
        """Whether one type gives each value back as it was: 2 not as 2.0, and a time not in another zone."""
        if self.kind == "json":
            return True
        if self._classes == {str}:
            return not (self._has_converted_text and self._all_text_looks_like_dates)
        if self.items:
            return self.items.is_uniform
        if Decimal in self._classes and (self.kind != "decimal" or self._exponents != {-self.scale}):
            return False
        return self.kind != "text" and len(self._classes) <= 1 and len(self._zones) <= 1 and "" not in self._zones

    @property
    def type_that_json_hides(self) -> ColumnType | None:
        """The column's type, if a reader of its JSON would take it for another."""
        kind = self.kind
        if kind == "decimal" and Decimal in self._classes:
            return kind
        if kind == "number" and self._has_infinity:
            return kind
        is_text = self._classes == {str} and not self._has_converted_text
        return "text" if is_text and self._all_text_looks_like_dates else None


def _plain(value: Any) -> Any:
    """The value as an instance of a class in `_KINDS`. NaN and the like are None."""
    class_ = type(value)
    if class_ is float:
        return None if math.isnan(value) else value
    if class_ is Decimal:
        return None if value.is_nan() else value
    if value is None or class_ in _KINDS:
        return value
    if isinstance(value, Mapping):
        return dict(value)
    if class_ in (bytearray, memoryview):
        return bytes(value)
    converted = convert(value)
    if isinstance(value, datetime.datetime) and converted is not None and not getattr(value, "nanosecond", 0):
        return datetime.datetime.combine(value.date(), value.timetz())
    return _plain(converted)


def _zone_name(zone: datetime.tzinfo | None) -> str | None:
    if zone is None:
        return None
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)
    offset = zone.utcoffset(None)
    if name is None and offset is not None and not offset % datetime.timedelta(minutes=1):
        name = datetime.time(tzinfo=datetime.timezone(offset)).isoformat()[-6:]
    return "UTC" if name in _UTC_NAMES else name or ""
