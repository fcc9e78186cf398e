"""plotly figures, which come back as JSON."""

import json

import pytest
from jobs import PLOTS, needs, result, succeeded

pytestmark = needs("plotly")

BAR = "import plotly.graph_objects as go, plotly.io as pio\nfig = go.Figure(go.Bar(x=['a', 'b'], y=[3, 1]))\n"
FIRST = "figure-1.plotly.json"


def charts(outcome):
    names = [name for name in succeeded(outcome).parts if name.endswith(".plotly.json")]
    return {name.removeprefix("figures/"): json.loads(outcome.parts[name]) for name in names}


@pytest.mark.parametrize(
    "ending",
    [
        "fig.show()",
        "fig.show(renderer='browser', config={'displayModeBar': False})",
        "pio.renderers.default = 'notebook'\nfig.show()",
        "pio.show(fig.to_dict())",
        "from plotly.offline import init_notebook_mode, iplot\ninit_notebook_mode(connected=True)\niplot(fig)",
        "display(fig)",
        "fig",
        "fig.update_layout(title='Visits')",
        "fig.show()\ndisplay(fig)\nfig",
    ],
)
def test_a_figure_is_captured_once_however_it_is_shown(warm, ending):
    outcome = warm(BAR + ending)
    ((name, chart),) = charts(outcome).items()
    assert (name, chart["data"]) == (FIRST, [{"x": ["a", "b"], "y": [3, 1], "type": "bar"}])
    assert (outcome.parts["stdout"], outcome.parts["stderr"], outcome.exit["warnings"]) == (b"", b"", [])
    assert "result.json" not in outcome.parts


def test_a_result_names_its_figures(warm):
    assert result(warm(BAR + "result = fig")) == {"figure": FIRST}
    outcome = warm(BAR + "fig.show()\nresult = {'n': 2, 'chart': fig}")
    assert (result(outcome), list(charts(outcome))) == ({"n": 2, "chart": {"figure": FIRST}}, [FIRST])


def test_a_figure_that_is_blank_or_never_shown_is_not_captured(warm):
    assert charts(warm(BAR + "go.Figure().show()\nprint('done')")) == {}


def test_figures_of_both_kinds_share_their_numbers_and_their_limit(warm):
    code = PLOTS + BAR + "plt.plot([1]); plt.show()\nfig.show(height=300)\nfig.show()"
    outcome = warm(code, limits={"figures": 2})
    assert "figures/figure-1.png" in outcome.parts
    assert {name: chart["layout"]["height"] for name, chart in charts(outcome).items()} == {"figure-2.plotly.json": 300}
    assert outcome.exit["left_out"] == [{"part": "figures", "kept": 2, "total": 3, "unit": "items"}]


def test_a_figure_and_its_page_have_the_same_bytes_warm_or_cold(warm, run):
    code = """
import numpy as np, pandas as pd, plotly.express as px
frame = pd.DataFrame({'day': pd.date_range('2024-01-01', periods=9), 'kg': np.random.rand(9), 'ward': list('abc') * 3})
fig = px.line(frame, x='day', y='kg', color='ward')
fig.write_html('chart.html', include_plotlyjs=False)
fig.show()
"""
    first, second = (succeeded(start(code, timeout_seconds=60)).parts for start in (warm, run))
    assert {f"figures/{FIRST}", "files/chart.html"} <= first.keys() and first == second


def test_what_needs_a_browser_or_the_web_says_so(warm):
    assert "draw it with matplotlib" in warm(BAR + "fig.write_image('a.png')").exit["message"]
    (warning,) = warm(BAR + "go.Figure(go.Choropleth(locations=['FRA'], z=[1]))").exit["warnings"]
    assert "the console cannot draw them" in warning
