"""The operations behind the methods of `Notebook` and `AsyncNotebook`, and those that make or find a notebook.

A notebook of a conversation runs its cells through that conversation, which refuses when the rows may be stale.
"""

import io
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ._client_operations import exec_job, save_package, save_reply, stream_job, with_tools
from ._conversation_operations import ConversationOperations
from ._jobs import Functions, Job, Jobs
from ._models import Execution, Json, NotebookInfo, WorkspaceFile, from_json
from ._requests import Operation, Request, fetch, fetch_pages, file_headers, json_body, read_conversation, route
from .errors import Forbidden, NotFound

_WORKSPACE = "/workspace/"


def create_notebook(fields: Mapping[str, Any]) -> Operation[NotebookInfo]:
    request = Request("POST", route("notebooks"), json_body(**fields), repeatable=False)
    return from_json(NotebookInfo, (yield from fetch(request)))


def read_notebook(id: str) -> Operation[NotebookInfo]:
    return from_json(NotebookInfo, (yield from fetch(Request("GET", route("notebooks", id)))))


def list_notebooks(conversation_id: str | None) -> Operation[list[NotebookInfo]]:
    """Newest first."""
    items = yield from fetch_pages(route("notebooks"), conversation_id=conversation_id)
    return [from_json(NotebookInfo, item) for item in items]


def own_notebook(conversation_id: str) -> Operation[NotebookInfo]:
    """The conversation's oldest notebook, which is made if it has none."""
    if not (notebooks := (yield from list_notebooks(conversation_id))):
        made = yield from create_notebook({"conversation_id": conversation_id})
        # A model's first cell may have made one in the meantime, and the older of the two is the conversation's own.
        notebooks = (yield from list_notebooks(conversation_id)) or [made]
    return notebooks[-1]


def runs_in_notebook(conversation_id: str) -> Operation[bool]:
    """Whether calls that send only code, as a model's do, become cells of a notebook."""
    # The conversation may not exist yet, and an older service has no notebooks.
    with suppress(NotFound):
        try:
            return bool((yield from fetch(read_conversation(conversation_id)))["defaults"].get("notebook"))
        except Forbidden:
            # A token may not read the defaults, so the best sign is that the conversation has a notebook.
            return bool((yield from list_notebooks(conversation_id)))
    return False


class NotebookOperations:
    def __init__(self, jobs: Jobs, info: NotebookInfo, conversation: ConversationOperations | None) -> None:
        self.id = info.id
        self.conversation_id = info.conversation_id
        self._path = route("notebooks", info.id)
        self._jobs = jobs
        self._conversation = conversation

    def _cell_fields(self, fields: Json) -> Operation[tuple[Json, Functions]]:
        if "conversation_id" in fields:
            raise TypeError("a notebook's cells belong to the conversation that it was made in")
        fields = {**fields, "notebook_id": self.id}
        return (yield from self._conversation._job_fields(fields)) if self._conversation else with_tools(fields)

    def _add_cell(self, fields: Json, idempotency_key: str | None, background: bool) -> Operation[Execution]:
        body, functions = yield from self._cell_fields(fields)
        job = yield from exec_job(body, functions, idempotency_key)
        return (yield from self._jobs.start(job) if background else self._jobs.run(job))

    def _run_code(
        self, /, code: str, *, background: bool = False, idempotency_key: str | None = None, **fields: Any
    ) -> Operation[Execution]:
        """Runs Python as the next cell. `fields` are the others of `POST /v1/exec`.

        With `background` it returns the unfinished record at once, whose id the client's `wait` and `stop` take.
        """
        return self._add_cell({**fields, "code": code}, idempotency_key, background)

    def _command(
        self, /, command: str, *, background: bool = False, idempotency_key: str | None = None, **fields: Any
    ) -> Operation[Execution]:
        """Runs a shell command in the workspace, beside any other cell. The other arguments are those of `run`."""
        return self._add_cell({**fields, "command": command}, idempotency_key, background)

    def _script(
        self,
        /,
        path: str,
        function: str | None = None,
        args: Mapping[str, Any] | None = None,
        *,
        background: bool = False,
        idempotency_key: str | None = None,
        **fields: Any,
    ) -> Operation[Execution]:
        """Runs a Python file of the workspace as the next cell. The other arguments are those of `run`.

        With `function`, that function of the file is called with `args` as keywords, and its value is the result.
        """
        call = {"script_path": path.removeprefix(_WORKSPACE), "function_name": function, "args": args}
        return self._add_cell({**fields, **call}, idempotency_key, background)

    def _stream_job(self, code: str | None, fields: Json) -> Operation[Job]:
        body, functions = yield from self._cell_fields({**fields, "code": code})
        return (yield from stream_job(body, functions))

    def _read(self) -> Operation[NotebookInfo]:
        """The notebook's settings, how many cells it has, and whether it has a sandbox now."""
        return read_notebook(self.id)

    def _cells(self) -> Operation[list[Execution]]:
        """The records of all its cells, oldest first."""
        return [Execution.from_record(record) for record in (yield from fetch_pages(f"{self._path}/cells"))]

    def _files(self) -> Operation[list[WorkspaceFile]]:
        """The files of the workspace."""
        return [from_json(WorkspaceFile, item) for item in (yield from fetch_pages(f"{self._path}/files"))]

    def _read_file(self, path: str) -> Operation[bytes]:
        """The bytes of a workspace file."""
        return bytes((yield Request("GET", self._file_route(path))).content)

    def _write_file(self, path: str, content: bytes | str | os.PathLike[str]) -> Operation[WorkspaceFile]:
        """Makes or replaces a workspace file. `content` is bytes, text, or the `Path` of a local file to stream."""
        target = self._file_route(path)
        source = content.encode() if isinstance(content, str) else content
        with io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as file:
            headers = file_headers(file, "application/octet-stream")
            return from_json(WorkspaceFile, (yield from fetch(Request("PUT", target, file, headers=headers))))

    def _delete_file(self, path: str) -> Operation[None]:
        """Deletes a workspace file."""
        yield Request("DELETE", self._file_route(path), repeatable=False)

    def _file_route(self, path: str) -> str:
        names = path.removeprefix(_WORKSPACE).split("/")
        # Escaping is not enough for `..`: a proxy may decode and resolve it, and so reach another route.
        if any(name in ("", ".", "..") for name in names):
            raise ValueError(f"{path!r} is not the path of a file in the workspace, such as 'out/report.csv'")
        return route("notebooks", self.id, "files", *names)

    def _interrupt(self) -> Operation[NotebookInfo]:
        """Stops what is running. The variables stay if the code can be interrupted."""
        return self._control("interrupt")

    def _restart(self) -> Operation[NotebookInfo]:
        """Clears the variables and keeps the files."""
        return self._control("restart")

    def _control(self, action: str) -> Operation[NotebookInfo]:
        # Sent twice, it could hit a cell that began in between.
        request = Request("POST", f"{self._path}/{action}", repeatable=False)
        return from_json(NotebookInfo, (yield from fetch(request)))

    def _package(self, path: str | os.PathLike[str]) -> Operation[Path]:
        """Saves the replication package of its cells, a zip, at `path`."""
        return save_package(self._path, path)

    def _ipynb(self, path: str | os.PathLike[str]) -> Operation[Path]:
        """Saves its cells and their outputs as a Jupyter file at `path`."""
        return save_reply(f"{self._path}/ipynb", path)

    def _delete(self) -> Operation[None]:
        """Deletes the notebook, unless it is gone already. Its cells' records stay only if it is a conversation's."""
        with suppress(NotFound):
            yield Request("DELETE", self._path)
