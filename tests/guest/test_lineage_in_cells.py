"""The lineage that the real guest reports, whose worker adapts a cell's code and calls into it."""

from jobs import needs, succeeded
from turns import turn


def flows(outcome):
    return {name: change["from"] for name, change in outcome.exit["cell"]["changed"].items()}


def test_files_have_the_names_that_they_have_in_a_container(notebook):
    succeeded(notebook.cell("n = 1", files={"in.txt": "2"}))
    outcome = succeeded(notebook.cell("m = open('/workspace/in.txt').read()\nopen('out.txt', 'w').write(m * n)"))
    assert flows(outcome) == {"m": ["/workspace/in.txt"], "/workspace/out.txt": ["/workspace/in.txt", "n"]}


def test_what_follows_a_failure_has_not_changed(notebook):
    succeeded(notebook.cell("a = b = 1"))
    assert flows(notebook.cell("a = 2\nraise ValueError\nb = 2")) == {"a": []}


def test_a_loop_over_the_name_result_is_followed_although_the_worker_watches_it(notebook):
    succeeded(notebook.cell("items = [1, 2]; apart = 3"))
    outcome = succeeded(notebook.cell("result = 0\nfor result in items:\n    last = result\nother = apart"))
    assert flows(outcome) == {"result": ["items"], "last": ["items"], "other": ["apart"]}


def test_the_function_of_a_script_reads_variables_and_files(notebook):
    succeeded(notebook.cell("rate = 2", files={"in.txt": "3"}))
    script = {"run.py": "def main():\n    return rate * open('in.txt').read()\n"}
    call = {"call.json": b'{"script_path": "run.py", "function_name": "main"}'}
    outcome = succeeded(notebook.cell("# run.py", files=script, parts=call))
    assert outcome.exit["cell"]["read"] == ["/workspace/in.txt", "/workspace/run.py", "rate"]


@needs("pandas", "duckdb", "pyarrow")
def test_a_table_that_sql_makes_again_from_new_rows_is_not_read_as_it_was(notebook):
    make = "tallybox.sql('CREATE OR REPLACE TABLE kept AS FROM data')\n"
    use = "t1 = tallybox.sql('SELECT * FROM t1')\ntotal = tallybox.sql('SELECT sum(n) FROM kept')\n"
    succeeded(notebook.cell("import tallybox\n" + make + use, parts=turn([{"n": 1}])))
    assert flows(succeeded(notebook.cell(use))) == {"t1": ["table:t1"], "total": ["table:kept"]}
    outcome = succeeded(notebook.cell(make + use))
    assert outcome.exit["cell"]["read"] == ["table:data", "table:t1"]
    assert flows(outcome) == {"table:kept": ["table:data"], "t1": ["table:t1"], "total": ["table:data"]}


@needs("pandas")
def test_rows_are_given_whether_they_are_built_at_once_or_late(notebook):
    first = succeeded(notebook.cell("n = 1", parts=turn([{"n": 1}]))).exit["cell"]["changed"]
    assert [first[name]["digest"] for name in ("data", "df", "results")] == ["given"] * 3
    assert succeeded(notebook.cell("n = len(df)")).exit["cell"]["changed"]["df"] == {"from": ["df"], "digest": "given"}
    assert succeeded(notebook.cell("df['m'] = 2")).exit["cell"]["changed"]["df"]["digest"] not in ("given", None)


def test_the_clock_flows_only_into_what_was_made_from_it(notebook):
    outcome = succeeded(notebook.cell("import time\nt = time.time(); n = 1; print(time.time() - t)"))
    assert flows(outcome) == {"time": [], "t": ["?"], "n": []} and outcome.exit["cell"]["read"] == ["?"]


@needs("pandas", "statsmodels", "matplotlib")
def test_two_sandboxes_give_the_same_digests_except_for_what_came_from_entropy(open_session):
    cells = [
        "import uuid, tallybox, numpy as np, matplotlib.pyplot as plt, statsmodels.formula.api as smf",
        "clean = df.assign(y=np.random.rand(len(df))); first = results[0]; rows = data[:]",
        "model = smf.ols('y ~ n', clean).fit(); print(model.summary())",
        "figure, axes = plt.subplots(); axes.plot(clean.y); None",
        "half = clean.assign(uid=[uuid.uuid4().hex for _ in clean.n]).sort_values('uid').head(1500)",
    ]

    def digests(notebook):
        succeeded(notebook.cell("pass", parts=turn([{"n": n, "g": f"g{n}"} for n in range(3000)])))
        changes = (succeeded(notebook.cell(code)).exit["cell"]["changed"] for code in cells)
        return {name: change["digest"] for changed in changes for name, change in changed.items()}

    first, again = digests(open_session()), digests(open_session())
    assert all(first.values()) and {name for name in first if first[name] != again[name]} == {"half"}
