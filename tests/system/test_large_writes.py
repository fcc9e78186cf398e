"""On PostgreSQL, a write that takes long holds up no other write and no heartbeat."""

import contextlib
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness.waiting import until

PAUSE_AT_THIRD_MEBIBYTE = """
CREATE FUNCTION pause() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NEW; END';
CREATE TRIGGER pause BEFORE INSERT ON chunks FOR EACH ROW WHEN (NEW.seq = 8) EXECUTE FUNCTION pause();
"""


@pytest.fixture
def url(postgres):
    return postgres.new_database()


@pytest.fixture
def start_replica(start_service, url):
    return lambda: start_service(DATABASE_URL=url, TALLYBOX_BACKEND="process", TALLYBOX_REPLICA_LEASE="2s")


@contextlib.contextmanager
def holding(postgres, url, lock):
    """Keeps a transaction open that has run the statement `lock`."""
    command = [postgres.binaries / "psql", "-XAtq", url]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as session:
        print(f"BEGIN; SELECT count(*) FROM ({lock}) AS locked;", file=session.stdin, flush=True)
        assert session.stdout.readline() == "1\n"
        yield


def until_waiting(postgres, url, sessions):
    count = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
    until(lambda: int(postgres.sql(count, url)) >= sessions, f"{sessions} sessions to wait for a lock")


def post(client, number):
    return client.post("/v1/conversations/c/results", json={"tool_call_id": f"q{number}", "data": [number]})


def test_posts_and_other_tenants_pass_an_upload_that_is_half_written(start_replica, postgres, url):
    service, content = start_replica(), os.urandom(4 << 20)
    other = service.client(service.call("POST", "/v1/keys", json={"tenant": "other"})["key"])
    postgres.sql(PAUSE_AT_THIRD_MEBIBYTE, url)
    with ThreadPoolExecutor(21) as callers:
        with holding(postgres, url, "SELECT pg_advisory_xact_lock(1)"):
            upload = callers.submit(service.http.post, "/v1/files?name=a&conversation_id=c", content=content)
            until_waiting(postgres, url, 1)
            replies = [*callers.map(lambda number: post(service.http, number), range(20)), post(other, 0)]
            assert {reply.status_code for reply in replies} == {201}
            assert service.call("GET", "/v1/files")["items"] == [] and not upload.done()
        assert service.http.get(f"/v1/files/{upload.result().json()['id']}").content == content


@pytest.mark.parametrize("meanwhile", ["post", "turn", "erasure"])
def test_large_rows_keep_their_turn_and_their_place_while_they_are_written(start_replica, postgres, url, meanwhile):
    service, large = start_replica(), {"data": [os.urandom(2 << 20).hex()], "tool_call_id": "large"}
    post(service.http, 0)
    postgres.sql(PAUSE_AT_THIRD_MEBIBYTE, url)
    with ThreadPoolExecutor() as callers, holding(postgres, url, "SELECT pg_advisory_xact_lock(1)"):
        rows = callers.submit(service.http.post, "/v1/conversations/c/results", json=large)
        file = callers.submit(service.http.post, "/v1/files?name=a&conversation_id=c", content=os.urandom(4 << 20))
        until_waiting(postgres, url, 2)
        if meanwhile == "erasure":
            service.call("DELETE", "/v1/conversations/c")
        else:
            if meanwhile == "turn":
                service.call("POST", "/v1/conversations/c/turns", json={})
            post(service.http, 1)
    assert rows.result().status_code == (201 if meanwhile == "post" else 409)
    if meanwhile == "erasure":
        assert (file.result().status_code, service.http.get("/v1/conversations/c").status_code) == (404, 404)
        until(lambda: postgres.sql("SELECT count(*) FROM chunks", url) == "0", "the chunks to go")
    else:
        assert service.exec("data", conversation_id="c")["result"] == [1]


def test_what_a_killed_replica_had_half_written_is_removed(start_replica, postgres, url):
    killed, survivor = start_replica(), start_replica()
    postgres.sql(PAUSE_AT_THIRD_MEBIBYTE, url)
    with ThreadPoolExecutor() as callers, holding(postgres, url, "SELECT pg_advisory_xact_lock(1)"):
        callers.submit(killed.http.post, "/v1/files?name=a", content=os.urandom(4 << 20))
        until_waiting(postgres, url, 1)
        assert postgres.sql("SELECT count(*) FROM chunks", url) == "8"
        killed.kill()
    until(lambda: postgres.sql("SELECT count(*) FROM chunks", url) == "0", "its chunks to go")
    assert survivor.metric('tallybox_storage_bytes{of="all_tenants"}') == 0


def test_the_heartbeat_goes_on_while_requests_hold_every_connection(start_replica, postgres, url):
    service = start_replica()
    post(service.http, 0)

    def beat():
        return int(postgres.sql("SELECT beat FROM instances", url))

    with ThreadPoolExecutor(20) as callers, holding(postgres, url, "SELECT id FROM owners FOR UPDATE"):
        for number in range(20):
            callers.submit(post, service.http, number + 1)
        until_waiting(postgres, url, 15)
        a_lease_later = beat() + 7
        until(lambda: beat() >= a_lease_later, "the heartbeat", 30)
