"""The workloads that are timed: their rows, their code, and the answer that Tallybox and each peer have to give."""

import functools
import json
import math
import random
import statistics
import struct
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any


class WrongAnswer(Exception):
    """A figure is worthless if the work behind it was not done."""


def expect(holds: bool, got: object) -> None:
    if not holds:
        raise WrongAnswer(str(got)[:2000])


def expect_means(got: Any, wanted: dict[str, float]) -> None:
    expect(isinstance(got, dict) and got.keys() == wanted.keys(), got)
    expect(all(math.isclose(got[name], mean, rel_tol=1e-9) for name, mean in wanted.items()), got)


@functools.cache
def rows(count: int) -> list[dict[str, Any]]:
    """Five fields, and about 85 bytes a row as compact JSON."""
    chance = random.Random(count)
    return [
        {
            "rid": f"r{index:06}",
            "day": f"2024-{index % 12 + 1:02}-{index % 28 + 1:02}",
            "site": f"clinic-{chance.randrange(8)}",
            "value": round(chance.gauss(120, 15), 2),
            "unit": "mmHg",
        }
        for index in range(count)
    ]


@functools.cache
def encoded_rows(count: int) -> bytes:
    return json.dumps(rows(count), separators=(",", ":")).encode()


def _values_by_site(count: int) -> dict[str, list[float]]:
    groups = defaultdict(list)
    for row in rows(count):
        groups[row["site"]].append(row["value"])
    return groups


@functools.cache
def _mean(count: int) -> dict[str, float]:
    return {"mean": statistics.fmean(row["value"] for row in rows(count))}


@functools.cache
def _means_by_site(count: int) -> dict[str, float]:
    return {site: statistics.fmean(values) for site, values in _values_by_site(count).items()}


@functools.cache
def _welch_t(count: int) -> dict[str, float]:
    groups = [_values_by_site(count)[site] for site in ("clinic-0", "clinic-1")]
    error = math.sqrt(sum(statistics.variance(values) / len(values) for values in groups))
    return {"t": (statistics.fmean(groups[0]) - statistics.fmean(groups[1])) / error}


@functools.cache
def _fitted_line(count: int) -> dict[str, float]:
    line = statistics.linear_regression(range(count), [row["value"] for row in rows(count)])
    return {"intercept": line.intercept, "slope": line.slope}


@dataclass(frozen=True)
class Answer:
    result: Any
    png: bytes = b""


@dataclass(frozen=True)
class Work:
    title: str
    # The rows in `data`. It is 0 for code that reads a file itself.
    count: int
    code: str
    # Works the answer out from the count of rows, with the standard library alone.
    wanted: Callable[[int], dict[str, float]] = _mean
    draws: bool = False
    # Further fields of the request.
    fields: Mapping[str, str] = field(default_factory=dict)

    def check(self, answer: Answer) -> None:
        expect_means(answer.result, self.wanted(self.count))
        if self.draws:
            header = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", 640, 480)
            # Empty axes take under 10 kB.
            expect(answer.png.startswith(header) and len(answer.png) > 15_000, (answer.png[:24], len(answer.png)))


MEAN = 'result = {"mean": sum(row["value"] for row in data) / len(data)}'
GROUP_BY = """import pandas as pd
result = pd.DataFrame(data).groupby("site")["value"].mean().to_dict()"""
PLOT = """import matplotlib.pyplot as plt
figure, axes = plt.subplots(figsize=(6.4, 4.8))
(line,) = axes.plot([row["value"] for row in data])
figure.savefig("plot.png", dpi=100)
plt.close(figure)
result = {"mean": float(line.get_ydata().mean())}"""
T_TEST = """from scipy import stats
groups = [[row["value"] for row in data if row["site"] == site] for site in ("clinic-0", "clinic-1")]
result = {"t": float(stats.ttest_ind(*groups, equal_var=False).statistic)}"""
OLS = """import pandas as pd
import statsmodels.formula.api as smf
frame = pd.DataFrame(data).reset_index(names="visit")
fit = smf.ols("value ~ visit", frame).fit()
result = {"intercept": float(fit.params["Intercept"]), "slope": float(fit.params["visit"])}"""
REGRESSION = """from sklearn.linear_model import LinearRegression
model = LinearRegression().fit([[visit] for visit in range(len(data))], [row["value"] for row in data])
result = {"intercept": float(model.intercept_), "slope": float(model.coef_[0])}"""
SEABORN = """import matplotlib.pyplot as plt
import pandas as pd
import seaborn as sns
figure, axes = plt.subplots(figsize=(6.4, 4.8))
sns.scatterplot(pd.DataFrame(data).reset_index(names="visit"), x="visit", y="value", ax=axes)
figure.savefig("plot.png", dpi=100)
plt.close(figure)
result = {"mean": float(axes.collections[0].get_offsets()[:, 1].mean())}"""

# The default environment with one small package more.
SECOND_ENVIRONMENT = "second"
_GROUP = Work("pandas group-by, 1,000 rows", 1000, GROUP_BY, _means_by_site)
# These need nothing but the sandboxes that a new service starts.
STANDING_WORKS = {
    "mean": Work("Mean of 1,000 rows", 1000, MEAN),
    "group": _GROUP,
    "plot": Work("Line plot to PNG, 1,000 rows", 1000, PLOT, draws=True),
    "large": replace(_GROUP, title="pandas group-by, 100,000 rows", count=100_000),
}
WORKS = STANDING_WORKS | {
    "t-test": Work("t-test with scipy", 1000, T_TEST, _welch_t),
    "ols": Work("OLS fit with statsmodels", 1000, OLS, _fitted_line),
    "regression": Work("Regression with scikit-learn", 1000, REGRESSION, _fitted_line),
    "seaborn": Work("seaborn plot to PNG", 1000, SEABORN, draws=True),
    "heavy": replace(_GROUP, title="Group-by under `heavy`", fields={"profile": "heavy"}),
    "second": replace(_GROUP, title="Group-by in a second environment", fields={"environment": SECOND_ENVIRONMENT}),
}
