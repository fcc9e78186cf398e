"""compare.py: what is close, what is different, and the causes that it gives."""

import base64
import datetime
import gzip
import io
import json
import os
import random
import runpy
import struct
import subprocess
import sys
import tarfile
import time
import zipfile
from pathlib import Path
from unittest import mock

import pytest

SOURCE = Path(__file__).parents[2] / "src/replication/compare.py"
compare = runpy.run_path(str(SOURCE))["compare"]
MACHINE = {"image": "a", "backend": "docker", "python": "3.12.1", "arch": "x86_64", "packages": {"numpy": "2.0"}}
FACTS = {"original": MACHINE, "replay": MACHINE, "network": False, "secrets": False}
THEN, LATER = 1_600_000_000, 1_650_003_723


def library(name):
    return __import__(name, fromlist=["_"]) if os.environ.get("CI") else pytest.importorskip(name)


@pytest.fixture
def judge(tmp_path):
    def run(old, new, name="stdout", code="", **facts):
        for side, content in (("old", old), ("new", new)):
            (tmp_path / side).write_bytes(content.encode() if isinstance(content, str) else content)
        report = compare(
            [{"name": name, "original": tmp_path / "old", "replay": tmp_path / "new"}], code, FACTS | facts
        )
        return json.loads(json.dumps(report, ensure_ascii=False, allow_nan=False).encode())

    return run


def gist(report):
    return report["verdict"], *(difference["kind"] for difference in report["differences"])


def chart(dtype, *numbers):
    packed = base64.b64encode(struct.pack(f"<{len(numbers)}{'d' if dtype == 'f8' else 'b'}", *numbers))
    return json.dumps({"data": [{"y": {"dtype": dtype, "bdata": packed.decode()}}]})


@pytest.mark.parametrize(
    ("old", "new", "verdict", "detail"),
    [
        (chart("f8", 1, 0.3), chart("f8", 1, 0.1 + 0.2), "close", "$.data[0].y, element 1: 0.3 became"),
        (chart("f8", 1, 0.3), chart("f8", 1, 0.4), "different", "element 1: 0.3 became 0.4"),
        (chart("f8", 1, 0.3), chart("f8", 1), "different", "type or size"),
        (chart("i1", 1, 2), chart("i1", 1, 3), "different", "offset 1"),
        (chart("i1", 1, 2), chart("u1", 1, 2), "different", "type or size"),
    ],
)
def test_a_plotly_figures_packed_arrays_are_compared_as_numbers(judge, old, new, verdict, detail):
    report = judge(old, new, "figures/figure-1.plotly.json")
    assert report["verdict"] == verdict and detail in report["differences"][0]["detail"]


def test_no_differing_parts_is_identical_even_for_code_that_reads_the_clock():
    assert compare([], "import time; time.time()", FACTS) == {
        "verdict": "identical",
        "differences": [],
        "causes": [],
        "tolerance": {"relative": 1e-9, "absolute": 0.0},
    }


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("mean 0.3.\n", "mean 0.30000000000000004.\n"),
        ("3", "3.0000000000000004"),
        ("p=1.2345678901234e-40", "p=1.2345678901235e-40"),
        ("1e-40", "1.00000000000001e-40"),
        ("-0.000", "0.000"),
        ("均值0.3,7,x1", "均值0.30000000000000004,7,x1"),
    ],
)
def test_floats_within_the_tolerance_are_close(judge, old, new):
    assert gist(judge(old, new)) == ("close", "numbers")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("0.3", "0.3000001"),
        ("0.3", "-0.3"),
        ("p=1e-20", "p=1e-40"),
        ("p=0.0", "p=1e-300"),
        ("1e-400", "1e-500"),
        ("123456789012345678901", "123456789012345678902"),
        ("id 123456789012.0", "id 123456789013.0"),
        ("00420", "420"),
        ("version 1.10", "version 1.1"),
        ("v1.00000000001", "v1.00000000002"),
        ("ID-1.00000000001", "ID-1.00000000002"),
        ("1.00000000001a", "1.00000000002a"),
        ("1.00000000001.3", "1.00000000002.3"),
        ("123456789012e10", "123456789013e10"),
        ("0.3", "nan"),
        ("0.3 a", "0.30000000000000004 b"),
        ("0.3\n", "0.30000000000000004\nmore\n"),
        ("0.3 1", "0.30000000000000004 "),
        ("a\n", "a\r\n"),
        ("Date: Fri, 25 Dec 2020 Time: 04:50:01", "Date: Fri, 25 Dec 2020 Time: 04:50:02"),
        (b"\0 0.3", b"\0 0.30000000000000004"),
        (b"\xff", b"\xfe"),
    ],
)
def test_anything_else_is_different(judge, old, new):
    assert judge(old, new)["verdict"] == "different"


def test_a_changed_row_is_never_hidden_by_rounding_in_the_others(judge):
    rng = random.Random(4)
    for _ in range(50):
        rows = [[rng.randrange(10**15), rng.uniform(-1, 1) * 10.0 ** rng.randint(-30, 6)] for _ in range(20)]
        noisy = [[key, value * (1 + 1e-13)] for key, value in rows]
        name = rng.choice(["stdout", "result.json"])
        assert judge(json.dumps(rows), json.dumps(noisy), name)["verdict"] == "close"
        row = rng.choice(noisy)
        row[:] = rng.choice([[row[0] + 1, row[1]], [row[0], row[1] * (1 + 1e-7)]])
        assert judge(json.dumps(rows), json.dumps(noisy), name)["verdict"] == "different"


@pytest.mark.parametrize(
    ("old", "new", "detail"),
    [
        ('{"a":[1,{"b c":2}]}', '{"a":[1,{"b c":3}]}', "$.a[1]['b c']: 2 became 3"),
        ("[1]", "[true]", "$[0]: 1 became true"),
        ("[1]", '["1"]', '$[0]: 1 became "1"'),
        ("[]", "{}", "$: a list became an object"),
        ("[1]", "[1,2]", "$: 1 items became 2"),
        ('{"a":1,"b":2}', '{"b":2,"a":1}', "the keys"),
        ('["a\\nb"]', '["a\\n\\ud800"]', "$[0], line 2"),
        ("[1, 2]", "[1,2]", "written or packed differently"),
        ("[" * 5000 + "1", "[" * 5000 + "2", "line 1"),
    ],
    ids=range(9),
)
def test_a_json_difference_names_its_path(judge, old, new, detail):
    report = judge(old, new, "result.json")
    assert report["verdict"] == "different" and detail in report["differences"][0]["detail"]


def test_the_detail_is_the_first_differing_line_cut_around_the_change(judge):
    old, new = (f"same\n{'x' * 9000} {word} {'y' * 9000}\n{word}" for word in ("cat", "dog"))
    detail = judge(old, new)["differences"][0]["detail"]
    assert detail.startswith("line 2: ") and "cat" in detail and "dog" in detail and len(detail) < 250


def summary_at(seconds, render, slope=2.0):
    api, numpy = library("statsmodels.api"), library("numpy")
    x = numpy.arange(30.0)
    fit = api.OLS(slope * x + numpy.sin(x), api.add_constant(x)).fit()
    moment = datetime.datetime.fromtimestamp(seconds)
    clock = type("Clock", (datetime.datetime,), {"now": classmethod(lambda cls, tz=None: moment)})
    with mock.patch("time.localtime", return_value=moment.timetuple()), mock.patch("datetime.datetime", clock):
        return render(fit)


@pytest.mark.parametrize("form", ["as_text", "as_html", "as_latex", "as_csv"])
@pytest.mark.parametrize("inside_json", [False, True])
def test_a_statsmodels_summary_is_close_unless_the_fit_changed(judge, form, inside_json):
    def render(fit):
        text = getattr(fit.summary(), form)()
        return json.dumps({"summary": text}) if inside_json else text * 2

    name = "result.json" if inside_json else "stdout"
    report = judge(summary_at(THEN, render), summary_at(LATER, render), name)
    assert gist(report) == ("close", "timestamps") and "statsmodels" in report["causes"][0]
    assert judge(summary_at(THEN, render), summary_at(LATER, render, 2.001), name)["verdict"] == "different"


@pytest.mark.parametrize("form", ["as_text", "as_html", "as_latex"])
def test_the_second_statsmodels_summary_is_close_too(judge, form):
    old, new = (summary_at(seconds, lambda fit: getattr(fit.summary2(), form)()) for seconds in (THEN, LATER))
    assert gist(judge(old, new)) == ("close", "timestamps")


@pytest.mark.parametrize("style", ["ascii", "html"])
def test_a_lifelines_summary_is_close(judge, capsys, style):
    fit = library("lifelines").CoxPHFitter().fit(library("lifelines.datasets").load_rossi(), "week", "arrest")
    printed = []
    for _ in range(2):
        fit.print_summary(style=style)
        printed.append(capsys.readouterr().out)
        fit._model._time_fit_was_called = "2001" + fit._time_fit_was_called[4:]
    report = judge(*printed)
    assert gist(report) == ("close", "timestamps") and "lifelines" in report["causes"][0]


def workbook(seconds, value):
    book = library("openpyxl").Workbook()
    book.active.append(["mean", value])
    book.properties.created = datetime.datetime.fromtimestamp(seconds)
    buffer = io.BytesIO()
    with mock.patch("time.time", return_value=seconds):
        book.save(buffer)
    return buffer.getvalue()


def test_a_workbook_is_close_unless_a_cell_changed(judge):
    old = workbook(THEN, 0.3)
    report = judge(old, workbook(LATER, 0.3), "files/a.xlsx")
    assert gist(report) == ("close", "timestamps") and "xlsx" in " ".join(report["causes"])
    assert gist(judge(old, workbook(LATER, 0.300000000001), "files/a.xlsx")) == ("close", "numbers", "timestamps")
    report = judge(old, workbook(LATER, 0.4), "files/a.xlsx")
    assert gist(report) == ("different", "numbers") and "sheet1.xml" in report["differences"][0]["detail"]


def packed(form, seconds, content, name="a.csv"):
    buffer = io.BytesIO()
    if form == "gz":
        return gzip.compress(content, 1, mtime=seconds)
    if form == "tar.gz":
        return packed("gz", seconds, packed("tar", seconds, content, name))
    if form == "zip":
        with zipfile.ZipFile(buffer, "w") as archive:
            archive.writestr(zipfile.ZipInfo(name, time.gmtime(seconds)[:6]), content, zipfile.ZIP_DEFLATED)
    else:
        with tarfile.open(fileobj=buffer, mode="w") as archive:
            entry = tarfile.TarInfo(name)
            entry.size, entry.mtime = len(content), seconds + 0.5
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


@pytest.mark.parametrize("form", ["gz", "zip", "tar", "tar.gz"])
def test_an_archive_is_close_unless_its_content_changed_or_is_damaged(judge, form):
    old, name = packed(form, THEN, b"n,7\n"), f"files/a.{form}"
    assert gist(judge(old, packed(form, LATER, b"n,7\n"), name)) == ("close", "timestamps")
    assert gist(judge(old, packed(form, LATER, b"n,8\n"), name)) == ("different", "numbers")
    assert gist(judge(old, packed(form, LATER, b"n,7\n")[: 300 if form == "tar" else -9], name)) == (
        "different",
        "content",
    )


@pytest.mark.parametrize("form", ["zip", "tar"])
def test_a_renamed_entry_is_different(judge, form):
    report = judge(packed(form, THEN, b"1"), packed(form, LATER, b"1", "b.csv"))
    assert report["verdict"] == "different" and "b.csv" in report["differences"][0]["detail"]


def test_unpacking_is_bounded_in_size_and_depth(judge, monkeypatch):
    monkeypatch.setitem(compare.__globals__, "MAX_HELD_BYTES", 1 << 16)
    monkeypatch.setitem(compare.__globals__, "MAX_READ_BYTES", 1 << 22)
    large, huge = b" " * (1 << 20), b" " * (1 << 22)
    assert judge(packed("gz", THEN, large), packed("gz", LATER, large))["verdict"] == "close"
    old, new = b"0.3", b"0.30000000000000004"
    cases = [(packed("gz", THEN, large + old), packed("gz", THEN, large + new))]
    cases.append((packed("gz", THEN, huge), packed("gz", LATER, huge)))
    for _ in range(6):
        old, new = packed("gz", THEN, old), packed("gz", THEN, new)
    for pair in [*cases, (old, new)]:
        report = judge(*pair)
        assert report["verdict"] == "different" and "too large" in report["differences"][0]["detail"]


def test_saved_arrays_are_compared_as_numbers(judge):
    def saved(*values):
        buffer = io.BytesIO()
        library("numpy").savez_compressed(buffer, x=values)
        return buffer.getvalue()

    nan = float("nan")
    assert gist(judge(saved(0.3, nan), saved(0.1 + 0.2, nan)))[:2] == ("close", "numbers")
    assert judge(saved(0.3, nan), saved(0.3, 1.0))["verdict"] == "different"
    assert judge(saved(10**15), saved(10**15 + 1))["verdict"] == "different"


@pytest.mark.parametrize("form", ["pdf", "svg"])
def test_a_saved_figure_is_close_unless_the_drawing_changed(judge, monkeypatch, form):
    def drawn(seconds, height):
        monkeypatch.setenv("SOURCE_DATE_EPOCH", str(seconds))
        figure, buffer = library("matplotlib.figure").Figure(), io.BytesIO()
        figure.subplots().plot([0, height, 1])
        with library("matplotlib").rc_context({"svg.hashsalt": "fixed"}):
            figure.savefig(buffer, format=form)
        return buffer.getvalue()

    assert gist(judge(drawn(THEN, 2), drawn(LATER, 2), f"files/a.{form}")) == ("close", "timestamps")
    assert judge(drawn(THEN, 2), drawn(LATER, 3), f"files/a.{form}")["verdict"] == "different"


def test_a_stata_file_is_close(judge):
    files = io.BytesIO(), io.BytesIO()
    for file, seconds in zip(files, (THEN, LATER), strict=True):
        library("pandas").DataFrame({"x": [1.5]}).to_stata(file, time_stamp=datetime.datetime.fromtimestamp(seconds))
    assert gist(judge(*(file.getvalue() for file in files), "files/a.dta")) == ("close", "timestamps")


@pytest.mark.parametrize(
    "code",
    [
        "import time\nprint(time.time())",
        "import time as t\nresult = t.perf_counter_ns() / 1e9",
        "from time import monotonic as m\nprint(f'{m()}')",
        "from time import *\nprint(time())",
        "from datetime import datetime as D\nnow = D.now\nprint(now().timestamp())",
        "import datetime\nd = datetime.date\nprint(d.today())",
        "import pandas as pd\npd.Timestamp.now().timestamp()",
        "import pandas as pd\npd.to_datetime('today')",
        "import time\nprint(time.strftime('%S'))",
        "print(getattr(__import__('time'), 'time')())",
        "Here's the code:\n```python\n  %matplotlib inline\n  import time\n  await f(\n    time.time())\n```\n",
    ],
)
def test_code_that_reads_the_clock_is_different_although_the_readings_are_near(judge, code):
    report = judge("1600000000.25", "1600000000.75", code=code)
    assert report["verdict"] == "different" and "the code reads the clock" in report["causes"][0]


@pytest.mark.parametrize(
    "code",
    [
        "# time.time()\nprint('datetime.now()')",
        "import time\ntime.sleep(0)\ntime.strftime('%Y', time.gmtime(0))",
        "import datetime\ndatetime.time(1)\nrow.time, row.now()",
        "import pandas as pd\npd.Timestamp('2020-01-01')",
        "((((",
    ],
)
def test_comments_strings_and_fixed_dates_are_not_the_clock(judge, code):
    report = judge("0.3", "0.30000000000000004", code=code)
    assert report["verdict"] == "close" and "clock" not in json.dumps(report)


def test_the_present_time_is_different_even_when_the_code_hides_its_source(judge):
    now = time.time()
    report = judge(f"{now - 0.5:.3f}", f"{now:.3f}", code="print(os.stat('a').st_mtime)")
    assert report["verdict"] == "different" and "clock" in report["causes"][0]


def test_an_unprinted_reading_of_the_clock_leaves_a_librarys_stamp_close(judge):
    assert (
        judge(packed("gz", THEN, b"1"), packed("gz", LATER, b"1"), code="import time\nt = time.time()")["verdict"]
        == "close"
    )


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"code": "from uuid import uuid4\n\nuuid4()"}, "no seed governs (uuid.uuid4, line 3)"),
        ({"code": "import os\nos.urandom(4)"}, "os.urandom"),
        ({"code": "import secrets\nsecrets.token_hex()"}, "secrets.token_hex"),
        ({"code": "from concurrent.futures import as_completed\nas_completed([])"}, "processes or threads"),
        ({"code": "id([])"}, "object addresses"),
        ({"network": True}, "network"),
        ({"secrets": True}, "given secrets"),
        ({"replay": MACHINE | {"image": "b"}}, "the image changed from a to b"),
        ({"replay": MACHINE | {"python": "3.13.0"}}, "Python changed from 3.12.1 to 3.13.0"),
        ({"replay": MACHINE | {"arch": "aarch64"}}, "architecture changed"),
        ({"replay": MACHINE | {"packages": {"numpy": "2.1"}}}, "numpy 2.0 to 2.1"),
        ({"replay": dict.fromkeys(MACHINE)}, "no cause was found"),
    ],
)
def test_a_difference_gets_its_likely_cause_and_no_other(judge, settings, cause):
    (found,) = judge("a", "b", **settings)["causes"]
    assert cause in found


def test_a_printed_object_is_blamed_on_its_address(judge):
    objects = object(), object()
    assert "addresses" in judge(*map(repr, objects))["causes"][0]


def test_a_long_list_is_cut_but_keeps_what_decides_the_verdict(tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    old.write_text("0.3")
    new.write_text("0.30000000000000004")
    parts = [{"name": f"files/{number}", "original": old, "replay": new} for number in range(200)]
    parts += [{"name": "gone", "original": old, "replay": None}, {"name": "new", "original": None, "replay": new}]
    report = compare(parts, "", FACTS)
    assert gist(report) == ("different", "missing", "added", *["numbers"] * 48)
    assert "152 more" in report["differences"][-1]["detail"]


def test_the_file_runs_alone_with_a_call_appended():
    call = "print(compare([{'name': 'a', 'original': 'a', 'replay': None}], '', {})['verdict'])"
    assert subprocess.check_output([sys.executable, "-I", "-S", "-c", SOURCE.read_text() + call]) == b"different\n"


def test_deleted_files_are_named_and_never_close(judge, tmp_path):
    report = judge('["a", "run 0.3"]', '["a", "run 0.30000000000000004"]', name="removed.json")
    assert gist(report) == ("different", "content")
    assert report["differences"][0]["detail"] == (
        "only the original deleted 'run 0.3'; only the replay deleted 'run 0.30000000000000004'"
    )
    alone = compare([{"name": "removed.json", "original": tmp_path / "old", "replay": None}], "", FACTS)
    assert alone["differences"][0]["detail"] == "only the original deleted 'a', 'run 0.3'"
    assert judge('["a"]', "[", name="removed.json")["verdict"] == "different"


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("echo $(date +%s.%N)", "the code reads the clock (date)"),
        ("cd out\nls -al", "the code reads the clock (ls -al)"),
        ("echo $RANDOM", "the code uses randomness that no seed governs (RANDOM)"),
        ("echo $$", "the command uses process ids, which vary ($$)"),
        ("cut -f date time.csv", "no cause was found in the code or the environment"),
    ],
)
def test_a_commands_causes_are_those_of_the_shell(judge, command, cause):
    assert judge("1", "2", code=command, command=True)["causes"] == [cause]


def test_a_clock_that_an_earlier_cell_read_is_not_taken_for_rounding(judge):
    earlier = [{"cell": 2, "code": "import time\nt = time.time()"}]
    report = judge("1700000000.25", "1700000000.5", code="print(t)", earlier_cells=earlier, skipped_cells=[3])
    assert report["verdict"] == "different"
    assert report["causes"] == [
        "the code reads the clock (time.time, cell 2, line 2)",
        "the variables that these cells made are missing, since they were not run again: 3",
    ]
