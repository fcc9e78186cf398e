"""The import directions in docs/architecture.md hold, and no Rust files import each other in a circle."""

import graphlib
import re
from pathlib import Path

import pytest

SOURCE = Path(__file__).resolve().parents[1] / "src"
FRONT = {"service", "domain"}
MAY_IMPORT = {
    "domain": set(),
    "metrics": {"domain"},
    "tasks": set(),
    "ingest": {"domain"},
    "store": {"domain"},
    "sandbox": {"domain"},
    "engine": {"domain", "sandbox", "metrics", "tasks"},
    "service": {"domain", "ingest", "store", "sandbox", "engine", "metrics", "tasks"},
    "web": FRONT,
    "http": FRONT | {"web"},
    "mcp": FRONT,
    "compat": FRONT | {"web"},
    "console": FRONT | {"web"},
}
# The engine runs jobs. It knows nothing of callers, requests or records.
HIDDEN_FROM_THE_ENGINE = {"access", "refusal", "request", "record", "turn", "query_result"}


def module_of(file):
    steps = file.relative_to(SOURCE).with_suffix("").parts
    return steps[:-1] if steps[-1] in ("mod", "lib") else steps


def code_of(file):
    """A file without its comments and its unit tests."""
    return re.sub(r"//.*", "", re.split(r"#\[cfg\(test\)\]\nmod tests \{", file.read_text())[0])


CODE = {module_of(file): code_of(file) for file in SOURCE.rglob("*.rs") if not {"tests", "tests.rs"} & {*file.parts}}


def expand(tree):
    """The paths in `a::{b, c::{d, e}}`."""
    while group := re.search(r"((?:\w+::)*)\{([^{}]*)\}", tree):
        items = ",".join(group[1] + item.strip() for item in group[2].split(",") if item.strip())
        tree = tree[: group.start()] + items + tree[group.end() :]
    return [path.strip() for path in tree.split(",")]


def absolute(module, path):
    first, *rest = (step for step in path.split(" as ")[0].split("::") if step != "self")
    if first == "crate":
        return tuple(rest)
    if first == "super":
        return absolute(module[:-1], "::".join(rest)) if rest[0] == "super" else (*module[:-1], *rest)
    return (*module, first, *rest) if (*module, first) in CODE else None


def paths_in(module, pattern):
    trees = re.findall(pattern, CODE[module])
    return [found for tree in trees for path in expand(tree) if (found := absolute(module, path))]


def defining_module(path):
    """The file that defines what a path names, behind any re-exports."""
    length = max(length for length in range(len(path) + 1) if path[:length] in CODE)
    module, item = path[:length], path[length : length + 1]
    for exported in paths_in(module, r"pub(?:\(\w+\))? use ([^;]+);") if item else []:
        if exported[-1:] == item and exported[:-1] != module:
            return defining_module(exported)
    return module


def imports(module):
    own_use, inline = r"(?m)^\s*use ([^;]+);", r"(?<!use )(?<![\w:])((?:crate|super)(?:::\w+)+)(?![\w:])"
    paths = paths_in(module, own_use) + paths_in(module, inline)
    if children := [other[-1] for other in CODE if other and other[:-1] == module]:
        body = re.sub(r"(?m)^\s*(pub(\(\w+\))? )?use [^;]+;", "", CODE[module])
        paths += [(*module, child) for child in children if re.search(rf"(?<![\w:]){child}::", body)]
    return {defining_module(path) for path in paths} - {module}


GRAPH = {module: imports(module) for module in CODE}


def test_no_files_import_each_other_in_a_circle():
    assert ("domain", "hash") in GRAPH["domain", "part"], "imports are found"
    graphlib.TopologicalSorter(GRAPH).prepare()


@pytest.mark.parametrize("part", MAY_IMPORT)
def test_each_part_imports_only_the_parts_below_it(part):
    modules = [module for module in CODE if module[:1] == (part,)]
    text = "".join(CODE[module] for module in modules)
    # As it is named, since a front may use what the service passes on.
    named = {path[0] for module in modules for path in paths_in(module, r"use (crate::[^;]+);")}
    assert modules and named | set(re.findall(r"crate::(\w+)", text)) <= MAY_IMPORT[part] | {part}


def test_the_engine_knows_nothing_of_callers_or_records():
    assert all(("domain", name) in CODE for name in HIDDEN_FROM_THE_ENGINE)
    used = {other for module in GRAPH if module[:1] in (("engine",), ("sandbox",)) for other in GRAPH[module]}
    assert not {other[1] for other in used if other[0] == "domain" and other[1:]} & HIDDEN_FROM_THE_ENGINE
