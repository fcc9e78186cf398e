"""The programs in docs/recipes.md, run as they are written against a service with the default environment."""

import json
import os
import re
import subprocess
import sys

import pytest
from harness.packages import verify
from harness.service import ROOT

SECTIONS = re.split(r"^## ", (ROOT / "docs/recipes.md").read_text(), flags=re.MULTILINE)[1:]
RECIPES = {
    section.partition("\n")[0]: dict(re.findall(r"```(\w+)\n(.*?)```", section, re.DOTALL)) for section in SECTIONS
}


@pytest.fixture
def follow(science, tmp_path):
    """Runs a recipe in an empty folder, checks that it prints what the page says, and returns the folder."""

    def follow(title):
        source = str(ROOT / "clients/python/src")
        env = os.environ | {"TALLYBOX_URL": science.url, "TALLYBOX_API_KEY": science.key, "PYTHONPATH": source}
        command = [sys.executable, "-c", RECIPES[title]["python"]]
        done = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True, timeout=300)
        assert (done.returncode, done.stderr, done.stdout) == (0, "", RECIPES[title]["text"])
        return tmp_path

    return follow


@pytest.mark.parametrize("title", [title for title in RECIPES if title not in ("A chart", "A report")])
def test_a_recipe_prints_what_the_page_says(follow, title):
    follow(title)


def test_the_chart_recipe_saves_both_figures(follow):
    folder = follow("A chart")
    (line,) = json.loads((folder / "figure-1.plotly.json").read_text())["data"]
    assert [day[:10] for day in line["x"]] == ["2031-01-06", "2031-01-13", "2031-01-20"]
    assert (folder / "figure-2.png").read_bytes().startswith(b"\x89PNG")


def test_the_report_recipe_saves_three_documents_and_a_package_that_verifies(follow, require):
    folder = follow("A report")
    assert require("pandas").read_excel(folder / "fees.xlsx").values.tolist() == [["east", 0.3], ["west", 5]]
    assert "0.30" in require("pypdf").PdfReader(folder / "fees.pdf").pages[0].extract_text()
    assert require("docx").Document(str(folder / "fees.docx")).paragraphs[1].text == "east: 0.30"
    status, output = verify(folder, folder / "fees-package.zip")
    assert status == 0, output
