"""/home/user, which E2B's programs take for their working directory. It is a link to the workspace.

Where the sandbox lacks that link, one is made among the temporary files, and the code's own paths are pointed at it.
"""

from __future__ import annotations

import os

from ..job import paths
from . import relocation

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ast

    from ..job.inputs import Inputs

HOME = "/home/user"

_real_getcwd = os.getcwd


def set_up(inputs: Inputs) -> str:
    """Returns where it is in this sandbox."""
    home = HOME
    if os.path.realpath(HOME) != os.path.realpath(inputs.workspace):
        homes = f"{inputs.tmp}/.home"
        os.makedirs(homes, exist_ok=True)
        try:  # noqa: SIM105 (contextlib is slow to import)
            os.symlink(inputs.workspace, home := f"{homes}/user")
        except FileExistsError:
            pass
        paths.add_scratch(homes, "/home")
    # Libraries' caches must not become the workspace's files.
    scratch = f"{inputs.tmp}/home"
    os.environ.update(HOME=home, XDG_CACHE_HOME=f"{scratch}/.cache", XDG_CONFIG_HOME=f"{scratch}/.config")
    return home


def take_over_interpreter(inputs: Inputs) -> str:
    """As `set_up`. And like a shell, `os.getcwd` then names the workspace by the link."""
    home, workspace = set_up(inputs), os.path.realpath(inputs.workspace)

    def getcwd() -> str:
        folder = _real_getcwd()
        return home + folder.removeprefix(workspace) if f"{folder}/".startswith(f"{workspace}/") else folder

    os.getcwd = getcwd
    if home != HOME:
        relocation.translate_output()
    return home


def enter(folder: str, home: str, workspace: str, *, make: bool = False) -> None:
    folder = relocation.rewrite_command(rewrite_command(folder, home), workspace)
    if make:
        os.makedirs(folder, exist_ok=True)
    os.chdir(folder)
    os.environ["PWD"] = folder


def rewrite_command(command: str, home: str) -> str:
    return relocation.rewrite_command(command, home, HOME)


def rewrite_constants(tree: ast.Module, home: str) -> None:
    if home != HOME:
        relocation.rewrite_constants(tree, home, HOME)
