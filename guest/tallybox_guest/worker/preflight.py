"""Preflight: refuses code whose syntax tree uses something that the operator has denied.

This is guidance for a model, not a boundary: code can always build a name at run time.
"""

from __future__ import annotations

import ast
from fnmatch import fnmatchcase

from ..job import source
from ..shared import endings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from ..shared.messages import Ending

# A pattern also covers every name below it.
_PATTERNS = {
    "process_spawn": """
        subprocess _posixsubprocess multiprocessing pty os.system os.popen os.fork os.forkpty os.exec[lv]* os.spawn*
        os.posix_spawn* os.startfile concurrent.futures.ProcessPoolExecutor concurrent.futures.process
        asyncio.create_subprocess_* asyncio.subprocess
    """,
    "native_ffi": "ctypes _ctypes cffi _cffi_backend numpy.ctypeslib",
    "dynamic_code_execution": """
        builtins.eval builtins.exec builtins.compile builtins.__import__ importlib.import_module importlib.__import__
        runpy code.interact code.Interactive* codeop
    """,
}
_ADVICE = {
    "process_spawn": "Starting processes is turned off here. Do the work in this process, with Python's libraries.",
    "native_ffi": "Calling native libraries is turned off here. Use Python or numpy instead.",
    "dynamic_code_execution": (
        "Running code built at run time is turned off here. Write the statements and imports out, and parse text "
        "with json.loads or ast.literal_eval."
    ),
}
_SYNONYMS = {"posix": "os", "__builtins__": "builtins"}
_IMPORTERS = {"builtins.__import__", "importlib.import_module", "importlib.__import__"}
_MAX_MATCH = 200


def first_denial(tree: ast.Module, text: str, rules: list[str]) -> Ending | None:
    """The ending of the job if `tree` breaks one of `rules`, for the earliest place where it does."""
    patterns = [
        (rule, pattern)
        for rule in rules
        for pattern in ([rule.removeprefix("import:")] if rule.startswith("import:") else _PATTERNS[rule].split())
    ]
    matches = [
        (node, rule)
        for node, name in _Names(tree).used()
        for rule, pattern in patterns
        if fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")
    ]
    if not matches:
        return None
    node, rule = min(matches, key=lambda match: (match[0].lineno, match[0].col_offset))
    line = source.split_lines(text)[node.lineno - 1].strip()
    advice = _ADVICE.get(rule) or f"Importing {rule.removeprefix('import:')} is turned off here. Do without it."
    message = f"the rule {rule} denies: {line[:_MAX_MATCH]}"
    hint = f"None of the code ran. {advice}"
    return endings.new(1, "blocked", type=rule, message=message, line=node.lineno, hint=hint)


class _Names:
    """Resolves expressions to the dotted names that they may stand for, through imports and plain assignments."""

    def __init__(self, tree: ast.Module) -> None:
        self._nodes = list(ast.walk(tree))
        self._aliases: dict[str, set[str]] = {"__builtins__": {"builtins"}}
        self._starred: list[str] = []
        # A name that the code defines at top level, such as its own `compile`, is not the built-in one.
        self._defined = {node.name for node in tree.body if isinstance(node, (ast.FunctionDef, ast.ClassDef))}
        self._local: set[ast.Name] = set()
        for node in self._nodes:
            self._bind(node)
        for node in self._nodes:
            if isinstance(node, ast.Assign):
                meanings = self._resolve(node.value)
                for target in node.targets:
                    if isinstance(target, ast.Name):
                        self._aliases.setdefault(target.id, set()).update(meanings)

    def _bind(self, node: ast.AST) -> None:
        if isinstance(node, ast.Import):
            for alias in node.names:
                meaning = alias.name if alias.asname else alias.name.partition(".")[0]
                self._aliases.setdefault(alias.asname or meaning, set()).add(_SYNONYMS.get(meaning, meaning))
        elif isinstance(node, ast.ImportFrom):
            for alias, meaning in zip(node.names, _imported(node), strict=True):
                if alias.name == "*":
                    self._starred.append(meaning.removesuffix(".*"))
                else:
                    self._aliases.setdefault(alias.asname or alias.name, set()).add(meaning)
        elif isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)):
            parameters = {child.arg for child in ast.walk(node.args) if isinstance(child, ast.arg)}
            body = node.body if isinstance(node.body, list) else [node.body]
            names = (child for part in body for child in ast.walk(part) if isinstance(child, ast.Name))
            self._local.update(name for name in names if name.id in parameters)

    def used(self) -> Iterator[tuple[ast.stmt | ast.expr, str]]:
        for node in self._nodes:
            if isinstance(node, ast.Import):
                yield from ((node, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ((node, name) for name in _imported(node))
            elif isinstance(node, ast.expr) and not isinstance(getattr(node, "ctx", None), ast.Store):
                yield from ((node, name) for name in sorted(self._resolve(node)))

    def _resolve(self, node: ast.expr) -> set[str]:
        if isinstance(node, ast.Name) and node not in self._local and node.id not in self._defined:
            if node.id in self._aliases:
                return set(self._aliases[node.id])
            return {f"{module}.{node.id}" for module in ("builtins", *self._starred)}
        if isinstance(node, ast.Attribute):
            return {f"{owner}.{node.attr}" for owner in self._resolve(node.value)}
        if isinstance(node, ast.Call) and node.args:
            called = self._resolve(node.func)
            if called & _IMPORTERS and (module := _text(node.args[0])):
                return {module, module.partition(".")[0]}
            if "builtins.getattr" in called and len(node.args) > 1 and (attribute := _text(node.args[1])):
                return {f"{owner}.{attribute}" for owner in self._resolve(node.args[0])}
        return set()


def _imported(node: ast.ImportFrom) -> list[str]:
    module = "." * node.level + (node.module or "")
    return [f"{_SYNONYMS.get(module, module)}.{alias.name}" for alias in node.names]


def _text(node: ast.expr) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None
