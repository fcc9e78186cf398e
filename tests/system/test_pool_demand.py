"""The pool follows what jobs ask for, in the `science` environment on Docker."""

import runpy
import uuid

import pytest
from harness.service import ROOT
from harness.waiting import until

T_TEST = "from scipy import stats\nfloat(stats.ttest_ind([1, 2, 4], [3, 5, 9]).pvalue)"
GROUP_BY = "import pandas as pd\npd.DataFrame({'g': [1, 1], 'v': [2, 4]}).groupby('g')['v'].mean().tolist()"
COMMON = ["stdlib", "numpy", "pandas", "matplotlib"]
SAMPLES = runpy.run_path(str(ROOT / "guest/tallybox_guest/worker/libraries.py"))["SAMPLES"]


@pytest.fixture
def start_pool(start_service):
    """With one standing sandbox, once that is waiting."""

    def start(**settings):
        pool = {"TALLYBOX_DEFAULT_ENVIRONMENT": None, "TALLYBOX_POOL_SIZE": 1, "TALLYBOX_PRELOAD_SLOTS": 0}
        service = start_service(**pool | settings)
        until_waiting(service, 1)
        return service

    return start


def until_waiting(service, count):
    def has_settled():
        waiting = service.metric('tallybox_pool_sandboxes{state="waiting"}')
        return waiting == count and not service.metric("tallybox_pool_starting_sandboxes")

    until(has_settled, f"{count} waiting sandboxes", 120)


def sandbox_of(record):
    assert record["status"] == "succeeded", record["text"]
    return record["metrics"]["start"], record["preloaded"]


def test_a_library_is_imported_ahead_once_a_job_has_used_it_and_only_for_jobs_that_do(start_pool):
    service = start_pool()
    first = service.exec(T_TEST, seed=1)
    assert sandbox_of(first) == ("warm", COMMON)
    until_waiting(service, 2)
    assert service.metric("tallybox_pool_memory_bytes") > 100 << 20
    second = service.exec(T_TEST, seed=1)
    assert sandbox_of(second) == ("warm", ["stdlib", "numpy", "scipy"])
    assert second["hashes"] == first["hashes"]
    until_waiting(service, 2)
    assert sandbox_of(service.exec("1")) == ("warm", COMMON)
    assert service.call("POST", f"/v1/executions/{second['id']}/replay")["verdict"] == "identical"


@pytest.mark.parametrize("reuse", ["never", "tenant"])
def test_each_well_known_library_gives_the_same_hashes_whether_or_not_it_was_imported_ahead(start_pool, reuse):
    service = start_pool(TALLYBOX_REUSE=reuse)
    rows = [{"group": "ab"[n % 2], "value": n * n % 7 + 0.5, "count": n} for n in range(20)]
    before = "import numpy, os, random, warnings\nwarnings.filterwarnings('ignore', 'mine')\n"
    after = """
print(random.random(), random.Random().random(), numpy.random.default_rng().random(), os.listdir())
print(sorted(map(str, warnings.filters[: [each[1] and each[1].pattern for each in warnings.filters].index('mine')])))"""
    for library in ("statsmodels", "seaborn") if reuse == "tenant" else sorted(SAMPLES.keys() - set(COMMON)):
        job = {"code": before + SAMPLES[library] + after, "data": rows, "seed": 1}

        def run(job=job, library=library):
            record = service.exec(**job)
            until(lambda: not service.metric("tallybox_pool_starting_sandboxes"), "the pool")
            return library in sandbox_of(record)[1] and record

        unprepared, prepared = service.exec(**job), until(run, f"a sandbox with {library}", 120)
        assert library not in sandbox_of(unprepared)[1]
        assert (prepared["stdout"], prepared["hashes"]) == (unprepared["stdout"], unprepared["hashes"]), library


def test_another_profile_and_another_environment_get_sandboxes_until_they_are_idle(start_pool):
    service = start_pool(TALLYBOX_POOL_IDLE="25s")
    jobs = [(GROUP_BY, {"profile": "heavy"}, ["stdlib", "numpy", "pandas"]), ("1", {"environment": "base"}, ["stdlib"])]
    for code, fields, _ in jobs:
        assert sandbox_of(service.exec(code, **fields)) == ("cold", [])
    until_waiting(service, 3)
    for code, fields, imports in jobs:
        assert sandbox_of(service.exec(code, **fields)) == ("warm", imports)
    until_waiting(service, 3)
    until_waiting(service, 1)
    until(lambda: len(service.containers()) == 1, "the other containers to go")


@pytest.mark.parametrize(
    ("path", "body"), [("turns", {}), ("results", {"tool_call_id": "q", "status": "pending"})], ids=["turn", "query"]
)
def test_a_sandbox_is_started_when_a_turn_or_a_query_begins(start_pool, path, body):
    service = start_pool(TALLYBOX_DEFAULT_ENVIRONMENT="base")
    conversation = f"/v1/conversations/{uuid.uuid4().hex}"
    service.call("PUT", conversation, json={"defaults": {"profile": "heavy"}})
    service.call("POST", f"{conversation}/{path}", json=body)
    until_waiting(service, 2)
    service.call("POST", f"{conversation}/results", json={"tool_call_id": "q", "data": [{"kg": 70}]})
    record = service.exec("data[0]['kg']", conversation_id=conversation.rpartition("/")[2])
    assert (record["profile"], record["result"], sandbox_of(record)) == ("heavy", 70, ("warm", ["stdlib"]))


def test_without_memory_for_more_only_the_standing_sandboxes_wait(start_pool):
    service = start_pool(TALLYBOX_DEFAULT_ENVIRONMENT="base", TALLYBOX_POOL_MEMORY=0)
    for _ in range(4):
        assert sandbox_of(service.exec("1", profile="heavy")) == ("cold", [])
        # The pool would start what `heavy` needs before it replaced this one.
        assert sandbox_of(service.exec("1"))[0] == "warm"
        until_waiting(service, 1)


def test_modules_from_the_images_archive_are_those_of_its_files_and_a_jobs_own_path_comes_first(science):
    code = """import inspect, marshal, os, sys
os.mkdir("own"); open("own/decimal.py", "w").write("OWN = True"); sys.path.insert(0, "own")
import decimal
own = hasattr(sys.modules.pop("decimal"), "OWN")
del sys.path[0]
import pandas
from importlib.machinery import SourceFileLoader
archived = [m for m in sys.modules.values() if "module_archive" in repr(getattr(m, "__loader__", None))]
same = all(m.__loader__.get_code(m.__spec__.name) == SourceFileLoader("m", m.__file__).get_code("m") for m in archived)
[own, pandas in archived, len(archived) > 300, same, inspect.getsource(pandas.read_csv).count("def read_csv")]"""
    assert science.exec(code)["result"] == [True, True, True, True, 1]
