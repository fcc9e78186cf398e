"""What comes through a front has records, replays, limits and a judge like any other job."""

import base64
import json

import pytest
from harness import packages
from harness.judge import Judge
from harness.prerequisites import require_program
from harness.service import KEY, checked_service
from harness.waiting import until


class Sandbox:
    """E2B's protocol by hand. `on` is the replica that a call goes to."""

    def __init__(self, service, **fields):
        made = service.call("POST", "/sandboxes", json=fields, headers={"X-API-Key": KEY})
        self.service, self.id, self.headers = service, made["sandboxID"], {"X-Access-Token": made["envdAccessToken"]}

    def post(self, path, on=None, **options):
        return (on or self.service).http.post(path, headers=self.headers, **options)

    def run(self, code, on=None, **fields):
        reply = self.post("/execute", on, json={"code": code, **fields})
        assert reply.status_code == 200, reply.text
        return [json.loads(line) for line in reply.text.splitlines()]

    def value(self, code, **fields):
        lines = self.run(code, **fields)
        return next((line["text"] for line in lines if line["type"] == "result"), lines)

    def command(self, command, *pieces, on=None):
        """Starts it, sends it the pieces as its input, and returns its stdout and its stderr."""
        start = json.dumps({"process": {"cmd": "/bin/bash", "args": ["-c", command]}, "stdin": True}).encode()
        body, received = b"\0" + len(start).to_bytes(4, "big") + start, b""
        with self.service.http.stream("POST", "/process.Process/Start", headers=self.headers, content=body) as reply:
            for chunk in reply.iter_bytes():
                received += chunk
                process = {"pid": next(messages(received))["event"]["start"]["pid"]}
                for piece in pieces:
                    sent = {"process": process, "input": {"stdin": base64.b64encode(piece).decode()}}
                    assert self.post("/process.Process/SendInput", on, json=sent).status_code == 200
                pieces = ()
        events = [message["event"] for message in messages(received) if message]
        stdout, stderr = (
            b"".join(base64.b64decode(event.get("data", {}).get(stream, "")) for event in events)
            for stream in ("stdout", "stderr")
        )
        return stdout, stderr.decode()

    def records(self):
        return self.service.call("GET", f"/v1/executions?conversation_id=e2b-{self.id}")["items"][::-1]


def messages(stream):
    while stream:
        end = 5 + int.from_bytes(stream[1:5], "big")
        yield json.loads(stream[5:end])
        stream = stream[end:]


def error_of(lines):
    return next(line for line in lines if line["type"] == "error")


@pytest.fixture(scope="module")
def fronts(tmp_path_factory):
    with checked_service(tmp_path_factory.mktemp("fronts"), TALLYBOX_COMPAT="e2b,dify") as service:
        yield service


def test_records_outlast_their_sandbox_and_replay_here_and_from_a_package(fronts, tmp_path):
    sandbox = Sandbox(fronts)
    sandbox.post("/files?path=/tmp/kg.txt", content="70\n")
    assert sandbox.command("head -n 1 | cat /tmp/kg.txt - | tee ~/all.txt", b"7", b"3\n")[0] == b"70\n73\n"
    context = sandbox.post("/contexts", json={}).json()["id"]
    code = (
        "import os\nprint(os.getcwd())\n!wc -l < all.txt\nos.environ['A'], open('/home/user/all.txt').read(), object()"
    )
    assert sandbox.value(code, context_id=context, env_vars={"A": "a"}) == r"('a', '70\n73\n', <object object>)"
    fronts.call("DELETE", f"/sandboxes/{sandbox.id}", headers={"X-API-Key": KEY})

    ids = [record["id"] for record in sandbox.records()]
    assert len(ids) == 3
    package = packages.download(fronts, f"/v1/conversations/e2b-{sandbox.id}", tmp_path / "package")
    status, output = packages.run_py(package)
    assert (status, packages.verdicts(output)) == (0, dict.fromkeys(ids, "identical")), output
    assert [fronts.call("POST", f"/v1/executions/{id}/replay")["verdict"] for id in ids] == ["identical"] * 3


def test_rows_that_the_application_posts_follow_the_turns_rules(fronts):
    sandbox = Sandbox(fronts)
    conversation = f"/v1/conversations/e2b-{sandbox.id}"
    fronts.call("POST", f"{conversation}/results", json={"tool_call_id": "q1", "data": [{"kg": 70}]})
    assert sandbox.value("kg = data[0]['kg']\nkg") == "70"
    fronts.call("POST", f"{conversation}/turns", json={})
    fronts.call("POST", f"{conversation}/results", json={"tool_call_id": "q2", "status": "pending"})
    assert sandbox.post("/execute", json={"code": "kg"}).status_code == 409
    fronts.call("POST", f"{conversation}/results", json={"tool_call_id": "q2", "data": [{"kg": 73}]})
    assert any("from earlier rows" in line["text"] for line in sandbox.run("kg") if line["type"] == "stderr")
    in_another = {"code": "1", "context_id": sandbox.post("/contexts", json={}).json()["id"]}
    assert "only its default context" in sandbox.post("/execute", json=in_another).json()["message"]


def test_a_command_is_told_of_files_from_earlier_rows_and_cells_and_commands_of_partial_ones(fronts):
    sandbox = Sandbox(fronts)
    conversation = f"/v1/conversations/e2b-{sandbox.id}"
    fronts.call("POST", f"{conversation}/results", json={"tool_call_id": "q1", "data": [{"kg": 70}]})
    assert sandbox.command("cp data.json rows.json") == (b"", "")
    fronts.call("POST", f"{conversation}/turns", json={})
    fronts.call(
        "POST", f"{conversation}/results", json={"tool_call_id": "q2", "status": "partial", "data": [{"kg": 73}]}
    )
    stdout, stderr = sandbox.command("cat rows.json; rm rows.json")
    assert b"70" in stdout and "from earlier rows that were not queried again: rows.json (cell 1)" in stderr

    incomplete = "Tallybox: The data is incomplete: q2 held only part of the rows"
    stdout, stderr = sandbox.command("cat data.json")
    assert b"73" in stdout and stderr.startswith(incomplete) and "earlier" not in stderr
    assert any(line["text"].startswith(incomplete) for line in sandbox.run("len(data)") if line["type"] == "stderr")


def test_a_context_gets_a_workspace_of_many_files(fronts):
    sandbox = Sandbox(fronts)
    sandbox.command("for n in $(seq 1500); do echo $n > $n; done")
    context = sandbox.post("/contexts", json={}).json()["id"]
    code = "import os\nsum(int(open(name).read()) for name in os.listdir())"
    assert sandbox.value(code, context_id=context) == str(sum(range(1501)))


def test_a_sandbox_whose_time_is_up_loses_its_container_and_files(start_service):
    service = start_service(TALLYBOX_COMPAT="e2b")
    sandbox = Sandbox(service)
    assert sandbox.value("open('a', 'w').write('a')") == "1" and service.containers()
    service.call("POST", f"/sandboxes/{sandbox.id}/timeout", json={"timeout": 1}, headers={"X-API-Key": KEY})
    until(lambda: not service.containers() and not service.call("GET", "/v1/notebooks")["items"], "its end")
    assert service.http.get("/api/kernels").json()["code"] == "not_found", "only the named front is on"


def test_the_judge_the_policy_and_the_limits_hold(start_service):
    with Judge() as judge:
        settings = {"TALLYBOX_POLICY_DENY": "process_spawn", "TALLYBOX_STANDARD_LIMITS": "result_bytes=4KiB"}
        service = start_service(TALLYBOX_COMPAT="e2b,dify", **settings, **judge.settings("code,output"))
        sandbox = Sandbox(service)
        assert "process_spawn" in error_of(sandbox.run("!echo a"))["value"]
        assert "process_spawn" in sandbox.post("/filesystem.Filesystem/Stat", json={"path": "a"}).json()["message"]
        assert "result_bytes" in json.dumps(sandbox.value("'x' * 5000"))
        for code in ("print('ran') # FORBIDDEN", "print('PRI' + 'VATE')", "display('PRI' + 'VATE')"):
            lines = sandbox.run(code)
            assert error_of(lines)["name"] == "PermissionError" and not {"stdout", "result"} & {
                x["type"] for x in lines
            }
        program = {"language": "python3", "code": "print('PRI' + 'VATE')"}
        data = service.call("POST", "/v1/sandbox/run", json=program, headers={"X-Api-Key": KEY})["data"]
        assert data["stdout"] == "" and "PermissionError" in data["error"]


def test_any_replica_takes_a_sandboxs_calls(start_service, postgres):
    settings = {"TALLYBOX_COMPAT": "e2b", "DATABASE_URL": postgres.new_database()}
    one, other = start_service(**settings), start_service(**settings)
    sandbox = Sandbox(one)
    sandbox.run("kg = 70")
    assert sandbox.value("kg", on=other) == "70"
    assert sandbox.command("head -n 2", b"a\n", b"b\n", on=other)[0] == b"a\nb\n"


@pytest.mark.parametrize("backend", ["bubblewrap", "process"])
def test_home_is_the_workspace_on_the_other_backends(start_service, backend):
    backend != "bubblewrap" or require_program("bwrap")
    sandbox = Sandbox(start_service(TALLYBOX_COMPAT="e2b", TALLYBOX_BACKEND=backend, TALLYBOX_POLICY_DENY="none"))
    assert sandbox.value("import os\nopen('/home/user/a', 'w').write('a')\nos.getcwd()") == "/home/user"
    assert sandbox.command("cat /home/user/a ~/a a")[0] == b"aaa"
