"""Reads from a function what a tool's declaration needs, and fits a call's arguments to its parameters."""

import functools
import inspect
import re
import types
import typing
from collections.abc import Callable, Iterator
from contextlib import suppress
from inspect import Parameter
from typing import Any

from ._arguments import is_injected, may_be_secret
from ._models import Json
from ._shapes import ANYTHING, Shape, Shapes, Undescribable, as_json, object_of
from .errors import EncodingError

# The parameter that gets the call's id, as with the `query` decorator.
_CALL_ID = "tool_call_id"
# Matched by name, since a library that is imported only for type checking has no classes to compare with.
_ROWS = re.compile(
    r"(\w+\.)*(QueryResult|DataFrame|RecordBatch(Reader)?|DuckDBPyRelation|\w*Cursor(Result)?)"
    r"|(pa|pyarrow(\.lib)?)\.Table|sqlalchemy\.[\w.]*Result"
)


class Signature:
    """Raises `Undescribable` for a parameter that has no schema and no default, unless `is_lenient`."""

    def __init__(self, function: Callable[..., Any], *, is_lenient: bool) -> None:
        self._function = function
        # The function, and then each one that it stands for.
        self._layers = list(_layers_of(function))
        partials = (layer for layer in self._layers if _is_partial(layer))
        # No job may change these.
        self._fixed = {name for partial in partials for name in partial.keywords}
        self._is_lenient = is_lenient
        try:
            self._signature = inspect.signature(_as_called(function))
        except (TypeError, ValueError, NameError) as error:
            if not is_lenient:
                raise Undescribable(f"its signature cannot be read: {error}") from None
            self._signature = inspect.Signature([Parameter("arguments", Parameter.VAR_KEYWORD)])
        self._shapes = Shapes()
        self._arguments = self._shape_of_arguments()

    @property
    def name(self) -> str:
        named = next(layer for layer in self._layers if hasattr(layer, "__name__") or not _is_partial(layer))
        return str(getattr(named, "__name__", type(named).__name__))

    @property
    def description(self) -> str:
        texts = (vars(layer).get("__doc__") if _is_partial(layer) else layer.__doc__ for layer in self._layers)
        return inspect.cleandoc(next(filter(None, texts), ""))

    @property
    def schema(self) -> Json:
        definitions = self._shapes.definitions
        return self._arguments.schema | ({"$defs": definitions} if definitions else {})

    @property
    def is_async(self) -> bool:
        called = next(layer for layer in self._layers if not _is_partial(layer))
        return inspect.iscoroutinefunction(called) or inspect.iscoroutinefunction(type(called).__call__)

    @property
    def returns_rows(self) -> bool:
        hint = self._signature.return_annotation
        with suppress(Undescribable):
            hint = self._resolved(hint)
        return _names_rows(hint)

    def bind(self, arguments: Json, call_id: str) -> Callable[[], Any]:
        """The function with these arguments. Raises `ValueError` if they do not fit."""
        parameters = self._signature.parameters
        # `**kwargs` would let these through.
        kept = (self._fixed | parameters.keys()) - self._arguments.schema["properties"].keys() - self._variadic
        if taken := sorted(kept & arguments.keys()):
            raise ValueError(f"`{taken[0]}` is unknown")
        keywords = self._arguments.convert(arguments)
        if _CALL_ID in parameters and _CALL_ID not in self._fixed:
            keywords[_CALL_ID] = call_id
        positional = [each for each in parameters.values() if each.kind is Parameter.POSITIONAL_ONLY]
        return functools.partial(
            self._function, *[keywords.pop(each.name, each.default) for each in positional], **keywords
        )

    @property
    def _variadic(self) -> set[str]:
        kinds = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
        return {name for name, parameter in self._signature.parameters.items() if parameter.kind in kinds}

    def _shape_of_arguments(self) -> Shape:
        members, required, others = {}, [], None
        for name, parameter in self._signature.parameters.items():
            if name in (*self._fixed, _CALL_ID) or parameter.kind is Parameter.VAR_POSITIONAL:
                continue
            if (shape := self._shape_of(parameter)) is None:
                continue
            if parameter.kind is Parameter.VAR_KEYWORD:
                others = shape
                continue
            members[name] = shape
            if parameter.default is Parameter.empty:
                required.append(name)
        return object_of(members, required, others)

    def _shape_of(self, parameter: Parameter) -> Shape | None:
        """None for a parameter that is the application's own, such as `db: Connection = shared`."""
        has_default = parameter.default is not Parameter.empty
        try:
            hint = Any if parameter.annotation is Parameter.empty else self._resolved(parameter.annotation)
            if is_injected(hint):
                raise Undescribable("a framework is meant to fill it in")
            shape = self._shapes.of(hint)
        except Undescribable as error:
            if has_default:
                return None
            if self._is_lenient:
                return ANYTHING
            raise Undescribable(f"its parameter `{parameter.name}` cannot be described: {error}") from None
        if not has_default:
            return shape
        try:
            default = as_json(parameter.default)
        except EncodingError:
            return None if hint is Any else shape
        if may_be_secret(parameter.name, default):
            return shape
        return Shape(shape.schema | {"default": default}, shape.convert)

    def _resolved(self, hint: Any) -> Any:
        """One hint at a time, so that a name which only the type checker knows spoils no other."""
        holder = types.SimpleNamespace(__annotations__={"hint": hint})
        names = getattr(self._layers[-1], "__globals__", {})
        try:
            return typing.get_type_hints(holder, names, include_extras=True)["hint"]
        except Exception as error:
            raise Undescribable(str(error)) from None


def _is_partial(function: Any) -> bool:
    return isinstance(function, functools.partial)


def _layers_of(function: Any) -> Iterator[Any]:
    """The last is the function in whose module the hints are written."""
    yield function
    is_class = isinstance(function, type)
    if _is_partial(function):
        yield from _layers_of(function.func)
    elif hasattr(function, "__wrapped__"):
        yield from _layers_of(function.__wrapped__)
    elif inspect.isfunction(body := function.__init__ if is_class else type(function).__call__):
        yield from _layers_of(body)


def _as_called(function: Any) -> Any:
    """A partial that has taken its function's name would also show all of that function's parameters."""
    return functools.partial(function.func, *function.args, **function.keywords) if _is_partial(function) else function


def _names_rows(hint: Any) -> bool:
    if isinstance(hint, str):
        return all(_ROWS.fullmatch(part.strip()) for part in re.sub(r"\[.*\]|['\"]", "", hint).split("|"))
    origin, parts = typing.get_origin(hint) or hint, typing.get_args(hint)
    if origin is typing.Annotated:
        return _names_rows(parts[0])
    if origin in (typing.Union, types.UnionType):
        return all(map(_names_rows, parts))
    return any(_ROWS.fullmatch(f"{base.__module__}.{base.__name__}") for base in getattr(origin, "__mro__", ()))
