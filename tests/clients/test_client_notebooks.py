"""Notebooks through the client, blocking and async."""

import hashlib
import json
from contextlib import closing

import pytest
from fault_proxy import LOSE_REPLY, LOSE_REQUEST
from harness import packages, prerequisites
from harness.service import BINARY, Service
from harness.waiting import until
from tallybox_client import Finished, Output, Started, WorkspaceFile, errors

WAIT = "import time\nprint('waiting', flush=True)\ntime.sleep(25)"
ROWS = [{"kg": 70}, {"kg": 81}]


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """On Docker, since the `process` backend rebuilds no variables, and by default runs no commands."""
    prerequisites.require(BINARY.exists(), "the binary (cargo build)")
    prerequisites.require(prerequisites.has_docker(), "a Docker engine")
    with Service(tmp_path_factory.mktemp("notebooks")) as running:
        yield running


@pytest.fixture
def notebook(client):
    with client.create_notebook() as notebook:
        yield notebook


def test_cells_share_variables_and_are_numbered(client, notebook):
    first, second = notebook.run("total = 40"), notebook.run("total + 2")
    assert second.result == 42
    assert [(each.notebook.id, each.notebook.cell, each.notebook.state) for each in (first, second)] == [
        (notebook.id, 1, "new"),
        (notebook.id, 2, "kept"),
    ]
    assert [cell.id for cell in notebook.cells()] == [first.id, second.id]
    assert (notebook.read().cells, notebook.read().is_live) == (2, True)
    assert client.notebook(notebook.id).run("total").result == 40
    assert client.exec("1").notebook is None


def test_a_notebook_has_its_own_settings_and_its_block_deletes_it(client):
    with client.create_notebook(env={"WARD": "north"}, labels={"team": "a"}) as notebook:
        cell = notebook.run("import os\nos.environ['WARD']")
        assert (cell.result, notebook.command("echo $WARD").stdout) == ("north", "north\n")
        (listed,) = (each for each in client.notebooks() if each.id == notebook.id)
        assert (listed.env, listed.labels, listed.conversation_id) == ({"WARD": "north"}, {"team": "a"}, None)
    for gone in (lambda: client.notebook(notebook.id), lambda: notebook.run("1"), lambda: client.execution(cell.id)):
        with pytest.raises(errors.NotFound):
            gone()
    notebook.delete()


def test_a_long_list_of_cells_is_read_to_its_end(notebook, proxy):
    ids = [notebook.run(str(number)).id for number in range(55)]
    assert [cell.id for cell in notebook.cells()] == ids
    assert len(proxy.requests("cells")) > 1


def test_files_are_written_listed_read_and_deleted(notebook, tmp_path):
    local = tmp_path / "local.bin"
    local.write_bytes(bytes(range(256)))
    written = notebook.write_file("in/春 #1?.txt", "spring")
    assert written == WorkspaceFile("in/春 #1?.txt", 6, hashlib.sha256(b"spring").hexdigest())
    notebook.write_file("/workspace/copy.bin", local)
    notebook.write_file("empty", b"")
    assert notebook.run("open('out.txt', 'w').write(open('in/春 #1?.txt').read().upper())").ok
    assert {file.path for file in notebook.files()} == {written.path, "copy.bin", "empty", "out.txt"}
    assert (notebook.read_file("out.txt"), notebook.read_file("copy.bin")) == (b"SPRING", local.read_bytes())

    notebook.delete_file("out.txt")
    assert notebook.run("import os\nos.path.exists('out.txt')").result is False
    with pytest.raises(errors.NotFound):
        notebook.read_file("out.txt")


@pytest.mark.parametrize("path", ["", "../other", "a/../b", "/elsewhere/a", "a//b", "folder/"])
def test_a_path_outside_the_workspace_is_refused_before_it_is_sent(notebook, proxy, path):
    sent = len(proxy.seen)
    for call in (notebook.read_file, notebook.delete_file, lambda path: notebook.write_file(path, "x")):
        with pytest.raises(ValueError, match="workspace"):
            call(path)
    assert len(proxy.seen) == sent


def test_a_command_shares_the_files_and_its_failure_is_a_record(notebook):
    notebook.run("print('b\\na', file=open('letters', 'w'), flush=True)")
    assert notebook.command("sort letters | tee sorted").stdout == "a\nb\n"
    assert notebook.run("open('sorted').read()").result == "a\nb\n"
    failed = notebook.command("echo no >&2; exit 3")
    assert (failed.ok, failed.error.type, failed.stderr) == (False, "CommandError", "no\n")


def test_commands_in_the_background_run_at_the_same_time(client, notebook):
    waiting = notebook.command("until [ -e go ]; do sleep 0.02; done; echo released", background=True)
    assert waiting.status in ("queued", "running")
    assert notebook.command("touch go").ok
    assert client.wait(waiting.id).stdout == client.wait(waiting.id).stdout == "released\n"


def test_a_script_runs_whole_or_as_one_of_its_functions(notebook):
    notebook.write_file("lib/scale.py", "def scale(values, by=2):\n    return [v * by for v in values]\nprint('read')")
    assert notebook.script("/workspace/lib/scale.py").stdout == "read\n"
    assert notebook.script("lib/scale.py", "scale", {"values": [1, 2], "by": 3}).result == [3, 6]


def test_commands_and_scripts_also_run_without_a_notebook(client):
    assert client.exec(command="echo $((6 * 7))").stdout == "42\n"
    script = client.upload(b"def twice(n):\n    return 2 * n", name="twice.py")
    assert client.exec(script_path="twice.py", function_name="twice", args={"n": 4}, files=[script.id]).result == 8


def test_code_and_commands_stream_their_output(notebook):
    for events in (notebook.stream("word = 'hello'\nprint(word)"), notebook.stream(command="echo hello")):
        started, *outputs, finished = events
        assert isinstance(started, Started) and isinstance(finished, Finished)
        assert "".join(each.text for each in outputs) == finished.execution.stdout == "hello\n"
    assert notebook.run("word").result == "hello"


def test_closing_a_stream_stops_the_cell_and_keeps_the_variables(connect):
    client = connect()
    with client.create_notebook() as notebook:
        with closing(notebook.stream(f"kept = 7\n{WAIT}")) as events:
            started = next(events)
            assert isinstance(next(events), Output)
        assert client.wait(started.id).status == "stopped"
        assert notebook.run("kept").result == 7


def test_an_interrupt_keeps_the_variables_and_a_restart_only_the_files(client, notebook):
    running = notebook.run(f"kept = 7\nopen('note', 'w').close()\n{WAIT}", background=True)
    until(lambda: client.execution(running.id).stdout, "the cell to begin")
    notebook.interrupt()
    assert client.wait(running.id).status == "stopped"
    assert notebook.run("kept").result == 7
    notebook.restart()
    assert notebook.run("kept").error.type == "NameError"
    assert notebook.run("open('note').read()").result == ""


def test_a_cell_whose_reply_is_lost_runs_once(notebook, proxy):
    notebook.run("count = 0")
    proxy.inject(LOSE_REPLY, "exec", times=1)
    assert notebook.run("count += 1\ncount").result == 1
    assert (len(proxy.requests("exec")), notebook.read().cells) == (3, 2)


def test_a_restart_or_a_new_notebook_whose_reply_is_lost_is_not_asked_for_twice(client, notebook, proxy):
    proxy.inject(LOSE_REPLY, "restart", "notebooks")
    sent = len(proxy.seen)
    for call in (notebook.restart, client.create_notebook):
        with pytest.raises(errors.TransportError):
            call()
    assert [request.kind for request in proxy.seen[sent:]] == ["restart", "notebooks"]


def test_a_cell_says_whether_its_variables_were_rebuilt_or_lost(client):
    with client.create_notebook(idle_seconds=1) as notebook:

        def after_a_pause(code):
            until(lambda: not notebook.read().is_live, "the sandbox to expire")
            return notebook.run(code)

        notebook.run("total = 42")
        rebuilt = after_a_pause("import os\nnoise = os.urandom(16).hex()\n[total, noise]")
        assert (rebuilt.notebook.state, rebuilt.result[0]) == ("rebuilt", 42)
        lost = after_a_pause("noise")
        assert (lost.notebook.state, lost.error.type) == ("lost", "NameError")
        assert "noise" in lost.notebook.lost


def test_it_exports_as_a_package_that_reruns_and_as_a_valid_jupyter_file(client, notebook, require, tmp_path):
    nbformat = require("nbformat")
    cells = [notebook.run("total = 40"), notebook.run("print(total + 2)")]
    assert client.replay(cells[1].id).verdict == "identical"

    folder = packages.unpack(notebook.package(tmp_path / "saved.zip").read_bytes(), tmp_path / "package")
    status, output = packages.run_py(folder)
    assert (status, packages.verdicts(output)) == (0, {cell.id: "identical" for cell in cells}), output

    path = notebook.ipynb(tmp_path / "saved.ipynb")
    nbformat.validate(json.loads(path.read_text()))
    code = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    assert [cell.source for cell in code[-2:]] == ["total = 40", "print(total + 2)"]
    assert code[-1].outputs[0].text == "42\n"


def test_with_the_default_a_models_calls_are_cells_of_the_conversations_notebook(client, chat):
    chat.set_defaults(notebook=True)
    assert chat.call_tool("python_exec", {"code": "factor = 2"}).ok
    chat.add_result(ROWS)
    reply = chat.call_tool("python_exec", {"code": "factor * sum(row['kg'] for row in data)"})
    assert reply.execution.result == 302
    assert chat.exec("factor", notebook=False).error.type == "NameError"

    client.create_notebook(conversation_id=chat.id)
    own = chat.notebook()
    assert (own.id, own.run("factor + len(data)").result) == (reply.execution.notebook.id, 4)
    assert len(client.notebooks(conversation_id=chat.id)) == 2
    chat.erase()
    with pytest.raises(errors.NotFound):
        own.read()


def test_files_put_before_the_first_cell_are_there_for_the_model(chat):
    chat.notebook().write_file("note.txt", "hello")
    assert chat.exec("open('note.txt').read()", notebook=True).result == "hello"


def test_a_cell_names_what_it_read_of_an_earlier_turn(chat):
    chat.set_defaults(notebook=True)
    chat.add_result(ROWS)
    chat.exec("before = sum(row['kg'] for row in data)")
    first_turn = chat.turn_id
    chat.start_turn("And now?")
    chat.add_result([{"kg": 1}])
    assert chat.exec("len(data)").notebook.earlier == []
    cell = chat.exec("before + data[0]['kg']")
    assert cell.result == 152 and "before" in cell.text
    assert [(each.name, each.cell, each.turn_id) for each in cell.notebook.earlier] == [("before", 1, first_turn)]


def test_no_way_into_a_conversations_notebook_runs_on_old_rows_after_a_lost_query(client, chat, proxy):
    chat.add_result(ROWS)
    own = chat.notebook()
    assert own.run("len(data)").result == 2
    proxy.inject(LOSE_REQUEST, "pending", "error")
    with pytest.raises(errors.NotRecorded):
        chat.query(lambda: ROWS)()
    for notebook in (own, client.notebook(own.id)):
        with pytest.raises(errors.NotRecorded):
            notebook.run("len(data)")
    with pytest.raises(TypeError, match="client.notebook"):
        client.exec("len(data)", notebook_id=own.id)
    proxy.heal()
    with pytest.raises(errors.SourceFailed):
        own.run("len(data)")


def test_neither_a_model_nor_a_token_can_run_a_command(connect, chat):
    chat.set_defaults(notebook=True)
    for extra in ({"command": "true"}, {"notebook_id": "other"}, {"script_path": "a.py"}):
        reply = chat.call_tool("python_exec", {"code": "1", **extra})
        assert (reply.ok, reply.execution) == (False, None)
    chat.exec("total = 42")
    notebook = connect(key=chat.token().token).conversation(chat.id).notebook()
    assert notebook.run("total").result == 42
    with pytest.raises(errors.Forbidden):
        notebook.command("true")
