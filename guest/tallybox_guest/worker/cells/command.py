"""The worker of one of a notebook's commands: it loads the request's inputs, then becomes the shell."""

from __future__ import annotations

import os
import time

from ...shared import endings, frames
from ...sources.refusal import TableError
from .. import data_file, rlimits, shell, usage
from ..loading import LOADING_ERRORS
from .cell_loader import CellLoader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ...job.channel import Channel
    from ...shared.messages import Ending, Start, Started


def serve(start: Start, input_fd: int, channel: Channel) -> Ending:
    """Returns only if the shell could not be started. What it leaves in the background has no limit on CPU time."""
    loader = CellLoader(start["workspace"], start["tmp"])
    fingerprints = {}
    try:
        request = loader.read(input_fd)
        os.environ.update(loader.environment | request["env"] | loader.setting["proxy"])
        loader.inputs.tables.set_memory(request["limits"]["memory_bytes"])
        if not loader.setting["has_own_data_file"]:
            fingerprints = data_file.write_anew(start["workspace"], loader.inputs.tables)
    except EOFError:
        os._exit(0)
    except (TableError, ModuleNotFoundError) as error:
        return endings.new(1, "exception", type="CommandError", message=f"`{data_file.NAME}` is not available: {error}")
    except LOADING_ERRORS as error:
        return endings.loading_failure(error)
    if start["rlimits"]:
        rlimits.limit_job(start["rlimits"])
    started: Started = {
        "usage": usage.measure(),
        "clock_ns": time.time_ns(),
        "fingerprints": fingerprints,
        "is_command": True,
    }
    channel.send(frames.encode_json(frames.STARTED, started))
    command, inputs = request["code"], loader.inputs
    if folder := inputs.call.get("cwd"):
        from .. import home

        real_home = home.set_up(inputs)
        command = home.rewrite_command(command, real_home)
        try:
            home.enter(folder, real_home, inputs.workspace)
        except OSError as error:
            message = f"the working directory {folder!r} cannot be entered: {error.strerror}"
            return endings.new(1, "exception", type="CommandError", message=message)
    os.environ.update(inputs.call.get("env", {}))
    if inputs.call.get("stdin"):
        from . import standard_input

        inputs.has_application = "wait_seconds" in request
        standard_input.fork_feeder(inputs, channel)
    return shell.become(command, start["workspace"])
