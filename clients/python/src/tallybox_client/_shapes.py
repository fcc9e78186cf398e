"""Reads a type hint as a JSON Schema, and as the way from JSON data back to a value of that type."""

import collections.abc as abc
import dataclasses
import datetime
import enum
import json
import re
import types
import typing
import uuid
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any, Literal

from ._encoding import encode
from ._models import Json
from .errors import EncodingError

_LISTS = (list, abc.Sequence, abc.MutableSequence, abc.Collection, abc.Iterable)
_SETS = (set, abc.Set, abc.MutableSet)
_DICTS = (dict, abc.Mapping, abc.MutableMapping)
# The attributes under which Pydantic's and annotated-types' constraints hold their values.
_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
_LENGTHS = {"array": "Items", "object": "Properties"}
_DURATION = re.compile(r"(-?)P(?=.)(?:(\d+)D)?(?:T(?=.)(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d+)?)S)?)?")


class Undescribable(TypeError):
    """A hint has no JSON Schema."""


@dataclass(frozen=True)
class Shape:
    schema: Json
    # Raises `ValueError` for data that is not of the type.
    convert: Callable[[Any], Any]


ANYTHING = Shape({}, lambda value: value)


class Shapes:
    """The shapes within one schema, whose `$defs` must be `definitions`."""

    def __init__(self) -> None:
        self.definitions: Json = {}
        self._within: list[Any] = []

    def of(self, hint: Any) -> Shape:
        if any(hint is outer for outer in self._within):
            raise Undescribable(f"{_name(hint)} contains itself")
        self._within.append(hint)
        try:
            return self._of(hint)
        finally:
            self._within.pop()

    def _of(self, hint: Any) -> Shape:
        origin, parts = typing.get_origin(hint) or hint, typing.get_args(hint)
        if hint is Any or hint is object:
            return ANYTHING
        if origin is Annotated:
            return _with_notes(self.of(parts[0]), parts[1:])
        if origin is Literal:
            return _choice(parts)
        if origin in (typing.Union, types.UnionType):
            # An integer must not lose digits by passing for a float.
            return _either([self.of(part) for part in sorted(parts, key=lambda part: part is not int)])
        if getattr(origin, "_name", None) in ("Required", "NotRequired", "ReadOnly"):
            return self.of(parts[0])
        if origin is tuple and parts and parts[-1] is not ...:
            return _fixed_tuple([self.of(part) for part in parts])
        if origin in (*_LISTS, *_SETS, frozenset, tuple):
            kind = list if origin in _LISTS else set if origin in _SETS else origin
            return _array(kind, self.of(parts[0]) if parts else ANYTHING)
        if origin in _DICTS:
            return _mapping(*map(self.of, parts or (str, Any)))
        if isinstance(hint, type) and not parts:
            return self._of_class(hint)
        # A `NewType`, or an alias from a `type` statement.
        if not parts and (meant := getattr(hint, "__supertype__", None) or getattr(hint, "__value__", None)):
            return self.of(meant)
        raise Undescribable(f"{_name(hint)} has no JSON form")

    def _of_class(self, kind: Any) -> Shape:
        if kind in _SCALARS:
            return _SCALARS[kind]
        if issubclass(kind, enum.Enum):
            return _choice(list(kind))
        if hasattr(kind, "model_json_schema"):
            return self._of_model(kind)
        if dataclasses.is_dataclass(kind):
            fields = [field for field in dataclasses.fields(kind) if field.init]
            needed = [field.name for field in fields if field.default is field.default_factory is dataclasses.MISSING]
            return self._of_record(kind, [field.name for field in fields], needed)
        if issubclass(kind, tuple) and hasattr(kind, "_fields"):
            needed = [name for name in kind._fields if name not in kind._field_defaults]
            return self._of_record(kind, kind._fields, needed)
        if hasattr(kind, "__required_keys__"):
            hints = _hints_of(kind)
            return self._of_record(kind, list(hints), [name for name in hints if _is_required(kind, name, hints[name])])
        raise Undescribable(f"{_name(kind)} has no JSON form")

    def _of_record(self, kind: Any, names: Sequence[str], required: Collection[str]) -> Shape:
        hints = _hints_of(kind)
        record = object_of({name: self.of(hints.get(name, Any)) for name in names}, required)
        return Shape(record.schema, lambda value: kind(**record.convert(value)))

    def _of_model(self, model: Any) -> Shape:
        """A Pydantic model describes and checks itself. The prefix keeps two models' definitions apart."""
        prefix = f"{len(self.definitions)}." if self.definitions else ""
        try:
            schema = model.model_json_schema(ref_template=f"#/$defs/{prefix}{{model}}")
        except Exception as error:
            raise Undescribable(f"{_name(model)} has no JSON Schema") from error
        self.definitions |= {prefix + name: part for name, part in schema.pop("$defs", {}).items()}
        return Shape(schema, lambda value: model.model_validate_json(json.dumps(value)))


def object_of(members: Mapping[str, Shape], required: Collection[str], others: Shape | None = None) -> Shape:
    """An object with these members, and with any others only if `others` gives their shape."""

    def convert(value: Any) -> Json:
        if missing := [name for name in required if name not in _expect(value, dict, "an object")]:
            raise ValueError(f"`{missing[0]}` is missing")
        converted = {}
        for name, member in _expect(value, dict, "an object").items():
            if (shape := members.get(name, others)) is None:
                raise ValueError(f"`{name}` is unknown")
            try:
                converted[name] = shape.convert(member)
            except ValueError as error:
                raise ValueError(f"`{name}`: {error}") from None
        return converted

    schema: Json = {"type": "object", "properties": {name: shape.schema for name, shape in members.items()}}
    if required:
        schema["required"] = list(required)
    if others is None or others.schema:
        schema["additionalProperties"] = others.schema if others else False
    return Shape(schema, convert)


def as_json(value: Any) -> Any:
    """A default or a constant as a job would send it."""
    return str(value) if isinstance(value, Decimal) else json.loads(encode(value))


def _name(hint: Any) -> str:
    return f"`{hint.__name__ if isinstance(hint, type) else hint}`"


def _hints_of(kind: type) -> dict[str, Any]:
    try:
        return typing.get_type_hints(kind, localns={kind.__name__: kind}, include_extras=True)
    except Exception as error:
        raise Undescribable(f"the hints of {_name(kind)} cannot be read: {error}") from None


def _is_required(typed_dict: Any, name: str, hint: Any) -> bool:
    """`__required_keys__` misses a mark that is written as text, as postponed annotations are."""
    mark = getattr(typing.get_origin(hint), "_name", None)
    return mark == "Required" or (mark != "NotRequired" and name in typed_dict.__required_keys__)


def _expect(value: Any, kinds: type | tuple[type, ...], what: str) -> Any:
    if not isinstance(value, kinds) or (isinstance(value, bool) and kinds is not bool):
        raise ValueError(f"{json.dumps(value)[:100]} is not {what}")
    return value


def _with_notes(shape: Shape, notes: Sequence[Any]) -> Shape:
    """Text in `Annotated` is a description. Constraints go into the schema, by which the service checks each call."""
    schema = dict(shape.schema)
    unit = _LENGTHS.get(str((schema.get("anyOf") or [schema])[0].get("type")), "Length")
    keywords = _BOUNDS | {"min_length": f"min{unit}", "max_length": f"max{unit}", "multiple_of": "multipleOf"}
    for note in (part for each in notes for part in (each, *getattr(each, "metadata", ()))):
        if isinstance(text := getattr(note, "description", note), str):
            schema["description"] = text
        if isinstance(pattern := getattr(note, "pattern", None), str):
            schema["pattern"] = pattern
        for attribute, keyword in keywords.items():
            if isinstance(bound := getattr(note, attribute, None), int | float | Decimal):
                schema[keyword] = bound
    return Shape(schema, shape.convert)


def _choice(options: Sequence[Any]) -> Shape:
    try:
        values = [as_json(option) for option in options]
    except EncodingError as error:
        raise Undescribable(str(error)) from None

    def convert(value: Any) -> Any:
        for option, sent in zip(options, values, strict=True):
            if sent == value and isinstance(sent, bool) == isinstance(value, bool):
                return option
        raise ValueError(f"{json.dumps(value)[:100]} is none of {json.dumps(values)}")

    kinds = {type(value) for value in values}
    return Shape((_SCALARS[kinds.pop()].schema if kinds in ({str}, {int}) else {}) | {"enum": values}, convert)


def _either(shapes: Sequence[Shape]) -> Shape:
    def convert(value: Any) -> Any:
        faults = []
        for shape in shapes:
            try:
                return shape.convert(value)
            except ValueError as error:
                faults.append(str(error))
        raise ValueError(", and ".join(faults))

    return Shape({"anyOf": [shape.schema for shape in shapes]}, convert)


def _array(kind: Any, item: Shape) -> Shape:
    schema = {"type": "array", "items": item.schema}
    return Shape(schema, lambda value: kind(map(item.convert, _expect(value, list, "a list"))))


def _fixed_tuple(items: Sequence[Shape]) -> Shape:
    def convert(value: Any) -> tuple[Any, ...]:
        if len(_expect(value, list, "a list")) != len(items):
            raise ValueError(f"the list has {len(value)} items, not {len(items)}")
        return tuple(item.convert(part) for item, part in zip(items, value, strict=True))

    count = len(items)
    schemas = [item.schema for item in items]
    return Shape({"type": "array", "prefixItems": schemas, "minItems": count, "maxItems": count}, convert)


def _mapping(key: Shape, item: Shape) -> Shape:
    def convert_key(name: str) -> Any:
        try:
            return key.convert(name)
        except ValueError:
            # JSON has only text for keys, so a number arrives as its digits.
            with suppress(ValueError):
                return key.convert(json.loads(name))
            raise

    def convert(value: Any) -> dict[Any, Any]:
        return {convert_key(name): item.convert(part) for name, part in _expect(value, dict, "an object").items()}

    return Shape({"type": "object"} | ({"additionalProperties": item.schema} if item.schema else {}), convert)


def _integer(value: Any) -> int:
    """JSON Schema counts 7.0 as an integer, and pandas makes it of a 7 beside a null. Beyond 2^53 it may be rounded."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return int(value)
    return int(_expect(value, int, "an integer"))


def _decimal(value: Any) -> Decimal:
    with suppress(ArithmeticError):
        if (number := Decimal(str(_expect(value, (str, int, float), "a decimal")))).is_finite():
            return number
    raise ValueError(f"{json.dumps(value)[:100]} is not a decimal")


def _date(text: str) -> datetime.date:
    """A date from a DataFrame arrives as its midnight."""
    return datetime.date.fromisoformat(text.removesuffix("T00:00:00"))


def _with_offset(text: str) -> str:
    """Before Python 3.11, `fromisoformat` does not read a Z."""
    return re.sub("Z$", "+00:00", text)


def _duration(text: str) -> datetime.timedelta:
    if not (match := _DURATION.fullmatch(text)):
        raise ValueError(text)
    days, hours, minutes, seconds = (float(part or 0) for part in match.groups()[1:])
    return datetime.timedelta(days, seconds, hours=hours, minutes=minutes) * (-1 if match[1] else 1)


def _text_of(format: str, what: str, parse: Callable[[str], Any]) -> Shape:
    def convert(value: Any) -> Any:
        with suppress(ValueError, OverflowError):
            return parse(_expect(value, str, what))
        raise ValueError(f"{json.dumps(value)[:100]} is not {what}")

    return Shape({"type": "string", "format": format}, convert)


_SCALARS: dict[type, Shape] = {
    type(None): Shape({"type": "null"}, lambda value: _expect(value, type(None), "null")),
    bool: Shape({"type": "boolean"}, lambda value: _expect(value, bool, "a boolean")),
    int: Shape({"type": "integer"}, _integer),
    float: Shape({"type": "number"}, lambda value: float(_expect(value, (int, float), "a number"))),
    str: Shape({"type": "string"}, lambda value: _expect(value, str, "text")),
    Decimal: Shape({"type": ["number", "string"], "format": "decimal"}, _decimal),
    uuid.UUID: _text_of("uuid", "a UUID", uuid.UUID),
    datetime.date: _text_of("date", "a date such as 2031-12-31", _date),
    datetime.timedelta: _text_of("duration", "a duration such as PT90S", _duration),
    datetime.time: _text_of(
        "time", "a time such as 23:59:00", lambda text: datetime.time.fromisoformat(_with_offset(text))
    ),
    datetime.datetime: _text_of(
        "date-time",
        "a time such as 2031-12-31T23:59:00",
        lambda text: datetime.datetime.fromisoformat(_with_offset(text)),
    ),
}
