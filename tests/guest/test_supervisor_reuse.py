"""A kept sandbox: nothing of one job reaches the next, and a doubtful ending retires it.

The tests of PID 1 run under bubblewrap, in namespaces of their own.
"""

import json
import os
import shutil
import subprocess
import sys

import driver
import pytest

BUBBLEWRAP = [
    *(shutil.which("bwrap") or "bwrap", "--unshare-all", "--as-pid-1", "--die-with-parent", "--cap-drop", "ALL"),
    *("--uid", "65534", "--gid", "65534", "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev"),
    *("--tmpfs", "/dev/shm", "--mqueue", "/dev/mqueue", "--tmpfs", "/mnt", "--tmpfs", "/var/tmp"),
    *("--remount-ro", "/dev"),
]


@pytest.fixture
def as_init():
    """The keywords with which a guest starts as PID 1."""
    if not shutil.which("bwrap") or subprocess.run([*BUBBLEWRAP, "true"], capture_output=True).returncode:
        (pytest.fail if os.environ.get("CI") and sys.platform == "linux" else pytest.skip)("needs a working bwrap")
    return {"wrapper": BUBBLEWRAP, "workspace": "/mnt", "tmp": "/var/tmp", "remove_on_exit": None}


@pytest.fixture
def start_init(start_guest, as_init):
    return lambda **start: start_guest(**as_init, **start)


@pytest.fixture
def ask(job):
    def run_on(guest, code, inputs=None, **overrides):
        guest.submit(inputs or {}, job(code, **overrides))
        return guest.outcome()

    return run_on


def result(outcome):
    assert outcome.exit["kind"] is None, outcome.exit
    return json.loads(outcome.parts["result.json"])


@pytest.mark.parametrize("preload", [[], ["stdlib"]])
def test_no_variable_module_file_or_process_carries_over(start_guest, ask, preload):
    guest = start_guest(reuse=True, preload=preload)
    litter = """import json, os, subprocess, sys
left = json.marker = os.environ['MARKER'] = '1'
for folder in ('.', os.environ['HOME'], os.environ['TMPDIR']): open(folder + '/litter', 'w').close()
result = subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(600)']).pid
os.mkdir('locked'); open('locked/x', 'w').close(); os.chmod('locked', 0)"""
    first = ask(guest, litter, {"data.json": b"[1]", "files/staged": b""})
    look = f"""import json, os
try: alive = os.kill({result(first)}, 0) is None
except ProcessLookupError: alive = False
result = ['left' in dir(), 'data' in dir(), hasattr(json, 'marker'), 'MARKER' in os.environ, alive,
          *map(os.listdir, ('.', os.environ['HOME'], os.environ['TMPDIR']))]"""
    second = ask(guest, look)
    assert first.exit["reusable"]
    assert second.ready == first.ready
    assert result(second) == [False] * 5 + [["data.json"], [], ["home"]]


def test_no_object_of_the_last_job_is_reachable_from_the_next(start_guest, ask):
    guest = start_guest(reuse=True)
    ask(
        guest, "print('x' * 99 + 'NEEDLE')\nresult = 'NEEDLE'", {"data.json": b'["NEEDLE"]'}, limits={"stream_bytes": 9}
    )
    search = """import gc, sys
gc.unfreeze()
frame, pending, seen, result = sys._getframe().f_back, gc.get_objects(), set(), []
while frame: pending.append(dict(frame.f_locals)); frame = frame.f_back
while pending:
    item = pending.pop()
    if id(item) not in seen and item is not globals():
        seen.add(id(item))
        pending += gc.get_referents(item)
        if isinstance(item, (str, bytes, bytearray)) and 'ELDEEN' in ascii(item)[::-1]: result.append(ascii(item)[:99])
"""
    assert result(ask(guest, search)) == []


def test_jobs_written_ahead_run_in_turn(start_guest, job):
    guest = start_guest(reuse=True)
    for n in range(5):
        guest.submit({"data.json": b"[%d]" % n}, job("print(data)\nassert data != [2]"))
    outcomes = [guest.outcome() for _ in range(5)]
    assert [outcome.parts["stdout"] for outcome in outcomes] == [b"[%d]\n" % n for n in range(5)]
    assert [outcome.exit["kind"] for outcome in outcomes] == [None, None, "exception", None, None]


@pytest.mark.parametrize(
    ("code", "overrides"),
    [
        ("while True: pass", {"timeout_seconds": 0.2}),
        ("import os; os.abort()", {}),
        ("while True: print('x' * 999)", {"limits": {"stream_kill_bytes": 10_000}}),
        ("pass", {"env": {"SECRET_A": "a"}}),
        ("pass", {"network": True}),
    ],
)
def test_a_limit_crash_secret_or_network_retires_the_sandbox(start_guest, ask, code, overrides):
    guest = start_guest(reuse=True)
    assert ask(guest, code, **overrides).exit["reusable"] is False
    with pytest.raises(driver.GuestLost, match="ended"):
        guest.receive()


def test_a_job_cannot_signal_or_open_pid_1(start_init, ask):
    code = """import os, signal
for number in signal.valid_signals(): os.kill(1, number)
result = []
for path in ('/proc/1/fd/3', '/proc/1/fd/4', '/proc/1/mem', '/proc/self/environ'):
    try: os.close(os.open(path, os.O_RDONLY)); result.append(path)
    except PermissionError: pass"""
    for reuse in (False, True):
        assert result(ask(start_init(reuse=reuse), code)) == ["/proc/self/environ"]


def test_pid_1_reaps_orphans_while_the_job_runs(start_init, ask):
    code = """import os, time
for _ in range(20):
    if not os.fork(): os.fork(); os._exit(0)
    os.wait()
while sum(map(str.isdigit, os.listdir('/proc'))) > 2: time.sleep(0.01)"""
    assert ask(start_init(), code).exit["kind"] is None


def test_pid_1_wipes_deep_trees_modes_shared_memory_and_ipc_objects(start_init, ask):
    guest = start_init(reuse=True)
    look = """import os
roots = ('/mnt', '/var/tmp', '/dev/shm', '/dev/mqueue')
result = [[os.listdir(root), os.stat(root).st_mode, os.listxattr(root)] for root in roots]
result += [open(f'/proc/sysvipc/{kind}').read() for kind in ('shm', 'sem', 'msg')]
result += [sum(map(str.isdigit, os.listdir('/proc')))]"""
    litter = """import contextlib, ctypes, os, time
libc = ctypes.CDLL(None)
made = [libc.shmget(1, 4096, 0o1000), libc.semget(1, 1, 0o1000), libc.msgget(1, 0o1000)]
assert min(*made, ctypes.CDLL('librt.so.1').mq_open(b'/q', os.O_CREAT | os.O_RDWR, 0o600, None)) >= 0
open('/dev/shm/x', 'w').close()
with contextlib.suppress(OSError): os.setxattr('/mnt', 'user.note', b'x')  # tmpfs has these from Linux 6.6
if not os.fork(): os.setsid(); time.sleep(600)
os.chdir('/var/tmp')
for _ in range(5000): os.mkdir('d'); os.chdir('d'); os.chmod('..', 0)
os.chmod('/mnt', 0)"""
    before = result(ask(guest, look))
    assert ask(guest, litter).exit["kind"] is None
    assert result(ask(guest, look)) == before


@pytest.mark.parametrize(
    "change", ["resource.prlimit(1, resource.RLIMIT_STACK, (2**22, 2**22))", "os.setpriority(os.PRIO_PROCESS, 1, 19)"]
)
def test_a_supervisor_whose_settings_were_changed_serves_no_other_job(start_init, ask, change):
    if "priority" in change and os.getpriority(os.PRIO_PROCESS, 0) == 19:
        pytest.skip("the tests already run at the lowest priority")
    guest = start_init(reuse=True)
    assert ask(guest, f"import os, resource\n{change}").exit["kind"] is None
    with pytest.raises(driver.GuestLost, match="ended"):
        guest.receive()


@pytest.mark.parametrize("reuse", [False, True])
def test_as_init_a_notebooks_processes_run_on_between_requests(open_session, as_init, reuse):
    notebook = open_session(**as_init, reuse=reuse)
    assert notebook.cell("x = 1", files={"a/b": "1"}).exit["cell"]["has_background"] is False
    assert notebook.command("(sleep 0.1; cp a/b c; mv c done) &").exit["cell"]["has_background"]
    assert notebook.command("until [ -e done ]; do sleep 0.01; done").parts["files/done"] == b"1"
    assert notebook.command("sleep 600", timeout_seconds=0.2).exit["reusable"]
    assert notebook.cell("while True: pass", timeout_seconds=0.2).exit["reusable"]
    assert result(notebook.cell("x")) == 1
