"""Recognises the clock, and entropy that the job's seed does not fix. What comes from them flows from the name `?`."""

from __future__ import annotations

import ast
import re
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType

from . import known_calls, scopes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping
    from typing import Any

    # A name with that of its owner, such as `("t", "time")`. It is a source if `t` turns out to be the module `time`.
    Mention = tuple[str, str]

NAME = "?"
SOURCES = frozenset([NAME])
CERTAIN = ("", NAME)

# These are sources whatever they belong to.
_DISTINCTIVE = known_calls.names_in(
    "now utcnow today time_ns perf_counter perf_counter_ns monotonic monotonic_ns process_time process_time_ns"
    " thread_time thread_time_ns clock_gettime clock_gettime_ns default_timer getrusage"
    " getmtime getctime getatime st_mtime st_ctime st_atime st_mtime_ns st_ctime_ns st_atime_ns st_ino"
    " uuid1 uuid4 uuid6 uuid7 urandom getrandom SystemRandom token_bytes token_hex token_urlsafe randbelow"
    " getpid getppid get_ident get_native_id gethostname as_completed imap_unordered"
    " mktemp mkstemp mkdtemp NamedTemporaryFile TemporaryDirectory"
    " Popen popen check_output getoutput getstatusoutput create_subprocess_exec create_subprocess_shell"
)
# These read the clock unless they are given a time, as the argument at this position.
_TIME_ARGUMENT = {"localtime": 0, "gmtime": 0, "ctime": 0, "asctime": 0, "strftime": 1}
_IN_MODULES = {
    "time": {"time", *_TIME_ARGUMENT},
    "timeit": {"timeit", "repeat", "Timer"},
    "secrets": {"choice", "randbits"},
    "subprocess": {"run", "call"},
    "os": {"system", "times"},
    "posix": {"system", "times"},
    "builtins": {"id"},
}
_AMBIGUOUS = frozenset().union(*_IN_MODULES.values())
_PRESENT = frozenset(["now", "today"])
_PARSE_DATES = known_calls.names_in(
    "Timestamp Period to_datetime datetime64 date_range bdate_range period_range DatetimeIndex between"
)
_IN_SQL = (
    r"(?i)\b(?:now|today|random|randomblob|uuid|uuidv[47]|gen_random_uuid|get_current_\w+|transaction_timestamp)\s*\("
    r"|\b(?:current_(?:date|time|timestamp|localtime|localtimestamp)|localtimestamp|using\s+sample|tablesample)\b|'now'"
)
_SHOW = known_calls.names_in("print debug info warning progress")
_FORMAT = known_calls.names_in("round int float str format")


def is_source(module: str, name: str) -> bool:
    return name in _DISTINCTIVE or name in _IN_MODULES.get(module, ())


def may_be_source(name: str) -> bool:
    return name in _DISTINCTIVE or name in _AMBIGUOUS


def is_live_source(value: Any) -> bool:
    """Whether this is one of those functions of a library, or a generator that draws on the system."""
    cls = type(value)
    if cls is MethodType:
        return is_live_source(value.__self__) or is_live_source(value.__func__)
    if cls is BuiltinFunctionType or cls is FunctionType or cls is type:
        return value.__module__ != "__main__" and is_source(value.__module__, value.__name__)
    return type(cls) is type and cls.__name__ == "SystemRandom"


def mention(node: ast.Attribute, call: ast.Call | None = None) -> Mention | None:
    """None if the attribute cannot be a source. `call` is the one that calls it."""
    if node.attr in _DISTINCTIVE:
        return CERTAIN
    if node.attr not in _AMBIGUOUS or (call and len(call.args) > _TIME_ARGUMENT.get(node.attr, len(call.args))):
        return None
    return getattr(node.value, "id", None) or getattr(node.value, "attr", ""), node.attr


def is_meant(found: Mention, variables: Mapping[str, Any]) -> bool:
    owner, name = found
    if not owner:
        return found == CERTAIN or (name == "id" and name not in variables)
    module = variables.get(owner)
    return is_source(owner, name) or (type(module) is ModuleType and is_source(vars(module).get("__name__", ""), name))


def parses_the_present(call_name: str, texts: Iterable[str]) -> bool:
    return call_name in _PARSE_DATES and not _PRESENT.isdisjoint(texts)


def compares_with_the_present(node: ast.Compare) -> bool:
    """Such as `df.day < "today"`."""
    return isinstance(node.ops[0], (ast.Lt, ast.LtE, ast.Gt, ast.GtE)) and not _PRESENT.isdisjoint(
        _texts([node.left, *node.comparators])
    )


def is_in_sql(texts: Iterable[str]) -> bool:
    return any(" " in text and re.search(_IN_SQL, text) for text in texts)


def _texts(nodes: Iterable[Any]) -> list[str]:
    return [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]


def _binds_id(node: Any) -> bool:
    return (node.arg if isinstance(node, ast.arg) else scopes.name_bound_by(node)) == "id"


class Uses:
    """The possible sources in a function.

    One that only times itself, and prints how long it took, must not cast doubt on what it returns. So `kept` are the
    mentions whose value may outlast the call, and `shown` those whose value is only printed. `shown_names` are the
    names that are called without arguments, and only for printing.
    """

    def __init__(self, root: ast.AST) -> None:
        self._parents: dict[Any, Any] = {}
        self._loads: dict[str, list[ast.Name]] = {}
        self._outer: set[str] = set()
        self._modules: dict[str, str] = {}
        self._imported_sources: set[str] = set()
        found: list[tuple[Any, Mention]] = []
        nodes = [root]
        for node in nodes:
            children = scopes.children(node)
            self._parents |= dict.fromkeys(children, node)
            nodes += children
            if mentioned := self._note(node):
                found.append((node, mentioned))
        found += [(node, CERTAIN) for name in self._imported_sources for node in self._loads.get(name, ())]
        if "id" in self._loads and not any(map(_binds_id, nodes)):
            found += [(node, ("", "id")) for node in self._loads.get("id", ())]
        self.kept: set[Mention] = set()
        self.shown: set[Mention] = set()
        for node, (owner, name) in found:
            (self.shown if self._is_only_shown(node) else self.kept).add((self._modules.get(owner, owner), name))
        self.shown_names = {
            name
            for name, loads in self._loads.items()
            if all(self._is_called_bare(node) and self._is_only_shown(node) for node in loads)
        }

    def _note(self, node: Any) -> Mention | None:
        cls = type(node)
        if cls is ast.Name and isinstance(node.ctx, ast.Load):
            self._loads.setdefault(node.id, []).append(node)
        elif cls is ast.Attribute and isinstance(node.ctx, ast.Load):
            parent = self._parents[node]
            return mention(node, parent if getattr(parent, "func", None) is node else None)
        elif cls is ast.Call:
            texts = _texts([*node.args, *(keyword.value for keyword in node.keywords)])
            return CERTAIN if parses_the_present(known_calls.name_of(node), texts) else None
        elif cls is ast.Compare:
            return CERTAIN if compares_with_the_present(node) else None
        elif cls is ast.Constant:
            is_docstring = type(self._parents[node]) is ast.Expr
            return CERTAIN if not is_docstring and is_in_sql(_texts([node])) else None
        elif cls is ast.Global or cls is ast.Nonlocal:
            self._outer.update(node.names)
        elif cls is ast.Import:
            self._modules |= {alias.asname: alias.name for alias in node.names if alias.asname}
        elif cls is ast.ImportFrom:
            sources = (alias for alias in node.names if is_source(node.module or "", alias.name))
            self._imported_sources.update(alias.asname or alias.name for alias in sources)
        return None

    def _is_called_bare(self, node: Any) -> bool:
        call = self._parents[node]
        return type(call) is ast.Call and call.func is node and not call.args

    def _is_only_shown(self, start: Any) -> bool:
        pending, followed = [start], set()
        while pending:
            node = pending.pop()
            parent = self._parents.get(node)
            if isinstance(parent, (ast.BinOp, ast.JoinedStr, ast.FormattedValue, ast.Attribute)):
                pending.append(parent)
            elif isinstance(parent, ast.Call):
                called = known_calls.name_of(parent)
                if (parent.func is node and not parent.args) or called in _FORMAT:
                    pending.append(parent)
                elif called not in _SHOW or any(keyword.arg in ("file", "buf") for keyword in parent.keywords):
                    return False
            elif isinstance(parent, ast.Assign) and len(parent.targets) == 1:
                local = getattr(parent.targets[0], "id", None)
                if local is None or local in self._outer:
                    return False
                pending += () if local in followed else self._loads.get(local, ())
                followed.add(local)
            else:
                return False
        return True
