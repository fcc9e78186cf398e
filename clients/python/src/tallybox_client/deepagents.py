"""A notebook as the sandbox of a Deep Agent. Needs the `deepagents` extra.

Every command is a cell. The service takes and serves only files of the workspace, so any other file passes through it
under a temporary name. Its bytes are then a hashed input or output of the command that moves it.
"""

import functools
import inspect
import posixpath
import re
import shlex
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from deepagents.backends.protocol import (
    DeleteResult,
    ExecuteResponse,
    FileDownloadResponse,
    FileOperationError,
    FileUploadResponse,
    GrepResult,
    LsResult,
    ReadResult,
)
from deepagents.backends.sandbox import BaseSandbox

from ._blocking import Notebook
from ._command_notices import ROWS_FILE, FileNotices, notices_about_command, notices_about_sandbox
from ._models import Execution, Failure
from ._notebook_operations import _WORKSPACE
from ._requests import new_id
from .errors import Conflict, InvalidRequest, NotFound, TallyboxError, TransportError

__all__ = ["TallyboxSandbox"]

T = TypeVar("T")

# A command is one argument of bash, and Linux allows an argument 128 KiB with its closing NUL.
_MAX_COMMAND_BYTES = (128 << 10) - 1
# The service lowers this to the most that the profile allows.
_LONGEST_TIMEOUT = 86_400
_FILE_ERRORS: dict[str, FileOperationError] = {
    "No such file or directory": "file_not_found",
    "Permission denied": "permission_denied",
    "Operation not permitted": "permission_denied",
    "Read-only file system": "permission_denied",
    "Is a directory": "is_directory",
    "Not a directory": "invalid_path",
    "Not a regular file": "invalid_path",
    "File exists": "invalid_path",
    "File name too long": "invalid_path",
    "Too many levels of symbolic links": "invalid_path",
}

# Within an inherited file method, the responses to its commands. It parses their output, which a notice would break.
_parsed_responses = ContextVar[list[ExecuteResponse] | None]("parsed_responses", default=None)


@dataclass(frozen=True)
class _Call:
    """A call of an inherited file method: its arguments by name, and the response to its last command."""

    arguments: Mapping[str, Any]
    response: ExecuteResponse

    @classmethod
    def of(
        cls, method: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any], response: ExecuteResponse
    ) -> "_Call":
        return cls(inspect.signature(method).bind(*args, **kwargs).arguments, response)

    def warning_for(self, paths: Iterable[str]) -> str | None:
        sandbox: TallyboxSandbox = self.arguments["self"]
        return sandbox._file_notices.tell_once(paths)


# Corrects a file method's result.
_Correction = Callable[[T, _Call], T]


@contextmanager
def _parsing() -> Iterator[list[ExecuteResponse]]:
    responses: list[ExecuteResponse] = []
    token = _parsed_responses.set(responses)
    try:
        yield responses
    finally:
        _parsed_responses.reset(token)


def _parses(method: Callable[..., T], correct: _Correction[T] | None = None) -> Callable[..., T]:
    @functools.wraps(method)
    def parsing(*args: Any, **kwargs: Any) -> T:
        with _parsing() as responses:
            result = method(*args, **kwargs)
        return correct(result, _Call.of(method, args, kwargs, responses[-1])) if correct and responses else result

    return parsing


def _aparses(
    method: Callable[..., Awaitable[T]], correct: _Correction[T] | None = None
) -> Callable[..., Coroutine[Any, Any, T]]:
    @functools.wraps(method)
    async def parsing(*args: Any, **kwargs: Any) -> T:
        with _parsing() as responses:
            result = await method(*args, **kwargs)
        return correct(result, _Call.of(method, args, kwargs, responses[-1])) if correct and responses else result

    return parsing


def _correct_ls(result: LsResult, call: _Call) -> LsResult:
    """The inherited method takes a refused command for an empty folder, and a cut listing for the whole."""
    response = call.response
    if response.truncated:
        return LsResult(error="The folder has too many entries to list.")
    if response.exit_code and not result.error:
        return LsResult(error=_last_line(response) or f"The listing failed with exit code {response.exit_code}.")
    return result


def _correct_read(result: ReadResult, call: _Call) -> ReadResult:
    warning = None if result.error else call.warning_for([call.arguments["file_path"]])
    return ReadResult(error=warning) if warning else result


def _correct_grep(result: GrepResult, call: _Call) -> GrepResult:
    """The inherited method takes cut output for all the matches."""
    if warning := call.warning_for(match["path"] for match in result.matches or []):
        return GrepResult(error=warning)
    return replace(result, truncated=True) if call.response.truncated else result


def _correct_delete(result: DeleteResult, call: _Call) -> DeleteResult:
    """The inherited method takes a refused command for a missing file."""
    complaint = _last_line(call.response)
    return DeleteResult(error=complaint) if result.error and complaint and complaint not in result.error else result


def _last_line(response: ExecuteResponse) -> str:
    return response.output.strip().rpartition("\n")[2]


class TallyboxSandbox(BaseSandbox):
    """Runs an agent's commands and keeps its files in `notebook`, which the caller makes and deletes.

    `timeout` is the seconds for a command that names none, in place of the profile's default. Commands and transfers
    take turns, because a command that overlapped another is left out of replays and rebuilds. `parallel` lets them
    overlap at that price. The async methods are inherited, and wait in threads.
    """

    def __init__(self, notebook: Notebook, *, timeout: int | None = None, parallel: bool = False) -> None:
        if not isinstance(notebook, Notebook):
            raise TypeError("TallyboxSandbox needs a notebook from the blocking Client, also for an async agent")
        self.notebook = notebook
        self._timeout = timeout
        self._turn: AbstractContextManager[object] = nullcontext() if parallel else threading.Lock()
        # What the model has yet to be told. It comes with the next output that the model reads.
        self._notices: deque[str] = deque(maxlen=20)
        self._file_notices = FileNotices()

    if not TYPE_CHECKING:  # A type checker sees the inherited signatures, which these keep.
        ls, als = _parses(BaseSandbox.ls, _correct_ls), _aparses(BaseSandbox.als, _correct_ls)
        read, aread = _parses(BaseSandbox.read, _correct_read), _aparses(BaseSandbox.aread, _correct_read)
        edit, aedit = _parses(BaseSandbox.edit), _aparses(BaseSandbox.aedit)
        grep, agrep = _parses(BaseSandbox.grep, _correct_grep), _aparses(BaseSandbox.agrep, _correct_grep)
        glob, aglob = _parses(BaseSandbox.glob), _aparses(BaseSandbox.aglob)
        delete = _parses(BaseSandbox.delete, _correct_delete)

    @property
    def id(self) -> str:
        """The notebook's id."""
        return self.notebook.id

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        """Runs a command in /workspace. The output is stdout, then stderr, then what the service has to say.

        The profile caps `timeout`, and 0 asks for that cap. A refusal is not raised: it is output, with exit code 1.
        """
        response = self._execute(command, self._timeout if timeout is None else timeout)
        if (parsed := _parsed_responses.get()) is not None:
            parsed.append(response)
        return response

    def _execute(self, command: str, seconds: int | None) -> ExecuteResponse:
        try:
            with self._turn:
                cell = self._run(command, timeout_seconds=_LONGEST_TIMEOUT if seconds == 0 else seconds)
            stdout, is_stdout_cut = self._stream(cell, "stdout")
            stderr, is_stderr_cut = self._stream(cell, "stderr")
        except TransportError as error:
            return ExecuteResponse(f"[Tallybox gave no answer, so the command may have run: {error.text}]", 1)
        except TallyboxError as error:
            return ExecuteResponse(f"[Tallybox: {error.text}]", 1)

        messages = [_explain(cell.error)] if cell.error and not _is_plain_exit(cell.error) else []
        if cell.status == "stopped" and not messages:
            messages.append("The command was stopped.")
        if _parsed_responses.get() is None:
            messages += [*self._take_notices(), *notices_about_command(cell)]
        output = _joined(stdout, stderr, *(f"[Tallybox: {message}]" for message in messages))
        exit_code = cell.exit_code if cell.ok else cell.exit_code or 1
        return ExecuteResponse(output, exit_code, truncated=is_stdout_cut or is_stderr_cut)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        """Makes or replaces files at absolute paths, with their folders."""
        responses = []
        for path, content in files:
            try:
                with self._turn:
                    self._upload(path, content)
                responses.append(FileUploadResponse(path))
            except TallyboxError as error:
                responses.append(FileUploadResponse(path, error=error.text))
        return responses

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        """Reads files at absolute paths. An error that the protocol has no code for is given as a sentence."""
        responses = []
        for path in paths:
            try:
                with self._turn:
                    responses.append(FileDownloadResponse(path, content=self._download(path)))
            except TallyboxError as error:
                responses.append(FileDownloadResponse(path, error=error.text))
        return responses

    def _write_preflight(self, file_path: str) -> None:
        """An upload makes its own folders, so `write` needs no command for them."""

    async def _awrite_preflight(self, file_path: str) -> None:
        """As `_write_preflight`."""

    def _run(self, command: str, **fields: Any) -> Execution:
        script = command.encode(errors="surrogatepass")
        # The service refuses a NUL, which bash would drop from a file.
        if len(script) <= _MAX_COMMAND_BYTES or "\0" in command:
            cell = self.notebook.command(command, **fields)
        else:
            # A command gets the rows only if its own text names their file.
            rows = f" # {ROWS_FILE}" if ROWS_FILE in command else ""
            with self._staged(script) as name:
                cell = self.notebook.command(f'_script=$(<{name}) && rm {name} && eval "$_script"{rows}', **fields)
        self._notices.extend(notices_about_sandbox(cell))
        self._file_notices.note(cell)
        return cell

    def _stream(self, cell: Execution, part: Literal["stdout", "stderr"]) -> tuple[str, bool]:
        """All that the service has stored of a stream, and whether the command wrote more."""
        preview: str = getattr(cell, part)
        cuts = sum(cut["part"] == part for cut in cell.record.get("truncation") or [])
        if not cuts:
            return preview, False
        stored = self.notebook._client.output(cell.id, part).decode(errors="replace")
        # One of the cuts may only have made the preview. Any other was made in storing.
        return stored, cuts > 1 or stored == preview

    def _take_notices(self) -> list[str]:
        notices = []
        with suppress(IndexError):
            while True:
                notices.append(self._notices.popleft())
        return list(dict.fromkeys(notices))

    def _upload(self, path: str, content: bytes) -> None:
        _require_path(path)
        if path.endswith("/"):
            raise TallyboxError("is_directory")
        if path.startswith(_WORKSPACE):
            # A command can write names that the route refuses, and finds the right error for the rest.
            with suppress(ValueError, InvalidRequest, Conflict):
                self.notebook.write_file(path, content)
                return
        folder, target = shlex.quote(posixpath.dirname(path)), shlex.quote(path)
        with self._staged(content) as name:
            # Unlike `mv`, this keeps the target's mode, follows a link and fails on a folder.
            self._transfer(f"trap 'rm -f {name}' EXIT; mkdir -p {folder} && cat {name} > {target}")

    def _download(self, path: str) -> bytes:
        _require_path(path)
        # In a conversation, a command that names data.json finds the current rows there.
        if path.startswith(_WORKSPACE) and path != _WORKSPACE + ROWS_FILE:
            with suppress(ValueError, InvalidRequest, NotFound):
                return self.notebook.read_file(path)
        name, source = _temporary_name(), shlex.quote(path)
        try:
            self._transfer(
                f"if [ -e {source} ] && [ ! -f {source} ] && [ ! -d {source} ]; "
                f"then echo 'Not a regular file' >&2; exit 1; fi; cat {source} > {name} || {{ rm -f {name}; exit 1; }}"
            )
            try:
                return self.notebook.read_file(name)
            except NotFound:
                # A file that is not stored can be removed only from inside.
                self._transfer(f"rm -f {name}")
                self._forget_notices_of(name)
                raise TallyboxError("The file is over the profile's `output_bytes`, or holds a secret.") from None
        finally:
            self._discard(name)

    def _transfer(self, command: str) -> None:
        """Runs a command that moves a file. If it fails, the error's text is the protocol's code where one fits."""
        # A path that merely contains "data.json" must not be refused for want of rows.
        cell = self._run(f"export LC_ALL=C; {command}", timeout_seconds=self._timeout or None, require_data=False)
        if cell.ok:
            return
        if cell.error and not _is_plain_exit(cell.error):
            raise TallyboxError(_explain(cell.error))
        complaint = cell.stderr.strip()
        raise TallyboxError(_FILE_ERRORS.get(complaint.rpartition(": ")[2]) or complaint or cell.text)

    @contextmanager
    def _staged(self, content: bytes) -> Iterator[str]:
        """A temporary file of the workspace. The command that reads it removes it, unless it never runs."""
        name = _temporary_name()
        try:
            self.notebook.write_file(name, content)
            yield name
        finally:
            self._discard(name)

    def _discard(self, name: str) -> None:
        with suppress(TallyboxError):
            self.notebook.delete_file(name)

    def _forget_notices_of(self, name: str) -> None:
        self._notices.extend([notice for notice in self._take_notices() if name not in notice])


def _temporary_name() -> str:
    """Relative to the workspace, where commands start. It needs no quoting."""
    return f".{new_id('transfer')}"


def _require_path(path: str) -> None:
    if not path.startswith("/") or re.search("[\0\ud800-\udfff]", path):
        raise TallyboxError("invalid_path")


def _is_plain_exit(error: Failure) -> bool:
    """Whether the exit code says it all."""
    return error.kind == "exit" and "Network access" not in (error.hint or "")


def _explain(error: Failure) -> str:
    message = "the command timed out" if error.kind == "timeout" else error.message.rstrip(".")
    # The agent's tool calls it `timeout`.
    hint = (error.model_hint or "").replace("`timeout_seconds`", "`timeout`")
    return f"{message[:1].upper()}{message[1:]}. {hint}".strip()


def _joined(*texts: str) -> str:
    """Each text starts on a new line. The last is left as it ends."""
    *earlier, last = [text for text in texts if text] or [""]
    return "".join(text if text.endswith("\n") else f"{text}\n" for text in earlier) + last
