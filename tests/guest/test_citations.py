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


VISITS = [
    {"day": "2031-01-01", "ward": "a", "kg": 70},
    {"day": "2031-02-01", "ward": "a", "kg": 71},
    {"day": "2031-03-01", "ward": "a", "kg": 69},
    {"day": "2031-04-01", "ward": "b", "kg": 80},
    {"day": "2031-05-01", "ward": "b", "kg": 70},
    {"day": "2031-06-01", "ward": "a", "kg": 70},
]
DF = CITE + FRAMES + "df = pd.DataFrame(data)\n"
RIDS = {"none": None, "texts": lambda at: f"r{at}", "numbers": lambda at: at + 1}


def visits(rids):
    return [{"rid": RIDS[rids](at), **row} if RIDS[rids] else row for at, row in enumerate(VISITS)]


def positions(outcome):
    return [position for _, _, position in cited(outcome)]


def assert_refused(outcome):
    assert (outcome.exit["type"], "citations.json" in outcome.parts) == ("ValueError", False), outcome.parts
    assert outcome.exit["message"].startswith("cannot cite") and "Cite only rows" in outcome.exit["hint"]


@needs("pandas")
@pytest.mark.parametrize("rids", RIDS)
@pytest.mark.parametrize(
    ("code", "wanted"),
    [
        ("cite(df)", [0, 1, 2, 3, 4, 5]),
        ("cite(df[df.kg > 70])", [1, 3]),
        ("cite(df.loc[df.kg.idxmax()])", [3]),
        ("cite(df.sort_values('kg').reset_index().head(1))", [2]),
        ("cite(df.set_index('day').tail(1))", [5]),
        ("cite(df.groupby('ward').head(1))", [0, 3]),
        ("cite(df.loc[df.groupby('ward').kg.idxmax()])", [1, 3]),
        ("cite(df[['ward', 'kg']].nlargest(1, 'kg'))", [3]),
        ("cite(df.assign(lb=df.kg * 2.2).tail(1))", [5]),
        ("cite(df.drop(columns='ward').tail(2))", [4, 5]),
        ("cite(df.astype({'kg': float, 'ward': 'category'}).tail(2))", [4, 5]),
        ("cite(df.tail(2).itertuples())", [4, 5]),
        ("cite(row for _, row in df.tail(2).iterrows())", [4, 5]),
        ("df['day'] = pd.to_datetime(df.day); cite(df[::-1].reset_index(drop=True).head(1))", [5]),
        ("df['day'] = pd.to_datetime(df.day).dt.date; cite(df[::-1].reset_index(drop=True).iloc[0])", [5]),
        ("df['day'] = pd.to_datetime(df.day); cite(df.set_index('day').tail(1))", [5]),
        ("df['day'] = pd.to_datetime(df.day); cite(df.tail(1).to_dict('records'))", [5]),
        ("df['day'] = pd.to_datetime(df.day, utc=True); cite(df[::-1].reset_index(drop=True).head(1))", [5]),
        ("df['at'] = df.index; cite([data[at] for at in df[::-1].reset_index().head(1)['at']])", [5]),
    ],
)
def test_ordinary_selections_from_a_frame_cite_their_own_rows(warm, rids, code, wanted):
    assert positions(warm(DF + code, data=visits(rids))) == wanted


@needs("pandas")
@pytest.mark.parametrize("rids", ["texts", "numbers"])
@pytest.mark.parametrize(
    "code",
    [
        "df['kg'] *= 2.2; cite(df.tail(2))",
        "df['ward'] = df.ward.str.upper(); cite(df.tail(2))",
        "df['day'] = pd.to_datetime(df.day).dt.to_period('Y'); cite(df.tail(2))",
        "cite(df.set_index('rid').tail(2))",
        "cite(df.set_index('rid').kg.tail(2))",
        "cite(df.set_index('rid').index[-2:])",
        "cite(df.set_index('day').rid.tail(2))",
        "cite(df[['rid']].tail(2))",
        "cite(df.rid.to_numpy()[-2:])",
    ],
)
def test_a_rid_outlasts_the_conversion_of_other_columns(warm, rids, code):
    assert positions(warm(DF + code, data=visits(rids))) == [4, 5]


@needs("pandas")
@pytest.mark.parametrize("rids", RIDS)
@pytest.mark.parametrize(
    "aggregate",
    [
        "df.max()",
        "df.count()",
        "df[['kg']].max()",
        "df[['kg']].median()",
        "df.describe()",
        "df.kg.value_counts()",
        "df.groupby('ward').size()",
        "df.groupby('ward').max()",
        "df.groupby('ward', as_index=False).max()",
        "df.groupby('ward').kg.mean()",
        "df.groupby('ward')[['kg']].max()",
        "df.groupby('ward', as_index=False).kg.min()",
        "df.groupby('ward').kg.mean().reset_index().head(1)",
        "df.groupby('ward', as_index=False).count()",
        "df.groupby('kg', as_index=False).size().tail(1)",
        "df.groupby('kg').size().reset_index(name='n').tail(1).to_dict('records')",
        "df.groupby('ward', as_index=False).agg({df.columns[0]: 'first', 'kg': 'sum'})",
        "df.groupby('ward', as_index=False)[df.columns[0]].count()",
        "{'kg': df.kg.median()}",
        "df.kg",
    ],
)
def test_an_aggregate_is_not_a_source_row(warm, rids, aggregate):
    assert_refused(warm(DF + f"cite({aggregate})", data=visits(rids)))


@needs("pandas")
@pytest.mark.parametrize("aggregate", ["df.groupby('ward').mean()", "df.groupby('ward', as_index=False).mean()"])
def test_a_mean_that_equals_a_whole_row_is_refused(warm, aggregate):
    rows = [{"ward": "a", "kg": kg} for kg in (69, 70, 71)]
    assert_refused(warm(DF + f"cite({aggregate})", data=rows))


@needs("pandas")
@pytest.mark.parametrize(
    "code",
    [
        "df['day'] = pd.to_datetime(df.day).dt.to_period('M'); cite(df[::-1].reset_index(drop=True).head(1))",
        "cite(df[['ward', 'kg']][::-1].reset_index(drop=True).head(1))",
        "df['day'] = pd.to_datetime(df.day); df['kg'] += 1; cite(df.head(1))",
    ],
)
def test_a_copy_that_cannot_be_told_from_another_row_is_refused(warm, code):
    assert_refused(warm(DF + code, data=VISITS))


@needs("pandas")
def test_numbers_that_are_not_the_rows_own_rids_are_refused(warm):
    assert_refused(warm(DF + "cite(df.tail(1).index)", data=visits("numbers")))
    assert_refused(warm(DF + "cite(df.tail(1).assign(rid=1))", data=visits("numbers")))


@needs("pandas")
@pytest.mark.parametrize(
    ("days", "conversion"),
    [
        (["13/01/2031", "14/02/2031"], "pd.to_datetime(df.day, dayfirst=True)"),
        (["Jan 5, 2031", "Feb 6, 2031"], "pd.to_datetime(df.day)"),
        (["2031-01-01 08:00", "2031-01-01 09:00"], "pd.to_datetime(df.day)"),
        (["2031-01-01T08:00:00Z", "2031-01-01T09:00:00Z"], "pd.to_datetime(df.day).dt.tz_convert('Europe/Paris')"),
        (["1.10", "2.20"], "df.day.map(__import__('decimal').Decimal)"),
    ],
)
def test_a_converted_column_still_tells_rows_apart(warm, days, conversion):
    code = f"df['day'] = {conversion}; cite(df[::-1].reset_index(drop=True).head(1))"
    assert positions(warm(DF + code, data=[{"day": day, "kg": 70} for day in days])) == [1]


@needs("pandas")
def test_a_date_that_may_be_either_of_two_rows_is_refused(warm):
    code = "df['day'] = pd.to_datetime(df.day, dayfirst=True).dt.normalize(); cite(df[::-1].reset_index().head(1))"
    for days in (["01/02/2031", "02/01/2031"], ["2031-01-01 00:00", "2031-01-01 09:00"]):
        assert_refused(warm(DF + code, data=[{"day": day, "kg": 70} for day in days]))


@needs("pandas")
def test_rows_that_look_alike_can_be_cited_all_together(warm):
    assert positions(warm(DF + "cite(df[['ward', 'kg']])", data=VISITS)) == [0, 1, 2, 3, 4, 5]
    assert positions(warm(DF + "cite(df.tail(1))", data=[{"kg": 70}] * 3)) == [2]


@needs("pandas")
@pytest.mark.parametrize("rids", ["texts", "numbers"])
def test_a_converted_value_may_equal_another_rows(warm, rids):
    assert positions(warm(DF + "df['kg'] -= 1; cite(df[1:2])", data=visits(rids))) == [1]


def test_a_rid_read_from_an_earlier_result_is_never_taken_for_the_latest_ones(warm):
    code = CITE + "cite([row['rid'] for row in results[0]['data']])"
    assert cited(warm(code, parts=conversation([{"rid": "r1", "v": 1}], [{"rid": "r1", "v": 2}]))) == [("q1", "r1", 0)]
    assert_refused(warm(code, parts=conversation([{"rid": 1, "v": 1}], [{"rid": 1, "v": 2}])))


def table(columns, *rows):
    return [dict(zip(columns.split(), row, strict=True)) for row in rows]


SALES = table("shop amt", ("x", -50), ("x", 50), ("y", 10), ("y", 9.6), ("z", 0), ("z", None), ("z", 20), ("z", 40))
FALLS = table("ward falls", ("a", 0), ("a", 2), ("b", 1), ("b", 0))


@needs("pandas")
@pytest.mark.parametrize(
    "form", ["", ".iloc[0]", ".reset_index()", ".reset_index(drop=True)", ".to_dict('records')", ".set_index('shop')"]
)
@pytest.mark.parametrize(
    ("conversion", "at"),
    [("-df.amt", 0), ("-df.amt", 1), ("df.amt.abs()", 0), ("df.amt.round()", 3), ("df.amt.fillna(0)", 5)]
    + [("df.amt * 2", 6), ("df.amt.clip(upper=20)", 7)],
)
def test_a_row_converted_into_another_is_refused(warm, conversion, at, form):
    assert_refused(warm(DF + f"df['amt'] = {conversion}; cite(df.iloc[[{at}]]{form})", data=SALES))


@needs("pandas")
@pytest.mark.parametrize(
    ("rows", "conversion"),
    [
        (table("x y", (1, 2), (1.2, 2.2)), "df.round()"),
        (table("shop amt", ("x", 5), ("X ", 5)), "df.assign(shop=df.shop.str.strip().str.lower())"),
        (table("shop amt", ("x", 5), (None, 5)), "df.ffill()"),
    ],
)
def test_a_row_that_was_tidied_into_another_is_refused(warm, rows, conversion):
    assert_refused(warm(DF + f"cite({conversion}.tail(1))", data=rows))


@needs("pandas")
@pytest.mark.parametrize("rows", [FALLS, [FALLS[at] for at in (1, 2, 0, 3)]], ids=["by ward", "largest first"])
@pytest.mark.parametrize("figure", ["sum", "count", "nunique", "max"])
@pytest.mark.parametrize(
    "form", ["df.groupby('ward', as_index=False).falls.{}()", "df.groupby('ward').falls.{}().reset_index()"]
)
def test_an_aggregate_that_equals_whole_rows_is_refused(warm, rows, figure, form):
    assert_refused(warm(DF + f"cite({form.format(figure)})", data=rows))


@needs("pandas")
@pytest.mark.parametrize("rids", ["texts", "numbers"])
@pytest.mark.parametrize(
    "aggregate",
    [
        "df.groupby('ward').agg(rid=('rid', 'first'), mean_kg=('kg', 'mean')).reset_index()",
        "df.groupby('ward').agg(rid=('rid', 'last'), spread=('kg', np.ptp))",
        "df.groupby(df.day.str[:4].rename('year')).agg(rid=('rid', 'min'), n=('kg', 'size')).reset_index()",
        "df.groupby('ward')[['rid']].first().assign(most=df.groupby('ward').kg.max()).reset_index()",
        "{'rid': data[0]['rid'], 'total': sum(row['kg'] for row in data)}",
    ],
)
def test_a_groups_figure_is_refused_although_it_carries_a_rid(warm, rids, aggregate):
    assert_refused(warm(DF + f"cite({aggregate})", data=visits(rids)))


@needs("pandas")
@pytest.mark.parametrize("with_rids", [False, True])
@pytest.mark.parametrize(
    ("code", "wanted"),
    [
        ("cite(df)", [0, 1, 2, 3]),
        ("cite(df.to_dict('records'))", [0, 1, 2, 3]),
        ("cite(df[df.ward == 'b'].reset_index(drop=True))", [2, 3]),
        ("cite(df.head(1))", [0]),
        ("cite(df[df.falls > 0])", [1, 2]),
        ("cite(df.sort_values('falls').tail(2))", [2, 1]),
        ("cite(df.nlargest(1, 'falls').reset_index())", [1]),
        ("cite(df.loc[df.falls.idxmax()])", [1]),
        ("df.groupby('ward').falls.sum().reset_index(); cite(df.loc[df.groupby('ward').falls.idxmax()])", [1, 2]),
    ],
)
def test_rows_that_differ_only_in_a_number_are_cited_by_their_index_or_all_together(warm, with_rids, code, wanted):
    rows = [{"rid": f"r{at}", **row} for at, row in enumerate(FALLS)] if with_rids else FALLS
    assert positions(warm(DF + code, data=rows)) == wanted


@needs("pandas")
@pytest.mark.parametrize("rids", ["texts", "numbers"])
@pytest.mark.parametrize(
    "columns", ["rename(columns={'kg': 'weight'})", "assign(lb=df.kg * 2.2)[['rid', 'ward', 'lb']]"]
)
def test_one_row_of_each_group_may_have_columns_of_its_own(warm, rids, columns):
    assert positions(warm(DF + f"cite(df.{columns}.groupby('ward').head(1))", data=visits(rids))) == [0, 3]


def test_a_copy_that_differs_from_every_other_row_in_two_numbers_needs_no_index(warm):
    rows = table("year total", (2031, 5), (2032, 7), (2033, 9))
    assert positions(warm(CITE + "cite(dict(data[2]))", data=rows)) == [2]
