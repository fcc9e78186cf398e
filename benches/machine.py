"""The machine that runs the benchmarks: what it is, and when it is quiet enough to time something."""

import os
import platform
import re
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

CORES = len(os.sched_getaffinity(0))


def docker(*arguments: str, stdin: bytes = b"") -> str:
    done = subprocess.run(["docker", *arguments], input=stdin, capture_output=True, timeout=600)
    if done.returncode:
        raise RuntimeError(f"docker {arguments[0]} failed: {done.stderr.decode(errors='replace')}")
    return done.stdout.decode().strip()


def describe() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    engine = docker("info", "--format", "Docker Engine {{.ServerVersion}} ({{.Driver}}, cgroup v{{.CgroupVersion}})")
    processor = model[1] if model else platform.machine()
    return f"{CORES} cores of {processor}, {memory:.0f} GiB, Linux {platform.release()}, {engine}"


def busy_seconds() -> float:
    user, nice, system = Path("/proc/stat").read_text().split(maxsplit=4)[1:4]
    return (int(user) + int(nice) + int(system)) / os.sysconf("SC_CLK_TCK")


@dataclass
class Quiet:
    """Waits up to `longest_wait` seconds for the CPUs to be nearly idle. `disturbed` counts the waits that ran out."""

    longest_wait: float = 10
    disturbed: int = 0

    def wait(self) -> None:
        window, deadline = 0.15, time.monotonic() + self.longest_wait
        while time.monotonic() < deadline:
            before = busy_seconds()
            time.sleep(window)
            if busy_seconds() - before < window / 4:
                return
        self.disturbed += 1

    def take_disturbed(self) -> int:
        count, self.disturbed = self.disturbed, 0
        return count


QUIET = Quiet()
