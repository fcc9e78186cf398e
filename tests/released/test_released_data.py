"""What released versions stored still opens, replays, exports and verifies. make_fixtures.py says what it holds."""

import gzip
import json
import re
import sys
import time
from pathlib import Path

import pytest
from harness.jobs import assert_whole, ending, final, sha256
from harness.package_index import PackageIndex
from harness.packages import download, run, run_py, unpack, verdicts, verify
from harness.prerequisites import has_docker, require
from harness.service import BINARY, Service, engine_has, environment
from harness.waiting import until
from make_fixtures import CONVERSATION, KEYED_REQUEST, SETTINGS

FIXTURES = Path(__file__).with_name("0.1.0")
KNOWN = json.loads(gzip.decompress((FIXTURES / "known.json.gz").read_bytes()))
NOT_RERUN = {"stopped", "stopped check"}
# The released runner took a loop's variable for the answer.
CORRECTED = {"loop variable"}


def restore(request, kind, folder):
    """The URL of a database that holds the fixture."""
    name = "postgres.sql" if kind == "postgres" else "sqlite.db"
    content = gzip.decompress((FIXTURES / f"{name}.gz").read_bytes())
    if kind == "sqlite":
        (folder / name).write_bytes(content)
        return f"sqlite:{folder / name}"
    postgres = request.getfixturevalue("postgres")
    url = postgres.new_database()
    if kind == "moved":
        (folder / name).write_bytes(content)
        status, output = run(
            BINARY, "move-to-postgres", url, env=environment(folder, DATABASE_URL=f"sqlite:{folder / name}")
        )
        assert status == 0, output
        assert (folder / name).read_bytes() == content
        return url
    # Older versions of psql do not know the two commands that guard a dump.
    (postgres.folder / name).write_bytes(re.sub(rb"(?m)^\\(un)?restrict .*", b"", content))
    postgres.run("psql", "-Xq", "-v", "ON_ERROR_STOP=1", "-f", name, url)
    return url


def replay(service, id):
    """An image that this engine lacks is built from the recorded versions first."""

    def attempt():
        reply = service.http.post(f"/v1/executions/{id}/replay")
        assert "could not be built" not in reply.text, reply.text
        if reply.status_code == 503:
            time.sleep(1)
        return reply.status_code != 503 and reply.json()

    return until(attempt, f"the replay of {id}", 900)


@pytest.fixture(scope="module")
def released_science(request, tmp_path_factory, science):
    """Gives the engine the release's `science` image. The other services here reach only an index on loopback."""
    folder = tmp_path_factory.mktemp("released")
    with Service(folder, **SETTINGS, DATABASE_URL=restore(request, "sqlite", folder)) as service:
        replay(service, KNOWN["sqlite"]["ids"]["figure"])


@pytest.fixture(scope="module", params=["sqlite", "postgres", "moved"])
def opened(request, tmp_path_factory, released_science):
    """Today's service on a released database, and what the release said of that database."""
    folder = tmp_path_factory.mktemp("released")
    settings = SETTINGS | {"DATABASE_URL": restore(request, request.param, folder), "TALLYBOX_REPLICA_LEASE": "2s"}
    with PackageIndex(folder / "index") as index, Service(folder, **settings, **index.settings) as service:
        index.publish("1.0")
        known = KNOWN["postgres" if request.param == "postgres" else "sqlite"]
        yield service, known
        image = replay(service, known["ids"]["environment"])["execution"]["environment"]["image"]
        service.call("DELETE", "/v1/environments/sample?confirm=true")
        until(lambda: not engine_has(image), "the environment's image to be removed")


def assert_includes(today, released):
    """A reply may have gained fields, and nothing else."""
    if isinstance(released, dict):
        for key, value in released.items():
            assert_includes(today[key], value)
    elif isinstance(released, list):
        for items in zip(today, released, strict=True):
            assert_includes(*items)
    else:
        assert today == released


def test_everything_reads_as_it_did(opened):
    """It comes first, since the other tests add to the lists that it compares."""
    service, known = opened
    for id, record in known["records"].items():
        assert service.http.get(f"/v1/executions/{id}").text == record
        assert_whole(service, json.loads(record))
    for path, reply in known["replies"].items():
        assert_includes(service.call("GET", path), reply)
    for file in known["replies"]["/v1/files"]["items"]:
        assert sha256(service.http.get(f"/v1/files/{file['id']}").content) == file["sha256"]


def test_released_records_are_never_signed_but_can_be_answered(opened):
    service, known = opened
    assert {service.http.get(f"/v1/executions/{id}/receipt").status_code for id in known["records"]} == {404}
    answer = service.call("POST", f"{CONVERSATION}/answers", json={"text": "It is 123,456.789."})
    assert answer["numbers"][0]["status"] == "unsupported"


def test_released_executions_are_found_by_combined_filters(opened):
    service, known = opened
    labelled = [record for record in map(json.loads, known["records"].values()) if record["labels"]]
    assert labelled
    for record in labelled:
        labels = [f"{name}={value}" for name, value in record["labels"].items()]
        search = {"label": labels, "status": record["status"], "since": record["created_at"], "limit": 200}
        assert record["id"] in [found["id"] for found in service.call("GET", "/v1/executions", params=search)["items"]]


def test_a_released_key_still_opens_its_own_tenant_alone(opened):
    service, known = opened
    listed = service.client(known["tenant"]["key"]).get("/v1/executions").json()["items"]
    assert [(record["id"], record["result"]) for record in listed] == [(known["tenant"]["execution"], 42)]


def test_a_retry_from_before_the_upgrade_joins_its_first_execution(opened):
    service, known = opened
    assert service.exec(**KEYED_REQUEST, headers={"Idempotency-Key": "once"})["id"] == known["ids"]["keyed"]


def test_a_job_that_the_release_left_unfinished_is_closed(opened):
    service, known = opened
    record = final(service, known["unfinished"])
    assert ending(record) == ("failed", "interrupted")
    assert_whole(service, record)


def test_the_conversation_goes_on_with_the_same_hashes(opened):
    service, known = opened
    released = json.loads(known["records"][known["ids"]["outputs"]])
    today = service.exec(released["code"], conversation_id="study")
    assert today["hashes"] == released["hashes"]
    assert "runner" not in released
    assert today["runner"]["version"] == service.call("GET", "/healthz")["version"]


def test_the_console_shows_every_record(opened):
    service, known = opened
    assert service.http.post("/sign-in", data={"key": service.key}).status_code == 303
    for id in known["ids"].values():
        page = service.http.get(f"/executions/{id}")
        assert page.status_code == 200 and json.loads(known["records"][id])["hashes"]["result"] in page.text


def test_each_record_exports_and_verifies(opened, tmp_path):
    service, known = opened
    paths = [CONVERSATION, *(f"/v1/executions/{known['ids'][name]}" for name in ("stopped check", "inline"))]
    for number, path in enumerate(paths):
        package = download(service, path, tmp_path / str(number))
        for status, output in (verify(tmp_path, package), run_py(package, "--check")):
            assert status == 0, output


def test_a_record_replays_as_identical_unless_a_corrected_fault_changes_it_and_then_the_runner_is_named(opened):
    service, known = opened
    for name, id in known["ids"].items():
        replayed = replay(service, id)
        if name in NOT_RERUN:
            assert replayed["code"] == "conflict"
        elif name in CORRECTED:
            assert replayed["verdict"] == "different"
            assert any("runner" in cause for cause in replayed["causes"]), replayed["causes"]
        elif name == "timeout" and replayed["differences"]:
            # On a busy machine, its one second can pass before it has printed.
            assert [difference["part"] for difference in replayed["differences"]] == ["stdout"]
        else:
            assert replayed["verdict"] == "identical", (name, replayed["differences"])


def test_science_gets_a_new_revision_and_a_released_record_keeps_its_own(opened):
    service, known = opened
    released = json.loads(known["records"][known["ids"]["figure"]])["environment"]
    until(lambda: service.call("GET", "/v1/environments/science")["revision"] == 2, "the new revision", 900)
    today = service.exec("import duckdb, plotly", environment="science", timeout_seconds=30)
    assert (today["status"], today["environment"]["revision"]) == ("succeeded", 2)

    again = replay(service, known["ids"]["figure"])
    environment = again["execution"]["environment"]
    assert (again["verdict"], environment["revision_id"]) == ("identical", released["revision_id"])
    assert "plotly" not in environment["packages"]


def assert_package_verdicts(output, different):
    """The package holds the conversation's executions. A rerun has no secrets, and a timeout depends on the load."""
    ids = {name: id for name, id in KNOWN["postgres"]["ids"].items() if name not in ("stopped check", "inline")}
    verdict = dict.fromkeys({"secret", *different}, "different") | dict.fromkeys(NOT_RERUN, "not rerun")
    expected = {id: verdict.get(name, "identical") for name, id in ids.items() if name != "environment"}
    if re.search(rf"(?m)^{ids['timeout']}: different\n  stdout .*\n(?!  \S+ \()", output):
        expected[ids["timeout"]] = "different"
    assert verdicts(output) == expected, output


def test_a_released_package_verifies_and_reruns_in_todays_sandbox(tmp_path, science):
    require(has_docker(), "a Docker engine")
    status, output = verify(tmp_path, FIXTURES / "package.zip")
    assert status == 0, output
    status, output = verify(tmp_path, "--run", FIXTURES / "package.zip")
    assert_package_verdicts(output, CORRECTED)
    assert "likely cause: the runner changed" in output


def test_a_released_package_reruns_with_the_runner_that_it_carries(tmp_path):
    package = unpack((FIXTURES / "package.zip").read_bytes(), tmp_path / "package")
    assert_package_verdicts(run(sys.executable, package / "run.py")[1], different=())
