"""Reads a class's names and an object's attributes as they are stored, so that no override or property runs."""

from __future__ import annotations

from types import GetSetDescriptorType, MemberDescriptorType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

bases_of = vars(type)["__mro__"].__get__
members_of = vars(type)["__dict__"].__get__
name_of = vars(type)["__qualname__"].__get__
_module_of = vars(type)["__module__"].__get__


def module_of(cls: type) -> str:
    name = _module_of(cls)
    return name if type(name) is str else ""


def library_of(cls: type) -> str:
    return module_of(cls).partition(".")[0]


def attributes_of(value: Any) -> dict[str, Any] | None:
    """Those in its `__dict__` and its slots. None if it has neither."""
    found: dict[str, Any] | None = None
    for base in bases_of(type(value)):
        members = members_of(base)
        if type(members.get("__dict__")) in (GetSetDescriptorType, MemberDescriptorType):
            found = (found or {}) | dict.copy(members["__dict__"].__get__(value))
        if "__slots__" in members:
            found = found or {}
            for name, slot in members.items():
                if type(slot) is MemberDescriptorType:
                    try:  # noqa: SIM105 (importing contextlib would slow the start)
                        found[name] = slot.__get__(value)
                    except AttributeError:  # It has not been set.
                        pass
    return found


def is_special(name: Any) -> bool:
    return type(name) is not str or (name.startswith("__") and name.endswith("__"))
