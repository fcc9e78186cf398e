"""Builds a job's inputs from the parts that the host sends.

Rows are parsed once and exactly. `data.json` is spliced from the bytes that arrived, never encoded again. Staged files
go to disk piece by piece, and each gets a fingerprint by which the supervisor later tells whether the job changed it.
"""

from __future__ import annotations

import gc
import json
import os
import sys
from binascii import crc32

from ..job.inputs import Inputs
from ..shared import frames

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ..shared.messages import Fingerprint

# Staged files are dated 2000-01-01: the same in every run, and late enough for a zip archive.
STAGED_TIME_NS = 946_684_800 * 10**9
_LIBRARIES = "check/libraries/"


class Loader:
    """Takes the input frames of one job, in order."""

    def __init__(self, workspace: str, tmp: str) -> None:
        self.inputs = Inputs(workspace, tmp)
        self.fingerprints: dict[str, Fingerprint] = {}
        self.rows_bytes = 0
        self._rows: dict[str, bytes] = {}
        self._loaded = False
        self._name = ""
        self._pieces: list[bytes] = []
        self._file: _StagedFile | None = None

    def accept(self, kind: int, payload: bytes) -> None:
        if kind == frames.PART_DATA:
            if self._file:
                self._file.write(payload)
            else:
                self._pieces.append(payload)
        elif kind == frames.PART_END:
            self._end_part()
        elif kind == frames.PART_BEGIN:
            self._discard_open_part()
            self._name = payload.decode()
            if self._name.startswith("files/"):
                self._file = _StagedFile(self.inputs.workspace, self._name.removeprefix("files/"))
        else:
            self._discard_open_part()
            if not self._loaded:
                self._load_rows()

    def _discard_open_part(self) -> None:
        if self._file:
            self._file.discard()
        self._name, self._pieces, self._file = "", [], None

    def _end_part(self) -> None:
        name, content, file = self._name, b"".join(self._pieces), self._file
        self._name, self._pieces, self._file = "", [], None
        if file:
            self.fingerprints[file.name] = file.close()
            self.inputs.staged.append(file.name)
        elif name == "variables.json":
            self.inputs.variables = _parse(content.decode())
        elif name == "check/context.json":
            self.inputs.context = _parse(content.decode())
        elif name.startswith(_LIBRARIES):
            self.inputs.libraries[name.removeprefix(_LIBRARIES).removesuffix(".py")] = content.decode()
        elif not self._loaded and (name in ("data.json", "data.ref") or name.startswith("results/")):
            self._rows[name] = content
        else:
            raise frames.ProtocolError(f"the input {name!r} is unknown or out of order")

    def _load_rows(self) -> None:
        self._loaded = True
        parts, inputs = self._rows, self.inputs
        numbers = sorted({int(name.split("/")[1]) for name in parts if name.startswith("results/")})
        results = [(f"results/{n}/result.json", f"results/{n}/rows.json") for n in numbers]
        chosen = parts.pop("data.ref", b"data.json").decode()
        if chosen != "data.json" and chosen not in parts:
            raise frames.ProtocolError(f"data.ref names {chosen!r}, which was not sent")
        self.rows_bytes = len(parts.get(chosen, b""))
        # A staged file of the same name is the caller's own, and wins.
        if "data.json" not in self.fingerprints:
            self._write_data_file(chosen, results)

        # Each part's bytes are dropped before its objects are built, which lowers the peak.
        parsed = {name: _parse(parts.pop(name).decode()) for name in list(parts)}
        inputs.has_data = chosen in parsed
        inputs.data = parsed.get(chosen)
        inputs.results = [{**parsed[envelope], "data": parsed[rows]} for envelope, rows in results]

    def _write_data_file(self, chosen: str, results: list[tuple[str, str]]) -> None:
        file = _StagedFile(self.inputs.workspace, "data.json")
        file.write(b'{"data": ')
        file.write(self._rows.get(chosen, b"null"))
        separator = b', "results": ['
        for position, (envelope, rows) in enumerate(results):
            fields = self._rows[envelope].strip()[1:-1].strip()
            file.write(separator + (b", {" if position else b"{") + fields + (b', "data": ' if fields else b'"data": '))
            file.write(self._rows[rows])
            separator = b"}"
        file.write(separator + b"]}")
        self.fingerprints[file.name] = file.close()


class _StagedFile:
    def __init__(self, workspace: str, name: str) -> None:
        if not {"", ".", ".."}.isdisjoint(name.split("/")):
            raise frames.ProtocolError(f"{name!r} is not a name below the workspace")
        self.name = name
        self._path = f"{workspace}/{name}"
        self._checksum = 0
        if "/" in name:
            os.makedirs(os.path.dirname(self._path), exist_ok=True)
        self._fd = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644)

    def write(self, content: bytes) -> None:
        frames.write_all(self._fd, content)
        self._checksum = crc32(content, self._checksum)

    def close(self) -> Fingerprint:
        os.utime(self._fd, ns=(STAGED_TIME_NS, STAGED_TIME_NS))
        status = os.fstat(self._fd)
        os.close(self._fd)
        return status.st_size, STAGED_TIME_NS, status.st_ctime_ns, self._checksum

    def discard(self) -> None:
        os.close(self._fd)
        os.unlink(self._path)


def _parse(text: str) -> Any:
    """Parse JSON with integers of any length, and keep the collector from ever walking the result."""
    set_digit_limit = getattr(sys, "set_int_max_str_digits", None)  # Python has no such limit before 3.10.7.
    digit_limit = sys.get_int_max_str_digits() if set_digit_limit else 0
    gc.disable()
    try:
        if set_digit_limit:
            set_digit_limit(0)
        return json.loads(text)
    finally:
        if set_digit_limit:
            set_digit_limit(digit_limit)
        gc.freeze()
        gc.enable()
