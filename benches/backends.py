"""A warm job on another backend against the same on Docker, and what each job costs a cluster."""

import os
import re
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

from harness.cluster import Cluster, tag_of  # type: ignore[import-not-found, unused-ignore]
from harness.service import wasm_settings  # type: ignore[import-not-found, unused-ignore]

from .machine import busy_seconds
from .options import Options
from .report import Timings, at_most, figure, progress, table
from .subject import SCRATCH, Subject, Turn, serving
from .works import WORKS, expect

COMPARED = ("mean", "group", "plot", "t-test", "large")
PROGRAMS = ("kube-apiserver", "etcd", "kube-scheduler", "kube-controller-manager", "kubelet", "containerd")


def _compare(docker: Subject, other: Subject, name: str, runs: int, targets: dict[str, float]) -> None:
    """The two alternate, and both pools are full before each job."""
    rows = []
    for key in COMPARED:
        work, timings = WORKS[key], {docker: Timings(), other: Timings()}
        for run in range(runs + 1):
            progress(f"{name}, {key}: run {run} of {runs}")
            for subject, timing in timings.items():
                turn = Turn(subject.client(), work)
                turn.post_rows()
                time.sleep(0.3)  # The pool acts on the rows after a pause.
                for each in timings:
                    each.settle()
                turn.client.reconnect()
                with (timing if run else Timings()).timing():
                    answer = turn.run()
                work.check(answer)
                expect(not run or turn.start != "cold", "the job missed the pool")
        ratio = timings[other].median / timings[docker].median
        verdict = at_most(ratio, targets[key]) if key in targets else [f"{figure(ratio)}×", "", ""]
        rows.append([work.title, *timings.values(), *verdict])
    table("Milliseconds, median / slowest.", ["Work", "Docker", name, "Ratio", "Target", "Met"], rows)


def measure_wasm(options: Options) -> None:
    with (
        tempfile.TemporaryDirectory(dir=SCRATCH) as folder,
        serving() as docker,
        serving(**wasm_settings(folder)) as wasm,
    ):
        _compare(docker, wasm, "WebAssembly", options.runs, {"group": 5})


def _cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def _counters(cluster: Any, subject: Subject) -> Counter[str]:
    """The API server's calls about pods and events, etcd's writes, and each program's milliseconds of CPU."""
    counts: Any = Counter()
    metrics = cluster.kubectl("get", "--raw=/metrics").stdout
    for labels, count in re.findall(r"^apiserver_request_total{(.*)} (\S+)$", metrics, re.MULTILINE):
        call = dict(re.findall(r'(\w+)="([^"]*)"', labels))
        if call["resource"] in ("pods", "events") and call["verb"] not in ("LIST", "WATCH"):
            counts[f"Calls: {call['verb']} {call['resource']}/{call['subresource']}".rstrip("/")] += float(count)
    writes = r'^etcd_request_duration_seconds_count{.*operation="(?:create|update|delete)".*} (\S+)$'
    counts["Writes to etcd"] = sum(map(float, re.findall(writes, metrics, re.MULTILINE)))
    for program in PROGRAMS:
        counts[f"CPU ms: {program}"] = 1000 * _cpu_seconds(cluster.pid_of(program))
    counts["CPU ms: Tallybox"] = 1000 * _cpu_seconds(subject.service.process.pid)
    counts["CPU ms: the whole machine"] = 1000 * busy_seconds()
    result: Counter[str] = counts
    return result


def _measure_costs(cluster: Any, subject: Subject, jobs: int) -> None:
    """Group-bys that each start a pod. What the cluster does in the same time at rest is taken off."""
    before, began, timings = _counters(cluster, subject), time.monotonic(), Timings()
    for _ in range(jobs):
        with timings.timing():
            answer = Turn(subject.client(), WORKS["group"]).run_anew()
        WORKS["group"].check(answer)
    time.sleep(5)  # The last pod is being removed.
    after, seconds = _counters(cluster, subject), time.monotonic() - began
    time.sleep(seconds)
    rested = _counters(cluster, subject)
    each = {name: (2 * after[name] - before[name] - rested[name]) / jobs for name in sorted(after)}
    rows = [[name, figure(value)] for name, value in each.items() if value >= 0.05]
    table(f"For each of {jobs} group-bys with no pool, which took {timings} ms.", ["", "For each job"], rows)


def measure_kubernetes(options: Options) -> None:
    with serving() as docker, Cluster() as cluster:
        base, science = (tag_of(docker.client().exec("pass", environment=name)) for name in ("base", "science"))
        cluster.load(base, science)
        settings = cluster.settings(cluster.new_namespace(), base) | {"TALLYBOX_SCIENCE_IMAGE": science}
        # The same pool as on Docker, since the node is this machine.
        with serving(**settings, TALLYBOX_MAX_RUNNING=os.cpu_count()) as pods:
            _compare(docker, pods, "Kubernetes", options.runs, dict.fromkeys(COMPARED, 2))
        with serving(**settings, TALLYBOX_POOL_SIZE=0) as pods:
            _measure_costs(cluster, pods, 2 * options.runs)
