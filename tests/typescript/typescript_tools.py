"""Runs Node, Deno, npm and tsc on a copy of the client, so that tests leave nothing in the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from harness.prerequisites import require
from harness.service import ROOT

PACKAGE = ROOT / "clients/typescript"
SPEC = ROOT / "openapi/openapi.json"
QUIET = {"NO_COLOR": "1", "DENO_NO_UPDATE_CHECK": "1", "npm_config_update_notifier": "false"}


def copy_package(folder):
    return shutil.copytree(PACKAGE, folder / "package", ignore=shutil.ignore_patterns("dist", "node_modules"))


def program(name):
    """Deno is installed beside the tests' Python."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return require(shutil.which(name, path=path), f"the program {name}")


def run(name, *arguments, cwd, fails=False, **variables):
    """What the program printed. It must succeed, or with `fails` it must not."""
    done = subprocess.run(
        [program(name), *arguments],
        cwd=cwd,
        env=os.environ | QUIET | variables,
        capture_output=True,
        text=True,
        timeout=300,
    )
    output = done.stdout + done.stderr
    assert (done.returncode != 0) == fails, output
    return output
