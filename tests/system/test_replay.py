"""Replay, determinism, lineage and translations."""

import contextlib
import sqlite3
import uuid

import pytest
from analyses import FAILING, FRAME, SUCCEEDING, visits
from harness.service import Service
from harness.waiting import until

ANALYSES = SUCCEEDING | FAILING


def conversation(service, rows=None):
    name = uuid.uuid4().hex
    service.call("POST", f"/v1/conversations/{name}/results", json={"tool_call_id": "q1", "data": rows or visits()})
    return name


def replay(service, record):
    return service.call("POST", f"/v1/executions/{record['id']}/replay")


@pytest.fixture(scope="module")
def rehearsed(tmp_path_factory, science, postgres):
    """`science` on PostgreSQL, and a conversation that keeps its sandbox, which spares a rehearsal for each job."""
    settings = {"TALLYBOX_DEFAULT_ENVIRONMENT": None, "TALLYBOX_REUSE": "conversation"}
    with Service(tmp_path_factory.mktemp("rehearsed"), DATABASE_URL=postgres.new_database(), **settings) as service:
        yield service, conversation(service)


@pytest.mark.parametrize("name", ANALYSES)
def test_an_analysis_replays_as_identical_and_hashes_alike_warm_or_cold_on_either_database(science, rehearsed, name):
    on_postgres, kept = rehearsed
    warm = on_postgres.exec(ANALYSES[name], conversation_id=kept, timeout_seconds=30)
    assert warm["status"] == ("failed" if name in FAILING else "succeeded"), warm["text"]
    cold = science.exec(ANALYSES[name], conversation_id=conversation(science), seed=warm["seed"], timeout_seconds=30)
    assert (cold["preloaded"], "pandas" in warm["preloaded"]) == ([], True)
    assert cold["hashes"] == warm["hashes"], (cold["text"], warm["text"])

    again = replay(on_postgres, warm)
    assert (again["verdict"], again["differences"]) == ("identical", [])
    assert again["execution"]["hashes"] == warm["hashes"]


def test_a_replay_starts_cold_or_warm_as_its_original_did(start_service):
    service = start_service(TALLYBOX_POOL_SIZE=1)
    code = "import sys\nresult = 'statistics' in sys.modules"
    warm = until(lambda: (record := service.exec(code))["metrics"]["start"] == "warm" and record)
    cold = service.exec(code, profile="heavy")
    assert (warm["result"], cold["result"]) == (True, False)
    assert [replay(service, record)["verdict"] for record in (warm, warm, cold)] == ["identical"] * 3


def test_each_execution_draws_its_own_seed_and_records_what_it_ran_on(science):
    first, second = (science.exec("import random, secrets\n[random.random(), secrets.token_hex()]") for _ in range(2))
    assert first["seed"] != second["seed"] and first["result"][0] != second["result"][0]
    seeded = science.exec(first["code"], seed=first["seed"])
    assert seeded["result"][0] == first["result"][0] and seeded["result"][1] != first["result"][1]
    found = first["environment"]
    assert found["python"].startswith("3.") and found["arch"] and found["packages"]["pandas"] and found["revision"] == 1


def test_a_replay_uses_the_stored_inputs_however_far_the_conversation_has_moved_on(service):
    name = conversation(service, [{"v": 1}, {"v": 2}])
    file = service.call("POST", "/v1/files?name=scale.txt", content=b"10")
    code = "total = sum(row['v'] for row in data) * int(open('scale.txt').read()) + offset"
    original = service.exec(code, conversation_id=name, files=[file["id"]], variables={"offset": 4}, return_var="total")
    service.call("POST", f"/v1/conversations/{name}/turns", json={})
    service.call("POST", f"/v1/conversations/{name}/results", json={"tool_call_id": "q2", "status": "error"})
    service.call("PUT", f"/v1/conversations/{name}", json={"defaults": {"profile": "heavy"}})
    service.call("DELETE", f"/v1/files/{file['id']}")

    again = replay(service, original)
    record = service.call("GET", f"/v1/executions/{again['execution']['id']}")
    assert (again["verdict"], record["result"], record["replay_of"]) == ("identical", 34, original["id"])
    assert (record["seed"], record["profile"]) == (original["seed"], "standard")


def test_the_time_stamps_of_summary_and_gzip_are_close_and_named_and_a_workbook_has_none(science):
    code = FRAME + (
        "import gzip, time, statsmodels.formula.api as smf\ntime.sleep(1)\n"
        "print(smf.ols('kg ~ age', df).fit().summary())\n"
        "df.to_excel('visits.xlsx')\ngzip.open('visits.gz', 'wb').write(b'kg')"
    )
    again = replay(science, science.exec(code, data=visits(), timeout_seconds=30))
    assert again["verdict"] == "close", again["differences"]
    found = {difference["part"]: difference["kind"] for difference in again["differences"]}
    assert found == dict.fromkeys(("stdout", "files/visits.gz"), "timestamps")
    assert "statsmodels" in " ".join(again["causes"])


def test_rounding_is_close_within_a_stated_tolerance(service):
    code = "import os\nresult = 0.5 + int.from_bytes(os.urandom(4), 'big') * 1e-20"
    again = replay(service, service.exec(code))
    assert (again["verdict"], again["differences"][0]["kind"]) == ("close", "numbers")
    assert again["tolerance"]["relative"] == 1e-9


def test_reading_the_clock_is_different_with_that_cause(service):
    again = replay(service, service.exec("import time\nprint('steady')\nresult = {'at': time.time()}"))
    (difference,) = again["differences"]
    assert (again["verdict"], difference["part"]) == ("different", "result.json")
    assert "the code reads the clock (time.time, line 3)" in difference["causes"]


def test_a_stopped_execution_has_no_answer_to_replay(service):
    running = service.exec("import time\ntime.sleep(20)", headers={"Prefer": "respond-async"})
    service.call("POST", f"/v1/executions/{running['id']}/stop")
    assert service.http.post(f"/v1/executions/{running['id']}/replay").json()["code"] == "conflict"


@pytest.mark.parametrize(("stored", "part"), [("reading", "data.json"), ("gnidaer", "stdout")])
def test_a_blob_that_no_longer_matches_its_hash_is_reported_and_not_used(service, stored, part):
    mark = uuid.uuid4().hex
    original = service.exec("print(data[0]['id'] + data[0]['v'][::-1])", data=[{"v": "reading", "id": mark}])
    with contextlib.closing(sqlite3.connect(service.folder / "data/tallybox.db", timeout=30)) as database, database:
        damage = "UPDATE chunks SET bytes = CAST(upper(bytes) AS BLOB) WHERE instr(bytes, ?) AND instr(bytes, ?)"
        assert database.execute(damage, (mark.encode(), stored.encode())).rowcount == 1

    path = f"/v1/executions/{original['id']}"
    for reply in (service.http.post(f"{path}/replay"), service.http.get(f"{path}/package")):
        assert (reply.status_code, reply.json()["code"]) == (409, "hash_mismatch")
        assert f"`{part}`" in reply.json()["detail"]
    assert service.call("GET", f"{path}/lineage")["replays"] == []
    if part == "data.json":
        edit = service.http.post("/v1/exec", json={"code": "print(data)", "edited_from": original["id"]})
        assert "no longer matches" in edit.text and "READING" not in edit.text


def test_an_edit_inherits_its_inputs_and_the_chain_reads_both_ways(service):
    file = service.call("POST", "/v1/files?name=n.txt", content=uuid.uuid4().hex)
    root = service.exec("len(data)", data=[{"v": 3}], variables={"k": 2}, files=[file["id"]])
    child = service.exec("[data[0]['v'] * k, len(open('n.txt').read())]", edited_from=root["id"])
    grandchild = service.exec("data[0]['v'] * k", edited_from=child["id"], variables={"k": 5})
    again = replay(service, child)["execution"]
    assert (child["result"], child["seed"], child["hashes"]["data"]) == ([6, 32], root["seed"], root["hashes"]["data"])
    assert grandchild["result"] == 15 and grandchild["hashes"]["data"] != root["hashes"]["data"]

    def lineage(record):
        found = service.call("GET", f"/v1/executions/{record['id']}/lineage")
        return found["ancestors"], found["children"], found["replays"]

    assert lineage(root) == ([], [child["id"]], [])
    assert lineage(child) == ([root["id"]], [grandchild["id"]], [again["id"]])
    assert lineage(grandchild) == ([child["id"], root["id"]], [], [])
    for kind, others in (("code", []), ("result", []), ("data", [root["id"]])):
        found = service.call("GET", "/v1/executions", params={"hash": child["hashes"][kind]})["items"]
        assert [item["id"] for item in found] == [again["id"], child["id"], *others]


@pytest.mark.parametrize(("language", "comment"), [("r", "# "), ("stata", "* "), ("spss", "* "), ("sas", "/* ")])
def test_a_translation_is_stored_under_a_heading_and_never_run(service, language, comment):
    original = service.exec("1 + 1")
    path = f"/v1/executions/{original['id']}/translations/{language}"
    service.call("PUT", path, json={"code": "a first try"})
    service.call("PUT", path, json={"code": "mean(体重)"})
    heading, _, code = service.call("GET", path)["code"].partition("\n\n")
    assert code == "mean(体重)" and all(line.startswith(comment) for line in heading.splitlines())
    assert "was not run" in heading and "not results" in heading
    assert service.call("GET", f"/v1/executions/{original['id']}") == original

    refused = service.http.post("/v1/exec", json={"code": code, "language": language})
    assert (refused.status_code, refused.json()["code"]) == (422, "language_not_executable")
