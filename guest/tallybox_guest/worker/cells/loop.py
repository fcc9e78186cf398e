"""The life of a notebook's interpreter: read a request, run its cell, report, and wait for the next.

Unlike a job's worker, it sets no limit on CPU time, which would add up over the cells. It freezes no objects, or the
garbage of earlier cells would never be freed. It neither waits for threads nor runs exit handlers.
"""

from __future__ import annotations

import os
import select
import sys
import time

from ...adapters import interpreter
from ...shared import endings, frames
from ...sources import json_text
from .. import rlimits, usage
from ..loading import LOADING_ERRORS
from .cell_channel import CellChannel
from .cell_loader import CellLoader
from .cell_runner import CellRunner
from .state import State

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from ...shared.messages import Ending, Lineage, Report, Start, Started

_MOST_NAME_CHARACTERS = 100


def serve(start: Start, input_fd: int, reports: int) -> Ending:
    """Returns, with the ending of the cell at hand, only if the interpreter cannot go on."""
    interpreter.install()
    json_text.freezes_what_it_keeps = False
    state = State(start["workspace"], start["tmp"])
    if start["rlimits"]:
        rlimits.limit_notebook(start["rlimits"])
    while True:
        if ending := _serve_cell(start, state, input_fd, CellChannel(reports, input_fd, state.interrupts)):
            return ending


def _serve_cell(
    start: Start, state: State, input_fd: int, channel: CellChannel, clock_ns: Callable[[], int] = time.time_ns
) -> Ending | None:
    loader = CellLoader(start["workspace"], start["tmp"])
    try:
        select.select([input_fd], [], [])  # Threads of earlier cells stay under the limit until a request comes.
        rlimits.limit_file_size(start["rlimits"], is_loading=True)
        request = loader.read(input_fd)
        given = state.begin_cell(loader, request)
        fingerprints = state.write_data_file(loader, request)
        rlimits.limit_file_size(start["rlimits"], is_loading=False)
    except EOFError:
        os._exit(0)
    except LOADING_ERRORS as error:
        return endings.loading_failure(error)
    del loader

    earlier_peak = usage.forget_peak()
    state.interrupts.begin_cell()
    started: Started = {
        "usage": usage.measure(earlier_peak),
        "clock_ns": clock_ns(),
        "fingerprints": fingerprints,
        "is_command": False,
    }
    channel.send(frames.encode_json(frames.STARTED, started))
    try:
        runner = _runner_for(state)(state, request, channel, given)
        ending, lineage = runner.run()
        state.end_cell(runner.text, lineage)
    except Exception as error:
        return endings.collecting_failure(error)
    threading = sys.modules.get("threading")
    report: Report = {
        "ending": ending,
        "usage": usage.measure(earlier_peak),
        "cell": {
            "lineage": lineage,
            "has_threads": threading is not None and threading.active_count() > 1,
            "may_map_files": state.may_map_files,
        },
    }
    encoded = frames.encode_json(frames.REPORT, report)
    if len(encoded) > frames.LINEAGE_BYTES:
        report["cell"]["lineage"] = _shortened(lineage)
        encoded = frames.encode_json(frames.REPORT, report)
    return None if channel.end_with(encoded) else ending


def _shortened(lineage: Lineage) -> Lineage:
    """Every change is said to come from all that was read, and very long names are left out."""
    changed = lineage["changed"]
    read = {*lineage["read"], *(name for change in changed.values() for name in change["from"])} - {"*"}
    return {
        "read": sorted(name for name in read if len(name) <= _MOST_NAME_CHARACTERS),
        "changed": {
            name: {"from": change["from"] and ["*"], "digest": change["digest"]}
            for name, change in changed.items()
            if len(name) <= _MOST_NAME_CHARACTERS
        },
        "deleted": [name for name in lineage["deleted"] if len(name) <= _MOST_NAME_CHARACTERS],
    }


def _runner_for(state: State) -> type[CellRunner]:
    if "style" not in state.inputs.call:
        return CellRunner
    from .interactive.runner import InteractiveRunner

    return InteractiveRunner
