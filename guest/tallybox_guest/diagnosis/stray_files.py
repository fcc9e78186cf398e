"""Names the files that the code saved in /tmp or the home folder, from where they are not returned."""

from __future__ import annotations

import os
import re
import stat
import sys

from ..job import paths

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


def watch_shared_tmp() -> None:
    """Where /tmp is the whole machine's, it cannot be searched, so the files that the code opens there are noted."""

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and arguments[2] & os.O_CREAT and not isinstance(arguments[0], int):
            path = os.fsdecode(arguments[0])
            if path.startswith("/tmp/") and paths.virtual(path) == path and len(_opened) < _MOST_VISITED:
                _opened[path] = None

    sys.addaudithook(note)


def warning(workspace: str, tmp: str, code: str) -> str | None:
    found = [*_walk(tmp, code), *(path for path in _opened if "/." not in path and _is_saved_file(path))]
    # A file that was then copied into the workspace does come back.
    lost = sorted(path for path in found if not os.path.isfile(f"{workspace}/{os.path.basename(path)}"))
    if not lost:
        return None
    shown = (paths.virtual(path.replace(f"{tmp}/home/", "~/", 1))[:150] for path in lost[:_MOST_NAMED])
    more = " and more" if len(lost) > _MOST_NAMED else ""
    return (
        f"Not returned, because of where the code saved them: {', '.join(map(repr, shown))}{more}. To return a file, "
        f"save it in the working directory, {paths.WORKSPACE}."
    )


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
            if _is_saved_file(path):
                yield path
            elif stat.S_ISDIR(_shared_mode(path)) and not _belongs_to_a_library(name, code):
                folders.append(path)


def _belongs_to_a_library(folder: str, code: str) -> bool:
    return bool(_CACHE.search(folder) or (_DOWNLOADS.search(folder) and folder not in code))


def _is_saved_file(path: str) -> bool:
    return stat.S_ISREG(_shared_mode(path)) and not path.endswith((".lock", ".pyc", ".tmp", ".cache"))


def _shared_mode(path: str) -> int:
    """The mode, or 0 for what only its owner can read: that is how `tempfile` and its like make things."""
    try:
        mode = os.lstat(path).st_mode
    except OSError:
        return 0
    return mode if mode & stat.S_IROTH else 0
