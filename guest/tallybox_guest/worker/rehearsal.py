"""Imports libraries and runs small jobs through the real runner ahead of time, so that a job pays no first-use cost.

Nothing that a job can observe is left behind, apart from the imports themselves.
"""

from __future__ import annotations

import gc
import importlib
import sys
import warnings
from types import SimpleNamespace

from . import interpreter, outputs, paths, runner, shutdown, source

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_STANDARD = "collections csv dataclasses datetime decimal fcntl fractions functools itertools json linecache math"
_MORE_STANDARD = "operator pathlib random re statistics string textwrap time typing tallybox"
_OWN = "citations failures hints objects policy relocation repair shortening side_effects stray_files tables values"
_MODULES = {
    "stdlib": [*_STANDARD.split(), *_MORE_STANDARD.split(), *(f"{__package__}.{name}" for name in _OWN.split())],
    "numpy": ["numpy", "numpy.random"],
    "pandas": ["pandas"],
    "matplotlib": ["matplotlib.pyplot"],
}

_PLAIN_JOB = """
import json, statistics
values = [row["value"] for row in data if row["value"] is not None]
text = json.dumps(data[0]) + f"{statistics.mean(values):.2f}"
result = {"mean": sum(values) / len(values), "groups": sorted({row["group"] for row in data})}
"""
_GROUP_BY_JOB = """
import pandas as pd
frame = pd.DataFrame(data)
means = frame.groupby("group")["value"].mean()
result = {"means": means.round(2).to_dict(), "table": means}
"""
_JOBS = {
    "stdlib": _PLAIN_JOB,
    "numpy": """
import numpy as np
values = np.array([row["value"] for row in data])
result = [values.mean(), values.std(), np.median(values), np.percentile(values, [5, 95]), str(values)]
""",
    "pandas": _GROUP_BY_JOB
    + """
frame["date"] = pd.to_datetime(frame["date"])
summary = frame.groupby("group").agg(n=("rid", "count"), total=("value", "sum")).reset_index()
text = [str(frame.head()), str(frame["value"].describe()), str(frame["group"].value_counts())]
result = [summary.sort_values("total"), summary.to_dict("records"), frame[frame["value"] > 1].dropna()]
""",
    "matplotlib": """
import matplotlib.pyplot as plt
plt.plot([row["value"] for row in data], label="value")
plt.title("Title")
plt.xlabel("x")
plt.legend()
""",
}
_LIMITS = {"result_bytes": 1 << 20, "output_bytes": 1 << 20, "tables": 10, "figures": 1}

_rehearsed: list[str] = []


def rehearse(preload: list[str]) -> list[str]:
    """Import and exercise each library in `preload` that the image has, and return their names."""
    if not preload:
        return []
    interpreter.install()
    gc.disable()  # Importing makes many objects and little garbage.
    try:
        _rehearsed[:] = [name for name in _MODULES if name in preload and _import(name)]
        for name in _rehearsed:
            _perform(_JOBS[name])
    finally:
        gc.enable()
    gc.collect()
    gc.freeze()
    return list(_rehearsed)


def touch() -> None:
    """In a fresh fork, write to the pages that most jobs write to, so that they are copied before the job arrives."""
    if "pandas" in _rehearsed:
        _perform(_GROUP_BY_JOB)
    if _rehearsed:
        _perform(_PLAIN_JOB)
        shutdown.writes_to_a_file()


def _import(name: str) -> bool:
    try:
        for module in _MODULES[name]:
            importlib.import_module(module)
    except Exception:  # Absent or broken: a job that needs it gets the same error, with its own traceback.
        return False
    return True


def _perform(code: str) -> None:
    rows = [
        {"rid": f"r{n}", "group": "abc"[n % 3], "value": n * 0.5, "count": n, "date": f"2020-01-{n + 1:02}"}
        for n in range(12)
    ]
    inputs: Any = SimpleNamespace(has_data=True, data=rows, results=[], variables={}, staged=[])
    inputs.workspace, inputs.tmp = paths.WORKSPACE, "/tmp"
    channel: Any = SimpleNamespace(part=lambda name, content: None, blocked_hosts=list)
    request = {"code": code, "seed": 0, "return_var": None, "limits": _LIMITS, "deny": [], "check": False}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        job = runner.Job(request, inputs, channel)
        job.collect(job.execute())
    job.namespace.clear()
    outputs.current = None
    source.forget()
    if "matplotlib.pyplot" in sys.modules:
        sys.modules["matplotlib.pyplot"].close("all")
