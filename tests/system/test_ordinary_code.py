"""Paths and names that models take for granted, on every real backend."""

import io
import subprocess
import sys
import zipfile

import pytest
from harness.prerequisites import require_program

SAVE_A_REPORT = """
import os
os.makedirs('/mnt/data', exist_ok=True)
before = sorted(os.listdir('/mnt/data'))
with open('/mnt/data/report.txt', 'w') as file:
    file.write(open('/mnt/data/given.txt').read())
print('saved', file.name, os.path.realpath(file.name))
before
"""
TALK_TO_ITSELF = """
import socket
with socket.socket() as server, socket.socket() as client:
    server.bind(('localhost', 0))
    server.listen()
    client.connect(('localhost', server.getsockname()[1]))
    socket.create_connection(('localhost', server.getsockname()[1])).close()
[socket.getaddrinfo('localhost', 80, socket.AF_INET)[0][4][0], socket.gethostbyname('localhost')]
"""
CONFINED = ["docker", "bubblewrap"]


@pytest.fixture
def start_on(start_service):
    def start(backend, **settings):
        if backend == "bubblewrap":
            require_program("bwrap")
        return start_service(TALLYBOX_BACKEND=backend, **settings)

    return start


def save_a_report(service, **fields):
    given = service.call("POST", "/v1/files?name=given.txt", content=b"fasting")
    record = service.exec(SAVE_A_REPORT, files=[given["id"]], **fields)
    assert (record["status"], record["warnings"]) == ("succeeded", []), record["text"]
    assert record["result"] == ["data.json", "given.txt"]
    assert record["stdout"] == "saved /mnt/data/report.txt /workspace/report.txt\n"
    assert [(file["name"], file["bytes"]) for file in record["files"]] == [("report.txt", 7)]
    return record


@pytest.mark.parametrize("backend", [*CONFINED, "process"])
def test_mnt_data_is_the_workspace_also_in_a_replication_package(start_on, backend, tmp_path):
    service = start_on(backend)
    package = service.http.get(f"/v1/executions/{save_a_report(service)['id']}/package")
    zipfile.ZipFile(io.BytesIO(package.content)).extractall(tmp_path / "package")
    rerun = subprocess.run([sys.executable, tmp_path / "package/run.py"], capture_output=True, text=True, timeout=300)
    assert (rerun.returncode, ": identical" in rerun.stdout) == (0, True), rerun.stdout + rerun.stderr


@pytest.mark.parametrize("backend", CONFINED)
def test_mnt_data_is_as_new_for_each_job_of_a_reused_sandbox(start_on, backend):
    service = start_on(backend, TALLYBOX_REUSE="conversation")
    service.call("POST", "/v1/conversations/c/results", json={"tool_call_id": "q1", "data": [{"n": 1}]})
    save_a_report(service, conversation_id="c")
    assert save_a_report(service, conversation_id="c")["metrics"]["start"] == "reused"


@pytest.mark.parametrize("backend", CONFINED)
def test_mnt_data_is_a_real_path_and_nothing_can_be_saved_beside_it(start_on, backend):
    service = start_on(backend)
    record = service.exec("open(path, 'w').close()", variables={"path": "/mnt/data/a.txt"})
    assert [file["name"] for file in record["files"]] == ["a.txt"], record["text"]
    assert service.exec("open('/mnt/a.txt', 'w')")["error"]["kind"] == "blocked"


@pytest.mark.parametrize("backend", CONFINED)
def test_files_saved_in_tmp_or_home_are_named_to_the_model(start_on, backend):
    code = "import os\nfor path in ('/tmp/trend.csv', '~/notes.md'): open(os.path.expanduser(path), 'w').close()"
    text = start_on(backend).exec(code)["text"]
    assert "/tmp/trend.csv" in text and "~/notes.md" in text


@pytest.mark.parametrize("backend", CONFINED)
def test_localhost_is_the_jobs_own_loopback(start_on, backend):
    record = start_on(backend).exec(TALK_TO_ITSELF)
    assert record.get("result") == ["127.0.0.1", "127.0.0.1"], record["text"]
