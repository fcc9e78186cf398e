"""`tallybox run`, against a service and by itself."""

import hashlib
import json
import re
import signal
import subprocess
import uuid
import zipfile

import openpyxl
import pytest
from clients.fault_proxy import QuietHandler, serving
from harness.ports import reserved_port
from harness.service import BINARY, docker, environment
from harness.waiting import until

MEAN = "sum(row['kg'] for row in data) / len(data)"
WAIT = "import time\nprint('waiting')\ntime.sleep(25)"


class Terminal:
    """An empty working directory, with the script and the temporary folder outside it."""

    def __init__(self, folder, url):
        self.script, self.cwd, self.temporary = folder / "script.py", folder / "cwd", folder / "tmp"
        self.cwd.mkdir()
        self.temporary.mkdir()
        self.settings = {"TALLYBOX_URL": url, "TALLYBOX_DATA_DIR": None, "TMPDIR": self.temporary}

    def start(self, code, *arguments, **settings):
        self.script.write_text(code)
        env, pipe = environment(self.cwd, **self.settings | settings), subprocess.PIPE
        command = [BINARY, "run", self.script, *arguments]
        return subprocess.Popen(command, env=env, cwd=self.cwd, stdout=pipe, stderr=pipe, text=True)

    def run(self, code, *arguments, **settings):
        with self.start(code, *arguments, **settings) as process:
            stdout, stderr = process.communicate(timeout=300)
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def files(self):
        return sorted(str(path.relative_to(self.cwd)) for path in self.cwd.rglob("*") if path.is_file())


@pytest.fixture
def remote(service, tmp_path):
    return Terminal(tmp_path, service.url)


@pytest.fixture
def local(service, tmp_path):
    """It depends on `service` only for its prerequisites."""
    return Terminal(tmp_path, None)


def test_without_a_url_it_runs_the_job_in_a_sandbox_and_leaves_only_the_outputs(local):
    (local.cwd / "rows.csv").write_text("kg\n70\n81\n")
    code = f"import os, sys\nprint(os.getuid())\nopen('mean.txt', 'w').write(str({MEAN}))\nsys.exit(3)"
    done = local.run(code, "--data", "rows.csv")
    assert (done.returncode, done.stdout) == (3, "65534\n"), done.stderr
    assert (local.cwd / "tallybox-out/mean.txt").read_text() == "75.5"
    assert sorted(path.name for path in local.cwd.iterdir()) == ["rows.csv", "tallybox-out"]
    assert list(local.temporary.iterdir()) == []


def test_without_docker_it_uses_the_backend_that_is_set_and_never_the_services_database(local, tmp_path):
    done = local.run("6 * 7", TALLYBOX_BACKEND="process", DATABASE_URL=f"sqlite:{tmp_path}/service.db")
    assert (done.returncode, done.stdout) == (0, "42\n"), done.stderr
    assert not (tmp_path / "service.db").exists()
    assert all(name.startswith("tallybox-data/environments/") for name in local.files())


def write_workbook(path):
    book = openpyxl.Workbook()
    for row in (["kg"], [70], [81]):
        book.active.append(row)
    book.save(path)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("rows.json", '\ufeff [{"kg": 70}, {"kg": 81}]\n'),
        ("ROWS.TSV", "id\tkg\na\t70\nb\t81\n"),
        ("rows.jsonl", '{"kg": 70}\n{"kg": 81}\n'),
        ("my rows.xlsx", write_workbook),
    ],
)
def test_each_format_becomes_data(remote, name, content):
    content(remote.cwd / name) if callable(content) else (remote.cwd / name).write_text(content)
    done = remote.run(MEAN, "--data", name)
    assert (done.returncode, done.stdout) == (0, "75.5\n"), done.stderr


def test_options_reach_the_job_and_its_record_stays_on_the_service(remote, service):
    (remote.cwd / "rows.csv").write_text("zip;kg\n1234;70,5\n")
    with zipfile.ZipFile(remote.cwd / "extra.zip", "w") as archive:
        archive.writestr("inner.txt", "staged")
    code = "import zipfile\nprint(zipfile.ZipFile('extra.zip').read('inner.txt').decode(), end='')\ndata"
    reading = ["--data", "rows.csv", "--read", "decimal=,", "--read", "types=zip:text", "--file", "extra.zip"]
    done = remote.run(code, *reading, "--heavy", "--timeout", "99", "--seed", "7")
    printed, result = done.stdout.splitlines()
    assert (printed, json.loads(result)) == ("staged", [{"zip": "1234", "kg": 70.5}])
    id = re.fullmatch(r"(ex_\w+) succeeded in \d+ ms, seed 7", done.stderr.splitlines()[-1])[1]
    record = service.call("GET", f"/v1/executions/{id}")
    assert (record["profile"], record["limits"]["timeout_seconds"]) == ("heavy", 99)


def test_the_script_can_come_from_standard_input(service, tmp_path):
    command = [BINARY, "run", "-", "--url", f"{service.url}/"]
    done = subprocess.run(command, env=environment(tmp_path), input="6 * 7", capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout) == (0, "42\n"), done.stderr


def test_answers_go_to_standard_output_and_a_failure_to_standard_error(remote):
    code = "import sys, tallybox\nprint('out')\nprint('err', file=sys.stderr)\ntallybox.progress('half', 0.5)\n"
    done = remote.run(code + "tallybox.table([{'kg': 70}])\nopen('kept.txt', 'w').write('x')\n1 / 0")
    assert done.returncode == 1 and done.stdout.startswith("out\n") and done.stdout.endswith("| 70 |\n")
    for words in ("err\n", "[50% half]", "line 7", "ZeroDivisionError", "hint: ", "saved tallybox-out/kept.txt"):
        assert words in done.stderr


def test_a_timeout_exits_with_124(remote):
    done = remote.run(WAIT, "--timeout", "1")
    assert (done.returncode, done.stdout) == (124, "waiting\n")


def test_output_beyond_the_live_stream_and_the_whole_result_are_printed(remote):
    done = remote.run("print('春' * 800_000)\nlist(range(30_000))")
    printed, result = done.stdout.splitlines()
    assert (len(printed), set(printed), json.loads(result)[-1]) == (800_000, {"春"}, 29_999)
    assert "warning" not in done.stderr


def test_output_that_the_service_could_not_keep_is_reported(local):
    limits = "stream_bytes=64KiB,result_bytes=16KiB"
    done = local.run(
        "print('x' * 200_000)\nlist(range(30_000))", TALLYBOX_STANDARD_LIMITS=limits, TALLYBOX_BACKEND="process"
    )
    assert re.search(r"warning: .*stdout", done.stderr) and re.search(r"warning: .*result", done.stderr), done.stderr


def test_figures_and_files_are_saved_and_none_overwrites_another(science, tmp_path):
    terminal = Terminal(tmp_path, science.url)
    code = """
import os, matplotlib.pyplot as plt
plt.plot([1, 3, 2])
os.mkdir('春')
open('春/a b.txt', 'w').write('nested')
open('figure-1.png', 'w').write('not the figure')
"""
    done = terminal.run(code, "--out", "deep/out", "--timeout", "30")
    assert terminal.files() == [f"deep/out/{name}" for name in ("_figure-1.png", "figure-1.png", "春/a b.txt")], done
    assert (terminal.cwd / "deep/out/_figure-1.png").read_bytes().startswith(b"\x89PNG")
    assert (terminal.cwd / "deep/out/figure-1.png").read_text() == "not the figure"


def test_a_plotly_figure_is_saved_as_its_json(science, tmp_path):
    terminal = Terminal(tmp_path, science.url)
    done = terminal.run("import plotly.graph_objects as go\ngo.Figure(go.Bar(y=[1, 3]))", "--timeout", "30")
    assert terminal.files() == ["tallybox-out/figure-1.plotly.json"], done
    assert json.loads((terminal.cwd / terminal.files()[0]).read_bytes())["data"] == [{"y": [1, 3], "type": "bar"}]


def test_nothing_is_written_through_a_link_in_the_output_folder(remote, tmp_path):
    outside, out = tmp_path / "outside", remote.cwd / "tallybox-out"
    outside.mkdir()
    out.mkdir()
    (outside / "notes.txt").write_text("mine")
    (out / "a.txt").symlink_to(outside / "notes.txt")
    (out / "sub").symlink_to(outside)
    done = remote.run(
        "import os\nos.mkdir('sub')\nfor name in ('a.txt', 'sub/notes.txt'): open(name, 'w').write('job')"
    )
    assert done.returncode == 2 and "tallybox-out/sub is a link" in done.stderr
    assert [(path.name, path.read_text()) for path in outside.iterdir()] == [("notes.txt", "mine")]
    assert (out / "a.txt").read_text() == "job"


@pytest.mark.parametrize("name", ["../escaped.txt", "{cwd}/escaped.txt"])
def test_a_faulty_service_cannot_name_a_file_outside_the_output_folder(remote, service, name):
    record = service.exec("open('a.txt', 'w').write('x')")
    record["files"][0]["name"] = name.format(cwd=remote.cwd)

    class Faulty(QuietHandler):
        def do_POST(self):
            self.read_body()
            self.reply(200, f"event: finished\ndata: {json.dumps(record)}\n\n".encode(), {})

        def do_GET(self):
            self.reply(200, b"x", {})

    with serving(Faulty) as url:
        done = remote.run("1", TALLYBOX_URL=url)
    assert (done.returncode, remote.files()) == (2, []) and "cannot save" in done.stderr


def status_of(service, code):
    (item,) = service.call("GET", "/v1/executions", params={"hash": hashlib.sha256(code.encode()).hexdigest()})["items"]
    return item["status"]


def test_output_arrives_while_the_job_runs_and_ctrl_c_stops_it(remote, service):
    code = f"{WAIT}  # {uuid.uuid4()}"
    with remote.start(code, "--timeout", "30") as process:
        assert (process.stdout.readline(), status_of(service, code)) == ("waiting\n", "running")
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    until(lambda: status_of(service, code) != "running")
    assert status_of(service, code) == "stopped"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_removes_the_private_service_with_its_container_and_rows(local, number):
    with local.start(WAIT, "--timeout", "30", TALLYBOX_LOG="info", TALLYBOX_LOG_FORMAT="json") as process:
        label = f"label=tallybox.instance={json.loads(process.stderr.readline())['instance']}"
        assert process.stdout.readline() == "waiting\n" and docker("ps", "-q", "--filter", label)
        process.send_signal(number)
        assert process.wait(60) == 128 + number
    assert docker("ps", "-q", "--filter", label) == ""
    until(lambda: not docker("ps", "-aq", "--filter", label), "Docker to finish removing it")
    assert [*local.cwd.iterdir(), *local.temporary.iterdir()] == []


def test_a_closed_pipe_ends_it_quietly(remote):
    with remote.start("import time\nwhile True: print('line'); time.sleep(0.01)") as process:
        assert process.stdout.readline() == "line\n"
        process.stdout.close()
        assert (process.wait(60), process.stderr.read()) == (141, "")


@pytest.mark.parametrize(
    ("arguments", "content", "cause"),
    [
        (["--data", "absent.csv"], "", "cannot read absent.csv"),
        (["--data", "rows.json"], '[{"kg": 70},\n]', "rows.json is not valid JSON"),
        (["--data", "rows.json"], '{"kg": 70}', "expected a JSON list"),
        (["--data", "rows.json"], "[]", "no rows"),
        (["--data", "rows.xlsx"], "not a workbook", "rows.xlsx: "),
        (["--data", "rows.csv", "--read", "colour=red"], "kg\n70\n", "colour"),
        (["--file", "."], "", "is a folder"),
        (["--out", "rows.csv"], "", "not a folder"),
        (["--environment", "absent"], "", "absent"),
        (["--timeout", "nan"], "", "--timeout"),
        (["--url", "localhost:8080"], "", "http://"),
        (["--api-key", "wrong"], "", "TALLYBOX_API_KEY"),
    ],
)
def test_what_keeps_the_job_from_running_is_one_line_and_exit_code_2(remote, arguments, content, cause):
    for name in ("rows.json", "rows.csv", "rows.xlsx"):
        (remote.cwd / name).write_text(content)
    done = remote.run("print('ran')", *arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1), done.stderr
    assert done.stderr.startswith("error: ") and cause in done.stderr


def test_a_missing_service_engine_or_environment_is_named(local, service, tmp_path):
    address = f"127.0.0.1:{reserved_port()}"
    for settings, arguments, cause in [
        ({"TALLYBOX_URL": f"http://{address}"}, [], address),
        ({"PYTHON_SANDBOX_DOCKER_HOST": f"unix://{tmp_path}/absent.sock"}, [], "absent.sock"),
        ({}, ["--environment", "mine"], "--url"),
    ]:
        done = local.run("1", *arguments, **settings)
        assert done.returncode == 2 and cause in done.stderr.partition("error: ")[2], done.stderr
