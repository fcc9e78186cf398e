"""Postpones what importing a library does to the job's process until the job imports it.

Importing `scipy.stats` makes four random generators, which moves the job's next one four streams on. Importing
statsmodels adds warning filters, which override those that the job has set so far. A job must fare the same whether or
not these were imported ahead. So each module's effects and imports are noted, and the modules that lead to an effect
are taken out of `sys.modules`. Importing one puts it back, with all that it had imported, and has their effects then.
"""

from __future__ import annotations

import builtins
import contextlib
import importlib
import sys
import warnings
from collections import Counter, defaultdict
from importlib.machinery import ModuleSpec

from ..adapters import determinism

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Iterator
    from types import ModuleType
    from typing import Any

    Filter = tuple[Any, ...]


class ImportLog:
    """What each module that is loaded during `recording` imports and does, unless its package is `exempt`."""

    def __init__(self, exempt: Collection[str]) -> None:
        self._exempt = exempt
        self.imports: dict[str, dict[str, None]] = {}
        # By module, how many generators of each kind it made.
        self.generators: dict[str, Counter[str]] = defaultdict(Counter)
        self._filters_before = list(warnings.filters)
        self._filter_sources: dict[Filter, str | None] = dict.fromkeys(self._filters_before)
        self._made = determinism.generators_made()
        # The modules whose bodies are running, outermost first.
        self._running: list[str] = []
        # What an exempt module imports must stay in sight for as long as that does.
        self._is_in_exempt = False

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        machinery: Any = importlib._bootstrap  # type: ignore[attr-defined, unused-ignore]
        load, run_statement = machinery._find_and_load, builtins.__import__

        def load_module(name: str, *arguments: Any) -> Any:
            self._note_import(name)
            if name in sys.modules or self._is_in_exempt:
                return load(name, *arguments)
            if name.partition(".")[0] in self._exempt:
                self._is_in_exempt = True
                try:
                    return load(name, *arguments)
                finally:
                    self._is_in_exempt = False
            self._note_effects()
            self.imports[name] = dict.fromkeys(filter(None, [name.rpartition(".")[0]]))
            self._running.append(name)
            try:
                return load(name, *arguments)
            finally:
                self._note_effects()
                self._running.pop()

        def import_statement(
            name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
        ) -> Any:
            """A statement that finds its modules loaded never gets to `load_module`."""
            module = run_statement(name, globals, locals, fromlist, level)
            name = getattr(module, "__name__", name) if level else name
            for imported in (name, *(f"{name}.{member}" for member in fromlist or ())):
                self._note_import(imported, if_known=True)
            return module

        machinery._find_and_load, builtins.__import__ = load_module, import_statement
        try:
            yield
        finally:
            machinery._find_and_load, builtins.__import__ = load, run_statement

    def _note_import(self, name: str, *, if_known: bool = False) -> None:
        if self._running and (not if_known or name in self.imports):
            self.imports[self._running[-1]][name] = None

    def _note_effects(self) -> None:
        """All that has happened since the last call is the doing of the innermost running module, if there is one."""
        source = self._running[-1] if self._running else None
        for added in warnings.filters:
            self._filter_sources.setdefault(added, source)
        made = determinism.generators_made()
        if source and made != self._made:
            self.generators[source] += Counter(made) - Counter(self._made)
        self._made = made

    def hide(self, entry_points: Collection[str]) -> None:
        """Undo the effects, and hide the modules that lead to one. `entry_points` are hidden in any case.

        Code that names `plotly.express` after importing only `plotly` must fail as it would in a cold sandbox.
        """
        filters: dict[str, list[tuple[Filter, bool]]] = defaultdict(list)
        is_appended = False
        for each in list(warnings.filters):
            is_appended = is_appended or each in self._filters_before[-1:]
            if source := self._filter_sources.get(each):
                filters[source].insert(len(filters[source]) if is_appended else 0, (each, is_appended))
                warnings.filters.remove(each)  # type: ignore[attr-defined, unused-ignore]

        importers = defaultdict(list)
        for name, imported in self.imports.items():
            for other in imported:
                importers[other].append(name)
        leading = list(found := {*self.generators, *filters, *self.imports.keys() & entry_points})
        for name in leading:
            leading += (new := [importer for importer in importers[name] if importer not in found])
            found.update(new)
        hidden = {
            name: _Hidden(
                name,
                [other for other in self.imports[name] if other in found],
                self.generators.get(name),
                filters[name],
            )
            for name in found
        }
        if hidden:
            sys.meta_path.insert(0, _Finder(hidden))


class _Hidden:
    """A module that has been taken out of `sys.modules`. One whose import failed is None, but had its effects too."""

    def __init__(
        self, name: str, imports: list[str], generators: Counter[str] | None, filters: list[tuple[Filter, bool]]
    ) -> None:
        self.module: ModuleType | None = sys.modules.pop(name, None)
        self.imports, self.generators, self.filters = imports, generators, filters
        # The package whose attribute it is, if it has been taken from that too.
        self.package: ModuleType | None = None

    def have_effects(self) -> None:
        for kind, count in (self.generators or {}).items():
            determinism.skip_generators(kind, count)
        for (action, message, category, module, line), is_appended in self.filters:
            text, place = (getattr(pattern, "pattern", pattern) or "" for pattern in (message, module))
            warnings.filterwarnings(action, text, category, place, line, is_appended)


class _Finder:
    """Finds and loads the hidden modules."""

    def __init__(self, hidden: dict[str, _Hidden]) -> None:
        self._hidden = hidden
        for name, child in hidden.items():
            parent, _, member = name.rpartition(".")
            comes_with_parent = parent in hidden and name in hidden[parent].imports
            package = hidden[parent].module if parent in hidden else sys.modules.get(parent)
            if child.module and not comes_with_parent and getattr(package, "__dict__", {}).get(member) is child.module:
                child.package = package
                delattr(package, member)

    def find_spec(self, name: str, path: Any = None, target: ModuleType | None = None) -> ModuleSpec | None:
        own = getattr(name in self._hidden and self._hidden[name].module, "__spec__", None)
        if own is None:
            return None
        spec = ModuleSpec(name, self, origin=own.origin, loader_state=own)  # type: ignore[arg-type]
        spec.submodule_search_locations = own.submodule_search_locations
        return spec

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return self._hidden[spec.name].module

    def exec_module(self, module: Any) -> None:
        name, own = module.__spec__.name, module.__spec__.loader_state
        module.__spec__, module.__loader__ = own, own.loader
        # Depth first, as the imports ran. There is no recursion, since the job's own stack may be deep.
        path = [(name, first := self._hidden.pop(name), iter(first.imports))]
        while path:
            name, current, imports = path[-1]
            if following := next(filter(self._hidden.__contains__, imports), None):
                path.append((following, inner := self._hidden.pop(following), iter(inner.imports)))
                continue
            path.pop()
            if current.module:
                sys.modules.setdefault(name, current.module)
            if current.package:
                setattr(current.package, name.rpartition(".")[2], current.module)
            if current.generators or current.filters:
                current.have_effects()
