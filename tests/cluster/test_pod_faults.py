"""Each thing that a cluster can do to a sandbox gives its own cause, and the service gets over it."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness.cluster import NODE
from harness.jobs import ASYNC, ending, final, read
from harness.waiting import until
from notebook_calls import Notebook, state

SLEEP = "import time\nprint('begun', flush=True)\ntime.sleep(100)"


def begin(service):
    """Returns the id of a running job, and its pod."""
    id = service.exec(SLEEP, headers=ASYNC, profile="heavy")["id"]
    until(lambda: read(service, id)["stdout"], "the job to begin")

    def is_its(pod):
        is_heavy = pod["spec"]["containers"][1]["resources"]["limits"]["memory"] == str(2 << 30)
        return is_heavy and "deletionTimestamp" not in pod["metadata"]

    return id, next(filter(is_its, service.pods()))


@pytest.fixture(scope="module")
def pods(serve_on_cluster):
    with serve_on_cluster() as service:
        yield service


def test_an_evicted_job_says_so_and_keeps_its_output(cluster, pods):
    id, pod = begin(pods)
    name = pod["metadata"]["name"]
    eviction = json.dumps({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}})
    path = f"/api/v1/namespaces/{pods.namespace}/pods/{name}/eviction"
    cluster.kubectl("create", f"--raw={path}", "--filename=-", input=eviction)
    record = final(pods, id)
    assert (ending(record), record["stdout"]) == (("failed", "sandbox_lost"), "begun\n")
    assert "its pod was evicted" in record["error"]["message"]


def test_running_out_of_memory_is_named_even_if_the_supervisor_is_killed_too(cluster, pods):
    assert ending(Notebook(pods).run("held = b'x' * (600 << 20)")) == ("failed", "out_of_memory")

    code = f"import os\nif not os.fork(): b'x' * (600 << 20)\nos.wait()\n{SLEEP}"
    id = pods.exec(code, headers=ASYNC, timeout_seconds=30)["id"]
    until(lambda: read(pods, id)["stdout"], "the kernel to kill the child")
    # With cgroup v2 the kernel itself goes on to kill the whole container.
    cluster.on_node("pkill --signal KILL --uid 65534")
    record = final(pods, id)
    assert (ending(record), record["stdout"]) == (("failed", "out_of_memory"), "begun\n")


def test_waiting_for_a_node_is_not_the_jobs_time(cluster, pods):
    cluster.kubectl("cordon", NODE)
    with ThreadPoolExecutor() as threads:
        try:
            job = threads.submit(pods.exec, "6 * 7", timeout_seconds=1)
            until(lambda: "it cannot be scheduled" in pods.log(), "the pod to have waited for 8 s")
            time.sleep(2)  # Past the job's deadline, and the 8 s that any backend gets beyond that.
        finally:
            cluster.kubectl("uncordon", NODE)
        assert job.result()["result"] == 42


def test_a_restart_of_the_api_server_costs_only_the_job_that_was_running(cluster, pods):
    notebook = Notebook(pods)
    notebook.run("total = 6")
    id, _ = begin(pods)
    cluster.kill("kube-apiserver")
    try:
        assert "API server" in pods.until_unready("cannot be reached")
        pods.call("POST", "/v1/conversations/meanwhile/results", json={"tool_call_id": "a", "data": [{"kg": 70}]})
        lost = final(pods, id)
    finally:
        cluster.start_api_server()
    assert ending(lost) == ("failed", "sandbox_lost") and "API server" in lost["error"]["message"]
    pods.until_ready(seconds=120)
    assert pods.exec("data[0]['kg']", conversation_id="meanwhile")["result"] == 70
    record = notebook.run("total * 7")
    assert (record["result"], state(record)) == (42, ("rebuilt", []))
    until(lambda: len(pods.pods()) == 1, "only the notebook's pod to be left")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"TALLYBOX_KUBERNETES_NODE_SELECTOR": "pool=none"}, "didn't match Pod's node affinity/selector"),
        ({"TALLYBOX_KUBERNETES_RUNTIME_CLASS": "absent"}, "TALLYBOX_KUBERNETES_RUNTIME_CLASS"),
        ({"TALLYBOX_KUBERNETES_NAMESPACE": "absent"}, "Create it, or set TALLYBOX_KUBERNETES_NAMESPACE"),
        ({"PYTHON_SANDBOX_IMAGE": "absent:1", "TALLYBOX_KUBERNETES_START_TIMEOUT": None}, "absent:1 cannot be pulled"),
    ],
)
def test_a_pod_that_cannot_start_names_its_cause(start_on_cluster, settings, cause):
    service = start_on_cluster(ready=False, **{"TALLYBOX_KUBERNETES_START_TIMEOUT": "2s", **settings})
    service.until_unready(cause)
    assert service.http.post("/v1/exec", json={"code": "1"}).status_code == 503


def test_an_account_without_the_role_is_told_what_it_needs(cluster, namespace, start_on_cluster, tmp_path):
    token = cluster.kubectl("create", "token", "default", f"--namespace={namespace}").stdout.strip()
    service = start_on_cluster(ready=False, KUBECONFIG=cluster.write_kubeconfig(tmp_path / "weak", token))
    service.until_unready("needs a role in that namespace")


def test_the_quota_sizes_the_service_and_what_waits_gives_way(cluster, namespace, start_on_cluster):
    cluster.create(namespace, "v1", "ResourceQuota", "few", spec={"hard": {"pods": "3"}})
    service = start_on_cluster(TALLYBOX_POOL_SIZE=3)
    until(lambda: service.metric('tallybox_pool_sandboxes{state="waiting"}') == 3, "the pool to fill the quota")
    # No waiting sandbox suits these, and the replica's share has the memory for only one at a time.
    ids = [service.exec("import time; time.sleep(3)", headers=ASYNC, profile="heavy")["id"] for _ in range(2)]
    assert service.metric('tallybox_jobs{state="queued"}') == 1
    assert [final(service, id)["status"] for id in ids] == ["succeeded"] * 2
    assert service.metric('tallybox_engine_errors_total{operation="quota"}') > 0
    assert service.call("GET", "/readyz")["note"] is None


def test_a_job_that_fits_nowhere_is_refused_and_costs_no_other_anything(cluster, namespace, start_on_cluster):
    service = start_on_cluster(TALLYBOX_KUBERNETES_START_TIMEOUT="15s")
    notebook = Notebook(service)
    notebook.run("total = 6")
    cluster.kubectl("cordon", NODE)
    try:
        assert "cannot be scheduled" in service.http.post("/v1/exec", json={"code": "1"}).json()["detail"]
        cluster.create(namespace, "v1", "ResourceQuota", "small", spec={"hard": {"limits.memory": "1800Mi"}})
        until(lambda: cluster.get(namespace, "resourcequota/small").get("status"), "the quota to be counted")
        reply = service.http.post("/v1/exec", json={"code": "1", "profile": "heavy"})
        assert "more than the whole quota" in reply.json()["detail"]
        assert notebook.call("GET")["is_live"] and notebook.value("total * 7") == 42
        assert service.http.get("/readyz").status_code == 200
    finally:
        cluster.kubectl("uncordon", NODE)


def test_an_idle_notebook_gives_way_on_a_full_node(cluster, start_on_cluster):
    most = 0.6 * int(cluster.get("default", f"node/{NODE}")["status"]["allocatable"]["cpu"])
    service = start_on_cluster(TALLYBOX_KUBERNETES_CPU_REQUEST=most, TALLYBOX_STANDARD_LIMITS=f"cpus={most}")
    notebook = Notebook(service)
    notebook.run("total = 6")
    assert service.exec("6 * 7")["result"] == 42
    assert not notebook.call("GET")["is_live"]


def test_a_dead_services_pods_end_by_themselves_and_its_successor_deletes_them(start_on_cluster, tmp_path):
    first = start_on_cluster(TALLYBOX_POOL_SIZE=1, TALLYBOX_PRELOAD_SLOTS=0, TALLYBOX_DATA_DIR=tmp_path / "data")
    begin(first)
    first.kill()

    def sandboxes():
        return [status["state"] for pod in first.pods() for status in pod["status"].get("containerStatuses", [])]

    assert sandboxes()
    until(lambda: all("terminated" in each for each in sandboxes()), "every container to end", seconds=90)
    start_on_cluster(TALLYBOX_DATA_DIR=tmp_path / "data")
    until(lambda: not first.pods(), "its pods to be deleted")


def test_a_limit_that_the_node_does_not_enforce_is_in_the_record(cluster, start_on_cluster):
    cluster.restart_kubelet("--cpu-cfs-quota=false")
    try:
        record = start_on_cluster().exec("6 * 7")
    finally:
        cluster.restart_kubelet()
    assert (record["result"], record["limits"]["skipped"]) == (42, ["cpus"])
