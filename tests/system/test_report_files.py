"""Charts and reports from the default environment, through the service and through a package."""

import pytest
from harness.jobs import sha256
from harness.packages import download, run_py, verdicts, verify

PLOTLY_TYPE = "application/vnd.plotly.v1+json"
REPORT = """
import docx, duckdb, matplotlib.pyplot as plt, pandas as pd, plotly.express as px, pypdf, sympy, time, xlrd
from reportlab.platypus import Image, Paragraph, SimpleDocTemplate
visits = pd.DataFrame(data)
totals = duckdb.sql('select ward, sum(kg) as kg from visits group by ward order by ward').df()
px.bar(totals, x='ward', y='kg').show()
plt.bar(totals.ward, totals.kg); plt.savefig('totals.png')
totals.to_excel('totals.xlsx')
document = docx.Document(); document.add_picture('totals.png'); document.save('report.docx')
SimpleDocTemplate('report.pdf').build([Paragraph(' '.join(totals.ward)), Image('totals.png', 320, 240)])
time.sleep(2)
result = [len(pypdf.PdfReader('report.pdf').pages), str(sympy.diff(sympy.sympify('x**2')))]
"""


@pytest.fixture(scope="module")
def report(science):
    rows = [{"ward": ward, "kg": 70.5} for ward in ("ผู้ป่วย", "बच्चे", "🚑", "内科")]
    record = science.exec(REPORT, data=rows, timeout_seconds=90, profile="heavy")
    assert (record["result"], record["stderr"], record["warnings"]) == ([1, "2*x"], "", []), record["text"]
    return record


def test_a_plotly_figure_is_listed_told_to_the_model_and_downloaded(science, report):
    chart, plot = report["figures"]
    assert (chart["name"], chart["media_type"], plot["name"]) == ("figure-1.plotly.json", PLOTLY_TYPE, "figure-2.png")
    assert "Figures: figure-1.plotly.json (" in report["text"]
    for path in (f"/v1/files/{chart['id']}", f"/v1/executions/{report['id']}/outputs?name=figures/{chart['name']}"):
        reply = science.http.get(path)
        assert (reply.headers["content-type"], sha256(reply.content)) == (PLOTLY_TYPE, chart["sha256"])
        assert reply.json()["data"][0]["type"] == "bar"


def test_charts_and_reports_replay_as_identical(science, report):
    again = science.call("POST", f"/v1/executions/{report['id']}/replay")
    assert (again["verdict"], again["differences"]) == ("identical", [])


def test_their_package_verifies_and_reruns_as_identical(science, report, tmp_path):
    package = download(science, f"/v1/executions/{report['id']}", tmp_path / "package")
    for status, output in (verify(tmp_path, package), run_py(package, "--check")):
        assert status == 0, output
    output = verify(tmp_path, "--run", package)[1]
    assert verdicts(output) == {report["id"]: "identical"}, output
