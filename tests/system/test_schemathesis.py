"""Requests generated from the OpenAPI document get no 5xx, and no reply that the document does not allow.

For a longer run, set FUZZ_EXAMPLES, FUZZ_PHASES, FUZZ_SEED and FUZZ_DATABASE (`sqlite` or `postgres`).
"""

import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path
from string import Template

import pytest
from harness.jobs import sha256, start_waiting_job
from harness.ports import reserved_port
from harness.waiting import until

RICH_JOB = """
import tallybox
tallybox.progress("half", 0.5)
tallybox.cite(data[0])
tallybox.table(data, name="rows")
open("out.txt", "w").write("text")
print("printed")
result = {"kg": data[0]["kg"]}
"""


@pytest.fixture
def subject(start_service, engine, request):
    """A service that can build nothing: the engine refuses builds, and nothing listens at the package index."""
    postgres = os.environ.get("FUZZ_DATABASE") == "postgres"
    refusal = (500, {"message": "this test builds nothing"})
    engine.on("POST", "/containers/create", lambda call: "-build" in call.parameter("name") and refusal)
    yield start_service(
        DATABASE_URL=request.getfixturevalue("postgres").new_database() if postgres else None,
        PYTHON_SANDBOX_DOCKER_HOST=engine.url,
        PIP_INDEX_URL=f"http://127.0.0.1:{reserved_port()}/",
        PIP_EXTRA_INDEX_URL=None,
        TALLYBOX_SECRET_KEY="ab" * 32,
    )


def notebook_with_a_cell(service):
    notebook = service.call("POST", "/v1/notebooks", json={})
    service.call("PUT", f"/v1/notebooks/{notebook['id']}/files/spare", content="text")
    cell = service.exec("open('kept', 'w').write('text')", notebook_id=notebook["id"])
    assert cell["status"] == "succeeded", cell["text"]
    return notebook


def store_one_of_everything(service):
    """Returns the ids that schemathesis.toml asks for."""
    rows = {"tool_call_id": "q", "data": [{"rid": "r1", "kg": 70}]}
    for name in ("kept", "spare"):
        service.call("POST", f"/v1/conversations/{name}/results", json=rows)
        service.call("POST", "/v1/environments", json={"name": name, "packages": ["absent"]})
        service.call("PUT", f"/v1/secrets/{name}", json={"value": "long enough"})
        check = {"sha256": sha256(b"pass"), "code": "pass", "expected_exit_code": 0}
        service.call("PUT", f"/v1/checks/{name}", json=check)
    succeeded = service.exec(RICH_JOB, conversation_id="kept")
    assert succeeded["status"] == "succeeded", succeeded["text"]
    for language in ("r", "stata", "spss", "sas"):
        service.call("PUT", f"/v1/executions/{succeeded['id']}/translations/{language}", json={"code": "1"})
    stored = {
        "SUCCEEDED": succeeded,
        "FAILED": service.exec("print('x' * 50_000); 1 / 0"),
        "STOPPED": service.call("POST", f"/v1/executions/{start_waiting_job(service)}/stop"),
        "SPARE_EXECUTION": service.exec("1"),
        "FILE": service.call("POST", "/v1/files?name=kept.csv", content="a\n1\n"),
        "SPARE_FILE": service.call("POST", "/v1/files?name=spare.csv", content="a\n1\n"),
        "SPARE_KEY": service.call("POST", "/v1/keys", json={"tenant": "spare"}),
        "NOTEBOOK": notebook_with_a_cell(service),
        "SPARE_NOTEBOOK": service.call("POST", "/v1/notebooks", json={}),
    }
    return {name: thing["id"] for name, thing in stored.items()}


def replies(service):
    """How many replies there have been, by method, route and status."""
    series = r'tallybox_http_requests_total\{method="(.*)",route="(.*)",status="(\d+)"\} (\d+)'
    return Counter(
        {tuple(labels): int(count) for *labels, count in re.findall(series, service.http.get("/metrics").text)}
    )


def test_generated_requests_get_no_server_error_and_no_reply_that_breaks_the_schema(subject, tmp_path):
    # Schemathesis itself fills in no variables in a dictionary's values.
    config = Template(Path(__file__).with_name("schemathesis.toml").read_text())
    (tmp_path / "config.toml").write_text(config.substitute(store_one_of_everything(subject), KEY=subject.key))
    before = replies(subject)
    options = {
        "max-examples": ("FUZZ_EXAMPLES", 5),
        "phases": ("FUZZ_PHASES", "examples,fuzzing"),
        "seed": ("FUZZ_SEED", 1),
    }
    command = [
        Path(sys.executable).with_name("schemathesis"),
        "--config-file=config.toml",
        "run",
        f"{subject.url}/openapi.json",
        *(f"--{option}={os.environ.get(*setting)}" for option, setting in options.items()),
    ]
    done = subprocess.run(
        command, cwd=tmp_path, env=os.environ | {"NO_PROXY": "127.0.0.1"}, capture_output=True, text=True, timeout=3600
    )
    print(done.stdout, done.stderr)
    assert done.returncode == 0

    made = replies(subject) - before
    print(made.total(), "requests")
    assert [reply for reply in made if reply[2].startswith("5")] == []
    paths = subject.call("GET", "/openapi.json")["paths"]
    operations = {(method.upper(), path) for path, methods in paths.items() for method in methods}
    assert operations <= {(method, route) for method, route, _ in made}
    # A schema is tested only by a reply that has to follow it.
    never_succeeded = operations - {(method, route) for method, route, status in made if status.startswith("2")}
    assert len(never_succeeded) <= len(operations) // 10, never_succeeded
    until(lambda: not subject.call("GET", "/v1/executions?status=running")["items"])
