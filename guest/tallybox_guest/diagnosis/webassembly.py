"""Tells when a failure comes from something that WebAssembly lacks, which no correction of the code would bring."""

from __future__ import annotations

import errno

from . import tracebacks

_NO_PROCESSES = (
    "This sandbox is WebAssembly, which has no processes or threads. Do the work in the code itself, one step after "
    "another, without subprocess, multiprocessing, thread pools or n_jobs."
)
_PROCESS_MODULES = ("_multiprocessing", "_posixsubprocess", "_posixshmem")
_PROCESS_FUNCTIONS = ("fork", "pipe", "popen", "kill", "waitpid", "execv", "posix_spawn")


def lack(error: BaseException) -> str | None:
    """The hint, if it does."""
    message, name = tracebacks.message(error), getattr(error, "name", None)
    if (
        "wasi does not support processes" in message
        or (isinstance(error, RuntimeError) and "can't start new thread" in message)
        or (isinstance(error, ImportError) and name in _PROCESS_MODULES)
        or (isinstance(error, AttributeError) and message.startswith("module 'os'") and name in _PROCESS_FUNCTIONS)
    ):
        return _NO_PROCESSES
    if "unknown url type: https" in message or (isinstance(error, ImportError) and name == "_ssl"):
        return "Network access was blocked: this job has no network. Use `data`, `results` and the workspace's files."
    if isinstance(error, OSError) and error.errno == errno.ENOTSUP:
        return "This sandbox is WebAssembly, which has no hard links, pipes or signals. Use plain files."
    return None
