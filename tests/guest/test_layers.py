"""The guest's modules import each other in one direction, counting imports in functions and under TYPE_CHECKING."""

import ast
import graphlib
import importlib.util
from pathlib import Path

GUEST = Path(__file__).resolve().parents[2] / "guest"
ROOT_PACKAGE = "tallybox_guest"
# What each package, or module outside the packages, may import besides itself.
MAY_IMPORT = {
    ROOT_PACKAGE: set(),
    "shared": set(),
    "sources": {"shared"},
    "job": {"shared", "sources"},
    "results": {"shared", "sources", "job"},
    "diagnosis": {"shared", "sources", "job", "results"},
    "adapters": {"shared", "job", "results", "diagnosis"},
    "lineage": set(),
    "notebook": {"results"},
    "tools": {"shared", "sources", "job", "results"},
    "tallybox": {"results", "tools"},
    "worker": {"shared", "sources", "job", "results", "diagnosis", "adapters", "lineage", "notebook", "tools"},
    "wasi": {"shared", "job", "adapters", "worker"},
    "wasm_host": {"shared"},
    "supervisor": {"shared", "worker", "wasm_host"},
}
FILES = {
    ".".join(path.relative_to(GUEST).with_suffix("").parts).removesuffix(".__init__"): path
    for path in GUEST.rglob("*.py")
    if path != GUEST / "bootstrap.py"
}


def imports_of(module):
    path = FILES[module]
    package = ".".join(path.parent.relative_to(GUEST).parts)
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            origin = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (name if (name := f"{origin}.{alias.name}") in FILES else origin for alias in node.names)


IMPORTS = {module: {name for name in imports_of(module) if name.startswith("tallybox")} for module in FILES}
EDGES = {(module, imported) for module, names in IMPORTS.items() for imported in names}


def layer(module):
    return module.removeprefix(f"{ROOT_PACKAGE}.").partition(".")[0]


def test_every_import_names_a_module_of_the_guest():
    assert {imported for _, imported in EDGES} <= FILES.keys()


def test_no_modules_import_each_other_in_a_circle():
    # The sorter raises CycleError, which names the circle.
    assert set(graphlib.TopologicalSorter(IMPORTS).static_order()) == FILES.keys()


def test_packages_import_each_other_only_in_the_intended_directions():
    assert {layer(module) for module in FILES} == MAY_IMPORT.keys()
    assert [(a, b) for a, b in sorted(EDGES) if layer(b) not in {layer(a), *MAY_IMPORT[layer(a)]}] == []


def test_the_supervisor_enters_the_worker_only_to_warm_it_up_and_to_start_it():
    crossings = {(a, b) for a, b in EDGES if (layer(a), layer(b)) == ("supervisor", "worker")}
    assert crossings == {(f"{ROOT_PACKAGE}.supervisor.fork", f"{ROOT_PACKAGE}.worker.main")}


def test_modules_that_only_hold_types_are_never_loaded(warm):
    code = "import sys\nprint(*sys.modules)"
    loaded = set(warm(code).parts["stdout"].decode().split())
    only_types = {f"{ROOT_PACKAGE}.shared.messages", f"{ROOT_PACKAGE}.diagnosis.failed_job"}
    assert f"{ROOT_PACKAGE}.diagnosis.hints" in loaded
    assert only_types <= FILES.keys() - loaded
