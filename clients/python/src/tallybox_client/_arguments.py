"""Chooses which arguments of a query function are recorded, and in how much detail, so as to keep secrets out."""

import datetime
import enum
import inspect
import itertools
import re
import typing
import uuid
from collections.abc import Callable, Collection
from contextlib import suppress
from decimal import Decimal
from pathlib import PurePath
from typing import Any

from ._encoding import encode, replace_lone_surrogates
from ._models import Json
from .errors import EncodingError

# All the arguments that look like a query's own, none, or those with these names.
Recorded = bool | Collection[str]

_MAX_BYTES = 16 << 10
_MAX_CHARS = 8000
_MAX_ITEMS = 50
_MAX_DEPTH = 3
_CUT = "…"
_SCALARS = (int, float, Decimal, datetime.date, datetime.time, datetime.timedelta, uuid.UUID, type(None))
# The names under which Python and agent frameworks pass their own objects.
_PLUMBING = {"self", "cls", "tool_call_id", "config", "runtime", "callbacks", "run_manager", "ctx", "context"}
_SECRET_NAME = re.compile(
    r"passw|secret|credential|authorization|cookie|(api|access|private)[_-]?key|token$"
    r"|(^|_)(auth|pwd|dsn|conninfo|connection_string)$",
    re.IGNORECASE,
)
_PASSWORD_IN_TEXT = re.compile(r"(://[^/:@\s]*:)[^/@\s]+(?=@)|(\b(?:password|pwd)=)[^;&\s]+", re.IGNORECASE)
_SECRETS_IN_TEXT = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        # A URL's user and password, and its query, which may be signed or hold a key under any name.
        r"(://)[^/\s]+(?=@)",
        r"(://[^\s?'\"]*\?)[^\s'\"]+",
        r"(\b(?:bearer|basic) )(?=[\w.~+/=-]*[\d=_-])[\w.~+/=-]{8,}",
        r"((?:passw(?:or)?d|pwd|secret|credentials?|authorization|cookie|token|(?:api|access|private|secret|account)"
        r"[_ -]?key)['\"]?\s*[=:]\s*)(?:b?'[^']*'|\"[^\"]*\"|(?:bearer |basic )?[^\s;&,]+)",
    )
]


def named_arguments(function: Callable[..., Any], args: tuple[Any, ...], kwargs: Json) -> Json:
    try:
        signature = inspect.signature(function)
        bound = signature.bind_partial(*args, **kwargs).arguments
    except (TypeError, ValueError):
        # If calling the function raises this error too, that is recorded as the query's failure.
        return kwargs
    named = {name: bound[name] for name in bound if signature.parameters[name].kind != inspect.Parameter.VAR_KEYWORD}
    return {**named, **kwargs}


def arguments_to_record(function: Callable[..., Any], arguments: Json, recorded: Recorded) -> Json:
    """At most `_MAX_BYTES` of JSON. It never raises: an argument that cannot be shown is left out."""
    if isinstance(recorded, bool):
        hidden = _PLUMBING | _injected(function)
        names = [name for name in arguments if recorded and name not in hidden and not _SECRET_NAME.search(name)]
    else:
        names = [name for name in arguments if name in ([recorded] if isinstance(recorded, str) else recorded)]
    shown: Json = {}
    for name in names[:_MAX_ITEMS]:
        with suppress(Exception):
            value = _shortened(arguments[name], _MAX_DEPTH)
            shown[name] = value if len(encode({**shown, name: value})) <= _MAX_BYTES else _CUT
    return shown


def without_secrets(text: str) -> str:
    """Masks what looks like a credential in an error's message."""
    for pattern in _SECRETS_IN_TEXT:
        text = pattern.sub(r"\1***", text)
    return text


def may_be_secret(name: str, value: Any) -> bool:
    return bool(_SECRET_NAME.search(name)) or without_secrets(str(value)) != str(value)


def _injected(function: Callable[..., Any]) -> set[str]:
    """The parameters that LangChain or LangGraph fills in, such as `Annotated[dict, InjectedState]`."""
    try:
        hints = typing.get_type_hints(function, include_extras=True)
    except Exception:
        hints = getattr(function, "__annotations__", {})
    return {name for name, hint in hints.items() if is_injected(hint)}


def is_injected(hint: Any) -> bool:
    if isinstance(hint, str):
        return "Injected" in hint
    bases = (hint if isinstance(hint, type) else type(hint)).__mro__
    return any("Injected" in base.__name__ for base in bases) or any(map(is_injected, typing.get_args(hint)))


def _shortened(value: Any, depth: int) -> Any:
    """Raises unless the value is plain data, since any other object, such as a connection, may hold a secret."""
    if isinstance(value, enum.Enum):
        return _shortened(value.value, depth)
    if isinstance(value, _SCALARS):
        return value
    if isinstance(value, str | PurePath) or getattr(type(value), "is_clause_element", False):
        text = str(value)
        kept = _PASSWORD_IN_TEXT.sub(r"\1\2***", text[: 2 * _MAX_CHARS])
        return replace_lone_surrogates(kept[:_MAX_CHARS]) + (_CUT if len(text) > _MAX_CHARS else "")
    if not isinstance(value, dict | list | tuple | set | frozenset):
        raise EncodingError("not plain data")
    if depth == 0:
        return _CUT
    is_cut = len(value) > _MAX_ITEMS
    if not isinstance(value, dict):
        return [_shortened(item, depth - 1) for item in itertools.islice(value, _MAX_ITEMS)] + [_CUT] * is_cut
    keys = [key for key in itertools.islice(value, _MAX_ITEMS) if not _SECRET_NAME.search(str(key))]
    return {_shortened(key, 0): _shortened(value[key], depth - 1) for key in keys} | ({_CUT: _CUT} if is_cut else {})
