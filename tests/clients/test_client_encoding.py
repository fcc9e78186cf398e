"""Rows to JSON, which needs no service."""

import collections
import dataclasses
import datetime as dt
import enum
import io
import json
import sqlite3
from contextlib import closing
from decimal import Decimal

import pytest
from tallybox_client._callers import ThisThread
from tallybox_client._encoding import encode
from tallybox_client._sources import rows_of
from tallybox_client.errors import EncodingError


def encoded(result):
    return json.loads(encode(rows_of(result, ThisThread())))


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (Decimal("0.10000000000000000001"), "0.10000000000000000001"),
        (Decimal("NaN"), "null"),
        (float("nan"), "null"),
        (float("-inf"), '"-Infinity"'),
        (2**70, "1180591620717411303424"),
        (dt.date(2024, 1, 2), '"2024-01-02"'),
        (dt.datetime(2024, 1, 2, 3, tzinfo=dt.timezone.utc), '"2024-01-02T03:00:00+00:00"'),
        (dt.timedelta(seconds=-90.5), '"-PT90.5S"'),
        (dt.timedelta(seconds=100), '"PT100S"'),
        (dt.timedelta(0), '"PT0S"'),
        (b"\0\xff", '{"base64":"AP8="}'),
        (b"text", '{"base64":"dGV4dA=="}'),
        ({10, 9}, "[9,10]"),
        (enum.Enum("Sex", {"F": "female"}, type=str).F, '"female"'),
        (enum.IntEnum("Grade", {"HIGH": 3}).HIGH, "3"),
        (collections.namedtuple("Pair", "x y")(1, 2), "[1,2]"),
        ({1: [True, None]}, '{"1":[true,null]}'),
        ([Decimal("2.50"), Decimal("1E+400"), Decimal("-0")], "[2.50,1E+400,-0]"),
        ([Decimal("sNaN"), Decimal("Infinity")], '[null,"Infinity"]'),
        ([1.0, -0.0, 1e22, 5e-324], "[1.0,-0.0,1e+22,5e-324]"),
        ("é😀\u2028\x7f\f/\ud83d", r'"\u00e9\ud83d\ude00\u2028\u007f\f/\ud83d"'),
        ({"b": 1, "é": 2, "a": 3, "\ud83d": 4}, r'{"b":1,"\u00e9":2,"a":3,"\ud83d":4}'),
        ({None: 1, (1, "a"): 2, dt.date(2024, 1, 2): 3}, r'{"null":1,"[1,\"a\"]":2,"2024-01-02":3}'),
    ],
)
def test_a_value_keeps_its_meaning(value, text):
    assert encode(value).decode() == text


def test_records_of_any_kind_become_objects():
    with closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        row = database.execute("SELECT 1 AS n").fetchone()
    records = [row, collections.namedtuple("Row", "n")(2), dataclasses.make_dataclass("Row", ["n"])(3)]
    assert encoded(records) == [{"n": 1}, {"n": 2}, {"n": 3}]


@pytest.mark.parametrize(
    ("result", "cause"),
    [
        (None, "NoneType"),
        (iter([{"n": 1}]), "list of rows"),
        ([(1, 2)], "column names"),
        ([{"scan": io.BytesIO()}], '"scan": a BytesIO'),
        ([{"z": [1j]}], '"z": a complex'),
        ([{1: "a", "1": "b"}], "two keys"),
        ([{"😀": "a", "\ud83d\ude00": "b"}], "two keys"),
    ],
)
def test_what_has_no_faithful_form_is_refused(result, cause):
    with pytest.raises(EncodingError, match=cause):
        encoded(result)


def test_a_dataframe_keeps_its_types_and_gaps(require):
    pd = require("pandas")
    frame = pd.DataFrame(
        {"id": pd.array([2**60 + 1, None], "Int64"), "x": [0.5, None], "at": pd.to_datetime(["2024-01-02", None])}
    )
    assert encoded(frame) == [
        {"id": 2**60 + 1, "x": 0.5, "at": "2024-01-02T00:00:00"},
        {"id": None, "x": None, "at": None},
    ]


def test_index_labels_are_kept_and_row_numbers_are_not(require):
    frame = require("pandas").DataFrame({"k": ["a", "b"], "n": [1, 2]})
    assert encoded(frame[frame.n > 1]) == [{"k": "b", "n": 2}]
    assert encoded(frame.groupby("k").agg({"n": ["sum"]}))[0] == {"k": "a", "n_sum": 1}
    assert encoded(frame.set_index("k", drop=False))[0] == {"k": "a", "n": 1}
    assert encoded(frame[["n", "n"]])[0] == {"n": 1, "n_2": 1}


def test_an_arrow_table_becomes_rows(require):
    assert encoded(require("pyarrow").table({"dose": [Decimal("2.5"), None]})) == [{"dose": 2.5}, {"dose": None}]


def test_numpy_times_do_not_become_integers(require):
    np = require("numpy")
    values = [np.datetime64("2024-01-02T03:04:05", "ns"), np.datetime64("NaT", "ns"), np.timedelta64(10**9, "ns")]
    assert json.loads(encode(values)) == ["2024-01-02T03:04:05.000000000", None, "PT1S"]


def test_a_value_that_contains_itself_is_refused():
    row = {}
    row["self"] = [row]
    with pytest.raises(EncodingError, match="contains itself"):
        encode(row)
