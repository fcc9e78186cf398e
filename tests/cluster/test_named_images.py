"""An environment's way to a cluster: the build context, `docker build`, a registry that wants a password, a pod."""

import base64
import ctypes
import json
import secrets
import subprocess

import pytest
from harness.cluster import run
from harness.package_index import PACKAGE, PackageIndex
from harness.service import BINARY, docker
from harness.waiting import until

# On the node's own loopback, from which a runtime pulls without TLS.
REGISTRY, LOGIN = "localhost:5000", "tests:" + secrets.token_hex(8)


@pytest.fixture(scope="module")
def push(cluster):
    crypt = ctypes.CDLL("libcrypt.so.1").crypt
    crypt.restype = ctypes.c_char_p
    user, password = LOGIN.split(":")
    hashed = crypt(password.encode(), b"$2b$04$" + secrets.token_hex(11).encode()).decode()
    (cluster.folder / "passwords").write_text(f"{user}:{hashed}\n")
    config = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": "/run/registry"}},
        "http": {"addr": "127.0.0.1:5000"},
        "auth": {"htpasswd": {"realm": "tests", "path": "passwords"}},
    }
    (cluster.folder / "registry.yaml").write_text(json.dumps(config))
    cluster.start("docker-registry", "serve", "registry.yaml")

    def push(local, name):
        """The node is left without it, so it has to pull."""
        cluster.load(local)
        images = [*cluster.inside, "ctr", "--namespace=k8s.io", "images"]
        loaded = next(line for line in run(*images, "list", "--quiet").stdout.split() if line.endswith(local))
        run(*images, "push", "--plain-http", f"--user={LOGIN}", name, loaded)
        run(*images, "remove", loaded, docker("image", "inspect", "--format={{.Id}}", local).strip())

    return push


@pytest.fixture
def build(tmp_path):
    """Builds an environment of a service as the operator would."""
    tags = []

    def build(service, name):
        index.publish("1.0")
        context = subprocess.run([BINARY, "build-context", name, "-"], env=service.env, capture_output=True, check=True)
        tags.append(f"tallybox-test-{secrets.token_hex(6)}:1")
        options = ["--network=host", f"--build-arg=PIP_INDEX_URL={index.settings['PIP_INDEX_URL']}", "--no-cache"]
        run("docker", "build", *options, f"--tag={tags[-1]}", "-", input=context.stdout, text=False)
        return tags[-1]

    with PackageIndex(tmp_path / "index") as index:
        yield build
    if tags:
        docker("rmi", *tags)


def settled(service, name):
    return service.until_built(f"/v1/environments/{name}", 120)


def test_an_environment_names_an_image_and_its_records_keep_the_digest(
    cluster, namespace, base_image, start_on_cluster, build, push, tmp_path
):
    image, settings = f"{REGISTRY}/lab:latest", {"TALLYBOX_IMAGE_PULL": None, "TALLYBOX_DATA_DIR": tmp_path / "data"}
    service = start_on_cluster(TALLYBOX_KUBERNETES_PULL_SECRETS="registry", **settings)

    def name(image):
        service.call("PATCH", "/v1/environments/lab", json={"image": image})
        return settled(service, "lab")

    service.call("POST", "/v1/environments", json={"name": "lab", "packages": [PACKAGE]})
    assert "tallybox build-context" in settled(service, "lab")["error"]
    assert f"lacks {PACKAGE}" in name(base_image)["error"]
    push(build(service, "lab"), image)
    assert f"{image} cannot be pulled" in name(image)["error"]

    logins = {"auths": {REGISTRY: {"auth": base64.b64encode(LOGIN.encode()).decode()}}}
    secret = {"type": "kubernetes.io/dockerconfigjson", "stringData": {".dockerconfigjson": json.dumps(logins)}}
    cluster.create(namespace, "v1", "Secret", "registry", **secret)
    assert until(lambda: name(image)["revision"], "the pull to be tried again") == 1
    record = service.exec(f"import {PACKAGE}\n{PACKAGE}.VERSION", environment="lab")
    assert record["result"] == "1.0" and record["environment"]["image"].startswith(f"{REGISTRY}/lab@sha256:")

    # Another process knows only the record, since the environment is gone.
    service.call("DELETE", "/v1/environments/lab?confirm=true")
    service.stop()
    later = start_on_cluster(TALLYBOX_KUBERNETES_PULL_SECRETS="registry", TALLYBOX_SCIENCE_IMAGE=base_image, **settings)
    replay = later.call("POST", f"/v1/executions/{record['id']}/replay")
    assert (replay["verdict"], replay["execution"]["environment"]["image"]) == (
        "identical",
        record["environment"]["image"],
    )
    assert settled(later, "science")["image"] == base_image


@pytest.fixture
def load_variant(cluster, base_image):
    """Puts the base image on the node with further lines of a Dockerfile, each time under the same tag."""
    tag = f"tallybox-test-{secrets.token_hex(6)}:1"

    def load(lines):
        run("docker", "build", f"--tag={tag}", "--no-cache", "-", input=f"FROM {base_image}\n{lines}\n")
        try:
            cluster.load(tag)
        finally:
            docker("rmi", tag)
        return tag

    return load


def test_an_image_with_a_volume_is_refused_since_rows_could_stay_on_the_node(load_variant, start_on_cluster):
    make = '["python3", "-c", "import os; os.umask(0); os.mkdir(\'/kept\', 0o777)"]'
    tag = load_variant(f"RUN {make}\nVOLUME /kept")
    start_on_cluster(ready=False, PYTHON_SANDBOX_IMAGE=tag).until_unready("jobs could write to /kept")


def test_a_loaded_image_whose_tag_has_moved_runs_nothing_until_it_is_named_again(load_variant, start_on_cluster):
    service, job = start_on_cluster(), {"code": "6 * 7", "environment": "lab"}
    service.call("POST", "/v1/environments", json={"name": "lab", "image": load_variant("LABEL build=1")})
    settled(service, "lab")
    before = service.exec(**job)

    tag = load_variant("LABEL build=2")
    refused = service.http.post("/v1/exec", json=job)
    assert refused.status_code == 503 and f"{tag} is no longer the image that it was" in refused.json()["detail"]

    service.call("PATCH", "/v1/environments/lab", json={"image": tag})
    assert settled(service, "lab")["revision"] == 2
    after = service.exec(**job)
    assert after["result"] == 42 and after["environment"]["image"] != before["environment"]["image"]
