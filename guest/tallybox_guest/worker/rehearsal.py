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
from . import libraries, runner, shutdown

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ..shared.messages import Limits, Run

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


def rehearse(preload: list[str], *, will_fork: bool) -> list[str]:
    """Import and exercise the libraries in `preload`, and return the names of those that were imported.

    A common one that the image lacks is skipped. At a further one that it lacks, or that cannot be imported without a
    trace, the importing stops.
    """
    interpreter.install()
    gc.disable()  # Importing makes many objects and little garbage.
    try:
        _rehearsed[:] = [name for name in libraries.COMMON if name in preload and _import_common(name)]
        for name in _rehearsed:
            _run_sample(libraries.SAMPLES[name])
        if further := [name for name in preload if name not in libraries.COMMON]:
            _rehearse_further(further, will_fork)
    finally:
        gc.enable()
    gc.collect()
    gc.freeze()
    return list(_rehearsed)


def _rehearse_further(names: list[str], will_fork: bool) -> None:
    from .hidden_modules import ImportLog
    from .quiet_import import import_quietly

    log = ImportLog(exempt={*sys.stdlib_module_names, *libraries.COMMON, "tallybox", "tallybox_guest"})
    with log.recording():
        for name in names:
            is_quiet = import_quietly(_modules_of(name), will_fork=will_fork)
            has_made_generators = {module.partition(".")[0] for module in log.generators}
            if not is_quiet or has_made_generators - libraries.MAKE_UNUSED_GENERATORS:
                break
            _rehearsed.append(name)
        for name in (name for name in names if name in _rehearsed and name in libraries.SAMPLES):
            warnings.filters[:0] = _run_sample(libraries.SAMPLES[name])  # type: ignore[index, unused-ignore]
    log.hide([module for name in names for module in _modules_of(name) if "." in module])


def copy_pages_ahead() -> None:
    """In a fresh fork, write to the pages that most jobs write to, so that they are copied before the job arrives."""
    if "pandas" in _rehearsed:
        _run_sample(libraries.GROUP_BY_JOB)
    if _rehearsed:
        _run_sample(libraries.PLAIN_JOB)
        shutdown.writes_to_a_file()


def _modules_of(name: str) -> list[str]:
    return libraries.MODULES.get(name, name).split()


def _import_common(name: str) -> bool:
    try:
        for module in _modules_of(name):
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


def _run_sample(code: str) -> list[Any]:
    """Returns the warning filters that it added, which are undone."""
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
        filters = list(warnings.filters)
        job = runner.Runner(request, inputs, channel)
        job.collect(job.execute())
        added = [each for each in warnings.filters if each not in filters]
    job.namespace.clear()
    outputs.current = None
    source.forget()
    if "matplotlib.pyplot" in sys.modules:
        sys.modules["matplotlib.pyplot"].close("all")
    return added
