"""The README's examples, run as they are written, and what the manual refers to."""

import json
import os
import re
import subprocess
import sys

from harness.service import ROOT
from harness.waiting import until

README = (ROOT / "README.md").read_text()
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def block(language, holding):
    (found,) = (code for code in re.findall(rf"```{language}\n(.*?)```", README, re.DOTALL) if holding in code)
    return found


def shell(script):
    env = os.environ | {"no_proxy": "127.0.0.1"}
    return subprocess.run(
        ["sh", "-ec", script], env=env, check=True, capture_output=True, text=True, timeout=120
    ).stdout


def test_the_curl_example_and_the_line_printed_at_start_both_give_the_mean(start_service):
    service = start_service(TALLYBOX_API_KEY=None)
    replies = shell(block("sh", "curl").replace("http://127.0.0.1:8080", service.url))
    for promised in ('"result":71.5', '"supported":false', '"nearest":71.5'):
        assert promised in README and promised in replies
    printed = until(lambda: re.search(r"curl .*\n", service.log()), "the curl line")
    assert json.loads(shell(printed[0]))["result"] == 71.5


def test_the_integration_runs_and_is_the_quickstart(service):
    code = block("python", "tallybox_client")
    assert code == (ROOT / "examples/quickstart.py").read_text()
    assert sum(bool(line) for line in code.splitlines()) <= 10
    settings = {"TALLYBOX_URL": service.url, "TALLYBOX_API_KEY": service.key, "PYTHONPATH": "clients/python/src"}
    said = subprocess.check_output([sys.executable, "-c", code], env=settings, cwd=ROOT, text=True, timeout=120)
    assert "Result:\n6.25" in said


def test_every_link_in_the_manual_leads_somewhere():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in headings], page


def test_every_test_that_a_guarantee_names_exists():
    sources = [
        path for folder in ("src", "tests") for path in (ROOT / folder).rglob("*") if path.suffix in (".rs", ".py")
    ]
    defined = {name for path in sources for name in re.findall(r"(?:fn|def) (?:test_)?(\w+)", path.read_text())}
    guarantees = (ROOT / "docs/security.md").read_text().partition("## Guarantees")[2]
    named = set(re.findall(r"`((?:[a-z0-9]+_){3,}[a-z0-9]+)`", guarantees))
    assert len(named) > 20
    assert named - defined == set()
