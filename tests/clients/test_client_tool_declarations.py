"""Functions to declarations, and a call's JSON back to their arguments. None of it needs the service."""

from __future__ import annotations

import datetime
import enum
import functools
import json
import sqlite3
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, NewType, Optional, TypedDict

import jsonschema
import pydantic
import pytest
from tallybox_client import QueryResult, Tool
from tallybox_client._tool_results import told_of
from tallybox_client._toolbox import Function, Toolbox
from typing_extensions import NotRequired

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

PatientId = NewType("PatientId", int)


class Unit(enum.Enum):
    MMOL = "mmol/l"
    MG = "mg/dl"


@dataclass
class Span:
    start: datetime.date
    units: list[Unit] = field(default_factory=list)


class Filter(TypedDict):
    span: Span
    limit: NotRequired[int]


class Point(NamedTuple):
    x: float
    y: float = 0.0


class Dose(pydantic.BaseModel):
    unit: Unit
    amount: Decimal


@dataclass
class Tree:
    children: list[Tree]


def taking(hint):
    def tool(value):
        return value

    tool.__annotations__ = {"value": hint}
    return Function(Tool(tool))


def declared(function, **options):
    return Function(Tool(function, **options)).declaration


def called(function, **arguments):
    return Function(Tool(function)).signature.bind(arguments, "the-call")()


def test_a_declaration_comes_from_the_name_the_docstring_and_the_signature():
    def latest_lab(patient: Annotated[int, "The record's number"], unit: Unit = Unit.MG, *, note: str | None = None):
        """The latest value.

        Null if there is none.
        """

    assert declared(latest_lab) == {
        "name": "latest_lab",
        "description": "The latest value.\n\nNull if there is none.",
        "query": False,
        "parameters": {
            "type": "object",
            "properties": {
                "patient": {"type": "integer", "description": "The record's number"},
                "unit": {"type": "string", "enum": ["mmol/l", "mg/dl"], "default": "mg/dl"},
                "note": {"anyOf": [{"type": "string"}, {"type": "null"}], "default": None},
            },
            "required": ["patient"],
            "additionalProperties": False,
        },
    }


DAY = datetime.date(2031, 1, 2)


@pytest.mark.parametrize(
    ("hint", "sent", "value"),
    [
        (int, 7.0, 7),
        (float, 7, 7.0),
        (float | int, 2**60 + 1, 2**60 + 1),
        (Optional[PatientId], None, None),  # noqa: UP045
        (Decimal, "0.10000000000000000001", Decimal("0.10000000000000000001")),
        (Decimal, 0.1, Decimal("0.1")),
        (datetime.date, "2031-01-02T00:00:00", DAY),
        (datetime.date | str, "soon", "soon"),
        (datetime.datetime, "2031-01-02T03:04:05Z", datetime.datetime(2031, 1, 2, 3, 4, 5, 0, datetime.timezone.utc)),
        (datetime.time, "03:04", datetime.time(3, 4)),
        (datetime.timedelta, "-PT90.5S", datetime.timedelta(seconds=-90.5)),
        (uuid.UUID, str(uuid.UUID(int=5)), uuid.UUID(int=5)),
        (Literal[1, True, Unit.MG], True, True),
        (Literal[1, True, Unit.MG], "mg/dl", Unit.MG),
        (Sequence[datetime.date], ["2031-01-02"], [DAY]),
        (frozenset[int], [1, 1], frozenset([1])),
        (tuple[int, ...], [1, 2], (1, 2)),
        (tuple[str, Decimal], ["a", "1.0"], ("a", Decimal("1.0"))),
        (Mapping[int, Unit], {"7": "mg/dl"}, {7: Unit.MG}),
        (dict, {"7": [None]}, {"7": [None]}),
        (Any, {"a": 1.5}, {"a": 1.5}),
        (Filter, {"span": {"start": "2031-01-02", "units": ["mg/dl"]}}, {"span": Span(DAY, [Unit.MG])}),
        (Point, {"x": 1}, Point(1.0, 0.0)),
        (list[Dose], [{"unit": "mg/dl", "amount": "1.10"}], [Dose(unit=Unit.MG, amount=Decimal("1.10"))]),
    ],
)
def test_an_argument_fits_its_schema_and_arrives_as_its_type(hint, sent, value):
    function = taking(hint)
    jsonschema.validate({"value": sent}, function.declaration["parameters"])
    assert repr(function.signature.bind({"value": sent}, "id")()) == repr(value)


@pytest.mark.parametrize(
    ("hint", "sent"),
    [
        (int, True),
        (int, 7.5),
        (int, 1e20),
        (Decimal, "NaN"),
        (Decimal, "much"),
        (datetime.date, "2031-01-02T08:00:00"),
        (datetime.timedelta, "P1M"),
        (Literal[1], True),
        (tuple[int, int], [1]),
        (dict[int, int], {"seven": 7}),
        (Span, {}),
        (Span, {"start": "2031-01-02", "end": None}),
        (Dose, {"unit": "g"}),
    ],
)
def test_an_argument_is_never_bent_to_fit(hint, sent):
    with pytest.raises(ValueError, match="`value`"):
        taking(hint).signature.bind({"value": sent}, "id")


def test_constraints_reach_the_schema():
    def schema_of(hint):
        return taking(hint).declaration["parameters"]["properties"]["value"]

    assert schema_of(Annotated[int, pydantic.Field(gt=0, le=9, description="Rows")]) == {
        "type": "integer",
        "description": "Rows",
        "exclusiveMinimum": 0,
        "maximum": 9,
    }
    assert schema_of(Annotated[list[int], pydantic.Field(max_length=3)])["maxItems"] == 3


def lookup(db: sqlite3.Connection, patient: int, user: str, **filters: int):
    """Finds one."""
    return db, patient, user, filters


def passing_on(function):
    return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))


@pytest.mark.parametrize("wrap", [lambda f: f, passing_on, lambda f: functools.update_wrapper(f, lookup)])
def test_what_a_partial_has_fixed_is_neither_shown_nor_open_to_a_job(wrap):
    tool = Tool(wrap(functools.partial(lookup, "the db", user="ann")), name="lookup")
    function = Function(tool)
    assert list(function.declaration["parameters"]["properties"]) == ["patient"]
    assert function.signature.bind({"patient": 7, "year": 2031.0}, "id")() == ("the db", 7, "ann", {"year": 2031})
    with pytest.raises(ValueError, match="`user` is unknown"):
        function.signature.bind({"patient": 7, "user": 1}, "id")


def test_partials_methods_and_callable_objects_have_names_and_descriptions():
    class Labs:
        def latest(self, unit: Unit, /):
            """The latest."""
            return unit

        async def __call__(self, unit: Unit):
            """All of them."""

    tools = Toolbox.of([functools.partial(lookup, None), Labs().latest, Labs()])
    assert [(each["name"], each["description"]) for each in tools.declarations] == [
        ("lookup", "Finds one."),
        ("latest", "The latest."),
        ("Labs", "All of them."),
    ]
    assert [function.is_concurrent for function in tools.functions.values()] == [False, False, True]
    assert called(Labs().latest, unit="mg/dl") is Unit.MG


def test_the_applications_own_defaults_stay_with_it():
    shared = object()

    def fetch(tool_call_id, api_key: str = "k-123", url="https://a:pw@h", db: pd.Thing = shared, other=shared):
        return tool_call_id, api_key, db, other

    schema = declared(fetch)["parameters"]
    assert schema["properties"] == {"api_key": {"type": "string"}, "url": {}}
    assert called(fetch) == ("the-call", "k-123", shared, shared)


def test_a_schema_of_ones_own_replaces_the_derived_one_and_hints_still_convert():
    def odd(day: datetime.date, blob: bytes):
        return day, blob

    function = Function(Tool(odd, name="a.b-c", description="Mine", parameters={"type": "object"}, query=True))
    assert function.declaration == {
        "name": "a.b-c",
        "description": "Mine",
        "parameters": {"type": "object"},
        "query": True,
    }
    assert function.signature.bind({"day": "2031-01-02", "blob": "x"}, "id")() == (DAY, "x")


@pytest.mark.parametrize(
    ("hint", "is_query"),
    [
        ("pd.DataFrame", True),
        ("pa.Table", True),
        ("psycopg.Cursor[dict[str, Any]]", True),
        (sqlite3.Cursor, True),
        ("QueryResult | sqlite3.Cursor", True),
        (QueryResult, True),
        (list[dict], False),
        ("pd.DataFrame | None", False),
        ("dict[str, pd.DataFrame]", False),
        ("Table", False),
    ],
)
def test_a_function_that_is_annotated_as_giving_a_table_is_a_query(hint, is_query):
    def tool() -> pa.Table: ...

    tool.__annotations__["return"] = hint
    assert (declared(tool)["query"], declared(tool, query=False)["query"]) == (is_query, False)


def test_what_cannot_be_a_tool_is_refused_with_the_reason():
    def unknown(frame: pd.DataFrame): ...

    def grow(tree: Tree): ...

    for tools, error, words in [
        ([lookup], TypeError, "lookup cannot be a tool.*`db`.*`Connection` has no JSON form.*partial"),
        ([unknown], TypeError, "`frame`.*'pd' is not defined"),
        ([grow], TypeError, "`Tree` contains itself"),
        ([lambda: 1], ValueError, "'<lambda>' cannot name a tool"),
        ([taking, taking], ValueError, "two tools are called 'taking'"),
        ([taking, {"name": "other"}], TypeError, "cannot mix"),
        (["taking"], TypeError, "not str"),
        (taking, TypeError, "must be a list"),
    ]:
        with pytest.raises(error, match=words):
            Toolbox.of(tools)


@pytest.mark.parametrize(
    "message",
    [
        "could not connect to postgres://app:hunter2@db/clinic",
        "401 for url 'https://labs.example/v1?patient=7&sig=hunter2'",
        "host=db password=hunter2 user=app",
        "refused Bearer hunter2.hunter2",
        json.dumps({"Authorization": "Basic hunter2", "x-api-key": "a hunter2"}),
        'failed\nTraceback (most recent call last):\n  File "/srv/hunter2.py"',
    ],
)
def test_an_errors_message_is_told_without_credentials_or_a_traceback(message):
    told = told_of(OSError(message))
    assert told.startswith(f"OSError: {message[:4]}") and "hunter2" not in told
