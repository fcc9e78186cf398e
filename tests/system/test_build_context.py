"""Environments whose image the operator makes: `tallybox build-context`, and naming an image on Docker."""

import json
import secrets
import subprocess

import pytest
from harness.service import BINARY, ROOT, docker, environment


def build_context(tmp_path, *arguments, **settings):
    command, env = [BINARY, "build-context", *arguments], environment(tmp_path, **settings)
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)


def test_the_context_of_science_has_every_pin_and_no_password(tmp_path):
    folder = tmp_path / "new" / "context"
    settings = {"PYTHON_SANDBOX_IMAGE": "lab-python:3", "PIP_INDEX_URL": "https://me:correct-horse@localhost/simple"}
    done = build_context(tmp_path, "Science", folder, "--add", "polars>=1", "--add", "Tabulate<0.9", **settings)
    assert done.returncode == 0 and f"docker build -t REGISTRY/tallybox-science:TAG {folder}" in done.stdout, done

    files = {path.name: path.read_text() for path in folder.iterdir()}
    assert files.keys() == {"Dockerfile", "build.py", "request.json"}
    assert files["Dockerfile"].startswith("ARG BASE_IMAGE=lab-python:3\n")
    assert "correct-horse" not in "".join(files.values())
    lines = (ROOT / "src/sandbox/recipes/science.txt").read_text().splitlines()
    pins = [line for line in lines if not line.startswith(("#", "tabulate=="))]
    assert sorted(json.loads(files["request.json"])["requirements"]) == sorted([*pins, "polars>=1", "Tabulate<0.9"])


def test_a_context_never_replaces_a_file_or_takes_an_option_for_a_package(tmp_path):
    (folder := tmp_path / "context").mkdir()
    (folder / "Dockerfile").write_text("mine")
    for arguments, cause in [
        (["base", folder], "is not empty"),
        (["base", tmp_path / "other", "--add=--pre"], "not a requirement specifier"),
    ]:
        done = build_context(tmp_path, *arguments)
        assert done.returncode != 0 and cause in done.stderr, done
    assert (folder / "Dockerfile").read_text() == "mine" and not (tmp_path / "other").exists()


@pytest.fixture
def make_image(service):
    """Makes another image of the base image, and moves one tag to it. Returns the tag and the id."""
    tag, ids = f"tallybox-test-{secrets.token_hex(6)}:1", []
    container = docker("create", "--pull=never", service.exec("1")["environment"]["image"], "python3").strip()

    def make():
        ids.append(docker("commit", f"--change=LABEL number={len(ids)}", container, tag).strip())
        return tag, ids[-1]

    yield make
    docker("rm", container)
    for id in ids:
        docker("rmi", "--force", "--no-prune", id)


def test_a_named_image_stays_the_same_while_its_tag_moves_and_is_never_removed(start_service, make_image):
    service, path = start_service(), "/v1/environments/lab"

    def settled():
        return service.until_built(path, 60)

    def image_of_a_job():
        return service.exec("1", environment="lab")["environment"]["image"]

    service.call("POST", "/v1/environments", json={"name": "lab", "image": "tallybox-test-absent:1"})
    assert "tallybox-test-absent:1 is not on the engine, and TALLYBOX_IMAGE_PULL is `never`" in settled()["error"]

    tag, first = make_image()
    service.call("PATCH", path, json={"image": tag})
    assert (settled()["revision"], image_of_a_job()) == (1, first)
    _, second = make_image()
    assert image_of_a_job() == first
    service.call("PATCH", path, json={"image": tag})
    assert (settled()["revision"], image_of_a_job()) == (2, second)

    service.call("DELETE", path, params={"confirm": "true"})
    service.stop()
    assert docker("image", "inspect", "--format={{.Id}}", first, tag).split() == [first, second]
