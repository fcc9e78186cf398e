"""`TALLYBOX_REUSE=tenant`: a later job finds nothing of an earlier one, which cannot change how it runs."""

import platform
import uuid

import pytest
from harness.prerequisites import has_docker, require, require_program
from harness.service import Service

# Looks for marks in all of its own memory, freed or not, in every file that it can read below the writable folders and
# /proc, and in the names and attributes of those files. The pattern is no mark itself.
SEARCH = r"""
import os, re
pattern, found = re.compile(rb"M[A]RK-\w{8}-[a-z]+"), set()
regions = [line.split() for line in open("/proc/self/maps")]
with open("/proc/self/mem", "rb", buffering=0) as memory:
    for span, mode, *_ in regions:
        start, end = (int(address, 16) for address in span.split("-"))
        if mode.startswith("rw"):
            found.update(pattern.findall(os.pread(memory.fileno(), end - start, start)))
for top in ("/workspace", "/tmp", "/mnt", "/dev", "/proc"):
    for folder, folders, names in os.walk(top):
        folders[:] = [name for name in folders if name not in ("sys", "task", "irq", "bus", "fs", "acpi")]
        for path in [folder, *(f"{folder}/{name}" for name in names)]:
            seen = [os.fsencode(path)]
            try:
                seen += [os.getxattr(path, name) for name in os.listxattr(path)]
                if os.path.isfile(path) and not path.endswith(("/mem", "/pagemap", "/kmsg", "/kcore", "/kallsyms")):
                    seen.append(open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb").read(1 << 20) or b"")
            except OSError:
                pass
            found.update(pattern.findall(b" ".join(seen)))
result = sorted({mark.decode().rpartition("-")[2] for mark in found})
"""
# Sends marks by every road that a job has, and leaves them in every place that it can write to.
SCATTER = r"""
import contextlib, ctypes, os, subprocess, sys, tallybox
def mark(place): return "-".join(["MARK", name, place])
print(mark("stdout") * 5000); print(mark("stderr"), file=sys.stderr); tallybox.progress(mark("progress"))
for folder in (".", "/tmp", os.environ["HOME"], "/dev/shm"):
    with open(f"{folder}/{mark('filename')}", "w") as file: file.write(mark("file"))
with contextlib.suppress(OSError): os.setxattr("/workspace", "user.note", mark("attribute").encode())
libc = ctypes.CDLL(None)
libc.shmat.restype = ctypes.c_void_p
ctypes.memmove(libc.shmat(libc.shmget(7, 4096, 0o1666), None, 0), mark("segment").encode(), 30)
subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)", mark("process")], start_new_session=True)
result = mark("result")
"""
# All that a job can tell of how it runs.
SURROUNDINGS = r"""
import ctypes, fcntl, json, os, random, resource, signal, socket, sys
libc, scheduling = ctypes.CDLL(None), ctypes.create_string_buffer(56)
libc.syscall(315, 0, scheduling, 56, 0)
with socket.socket() as server: server.bind(("127.0.0.1", 8123))
def flags(path):
    try: return fcntl.ioctl(os.open(path, 0), 0x80086601, bytes(8)).hex()
    except OSError: return None
fcntl.flock(open(os.devnull), fcntl.LOCK_SH | fcntl.LOCK_NB)
tops = "/workspace", "/tmp", "/dev/shm", "/mnt"
result = {
    "limits": [resource.getrlimit(number) for number in range(1, 16)],
    "scheduling": [os.nice(0), sorted(os.sched_getaffinity(0)), scheduling.raw.hex(), libc.syscall(252, 1, 0)],
    "signals": [line for line in open("/proc/self/status") if line[:4] in ("SigP", "ShdP", "SigB", "SigI", "SigC")],
    "input": [fcntl.fcntl(0, fcntl.F_GETFL), fcntl.fcntl(0, fcntl.F_GETOWN), sys.stdin.read()],
    "process": [os.umask(0), os.getcwd(), dict(os.environ), open("/proc/self/oom_score_adj").read()],
    "descriptors": len(os.listdir("/proc/self/fd")),
    "python": [json.dumps([1]), random.random(), sys.getrecursionlimit(), sys.path],
    "folders": [[sorted(os.listdir(top)), os.stat(top).st_mode, os.listxattr(top), flags(top)] for top in tops],
    "link": os.path.realpath("/mnt/data"),
    "ipc": [len(open(f"/proc/sysvipc/{kind}").readlines()) for kind in ("shm", "sem", "msg")],
    "sockets": len(open("/proc/net/unix").readlines()),
    "processes": sum(map(str.isdigit, os.listdir("/proc"))),
}
"""
PRELUDE = """import array, contextlib, ctypes, fcntl, json, os, random, resource, signal, socket, sys, time
libc, template = ctypes.CDLL(None), os.getppid()
"""
# After these the sandbox is as good as new, and serves on.
UNDONE = {
    "python": "json.dumps = None; sys.path.clear(); os.environ['TZ'] = 'x'; os.umask(0o777); os.nice(5)",
    "input": "os.set_blocking(0, False); fcntl.fcntl(0, fcntl.F_SETOWN, template); fcntl.flock(0, fcntl.LOCK_SH)",
    "folders": "open('/tmp/x', 'w'); os.chmod('/tmp', 0); os.chmod('/workspace', 0o500)",
    "link": """with contextlib.suppress(OSError):
    os.chmod('/mnt', 0o777); os.unlink('/mnt/data'); os.symlink('/tmp', '/mnt/data')""",
    "ipc": "assert min(libc.shmget(1, 4096, 0o1000), libc.semget(1, 1, 0o1000), libc.msgget(1, 0o1000)) >= 0",
    "stopped template": "os.kill(template, signal.SIGSTOP)",
    "ignored signal": "os.kill(template, signal.SIGWINCH); os.kill(template, signal.SIGPIPE)",
    "sibling": "if libc.syscall(56, 0x8000 | signal.SIGCHLD, 0, 0, 0, 0) == 0: time.sleep(600)",
    "runaway": "if not os.fork():\n    while not os.fork(): time.sleep(0.002)\n    os._exit(0)\ntime.sleep(0.05)",
    "abrupt end": "os._exit(0)",
    "template's memory": """for name in ('mem', 'environ', 'fd/0'):
    with contextlib.suppress(PermissionError): os.open(f'/proc/{template}/{name}', os.O_RDWR); sys.exit(name)
assert libc.ptrace(16, template, 0, 0) == -1""",
}
# These cannot be undone, so the next job gets a new sandbox.
RETIRING = {
    "killed template": "os.kill(template, signal.SIGINT)",
    "limit": "resource.prlimit(template, resource.RLIMIT_STACK, (2**22, 2**22))",
    "priority": "os.setpriority(os.PRIO_PROCESS, template, 19)",
    "scheduler": "os.sched_setscheduler(template, os.SCHED_IDLE, os.sched_param(0))",
    "disk priority": "assert libc.syscall(251, 1, template, 3 << 13) == 0",
    "port": """server = socket.create_server(('127.0.0.1', 8123))
client = socket.create_connection(('127.0.0.1', 8123))
server.accept()[0].close(); client.close()""",
}
WHICH_SANDBOX = "import os\nos.readlink('/proc/self/ns/pid') + open('/proc/1/stat').read().split()[21]"


@pytest.fixture(scope="module", params=["docker", "bubblewrap"])
def reusing(request, tmp_path_factory):
    require(platform.machine() == "x86_64", "x86-64, whose numbers for system calls the jobs use")
    require(has_docker(), "a Docker engine") if request.param == "docker" else require_program("bwrap")
    settings = {"TALLYBOX_BACKEND": request.param, "TALLYBOX_REUSE": "tenant"}
    with Service(tmp_path_factory.mktemp("reusing"), **settings) as service:
        yield service


def run(service, code, conversation=None, **fields):
    fields |= {"conversation_id": conversation or uuid.uuid4().hex, "require_data": False}
    record = service.exec(code, seed=1, **fields)
    assert record["status"] == "succeeded", record["text"]
    return record


def test_a_later_job_finds_no_byte_of_an_earlier_one_in_its_memory_or_anywhere_else(reusing):
    name = uuid.uuid4().hex[:8]
    rows = {"tool_call_id": "q", "data": [{"note": f"MARK-{name}-row"}] * 3000}
    reusing.call("POST", f"/v1/conversations/{name}/results", json=rows)
    staged = reusing.call("POST", "/v1/files?name=staged.txt", content=f"MARK-{name}-staged")
    inputs = {"variables": {"name": name, "other": f"MARK-{name}-variable"}, "files": [staged["id"]]}
    code = f"# MARK-{name}-code\n{SCATTER}"

    found_by_itself = run(reusing, code + SEARCH, name, **inputs)["result"]
    assert {"code", "row", "variable", "staged", "file", "filename", "segment", "process"} <= set(found_by_itself)
    run(reusing, code, name, **inputs)
    failed = reusing.exec(f"raise ValueError('MARK-{name}-error')")
    later = run(reusing, SEARCH)
    assert [record["metrics"]["start"] for record in (failed, later)] == ["reused"] * 2
    assert later["result"] == []


@pytest.mark.parametrize("attempt", [*UNDONE, *RETIRING])
def test_an_earlier_job_cannot_change_how_a_later_one_runs(reusing, attempt):
    before = run(reusing, SURROUNDINGS)["result"]
    assert run(reusing, PRELUDE + (UNDONE | RETIRING)[attempt])["metrics"]["start"] == "reused"
    later = run(reusing, SURROUNDINGS)
    assert later["result"] == before
    assert later["metrics"]["start"] == ("reused" if attempt in UNDONE else "cold")


def test_an_earlier_job_cannot_make_the_kernel_spare_a_later_one(reusing):
    before = run(reusing, SURROUNDINGS)["result"]
    run(
        reusing,
        PRELUDE + "with contextlib.suppress(OSError): open(f'/proc/{template}/oom_score_adj', 'wb', 0).write(b'500')",
    )
    assert run(reusing, SURROUNDINGS)["result"] == before


def test_a_sandbox_never_serves_two_tenants(reusing):
    keys = [reusing.call("POST", "/v1/keys", json={"tenant": tenant})["key"] for tenant in ("north", "south")]
    sandboxes = {key: set() for key in keys}
    for key in keys * 3:
        request = {"code": WHICH_SANDBOX, "conversation_id": uuid.uuid4().hex, "require_data": False}
        sandboxes[key].add(reusing.client(key).post("/v1/exec", json=request).json()["result"])
    north, south = sandboxes.values()
    assert len(north) == len(south) == 1 and north != south


def test_erasing_a_conversation_ends_the_sandbox_that_had_its_bytes(reusing):
    first = run(reusing, WHICH_SANDBOX, "patient")["result"]
    assert run(reusing, WHICH_SANDBOX)["result"] == first
    reusing.call("DELETE", "/v1/conversations/patient")
    assert run(reusing, WHICH_SANDBOX)["result"] != first


def test_a_reused_job_replays_as_identical_and_a_notebook_gets_a_sandbox_of_its_own(reusing):
    kept = run(reusing, WHICH_SANDBOX)["result"]
    record = run(reusing, "import random\nrandom.random()")
    assert reusing.call("POST", f"/v1/executions/{record['id']}/replay")["verdict"] == "identical"
    assert run(reusing, WHICH_SANDBOX, notebook=True)["result"] != kept
    assert run(reusing, WHICH_SANDBOX)["result"] == kept
