"""Ordinary analysis on `science`, from the request to the reply and the downloads."""

import hashlib
import io
import json
import urllib.parse
import uuid

import openpyxl
import pytest
from analyses import FRAME, visits
from PIL import Image

XLSX = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
ROWS = [
    {"zip": "00420", "name": "Müller", "kg": 1070.5, "id": 12345678901234},
    {"zip": "10115", "name": "NA", "kg": None, "id": 2},
]


def post_rows(service, body, media_type, **parameters):
    name, headers = uuid.uuid4().hex, {"Content-Type": media_type}
    path = f"/v1/conversations/{name}/results"
    return name, service.http.post(path, params={"tool_call_id": "q1", **parameters}, content=body, headers=headers)


def test_a_cold_sandbox_imports_the_whole_stack_without_a_warning(science):
    code = "import scipy.stats, statsmodels.api, sklearn.linear_model, plotnine, lifelines"
    record = science.exec(code, timeout_seconds=30)
    assert (record["status"], record["stderr"], record["warnings"]) == ("succeeded", "", []), record["text"]
    assert (record["metrics"]["start"], record["environment"]["name"]) == ("cold", "science")


def test_values_keep_every_digit_and_one_without_a_json_form_costs_nothing_else(science):
    code = (
        "import datetime, decimal, numpy as np, pandas as pd\n"
        "result = {'big': 2**70 + 1, 'sum': 0.1 + 0.2, 'whole': 7.0, 'money': decimal.Decimal('1.10'), 'odd': object(),"
        " 'gaps': [np.nan, pd.NA, pd.NaT, -np.inf], 'day': datetime.date(2031, 5, 6), (1, 'a'): {np.int8(2), 1}}"
    )
    record = science.exec(code)
    assert json.dumps(record["result"]) == (
        '{"big": 1180591620717411303425, "sum": 0.30000000000000004, "whole": 7.0, "money": "1.10", '
        '"odd": "<object object>", "gaps": [null, null, null, "-Infinity"], "day": "2031-05-06", "[1,\\"a\\"]": [1, 2]}'
    )
    assert len(record["warnings"]) == 1 and record["warnings"][0] in record["text"]


def test_tables_keep_their_labels_and_a_long_one_can_be_fetched_whole(science):
    code = (
        FRAME + "display(df.groupby('site').size().rename('n'))\nresult = {'long': pd.DataFrame({'n': range(50_000)})}"
    )
    record = science.exec(code, data=visits())
    counts, long = record["tables"]
    sites = [row["site"] for row in visits() if row["kg"] is not None]
    assert (counts["columns"], counts["rows"]) == (["site", "n"], [[s, sites.count(s)] for s in sorted(set(sites))])
    assert f"| Lyon | {sites.count('Lyon')} |" in record["text"]
    assert (long["name"], long["total_rows"], record["output_incomplete"]) == ("long", 50_000, True)
    whole = science.call("GET", f"/v1/executions/{record['id']}/outputs", params={"name": long["part"]})
    assert whole["rows"][: len(long["rows"])] == long["rows"] and whole["rows"][-1] == [49_999]


def test_figures_of_all_three_libraries_come_back_once_each_as_drawn(science):
    code = FRAME + (
        "import matplotlib.pyplot as plt, plotnine as p9, seaborn as sns\n"
        "plt.bar(['東京', 'さくら'], [1, -2], color='#ff0000'); plt.show(); plt.figure()\n"
        "(p9.ggplot(df, p9.aes('age', 'kg')) + p9.geom_point(color='#00ff00')).show()\n"
        "sns.scatterplot(df, x='age', y='kg', color='#0000ff')"
    )
    record = science.exec(code, data=visits(), timeout_seconds=30)
    assert (record["stderr"], record["files"], "result" in record) == ("", [], False), record["text"]
    for figure, colour in zip(record["figures"], [(255, 0, 0), (0, 255, 0), (0, 0, 255)], strict=True):
        reply = science.http.get(f"/v1/files/{figure['id']}")
        assert (reply.headers["content-type"], hashlib.sha256(reply.content).hexdigest()) == (
            "image/png",
            figure["sha256"],
        )
        assert colour in {found for _, found in Image.open(io.BytesIO(reply.content)).convert("RGB").getcolors(1 << 20)}


def test_a_written_file_keeps_its_name_is_only_a_download_and_can_be_staged_for_the_next_job(service):
    (file,) = service.exec("import os\nos.mkdir('out')\nopen('out/体重 é.html', 'w').write('<p>70</p>')")["files"]
    reply = service.http.get(f"/v1/files/{file['id']}")
    disposition = urllib.parse.unquote(reply.headers["content-disposition"])
    assert reply.text == "<p>70</p>" and disposition.startswith("attachment") and "体重 é.html" in disposition
    following = service.exec("open('out/体重 é.html').read()", files=[file["id"]])
    assert (following["result"], following["files"]) == ("<p>70</p>", [])


def test_a_100_mb_file_is_analysed_under_heavy_while_the_service_stays_below_150_mib(science):
    megabyte = (b"7," + b"x" * 97 + b"\n") * 10_000
    file = science.call("POST", "/v1/files?name=big.csv", content=(megabyte for _ in range(100)))
    code = "import pandas as pd\npd.read_csv('big.csv', header=None)[0].sum()"
    assert science.http.post("/v1/exec", json={"code": code, "files": [file["id"]]}).json()["code"] == "too_large"
    assert science.exec(code, files=[file["id"]], profile="heavy")["result"] == 7_000_000
    assert science.memory("VmHWM") < 150 << 20


def test_what_exceeds_a_cap_is_left_out_and_named(start_service):
    service = start_service(TALLYBOX_STANDARD_LIMITS="tables=2,output_bytes=1MiB")
    code = (
        "import tallybox\nfor n in range(3): tallybox.table([{'n': n}])\n"
        "open('big.bin', 'wb').write(bytes(2 << 20)); open('small.txt', 'w').write('kept')"
    )
    record = service.exec(code)
    assert (len(record["tables"]), [file["name"] for file in record["files"]]) == (2, ["small.txt"])
    assert record["output_incomplete"] and "tables (2 of 3" in record["text"] and "big.bin" in record["text"]


def test_citations_name_rids_or_positions_and_an_invented_one_fails(service):
    name, _ = post_rows(service, "kg\n70\n71\n", "text/csv")
    service.call("POST", f"/v1/conversations/{name}/results", json={"tool_call_id": "q2", "data": visits(3)})
    record = service.exec("from tallybox import cite\ncite('r2'); cite(results[0]['data'][1])", conversation_id=name)
    assert record["citations"] == [
        {"tool_call_id": "q2", "rid": "r2", "position": 2},
        {"tool_call_id": "q1", "rid": None, "position": 1},
    ]
    assert "Cited rows: r2, q1[1]" in record["text"]
    invented = service.exec("from tallybox import cite\ncite(['r1', 'r9'])", conversation_id=name)
    assert (invented["status"], invented["citations"]) == ("failed", []) and "r9" in invented["error"]["message"]


FAILURES = [
    ("syntax_error", "if data\n    pass", "None of the code ran"),
    ("exception", FRAME + "df.groupby('site')['weight'].mean()", "'age', 'kg'"),
    ("missing_module", "import polars", "`science`, and a job cannot install"),
    ("file_not_found", "open('site.csv')", "'sites.csv'"),
    ("exit", "import sys\nsys.exit(2)", "sys.exit(0)"),
    ("crash", "import os\nos.abort()", "native code"),
    ("blocked", "open('/etc/report.txt', 'w')", "/etc/report.txt"),
    ("blocked", "import subprocess\nsubprocess.run(['pip', 'install', 'polars'])", "cannot install packages"),
    ("timeout", "import time\ntime.sleep(60)", "limit was 5 s"),
    ("out_of_memory", "block = b'x' * (600 << 20)", "512 MiB"),
    (
        "process_limit",
        "import threading as t\nfor _ in range(80): t.Thread(target=t.Event().wait, daemon=True).start()",
        "64",
    ),
    ("output_limit", "open('/tmp/big', 'wb').write(bytes(70 << 20))", "64 MiB"),
]


@pytest.mark.parametrize(("kind", "code", "advice"), FAILURES, ids=[failure[0] for failure in FAILURES])
def test_each_kind_of_failure_has_its_own_hint_and_shows_nothing_of_the_runner(science, kind, code, advice):
    file = science.call("POST", "/v1/files?name=sites.csv", content=b"site")
    record = science.exec(code, data=visits(), files=[file["id"]], timeout_seconds=5 if kind == "timeout" else 30)
    error = record["error"]
    assert (error["kind"], advice in error["hint"]) == (kind, True), record["text"]
    assert record["text"].endswith(f"Hint: {error.get('model_hint', error['hint'])}")
    assert not any(word in record["text"] for word in ("tallybox", "site-packages", str(science.folder)))


def test_the_second_failure_of_a_turn_says_to_rethink(service):
    name, _ = post_rows(service, "kg\n70\n", "text/csv")
    records = [service.exec(code, conversation_id=name) for code in ("1 / 0", "data.kg", "len(data)", "1 / 0")]
    found = [(record["consecutive_failures"], "rethink" in record["text"]) for record in records]
    assert found == [(1, False), (2, True), (0, False), (1, False)]


def test_a_job_that_came_near_its_memory_or_time_limit_is_warned(service):
    assert service.exec("block = b'x' * (100 << 20)")["warnings"] == []
    assert "close to its memory limit of 512 MiB" in service.exec("block = b'x' * (440 << 20)")["text"]
    # Sleeping can only take longer, and it has a fifth of the limit to spare.
    slow = service.exec("import time\ntime.sleep(24.1)", timeout_seconds=30)
    assert "close to its time limit of 30 s" in slow["text"]


def workbook():
    book, content = openpyxl.Workbook(), io.BytesIO()
    for row in (["Weights, spring"], [], list(ROWS[0]), *(list(row.values()) for row in ROWS)):
        book.active.append(row)
    book.save(content)
    return content.getvalue()


FILES = {
    "text/csv": "Gewichte\r\n\r\nzip;name;kg;id\r\n00420;Müller;1.070,5;12345678901234\r\n10115;NA;NA;2\r\n".encode(
        "cp1252"
    ),
    "text/tab-separated-values": "zip\tname\tkg\tid\n00420\tMüller\t1070.5\t12345678901234\n10115\tNA\t\t2\n".encode(
        "utf-16"
    ),
    "application/x-ndjson": "\n\n".join(map(json.dumps, ROWS)).encode("utf-8-sig"),
    XLSX: workbook(),
}


@pytest.mark.parametrize("media_type", FILES)
def test_a_file_as_people_save_it_gives_the_code_the_clean_rows(service, media_type):
    name, reply = post_rows(service, FILES[media_type], media_type)
    assert reply.status_code == 201, reply.text
    columns = [(column["name"], column["type"]) for column in reply.json()["columns"]]
    assert columns == [("zip", "text"), ("name", "text"), ("kg", "number"), ("id", "integer")]
    assert service.exec("print(data)", conversation_id=name)["stdout"] == f"{ROWS}\n"


def test_a_title_as_wide_as_the_table_is_never_taken_for_its_header(service):
    body = "Weights, spring\n\nsite,kg\nLyon,70\n"
    refused = post_rows(service, body, "text/csv")[1]
    assert refused.status_code == 422 and "`header_row=3`" in refused.json()["detail"]
    for text, parameters in ((body, {"header_row": 3}), ("site,kg\n\nOslo,NA\nLyon,70\n", {})):
        name, _ = post_rows(service, text, "text/csv", **parameters)
        assert service.exec("data[-1]", conversation_id=name)["result"] == {"site": "Lyon", "kg": 70}


def test_an_ambiguous_file_is_refused_until_the_named_parameter_settles_it(service):
    body = "site;dose\nLyon;1.250\n"
    name, refused = post_rows(service, body, "text/csv")
    assert refused.status_code == 422 and "decimal" in refused.json()["detail"]
    assert service.http.post("/v1/exec", json={"code": "1", "conversation_id": name}).json()["code"] == "source_failed"
    name, _ = post_rows(service, body, "text/csv", decimal="comma")
    assert service.exec("data[0]['dose']", conversation_id=name)["result"] == 1250
