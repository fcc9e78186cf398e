# Passed to `python3 -c`: reads the guest's sources from standard input and imports them from memory.
import sys

sys.path[:] = filter(None, sys.path)  # Nothing in the working directory may shadow a module.

import json  # noqa: E402
import os  # noqa: E402
from _frozen_importlib import ModuleSpec  # noqa: E402


def read(size: int) -> bytes:
    content = b""
    while len(content) < size:
        content += os.read(0, size - len(content)) or sys.exit(0)
    return content


class Bundle:
    sources = json.loads(read(int.from_bytes(read(4), "big")))

    def find_spec(self, name: str, *_: object) -> "ModuleSpec | None":
        for ending in ("/__init__.py", ".py"):
            path = name.replace(".", "/") + ending
            if path in self.sources:
                return ModuleSpec(name, self, origin=path, is_package=ending != ".py")  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: object) -> None:
        path = vars(module)["__spec__"].origin
        exec(compile(self.sources[path], f"<tallybox>/{path}", "exec", dont_inherit=True), vars(module))


sys.meta_path.insert(0, Bundle())
__import__("tallybox_guest.supervisor.main").supervisor.main.main()
