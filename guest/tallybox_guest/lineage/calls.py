"""What one call reads, changes and returns, given the values of its receiver and its arguments."""

from __future__ import annotations

import ast

from . import effects, known_calls, strings, unseeded
from .values import CLASS, DRAWING, EMPTY, LIBRARY, NOTHING, OTHER, PLAIN, STATELESS, TABLE, Value, either, inside

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .definition import Definition
    from .variables import Variables


class Call:
    """`receiver` is the object of a method, or else the function itself."""

    def __init__(
        self,
        variables: Variables,
        node: ast.Call,
        receiver: Value,
        arguments: dict[ast.expr, Value],
    ) -> None:
        self._variables = variables
        self._heap = variables.heap
        self._node = node
        self._name = known_calls.name_of(node)
        self._is_method = isinstance(node.func, ast.Attribute)
        self._receiver = receiver
        self._arguments = arguments
        self._given = either(arguments.values())
        self._sources = receiver.sources | self._given.sources
        self._files: frozenset[int] = EMPTY
        self._returned = NOTHING
        # The notebook's own functions that this call names.
        self._own: set[Definition] = set()
        if receiver.code and receiver.kind != LIBRARY:
            self._own = effects.named(receiver.code, [self._name]) if self._is_method else set(receiver.code)

    def result(self, *, is_used: bool) -> Value:
        if self._given.strings:
            self._read_names_in_strings()
            self._use_files()
            self._read_unseeded_in_strings()
        is_stored = self._receiver.kind == OTHER and self._name in known_calls.ADD_TO_A_CONTAINER and not self._own
        if (self._receiver.code or self._given.code) and not is_stored:
            self._run_own_code()
        if self._given.strings and self._receiver.kind == STATELESS:
            self._follow_tables()
        self._heap.write(self._files, self._sources | self._variables.control)
        if not self._own:
            self._change_as_a_library_does(is_used)
        result = self._own_result() if self._own else self._library_result()
        return Value(self._sources, result.kind, result.objects | self._files, result.code, self._strings())

    def _read_names_in_strings(self) -> None:
        variables, names = self._variables, set()
        for text in self._given.strings:
            names |= strings.marked_variables(text)
            if strings.is_expression(text, self._name):
                tables = map(known_calls.root_of, [self._node.func, *self._arguments])
                names |= strings.words(text).difference(*map(variables.outcome.columns_of, tables))
            if self._may_run_sql() and strings.sql_sees_variables(self._node):
                names.update(effects.variables_in_sql(variables, text))
        for name in filter(variables.exists, names):
            self._sources |= effects.use(variables, variables.load(name)).sources

    def _read_unseeded_in_strings(self) -> None:
        texts = self._given.strings
        names = {self._name}.union(*(each.attributes | each.calls for each in self._own))
        is_parsed = any(unseeded.parses_the_present(name, texts) for name in names)
        if is_parsed or (not names.isdisjoint(known_calls.TAKE_SQL) and unseeded.is_in_sql(texts)):
            self._sources |= self._variables.read_unseeded()

    def _may_run_sql(self) -> bool:
        return self._name in known_calls.RUN_SQL or any(
            not known_calls.RUN_SQL.isdisjoint(each.attributes) for each in self._own
        )

    def _use_files(self) -> None:
        storage, name, texts = self._variables.storage, self._name, self._given.strings
        if known_calls.writes(name) and not self._own:
            self._files |= storage.overwrite(storage.named_by(filter(_names_something, texts), to_write=True))
        elif known_calls.may_open_files(name) and self._receiver.kind not in (TABLE, DRAWING):
            targets = EMPTY.union(*map(strings.copy_targets, texts))
            paths = set().union(*map(strings.paths, texts))
            if texts and known_calls.reads(name):
                paths.update(filter(str.isidentifier, texts))
            sources, self._files = storage.use(storage.named_by(paths - targets))
            self._sources |= sources
            self._files |= storage.overwrite(storage.named_by(targets, to_write=True))

    def _follow_tables(self) -> None:
        """`duckdb` and `tallybox` keep tables in a connection that no variable holds."""
        variables, texts = self._variables, self._given.strings
        is_sure = variables.is_sure and len(texts) == 1
        if self._name in known_calls.RUN_SQL:
            for sql in texts:
                self._sources = variables.storage.run_sql(sql, self._sources | variables.control, is_sure=is_sure)
        elif self._name == "register":
            for table in texts:
                variables.storage.write_table(table, self._sources | variables.control, is_replaced=is_sure)
        elif self._name in ("table", "view") and known_calls.root_of(self._node.func) == "duckdb":
            for table in texts:
                self._sources = variables.storage.run_sql(f"FROM {table}", self._sources, is_sure=False)

    def _run_own_code(self) -> None:
        variables, receiver = self._variables, self._receiver
        run = effects.Run(variables, self._sources)
        if not self._is_method:
            run.add(receiver, effects.CALLED)
        else:
            # A method that is inherited from a library may call any of the notebook's own.
            run.add(receiver, [self._name] if self._own else [each.name for each in receiver.code if each.takes_self])
        callbacks = [value for value in self._arguments.values() if value.code]
        wanted = {name for each in self._own for name in each.attributes} | {"__call__"}
        for callback in callbacks:
            is_looked_into = self._name == "getattr"
            run.add(
                callback, self._given.strings or [each.name for each in callback.code] if is_looked_into else wanted
            )
        run.finish(self._given)
        self._sources, self._files = run.sources, self._files | run.files
        self._returned = run.returned_globals()
        flowing = Value(self._sources)
        for definition in self._own:
            for parameters, argument in self._parameters(definition):
                if any(run.changes_parameter(definition, each, argument) for each in parameters):
                    variables.change(argument, flowing, is_deep=True)
                if not definition.returns.isdisjoint(parameters):
                    self._returned |= argument
        # A library hands a callback the items of its other arguments, but a table only to the callback of `pipe`.
        is_piped = self._name == "pipe"
        for argument in [*self._arguments.values(), *[receiver] * is_piped] if callbacks and not self._own else ():
            is_changed = any(run.changes_an_argument(each, argument) for each in run.ran)
            if is_changed and not argument.code and (is_piped or argument.kind != TABLE):
                variables.change(argument, flowing, is_deep=True)

    def _parameters(self, definition: Definition) -> list[tuple[set[str], Value]]:
        """Each argument, with the parameters that it may be."""
        node, positional = self._node, definition.positional[definition.takes_self :]
        rest = definition.parameters - set(definition.positional)
        is_unpacked = any(isinstance(argument, ast.Starred) for argument in node.args)
        pairs = [
            (rest | set(positional) if is_unpacked else set(positional[at : at + 1]) or rest, self._arguments[argument])
            for at, argument in enumerate(node.args)
        ]
        for keyword in node.keywords:
            parameters = {keyword.arg} & definition.parameters if keyword.arg else rest | set(positional)
            pairs.append((parameters or rest, self._arguments[keyword.value]))
        return pairs

    def _change_as_a_library_does(self, is_used: bool) -> None:
        variables, node, receiver = self._variables, self._node, self._receiver
        given = Value(self._sources, OTHER, self._given.objects)
        if self._name in ("extend", "update"):
            given.objects = self._heap.parts_of(self._given)
        if receiver.objects and self._changes_receiver(is_used):
            variables.change(receiver, given)
        flowing = Value(self._sources)
        if self._draws():
            variables.change(variables.drawing(), flowing)
        for argument in known_calls.changed_arguments(node):
            variables.change(self._arguments[argument], given if self._name.startswith(("set", "heap")) else flowing)
        for value in self._arguments.values() if known_calls.writes(self._name) else ():
            is_dumped = self._name == "dump" and node.args and value is self._arguments[node.args[0]]
            if value.kind == LIBRARY and not is_dumped:
                variables.change(value, flowing)

    def _changes_receiver(self, is_used: bool) -> bool:
        node, kind = self._node, self._receiver.kind
        if not self._is_method:
            return kind not in (TABLE, CLASS)
        if known_calls.changes_any_receiver(node):
            return True
        if kind == TABLE:
            return False
        texts = self._given.strings
        if is_used and self._name in known_calls.RUN_SQL and texts and all(map(strings.is_only_a_query, texts)):
            return False
        return kind == DRAWING or known_calls.may_change_receiver(node, is_result_used=is_used)

    def _draws(self) -> bool:
        is_plotting = self._name in known_calls.DRAW or self._name.startswith("plot")
        return is_plotting and self._is_method and self._receiver.kind != DRAWING and not self._is_on_axes()

    def _is_on_axes(self) -> bool:
        return any(keyword.arg == "ax" for keyword in self._node.keywords)

    def _own_result(self) -> Value:
        heap, receiver, returned = self._heap, self._receiver, self._returned
        held = self._given.objects | returned.objects
        if receiver.kind == CLASS or (self._is_method and any(each.name in effects.CALLED for each in self._own)):
            objects = heap.made_at(self._node, held | heap.held_by(receiver.objects))
            return Value(kind=OTHER, objects=objects, code=receiver.code | self._given.code)
        nested = frozenset(inner for each in self._own for outer in each.nested for inner in outer.with_nested())
        nested = frozenset(inner for inner in nested if inner.name != "<genexpr>")
        objects = heap.made_at(self._node, held if nested else EMPTY) | returned.objects | heap.parts_of(returned)
        if any(each.takes_self and each.positional[0] in each.returns for each in self._own):
            objects |= receiver.objects | heap.parts_of(receiver)
        classes = (self._variables.load_global(name) for each in self._own for name in each.calls & each.reads)
        code = nested.union(returned.code, *(value.code for value in classes if value.kind == CLASS))
        return Value(kind=OTHER, objects=objects, code=code | self._given.code if nested else code)

    def _library_result(self) -> Value:
        heap, node, name, receiver = self._heap, self._node, self._name, self._receiver
        if name in known_calls.GIVE_PLAIN_VALUES and not self._is_method:
            return NOTHING
        if self._draws():
            return self._variables.drawing().with_objects(LIBRARY, self._variables.drawing().objects)
        if receiver.kind == TABLE:
            if name in known_calls.GIVE_A_PART and name not in ("max", "min"):
                return self._variables.part_of(receiver)
            held = receiver.objects if name in known_calls.READ_A_TABLE_LATER else EMPTY
            axes = (value.objects for value in self._arguments.values() if value.kind == LIBRARY)
            return Value(kind=TABLE, objects=heap.made_at(node, held).union(*axes if self._is_on_axes() else ()))
        inputs = self._given if receiver.kind in (STATELESS, PLAIN) else self._given | receiver
        parts = EMPTY.union(*map(heap.parts_of, (receiver, *self._arguments.values())))
        if name == "deepcopy":
            return Value(kind=inputs.kind, objects=heap.made_at(node), code=inputs.code)
        if name in known_calls.GIVE_A_PART and receiver.kind != LIBRARY:
            kind = TABLE if inputs.kind == TABLE else OTHER
            is_default = self._is_method or len(self._arguments) > 1
            return Value(kind=kind, objects=parts | self._given.objects if is_default else parts, code=inputs.code)
        if name in known_calls.COPY_A_CONTAINER and receiver.kind != LIBRARY:
            by_keyword = (self._arguments[keyword.value].objects for keyword in node.keywords)
            held = EMPTY if inputs.kind == TABLE else parts.union(*by_keyword)
            return Value(kind=OTHER, objects=heap.made_at(node, held), code=inputs.code)
        if name in known_calls.WRAP_CONTAINERS and receiver.kind != LIBRARY:
            held = parts | self._given.objects if name in ("partial", "SimpleNamespace") else parts
            return Value(kind=OTHER, objects=heap.made_at(node, held), code=inputs.code)
        # Such as a cursor, a sheet or a CSV writer: writing to it writes to the object that it was made from.
        makers = (value.objects for value in (receiver, *self._arguments.values()) if value.kind in (LIBRARY, DRAWING))
        if name == "copy" or name.startswith(("predict", "transform", "clone")):
            return Value(kind=LIBRARY, objects=heap.made_at(node), code=inputs.code)
        objects = heap.made_at(node, self._given.objects).union(*map(inside, makers))
        if receiver.kind == OTHER and self._is_method:
            objects |= inside(receiver.objects) if self._changes_receiver(True) else EMPTY
        return Value(kind=LIBRARY, objects=objects, code=inputs.code)

    def _strings(self) -> frozenset[str]:
        """The paths or SQL that the result may be."""
        name, receiver = self._name, self._receiver
        pieces = [value.strings for value in self._arguments.values()]
        if name in ("listdir", "iterdir", "scandir"):
            folders = receiver.strings | self._given.strings
            return frozenset(f"{folder}/*.*" for folder in folders) or frozenset(["./*"])
        if not (receiver.strings or self._given.strings):
            return EMPTY
        if name == "format":
            return frozenset(map(strings.with_fields_unknown, receiver.strings))
        if name in ("join", "joinpath", "glob", "rglob", "Path") and not (name == "join" and receiver.strings):
            steps = [receiver.strings, *pieces] if receiver.strings else pieces
            slash = frozenset(["/**/" if name == "rglob" else "/"])
            return strings.concatenated([piece for step in steps for piece in (slash, step)][1:])
        keeps = (known_calls.GIVE_PATHS, known_calls.COPY_A_CONTAINER, known_calls.WRAP_CONTAINERS)
        is_kept = name in ("get", "join", "replace") or any(name in names for names in keeps)
        return receiver.strings | self._given.strings if is_kept and receiver.kind != TABLE else EMPTY


def _names_something(text: str) -> bool:
    return bool(text.strip("*./")) and "\n" not in text
