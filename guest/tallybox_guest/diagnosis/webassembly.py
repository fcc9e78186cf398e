"""Tells when a failure comes from running in WebAssembly, where the usual hint would send the model the wrong way."""

from __future__ import annotations

import errno
import re

from . import tracebacks

_PROCESSES = "fork|pipe|popen|kill|waitpid|execv|posix_spawn"
# What the exception's message matches, the kind of failure, and the hint. The host writes a limit's hint.
_RULES = (
    (
        rf"wasi does not support processes|can't start new thread|module 'os' has no attribute '({_PROCESSES})'"
        r"|No module named '_(multiprocessing|posixsubprocess|posixshmem)'",
        "blocked",
        "This sandbox is WebAssembly, which has no processes or threads. Do the work in the code itself, one step "
        "after another, without subprocess, multiprocessing or thread pools.",
    ),
    (
        r"unknown url type: https|No module named '_ssl'",
        "blocked",
        "Network access was blocked: this job has no network. Use `data`, `results` and the files in the workspace.",
    ),
    (r"array is too big|index-sized integer|Maximum allowed (size|dimension) exceeded", "out_of_memory", None),
    (r"Unable to find a usable engine", "missing_module", None),
    (r"(en|de)coder jpeg not available", "blocked", "This sandbox cannot read or write JPEG. Use PNG or SVG."),
    (r"reports no floating-point errors", "blocked", "Check the values themselves, with `np.isfinite`."),
    (
        r"dtype\('int64'\) to dtype\('int32'\)",
        "exception",
        "This sandbox is a 32-bit machine. Give counts and indices as `.astype(np.intp)`.",
    ),
    (
        r"out of bounds for int32|too large to convert to C long",
        "exception",
        "This sandbox is a 32-bit machine. Ask for 64 bits, with `dtype='int64'` or `np.int64(…)`.",
    ),
    # wasmtime has no better word for it.
    (rf"\[Errno {errno.EIO}\] I/O error: ", "exception", "Too many files are open. Close each one, with `with`."),
    (
        rf"\[Errno {errno.ENOTSUP}\]|module '(os|signal|shutil)' has no attribute '(umask|alarm|setitimer|disk_usage)'"
        r"|No module named '(pwd|fcntl|resource)'|mmap is unavailable",
        "blocked",
        "This sandbox is WebAssembly, which lacks that call of the operating system. Do without it: to save an "
        "array, for instance, use `np.save` or write its `tobytes()`.",
    ),
)


def diagnose(error: BaseException) -> tuple[str, str | None] | None:
    """The kind of failure and its hint, if it does."""
    message = tracebacks.message(error)
    return next(((kind, hint) for pattern, kind, hint in _RULES if re.search(pattern, message)), None)
