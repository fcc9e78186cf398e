"""How a notebook's `data`, `df`, `results`, SQL tables and data.json follow the rows that the host sends."""

import json

import pytest
from jobs import needs, result, succeeded
from notebooks import files, printed
from turns import FORMATS, numbered, turn

pytestmark = needs("pandas", "duckdb", "pyarrow")

OLD = [{"rid": "r1", "n": 1}, {"rid": "r2", "n": 2}]
NEW = [{"rid": "r1", "n": 10}, {"rid": "r2", "n": 20}, {"rid": "r3", "n": 30}]
SUM = "import tallybox\ndef total(table):\n    return int(tallybox.sql(f'SELECT sum(n) FROM {table}').iloc[0, 0])\n"


def cited(outcome):
    return [(row["tool_call_id"], row["position"]) for row in json.loads(succeeded(outcome).parts["citations.json"])]


@pytest.mark.parametrize("form", FORMATS)
def test_changes_last_until_new_rows_are_bound(notebook, form):
    sizes = "[len(data), len(df), len(results[0]['data']), total('data'), total('t1')]"
    succeeded(notebook.cell(SUM + "data.pop()\ndf = df.head(1)", parts=turn(OLD, form=form)))
    assert result(notebook.cell(sizes)) == [1, 1, 1, 3, 3]
    assert result(notebook.cell(sizes, parts=turn(NEW, form=form))) == [3, 3, 3, 60, 60]


def test_a_further_result_leaves_data_and_df_as_the_cells_made_them(notebook):
    succeeded(notebook.cell(SUM + "data.pop()\ndf['m'] = total('data')", parts=turn(OLD)))
    parts = turn(OLD, NEW) | {"data.ref": b"results/1/rows.json"}
    code = "[len(data), list(df), [len(each['data']) for each in results], total('t2'), total('data')]"
    outcome = notebook.cell(code, parts=parts, rows="more")
    assert result(outcome) == [1, ["rid", "n", "m"], [2, 3], 60, 3]
    assert outcome.exit["cell"]["changed"]["results"]["from"] == []


def test_a_function_of_an_earlier_cell_finds_the_new_rows(notebook):
    notebook.cell("def size():\n    return len(df)\ndef head():\n    return df.head(1)", parts=turn(OLD))
    assert result(notebook.cell("size()", parts=turn(NEW, form="parquet"))) == 3
    assert result(notebook.cell("df = head()\nint(df.n[0])", parts=turn(OLD))) == 1


def test_df_is_built_by_the_first_cell_that_reads_it(notebook):
    first = notebook.cell("import sys\n'pandas' in sys.modules", parts=turn(OLD))
    assert result(first) is False and first.exit["cell"]["changed"]["df"] == {"from": [], "digest": "given"}
    second = notebook.cell("size = len(df)")
    assert second.exit["cell"]["changed"]["size"]["from"] == ["df"]
    assert second.exit["cell"]["changed"]["df"]["from"] == ["df"]


def test_a_cells_own_df_is_kept_until_new_rows_come(notebook):
    notebook.cell("df = 'mine'", rows="new")
    assert result(notebook.cell("df", rows="new")) == "mine"
    assert result(notebook.cell("len(df)", parts=turn(OLD))) == 2
    notebook.cell("df = 'mine'", parts=turn(NEW))
    assert result(notebook.cell("df")) == "mine"


@pytest.mark.parametrize("options", [{"rows": "new"}, {"forget": ["data", "df"]}])
def test_rows_that_are_taken_away_do_not_come_back(notebook, options):
    notebook.cell("pass", parts=turn(OLD))
    notebook.cell("pass", **options)
    assert [notebook.cell(name).exit["type"] for name in ("data", "df")] == ["NameError"] * 2


def test_rows_too_large_for_dicts_are_refused_in_whichever_cell_reads_them(notebook):
    limits = {"memory_bytes": 64 << 20}
    succeeded(notebook.cell("pass", parts=turn(numbered(100_000), form="parquet"), limits=limits))
    assert notebook.cell("len(data)", limits=limits).exit["message"].startswith("`data` is not available")
    assert result(notebook.cell("len(df)", limits=limits)) == 100_000


def test_the_file_of_replaced_rows_is_closed(notebook):
    code = SUM + "import os\ntallybox.sql('SELECT count(*) FROM data')\nlen(os.listdir('/dev/fd'))"
    counts = [result(notebook.cell(code, parts=turn(OLD, form="parquet"))) for _ in range(4)]
    assert counts[1:] == [counts[1]] * 3


def test_an_earlier_table_lasts_for_one_cell(notebook):
    succeeded(notebook.cell(SUM, parts=turn(NEW)))
    outcome = notebook.cell("[total('before'), total('data')]", parts=turn(earlier={"before": OLD}))
    assert result(outcome) == [3, 60] and {"table:before", "table:data"} <= set(outcome.exit["cell"]["read"])
    assert "no table 'before'" in notebook.cell("total('before')").exit["message"]
    assert result(notebook.cell("total('t1')")) == 60


def test_sql_keeps_the_codes_own_tables_and_points_its_views_at_the_new_rows(notebook):
    code = SUM + "tallybox.sql('CREATE TABLE copied AS FROM data; CREATE VIEW viewed AS FROM data')"
    succeeded(notebook.cell(code, parts=turn(OLD)))
    outcome = notebook.cell("[total('copied'), total('viewed')]", parts=turn(NEW))
    assert result(outcome) == [3, 60] and "table:copied" in outcome.exit["cell"]["read"]


@pytest.mark.parametrize("statement", ["CREATE TABLE data AS SELECT 5 AS n", "CREATE TEMP VIEW data AS SELECT 5 AS n"])
def test_a_table_of_the_codes_own_never_hides_new_rows(notebook, statement):
    assert result(notebook.cell(SUM + f"tallybox.sql({statement!r})\ntotal('data')")) == 5
    assert result(notebook.cell("total('data')", parts=turn(NEW))) == 60


@pytest.mark.parametrize("failing", ["", "tallybox.sql(\"SELECT error('no')\")"])
def test_an_open_transaction_cannot_bring_old_rows_back(notebook, failing):
    notebook.cell(SUM + f"total('data')\ntallybox.sql('BEGIN')\n{failing}", parts=turn(OLD))
    notebook.cell("tallybox.sql('ROLLBACK')", parts=turn(NEW))
    assert result(notebook.cell("total('data')")) == 60


def test_rows_are_cited_by_the_positions_that_they_came_with(notebook):
    notebook.cell("data.reverse()\ntop = df[df.n > 25]", parts=turn(NEW))
    assert cited(notebook.cell("from tallybox import cite\ncite(data[-1])")) == [("q1", 0)]
    assert cited(notebook.cell("cite(top)")) == [("q1", 2)]
    assert "citations.json" not in notebook.cell("pass").parts


@pytest.mark.parametrize("kept", ["data[0]", "df.head(1)", "[row['rid'] for row in data]"])
def test_a_row_of_an_earlier_query_is_not_cited_as_the_new_row_with_its_rid(notebook, kept):
    succeeded(notebook.cell(f"from tallybox import cite\nkept = {kept}", parts=turn(OLD)))
    notebook.cell("copy = kept", parts=turn(NEW))
    assert cited(notebook.cell("cite('r2')")) == [("q1", 1)]
    assert notebook.cell("cite(copy)").exit["message"].startswith("cannot cite")
    assert cited(notebook.cell("cite(df[df.n > 10 + len(copy)])")) == [("q1", 1), ("q1", 2)]


def test_a_hint_does_not_list_values_of_rows_that_are_gone(notebook):
    notebook.cell("wide = df.pivot(columns='name', values='n')", parts=turn([{"name": "Ada", "n": 1}]))
    failed = notebook.cell("wide['total']", parts=turn(NEW)).exit
    assert failed["type"] == "KeyError" and "Ada" not in failed["hint"]


def test_data_json_exists_only_while_a_request_needs_it(notebook):
    code = "import json, os\ndef load():\n    return len(json.load(open('data.json'))['data'])\nload()"
    first = notebook.cell(code, parts=turn(OLD))
    assert result(first) == 2 and files(first) == {}
    assert result(notebook.cell("os.listdir()", parts=turn(NEW))) == []
    assert result(notebook.cell("load()")) == 3
    counted = notebook.command("grep -c r2 data.json", parts=turn(OLD))
    assert printed(counted) == "1\n" and counted.parts.keys() == {"stdout", "stderr", "outcome.txt"}
    assert printed(notebook.command("ls")) == ""
    assert result(notebook.cell("len(data)")) == 3


def test_data_json_stays_for_a_request_that_another_overlaps(notebook):
    waiting = notebook.begin_command("echo; until [ -e go ]; do sleep 0.01; done; wc -l < data.json", parts=turn(OLD))
    notebook.first_line(waiting)
    assert files(notebook.cell("open('data.json').close()", parts=turn(OLD))) == {}
    notebook.command("", files={"go": ""})
    assert files(succeeded(notebook.finish(waiting))) == {}
    assert printed(notebook.command("ls")) == "go\n"


def test_a_data_json_that_the_code_writes_is_its_own(notebook):
    assert files(notebook.cell("open('data.json', 'w').write('mine')", parts=turn(OLD))) == {"data.json": b"mine"}
    assert result(notebook.cell("open('data.json').read()", parts=turn(NEW))) == "mine"
