"""An application that has installed the TypeScript client, as a user's would."""

import fcntl
import os
import shutil
from pathlib import Path

import pytest
from harness.prerequisites import require_program
from typescript_tools import copy_package, run


def install(folder):
    require_program("tsc")
    package = copy_package(folder)
    app = shutil.copytree(Path(__file__).with_name("cases"), folder / "app")
    (app / "package.json").write_text('{"type": "module"}')
    # With --install-links npm builds and packs the folder, so the cases see only what the package ships.
    options = ("--install-links", "--offline", "--no-audit", "--no-fund", f"--cache={folder / 'cache'}")
    run("npm", "install", *options, package, cwd=app)


@pytest.fixture(scope="session")
def workspace(tmp_path_factory):
    """Holds `package`, a built copy of the client, and `app`, which has it installed and holds the test cases."""
    base = tmp_path_factory.getbasetemp()
    # Parallel workers share one build, in the folder above their own.
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "typescript"
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "app/node_modules/tallybox-client").exists():
            shutil.rmtree(folder, ignore_errors=True)
            install(folder)
    return folder
