"""An engine that is slow, small or short of one image holds up only the jobs that it has to."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness.package_index import PackageIndex
from harness.service import engine_has
from harness.waiting import until

CREATE = "/containers/create"
NO_IMAGE = (404, {"message": "No such image"})


def note(service):
    return service.call("GET", "/readyz")["note"] or ""


def test_checks_that_time_out_are_logged_and_noted_and_refuse_no_job_while_sandboxes_start(start_service, engine):
    service = start_service(PYTHON_SANDBOX_DOCKER_HOST=engine.url)
    answer = threading.Event()
    engine.on("GET", "/images/.*/json", lambda _: answer.wait(120) and None)
    until(lambda: "slow to answer" in note(service), "the note")
    assert "does not answer in time" in service.log()
    # Three checks take longer than an engine that starts no sandbox is given.
    while service.metric('tallybox_engine_errors_total{operation="prepare"}') < 3:
        assert service.exec("import time\ntime.sleep(3)\n6 * 7")["result"] == 42
    assert "slow to answer" in note(service)
    answer.set()
    until(lambda: not note(service), "the note to go")


def test_one_failed_check_is_logged_and_refuses_no_job(start_service, engine):
    service = start_service(PYTHON_SANDBOX_DOCKER_HOST=engine.url)
    faults, reconnecting, go_on = [(500, {"message": "the layer store is busy"})], threading.Event(), threading.Event()
    engine.on("GET", "/info", lambda _: reconnecting.set() or (go_on.wait(60) and None))
    engine.on("GET", "/images/.*/json", lambda _: faults and faults.pop())
    assert reconnecting.wait(60)
    assert service.exec("6 * 7")["result"] == 42 and "the layer store is busy" in service.log()
    go_on.set()


def test_retries_wait_only_for_their_own_key(start_service, engine):
    service = start_service(PYTHON_SANDBOX_DOCKER_HOST=engine.url, TALLYBOX_MAX_RUNNING=1)
    creating, may_create = threading.Event(), threading.Event()
    engine.on("POST", CREATE, lambda _: creating.set() or (may_create.wait(120) and None))
    tenant = service.client(service.call("POST", "/v1/keys", json={"tenant": "ward"})["key"])

    def post(client, key):
        headers = {"Idempotency-Key": key, "Prefer": "respond-async"}
        return client.post("/v1/exec", json={"code": "1", "timeout_seconds": 30}, headers=headers).json()["id"]

    with ThreadPoolExecutor() as callers:
        held = [callers.submit(post, service.http, "same") for _ in range(2)]
        assert creating.wait(60)
        queued = post(tenant, "same")
        assert not any(call.done() for call in held)
        tenant.post(f"/v1/executions/{queued}/stop")
        may_create.set()
        assert held[0].result() == held[1].result() != queued


def test_the_pool_and_the_queue_are_sized_by_the_engines_machine(start_service, engine):
    size = {"NCPU": 1, "MemTotal": 64 << 30}

    def resize(call):
        status, info = engine.ask_engine(call)
        return status, info | size

    engine.on("GET", "/info", resize)
    service = start_service(PYTHON_SANDBOX_DOCKER_HOST=engine.url)
    for _ in range(2):
        service.exec("import time; time.sleep(30)", headers={"Prefer": "respond-async"}, timeout_seconds=30)
    assert [service.metric(f'tallybox_jobs{{state="{state}"}}') for state in ("running", "queued")] == [1, 1]

    size.update(NCPU=5)
    service = start_service(PYTHON_SANDBOX_DOCKER_HOST=engine.url, TALLYBOX_POOL_SIZE=None)
    until(lambda: service.metric('tallybox_pool_sandboxes{state="waiting"}') == 5 + 2, "a pool with its preload slots")


class TestWithAnEnvironment:
    @pytest.fixture
    def lab(self, start_service, engine, tmp_path):
        """A service with the environment `lab`."""
        with PackageIndex(tmp_path / "index") as index:
            service = start_service(PYTHON_SANDBOX_DOCKER_HOST=engine.url, **index.settings)
            service.call("POST", "/v1/environments", json={"name": "lab", "packages": []})
            until(lambda: service.call("GET", "/v1/environments/lab")["status"] == "ready", "the build", 300)
            yield service
            engine.forget_rules()
            service.until_ready()
            service.call("DELETE", "/v1/environments/lab", params={"confirm": "true"})
            image = engine.seen("POST", "/commit")[0].parameter("tag")
            until(lambda: not engine_has(f"tallybox-env:{image}"), "the image to be removed")

    def test_the_first_jobs_share_one_listing_of_its_packages(self, lab, engine):
        lab.stop()
        lab.start()
        before = len(engine.seen("POST", CREATE))
        with ThreadPoolExecutor(6) as callers:
            records = list(callers.map(lambda _: lab.exec("6 * 7", environment="lab"), range(6)))
        assert [record["result"] for record in records] == [42] * 6
        assert len(engine.seen("POST", CREATE)) - before == 6 + 1

    def test_a_missing_or_damaged_image_fails_only_its_own_jobs(self, lab, engine):
        images = {name: lab.exec("1", environment=name)["environment"]["image"] for name in ("base", "lab")}

        def break_image(name, fault):
            engine.forget_rules()
            engine.on("GET", f"/images/{images[name]}/json", lambda _: fault)
            engine.on("POST", CREATE, lambda call: fault if call.json()["Image"] == images[name] else None)

        def post(name):
            return lab.http.post("/v1/exec", json={"code": "6 * 7", "environment": name})

        break_image("lab", (500, {"message": "a layer is damaged"}))
        until(lambda: f"{images['lab']} cannot be looked up" in lab.log(), "the cause in the log")
        assert "a layer is damaged" in post("lab").json()["detail"]
        assert post("base").json()["result"] == 42
        # The failed start makes the service try its base image again. Its regular checks go on after that.
        lookup = ("GET", f"/images/{images['base']}/json")
        before = len(engine.seen(*lookup))
        until(lambda: len(engine.seen(*lookup)) >= before + 2, "two more checks")

        break_image("base", NO_IMAGE)
        engine.on("GET", "/images/(python|tallybox-host-python):.*", lambda _: NO_IMAGE)
        lab.until_unready("tests never pull")
        assert post("base").status_code == 503 and "The sandbox image is gone" in lab.log()
        assert post("lab").json()["result"] == 42
