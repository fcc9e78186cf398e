"""Shell commands in a notebook: several at once, beside a Python cell, and in the background."""

import json
import sys

import driver
import pytest
from jobs import result, succeeded
from notebooks import files, is_running, printed, wait_until

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
AWAIT_GO = "until [ -e go ]; do sleep 0.02; done"


def test_a_failed_command_leaves_the_notebook_as_it_was(notebook):
    notebook.cell("x = 1")
    outcome = notebook.command("echo out; echo err >&2; exit 3")
    assert (outcome.parts["stdout"], outcome.parts["stderr"]) == (b"out\n", b"err\n")
    assert (outcome.exit["type"], outcome.exit["exit_code"], outcome.exit["reusable"]) == ("CommandError", 3, True)
    nothing = {"read": [], "changed": {}, "deleted": [], "unsaved": []}
    assert outcome.exit["cell"] == nothing | {"has_background": False, "found_own_data_file": False}
    assert result(notebook.cell("x")) == 1


def test_a_command_has_its_own_environment_and_no_input(notebook):
    notebook.cell("import os\nos.environ['OF_CELL'] = '1'")
    text = 'cat; echo "$MODE,$SECRET_KEY,$OF_CELL"'
    assert printed(notebook.command(text, parts={"env.json": b'{"MODE": "a"}'}, env={"SECRET_KEY": "k"})) == "a,k,\n"
    assert printed(notebook.command(text)) == ",,\n"


@linux_only
def test_a_command_inherits_none_of_the_supervisors_descriptors(notebook):
    waiting = notebook.begin_command(AWAIT_GO, network=True)
    assert printed(notebook.command("ls /proc/$$/fd; touch go")).split() == ["0", "1", "2"]
    succeeded(notebook.finish(waiting))


def test_sixteen_commands_run_at_once_beside_a_cell(notebook):
    cell = notebook.begin("import os, time\nwhile not os.path.exists('go'):\n    time.sleep(0.01)\nprint('cell')")
    commands = [notebook.begin_command(f"echo began; {AWAIT_GO}; echo {number}") for number in range(15)]
    assert [notebook.first_line(command) for command in commands] == ["began"] * 15
    assert files(notebook.command("", files={"go": ""})) == {}
    assert [printed(notebook.finish(command)) for command in commands] == [f"{number}\n" for number in range(15)]
    assert printed(notebook.finish(cell)) == "cell\n"


@linux_only
def test_a_command_ends_with_its_shell_and_what_it_left_goes_on(notebook):
    started = notebook.command(f"({AWAIT_GO}; head -c 3000000 /dev/zero && echo done > late) & echo $!")
    assert started.exit["cell"]["has_background"]
    notebook.command("", files={"go": ""})
    wait_until(lambda: not is_running(int(printed(started))))
    collected = notebook.command("")
    assert (files(collected), printed(collected)) == ({"late": b"done\n"}, "")
    assert not collected.exit["cell"]["has_background"]


@linux_only
def test_a_command_under_way_is_not_background(notebook):
    waiting = notebook.begin_command(f"echo; {AWAIT_GO}")
    notebook.first_line(waiting)
    assert not notebook.cell("pass").exit["cell"]["has_background"]


@linux_only
@pytest.mark.parametrize("prelude", ["", "trap '' INT;"])
def test_stopping_a_command_ends_its_processes_and_no_others(notebook, prelude):
    notebook.cell("x = 1")
    earlier = int(printed(notebook.command("sleep 600 & echo $!")))
    request = notebook.begin_command(f"{prelude} sleep 600 & a=$!; setsid sleep 600 & echo $a $!; sleep 600; sleep 600")
    children = list(map(int, notebook.first_line(request).split()))
    outcome = notebook.stop(request)
    assert (outcome.exit["kind"], outcome.exit["reusable"]) == ("stopped", True)
    wait_until(lambda: not any(map(is_running, children)))
    assert is_running(earlier) and result(notebook.cell("x")) == 1


def test_a_command_that_passes_its_deadline_may_clean_up(notebook):
    outcome = notebook.command("trap 'echo saved > partial; exit' INT; sleep 600", timeout_seconds=2)
    assert (outcome.exit["kind"], outcome.exit["exit_code"], files(outcome)) == (
        "timeout",
        124,
        {"partial": b"saved\n"},
    )


def test_a_command_that_prints_without_end_is_ended(notebook):
    outcome = notebook.command("yes", limits={"stream_bytes": 1000, "stream_kill_bytes": 1 << 20})
    assert (outcome.exit["kind"], outcome.exit["reusable"]) == ("output_limit", True)
    assert printed(notebook.command("yes | head -1")) == "y\n"


@linux_only
def test_commands_leave_no_descriptors_in_the_supervisor(notebook):
    # The pipes of each command take the lowest free numbers, so a leak would soon exceed this limit.
    resource = pytest.importorskip("resource")
    resource.prlimit(notebook.guest.process.pid, resource.RLIMIT_NOFILE, (48, 48))
    for _ in range(40):
        succeeded(notebook.command("true", network=True))


def test_frames_for_a_request_that_has_ended_are_ignored(notebook):
    notebook.command("true")
    notebook.guest.send(driver.STOP)
    notebook.guest.send(driver.NET_CLOSE, bytes(4))
    assert result(notebook.cell("1")) == 1


def test_each_request_has_its_own_proxy(notebook):
    fetch = "import urllib.request; print(urllib.request.urlopen('http://{}.test/').read().decode())"
    cell = notebook.begin(fetch.format("cell"), network=True)
    command = notebook.begin_command(f'python3 -c "{fetch.format("command")}"', network=True)
    for request in (command, cell):
        notebook.guest.request_id = request
        while (frame := notebook.guest.receive())[0] != driver.NET_OPEN:
            pass
        opening = json.loads(frame[1])
        notebook.guest.send(
            driver.NET_OPENED, json.dumps({"id": opening["id"], "error": None, "blocked": False}).encode()
        )
        connection = opening["id"].to_bytes(4, "big")
        notebook.guest.send(driver.NET_DATA, connection + b"HTTP/1.1 200 OK\r\n\r\n" + opening["host"].encode())
        notebook.guest.send(driver.NET_CLOSE, connection)
    assert [printed(notebook.finish(request)) for request in (cell, command)] == ["cell.test\n", "command.test\n"]


def test_a_refused_host_is_named_by_the_cell_that_met_it(notebook):
    notebook.cell("import os, urllib.request\ndef get(name):\n    urllib.request.urlopen(f'http://{name}.test/')")
    succeeded(
        notebook.cell("try:\n    get('first')\nexcept OSError:\n    url = os.environ['http_proxy']", network=True)
    )
    failed = notebook.cell("assert url == os.environ['http_proxy']\nget('second')", network=True).exit
    assert failed["kind"] == "blocked" and failed["hint"].startswith("Network access to second.test was")
    assert result(notebook.cell("'http_proxy' in os.environ")) is False
