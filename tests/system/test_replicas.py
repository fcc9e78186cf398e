"""Two real processes that share only PostgreSQL, each reaching the engine through a proxy of its own."""

import contextlib
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness.engine_proxy import EngineProxy
from harness.jobs import ASYNC, assert_nothing_lost, ending, events, final, read, release_jobs, start_waiting_job
from harness.package_index import PACKAGE, PackageIndex
from harness.prerequisites import has_docker, require
from harness.service import Service, docker
from harness.waiting import until


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    with PackageIndex(tmp_path_factory.mktemp("index")) as running:
        yield running


@pytest.fixture(scope="module")
def pair(postgres, index, tmp_path_factory):
    require(has_docker(), "a Docker engine")
    shared = {"DATABASE_URL": postgres.new_database(), "TALLYBOX_REPLICA_LEASE": "4s", "TALLYBOX_MAX_RUNNING": 1}
    with contextlib.ExitStack() as running:
        replicas = []
        for name in ("one", "other"):
            engine = running.enter_context(EngineProxy())
            settings = shared | index.settings | {"PYTHON_SANDBOX_DOCKER_HOST": engine.url}
            replicas.append(Service(tmp_path_factory.mktemp(name), **settings))
            replicas[-1].engine = engine
        # Both start at once on an empty database, as a cluster's first replicas do.
        with ThreadPoolExecutor() as starters:
            list(starters.map(running.enter_context, replicas))
        assert replicas[0].deployment == replicas[1].deployment
        yield replicas


def post_rows(replica, conversation):
    replica.call("POST", f"/v1/conversations/{conversation}/results", json={"tool_call_id": "q", "data": [{"kg": 70}]})


def test_signing_out_on_one_replica_ends_the_cookie_on_the_other(pair):
    one, other = pair
    cookie = one.client(None).post("/sign-in", data={"key": one.key}).headers["set-cookie"].partition(";")[0]
    copied = {"Cookie": cookie}
    assert other.client(None).get("/", headers=copied).status_code == 200
    assert one.client(None).post("/sign-out", headers=copied).status_code == 303
    assert other.client(None).get("/", headers=copied).status_code == 303


def test_either_replica_runs_reads_and_replays_what_the_other_stored(pair):
    one, other = pair
    post_rows(other, "shared")
    file = other.call("POST", "/v1/files?name=factor.txt", content="2")
    code = "import random\nprint(random.random())\ndata[0]['kg'] * int(open('factor.txt').read())"
    record = one.exec(code, conversation_id="shared", files=[file["id"]])
    assert record["result"] == 140
    assert other.call("POST", f"/v1/executions/{record['id']}/replay")["verdict"] == "identical"

    other.call("POST", "/v1/conversations/shared/turns", json={})
    assert one.http.post("/v1/exec", json={"code": "1", "conversation_id": "shared"}).json()["code"] == "no_source"
    assert_nothing_lost(other, record)


def test_a_job_is_followed_live_from_the_other_replica(pair):
    one, other = pair
    id = start_waiting_job(one, then="import sys, tallybox\ntallybox.progress('half')\nprint('é', file=sys.stderr)")
    with other.http.stream("GET", f"/v1/executions/{id}/events") as reply:
        stream = events(reply.iter_lines())
        assert [next(stream), next(stream)] == [("started", {"id": id}), ("stdout", {"text": "waiting\n"})]
        assert read(other, id)["stdout"] == "waiting\n"
        release_jobs(one)
        *rest, last = stream
    assert last == ("finished", read(one, id)) and ending(last[1]) == ("succeeded", None)
    for name, field, expected in [
        ("stdout", "text", "released\n"),
        ("stderr", "text", "é\n"),
        ("progress", "message", "half"),
    ]:
        assert "".join(data[field] for kind, data in rest if kind == name) == expected


def test_running_and_queued_jobs_are_stopped_from_the_other_replica(pair):
    one, other = pair
    running = start_waiting_job(one)
    queued = one.exec("1", headers=ASYNC)["id"]
    stopped = [other.call("POST", f"/v1/executions/{id}/stop") for id in (queued, running)]
    assert [(record["status"], record["stdout"]) for record in stopped] == [("stopped", ""), ("stopped", "waiting\n")]
    assert_nothing_lost(one, *stopped)


@pytest.mark.parametrize("erased", ["conversation", "execution"])
def test_erasing_on_one_replica_ends_the_job_on_the_other(pair, postgres, erased):
    one, other = pair
    post_rows(one, erased)
    id = start_waiting_job(one, conversation_id=erased)
    with one.http.stream("GET", f"/v1/executions/{id}/events") as reply:
        other.call("DELETE", f"/v1/conversations/{erased}" if erased == "conversation" else f"/v1/executions/{id}")
        name, problem = list(events(reply.iter_lines()))[-1]
    assert (name, problem["code"]) == ("error", "not_found")
    assert [replica.http.get(f"/v1/executions/{id}").status_code for replica in pair] == [404, 404]
    assert postgres.sql(f"SELECT count(*) FROM executions WHERE id = '{id}'", one.env["DATABASE_URL"]) == "0"
    assert_nothing_lost(one)


def test_retries_with_one_idempotency_key_run_once_across_replicas(pair):
    one, other = pair
    key, code = {"Idempotency-Key": "once"}, "import os; os.urandom(8).hex()"
    with ThreadPoolExecutor(6) as callers:
        records = list(callers.map(lambda replica: replica.exec(code, headers=key, labels={"try": "once"}), pair * 3))
    assert ending(records[0]) == ("succeeded", None) and records == [records[0]] * 6
    assert one.call("GET", "/v1/executions?label=try=once")["items"] == [records[0]]
    for replica in pair:
        assert replica.http.post("/v1/exec", json={"code": "2"}, headers=key).json()["code"] == "conflict"
    assert_nothing_lost(other, records[0])


def test_a_replica_builds_a_missing_environment_from_its_stored_versions(pair, index):
    one, other = pair
    index.publish("1.0")
    one.call("POST", "/v1/environments", json={"name": "sample", "packages": [PACKAGE]})
    try:
        built = other.until_built("/v1/environments/sample", 300)
        assert built["status"] == "ready", built["log"]
        job = {"code": f"import {PACKAGE}; {PACKAGE}.VERSION", "environment": "sample"}
        first = one.exec(**job)
        # The two proxies lead to one engine, so this is what makes the image missing for the other replica.
        until(lambda: not one.containers())
        docker("rmi", "--no-prune", first["environment"]["image"])
        index.publish("2.0")

        waiting = other.http.post("/v1/exec", json=job)
        assert waiting.status_code == 503 and "being built" in waiting.json()["detail"]
        until(lambda: "being built" not in other.http.post("/v1/exec", json=job).text, "the build", seconds=300)
        assert first["result"] == other.exec(**job)["result"] == "1.0"
        assert other.call("POST", f"/v1/executions/{first['id']}/replay")["verdict"] == "identical"
        assert len(other.engine.seen("POST", "/commit")) == 1
        assert_nothing_lost(other, first)
    finally:
        other.call("DELETE", "/v1/environments/sample?confirm=true")


def test_a_live_replicas_containers_are_never_reaped_and_a_dead_ones_jobs_are_closed(pair):
    one, other = pair
    id = start_waiting_job(one)
    image = read(one, id)["environment"]["image"]

    def create_stray(instance):
        labels = [f"--label=tallybox.deployment={one.deployment}", f"--label=tallybox.instance={instance}"]
        return docker("create", "--pull=never", *labels, image, "python3")[:12]

    # By its second look from now, the other replica's reaper has been through a whole round, and a lease has passed.
    looks = len(other.engine.seen("GET", "/containers/json"))
    until(lambda: len(other.engine.seen("GET", "/containers/json")) >= looks + 2)
    assert read(other, id)["status"] == "running" and len(one.containers(running_only=True)) == 1

    with one.engine.hanging(), other.http.stream("GET", f"/v1/executions/{id}/events") as reply:
        one.call("POST", "/v1/environments", json={"name": "unfinished", "packages": [PACKAGE]})
        one.kill()
        create_stray(one.instance)
        name, closed = list(events(reply.iter_lines()))[-1]
    assert (name, ending(closed), closed["stdout"]) == ("finished", ("failed", "interrupted"), "waiting\n")
    assert_nothing_lost(other, closed)
    build = other.call("GET", "/v1/environments/unfinished")
    assert (build["status"], build["error"]) == ("failed", "The service stopped during the build.")
    one.start()
    assert read(one, id) == closed


def test_a_replica_that_was_given_up_for_dead_cannot_overwrite_the_record_and_rejoins(pair):
    one, other = pair
    id = start_waiting_job(one, then="result = 'too late'")
    with one.http.stream("GET", f"/v1/executions/{id}/events") as reply:
        one.process.send_signal(signal.SIGSTOP)
        try:
            release_jobs(one)
            closed = final(other, id)
        finally:
            one.process.send_signal(signal.SIGCONT)
        assert list(events(reply.iter_lines()))[-1] == ("finished", closed)
    assert ending(closed) == ("failed", "interrupted")
    one.until_ready()
    after = one.exec("import time; time.sleep(1.2); 42")
    assert after["result"] == 42
    assert_nothing_lost(one, closed, after)
