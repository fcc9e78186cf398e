"""The real binary, serving on a free loopback port. It never pulls an image."""

import contextlib
import json
import os
import signal
import subprocess
from pathlib import Path

import httpx

from .prerequisites import has_docker, require
from .waiting import until

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("TALLYBOX_BINARY", ROOT / "target/debug/tallybox"))
KEY = "test-administrator-key"
OWN_SETTINGS = ("TALLYBOX_", "PYTHON_SANDBOX_IMAGE", "DATABASE_URL", "DISALLOWED_TOOLS")


def environment(folder, **settings):
    """The variables for a `tallybox` command. A setting of None is left unset."""
    chosen = {
        "TALLYBOX_LISTEN": "127.0.0.1:0",
        "TALLYBOX_DATA_DIR": Path(folder) / "data",
        "TALLYBOX_API_KEY": KEY,
        "TALLYBOX_BACKEND": "docker",
        "TALLYBOX_IMAGE_PULL": "never",
        "TALLYBOX_DEFAULT_ENVIRONMENT": "base",
        "TALLYBOX_POOL_SIZE": 0,
    } | settings
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(OWN_SETTINGS)}
    return {name: str(value) for name, value in (inherited | chosen).items() if value is not None}


def docker(*arguments):
    return subprocess.run(["docker", *arguments], check=True, capture_output=True, text=True, timeout=120).stdout


def engine_has(image):
    """It asks about this one image, since a listing can fail while another test removes one."""
    done = subprocess.run(["docker", "image", "inspect", image], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0 or "no such image" in done.stderr.lower(), done.stderr
    return done.returncode == 0


def wasm_settings(folder):
    """Services share one data folder, in which scripts/wasm-python has compiled Python. Each has its own database."""
    database = f"sqlite:{Path(folder).absolute()}/tallybox.db"
    return {"TALLYBOX_BACKEND": "wasm", "TALLYBOX_DATA_DIR": ROOT / "target/wasm", "DATABASE_URL": database}


def reuse_packed_python(environments):
    """Bubblewrap's copy of Python takes many seconds to make. The Rust tests, which run first, have left one."""
    for mark in ROOT.glob("target/tmp/data/environments/bubblewrap-*/.complete"):
        if not (environments / mark.parent.name).exists():
            environments.mkdir(parents=True, exist_ok=True)
            subprocess.run(["cp", "-a", mark.parent, environments], check=True)


class Service:
    """A running service. Leaving its `with` block stops it, and fails if that leaves a container behind.

    `launcher` is a command that sets something up and then executes the binary in its own place.
    """

    def __init__(self, folder, ready=True, binary=BINARY, launcher=(), **settings):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.env = environment(self.folder, **settings)
        if self.env["TALLYBOX_BACKEND"] == "bubblewrap":
            reuse_packed_python(Path(self.env["TALLYBOX_DATA_DIR"]) / "environments")
        self.key = self.env.get("TALLYBOX_API_KEY")
        self.command, self.wait_ready = [*launcher, binary], ready

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, failed, *_):
        self.stop()
        if self.backend == "docker" and not failed:
            until(lambda: not self.containers(), "its containers to be removed")

    def start(self):
        with open(self.folder / "log", "w") as log:
            self.process = subprocess.Popen(self.command, env=self.env, cwd=self.folder, stdout=log, stderr=log)
        listening = until(self._listening, "the service to listen")
        self.url, self.backend = f"http://{listening['address']}", listening["backend"]
        self.deployment, self.instance = listening["deployment"], listening["instance"]
        self.http = self.client(self.key)
        if self.wait_ready:
            self.until_ready(seconds=900)

    def until_ready(self, seconds=60):
        until(lambda: self.http.get("/readyz").status_code == 200, "the service to be ready", seconds)

    def until_unready(self, cause, seconds=60):
        """Waits for /readyz to be refused with `cause` in its detail, and returns the detail."""

        def detail():
            reply = self.http.get("/readyz")
            return reply.status_code == 503 and cause in reply.json()["detail"] and reply.json()["detail"]

        return until(detail, f"/readyz to say {cause!r}", seconds)

    def until_built(self, path, seconds):
        """The environment at `path`, once its build has ended in any way."""
        return until(lambda: (found := self.call("GET", path))["status"] != "building" and found, "the build", seconds)

    def _listening(self):
        assert self.process.poll() is None, self.log()
        lines = self.log().splitlines(keepends=True)
        return next((json.loads(line) for line in lines if '"listening"' in line and line.endswith("\n")), None)

    def stop(self):
        """The first signal lets jobs finish, and the second interrupts any that a test left running."""
        for number, seconds in ((signal.SIGTERM, 1), (signal.SIGINT, 40)):
            self.process.send_signal(number)
            with contextlib.suppress(subprocess.TimeoutExpired):
                return self.process.wait(seconds)
        self.kill()
        raise AssertionError(f"the service did not stop:\n{self.log()}")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def log(self):
        return (self.folder / "log").read_text()

    def client(self, key):
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        return httpx.Client(base_url=self.url, headers=headers, timeout=120, trust_env=False)

    def call(self, method, path, **options):
        """The JSON of a reply that must be a success."""
        reply = self.http.request(method, path, **options)
        assert reply.is_success, f"{method} {path}: {reply.status_code} {reply.text}"
        return reply.json() if reply.content else None

    def exec(self, code, headers=None, **fields):
        return self.call("POST", "/v1/exec", json={"code": code, **fields}, headers=headers)

    def containers(self, running_only=False):
        """The ids of this process's containers."""
        label = f"label=tallybox.instance={self.instance}"
        return docker("ps", "-q" if running_only else "-aq", "--filter", label).split()

    def metric(self, series):
        """The value of a series such as `tallybox_jobs{state="running"}`, or 0 while it has none."""
        lines = self.http.get("/metrics").text.splitlines()
        return next((float(line.rpartition(" ")[2]) for line in lines if line.startswith(f"{series} ")), 0)

    def memory(self, field="VmRSS"):
        """The service's resident memory in bytes: at present, or with `VmHWM` at its peak."""
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(f"{field}:"))


def checked_service(folder, **settings):
    require(BINARY.exists(), "the binary (cargo build)")
    require(settings.get("TALLYBOX_BACKEND", "docker") != "docker" or has_docker(), "a Docker engine")
    return Service(folder, **settings)
