"""Looks at a live value, in bounded time and without running any of the notebook's code."""

from __future__ import annotations

import gc
import sys
from collections import deque
from itertools import islice
from types import FunctionType, GeneratorType, ModuleType, SimpleNamespace

from . import strings, unseeded
from .definition import Definition
from .values import CLASS, DRAWING, EMPTY, LIBRARY, MAX_STRINGS, OTHER, PLAIN, STATELESS, TABLE, Value

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .registry import Registry

_SCALARS = frozenset([type(None), bool, int, float, complex, str, bytes, range, type(Ellipsis)])
_CONTAINERS = (list, tuple, set, frozenset, deque, dict)
_PLAIN_MODULES = ("datetime", "decimal", "fractions", "pathlib", "re", "uuid", "zoneinfo", "pandas._libs")
_PLAIN_PANDAS = ("Timestamp", "Timedelta", "Period", "NaTType", "NAType")
_TABLE_LIBRARIES = ("pandas", "numpy", "polars", "pyarrow", "scipy")
_TABLE_TYPES = frozenset(["DataFrame", "Series", "Index", "LazyFrame", "Table", "ndarray", "spmatrix", "sparray"])
_DRAWING_MODULES = ("matplotlib.pyplot", "seaborn", "pylab")
_STATELESS_TYPES = ("ufunc", "_ArrayFunctionDispatcher", "cython_function_or_method")
# How many objects are looked at in search of the notebook's functions, and how deep inside a library's objects.
_MAX_VISITS = 200
_MAX_LIBRARY_DEPTH = 5
# Deeper than the function of a `partial`, a clock is the library's own business.
_MAX_UNSEEDED_DEPTH = 2
_NO_CODE_INSIDE = ("matplotlib", "seaborn", "pandas", "numpy", "_io", "openpyxl", "docx", "plotly")


def module_of(cls: type) -> str:
    name = type.__getattribute__(cls, "__module__")
    return name if isinstance(name, str) else ""


def items_of(container: Any, most: int) -> list[Any]:
    """The first items, or a dict's first values, whatever a subclass has overridden."""
    base: Any = next(base for base in _CONTAINERS if issubclass(type(container), base))
    return list(islice(dict.values(container) if base is dict else base.__iter__(container), most))


def owns_memory(table: Any) -> bool:
    """Whether a table that was selected from another is a copy, and no view of it."""
    name = type(table).__name__
    if name == "ndarray":
        return table.base is None
    return name != "Series" or not getattr(table, "_is_view", False)


class Inspector:
    def __init__(self, namespace: dict[str, Any], workspace: str, registry: Registry) -> None:
        self._namespace = namespace
        self._prefix = f"{workspace}/"
        self._registry = registry

    def describe(self, value: Any) -> Value:
        """The value's kind, the notebook's functions in it, and the strings that it is or directly holds.

        Its source is `?` if it is or holds a function such as `time.time`.
        """
        try:
            return self._described(value)
        except Exception:  # A metaclass can make even a look at a type fail.
            return Value(kind=OTHER)

    def _described(self, value: Any) -> Value:
        kind = self.kind_of(value)
        if kind == PLAIN:
            return Value(strings=_strings_in([value]))
        if kind not in (CLASS, OTHER, LIBRARY):
            return Value(unseeded.SOURCES if unseeded.is_live_source(value) else EMPTY, kind)
        texts = _strings_in(items_of(value, MAX_STRINGS)) if issubclass(type(value), _CONTAINERS) else EMPTY
        code, sources = self._code_in(value)
        return Value(sources, kind, code=code, strings=texts)

    def is_flat(self, value: Any) -> bool:
        """Whether it is a container that, to judge by its first items, holds nothing that could change."""
        if not any(type(value) is base for base in _CONTAINERS):
            return False
        try:
            return all(self.kind_of(item) == PLAIN for item in items_of(value, _MAX_VISITS))
        except Exception:
            return False

    def file_of(self, module: Any) -> str | None:
        """The path of a module that was imported from the workspace."""
        path = vars(module).get("__file__") if type(module) is ModuleType else None
        is_own = isinstance(path, str) and path.startswith(self._prefix) and vars(module) is not self._namespace
        return path if is_own else None

    def kind_of(self, value: Any) -> str:
        cls = type(value)
        if cls in _SCALARS:
            return PLAIN
        if cls is tuple and len(value) <= MAX_STRINGS and _SCALARS.issuperset(map(type, value)):
            return PLAIN
        if issubclass(cls, (*_CONTAINERS, SimpleNamespace)):
            return OTHER
        if issubclass(cls, ModuleType):
            return OTHER if self.file_of(value) else _kind_in_library(vars(value).get("__name__"))
        if cls is FunctionType:
            if self._is_own_function(value):
                return OTHER
            # A library's decorator may have wrapped one of the notebook's functions.
            return LIBRARY if self.is_own_module(value.__module__) else _kind_in_library(value.__module__)
        if issubclass(cls, type):
            return CLASS if self.is_own_module(module_of(value)) else STATELESS
        return self._kind_of_instance(value, cls)

    def _kind_of_instance(self, value: Any, cls: type) -> str:
        module = module_of(cls)
        if self.is_own_module(module):
            return OTHER
        if module == "builtins":
            owner = getattr(value, "__self__", value)
            return STATELESS if owner is None or type(owner) is ModuleType else OTHER
        if module.startswith(_TABLE_LIBRARIES):
            names = {base.__name__ for base in cls.__mro__}
            if not _TABLE_TYPES.isdisjoint(names):
                return LIBRARY if _is_array_of_axes(value) else TABLE
            if "generic" in names or cls.__name__ in _PLAIN_PANDAS:
                return PLAIN
        if cls.__name__ in _STATELESS_TYPES:
            return STATELESS
        return PLAIN if module.partition(".")[0] in _PLAIN_MODULES else LIBRARY

    def is_own_module(self, name: Any) -> bool:
        return name == "__main__" or (isinstance(name, str) and self.file_of(sys.modules.get(name)) is not None)

    def _is_own_function(self, function: FunctionType) -> bool:
        return function.__globals__ is self._namespace or function.__code__.co_filename.startswith(self._prefix)

    def _code_in(self, root: Any) -> tuple[frozenset[Definition], frozenset[str]]:
        found: list[Definition] = []
        sources = EMPTY
        # Each object is kept, so that no other can take its address.
        seen: dict[int, Any] = {object.__hash__(self._namespace): None}
        pending = deque([(root, 0)])
        while pending and len(seen) < _MAX_VISITS:
            value, depth = pending.popleft()
            if (address := object.__hash__(value)) not in seen:
                seen[address] = value
                kind = self.kind_of(value)
                depth = depth + 1 if depth or kind == LIBRARY else 0
                if depth <= _MAX_UNSEEDED_DEPTH and unseeded.is_live_source(value):
                    sources = unseeded.SOURCES
                if kind in (CLASS, OTHER, LIBRARY) and depth <= _MAX_LIBRARY_DEPTH:
                    inner = self._open(value, found)
                    pending += [(each, depth) for each in inner if type(each) not in _SCALARS]
        return frozenset(found), sources

    def _open(self, value: Any, found: list[Definition]) -> list[Any]:
        """Add the value's own definitions to `found`, and return the objects inside it."""
        cls = type(value)
        if cls is FunctionType:
            return self._open_function(value, found)
        if cls is GeneratorType:
            frame = value.gi_frame
            if frame and frame.f_globals is self._namespace:
                found += self._registry.of_cell(value.gi_code)
            return []
        if cls is ModuleType:
            return [each for each in list(vars(value).values()) if callable(each)]
        if issubclass(cls, type):
            if module_of(value) == "__main__":
                found.append(reading_class(value.__name__))
            return [*vars(value).values(), *value.__bases__]
        if issubclass(cls, _CONTAINERS):
            items = items_of(value, _MAX_VISITS)
            # Rows are many and alike, so a few stand for all.
            is_rows = len(items) > 4 and type(items[0]) in _CONTAINERS and type(items[-1]) is type(items[0])
            own = (
                [] if cls in _CONTAINERS else [cls, *gc.get_referents(value)[:2]] if len(items) < _MAX_VISITS else [cls]
            )
            return own + (items[:4] if is_rows else items)
        return [] if module_of(cls).startswith(_NO_CODE_INSIDE) else [cls, *gc.get_referents(value)[:_MAX_VISITS]]

    def _open_function(self, function: FunctionType, found: list[Definition]) -> list[Any]:
        inner = [*(function.__closure__ or ()), function.__defaults__, function.__kwdefaults__, vars(function)]
        if function.__globals__ is self._namespace:
            found += self._registry.of_cell(function.__code__)
        elif self._is_own_function(function):
            definitions = self._registry.of_module(function.__code__, function.__globals__)
            found += definitions
            used = (function.__globals__.get(name) for each in definitions for name in sorted(each.attributes))
            inner += filter(callable, used)
        return inner


def reading_class(name: str) -> Definition:
    """Using an instance reads its class, whose attributes may have been set since."""
    definition = Definition("__class__")
    definition.class_name = ""
    definition.reads = {name}
    return definition


def _kind_in_library(module: Any) -> str:
    return DRAWING if isinstance(module, str) and module.startswith(_DRAWING_MODULES) else STATELESS


def _is_array_of_axes(table: Any) -> bool:
    if type(table).__name__ != "ndarray" or table.dtype.kind != "O" or not table.size:
        return False
    return module_of(type(table.flat[0])).startswith("matplotlib")


def _strings_in(items: list[Any]) -> frozenset[str]:
    return frozenset(
        str(item)[: strings.MAX_LENGTH]
        for item in items
        if type(item) is str or module_of(type(item)).startswith("pathlib")
    )
