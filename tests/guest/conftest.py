"""Fixtures that run jobs through the real guest, as a child process."""

import contextlib
import json
import os
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
GUEST = ROOT / "guest"
sys.path.insert(0, str(ROOT / "src" / "replication"))

import driver  # noqa: E402
from notebooks import Session  # noqa: E402

# Set this to try the guest on another interpreter than the one that runs the tests.
PYTHON = os.environ.get("TALLYBOX_TEST_PYTHON", sys.executable)
MIB = 1 << 20
STANDARD_LIMITS = {
    "memory_bytes": 512 * MIB,
    "processes": 64,
    "stream_bytes": 8 * MIB,
    "stream_kill_bytes": 64 * MIB,
    "result_bytes": 8 * MIB,
    "output_bytes": 32 * MIB,
    "tables": 50,
    "figures": 20,
    "entries": 5000,
}


@pytest.fixture(scope="session", autouse=True)
def compiled_guest():
    """Has the guest sent as bytecode, as the service sends it to all but an image's first sandbox."""
    if sys.executable != PYTHON:
        yield
        return
    with driver.Guest(GUEST, compile=True) as guest:
        kind, bytecode = guest.receive()
    assert kind == driver.COMPILED
    as_source = driver.bundle_of
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(driver, "bundle_of", lambda folder: bytecode if folder == GUEST else as_source(folder))
        yield


@pytest.fixture(scope="session")
def job():
    """Builds the payload of `Run`. `limits` overrides single limits of the standard profile."""

    def build(code, limits=None, **overrides):
        return {
            "code": code,
            "seed": 1,
            "return_var": None,
            "timeout_seconds": 15,
            "limits": STANDARD_LIMITS | (limits or {}),
            "env": {},
            "network": False,
            "deny": [],
            "check": False,
        } | overrides

    return build


def input_parts(data, variables, files, parts):
    inputs = dict(parts or {})
    for name, value in (("data.json", data), ("variables.json", variables)):
        if value is not None:
            inputs[name] = value if isinstance(value, bytes) else json.dumps(value).encode()
    for name, content in (files or {}).items():
        inputs[f"files/{name}"] = content.encode() if isinstance(content, str) else content
    return inputs


@pytest.fixture(scope="session")
def run(job):
    """Runs one job. `data` and `variables` are values or raw JSON bytes; `parts` adds inputs by manifest name."""

    def run_job(code, data=None, variables=None, files=None, preload=(), parts=None, **overrides):
        inputs = input_parts(data, variables, files, parts)
        return driver.run_job(GUEST, inputs, job(code, **overrides), list(preload), PYTHON)

    return run_job


@pytest.fixture(scope="session")
def warm(job):
    """Like `run`, but forks from a guest that has rehearsed, which spares each test the import of the libraries."""
    kept = []

    def run_job(code, data=None, variables=None, files=None, parts=None, **overrides):
        preload = ["stdlib", "numpy", "pandas", "matplotlib"]
        guest = kept.pop() if kept else driver.Guest(GUEST, PYTHON, preload=preload, reuse=True, idle_seconds=3600)
        with contextlib.ExitStack() as closing:
            closing.enter_context(guest)
            guest.submit(input_parts(data, variables, files, parts), job(code, **overrides))
            outcome = guest.outcome()
            if outcome.exit["reusable"]:
                kept.append(guest)
                closing.pop_all()
        return outcome

    yield run_job
    for guest in kept:
        guest.close()


@pytest.fixture
def start_guest():
    """Starts guests for a test that speaks the protocol itself. Keywords override fields of `Start`."""
    with contextlib.ExitStack() as guests:
        yield lambda python=PYTHON, **start: guests.enter_context(driver.Guest(GUEST, python, **start))


@pytest.fixture
def open_session(job):
    """Opens notebooks. Keywords are those of `driver.Notebook`, and fields of `Start`."""
    with contextlib.ExitStack() as guests:
        yield lambda **start: Session(guests.enter_context(driver.Notebook(GUEST, PYTHON, **start)), job, input_parts)


@pytest.fixture
def notebook(open_session):
    return open_session()
