"""`tallybox.cite` records the source rows behind an answer."""

import json

import pytest
from jobs import FRAMES, conversation, needs, succeeded

CITE = "from tallybox import cite\n"
WITH_RIDS = [{"rid": "a", "v": 3}, {"rid": "b", "v": 1}, {"rid": 7, "v": 2}]
WITHOUT_RIDS = [{"v": 3, "day": "2001-01-01"}, {"v": 1, "day": "2001-01-02"}, {"v": 1, "day": "2001-01-03"}]


def cited(outcome):
    entries = json.loads(succeeded(outcome).parts["citations.json"])
    return [(entry["tool_call_id"], entry["rid"], entry["position"]) for entry in entries]


@pytest.mark.parametrize(
    "code",
    [
        "cite(data[1:])",
        "cite(data[1]); cite(7); cite('b')",
        "cite(row['rid'] for row in data if row['v'] < 3)",
        "cite([{'rid': 'b'}, dict(data[2], v=0)])",
        pytest.param(FRAMES + "df = pd.DataFrame(data); cite(df[df.v < 3])", marks=needs("pandas")),
        pytest.param(FRAMES + "df = pd.DataFrame(data); cite(df.iloc[1]); cite(df.rid[2:])", marks=needs("pandas")),
    ],
)
def test_rows_and_rids_are_cited_once_each(warm, code):
    assert cited(warm(CITE + code, parts=conversation(WITH_RIDS))) == [("q1", "b", 1), ("q1", 7, 2)]


@pytest.mark.parametrize(
    "code",
    [
        "data.sort(key=lambda row: row['day'], reverse=True); cite(data[0])",
        "row = data.pop(); row['v'] = 99; cite(row)",
        "cite([{**row, 'extra': 1} for row in data][2])",
        pytest.param(
            FRAMES + "df = pd.DataFrame(data); df['day'] = pd.to_datetime(df['day']); cite(df.nlargest(1, 'day'))",
            marks=needs("pandas"),
        ),
    ],
)
def test_a_row_without_a_rid_is_cited_by_its_original_position(warm, code):
    assert cited(warm(CITE + code, data=WITHOUT_RIDS)) == [(None, None, 2)]


def test_a_rid_that_two_results_share_is_told_apart_by_its_row(run):
    parts = conversation([{"rid": "a", "v": 9}], WITH_RIDS)
    assert cited(run(CITE + "cite(dict(results[0]['data'][0])); cite('a')", parts=parts)) == [
        ("q1", "a", 0),
        ("q2", "a", 0),
    ]


@pytest.mark.parametrize(
    ("rows", "argument"),
    [(WITH_RIDS, "['a', 'z']"), (WITH_RIDS, "'7'"), (WITHOUT_RIDS, "{'v': 5}"), (WITHOUT_RIDS, "{'v': 1}")],
)
def test_citing_what_is_not_one_of_the_sources_fails_and_records_nothing(warm, rows, argument):
    outcome = warm(CITE + f"cite({argument})", data=rows)
    assert (outcome.exit["type"], outcome.exit["line"]) == ("ValueError", 2)
    assert "citations.json" not in outcome.parts
