"""What a pinned check gets beyond an ordinary job: a read-only context, and helper libraries served from memory."""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec

from ..job import source
from ..shared.origin import IS_WASI

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Any, NoReturn


def _refuse(*_args: Any, **_kwargs: Any) -> NoReturn:
    raise TypeError("the check's context is read-only; change a copy.deepcopy() of it")


# With subclasses of dict and list, the context still compares, prints and encodes like the JSON that it came from.
class _ReadOnlyDict(dict[str, "Any"]):
    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class _ReadOnlyList(list["Any"]):
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


def read_only(value: Any) -> Any:
    if isinstance(value, dict):
        return _ReadOnlyDict({key: read_only(item) for key, item in value.items()})
    if isinstance(value, list):
        return _ReadOnlyList(map(read_only, value))
    return value


def serve_libraries(libraries: dict[str, str]) -> None:
    """A pinned library is what its name imports, even if a module of that name was preloaded."""
    for name in libraries:
        sys.modules.pop(name, None)
    sys.meta_path.insert(0, _Libraries(libraries))


class _Libraries:
    def __init__(self, sources: dict[str, str]) -> None:
        self._sources = sources

    def find_spec(self, name: str, path: Any = None, target: ModuleType | None = None) -> ModuleSpec | None:
        is_package = any(other.startswith(f"{name}.") for other in self._sources)
        if name not in self._sources and not is_package:
            return None
        return ModuleSpec(name, self, is_package=is_package)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        text = self._sources.get(module.__name__, "")
        filename = f"check/libraries/{module.__name__}.py"
        source.remember(text, filename)
        if IS_WASI:
            from ..adapters.wide_integers import rewriting

            exec(rewriting.compile_module(text, filename), vars(module))
        else:
            exec(compile(text, filename, "exec", dont_inherit=True), vars(module))
