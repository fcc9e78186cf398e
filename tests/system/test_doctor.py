"""`tallybox doctor`, on a healthy machine and with each thing that it checks broken in turn."""

import contextlib
import http.client
import json
import os
import re
import socket
import socketserver
import subprocess
import tempfile
import threading
from dataclasses import dataclass
from pathlib import Path

import pytest
from harness.ports import reserved_port
from harness.prerequisites import has_docker, require, require_program
from harness.service import BINARY, docker, environment, reuse_packed_python

CONFINEMENTS = {"user", "seccomp", "network", "filesystem", "workspace_bytes", "cpus"}
LIMITS = CONFINEMENTS | {"open_files", "processes", "memory_bytes", "timeout_seconds"}


@dataclass
class Report:
    status: int
    output: str

    def subjects(self, mark):
        return set(re.findall(rf"^{mark} +(\w+)", self.output, re.MULTILINE))

    def __getitem__(self, subject):
        return re.search(rf"^\w+ +{subject} .*", self.output, re.MULTILINE)[0]


@pytest.fixture
def doctor(tmp_path):
    def run(prefix=(), **settings):
        env = environment(tmp_path, TALLYBOX_STANDARD_LIMITS="memory_bytes=96MiB", **settings)
        done = subprocess.run([*prefix, BINARY, "doctor"], env=env, capture_output=True, text=True, timeout=300)
        return Report(done.returncode, done.stdout + done.stderr)

    return run


@pytest.fixture
def engine():
    require(has_docker(), "a Docker engine")
    return Path(docker("context", "inspect", "--format", "{{.Endpoints.docker.Host}}").strip().removeprefix("unix://"))


@pytest.fixture
def socket_path():
    """Short enough for a Unix socket, which pytest's own folders may not be."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder, "docker.sock")


@contextlib.contextmanager
def forgetful_engine(path, engine, forget):
    """Serves the real engine at `path`, but has `forget` edit each container's settings first."""

    class Relay(socketserver.StreamRequestHandler):
        def handle(self):
            with socket.socket(socket.AF_UNIX) as upstream, contextlib.suppress(OSError):
                upstream.connect(str(engine))
                threading.Thread(target=self.answer, args=[upstream], daemon=True).start()
                while request_line := self.rfile.readline():
                    headers = http.client.parse_headers(self.rfile)
                    body = self.rfile.read(int(headers.get("content-length", 0)))
                    if b"/containers/create" in request_line:
                        body = json.dumps(forget(json.loads(body))).encode()
                        headers.replace_header("content-length", str(len(body)))
                    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
                    upstream.sendall(request_line + f"{head}\r\n".encode() + body)
                    while "upgrade" in headers and (piece := self.rfile.read1()):
                        upstream.sendall(piece)
                upstream.shutdown(socket.SHUT_RDWR)

        def answer(self, upstream):
            with contextlib.suppress(OSError):
                while piece := upstream.recv(65536):
                    self.request.sendall(piece)
                self.request.shutdown(socket.SHUT_RDWR)

    with socketserver.ThreadingUnixStreamServer(str(path), Relay) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


def test_a_healthy_machine_proves_every_limit_and_gets_the_values_for_compose(doctor, engine, postgres):
    # Settings for callers must not keep the probes from running.
    settings = {"DISALLOWED_TOOLS": "python_exec", "TALLYBOX_POLICY_DENY": "import:os", "TALLYBOX_TENANT_RATE": 1}
    url = postgres.new_database()
    report = doctor(DATABASE_URL=url, **settings)
    assert (report.status, report.subjects("ok")) == (0, LIMITS | {"database", "engine", "image"}), report.output
    assert docker("version", "--format", "Engine {{.Server.Version}}, API 1.").strip() in report["engine"]
    assert f"PYTHON_DOCKER_SOCKET={engine}\n" in report.output
    assert f"PYTHON_DOCKER_GID={engine.stat().st_gid}\n" in report.output
    assert postgres.sql("SELECT count(*) FROM executions", url) == "0"


def test_each_limit_that_an_engine_silently_drops_is_reported_with_a_remedy(doctor, engine, socket_path, service):
    def forget(container):
        host = container["HostConfig"]
        for name in ("Memory", "MemorySwap", "NanoCpus", "PidsLimit", "ReadonlyRootfs"):
            del host[name]
        host["SecurityOpt"] = ["seccomp=unconfined"]
        host["Tmpfs"] = {path: re.sub(r"size=\d+", "size=1g", options) for path, options in host["Tmpfs"].items()}
        host["Ulimits"] = [{"Name": "nofile", "Soft": 1000, "Hard": 1000}]
        return container

    # The relay cannot carry an image, so the engine has to have it already.
    with forgetful_engine(socket_path, engine, forget):
        report = doctor(PYTHON_SANDBOX_DOCKER_HOST=socket_path)
    assert (report.status, report.subjects("FAILED")) == (1, LIMITS - {"network", "timeout_seconds"})
    assert "cgroup controller" in report["memory_bytes"]
    assert "TALLYBOX_DOCKER_RUNTIME" in report["filesystem"]


def test_a_missing_socket_is_named_with_the_setting_that_finds_it(doctor, socket_path):
    report = doctor(PYTHON_SANDBOX_DOCKER_HOST=socket_path, TALLYBOX_BACKEND="auto")
    assert (report.status, report.subjects("FAILED"), report.subjects("ok")) == (1, {"engine"}, {"database"})
    assert str(socket_path) in report["engine"] and "PYTHON_SANDBOX_DOCKER_HOST" in report["engine"]


def test_a_denied_socket_is_reported_with_its_group(doctor, socket_path):
    is_root = os.geteuid() == 0
    prefix = [require_program("setpriv"), "--bounding-set=-dac_override", "--inh-caps=-all"] if is_root else []
    with socket.create_server(str(socket_path), family=socket.AF_UNIX):
        if is_root:
            os.chown(socket_path, 0, 4321)
        socket_path.chmod(0o060)
        report = doctor(prefix, PYTHON_SANDBOX_DOCKER_HOST=socket_path)
    assert (report.status, report.subjects("FAILED")) == (1, {"engine"}), report.output
    assert f"PYTHON_DOCKER_GID={socket_path.stat().st_gid}" in report["engine"]


@pytest.mark.parametrize(
    ("setting", "remedy"),
    [("PYTHON_SANDBOX_IMAGE", "Pull or load it"), ("TALLYBOX_DOCKER_RUNTIME", "Install and register")],
)
def test_a_missing_image_or_runtime_is_named_and_no_limit_counts_as_proved(doctor, engine, setting, remedy):
    report = doctor(**{setting: "tallybox-absent"})
    assert (report.status, report.subjects("ok")) == (1, {"database", "engine"}), report.output
    assert "tallybox-absent" in report["sandbox"] and remedy in report["sandbox"]


def test_a_bad_database_is_reported_with_its_cause_and_without_its_password(doctor, postgres, socket_path, tmp_path):
    (tmp_path / "notes.txt").write_text("Not a database. " * 100)
    server = postgres.url.replace("@", ":hunter2hunter2@").rpartition("/")[0]
    for url, cause, remedy in [
        (f"sqlite:{tmp_path}/notes.txt", "not a database", "a Tallybox database"),
        (f"sqlite:{tmp_path}/absent/records.db", "No such file", "its folder"),
        (f"{server}/absent", 'database "absent" does not exist', "the URL is right"),
        (f"postgres://me:hunter2hunter2@127.0.0.1:{reserved_port()}/x", "refused", "the server is up"),
        ("mysql://me:hunter2hunter2@127.0.0.1/x", "DATABASE_URL", "expected `sqlite:PATH`"),
    ]:
        report = doctor(DATABASE_URL=url, PYTHON_SANDBOX_DOCKER_HOST=socket_path)
        assert (report.status, report.subjects("FAILED")) == (1, {"database", "engine"}), report.output
        assert cause in report["database"] and remedy in report["database"]
        assert "hunter2" not in report.output


def test_the_process_backend_admits_what_it_does_not_enforce(doctor):
    report = doctor(TALLYBOX_BACKEND="process")
    assert (report.status, report.subjects("skipped")) == (0, CONFINEMENTS), report.output
    assert report.subjects("ok") == (LIMITS - CONFINEMENTS) | {"database", "image"}
    assert "All is well" not in report.output


def test_bubblewrap_proves_every_limit_but_the_one_on_cpu(doctor):
    require_program("bwrap")
    with tempfile.TemporaryDirectory() as folder:
        # Under root, jobs drop to nobody, who has to reach the data folder.
        os.chmod(folder, 0o711)
        reuse_packed_python(Path(folder, "data/environments"))
        report = doctor(TALLYBOX_BACKEND="bubblewrap", TALLYBOX_DATA_DIR=f"{folder}/data")
    assert (report.status, report.subjects("skipped")) == (0, {"cpus"}), report.output
    assert report.subjects("ok") == (LIMITS - {"cpus"}) | {"database", "image"}
