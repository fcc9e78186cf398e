"""Jobs that keep running until a test releases them, and what must hold of all jobs after any fault."""

import contextlib
import hashlib
import io
import json
import subprocess
import zipfile

from .service import docker
from .waiting import until

ASYNC = {"Prefer": "respond-async"}
WAITING = """
import os, time
print("waiting", flush=True)
while not os.path.exists("/tmp/go"):
    time.sleep(0.02)
print("released")
"""


def read(service, id):
    return service.call("GET", f"/v1/executions/{id}")


def start_waiting_job(service, then="", headers=None, **fields):
    """Returns the id of a job that has begun, and runs `then` once it is released."""
    id = service.exec(WAITING + then, headers=ASYNC | (headers or {}), profile="heavy", **fields)["id"]
    until(lambda: read(service, id)["stdout"] == "waiting\n", "the job to begin")
    return id


def release_jobs(service):
    for container in service.containers(running_only=True):
        # The command fails in a container that is exiting.
        with contextlib.suppress(subprocess.CalledProcessError):
            docker("exec", "--detach", container, "python3", "-Sc", "open('/tmp/go', 'w')")


def final(service, id):
    return until(lambda: (record := read(service, id))["finished_at"] and record, f"{id} to end")


def ending(record):
    return record["status"], record["error"] and record["error"]["kind"]


def events(lines):
    """Each server-sent event among these lines, as its name and its data."""
    for line in lines:
        if line.startswith("event: "):
            name = line.removeprefix("event: ")
        elif line.startswith("data: "):
            yield name, json.loads(line.removeprefix("data: "))


def assert_nothing_lost(service, *acknowledged, pool=0):
    """Each acknowledged record is unchanged, every record is final and whole, and only the pool has containers."""

    def records():
        return service.call("GET", "/v1/executions", params={"limit": 200})["items"]

    until(lambda: all(record["finished_at"] for record in records()), "every record to be final")
    for record in acknowledged:
        assert read(service, record["id"]) == record
    for record in records():
        assert record["status"] in ("succeeded", "failed", "stopped")
        assert_whole(service, record)
    label = f"label=tallybox.deployment={service.deployment}"
    until(
        lambda: len(docker("ps", "-aq", "--filter", label).split()) == pool, "the deployment's containers to be removed"
    )


def assert_whole(service, record):
    """Recomputes the record's hashes from the bytes that are stored for it."""
    reply = service.http.get(f"/v1/executions/{record['id']}/package")
    assert reply.status_code == 200, reply.text
    package = zipfile.ZipFile(io.BytesIO(reply.content))
    for kind, folder in (("data", "inputs"), ("result", "outputs")):
        prefix = f"executions/{record['id']}/{folder}/"
        names = sorted(name for name in package.namelist() if name.startswith(prefix))
        lines = [f"{sha256(package.read(name))}  {name.removeprefix(prefix)}\n" for name in names]
        manifest = f"# tallybox {kind} manifest 1\n{''.join(lines)}"
        assert record["hashes"][kind] == (sha256(manifest.encode()) if names else None)
    assert record["hashes"]["result"]
    assert record["hashes"]["code"] == sha256(record["code"].encode())


def sha256(content):
    return hashlib.sha256(content).hexdigest()
