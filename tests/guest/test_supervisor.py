"""How the supervisor tells endings apart, and what it does with a job's output and processes."""

import json
import os
import signal
import sys
import time
from pathlib import Path

import driver
import pytest

MIB = 1 << 20
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
# Finds the pipe on which the worker reports.
REPORT_PIPE = (
    "import gc, os\n"
    "from tallybox_guest.job.channel import Channel\n"
    "gc.unfreeze()\n"
    "channel = next(o for o in gc.get_objects() if type(o) is Channel)\n"
)
SLEEPER = (
    "import subprocess, sys\n"
    "child = subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(600)'], start_new_session={})\n"
    "print(child.pid)\n"
)


def first_line(guest):
    printed = b""
    while not printed.endswith(b"\n"):
        kind, payload = guest.receive()
        assert kind != driver.EXIT, payload
        printed += payload if kind == driver.STDOUT else b""
    return printed


def wait_until_gone(pid):
    deadline = time.monotonic() + 20
    while time.monotonic() < deadline:
        try:
            os.kill(pid, 0)
            if b") Z " in Path(f"/proc/{pid}/stat").read_bytes():
                return True
        except ProcessLookupError:
            return True
        except FileNotFoundError:
            pass
        time.sleep(0.01)
    return False


def test_a_successful_job_has_only_an_exit_code_in_its_outcome(run):
    outcome = run("print('hi')")
    assert outcome.parts == {
        "outcome.txt": b"exit_code=0\nkind=\ntype=\nline=\nmessage=\n",
        "stdout": b"hi\n",
        "stderr": b"",
    }
    assert (outcome.exit["clean"], outcome.exit["loading"], outcome.exit["reusable"]) == (True, False, False)
    assert (outcome.ready["arch"], outcome.ready["preloaded"]) == (os.uname().machine, [])


def test_an_exception_fills_all_five_fields_of_the_outcome(run):
    outcome = run("\nraise ValueError('a\\nb')")
    assert outcome.parts["outcome.txt"] == b"exit_code=1\nkind=exception\ntype=ValueError\nline=2\nmessage=a\nb\n"


def test_a_manifest_is_sorted_by_the_bytes_of_the_names():
    manifest = driver.manifest("data", {"files/é": "1", "files/z": "2", "files/Z": "3"})
    assert manifest.decode() == "# tallybox data manifest 1\n3  files/Z\n2  files/z\n1  files/é\n"


def test_a_timeout_keeps_the_output_and_files_so_far(run):
    code = "open('a', 'w').write('x')\nprint('so far', end='')\nwhile True: pass"
    outcome = run(code, timeout_seconds=1)
    assert (outcome.exit["kind"], outcome.exit["exit_code"], outcome.exit["clean"]) == ("timeout", 124, False)
    assert (outcome.parts["stdout"], outcome.parts["files/a"]) == (b"so far", b"x")
    assert (outcome.exit["message"], outcome.exit["hint"]) == ("the job did not finish before its deadline", None)
    assert 0 < outcome.exit["cpu_ms"] <= outcome.exit["wall_ms"] * 1.5


def test_a_job_that_stops_itself_still_times_out(run):
    assert run("import signal\nsignal.raise_signal(signal.SIGSTOP)", timeout_seconds=1).exit["kind"] == "timeout"


@linux_only
def test_the_cpu_time_limit_ends_a_job_whose_supervisor_cannot(start_guest, job):
    guest = start_guest()
    guest.submit({}, job("import os\nprint(os.getpid())\nwhile True: pass", timeout_seconds=1))
    worker = int(first_line(guest))
    guest.process.send_signal(signal.SIGSTOP)
    try:
        assert wait_until_gone(worker)
    finally:
        guest.process.send_signal(signal.SIGCONT)
    assert guest.outcome().exit["kind"] == "timeout"


@pytest.mark.parametrize(
    ("code", "kind", "exit_code", "type_name"),
    [
        ("os._exit(0)", None, 0, None),
        ("os._exit(137)", "exit", 137, None),
        ("os._exit(124)", "exit", 124, None),
        ("os.kill(os.getpid(), 11)", "crash", 139, "SIGSEGV"),
        ("os.kill(os.getpid(), 9)", "crash", 137, "SIGKILL"),
        ("os.killpg(0, 15)", "crash", 143, "SIGTERM"),
    ],
)
def test_abrupt_endings_are_told_apart(run, code, kind, exit_code, type_name):
    outcome = run(f"import os\nprint('before')\n{code}")
    assert [outcome.exit[key] for key in ("kind", "exit_code", "type", "clean")] == [kind, exit_code, type_name, False]
    assert outcome.parts["stdout"] == b"before\n"


def test_stop_ends_a_running_job_and_is_ignored_before_one(start_guest, job):
    guest = start_guest()
    guest.send(driver.STOP)
    guest.submit({}, job("import time\nprint('running')\ntime.sleep(600)"))
    assert first_line(guest) == b"running\n"
    guest.send(driver.STOP)
    assert guest.outcome().exit["kind"] == "stopped"


@linux_only
@pytest.mark.parametrize("code", ["b = b'x' * 2**28\nimport time; time.sleep(600)", "len(b'x' * 2**27)"])
def test_memory_over_the_limit_is_out_of_memory(run, code):
    outcome = run(f"print('before')\n{code}", limits={"memory_bytes": 100 * MIB})
    assert (outcome.exit["kind"], outcome.exit["loading"]) == ("out_of_memory", False)
    assert outcome.parts["stdout"] == b"before\n"
    assert (outcome.exit["message"], outcome.exit["hint"]) == ("the job ran out of memory", None)


@linux_only
def test_pages_that_forks_share_count_once(run):
    code = """import os, time
b = b'x' * 2**26
for _ in range(4):
    if not os.fork(): time.sleep(0.3); os._exit(0)
os.wait()"""
    assert run(code, limits={"memory_bytes": 160 * MIB}).exit["kind"] is None


@linux_only
def test_too_many_threads_are_a_process_limit(run):
    code = "import threading, time\nfor _ in range(12): threading.Thread(target=time.sleep, args=(600,)).start()"
    assert run(code, limits={"processes": 8}).exit["kind"] == "process_limit"


def test_open_files_and_file_size_are_limited_but_a_staged_file_is_not(start_guest, job):
    guest = start_guest(
        rlimits={"memory_bytes": 512 * MIB, "has_cgroup": False, "processes": 64, "open_files": 40, "file_bytes": 1000}
    )
    code = """import errno
for attempt in (lambda: open('out', 'ab', 0).writelines([b'x' * 1000, b'y']), lambda: [open('in') for _ in range(50)]):
    try: attempt()
    except OSError as error: print(errno.errorcode[error.errno])"""
    guest.submit({"files/in": b"x" * 5000}, job(code))
    assert guest.outcome().parts["stdout"] == b"EFBIG\nEMFILE\n"


def test_output_past_the_limit_keeps_a_head_and_a_tail_of_whole_characters(run):
    outcome = run("print('x' + '語' * 100_000, end='end')", limits={"stream_bytes": 1001})
    head, notice, tail = outcome.parts["stdout"].decode().split("\n")
    total, kept = 300_004, len((head + tail).encode())
    assert (head, tail) == ("x" + "語" * 333, "語" * 10_921 + "end")
    assert str(total - kept) in notice
    assert outcome.exit["left_out"] == [{"part": "stdout", "kept": kept, "total": total, "unit": "bytes"}]
    assert outcome.exit["kind"] is None


def test_output_that_fits_in_head_and_tail_is_whole(run):
    outcome = run("import os\nos.write(2, b'e' * (1000 + 32768))", limits={"stream_bytes": 1000})
    assert (outcome.parts["stderr"], outcome.exit["left_out"]) == (b"e" * (1000 + 32768), [])


def test_an_endless_flood_is_ended_at_the_same_byte_in_every_run(run):
    code = "import itertools\nfor i in itertools.count(): print(i, 'x' * 100)"
    first, second = (run(code, limits={"stream_bytes": 1000, "stream_kill_bytes": 300_000}) for _ in range(2))
    assert first.exit["kind"] == "output_limit"
    assert first.parts == second.parts


def test_progress_is_bounded_and_ends_with_the_last_report(run):
    progress = run(REPORT_PIPE + "for i in range(5000): channel.progress(f'step {i}', i / 4999)").progress
    assert 500 <= len(progress) <= 1001
    assert (progress[0]["message"], progress[-1]) == ("step 0", {"message": "step 4999", "fraction": 1})


def test_parts_over_a_cap_are_left_out_and_named(run):
    code = REPORT_PIPE + (
        "channel.part('result.json', b'1' * 101)\n"
        "for n in (1, 2, 3): channel.part(f'tables/{n}.json', b'1' * 100)\n"
        "for n, size in ((1, 200), (2, 50)): channel.part(f'figures/figure-{n}.png', b'1' * size)\n"
        "open('file', 'w').write('1' * 51)\npass"
    )
    outcome = run(code, limits={"result_bytes": 100, "output_bytes": 300, "tables": 2})
    sent = outcome.parts.keys() - {"stdout", "stderr", "outcome.txt"}
    assert sent == {"tables/1.json", "tables/2.json", "figures/figure-2.png"}
    left_out = {entry["part"]: (entry["kept"], entry["total"]) for entry in outcome.exit["left_out"]}
    assert left_out == {
        "result.json": (0, 101),
        "tables": (2, 3),
        "figures/figure-1.png": (0, 200),
        "figures": (1, 2),
        "files/file": (0, 51),
        "files": (0, 1),
    }


@pytest.mark.parametrize(
    "mischief",
    [
        "os.write(channel._reports, b'stray text' * 50_000)",
        "os.write(channel._reports, bytes([11, 0, 1, 0, 0]))",
        "os.write(channel._reports, bytes([12, 0, 0, 0, 2]) + b'{}')",
        "os.write(channel._reports, bytes([0xF7, 0, 0, 0, 2]) + b'[]')",
        "channel.part('files/../x', b'')",
        "os.closerange(3, 256)",
    ],
)
def test_a_corrupt_report_pipe_costs_the_result_and_says_so(run, mischief):
    outcome = run(f"{REPORT_PIPE}{mischief}\nprint('after')\nresult = 1")
    assert (outcome.parts["stdout"], outcome.exit["exit_code"]) == (b"after\n", 0)
    assert outcome.parts.keys() == {"stdout", "stderr", "outcome.txt"}
    assert "no result" in outcome.exit["warnings"][0]


def test_a_report_never_lands_in_a_file_that_took_over_its_descriptor(run):
    outcome = run(REPORT_PIPE + "os.dup2(os.open('mine', os.O_WRONLY | os.O_CREAT), channel._reports)\nresult = 1")
    assert outcome.parts["files/mine"] == b""


@linux_only
def test_the_worker_holds_neither_the_stream_nor_the_hosts_environment(start_guest, job, monkeypatch):
    monkeypatch.setenv("SERVICE_PASSWORD", "x")
    guest = start_guest()
    code = """import glob, os
fds = {fd: os.readlink(fd) for fd in glob.glob('/proc/self/fd/*') if os.path.exists(fd)}
result = fds, dict(os.environ), os.getcwd(), int(open('/proc/self/oom_score_adj').read())"""
    guest.submit({}, job(code, env={"SECRET_TOKEN": "t"}))
    fds, environment, folder, oom_score = json.loads(guest.outcome().parts["result.json"])
    stream = {os.readlink(f"/proc/self/fd/{pipe.fileno()}") for pipe in (guest.process.stdin, guest.process.stdout)}
    assert stream.isdisjoint(fds.values())
    assert (fds["/proc/self/fd/0"], oom_score) == ("/dev/null", 1000)
    assert "SERVICE_PASSWORD" not in environment
    assert (environment["SECRET_TOKEN"], environment["HOME"]) == ("t", environment["TMPDIR"] + "/home")
    assert Path(folder).name == "workspace"


@pytest.mark.parametrize("own_session", [False, pytest.param(True, marks=linux_only)])
def test_a_leftover_child_is_ended_and_does_not_hold_the_reply(run, own_session):
    outcome = run(SLEEPER.format(own_session))
    assert outcome.exit["kind"] is None
    assert wait_until_gone(int(outcome.parts["stdout"]))


@pytest.mark.parametrize("make_it_exit", [lambda process: process.stdin.close(), lambda process: process.terminate()])
def test_a_supervisor_that_must_exit_ends_the_job_and_removes_its_folder(start_guest, job, make_it_exit):
    guest = start_guest()
    guest.submit({}, job(SLEEPER.format(False) + "child.wait()", timeout_seconds=600))
    child = int(first_line(guest))
    make_it_exit(guest.process)
    assert guest.process.wait(timeout=30) == 0
    assert wait_until_gone(child)
    assert not guest.scratch.exists()


def test_an_idle_supervisor_exits_at_its_idle_limit(start_guest):
    assert start_guest(idle_seconds=0.2).process.wait(timeout=30) == 0


def test_the_idle_limit_ends_a_supervisor_whose_host_does_not_read(start_guest, job):
    guest = start_guest(idle_seconds=2)
    guest.submit({}, job("while True: print('x' * 10_000)", timeout_seconds=1))
    assert guest.process.wait(timeout=30) == 0


def test_a_job_may_run_for_longer_than_the_idle_limit(start_guest, job):
    guest = start_guest(idle_seconds=2)
    guest.submit({}, job("import time\ntime.sleep(2.5)"))
    assert guest.outcome().exit["kind"] is None
