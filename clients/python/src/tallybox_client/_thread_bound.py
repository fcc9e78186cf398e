"""Finds out whether a function uses a sqlite3 connection, which only the thread that opened it may use."""

import functools
import inspect
import itertools
import sqlite3
import types
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

_MOST_OBJECTS = 500
_MOST_ITEMS = 50


def belongs_to_another_thread(value: Any) -> bool:
    connection = value.connection if isinstance(value, sqlite3.Cursor) else value
    try:
        if isinstance(connection, sqlite3.Connection):
            connection.cursor().close()
    except sqlite3.ProgrammingError:
        return True
    return False


def needs_another_thread(function: Callable[..., Any]) -> bool:
    """Looks among the objects nearest to the function, so it can miss one."""
    found: list[Any] = [function]
    seen = {id(function)}
    for value in found:
        # `isinstance` would wake a lazy proxy, such as a web framework's request.
        if issubclass(type(value), sqlite3.Connection | sqlite3.Cursor) and belongs_to_another_thread(value):
            return True
        with suppress(Exception):
            for held in itertools.islice(_held_by(value), _MOST_ITEMS):
                if id(held) not in seen and len(found) < _MOST_OBJECTS:
                    seen.add(id(held))
                    found.append(held)
    return False


def _held_by(value: Any) -> Iterable[Any]:
    kind = type(value)
    if kind is functools.partial:
        return (value.func, *value.args, *value.keywords.values())
    if kind is types.MethodType:
        return (value.__self__, value.__func__)
    if kind is types.FunctionType:
        named = (value.__globals__.get(name) for name in _names_in(value.__code__))
        cells = (cell.cell_contents for cell in value.__closure__ or ())
        return itertools.chain(named, value.__defaults__ or (), (value.__kwdefaults__ or {}).values(), cells)
    if kind is dict:
        return list(itertools.islice(value.values(), _MOST_ITEMS))
    return () if kind is types.ModuleType else list(object.__getattribute__(value, "__dict__").values())


def _names_in(code: types.CodeType) -> Iterable[str]:
    inner = (_names_in(constant) for constant in code.co_consts if inspect.iscode(constant))
    return itertools.chain(code.co_names, *inner)
