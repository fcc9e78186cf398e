"""The folder that holds wasmtime and the compiled Python.

The service also runs this file as a program, with the folder as its argument, to set that up. So it imports nothing of
ours. It reports on standard error, and does nothing if the folder is in order.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Python's C code recurses on this stack, as in parsing deeply nested JSON.
STACK_BYTES = 8 << 20
# The folders that a job sees outside its scratch folders, or above them. Only those in /usr hold anything.
_FOLDERS = ("dev", "home/user", "mnt/data", "tmp", "usr/local/lib", "usr/local/share", "workspace")
_MATPLOTLIB_DATA = "matplotlib/mpl-data"
_REPORT_SECONDS = 10


def runtime(folder: str) -> Any:
    """The `wasmtime` package."""
    sys.path.insert(0, folder)
    return __import__("wasmtime")


def new_engine(wasmtime: Any, *, for_compiling: bool = False) -> Any:
    """It counts no fuel and checks no clock, since the supervisor ends the whole process."""
    config = wasmtime.Config()
    wasmtime._ffi.wasmtime_config_async_stack_size_set(config.ptr(), 2 * STACK_BYTES)  # It must be the larger.
    config.max_wasm_stack = STACK_BYTES
    config.parallel_compilation = for_compiling
    config.native_unwind_info = False
    return wasmtime.Engine(config)


def compiled_python(wasmtime: Any, engine: Any, folder: str) -> Any:
    return wasmtime.Module.deserialize_file(engine, f"{folder}/python.cwasm")


def read_only_folders(folder: str) -> dict[str, str]:
    """By the path that an instance sees. matplotlib opens its fonts as files, beside its modules in the archive."""
    (library,) = os.listdir(f"{folder}/root/usr/local/lib")
    return {"/": f"{folder}/root", f"/usr/local/lib/{library}/{_MATPLOTLIB_DATA}": f"{folder}/mpl-data"}


def _unpack(folder: str) -> None:
    """Takes what is needed from the virtual environment that pip has filled. None of the build's own Python is run."""
    import glob
    import io
    import shutil
    import zipfile

    (packages,) = glob.glob(f"{glob.escape(folder)}/download/lib/*/site-packages")
    found = glob.glob(f"{glob.escape(packages)}/*/artifacts/python.wasm")
    if not found:
        sys.exit("error: the package has no artifacts/python.wasm. Check TALLYBOX_WASM_BUILD.")
    artifacts = os.path.dirname(found[0])
    with open(f"{artifacts}/MANIFEST") as manifest:
        version = "".join(manifest.readline().split()[1].split(".")[:2])
    for name in _FOLDERS:
        os.makedirs(f"{folder}/root/{name}")
    with zipfile.ZipFile(f"{artifacts}/python-stdlib.zip") as library:
        zipfile.ZipFile(io.BytesIO(library.read(f"{_MATPLOTLIB_DATA}.zip"))).extractall(f"{folder}/mpl-data")
    os.rename(f"{artifacts}/python-stdlib.zip", f"{folder}/root/usr/local/lib/python{version}.zip")
    os.rename(f"{artifacts}/LICENSES", f"{folder}/LICENSES")
    for fonts in ("manimgx_fonts", "noto_cjk_sans_jp_regular"):
        os.rename(f"{packages}/{fonts}", f"{folder}/root/usr/local/share/{fonts}")
    os.rename(f"{packages}/wasmtime", f"{folder}/wasmtime")
    os.rename(found[0], f"{folder}/python.wasm")  # Last, since it is the sign that all is there.
    shutil.rmtree(f"{folder}/download")


def _compile(wasmtime: Any, engine: Any, folder: str) -> None:
    import itertools
    from concurrent.futures import ThreadPoolExecutor, wait

    compiling = ThreadPoolExecutor().submit(wasmtime.Module.from_file, engine, f"{folder}/python.wasm")
    for seconds in itertools.count(0, _REPORT_SECONDS):
        print(f"Compiling Python for this processor, once: {seconds} s of a minute or two", file=sys.stderr, flush=True)
        if wait([compiling], _REPORT_SECONDS).done:
            break
    with open(f"{folder}/compiling", "wb") as file:
        file.write(compiling.result().serialize())
        os.fsync(file.fileno())
    os.rename(file.name, f"{folder}/python.cwasm")


def _set_up(folder: str) -> None:
    if not os.path.exists(f"{folder}/python.wasm"):
        _unpack(folder)
    wasmtime = runtime(folder)
    engine = new_engine(wasmtime, for_compiling=True)
    try:
        compiled_python(wasmtime, engine, folder)
    except wasmtime.WasmtimeError:  # It is missing, or was made for another processor.
        _compile(wasmtime, engine, folder)


if __name__ == "__main__":
    try:
        _set_up(sys.argv[1])
    except Exception as error:
        sys.exit(f"error: {type(error).__name__}: {error}")
