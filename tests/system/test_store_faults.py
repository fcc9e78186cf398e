"""The database goes away, or the disk under it fills up."""

import contextlib
import os
import resource
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness.jobs import assert_nothing_lost, ending, final, read, release_jobs, start_waiting_job
from harness.postgres import Postgres, find_binaries
from harness.prerequisites import require
from harness.small_disk import SmallDisk
from harness.waiting import until

MIB = 1 << 20


def post_rows(service, call, rows):
    return service.http.post("/v1/conversations/c/results", json={"tool_call_id": call, "data": rows})


def assert_store_unavailable(reply):
    assert (reply.status_code, reply.json()["code"]) == (503, "store_unavailable"), reply.text
    assert reply.headers["Retry-After"]


def test_jobs_outlive_a_postgres_crash_that_is_longer_than_the_lease(start_service):
    require(find_binaries(), "PostgreSQL's server binaries")
    with Postgres() as postgres:
        settings = {"DATABASE_URL": postgres.url, "TALLYBOX_REPLICA_LEASE": "4s"}
        one, other = start_service(**settings), start_service(**settings)
        assert post_rows(one, "q", [{"kg": 70}]).status_code == 201
        before = one.exec("data[0]['kg']", conversation_id="c")
        ends_during = start_waiting_job(one, then="result = 'during'")
        ends_after = start_waiting_job(other, then="result = 'after'")

        postgres.stop()
        release_jobs(one)
        # These refusals come after 5 s of trying to connect, by when the lease has run out.
        with ThreadPoolExecutor() as callers:
            job = callers.submit(other.http.post, "/v1/exec", json={"code": "1"})
            assert_store_unavailable(one.http.get("/readyz"))
            assert_store_unavailable(job.result())
        assert one.call("GET", "/healthz")["status"] == "ok"
        until(lambda: not one.containers(running_only=True), "the job to end")
        postgres.start()

        assert final(other, ends_during)["result"] == "during"
        beats = "SELECT min(beat) FROM instances"
        a_lease_later = int(postgres.sql(beats)) + 7
        until(lambda: int(postgres.sql(beats)) >= a_lease_later)
        release_jobs(other)
        assert final(one, ends_after)["result"] == "after"
        assert other.exec("data[0]['kg']", conversation_id="c")["result"] == 70
        assert "fallen silent" not in one.log() + other.log()
        assert_nothing_lost(one, before)
        one.stop()
        other.stop()


def test_a_post_or_a_turn_that_got_a_503_keeps_older_rows_from_passing_as_the_latest(start_service):
    require(find_binaries(), "PostgreSQL's server binaries")
    with Postgres() as postgres:
        one, other = (start_service(DATABASE_URL=postgres.url, TALLYBOX_BACKEND="process") for _ in range(2))
        tenant = one.call("POST", "/v1/keys", json={"tenant": "clinic"})["key"]
        lost = {
            "post": ("results", {"tool_call_id": "new", "data": [2]}, "source_failed"),
            "same id": ("results?tool_call_id=old", {"data": [2]}, "source_failed"),
            "turn": ("turns", {"id": "next"}, "no_source"),
        }
        # A tenant's key cannot even be looked up, so its body is never read.
        cases = [(one.key, name) for name in lost] + [(tenant, "post"), (tenant, "turn")]

        def send(key, name, route, body):
            return one.client(key).post(f"/v1/conversations/{name}/{route}", json=body)

        def run(service, key, name):
            return service.client(key).post("/v1/exec", json={"code": "data", "conversation_id": name}).json()

        for key, name in [*cases, (one.key, "forged")]:
            assert send(key, name, "results", {"tool_call_id": "old", "data": [1]}).status_code == 201
        postgres.stop()
        with ThreadPoolExecutor(8) as callers:
            forged = callers.submit(send, "tbk_unknown", "forged", "turns", {})
            for reply in [*callers.map(lambda case: send(*case, *lost[case[1]][:2]), cases), forged.result()]:
                assert_store_unavailable(reply)
        postgres.start()

        assert run(one, *cases[0])["code"] == "source_failed"
        for key, name in cases:
            until(lambda key=key, name=name: run(other, key, name).get("code") == lost[name][2], "the other replica")
        assert run(one, one.key, "forged")["result"] == [1]
        assert send(one.key, "post", *lost["post"][:2]).status_code == 201
        assert run(other, one.key, "post")["result"] == [2]
        one.stop()
        other.stop()


def test_a_post_that_a_full_disk_had_no_room_even_to_reject_counts_as_failed(small_disk):
    service, leaving = small_disk
    post_rows(service, "older", [{"kg": 70}])
    with leaving(0):
        assert_store_unavailable(post_rows(service, "newer", [{"kg": 73}]))
    stale = service.http.post("/v1/exec", json={"code": "data", "conversation_id": "c"})
    assert stale.json()["code"] == "source_failed"


@pytest.fixture
def small_disk(start_service, tmp_path):
    """A service whose data folder is a small disk, and a way to take all but some bytes of that."""
    with SmallDisk(tmp_path / "disk", 24) as disk:
        yield start_service(launcher=disk.launcher, TALLYBOX_DATA_DIR=disk.folder), disk.leaving


def test_a_full_disk_refuses_writes_loses_nothing_and_needs_no_restart(small_disk):
    service, leaving = small_disk
    post_rows(service, "older", [{"kg": 70}])
    before = service.exec("data[0]['kg']", conversation_id="c")
    id = start_waiting_job(service, then="print('x' * 300_000)")

    with leaving(0):
        assert_store_unavailable(service.http.post("/v1/exec", json={"code": "1"}))
        assert_store_unavailable(service.http.post("/v1/conversations/d/turns", json={}))
        assert not service.http.post("/v1/files?name=large", content=bytes(2 * MIB)).is_success
        release_jobs(service)
        assert '"code":"store_unavailable"' in service.http.get(f"/v1/executions/{id}/events").text
        assert read(service, before["id"]) == before
    closed = final(service, id)
    assert ending(closed) == ("failed", "interrupted")
    assert service.call("GET", "/v1/files")["items"] == []

    with leaving(MIB):
        assert_store_unavailable(post_rows(service, "newer", [os.urandom(2 * MIB).hex()]))
    stale = service.http.post("/v1/exec", json={"code": "data", "conversation_id": "c"})
    assert stale.json()["code"] == "source_failed"

    assert post_rows(service, "newer", [{"kg": 73}]).status_code == 201
    after = service.exec("data[0]['kg']", conversation_id="c")
    assert after["result"] == 73
    assert_nothing_lost(service, before, closed, after)


def test_a_file_size_limit_is_survived_like_a_full_disk(start_service):
    service = start_service()
    before = service.exec("6 * 7")
    resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, (2 * MIB, resource.RLIM_INFINITY))
    assert_store_unavailable(service.http.post("/v1/files?name=large", content=bytes(4 * MIB)))
    assert_store_unavailable(post_rows(service, "q", [os.urandom(2 * MIB).hex()]))
    unkept = service.exec("open('large', 'wb').write(bytes(4 << 20))")
    assert ending(unkept) == ("failed", "interrupted") and unkept["files"] == []

    service.kill()
    service.start()
    assert_nothing_lost(service, before, unkept)


def test_a_job_with_an_idempotency_key_runs_while_its_first_record_waits_for_the_database(start_service):
    # SQLite waits 10 s for its lock, which a container's start on a busy engine could use up.
    service = start_service(TALLYBOX_POOL_SIZE=1, TALLYBOX_PRELOAD_SLOTS=0)
    until(lambda: service.metric('tallybox_pool_sandboxes{state="waiting"}'), "the pool")
    (file,) = (service.folder / "data").glob("*.db")
    with contextlib.closing(sqlite3.connect(file, isolation_level=None)) as other, ThreadPoolExecutor() as threads:
        other.execute("BEGIN IMMEDIATE")
        reply = threads.submit(service.exec, "6 * 7", headers={"Idempotency-Key": "once"})
        until(lambda: service.metric('tallybox_sandbox_starts_total{start="warm"}') == 1, "the job to have run", 9)
        assert not reply.done()
        other.execute("ROLLBACK")
        assert reply.result()["result"] == 42
    assert service.exec("6 * 7", headers={"Idempotency-Key": "once"}) == reply.result()
