"""Checks this replication package, then reruns its executions and compares their outputs with the recorded ones.

Nothing is imported from runner/ until every file has matched SHA256SUMS. The exit code is 0 unless a check fails or
a verdict is `different`. Needs Python 3.10 or later, and Linux or macOS to rerun.
"""

import argparse
import functools
import hashlib
import json
import os
import platform
import re
import sys
import tempfile
import types
from collections.abc import Iterable, Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

if sys.version_info < (3, 10):  # noqa: UP036
    sys.exit(f"Python 3.10 or later is needed, but this is {platform.python_version()}")

ROOT = Path(__file__).resolve().parent
SUM_LINE = re.compile(r"([0-9a-f]{64})  (.+)")


@functools.cache
def sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while piece := file.read(1 << 20):
            digest.update(piece)
    return digest.hexdigest()


def files_below(top: Path) -> dict[str, Path]:
    """Every file by its relative name. Hidden folders at the package's root, such as .venv, are the reader's own."""
    found = {}
    for folder, folders, names in os.walk(top):
        if Path(folder) == ROOT:
            folders[:] = [name for name in folders if not name.startswith(".")]
        links = [name for name in folders if Path(folder, name).is_symlink()]
        for path in (Path(folder, name) for name in names + links):
            found[path.relative_to(top).as_posix()] = path
    return found


@functools.cache
def package_files() -> dict[str, Path]:
    return files_below(ROOT)


def parts_of(folder: Path, side: str) -> dict[str, Path]:
    """An execution's `inputs` or `outputs`: its own files, and those that it shares with another execution."""
    shared = {
        name.removeprefix(f"{side}/"): package_files()[path]
        for name, path in read_job(folder).get("same_as", {}).items()
        if name.startswith(f"{side}/") and path in package_files()
    }
    return shared | files_below(folder / side)


def problems_in_listing(listing: Path, header: str | None, found: dict[str, Path], prefix: str = "") -> Iterator[str]:
    """How the files that were found depart from a listing in the format of sha256sum."""
    label = listing.relative_to(ROOT).as_posix()
    if not listing.is_file():
        yield f"{label} is missing"
        return
    *lines, rest = listing.read_bytes().decode(errors="replace").split("\n")
    if rest:
        yield f"{label} does not end with a line feed"
    if header and lines[:1] != [header]:
        yield f"{label} does not begin with '{header}'"
    # Listed names are only looked up among the files found, so none can lead outside the package.
    files = {name: path for name, path in found.items() if path != listing}
    for number, line in list(enumerate(lines, 1))[1 if header else 0 :]:
        match = SUM_LINE.fullmatch(line)
        if not match:
            yield f"{label} is damaged at line {number}"
        elif (path := files.pop(match[2], None)) is None:
            yield f"{prefix}{match[2]} is listed in {label} but is missing"
        elif path.is_symlink() or not path.is_file() or sha256(path) != match[1]:
            yield f"{prefix}{match[2]} has changed: it does not match {label}"
    for name in sorted(files):
        yield f"{prefix}{name} is not listed in {label}"


def problems_in_execution(folder: Path) -> Iterator[str]:
    """How an execution's files depart from its manifests, and those from the three hashes in its record."""
    label = folder.relative_to(ROOT).as_posix()
    try:
        record = json.loads((folder / "record.json").read_bytes())
        recorded_id, hashes = record["id"], {kind: record["hashes"][kind] for kind in ("code", "data", "result")}
        int(read_job(folder)["order"])
        inputs, outputs = parts_of(folder, "inputs"), parts_of(folder, "outputs")
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        yield f"{label}: record.json or job.json cannot be read ({type(error).__name__}: {error})"
        return
    if recorded_id != folder.name:
        yield f"{label}/record.json is the record of another execution, {recorded_id}"
    for kind, name in (("code", "code.py"), ("data", "data.manifest"), ("result", "result.manifest")):
        actual = sha256(folder / name) if (folder / name).is_file() else None
        if actual != hashes[kind] or (actual is None and kind != "data"):
            yield f"{label}/{name} does not match the record's {kind} hash"
    if hashes["data"] is None:
        for name in inputs:
            yield f"{label}/inputs/{name} is there, but the record has no data hash"
    else:
        yield from problems_in_listing(
            folder / "data.manifest", "# tallybox data manifest 1", inputs, f"{label}/inputs/"
        )
    yield from problems_in_listing(
        folder / "result.manifest", "# tallybox result manifest 1", outputs, f"{label}/outputs/"
    )


def problems_in_record(folder: Path) -> Iterator[str]:
    """How an execution's record departs from its inputs and outputs, and its job from the record."""
    label, content = folder.relative_to(ROOT).as_posix(), (folder / "record.json").read_bytes()
    load("model_text")
    consistency = load("consistency")
    try:
        for field in consistency.contradicted_fields(content, parts_of(folder, "inputs"), parts_of(folder, "outputs")):
            yield f"{label}/record.json: `{field}` does not match the inputs and outputs"
        record, job = json.loads(content), read_job(folder)
        described = (job["run"]["seed"], job["run"]["return_var"], job["rerun"])
        if described != (record["seed"], record["return_var"], consistency.has_answer(record)):
            yield f"{label}/job.json does not describe the job in record.json"
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        yield f"{label}: record.json or job.json cannot be read ({type(error).__name__}: {error})"


def read_cells(folders: Iterable[Path]) -> dict[Path, Any]:
    """The executions that are cells of a notebook."""
    load("driver")
    records = {folder: read_record(folder) for folder in folders}
    return {
        folder: load("cells").Cell(
            folder, record, read_job(folder), parts_of(folder, "inputs"), parts_of(folder, "outputs")
        )
        for folder, record in records.items()
        if record.get("notebook")
    }


def problems_in_notebooks(folders: Iterable[Path]) -> Iterator[str]:
    """How the hashes that each cell is chained to depart from the records of the cells before it."""
    try:
        cells = read_cells(folders)
        for cell, problem in load("cells").Notebooks(cells.values()).problems():
            yield f"{cell.folder.relative_to(ROOT).as_posix()}/record.json: {problem}"
    except (ValueError, KeyError, TypeError) as error:
        yield f"a cell's record.json or notebook/cell.json cannot be read ({type(error).__name__}: {error})"


def read_record(folder: Path) -> Any:
    return json.loads((folder / "record.json").read_bytes())


def read_job(folder: Path) -> Any:
    return json.loads((folder / "job.json").read_bytes())


@functools.cache
def load(name: str) -> types.ModuleType:
    """Runs a module of runner/ from the source that was checked, reading and writing no bytecode."""
    path = ROOT / "runner" / f"{name}.py"
    module = sys.modules[name] = types.ModuleType(name)
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), module.__dict__)
    return module


@functools.cache
def package_versions(requirements: str) -> tuple[dict[str, str], dict[str, str]]:
    """The pinned versions, and the installed versions of those same packages."""
    pinned = dict(re.findall(r"^([\w.-]+)==([^\s;]+)", requirements, re.MULTILINE))
    installed: dict[str, str] = {}
    for name in pinned:
        for distribution in metadata.distributions(name=name):
            installed.setdefault(name, distribution.version)
    return pinned, installed


def rerun_all(folders: list[Path], cells: dict[Path, Any]) -> bool:
    """Reruns these executions and prints their verdicts. False if one is `different` or could not be run."""
    groups: dict[object, list[Path]] = {}
    for folder in folders:
        groups.setdefault(load("cells").interpreter_of(cells[folder]) if folder in cells else folder, []).append(folder)
    notebooks, passed = load("cells").Notebooks(cells.values()), True
    for group in groups.values():
        if group[0] not in cells:
            passed &= rerun_job(group[0])
            continue
        for cell, outcome in notebooks.rerun([cells[folder] for folder in group], ROOT / "runner/guest", sha256):
            passed &= judge_cell(cell, outcome, notebooks)
    return passed


def rerun_job(folder: Path) -> bool:
    job, driver = read_job(folder), load("driver")
    if not job["rerun"]:
        say(f"{folder.name}: not rerun, because the original was stopped, interrupted or blocked; its hashes match")
        return True
    # Rows that the original was not sent are in the package, but the rerun must go without them too.
    withheld = read_record(folder)["sources"].get("withheld", [])
    request = {**job["run"], "code": (folder / "code.py").read_bytes().decode(), "withheld": withheld}
    try:
        outcome = driver.run_job(ROOT / "runner/guest", parts_of(folder, "inputs"), request, job["preload"])
    except driver.GuestLost as error:
        say(f"{folder.name}: could not be rerun: {error}")
        return False
    return judge(folder, outcome, {})


def judge_cell(cell: Any, outcome: Any, notebooks: Any) -> bool:
    if outcome is None:
        say(f"{cell.folder.name}: not rerun, because the original {cell.why_not_rerun()}; its hashes match")
        return True
    if isinstance(outcome, Exception):
        say(f"{cell.folder.name}: could not be rerun: {outcome}")
        return False
    in_python = [earlier for earlier in notebooks.before(cell) if not earlier.is_command and not cell.is_command]
    ran = [earlier for earlier in in_python if earlier.on_rebuild == "rerun"]
    facts = {
        "earlier_cells": [{"cell": earlier.number, "code": source_of(earlier.folder)} for earlier in ran],
        "skipped_cells": [earlier.number for earlier in in_python if earlier.on_rebuild == "skip"],
        "secrets": any(each.job["secrets"] for each in (*ran, cell)),
    }
    return judge(cell.folder, outcome, facts)


@functools.cache
def source_of(folder: Path) -> str:
    """What an execution ran. For a script, code.py is only a caption, and the file is used if it was staged with it."""
    script = (read_record(folder).get("call") or {}).get("script_path")
    return (
        parts_of(folder, "inputs")
        .get(f"files/{script}" if script else "", folder / "code.py")
        .read_bytes()
        .decode(errors="replace")
    )


def judge(folder: Path, outcome: Any, more_facts: dict[str, Any]) -> bool:
    """Compares a rerun's outcome with the original's outputs, and prints the verdict. False if it is `different`."""
    job = read_job(folder)
    pinned, installed = package_versions((folder / "requirements.txt").read_text(encoding="utf-8"))
    facts = {
        "original": {**job["facts"], "packages": pinned},
        "replay": {
            "runner": job["runner"],
            "python": outcome.ready.get("python"),
            "arch": outcome.ready.get("arch"),
            "packages": installed,
        },
        "network": job["network"],
        "secrets": job["secrets"],
        "command": bool((read_record(folder).get("call") or {}).get("command")),
        **more_facts,
    }
    originals = parts_of(folder, "outputs")
    with tempfile.TemporaryDirectory(prefix="tallybox-") as scratch:
        parts = []
        for number, name in enumerate(sorted({*originals, *outcome.parts})):
            original, content = originals.get(name), outcome.parts.get(name)
            if original and content is not None and sha256(original) == hashlib.sha256(content).hexdigest():
                continue
            replay = Path(scratch, str(number))  # The job chose the part's name, so it never becomes a path.
            replay.write_bytes(content or b"")
            parts.append({"name": name, "original": original, "replay": None if content is None else replay})
        report = load("compare").compare(parts, source_of(folder), facts)

    say(f"{folder.name}: {report['verdict']}")
    for difference in report["differences"]:
        say(f"  {difference['part']} ({difference['kind']}): {difference['detail']}")
    for cause in report["causes"]:
        say(f"  likely cause: {cause}")
    if any(difference["kind"] == "numbers" for difference in report["differences"]):
        say(f"  tolerance: {report['tolerance']['relative']:g} relative, {report['tolerance']['absolute']:g} absolute")
    if report["verdict"] == "different":
        if outcome.exit["kind"]:
            say(
                f"  the rerun failed: {outcome.exit.get('type') or outcome.exit['kind']}: {outcome.exit.get('message')}"
            )
        if facts["network"] or facts["secrets"]:
            say("  the original had network access or secrets, and a rerun is given neither")
        if pinned != installed:
            say(f"  to get the recorded versions: python -m pip install -r {folder / 'requirements.txt'}")
    return bool(report["verdict"] != "different")


def say(line: str) -> None:
    """Prints a line. Names and messages come from the package, so they must not steer the terminal."""
    shown = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in line)
    print(shown.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding), flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description="Check this replication package and rerun its executions.")
    parser.add_argument(
        "ids", nargs="*", metavar="ID", help="executions to rerun (default: all); a cell follows those before it"
    )
    parser.add_argument("--check", action="store_true", help="only check the hashes, and run no code")
    arguments = parser.parse_args()

    folders = {path.name: path for path in sorted(ROOT.glob("executions/*")) if path.is_dir()}
    problems = list(problems_in_listing(ROOT / "SHA256SUMS", None, package_files()))
    # Each check relies on the files that the one before has vouched for.
    for check in (problems_in_execution, problems_in_record):
        problems = problems or [problem for folder in folders.values() for problem in check(folder)]
    problems = problems or list(problems_in_notebooks(folders.values()))
    for problem in problems:
        say(f"FAILED: {problem}")
    if problems:
        say("The package is not as it was exported. Nothing was run.")
        return 1
    if unknown := [name for name in arguments.ids if name not in folders]:
        parser.error(f"no execution {', '.join(unknown)} in this package; it has {', '.join(folders) or 'none'}")
    say(f"Every file matches SHA256SUMS, and each record matches its hashes, inputs and outputs ({len(folders)}).")
    if arguments.check:
        return 0
    if os.name != "posix":
        say("Rerunning needs Linux or macOS. On Windows, use WSL.")
        return 1

    say("Rerunning the code unconfined: there is no sandbox, and it can do whatever you can on this computer.")
    chosen = sorted({folders[name] for name in arguments.ids or folders}, key=lambda path: read_job(path)["order"])
    return 0 if rerun_all(chosen, read_cells(folders.values())) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except OSError as error:
        sys.exit(f"error: {error}")
