"""Jobs, limits, reuse and builds on a real Podman, through its Docker API."""

import contextlib
import os
import subprocess

import pytest
from harness.jobs import sha256, start_waiting_job
from harness.package_index import PACKAGE, PackageIndex
from harness.podman import Podman
from harness.prerequisites import require, require_program
from harness.service import BINARY, Service, environment
from harness.waiting import until

WRITABLE_FOLDERS = """
import os
found = []
for folder, below, _ in os.walk("/"):
    if folder in ("/proc", "/sys", "/usr") or os.access(folder, os.W_OK):
        below.clear()
        found += [folder] * os.access(folder, os.W_OK)
sorted(found)
"""


def require_podman():
    require_program("podman")
    require(os.geteuid() == 0, "root, to run Podman")


@pytest.fixture(scope="module")
def podman():
    """While it runs, services and the `docker` command use it."""
    require_podman()
    # Podman can hand its own proxy on to containers.
    with Podman(https_proxy="http://me:hunter2@127.0.0.1:9") as running, pytest.MonkeyPatch.context() as patch:
        patch.setenv("DOCKER_HOST", running.url)
        patch.delenv("PYTHON_SANDBOX_DOCKER_HOST", raising=False)
        yield running


@contextlib.contextmanager
def serving(folder, **settings):
    with Service(folder, ready=False, **settings) as service:
        service.until_ready(seconds=120)
        yield service


def doctor(folder, **settings):
    env = environment(folder, TALLYBOX_STANDARD_LIMITS="memory_bytes=96MiB", **settings)
    return subprocess.run([BINARY, "doctor"], env=env, capture_output=True, text=True, timeout=600)


def test_the_doctor_proves_every_limit(podman, tmp_path):
    done = doctor(tmp_path)
    assert "Podman" in done.stdout and done.stdout.endswith("All is well.\n"), done.stdout + done.stderr


def test_a_job_can_write_only_to_scratch_space_and_a_kept_sandbox_forgets_it(podman, tmp_path):
    with serving(tmp_path, TALLYBOX_REUSE="conversation") as service:
        service.call("POST", "/v1/conversations/c/results", json={"tool_call_id": "q", "data": [{"kg": 70}]})

        def run(code, **variables):
            record = service.exec(code, conversation_id="c", variables=variables)
            assert record["status"] == "succeeded", record["text"]
            return record

        first = run(WRITABLE_FOLDERS)
        assert first["result"] == ["/dev/mqueue", "/dev/shm", "/tmp", "/workspace"]
        assert set(first["limits"]["skipped"]) <= {"swap"}
        run("for folder in folders: open(folder + '/note', 'w').close()", folders=first["result"])
        later = run("import os\n[each for each in folders if 'note' in os.listdir(each)]", folders=first["result"])
        assert (later["result"], later["metrics"]["start"]) == ([], "reused")
        assert run("import os\nos.path.realpath('/mnt/data'), data")["result"] == ["/workspace", [{"kg": 70}]]
        assert "hunter2" not in str(run("import os\ndict(os.environ)")["result"])


def test_megabytes_cross_the_stream_whole_in_both_directions(podman, tmp_path):
    rows = [f"{number:01000}" for number in range(6000)]
    with serving(tmp_path, TALLYBOX_POOL_SIZE=1) as service:
        until(lambda: service.metric('tallybox_pool_sandboxes{state="waiting"}'), "a warm sandbox")
        record = service.exec("open('rows.txt', 'w').write(''.join(data))", data=rows)
        assert (record["status"], record["metrics"]["start"]) == ("succeeded", "warm"), record["text"]
        assert [file["sha256"] for file in record["files"]] == [sha256("".join(rows).encode())]


def test_an_environment_is_built_used_and_removed(podman, tmp_path):
    with PackageIndex(tmp_path / "index") as index, serving(tmp_path, **index.settings) as service:
        index.publish("1.0")
        path = "/v1/environments/lab"
        service.call("POST", "/v1/environments", json={"name": "lab", "packages": [PACKAGE]})
        built = service.until_built(path, 300)
        assert built["status"] == "ready", built
        code = f"import os, {PACKAGE}\n{PACKAGE}.VERSION, os.path.isdir(os.environ['TALLYBOX_FONT_CACHE'])"
        record = service.exec(code, environment="lab")
        assert record.get("result") == ["1.0", True], record["text"]
        assert service.call("POST", f"/v1/executions/{record['id']}/replay")["verdict"] == "identical"

        image = record["environment"]["image"]
        assert service.deployment not in podman.run("image", "inspect", image)
        assert podman.has_image(image)
        service.call("DELETE", path, params={"confirm": "true"})
        until(lambda: not podman.has_image(image), "the image to be removed")


def test_containers_end_by_themselves_when_the_service_is_killed(podman, tmp_path):
    with serving(tmp_path) as service:
        start_waiting_job(service)
        assert service.containers(running_only=True)
        service.kill()
        until(lambda: not service.containers(), "the containers to go")


def test_for_a_rootless_engine_the_doctor_prints_the_group_that_containers_see(tmp_path):
    require_podman()
    with Podman(user=65534) as rootless:
        done = doctor(tmp_path, PYTHON_SANDBOX_DOCKER_HOST=rootless.url, PYTHON_SANDBOX_IMAGE="tallybox-absent")
        inside = rootless.run("unshare", "stat", "-c", "%g", rootless.socket).strip()
        assert int(inside) != rootless.socket.stat().st_gid
    assert f"PYTHON_DOCKER_GID={inside}\n" in done.stdout, done.stdout
