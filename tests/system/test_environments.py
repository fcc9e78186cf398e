"""Managed environments, built by real pip from an index on loopback."""

import subprocess

import pytest
from harness.ports import reserved_port
from harness.prerequisites import has_docker, require, require_program
from harness.service import BINARY, Service, docker, engine_has, environment
from harness.waiting import until
from loopback_sites import Index, make_certificate, serving

PASSWORD = "correct-horse"
VERSION = "import scales\nscales.VERSION"
PATH = "/v1/environments/lab-tools"


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    """An index behind a private authority, and the settings that lead a build to it."""
    certificate = make_certificate(tmp_path_factory.mktemp("index"))
    with serving(Index, certificate) as server:
        server.stalled = False
        server.settings = {
            "PIP_INDEX_URL": f"https://me:{PASSWORD}@localhost:{server.server_port}/simple",
            "PIP_EXTRA_INDEX_URL": None,
            "NO_PROXY": "localhost",
            "no_proxy": "localhost",
            "TALLYBOX_BUILD_CA": certificate,
            "TALLYBOX_BUILD_NETWORK": "host",
        }
        yield server


@pytest.fixture(scope="module", params=["docker", "bubblewrap"])
def builder(request, tmp_path_factory, index):
    require(has_docker(), "a Docker engine") if request.param == "docker" else require_program("bwrap")
    with Service(tmp_path_factory.mktemp("builder"), TALLYBOX_BACKEND=request.param, **index.settings) as service:
        yield service


def built(service, path=PATH):
    return service.until_built(path, 300)


def has_image(service, record):
    image = record["environment"]["image"]
    if service.backend == "docker":
        return engine_has(image)
    return any((service.folder / "data").glob(f"*/{image}"))


def test_an_environment_is_created_used_updated_failed_and_deleted(builder, index, tmp_path):
    hints = [{"type": "AttributeError", "contains": "scales", "hint": "Read scales.VERSION."}]
    created = builder.call(
        "POST", "/v1/environments", json={"name": " Lab__Tools", "packages": ["scales<2"], "hints": hints}
    )
    assert (created["name"], created["status"]) == ("lab-tools", "building")
    ready = built(builder)
    assert (ready["status"], ready["revision"], ready["installed"]["scales"]) == ("ready", 1, "1.0"), ready["log"]
    assert "Successfully installed scales-1.0" in ready["log"] and PASSWORD not in ready["log"] + builder.log()
    listed = builder.call("GET", "/v1/environments")["items"]
    assert [(item["name"], item["default"]) for item in listed] == [("base", True), ("lab-tools", False)]

    first = builder.exec(VERSION, environment="Lab Tools")
    assert (first["result"], first["environment"]["revision"]) == ("1.0", 1)
    assert builder.exec(VERSION)["error"]["kind"] == "missing_module"
    if builder.backend == "docker":
        assert PASSWORD not in docker("inspect", first["environment"]["image"])
    for code, hinted in (("import scales\nscales.weigh()", True), ("''.weigh()", False)):
        assert ("Read scales.VERSION." in builder.exec(code, environment="lab-tools")["text"]) == hinted
    assert "PATCH /v1/environments/lab-tools" in builder.exec("import rulers", environment="lab-tools")["error"]["hint"]

    builder.call("PATCH", PATH, json={"add_packages": ["absent-package"]})
    failed = built(builder)
    assert (failed["status"], failed["revision"], failed["packages"]) == ("failed", 1, ["scales<2"])
    assert "absent-package" in failed["error"]
    assert builder.exec(VERSION, environment="lab-tools")["result"] == "1.0"

    builder.call("PATCH", PATH, json={"add_packages": ["rulers"], "remove_packages": ["Scales"], "description": "lab"})
    updated = built(builder)
    assert (updated["status"], updated["packages"], updated["description"]) == ("ready", ["rulers"], "lab")
    versions = [revision["packages"] for revision in updated["revisions"]]
    assert [(found.get("scales"), found.get("rulers")) for found in versions] == [("1.0", None), (None, "0.3")]
    second = builder.exec("import rulers\n" + VERSION, environment="lab-tools")
    assert (second["error"]["line"], second["environment"]["revision"]) == (2, 2)
    assert builder.exec(VERSION, edited_from=first["id"])["result"] == "1.0"

    refused = builder.http.delete(PATH)
    assert refused.is_client_error and "confirm=true" in refused.json()["detail"]
    assert has_image(builder, first) and has_image(builder, second)
    assert builder.http.delete(PATH, params={"confirm": "true"}).status_code == 204
    assert builder.http.post("/v1/exec", json={"code": "1", "environment": "lab-tools"}).status_code == 404
    until(lambda: not has_image(builder, first) and not has_image(builder, second), "the images to be removed")

    # The record's exact versions are installed again, and not the newest that the index offers.
    replay = f"/v1/executions/{first['id']}/replay"
    again = until(lambda: (reply := builder.http.post(replay)).status_code != 503 and reply.json(), "a rebuild", 300)
    assert (again["verdict"], again["execution"]["environment"]["packages"]["scales"]) == ("identical", "1.0")
    if builder.backend == "docker":
        until(lambda: not builder.containers())
        docker("rmi", "--no-prune", again["execution"]["environment"]["image"])

        # So they are for a package, on a backend that never had the image.
        package = tmp_path / "first.zip"
        package.write_bytes(builder.http.get(f"/v1/executions/{first['id']}/package").content)
        elsewhere = environment(tmp_path, TALLYBOX_BACKEND="process", **index.settings)
        rerun = subprocess.run([BINARY, "verify", "--run", package], env=elsewhere, capture_output=True, timeout=300)
        assert rerun.stdout.decode().endswith(f"{first['id']}: identical\n"), rerun


def test_an_environment_has_and_follows_what_it_extends_and_each_revision_stands_alone(start_service, index):
    service = start_service(TALLYBOX_BACKEND="process", **index.settings)
    parent, child, grandchild = (f"/v1/environments/{name}" for name in ("lab", "ward", "bed"))

    def create(name, **fields):
        service.call("POST", "/v1/environments", json={"name": name, **fields})
        return built(service, f"/v1/environments/{name}")

    def at_revision(path, number):
        return until(lambda: (found := built(service, path))["revision"] == number and found, "a revision", 300)

    def versions(found):
        return found["installed"].get("scales"), found["installed"].get("rulers")

    create("lab", packages=["scales<2"], hints=[{"type": "KeyError", "hint": "Ask the lab."}])
    ward = create("ward", extends="Lab", packages=["rulers"], hints=[{"type": "KeyError", "hint": "Ask the ward."}])
    assert (ward["extends"], ward["packages"], ward["inherited"]) == ("lab", ["rulers"], ["scales<2"])
    assert versions(ward) == versions(create("bed", extends="ward")) == ("1.0", "0.3")
    first = service.exec(VERSION, environment="bed")
    service.call("PATCH", parent, json={"hints": [{"type": "KeyError", "hint": "Call the lab."}]})
    assert "Ask the ward. Call the lab." in service.exec("{}[1]", environment="bed")["error"]["hint"]

    refusals = {
        "`lab` extends `bed` extends `ward` extends `lab`": service.http.patch(parent, json={"extends": "bed"}),
        "`lab` extends `lab`": service.http.patch(parent, json={"extends": "lab"}),
        "no environment `absent`": service.http.patch(child, json={"extends": "absent"}),
        "no environment `gone`": service.http.post("/v1/environments", json={"name": "new", "extends": "gone"}),
        "`scales` comes from `lab`": service.http.patch(child, json={"remove_packages": ["scales"]}),
    }
    for cause, reply in refusals.items():
        assert (reply.status_code, cause in reply.json()["detail"]) == (422, True), reply.text
    kept = service.http.delete(parent, params={"confirm": "true"})
    assert (kept.status_code, "extended by `ward`" in kept.json()["detail"]) == (409, True)
    assert (service.call("GET", parent)["extends"], service.call("GET", child)) == (None, ward)

    # A build that fails is not passed on, and one that succeeds is, to every generation.
    service.call("PATCH", parent, json={"add_packages": ["absent-package"]})
    assert (built(service, parent)["status"], service.call("GET", child)) == ("failed", ward)
    service.call("PATCH", parent, json={"add_packages": ["scales>=2"]})
    assert versions(at_revision(grandchild, 2)) == versions(at_revision(child, 2)) == ("2.0", "0.3")

    service.call("PATCH", grandchild, json={"add_packages": ["scales==1.0"]})
    assert versions(at_revision(grandchild, 3)) == ("1.0", "0.3")
    service.call("PATCH", grandchild, json={"extends": None})
    assert versions(at_revision(grandchild, 4)) == ("1.0", None)
    assert "Ask the ward." not in service.exec("{}[1]", environment="bed")["error"]["hint"]

    for path in (child, parent, grandchild):
        service.call("DELETE", path, params={"confirm": "true"})
    until(lambda: not has_image(service, first), "the image to be removed")
    replay = f"/v1/executions/{first['id']}/replay"
    again = until(lambda: (reply := service.http.post(replay)).status_code != 503 and reply.json(), "a rebuild", 300)
    assert (again["verdict"], again["execution"]["environment"]["packages"]["rulers"]) == ("identical", "0.3")


def test_deleting_an_environment_ends_its_build_and_leaves_nothing(builder, index):
    def folders():
        return {path for path in (builder.folder / "data").glob("*/*+*") if path.is_dir()}

    before, path = folders(), "/v1/environments/slow"
    builder.call("POST", "/v1/environments", json={"name": "slow", "packages": ["stalled"]})
    until(lambda: index.stalled and "Looking in indexes" in builder.http.get(f"{path}/log").text, "pip's request")
    waiting = builder.http.post("/v1/exec", json={"code": "1", "environment": "slow"})
    assert (waiting.status_code, "Retry-After" in waiting.headers) == (503, True)
    assert builder.http.patch(path, json={"add_packages": ["scales"]}).status_code == 409
    builder.call("DELETE", path, params={"confirm": "true"})
    until(lambda: not index.stalled and folders() == before, "pip to end and its folder to go")
    until(lambda: builder.backend != "docker" or not builder.containers(), "the build's container to go")


@pytest.mark.parametrize("package", ["--pre", "-e .", "./scales", "scales @ file:///scales", "scales\n--pre", ""])
def test_a_package_is_never_an_option_a_path_or_a_url(service, package):
    refused = service.http.post("/v1/environments", json={"name": "odd", "packages": [package]})
    assert (refused.status_code, "not a requirement specifier" in refused.json()["detail"]) == (422, True)
    assert service.http.get("/v1/environments/odd").status_code == 404


def test_only_the_administrator_changes_environments(service):
    tenant = service.client(service.call("POST", "/v1/keys", json={"tenant": "ward"})["key"])
    replies = [
        tenant.post("/v1/environments", json={"name": "mine", "packages": []}),
        tenant.patch("/v1/environments/base", json={"description": "mine"}),
        tenant.delete("/v1/environments/base?confirm=true"),
        tenant.get("/v1/environments/base/log"),
    ]
    assert [reply.status_code for reply in replies] == [403] * 4
    assert service.http.delete("/v1/environments/base?confirm=true").status_code == 409


def test_base_is_served_with_the_reason_when_science_cannot_be_built(start_service, index):
    # Without Docker, because an engine may already have the image.
    service = start_service(TALLYBOX_BACKEND="process", TALLYBOX_DEFAULT_ENVIRONMENT=None, **index.settings)
    ready = service.call("GET", "/readyz")
    assert ready["environment"] == "base" and "No matching distribution" in ready["note"]
    assert "`science` could not be built" in service.log()
    assert service.call("GET", "/v1/environments/science")["status"] == "failed"
    assert service.exec("6 * 7")["environment"]["name"] == "base"
    asked = service.http.post("/v1/exec", json={"code": "1", "environment": "science"})
    assert asked.status_code == 409 and "No matching distribution" in asked.json()["detail"]


def test_a_proxy_that_compose_passes_on_overrides_the_containers_own_in_either_case(start_service):
    own_address, passed_address = (f"127.0.0.1:{reserved_port()}" for _ in range(2))
    settings = dict.fromkeys(["PIP_EXTRA_INDEX_URL", "PIP_PROXY", "NO_PROXY", "no_proxy"])
    settings |= {"PIP_INDEX_URL": f"http://{own_address}/", "http_proxy": f"http://{own_address}"}
    service = start_service(TALLYBOX_BACKEND="process", BUILD_HTTP_PROXY=f"http://{passed_address}", **settings)
    service.call("POST", "/v1/environments", json={"name": "lab-tools", "packages": ["scales"]})
    assert f"cannot connect to {passed_address}" in built(service)["error"]
