"""Sandboxes that die before they are ready, and supervisors that crash: the operator is told why."""

import json
import os
import shutil

import pytest
from harness.prerequisites import require, require_program
from harness.waiting import until

SNAP_ERROR = "exec /usr/local/bin/python3: operation not permitted"
APPARMOR_ERROR = "bwrap: loopback: Failed RTM_NEWADDR: Operation not permitted"


def edit_containers(engine, edit):
    def rule(call):
        body = call.json()
        edit(body)
        call.body = json.dumps(body).encode()

    engine.on("POST", "/containers/create", rule)


def die_with(error):
    return lambda body: body.update(Cmd=["-c", f"raise SystemExit({error!r})"])


def test_a_container_that_dies_at_once_is_explained_by_its_own_error(start_service, engine):
    edit_containers(engine, die_with(SNAP_ERROR))
    service = start_service(ready=False, PYTHON_SANDBOX_DOCKER_HOST=engine.url)
    detail = service.until_unready(SNAP_ERROR)
    assert "snap" in detail and "3.10" not in detail and SNAP_ERROR in service.log()

    engine.forget_rules()
    service.until_ready()
    # With more rows than the socket holds, the service is still writing when the container dies.
    edit_containers(engine, die_with("the disk is on fire"))
    record = service.exec("1", data=["x" * 1000] * 3000)
    assert record["error"]["kind"] == "sandbox_lost" and "the disk is on fire" in record["error"]["message"]


def program(path, script):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


@pytest.mark.parametrize("backend", ["bubblewrap", "auto"])
def test_a_bubblewrap_that_apparmor_restricts_is_explained(start_service, tmp_path, backend):
    bwrap = program(tmp_path / "bin/bwrap", f'[ "$1" = --help ] && exit\necho "{APPARMOR_ERROR}" >&2\nexit 1')
    settings = {"PATH": f"{bwrap.parent}:{os.environ['PATH']}", "TALLYBOX_BACKEND": backend}
    settings |= dict.fromkeys(["PYTHON_SANDBOX_DOCKER_HOST", "DOCKER_HOST", "DOCKER_CONTEXT"])
    # In a mount namespace of its own, the service finds no Docker socket.
    launcher = [require_program("unshare"), "--map-root-user", "--mount", "sh", "-c"]
    launcher.append('mount -t tmpfs none /var/run && exec "$0"')
    service = start_service(ready=False, launcher=launcher, DOCKER_CONFIG=tmp_path, **settings)
    detail = service.until_unready(APPARMOR_ERROR)
    assert "bwrap-userns-restrict" in detail
    assert ("no Docker socket" in detail) == (backend == "auto")


def test_a_child_process_that_dies_at_once_is_explained_by_its_own_error(start_service, tmp_path):
    python = require(shutil.which("python3"), "python3")
    describe = f"""'{python}' "$@" | sed 's|"executable": *"[^"]*"|"executable": "'"$0"'"|'"""
    script = f'[ "$1" = -s ] && echo "libz.so.1: cannot open shared object file" >&2 && exit 127\n{describe}'
    broken = program(tmp_path / "bin/python3", script)
    service = start_service(ready=False, TALLYBOX_BACKEND="process", TALLYBOX_PYTHON=broken)
    service.until_unready("libz.so.1: cannot open shared object file")


def test_a_supervisors_crash_is_logged_with_its_place_and_without_user_data(start_service, engine):
    # The supervisor then fails on a text of the caller's, with an exception that quotes it.
    sound, faulty = b"self._host.send(frames.encode(frames.BEGAN))", b"b'Quill' in payload and int(payload)"
    engine.tamper = lambda piece: piece.replace(sound, faulty.ljust(len(sound)))
    service = start_service(PYTHON_SANDBOX_DOCKER_HOST=engine.url)
    record = service.exec("patient = 'Ada Quill'")
    assert record["error"]["kind"] == "sandbox_lost"
    until(lambda: "crashed: ValueError, at supervisor/supervised_job.py:" in service.log(), "the report")
    assert "Quill" not in service.log()


def test_a_sandbox_with_a_writable_mount_that_is_not_wiped_is_never_reused(start_service, engine):
    edit_containers(engine, lambda body: body["HostConfig"]["Tmpfs"].update({"/srv/extra": "rw,mode=1777"}))
    service = start_service(PYTHON_SANDBOX_DOCKER_HOST=engine.url, TALLYBOX_REUSE="conversation")
    code = "import os\nfound = os.listdir('/srv/extra')\nopen('/srv/extra/note', 'w').close()\nfound"
    records = [service.exec(code, conversation_id="c", require_data=False) for _ in range(2)]
    assert [(record["result"], record["metrics"]["start"]) for record in records] == [([], "cold")] * 2
    assert "jobs can write to /srv/extra" in service.log()
