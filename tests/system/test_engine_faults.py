"""An engine that goes away, hangs or loses containers while the service runs."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

from harness.jobs import WAITING, assert_nothing_lost, ending, final, read, release_jobs, start_waiting_job
from harness.service import docker
from harness.waiting import until

WAITING_SANDBOXES = 'tallybox_pool_sandboxes{state="waiting"}'


def pool_of(size):
    return {"TALLYBOX_POOL_SIZE": size, "TALLYBOX_PRELOAD_SLOTS": 0}


def test_an_engine_that_goes_away_loses_its_jobs_and_is_used_again_when_it_is_back(start_service, engine):
    service = start_service(PYTHON_SANDBOX_DOCKER_HOST=engine.url, TALLYBOX_MAX_RUNNING=1)
    before = service.exec("6 * 7")
    running = start_waiting_job(service)
    queued = service.exec("1", headers={"Prefer": "respond-async"})["id"]

    engine.go_away()
    lost = [final(service, id) for id in (running, queued)]
    assert [ending(record) for record in lost] == [("failed", "sandbox_lost")] * 2
    assert lost[0]["stdout"] == "waiting\n" and lost[0]["error"]["category"] == "internal_error"
    service.until_unready("no Docker socket")
    assert service.http.post("/v1/exec", json={"code": "1"}).json()["code"] == "executor_unavailable"
    assert service.metric('tallybox_ready{part="executor"}') == 0
    service.call("POST", "/v1/conversations/c/results", json={"tool_call_id": "q", "data": [{"kg": 70}]})

    engine.come_back()
    service.until_ready()
    after = service.exec("data[0]['kg']", conversation_id="c")
    assert after["result"] == 70
    assert_nothing_lost(service, before, *lost, after)


def test_a_build_of_the_default_environment_that_an_outage_broke_starts_again_with_the_engine(start_service, engine):
    builds, over = [], threading.Event()

    def never_finish_a_build(call):
        if "-build" not in call.parameter("name"):
            return None
        builds.append(call)
        over.wait(60)
        return 500, {"message": "this test builds nothing"}

    engine.on("GET", "/images/tallybox-env.*", lambda _: (404, {"message": "No such image"}))
    engine.on("POST", "/containers/create", never_finish_a_build)
    service = start_service(ready=False, PYTHON_SANDBOX_DOCKER_HOST=engine.url, TALLYBOX_DEFAULT_ENVIRONMENT="science")
    until(lambda: builds)
    engine.go_away()
    service.until_unready("no Docker socket")
    until(lambda: service.call("GET", "/v1/environments/science")["status"] == "failed")

    engine.come_back()
    until(lambda: len(builds) == 2, "a second build")
    service.until_unready("`science` is being built")
    over.set()


def test_whenever_the_engine_hangs_the_host_waits_at_most_ten_seconds_past_the_deadline(start_service, engine):
    # With memory to spare, the pool would start a sandbox for the heavy job's profile, and the cold job would get it.
    pool = pool_of(2) | {"TALLYBOX_POOL_MEMORY": 0}
    service = start_service(PYTHON_SANDBOX_DOCKER_HOST=engine.url, TALLYBOX_MAX_RUNNING=4, **pool)
    until(lambda: service.metric(WAITING_SANDBOXES) == 2)
    running = start_waiting_job(service, timeout_seconds=6)
    jobs = {
        "warm": {},
        "warm, with more rows than the socket holds": {"data": ["x" * 1000] * 3000},
        "cold": {"profile": "heavy"},
    }

    def post(fields):
        return service.http.post("/v1/exec", json={"code": "1", "timeout_seconds": 1, **fields})

    with engine.hanging(), ThreadPoolExecutor() as callers:
        *warm, cold = callers.map(post, jobs.values())
        overrun = final(service, running)
        service.until_unready("does not answer")
    assert (cold.status_code, cold.json()["code"]) == (503, "executor_unavailable")
    assert [ending(reply.json()) for reply in warm] == [("failed", "sandbox_lost")] * 2
    assert (ending(overrun), overrun["exit_code"], overrun["stdout"]) == (("failed", "timeout"), 124, "waiting\n")
    # The bound is the promise itself, and is read from the service's own clock.
    for record in (overrun, *(reply.json() for reply in warm)):
        assert record["metrics"]["wall_ms"] <= (record["limits"]["timeout_seconds"] + 10) * 1000
    assert "No sandbox started in time" in cold.json()["detail"]

    service.until_ready()
    after = service.exec("6 * 7")
    assert after["result"] == 42
    assert_nothing_lost(service, overrun, after, *(reply.json() for reply in warm), pool=2)


def test_a_killed_container_costs_a_running_job_its_run_and_a_later_job_nothing(start_service, engine):
    service = start_service(PYTHON_SANDBOX_DOCKER_HOST=engine.url, **pool_of(1))

    def one_waits():
        return service.metric(WAITING_SANDBOXES) == 1

    def waiting_container():
        # The first look may count a dead sandbox, whose replacement is then listed while it is still starting.
        return until(lambda: one_waits() and len(found := service.containers()) == 1 and one_waits() and found)[0]

    first = waiting_container()
    docker("kill", first)
    until(lambda: first not in service.containers())
    second = waiting_container()

    # This time the service learns of the death only after it has given that sandbox a job.
    with engine.hanging():
        docker("kill", second)
        id = service.exec("6 * 7", headers={"Prefer": "respond-async"})["id"]
    saved = final(service, id)
    assert (saved["result"], saved["metrics"]["start"]) == (42, "cold")

    third = waiting_container()
    id = service.exec(WAITING, headers={"Prefer": "respond-async"})["id"]
    until(lambda: read(service, id)["stdout"])
    docker("kill", third)
    lost = final(service, id)
    assert (ending(lost), lost["stdout"]) == (("failed", "sandbox_lost"), "waiting\n")

    assert_nothing_lost(service, saved, lost, pool=1)


def test_a_waiting_container_ends_with_its_lease_when_the_service_is_frozen(start_service, engine):
    service = start_service(ready=False, PYTHON_SANDBOX_DOCKER_HOST=engine.url, **pool_of(1))
    engine.tamper = lambda piece: piece.replace(b'"idle_seconds":900', b'"idle_seconds":  4')
    until(lambda: service.metric(WAITING_SANDBOXES) == 1)
    service.process.send_signal(signal.SIGSTOP)
    try:
        until(lambda: not service.containers(running_only=True), "the container to end")
    finally:
        service.process.send_signal(signal.SIGCONT)


def test_the_reaper_removes_this_deployments_strays_and_nothing_else(start_service, engine):
    service = start_service(PYTHON_SANDBOX_DOCKER_HOST=engine.url, TALLYBOX_REPLICA_LEASE="1s")
    id = start_waiting_job(service)
    image, made = read(service, id)["environment"]["image"], []

    def create(*labels):
        made.append(docker("create", "--pull=never", *(f"--label={label}" for label in labels), image, "python3")[:12])
        return made[-1]

    def remaining():
        return set(docker("ps", "-aq").split()) & set(made)

    try:
        ours = f"tallybox.deployment={service.deployment}"
        others = {create(), create(f"{ours}0", "tallybox.instance=gone")}
        create(ours, "tallybox.instance=gone")
        create(ours, f"tallybox.instance={service.instance}")
        until(lambda: len(remaining()) <= 2, "the strays to be reaped")
        release_jobs(service)
        record = final(service, id)
        assert ending(record) == ("succeeded", None)
        assert remaining() == others
    finally:
        for container in remaining():
            docker("rm", container)

    # A container that could be neither started nor removed never removes itself.
    engine.on("*", "/containers/tallybox-job.*", lambda _: (500, {"message": "no space left on device"}))
    assert "no space left" in service.http.post("/v1/exec", json={"code": "1"}).json()["detail"]
    until(lambda: "left to the reaper" in service.log())
    assert service.containers()
    engine.forget_rules()
    service.until_ready()
    assert_nothing_lost(service, record)


def test_a_container_that_is_still_being_created_at_shutdown_is_removed(start_service, engine):
    service = start_service(PYTHON_SANDBOX_DOCKER_HOST=engine.url, **pool_of(1))
    until(lambda: service.metric(WAITING_SANDBOXES) == 1)
    asked, may_create, created = threading.Event(), threading.Event(), threading.Event()

    def create_late(call):
        asked.set()
        may_create.wait(60)
        answer = engine.ask_engine(call)
        created.set()
        return answer

    engine.on("POST", "/containers/create", create_late)
    service.exec("1")
    assert asked.wait(60)
    service.process.terminate()
    until(lambda: "shutting down" in service.log() and not service.containers())
    may_create.set()
    assert created.wait(60) and service.process.wait(60) == 0
    assert service.containers() == []
