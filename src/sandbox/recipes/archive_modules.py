"""Writes the bytecode of the modules that analyses import into one file, the module archive, at the path given.

The file holds Python's magic number, the 4-byte big-endian position of the index, each module's bytecode, and the
index. That is `sys.path` and, by module, its file and where its bytecode starts and ends (0 for an extension module).
"""

import contextlib
import importlib
import importlib.machinery as machinery
import importlib.util
import marshal
import sys
from pathlib import Path

ENTRY_POINTS = """
ast ctypes csv dataclasses decimal fractions json pathlib statistics tempfile zoneinfo
numpy.random pandas pandas.io.formats.string pandas.plotting._matplotlib pyarrow.parquet pyarrow.pandas_compat duckdb
matplotlib.pyplot matplotlib.backends.backend_agg scipy.stats seaborn statsmodels.api statsmodels.formula.api
sklearn.cluster sklearn.decomposition sklearn.ensemble sklearn.linear_model sklearn.pipeline lifelines plotnine
plotly.express openpyxl sympy
"""
HEADER_BYTES = 8


def found_by_path(name: str) -> machinery.ModuleSpec | None:
    """The module's spec, if it is the one that the plain search by path gives."""
    package = name.rpartition(".")[0]
    folders = list(getattr(sys.modules.get(package), "__path__", ()))[:1] if package else None
    try:
        spec = machinery.PathFinder.find_spec(name, folders)
    except KeyError:  # A namespace package whose parent has another name.
        return None
    loaded = getattr(sys.modules[name], "__spec__", None)
    return spec if spec and loaded and (spec.name, spec.origin) == (loaded.name, loaded.origin) else None


def main() -> None:
    search_path = sys.path.copy()
    for name in ENTRY_POINTS.split():
        with contextlib.suppress(Exception):  # Absent or broken, as a job will find too.
            importlib.import_module(name)
    sys.path[:] = search_path

    content, index = bytearray(HEADER_BYTES), {}
    for spec in filter(None, map(found_by_path, list(sys.modules))):
        if type(spec.loader) is machinery.ExtensionFileLoader:
            index[spec.name] = spec.origin, 0, 0
        elif type(spec.loader) is machinery.SourceFileLoader:
            start = len(content)
            content += marshal.dumps(spec.loader.get_code(spec.name))
            index[spec.name] = spec.origin, start, len(content)
    content[:HEADER_BYTES] = importlib.util.MAGIC_NUMBER + len(content).to_bytes(4, "big")
    Path(sys.argv[1]).write_bytes(content + marshal.dumps((search_path, index)))
    print(f"Archived {len(index):,} modules")


if __name__ == "__main__":
    main()
