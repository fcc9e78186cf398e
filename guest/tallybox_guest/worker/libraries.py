"""For each library that is worth more than a plain import: the modules that jobs use of it, and a small sample job.

The samples only compute and draw. One that set an option or a style would change the job that follows.
"""

from __future__ import annotations

# Any job may be given a sandbox that has these. They come first, in this order.
COMMON = ("stdlib", "numpy", "pandas", "matplotlib")

_STANDARD = "collections csv dataclasses datetime decimal fractions functools itertools json linecache math"
_MORE_STANDARD = "operator pathlib random re statistics string textwrap time typing tallybox"
MODULES = {
    "stdlib": f"{_STANDARD} {_MORE_STANDARD}",
    "numpy": "numpy numpy.random",
    "matplotlib": "matplotlib.pyplot",
    "plotly": "plotly.express plotly.graph_objects",
    "scipy": "scipy.stats",
    "sklearn": "sklearn.linear_model sklearn.metrics sklearn.model_selection sklearn.preprocessing sklearn.cluster "
    "sklearn.decomposition sklearn.ensemble sklearn.pipeline",
    "statsmodels": "statsmodels.api statsmodels.formula.api",
}
# These make random generators as they are imported, but no job draws from those. Any other package's might be used, and
# would not follow the job's seed if they were made ahead.
MAKE_UNUSED_GENERATORS = {"scipy", "sklearn"}

PLAIN_JOB = """
import json, statistics
values = [row["value"] for row in data if row["value"] is not None]
text = json.dumps(data[0]) + f"{statistics.mean(values):.2f}"
result = {"mean": sum(values) / len(values), "groups": sorted({row["group"] for row in data})}
"""
GROUP_BY_JOB = """
import pandas as pd
frame = pd.DataFrame(data)
means = frame.groupby("group")["value"].mean()
totals = df.groupby("group")["count"].sum()
result = {"means": means.round(2).to_dict(), "table": means}
"""
SAMPLES = {
    "stdlib": PLAIN_JOB,
    "numpy": """
import numpy as np
values = np.array([row["value"] for row in data])
result = [values.mean(), values.std(), np.median(values), np.percentile(values, [5, 95]), str(values)]
""",
    "pandas": GROUP_BY_JOB
    + """
frame["date"] = pd.to_datetime(frame["date"])
summary = frame.groupby("group").agg(n=("rid", "count"), total=("value", "sum")).reset_index()
text = [str(frame.head()), str(frame["value"].describe()), str(frame["group"].value_counts())]
result = [summary.sort_values("total"), summary.to_dict("records"), frame[frame["value"] > 1].dropna()]
""",
    "matplotlib": """
import matplotlib.pyplot as plt
plt.plot([row["value"] for row in data], label="value")
plt.title("Title")
plt.xlabel("x")
plt.legend()
""",
    "lifelines": """
from lifelines import KaplanMeierFitter
result = KaplanMeierFitter().fit(df["value"] + 1, df["count"] % 2).median_survival_time_
""",
    "plotly": """
import plotly.express as px
px.line(df, x="count", y="value", color="group")
""",
    "plotnine": """
from plotnine import aes, geom_point, ggplot
ggplot(df, aes("count", "value", color="group")) + geom_point()
""",
    "scipy": """
from scipy import stats
values, counts = [row["value"] for row in data], [row["count"] % 5 for row in data]
result = [stats.ttest_ind(values, counts), stats.pearsonr(values, counts), stats.linregress(counts, values)]
""",
    "seaborn": """
import seaborn as sns
sns.scatterplot(data=df, x="count", y="value", hue="group")
""",
    "sklearn": """
from sklearn.linear_model import LinearRegression
inputs, values = [[row["count"] % 5] for row in data], [row["value"] for row in data]
result = LinearRegression().fit(inputs, values).score(inputs, values)
""",
    "statsmodels": """
import statsmodels.formula.api as smf
fit = smf.ols("value ~ group", df).fit()
text = str(fit.summary())
result = [fit.params, fit.pvalues]
""",
}
