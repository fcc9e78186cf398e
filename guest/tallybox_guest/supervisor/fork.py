"""Forks a worker. This is where the supervisor's code ends and that of the job's process begins."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..shared.messages import Start


def prepare_for_commands() -> None:
    """Compile a command's worker here, once, instead of in each fork."""
    from ..worker import main as worker

    worker.import_command_modules()


class WorkerProcess:
    """A forked worker, seen from the supervisor: its pid and our ends of its pipes.

    `preloaded` is None when the worker has to warm itself up. `private` are descriptors that it must not inherit.
    """

    def __init__(self, start: Start, preloaded: list[str] | None, private: list[int]) -> None:
        worker_input, self.input = os.pipe()
        self.reports, reports = os.pipe()
        self.stdout, stdout = os.pipe()
        self.stderr, stderr = os.pipe()
        self.fds = [self.input, self.reports, self.stdout, self.stderr]
        try:
            self.pid = os.fork()
        except OSError:
            for fd in (*self.fds, worker_input, reports, stdout, stderr):
                os.close(fd)
            raise
        if self.pid == 0:
            try:
                for fd in self.fds + private:
                    os.close(fd)
                from ..worker import main as worker

                worker.main(start, preloaded, worker_input, reports, stdout, stderr)
            except BaseException:
                sys.__excepthook__(*sys.exc_info())
            finally:
                os._exit(1)
        for fd in (worker_input, reports, stdout, stderr):
            os.close(fd)
        for fd in self.fds:
            os.set_blocking(fd, False)

    def close(self) -> None:
        for fd in self.fds:
            os.close(fd)
