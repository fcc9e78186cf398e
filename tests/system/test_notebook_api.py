"""Notebooks whose sandbox stays: variables, rows, files, commands, exports and access."""

import io
import json
import zipfile
from concurrent.futures import ThreadPoolExecutor

import nbformat
import pytest
from harness.jobs import ASYNC, assert_whole, ending, final, read
from harness.waiting import until
from notebook_calls import Chat, Notebook, earlier, state

MEAN = "sum(row['kg'] for row in data) / len(data)"


def test_cells_share_variables_and_files_and_stateless_jobs_do_not(service):
    chat = Chat(service)
    first = chat.run("x = 20\nopen('note.txt', 'w').write('kept')")
    second = chat.run("x + 1, open('note.txt').read()")
    assert second["result"] == [21, "kept"]
    assert [(record["notebook"]["cell"], *state(record)) for record in (first, second)] == [
        (1, "new", []),
        (2, "kept", []),
    ]
    assert second["files"] == []
    alone = service.exec("x", conversation_id=chat.name, notebook=False, require_data=False)
    assert (alone["error"]["type"], alone["notebook"]) == ("NameError", None)
    assert Chat(service).run("x")["error"]["type"] == "NameError"
    assert [cell["id"] for cell in chat.call("GET", "/cells")["items"]] == [first["id"], second["id"]]


def test_the_tool_description_and_hints_say_that_variables_last(service):
    chat = Chat(service)
    tools = json.dumps(service.call("GET", "/v1/tools", params=chat.fields))
    assert "last between calls, as in a notebook" in tools
    assert "do not last" not in tools
    assert "command" not in tools
    failed = chat.run("x = 1\nraise ValueError('no')")
    assert "nothing is kept" not in failed["text"]
    assert "What it changed before it ended is kept" in failed["text"]
    assert chat.value("x") == 1


def test_a_cells_data_hash_covers_the_cells_before_it(service):
    hashes = []
    for first in ("x = 1", "x = 1", "x = 1 + 0"):
        notebook = Notebook(service)
        notebook.run(first, seed=1)
        hashes.append((record := notebook.run("x"))["hashes"]["data"])
        assert_whole(service, record)
        assert record["id"] in [
            found["id"] for found in service.call("GET", f"/v1/executions?hash={hashes[-1]}")["items"]
        ]
    assert hashes[0] == hashes[1] != hashes[2]


def test_new_rows_are_bound_and_what_comes_from_older_ones_is_named(service):
    chat = Chat(service)
    chat.turn("march", 70, 72)
    chat.run(f"mean = {MEAN}\nlimit = 80\nopen('mean.txt', 'w').write(str(mean))")
    assert earlier(chat.run("twice = 2 * mean")) == {}

    chat.turn("april", 90)
    record = chat.run(f"{MEAN}, limit")
    assert (record["result"], earlier(record)) == ([90, 80], {})
    record = chat.run(f"change = {MEAN} - twice / 2")
    assert record["notebook"]["earlier"] == [{"name": "twice", "cell": 2, "turn_id": "march"}]
    assert "twice (cell 2)" in record["text"]
    assert earlier(chat.run("change")) == {"change": "march"}
    assert earlier(chat.run("open('mean.txt').read()")) == {"mean.txt": "march"}
    chat.run(f"mean = {MEAN}")
    assert earlier(chat.run("mean")) == {}

    chat.call("POST", "/restart")
    assert earlier(chat.run("open('mean.txt').read()")) == {"mean.txt": "march"}
    chat.run(command="cp mean.txt copy.txt")
    assert earlier(chat.run("open('copy.txt').read()")) == {"copy.txt": "march"}
    chat.call("PUT", "/files/mean.txt", content="1")
    assert earlier(chat.run("open('mean.txt').read()")) == {}


def test_changes_to_data_last_until_another_result_is_chosen(service):
    chat = Chat(service)
    chat.turn("first", 70, 500)
    chat.run("data = [row for row in data if row['kg'] < 200]")
    assert chat.value(MEAN) == 70
    chat.turn("follow-up")
    record = chat.run(MEAN)
    assert (record["result"], earlier(record)) == (70, {"data": "first"})
    chat.query("again", 70, 500)
    assert chat.value(MEAN) == 285
    chat.run("data.pop()")
    chat.query("other", 1)
    assert chat.value(f"{MEAN}, len(results)", data_ref="again") == [70, 2]
    assert chat.value(MEAN) == 1


def test_rows_that_a_later_query_has_passed_by_unseen_are_unbound(service):
    chat = Chat(service)
    chat.turn("first", 1, 2)
    chat.run("first = list(data)")
    chat.turn("no code", 100, 200)
    chat.turn("follow-up")
    record = chat.run(MEAN)
    assert (record["error"]["type"], "earlier" in record["error"]["hint"]) == ("NameError", True)
    assert earlier(chat.run("len(first)")) == {"first": "first"}


def test_values_from_a_replaced_or_incomplete_query_get_a_warning(service):
    chat = Chat(service)
    chat.query("wrong", data=[{"kg": 1}], meta={"truncated": True})
    assert chat.run(f"mean = {MEAN}\nmean")["warnings"] == []
    chat.query("fixed", 100)
    assert chat.run(MEAN)["warnings"] == []
    assert "has been replaced: mean (wrong)." in chat.run("mean")["text"]
    chat.turn("follow-up")
    assert "The data is incomplete: mean came from" in chat.run("mean")["text"]


@pytest.mark.parametrize(
    ("latest", "code"),
    [({"status": "pending"}, "source_pending"), ({"status": "error"}, "source_failed"), ({"data": []}, "source_empty")],
)
def test_a_latest_query_without_rows_is_refused_and_never_stood_in_for(service, latest, code):
    chat = Chat(service)
    chat.turn("first", 70)
    chat.run(MEAN)
    chat.turn("second")
    chat.query("broken", **latest)
    assert chat.post(code=MEAN).json()["code"] == code
    assert chat.run(MEAN, require_data=False)["error"]["type"] == "NameError"


def test_inline_rows_are_bound_in_a_notebook_that_stands_alone(service):
    notebook = Notebook(service)
    notebook.run(f"mean = {MEAN}", data=[{"kg": 1}])
    assert earlier(notebook.run(f"mean, {MEAN}")) == {}
    record = notebook.run(f"mean, {MEAN}", data=[{"kg": 2}])
    assert (record["result"], earlier(record)) == ([1, 2], {"mean": None})


def test_default_files_and_variables_are_given_once(service):
    file = service.call("POST", "/v1/files?name=list.txt", content="a")
    chat = Chat(service, files=[file["id"]], variables={"count": 1})
    chat.run("open('list.txt', 'a').write('b')\ncount += 1")
    assert chat.value("open('list.txt').read(), count") == ["ab", 2]
    assert chat.value("open('list.txt').read(), count", files=[file["id"]], variables={"count": 7}) == ["a", 7]


def test_files_put_and_deleted_through_the_api_are_the_next_cells_inputs(service):
    notebook = Notebook(service)
    notebook.call("PUT", "/files/in/größe 1.csv", content="kg\n70\n")
    notebook.call("PUT", "/files/old.txt", content="")
    first = notebook.run("open('out.txt', 'w').write(open('in/größe 1.csv').read()[3:])")
    assert [file["name"] for file in first["staged"]] == ["in/größe 1.csv", "old.txt"]
    assert notebook.request("GET", "/files/out.txt").text == "70\n"
    notebook.call("DELETE", "/files/old.txt")
    second = notebook.run("import os\nos.remove('out.txt')\nos.listdir()")
    assert (second["result"], second["staged"], notebook.paths()) == (["in"], [], ["in/größe 1.csv"])
    assert notebook.replay(second)["verdict"] == "identical"
    for method, path, status in [
        ("GET", "out.txt", 404),
        ("DELETE", "out.txt", 404),
        ("PUT", "in", 409),
        ("PUT", "in/größe 1.csv/below", 409),
        ("PUT", "data.json", 422),
        ("PUT", "a/%2E%2E/b", 422),
    ]:
        assert notebook.request(method, f"/files/{path}").status_code == status, path


def test_a_script_and_a_function_in_it_run_in_a_notebook_or_alone(service):
    source = "def scaled(value, by=2):\n    return value * by\nresult = scaled(1)\n"
    notebook = Notebook(service, env={"UNIT": "kg"})
    notebook.call("PUT", "/files/tools/scale.py", content=source)
    assert notebook.run(script_path="/workspace/tools/scale.py")["result"] == 2
    called = notebook.run(script_path="tools/scale.py", function_name="scaled", args={"value": 4, "by": 3})
    assert (called["result"], called["call"]["function_name"]) == (12, "scaled")
    assert notebook.replay(called)["verdict"] == "identical"
    assert notebook.value("import os\nos.environ['UNIT']") == "kg"
    for factor in (1, 2):
        notebook.call("PUT", "/files/units.py", content=f"FACTOR = {factor}")
        assert notebook.value("import units\nunits.FACTOR") == factor

    file = service.call("POST", "/v1/files?name=scale.py", content=source)["id"]
    call = {"script_path": "scale.py", "function_name": "scaled", "args": {"value": 5}, "files": [file]}
    alone = service.call("POST", "/v1/exec", json=call)
    assert (alone["result"], notebook.replay(alone)["verdict"]) == (10, "identical")


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({}, "`code` is empty"),
        ({"code": "1", "command": "ls"}, "only one of"),
        ({"command": " "}, "`command` is empty"),
        ({"code": "1", "function_name": "f"}, "needs a `script_path`"),
        ({"script_path": "a.py", "args": {}}, "needs a `function_name`"),
        ({"script_path": "a.py", "function_name": "f", "args": [1]}, "must be an object"),
        ({"script_path": "../a.py"}, "within /workspace"),
        ({"code": "1", "notebook": True}, "needs a `conversation_id`"),
    ],
)
def test_a_call_that_makes_no_sense_is_refused_with_its_cause(service, fields, cause):
    reply = service.http.post("/v1/exec", json=fields)
    assert (reply.status_code, cause in reply.json()["detail"]) == (422, True), reply.text


def test_commands_run_beside_each_other_and_beside_python(service):
    notebook = Notebook(service)
    waiting = [
        notebook.begin(command=f"echo up; until [ -e go ]; do sleep 0.02; done; echo {n} > {n}.txt") for n in range(6)
    ]
    notebook.run("open('go', 'w').close()")
    assert [ending(final(service, id)) for id in waiting] == [("succeeded", None)] * 6
    assert notebook.paths() == [*(f"{n}.txt" for n in range(6)), "go"]
    total = notebook.run("sum(int(open(f'{n}.txt').read()) for n in range(6))")
    assert (total["result"], notebook.replay(total)["verdict"]) == (15, "identical")
    failed = notebook.run(command="echo why >&2; exit 3")
    assert (failed["exit_code"], failed["stderr"], failed["call"]) == (3, "why\n", {"command": True})


def test_a_command_leaves_a_running_cells_files_to_that_cell(service):
    notebook = Notebook(service)
    wait = "time.sleep(0.1)\nprint('on', flush=True)\nwhile not os.path.exists('/tmp/go'): time.sleep(0.02)"
    python = notebook.begin(f"import os, time\nopen('own.txt', 'w').write('a')\n{wait}")
    assert notebook.run(command="true")["files"] == []
    notebook.run(command="touch /tmp/go")
    assert [file["name"] for file in final(service, python)["files"]] == ["own.txt"]


def test_what_a_background_process_writes_reaches_the_api(service):
    notebook = Notebook(service)
    notebook.run(command="(until [ -e go ]; do sleep 0.02; done; echo done > late.txt; sleep 60) &")
    notebook.call("PUT", "/files/go")
    until(lambda: "late.txt" in notebook.paths(), "the file")
    assert notebook.request("GET", "/files/late.txt").text == "done\n"
    record = notebook.run("open('late.txt').read()")
    assert (record["notebook"]["cell"], [file["name"] for file in record["staged"]]) == (2, ["go", "late.txt"])
    assert notebook.replay(record)["verdict"] == "identical"


def test_cells_that_are_sent_together_run_one_at_a_time_in_their_order(service):
    notebook = Notebook(service)
    notebook.run("import time\nseen = []")
    with ThreadPoolExecutor(12) as callers:
        cells = list(callers.map(lambda n: notebook.run(f"seen.append({n})\ntime.sleep(0.01)\nlist(seen)"), range(24)))
    cells.sort(key=lambda record: record["notebook"]["cell"])
    assert [record["notebook"]["cell"] for record in cells] == list(range(2, 26))
    assert [record["result"] for record in cells] == [cells[-1]["result"][:count] for count in range(1, 25)]


def test_a_timeout_a_stop_and_an_interrupt_keep_the_variables(service):
    notebook, forever = Notebook(service), "print('on', flush=True)\nwhile True: pass"
    assert ending(notebook.run(f"x = 1\n{forever}", timeout_seconds=1)) == ("failed", "timeout")
    stopped = notebook.begin(f"x += 1\n{forever}")
    never = notebook.run("x = 0", headers=ASYNC)["id"]
    assert service.call("POST", f"/v1/executions/{never}/stop")["notebook"]["state"] is None
    assert service.call("POST", f"/v1/executions/{stopped}/stop")["status"] == "stopped"
    interrupted = notebook.begin(f"x += 1\n{forever}")
    behind = notebook.run("x", headers=ASYNC)["id"]
    notebook.call("POST", "/interrupt")
    assert read(service, interrupted)["status"] == "stopped"
    assert (final(service, behind)["result"], state(read(service, behind))) == (3, ("kept", []))


def test_a_restart_clears_the_variables_and_keeps_the_files(service):
    notebook = Notebook(service)
    notebook.run("x = 1\nopen('a.txt', 'w').write('a')")
    assert notebook.call("POST", "/restart")["is_live"] is False
    record = notebook.run("'x' in globals(), open('a.txt').read()")
    assert (record["result"], state(record), record["notebook"]["cell"]) == ([False, "a"], ("new", []), 2)
    assert notebook.replay(record)["verdict"] == "identical"


def test_any_cell_replays_or_is_edited_apart_from_its_notebook(service):
    chat = Chat(service)
    chat.turn("first", 70, 72)
    cells = [chat.run(f"import random\ntotal = {MEAN} + random.random()"), chat.run("total += 1\ntotal")]
    chat.turn("second", 10)
    cells += [chat.run(f"total + {MEAN} + random.random()"), chat.run("1 / 0")]
    for record in cells:
        replay = chat.replay(record)
        assert (replay["verdict"], replay["execution"]["hashes"]) == ("identical", record["hashes"])
        assert earlier(replay["execution"]) == earlier(record)
    edit = service.exec("total += 100\ntotal", edited_from=cells[1]["id"])
    assert (edit["result"], edit["notebook"]["is_aside"]) == (pytest.approx(cells[1]["result"] + 99), True)
    assert chat.replay(edit)["verdict"] == "identical"
    last = chat.run("total")
    assert (last["result"], last["notebook"]["cell"]) == (cells[1]["result"], 5)


def test_an_edit_that_joins_the_notebook_leaves_its_files_as_they_are_now(service):
    notebook = Notebook(service)
    notebook.call("PUT", "/files/a.txt", content="old")
    first = notebook.run("open('a.txt', 'w').write('new')")
    edit = notebook.run("open('a.txt').read()", edited_from=first["id"])
    assert (edit["result"], edit["notebook"]["cell"], edit["notebook"]["is_aside"]) == ("new", 2, False)


def test_erasing_a_cell_takes_what_it_computed_out_of_the_notebook(service):
    notebook = Notebook(service)
    notebook.run("a = 1")
    erased = notebook.run("private = 2\nopen('private.txt', 'w').write('2')")
    later = notebook.run("b = a")
    service.call("DELETE", f"/v1/executions/{erased['id']}")
    assert notebook.paths() == []
    record = notebook.run("'private' in globals()")
    assert (record["result"], state(record)) == (False, ("lost", ["a", "b"]))
    reply = service.http.post(f"/v1/executions/{later['id']}/replay")
    assert (reply.status_code, "has been erased" in reply.text) == (409, True)


def test_the_jupyter_file_is_valid_and_holds_every_kind_of_output(science):
    chat = Chat(science)
    chat.turn("first", 70, 72)
    chat.run("print('é')\ndisplay(df)\ndf.kg.plot()\nmean = df.kg.mean()")
    chat.run(command="echo hello")
    chat.turn("second", 1)
    chat.run("mean")
    chat.run("1 / 0")
    document = nbformat.reads(chat.request("GET", "/ipynb").text, as_version=nbformat.NO_CONVERT)
    nbformat.validate(document)
    cells = [cell for cell in document.cells if cell.cell_type == "code"]
    assert [[output.output_type for output in cell.outputs] for cell in cells] == [
        ["stream", "display_data", "display_data"],
        ["stream"],
        ["execute_result"],
        ["error"],
    ]
    assert cells[0].outputs[2].data["image/png"].startswith("iVBOR")
    assert cells[1].source == "%%bash\necho hello"
    assert "mean (cell 1)" in document.cells[3].source


def test_a_cells_package_holds_the_cells_that_it_builds_on(service):
    notebook = Notebook(service)
    ids = [notebook.run(code)["id"] for code in ("x = 1", "x + 1", "x + 2")]
    package = zipfile.ZipFile(io.BytesIO(service.http.get(f"/v1/executions/{ids[1]}/package").content))
    assert {name.split("/")[1] for name in package.namelist() if name.startswith("executions/")} == set(ids[:2])


def test_tenants_and_tokens_reach_only_their_own_notebooks(service):
    chat, other, alone = Chat(service), Chat(service), Notebook(service)
    token, _ = chat.token(), other.run("x = 2")
    stranger = {"Authorization": "Bearer " + service.call("POST", "/v1/keys", json={"tenant": "stranger"})["key"]}
    command = chat.run(command="echo 1 > x.txt")
    assert chat.value("open('x.txt').read()", headers=token) == "1\n"
    routes = [("GET", path) for path in ("", "/cells", "/files", "/files/x.txt", "/package", "/ipynb")]
    routes += [("PUT", "/files/y"), ("DELETE", "/files/y"), ("POST", "/interrupt"), ("POST", "/restart")]
    for method, path in routes:
        assert chat.request(method, path, headers=token).is_success, path
        for notebook, headers in [(other, token), (alone, token), (chat, stranger)]:
            assert notebook.request(method, path, headers=headers).status_code == 404, path
    for notebook, headers in [(other, token), (alone, token), (chat, stranger)]:
        assert (
            service.http.post("/v1/exec", json={"code": "1", "notebook_id": notebook.id}, headers=headers).status_code
            == 404
        )
    assert [found["id"] for found in service.call("GET", "/v1/notebooks", headers=token)["items"]] == [chat.id]
    assert service.call("GET", "/v1/notebooks", headers=stranger)["items"] == []
    for reply in [
        chat.post(command="ls", headers=token),
        service.http.post(f"/v1/executions/{command['id']}/replay", headers=token),
        service.http.post("/v1/notebooks", headers=token),
        chat.request("DELETE", headers=token),
    ]:
        assert reply.status_code == 403, reply.text


def test_erasure_ends_a_notebook_with_its_sandbox_and_its_bytes(start_service):
    service = start_service()
    chat, alone, ended = Chat(service), Notebook(service), Chat(service)
    for notebook in (chat, alone, ended):
        notebook.record = notebook.run("x = 1\nopen('a.txt', 'w').write('a')")
        notebook.call("PUT", "/files/b.txt", content="never staged")
    ended.call("DELETE")
    assert ended.replay(ended.record)["verdict"] == "identical"
    assert ended.value("import os\n'x' in globals(), os.listdir()") == [False, []]
    running = alone.begin("print('on', flush=True)\nwhile True: pass")
    alone.call("DELETE")
    for conversation in (chat, ended):
        service.call("DELETE", conversation.path)
    assert [notebook.request("GET").status_code for notebook in (chat, alone, ended)] == [404] * 3
    assert service.http.get(f"/v1/executions/{running}").status_code == 404
    until(lambda: not service.containers(), "the sandboxes to go")
    assert service.metric('tallybox_storage_bytes{of="all_tenants"}') == 0
