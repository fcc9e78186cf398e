"""`tallybox.cite` with rows from `df`, `tallybox.frame` and `tallybox.sql`, in small tables and in large ones."""

import json
from datetime import date, datetime, timezone
from decimal import Decimal

import pytest
from jobs import needs, succeeded
from turns import FORMATS, numbered, turn

pytestmark = needs("pandas", "pyarrow", "duckdb")
CITE = "from tallybox import cite, frame, sql\n"
FALLS = [{"ward": ward, "falls": falls} for ward, falls in (("a", 0), ("a", 2), ("b", 1), ("b", 0))]


def cited(outcome):
    return json.loads(succeeded(outcome).parts["citations.json"])


def positions(outcome):
    return [entry["position"] for entry in cited(outcome)]


def assert_refused(outcome):
    assert "citations.json" not in outcome.parts, outcome.parts["citations.json"]
    assert outcome.exit["message"].startswith("cannot cite"), outcome.exit


@pytest.fixture(scope="module", params=["small", "large", "small with rids", "large with rids", "large json"])
def table(request):
    rows = numbered(2000 if "small" in request.param else 150_000, rids="rids" in request.param)
    return turn(rows, form="json" if "json" in request.param else "parquet")


@pytest.mark.parametrize(
    "code",
    [
        "cite(df[df.id.isin([1500, 7])].sort_values('id', ascending=False))",
        "cite(df.loc[1500]); cite(df.iloc[[7]].reset_index())",
        "cite(frame('t1').loc[[1500, 7], ['id', 'kg']].itertuples())",
        "df.groupby('ward').kg.mean().reset_index(); cite(df.assign(lb=df.kg * 2.2).loc[[1500, 7]])",
        "cite(sql('FROM data WHERE id IN (7, 1500) ORDER BY id DESC'))",
        "cite(sql('FROM t1 WHERE id IN (7, 1500) ORDER BY id DESC').to_dict('records'))",
        "cite(sql('SELECT d.id, kg * 2 AS twice FROM data d WHERE id IN (7, 1500) ORDER BY 1 DESC'))",
        "sql('SELECT ward, avg(kg) AS kg FROM data GROUP BY 1'); rows = sql('FROM data WHERE id < 1600')\n"
        "cite(rows[rows.id.isin([7, 1500])][::-1])",
    ],
)
def test_selected_rows_are_cited_by_their_positions(warm, table, code):
    assert positions(warm(CITE + code, parts=table)) == [1500, 7]


@pytest.mark.parametrize(
    "code",
    [
        "cite(df.groupby('ward', as_index=False).max())",
        "cite(df.groupby('ward', as_index=False)[['id']].min())",
        "cite(df.groupby('ward', as_index=False).agg({df.columns[0]: 'first', 'kg': 'mean'}).iloc[[1, 0]])",
        "cite(df.max())",
        "cite(df[['ward']].head(1))",
        "cite(sql('SELECT ward, max(id) AS id FROM data GROUP BY ward'))",
        "cite(sql('SELECT min(COLUMNS(*)) FROM data'))",
        "cite(sql('SELECT id + 1 AS id FROM data LIMIT 1'))",
        "cite(sql('SELECT * FROM (SELECT count(*) - 1 FROM data) t(id)'))",
        "cite(sql('SELECT id FROM data WHERE false UNION ALL SELECT count(*) - 1 FROM data'))",
        "sql('CREATE VIEW v AS SELECT max(id) AS id FROM data'); cite(sql('FROM v'))",
        "cite(sql('SELECT ward, count(*) FROM data GROUP BY ward'))",
    ],
)
def test_what_only_looks_like_a_row_is_refused(warm, table, code):
    assert_refused(warm(CITE + code, parts=table))


@pytest.mark.parametrize("form", ["json", "parquet"])
@pytest.mark.parametrize(
    "code",
    [
        "cite(sql('SELECT ward, sum(falls) AS falls FROM data GROUP BY ward'))",
        "cite(sql('SELECT * REPLACE (falls + 2 AS falls) FROM data LIMIT 1'))",
        "cite(sql('FROM data').groupby('ward', as_index=False).sum())",
        "rows = sql('FROM data'); rows['falls'] += 2; cite(rows.head(1))",
        "df['falls'] += 2; cite(df.head(1))",
    ],
)
def test_a_figure_that_equals_a_whole_row_is_refused(warm, form, code):
    assert_refused(warm(CITE + code, parts=turn(FALLS, form=form)))


def test_a_selected_row_may_be_equal_to_a_figure_of_another_query(warm):
    code = """sql('SELECT ward, sum(falls) AS falls FROM data GROUP BY ward')
cite(sql('FROM data ORDER BY falls DESC LIMIT 1'))"""
    assert positions(warm(CITE + code, data=FALLS)) == [1]


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("padding", [0, 70_000])
@pytest.mark.parametrize("rows", ["df.tail(2)", "sql('FROM data WHERE n > 0 OR n IS NULL')"])
def test_rows_are_found_whatever_their_types(warm, form, padding, rows):
    def row(n, hour):
        at = None if n is None else datetime(2031, 7, 1, hour, tzinfo=timezone.utc)
        return {"n": n, "at": at, "day": date(2031, 1, 2), "price": Decimal("0.10"), "tags": ["a"]}

    types = {"price": "decimal"} if form == "json" else None
    parts = turn([row(0, 1)] * (padding + 1) + [row(2**53 + 1, 0), row(None, 0)], form=form, types=types)
    assert positions(warm(CITE + f"cite({rows})", parts=parts)) == [padding + 1, padding + 2]


@pytest.mark.parametrize("form", ["json", "parquet"])
@pytest.mark.parametrize(
    "code",
    [
        "cite(frame('old').tail(1))",
        "sql('FROM data'); cite(sql('FROM old ORDER BY id DESC LIMIT 1'))",
        "cite(sql('FROM old ORDER BY id DESC LIMIT 1').rid)",
        "len(df); cite(frame('old').tail(1), table_name='old')",
        "cite('r2', 'old')",
    ],
)
def test_a_row_of_an_earlier_table_is_cited_as_such_although_data_has_it_too(warm, form, code):
    rows = numbered(3, rids=True)
    outcome = warm(CITE + code, parts=turn(rows, earlier={"old": rows}, form=form))
    assert cited(outcome) == [{"tool_call_id": "e1", "rid": "r2", "position": 2, "table_name": "old"}]


@pytest.mark.parametrize("rows", ["old.tail(1)", "old.rid", "old.drop(columns='rid').tail(1)"])
def test_a_row_that_two_tables_in_use_have_needs_a_name(warm, rows):
    table = numbered(3, rids=True)
    outcome = warm(CITE + f"len(df); old = frame('old'); cite({rows})", parts=turn(table, earlier={"old": table}))
    assert_refused(outcome)
    assert "table_name=" in outcome.exit["message"]


@pytest.mark.parametrize("form", FORMATS)
def test_rows_of_data_and_results_are_cited_as_themselves(warm, form):
    code = "len(df); data.reverse(); cite(data[0]); rows = results[0]['data']; rows.reverse(); cite(rows[1])"
    entries = cited(warm(CITE + code, parts=turn(FALLS, FALLS, form=form)))
    assert [(entry["tool_call_id"], entry["position"]) for entry in entries] == [("q2", 3), ("q1", 2)]


def test_a_row_among_millions_is_cited_without_building_them(run):
    parts = turn(numbered(3_000_000), form="parquet")
    code = CITE + "cite(sql('FROM data ORDER BY id DESC LIMIT 2'))"
    assert positions(run(code, parts=parts, timeout_seconds=60)) == [2_999_999, 2_999_998]
