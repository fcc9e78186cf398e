"""What a notebook's next cell finds after its sandbox has gone, on each backend and each database."""

import contextlib
import random

import pytest
from harness.jobs import ASYNC, ending, final
from harness.prerequisites import has_docker, require, require_program
from harness.service import Service, docker
from harness.waiting import until
from loopback_sites import Api, serving
from notebook_calls import Chat, Notebook, earlier, state

MEAN = "sum(row['kg'] for row in data) / len(data)"


@pytest.fixture(scope="module")
def site():
    with serving(Api) as running:
        yield running


@pytest.fixture(scope="module", params=[("docker", "SQLite"), ("bubblewrap", "PostgreSQL")], ids="-".join)
def small(request, tmp_path_factory, site):
    """A service that keeps one notebook's sandbox."""
    backend, database = request.param
    require(has_docker(), "a Docker engine") if backend == "docker" else require_program("bwrap")
    settings = {
        "TALLYBOX_BACKEND": backend,
        "DATABASE_URL": request.getfixturevalue("postgres").new_database() if database == "PostgreSQL" else None,
        "TALLYBOX_MAX_NOTEBOOKS": 1,
        "TALLYBOX_REPLICA_LEASE": "3s",
        "TALLYBOX_EGRESS_ALLOW": site.address,
        "TALLYBOX_SECRET_KEY": "5e" * 32,
    }
    with Service(tmp_path_factory.mktemp("small"), **settings) as service:
        yield service


def test_an_evicted_notebook_is_rebuilt_with_its_variables_files_and_their_origins(small):
    chat = Chat(small)
    chat.turn("march", 70, 72)
    chat.run(f"import random\nmean, draw = {MEAN}, random.random()\nopen('log.txt', 'a').write('once')")
    chat.turn("april", 90, 500)
    draw = chat.value("data.pop()\ndraw")
    chat.evict()
    record = chat.run(f"mean, draw, {MEAN}, open('log.txt').read()")
    assert (record["result"], state(record)) == ([71, draw, 90, "once"], ("rebuilt", []))
    assert earlier(record)["mean"] == "march"
    assert chat.replay(record)["verdict"] == "identical"
    assert small.metric('tallybox_notebook_evictions_total{reason="count"}') >= 1


@pytest.mark.parametrize(
    ("write", "remove"),
    [
        ({"code": "import json\njson.dump({'data': data}, open('data.json', 'w'))"}, {"command": "rm data.json"}),
        ({"command": "echo >> data.json"}, {"code": "import os\nos.remove('data.json')"}),
    ],
)
def test_a_data_json_that_was_written_never_passes_as_the_latest_rows(small, write, remove):
    def read():
        record = chat.run("import json\nkg = json.load(open('data.json'))['data'][0]['kg']\nkg")
        return record["result"], earlier(record), "no query updates it" in record["text"]

    chat = Chat(small)
    chat.turn("march", 70)
    chat.run(**write)
    chat.turn("april", 90)
    assert read() == (70, {"data.json": "march"}, True)
    assert earlier(chat.run("kg")) == {"kg": "march"}
    chat.evict()
    record = chat.run(command="cat data.json")
    assert earlier(record) == {"data.json": "march"} and "no query updates it" in record["text"]

    chat.run(**remove)
    assert read() == (90, {}, False)
    assert earlier(chat.run(command="cat data.json")) == {}


def test_a_file_that_was_removed_is_no_longer_taken_for_read(small):
    chat = Chat(small)
    chat.turn("march", 70)
    chat.run(command="cp data.json old.json")
    chat.turn("april", 90)
    assert earlier(chat.run(command="rm old.json")) == {"old.json": "march"}
    assert earlier(chat.run(command="cp data.json new.json")) == {}
    chat.evict()
    assert earlier(chat.run(command="cat new.json")) == {}


@pytest.mark.parametrize(
    "march",
    [
        {"code": "import os\nwith open('old', 'w') as file: file.write(str(data))\nos._exit(1)"},
        {"command": "cp data.json old && truncate -s 33M old"},
    ],
    ids=["the interpreter ends", "too large to store"],
)
def test_a_file_keeps_its_rows_however_it_was_left(small, march):
    chat = Chat(small)
    chat.turn("march", 70)
    chat.run(**march)
    chat.turn("april", 90)
    record = chat.run("'70' in open('old').read(99)")
    assert (record["result"], earlier(record)) == (True, {"old": "march"})


@pytest.mark.parametrize("found_by", ["the reading cell", "a listing", "a cell beside the command"])
def test_what_an_earlier_turns_process_writes_later_is_earlier(small, found_by):
    script = (
        'rows=$(cat data.json); echo; (until [ -e go ]; do sleep 0.02; done; echo "$rows" > .new; mv .new late; {})'
    )
    chat = Chat(small)
    chat.turn("march", 70)
    if found_by == "a cell beside the command":
        running = chat.begin(command=script.format("until [ -e end ]; do sleep 0.02; done"))
    else:
        chat.run(command=script.format("true") + " &")
    chat.turn("april", 90)
    if found_by == "a listing":
        chat.call("PUT", "/files/go")
        until(lambda: "late" in chat.paths(), "the file")
    record = chat.run(command="touch go; until [ -e late ]; do sleep 0.02; done; cat late")
    assert "70" in record["stdout"] and earlier(record)["late"] == "march"
    if found_by == "a cell beside the command":
        chat.call("PUT", "/files/end")
        final(small, running)

    def is_current_once_the_process_has_gone():
        chat.run(command="rm -f * .new")
        chat.run(command="cp data.json new")
        return earlier(chat.run(command="cat new")) == {}

    until(is_current_once_the_process_has_gone)


def test_an_idle_notebook_gives_up_its_sandbox(small):
    notebook = Notebook(small, idle_seconds=1)
    notebook.run("x = 1")
    notebook.until_gone()
    record = notebook.run("x")
    assert (record["result"], state(record)) == (1, ("rebuilt", []))
    assert small.metric('tallybox_notebook_evictions_total{reason="idle"}') >= 1


def test_what_comes_out_differently_is_lost_with_all_that_was_made_from_it(small):
    notebook = Notebook(small)
    notebook.run("import time\nsteady = 1")
    notebook.run("stamp = time.time_ns()\nopen('stamp.txt', 'w').write(str(stamp))")
    stamp = notebook.value("later = [stamp + steady]\nstamp")
    notebook.evict()
    record = notebook.run("steady, int(open('stamp.txt').read()), [name in globals() for name in ('stamp', 'later')]")
    assert (record["result"], state(record)) == ([1, stamp, [False, False]], ("lost", ["later", "stamp"]))
    assert "later, stamp" in record["text"]
    notebook.evict()
    assert state(notebook.run("steady")) == ("rebuilt", [])


def test_a_cell_that_used_the_network_is_never_run_again(small, site):
    notebook = Notebook(small, network=[site.address])
    notebook.run("from urllib.request import urlopen\nbefore = 1")
    fetch = notebook.run(f"reply = urlopen('{site.url}/pay', b'7').read()\nopen('reply.txt', 'wb').write(reply)")
    assert fetch["status"] == "succeeded", fetch["text"]
    requests = site.requests
    notebook.evict()
    assert state(notebook.run(command="cat reply.txt")) == ("lost", ["reply"])
    record = notebook.run("before, open('reply.txt').read()")
    assert (record["result"], state(record)) == ([1, "7"], ("lost", ["reply"]))
    assert notebook.replay(record)["verdict"] == "identical"
    assert notebook.replay(fetch)["verdict"] == "different"
    assert site.requests == requests


def test_an_interrupted_cell_is_not_repeated_and_what_it_changed_is_lost(small):
    notebook = Notebook(small)
    notebook.run("kept, count = 1, 0")
    assert ending(notebook.run("while True: count += 1", timeout_seconds=1)) == ("failed", "timeout")
    notebook.evict()
    record = notebook.run("kept, 'count' in globals()")
    assert (record["result"], state(record)) == ([1, False], ("lost", ["count"]))
    assert "random state or processes from there are gone: cell 2." in record["text"]
    notebook.evict()
    assert notebook.run("kept")["notebook"]["skipped"] == []


def test_a_cell_that_ends_the_interpreter_leaves_the_variables_as_they_were_before_it(small):
    notebook = Notebook(small)
    notebook.run("x = 1")
    notebook.call("PUT", "/files/put.txt", content="put")
    crash = notebook.run("import os\nx = 2\nos.kill(os.getpid(), 9)")
    assert "none of its changes to variables" in crash["text"]
    record = notebook.run("x, open('put.txt').read()")
    assert (record["result"], state(record)) == ([1, "put"], ("rebuilt", []))
    assert notebook.replay(record)["verdict"] == "identical"


def test_a_killed_service_finds_its_notebook_again(small):
    notebook = Notebook(small)
    notebook.run("x = 1\nopen('a.txt', 'w').write('a')")
    cut_off = notebook.begin("x = 2\nprint('on', flush=True)\nwhile True: pass")
    small.kill()
    small.start()
    record = notebook.run("x, open('a.txt').read()")
    assert (record["result"], state(record)) == ([1, "a"], ("rebuilt", []))
    assert ending(final(small, cut_off)) == ("failed", "interrupted")


def test_another_profile_takes_the_variables_along_and_stays(small):
    notebook = Notebook(small)
    notebook.run("x = 1")
    heavy, after = notebook.run("x", profile="heavy"), notebook.run("x")
    assert [(each["result"], each["profile"], state(each)[0]) for each in (heavy, after)] == [
        (1, "heavy", "rebuilt"),
        (1, "heavy", "kept"),
    ]


def test_a_secret_in_a_variable_stays_masked_and_out_of_a_tokens_reach(small):
    small.call("PUT", "/v1/secrets/lab", json={"value": Api.TOKEN})
    chat = Chat(small)
    chat.run("import os\nkey = os.environ['SECRET_LAB']", secrets=["lab"])
    assert chat.value("key, 'SECRET_LAB' in os.environ") == ["***", False]
    chat.evict()
    last = chat.run("key")
    assert (last["result"], state(last)) == ("***", ("rebuilt", []))
    token = chat.token()
    assert ending(chat.run("key[::-1]", headers=token)) == ("failed", "blocked")
    assert (
        small.http.post("/v1/exec", json={"code": "key[::-1]", "edited_from": last["id"]}, headers=token).status_code
        == 403
    )
    chat.call("POST", "/restart")
    assert chat.value("1", headers=token) == 1
    assert ending(chat.run("1", secrets=["lab"])) == ("failed", "blocked")
    granted = Notebook(small, conversation_id=chat.name, secrets=["lab"])
    assert granted.post(code="1", headers=token).status_code == 403


def test_a_file_that_is_open_is_still_the_workspaces_after_a_rebuild(small):
    notebook = Notebook(small)
    notebook.run("log = open('log.txt', 'a', buffering=1)")
    notebook.run(command="date +%N >> log.txt")
    first = notebook.request("GET", "/files/log.txt").text
    notebook.evict()
    notebook.value("print('more', file=log)")
    assert notebook.request("GET", "/files/log.txt").text == f"{first}more\n"


def test_a_file_that_outgrows_the_store_leaves_no_old_version_there(start_service):
    service = start_service(TALLYBOX_MAX_NOTEBOOKS=1, TALLYBOX_STANDARD_LIMITS="output_bytes=1MiB")
    notebook, size = Notebook(service), "import os\nos.path.getsize('big.bin')"
    notebook.run("open('big.bin', 'wb').write(b'v1')")
    notebook.run("open('big.bin', 'wb').write(bytes(2 << 20))")
    assert notebook.request("GET", "/files/big.bin").status_code == 404
    assert notebook.replay(notebook.run(size))["verdict"] == "identical"
    notebook.evict()
    assert notebook.value(size) == 2 << 20
    notebook.call("POST", "/restart")
    record = notebook.run(size)
    assert (ending(record), state(record)) == (("failed", "file_not_found"), ("lost", ["big.bin"]))


def test_a_rebuild_outlasts_the_cell_that_was_stopped_during_it(small):
    notebook = Notebook(small)
    notebook.run("import time\ntime.sleep(3)\nx = 1")
    notebook.evict()
    id = notebook.run("x = 2", headers=ASYNC)["id"]
    until(lambda: small.metric('tallybox_notebooks{state="running"}'), "the rebuild to begin")
    assert small.call("POST", f"/v1/executions/{id}/stop")["status"] == "stopped"
    until(lambda: notebook.call("GET")["is_live"], "the rebuild to end")
    record = notebook.run("x")
    assert (record["result"], state(record)) == (1, ("rebuilt", []))


def test_a_sandbox_that_is_killed_between_cells_is_replaced(start_service):
    service = start_service()
    notebook = Notebook(service)
    notebook.run("x = 1")
    docker("kill", *service.containers())
    record = notebook.run("x")
    assert (record.get("result"), state(record)) == (1, ("rebuilt", []))


def test_cells_that_took_too_long_leave_the_files_alone(start_service):
    service = start_service(
        TALLYBOX_MAX_NOTEBOOKS=1, TALLYBOX_STANDARD_LIMITS="timeout_seconds=2,max_timeout_seconds=2"
    )
    notebook = Notebook(service)
    notebook.run("import time\nx = 1\nopen('a.txt', 'w').write('a')")
    for _ in range(9):
        notebook.value("time.sleep(0.5)")
    notebook.evict()
    record = notebook.run("'x' in globals(), open('a.txt').read()")
    assert (record["result"], state(record)[0], "x" in state(record)[1]) == ([False, "a"], "lost", True)
    assert notebook.replay(record)["verdict"] == "identical"


def test_nothing_is_rerun_where_nothing_confines_it(start_service, tmp_path):
    service = start_service(TALLYBOX_BACKEND="process", TALLYBOX_MAX_NOTEBOOKS=1)
    notebook, outside = Notebook(service), tmp_path / "outside.txt"
    notebook.value(f"x = 1\nopen('{outside}', 'a').write('once')")
    notebook.evict()
    assert ("x" in state(notebook.run("1"))[1], outside.read_text()) == (True, "once")
    assert notebook.post(command="ls").status_code == 403


def test_waiting_notebooks_give_their_memory_to_a_job(start_service):
    memory = int(docker("info", "--format", "{{.MemTotal}}"))
    service = start_service(TALLYBOX_STANDARD_LIMITS=f"memory_bytes={memory * 3 // 10}")
    first, second = Notebook(service), Notebook(service)
    for notebook in (first, second, first):
        notebook.run("x = 1")
    assert service.exec("1 + 1")["result"] == 2
    assert [notebook.call("GET")["is_live"] for notebook in (first, second)] == [True, False]
    assert service.metric('tallybox_notebook_evictions_total{reason="memory"}') == 1
    until(lambda: len(service.containers()) == 1, "the evicted sandbox to go")


CELLS = [
    "{a} = random.randrange(1000)",
    "{a} = {b} * 3 % 1001 + {n}",
    "items.append({a})",
    "alias = items",
    "alias.append({n})",
    "{a} = sum(items) + sum(row['kg'] for row in data)",
    "data.append({{'kg': {n}}})",
    "def scaled(value): return value + {b}",
    "{a} = scaled({n})",
    "del {a}",
    "{a} = {n}\nraise ValueError\n{b} = 0",
    "with open('sum.txt', 'a') as file: file.write(f'{{{a}}} ')",
    "{a} = len(open('sum.txt').read())",
    "{a} = int(os.urandom(6).hex(), 16)",
]
SHOW = "[globals().get(name) for name in ('x', 'y', 'z', 'items', 'alias')]"


@pytest.mark.parametrize("seed", range(3))
def test_each_cell_gives_what_one_unbroken_interpreter_gives_or_says_what_is_lost(small, seed, tmp_path):
    """The model is this process's own interpreter. It drops exactly the names that a cell says are lost."""
    choose, chat, model, rows = random.Random(seed), Chat(small, seed=seed), {}, []
    seen = set()

    def run(code):
        record = chat.run(f"{code}\n{SHOW}")
        found, lost = state(record)
        seen.add(found)
        assert bool(lost) <= (found == "lost")
        for name in lost:
            model.pop(name, None)
        if "data" not in model or rows[-1:] == ["new"]:
            model["data"], rows[:] = [{"kg": rows[0]}], rows[:1]
        if "urandom" in code and record["status"] == "succeeded":
            code = f"{code[0]} = {record['result']['xyz'.index(code[0])]}"
        try:
            with contextlib.chdir(tmp_path):
                exec(code.replace("import os, random", "import os"), model)
            assert record.get("result") == eval(SHOW, model), record["text"]
        except (NameError, ValueError, FileNotFoundError) as error:
            assert record["error"]["type"] == type(error).__name__, record["text"]

    def begin():
        model.clear()
        model["random"] = random.Random(seed)
        run("import os, random\nx, y, z, items = 1, 2, 3, []")

    chat.turn("0", 1)
    rows[:] = [1]
    begin()
    for step in range(1, 41):
        event = choose.choices(["cell", "evict", "turn", "restart", "kill"], [30, 5, 3, 1, 1])[0]
        if event == "evict":
            chat.evict()
        elif event == "turn":
            chat.turn(str(step), step)
            rows[:] = [step, "new"]
        elif event == "restart":
            chat.call("POST", "/restart")
            begin()
        elif event == "kill":
            small.kill()
            small.start()
        run(choose.choice(CELLS).format(a=choose.choice("xyz"), b=choose.choice("xyz"), n=step))
    assert seen & {"rebuilt", "lost"}
