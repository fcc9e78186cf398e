"""The console's executions, conversations and playground, in a browser."""

import json
import os
import re
import sqlite3
import subprocess
import zipfile
from urllib.parse import quote

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from console_pages import MARKUP, Console
from harness.ports import reserved_port
from harness.prerequisites import require_program
from loopback_sites import Api, serving
from playwright.sync_api import expect

BIG = 2**80 + 1
ENDLESS = "import itertools, time\nfor n in itertools.count():\n    print('tick', n)\n    time.sleep(0.05)\n"


def cells(table):
    return [row.locator("td").all_inner_texts() for row in table.locator("tbody tr").all()]


def test_a_csv_is_uploaded_plotted_and_replayed(open_console, science):
    console = open_console(science)
    page = console.page
    page.goto("/playground")
    console.choose("wäge.csv", b"day;kg\n1;70,5\n2;71,25\n")
    expect(console.card("Data")).to_contain_text("data holds 2 rows from wäge.csv")
    console.run(
        "import matplotlib.pyplot as plt\nplt.plot([row['kg'] for row in data])\n"
        "result = {'kg': sum(row['kg'] for row in data), 'staged': open('wäge.csv').read(6)}"
    )
    expect(console.card("Result").locator("dd")).to_have_text(["141.75", "day;kg"])
    expect(page.get_by_role("img", name="figure-1.png")).to_have_js_property("naturalWidth", 640)

    console.press("Open the execution", "link")
    console.press("Replay")
    expect(console.card("Replay").get_by_text("Identical.")).to_be_visible()
    expect(console.card("Lineage")).to_contain_text("same result hash")
    console.press("Open the replay", "link")
    expect(console.card("Lineage")).to_contain_text("Replay of")


def test_the_example_runs_in_both_built_in_environments(open_console, service, science):
    for running, figures in ((service, 0), (science, 1)):
        console = open_console(running)
        console.page.goto("/playground")
        console.press("Use the example")
        expect(console.card("Data")).to_contain_text("42 rows")
        console.press("Run")
        expect(console.card("Result")).to_contain_text("-0.77003891684566")
        expect(console.page.get_by_role("img", name="figure")).to_have_count(figures)


def test_output_is_watched_live_and_the_job_is_stopped(console):
    page, code = console.page, f"import tallybox\ntallybox.progress({MARKUP!r}, 0.25)\nprint({MARKUP!r})\n{ENDLESS}"
    record = console.open(code, timeout_seconds=600, profile="heavy", headers={"Prefer": "respond-async"})
    live = console.card("Live output")
    expect(live.get_by_role("progressbar")).to_have_js_property("value", 0.25)
    expect(live.locator("header")).to_contain_text(MARKUP)
    expect(live).to_contain_text(f"tick {live.inner_text().count('tick') + 5}")
    assert live.locator("pre").inner_text().startswith(f"{MARKUP}\ntick 0\ntick 1\n")
    assert live.inner_text().count("tick 0\n") == 1

    console.press("Stop")
    expect(page.locator(".status")).to_have_text("Stopped")
    expect(console.card("Output")).to_contain_text("tick 5")
    expect(page.get_by_role("button", name="Replay")).to_be_disabled()
    assert console.http.get(f"/v1/executions/{record['id']}").json()["status"] == "stopped"


def test_a_queued_job_in_the_playground_starts_survives_a_reload_and_is_stopped(open_console, start_service):
    console = open_console(start_service(TALLYBOX_MAX_RUNNING=1))
    ahead = console.post("/v1/exec", code=ENDLESS, profile="heavy", headers={"Prefer": "respond-async"})
    console.page.goto("/playground")
    console.page.get_by_label("Profile").select_option("heavy")
    console.run(ENDLESS)
    expect(console.page.locator(".status")).to_have_text("Queued")
    console.post(f"/v1/executions/{ahead['id']}/stop")
    expect(console.page.locator(".status")).to_have_text("Running")
    expect(console.card("Live output")).to_contain_text("tick 1")
    console.page.reload()
    expect(console.page.get_by_label("Python")).to_have_value(ENDLESS)
    console.press("Stop")
    expect(console.page.locator(".status")).to_have_text("Stopped")


def test_markup_stays_text_wherever_a_caller_or_a_job_can_put_it(console):
    page, conversation = console.page, f"/conversations/{quote(MARKUP + '/?#', safe='')}"
    console.post(f"/v1{conversation}/turns", id=MARKUP, question=MARKUP)
    console.post(f"/v1{conversation}/results", tool_call_id=MARKUP, tool=MARKUP, data=[{MARKUP: MARKUP}])
    code = (
        f"# </textarea>{MARKUP}\nimport sys, tallybox\ntext = [*data[0]][0]\nprint(text)\n"
        "print(text, file=sys.stderr)\nopen(text, 'w').write(text)\n"
        "tallybox.table(data, text)\ntallybox.cite(data)\nraise ValueError(text)\n"
    )
    record = console.open(code, conversation_id=MARKUP + "/?#", labels={"note": MARKUP})
    console.http.put(f"/v1/executions/{record['id']}/translations/r", json={"code": MARKUP}).raise_for_status()

    def assert_text(*places):
        for place in places:
            expect(place).to_contain_text(MARKUP)
        assert page.locator("body img, body b, [onerror]").count() == 0

    page.reload()
    cards = ["Error", "Code", "Output", "Standard error", "Files", "Cited rows", "Sources", "Run"]
    assert_text(page.locator("h1"), page.locator(".table td"), page.locator("#source-R"), *map(console.card, cards))
    with page.expect_download() as download:
        console.card("Files").get_by_role("link").click()
    assert download.value.path().read_text() == MARKUP

    console.card("Sources").get_by_role("link").click()
    assert_text(page.get_by_role("cell"), page.get_by_role("columnheader").last)
    page.get_by_label("Breadcrumb").get_by_role("link").last.click()
    assert_text(page.locator(".turn h2"), page.locator(".query"), page.locator(".run"))
    console.press("Run code on this turn", "link")
    assert_text(console.card("Data"))
    console.choose(f"{MARKUP}.json", json.dumps([{"a": 1}]).encode())
    expect(console.card("Data")).to_contain_text(f"/workspace/{MARKUP}.json")
    for path in ("/conversations", f"/?label=note%3D{quote(MARKUP)}", f"/executions/{quote(MARKUP)}", "/"):
        page.goto(path)
        assert_text(page.get_by_role("main"))
    page.goto(f"/executions/{record['id']}/edit")
    expect(page.get_by_label("Python")).to_have_value(code)


def test_a_dropped_json_file_keeps_every_digit(console):
    page, text = console.page, f'[{{"id": {BIG}, "x": 0.10000000000000000001}}]'
    page.goto("/playground")
    transfer = page.evaluate_handle(
        "text => { const t = new DataTransfer(); t.items.add(new File([text], 'data.json')); return t }", text
    )
    page.dispatch_event("main", "drop", {"dataTransfer": transfer})
    page.get_by_text("The first rows").click()
    expect(console.card("Data").get_by_role("cell")).to_have_text([str(BIG), "0.10000000000000000001"])
    console.run(
        "import tallybox\ntallybox.table(data)\ntallybox.cite(data)\nresult = [{'n': data[0]['id']}, 0.1 + 0.2]"
    )
    expect(console.card("Result").locator("pre")).to_have_text(f'[{{"n": {BIG}}}, 0.30000000000000004]')
    assert cells(page.locator(".table")) == [[str(BIG), "0.1"]]
    assert cells(console.card("Cited rows")) == [[str(BIG), "0.10000000000000000001"]]

    console.choose("broken.json", b"[1,")
    expect(console.card("Data")).to_contain_text("not valid JSON")
    expect(console.card("Result")).to_have_count(0)
    console.run("len(data)")
    expect(console.card("Error")).to_contain_text("NameError")


def test_a_file_that_could_mean_two_things_is_read_again_with_an_option(console):
    console.page.goto("/playground")
    console.choose("visits.csv", b"day,n\n01/02/2024,1\n03/04/2024,2\n")
    expect(console.card("Data")).to_contain_text("could have the day or the month first")
    console.page.get_by_label("Reading options").fill("date_order=dmy")
    console.press("Read again")
    expect(console.card("Data").locator("td")).to_have_text(["2024-02-01", "1", "2024-04-03", "2"])


def test_a_failure_is_marked_and_then_fixed_by_keyboard_alone(console):
    page, code = console.page, '\n"""Two\r\nlines"""\rrows = data\nmean = rows[0]["kilos"]'
    failed = console.open(code, data=[{"kg": 70}], return_var="mean", seed=2**62 + 1)
    expect(page.locator("mark")).to_have_text('mean = rows[0]["kilos"]')
    expect(console.card("Error")).to_contain_text(failed["error"]["hint"].replace("`", ""))
    for fact in (failed["seed"], *(failed["hashes"][name] for name in ("code", "data", "result"))):
        expect(console.card("Provenance")).to_contain_text(str(fact))

    def tab_to(target):
        for _ in range(30):
            page.keyboard.press("Tab")
            if target.evaluate("element => element === document.activeElement"):
                return
        pytest.fail("Tab never reached it")

    tab_to(page.get_by_role("link", name="Edit and run"))
    with page.expect_navigation():
        page.keyboard.press("Enter")
    tab_to(page.get_by_role("button", name="Run"))
    for _ in range(3):
        page.keyboard.press("Shift+Tab")
    page.keyboard.press("Control+End")
    page.keyboard.press("Shift+Home")
    page.keyboard.type("if rows:\nif True:\tmean = rows[0]['kg']")
    page.keyboard.press("Escape")
    page.keyboard.press("Tab")
    expect(page.get_by_label("Profile")).to_be_focused()
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("Control+Enter")
    expect(console.card("Result").locator("p")).to_have_text("70")

    console.press("Open the execution", "link")
    expect(console.card("Lineage")).to_contain_text(f"Edited from{failed['id']}")
    expect(console.card("Provenance")).to_contain_text(failed["hashes"]["data"])


def test_translations_differences_and_the_package_are_reached_from_an_execution(console):
    page, record = console.page, console.post("/v1/exec", code="import uuid\nprint(uuid.uuid4())")
    for language in ("r", "sas"):
        console.http.put(f"/v1/executions/{record['id']}/translations/{language}", json={"code": f"in_{language}"})
    page.goto(f"/executions/{record['id']}")
    expect(page.get_by_role("tab")).to_have_text(["Python", "R Not run", "SAS Not run"])
    page.get_by_role("tab", name="Python").press("ArrowLeft")
    expect(page.get_by_role("tabpanel")).to_contain_text(re.compile("Not run.*in_sas", re.DOTALL))

    console.press("Replay")
    expect(console.card("Replay").get_by_text("Different.")).to_be_visible()
    expect(console.card("Replay").get_by_role("listitem")).to_contain_text("stdout")
    with page.expect_download() as download:
        console.press("Download package", "link")
    assert {"SHA256SUMS", "run.py"} <= set(zipfile.ZipFile(download.value.path()).namelist())


def test_a_conversation_shows_queries_and_runs_in_order_and_cites_the_rows_of_their_time(console):
    page, path = console.page, "/v1/conversations/c"
    console.post(f"{path}/turns", question="First?")
    console.post(f"{path}/results", tool_call_id="bad", status="error", error="no such table")
    console.post(f"{path}/results", tool_call_id="q", data=[{"rid": f"r{n}", "n": n} for n in range(150)])
    console.post("/v1/exec", conversation_id="c", code="len(data)")
    console.post(f"{path}/results", tool_call_id="other", status="partial", data=[{"kg": None}, {"kg": 71}])
    citing = console.post("/v1/exec", conversation_id="c", code="import tallybox\ntallybox.cite(['r149', data[1]])")
    console.post(f"{path}/turns", question="Second?")
    console.post(f"{path}/results", tool_call_id="q", data=[{"rid": "r149", "n": -1}])

    page.goto("/conversations/c")
    steps = ["First?", "no such table", "150 rows", "→ 150", "Partial query", "Incomplete data", "Second?", "1 row"]
    expect(page.locator(".turn h2, .entry")).to_have_text(
        [re.compile(re.escape(step).replace("\\ ", r"\s")) for step in steps]
    )
    page.goto(f"/executions/{citing['id']}")
    expect(page.get_by_text("The data is incomplete.", exact=True)).to_be_visible()
    assert cells(console.card("Cited rows")) == [["r149", "149"], ["71"]]
    console.press("q", "link")
    console.press("Next", "link")
    expect(page.get_by_role("rowheader")).to_have_text([str(n) for n in range(100, 150)])


def test_an_empty_console_shows_a_command_that_works_and_then_its_execution(console):
    console.page.goto("/")
    command = console.page.locator("pre").inner_text()
    variables = {"PATH": os.environ["PATH"], "TALLYBOX_API_KEY": console.key}
    require_program("curl")
    subprocess.run(["sh", "-c", command], env=variables, check=True, capture_output=True, timeout=120)
    expect(console.page.locator(".run")).to_contain_text("71.5")


def test_executions_are_filtered_found_and_paged(console):
    page, runs = console.page, console.page.locator(".run code")
    first = console.post("/v1/exec", code="1 + 1", labels={"team": "a"})
    console.post("/v1/exec", code="1 / 0", labels={"team": "a"})
    console.post("/v1/exec", code="3", conversation_id="id=", require_data=False)

    def find(text, start="/"):
        page.goto(start)
        page.get_by_label("Find").fill(text)
        console.press("Filter")

    find("team=a", "/?limit=1")
    expect(runs).to_have_text(["1 / 0"])
    console.press("Older", "link")
    expect(runs).to_have_text(["1 + 1"])
    console.press("Failed", "link")
    expect(runs).to_have_text(["1 / 0"])
    for text, code in (("id=", "3"), (first["hashes"]["result"], "1 + 1")):
        find(text)
        expect(runs).to_have_text([code])
    page.get_by_label("Before").fill("2001-01-01")
    console.press("Filter")
    expect(page.get_by_text("No execution matches")).to_be_visible()
    find(f" {first['id']} ")
    expect(console.card("Result").locator("p")).to_have_text("2")
    assert page.goto("/?since=soon").status == 422
    expect(page.get_by_role("alert")).to_contain_text("since must be")


def test_every_page_fits_a_phone_and_follows_the_colour_scheme(console):
    page, long = console.page, "w" * 250
    console.post(f"/v1/conversations/{long}/turns", id=long, question=long)
    console.post(f"/v1/conversations/{long}/results", tool_call_id=long, data=[{long: long, "n": BIG}])
    code = f"import tallybox\ntallybox.table(data, '{long}')\nopen('{long}', 'w')\nresult = {{'{long}': 7**80}}"
    execution = f"/executions/{console.open(code, conversation_id=long, labels={long: long})['id']}"
    conversation = f"/conversations/{long}"
    page.set_viewport_size({"width": 320, "height": 640})
    pages = ["/", "/conversations", conversation, f"{conversation}/rows?turn={long}&call={long}", "/sign-in"]
    for path in (*pages, execution, f"{execution}/edit", f"/playground?conversation={long}"):
        assert page.goto(path).ok
        assert page.evaluate("document.documentElement.scrollWidth") == 320, path

    def brightness(scheme):
        page.emulate_media(color_scheme=scheme)
        colours = page.evaluate("['backgroundColor', 'color'].map(name => getComputedStyle(document.body)[name])")
        return [int(re.search(r"\d+", colour)[0]) > 128 for colour in colours]

    assert (brightness("light"), brightness("dark")) == ([True, False], [False, True])


def test_signing_in_leads_to_the_page_asked_for_and_signing_out_ends_it(console):
    page = console.page
    page.context.clear_cookies()
    page.goto("/playground")
    for key in ("wrong", console.key):
        page.get_by_label("API key").fill(key)
        with page.expect_navigation():
            page.keyboard.press("Enter")
        expect(page.get_by_text("unknown, revoked or expired")).to_have_count(int(key == "wrong"))
    expect(page.locator("h1")).to_have_text("Playground")
    assert page.evaluate("document.cookie") == ""
    console.press("Sign out")
    expect(page.locator("h1")).to_have_text("Sign in")
    assert page.request.get("/v1/executions").status == 401


def test_with_no_key_and_no_executor_the_console_says_why_and_still_takes_rows(open_console, start_service, tmp_path):
    absent = f"unix://{tmp_path}/absent.sock"
    console = open_console(start_service(ready=False, TALLYBOX_API_KEY=None, PYTHON_SANDBOX_DOCKER_HOST=absent))
    page = console.page
    page.goto("/sign-in?next=/playground")
    expect(page.get_by_text("Code cannot run right now.")).to_be_visible()
    expect(page.get_by_text("Sign out")).to_have_count(0)
    console.choose("a.csv", b"kg\n70\n")
    expect(console.card("Data")).to_contain_text("1 row")
    console.press("Run")
    expect(page.get_by_role("alert")).to_contain_text("Stored query results remain valid")


def test_a_disallowed_tool_leaves_records_readable_and_damaged_rows_are_never_shown(open_console, start_service):
    service = start_service(TALLYBOX_LISTEN=f"127.0.0.1:{reserved_port()}")
    console = open_console(service)
    record = console.post("/v1/exec", code="import tallybox\ntallybox.cite(data)\n'done'", data=[{"kg": 70}])
    service.stop()
    with sqlite3.connect(next((service.folder / "data").glob("*.db"))) as database:
        changed = database.execute("UPDATE chunks SET bytes = ? WHERE bytes = ?", (b'[{"kg":99}]', b'[{"kg":70}]'))
        assert changed.rowcount == 1
    database.close()
    service.env |= {"DISALLOWED_TOOLS": "python_exec"}
    service.start()

    page = console.page
    page.goto(f"/executions/{record['id']}")
    expect(console.card("Result")).to_contain_text("done")
    expect(console.card("Cited rows").get_by_role("alert")).to_contain_text("hash")
    expect(page.get_by_role("cell")).to_have_count(0)
    for name in ("Replay", "Edit and run"):
        expect(page.get_by_role("button", name=name)).to_be_disabled()
    page.goto("/playground")
    expect(page.get_by_role("main")).to_contain_text("python_exec is turned off")
    assert page.goto(f"/executions/{record['id']}/edit").status == 403


PLOTLY = "import numpy as np, plotly.express as px, plotly.graph_objects as go\n"


def chart(page, number=1):
    element = page.get_by_title(f"The figure figure-{number}.plotly.json")
    element.scroll_into_view_if_needed()
    expect(element.content_frame.locator(".main-svg").first).to_be_visible()
    return element.element_handle().content_frame()


def test_plotly_figures_are_drawn_and_their_text_is_never_markup(open_console, science):
    console = open_console(science)
    code = PLOTLY + (
        "px.bar(x=['a', 'b', 'c'], y=np.array([3.5, 1, 2]), title=title).show()\n"
        "px.scatter(x=np.arange(2000), y=np.random.rand(2000))"
    )
    title = "</script><!--<script>alert(1)</script> ยอดขาย"
    console.open(code, variables={"title": title}, timeout_seconds=60)
    bars = chart(console.page)
    expect(bars.locator(".gtitle")).to_have_text(title)
    expect(bars.locator(".bars .point")).to_have_count(3)
    bars.locator(".bars .point").first.hover(force=True)
    expect(bars.locator(".hovertext")).to_contain_text("y=3.5")
    points = chart(console.page, 2)
    expect(points.locator("canvas.gl-canvas-context")).to_be_visible()
    expect(points.locator("#note")).to_be_empty()


def test_a_plotly_frame_reaches_neither_the_cookie_nor_the_network(browser, science):
    code = PLOTLY + (
        "figure = go.Figure(go.Bar(y=[1]))\nfigure.add_layout_image(source=url, sizex=1, sizey=1)\n"
        """figure.update_layout(title=f'<a href="{url}" target="_self">Link</a>')"""
    )
    with serving(Api) as site, browser.new_context(base_url=science.url) as context:
        page, url = context.new_page(), f"{site.url}/bytes/1"
        record = Console(page, science).open(code, variables={"url": url}, timeout_seconds=60)
        frame = chart(page)
        expect(frame.locator("#note")).to_contain_text("The console does not fetch it")
        frame.get_by_text("Link").click(force=True)

        # As if a script of the figure's own had come to run.
        for attempt in ("document.cookie", "parent.document.title", "localStorage.length", "top.location = url"):
            outcome = frame.evaluate(f"url => {{ try {{ {attempt} }} catch (error) {{ return error.name }} }}", url)
            assert outcome == "SecurityError", attempt
        for target in (url, f"{science.url}/v1/executions"):
            assert frame.evaluate("url => fetch(url, {mode: 'no-cors'}).then(() => 'sent', () => 'no')", target) == "no"
        load = """url => new Promise((done) => document.body.append(Object.assign(document.createElement('script'),
            {src: url, nonce: document.querySelector('script[nonce]').nonce, onload: done, onerror: done})))"""
        frame.evaluate(load, url)
        assert frame.evaluate("url => open(url)", url) is None
        assert site.connections == 0
        # Chromium opens a connection for a navigation before it checks the policy, and then sends nothing on it.
        with page.expect_console_message(lambda said: "frame-src" in said.text):
            frame.evaluate("url => { location = url }", url)
        assert (site.requests, page.url) == (0, f"{science.url}/executions/{record['id']}")

        # The site is within this browser's reach, and the frame's document is no one else's to see.
        assert page.goto(url).ok and site.requests > 0
        path = f"/executions/{record['id']}/figures/figure-1.plotly.json"
        stranger = science.client(science.call("POST", "/v1/keys", json={"tenant": "stranger"})["key"])
        assert (stranger.get(path).status_code, science.client(None).get(path).status_code) == (404, 303)
        assert science.http.get(path.replace("figure-1", "figure-2")).status_code == 404


@pytest.mark.parametrize("media_type", ["application/vnd.apache.parquet", "application/vnd.apache.arrow.stream"])
def test_a_large_table_is_shown_a_page_at_a_time(console, media_type):
    count, sink = 1_000_050, pa.BufferOutputStream()
    noon = pa.scalar(43_200, pa.timestamp("s", "Asia/Tokyo"))
    table = pa.table({"n": range(2**60, 2**60 + count), "note": pa.repeat("<b>", count), "at": pa.repeat(noon, count)})
    with (pq.ParquetWriter if "parquet" in media_type else pa.ipc.new_stream)(sink, table.schema) as writer:
        writer.write_table(table, 100_000)
    path, headers = "/v1/conversations/c/results?tool_call_id=big", {"Content-Type": media_type}
    assert console.http.post(path, content=sink.getvalue().to_pybytes(), headers=headers).status_code == 201
    console.page.goto("/conversations/c")
    console.press("big", "link")
    console.press("Last", "link")
    expect(console.page.get_by_text("1,000,001 to 1,000,050 of")).to_be_visible()
    assert cells(console.page.get_by_role("table"))[-1][-3:] == [str(2**60 + count - 1), "<b>", "1970-01-01T12:00:00Z"]


def test_a_turn_shows_its_sql_its_refusals_and_the_earlier_rows_that_it_used(console):
    results, sql = "/v1/conversations/c/results", f"SELECT kg FROM visits -- {MARKUP}"
    console.post(results, tool_call_id="q", status="pending", arguments={"sql": sql})
    assert console.http.post("/v1/exec", json={"conversation_id": "c", "code": MARKUP}).status_code == 409
    console.post(results, tool_call_id="q", table_name="visits", data=[{"kg": 70}])
    console.post("/v1/exec", conversation_id="c", code="data")
    console.post("/v1/conversations/c/turns")
    console.open("1", conversation_id="c", earlier=["visits"])
    expect(console.card("Sources")).to_contain_text("visitsEarlier turn")
    console.press("visits", "link")
    expect(console.page.get_by_text(sql)).to_be_visible()

    console.page.goto("/conversations/c")
    query, refusal, run = console.page.locator(".turn").first.locator(".entry").all_inner_texts()
    assert sql in query
    assert all(part in refusal for part in ("Refused", "source_pending", "has not finished", MARKUP))
    assert "Succeeded" in run
