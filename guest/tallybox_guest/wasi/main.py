"""The worker's start inside an instance."""

from __future__ import annotations

import json
import os
import sys

from ..shared import host_calls
from . import posix

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import NoReturn

    from ..shared.messages import Start


def main(compile_guest: Callable[[], bytes]) -> NoReturn:
    """Its argument is `Start`. With none, it prints the guest's bytecode, as the bootstrap reads that."""
    if not sys.argv[1:]:
        compiled = compile_guest()
        sys.stdout.buffer.write(len(compiled).to_bytes(4, "big") + compiled)
        sys.stdout.flush()
        os._exit(0)
    start: Start = json.loads(sys.argv.pop())
    os.chdir(start["workspace"])
    sys.path.append(host_calls.FONT_PACKAGES)
    posix.install()
    sys.modules.update(posix.MODULES)
    from ..adapters.wide_integers import rewriting
    from ..job.channel import Channel
    from ..worker import main as worker
    from ..worker import rlimits  # noqa: F401

    for name in posix.MODULES:  # They are only good enough for the worker.
        del sys.modules[name]

    channel = Channel(posix.REPORTS, posix.INPUT)
    rewriting.install()
    channel.send(worker.warm_up(start["preload"]))
    worker.serve_and_report(start, posix.INPUT, posix.REPORTS, channel)
