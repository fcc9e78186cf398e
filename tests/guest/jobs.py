"""Reads the outcomes of jobs, for the tests of what the code sees and what comes back."""

import functools
import json
import os
import subprocess
import sys

import pytest

FRAMES = "import numpy as np, pandas as pd\n"
PLOTS = "import matplotlib.pyplot as plt\n"


def succeeded(outcome):
    assert outcome.exit["kind"] is None, outcome.exit
    return outcome


def result(outcome):
    return json.loads(succeeded(outcome).parts["result.json"], parse_constant=_refuse_constant)


def tables(outcome):
    count = sum(name.startswith("tables/") for name in outcome.parts)
    return [json.loads(outcome.parts[f"tables/{number}.json"]) for number in range(1, count + 1)]


def figures(outcome):
    count = sum(name.startswith("figures/") for name in outcome.parts)
    return [outcome.parts[f"figures/figure-{number}.png"] for number in range(1, count + 1)]


def conversation(*results):
    """The parts of a turn with these lists of rows, called q1, q2 and so on. The last one is `data`."""
    parts = {"data.ref": f"results/{len(results)}/rows.json".encode()}
    for number, rows in enumerate(results, 1):
        parts[f"results/{number}/rows.json"] = json.dumps(rows).encode()
        parts[f"results/{number}/result.json"] = json.dumps({"tool_call_id": f"q{number}", "meta": {}}).encode()
    return parts


def needs(*modules):
    """Skips a test if the guest's Python lacks a module, except in CI, where the test then fails."""
    missing = [module for module in modules if not _is_installed(module)]
    return pytest.mark.skipif(bool(missing) and "CI" not in os.environ, reason=f"needs {', '.join(missing)}")


@functools.cache
def _is_installed(module):
    python = os.environ.get("TALLYBOX_TEST_PYTHON", sys.executable)
    probe = f"import importlib.util as u; raise SystemExit(u.find_spec({module!r}) is None)"
    return subprocess.run([python, "-s", "-c", probe]).returncode == 0


def _refuse_constant(name):
    raise AssertionError(f"{name} is not JSON")
