"""Plays the host's part for a notebook, for the tests of cells and commands."""

import json
import os
import time
from pathlib import Path

import driver

COMMAND = {"call.json": b'{"command": true}'}


class Session:
    """`build_job` makes the payload of `Run`, and `build_inputs` the parts."""

    def __init__(self, guest, build_job, build_inputs):
        self.guest = guest
        self.workspace = guest.scratch / "workspace"
        self._build_job = build_job
        self._build_inputs = build_inputs
        self._cells = 0

    def begin(self, code, data=None, variables=None, files=None, parts=None, rows=None, forget=(), remove=(), **run):
        """Sends a cell, and returns its request's id. `rows` is "new" if it brings any, and else "same"."""
        inputs = self._build_inputs(data, variables, files, parts)
        self._cells += 1
        rows = rows or ("new" if inputs.keys() & {"data.json", "data.ref"} else "same")
        facts = {"cell": self._cells, "previous": [], "fresh": self._cells == 1, "rows": rows, "forget": list(forget)}
        inputs["notebook/cell.json"] = json.dumps(facts | {"removed": list(remove)}).encode()
        return self.guest.begin_cell(inputs, self._build_job(code, **run), remove)

    def begin_command(self, text, parts=None, **options):
        return self.begin(text, parts=COMMAND | (parts or {}), **options)

    def finish(self, request):
        return self.guest.outcome_of(request)

    def cell(self, code, **options):
        return self.finish(self.begin(code, **options))

    def command(self, text, **options):
        return self.finish(self.begin_command(text, **options))

    def first_line(self, request):
        """Waits until the request has printed a line, which is then not in its outcome."""
        self.guest.request_id, printed = request, b""
        while not printed.endswith(b"\n"):
            kind, payload = self.guest.receive()
            assert kind != driver.EXIT, payload
            printed += payload if kind == driver.STDOUT else b""
        return printed.decode().strip()

    def stop(self, request):
        self.guest.request_id = request
        self.guest.send(driver.STOP)
        return self.finish(request)


def files(outcome):
    return {name.removeprefix("files/"): part for name, part in outcome.parts.items() if name.startswith("files/")}


def removed(outcome):
    return json.loads(outcome.parts.get("removed.json", b"[]"))


def printed(outcome):
    assert outcome.exit["kind"] is None, outcome.exit
    return outcome.parts["stdout"].decode()


def is_running(pid):
    try:
        os.kill(pid, 0)
        return b") Z " not in Path(f"/proc/{pid}/stat").read_bytes()
    except (ProcessLookupError, FileNotFoundError):
        return False


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
