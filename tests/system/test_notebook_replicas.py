"""One notebook, called through two replicas that share only PostgreSQL."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from harness.jobs import ASYNC, ending, events, final
from harness.ports import reserved_port
from harness.waiting import until
from notebook_calls import Chat, Notebook, state

FOREVER = "import os\nos.write(1, b'on\\n')\nwhile True: pass"


@pytest.fixture
def pair(postgres, start_service):
    """Only the first says where it can be reached."""
    shared = {"DATABASE_URL": postgres.new_database(), "TALLYBOX_REPLICA_LEASE": "3s"}
    address = f"127.0.0.1:{reserved_port()}"
    advertised = {"TALLYBOX_LISTEN": address, "TALLYBOX_ADVERTISE_URL": f"http://{address}"}
    return start_service(**shared, **advertised), start_service(**shared)


def test_either_replica_takes_any_call_and_the_cells_run_in_order_in_one_interpreter(pair):
    for one, other in (pair, pair[::-1]):
        notebook = Notebook(one)
        notebook.run("import os\nseen, mark = [], os.urandom(8).hex()")
        notebook.call("PUT", "/files/a.txt", content="a", on=other)
        record = notebook.run("mark, open('a.txt').read()", on=other)
        assert (record["result"], state(record)) == ([notebook.value("mark"), "a"], ("kept", []))
        assert notebook.call("GET", on=other)["is_live"]

        with ThreadPoolExecutor(6) as callers:
            calls = [callers.submit(notebook.run, f"seen.append({n})\nlist(seen)", on=pair[n % 2]) for n in range(12)]
        cells = sorted((call.result() for call in calls), key=lambda record: record["notebook"]["cell"])
        assert [record["result"] for record in cells] == [cells[-1]["result"][:count] for count in range(1, 13)]

        with other.http.stream(
            "POST", "/v1/exec", json={"code": FOREVER, **notebook.fields}, headers={"Accept": "text/event-stream"}
        ) as reply:
            seen = events(reply.iter_lines())
            id = next(seen)[1]["id"]
            assert next(seen) == ("stdout", {"text": "on\n"})
        assert final(other, id)["status"] == "stopped"
        id = notebook.begin(FOREVER, on=other)
        notebook.call("POST", "/interrupt", on=other)
        assert (final(one, id)["status"], notebook.value("len(seen)", on=other)) == ("stopped", 12)

        notebook.run(command="(until [ -e go ]; do sleep 0.02; done; touch late; sleep 60) &")
        notebook.call("PUT", "/files/go", on=other)
        until(
            lambda notebook=notebook, other=other: "late" in str(notebook.call("GET", "/files", on=other)), "the file"
        )

        notebook.call("POST", "/restart", on=other)
        assert state(notebook.run("1")) == ("new", [])
    wakes = 'tallybox_http_requests_total{method="POST",route="/v1/replicas/wake",status="204"}'
    assert (pair[0].metric(wakes) > 0, pair[1].metric(wakes)) == (True, 0)


def test_the_other_replica_rebuilds_the_notebooks_of_one_that_is_lost(pair):
    one, other = pair
    idle, busy = Notebook(one), Notebook(one)
    for notebook in (idle, busy):
        notebook.run("x = 1\nopen('a.txt', 'w').write('a')")
    cut_off = busy.begin(f"x = 2\n{FOREVER}")
    one.kill()
    cells = [notebook.run("x, open('a.txt').read()", on=other, headers=ASYNC)["id"] for notebook in (idle, busy)]
    for record in (final(other, id) for id in cells):
        assert (record["result"], state(record)) == ([1, "a"], ("rebuilt", []))
    assert ending(final(other, cut_off)) == ("failed", "interrupted")


def test_erasing_a_conversation_on_one_replica_ends_its_sandbox_on_the_other(pair):
    one, other = pair
    chat = Chat(one)
    chat.run("x = 1")
    other.call("DELETE", chat.path)
    until(lambda: not one.containers(), "the sandbox to go")
