"""Replication packages of notebooks, checked and rerun after the service that wrote them has stopped."""

import json
import shutil
import types

import pytest
from harness import packages
from harness.jobs import sha256
from harness.packages import download, run_py, verdicts
from harness.prerequisites import has_docker, require
from harness.service import Service
from harness.waiting import until
from loopback_sites import Api, serving
from notebook_calls import Chat, Notebook

SCRIPT = b"def scaled(by):\n    return total * by\n"


def analysis(service):
    """A notebook all of whose cells can be rerun."""
    book = Notebook(service, env={"UNIT": "kg"})
    book.call("PUT", "/files/in/weights.txt", content=b"70 80")
    book.call("PUT", "/files/scale.py", content=SCRIPT)
    cells = {
        "load": book.run(
            "import random\nkg = [int(n) for n in open('in/weights.txt').read().split()]\nrandom.random()"
        ),
        "rows": book.run("total = sum(kg) + sum(row['kg'] for row in data)\ntotal", data=[{"kg": 50}]),
        "write": book.run(
            "open('/workspace/total.txt', 'w').write(str(total + k))\nopen('a', 'w')", variables={"k": 1}
        ),
        "fails": book.run("kg.append(random.random())\nraise ValueError(len(data))"),
        "command": book.run(command="echo $UNIT | cat total.txt - > line.txt; rm a; cat line.txt; exit 3"),
        "script": book.run(script_path="scale.py", function_name="scaled", args={"by": 2}),
    }
    book.call("PUT", "/files/in/weights.txt", content=b"60")
    book.call("DELETE", "/files/total.txt")
    listing = "import os\nprint(sorted(os.listdir()), open('in/weights.txt').read())\n"
    cells["files"] = book.run(listing + "os.remove('line.txt')\nkg")
    book.call("POST", "/restart")
    cells["restarted"] = book.run(listing + "n = 1\n'kg' in globals()")
    cells["last"] = book.run("n + 1")
    assert [cells[name]["result"] for name in ("rows", "script", "restarted", "last")] == [200, 400, False, 2]
    assert cells["command"]["stdout"] == "201kg\n" and cells["files"]["stdout"] == "['in', 'line.txt', 'scale.py'] 60\n"
    return book, cells


def troubled(service, site):
    """A notebook with every kind of cell that is not rerun."""
    book = Notebook(service, network=[site.address])
    fetch = f"import urllib.request\nbody = urllib.request.urlopen('{site.url}/bytes/5').read()\n"
    cells = {
        "first": book.run("a = 1"),
        "network": book.run(fetch + "open('body.txt', 'wb').write(body)", data=[{"kg": 7}]),
        "timeout": book.run("open('early.txt', 'w').write('e')\nwhile True: pass", timeout_seconds=1),
        "background": book.run(command="echo b > b.txt; sleep 600 > /dev/null 2>&1 &"),
        "after": book.run("[a, data, *(open(name).read() for name in ('body.txt', 'early.txt', 'b.txt'))]"),
        "needs_skipped": book.run("len(body)"),
        "dies": book.run("import os\nos._exit(1)"),
        "rebuilt": book.run("a, open('body.txt').read()"),
    }
    assert cells["after"]["result"] == [1, [{"kg": 7}], "xxxxx", "e", "b\n"]
    return book, cells


def conversation(service):
    """Two turns, a stateless job between their cells, and a replay and an edit of one."""
    chat = Chat(service)
    chat.turn("one", 1, 2)
    cells = {"one": chat.run("before = sum(row['kg'] for row in data)\ndata.append({'kg': 4})")}
    cells["kept"] = chat.run("len(data)")
    cells["stateless"] = service.exec("len(data)", conversation_id=chat.name, notebook=False)
    chat.turn("two", 10)
    cells["two"] = chat.run("sum(row['kg'] for row in data) - before")
    cells["replay"] = {"id": chat.replay(cells["kept"])["execution"]["id"]}
    cells["edit"] = service.exec("before * 100", edited_from=cells["two"]["id"])
    cells["after"] = chat.run("before")
    assert [cells[name]["result"] for name in ("kept", "stateless", "two", "edit")] == [3, 2, 7, 300]
    return chat, cells


def overlapping(service):
    """A command that is under way while a cell runs."""
    book = Notebook(service)
    cells = {"first": book.run("a = 1")}
    cells["command"] = {"id": book.begin(command="echo waiting; until [ -e go ]; do sleep 0.05; done; echo c > c.txt")}
    cells["beside"] = book.run("open('go', 'w').close()\na += 1")
    until(lambda: service.call("GET", f"/v1/executions/{cells['command']['id']}")["status"] == "succeeded", "its end")
    cells["after"] = book.run("a, open('c.txt').read(), open('go').read()")
    return book, cells


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """For each notebook: the folder of its package, and its cells' ids by name."""
    require(has_docker(), "a Docker engine")
    root, found = tmp_path_factory.mktemp("notebook-packages"), {}
    with serving(Api) as site, Service(root / "service", TALLYBOX_EGRESS_ALLOW=site.address) as service:
        made = {"analysis": analysis(service), "troubled": troubled(service, site)}
        made |= {"conversation": conversation(service), "overlapping": overlapping(service)}
        for name, (book, cells) in made.items():
            path = book.path if name == "conversation" else f"/v1/notebooks/{book.id}"
            ids = {name: record["id"] for name, record in cells.items()}
            found[name] = types.SimpleNamespace(folder=download(service, path, root / name), ids=ids)
        for name in ("command", "last"):
            folder = download(service, f"/v1/executions/{found['analysis'].ids[name]}", root / name)
            found[name] = types.SimpleNamespace(folder=folder, ids=found["analysis"].ids)
        assert site.requests == 1
    return found


def named_verdicts(package, output):
    names = {id: name for name, id in package.ids.items()}
    return {names[id]: verdict for id, verdict in verdicts(output).items()}


@pytest.mark.parametrize("name", ["analysis", "conversation"])
def test_every_cell_reruns_as_identical_alone_and_in_a_sandbox(exported, tmp_path, name):
    package = exported[name]
    for status, output in (run_py(package.folder), packages.verify(tmp_path, "--run", package.folder)):
        assert (status, named_verdicts(package, output)) == (0, dict.fromkeys(package.ids, "identical")), output


@pytest.mark.parametrize(
    ("name", "cells"), [("command", ["load", "rows", "write", "fails", "command"]), ("last", ["restarted", "last"])]
)
def test_a_cells_package_holds_the_cells_since_its_interpreter_started(exported, name, cells):
    status, output = run_py(exported[name].folder)
    assert (status, list(named_verdicts(exported[name], output).items())) == (
        0,
        [(each, "identical") for each in cells],
    )


def test_naming_a_cell_runs_those_before_it_and_gives_only_its_verdict(exported):
    package = exported["analysis"]
    status, output = run_py(package.folder, package.ids["script"])
    assert (status, named_verdicts(package, output)) == (0, {"script": "identical"}), output


def test_a_cell_that_cannot_be_repeated_is_skipped_and_later_ones_get_its_files(exported):
    package = exported["troubled"]
    status, output = run_py(package.folder)
    assert named_verdicts(package, output) == {
        **dict.fromkeys(("first", "after", "rebuilt"), "identical"),
        **dict.fromkeys(("network", "timeout", "background", "dies"), "not rerun"),
        "needs_skipped": "different",
    }, output
    assert status == 1 and "since they were not run again: 2, 3" in output
    assert f"{package.ids['network']}: not rerun, because the original used the network" in output


def test_a_cell_beside_a_command_reruns_without_it(exported):
    package = exported["overlapping"]
    status, output = run_py(package.folder)
    expected = dict.fromkeys(("first", "beside", "after"), "identical") | {"command": "not rerun"}
    assert (status, named_verdicts(package, output)) == (0, expected), output


def test_both_checks_accept_every_package(exported, tmp_path):
    for package in exported.values():
        for status, output in (run_py(package.folder, "--check"), packages.verify(tmp_path, package.folder)):
            assert (status, verdicts(output)) == (0, {}), output


def change_code(folder):
    """Gives a cell other code, with a record that agrees."""
    record = json.loads((folder / "record.json").read_bytes())
    record["code"] += "\n"
    record["hashes"]["code"] = sha256(record["code"].encode())
    (folder / "code.py").write_text(record["code"])
    (folder / "record.json").write_text(json.dumps(record))


def move_first_cell(folder):
    record = json.loads((folder / "record.json").read_bytes())
    record["notebook"]["first_cell"] = 2
    (folder / "record.json").write_text(json.dumps(record))


def tampered(package, name, change, tmp_path):
    root = shutil.copytree(package.folder, tmp_path / "tampered")
    change(root / "executions" / package.ids[name])
    files = sorted(path for path in root.rglob("*") if path.is_file() and path != root / "SHA256SUMS")
    (root / "SHA256SUMS").write_text("".join(f"{sha256(p.read_bytes())}  {p.relative_to(root)}\n" for p in files))
    return root


@pytest.mark.parametrize(
    ("name", "change", "next_name", "problem"),
    [
        ("rows", change_code, "write", "it is chained to other hashes than cell 2 has"),
        ("files", change_code, "restarted", "it is chained to other hashes than cell 7 has"),
        ("rows", shutil.rmtree, "write", "it builds on cell 2, which is missing"),
        ("load", shutil.rmtree, "rows", "it builds on cell 1, which is missing"),
    ],
)
def test_a_changed_or_missing_cell_breaks_the_chain(exported, tmp_path, name, change, next_name, problem):
    package = exported["analysis"]
    root = tampered(package, name, change, tmp_path)
    for status, output in (run_py(root), run_py(root, "--check"), packages.verify(tmp_path, root)):
        assert (status, verdicts(output)) == (1, {}), output
        assert f"executions/{package.ids[next_name]}/record.json: {problem}" in output


def test_a_record_cannot_disown_the_cells_before_it(exported, tmp_path):
    status, output = run_py(tampered(exported["analysis"], "write", move_first_cell, tmp_path), "--check")
    assert status == 1 and "it builds on cell 2, which is missing or did not start its interpreter" in output
