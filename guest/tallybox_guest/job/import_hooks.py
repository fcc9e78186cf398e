"""Adjusts a library when something imports it, so that a job pays only for the libraries that it uses.

A hook runs once per process: at once if its module is already loaded, else before the importer sees the module.
"""

from __future__ import annotations

import gc
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_before: dict[str, Callable[[], None]] = {}
_after: dict[str, list[Callable[[Any], None]]] = {}
_large: set[str] = set()


def import_without_collecting(*names: str) -> None:
    """Importing one of these makes many objects and little garbage. Collecting would add a tenth to its time."""
    _large.update(names)
    _watch()


def before_import(name: str, hook: Callable[[], None]) -> None:
    """Call `hook` just before the module's body runs; never, if it has run already."""
    if name not in sys.modules:
        _before[name] = hook
        _watch()


def after_import(name: str, hook: Callable[[Any], None]) -> None:
    """Call `hook` with the module once it is loaded."""
    if name in sys.modules:
        hook(sys.modules[name])
    else:
        _after.setdefault(name, []).append(hook)
        _watch()


def _watch() -> None:
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)


class _Finder:
    def find_spec(self, name: str, path: Any = None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in _before and name not in _after and name not in _large:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if spec.loader is not None:
                    spec.loader = _HookedLoader(spec)  # type: ignore[assignment]
                return spec
        return None


class _HookedLoader:
    """Stands in for the real loader until the module runs, then leaves no trace on it."""

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        name = self._spec.name
        module.__loader__ = self._spec.loader = self._loader
        if name in _before:
            _before.pop(name)()
        is_paused = name in _large and gc.isenabled()
        if is_paused:
            gc.disable()
        try:
            self._loader.exec_module(module)
        finally:
            if is_paused:
                # Together these move all objects to the oldest generation, without visiting any.
                gc.freeze()
                gc.unfreeze()
                gc.enable()
        for hook in _after.pop(name, ()):
            hook(module)


_FINDER = _Finder()
