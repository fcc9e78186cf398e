"""Other people's clients against the fronts. Each file in with_clients runs in the environment that has its client."""

import os
import subprocess
from pathlib import Path

import pytest
from harness.prerequisites import require
from harness.service import ROOT, checked_service

FOLDER = Path(__file__).parent / "with_clients"


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    settings = {"TALLYBOX_COMPAT": "e2b,jupyter,dify", "TALLYBOX_DEFAULT_ENVIRONMENT": None}
    with checked_service(tmp_path_factory.mktemp("fronts"), **settings) as running:
        require(running.call("GET", "/readyz")["environment"] == "science", "the science environment")
        yield running


@pytest.mark.parametrize(
    ("clients", "file"),
    [
        ("current", "e2b_sdk"),
        ("older", "e2b_sdk"),
        ("current", "e2b_agents"),
        ("current", "jupyter_clients"),
        ("dify", "dify"),
        ("current", "deep_agents"),
    ],
)
def test_the_real_client_works(service, clients, file):
    python = ROOT / "target/clients" / clients / "bin/python"
    require(python.exists(), f"the {clients} clients (scripts/client-environments)")
    key = service.call("POST", "/v1/keys", json={"tenant": f"{clients}-{file}"})["key"]
    env = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    env |= {"TALLYBOX_URL": service.url, "TALLYBOX_KEY": key, "PYTHONPATH": str(ROOT / "clients/python/src")}
    options = ["-q", "--tb=short", "-p", "no:cacheprovider", f"--confcutdir={FOLDER}"]
    command = [python, "-m", "pytest", *options, FOLDER / f"{file}.py"]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0 and "skipped" not in done.stdout, done.stdout[-20_000:] + done.stderr[-2000:]
