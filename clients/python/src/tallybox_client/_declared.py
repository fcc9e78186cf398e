"""Converts values to the type that the caller declared, for a table that is not sent as JSON.

The rules are those by which the service checks `types` for JSON rows.
"""

import datetime
import json
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from ._encoding import encode
from .errors import EncodingError

_INTEGER = re.compile(r"[+-]?[0-9]+")
_DECIMAL = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
_NUMBER = re.compile(rf"{_DECIMAL.pattern}|-?Infinity|NaN")
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_DATETIME = re.compile(
    rf"({_DATE.pattern})(?:[T ](\d\d:\d\d)(:\d\d)?(?:\.(\d{{1,6}})0{{0,3}})?(?:(Z)|([+-]\d\d):?(\d\d)?)?)?"
)


def as_declared(values: list[Any], declared: str) -> list[Any]:
    if declared not in _READERS:
        raise EncodingError(f"`types` has {declared!r}, which is none of {', '.join(_READERS)}")
    pattern, read = _READERS[declared]
    converted: list[Any] = []
    for value in json.loads(encode(values), parse_int=str, parse_float=str):
        text = json.dumps(value) if isinstance(value, bool) else value
        if text is None or (text == "" and declared != "text"):
            converted.append(None)
            continue
        try:
            if not isinstance(text, str) or not pattern.fullmatch(text):
                raise ValueError
            converted.append(read(text))
        except ValueError:
            raise EncodingError(f"a value does not fit the declared type {declared}") from None
    return converted


def _datetime(text: str) -> datetime.datetime:
    """Spells the time out in full, which is all that Python 3.10 reads."""
    match = _DATETIME.fullmatch(text)
    assert match
    day, minute, second, fraction, utc, hours, minutes = match.groups("")
    zone = "+00:00" if utc else hours and f"{hours}:{minutes or '00'}"
    return datetime.datetime.fromisoformat(f"{day}T{minute or '00:00'}{second or ':00'}.{fraction:0<6}{zone}")


_READERS: dict[str, tuple[re.Pattern[str], Callable[[str], Any]]] = {
    "text": (re.compile(".*", re.DOTALL), str),
    "integer": (_INTEGER, int),
    "number": (_NUMBER, float),
    "decimal": (_DECIMAL, Decimal),
    "boolean": (re.compile("true|false"), lambda text: text == "true"),
    "date": (_DATE, datetime.date.fromisoformat),
    "datetime": (_DATETIME, _datetime),
}
