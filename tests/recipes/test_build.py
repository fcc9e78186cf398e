"""build.py, with real pip and a package index that each test serves on loopback."""

import base64
import hashlib
import http.server
import io
import json
import os
import ssl
import subprocess
import sys
import tarfile
import threading
from pathlib import Path

import pytest
from harness.package_index import wheel
from harness.ports import reserved_port
from harness.prerequisites import require_program

RECIPES = Path(__file__).parents[2] / "src/sandbox/recipes"
PASSWORD = "correct-horse"
WHEEL = "Tiny_Tool-1.2-py3-none-any.whl"
MODULES = {
    "tiny/__init__.py": "ANSWER = 42\n",
    "tiny/template.py": "print 'not Python 3'\n",
    "tiny/tests/__init__.py": "",
}


class Index(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        if "/stalled/" in self.path:
            self.server.stalled.set()
            self.rfile.read()
            self.server.abandoned.set()
            return
        pages = {
            "/simple/tiny-tool/": f'<a href="/{WHEEL}">{WHEEL}</a>'.encode(),
            f"/{WHEEL}": wheel("Tiny_Tool", "1.2", MODULES),
        }
        allowed = self.headers["Authorization"] == "Basic " + base64.b64encode(f"me:{PASSWORD}".encode()).decode()
        body = pages.get(self.path, b"") if allowed else b""
        self.send_response(200 if body else 404)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def serve():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Index) as server:
        server.stalled, server.abandoned = threading.Event(), threading.Event()

        def start(tls=None):
            if tls:
                server.socket = tls.wrap_socket(server.socket, server_side=True)
            server.url = f"http{'s' if tls else ''}://me:{PASSWORD}@127.0.0.1:{server.server_port}/simple"
            threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
            return server

        yield start
        server.shutdown()


@pytest.fixture
def closed_port():
    return reserved_port()


def start(folder, index, requirements=("tiny-tool>=1; python_version >= '3'",), env=None, **fields):
    (folder / "scratch").mkdir(exist_ok=True)
    request = {
        "requirements": requirements,
        "venv": str(folder / "venv"),
        "env": {"PIP_INDEX_URL": index, "PIP_CONFIG_FILE": os.devnull, **(env or {})},
        "ca_pem": None,
        "font_cache": str(folder / "fonts"),
        "timeout_seconds": 120,
        **fields,
    }
    build = subprocess.Popen(
        [sys.executable, "-I", "-c", (RECIPES / "build.py").read_text()],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env={"PATH": os.environ["PATH"], "TMPDIR": str(folder / "scratch")},
    )
    build.stdin.write(json.dumps(request) + "\n")
    build.stdin.flush()
    return build


def finish(build):
    with build:
        log = build.stderr.read()
        return build.wait(), log


def test_a_package_is_installed_compiled_and_listed_and_no_credential_is_left(tmp_path, serve):
    code, log = finish(start(tmp_path, serve().url))
    assert code == 0, log
    assert "Successfully installed" in log and PASSWORD not in log
    assert list(tmp_path.glob("venv/lib/*/site-packages/tiny/__pycache__/__init__.*.pyc"))
    assert list(tmp_path.glob("venv/lib/*/site-packages/tiny/tests/__init__.py"))
    assert list((tmp_path / "scratch").iterdir()) == []
    files = [path for path in tmp_path.rglob("*") if path.is_file() and not path.is_symlink()]
    assert [path for path in files if PASSWORD.encode() in path.read_bytes()] == []
    inventory = (RECIPES / "inventory.py").read_text() + "print(result['packages'])"
    listed = subprocess.check_output([tmp_path / "venv/bin/python", "-I", "-c", inventory], text=True)
    assert listed == "{'tiny-tool': '1.2'}\n"


def test_a_package_that_does_not_exist_fails_and_is_named(tmp_path, serve):
    code, log = finish(start(tmp_path, serve().url, ["absent"]))
    assert code == 1
    assert "No matching distribution found for absent" in log


@pytest.fixture
def source_only(tmp_path):
    """An index in a folder, whose one package has no wheel. Building it leaves the file `ran`."""
    backend = f"""
import pathlib
pathlib.Path({str(tmp_path / "ran")!r}).touch()
def build_wheel(folder, *_, **__):
    pathlib.Path(folder, "gamma-0.5-py3-none-any.whl").write_bytes({wheel("gamma", "0.5")!r})
    return "gamma-0.5-py3-none-any.whl"
"""
    project = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    folder = tmp_path / "index/gamma"
    folder.mkdir(parents=True)
    (folder / "index.html").write_text('<a href="gamma-0.5.tar.gz">gamma-0.5.tar.gz</a>')
    with tarfile.open(folder / "gamma-0.5.tar.gz", "w:gz") as archive:
        for name, text in {"backend.py": backend, "pyproject.toml": project}.items():
            entry = tarfile.TarInfo(f"gamma-0.5/{name}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return folder.parent.as_uri(), hashlib.sha256((folder / "gamma-0.5.tar.gz").read_bytes()).hexdigest()


@pytest.mark.parametrize("case", ["trusted", "another archive", "not listed", "forbidden by the operator"])
def test_a_wheels_only_build_runs_the_code_of_no_archive_but_a_trusted_one(tmp_path, source_only, case):
    index, digest = source_only
    trusted = {} if case == "not listed" else {"gamma==0.5": "0" * 64 if case == "another archive" else digest}
    env = {"PIP_ONLY_BINARY": ":all:"} if case == "forbidden by the operator" else {}
    code, log = finish(start(tmp_path, index, ["gamma==0.5"], env, wheels_only=True, trusted_sources=trusted))
    is_installed = bool(list(tmp_path.glob("venv/lib/*/site-packages/gamma.py")))
    assert [code == 0, is_installed, (tmp_path / "ran").exists()] == [case == "trusted"] * 3, log


def test_a_private_authority_is_trusted_only_when_given(tmp_path, serve):
    require_program("openssl")
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=index"]
    command += ["-addext", "subjectAltName=DNS:localhost"]
    subprocess.run([*command, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    index = serve(tls).url.replace("127.0.0.1", "localhost")  # pip 24.2 cannot do TLS to a bare address.
    code, log = finish(start(tmp_path, index))
    assert code == 1 and "certificate is not trusted" in log
    code, log = finish(start(tmp_path, index, ca_pem=certificate.read_text()))
    assert code == 0, log
    assert list((tmp_path / "scratch").iterdir()) == []


def test_an_unreachable_index_exits_75_before_pip_retries(tmp_path, closed_port):
    code, log = finish(start(tmp_path, f"http://me:{PASSWORD}@127.0.0.1:{closed_port}/simple"))
    assert code == 75
    assert f"cannot connect to 127.0.0.1:{closed_port}" in log
    assert "Retrying" not in log and PASSWORD not in log


def test_an_unreachable_proxy_is_what_gets_named(tmp_path, serve, closed_port):
    code, log = finish(start(tmp_path, serve().url, env={"HTTP_PROXY": f"http://127.0.0.1:{closed_port}"}))
    assert code == 75 and f"127.0.0.1:{closed_port}" in log


def test_closing_standard_input_ends_the_build_and_pip(tmp_path, serve):
    index = serve()
    build = start(tmp_path, index.url, ["stalled"])
    assert index.stalled.wait(60)
    build.stdin.close()
    assert finish(build)[0] == 143
    assert index.abandoned.wait(10)
    assert list((tmp_path / "scratch").iterdir()) == []


def test_the_build_ends_at_its_timeout(tmp_path, serve):
    code, log = finish(start(tmp_path, serve().url, ["stalled"], timeout_seconds=1))
    assert code == 124 and "within 1 s" in log


@pytest.mark.parametrize(
    "requirement", ["--no-deps", "-e .", "a --pre", "a\n--pre", "./a", "/a", "a.whl", "a @ file:///a", "file:a", ""]
)
def test_options_paths_and_urls_are_not_requirements(tmp_path, closed_port, requirement):
    code, log = finish(start(tmp_path, f"http://127.0.0.1:{closed_port}", [requirement]))
    assert code == 2 and "is not a requirement" in log
    assert not (tmp_path / "venv").exists()


def test_every_science_line_is_an_exact_pin_that_the_build_accepts(tmp_path, closed_port):
    lines = [line for line in (RECIPES / "science.txt").read_text().splitlines() if not line.startswith("#")]
    assert lines and all("==" in line.partition(";")[0] for line in lines)
    assert finish(start(tmp_path, f"http://127.0.0.1:{closed_port}", lines))[0] == 75
