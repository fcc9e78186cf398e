"""The shipped Prometheus configuration, rules and dashboard, against a real Prometheus that scrapes a busy service."""

import contextlib
import json
import math
import re
import shutil
import subprocess
import time
import uuid
from pathlib import Path

import httpx
import pytest
import yaml
from harness.ports import reserved_port
from harness.prerequisites import has_docker, require, require_program
from harness.service import ROOT, Service, docker
from harness.waiting import until

CONFIGURATION = ROOT / "deploy/prometheus/prometheus.yml"
RULES_FILE = ROOT / "deploy/prometheus/alerts.yaml"
RULES = [rule for group in yaml.safe_load(RULES_FILE.read_text())["groups"] for rule in group["rules"]]
CASES = Path(__file__).with_name("alert_cases.yaml")
DASHBOARD = json.loads((ROOT / "deploy/grafana/dashboards/tallybox.json").read_text())
QUERIES = [(panel["title"], target["expr"]) for panel in DASHBOARD["panels"] for target in panel.get("targets", [])]


class Prometheus:
    """The shipped configuration, with only the target's address and the intervals changed."""

    def __init__(self, folder, service):
        settings = yaml.safe_load(CONFIGURATION.read_text())
        # A scrape that outlasts its interval fails, and then every series is missing until the next one.
        settings["global"] = {"scrape_interval": "2s", "evaluation_interval": "500ms"}
        (job,) = settings["scrape_configs"]
        job["static_configs"] = [{"targets": [service.url.removeprefix("http://")]}]
        (folder / "prometheus.yml").write_text(yaml.safe_dump(settings))
        shutil.copy(RULES_FILE, folder)
        address = f"127.0.0.1:{reserved_port()}"
        options = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={address}"]
        self.process = subprocess.Popen([require_program("prometheus"), *options, "--log.level=warn"], cwd=folder)
        self.http = httpx.Client(base_url=f"http://{address}", trust_env=False, timeout=30)

    def close(self):
        self.process.kill()
        self.process.wait()

    def is_ready(self):
        assert self.process.poll() is None, "Prometheus has exited"
        with contextlib.suppress(httpx.TransportError):
            return self.http.get("/-/ready").is_success

    def query(self, expression):
        reply = self.http.get("/api/v1/query", params={"query": expression})
        assert reply.is_success, f"{expression}: {reply.text}"
        return reply.json()["data"]["result"]

    def values(self, expression):
        return [float(series["value"][1]) for series in self.query(expression)]

    def wait_for_scrape(self):
        now = time.time()
        until(lambda: self.query(f"up == 1 and timestamp(up) > {now}"), "a scrape")


def visit(service):
    """One caller's traffic, in which every name that a caller can choose is new. Returns what the names hold."""
    name = f"x{uuid.uuid4().hex}"
    caller = service.client(service.call("POST", "/v1/keys", json={"tenant": name})["key"])

    def run(code, **fields):
        return caller.post("/v1/exec", json={"code": code, "labels": {name: name}, **fields})

    until(lambda: service.metric('tallybox_pool_sandboxes{state="waiting"}'), "a warm sandbox")
    assert run("data", conversation_id=name).json()["code"] == "no_source"
    caller.post(f"/v1/conversations/{name}/results", json={"tool_call_id": name, "data": [{name: 1}]})
    assert run("len(data)", conversation_id=name).json()["result"] == 1
    assert run(f"class {name}(Exception): pass\nraise {name}", profile="heavy").json()["error"]["type"] == name
    # Only one notebook can be live, so these two evict each other. Under `heavy` they leave the pool alone.
    first, second = (caller.post("/v1/notebooks", json={"profile": "heavy"}).json()["id"] for _ in range(2))
    cells = [run("n = 1", notebook_id=id).json() for id in (first, second, first)]
    assert [cell["notebook"]["state"] for cell in cells] == ["new", "new", "rebuilt"]
    assert caller.delete(f"/v1/notebooks/{first}").status_code == 204
    assert run("1", environment=name).status_code == 404
    assert caller.get(f"/v1/executions/{name}").status_code == 404
    assert caller.get(f"/{name}?{name}=1").status_code == 404
    assert caller.request(name.upper(), "/v1/exec").status_code == 405
    assert service.client(name).get("/v1/executions").status_code == 401
    return name


def series_of(service):
    return {line.rpartition(" ")[0] for line in service.http.get("/metrics").text.splitlines() if line[0] != "#"}


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    """A service and its Prometheus after two visits, with the series that there were after each."""
    require(has_docker(), "a Docker engine")
    folder = tmp_path_factory.mktemp("monitoring")
    pool = {"TALLYBOX_POOL_SIZE": 1, "TALLYBOX_PRELOAD_SLOTS": 0, "TALLYBOX_POOL_MEMORY": 0}
    with (
        Service(folder / "service", **pool, TALLYBOX_MAX_NOTEBOOKS=1) as service,
        contextlib.closing(Prometheus(folder, service)) as prometheus,
    ):
        until(prometheus.is_ready, "Prometheus to start")
        prometheus.wait_for_scrape()
        visits = []
        for _ in range(2):
            visits.append((visit(service), series_of(service)))
            prometheus.wait_for_scrape()
        yield service, prometheus, visits


def promtool(*arguments):
    done = subprocess.run([require_program("promtool"), *arguments], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr


def test_promtool_accepts_the_configuration_and_its_rules():
    promtool("check", "config", "--lint-fatal", CONFIGURATION)


def test_each_alert_fires_in_its_own_case_and_in_no_other():
    promtool("test", "rules", CASES)
    assert set(re.findall(r'alertname="(\w+)"', CASES.read_text())) == {rule["alert"] for rule in RULES}


def test_the_exposition_follows_prometheus_conventions(watched):
    text = watched[0].http.get("/metrics").text
    done = subprocess.run([require_program("promtool"), "check", "metrics"], input=text, capture_output=True, text=True)
    # The library's process collector is not ours to name.
    assert [line for line in done.stderr.splitlines() if not line.startswith("process_")] == []


def test_every_dashboard_query_finds_data(watched):
    _, prometheus, _ = watched
    variables = {"$instance": ".+", "$__rate_interval": "10m", "$__range": "10m"}
    assert len(QUERIES) > 20
    for title, query in QUERIES:
        values = prometheus.values(re.sub(r"\$\w+", lambda name: variables[name[0]], query))
        assert any(map(math.isfinite, values)), f"{title}: {query} gave {values}"


def test_every_series_that_a_rule_or_a_panel_selects_exists_before_anything_goes_wrong(watched):
    service, prometheus, _ = watched
    expressions = [rule["expr"] for rule in RULES] + [query for _, query in QUERIES]
    for metric, selector in set(re.findall(r"(\w+)\{(.*?)\}", " ".join(expressions))):
        assert prometheus.query(metric), metric
        for label, values in re.findall(r'(\w+)=~?"([\w|]+)"', selector):
            for value in values.split("|"):
                assert prometheus.query(f'{metric}{{{label}="{value}"}}'), (metric, label, value)


def test_the_counts_are_those_of_the_traffic(watched):
    _, prometheus, _ = watched
    for series in (
        'tallybox_notebook_cells_total{state="rebuilt"}',
        'tallybox_executions_total{status="failed", kind="exception"}',
        'tallybox_refusals_total{code="no_source"}',
        'tallybox_refusals_total{code="unauthorized"}',
        'tallybox_sandbox_starts_total{start="warm"}',
        'tallybox_http_requests_total{route="/v1/conversations/{id}/results", status="201"}',
    ):
        assert prometheus.values(series) == [2], series
    assert prometheus.values('tallybox_executions_total{status="succeeded"}') == [8]
    assert prometheus.values('tallybox_notebook_cells_total{state="new"}') == [4]
    assert prometheus.values('tallybox_notebook_evictions_total{reason="count"}') == [4]


def test_callers_cannot_add_a_series_or_put_their_words_in_a_label(watched):
    (first_name, first), (second_name, second) = watched[2]
    assert second == first
    assert not [series for series in second if first_name in series.lower() or second_name in series.lower()]


def test_no_alert_fires_for_failing_code_and_one_does_for_a_killed_sandbox(watched):
    service, prometheus, _ = watched
    assert prometheus.query("ALERTS") == []
    job = {"code": "import time\nprint(1, flush=True)\ntime.sleep(60)", "profile": "heavy"}
    with service.http.stream("POST", "/v1/exec", json=job, headers={"Accept": "text/event-stream"}) as reply:
        lines = reply.iter_lines()
        assert "event: stdout" in lines
        docker("kill", *service.containers(running_only=True))
        assert "event: finished" in lines
    (alert,) = until(lambda: prometheus.query('ALERTS{alertstate="firing"}'), "an alert")
    assert alert["metric"]["alertname"] == "TallyboxJobsLost"


def test_the_manual_lists_every_metric_and_alert(watched):
    manual = (ROOT / "docs/monitoring.md").read_text()
    metrics = re.findall(r"^# TYPE (tallybox_\w+)", watched[0].http.get("/metrics").text, re.MULTILINE)
    assert set(re.findall(r"^\| `(\w+)`", manual, re.MULTILINE)) == {*metrics, *(rule["alert"] for rule in RULES)}
