"""The example page in headless Chromium, on another origin than the service's."""

import os
import subprocess

import pytest
from harness.ports import reserved_port
from harness.prerequisites import require_program
from harness.waiting import until
from playwright.sync_api import expect, sync_playwright
from typescript_tools import program

expect.set_options(timeout=60_000)

MARKUP = "<img src=x onerror=alert(1)><b>&amp;"
ENDLESS = f"import time\nwhile True:\n    print({MARKUP!r})\n    time.sleep(0.05)"


@pytest.fixture
def example(workspace, start_service):
    """The example's address, and a service that lets pages from there call it."""
    port = reserved_port()
    origin = f"http://127.0.0.1:{port}"
    service = start_service(TALLYBOX_CORS_ORIGINS=origin)
    env = os.environ | {"TALLYBOX_URL": service.url, "TALLYBOX_API_KEY": service.key, "PORT": str(port)}
    command = [program("node"), "example/server.js"]
    with subprocess.Popen(command, cwd=workspace / "package", env=env, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert origin in server.stdout.readline()
            yield origin, service
        finally:
            server.kill()


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=require_program("chromium")).new_page()


def test_the_page_runs_code_with_a_token(example, page):
    origin, service = example
    requests, errors = [], []
    page.on("request", lambda request: requests.append(request))
    page.on("pageerror", lambda error: errors.append(error))
    with page.expect_response("**/session") as reply:
        page.goto(origin)
    session = reply.value.json()
    log, result = page.get_by_role("log"), page.get_by_role("status")

    page.get_by_role("button", name="Run").click()
    expect(result).to_have_text('{"cents":1175,"last_order":9007199254740995}')
    expect(log).to_have_text("Tea 450 Scones 725")

    page.get_by_label("Python").fill(ENDLESS)
    page.get_by_role("button", name="Run").click()
    expect(log).to_contain_text(MARKUP)
    expect(log.locator("*")).to_have_count(0)
    page.get_by_role("button", name="Stop").click()
    expect(result).to_have_text("Stopped.")
    until(lambda: service.call("GET", "/v1/executions?status=stopped")["items"], "the job to be stopped")

    service.call("POST", f"/v1/conversations/{session['conversation_id']}/turns", json={})
    page.get_by_role("button", name="Run").click()
    expect(result).to_contain_text(session["turn_id"])

    credentials = {request.headers.get("authorization") for request in requests if request.url.startswith(service.url)}
    assert credentials == {f"Bearer {session['token']}"}
    assert service.key not in page.content() + reply.value.text()
    assert not errors
