"""The console in headless Chromium, against the real service. Each test has a tenant, and so a console, of its own."""

import re
import uuid

import pytest
from harness.prerequisites import require_program
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=60_000)

MARKUP = "<img src=x onerror=alert(1)>\"'&amp;<b>"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=require_program("chromium"))


class Console:
    """A signed-in page, and the API under the same key."""

    def __init__(self, page, service):
        self.page = page
        self.key = service.key and service.call("POST", "/v1/keys", json={"tenant": uuid.uuid4().hex})["key"]
        self.http = service.client(self.key)
        if self.key:
            page.request.post("/sign-in", form={"key": self.key}, max_redirects=0)

    def post(self, path, headers=None, **body):
        reply = self.http.post(path, json=body, headers=headers)
        assert reply.is_success, reply.text
        return reply.json()

    def open(self, code, **fields):
        """Runs code through the API, and opens its page."""
        record = self.post("/v1/exec", code=code, **fields)
        self.page.goto(f"/executions/{record['id']}")
        return record

    def card(self, name):
        return self.page.get_by_role("region", name=name, exact=True)

    def press(self, name, role="button"):
        self.page.get_by_role(role, name=name, exact=True).click()
        # A new page reacts only once its scripts have loaded.
        self.page.wait_for_load_state()

    def choose(self, name, content):
        self.page.get_by_label("Drop a file").set_input_files({"name": name, "mimeType": "", "buffer": content})

    def run(self, code):
        self.page.get_by_label("Python").fill(code)
        self.press("Run")


@pytest.fixture
def open_console(browser):
    """Afterwards, fails on any script error, dialog, breach of the policy or request to another origin."""
    contexts, trouble = [], []

    def open_console(service):
        contexts.append(browser.new_context(base_url=service.url))
        page = contexts[-1].new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", trouble.append)
        page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda said: re.search("Security Policy|Trusted", said.text) and trouble.append(said.text))
        page.on("request", lambda sent: sent.url.startswith(f"{service.url}/") or trouble.append(sent.url))
        return Console(page, service)

    yield open_console
    for context in contexts:
        context.close()
    assert not trouble


@pytest.fixture
def console(open_console, service):
    return open_console(service)
