"""Replication packages that the service wrote, checked and rerun after it has stopped."""

import copy
import functools
import json
import operator
import re
import shutil
import uuid
import zipfile

import pytest
from analyses import FAILING, SUCCEEDING, visits
from harness import packages
from harness.jobs import sha256
from harness.packages import download, run, run_py, verdicts
from harness.prerequisites import require_program
from harness.service import ROOT, Service
from harness.waiting import until

ASYNCHRONOUS = {"Prefer": "respond-async"}
CHECK = "import rule, sys\nprint(rule.count(data), context['least'])\nsys.exit(2)\n"
LIBRARY = "def count(rows): return len(rows)\n"
EVERYTHING = (
    "import matplotlib.pyplot as plt, numpy as np, pandas as pd, tallybox\ndf = pd.DataFrame(data)\n"
    "tallybox.cite(data[:2])\nplt.plot(np.random.rand(5)); plt.title('東京')\ndf.to_csv('/workspace/out 春.csv')\n"
    "print(open('notes/é.txt').read(), len(results))\nresult = {'k': k, 'means': df.groupby('site').kg.mean()}"
)


@pytest.fixture
def verify(tmp_path):
    return functools.partial(packages.verify, tmp_path)


@pytest.fixture(scope="module")
def exported(tmp_path_factory, science):
    """The folders of three packages from a service that has since stopped, and their records."""
    folder = tmp_path_factory.mktemp("packages")
    with Service(folder / "service", TALLYBOX_DEFAULT_ENVIRONMENT=None) as service:
        for call, rows in (("q1", [{"n": 1}]), ("q2", visits())):
            service.call("POST", "/v1/conversations/study/results", json={"tool_call_id": call, "data": rows})
        file = service.call("POST", "/v1/files", params={"name": "notes/é.txt"}, content=b"fasting")
        inputs = {"conversation_id": "study", "timeout_seconds": 30}
        records = {"everything": service.exec(EVERYTHING, files=[file["id"]], variables={"k": 2}, **inputs)}
        assert records["everything"]["status"] == "succeeded", records["everything"]["text"]
        service.call("PUT", f"/v1/executions/{records['everything']['id']}/translations/r", json={"code": "mean(kg)"})
        records["forks"] = service.exec(SUCCEEDING["draws in forked workers"], **inputs)
        records["failing"] = service.exec(FAILING["an exception after output"], **inputs)
        check = {"sha256": sha256(CHECK.encode()), "expected_exit_code": 2, "context": {"least": 5}}
        check |= {"libraries": {"rule": sha256(LIBRARY.encode())}, "code": CHECK, "sources": {"rule": LIBRARY}}
        service.call("PUT", "/v1/checks/size", json=check)
        records["check"] = service.call("POST", "/v1/checks/size/run", json=inputs)["execution"]
        waiting = service.exec("import time\ntime.sleep(25)", headers=ASYNCHRONOUS, **inputs)
        records["stopped"] = service.call("POST", f"/v1/executions/{waiting['id']}/stop")
        records["clock"] = service.exec("import time\ntime.time()")

        paths = {name: f"/v1/executions/{records[name]['id']}" for name in ("everything", "clock")}
        paths["study"] = "/v1/conversations/study"
        folders = {name: download(service, path, folder / name) for name, path in paths.items()}
    return folders, records


def expected_verdicts(records):
    same = {records[name]["id"]: "identical" for name in ("everything", "forks", "failing", "check")}
    return same | {records["stopped"]["id"]: "not rerun"}


def test_sha256sum_alone_confirms_every_file_and_the_three_hashes(exported):
    folders, records = exported
    require_program("sha256sum")
    for folder in folders.values():
        assert run("sha256sum", "--strict", "-c", "SHA256SUMS", cwd=folder)[0] == 0
    record = records["everything"]
    inside = folders["everything"] / "executions" / record["id"]
    printed = run("sha256sum", "code.py", "data.manifest", "result.manifest", cwd=inside)[1].split()[::2]
    assert printed == [record["hashes"][kind] for kind in ("code", "data", "result")]
    assert run("sha256sum", "-c", "../data.manifest", cwd=inside / "inputs")[0] == 0
    assert run("sha256sum", "-c", "../result.manifest", cwd=inside / "outputs")[0] == 0


def test_a_package_holds_the_record_exact_requirements_and_translations(exported):
    folders, records = exported
    record = records["everything"]
    inside = folders["everything"] / "executions" / record["id"]
    assert json.loads((inside / "record.json").read_bytes()) == record
    assert f"pandas=={record['environment']['packages']['pandas']}\n" in (inside / "requirements.txt").read_text()
    assert re.fullmatch(r"# .*\n# This code was not run.*\n\nmean\(kg\)", (inside / "translations/code.R").read_text())


def test_run_py_reruns_a_conversation_with_no_service(exported):
    folders, records = exported
    status, output = run_py(folders["study"])
    assert (status, list(verdicts(output).items())) == (0, list(expected_verdicts(records).items())), output


def test_verify_checks_a_zip_or_a_folder_without_an_engine(exported, verify):
    folders, records = exported
    for package in (folders["study"], folders["study"].with_suffix(".zip")):
        status, output = verify(package, PYTHON_SANDBOX_DOCKER_HOST=f"unix://{package}/absent.sock")
        assert (status, verdicts(output)) == (0, {}), output
        assert all(records["everything"]["hashes"][kind] in output for kind in ("code", "data", "result"))


def test_verify_reruns_a_conversation_in_a_sandbox(exported, verify):
    folders, records = exported
    status, output = verify("--run", folders["study"].with_suffix(".zip"))
    assert (status, verdicts(output)) == (0, expected_verdicts(records)), output


def test_both_reruns_exit_1_and_name_the_clock_when_the_answer_differs(exported, verify):
    folders, records = exported
    for status, output in (run_py(folders["clock"]), verify("--run", folders["clock"])):
        assert (status, verdicts(output)) == (1, {records["clock"]["id"]: "different"}), output
        assert "reads the clock" in output


def test_one_changed_byte_in_any_file_is_caught_and_named(exported, verify, tmp_path):
    package = shutil.copytree(exported[0]["everything"], tmp_path / "copy")
    files = [path for path in package.rglob("*") if path.is_file()]
    for path in files:
        name, content = path.relative_to(package).as_posix(), path.read_bytes()
        if "/tallybox_guest/" in name and path.name != "runner.py":
            continue
        middle = len(content) // 2
        path.write_bytes(content[:middle] + bytes([(content + b"x")[middle] ^ 1]) + content[middle + 1 :])
        status, output = verify("--run", package)
        assert status == 1 and name in output and not verdicts(output), (name, output)
        path.write_bytes(content)
    assert len(files) > 60 and verify(package)[0] == 0


def test_one_changed_byte_inside_the_zip_is_caught_and_named(exported, verify, tmp_path):
    source = exported[0]["everything"].with_suffix(".zip")
    entry = next(entry for entry in zipfile.ZipFile(source).infolist() if entry.filename.endswith("2/rows.json"))
    content = bytearray(source.read_bytes())
    content[entry.header_offset + 30 + len(entry.filename) + entry.compress_size // 2] ^= 1
    (tmp_path / "changed.zip").write_bytes(content)
    (tmp_path / "cut.zip").write_bytes(content[:-100])
    status, output = verify(tmp_path / "changed.zip")
    assert status == 1 and entry.filename in output
    status, output = verify(tmp_path / "cut.zip")
    assert status != 0 and "not a readable package" in output


@pytest.mark.parametrize("name", ["code.py", "inputs/results/2/rows.json", "outputs/stdout", "result.manifest"])
def test_a_change_is_caught_although_sha256sums_was_made_to_match(exported, verify, tmp_path, name):
    package = shutil.copytree(exported[0]["everything"], tmp_path / "copy")
    (path,) = package.glob(f"executions/*/{name}")
    rewrite(package, path, path.read_bytes() + b" ")
    for status, output in (verify(package), run_py(package)):
        assert status == 1 and name in output and not verdicts(output), output


def test_a_package_holds_large_rows_once_and_checks_what_each_execution_shares(service, verify, tmp_path):
    rows = [uuid.uuid4().hex for _ in range(10_000)]
    service.call("POST", "/v1/conversations/shared/results", json={"tool_call_id": "q", "data": rows})
    ids = [service.exec(f"data[{index}]", conversation_id="shared")["id"] for index in range(3)]
    package = download(service, "/v1/conversations/shared", tmp_path / "package")
    assert [path.parents[3].name for path in package.rglob("rows.json")] == ids[:1]
    status, output = run_py(package)
    assert (status, verdicts(output)) == (0, dict.fromkeys(ids, "identical")), output
    assert verdicts(verify("--run", package)[1]) == dict.fromkeys(ids, "identical")

    path = package / "executions" / ids[2] / "job.json"
    job, name = json.loads(path.read_text()), "inputs/results/1/rows.json"
    outside = shutil.copy(package / job["same_as"][name], tmp_path)
    for same_as in ({}, {name: "README.md"}, {name: outside}, {name: "../rows.json"}, {name: 1}, [name]):
        rewrite(package, path, json.dumps(job | {"same_as": same_as}).encode())
        for status, output in (verify(package), run_py(package)):
            assert status == 1 and ids[2] in output and not verdicts(output), output


def edit(*path, to):
    """Sets the value at a path in a record. `to` may be a function of the old value, or `...` to remove it."""

    def apply(record):
        *parents, last = path
        holder = functools.reduce(operator.getitem, parents, record)
        if to is ...:
            del holder[last]
        else:
            holder[last] = to(holder[last]) if callable(to) else to

    return path, apply


def swap(old, new):
    def apply(text):
        assert old in text
        return text.replace(old, new)

    return apply


EDITS = {
    "everything": [
        edit("result", "k", to=99.9),
        edit("result", "k", to=2.0),
        edit("result", to=...),
        edit("final_expression", to=99.9),
        edit("stdout", to=swap("2", "3")),
        edit("stderr", to="!"),
        edit("code", to=swap("mean", "max")),
        edit("tables", 0, "rows", 0, 1, to=99.9),
        edit("tables", 0, "rows", to=lambda rows: rows[1:]),
        edit("tables", 0, "rows", to=lambda rows: rows[:-1]),
        edit("tables", 0, "columns", 1, to="lb"),
        edit("tables", 0, "total_rows", to=99),
        edit("tables", to=[]),
        edit("figures", 0, "sha256", to="0" * 64),
        edit("files", 0, "name", to="other.csv"),
        edit("staged", 0, "bytes", to=1),
        edit("citations", 0, "position", to=9),
        edit("sources", "data_ref", to="q1"),
        edit("sources", "tool_call_ids", to=["q2"]),
        edit("output_incomplete", to=True),
        edit("status", to="stopped"),
        edit("exit_code", to=1),
        edit("seed", to=1),
        edit("text", to=swap('"k":2', '"k":99.9')),
        edit("text", to=swap("fasting 2", "fasting 3")),
        edit("text", to=swap("\n\nOutput:", "\n\nResult:\n99.9\n\nOutput:")),
        edit("text", to=swap("\n\nOutput:\nfasting", "\nResult:\n99.9\n\nOutput:\nfasting")),
        edit("text", to=swap("fasting 2", "…2")),
        edit("text", to=swap("\nSources: q1, q2 (`data` is q2).", "")),
        edit("text", to=lambda text: text + "\n\nResult:\n99.9"),
        edit("text", to=lambda text: text.partition("\n\n")[0]),
    ],
    "failing": [
        edit("status", to="succeeded"),
        edit("error", "message", to="nothing much"),
        edit("error", "category", to="internal_error"),
        edit("text", to=swap("failed", "succeeded")),
    ],
    "check": [edit("check", "passed", to=False), edit("check", to=None)],
}


def rewrite(package, path, content):
    before, sums = path.read_bytes(), package / "SHA256SUMS"
    path.write_bytes(content)
    sums.write_text(sums.read_text().replace(sha256(before), sha256(content)))


@pytest.mark.parametrize("name", EDITS)
def test_a_record_that_says_other_than_its_parts_is_caught_and_the_field_named(exported, verify, tmp_path, name):
    folders, records = exported
    package = shutil.copytree(folders["study"], tmp_path / "copy")
    path = package / "executions" / records[name]["id"] / "record.json"
    rewrite(package, path, json.dumps(records[name], indent=2).encode())
    assert (verify(package)[0], run_py(package, "--check")[0]) == (0, 0), "another layout is no change"

    for place, apply in EDITS[name]:
        record = copy.deepcopy(records[name])
        apply(record)
        rewrite(package, path, json.dumps(record).encode())
        for status, output in (verify(package), run_py(package)):
            assert status == 1 and not verdicts(output), (place, output)
            assert {"seed": "job.json"}.get(place[0], place[0]) in output, (place, output)


def test_a_record_that_is_cut_or_tidied_in_any_way_still_verifies(service, verify, tmp_path):
    start = "import base64, random, sys, tallybox\n"
    for code in (
        "for n in range(3000): print(f'\\r\\x1b[32mdraw {n}\\x1b[0m', end='')\nprint('\\r\\np = 0.03 \\x1c')",
        "print(base64.encodebytes(random.randbytes(90_000)).decode(), 7)\n"
        "result = base64.b64encode(random.randbytes(900))",
        "sys.stdout.buffer.write(random.randbytes(5 << 20)); sys.stderr.buffer.write(random.randbytes(50_000))",
        "for n in range(9000): print(n, '\\r'.join('abcdefg'), base64.b64encode(random.randbytes(400)))",
        "print('a … b and 3 more\\n\\nResult:\\n1')\nresult = ['é' * 99_000, list(range(50_000))]\nlist(range(50_000))",
        "tallybox.table([{'a|b': 'x\\n' * 300, 'n': 1e-7, 'o': {'k': [None]}}] * 2000, 'é' * 300)\ntallybox.cite(data)",
        "result = {'Seen today.\\n\\nStable.': list(range(30_000))}\nfor n in range(900): print(n, end='\\b' * 3)",
        "result = {n: 'x' * 9000 for n in range(50)}\nsys.stderr.write('é' * 30_000); print('语' * 20_000)",
        "raise ValueError('\\x1b[31m' + base64.b64encode(bytes(9000) + b'end').decode())",
        "for n in range(300): open(f'file {n}.txt', 'w').write('x' * n * 9)\nraise ValueError('bad\\n\\n' * 900)",
    ):
        service.call("POST", "/v1/conversations/cut/results", json={"tool_call_id": "q", "data": [{"n": 1}] * 9000})
        service.exec(start + code, conversation_id="cut", timeout_seconds=30, seed=1)
    package = download(service, "/v1/conversations/cut", tmp_path / "cut")
    for status, output in (verify(package), run_py(package, "--check")):
        assert status == 0, output


def test_an_execution_that_a_crash_interrupted_can_be_exported_and_checked(start_service, verify, tmp_path):
    service = start_service(TALLYBOX_BACKEND="process", TALLYBOX_REPLICA_LEASE="1s")
    path = f"/v1/executions/{service.exec('import time; time.sleep(25)', headers=ASYNCHRONOUS)['id']}"
    assert service.http.get(f"{path}/package").json()["code"] == "conflict"
    service.kill()
    service.start()
    until(lambda: service.call("GET", path)["status"] == "failed")
    package = download(service, path, tmp_path / "interrupted")
    assert verify(package)[0] == 0
    status, output = run_py(package)
    assert (status, list(verdicts(output).values())) == (0, ["not rerun"]), output


def manifest_hash(kind, parts):
    lines = [f"{sha256(parts[name])}  {name}\n" for name in sorted(parts, key=str.encode)]
    return sha256(f"# tallybox {kind} manifest 1\n{''.join(lines)}".encode())


def test_the_three_hashes_follow_from_a_request_and_its_output_as_the_docs_define_them(service):
    code = (
        "import sys, tallybox\nprint('é'); sys.stderr.write('!')\ntallybox.table([{'a': 1.5}], 't')\n"
        "tallybox.cite('r1')\nopen('z.txt', 'w').write('out')\nresult = {'b': [k, None], 'a': 'ü'}\nsys.exit(3)"
    )
    rows, variables = b'[ {"rid": "r1", "v": 1.50} ]', b'{"k" : 2}'
    file = service.call("POST", "/v1/files?name=in.txt", content=b"in")
    body = b'{"code": %b, "data": %b, "variables": %b, "files": ["%b"]}'
    body %= (json.dumps(code).encode(), rows, variables, file["id"].encode())
    hashes = service.call("POST", "/v1/exec", content=body, headers={"Content-Type": "application/json"})["hashes"]

    assert hashes["code"] == sha256(code.encode())
    assert hashes["data"] == manifest_hash(
        "data", {"data.json": rows, "variables.json": variables, "files/in.txt": b"in"}
    )
    outputs = {
        "outcome.txt": b"exit_code=3\nkind=exit\ntype=SystemExit\nline=7\nmessage=the code called sys.exit(3)\n",
        "stdout": "é\n".encode(),
        "stderr": b"!",
        "result.json": '{"b":[2,null],"a":"ü"}'.encode(),
        "tables/1.json": b'{"name":"t","columns":["a"],"rows":[[1.5]],"total_rows":1}',
        "citations.json": b'[{"tool_call_id":null,"rid":"r1","position":0}]',
        "files/z.txt": b"out",
    }
    assert hashes["result"] == manifest_hash("result", outputs)


def test_the_worked_example_in_the_docs_gives_the_hashes_that_the_service_gives(service, tmp_path):
    page = (ROOT / "docs/hashes.md").read_text()
    result, request = re.findall(r"^POST \S+ +(\{.*)$", page, re.MULTILINE)
    headers = {"Content-Type": "application/json"}
    service.call("POST", "/v1/conversations/example/results", content=result, headers=headers)
    hashes = service.call("POST", "/v1/exec", content=request, headers=headers)["hashes"]
    require_program("sha256sum")
    status, output = run("sh", "-ec", re.search(r"```sh\n(.*?)```", page, re.DOTALL)[1], cwd=tmp_path)
    assert (status, output.split()[::2]) == (0, [hashes[kind] for kind in ("code", "data", "result")])
