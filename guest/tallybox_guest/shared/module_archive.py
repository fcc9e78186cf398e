"""Imports modules from the image's module archive, which `recipes/archive_modules.py` writes.

Importing pandas takes some 4,000 calls to the file system, and a new container has none of them cached. The archive has
the same bytecode in one file. A module is taken from it only where Python would have found that very module, and it
keeps the paths of its own files.
"""

from __future__ import annotations

import marshal
import os
import sys
from _frozen_importlib import ModuleSpec
from _frozen_importlib_external import MAGIC_NUMBER, ExtensionFileLoader, PathFinder, SourceFileLoader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from types import CodeType

_HEADER_BYTES = 8
# They are never released, since that would close a descriptor whose number has since been given to something else.
_mappings: list[memoryview] = []


def install(path: str) -> None:
    """Does nothing in an image that has no archive for this Python."""
    try:
        import mmap

        fd = os.open(path, os.O_RDONLY)
    except (ImportError, OSError):
        return
    # `mmap` keeps a duplicate, which takes the lowest free number. It needs none, and a job should inherit none.
    os.close(duplicate := os.dup(fd))
    content = memoryview(mmap.mmap(fd, 0, access=mmap.ACCESS_READ))
    os.close(duplicate)
    os.close(fd)
    _mappings.append(content)
    if content[:4] == MAGIC_NUMBER:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _Archive(content))


class _Archive:
    def __init__(self, content: memoryview) -> None:
        self._content = content
        self._search_path, self._index = marshal.loads(content[int.from_bytes(content[4:_HEADER_BYTES], "big") :])

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        if name not in self._index:
            return None
        origin, start, end = self._index[name]
        folder, _, file = origin.rpartition("/")
        is_package = file.startswith("__init__.")
        if path is None:
            is_first = sys.path[: len(self._search_path)] == self._search_path
        else:
            is_first = list(path)[:1] == [folder.rpartition("/")[0] if is_package else folder]
        if not is_first:
            return None
        loader = _Loader(name, origin, self._content[start:end]) if end else ExtensionFileLoader(name, origin)
        spec = ModuleSpec(name, loader, origin=origin)
        spec.has_location = True
        spec.submodule_search_locations = [folder] if is_package else None
        return spec


class _Loader(SourceFileLoader):
    def __init__(self, name: str, origin: str, bytecode: memoryview) -> None:
        super().__init__(name, origin)
        self._bytecode = bytecode

    def get_code(self, fullname: str) -> CodeType:
        code: CodeType = marshal.loads(self._bytecode)
        return code
