"""What stands between the job's code and each function that it calls."""

from __future__ import annotations

import functools
import sys

from . import values

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    Arguments = dict[int | str, Any]

# The first compute with what they are given. The others only return counts and indices.
_COMPUTING, _RETURNING = ("numpy", "scipy"), ("sklearn",)
# The rest of pandas has wide integers already, and some of it looks at its caller's frame or counts references.
_OF_PANDAS = frozenset(
    ("argsort", "astype", "cumprod", "cumsum", "cut", "factorize", "qcut", "searchsorted", "to_numpy")
)
# Their argument is not a number: they change it, keep it or describe it.
_TAKE_AS_IT_IS = frozenset(
    ("shuffle", "savez", "savez_compressed", "isscalar", "result_type", "min_scalar_type", "item")
)
_TAKE_A_TYPE_FIRST = frozenset(("astype", "dtype", "to_numpy", "view"))
# These add in the machine's own integer whatever is narrower than that.
_ACCUMULATE = frozenset(("cumprod", "cumsum", "nancumprod", "nancumsum", "nanprod", "nansum", "prod", "sum", "trace"))
_NARROW_NAMES = ("int32", "i4", "<i4", "intp", "intc")
# In the message of an error that another width may avoid.
_ABOUT_WIDTH = ("int64", "intp", "out of bounds for int32", "Buffer dtype mismatch", "parse sorter")


def callee(function: Any) -> Any:
    """Most functions come back as they are, so that they are called from the code's own frame."""
    owner = getattr(function, "__self__", None)
    module = getattr(function, "__module__", None) or type(function if owner is None else owner).__module__
    library = str(module).partition(".")[0]
    if library in _COMPUTING or library in _RETURNING:
        return functools.partial(_call, function, library in _COMPUTING)
    if library == "pandas" and getattr(function, "__name__", None) in _OF_PANDAS:
        return functools.partial(_call, function, False)
    return function


def _call(function: Any, computes: bool, /, *positional: Any, **named: Any) -> Any:
    name, owner = getattr(function, "__name__", ""), getattr(function, "__self__", None)
    if name in ("errstate", "seterr") and "raise" in named.values():
        raise NotImplementedError("WebAssembly reports no floating-point errors, so numpy cannot raise them")
    arguments: Arguments = dict([*enumerate(positional), *named.items()])
    for key, value in arguments.items():
        if (key == 0 and name in _TAKE_A_TYPE_FIRST) or (computes and value is int and name != "vectorize"):
            arguments[key] = values.dtype(value)
    if name in _ACCUMULATE and computes and len(positional) <= 2:
        _accumulate_widely(owner if hasattr(owner, "dtype") else arguments.get(0), arguments)
    value = _try_in_turn(function, _attempts(arguments, name, computes and name not in _TAKE_AS_IT_IS, owner))
    return value if _is_meant_narrow(function, value, [owner, *arguments.values()]) else values.returned(value)


def _accumulate_widely(array: Any, arguments: Arguments) -> None:
    kind = getattr(array, "dtype", None)
    if isinstance(array, sys.modules["numpy"].ndarray) and kind is not None and kind.kind in "iu" and kind.itemsize < 8:
        arguments.setdefault("dtype", f"{kind.kind}8")


def _attempts(arguments: Arguments, name: str, widens: bool, owner: Any) -> Iterator[Arguments]:
    """Each is tried only if the one before it was refused for the width of an integer."""
    beside = any(hasattr(each, "dtype") and not isinstance(each, type) for each in (owner, *arguments.values()))
    wide = {key: values.given(value, is_beside_an_array=beside) for key, value in arguments.items() if widens}
    for attempt in (wide, arguments) if wide else (arguments,):
        yield attempt
        if name == "randint":
            yield {**attempt, "dtype": values.WIDE}
        # Indices must be narrow. If narrowing one argument is enough, it is an index, and nothing that is changed.
        for key in reversed(attempt):
            if (narrow := values.narrowed(attempt[key])) is not attempt[key]:
                yield {**attempt, key: narrow}


def _try_in_turn(function: Any, attempts: Iterator[Arguments]) -> Any:
    first: Exception | None = None
    for arguments in attempts:
        positional = [value for key, value in arguments.items() if isinstance(key, int)]
        try:
            return function(*positional, **{key: value for key, value in arguments.items() if isinstance(key, str)})
        except (TypeError, ValueError) as error:
            if not any(sign in str(error) for sign in _ABOUT_WIDTH):
                raise
            first = first or error
    assert first
    raise first


def _is_meant_narrow(function: Any, value: Any, given: list[Any]) -> bool:
    """The code has named the type, or the value shares the memory of an array that it has, which a copy would not."""
    numpy = sys.modules["numpy"]
    for each in (function, *given):
        if each is value or each is numpy.int32 or each is numpy.intp or each is numpy.intc:
            return True
        if isinstance(each, (str, numpy.dtype)) and str(each) in _NARROW_NAMES:
            return True
        if isinstance(each, numpy.ndarray) and isinstance(value, numpy.ndarray) and numpy.may_share_memory(each, value):
            return True
    return False
