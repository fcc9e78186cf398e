"""Which value is a job's answer, when a loop reuses the name `result` or the code also ends in an expression."""

import json

import pytest
from jobs import FRAMES, PLOTS, conversation, figures, needs, result, succeeded, tables

ITEMS = "async def items():\n    yield 1\n"
PASSING_USES = [
    "for result in results: pass",
    "for n, (result, *rest) in [(1, (2, 3))]: pass",
    "for *result, n in [(1, 2)]: pass",
    "for result in results: result['seen'] = True",
    "if results:\n    try: 1 / 0\n    except ArithmeticError:\n        for result in results: break",
    "with open('data.json') as result: pass",
    "with open('data.json') as a, open('data.json') as result: pass",
    ITEMS + "async for result in items(): pass",
    "match results:\n    case [result]: pass",
    "match results:\n    case [result] if not result: pass",
    "def result(): pass",
    "def f():\n    global result\n    for result in results: pass\nf()\nn = 1",
    "def f():\n    result = 5\nfor result in results: f()",
    "for result in results:\n    if not result: result = 5",
]


def expression(outcome):
    return json.loads(succeeded(outcome).parts["expression.json"])


@pytest.mark.parametrize("code", PASSING_USES)
def test_a_passing_use_of_the_name_is_not_the_answer(warm, code):
    parts = conversation([{"v": 1}])
    assert "result.json" not in succeeded(warm(code, parts=parts)).parts
    outcome = warm(code + "\n6 * 7", parts=parts)
    assert (result(outcome), outcome.exit["warnings"], "expression.json" in outcome.parts) == (42, [], False)


@pytest.mark.parametrize(
    "code",
    [
        "for result in [1, 2]: pass\nresult = 2",
        "for result in [1, 2]: result = result",
        "for result in [0, 1]: result += 1",
        "for result in [7]: pass\nelse: a, result = 1, 2",
        "for result in [7]: pass\nresult: int = 2",
        "for result in [2]: pass\nprint(result := 2)",
        "for result in [7]: pass\nglobals()['result'] = 2",
        "def f():\n    global result\n    result = 2\nfor result in [2]: f()",
        "result = 2\nfor result in []: pass",
        "result = 2\ndef f():\n    for result in [7]: pass\nf()",
        "result = 2\nsquares = [result for result in [7]]",
        "for result in [1, 2, 3]:\n    if result == 2: break\nresult",
    ],
)
def test_an_assignment_in_or_after_a_loop_is_the_answer(warm, code):
    outcome = warm(code)
    assert (result(outcome), outcome.exit["warnings"]) == (2, [])


def test_an_assignment_that_a_loop_overwrote_is_the_answer_with_a_warning(warm):
    outcome = warm("result = 2\nfor result in [7]: print(result, [name for name in dir() if 'watch' in name])")
    assert (result(outcome), outcome.parts["stdout"]) == (2, b"7 []\n")
    assert "used again" in outcome.exit["warnings"][0]


def test_a_loop_variable_that_the_caller_names_is_the_answer(warm):
    assert result(warm("for last in [1, 2]: pass", return_var="last")) == 2


def test_a_failure_in_a_watched_loop_keeps_its_line(warm):
    assert warm("for result in [0]:\n    result = 0\n    1 / result").exit["line"] == 3


def test_a_final_expression_is_sent_beside_the_result(run):
    outcome = run("result = [131, 149, 152]\nsum(result) / len(result)")
    assert (result(outcome), expression(outcome), outcome.parts["stdout"]) == ([131, 149, 152], 144.0, b"")
    assert expression(run("total = 1\n{'n': 0}", return_var="total")) == {"n": 0}
    assert expression(run("result = None\nFalse")) is False


def test_a_long_expression_is_shortened_like_a_result(warm):
    outcome = warm("result = 1\nlist(range(9999))", limits={"result_bytes": 500})
    assert expression(outcome)[:3] == [0, 1, 2] and len(outcome.parts["expression.json"]) <= 500
    assert [entry["part"] for entry in outcome.exit["left_out"]] == ["expression.json"]


@pytest.mark.parametrize(
    "ending",
    [
        "result",
        "[1, 2]",
        "print(result)",
        "[print(n) for n in result]",
        "open('a', 'w').write('text')",
        "import pathlib; pathlib.Path('a').write_text('text')",
        "import csv, sys; csv.writer(sys.stdout).writerow(result)",
        *(
            pytest.param(PLOTS + "fig, axes = plt.subplots(2); ax = axes[0]; " + call, marks=needs("matplotlib"))
            for call in (
                "plt.hist(result)",
                "plt.ylim(0, 5)",
                "plt.axis('off')",
                "axes[1].axis('equal')",
                "ax.set(xlim=(0, 1), title='a')",
                "ax.set_xticks([])",
                "plt.gca().set_ylim(0, 5)",
                "fig",
            )
        ),
    ],
)
def test_an_expression_that_adds_nothing_is_not_sent(warm, ending):
    outcome = warm("result = [1, 2]\n" + ending)
    assert (result(outcome), "expression.json" in outcome.parts, outcome.exit["warnings"]) == ([1, 2], False, [])


@needs("matplotlib")
def test_a_number_after_a_plot_is_sent(warm):
    outcome = warm(PLOTS + "result = [1, 2]\nplt.plot(result)\nmax(result)")
    assert (expression(outcome), len(figures(outcome))) == (2, 1)


@needs("pandas")
def test_a_final_frame_is_a_table_unless_it_repeats_the_result(warm):
    outcome = warm(FRAMES + "result = pd.DataFrame({'a': [1, 2]})\nresult.head(1)")
    assert expression(outcome) == {"table": "expression"}
    assert [(table["name"], table["rows"]) for table in tables(outcome)] == [
        ("result", [[1], [2]]),
        ("expression", [[1]]),
    ]
    repeated = warm(FRAMES + "result = pd.DataFrame({'a': [1, 2]})\nresult.head()")
    assert (len(tables(repeated)), "expression.json" in repeated.parts) == (1, False)
