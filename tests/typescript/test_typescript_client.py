"""Runs the cases in `cases/` against the real service, with the installed package."""

import re
import uuid
from pathlib import Path

import pytest
from typescript_tools import run

CASES = sorted(path.name for path in Path(__file__).with_name("cases").glob("*.test.js"))
# The rest is the client's own logic, which does not depend on the runtime.
CASES_FOR_DENO = ["json.test.js", "runtime.test.js"]


@pytest.fixture
def connection(service):
    key = service.call("POST", "/v1/keys", json={"tenant": uuid.uuid4().hex})["key"]
    return {"TALLYBOX_URL": service.url, "TALLYBOX_API_KEY": key, "TALLYBOX_ADMINISTRATOR_KEY": service.key}


@pytest.mark.parametrize("cases", CASES)
def test_in_node(workspace, connection, cases):
    output = run("node", "--test-reporter=tap", cases, cwd=workspace / "app", **connection)
    assert re.search(r"^# pass [1-9]\d*\n# fail 0\n# cancelled 0\n", output, re.MULTILINE), output


def test_in_deno(workspace, connection):
    options = ("--no-check", "--no-lock", "--node-modules-dir=manual", "--allow-env", "--allow-net=127.0.0.1")
    settings = connection | {"DENO_DIR": str(workspace / "deno"), "NO_PROXY": "127.0.0.1"}
    output = run("deno", "test", *options, *CASES_FOR_DENO, cwd=workspace / "app", **settings)
    assert re.search(r"ok \| [1-9]\d* passed.* \| 0 failed", output), output
