"""Notebooks in the console, in a browser."""

from console_pages import MARKUP
from playwright.sync_api import expect


def test_a_notebook_is_shown_as_one_with_its_warnings_and_takes_another_cell(console):
    page, path = console.page, "/v1/conversations/weights"
    console.http.put(path, json={"defaults": {"notebook": True}})
    console.post(f"{path}/results", tool_call_id="q1", data=[{"kg": 70}])
    first = console.post("/v1/exec", conversation_id="weights", code=f"kg = data[0]['kg']\nprint({MARKUP!r})")
    console.http.put(f"/v1/notebooks/{first['notebook']['id']}/files/in/{MARKUP}.txt", content="kept")
    console.post(f"{path}/turns")

    page.goto("/conversations/weights")
    console.press("Open its notebook", "link")
    expect(page.get_by_role("article", name="Cell 1")).to_contain_text(MARKUP)
    console.run("print('on', flush=True)\nwhile True: pass")
    expect(console.card("Live output")).to_contain_text("on")
    console.press("Stop")
    expect(page.get_by_role("article", name="Cell 2")).to_contain_text("Stopped")
    console.run("kg + 1")
    third = page.get_by_role("article", name="Cell 3")
    expect(third.get_by_role("region", name="Result")).to_contain_text("71")
    expect(third).to_contain_text("It read values from an earlier turn's rows. kg (cell 1)")
    expect(page.get_by_label("Python")).to_have_value("")

    with page.expect_download() as download:
        console.press(f"in/{MARKUP}.txt", "link")
    assert download.value.path().read_text() == "kept"
    page.set_viewport_size({"width": 320, "height": 640})
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    console.press("Cell 3", "link")
    console.press("Cell 3 of a notebook", "link")
    page.goto("/notebooks")
    expect(page.get_by_role("listitem")).to_contain_text("3 cells")


def test_a_refused_cell_keeps_its_code_and_a_long_notebook_is_paged(console):
    page = console.page
    notebook = console.post("/v1/notebooks", conversation_id="long")["id"]
    for number in range(27):
        console.post("/v1/exec", notebook_id=notebook, code=str(number))
    console.post("/v1/conversations/long/results", tool_call_id="q1", status="pending")
    page.goto(f"/notebooks/{notebook}")
    expect(page.get_by_role("article")).to_have_count(25)
    console.run("len(data)")
    expect(page.get_by_role("alert")).to_contain_text("q1")
    expect(page.get_by_label("Python")).to_have_value("len(data)")
    console.press("Older", "link")
    expect(page.get_by_role("article").get_by_role("heading", name="Cell")).to_have_text(["Cell 1", "Cell 2"])
