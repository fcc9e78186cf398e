"""Encodes Python's own scalars and containers. Long runs of like items are left to C."""

from __future__ import annotations

import marshal
from collections import OrderedDict, deque
from itertools import chain, islice

from ..known_calls import names_in
from . import members
from .writer import ITEM_COST, OBJECT_COST

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .writer import Writer

NUMBERS = frozenset([type(None), bool, int, float, complex])
SCALARS = NUMBERS | {str}
BASES = (dict, list, tuple, set, frozenset, deque, str, bytes, bytearray, int, float)
# Later versions record which items are the same object, and which strings are interned.
_MARSHAL_VERSION = 2
_SORTING_COST = 8 * ITEM_COST
_PIECE_LENGTH = 64
# So few scalars in a library's object are looked at singly, in case one is an address.
_MAX_ATTRIBUTES = 64
# Columns of these are common, and their `repr` is quicker than their encoder.
_PRINTED = frozenset(
    [("builtins", "NoneType"), ("datetime", "date"), ("datetime", "timedelta"), ("decimal", "Decimal")]
)
_PRINTING_COST = 10 * ITEM_COST
# A library's attribute or key with one of these words in its name may differ from run to run.
_UNSTEADY_WORDS = names_in(
    "time times timestamp date created modified elapsed duration runtime seconds start started end finished"
    " id ids uid uuid pid ident fd fileno port address path dir filename handle hash cache token"
)


def is_steady(name: Any) -> bool:
    return type(name) is str and _UNSTEADY_WORDS.isdisjoint(name.lower().split("_"))


def write(writer: Writer, value: Any, base: Any, allowance: int) -> None:
    """`base` is the one of `BASES` that the value is an instance of."""
    if base is int or base is float:
        writer.raw(marshal.dumps(base.__pos__(value), _MARSHAL_VERSION))
    elif base in (str, bytes, bytearray):
        _string(writer, value, base, allowance)
    elif base is dict:
        _dict(writer, value, allowance)
    elif base is set or base is frozenset:
        _set(writer, value, base, allowance)
    elif (length := base.__len__(value)) * ITEM_COST > allowance:
        writer.label(length)
        items(writer, [base.__getitem__(value, at) for at in writer.sample(length)], allowance // 8)
    else:
        items(writer, list(base.__iter__(value)), allowance)


def items(writer: Writer, values: list[Any], allowance: int) -> None:
    writer.label(len(values))
    types = set(map(type, values))
    if writer.is_in_library and len(values) <= _MAX_ATTRIBUTES:
        _one_by_one(writer, values, max(allowance, len(values) * OBJECT_COST) if types <= SCALARS else allowance)
    elif types <= SCALARS:
        if not _scalars(writer, values, types, allowance):
            _one_by_one(writer, values, allowance)
    elif len(values) * _PRINTING_COST <= allowance and not writer.is_in_library and all(map(_is_printed, types)):
        writer.text(repr(values).encode())
    elif len(values) < 8 or len(types) > 1 or writer.is_in_library or not _rows(writer, values, allowance):
        _one_by_one(writer, values, allowance)


def _is_printed(cls: type) -> bool:
    return (members.module_of(cls), members.name_of(cls)) in _PRINTED


def _scalars(writer: Writer, values: list[Any], types: set[type], allowance: int) -> bool:
    """Returns whether they were short enough to write."""
    if str in types:
        texts = values if len(types) == 1 else [value for value in values if type(value) is str]
        if sum(map(len, texts)) > allowance:
            return False
        if texts is values and (joined := "\0".join(values)).count("\0") < len(values):
            writer.text(joined.encode(errors="surrogatepass"))
            return True
    writer.text(marshal.dumps(values, _MARSHAL_VERSION))
    return True


def _rows(writer: Writer, rows: list[Any], allowance: int) -> bool:
    """Many dicts, lists or tuples are written as one run of all their items. Returns whether they could be."""
    cls = type(rows[0])
    if cls is not dict and cls is not list and cls is not tuple:
        return False
    lengths = list(map(len, rows))
    count = sum(lengths)
    if (len(rows) + count * (2 if cls is dict else 1)) * ITEM_COST > allowance or allowance < OBJECT_COST:
        return False
    writer.label(cls.__name__)
    writer.raw(marshal.dumps(lengths, _MARSHAL_VERSION))
    if cls is dict:
        allowance //= 2
        items(writer, list(chain.from_iterable(rows)), allowance)
    # The share shrinks with each level, so that rows which hold themselves come to an end.
    items(writer, list(chain.from_iterable(map(dict.values, rows) if cls is dict else rows)), allowance * 7 // 8)
    return True


def _one_by_one(writer: Writer, values: list[Any], allowance: int) -> None:
    if len(values) * OBJECT_COST > allowance:
        # Where most are numbers or strings, those can still be written in full.
        others = [at for at, value in enumerate(values) if type(value) not in SCALARS]
        if 0 < len(others) < len(values):
            writer.raw(marshal.dumps(others, _MARSHAL_VERSION))
            items(writer, [value for value in values if type(value) in SCALARS], allowance // 2)
            items(writer, [values[at] for at in others], allowance // 2)
            return
        values = [values[at] for at in writer.sample(len(values), allowance // (8 * OBJECT_COST))]
    sharing = sum(type(value) not in NUMBERS and (type(value) is not str or len(value) > 1000) for value in values)
    share = (allowance - len(values) * ITEM_COST) // max(sharing, 1)
    for value in values:
        writer.value(value, share)


def _string(writer: Writer, value: Any, base: Any, allowance: int) -> None:
    length = base.__len__(value)
    if length <= max(allowance, OBJECT_COST):
        pieces = [slice(None)]
    else:
        writer.label(length)
        pieces = [slice(at, at + _PIECE_LENGTH) for at in writer.sample(length, allowance // OBJECT_COST)]
    for piece in (base.__getitem__(value, each) for each in pieces):
        writer.text(str.encode(piece, errors="surrogatepass") if base is str else bytes(piece))


def _dict(writer: Writer, value: Any, allowance: int) -> None:
    length = dict.__len__(value)
    base: Any = OrderedDict if type(value) is OrderedDict else dict
    most = max(allowance // (2 * ITEM_COST), 2)
    keys, values = base.keys(value), base.values(value)
    if writer.is_in_library:
        # Its keys may be addresses, or in the order of a set of objects.
        pairs = {key: each for key, each in dict.items(value) if is_steady(key)} if length <= most else {}
        keys = sorted(pairs)
        values = map(pairs.get, keys)
    elif length > most:
        writer.label(length)
        most = len(writer.sample(length, most))
        keys, values = (chain(islice(side, most // 2), islice(reversed(side), most // 2)) for side in (keys, values))
    items(writer, list(keys), allowance // 2)
    items(writer, list(values), allowance - min(allowance // 2, length * ITEM_COST))


def _set(writer: Writer, value: Any, base: Any, allowance: int) -> None:
    length = base.__len__(value)
    writer.label(length)
    members = list(base.__iter__(value)) if length * _SORTING_COST <= allowance else []
    if set(map(type, members)) in ({str}, {int}):
        items(writer, sorted(members), allowance)
    elif length * 2 * OBJECT_COST <= allowance:
        writer.raw(b"".join(sorted(writer.apart(member, allowance // length) for member in members)))
    else:  # Any sample would depend on the order.
        writer.is_partial |= length > 0
