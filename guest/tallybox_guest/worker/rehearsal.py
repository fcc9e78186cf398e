"""Imports libraries and runs small jobs through the real runner ahead of time, so that a job pays no first-use cost.

Nothing that a job can observe is left behind, apart from the imports themselves.
"""

from __future__ import annotations

import gc
import importlib
import json
import sys
import warnings
from types import SimpleNamespace

from ..adapters import interpreter
from ..job import paths, source
from ..job.inputs import Inputs
from ..results import outputs
from . import runner, shutdown

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ..shared.messages import Limits, Run

_STANDARD = "collections csv dataclasses datetime decimal fcntl fractions functools itertools json linecache math"
_MORE_STANDARD = "operator pathlib random re statistics string textwrap time typing tallybox"
_MODULES = {
    "stdlib": [*_STANDARD.split(), *_MORE_STANDARD.split()],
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
totals = df.groupby("group")["count"].sum()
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
_LIMITS: Limits = {
    "result_bytes": 1 << 20,
    "output_bytes": 1 << 20,
    "tables": 10,
    "figures": 1,
    # Only the supervisor reads these, and it has no part in a rehearsal.
    "memory_bytes": 0,
    "processes": 0,
    "stream_bytes": 0,
    "stream_kill_bytes": 0,
    "entries": 0,
}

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
            _run_sample(_JOBS[name])
    finally:
        gc.enable()
    gc.collect()
    gc.freeze()
    return list(_rehearsed)


def copy_pages_ahead() -> None:
    """In a fresh fork, write to the pages that most jobs write to, so that they are copied before the job arrives."""
    if "pandas" in _rehearsed:
        _run_sample(_GROUP_BY_JOB)
    if _rehearsed:
        _run_sample(_PLAIN_JOB)
        shutdown.writes_to_a_file()


def _import(name: str) -> bool:
    try:
        for module in _MODULES[name]:
            importlib.import_module(module)
        if name == "stdlib":
            _import_own_modules()
    except Exception:  # Absent or broken: a job that needs it gets the same error, with its own traceback.
        return False
    return True


def _import_own_modules() -> None:
    """The guest's modules that a job would otherwise compile when it first needs them."""
    from ..diagnosis import failures, stray_files  # noqa: F401
    from ..results import citations, shortening, tables  # noqa: F401
    from ..sources import content, json_reader, lazy_result  # noqa: F401
    from . import ahead, name_use, preflight, relocation, repair, side_effects  # noqa: F401


def _run_sample(code: str) -> None:
    rows = [
        {"rid": f"r{n}", "group": "abc"[n % 3], "value": n * 0.5, "count": n, "date": f"2020-01-{n + 1:02}"}
        for n in range(12)
    ]
    inputs = Inputs(paths.WORKSPACE, "/tmp")
    inputs.tables.add_part("data.json", json.dumps(rows).encode())
    inputs.tables.choose(None)
    channel: Any = SimpleNamespace(part=lambda name, content: None, blocked_hosts=list)
    request: Run = {
        "code": code,
        "seed": 0,
        "return_var": None,
        "timeout_seconds": 0,
        "limits": _LIMITS,
        "env": {},
        "network": False,
        "deny": [],
        "check": False,
    }
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        job = runner.Runner(request, inputs, channel)
        job.collect(job.execute())
    job.namespace.clear()
    outputs.current = None
    source.forget()
    if "matplotlib.pyplot" in sys.modules:
        sys.modules["matplotlib.pyplot"].close("all")
