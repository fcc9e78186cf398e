"""The benchmarks have a virtual environment of their own, in which they import the tests' harness."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def test_the_benchmarks_install_what_the_harness_imports():
    harness = "".join(file.read_text() for file in ROOT.glob("tests/harness/*.py"))
    imported = set(re.findall(r"(?m)^(?:import|from) (\w+)", harness)) - sys.stdlib_module_names
    installed = set(re.findall(r"(?m)^[\w-]+", (ROOT / "benches/requirements.txt").read_text()))
    assert "httpx" in imported and imported <= installed
