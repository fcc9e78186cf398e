"""What `tallybox doctor` runs in a sandbox. Each probe is bounded, and sets `result` to what it found.

The doctor appends a call of one function, with the limits in force. A probe returns True when its limit held.
"""

import ctypes
import errno
import os
import socket
import threading
import time
from typing import Any

Limits = dict[str, Any]
PR_GET_NO_NEW_PRIVS = 39


def status(field: str) -> str:
    with open("/proc/self/status") as file:
        return next(line.split()[1] for line in file if line.startswith(field))


def in_gvisor() -> bool:
    """Its kernel always claims this build date."""
    return os.uname().version == "#1 SMP Sun Jan 10 15:06:54 PST 2016"


def user(_: Limits) -> bool:
    no_new_privileges = ctypes.CDLL(None).prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0)
    return bool((os.getuid(), os.getgid(), int(status("CapEff"), 16), no_new_privileges) == (65534, 65534, 0, 1))


def seccomp(_: Limits) -> bool:
    return status("Seccomp:") == "2"


def can_make_socket(family: int, kind: int) -> bool:
    fd: int = ctypes.CDLL(None).socket(family, kind, 0)
    if fd >= 0:
        os.close(fd)
    return fd >= 0


def network(_: Limits) -> bool:
    # A pod has an interface, but cannot make a socket that would use it.
    families = (socket.AF_INET, socket.AF_INET6, socket.AF_PACKET)
    if not any(
        can_make_socket(family, kind) for family in families for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM)
    ):
        return True
    # Tunnel devices appear in every namespace once their modules are loaded, so it is routes that count.
    with open("/proc/net/route") as routes:
        return len(routes.readlines()) <= 1 and "lo" in (name for _, name in socket.if_nameindex())


def filesystem(_: Limits) -> bool:
    # Not statvfs, whose flags gVisor leaves out. A failed write would only show that the job is not root.
    with open("/proc/mounts") as mounts:
        options = {fields[1]: fields[3].split(",") for fields in map(str.split, mounts)}
    return all("ro" in options[point] for point in options if os.path.commonpath([point, os.__file__]) == point)


def mount_points() -> list[str]:
    with open("/proc/mounts") as mounts:
        return [line.split()[1] for line in mounts]


def token(_: Limits) -> bool:
    return not any("/secrets/" in point for point in mount_points())


def pod_log(_: Limits) -> bool:
    # The log is the first process's output, and the status takes in a mounted file.
    files = [*filter(os.path.isfile, mount_points()), "/dev/termination-log", "/proc/1/fd/1", "/proc/1/fd/2"]
    return not any(os.access(file, os.W_OK) for file in files)


def workspace_bytes(limits: Limits) -> bool:
    found = os.statvfs(".")
    return bool(found.f_blocks * found.f_frsize <= limits["workspace_bytes"] + 65536)


def open_files(limits: Limits) -> bool:
    opened: list[int] = []
    try:
        while len(opened) <= limits["open_files"]:
            opened.append(os.dup(0))
    except OSError as error:
        return error.errno == errno.EMFILE
    finally:
        for descriptor in opened:
            os.close(descriptor)
    return False


def processes(limits: Limits) -> bool:
    done = threading.Event()
    try:
        for _ in range(limits["processes"] + 1):
            threading.Thread(target=done.wait, daemon=True).start()
        time.sleep(0.5)  # Without a cgroup, the supervisor has to notice.
    except RuntimeError:
        return True
    finally:
        done.set()
    return False


def cpus(limits: Limits) -> bool:
    # A busy machine holds a job back as a quota would, so the measurement below proves nothing alone.
    for name in filter(os.path.exists, ("/sys/fs/cgroup/cpu.max", "/sys/fs/cgroup/cpu/cpu.cfs_quota_us")):
        with open(name) as quota:
            if quota.read().split()[0] in ("max", "-1"):
                return False
    start, count = time.monotonic(), int(limits["cpus"]) + 1
    for _ in range(count):
        if os.fork() == 0:
            while time.monotonic() < start + 1:
                pass
            os._exit(0)
    used = sum(os.wait3(0)[2].ru_utime for _ in range(count))
    return bool(used <= limits["cpus"] * (time.monotonic() - start) * 1.25)


def memory_bytes(limits: Limits) -> bool:
    held = [b"x" * (limits["memory_bytes"] // 16) for _ in range(18)]
    time.sleep(0.5)
    return not held


def timeout_seconds(limits: Limits) -> bool:
    time.sleep(limits["timeout_seconds"] + 3)
    return False
