"""Decides what kind of failure an exception is, and builds the job's ending from it.

`type`, `message` and `line` are hashed, so they hold no machine paths or addresses.
"""

from __future__ import annotations

import errno
import operator
import sys

from ..job import paths, source
from ..results import encoding
from ..shared import endings
from ..shared.origin import IS_WASI
from ..shared.tool_error import ToolError
from ..sources.refusal import TableError
from . import hints, missing_rows, tracebacks, webassembly

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ..shared.messages import Ending
    from .failed_job import FailedJob

    # The kind of a failure, and its hint.
    Diagnosis = tuple[str, str | None]

_TOOL_HINT = (
    "`tallybox.tools.list()` gives each tool with the schema of its arguments. Correct the call if it was wrong. "
    "Otherwise tell the user that the tool failed, and do not make up its answer."
)
_MAX_CHAIN = 20
_MAX_HINT = 2000
# Raised inside an `except` block, these are mistakes of their own and no consequence of what was caught.
_INDEPENDENT_ERRORS = (NameError, LookupError, AttributeError, TypeError, ArithmeticError)
_NO_ROUTE = (errno.ENETUNREACH, errno.EHOSTUNREACH, errno.ENETDOWN, errno.EADDRNOTAVAIL)
_WRITABLE = f"Save files in {paths.WORKSPACE}, the working directory, from where they are returned."


def from_compiling(error: Exception, job: FailedJob) -> Ending:
    if not isinstance(error, SyntaxError):  # A NUL character, or an expression too deep to compile.
        return _ending("syntax_error", "SyntaxError", tracebacks.message(error), hint="Simplify the code's text.")
    lines = source.split_lines(job.text)
    return _ending(
        "syntax_error",
        type(error).__name__,
        error.msg,
        line=error.lineno,
        traceback=tracebacks.render_syntax_error(error, lines),
        hint=hints.for_syntax_error(error, lines, is_notebook=job.inputs.is_notebook),
    )


def from_running(error: BaseException, job: FailedJob) -> Ending:
    try:
        if isinstance(error, SystemExit):
            return _exit(error)
        error = missing_rows.explained(error, job)
        kind, hint = _classify(error, job)
        return _ending(
            kind,
            "MemoryError" if isinstance(error, MemoryError) else type(error).__name__,
            tracebacks.message(error),
            line=tracebacks.deepest_line(error),
            traceback=tracebacks.render(error),
            hint=hint,
        )
    except MemoryError:
        return _ending("out_of_memory", "MemoryError", "")


def missing_return_var(name: str, job: FailedJob) -> Ending:
    if name in job.inputs.refusals:
        return from_running(job.inputs.refusals[name], job)
    message = f"return_var names {name!r}, which the code did not define"
    return _ending("exception", "NameError", message, hint=hints.for_return_var(name, job))


def missing_function(name: str, job: FailedJob) -> Ending:
    message = f"function_name names {name!r}, which is not a function of the script"
    return _ending("exception", "NameError", message, hint=hints.for_function_name(name, job))


def _ending(
    kind: str, name: str, message: str, line: int | None = None, traceback: str | None = None, hint: str | None = None
) -> Ending:
    hint = hint and encoding.well_formed(paths.portable(hint))[:_MAX_HINT]
    message = encoding.well_formed(message)
    return endings.new(1, kind, type=name, message=message, line=line, traceback=traceback, hint=hint)


def _exit(error: SystemExit) -> Ending:
    code: Any = error.code
    try:
        # A status is one byte, but 256 must not pass as 0.
        status, message = operator.index(code) % 256 or 1, f"the code called sys.exit({operator.index(code)})"
    except TypeError:
        status, message = 1, tracebacks.message(error)
        if sys.stderr is not None and not getattr(sys.stderr, "closed", False):
            sys.stderr.write(message + "\n")
    hint = "The code itself exited with a failure status. To succeed, let it reach its end or call sys.exit(0)."
    ending = _ending("exit", "SystemExit", message, tracebacks.deepest_line(error), tracebacks.render(error), hint)
    return {**ending, "exit_code": status, "clean": True}


def _chain(error: BaseException) -> list[BaseException]:
    """`error` and the exceptions that led to it, outermost first."""
    chain = [error]
    for link in chain:
        context = None if isinstance(link, _INDEPENDENT_ERRORS) else link.__context__
        for earlier in (link.__cause__ or context, *link.args[:2], *tracebacks.members(link)):
            if isinstance(earlier, BaseException) and len(chain) < _MAX_CHAIN and not any(earlier is e for e in chain):
                chain.append(earlier)
    return chain


def _classify(error: BaseException, job: FailedJob) -> Diagnosis:
    chain = _chain(error)
    if diagnosis := _refused_host(chain, job):
        return diagnosis
    for link in chain:
        if diagnosis := (IS_WASI and webassembly.diagnose(link)) or _limit(link) or _denial(link, chain, job):
            return diagnosis
    if isinstance(error, ToolError):
        return "exception", _TOOL_HINT
    if isinstance(error, TableError) and error.hint:
        return "exception", error.hint
    if isinstance(error, ImportError) and any(map(_is_missing_module, chain)):
        return "missing_module", None  # The host writes the hint, which names the environment.
    # pandas checks the folder itself and raises a plain OSError.
    if isinstance(error, FileNotFoundError) or (isinstance(error, OSError) and "non-existent directory" in str(error)):
        return "file_not_found", hints.for_missing_file(error, job)
    return "exception", hints.for_exception(error, job)


def _is_missing_module(error: BaseException) -> bool:
    """False for a wrong name inside a package that is installed, which no installation would fix."""
    if not isinstance(error, ModuleNotFoundError):
        return False
    package = sys.modules.get((error.name or "").partition(".")[0])
    return package is None or (hasattr(package, "__path__") and getattr(package, "__file__", None) is None)


def _limit(error: BaseException) -> Diagnosis | None:
    """The limit that `error` ran into. The host writes the hint, since it knows the profile."""
    number = error.errno if isinstance(error, OSError) else None
    if isinstance(error, MemoryError) or number == errno.ENOMEM:
        return "out_of_memory", None
    no_thread = isinstance(error, RuntimeError) and "can't start new thread" in tracebacks.message(error)
    if no_thread or (number == errno.EAGAIN and hints.was_starting_a_process(error)):
        return "process_limit", None
    if number in (errno.ENOSPC, errno.EFBIG, errno.EDQUOT):
        return "output_limit", None
    return None


def _denial(error: BaseException, chain: list[BaseException], job: FailedJob) -> Diagnosis | None:
    if type(error).__name__ == "InstallBlocked":
        return "blocked", "pip install was blocked: a job cannot install packages. Use those that are installed."
    if not isinstance(error, OSError):
        return None
    # Only a confined job has the real /workspace. It also has its own loopback, with none of the host's ports.
    cut_off = error.errno == errno.ECONNREFUSED and job.inputs.workspace == paths.WORKSPACE
    if isinstance(error, getattr(sys.modules.get("_socket"), "gaierror", ())) or error.errno in _NO_ROUTE or cut_off:
        host = _host(chain, job)
        subject = f"Network access to {host} was blocked" if host else "Network access was blocked"
        if job.request["network"]:
            return "blocked", f"{subject}: only HTTP and HTTPS pass, through the proxy that requests and urllib use."
        return "blocked", f"{subject}: this job has no network. Use `data`, `results` and the files in the workspace."
    path = repr(error.filename) if error.filename is not None else None
    if error.errno == errno.EROFS:
        return "blocked", f"Writing to {path or 'a read-only file system'} was blocked. {_WRITABLE}"
    if error.errno in (errno.EACCES, errno.EPERM):
        if path:
            return "blocked", f"Access to {path} was blocked. {_WRITABLE}"
        return "blocked", f"The operation on line {tracebacks.deepest_line(chain[0])} was blocked: it needs privileges."
    return None


def _refused_host(chain: list[BaseException], job: FailedJob) -> Diagnosis | None:
    """Recognises a refusal by the proxy, which reaches the code as a failed tunnel or a 403 in any wording."""
    hosts = job.channel.blocked_hosts()
    if not hosts:
        return None
    text = " ".join(map(tracebacks.message, chain))
    named = [host for host in hosts if (host.rpartition(":")[0] or host) in text]
    if not (named or "403" in text or any(type(link).__name__ == "JSONDecodeError" for link in chain)):
        return None
    return "blocked", (
        f"Network access to {', '.join(named or hosts)} was blocked. A job can reach only the hosts that it was "
        "allowed, within its limit on connections. Do without this one, or say that it cannot be reached."
    )


def _host(chain: list[BaseException], job: FailedJob) -> str | None:
    """The host that the code tried to reach, which socket errors do not name."""
    for error in reversed(chain):
        link = error.__traceback__
        while link is not None:
            frame = link.tb_frame
            host = frame.f_locals.get("host") if frame.f_globals is not job.namespace else None
            if isinstance(host, str):
                return host[:255]
            link = link.tb_next
    return hints.host_on_failing_line(chain[0], job)
