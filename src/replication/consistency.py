"""Whether a record says what its hashed parts say. The three hashes cover the parts, while people read the record.

A record may hold less than a part does, but only where it says so. `tallybox verify` applies the same rules.
"""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from model_text import Number, dump, fair_share, for_model, head_and_tail, length, parse, plain

Parts = Mapping[str, Path]

CATEGORIES = {
    "user_error": ("syntax_error", "exception", "missing_module", "file_not_found", "exit", "crash"),
    "policy_denied": ("blocked",),
    "resource_limit": ("timeout", "out_of_memory", "process_limit", "output_limit"),
    "internal_error": ("interrupted", "sandbox_lost"),
}
# What a record holds of stdout and stderr together, of a result, and of all tables together and of each.
STREAM_BYTES = 40_000
RESULT_BYTES = 96 << 10
TABLE_BYTES = 512 << 10
TABLE_ROWS = 1000


def contradicted_fields(content: bytes, inputs: Parts, outputs: Parts) -> Iterator[str]:
    """The fields of the record `content` that its parts contradict."""
    record = parse(content)
    checks: dict[str, Callable[[], bool]] = {
        "hashes": lambda: record["hashes"]["version"] == b"1",
        "code": lambda: hashlib.sha256(record["code"].encode()).hexdigest() == record["hashes"]["code"],
        "result": lambda: value_holds(record, "result", outputs.get("result.json")),
        "final_expression": lambda: value_holds(record, "final_expression", outputs.get("expression.json")),
        "stdout": lambda: stream_holds(record, "stdout", outputs),
        "stderr": lambda: stream_holds(record, "stderr", outputs),
        "tables": lambda: tables_hold(record, outputs),
        "figures": lambda: files_hold(record["figures"], outputs, "figures/"),
        "files": lambda: files_hold(record["files"], outputs, "files/"),
        "citations": lambda: citations_hold(record, outputs.get("citations.json")),
        "output_incomplete": lambda: record["output_incomplete"] is bool(record["truncation"]),
        "status`, `exit_code` or `error": lambda: ending_holds(record, outputs["outcome.txt"].read_bytes().decode()),
        "check": lambda: verdict_holds(record, inputs),
        "staged": lambda: files_hold(record["staged"], inputs, "files/"),
        "sources": lambda: sources_hold(record["sources"], inputs),
        "call": lambda: call_holds(record.get("call"), inputs.get("call.json")),
        "notebook": lambda: cell_holds(record.get("notebook"), inputs.get("notebook/cell.json")),
        "text": lambda: record["text"] == for_model(record, outputs),
    }
    for field, holds in checks.items():
        try:
            if not holds():
                yield field
        except (LookupError, TypeError, ValueError, AttributeError):  # The field is missing, or of another shape.
            yield field


def call_holds(call: Any, part: Path | None) -> bool:
    hashed = part and {name: value for name, value in json.loads(part.read_bytes()).items() if name != "args"}
    return bool(call == hashed)


def cell_holds(cell: Any, part: Path | None) -> bool:
    has_started = cell is not None and cell["state"] is not None
    if part is None or not has_started:
        return part is None and not has_started
    hashed = parse(part.read_bytes())
    return (cell["cell"], cell["first_cell"] == cell["cell"]) == (hashed["cell"], hashed["fresh"])


def declares_cut(record: Any, part: str, kept: int, total: int) -> bool:
    cuts = ((cut["part"], int(cut["kept"]), int(cut["total"])) for cut in record["truncation"])
    return (part, kept, total) in cuts


def cuts_between(shown: Any, whole: Any) -> Iterator[tuple[int, int]]:
    """How much is kept, and of how much, of each string, list and object whose end is missing from `shown`.

    Raises ValueError if the two differ in any other way.
    """
    if isinstance(whole, Number) and shown is None and len(whole) > 4096:  # Part of a number would be another number.
        yield 0, len(whole)
    elif type(shown) is type(whole) and isinstance(whole, (dict, list, str)) and len(shown) <= len(whole):
        if not isinstance(whole, list) and list(shown) != list(whole)[: len(shown)]:
            raise ValueError("other keys or characters")
        if len(shown) < len(whole):
            yield len(shown), len(whole)
        for key in shown if isinstance(whole, dict) else range(len(shown)) if isinstance(whole, list) else ():
            yield from cuts_between(shown[key], whole[key])
    elif shown != whole:
        raise ValueError("another value")


def value_holds(record: Any, field: str, part: Path | None) -> bool:
    if part is None or field not in record:
        return part is None and field not in record
    whole = parse(part.read_bytes())
    if part.stat().st_size <= RESULT_BYTES:
        return bool(record[field] == whole)
    cuts = [*cuts_between(record[field], whole)]
    # Of many cuts, only the largest are listed, and then the size of the whole.
    if declares_cut(record, field, length(dump(record[field])), part.stat().st_size):
        return len(cuts) > 20
    declared = {(int(cut["kept"]), int(cut["total"])) for cut in record["truncation"] if cut["part"].startswith(field)}
    return declared.issuperset(cuts)


def stream_holds(record: Any, name: str, outputs: Parts) -> bool:
    def ends(stream: str) -> tuple[str, str, int]:
        content = outputs[stream].read_bytes()
        head, tail = (end.decode(errors="replace") for end in (content[:STREAM_BYTES], content[-STREAM_BYTES:]))
        return head, tail, max(length(head), len(content))

    streams = {stream: ends(stream) for stream in ("stdout", "stderr")}
    share = fair_share((total for _, _, total in streams.values()), STREAM_BYTES)
    shown, total = head_and_tail(*streams[name], share), streams[name][2]
    return record[name] == shown and (total <= share or declares_cut(record, name, length(shown), total))


def tables_hold(record: Any, outputs: Parts) -> bool:
    def holds(table: Any) -> bool:
        whole, name = parse(outputs[table["part"]].read_bytes()), table["name"]
        columns, rows, total = table["columns"], table["rows"], int(whole["total_rows"])
        all_columns = [plain(column) for column in whole["columns"]]
        return (
            (name == whole["name"] or (name.endswith("…") and whole["name"].startswith(name[:-1])))
            and table["total_rows"] == whole["total_rows"]
            and columns == all_columns[: len(columns)]
            and rows == whole["rows"][: len(rows)]
            and (is_large or len(rows) == min(len(whole["rows"]), TABLE_ROWS))
            and (
                columns == all_columns or declares_cut(record, f"tables.{name}.columns", len(columns), len(all_columns))
            )
            and (len(rows) == len(whole["rows"]) or declares_cut(record, f"tables.{name}", len(rows), total))
        )

    is_large = sum(path.stat().st_size for name, path in outputs.items() if name.startswith("tables/")) > TABLE_BYTES
    listed = sorted(table["part"] for table in record["tables"])
    return listed == sorted(name for name in outputs if name.startswith("tables/")) and all(
        map(holds, record["tables"])
    )


def files_hold(files: Any, parts: Parts, folder: str) -> bool:
    def described(path: Path) -> tuple[int, str]:
        digest = hashlib.sha256()
        with path.open("rb") as file:
            while piece := file.read(1 << 20):
                digest.update(piece)
        return path.stat().st_size, digest.hexdigest()

    listed = sorted((folder + file["name"], int(file["bytes"]), file["sha256"]) for file in files)
    return listed == sorted((name, *described(path)) for name, path in parts.items() if name.startswith(folder))


def citations_hold(record: Any, part: Path | None) -> bool:
    shown, whole = record["citations"], parse(part.read_bytes()) if part else []
    return shown == whole or (
        shown == whole[: len(shown)] and declares_cut(record, "citations", len(shown), len(whole))
    )


def ending_holds(record: Any, outcome: str) -> bool:
    def field(value: Any) -> str:
        return "" if value is None else plain(value)

    error, start = record["error"], f"exit_code={field(record['exit_code'])}\nkind="
    if error is None and record["status"] == "stopped":
        return outcome.startswith(f"{start}stopped\n")  # The record does not repeat where the job had got to.
    if error is None:
        return record["status"] == "succeeded" and outcome == f"{start}\ntype=\nline=\nmessage=\n"
    rest = f"{error['kind']}\ntype={field(error['type'])}\nline={field(error['line'])}\nmessage={error['message']}\n"
    return record["status"] == "failed" and error["kind"] in CATEGORIES[error["category"]] and outcome == start + rest


def has_answer(record: Any) -> bool:
    """Whether the job ended by itself, and its output was released."""
    is_cut_short = record["status"] == "stopped" or (record["error"] or {}).get("category") == "internal_error"
    return not is_cut_short and "judge" not in record


def verdict_holds(record: Any, inputs: Parts) -> bool:
    check, error = record["check"], record["error"]
    if check is None:
        return not any(name.startswith("check/") for name in inputs)
    passed, as_expected = check["passed"], record["exit_code"] == check["expected_exit_code"]
    if not has_answer(record):
        return passed is None or (passed is False and "runner" not in record)
    if error:  # Only `sys.exit` has a type; `os._exit` never passes.
        return passed is (as_expected and error["kind"] == "exit" and error["type"] is not None)
    # No part tells `os._exit(0)` from a proper end, but it leaves a warning.
    return passed is as_expected or (passed is False and bool(record["warnings"]))


def sources_hold(sources: Any, inputs: Parts) -> bool:
    def envelopes(kind: str) -> dict[str, Any]:
        found: dict[str, Any] = {}
        while (folder := f"{kind}/{len(found) + 1}") and f"{folder}/result.json" in inputs:
            found[folder] = json.loads(inputs[f"{folder}/result.json"].read_bytes())
        return found

    chosen = inputs["data.ref"].read_bytes().decode().rpartition("/")[0] if "data.ref" in inputs else None
    names = json.loads(inputs["names.json"].read_bytes()) if "names.json" in inputs else {}
    table_in = {folder: name for name, folder in names.items()}
    own, earlier = envelopes("results"), envelopes("earlier")
    answered = (name.split("/") for name in inputs if name.startswith("tools/") and name.endswith("/result.json"))
    folders = [f"tools/{number}" for number in sorted(int(number) for _, number, _ in answered)]
    queried = {folder: json.loads(inputs[f"{folder}/result.json"].read_bytes()) for folder in folders}
    given = own | earlier | queried
    # A result of the turn goes by its call, and an earlier one by its table.
    label = {folder: table_in[folder] if folder in earlier else given[folder]["tool_call_id"] for folder in given}
    partial = [
        label[at] for at, result in given.items() if result["status"] == "partial" or result["meta"]["truncated"]
    ]
    tables = [(name, given[folder]["tool_call_id"]) for name, folder in names.items()]
    return bool(
        sources["tool_call_ids"] == [label[folder] for folder in own]
        and sources.get("earlier", []) == [label[folder] for folder in earlier]
        and sources.get("queried", []) == [label[folder] for folder in queried]
        and [(table["table_name"], table["tool_call_id"]) for table in sources.get("tables", [])] == tables
        and sources["data_ref"] == (label[chosen] if chosen else None)
        and sources["partial"] == partial
        and sources["incomplete"] is bool(partial or sources["left_out"])
    )
