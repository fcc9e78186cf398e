"""Finding an engine, agreeing with it, and getting an image onto it."""

import hashlib
import json
import os
import select
import socket
import subprocess
import threading
import uuid

import pytest
from harness.jobs import assert_nothing_lost
from harness.prerequisites import require, require_program
from harness.service import BINARY, docker, environment
from harness.waiting import until

CREATE = "/containers/create"


def assert_exec_refused(service, cause):
    reply = service.http.post("/v1/exec", json={"code": "1"})
    problem = reply.json()
    assert (reply.status_code, problem["code"]) == (503, "executor_unavailable")
    assert cause in problem["detail"] and "remain valid" in problem["text"] and reply.headers["Retry-After"]


@pytest.fixture
def base_image(service):
    return service.exec("1")["environment"]["image"]


@pytest.fixture
def own_tag():
    return f"tallybox-test:{uuid.uuid4().hex}"


def test_with_no_engine_at_start_results_are_stored_and_run_once_it_comes(start_service, new_engine):
    engine = new_engine(listening=False)
    service = start_service(ready=False, TALLYBOX_BACKEND="auto", PYTHON_SANDBOX_DOCKER_HOST=engine.url)
    assert service.backend == "docker"
    assert "PYTHON_SANDBOX_DOCKER_HOST" in service.until_unready(f"no Docker socket at {engine.socket}")
    assert_exec_refused(service, "Start Docker")
    assert service.call("GET", "/healthz")["status"] == "ok"
    service.call("POST", "/v1/conversations/c/results", json={"tool_call_id": "q", "data": [{"kg": 70}]})

    engine.come_back()
    service.until_ready()
    record = service.exec("data[0]['kg']", conversation_id="c")
    assert record["result"] == 70
    assert_nothing_lost(service, record)


def test_a_denied_socket_is_reported_with_its_group_and_the_setting(start_service, engine):
    launcher = []
    if os.geteuid() == 0:
        os.chown(engine.socket, 0, 4242)
        launcher = [require_program("setpriv"), "--bounding-set=-dac_override", "--inh-caps=-dac_override"]
    engine.socket.chmod(0)
    service = start_service(ready=False, launcher=launcher, PYTHON_SANDBOX_DOCKER_HOST=engine.url)
    remedy = f"PYTHON_DOCKER_GID={engine.socket.stat().st_gid}"
    service.until_unready(remedy)
    assert_exec_refused(service, remedy)

    engine.socket.chmod(0o660)
    service.until_ready()


def test_the_socket_is_the_setting_then_docker_host_then_docker_context_then_the_usual_path_then_the_active_context(
    start_service, new_engine, tmp_path
):
    # In a mount namespace of its own, the service sees only what this test puts at the usual path.
    unshare = [require_program("unshare"), "--map-root-user", "--mount", "sh", "-c"]
    require(subprocess.run([*unshare, "mount -t tmpfs none /var/run"]).returncode == 0, "mount namespaces")
    script = 'mount -t tmpfs none /var/run && { [ -z "$USUAL" ] || ln -s "$USUAL" /var/run/docker.sock; } && exec "$0"'
    order = ("PYTHON_SANDBOX_DOCKER_HOST", "DOCKER_HOST", "DOCKER_CONTEXT", "USUAL", "context")
    engines = {name: new_engine() for name in order}
    for name, engine in engines.items():
        engine.on("GET", "/version", lambda _, name=name: (500, {"message": f"reached {name}"}))
    for context, engine in (("colima", engines["context"]), ("named", engines["DOCKER_CONTEXT"])):
        meta = tmp_path / "cli/contexts/meta" / hashlib.sha256(context.encode()).hexdigest() / "meta.json"
        meta.parent.mkdir(parents=True)
        meta.write_text(json.dumps({"Endpoints": {"docker": {"Host": engine.url}}}))
    (tmp_path / "cli/config.json").write_text('{"currentContext": "colima"}')
    settings = {name: engine.url for name, engine in engines.items() if name != "context"}
    settings |= {"USUAL": engines["USUAL"].socket, "DOCKER_CONFIG": tmp_path / "cli", "DOCKER_CONTEXT": "named"}

    for name in engines:
        service = start_service(ready=False, launcher=[*unshare, script], **settings)
        assert f"reached {name}." in service.until_unready("reached")
        service.stop()
        # The usual path stays, but as a file that takes no connection.
        settings[name] = tmp_path / "cli/config.json" if name == "USUAL" else None


@pytest.mark.parametrize("setting", ["PYTHON_SANDBOX_DOCKER_HOST", "DOCKER_HOST"])
@pytest.mark.parametrize("scheme", ["tcp://", "ssh://me@", "http://"])
def test_an_endpoint_that_is_not_a_unix_socket_stops_start_up_and_is_never_dialled(setting, scheme, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        settings = {"PYTHON_SANDBOX_DOCKER_HOST": None, setting: f"{scheme}127.0.0.1:{listener.getsockname()[1]}"}
        done = subprocess.run([BINARY], env=environment(tmp_path, **settings), capture_output=True, timeout=60)
        assert done.returncode == 2
        assert f"{setting}: only a Unix socket".encode() in done.stderr
        assert select.select([listener], [], [], 0)[0] == []


def pose_as(engine, oldest, newest):
    def number(version):
        return int(version.partition(".")[2])

    def speak(call):
        if call.path == "/version" and not call.version:
            return 200, {"ApiVersion": newest, "MinAPIVersion": oldest}
        if not (call.version and number(oldest) <= number(call.version) <= number(newest)):
            return 400, {"message": f"client version {call.version} is not supported"}
        call.version = None
        return None

    engine.forget_rules()
    engine.on("*", ".*", speak)


def test_the_api_version_is_negotiated_again_whenever_the_engine_is_upgraded(start_service, engine):
    pose_as(engine, "1.12", "1.40")
    service = start_service(ready=False, PYTHON_SANDBOX_DOCKER_HOST=engine.url)
    service.until_unready("speaks API 1.40. Upgrade")

    for oldest, newest, agreed in [("1.12", "1.41", "1.41"), ("1.44", "1.52", "1.52"), ("1.90", "1.99", "1.90")]:
        pose_as(engine, oldest, newest)
        reply = until(lambda: (reply := service.http.post("/v1/exec", json={"code": "6 * 7"})).is_success and reply)
        assert reply.json()["result"] == 42
        assert engine.seen("POST", CREATE)[-1].version == agreed
        until(lambda: not service.containers())


def test_a_pull_shows_its_progress_and_a_failed_one_is_explained_and_tried_again(
    start_service, engine, base_image, own_tag
):
    registry_is_up, may_finish = threading.Event(), threading.Event()

    def pull():
        if not registry_is_up.is_set():
            yield {"error": "rate limit reached", "errorDetail": {"message": "rate limit reached"}}
            return
        for layer in "ab":
            yield {"status": "Downloading", "id": layer, "progressDetail": {"current": 10 << 20, "total": 40 << 20}}
        may_finish.wait(60)
        engine.on("GET", f"/images/{own_tag}/json", lambda call: setattr(call, "path", f"/images/{base_image}/json"))
        yield {"status": "Download complete"}

    engine.on("POST", "/images/create", lambda _: (200, pull()))
    settings = {"PYTHON_SANDBOX_DOCKER_HOST": engine.url, "PYTHON_SANDBOX_IMAGE": own_tag}
    service = start_service(ready=False, TALLYBOX_IMAGE_PULL="missing", **settings)
    assert "Pull or load it" in service.until_unready("rate limit reached")
    # The image is looked for more often than the registry is asked.
    until(lambda: len(engine.seen("GET", f"/images/{own_tag}/json")) > len(engine.seen("POST", "/images/create")) + 1)

    registry_is_up.set()
    service.until_unready(f"Pulling {own_tag}: 20 MiB of 80 MiB")
    assert_exec_refused(service, "20 MiB of 80 MiB")
    may_finish.set()
    service.until_ready()
    assert service.exec("6 * 7")["result"] == 42
    assert {call.parameter("fromImage") for call in engine.seen("POST", "/images/create")} == {own_tag}


def test_when_the_default_image_cannot_be_pulled_the_hosts_python_stands_in_and_says_so(
    start_service, engine, base_image
):
    engine.on("GET", "/images/python:3.12-slim/json", lambda _: (404, {"message": "No such image"}))
    engine.on("GET", "/images/tallybox-host-.*", lambda call: setattr(call, "path", f"/images/{base_image}/json"))
    service = start_service(PYTHON_SANDBOX_DOCKER_HOST=engine.url, TALLYBOX_IMAGE_PULL="missing")
    assert [call.parameter("fromImage") for call in engine.seen("POST", "/images/create")] == ["python:3.12-slim"]
    assert "the host's Python" in service.call("GET", "/readyz")["image"]
    assert "tests never pull). Using the host's Python" in service.log()


def test_a_pruned_image_is_refused_until_it_is_back_and_never_pulled_when_pulls_are_off(
    start_service, engine, base_image, own_tag
):
    def make_image():
        source = docker("create", "--pull=never", base_image, "python3").strip()
        try:
            return docker("commit", source, own_tag).strip()
        finally:
            docker("rm", source)

    first = make_image()
    try:
        service = start_service(PYTHON_SANDBOX_DOCKER_HOST=engine.url, PYTHON_SANDBOX_IMAGE=own_tag)
        before = service.exec("6 * 7")
        until(lambda: not service.containers())
        docker("rmi", "--no-prune", own_tag)
        assert_exec_refused(service, "image")
        service.until_unready(f"The image {own_tag} is not on the engine")

        second = make_image()
        service.until_ready()
        after = service.exec("6 * 7")
        assert [record["environment"]["image"] for record in (before, after)] == [first, second]
        assert after["result"] == 42 and engine.seen("POST", "/images/create") == []
        assert_nothing_lost(service, before, after)
    finally:
        subprocess.run(["docker", "rmi", "--force", "--no-prune", own_tag], capture_output=True)


def test_the_runtime_setting_reaches_the_engine_and_an_unknown_runtime_is_never_replaced(start_service, engine):
    service = start_service(ready=False, PYTHON_SANDBOX_DOCKER_HOST=engine.url, TALLYBOX_DOCKER_RUNTIME="stricter")
    assert "TALLYBOX_DOCKER_RUNTIME" in service.until_unready("no runtime `stricter`")
    assert engine.seen("POST", CREATE) == []
    asked = []

    def register(call):
        status, info = engine.ask_engine(call)
        return status, info | {"Runtimes": info["Runtimes"] | {"stricter": {"path": "stricter"}}}

    def stand_in(call):
        body = call.json()
        asked.append(body["HostConfig"].pop("Runtime", None))
        call.body = json.dumps(body).encode()

    engine.on("POST", CREATE, stand_in)
    engine.on("GET", "/info", register)
    service.until_ready()
    assert service.exec("6 * 7")["result"] == 42
    assert set(asked) == {"stricter"}

    engine.on("POST", "/containers/.*/start", lambda _: (500, {"message": "the runtime crashed"}))
    assert_exec_refused(service, "the runtime crashed. Check the engine's log and TALLYBOX_DOCKER_RUNTIME.")


def test_a_limit_that_the_engine_lacks_or_drops_with_a_warning_is_listed_as_skipped(start_service, engine, service):
    def lack_cpu_quotas(call):
        status, info = engine.ask_engine(call)
        return status, info | {"CpuCfsQuota": False}

    def drop_process_limit(call):
        body = call.json()
        del body["HostConfig"]["PidsLimit"]
        call.body = json.dumps(body).encode()
        status, created = engine.ask_engine(call)
        return status, created | {"Warnings": ["PIDs limit discarded."]}

    engine.on("GET", "/info", lack_cpu_quotas)
    engine.on("POST", CREATE, drop_process_limit)
    weakened = start_service(PYTHON_SANDBOX_DOCKER_HOST=engine.url)
    usually, now = (set(each.exec("1")["limits"]["skipped"]) for each in (service, weakened))
    assert now == usually | {"cpus", "processes"}
    assert "PIDs limit discarded." in weakened.log()
