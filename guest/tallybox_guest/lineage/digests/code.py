"""Encodes modules, classes and functions: a library's by name, and the notebook's own by what is in them."""

from __future__ import annotations

import sys
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType

from . import members

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .writer import Writer

_COMPILED_FUNCTIONS = ("ufunc", "_ArrayFunctionDispatcher", "cython_function_or_method")
# The modules that add methods to a class, and the other members that are added.
_MAKERS = ("dataclasses", "collections", "enum", "functools", "reprlib")
_ADDED = ("_abc_impl", "_make", "_value2member_map_", "_member_map_", "_new_member_", "_value_repr_")
_ACCESSORS = ("member_descriptor", "_tuplegetter")


def library_name(value: Any, is_own: Callable[[str], bool]) -> str | None:
    """The name by which a library offers this very module, class or function, which therefore holds no value."""
    cls = type(value)
    if issubclass(cls, ModuleType):
        name = (members.attributes_of(value) or {}).get("__name__")
        return name if type(name) is str and name in sys.modules and not is_own(name) else None
    if issubclass(cls, type):
        module, name = members.module_of(value), members.name_of(value)
    elif cls is MethodType or cls is BuiltinFunctionType:
        # Such as `random.choice`, which is a method of the module's generator.
        function = value.__func__ if cls is MethodType else value
        if cls is MethodType and type(function) is not FunctionType and not _is_compiled(type(function)):
            return None
        module, name = function.__module__ or members.module_of(type(value.__self__)), function.__name__
    elif cls is FunctionType or _is_compiled(cls):
        module, name = getattr(value, "__module__", "numpy"), value.__name__
    else:
        return None
    if type(module) is not str or is_own(module):
        return None
    is_offered = (members.attributes_of(sys.modules.get(module)) or {}).get(name) is value
    return f"{module}.{name}" if is_offered else None


def _is_compiled(cls: type) -> bool:
    return members.name_of(cls) in _COMPILED_FUNCTIONS and members.module_of(cls) != "__main__"


def write(writer: Writer, value: Any, is_own: Callable[[str], bool], allowance: int) -> bool:
    """For what has no `library_name`. Returns whether the value is code of any kind."""
    cls = type(value)
    if cls is FunctionType:
        _function(writer, value, is_own, allowance)
    elif cls is CodeType:
        writer.label(value.co_name, value.co_names, value.co_varnames, value.co_argcount, value.co_flags)
        writer.raw(value.co_code)
        writer.value(value.co_consts, allowance)
    elif cls is MethodType:
        writer.value((value.__func__, value.__self__), allowance)
    elif cls is BuiltinFunctionType:
        writer.value((value.__qualname__, value.__self__), allowance)
    elif cls is staticmethod or cls is classmethod:
        writer.value(value.__func__, allowance)
    elif cls is property:
        writer.value((value.fget, value.fset, value.fdel), allowance)
    elif issubclass(cls, type):
        _class(writer, value, is_own, allowance)
    elif issubclass(cls, ModuleType):
        writer.is_partial = True
        found = members.attributes_of(value) or {}
        if found.get("__name__") != "__main__":
            writer.value({name: each for name, each in found.items() if not members.is_special(name)}, allowance)
    elif _is_compiled(cls):
        writer.is_partial = True
        writer.label(value.__name__)
    else:
        return False
    return True


def _function(writer: Writer, function: FunctionType, is_own: Callable[[str], bool], allowance: int) -> None:
    writer.label(function.__qualname__)
    module = function.__globals__.get("__name__")
    if type(module) is not str or not is_own(module):
        # What else a library's closure holds is its own business.
        writer.is_partial = True
        writer.value(vars(function).get("__wrapped__"), allowance)
        return
    held = []
    for cell in function.__closure__ or ():
        try:
            held.append(cell.cell_contents)
        except ValueError:  # The variable has no value yet.
            held.append(None)
    writer.value(function.__code__, allowance)
    state = (function.__defaults__, function.__kwdefaults__, held, vars(function))
    writer.value([each or None for each in state], allowance // 2)


def _class(writer: Writer, cls: type, is_own: Callable[[str], bool], allowance: int) -> None:
    writer.label([(members.module_of(base), members.name_of(base)) for base in members.bases_of(cls)])
    own = [base for base in members.bases_of(cls) if is_own(members.module_of(base))]
    writer.is_partial |= not own
    for base in own:
        found = members.members_of(base)
        fields = (found.get("__annotations__"), found.get("_fields"))
        writer.value([list(each) for each in fields if type(each) in (dict, tuple)], allowance)
        written = {name: member for name, member in found.items() if _is_written_in_class(name, member)}
        writer.value(written, allowance // len(own))


def _is_written_in_class(name: str, member: Any) -> bool:
    """Whether the member stands in the class's text. Python, `dataclass` and `namedtuple` add others."""
    if type(member) is FunctionType:
        return member.__code__.co_filename != "<string>" and member.__globals__.get("__name__") not in _MAKERS
    return not members.is_special(name) and name not in _ADDED and members.name_of(type(member)) not in _ACCESSORS
