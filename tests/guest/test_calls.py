"""`call.json`: a command, or a script and one of its functions, in place of code. Both with and without a notebook."""

import json
import sys

import pytest
from jobs import result
from notebooks import COMMAND, files, printed

SCRIPT = """
from beside import FACTOR
result = "of the script"

def scale(value, extra=0):
    return len(data) * value * FACTOR + extra

async def later():
    return "awaited"

def nothing():
    pass

if __name__ == "__main__":
    print("main of", __file__.rpartition("/workspace/")[2])
"""
FILES = {"tools/run.py": SCRIPT, "tools/beside.py": "FACTOR = 10"}


@pytest.fixture(params=["stateless", "notebook"])
def execute(request):
    return request.getfixturevalue("run") if request.param == "stateless" else request.getfixturevalue("notebook").cell


@pytest.fixture
def call(execute):
    def call_script(files=FILES, deny=(), **call):
        parts = {"call.json": json.dumps({"script_path": "tools/run.py"} | call).encode()}
        return execute("# a caption (", data=[{"n": 1}], files=files, parts=parts, deny=list(deny))

    return call_script


def test_a_script_runs_as_the_code(call):
    outcome = call()
    assert (printed(outcome), result(outcome)) == ("main of tools/run.py\n", "of the script")


@pytest.mark.parametrize(
    ("name", "arguments", "value"),
    [("scale", {"value": 2, "extra": 1}, 21), ("later", None, "awaited"), ("nothing", {}, None)],
)
def test_the_functions_value_is_the_result_and_the_main_block_does_not_run(call, name, arguments, value):
    outcome = call(function_name=name, args=arguments)
    assert (printed(outcome), result(outcome)) == ("", value)


def test_a_failure_in_the_function_has_the_scripts_line(call):
    failed = call(function_name="scale", args={"value": None}).exit
    assert (failed["type"], failed["line"]) == ("TypeError", 6)


def test_wrong_arguments_are_named(call):
    failed = call(function_name="scale", args={"amount": 1}).exit
    assert failed["message"] == "scale() got an unexpected keyword argument 'amount'"


def test_a_missing_function_is_answered_with_those_that_exist(call):
    failed = call(function_name="scales").exit
    assert failed["type"] == "NameError"
    assert failed["hint"] == "Did you mean 'scale'? The functions that are defined: 'scale', 'later', 'nothing'."


@pytest.mark.parametrize(
    ("files", "kind"),
    [
        ({}, "file_not_found"),
        ({"tools/run.py/inner": ""}, "file_not_found"),
        ({"tools/run.py": b"\xff"}, "syntax_error"),
    ],
)
def test_a_script_that_cannot_be_read_is_the_callers_mistake(call, files, kind):
    failed = call(files=files).exit
    assert (failed["kind"], failed["loading"]) == (kind, False) and "'tools/run.py'" in failed["message"]


def test_preflight_reads_the_script(call):
    assert call(deny=["import:beside"]).exit["kind"] == "blocked"


def test_a_script_that_a_cell_wrote_leaves_its_variables_in_the_notebook(notebook):
    notebook.cell("open('made.py', 'w').write('y = x + 1')\nx = 1")
    outcome = notebook.cell("made.py", parts={"call.json": b'{"script_path": "made.py"}'})
    assert "/workspace/made.py" in outcome.exit["cell"]["changed"]["y"]["from"]
    assert result(notebook.cell("y")) == 2


def test_a_command_runs_a_staged_script_and_returns_its_files(execute):
    staged = {"run.sh": "#!/bin/sh\necho $SECRET_KEY > out; grep -c 41 data.json", "plain": "x"}
    outcome = execute(
        "./run.sh data.json && [[ ! -x plain ]]", data=[{"n": 41}], files=staged, parts=COMMAND, env={"SECRET_KEY": "k"}
    )
    assert (printed(outcome), files(outcome)) == ("1\n", {"out": b"k\n"})


@pytest.mark.parametrize(("text", "status"), [("exit 3", 3), ("no-such-program", 127), ("kill -TERM $$", 143)])
def test_a_commands_status_is_its_error(execute, text, status):
    outcome = execute(text, parts=COMMAND)
    assert outcome.parts["outcome.txt"].decode().splitlines() == [
        f"exit_code={status}",
        "kind=exit",
        "type=CommandError",
        "line=",
        f"message=the command exited with status {status}",
    ]


def test_a_pipeline_ends_quietly_when_its_reader_does(execute):
    outcome = execute("yes | head -1", parts=COMMAND)
    assert (printed(outcome), outcome.parts["stderr"]) == ("y\n", b"")


def test_a_command_ends_with_its_shell_or_at_its_deadline(execute):
    assert printed(execute("sleep 600 & echo left", parts=COMMAND)) == "left\n"
    assert execute("sleep 600", parts=COMMAND, timeout_seconds=0.2).exit["kind"] == "timeout"


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow longer arguments")
@pytest.mark.parametrize(
    ("text", "message"), [("#" * 200_000, "is too long"), ("echo \0", "holds a NUL character")], ids=["long", "nul"]
)
def test_a_command_that_bash_cannot_be_given_says_why(execute, text, message):
    assert execute(text, parts=COMMAND).exit["message"] == f"the command {message}"


def test_the_lineage_of_a_call_has_what_the_function_read(notebook):
    notebook.cell("x = 1", files={"s.py": "def get():\n    return x"})
    outcome = notebook.cell("s.py", parts={"call.json": b'{"script_path": "s.py", "function_name": "get"}'})
    assert result(outcome) == 1 and "x" in outcome.exit["cell"]["read"]
