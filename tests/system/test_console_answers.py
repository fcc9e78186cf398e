"""A checked answer on its conversation's page, in a browser."""

from console_pages import MARKUP
from playwright.sync_api import expect


def test_each_number_of_an_answer_links_to_its_source(console):
    page, path = console.page, "/v1/conversations/c"
    console.post(f"{path}/turns", question="Under 72.5?")
    console.post(f"{path}/results", tool_call_id="q", data=[{"kg": 70.1}, {MARKUP: 72.9}])
    record = console.post("/v1/exec", code="sum(sum(row.values()) for row in data) / 2", conversation_id="c")
    text = f"😀 {MARKUP.replace('1', '')} It is 71.5, from 72.9, not 72.5 or 75.1."
    answer = console.post(f"{path}/answers", text=text)
    page.goto("/conversations/c")
    shown = page.locator(".answer")
    expect(shown.locator(".said")).to_have_text(text)
    expect(shown).to_contain_text("Unsupported")
    expect(shown).to_contain_text("75.1: No source. The nearest computed value is 71.5")
    assert [mark.get_attribute("class") for mark in shown.locator("mark").all()] == [
        n["status"] for n in answer["numbers"]
    ]
    assert "payload" in page.request.get(shown.get_by_role("link", name="Receipt").get_attribute("href")).json()

    console.press("72.5", role="link")
    expect(page.locator(":target h2")).to_have_text("Under 72.5?")
    console.press("71.5", role="link")
    expect(page).to_have_url(f"/executions/{record['id']}")
    page.go_back()
    console.press("72.9", role="link")
    expect(page.get_by_role("cell", name="72.9")).to_be_visible()
