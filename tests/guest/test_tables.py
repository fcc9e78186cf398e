"""Frames and rows that come back as tables."""

from jobs import FRAMES, needs, result, succeeded, tables

SALES = FRAMES + "df = pd.DataFrame({'shop': ['x', 'x', 'y'], 'year': [1, 2, 1], 'sold': [1, 2, 4]})\n"


def shapes(outcome):
    return [(table["columns"], table["rows"]) for table in tables(succeeded(outcome))]


@needs("pandas")
def test_frames_in_the_result_are_replaced_by_unique_names(warm):
    outcome = warm(SALES + "result = {'n': 3, 'sales': df, 'parts': [df.head(1), df['sold']]}")
    assert result(outcome) == {"n": 3, "sales": {"table": "sales"}, "parts": [{"table": "parts"}, {"table": "parts-2"}]}
    assert [(t["name"], t["total_rows"]) for t in tables(outcome)] == [("sales", 3), ("parts", 1), ("parts-2", 3)]


@needs("pandas")
def test_index_labels_are_kept_unless_they_only_count_the_rows(warm):
    code = """display(
    df.head(1),
    df.groupby(['shop', 'year']).sum().head(1),
    df.groupby('shop').agg({'sold': ['min', 'max']}).head(1),
    df[['sold']].describe().head(1),
    pd.Series([0, 0, 1]).value_counts(),
    df.pivot(index='shop', columns='year', values='sold').tail(1),
    df.head(0),
)"""
    assert shapes(warm(SALES + code)) == [
        (["shop", "year", "sold"], [["x", 1, 1]]),
        (["shop", "year", "sold"], [["x", 1, 1]]),
        (["shop", "sold / min", "sold / max"], [["x", 1, 2]]),
        (["index", "sold"], [["count", 3.0]]),
        (["index", "count"], [[0, 2], [1, 1]]),
        (["shop", "1", "2"], [["y", 4.0, None]]),
        (["shop", "year", "sold"], []),
    ]


@needs("pandas")
def test_each_column_keeps_its_own_type_and_name(warm):
    code = """
result = pd.DataFrame({
    'id': [2**62 + 1], 'f': np.float32([0.1]), 'g': pd.array([0.1], 'Float32'), 'n': pd.array([None], 'Int64'),
    'day': pd.to_datetime(['2001-02-03']), 'zoned': pd.to_datetime(['2001-02-03'], utc=True),
    'span': pd.to_timedelta(['1h']), 'bin': pd.cut([1], [0, 2]), 'tags': [{'b', 'a'}], 'yes': [True],
}).rename(columns={'g': 'f'})
"""
    ((columns, rows),) = shapes(warm(FRAMES + code))
    assert columns[:3] == ["id", "f", "f"]
    day = "2001-02-03T00:00:00"
    assert rows == [[2**62 + 1, 0.1, 0.1, None, day, day + "+00:00", "PT1H", "(0, 2]", ["a", "b"], True]]


@needs("pandas")
def test_a_frame_that_is_displayed_and_returned_is_one_table_unless_it_changed(warm):
    assert len(tables(warm(SALES + "display(df)\ndf"))) == 1
    assert len(tables(warm(SALES + "display(df)\ndf['sold'] = 0\ndf"))) == 2


@needs("pandas")
def test_a_wide_frame_is_printed_whole_on_one_line_a_row(run):
    printed = run(FRAMES + "print(pd.DataFrame([['w' * 70] * 40]))").parts["stdout"].decode()
    assert printed.splitlines()[1].split()[1:] == ["w" * 70] * 40


def test_plain_rows_need_no_pandas(run):
    code = """
import sys, tallybox
tallybox.table([{'a': 1}, {'b': 2}], name='dicts')
tallybox.table([(1, 2), (3,)], 'dicts')
tallybox.table({'a': [1, 2], 'b': [3, 4]})
tallybox.table({'mean': 1.5})
display('text', 5)
'pandas' in sys.modules
"""
    outcome = run(code)
    assert shapes(outcome) == [
        (["a", "b"], [[1, None], [None, 2]]),
        (["0", "1"], [[1, 2], [3, None]]),
        (["a", "b"], [[1, 3], [2, 4]]),
        (["key", "value"], [["mean", 1.5]]),
    ]
    assert [table["name"] for table in tables(outcome)] == ["dicts", "dicts-2", "table-3", "table-4"]
    assert (result(outcome), outcome.parts["stdout"]) == (False, b"text\n5\n")


def test_a_table_over_the_size_limit_keeps_its_first_rows_whole(warm):
    outcome = warm(
        "import tallybox\ntallybox.table([[n, 'ü' * 9] for n in range(9000)])", limits={"result_bytes": 50_000}
    )
    (table,) = tables(outcome)
    assert 49_950 < len(outcome.parts["tables/1.json"]) <= 50_000
    assert table["rows"] == [[n, "ü" * 9] for n in range(len(table["rows"]))]
    assert outcome.exit["left_out"] == [
        {"part": "tables/1.json", "kept": len(table["rows"]), "total": 9000, "unit": "rows"}
    ]


def test_tables_past_the_count_limit_are_counted_and_survive_a_failure(warm):
    outcome = warm("import tallybox\nfor n in range(5): tallybox.table([[n]])\n1 / 0", limits={"tables": 2})
    assert [table["rows"] for table in tables(outcome)] == [[[0]], [[1]]]
    assert outcome.exit["left_out"] == [{"part": "tables", "kept": 2, "total": 5, "unit": "items"}]
