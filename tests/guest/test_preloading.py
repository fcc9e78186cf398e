"""A job gives the same outputs whether or not its libraries were imported ahead."""

import subprocess
import sys
from pathlib import Path

import driver
import pytest
from jobs import needs, result, succeeded

GUEST = Path(__file__).resolve().parents[2] / "guest"
DRAW = "print(numpy.random.default_rng().random())"
SAMPLE = "scipy.special.errstate(all='warn').__enter__(); [scipy.special.gammaln(0) for _ in range(2)]"


@needs("scipy")
@pytest.mark.parametrize(
    "steps",
    [
        [DRAW, "import scipy.stats", DRAW],
        ["from scipy.stats import norm", DRAW, "from scipy import stats", DRAW],
        ["import scipy.linalg", DRAW, "scipy.stats.norm", DRAW],
        ["import scipy.signal", DRAW],
        ["import importlib", "importlib.import_module('scipy.stats.mstats')", DRAW],
        ["warnings.simplefilter('ignore')", "import scipy.special", SAMPLE, "print(warnings.filters)"],
        ["import scipy.special", "warnings.simplefilter('ignore')", SAMPLE],
        [
            "import pickle, scipy.stats as stats",
            "print(pickle.loads(pickle.dumps(stats.norm(1))).mean(), stats.__spec__.name)",
        ],
    ],
)
def test_what_an_import_does_to_random_streams_and_warnings_happens_when_the_job_imports(run, steps):
    code = "\n".join(["import numpy.random, warnings", *steps])
    cold, warm = (succeeded(run(code, preload=["stdlib", "numpy", *further])) for further in ([], ["scipy"]))
    assert warm.ready["preloaded"] == ["stdlib", "numpy", "scipy"]
    assert warm.parts == cold.parts


@needs("plotly", "pandas")
def test_a_module_that_the_job_did_not_import_is_missing_as_in_a_cold_sandbox(run):
    outcome = run("import plotly\nplotly.express", preload=["stdlib", "numpy", "pandas", "plotly"])
    assert (outcome.ready["preloaded"][-1], outcome.exit["type"]) == ("plotly", "AttributeError")


TRACES = {
    "prints": "print('hello')",
    "warns": "import warnings; warnings.warn('old')",
    "fails": "raise ImportError",
    "exits": "raise SystemExit",
    "draws": "import random; PICK = random.random()",
    "seeds": "import random; CHANCE = random.Random()",
    "threads": "import threading, time; threading.Thread(target=time.sleep, args=[60], daemon=True).start()",
    "opens": "import os; PIPE = os.pipe()",
    "shares": "import mmap; MEMORY = mmap.mmap(-1, 4096)",
    "handles": "import signal; signal.signal(signal.SIGUSR1, print)",
    "caches": "import tempfile; FOLDER = tempfile.mkdtemp()",
    "writes": "open('left', 'w').close()",
}


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """Has the package `quiet`, and one for each of `TRACES`."""
    folder = tmp_path_factory.mktemp("packages")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    (site,) = folder.glob("lib/*/site-packages")
    for name, source in (
        TRACES | {"quiet": "ANSWER = 42", "zebra": "", "reads": "FILE = open(__file__, 'rb', 0)"}
    ).items():
        (site / f"{name}.py").write_text(source)
    return str(folder / "bin/python")


def test_any_package_that_leaves_no_trace_is_imported_ahead(python, job):
    code = "import sys\n['quiet' in sys.modules, __import__('quiet').ANSWER]"
    outcome = driver.run_job(GUEST, {}, job(code), ["stdlib", "pandas", "quiet", "threads"], python)
    assert (outcome.ready["preloaded"], result(outcome)) == (["stdlib", "quiet", "threads"], [True, 42])


def test_forks_share_no_open_file_with_each_other(start_guest, python, job):
    guest = start_guest(python, preload=["reads"], reuse=True)
    for _ in range(2):
        guest.submit({}, job("import reads\nreads.FILE.read(6).decode()"))
        assert result(guest.outcome()) == "FILE ="


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows threads, descriptors and shared memory")
@pytest.mark.parametrize("package", [*TRACES, "absent"])
def test_the_importing_stops_at_a_package_that_leaves_a_trace(start_guest, python, job, package):
    guest = start_guest(python, preload=["stdlib", "quiet", package, "zebra"], reuse=True)
    guest.submit({}, job("1"))
    assert guest.outcome().ready["preloaded"] == ["stdlib", "quiet"]
