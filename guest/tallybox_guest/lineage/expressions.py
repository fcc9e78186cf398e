"""Works out the `Value` of an expression in the cell, and applies what evaluating it changes."""

from __future__ import annotations

import ast
import fnmatch

from . import effects, known_calls, scopes, strings, unseeded
from .calls import Call
from .values import EMPTY, LIBRARY, NOTHING, OTHER, STATELESS, TABLE, Value, either

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .definition import Definition
    from .variables import Variables

_MAX_STEPS = 200_000


class TooIntricate(Exception):
    """Walking the cell would take too long."""


def is_namespace(node: Any) -> bool:
    """Whether this is `globals()`, or what means the same in a cell."""
    is_bare_call = isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and not node.args
    return is_bare_call and node.func.id in ("globals", "locals", "vars")


class Expressions:
    def __init__(
        self,
        variables: Variables,
        definitions_of: Callable[[Any], frozenset[Definition]],
    ) -> None:
        self._variables = variables
        self._heap = variables.heap
        self.definitions_of = definitions_of
        self._steps = 0

    def value(self, node: Any) -> Value:
        """The value, as it is when only stored or passed on."""
        self.count_step()
        handler = _HANDLERS.get(type(node))
        return handler(self, node) if handler else self._operation(node)

    def used(self, node: Any) -> Value:
        """The value, as it is when computed with, which may run the notebook's own code."""
        return effects.use(self._variables, self.value(node))

    def count_step(self) -> None:
        self._steps += 1
        if self._steps > _MAX_STEPS:
            raise TooIntricate

    def assign(self, target: Any, value: Value) -> None:
        variables = self._variables
        if isinstance(target, ast.Name):
            variables.bind(target.id, value, target)
        elif isinstance(target, ast.Starred):
            self.assign(target.value, value.with_objects(OTHER, self._heap.made_at(target, value.objects)))
        elif isinstance(target, (ast.Tuple, ast.List)):
            for element in target.elts:
                self.assign(element, variables.part_of(value))
        elif isinstance(target, ast.Subscript) and is_namespace(target.value):
            self._assign_by_name(target.slice, value)
        else:
            container = self.value(target.value)
            if isinstance(target, ast.Subscript):
                value = value.with_sources(self.used(target.slice).sources)
            variables.change(container, value)
            root = known_calls.root_of(target)
            if (value.code or value.strings) and container.kind == OTHER and variables.exists(root):
                self._add_to_variable(root, value)

    def _add_to_variable(self, name: str, added: Value) -> None:
        """A container that is given functions or strings has them for the rest of the cell."""
        self._variables.bind(name, self._variables.load(name) | Value(code=added.code, strings=added.strings))

    def _assign_by_name(self, key: ast.expr, value: Value) -> None:
        variables = self._variables
        value = value.with_sources(self.used(key).sources)
        if isinstance(key, ast.Constant) and isinstance(key.value, str):
            variables.bind_global(key.value, value)
        else:
            for name in fnmatch.filter(sorted(variables.outcome.rebound), strings.spelled(key) or "*"):
                variables.may_bind(name, value)

    def _look_up_by_name(self, key: ast.expr) -> Value:
        names = fnmatch.filter(self._variables.names(), strings.spelled(key) or "*")
        return self._variables.everything(names).with_sources(self.used(key).sources)

    def _constant(self, node: ast.Constant) -> Value:
        text = strings.spelled(node)
        return Value(strings=frozenset([text])) if text else NOTHING

    def _name(self, node: ast.Name) -> Value:
        if node.id == "id" and not self._variables.exists("id"):
            return Value(self._variables.read_unseeded(), STATELESS)
        return self._variables.load(node.id)

    def _formatted(self, node: ast.JoinedStr) -> Value:
        pieces = [self.value(piece) for piece in node.values]
        return Value(either(pieces).sources, strings=strings.concatenated(piece.strings for piece in pieces))

    def _field(self, node: ast.FormattedValue) -> Value:
        value = self.used(node.value)
        return value.with_sources(self.value(node.format_spec).sources) if node.format_spec else value

    def _attribute(self, node: ast.Attribute) -> Value:
        variables = self._variables
        if getattr(node.value, "id", None) == "__main__":
            return variables.load_global(node.attr)
        owner = self._owner(node)
        part = variables.part_of(effects.use(variables, owner, [node.attr]))
        if owner.code and (methods := effects.named(owner.code, [node.attr])):
            # A bound method is called under no name, as a function is.
            code = frozenset(effects.selected(owner, [node.attr]))
            return Value(
                part.sources, LIBRARY if any(each.takes_self for each in methods) else OTHER, part.objects, code
            )
        return part

    def _owner(self, node: ast.Attribute, call: ast.Call | None = None) -> Value:
        owner, mention = self.value(node.value), unseeded.mention(node, call)
        return owner.with_sources(self._variables.read_if_unseeded(mention)) if mention else owner

    def _subscript(self, node: ast.Subscript) -> Value:
        if is_namespace(node.value):
            return self._look_up_by_name(node.slice)
        part = self._variables.part_of(self.used(node.value))
        return part.with_sources(self.used(node.slice).sources)

    def _starred(self, node: ast.Starred) -> Value:
        return self._variables.part_of(self.used(node.value))

    def _display(self, node: Any) -> Value:
        """A list, tuple, set or dict that is written out."""
        if isinstance(node, ast.Dict):
            items = [self.value(value) for value in node.values]
            items = [item if key else self._variables.part_of(item) for key, item in zip(node.keys, items, strict=True)]
            items += [Value(self.used(key).sources) for key in node.keys if key]
        else:
            items = [self.value(element) for element in node.elts]
        return self._container(node, either(items))

    def _container(self, node: Any, items: Value) -> Value:
        return items.with_objects(OTHER, self._heap.made_at(node, items.objects))

    def _operation(self, node: Any) -> Value:
        operands = [self.used(child) for child in scopes.children(node) if isinstance(child, ast.expr)]
        return self.combined(node, operands)

    def combined(self, node: Any, operands: list[Value]) -> Value:
        """The result of an operator."""
        joined, kinds = either(operands), {operand.kind for operand in operands}
        texts = (
            _combined_strings(node.op, *operands)
            if joined.strings and len(operands) == 2 and hasattr(node, "op")
            else EMPTY
        )
        if TABLE in kinds:
            return Value(joined.sources, TABLE, self._heap.made_at(node))
        if not joined.objects or isinstance(node, (ast.Compare, ast.Slice)):
            return Value(joined.sources, strings=texts)
        held = EMPTY.union(*map(self._heap.parts_of, operands))
        return Value(joined.sources, joined.kind, self._heap.made_at(node, held), joined.code, texts)

    def _comparison(self, node: ast.Compare) -> Value:
        if isinstance(node.ops[0], (ast.In, ast.NotIn)) and is_namespace(node.comparators[0]):
            return Value(self.used(node.left).sources)
        if unseeded.compares_with_the_present(node):
            return self._operation(node).with_sources(self._variables.read_unseeded())
        return self._operation(node)

    def _choice(self, node: ast.IfExp | ast.BoolOp) -> Value:
        variables = self._variables
        first, *rest = node.values if isinstance(node, ast.BoolOp) else (node.test, node.body, node.orelse)
        control, condition = variables.control, self.used(first)
        choices = [condition if isinstance(node, ast.BoolOp) else Value(condition.sources)]
        mark = variables.mark()
        for choice in rest:
            variables.control = control | either(choices if isinstance(node, ast.BoolOp) else [condition]).sources
            choices.append(self.value(choice))
        variables.control = control
        variables.stop_anywhere_since(mark)
        return either(choices)

    def _named(self, node: ast.NamedExpr) -> Value:
        value = self.value(node.value)
        self._variables.bind_global(node.target.id, value)
        return value

    def _awaited(self, node: ast.Await) -> Value:
        return self.used(node.value)

    def _lambda(self, node: ast.Lambda) -> Value:
        return self.function(node)

    def function(self, node: Any) -> Value:
        """A function reads its default arguments now, and its globals only when it is used."""
        defaults = either(map(self.value, [*node.args.defaults, *filter(None, node.args.kw_defaults)]))
        objects = self._heap.made_at(node, defaults.objects)
        return Value(defaults.sources, OTHER, objects, self.definitions_of(node) | defaults.code)

    def _comprehension(self, node: Any) -> Value:
        variables = self._variables
        control, mark = variables.control, variables.mark()
        variables.scopes.append({})
        deciding = EMPTY
        for loop in node.generators:
            iterated = self.used(loop.iter)
            self.assign(loop.target, variables.part_of(iterated))
            deciding |= iterated.sources
            for condition in loop.ifs:
                deciding |= self.used(condition).sources
            variables.control = control | deciding
        if isinstance(node, ast.DictComp):
            items = self.value(node.value).with_sources(self.used(node.key).sources)
        else:
            items = self.value(node.elt)
        variables.scopes.pop()
        variables.control = control
        variables.stop_anywhere_since(mark)
        return self._container(node, items.with_sources(deciding))

    def call(self, node: ast.Call, *, is_used: bool = True) -> Value:
        variables, function = self._variables, node.func
        if is_namespace(node):
            return self._container(node, variables.everything())
        if isinstance(function, ast.Attribute) and is_namespace(function.value):
            if function.attr == "get" and node.args:
                return self._look_up_by_name(node.args[0]) | either(map(self.value, node.args[1:]))
            if function.attr == "keys":
                return NOTHING
        if isinstance(function, ast.Name) and function.id in ("eval", "exec") and not variables.exists(function.id):
            return self._evaluated(node)
        receiver = self._owner(function, node) if isinstance(function, ast.Attribute) else self.value(function)
        arguments = {argument: self.value(argument) for argument in node.args}
        for keyword in node.keywords:
            value = self.value(keyword.value)
            arguments[keyword.value] = value if keyword.arg else variables.part_of(value)
        result = Call(variables, node, receiver, arguments).result(is_used=is_used)
        if receiver.kind == OTHER and getattr(function, "attr", None) in known_calls.ADD_TO_A_CONTAINER:
            added, root = either(arguments.values()), known_calls.root_of(function)
            if (added.code or added.strings) and variables.exists(root):
                self._add_to_variable(root, added)
        return result

    def _evaluated(self, node: ast.Call) -> Value:
        """`eval` or `exec`. Text that is not known may read any variable, and `exec` may change any."""
        variables = self._variables
        given = either(map(self.used, node.args))
        tree = parsed(node.args[0], "eval") if len(node.args) == 1 else None
        if tree is not None:
            return self.value(tree.body)
        is_known = bool(given.strings) and all(_tree_of(text, "exec") for text in given.strings)
        names = (
            set().union(*map(strings.words, given.strings))
            if is_known
            else {*variables.names(), *variables.outcome.rebound}
        )
        reached = variables.everything(filter(variables.exists, names)).with_sources(given.sources)
        reached = effects.use(variables, reached.with_objects(LIBRARY, reached.objects))
        reached = reached.with_objects(OTHER, reached.objects)
        if known_calls.name_of(node) == "exec":
            for name in names & variables.outcome.rebound:
                variables.may_bind(name, reached)
            variables.change(reached, NOTHING, is_deep=True)
        return reached


def _tree_of(text: str, mode: str) -> Any:
    try:
        return ast.parse(text.strip(), mode=mode)
    except (SyntaxError, ValueError):
        return None


def parsed(node: ast.expr, mode: str) -> Any:
    """The syntax tree of a string constant, as if all of it stood on the constant's lines."""
    if not (isinstance(node, ast.Constant) and isinstance(node.value, str)):
        return None
    tree = _tree_of(node.value, mode)
    for part in ast.walk(tree) if tree else ():
        ast.copy_location(part, node)
    return tree


def _combined_strings(operator: ast.AST, left: Value, right: Value) -> frozenset[str]:
    if isinstance(operator, ast.Mod):
        return frozenset(map(strings.with_fields_unknown, left.strings))
    if isinstance(operator, ast.Div):
        return strings.concatenated([left.strings, frozenset("/"), right.strings])
    if isinstance(operator, ast.Add):
        lists = left.strings | right.strings if OTHER in (left.kind, right.kind) else EMPTY
        return lists | strings.concatenated([left.strings, right.strings])
    return EMPTY


_HANDLERS: dict[type, Callable[[Expressions, Any], Value]] = {
    ast.Constant: Expressions._constant,
    ast.Name: Expressions._name,
    ast.JoinedStr: Expressions._formatted,
    ast.FormattedValue: Expressions._field,
    ast.Attribute: Expressions._attribute,
    ast.Subscript: Expressions._subscript,
    ast.Starred: Expressions._starred,
    ast.Compare: Expressions._comparison,
    ast.NamedExpr: Expressions._named,
    ast.Await: Expressions._awaited,
    ast.Lambda: Expressions._lambda,
    ast.Call: Expressions.call,
    **dict.fromkeys((ast.IfExp, ast.BoolOp), Expressions._choice),
    **dict.fromkeys((ast.List, ast.Tuple, ast.Set, ast.Dict), Expressions._display),
    **dict.fromkeys(scopes.COMPREHENSIONS, Expressions._comprehension),
}
