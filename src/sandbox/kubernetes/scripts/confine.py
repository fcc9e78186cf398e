"""The sandbox container's first process. It takes its stream from the relay, confines itself, and becomes the guest.

Its arguments are the sizes that the pod asked for, as JSON, and then those of the guest's Python. It answers on the
stream with one line: the limits that this node does not enforce. Whatever else is amiss ends it before any job.
"""

import _socket
import ctypes
import errno
import json
import os
import resource
import struct
import sys

# It waits no longer than the relay does.
SOCKET, WAIT_SECONDS = "\0tallybox-stream", 30
# It counts the processes of all sandboxes on the node, which share a user. The supervisor limits each one's.
NODE_PROCESSES = 16384

# By machine: its number in seccomp, and those of socket, socketpair and prlimit64, then of the calls that set a
# process's priority: setpriority, sched_setscheduler and sched_setattr.
MACHINES = {
    "x86_64": (0xC000003E, 41, 53, 302, 141, 144, 314),
    "aarch64": (0xC00000B7, 198, 199, 261, 140, 119, 274),
}
IO_URING_SETUP, X32_CALLS = 425, 0x40000000
LOAD, IF_EQUAL, IF_AT_LEAST, RETURN, ALLOW, FAIL = 0x20, 0x15, 0x35, 0x06, 0x7FFF0000, 0x50000
# Offsets in the kernel's description of a call. Each argument has two words.
CALL, MACHINE, FIRST, SECOND, THIRD = 0, 4, 16, 24, 32
SET_SECCOMP, SET_NO_NEW_PRIVILEGES, FILTER_MODE = 22, 38, 2


def take_stream() -> None:
    """The container's own descriptors lead to the node's log. After this, nothing in the container can reach them."""
    listener = _socket.socket(_socket.AF_UNIX)
    listener.bind(SOCKET)
    listener.listen(1)
    listener.settimeout(WAIT_SECONDS)
    relay = _socket.socket(fileno=listener._accept()[0])  # type: ignore[attr-defined]
    listener.close()
    passed = struct.unpack("2i", relay.recvmsg(1, _socket.CMSG_SPACE(8))[1][0][2])
    for standard, fd in enumerate((*passed, relay.detach())):
        os.dup2(fd, standard)
        os.close(fd)


def step(code: int, value: int, if_true: int = 0, if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, if_true, if_false, value)


def deny(error: int, *conditions: tuple[int, bool, int]) -> bytes:
    """Fails a call if every condition holds. Each is a word's offset, whether it must equal a value, and that value."""
    steps = b""
    for index, (offset, is_equal, value) in enumerate(conditions):
        past = 2 * (len(conditions) - index) - 1
        steps += step(LOAD, offset) + step(IF_EQUAL, value, *((0, past) if is_equal else (past, 0)))
    return steps + step(RETURN, FAIL | error)


def filter_calls() -> None:
    """Leaves only Unix sockets, and keeps a job from starving the supervisor, which is what counts its processes."""
    if os.uname().machine not in MACHINES:
        sys.exit(f"only {' and '.join(MACHINES)} nodes can be cut off from the network")
    machine, socket, socket_pair, set_limit, set_priority, *set_scheduling = MACHINES[os.uname().machine]
    supervisor = (FIRST, True, 1)
    steps = b"".join(
        [
            deny(errno.ENOSYS, (MACHINE, False, machine)),
            step(LOAD, CALL) + step(IF_AT_LEAST, X32_CALLS, 0, 1) + step(RETURN, FAIL | errno.ENOSYS),
            deny(errno.ENOSYS, (CALL, True, IO_URING_SETUP)),
            *(deny(errno.ENETDOWN, (CALL, True, it), (FIRST, False, _socket.AF_UNIX)) for it in (socket, socket_pair)),
            *(deny(errno.EPERM, (CALL, True, set_limit), supervisor, (word, False, 0)) for word in (THIRD, THIRD + 4)),
            *(deny(errno.EPERM, (CALL, True, call), supervisor) for call in set_scheduling),
            deny(errno.EPERM, (CALL, True, set_priority), (SECOND, True, 1)),
            deny(errno.EPERM, (CALL, True, set_priority), (FIRST, False, os.PRIO_PROCESS)),
            step(RETURN, ALLOW),
        ]
    )
    held = ctypes.create_string_buffer(steps)
    program = ctypes.create_string_buffer(struct.pack("HP", len(steps) // 8, ctypes.addressof(held)))
    prctl = ctypes.CDLL(None, use_errno=True).prctl
    for arguments in ((SET_NO_NEW_PRIVILEGES, 1, 0, 0, 0), (SET_SECCOMP, FILTER_MODE, ctypes.addressof(program), 0, 0)):
        if prctl(*map(ctypes.c_ulong, arguments)):
            sys.exit(f"the node refuses the filter that cuts the network off: {os.strerror(ctypes.get_errno())}")
    try:
        _socket.socket(_socket.AF_INET).close()
    except OSError:
        return
    sys.exit("the node ignores the filter that cuts the network off")


def require_no_other_place_to_write(scratch: list[str]) -> None:
    """Such as a volume that the image declares or a webhook has added, or the file for the pod's status."""
    with open("/proc/self/mounts") as mounts:
        points = {line.split()[1] for line in mounts} - {*scratch, "/dev", "/dev/mqueue"}
    for point in points:
        if (os.path.isdir(point) or os.path.isfile(point)) and os.access(point, os.W_OK):
            sys.exit(f"jobs could write to {point}, which may outlast the pod; use an image without that volume")


def first_word(*paths: str) -> str:
    for path in filter(os.path.exists, paths):
        with open(path) as file:
            return file.read().split()[0]
    return ""


def unenforced(sizes: dict[str, tuple[str, int]]) -> list[str]:
    """A cgroup that cannot be seen, as under gVisor, counts as enforced."""
    root = "/sys/fs/cgroup"
    memory = first_word(f"{root}/memory.max", f"{root}/memory/memory.limit_in_bytes")
    is_missing = {
        "memory_bytes": memory == "max" or int(memory or 0) > 1 << 60,
        "cpus": first_word(f"{root}/cpu.max", f"{root}/cpu/cpu.cfs_quota_us") in ("max", "-1"),
    }
    for path, (limit, size) in sizes.items():
        found = os.statvfs(path)
        is_missing[limit] = found.f_blocks * found.f_frsize > size + 65536
    return [limit for limit, missing in is_missing.items() if missing]


def main() -> None:
    take_stream()
    sizes = json.loads(sys.argv[1])
    require_no_other_place_to_write(list(sizes))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ceiling = resource.getrlimit(resource.RLIMIT_NPROC)[1]
    if not 0 <= ceiling <= NODE_PROCESSES:
        resource.setrlimit(resource.RLIMIT_NPROC, (NODE_PROCESSES, NODE_PROCESSES))
    filter_calls()
    os.write(1, f"{json.dumps(unenforced(sizes))}\n".encode())
    # The kubelet adds these to every container.
    variables = {name: value for name, value in os.environ.items() if not name.startswith("KUBERNETES_")}
    os.execve(sys.executable, [sys.executable, *sys.argv[2:]], variables)


main()
