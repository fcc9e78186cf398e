"""The same code, data and seed give the same parts, warm or cold."""

import random

import pytest
from jobs import FRAMES, PLOTS, needs, result, succeeded

EVERYTHING = ["stdlib", "numpy", "pandas", "matplotlib"]
STANDARD_DRAWS = "random.random(), random.Random().random(), random.Random().random()"
NUMPY_DRAWS = """
np.random.rand(), np.random.default_rng().random(), np.random.default_rng().random(), np.random.RandomState().rand(),
np.random.Generator(np.random.Philox(np.random.SeedSequence())).random()
"""
IN_WORKERS = """
import concurrent.futures, multiprocessing, os, random
def draw(_=None): return [{draws}]
result = draw()
for _ in range(2):
    receive, send = multiprocessing.Pipe()
    multiprocessing.Process(target=lambda: send.send(draw())).start()
    result += receive.recv()
with multiprocessing.Pool(3) as pool:
    result += sum(pool.map(draw, range(9), 1), []) + pool.apply(draw)
with concurrent.futures.ProcessPoolExecutor(3) as pool:
    result += sum(pool.map(draw, range(9)), [])
"""


@pytest.mark.parametrize(
    ("imports", "draws"),
    [("", STANDARD_DRAWS), pytest.param("import numpy as np", NUMPY_DRAWS, marks=needs("numpy"))],
    ids=["random", "numpy"],
)
def test_every_stream_in_every_process_is_distinct_and_follows_the_seed(run, imports, draws):
    code = imports + IN_WORKERS.format(draws=draws)
    first = result(run(code, seed=2**63 - 1))
    assert len(set(first)) == len(first)
    assert result(run(code, seed=2**63 - 1, preload=["stdlib", "numpy"])) == first
    assert set(first).isdisjoint(result(run(code, seed=2**32 - 1)))


def test_a_seed_in_the_code_means_what_it_does_anywhere(run):
    code = "import random\nfirst = random.random()\nrandom.seed(9)\n[first, random.random(), random.Random(9).random()]"
    assert result(run(code, seed=4)) == [random.Random(seed).random() for seed in (4, 9, 9)]


def test_secure_sources_stay_unpredictable(run):
    code = "import os, random, secrets\n[os.urandom(16).hex(), secrets.token_hex(), random.SystemRandom().random()]"
    assert set(result(run(code))).isdisjoint(result(run(code)))


@needs("pandas", "matplotlib")
def test_rehearsal_changes_no_part(run):
    code = """
import os, random, tempfile, warnings
df = pd.DataFrame({'g': list('abab'), 'v': np.random.default_rng().normal(size=4), 'w': random.random()})
print(df.sample(3), {'x', 'y', 'z'}, plt.figure().number, os.listdir(tempfile.gettempdir()), dir())
print(sorted(plt.rcParams.items()), pd.get_option('display.max_rows'), np.geterr())
np.mean([]); warnings.warn('mine')
plt.plot(df['v'], label='value'); plt.title('Title'); plt.legend()
for ending in ('png', 'svg', 'pdf'): plt.savefig('plot.' + ending)
result = df.groupby('g').mean()
"""
    cold, warm = (succeeded(run(FRAMES + PLOTS + code, preload=preload)) for preload in ([], EVERYTHING))
    assert warm.ready["preloaded"] == EVERYTHING
    assert {"figures/figure-1.png", "files/plot.svg", "files/plot.pdf", "tables/1.json"} < cold.parts.keys()
    assert cold.parts == warm.parts


def test_a_library_is_imported_only_if_the_job_or_the_preload_list_asks(run):
    code = "import sys\nsorted({'numpy', 'pandas', 'matplotlib', 'asyncio'} & sys.modules.keys())"
    assert result(run(code)) == result(run(code, preload=["stdlib"])) == []


@needs("numpy")
def test_warnings_name_no_path_of_this_machine(run):
    stderr = run("import numpy, warnings\nwarnings.warn('mine')\nnumpy.mean([])").parts["stderr"].decode()
    assert stderr.startswith("<code>:2: UserWarning: mine\n  warnings.warn('mine')\nnumpy/")


@pytest.mark.parametrize(
    "code",
    ["try: json.loads('')\nexcept ValueError: traceback.print_exc()", "Thread(target=lambda: json.loads('')).start()"],
)
def test_printed_tracebacks_name_no_path_of_this_machine(run, code):
    stderr = run("import json, traceback\nfrom threading import Thread\n" + code).parts["stderr"].decode()
    assert 'File "json/decoder.py"' in stderr and 'File "/' not in stderr
