"""Whether a record says what its hashed parts say. The three hashes cover the parts, while people read the record.

A record may hold less than a part does, but only where it says so. `tallybox verify` applies the same rules.
"""

import hashlib
import json
import math
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

Parts = Mapping[str, Path]

CATEGORIES = {
    "user_error": ("syntax_error", "exception", "missing_module", "file_not_found", "exit", "crash"),
    "policy_denied": ("blocked",),
    "resource_limit": ("timeout", "out_of_memory", "process_limit", "output_limit"),
    "internal_error": ("interrupted", "sandbox_lost"),
}
# Up to these sizes, a record holds a stream, or a result, whole.
UNCUT_STREAM_BYTES = 20_000
UNCUT_RESULT_BYTES = 96 << 10
# Up to this size, the model's text quotes the whole stream, and past it the record's two ends of it.
WHOLE_STREAM_BYTES = 4 << 20
TABLE_ROWS_IN_TEXT = 20

STREAM_GAP = re.compile(r"\n\[… [0-9]+ bytes left out …\]\n")
TEXT_GAP = re.compile(r"\n?\[… [0-9]+ [a-z0-9 ]+ left out …\]\n?| and [0-9]+ more|…")
TERMINAL_CODES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\x08")
# Unicode's white space, which is not quite Python's.
WHITE_SPACE = "".join(
    letter for letter in map(chr, range(0x3001)) if letter.isspace() and not "\x1c" <= letter <= "\x1f"
)


class Number(bytes):
    """A JSON number as it was written, so that 1, 1.0, true and "1" all differ."""


def parse(content: bytes) -> Any:
    def unique(members: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(members)) < len(members):
            raise ValueError("a key is repeated, so readers may disagree about its value")
        return found

    def number(text: str) -> Number:
        return Number(text.encode())

    return json.loads(content, parse_int=number, parse_float=number, object_pairs_hook=unique)


def dump(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{dump(key)}:{dump(member)}" for key, member in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(dump, value)) + "]"
    return value.decode() if isinstance(value, Number) else json.dumps(value, ensure_ascii=False)


def plain(value: Any) -> str:
    """A string without its quotes, and anything else as JSON."""
    return value if isinstance(value, str) else dump(value)


def contradicted_fields(content: bytes, inputs: Parts, outputs: Parts) -> Iterator[str]:
    """The fields of the record `content` that its parts contradict."""
    record = parse(content)
    checks: dict[str, Callable[[], bool]] = {
        "hashes": lambda: record["hashes"]["version"] == b"1",
        "code": lambda: hashlib.sha256(record["code"].encode()).hexdigest() == record["hashes"]["code"],
        "result": lambda: value_holds(record, "result", outputs.get("result.json")),
        "final_expression": lambda: value_holds(record, "final_expression", outputs.get("expression.json")),
        "stdout": lambda: stream_holds(record, "stdout", outputs["stdout"]),
        "stderr": lambda: stream_holds(record, "stderr", outputs["stderr"]),
        "tables": lambda: tables_hold(record, outputs),
        "figures": lambda: files_hold(record["figures"], outputs, "figures/"),
        "files": lambda: files_hold(record["files"], outputs, "files/"),
        "citations": lambda: citations_hold(record, outputs.get("citations.json")),
        "output_incomplete": lambda: record["output_incomplete"] is bool(record["truncation"]),
        "status`, `exit_code` or `error": lambda: ending_holds(record, outputs["outcome.txt"].read_bytes().decode()),
        "check": lambda: verdict_holds(record, inputs),
        "staged": lambda: files_hold(record["staged"], inputs, "files/"),
        "sources": lambda: sources_hold(record["sources"], inputs),
        "text": lambda: text_holds(record, outputs),
    }
    for field, holds in checks.items():
        try:
            if not holds():
                yield field
        except (LookupError, TypeError, ValueError, AttributeError):  # The field is missing, or of another shape.
            yield field


def declares_cut(record: Any, part: str, kept: int, total: int) -> bool:
    cuts = ((cut["part"], int(cut["kept"]), int(cut["total"])) for cut in record["truncation"])
    return (part, kept, total) in cuts


def is_excerpt(shown: str, whole: str, gap: re.Pattern[str]) -> bool:
    """Whether `shown` is `whole`, apart from the places where it says that something is left out."""
    first, *others = gap.split(shown)
    if not others:
        return shown == whole
    *middle, last = others
    start, end = len(first), len(whole) - len(last)
    for piece in middle:
        if (start := whole.find(piece, start, end)) < 0:
            return False
        start += len(piece)
    return start <= end and whole.startswith(first) and whole.endswith(last)


def is_shortening(shown: Any, whole: Any) -> bool:
    """Whether `shown` is `whole` with only the ends of its strings, lists and objects missing."""
    if isinstance(whole, Number) and shown is None:
        return len(whole) > 4096  # Part of a number would be another number.
    if type(shown) is not type(whole):
        return False
    if isinstance(whole, dict):
        return list(shown) == list(whole)[: len(shown)] and all(is_shortening(shown[key], whole[key]) for key in shown)
    if isinstance(whole, list):
        return len(shown) <= len(whole) and all(map(is_shortening, shown, whole))
    return bool(whole.startswith(shown) if isinstance(whole, str) else shown == whole)


def value_holds(record: Any, field: str, part: Path | None) -> bool:
    if part is None or field not in record:
        return part is None and field not in record
    whole = parse(part.read_bytes())
    if part.stat().st_size <= UNCUT_RESULT_BYTES:
        return bool(record[field] == whole)
    return is_shortening(record[field], whole) and any(cut["part"].startswith(field) for cut in record["truncation"])


def stream_holds(record: Any, name: str, part: Path) -> bool:
    shown, whole = record[name], part.read_bytes().decode(errors="replace")
    if shown == whole:
        return True
    is_declared = any(cut["part"] == name and int(cut["kept"]) == len(shown.encode()) for cut in record["truncation"])
    return is_declared and len(whole.encode()) > UNCUT_STREAM_BYTES and is_excerpt(shown, whole, STREAM_GAP)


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
            and (
                columns == all_columns or declares_cut(record, f"tables.{name}.columns", len(columns), len(all_columns))
            )
            and (len(rows) == len(whole["rows"]) or declares_cut(record, f"tables.{name}", len(rows), total))
        )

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
    """Whether the job ended by itself."""
    return record["status"] != "stopped" and (record["error"] or {}).get("category") != "internal_error"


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
    chosen = inputs["data.ref"].read_bytes().decode() if "data.ref" in inputs else None
    ids: list[str] = []
    partial, data_ref = [], None
    while (folder := f"results/{len(ids) + 1}") and f"{folder}/result.json" in inputs:
        envelope = json.loads(inputs[f"{folder}/result.json"].read_bytes())
        ids.append(envelope["tool_call_id"])
        if chosen == f"{folder}/rows.json":
            data_ref = ids[-1]
        if envelope["status"] == "partial" or envelope["meta"]["truncated"]:
            partial.append(ids[-1])
    claimed = [sources[field] for field in ("tool_call_ids", "partial", "data_ref", "incomplete")]
    return claimed == [ids, partial, data_ref, bool(partial or sources["left_out"])]


def text_holds(record: Any, outputs: Parts) -> bool:
    """The text must open with the record's verdict, and then quote the output truly. Its other lines are free."""
    opening = verdict(record)
    _, separator, quoted = record["text"][len(opening) :].partition("\n\n")
    in_full = "".join(f"\n\n{block}" for block in blocks(record, outputs))
    return record["text"].startswith(opening) and is_excerpt(separator + quoted, in_full, TEXT_GAP)


def clip(text: str, limit: int) -> str:
    return text if len(text.encode()) <= limit else text.encode()[: limit - 3].decode(errors="ignore") + "…"


def verdict(record: Any) -> str:
    check, error = record["check"], record["error"]
    verdicts = {True: "passed", False: "did not pass", None: "has no verdict, since it did not run to its end"}
    start = f"Check `{check['name']}` {verdicts[check['passed']]}. " if check else ""
    start += f"Execution {record['id']} "
    if not error:
        stopped = "was stopped before it finished, so its output is not an answer."
        return start + (stopped if record["status"] == "stopped" else "succeeded.")
    line = "" if error["line"] is None else f" at line {dump(error['line'])}"
    name = "" if error["type"] is None else f"{clip(error['type'], 200)}: "
    return f"{start}failed ({error['kind']}){line}: {name}{clip(error['message'], 2000)}"


def blocks(record: Any, outputs: Parts) -> Iterator[str]:
    """The paragraphs of the text that follow its opening lines, as they would be if it had no limit."""

    def printed(name: str) -> str:
        text: str = record[name]
        if "runner" in record:
            if outputs[name].stat().st_size <= WHOLE_STREAM_BYTES:
                text = outputs[name].read_bytes().decode(errors="replace")
            text = TERMINAL_CODES.sub("", text).replace("\r\n", "\n").replace("\r", "\n")
        return text.rstrip(WHITE_SPACE)

    def listed(files: Any) -> str:
        return ", ".join(f"{file['name']} ({size(int(file['bytes']))}, id {file['id']})" for file in files)

    def cited(row: Any) -> str:
        return f"{row['tool_call_id'] or 'data'}[{dump(row['position'])}]" if row["rid"] is None else plain(row["rid"])

    error = record["error"] or {}
    bodies = {
        "Output:\n": printed("stdout"),
        "Standard error:\n": printed("stderr"),
        "Result:\n": dump(record["result"]) if "result" in record else "",
        "Final expression:\n": dump(record["final_expression"]) if "final_expression" in record else "",
        "Tables:\n": "\n\n".join(map(markdown, record["tables"])),
        "Error:\n": (error.get("traceback") or "").rstrip(WHITE_SPACE),
        "Figures: ": listed(record["figures"]),
        "Files: ": listed(record["files"]),
        "Cited rows: ": ", ".join(map(cited, record["citations"])),
    }
    yield from (title + body for title, body in bodies.items() if body)
    if error:
        yield f"Hint: {error.get('model_hint', error['hint'])}"


def markdown(table: Any) -> str:
    def line(cells: Any) -> str:
        return "| " + " | ".join(clip(plain(cell), 200).replace("|", "\\|").replace("\n", " ") for cell in cells) + " |"

    rows, total = table["rows"][:TABLE_ROWS_IN_TEXT], int(table["total_rows"])
    title = f"{table['name']} ({f'first {len(rows)} of ' if len(rows) < total else ''}{total} rows)"
    return "\n".join([title, *map(line, [table["columns"], ["---"] * len(table["columns"]), *rows])])


def size(count: int) -> str:
    for scale, unit in ((1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")):
        if count >= scale:
            return f"{math.floor(count / scale * 10 + 0.5) / 10:g} {unit}"
    return f"{count} bytes"
