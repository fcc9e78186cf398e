"""The service's own process is killed, or told to stop."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from harness.jobs import ASYNC, WAITING, assert_nothing_lost, ending, final, read, release_jobs, start_waiting_job
from harness.waiting import until


def assert_exits_and_leaves_no_container(service):
    assert service.process.wait(60) == 0
    assert service.containers(running_only=True) == []
    until(lambda: not service.containers(), "Docker to finish removing them")


def test_after_kill_9_containers_end_by_themselves_and_unfinished_records_become_interrupted(start_service):
    # With memory to spare, the pool would add a third container for the heavy job's profile.
    pool = {"TALLYBOX_POOL_SIZE": 1, "TALLYBOX_PRELOAD_SLOTS": 0, "TALLYBOX_POOL_MEMORY": 0}
    service = start_service(**pool, TALLYBOX_MAX_RUNNING=1)
    service.call("POST", "/v1/conversations/c/results", json={"tool_call_id": "q", "data": [{"kg": 70}]})
    done = service.exec("open('kept.txt', 'w').write('kept'); print(data)", conversation_id="c")
    until(lambda: service.metric('tallybox_pool_sandboxes{state="waiting"}') == 1)
    key = {"Idempotency-Key": "k"}
    running = start_waiting_job(service, then="while True: pass", conversation_id="c", headers=key)
    queued = service.exec("1", headers=ASYNC)["id"]
    release_jobs(service)
    until(lambda: "released" in read(service, running)["stdout"] and len(service.containers()) == 2)

    service.kill()
    until(lambda: not service.containers(), "the containers to end by themselves")
    service.env["TALLYBOX_POOL_SIZE"] = "0"
    service.start()
    closed = [final(service, id) for id in (running, queued)]
    assert [ending(record) for record in closed] == [("failed", "interrupted")] * 2
    assert service.exec(closed[0]["code"], headers=key, conversation_id="c", profile="heavy") == closed[0]
    assert service.http.get(f"/v1/files/{done['files'][0]['id']}").text == "kept"
    assert service.exec("data[0]['kg']", conversation_id="c")["result"] == 70
    assert_nothing_lost(service, done, *closed)


def test_after_sigterm_accepted_jobs_finish_and_new_ones_are_refused(start_service):
    service = start_service(TALLYBOX_MAX_RUNNING=1)
    with ThreadPoolExecutor() as callers:
        caller = callers.submit(service.exec, WAITING + "result = 42", profile="heavy")
        (running,) = until(lambda: service.call("GET", "/v1/executions")["items"])
        until(lambda: read(service, running["id"])["stdout"])
        queued = service.exec("6 * 7", headers=ASYNC)
        assert queued["status"] == "queued"

        service.process.terminate()
        service.until_unready("shutting down")
        refused = service.http.post("/v1/exec", json={"code": "1"})
        assert (refused.status_code, refused.json()["code"]) == (503, "executor_unavailable")
        release_jobs(service)
        record = caller.result()
    assert record["result"] == 42
    assert_exits_and_leaves_no_container(service)

    service.start()
    assert read(service, queued["id"])["result"] == 42
    assert len(service.call("GET", "/v1/executions")["items"]) == 2
    assert_nothing_lost(service, record)


@pytest.mark.parametrize(("timeout", "signals"), [("1h", 2), ("0.2s", 1)])
def test_a_second_signal_or_the_shutdown_timeout_interrupts_jobs_and_keeps_their_output(
    start_service, timeout, signals
):
    service = start_service(TALLYBOX_SHUTDOWN_TIMEOUT=timeout)
    id = start_waiting_job(service)
    for _ in range(signals):
        service.process.terminate()
        until(lambda: "shutting down" in service.log())
    assert_exits_and_leaves_no_container(service)

    service.start()
    record = read(service, id)
    assert (ending(record), record["stdout"]) == (("failed", "interrupted"), "waiting\n")
    assert_nothing_lost(service)
