"""run.py, on packages whose outputs come from the real guest."""

import hashlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SOURCE = Path(__file__).resolve().parents[2] / "src"
sys.path.insert(0, str(SOURCE / "replication"))

import driver  # noqa: E402
import model_text  # noqa: E402

SIZES = dict.fromkeys(("stream_bytes", "stream_kill_bytes", "result_bytes", "output_bytes"), 1 << 20)
LIMITS = {"memory_bytes": 512 << 20, "processes": 64, "tables": 5, "figures": 5, "entries": 50, **SIZES}
RUN = {"seed": 7, "return_var": None, "timeout_seconds": 60, "limits": LIMITS}
RUN |= {"env": {}, "network": False, "deny": [], "check": False}
ANALYSIS = (
    "import random\r\nopen('平均.txt', 'w').write(str(random.random()))\r\nresult = sum(r['x'] for r in data)\r\n"
)


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def seal(root):
    files = sorted(path for path in root.rglob("*") if path.is_file() and path != root / "SHA256SUMS")
    (root / "SHA256SUMS").write_text("".join(f"{sha256(p.read_bytes())}  {p.relative_to(root)}\n" for p in files))


def record_of(name, code, hashes, outputs):
    """What the service would record of these simple outputs."""
    outcome = dict(line.split("=", 1) for line in outputs["outcome.txt"].decode().splitlines())
    files = [
        {"id": "f", "name": part.removeprefix("files/"), "bytes": len(content), "sha256": sha256(content)}
        for part, content in outputs.items()
        if part.startswith("files/")
    ]
    record = {"id": name, "code": code, "hashes": hashes | {"version": 1}, "seed": RUN["seed"], "files": files}
    record |= {stream: outputs[stream].decode() for stream in ("stdout", "stderr")}
    record |= {field: [] for field in ("tables", "figures", "citations", "truncation", "staged", "warnings")}
    record |= {"output_incomplete": False, "error": None, "check": None, "return_var": None}
    record["sources"] = {
        "tool_call_ids": [],
        "partial": [],
        "left_out": [],
        "missing": [],
        "data_ref": None,
        "incomplete": False,
    }
    record["exit_code"] = json.loads(outcome["exit_code"] or "null")
    record["status"] = {"": "succeeded", "stopped": "stopped"}.get(outcome["kind"], "failed")
    if "result.json" in outputs:
        record["result"] = json.loads(outputs["result.json"])
    if record["status"] == "failed":
        record["error"] = outcome | {"category": "user_error", "line": int(outcome["line"]), "hint": ""}
    written = model_text.parse(json.dumps(record).encode())
    return record | {"text": model_text.for_model(written, {})}


def add_execution(root, name, code, inputs=None, outputs=None, requirements="", **job):
    """Records a real run of the code. `outputs` replaces parts, as if the original machine had made those."""
    inputs = inputs or {}
    outputs = driver.run_job(root / "runner/guest", inputs, RUN | {"code": code}, []).parts | (outputs or {})
    files = {"code.py": code.encode(), "requirements.txt": requirements.encode()}
    hashes = {"code": sha256(code.encode()), "data": None}
    for kind, folder, parts in (("data", "inputs", inputs), ("result", "outputs", outputs)):
        if parts:
            files[f"{kind}.manifest"] = driver.manifest(
                kind, {part: sha256(content) for part, content in parts.items()}
            )
            files |= {f"{folder}/{part}": content for part, content in parts.items()}
            hashes[kind] = sha256(files[f"{kind}.manifest"])
    facts = {"image": "sha256:0", "backend": "docker", "python": sys.version.split()[0], "arch": None, "packages": {}}
    defaults = {
        "order": 1,
        "preload": [],
        "run": RUN,
        "facts": facts,
        "network": False,
        "secrets": False,
        "rerun": True,
        "runner": None,
    }
    files["job.json"] = json.dumps(defaults | job).encode()
    files["record.json"] = json.dumps(
        record_of(
            name,
            code,
            hashes,
            outputs,
        )
    ).encode()
    for path, content in files.items():
        target = root / "executions" / name / path
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(content)
    seal(root)


@pytest.fixture
def package(tmp_path):
    root = tmp_path / "a package"
    shutil.copytree(SOURCE.parent / "guest", root / "runner/guest", ignore=shutil.ignore_patterns("__pycache__", ".*"))
    for name, folder in (("run.py", ""), ("README.md", ""), ("driver.py", "runner"), ("compare.py", "runner")):
        shutil.copy(SOURCE / "replication" / name, root / folder)
    for name in ("cells.py", "consistency.py", "model_text.py"):
        shutil.copy(SOURCE / "replication" / name, root / "runner")
    add_execution(root, "sum", ANALYSIS, {"data.json": b'[{"x": 1}, {"x": 2}]'})
    return root


def run(root, *arguments):
    done = subprocess.run(
        [sys.executable, root / "run.py", *arguments], cwd="/", capture_output=True, text=True, timeout=120
    )
    assert "Traceback" not in done.stderr
    return done.returncode, done.stdout + done.stderr


def test_a_package_reruns_as_identical_in_order_and_is_left_as_it_was(package):
    add_execution(package, "which-fails", "print('so far')\nraise ValueError('no readings')", order=0)
    assert (package / "executions/sum/outputs/result.json").read_bytes() == b"3"
    (package / ".venv").mkdir()
    (package / ".venv/pyvenv.cfg").touch()
    before = sorted(package.rglob("*"))
    code, output = run(package)
    assert code == 0 and output.splitlines()[2:] == ["which-fails: identical", "sum: identical"]
    assert "unconfined" in output.splitlines()[1]
    assert sorted(package.rglob("*")) == before


def test_rounding_is_close_and_exits_0(package):
    add_execution(package, "near", "print(0.1 + 0.2)", outputs={"stdout": b"0.3\n"})
    code, output = run(package, "near")
    assert code == 0 and "near: close" in output and "1e-09" in output and "sum:" not in output


def test_reading_the_clock_is_different_and_the_rest_still_runs(package):
    add_execution(package, "now", "import time\ntime.time()", order=0)
    code, output = run(package)
    assert code == 1 and "now: different" in output and "reads the clock" in output and "sum: identical" in output


def test_a_difference_names_the_packages_that_are_not_as_recorded(package):
    outputs = {"stdout": b"2\n", "files/gone.txt": b""}
    add_execution(package, "old", "print(1)", outputs=outputs, requirements="pytest==0.1\nnot-installed==1.0\n")
    code, output = run(package, "old")
    assert code == 1 and "files/gone.txt (missing)" in output
    assert f"not-installed 1.0 to absent, pytest 0.1 to {pytest.__version__}" in output


def test_checking_and_stopped_runs_run_no_code(package, tmp_path):
    marker = tmp_path / "ran"
    code = f"open({str(marker)!r}, 'w').close()"
    add_execution(package, "marks", code)
    stopped = {"outcome.txt": b"exit_code=\nkind=stopped\ntype=\nline=\nmessage=\n"}
    add_execution(package, "stopped", code, outputs=stopped, rerun=False)
    marker.unlink()
    assert run(package, "--check")[0] == 0
    code, output = run(package, "stopped")
    assert code == 0 and "stopped: not rerun" in output
    assert not marker.exists()


def test_one_changed_byte_in_any_file_is_caught_and_named(package):
    shutil.rmtree(package / "runner/guest/tallybox_guest")
    seal(package)
    for path in [path for path in package.rglob("*") if path.is_file()]:
        original = path.read_bytes()
        path.write_bytes(original + b"#")
        code, output = run(package)
        assert code == 1 and f"FAILED: {path.relative_to(package)} " in output and "Nothing was run" in output
        path.write_bytes(original)


def test_missing_and_unlisted_files_are_named(package):
    (package / "executions/sum/code.py").unlink()
    (package / "runner/.extra.py").touch()
    (package / "runner/link").symlink_to(package / "executions")
    code, output = run(package, "--check")
    assert code == 1 and "executions/sum/code.py is listed in SHA256SUMS but is missing" in output
    assert "runner/.extra.py is not listed" in output and "runner/link is not listed" in output


@pytest.mark.parametrize(
    ("name", "problem"),
    [
        ("code.py", "code.py does not match the record's code hash"),
        ("data.manifest", "data.manifest does not match the record's data hash"),
        ("result.manifest", "result.manifest does not match the record's result hash"),
        ("inputs/data.json", "inputs/data.json has changed"),
        ("inputs/variables.json", "inputs/variables.json is not listed"),
        ("outputs/result.json", "outputs/result.json has changed"),
        ("record.json", "record.json or job.json cannot be read"),
    ],
)
def test_a_change_is_caught_even_when_sha256sums_was_made_again(package, name, problem):
    (package / "executions/sum" / name).write_text("4")
    seal(package)
    code, output = run(package, "--check")
    assert code == 1 and problem in output


def test_an_unknown_id_lists_the_real_ones(package):
    code, output = run(package, "other")
    assert code == 2 and "no execution other" in output and "sum" in output
