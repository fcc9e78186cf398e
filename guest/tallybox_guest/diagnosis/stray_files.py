"""Names the files that the code saved in /tmp or the home folder, from where they are not returned."""

from __future__ import annotations

import functools
import itertools
import os
import re
import stat
import sys

from ..job import paths
from ..job.import_hooks import after_import

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

_MOST_NAMED = 10
_MOST_VISITED = 2000
_CACHE = re.compile(r"cache|^joblib", re.I)
# Where scikit-learn, seaborn, statsmodels and NLTK keep their example data.
_DOWNLOADS = re.compile(r"[-_]data$")

_opened: dict[str, None] = {}
# The random parts of the names that `tempfile` chose for the code itself, and not for a library.
_random_names: set[str] = set()


@functools.cache  # Once is enough for all cells of a notebook.
def watch_shared_tmp() -> None:
    """Where /tmp is the whole machine's, it cannot be searched, so the files that the code opens there are noted."""

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and arguments[2] & os.O_CREAT and not isinstance(arguments[0], int):
            path = os.fsdecode(arguments[0])
            if path.startswith("/tmp/") and paths.virtual(path) == path and len(_opened) < _MOST_VISITED:
                _opened[path] = None

    sys.addaudithook(note)


@functools.cache
def watch_tempfile(workspace: str) -> None:
    """Tell the code's own temporary files from those of libraries, by who called `tempfile`."""

    def adapt(tempfile: Any) -> None:
        next_name = tempfile._RandomNameSequence.__next__

        def note(names: Any) -> str:
            name: str = next_name(names)
            caller = sys._getframe(1)
            while caller.f_back and caller.f_globals is vars(tempfile):
                caller = caller.f_back
            file = caller.f_code.co_filename
            if paths.is_submitted(file) or file.startswith(f"{workspace}/"):
                _random_names.add(name)
            return name

        tempfile._RandomNameSequence.__next__ = note

    after_import("tempfile", adapt)


def warning(workspace: str, tmp: str, code: str) -> str | None:
    found = [*_walk(tmp, code), *(path for path in _opened if "/." not in path and _is_saved_file(path, code))]
    lost = sorted(
        _without_random_names(paths.virtual(path.replace(f"{tmp}/home/", "~/", 1)))
        for path in _not_copied(found, workspace)
    )
    if not lost:
        return None
    shown = (path[:150] for path in lost[:_MOST_NAMED])
    more = " and more" if len(lost) > _MOST_NAMED else ""
    return (
        f"Not returned, because of where the code saved them: {', '.join(map(repr, shown))}{more}. To return a file, "
        f"save it in the working directory, {paths.WORKSPACE}."
    )


def _without_random_names(path: str) -> str:
    """`path` with a star for each random part, so that a job's warning is the same in every run."""
    for length in {len(name) for name in _random_names}:
        for name in _random_names.intersection(path[at : at + length] for at in range(len(path))):
            path = path.replace(name, "*")
    return path


def _not_copied(found: list[str], workspace: str) -> list[str]:
    """The files whose content is not in the workspace, from where it does come back."""
    if not found:
        return []
    files = (f"{folder}/{name}" for folder, _, names in os.walk(workspace) for name in names)
    sizes = {_size(path) for path in found} - {None}
    alike = [path for path in itertools.islice(files, _MOST_VISITED) if _size(path) in sizes]
    kept = {_digest(path) for path in alike} - {None}
    return [path for path in found if not kept or _digest(path) not in kept]


def _size(path: str) -> int | None:
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return status.st_size if stat.S_ISREG(status.st_mode) else None


def _digest(path: str) -> bytes | None:
    import hashlib

    digest = hashlib.sha256()
    try:
        with open(path, "rb") as file:
            while block := file.read(1 << 16):
                digest.update(block)
    except OSError:
        return None
    return digest.digest()


def _walk(tmp: str, code: str) -> Iterator[str]:
    folders, visited = [tmp], 0
    while folders and visited < _MOST_VISITED:
        folder = folders.pop(0)
        try:
            names = sorted(os.listdir(folder))[: _MOST_VISITED - visited]
        except OSError:
            continue
        visited += len(names)
        for name in names:
            path = f"{folder}/{name}"
            if name.startswith("."):
                continue
            if _is_saved_file(path, code):
                yield path
            elif stat.S_ISDIR(_mode(path, code)) and not _belongs_to_a_library(name, code):
                folders.append(path)


def _belongs_to_a_library(folder: str, code: str) -> bool:
    if _without_random_names(folder) != folder:
        return False
    return bool(_CACHE.search(folder) or (_DOWNLOADS.search(folder) and folder not in code))


def _is_saved_file(path: str, code: str) -> bool:
    return stat.S_ISREG(_mode(path, code)) and not path.endswith((".lock", ".pyc", ".tmp", ".cache"))


def _mode(path: str, code: str) -> int:
    """The mode, or 0 for a library's temporary file: only its owner can read it, and the code did not name it."""
    try:
        mode = os.lstat(path).st_mode
    except OSError:
        return 0
    name = os.path.basename(path)
    return mode if mode & stat.S_IROTH or name in code or _without_random_names(name) != name else 0
