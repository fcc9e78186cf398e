# Passed to `python3 -c`: reads the guest's modules from standard input and imports them from memory.
import sys

sys.path[:] = filter(None, sys.path)  # Nothing in the working directory may shadow a module.

import marshal  # noqa: E402
import os  # noqa: E402
from _frozen_importlib import ModuleSpec  # noqa: E402
from _frozen_importlib_external import MAGIC_NUMBER  # noqa: E402

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType


def read(size: int) -> bytearray:
    content = bytearray(size)
    rest = memoryview(content)
    with open(0, "rb", buffering=0, closefd=False) as stream:
        while rest:
            rest = rest[stream.readinto(rest) or sys.exit(0) :]
    return content


class Bundle:
    """`modules` has each one's source, or its bytecode once the host has that for this image."""

    def __init__(self) -> None:
        content = read(int.from_bytes(read(4), "big"))
        if content.startswith(MAGIC_NUMBER):
            self.modules = marshal.loads(memoryview(content)[4:])
        elif content.startswith(b'{"'):
            self.modules = __import__("json").loads(content)
        else:
            sys.exit("tallybox guest: Python has changed its version since the service started; restart the service")

    def find_spec(self, name: str, *_: object) -> "ModuleSpec | None":
        for ending in ("/__init__.py", ".py"):
            path = name.replace(".", "/") + ending
            if path in self.modules:
                return ModuleSpec(name, self, origin=path, is_package=ending != ".py")  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: object) -> None:
        exec(self.code(vars(module)["__spec__"].origin), vars(module))

    def code(self, path: str) -> "CodeType":
        content = self.modules[path]
        if isinstance(content, bytes):
            loaded: CodeType = marshal.loads(content)
            return loaded
        return compile(content, f"<tallybox>/{path}", "exec", dont_inherit=True)

    def compiled(self) -> bytes:
        return MAGIC_NUMBER + marshal.dumps({path: marshal.dumps(self.code(path)) for path in self.modules})


bundle = Bundle()
sys.meta_path.insert(0, bundle)
if os.uname().sysname == "wasi":
    __import__("tallybox_guest.wasi.main").wasi.main.main(bundle.compiled)
if sys.argv[1:]:
    __import__("tallybox_guest.shared.module_archive").shared.module_archive.install(sys.argv.pop())
__import__("tallybox_guest.supervisor.main").supervisor.main.main(bundle.compiled)
