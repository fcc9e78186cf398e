"""Keeps this machine's paths and addresses out of what a job reports, so that its hashes hold on any machine."""

from __future__ import annotations

import os
import re
import sys

WORKSPACE = "/workspace"
MOUNTS = "/mnt"
# Where hosted code interpreters keep files, and so where models look for them. It is a link to the workspace.
DATA_FOLDER = f"{MOUNTS}/data"
# The file name under which the submitted code is compiled. Each cell of a notebook has its own.
code_file = "<code>"

_scratch: list[tuple[str, str]] = []


def begin_cell(number: int) -> None:
    global code_file
    code_file = f"<cell {number}>"


def is_submitted(filename: str) -> bool:
    """Whether this is the job's code, or that of any cell."""
    return filename == code_file or filename.startswith("<cell ")


def is_own(filename: str) -> bool:
    """Whether this is code that the caller is responsible for, and no library's."""
    return is_submitted(filename) or virtual(filename).startswith((f"{WORKSPACE}/", "check/libraries/"))


def set_scratch(workspace: str, tmp: str) -> None:
    """Say where `/workspace` and `/tmp` really are."""
    _scratch.clear()
    add_scratch(workspace, WORKSPACE)
    add_scratch(tmp, "/tmp")


def add_scratch(real: str, shown: str) -> None:
    if real != shown and (real, shown) not in _scratch:
        _scratch.extend((spelling, shown) for spelling in {real, os.path.realpath(real)})
        _scratch.sort(key=lambda pair: -len(pair[0]))


def virtual(text: str) -> str:
    """`text` with the scratch folders under the names that they have in a container."""
    for real, shown in _scratch:
        text = text.replace(real, shown)
    return text


def portable(text: str) -> str:
    """`text` with library files named from their import root, and without object addresses."""
    text = virtual(text)
    if "/" in text:
        roots = [root for root in sys.path if isinstance(root, str) and root.count("/") > 1 and "python" in root]
        for root in sorted(roots, key=len, reverse=True):
            text = text.replace(root + "/", "")
        if sys.executable:
            text = text.replace(sys.executable, "python")
    if "0x" in text:
        text = re.sub(r",? at 0x[0-9a-fA-F]{6,}", "", text)
    return text
