"""Walks the cell's statements in order. Both sides of a branch are taken, and a loop until it adds no flow."""

from __future__ import annotations

import ast

from . import effects, known_calls, scopes, unseeded
from .expressions import parsed
from .inspection import reading_class
from .values import CLASS, EMPTY, LIBRARY, NOTHING, PLAIN, TABLE, Value, either

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .expressions import Expressions
    from .variables import Variables

# The variable in which the worker keeps the value of a cell's last expression.
_FINAL_VALUE = "__final_value__"


class Statements:
    def __init__(self, variables: Variables, expressions: Expressions) -> None:
        self._variables = variables
        self._expressions = expressions
        self._outcome = variables.outcome
        # What has decided, in the innermost loop, to leave a pass early.
        self._exits: frozenset[str] = EMPTY
        # Everything that has been computed with, for a handler of exceptions: any of it may have raised.
        self._evaluated: frozenset[str] = EMPTY

    def cell(self, body: list[Any], failed_line: int | None) -> None:
        """`failed_line` is where the cell raised, 0 if that is not known, and None if it ran to its end."""
        variables = self._variables
        if failed_line is None:
            ran, doubtful = body, []
        else:
            ran = [each for each in body if each.end_lineno < failed_line]
            doubtful = [each for each in body[len(ran) :] if not failed_line or _first_line(each) <= failed_line]
        if ran and not doubtful and failed_line is None and _is_final_expression(ran[-1]):
            self._block(ran[:-1])
            self._final_expression(ran[-1])
            return
        self._block(ran)
        mark, variables.is_sure = variables.mark(), False
        self._block(doubtful)
        variables.stop_anywhere_since(mark)

    def _block(self, body: list[Any]) -> None:
        for statement in body:
            self._expressions.count_step()
            if not self._variables.is_in_loop:
                self._variables.line = statement.lineno
            _HANDLERS.get(type(statement).__name__, Statements._other)(self, statement)

    def _uncertain(self, body: list[Any], deciding: frozenset[str]) -> None:
        variables = self._variables
        control, is_sure = variables.control, variables.is_sure
        variables.control, variables.is_sure = control | deciding, False
        self._block(body)
        variables.control, variables.is_sure = control, is_sure

    def _evaluate(self, node: Any, how: Callable[[Any], Value] | None = None, lines: Any = None) -> Value:
        """A whole expression, with the files that were read and written on its lines."""
        variables, lines = self._variables, lines or node
        control = variables.control
        read, written = variables.storage.logged(lines)
        variables.control |= read
        value = (how or self._expressions.value)(node).with_sources(read)
        variables.control = control
        self._evaluated |= value.sources
        if not written:
            return value
        variables.heap.write(written, value.sources | control)
        return value.with_objects(LIBRARY if value.kind == PLAIN else value.kind, value.objects | written)

    def _condition(self, node: Any) -> frozenset[str]:
        return self._evaluate(node, self._expressions.used).sources

    def _other(self, statement: Any) -> None:
        for child in scopes.children(statement):
            if isinstance(child, ast.expr):
                self._condition(child)

    def _final_expression(self, statement: Any) -> None:
        self._variables.line = statement.lineno
        node = statement.value
        # Its value is shown, which is a use. A cursor, though, keeps what it executed for a later cell.
        value = self._expression(
            statement, is_used=isinstance(node, ast.Call) and known_calls.name_of(node) != "execute"
        )
        self._variables.may_bind("_", Value(value.sources, value.kind, value.objects))

    def _expression(self, statement: Any, *, is_used: bool = False) -> Value:
        node, expressions, variables = statement.value, self._expressions, self._variables
        if not isinstance(node, ast.Call):
            return self._evaluate(node, expressions.used, statement)
        function: Any = node.func
        if getattr(function, "id", None) == "exec" and len(node.args) == 1 and (tree := parsed(node.args[0], "exec")):
            self._block(tree.body)
            return NOTHING
        if getattr(function, "attr", None) == "clear" and isinstance(function.value, ast.Name):
            variables.empty(function.value.id)
        return self._evaluate(node, lambda call: expressions.call(call, is_used=is_used), statement)

    def _assignment(self, statement: Any) -> None:
        node = statement.value
        targets = getattr(statement, "targets", None) or [statement.target]
        if node is None:
            return
        if len(targets) == 1 and _pair_up(targets[0], node):
            values = [self._evaluate(element) for element in node.elts]
            for target, value in zip(targets[0].elts, values, strict=True):
                self._expressions.assign(target, value)
            return
        value = self._evaluate(node, lines=statement)
        if value.kind == TABLE and self._is_copied(node, targets[0]):
            value = value.with_objects(TABLE, self._variables.heap.made_at(statement))
        for target in targets:
            self._expressions.assign(target, value)

    def _is_copied(self, node: Any, target: Any) -> bool:
        """Whether this selects from a table, and the variable shows that the selection is no view."""
        if not (isinstance(node, ast.Subscript) and isinstance(target, ast.Name)):
            return False
        indexes = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        return not all(isinstance(index, ast.Slice) for index in indexes) and self._outcome.is_own_table(target.id)

    def _augmented(self, statement: ast.AugAssign) -> None:
        variables, expressions, target = self._variables, self._expressions, statement.target
        old, operand = expressions.used(target), self._evaluate(statement.value, expressions.used, statement)
        new = expressions.combined(statement, [old, operand])
        real = self._outcome.describe(target.id) if isinstance(target, ast.Name) else None
        if old.objects and not (real and real.kind == PLAIN):
            variables.change(old, variables.part_of(operand))
            new = old | Value(new.sources, code=new.code, strings=new.strings)
        expressions.assign(target, new)

    def _deletion(self, statement: ast.Delete) -> None:
        for target in statement.targets:
            self._expressions.assign(target, NOTHING)

    def _if(self, statement: ast.If) -> None:
        variables, deciding = self._variables, self._condition(statement.test)
        before = dict(variables.bound)
        self._uncertain(statement.body, deciding)
        taken, variables.bound = variables.bound, before
        self._uncertain(statement.orelse, deciding)
        if not isinstance(statement.body[-1], ast.Raise):
            if statement.orelse and isinstance(statement.orelse[-1], ast.Raise):
                variables.bound = taken
            else:
                variables.join(taken)

    def _match(self, statement: ast.Match) -> None:
        variables, subject = self._variables, self._evaluate(statement.subject, self._expressions.used)
        deciding, before, ends = subject.sources, dict(variables.bound), []
        for case in statement.cases:
            variables.bound = dict(before)
            pattern = scopes.Scope([case.pattern])
            deciding |= either(map(variables.load, pattern.loads)).sources
            for name in pattern.last_bindings:
                variables.bind(name, subject | variables.part_of(subject))
            deciding |= self._condition(case.guard) if case.guard else EMPTY
            self._uncertain(case.body, deciding)
            ends.append(variables.bound)
        last = statement.cases[-1]
        if last.guard or not isinstance(last.pattern, ast.MatchAs) or last.pattern.pattern:
            ends.append(before)
        for end in ends:
            variables.join(end)

    def _loop(self, statement: Any) -> None:
        variables = self._variables
        iterated = (
            NOTHING if isinstance(statement, ast.While) else self._evaluate(statement.iter, self._expressions.used)
        )
        outer_exits, was_in_loop = self._exits, variables.is_in_loop
        self._exits, variables.is_in_loop = EMPTY, True
        size = None
        while size != (size := (variables.size(), len(self._exits))):
            mark = variables.mark()
            if isinstance(statement, ast.While):
                deciding = self._condition(statement.test) | self._exits
            else:
                deciding = iterated.sources | self._exits
                self._expressions.assign(statement.target, variables.part_of(iterated).with_sources(deciding))
            self._uncertain(statement.body, deciding)
            variables.stop_anywhere_since(mark)
        self._exits, variables.is_in_loop = outer_exits, was_in_loop
        mark = variables.mark()
        self._uncertain(statement.orelse, deciding)
        variables.stop_anywhere_since(mark)

    def _leave_pass(self, _: Any) -> None:
        self._exits |= self._variables.control

    def _try(self, statement: Any) -> None:
        variables = self._variables
        mark, outer, self._evaluated = variables.mark(), self._evaluated, EMPTY
        self._uncertain(statement.body, EMPTY)
        deciding, self._evaluated = self._evaluated, self._evaluated | outer
        completed = variables.bound
        variables.stop_anywhere_since(mark)
        interrupted, variables.bound = variables.bound, completed
        self._uncertain(statement.orelse, deciding)
        for handler in statement.handlers:
            other, variables.bound = variables.bound, dict(interrupted)
            if handler.name:
                variables.bind(handler.name, Value(deciding))
            self._uncertain(handler.body, deciding)
            if isinstance(handler.body[-1], ast.Raise):
                variables.bound = other
            else:
                variables.join(other)
        self._block(statement.finalbody)

    def _with(self, statement: Any) -> None:
        variables, may_swallow = self._variables, False
        for item in statement.items:
            manager = self._evaluate(item.context_expr, self._expressions.used)
            may_swallow |= bool(manager.code) or "suppress" in ast.dump(getattr(item.context_expr, "func", item))
            if item.optional_vars:
                self._expressions.assign(item.optional_vars, manager)
        mark = variables.mark()
        if may_swallow:
            self._uncertain(statement.body, EMPTY)
            variables.stop_anywhere_since(mark)
        else:
            self._block(statement.body)

    def _import(self, statement: Any) -> None:
        """What is imported does not depend on why it was, so no condition flows into it."""
        variables = self._variables
        control, variables.control = variables.control, EMPTY
        read, _ = variables.storage.logged(statement)
        for alias in statement.names:
            origin = getattr(statement, "module", None) or alias.name
            module = variables.imported(origin, read)
            if not module.objects and isinstance(statement, ast.ImportFrom):
                module = variables.imported(f"{origin}.{alias.name}", read)
            if isinstance(statement, ast.ImportFrom) and unseeded.is_source(origin, alias.name):
                module = module.with_sources(unseeded.SOURCES)
            if alias.name != "*":
                variables.bind(scopes.name_bound_by(alias) or "", module, alias)
            for name in self._outcome.exported_by(origin) if alias.name == "*" else ():
                variables.bind(name, module if module.objects else self._outcome.describe(name) or NOTHING)
        variables.control = control

    def _function(self, statement: Any) -> None:
        self._define(statement, self._evaluate(statement, self._expressions.function))

    def _class(self, statement: ast.ClassDef) -> None:
        variables, expressions = self._variables, self._expressions
        bases = either(map(self._evaluate, [*statement.bases, *(keyword.value for keyword in statement.keywords)]))
        variables.scopes.append({})
        self._block(statement.body)
        members = variables.scopes.pop().values()
        code = expressions.definitions_of(statement) | bases.code | {reading_class(statement.name)}
        objects = variables.heap.made_at(statement, either(each for each in members if not each.code).objects)
        self._define(statement, Value(bases.sources | either(members).sources, CLASS, objects, code))

    def _define(self, statement: Any, value: Value) -> None:
        variables = self._variables
        for node in reversed(statement.decorator_list):
            decorator = self._evaluate(node)
            if decorator.code:
                run = effects.Run(variables, decorator.sources | value.sources)
                run.add(decorator, effects.CALLED)
                run.finish(value)
                decorator = decorator.with_sources(run.sources)
            wrappers = frozenset(inner for each in decorator.code for inner in each.with_nested() if inner is not each)
            kind = value.kind if value.kind == CLASS or decorator.code else LIBRARY
            value = Value(value.sources | decorator.sources, kind, value.objects, value.code | wrappers)
        variables.bind(statement.name, value, statement)


def _first_line(statement: Any) -> int:
    decorators = getattr(statement, "decorator_list", None)
    return int((decorators[0] if decorators else statement).lineno)


def _is_final_expression(statement: Any) -> bool:
    if isinstance(statement, ast.Assign):
        return getattr(statement.targets[0], "id", None) == _FINAL_VALUE
    return isinstance(statement, ast.Expr)


def _pair_up(target: Any, value: Any) -> bool:
    """Whether this is such as `a, b = x, y`, where nothing flows from `y` to `a`."""
    if not (isinstance(target, (ast.Tuple, ast.List)) and isinstance(value, (ast.Tuple, ast.List))):
        return False
    is_unpacked = any(isinstance(element, ast.Starred) for element in (*target.elts, *value.elts))
    return len(target.elts) == len(value.elts) and not is_unpacked


_HANDLERS: dict[str, Callable[[Statements, Any], object]] = {
    "Expr": Statements._expression,
    "AugAssign": Statements._augmented,
    "Delete": Statements._deletion,
    "If": Statements._if,
    "Match": Statements._match,
    "ClassDef": Statements._class,
    **dict.fromkeys(("Assign", "AnnAssign"), Statements._assignment),
    **dict.fromkeys(("For", "AsyncFor", "While"), Statements._loop),
    **dict.fromkeys(("Break", "Continue"), Statements._leave_pass),
    **dict.fromkeys(("Try", "TryStar"), Statements._try),
    **dict.fromkeys(("With", "AsyncWith"), Statements._with),
    **dict.fromkeys(("Import", "ImportFrom"), Statements._import),
    **dict.fromkeys(("FunctionDef", "AsyncFunctionDef"), Statements._function),
}
