"""What works on Docker works in a pod, and a pod keeps a job in."""

import json
import secrets
import socket
import subprocess
import types

import pytest
from harness.cluster import NODE
from harness.jobs import ASYNC, ending, final, read
from harness.service import BINARY, environment
from harness.waiting import until
from loopback_sites import Api, make_certificate, serving
from notebook_calls import Notebook
from tool_calls import serve, start

ROWS = [{"kg": 70}, {"kg": 73}]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    certificate = make_certificate(tmp_path_factory.mktemp("site"))
    with serving(Api, certificate) as server:
        yield types.SimpleNamespace(address=server.address, url=server.url, ca=certificate.read_bytes())


@pytest.fixture(scope="module")
def pods(serve_on_cluster, site):
    settings = {
        "TALLYBOX_POOL_SIZE": 2,
        "TALLYBOX_PRELOAD_SLOTS": 0,
        "TALLYBOX_REUSE": "conversation",
        "TALLYBOX_EGRESS_ALLOW": site.address,
        "TALLYBOX_SECRET_KEY": "5e" * 32,
        "TALLYBOX_STANDARD_LIMITS": "memory_bytes=200MiB",
    }
    with serve_on_cluster(**settings) as service:
        service.call("PUT", "/v1/secrets/lab-token", json={"value": Api.TOKEN})
        yield service


def test_a_job_from_the_pool_has_the_hashes_that_it_has_on_docker_and_replays(pods, service):
    until(lambda: pods.metric('tallybox_pool_sandboxes{state="waiting"}'), "the pool")
    code = "import random\nprint(random.random())\nopen('/mnt/data/a.txt', 'w').write('x' * 3_000_000)\nlen(data)"
    fields = {"data": ROWS * 200_000, "seed": 7}
    record = pods.exec(code, **fields)
    assert (record["result"], record["backend"], record["limits"]["skipped"]) == (400_000, "kubernetes", [])
    assert record["metrics"]["start"] != "cold"
    assert record["hashes"] == service.exec(code, **fields)["hashes"]
    assert pods.call("POST", f"/v1/executions/{record['id']}/replay")["verdict"] == "identical"


def test_a_conversations_pod_is_wiped_and_used_again(pods):
    pods.call("POST", "/v1/conversations/again/results", json={"tool_call_id": "rows", "data": ROWS})
    leave = "for folder in ('/tmp', '/dev/shm'): open(folder + '/left', 'w')"
    assert ending(pods.exec(leave, conversation_id="again")) == ("succeeded", None)
    record = pods.exec("import glob\nglob.glob('/tmp/left') + glob.glob('/dev/shm/*')", conversation_id="again")
    assert (record["result"], record["metrics"]["start"]) == ([], "reused")


def test_a_notebook_keeps_its_variables_and_runs_commands(pods):
    notebook = Notebook(pods)
    notebook.run("total = 6")
    assert notebook.run(command="echo 7 > factor.txt")["exit_code"] == 0
    assert notebook.value("total * int(open('factor.txt').read())") == 42


def test_a_job_calls_the_applications_tools(pods):
    assert serve(pods, start(pods, "[call('lab', patient=n) for n in (1, 2)]"))["result"] == [10, 20]


def test_a_secret_goes_over_https_to_an_allowed_host_also_from_a_child(pods, site):
    fetch = (
        "import json, os, ssl, urllib.request as web\n"
        "headers = {'Authorization': 'Bearer ' + os.environ['SECRET_LAB_TOKEN']}\n"
        "context = ssl.create_default_context(cafile='ca.pem')\n"
        f"request = web.Request('{site.url}/private', headers=headers)\n"
        "print(json.load(web.urlopen(request, context=context))['readings'])"
    )
    files = [pods.call("POST", "/v1/files?name=ca.pem", content=site.ca)["id"]]
    code = f"{fetch}\nimport subprocess, sys\nsubprocess.run([sys.executable, '-c', {fetch!r}])"
    record = pods.exec(code, secrets=["lab-token"], network=[site.address], files=files)
    assert (record["stdout"], record["network"]["contacted"]) == ("[3, 4]\n" * 2, [site.address]), record["text"]


def test_a_job_can_serve_itself_on_loopback(pods):
    code = """
import asyncio
async def main():
    async def greet(reader, writer):
        writer.write(writer.get_extra_info("peername")[0].encode()); writer.close()
    await asyncio.start_server(greet, port=8765, backlog=1)
    clients = await asyncio.gather(*(asyncio.open_connection("localhost", 8765) for _ in range(12)))
    return [(await reader.read()).decode() for reader, _ in clients]
asyncio.run(main())
"""
    record = pods.exec(code)
    assert record.get("result") == ["127.0.0.1"] * 12, record["text"]


def test_a_job_cannot_reach_what_its_pod_can(cluster, pods):
    with socket.create_server((cluster.host_address, 0)) as listener:
        address = listener.getsockname()
        code = f"""
import _socket, ctypes, socket
result = [ctypes.CDLL(None).socket(family, kind, 0) for family in (2, 10, 16, 17, 40) for kind in (1, 2, 3)]
print(set(result))
socket.create_connection({address}, 3)
"""
        record = pods.exec(code)
        assert (record["stdout"], ending(record)) == ("{-1}\n", ("failed", "blocked")), record["text"]
        listener.settimeout(0)
        with pytest.raises(BlockingIOError):
            listener.accept()

        # Nothing but the job's own filter stood in the way.
        connect = ("-c", "relay", "--", "python3", "-c", f"import socket; socket.create_connection({address}, 3)")

        def connects():
            """The pod may be that of the job above, which is about to be deleted."""
            done = cluster.kubectl("exec", f"--namespace={pods.namespace}", running_pod(pods), *connect, check=False)
            return done.returncode == 0

        until(connects, "a relay to connect")
        listener.accept()[0].close()


def running_pod(service):
    def names():
        alive = (pod for pod in service.pods() if "deletionTimestamp" not in pod["metadata"])
        return [pod["metadata"]["name"] for pod in alive if pod["status"]["phase"] == "Running"]

    until(lambda: service.metric('tallybox_pool_sandboxes{state="waiting"}'), "the pool")
    return until(names, "a pod")[0]


def test_nothing_of_a_job_reaches_a_pods_log_spec_or_status(cluster, pods):
    mark = f"patient-{secrets.token_hex(8)}"
    code = f"""
import glob, os, sys, time
text = (data[0]["name"] + os.environ["SECRET_LAB_TOKEN"] + "{mark}\\n").encode()
os.write(1, text); os.write(2, text)
places = ["/dev/termination-log", "/dev/console", *glob.glob("/proc/[0-9]*/fd/[12]"), "/proc/1/fd/1", "/proc/1/fd/2"]
written = []
for place in places + [line.split()[1] for line in open("/proc/mounts")]:
    try:
        with open(place, "ab") as file:
            file.write(text)
        written.append(os.path.realpath(place))
    except OSError:
        pass
print("wrote", sorted({{place for place in written if os.path.isfile(place)}}))
time.sleep(99)
"""
    id = pods.exec(code, headers=ASYNC, data=[{"name": mark}], secrets=["lab-token"], profile="heavy")["id"]
    assert until(lambda: read(pods, id)["stdout"].partition("wrote ")[2]) == "[]\n"
    assert cluster.on_node("find /var/log/pods -path '*/sandbox/0.log' || true")
    assert cluster.on_node("find /var/lib/kubelet/pods -path '*/containers/sandbox/*' || true")
    # Other pods' files may go while this reads.
    on_node = "cat /var/log/pods/*/*/*.log /var/lib/kubelet/pods/*/containers/*/* *.log"
    places = cluster.on_node(f"{on_node} || true") + json.dumps(cluster.get(pods.namespace, "pods,events")) + pods.log()
    assert "sitecustomize" in places and mark not in places and Api.TOKEN not in places
    pods.call("POST", f"/v1/executions/{id}/stop")
    assert final(pods, id)["status"] == "stopped"


def test_a_job_cannot_outnumber_or_starve_its_supervisor(pods):
    code = """
import os, resource, time
blind = lambda: resource.prlimit(1, resource.RLIMIT_NOFILE, (0, 0))
slow_down = lambda: os.setpriority(os.PRIO_PROCESS, 1, 19)
for attempt in (blind, slow_down):
    try:
        attempt()
    except PermissionError:
        print("refused", flush=True)
for _ in range(200):
    if not os.fork():
        break
time.sleep(10)
"""
    record = pods.exec(code)
    assert (record["stdout"], ending(record)) == ("refused\n" * 2, ("failed", "process_limit"))


def test_doctor_proves_every_limit_with_pods_that_follow_the_settings(cluster, namespace, base_image, tmp_path):
    cluster.create(None, "node.k8s.io/v1", "RuntimeClass", "second", handler="second")
    cluster.create(None, "scheduling.k8s.io/v1", "PriorityClass", "low", value=-10)
    settings = cluster.settings(namespace, base_image) | {
        "TALLYBOX_STANDARD_LIMITS": "memory_bytes=96MiB",
        "TALLYBOX_KUBERNETES_RUNTIME_CLASS": "second",
        "TALLYBOX_KUBERNETES_NODE_SELECTOR": f"kubernetes.io/hostname={NODE}",
        "TALLYBOX_KUBERNETES_TOLERATIONS": "pool=jobs:NoSchedule",
        "TALLYBOX_KUBERNETES_POD_LABELS": "team=lab,app.kubernetes.io/component=other",
        "TALLYBOX_KUBERNETES_POD_ANNOTATIONS": '{"owner": "lab, floor 2", "linkerd.io/inject": "enabled"}',
        "TALLYBOX_KUBERNETES_PRIORITY_CLASS": "low",
        "TALLYBOX_SCIENCE_IMAGE": base_image,
    }
    with subprocess.Popen([BINARY, "doctor"], env=environment(tmp_path, **settings), stdout=-1, text=True) as doctor:
        ours = "team=lab,app.kubernetes.io/component=sandbox"
        pod = until(lambda: cluster.pods(namespace, ours), "a pod")[0]
        report = doctor.communicate(timeout=300)[0]
    assert doctor.returncode == 0 and report.endswith("All is well.\n"), report
    assert {"science", "network", "processes", "token", "pod_log"} <= set(report.split())
    spec = pod["spec"]
    assert pod["metadata"]["annotations"] == {"owner": "lab, floor 2", "linkerd.io/inject": "disabled"}
    assert (spec["priorityClassName"], spec["priority"]) == ("low", -10)
    assert (spec["runtimeClassName"], spec["nodeSelector"]) == ("second", {"kubernetes.io/hostname": NODE})
    assert {"key": "pool", "operator": "Equal", "value": "jobs", "effect": "NoSchedule"} in spec["tolerations"]
    assert "serviceAccountToken" not in json.dumps(spec["volumes"])
