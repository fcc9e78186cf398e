"""The client as pip installs it from its folder. Building it fetches its build backend from the package index."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
USE = """
import sys
sys.path.insert(0, sys.argv[1])
import tallybox_client
assert tallybox_client.__file__.startswith(sys.argv[1])
print(tallybox_client.Client(*sys.argv[2:]).exec("6 * 7").result, {"pandas", "langchain_core"} & set(sys.modules))
"""


def test_it_installs_with_its_types_and_needs_only_three_libraries(service, tmp_path):
    pip = [sys.executable, "-m", "pip", "install", "--disable-pip-version-check", "--no-deps", "--target", tmp_path]
    subprocess.run([*pip, ROOT / "clients/python"], check=True, timeout=300)
    assert (tmp_path / "tallybox_client/py.typed").exists()
    metadata = next(tmp_path.glob("*.dist-info/METADATA")).read_text().splitlines()
    needed = [line for line in metadata if line.startswith("Requires-Dist") and "extra" not in line]
    assert sorted(re.match(r"Requires-Dist: ([\w-]+)", line)[1] for line in needed) == [
        "httpx",
        "httpx-sse",
        "simplejson",
    ]
    used = subprocess.check_output(
        [sys.executable, "-c", USE, tmp_path, service.url, service.key], text=True, timeout=60
    )
    assert used == "42 set()\n"
