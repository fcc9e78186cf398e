"""A job's tool calls on its page, in a browser."""

from console_pages import MARKUP
from playwright.sync_api import expect
from tool_calls import IMPORTS, TOOLS


def test_the_page_shows_each_call_as_text_and_follows_the_job(console):
    page, code = console.page, f"rows = call('visits')\ntallybox.cite(rows)\ncall('lab', patient=7, note={MARKUP!r})"
    record = console.post("/v1/exec", code=IMPORTS + code, tools=TOOLS, conversation_id="c")

    def answer(number, result):
        console.post(
            f"/v1/executions/{record['id']}/tool-results",
            results=[{"id": f"{record['id']}_{number}", "result": result}],
        )

    answer(1, [{"kg": 70.5}])
    page.goto(f"/executions/{record['id']}")
    calls = page.get_by_role("region", name="Tool calls").get_by_role("listitem")
    expect(calls).to_contain_text(["visits {}1 row", "Waiting"])
    answer(2, "fine")
    expect(calls.last).to_contain_text('"fine"')
    expect(calls.last).to_contain_text("<")
    expect(page.get_by_role("cell", name="70.5")).to_be_visible()
    console.press("1 row", role="link")
    expect(page.get_by_role("cell", name="70.5")).to_be_visible()
