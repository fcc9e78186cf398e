"""The `wasm` backend: the same answers as on Docker, the limits that its host enforces, and what it lacks."""

import subprocess
from pathlib import Path

import pytest
from analyses import FAILING, SUCCEEDING, visits
from harness.jobs import ASYNC, ending, read
from harness.package_index import PACKAGE, PackageIndex
from harness.service import BINARY, checked_service, environment, wasm_settings
from harness.waiting import until
from notebook_calls import Chat, Notebook, earlier, state
from tool_calls import serve, start

SMALL = "timeout_seconds=30,memory_bytes=256MiB,workspace_bytes=16MiB,tmp_bytes=8MiB,stream_bytes=1MiB"


@pytest.fixture(scope="module")
def wasm(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wasm")
    (folder / "scratch").mkdir()
    settings = {
        "TALLYBOX_DEFAULT_ENVIRONMENT": None,
        "TALLYBOX_EGRESS_ALLOW": "example.org",
        "TMPDIR": folder / "scratch",
    }
    with checked_service(folder, **wasm_settings(folder), **settings, TALLYBOX_STANDARD_LIMITS=SMALL) as service:
        yield service
    assert not list((folder / "scratch").iterdir())


def replayed(service, record):
    return service.call("POST", f"/v1/executions/{record['id']}/replay")["verdict"]


@pytest.mark.parametrize(
    "name",
    [
        "descriptive statistics",
        "an unseeded Random",
        "exact arithmetic",
        "a written CSV file",
        "files in folders",
        "citations and a table",
        "fenced code with await",
        "an exception after output",
        "a syntax error",
    ],
)
def test_a_job_has_the_hashes_and_the_hint_that_it_has_on_docker(wasm, service, name):
    here, there = (each.exec((SUCCEEDING | FAILING)[name], data=visits(), seed=3) for each in (wasm, service))
    assert (here["backend"], here["hashes"]) == ("wasm", there["hashes"]), here["text"]
    assert (here["error"] or {}).get("hint") == (there["error"] or {}).get("hint")


def test_a_table_a_figure_with_japanese_labels_and_the_order_of_a_set_all_replay(wasm):
    code = "print(set(df.rid))\nmeans = df.groupby('site').kg.mean()\nmeans.plot.bar()\nresult = means"
    record = wasm.exec(code, data=visits(), environment="science")
    assert (len(record["tables"]), len(record["figures"]), record["stderr"]) == (1, 1, ""), record["text"]
    assert replayed(wasm, record) == "identical"


INTEGERS = """
import numpy as np, pandas as pd, helper
from numpy import cumsum
big, flags, types = [2_000_000_000] * 2, np.ones(100_000, bool), {"kg": int}
changed, taken, narrow = np.array([1, 2, 3]), np.zeros(2, int), np.array(big, dtype=np.int32)
np.put(changed, np.array([0]), np.array([9]))
np.take(changed, [1, 0], None, taken)
narrow.reshape(2, 1)[0, 0] = 1_999_999_999
shuffled = list(range(5))
np.random.default_rng(1).shuffle(shuffled)
limit = 1
values = [
    np.array(big).sum(), np.sum(a=big), cumsum(big), np.add.reduce(big), np.multiply(big, 2), np.dot(100_000, 100_000),
    np.r_[big].sum(), np.polyval([1, 0, 0], 100_000), np.einsum("i,i", big, [1, 1]), np.trapezoid(big),
    np.prod([10] * 12), np.linalg.matrix_power([[2]], 40), np.select([flags[:1]], [3_000_000_000], 0),
    np.where(flags[:1], 3_000_000_000, 0), np.random.default_rng(0).choice([50_000], 100_000).sum(),
    np.random.RandomState(0).randint(0, 10**6, 100_000).sum(), np.random.RandomState(0).randint(0, 2**32 - 1),
    (flags * 50_000).sum(), np.sum(flags.cumsum()), flags.sum() ** 2, (pd.Series(flags).cumsum() ** 2).max(),
    (df.b * 2_000_000_000).cumsum(), np.bincount(df.n)[1] * 3_000_000_000, df.astype(types).kg * 2,
    df.kg.to_numpy(int) * 2, np.array(big, float).astype(int).sum(), helper.total(big),
    np.zeros(1, dtype=[("a", int)])["a"].itemsize, [name for name in df if df[name].dtype in (int, float)],
    np.issubdtype(df.n.dtype, int), changed, taken, narrow.sum(), str(narrow.dtype), shuffled,
    isinstance(np.add, np.ufunc), np.arange(3).repeat(np.array([1, 2, 1])),
    np.repeat(df.n * 10**9, repeats=np.array([1, 2])) * 4, np.concatenate([[1], [2, 3]]), np.ones((2, 3)).sum((0, 1)),
    np.unique_counts([1, 1]).counts * big[0] * 2, np.add.reduceat(big, [0]), df.kg.to_numpy().astype(np.int_),
    np.searchsorted([3, 1], 2, sorter=np.argsort([3, 1])), len(df.query("n > @limit")),
    (np.float32(1.5) * np.ones(1, "float32") + 2).dtype.name,
]
result = [np.asarray(value).tolist() for value in values]
"""


def test_integers_are_as_wide_as_on_docker(wasm, science):
    def run(service):
        helper = b"import numpy\ndef total(values): return numpy.array(values, float).astype(int).sum()"
        files = [service.call("POST", "/v1/files?name=helper.py", content=helper)["id"]]
        record = service.exec(INTEGERS, data=[{"kg": 3e9, "n": n, "b": True} for n in (1, 2)], files=files)
        assert record["status"] == "succeeded", record["text"]
        return record["result"]

    assert run(wasm) == run(science)


def test_a_notebook_names_what_comes_from_earlier_rows(wasm):
    chat = Chat(wasm)
    chat.turn("first", 70)
    chat.run("import numpy as np\nold = np.sum(df.kg * 2)\nopen('old.txt', 'w').write(str(old))")
    chat.turn("second", 80)
    chat.run("open('new.txt', 'w').write(str(data[0]['kg']))")
    assert earlier(chat.run("both = open('new.txt').read() + str(old)")) == {"old": "first"}
    assert earlier(chat.run("open('new.txt').read()")) == {}
    assert list(earlier(chat.run("open('old.txt', 'r+').read()")).values()) == ["first"]


def test_the_pool_has_instances_that_have_imported_pandas(start_service, tmp_path):
    service = start_service(
        **wasm_settings(tmp_path), TALLYBOX_POOL_SIZE=1, TALLYBOX_PRELOAD_SLOTS=0, TALLYBOX_REUSE="tenant"
    )
    records = []
    for code in ("import builtins\nbuiltins.left = df.kg.sum()", "import builtins, pandas\nhasattr(builtins, 'left')"):
        until(lambda: service.metric('tallybox_pool_sandboxes{state="waiting"}'), "the pool")
        records.append(service.exec(code, data=[{"kg": 1}]))
    assert [record["metrics"]["start"] for record in records] == ["warm"] * 2
    assert "pandas" in records[0]["preloaded"] and records[1]["result"] is False


def test_a_notebook_calls_tools_and_is_rebuilt_after_a_cell_that_had_to_be_killed(wasm):
    assert serve(wasm, start(wasm, "await asyncio.gather(*(acall('lab', patient=n) for n in (1, 2)))"))["result"] == [
        10,
        20,
    ]
    notebook = Notebook(wasm)
    notebook.run("total = 6\nopen('/mnt/data/factor', 'w').write('7')")
    assert notebook.paths() == ["factor"]
    assert ending(notebook.run("while True: pass", timeout_seconds=1)) == ("failed", "timeout")
    record = notebook.run("total * int(open('factor').read())")
    assert (record["result"], state(record)[0]) == (42, "rebuilt")


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        ("while True: pass", "timeout"),
        ("import time; time.sleep(99)", "timeout"),
        ("held = [bytes(1 << 20) + b'x' for _ in range(300)]", "out_of_memory"),
        ("for n in range(20): open(str(n), 'wb').write(bytes(1 << 20))", "output_limit"),
        (
            "import tempfile\nheld = [tempfile.TemporaryFile() for _ in range(9)]\nfor f in held: f.truncate(1 << 20)",
            "output_limit",
        ),
        ("import os\nfor n in range(9999): os.mkdir(f'/tmp/{n}')", "output_limit"),
        (
            "import os\nos.close(2)\nfor n in range(20):\n  with open(str(n), 'wb') as f: f.write(bytes(1 << 20))",
            "output_limit",
        ),
        ("import os; os.abort()", "crash"),
    ],
)
def test_the_host_ends_a_job_at_each_limit_and_keeps_what_it_printed(wasm, code, kind):
    record = wasm.exec(f"print('begun', end='')\n{code}", timeout_seconds=3 if kind == "timeout" else 30)
    assert (ending(record), record["stdout"]) == (("failed", kind), "begun"), record["text"]


def test_a_flood_of_text_keeps_its_head_and_tail_and_an_endless_one_is_ended(wasm):
    record = wasm.exec("print('head', 'x' * (2 << 20), 'tail')")
    stored = wasm.http.get(f"/v1/executions/{record['id']}/stdout").text
    assert record["status"] == "succeeded" and 1 << 19 < len(stored) < 1.1 * (1 << 20)
    assert stored.startswith("head x") and stored.endswith("x tail\n")
    assert ending(wasm.exec("while True: print('x' * 9999)")) == ("failed", "output_limit")


def test_a_job_sees_only_its_own_folders(wasm):
    code = f"""
import os, posix
def works(attempt):
    try:
        attempt()
    except OSError:
        return False
    return True
open("own", "w").close()
os.symlink("/workspace/own", "inside")
outside = ["/etc/passwd", "/proc/self", "{wasm.folder}", "/workspace/../../python.wasm", "/../python.wasm"]
result = [
    [path for path in outside if os.path.exists(path)],
    [target for target in ("..", "a/../..", "/etc") if works(lambda: posix.symlink(target, "link"))],
    works(lambda: open("/usr/local/lib/a", "w")),
    [name for name in os.environ if "KEY" in name or "DATABASE" in name],
    works(lambda: open("inside")),
]
"""
    record = wasm.exec(code)
    assert record.get("result") == [[], [], False, [], True], record["text"]


@pytest.mark.parametrize(
    ("code", "kind", "advice"),
    [
        ("import subprocess; subprocess.run(['ls'])", "blocked", "no processes or threads"),
        ("import multiprocessing; multiprocessing.Pool(2)", "blocked", "no processes or threads"),
        ("import threading; threading.Thread(target=print).start()", "blocked", "no processes or threads"),
        ("import urllib.request; urllib.request.urlopen('https://example.org')", "blocked", "no network"),
        ("import os; os.umask(0)", "blocked", "lacks that call"),
        ("from PIL import Image; Image.new('RGB', (1, 1)).save('a.jpg')", "blocked", "PNG"),
        ("import numpy; numpy.errstate(all='raise')", "blocked", "isfinite"),
        ("import numpy; numpy.ones(10**9)", "out_of_memory", "memory"),
        ("held = [open(f'/tmp/{n}', 'w') for n in range(999)]", "exception", "Too many files are open"),
        ("import tallybox; tallybox.sql('SELECT 1')", "missing_module", "In WebAssembly no package can be added"),
    ],
)
def test_code_that_needs_what_it_lacks_is_told_so(wasm, code, kind, advice):
    error = wasm.exec(code)["error"]
    assert error["kind"] == kind and advice in error["hint"], error


def test_the_description_says_what_it_lacks_and_requests_for_that_are_refused(wasm):
    tools = wasm.http.get("/v1/tools").text
    assert "no processes, threads, shell, SQL" in tools and "tallybox.sql" not in tools and "in SQL" not in tools
    assert [lack for lack in ("JPEG", "not interrupted", "nan with no warning") if lack not in tools] == []
    for reply, cause in (
        (Notebook(wasm).post(command="ls"), "cannot run a `command`"),
        (wasm.http.post("/v1/exec", json={"code": "1", "network": ["example.org"]}), "cannot have `network`"),
    ):
        assert reply.status_code == 422 and cause in reply.json()["detail"], reply.text
    wasm.call("POST", "/v1/environments", json={"name": "lab", "packages": ["polars"]})
    assert "cannot install packages" in until(lambda: wasm.call("GET", "/v1/environments/lab")["error"])


def test_a_killed_service_leaves_no_process_and_no_rows(start_service, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    service = start_service(**wasm_settings(tmp_path), TMPDIR=scratch)
    id = service.exec("open('rows', 'w').close()\nprint('begun')\nwhile True: pass", headers=ASYNC, profile="heavy")[
        "id"
    ]
    until(lambda: read(service, id)["stdout"], "the job to begin")

    def children(pid):
        return [
            int(child) for file in Path(f"/proc/{pid}/task").glob("*/children") for child in file.read_text().split()
        ]

    workers = [worker for supervisor in children(service.process.pid) for worker in children(supervisor)]
    assert workers and list(scratch.glob("*/workspace/rows"))
    service.kill()
    until(lambda: not list(scratch.iterdir()), "its files to be removed")
    assert not any(Path(f"/proc/{worker}").exists() for worker in workers)


def test_a_wheel_with_another_hash_is_not_installed(start_service, tmp_path):
    with PackageIndex(tmp_path / "index") as index:
        index.publish("1.0")
        settings = {"TALLYBOX_WASM_BUILD": f"{PACKAGE}==1.0#sha256={'0' * 64}", "TALLYBOX_BACKEND": "wasm"}
        # wasmtime and the fonts still come from the usual index.
        service = start_service(ready=False, PIP_EXTRA_INDEX_URL=index.settings["PIP_INDEX_URL"], **settings)
        assert "DO NOT MATCH THE HASHES" in service.until_unready("could not be fetched", seconds=300)


def test_doctor_proves_the_limits_that_it_has(tmp_path):
    env = environment(tmp_path, **wasm_settings(tmp_path), TALLYBOX_STANDARD_LIMITS=SMALL)
    done = subprocess.run([BINARY, "doctor"], env=env, capture_output=True, text=True, timeout=300)
    proved = {line.split()[1] for line in done.stdout.splitlines() if line.startswith("ok")}
    assert done.returncode == 0 and proved >= {"network", "filesystem", "workspace_bytes", "memory_bytes"}, done.stdout
