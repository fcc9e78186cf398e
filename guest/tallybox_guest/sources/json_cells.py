"""What a value that JSON lacks becomes in `data`. The Python client spells each the same way when it sends JSON."""

from __future__ import annotations

import binascii
import json
import math
from datetime import date, time, timedelta
from decimal import Decimal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def of_value(value: Any) -> Any:
    if value is None or isinstance(value, (str, int)):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None if value != value else "Infinity" if value > 0 else "-Infinity"
    if isinstance(value, Decimal):
        is_whole = value.is_finite() and int(value.as_tuple().exponent) >= 0
        return int(value) if is_whole else of_value(float(value))
    if isinstance(value, bytes):
        return {"base64": binascii.b2a_base64(value, newline=False).decode()}
    if isinstance(value, (date, time)):
        return value.isoformat()
    if isinstance(value, timedelta):
        microseconds = (value.days * 86_400 + value.seconds) * 10**6 + value.microseconds
        return duration(microseconds * 1000 + getattr(value, "nanoseconds", 0))
    if type(value).__name__ == "MonthDayNano":
        calendar = (f"{value.months}M" if value.months else "") + (f"{value.days}D" if value.days else "")
        clock = f"T{_seconds(value.nanoseconds)}S" if value.nanoseconds else ""
        return f"P{calendar}{clock}" if calendar else duration(value.nanoseconds)
    if isinstance(value, dict):
        return {key(name): of_value(item) for name, item in value.items()}
    if isinstance(value, (list, tuple)):
        return list(map(of_value, value))
    return str(value)


def key(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(of_value(value), separators=(",", ":"))


def duration(nanoseconds: int) -> str:
    return f"{'-' if nanoseconds < 0 else ''}PT{_seconds(abs(nanoseconds))}S"


def _seconds(nanoseconds: int) -> str:
    seconds, fraction = divmod(abs(nanoseconds), 10**9)
    return f"{'-' if nanoseconds < 0 else ''}{seconds}.{fraction:09}".rstrip("0").rstrip(".")
