"""The Helm chart, installed: two replicas on PostgreSQL serve through a kill and a rolling update, and lose nothing."""

import base64
import itertools
import json
import shutil
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import yaml
from harness.cluster import image_of, run
from harness.jobs import assert_whole
from harness.postgres import Postgres, find_binaries
from harness.prerequisites import require
from harness.service import BINARY, ROOT
from harness.waiting import until

CHART = ROOT / "deploy/helm/tallybox"
LEAST = ("--set=image.repository=example.org/tallybox", "--set=database.existingSecret=postgres")


class Release:
    """It stands in for the Service's address, which nothing in this cluster serves: each call goes to a ready pod."""

    def __init__(self, cluster, namespace, values):
        self.cluster, self.namespace, self.values = cluster, namespace, values
        self.sandboxes = f"{namespace}-sandboxes"
        self.upgrade("--wait", "--timeout=200s")
        self.turns, self.seen = itertools.count(), (0, [])
        self.http = httpx.Client(
            headers={"Authorization": f"Bearer {self.keys()['api-key']}"}, trust_env=False, timeout=90
        )

    def upgrade(self, *options):
        values = json.dumps(self.values | {"sandbox": self.values["sandbox"] | {"namespace": self.sandboxes}})
        self.cluster.helm(
            "upgrade", "--install", "tallybox", CHART, "-n", self.namespace, "-f", "-", *options, input=values
        )

    def kubectl(self, *arguments, **options):
        return self.cluster.kubectl(f"--namespace={self.namespace}", *arguments, **options)

    def keys(self):
        data = self.cluster.get(self.namespace, "secret/tallybox-keys")["data"]
        return {name: base64.b64decode(value).decode() for name, value in data.items()}

    def ready(self):
        if time.monotonic() - self.seen[0] > 1:
            path = f"/apis/discovery.k8s.io/v1/namespaces/{self.namespace}/endpointslices"
            slices = self.cluster.http.get(path).json()["items"]
            endpoints = [endpoint for each in slices for endpoint in each["endpoints"] or ()]
            self.seen = time.monotonic(), [it["addresses"][0] for it in endpoints if it["conditions"]["ready"]]
        return self.seen[1]

    def url(self):
        addresses = until(self.ready, "a ready replica")
        return f"http://{addresses[next(self.turns) % len(addresses)]}:8080"

    def call(self, method, path, **options):
        return self.http.request(method, self.url() + path, **options).raise_for_status().json()


class Traffic:
    """Jobs and one notebook's cells, one after another, from a client that retries under the same idempotency key."""

    def __init__(self, release):
        self.release, self.is_over = release, threading.Event()
        self.jobs, self.cells, self.retried = [], [], []
        self.notebook = release.call("POST", "/v1/notebooks", json={})["id"]
        self.send(self.cells, "count = 0\ncount", notebook_id=self.notebook)

    def send(self, records, code, **fields):
        request = {"json": {"code": code, **fields}, "headers": {"Idempotency-Key": uuid.uuid4().hex}}

        def attempt():
            try:
                return self.release.call("POST", "/v1/exec", **request)
            except httpx.HTTPError as error:
                self.retried.append(repr(error))
                time.sleep(0.3)

        records.append(until(attempt, "a reply", seconds=120))

    def keep_sending(self, records, code, **fields):
        while not self.is_over.wait(0.3):
            self.send(records, code, **fields)

    def until_more(self):
        jobs, cells = len(self.jobs), len(self.cells)
        until(lambda: len(self.jobs) > jobs + 1 and len(self.cells) > cells + 1, "more replies", seconds=150)

    def failures(self):
        return [record["error"]["kind"] for record in self.jobs + self.cells if record["status"] != "succeeded"]


@pytest.fixture(scope="module")
def release(cluster, base_image, tmp_path_factory):
    require(find_binaries(), "PostgreSQL's server binaries")
    binary = tmp_path_factory.mktemp("image") / "tallybox"
    run(require(shutil.which("strip"), "the program strip"), "-o", binary, BINARY)
    with image_of(binary) as image, Postgres(cluster.host_address) as postgres:
        cluster.load(image)
        values = {
            "image": dict(zip(("repository", "tag"), image.split(":"), strict=True)),
            "database": {"url": postgres.url},
            "sandbox": {"baseImage": base_image, "pull": False, "quota": {"pods": 20}},
            "resources": {"requests": {"cpu": "10m"}},
            "settings": {
                "TALLYBOX_POOL_SIZE": 1,
                "TALLYBOX_PRELOAD_SLOTS": 0,
                "TALLYBOX_POOL_MEMORY": 1_000_000,
                "TALLYBOX_REUSE": "tenant",
                "TALLYBOX_KUBERNETES_CPU_REQUEST": 0.01,
            },
        }
        installed = Release(cluster, cluster.new_namespace(), values)
        yield installed
        cluster.helm("uninstall", "tallybox", "-n", installed.namespace)


def test_nothing_is_lost_when_a_replica_is_killed_or_all_are_replaced(cluster, release):
    keys, traffic = release.keys(), Traffic(release)
    until(lambda: len(release.ready()) == 2, "both replicas")
    with ThreadPoolExecutor() as threads:
        senders = [
            threads.submit(
                traffic.keep_sending, traffic.jobs, "import time; time.sleep(0.5); data[0]", data=[{"kg": 7}]
            ),
            threads.submit(traffic.keep_sending, traffic.cells, "count += 1\ncount", notebook_id=traffic.notebook),
        ]
        try:
            traffic.until_more()
            release.values["settings"]["TALLYBOX_HOLD_TIME"] = "61s"
            release.upgrade()
            release.kubectl("rollout", "status", "deployment/tallybox", "--timeout=200s")
            until(lambda: len(cluster.pods(release.namespace)) == 2, "the old replicas to go")
            traffic.until_more()
            assert (traffic.failures(), traffic.retried) == ([], [])

            cluster.on_node("pkill --signal KILL --oldest --exact tallybox")
            traffic.until_more()
            until(lambda: restarts(cluster, release) == 1 and len(release.ready()) == 2, "the replica to be back", 120)
            traffic.until_more()
        finally:
            traffic.is_over.set()
        for sender in senders:
            sender.result()

    # Only what was under way on the killed replica has failed, and its record says so.
    assert traffic.failures() in ([], ["interrupted"], ["interrupted"] * 2)
    assert all(job["result"] == {"kg": 7} for job in traffic.jobs if job["status"] == "succeeded")
    counts = [cell["result"] for cell in traffic.cells if cell["status"] == "succeeded"]
    assert counts == list(range(len(counts)))
    release.http.base_url = release.url()
    for record in traffic.jobs + traffic.cells:
        assert release.call("GET", f"/v1/executions/{record['id']}") == record
    for record in (traffic.jobs[-1], traffic.cells[-1]):
        assert_whole(release, record)
    assert release.keys() == keys
    assert len({release.http.get(f"{release.url()}/v1/receipts/keys").text for _ in range(2)}) == 1

    def owners():
        return {pod["metadata"]["labels"]["tallybox.instance"] for pod in cluster.pods(release.sandboxes)}

    until(lambda: len(owners()) == 2, "only the live replicas to have pods")


def restarts(cluster, release):
    return sum(pod["status"]["containerStatuses"][0]["restartCount"] for pod in cluster.pods(release.namespace))


def test_the_role_ends_at_the_sandboxes_namespace_and_a_drain_at_one_replica(cluster, release):
    def may(verb, resource, namespace):
        account = f"--as=system:serviceaccount:{release.namespace}:tallybox"
        return cluster.kubectl("auth", "can-i", verb, resource, account, "-n", namespace, check=False).stdout == "yes\n"

    assert may("create", "pods", release.sandboxes)
    assert not may("get", "secrets", release.sandboxes)
    assert not may("create", "pods", release.namespace) and not may("list", "pods", "default")
    until(lambda: cluster.get(release.namespace, "pdb/tallybox")["status"]["disruptionsAllowed"] == 1, "the budget")

    policy = cluster.get(release.sandboxes, "networkpolicy/tallybox")["spec"]
    selector = ",".join(map("=".join, policy.pop("podSelector")["matchLabels"].items()))
    assert policy == {"policyTypes": ["Ingress", "Egress"]}
    assert cluster.pods(release.sandboxes, selector)


def test_monitoring_is_there_when_asked_for(cluster):
    def rendered(*options):
        text = cluster.helm("template", "lab", CHART, *LEAST, *options).stdout
        return {document["kind"]: document for document in yaml.safe_load_all(text) if document}

    assert not {"ServiceMonitor", "ConfigMap"} & rendered().keys()
    objects = rendered("--set=serviceMonitor.enabled=true,serviceMonitor.labels.team=a,dashboard.enabled=true")
    monitor, service = objects["ServiceMonitor"], objects["Service"]
    assert monitor["metadata"]["labels"]["team"] == "a"
    assert monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert service["metadata"]["labels"][monitor["spec"]["jobLabel"]] == "tallybox"
    dashboard = (ROOT / "deploy/grafana/dashboards/tallybox.json").read_text()
    assert objects["ConfigMap"]["data"]["tallybox.json"] == dashboard


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("replica=3", "replica"),
        ("replicas=0", "replicas"),
        ("database.url=sqlite:a.db", "/database/url"),
        ("database.existingSecret=", "Replicas need PostgreSQL"),
        ("sandbox.namespace=default", "must not be the release's own"),
    ],
)
def test_a_wrong_value_is_named(cluster, value, cause):
    done = cluster.helm("template", "lab", CHART, *LEAST, f"--set={value}", check=False)
    assert done.returncode != 0 and cause in done.stderr, done.stderr
