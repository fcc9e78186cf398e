"""Deadlines, Stop and the limits in a notebook: which of them it survives, and when it ends itself."""

import os
import signal
import sys

import driver
import pytest
from jobs import result, succeeded
from notebooks import files, is_running, printed, wait_until

MIB = 1 << 20
RLIMITS = {"memory_bytes": 150 * MIB, "has_cgroup": False, "processes": 20, "open_files": 256, "file_bytes": MIB}
HOG = "import time; held = b'x' * (300 << 20); time.sleep(600)"
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")


def has_ended(notebook):
    return notebook.guest.process.wait(timeout=30) == 0


@pytest.mark.parametrize(
    "code",
    [
        "while True: pass",
        "import time; time.sleep(600)",
        "import os; os.system('sleep 600')",
        "import os\nwhile True: os.system('sleep 600')",
        "import subprocess; subprocess.run(['sleep', '600'])",
        "import asyncio; await asyncio.sleep(600)",
        "import asyncio; asyncio.run(asyncio.sleep(600))",
        "import threading; threading.Event().wait()",
        "import multiprocessing, time\nwith multiprocessing.Pool(2) as pool: pool.map(time.sleep, [600] * 4)",
        "import tallybox\nwhile True: tallybox.progress('x' * 1000)",
        "import time\ntry: time.sleep(600)\nexcept KeyboardInterrupt: time.sleep(600)",
        "import time\ntry: time.sleep(600)\nexcept KeyboardInterrupt: result = 'late'",
        "import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)\nwhile True: pass",
        "import spinning",
    ],
)
def test_a_deadline_keeps_the_variables(notebook, code):
    succeeded(notebook.cell("import asyncio, multiprocessing.pool", files={"spinning.py": "while True: pass"}))
    outcome = notebook.cell(f"x = 1\nopen('partial', 'w').close()\n{code}", timeout_seconds=0.5)
    assert (outcome.exit["kind"], outcome.exit["exit_code"], outcome.exit["reusable"]) == ("timeout", 124, True)
    assert files(outcome) == {"partial": b""} and "result.json" not in outcome.parts
    assert result(notebook.cell("x")) == 1


def test_stop_says_where_the_code_had_got_to(notebook):
    request = notebook.begin("x = 1\nprint(x)\nwhile True: x = 2")
    notebook.first_line(request)
    stopped = notebook.stop(request).exit
    assert (stopped["kind"], stopped["line"], stopped["reusable"]) == ("stopped", None, True)
    assert 'File "<cell 1>", line 3' in stopped["traceback"] and "x" in stopped["cell"]["changed"]


def test_a_stop_that_comes_as_a_cell_begins_or_ends_does_not_touch_the_next(notebook):
    notebook.cell("x = 0")
    for number in range(100):
        outcome = notebook.stop(notebook.begin(f"sum(range({number * 300}))", data=[{"n": number}]))
        assert outcome.exit["kind"] in (None, "stopped") and outcome.exit["reusable"]
        assert result(notebook.cell("data[x]")) == {"n": number}


def test_an_interrupt_waits_for_a_library_to_be_imported(notebook, tmp_path):
    (tmp_path / "slow.py").write_text("import time\nprint('importing')\ntime.sleep(0.3)\nis_whole = True")
    request = notebook.begin(f"import sys\nsys.path.append({str(tmp_path)!r})\nimport slow\nwhile True: pass")
    notebook.first_line(request)
    assert notebook.stop(request).exit["reusable"]
    assert result(notebook.cell("slow.is_whole")) is True


def test_an_earlier_cells_signal_handler_does_not_keep_a_later_one_from_being_interrupted(notebook):
    notebook.cell("import signal\nfor number in (signal.SIGINT, signal.SIGURG): signal.signal(number, signal.SIG_IGN)")
    assert notebook.cell("while True: pass", timeout_seconds=0.2).exit["reusable"]


@linux_only
def test_an_interrupt_spares_the_processes_of_earlier_cells(notebook):
    notebook.cell("import subprocess\nserver = subprocess.Popen(['sleep', '600'])")
    notebook.cell("while True: pass", timeout_seconds=0.2)
    assert result(notebook.cell("server.poll() is None")) is True


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        ("import itertools\nsum(itertools.repeat(0))", "timeout"),
        ("import os\nos.abort()", "crash"),
        ("import os\nos._exit(0)", None),
        ("import os\nos.closerange(3, 256)", None),
    ],
)
def test_the_notebook_ends_with_its_interpreter_and_the_files_are_still_returned(notebook, code, kind):
    succeeded(notebook.cell("pass"))
    outcome = notebook.cell(f"open('partial', 'w').close()\n{code}", timeout_seconds=1)
    assert (outcome.exit["kind"], outcome.exit["reusable"], files(outcome)) == (kind, False, {"partial": b""})
    assert has_ended(notebook)


def test_a_command_may_finish_after_the_interpreter_has_died(notebook):
    command = notebook.begin_command("until [ -e go ]; do sleep 0.02; done; echo finished")
    assert not notebook.cell("import os\nos._exit(1)").exit["reusable"]
    (notebook.workspace / "go").touch()
    outcome = notebook.finish(command)
    assert (printed(outcome), outcome.exit["reusable"]) == ("finished\n", False)


def test_the_sandbox_ends_if_the_interpreter_dies_between_cells(notebook):
    os.kill(result(notebook.cell("import os\nos.getpid()")), signal.SIGKILL)
    assert has_ended(notebook)


def test_a_cell_that_prints_without_end_is_interrupted(notebook):
    outcome = notebook.cell(
        "x = 1\nwhile True: print('y' * 999)", limits={"stream_bytes": 99, "stream_kill_bytes": MIB}
    )
    assert (outcome.exit["kind"], outcome.exit["reusable"]) == ("output_limit", True)
    assert printed(notebook.cell("print(x)")) == "1\n"


@pytest.mark.parametrize("inputs", [{"parts": {"unknown": b""}}, {"files": {"x" * 300: ""}}, {"data": b"[{"}])
def test_inputs_that_cannot_be_loaded_end_the_notebook(notebook, inputs):
    failed = notebook.cell("print('ran')", **inputs).exit
    assert failed["message"].startswith("the inputs could not be loaded")
    assert (failed["loading"], failed["reusable"]) == (True, False) and has_ended(notebook)


def test_cpu_time_is_counted_for_each_cell_alone(notebook):
    burn = "import time\nend = time.process_time() + 0.3\nwhile time.process_time() < end: pass"
    assert notebook.cell(burn).exit["cpu_ms"] >= 300
    outcome = notebook.cell("import resource\nresource.getrlimit(resource.RLIMIT_CPU)[0] == resource.RLIM_INFINITY")
    assert result(outcome) is True and outcome.exit["cpu_ms"] < 300


@linux_only
def test_the_peak_of_memory_is_measured_for_each_cell_alone(notebook):
    peaks = [notebook.cell(code).exit["peak_rss_bytes"] for code in ("len(b'x' * (200 << 20))", "pass")]
    assert peaks[0] > 200 * MIB > peaks[1]


def test_an_idle_notebook_ends_itself_but_not_during_a_request(open_session):
    notebook = open_session(idle_seconds=1)
    assert printed(notebook.command("sleep 1.5; echo slept")) == "slept\n"
    assert has_ended(notebook) and not notebook.guest.scratch.exists()


@linux_only
@pytest.mark.parametrize(
    "code",
    [
        "import threading\nthreading.Thread(target=lambda: all(iter(lambda: 1, 0))).start()",
        "import os\nos.system('while :; do /bin/true; done &')",
    ],
)
def test_the_background_may_use_only_so_much_cpu_time_between_requests(open_session, code):
    notebook = open_session(idle_cpu_seconds=0.3)
    assert succeeded(notebook.cell(code)).exit["cell"]["has_background"]
    assert has_ended(notebook)


@linux_only
def test_closing_the_stream_ends_every_process(notebook):
    pids = [
        result(notebook.cell("import os\nos.getpid()")),
        int(printed(notebook.command("setsid sleep 600 & echo $!"))),
    ]
    notebook.guest.close()
    assert not any(map(is_running, pids))


@linux_only
def test_a_cell_over_the_memory_limit_ends_the_notebook(open_session):
    failed = open_session(rlimits=RLIMITS).cell(HOG).exit
    assert (failed["kind"], failed["reusable"]) == ("out_of_memory", False)


@linux_only
@pytest.mark.parametrize(
    ("text", "kind"),
    [(f'python3 -c "{HOG}"; true', "out_of_memory"), ("for n in {1..30}; do sleep 600 & done; wait", "process_limit")],
)
def test_a_command_over_a_limit_is_ended_alone(open_session, text, kind):
    notebook = open_session(rlimits=RLIMITS)
    notebook.cell("x = 1")
    failed = notebook.command(text).exit
    assert (failed["kind"], failed["reusable"]) == (kind, True)
    assert result(notebook.cell("x")) == 1


@linux_only
def test_the_memory_limit_holds_between_requests(open_session):
    notebook = open_session(rlimits=RLIMITS)
    notebook.cell("x = 1")
    pid = int(printed(notebook.command(f'(sleep 0.2; exec python3 -c "{HOG}") & echo $!')))
    wait_until(lambda: not is_running(pid))
    assert result(notebook.cell("x")) == 1


def test_the_limit_on_a_files_size_does_not_hold_for_the_inputs_of_later_cells(open_session):
    notebook = open_session(rlimits=RLIMITS)
    write = "with open('big', 'wb') as file: file.write(bytes(2 << 20))"
    assert notebook.cell(write).exit["kind"] == "output_limit"
    rows = [{"text": "x" * 2 * MIB}]
    assert result(notebook.cell("len(open('data.json').read())", data=rows, files={"given": bytes(2 * MIB)})) > 2 * MIB
    assert notebook.cell(write).exit["kind"] == "output_limit"


def test_two_python_cells_at_once_are_a_protocol_error(notebook):
    notebook.begin("import time\ntime.sleep(600)")
    with pytest.raises(driver.GuestLost):
        notebook.cell("pass")


@linux_only
@pytest.mark.parametrize(
    ("command", "count", "kind"),
    [(["sleep", "600"], 30, "process_limit"), ([sys.executable, "-c", HOG], 1, "out_of_memory")],
)
def test_a_cell_whose_children_pass_a_limit_keeps_its_variables(open_session, command, count, kind):
    notebook = open_session(rlimits=RLIMITS)
    code = f"import subprocess, time\nchildren = [subprocess.Popen({command}) for _ in range({count})]\ntime.sleep(600)"
    failed = notebook.cell(f"x = 1\n{code}").exit
    assert (failed["kind"], failed["reusable"]) == (kind, True)
    assert result(notebook.cell("time.sleep(0.1)\nx")) == 1
