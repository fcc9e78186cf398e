"""Gives a job's own code numpy's usual 64-bit integers on a 32-bit machine, where sums would wrap around in silence.

Libraries need the 32-bit ones for indices, so numpy itself is left alone. The code gets a view of it instead, whose
functions widen the integers that they make. `int` as a dtype is rewritten in the code.
"""

from __future__ import annotations

import ast
import builtins
import functools
import sys
from types import ModuleType

from ..job import paths

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_WIDE = "int64"
# These take counts or indices, and refuse to narrow them.
_TAKE_INDICES = ("bincount", "choose", "put", "repeat", "take")
# Beside the ufuncs, these add or multiply what they are given.
_ARITHMETIC = "convolve cross cumprod cumsum diff dot inner kron nancumsum nanprod nansum outer prod ptp sum trace vdot"


def install() -> None:
    real_import = builtins.__import__

    def import_module(name: str, *arguments: Any, **options: Any) -> Any:
        module = real_import(name, *arguments, **options)
        is_for_job = name.partition(".")[0] == "numpy" and paths.is_own(sys._getframe(1).f_code.co_filename)
        return _view_of(module) if is_for_job else module

    builtins.__import__ = import_module


def rewrite_dtypes(tree: ast.Module) -> None:
    """In `astype(int)` and `dtype=int`, also within a dict of columns."""

    def widened(node: ast.expr) -> ast.expr:
        if isinstance(node, ast.Dict):
            node.values = list(map(widened, node.values))
        is_int = "int" in (getattr(node, "id", None), node.value if isinstance(node, ast.Constant) else None)
        return ast.copy_location(ast.Constant(_WIDE), node) if is_int else node

    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        if getattr(call.func, "attr", None) == "astype":
            call.args[:1] = map(widened, call.args[:1])
        for keyword in call.keywords:
            if keyword.arg == "dtype":
                keyword.value = widened(keyword.value)


@functools.cache
def _view_of(module: ModuleType) -> ModuleType:
    def look_up(name: str) -> Any:
        value = getattr(module, name)
        if isinstance(value, ModuleType):
            value = _view_of(value) if value.__name__.startswith("numpy.") else value
        elif name == "int_":
            value = sys.modules["numpy"].int64
        elif callable(value) and not isinstance(value, type) and not name.startswith("__"):
            value = _Widening(value)
        setattr(view, name, value)
        return value

    view = ModuleType(module.__name__, module.__doc__)
    vars(view).update(__getattr__=look_up, __dir__=lambda: dir(module), __spec__=module.__spec__)
    return view


class _Widening:
    """A function of numpy's. A call that names a narrow type itself, or passes an array of one, is left as it is."""

    def __init__(self, function: Any) -> None:
        self.__wrapped__ = function

    def __getattr__(self, name: str) -> Any:
        value = getattr(vars(self).get("__wrapped__"), name)
        return _Widening(value) if name in ("reduce", "accumulate", "outer") else value

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        function, given = self.__wrapped__, (*arguments, *options.values())
        name = getattr(function, "__name__", "")
        if name in _TAKE_INDICES:
            arguments = tuple(map(_narrowed, arguments))
        value = function(*arguments, **options)
        if not _is_narrow(value) or any(map(_asks_for_narrow, given)):
            return value
        # Lists became narrow arrays on the way in, so arithmetic on them may already have wrapped around.
        if not _draws_at_random(function) and name not in _TAKE_INDICES and "out" not in options:
            wide = [_wide_operand(each, function, index) for index, each in enumerate(arguments)]
            if any(new is not old for new, old in zip(wide, arguments, strict=True)):
                value = function(*wide, **options)
        return _widened(value)


def _is_narrow(value: Any) -> bool:
    if type(value) is tuple:
        return any(map(_is_narrow, value))
    numpy = sys.modules["numpy"]
    return isinstance(value, (numpy.ndarray, numpy.generic)) and value.dtype == numpy.int32


def _asks_for_narrow(argument: Any) -> bool:
    numpy = sys.modules["numpy"]
    is_type = argument is numpy.int32 or (
        isinstance(argument, (str, numpy.dtype)) and argument in ("int32", "i4", "<i4")
    )
    return is_type or (isinstance(argument, numpy.ndarray) and argument.dtype == numpy.int32)


def _draws_at_random(function: Any) -> bool:
    return type(getattr(function, "__self__", None)).__module__.startswith("numpy.random")


def _wide_operand(argument: Any, function: Any, index: int) -> Any:
    numpy = sys.modules["numpy"]
    is_ufunc = isinstance(getattr(function, "__self__", function), numpy.ufunc)
    is_arithmetic = is_ufunc or function.__name__ in _ARITHMETIC.split()
    is_operand = isinstance(argument, (list, tuple, range)) or (is_ufunc and index == 0 and type(argument) is int)
    is_axis = not is_ufunc and index > 0 and isinstance(argument, tuple)
    return _widened(numpy.asarray(argument)) if is_arithmetic and is_operand and not is_axis else argument


def _widened(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_widened, value))
    return value.astype(_WIDE) if _is_narrow(value) else value


def _narrowed(argument: Any) -> Any:
    """The same integers in 32 bits, if they fit."""
    if str(getattr(argument, "dtype", None)) != _WIDE:
        return argument
    narrow = argument.astype("int32")
    return narrow if (narrow == argument).all() else argument
