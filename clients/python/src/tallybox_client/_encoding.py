"""Writes request bodies as JSON. The service hashes the bytes of a query's rows, so their form must never change.

simplejson does the writing, because the standard library cannot write a Decimal's own digits as a number. It is given
only JSON's own types: left to itself it would take bytes for text, write a named tuple as an object, write infinity as
null, and repeat a key that two Python keys share, such as 1 and "1".
"""

import math
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any

import simplejson

from ._values import convert
from .errors import EncodingError

_write = simplejson.JSONEncoder(separators=(",", ":"), use_decimal=True).encode


def encode(value: Any) -> bytes:
    try:
        return _write(_to_json_types(value)).encode()
    except RecursionError:
        raise EncodingError("a value contains itself or is nested too deeply") from None


def encode_with(fields: Mapping[str, Any], last: str) -> bytes:
    """The start of an object of `fields`, up to where the value of one more member, `last`, is to be written."""
    return encode({**fields, last: None}).removesuffix(b"null}")


def replace_lone_surrogates(text: str) -> str:
    """Puts U+FFFD in place of half a surrogate pair, such as a cut emoji leaves, which the service would refuse."""
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def _to_json_types(value: Any) -> Any:
    # Types are compared exactly, since a subclass may hold more than its base shows: BSON's Code is a str with a scope.
    kind = type(value)
    if kind is str or kind is int or kind is bool or value is None:
        return value
    if kind is float:
        return value if math.isfinite(value) else _not_finite(value)
    if kind is Decimal:
        if value.is_finite():
            return value
        return None if value.is_nan() else _not_finite(float(value))
    if kind is list:
        return list(map(_to_json_types, value))
    if isinstance(value, Mapping):
        return _to_object(value)
    return _to_json_types(convert(value))


def _not_finite(value: float) -> str | None:
    if math.isnan(value):
        return None
    return "Infinity" if value > 0 else "-Infinity"


def _to_object(mapping: Mapping[Any, Any]) -> dict[str, Any]:
    members = {}
    for key, value in mapping.items():
        name = key if type(key) is str and key.isascii() else key_name(key)
        if name in members:
            raise EncodingError(f"two keys are both {_write(name)} in JSON; rename one")
        try:
            members[name] = _to_json_types(value)
        except EncodingError as error:
            raise EncodingError(f"{_write(name)}: {error}") from None
    return members


def key_names(keys: Iterable[Any]) -> list[str]:
    names = [key_name(key) for key in keys]
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise EncodingError(f"two keys are both {_write(repeated)} in JSON; rename one")
    return names


def key_name(key: Any) -> str:
    """The key as a reader of the JSON will see it. A key that is not text is named by its own JSON."""
    name = _to_json_types(key)
    if not isinstance(name, str):
        return _write(name)
    # JSON writes an emoji and its two surrogates alike, so they are joined here to count as the same key.
    return name.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "surrogatepass")
