"""An application that has installed the TypeScript client, as a user's would."""

import shutil
from pathlib import Path

import pytest
from harness.prerequisites import require_program
from typescript_tools import copy_package, run


@pytest.fixture(scope="session")
def workspace(tmp_path_factory):
    """Holds `package`, a built copy of the client, and `app`, which has it installed and holds the test cases."""
    folder = tmp_path_factory.mktemp("typescript")
    require_program("tsc")
    package = copy_package(folder)
    app = shutil.copytree(Path(__file__).with_name("cases"), folder / "app")
    (app / "package.json").write_text('{"type": "module"}')
    # With --install-links npm builds and packs the folder, so the cases see only what the package ships.
    options = ("--install-links", "--offline", "--no-audit", "--no-fund", f"--cache={folder / 'cache'}")
    run("npm", "install", *options, package, cwd=app)
    return folder
