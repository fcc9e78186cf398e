"""Libraries are adjusted as they are imported, so no order of imports may change what a job can do."""

import pytest
from jobs import figures, needs, result, succeeded

PLOT = """
import pandas as pd
from plotnine import aes, geom_point, ggplot
plot = ggplot(pd.DataFrame({"x": [1, 2]}), aes("x", "x")) + geom_point()
"""
# Each fork begins with nothing imported, and enters the libraries by another door.
ORDERS = """
import importlib, os, sys
for first in FIRST:
    if os.fork() == 0:
        importlib.import_module(first)
        exec(THEN)
        os._exit(0)
    assert os.wait()[1] == 0, first
"""


def in_each_order(run, first, then):
    outcome = succeeded(run(ORDERS, variables={"FIRST": first.split(), "THEN": then}, timeout_seconds=120))
    assert outcome.parts["stderr"] == b""
    return outcome.parts["stdout"].decode().splitlines()


def test_the_standard_library_is_adjusted_whichever_module_comes_first(run):
    first = "tempfile secrets statistics logging asyncio multiprocessing.pool concurrent.futures.process uuid unittest"
    then = """
import multiprocessing, random, tempfile
print(random.Random.seed.__module__, tempfile._Random.__name__, multiprocessing.get_context("spawn").get_start_method())
"""
    assert in_each_order(run, first, then) == ["tallybox_guest.adapters.determinism SystemRandom fork"] * 9


@needs("matplotlib")
def test_matplotlib_is_adjusted_whichever_of_its_modules_comes_first(run):
    first = "matplotlib.font_manager matplotlib.backends.backend_pdf mpl_toolkits.mplot3d pylab"
    then = """
import matplotlib.pyplot as plt
print(plt.show.__module__, plt.Figure.show.__module__, plt.rcParams["svg.hashsalt"])
"""
    adapter = "tallybox_guest.adapters.plotting"
    assert in_each_order(run, first, then) == [f"{adapter} {adapter} tallybox"] * 4


@needs("plotnine")
def test_plotnine_can_be_imported_without_drawing(run):
    assert result(run("import plotnine\n[2, {'a': 3}]")) == [2, {"a": 3}]


@needs("plotnine")
@pytest.mark.parametrize("ending", ["plot", "display(plot)", "result = {'p': plot}"])
def test_a_plotnine_plot_is_a_figure_although_matplotlib_was_not_loaded(run, ending):
    assert len(figures(succeeded(run(PLOT + ending, timeout_seconds=60)))) == 1
