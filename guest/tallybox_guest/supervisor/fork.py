"""Forks a worker. This is where the supervisor's code ends and that of the job's process begins."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import NoReturn

    from ..shared.messages import Start


class WorkerProcess:
    """A forked worker, seen from the supervisor: its pid and our ends of its pipes.

    `fork` is given the worker's ends of the pipes and ours, and returns the pid.
    """

    def __init__(self, fork: Callable[[list[int], list[int]], int]) -> None:
        worker_input, self.input = os.pipe()
        self.reports, reports = os.pipe()
        self.stdout, stdout = os.pipe()
        self.stderr, stderr = os.pipe()
        self.fds = [self.input, self.reports, self.stdout, self.stderr]
        pipes = [worker_input, reports, stdout, stderr]
        try:
            self.pid = fork(pipes, self.fds)
        except OSError:
            self.close()
            raise
        finally:
            for fd in pipes:
                os.close(fd)
        for fd in self.fds:
            os.set_blocking(fd, False)

    def close(self) -> None:
        for fd in self.fds:
            os.close(fd)


def from_supervisor(start: Start, private: list[int], ready: bytes | None = None) -> WorkerProcess:
    """`private` are descriptors that the worker must not inherit. Without `ready`, it warms itself up."""

    def fork(pipes: list[int], ours: list[int]) -> int:
        if pid := os.fork():
            return pid
        try:
            for fd in ours + private:
                os.close(fd)
            if wasm := start.get("wasm"):
                from ..wasm_host import main as wasm_host

                wasm_host.main(start, wasm, *pipes)
            # The first worker is forked before the supervisor has shielded itself.
            leave_supervisor(is_shielded=ready is not None)
            from ..worker import main as worker

            worker.main(start, ready, *pipes)
        except BaseException:
            sys.__excepthook__(*sys.exc_info())
        finally:
            os._exit(1)

    return WorkerProcess(fork)


def for_command(start: Start, private: list[int]) -> WorkerProcess:
    """Loads a command's worker here, once, instead of in each fork."""
    from ..worker import main as worker

    worker.import_command_modules()
    return from_supervisor(start, private, worker.warm_up([]))


def leave_supervisor(*, is_shielded: bool) -> None:
    """Call this first in a fork of the supervisor."""
    from ..worker import main as worker

    if is_shielded:
        from ..shared import libc

        libc.prctl(libc.SET_DUMPABLE, 1)
    worker.drop_supervisor_settings()


def warm_up(start: Start) -> Callable[[list[int]], NoReturn]:
    """Prepare this process for forking workers. Returns what each fork then calls, with its pipes."""
    from ..worker import main as worker

    ready = worker.warm_up(start["preload"], will_fork=True)
    return lambda pipes: worker.main(start, ready, *pipes)
