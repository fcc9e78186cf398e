"""Works out a function's `Definition` from its syntax tree. That is done once, when the function is defined."""

from __future__ import annotations

import ast

from . import known_calls, scopes, strings, unseeded
from .definition import Definition

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

_CONSTRUCTORS = ("__init__", "__post_init__", "__new__")
_PASS_ITEMS_ON = known_calls.GIVE_A_PART | known_calls.WRAP_CONTAINERS | {"sorted"}
_BRANCHING = (ast.If, ast.While, ast.Try, ast.Match, ast.IfExp, ast.BoolOp)


def summarise(node: Any, enclosing: frozenset[str] = frozenset()) -> list[Definition]:
    """A function, lambda or generator expression, or each method of a class. `enclosing` are the locals around it."""
    if not isinstance(node, ast.ClassDef):
        return [_Summary(node, enclosing).definition]
    methods = []
    for member in scopes.Scope(node.body).definitions:
        methods += (
            summarise(member, enclosing) if isinstance(member, ast.ClassDef) else [_method(member, node, enclosing)]
        )
    return methods


def _method(node: Any, owner: ast.ClassDef, enclosing: frozenset[str]) -> Definition:
    method = _Summary(node, enclosing).definition
    if not hasattr(node, "decorator_list"):
        return method
    decorators = {getattr(each, "id", None) or getattr(each, "attr", None) for each in node.decorator_list}
    method.class_name = owner.name
    method.takes_class = "classmethod" in decorators
    method.takes_self = "staticmethod" not in decorators and bool(method.positional)
    if method.takes_self and method.name not in _CONSTRUCTORS:
        is_changed = method.positional[0] in method.changes | method.may_change
        method.changes_own_state |= is_changed or "cached_property" in decorators
    return method


class _Summary:
    """Follows a body in order, keeping for each local the parameters and outer names whose objects it may be."""

    def __init__(self, node: Any, enclosing: frozenset[str]) -> None:
        is_generator = isinstance(node, ast.GeneratorExp)
        first = node.decorator_list[0] if getattr(node, "decorator_list", None) else node
        name = getattr(node, "name", "<genexpr>" if is_generator else "<lambda>")
        self.definition = definition = Definition(name, first.lineno)
        if is_generator:
            # Its first iterable was evaluated when it was made.
            loop = node.generators[0]
            rest = ast.comprehension(loop.target, ast.Constant(None), loop.ifs, 0)
            body: list[Any] = [ast.ListComp(node.elt, [rest, *node.generators[1:]])]
        else:
            body = node.body if isinstance(node.body, list) else [ast.Return(node.body)]
            definition.positional = [each.arg for each in (*node.args.posonlyargs, *node.args.args)]
            definition.parameters = {each.arg for each in scopes.children(node.args) if isinstance(each, ast.arg)}
        scope = scopes.Scope(body)
        self._declared = scope.globals
        self._locals = (scope.last_bindings.keys() | definition.parameters) - scope.globals - scope.nonlocals
        self._enclosing = enclosing - scope.globals - self._locals
        self._roots: dict[str, set[str]] = {name: {name} & definition.parameters for name in self._locals}
        self._assigned_globals: set[str] = set()
        self._masks: set[str] = set()
        self._depth = 0
        self._visit_all(body)
        uses = unseeded.Uses(ast.Module(body, []))
        definition.unseeded_kept, definition.unseeded_shown = uses.kept, uses.shown
        definition.shown_names = uses.shown_names
        with_state = self._enclosing | (set() if is_generator else _with_mutable_default(node.args))
        definition.changes_own_state |= not with_state.isdisjoint(definition.changes | definition.may_change)
        self.outer_changes = (definition.changes | definition.may_change) & self._enclosing
        for names in (definition.changes, definition.may_change, definition.passes, definition.returns):
            names -= self._enclosing

    def _visit_all(self, nodes: Iterable[Any]) -> None:
        for node in nodes:
            self._visit(node)

    def _visit(self, node: Any, *, is_result_used: bool = True) -> None:
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            self._read(node.id)
        elif isinstance(node, ast.Call):
            self._call(node, is_result_used)
        elif isinstance(node, ast.Expr):
            if not isinstance(node.value, ast.Constant):
                self._visit(node.value, is_result_used=False)
        elif isinstance(node, (ast.Assign, ast.AnnAssign, ast.NamedExpr, ast.AugAssign)):
            self._assignment(node)
        elif isinstance(node, (ast.For, ast.AsyncFor)):
            self._visit(node.iter)
            self._depth += 1
            self._assign(node.target, self._roots_of(node.iter))
            self._visit_all([*node.body, *node.orelse])
            self._depth -= 1
        elif isinstance(node, ast.withitem):
            self._visit(node.context_expr)
            if node.optional_vars:
                self._assign(node.optional_vars, self._roots_of(node.context_expr))
        elif isinstance(node, scopes.COMPREHENSIONS):
            self._comprehension(node)
        elif isinstance(node, (*scopes.FUNCTIONS, ast.ClassDef)):
            self._define(node)
        elif (text := strings.spelled(node)) is not None:
            self._text(text)
            self._visit_all(piece for piece in getattr(node, "values", ()) if not isinstance(piece, ast.Constant))
        elif not isinstance(node, ast.arg):
            self._other(node)

    def _other(self, node: Any) -> None:
        is_branching = isinstance(node, _BRANCHING)
        self._depth += is_branching
        self._visit_all(scopes.children(node))
        self._depth -= is_branching
        if isinstance(node, ast.Attribute):
            self.definition.attributes.add(node.attr)
        if isinstance(node, (ast.Attribute, ast.Subscript)) and not isinstance(node.ctx, ast.Load):
            self.definition.changes |= self._roots_of(node.value)
        elif isinstance(node, (ast.Return, ast.Yield, ast.YieldFrom)) and node.value:
            self.definition.returns |= self._roots_of(node.value)
        elif name := scopes.name_bound_by(node):
            self._bind(name, set())

    def _is_global(self, name: str) -> bool:
        return name not in self._roots and name not in self._enclosing

    def _read(self, name: str) -> None:
        if self._is_global(name) and name not in self._assigned_globals:
            self.definition.reads.add(name)
            self.definition.reads_any_global |= name in ("globals", "eval", "exec")

    def _bind(self, name: str, roots: set[str]) -> None:
        if name in self._roots:
            self._roots[name] = roots | self._roots[name] if self._depth else roots
        elif name in self._declared:
            self.definition.binds.add(name)
            self.definition.returns |= roots
            if not self._depth:
                self._assigned_globals.add(name)
        else:
            self.definition.changes.add(name)

    def _assignment(self, node: Any) -> None:
        if node.value is None:
            return
        self._visit(node.value)
        roots = self._roots_of(node.value)
        if isinstance(node, ast.AugAssign):
            if isinstance(node.target, ast.Name):
                self._read(node.target.id)
            roots = self._roots_of(node.target)
            self.definition.changes |= roots
        for target in getattr(node, "targets", None) or [node.target]:
            self._assign(target, roots)
            if isinstance(target, ast.Name):
                (self._masks.add if self._selects(node.value) else self._masks.discard)(target.id)

    def _assign(self, target: Any, roots: set[str]) -> None:
        if isinstance(target, ast.Name):
            self._bind(target.id, roots)
        elif isinstance(target, (ast.Attribute, ast.Subscript)):
            self._visit(target)
        else:
            for part in scopes.children(target):
                self._assign(part, roots)

    def _comprehension(self, node: Any) -> None:
        outer = dict(self._roots)
        for loop in node.generators:
            self._visit(loop.iter)
            self._roots |= dict.fromkeys(scopes.Scope([loop.target]).last_bindings, self._roots_of(loop.iter))
            self._visit_all(loop.ifs)
        self._visit_all(child for child in scopes.children(node) if not isinstance(child, ast.comprehension))
        self._roots = outer
        if isinstance(node, ast.GeneratorExp):
            self.definition.nested += summarise(node, frozenset(self._enclosing | self._roots.keys()))

    def _define(self, node: Any) -> None:
        """A function inside this one may run during it, so this one may do whatever that one does."""
        self._visit_all(scopes.evaluated_when_defined(node))
        definition, enclosing = self.definition, frozenset(self._enclosing | self._roots.keys())
        if isinstance(node, ast.ClassDef):
            for name in scopes.Scope(node.body).loads:
                self._read(name)
            nested = summarise(node, enclosing)
        else:
            summary = _Summary(node, enclosing)
            nested = [summary.definition]
            for name in summary.outer_changes:
                definition.changes |= self._roots.get(name, {name})
        definition.nested += nested
        for inner in nested:
            definition.changes |= inner.changes - inner.parameters
            definition.may_change |= inner.may_change - inner.parameters
            definition.reads_any_global |= inner.reads_any_global
            for field in ("reads", "binds", "calls", "attributes", "paths", "paths_written", "sql"):
                getattr(definition, field).update(getattr(inner, field))
        if name_bound := scopes.name_bound_by(node):
            self._bind(name_bound, set())

    def _call(self, node: ast.Call, is_result_used: bool) -> None:
        definition, name = self.definition, known_calls.name_of(node)
        arguments = [*node.args, *(keyword.value for keyword in node.keywords)]
        self._visit(node.func)
        for argument in arguments:
            if (text := strings.spelled(argument)) is None:
                self._visit(argument)
            else:
                self._text(text, node)
                self._visit_all(piece for piece in scopes.children(argument) if not isinstance(piece, ast.Constant))
        given = set().union(*map(self._roots_of, arguments))
        definition.passes |= given
        definition.changes.update(*map(self._roots_of, known_calls.changed_arguments(node)))
        if known_calls.writes(name):
            is_dump = name == "dump" or name == "to_sql"
            definition.may_change.update(*map(self._roots_of, arguments[1:] if is_dump else arguments[:1]))
        if isinstance(node.func, ast.Attribute):
            receiver = self._roots_of(node.func.value)
            if known_calls.changes_any_receiver(node):
                definition.changes |= receiver
            elif known_calls.may_change_receiver(node, is_result_used=is_result_used):
                definition.may_change |= receiver
        else:
            definition.calls.add(known_calls.root_of(node.func))

    def _text(self, text: str, call: ast.Call | None = None) -> None:
        """Note a string, which `call` is given. Without a call, it may be on its way to any."""
        definition, name = self.definition, known_calls.name_of(call) if call else ""
        named = strings.words(text) if strings.is_expression(text, name) else set()
        for variable in named | strings.marked_variables(text):
            self._read(variable)
        if " " in text and (name in known_calls.RUN_SQL or (not call and "from" in text.lower())):
            tables = strings.tables_read(text)
            sees_variables = not call or strings.sql_sees_variables(call)
            definition.sql.add((text, sees_variables and any(map(self._is_global, tables))))
        if known_calls.writes(name):
            definition.paths_written |= strings.paths(text)
        elif known_calls.may_open_files(name) or name in ("join", "Path"):
            definition.paths_written |= strings.copy_targets(text)
            definition.paths |= strings.paths(text) - strings.copy_targets(text)

    def _selects(self, index: Any) -> bool:
        """Whether this is a mask or a list of labels, by which only a table can be indexed."""
        if isinstance(index, (ast.Tuple, ast.BinOp, ast.UnaryOp)):
            return any(map(self._selects, scopes.children(index)))
        if isinstance(index, ast.Call):
            return known_calls.name_of(index) in known_calls.GIVE_A_MASK
        return isinstance(index, (ast.Compare, ast.List)) or getattr(index, "id", None) in self._masks

    def _roots_of(self, node: Any) -> set[str]:
        if isinstance(node, ast.Name):
            return set(self._roots.get(node.id, {node.id}))
        if isinstance(node, ast.Subscript) and self._selects(node.slice):
            return set()  # A selection from a table is a copy.
        if isinstance(node, (ast.Attribute, ast.Subscript, ast.Starred, ast.NamedExpr, ast.Await)):
            return self._roots_of(node.value)
        if isinstance(node, ast.Call) and known_calls.name_of(node) in _PASS_ITEMS_ON | {"writer", "cursor"}:
            parts = [getattr(node.func, "value", None), *node.args]
        elif isinstance(node, ast.IfExp):
            parts = [node.body, node.orelse]
        else:
            parts = scopes.children(node) if isinstance(node, (ast.Tuple, ast.BoolOp)) else []
        return set().union(*map(self._roots_of, parts))


def _with_mutable_default(arguments: ast.arguments) -> set[str]:
    positional = [*arguments.posonlyargs, *arguments.args]
    pairs = [
        *zip(positional[::-1], arguments.defaults[::-1], strict=False),
        *zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True),
    ]
    return {each.arg for each, default in pairs if default and not isinstance(default, ast.Constant)}
