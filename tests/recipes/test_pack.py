"""pack.py, checked by running the file system that it writes under bubblewrap."""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from harness.prerequisites import require

RECIPES = Path(__file__).parents[2] / "src/sandbox/recipes"


def pack(*arguments, python=sys.executable, prelude="", **options):
    command = [python, "-I", "-c", prelude + (RECIPES / "pack.py").read_text(), *arguments]
    return subprocess.run(command, **(options or {"capture_output": True, "text": True}))


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    require(sys.platform == "linux", "Linux")
    path = tmp_path_factory.mktemp("pack") / "root.tar"
    with path.open("wb") as output:
        pack("tar", stdout=output, check=True)
    return path


@pytest.fixture(scope="module")
def inside(archive):
    require(shutil.which("bwrap"), "bubblewrap")
    root = archive.with_name("root")
    root.mkdir()
    subprocess.run(["tar", "-xmf", archive, "-C", root], check=True)

    def run(code):
        command = ["bwrap", "--unshare-all", "--uid", "65534", "--gid", "65534", "--ro-bind", root, "/"]
        command += ["--dev", "/dev", "--tmpfs", "/tmp", "--chdir", "/workspace", "--clearenv"]
        command += ["--setenv", "PATH", "/usr/local/bin:/usr/bin:/bin", "python3", "-c", code]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.strip()

    return run


def test_a_virtual_environment_is_described_as_its_base(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "--copies", tmp_path], check=True)
    described = json.loads(pack("describe").stdout)
    assert json.loads(pack("describe", python=tmp_path / "bin/python").stdout) == described
    assert described["version"] == sys.version.split()[0]
    assert re.fullmatch("[0-9a-f]{12}", described["fingerprint"])


def test_the_fingerprint_changes_with_the_interpreter():
    rebuilt = pack("describe", prelude="import sys; sys.version += ' rebuilt'\n")
    assert json.loads(rebuilt.stdout)["fingerprint"] != json.loads(pack("describe").stdout)["fingerprint"]


def test_an_old_python_is_refused_in_one_line():
    done = pack("tar", prelude="import sys; sys.version_info = (3, 9, 0)\n")
    assert (done.returncode, done.stdout) == (1, "")
    assert re.fullmatch(r"Python 3.10 or later is needed.*\n", done.stderr)


def test_everything_is_world_readable_and_links_are_relative(archive):
    with tarfile.open(archive) as tar:
        entries = tar.getmembers()
    assert [entry.name for entry in entries if entry.uid or not entry.mode & 0o004] == []
    assert [entry.name for entry in entries if entry.linkname.startswith("/")] == []
    assert [entry.name for entry in entries if re.search(r"/test/|\.a$|EXTERNALLY-MANAGED", entry.name)] == []


def test_no_host_path_shows_in_the_path_or_a_traceback(inside):
    paths = inside(
        "import json, sys, sysconfig, traceback\n"
        "try: json.loads('')\n"
        "except ValueError as error: frames = traceback.extract_tb(error.__traceback__)[1:]\n"
        "print(sys.executable, *sys.path[1:], sysconfig.get_path('stdlib'), *(frame.filename for frame in frames))"
    ).split()
    assert any(path.endswith("json/decoder.py") for path in paths)
    assert [path for path in paths if not path.startswith("/usr/local/")] == []


def test_modules_load_from_bytecode_whatever_their_dates(inside):
    hook = "import sys; sys.addaudithook(lambda event, details: event == 'compile' and print(details[1]))\n"
    compiled = inside(hook + "import argparse, json, pip; compile('', 'mine.py', 'exec')").split()
    assert [name for name in compiled if name.endswith(".py")] == ["mine.py"]


def test_native_modules_and_the_libraries_that_wheels_expect_load(inside):
    code = (
        "import bz2, ctypes, lzma, sqlite3, ssl, zlib\n"
        "for name in ('libstdc++.so.6', 'libgcc_s.so.1', 'libz.so.1'): ctypes.CDLL(name)\n"
        "print(sqlite3.connect(':memory:').execute('select 6 * 7').fetchone()[0])"
    )
    assert inside(code) == "42"


def test_the_locale_zones_users_and_certificates_are_there(inside):
    code = (
        "import datetime, locale, pwd, socket, ssl, zoneinfo\n"
        "print(locale.setlocale(locale.LC_ALL, 'C.UTF-8'), pwd.getpwuid(65534).pw_name,\n"
        "      datetime.datetime(2020, 1, 1, tzinfo=zoneinfo.ZoneInfo('Asia/Tokyo')).utcoffset(),\n"
        "      socket.gethostbyname('localhost'), ssl.create_default_context().cert_store_stats()['x509_ca'] > 0)"
    )
    assert inside(code) == "C.UTF-8 nobody 9:00:00 127.0.0.1 True"


def test_the_shell_runs_everyday_programs(inside):
    assert (
        inside("import os; os.system('mkdir /tmp/a && env echo hi > /tmp/a/b && ls /tmp/a && cat /tmp/a/b')") == "b\nhi"
    )


def test_bash_runs_the_tools_that_commands_expect(inside):
    script = (
        "set -eo pipefail; cd /tmp; seq 3 | awk '{print $1 * 2}' > a; tar czf a.tgz a; tar xzOf a.tgz | diff - a; "
        "find . -name a | xargs cat | base64 | base64 -d | tail -1; timeout 5 python -c 'print(7)'; which bash"
    )
    assert inside(f"import subprocess; subprocess.run(['bash', '-c', {script!r}])") == "6\n7\n/usr/bin/bash"


def test_the_inventory_finds_pip_and_none_of_the_hosts_packages(inside):
    result = json.loads(inside((RECIPES / "inventory.py").read_text() + "import json, pip; print(json.dumps(result))"))
    assert list(result["packages"]) == ["pip"]
    assert (result["python"], result["arch"]) == (sys.version.split()[0], os.uname().machine)
