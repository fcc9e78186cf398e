"""Writes a record's `text` from its other fields and its output, exactly as the service does, to check it against.

Sizes count UTF-8 bytes. A record that names no runner has a text that quotes the output as it is.
"""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

MAX_BYTES = 40_000
# Set aside for the titles of the sections.
TITLES_BYTES = 201
# Up to this size the text is made from a whole stream, and past it from the record's two ends of it.
WHOLE_STREAM_BYTES = 4 << 20
# Unicode's white space, which is not quite Python's.
WHITE_SPACE = "".join(char for char in map(chr, range(0x3001)) if char.isspace() and not "\x1c" <= char <= "\x1f")
TERMINAL_CODES = re.compile(r"(\x08+|\x1b\[[0-9;]*[ADFGH])|\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)")
BASE64_RUNS = re.compile(r"[A-Za-z0-9+/_-]{60,}(?:(?:\n|\\n)[A-Za-z0-9+/_-]{60,})*")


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


def length(text: str) -> int:
    return len(text.encode())


def clip(text: str, limit: int) -> str:
    return text if length(text) <= limit else text.encode()[: limit - 3].decode(errors="ignore") + "…"


def listing(items: Iterable[str], budget: int) -> str:
    """As many items as fit, and a count of the rest."""
    text, more = "", 0
    for item in items:
        if more or length(text) + length(item) > budget:
            more += 1
        else:
            text += f", {item}" if text else item
    return f"{text} and {more} more" if more else text


def fair_share(lengths: Iterable[int], budget: int) -> float:
    """The largest cap such that the lengths, each held to it, sum to at most `budget`."""
    remaining = sorted(lengths)
    while remaining:
        if remaining[0] > (share := budget // len(remaining)):
            return share
        budget -= remaining.pop(0)
    return math.inf


def head_and_tail(head: str, tail: str, total: int, limit: float) -> str:
    """The two ends of `total` bytes, cut at a line break where one is near."""
    if total <= length(head) <= limit:
        return head
    half = max(int(limit) - 64, 0) // 2
    start = head.encode()[:half].decode(errors="ignore").encode()
    end = tail.encode()[max(length(tail) - half, 0) :].decode(errors="ignore").encode()
    if (line_break := start.rfind(b"\n")) >= 0 and len(start) - line_break < 500:
        start = start[:line_break]
    if 0 <= (line_break := end.find(b"\n")) < min(500, len(end) - 1):
        end = end[line_break + 1 :]
    return f"{start.decode()}\n[… {max(total - len(start) - len(end), 0)} bytes left out …]\n{end.decode()}"


def readable(text: str) -> str:
    """`text` without colours, with only the first and last state of each progress line, and without long base64."""

    def last_state(line: str) -> str:
        states = line.split("\r")
        filled = [index for index, state in enumerate(states) if state.strip(WHITE_SPACE)]
        if len(filled) >= 5:
            states[filled[0] + 1 : filled[-1]] = [f"[… {len(filled) - 2} overwritten lines left out …]"]
        return "\n".join(states)

    def short_base64(found: re.Match[str]) -> str:
        run = found[0]
        if len(run) < 512 or set(run) <= set("ACGTUNacgtun\n\\") or run in (run.upper(), run.lower()):
            return run
        return f"{run[:24]}\n[… {len(run) - 24} characters of base64 left out …]\n"

    text = TERMINAL_CODES.sub(lambda code: "\r" if code[1] else "", text).replace("\r\n", "\n")
    return BASE64_RUNS.sub(short_base64, "\n".join(map(last_state, text.split("\n"))))


def for_model(record: Any, outputs: Mapping[str, Path]) -> str:
    is_first_release, error = "runner" not in record, record["error"] or {}

    def shown(text: str) -> str:
        return text if is_first_release else readable(text)

    def printed(name: str) -> str:
        is_whole = not is_first_release and outputs[name].stat().st_size <= WHOLE_STREAM_BYTES
        return shown(outputs[name].read_bytes().decode(errors="replace") if is_whole else record[name])

    verdict = [outcome(record, shown(error.get("message", "")))]
    lines = verdict, notebook_lines(record), source_lines(record), earlier_lines(record), cuts(record), warnings(record)
    paragraphs = [paragraph for paragraph in map("\n".join, lines) if paragraph]
    opening = "\n".join(paragraphs)
    closing = "".join(f"\n\n{line}" for line in closing_lines(record))
    sections = {
        "Output": printed("stdout").rstrip(WHITE_SPACE),
        "Standard error": printed("stderr").rstrip(WHITE_SPACE),
        "Result": shown(dump(record["result"])) if "result" in record else "",
        "Final expression": shown(dump(record["final_expression"])) if "final_expression" in record else "",
        "Tables": "\n\n".join(markdown(table, whole_if_short=not is_first_release) for table in record["tables"]),
        "Error": shown(error.get("traceback") or "").rstrip(WHITE_SPACE),
    }
    room = max(MAX_BYTES - length(opening + closing) - len(paragraphs) - TITLES_BYTES, 0)
    share = fair_share(map(length, sections.values()), room)
    quoted = (
        f"\n\n{title}:\n{head_and_tail(body, body, length(body), share)}" for title, body in sections.items() if body
    )
    return opening + "".join(quoted) + closing


def outcome(record: Any, message: str) -> str:
    check, error = record["check"], record["error"]
    verdicts = {True: "passed", False: "did not pass", None: "has no verdict, since it did not run to its end"}
    is_named = check and (check["passed"] is not None or "runner" in record)
    text = f"Check `{check['name']}` {verdicts[check['passed']]}. " if is_named else ""
    text += f"Execution {record['id']} "
    if error:
        line = "" if error["line"] is None else f" at line {dump(error['line'])}"
        name = "" if error["type"] is None else f"{clip(error['type'], 200)}: "
        text += f"failed ({error['kind']}){line}: {name}{clip(message, 2000)}"
    elif record["status"] == "stopped":
        text += "was stopped before it finished, so its output is not an answer."
    else:
        text += "succeeded."
    gave_output = "result" in record or any(record[field] for field in ("stdout", "tables", "figures", "files"))
    if "final_expression" in record:
        name = record["return_var"] or "result"
        text += f"\nThe code assigned `{name}` and also ended in another value. Both are shown."
    elif record["status"] == "succeeded" and not (check or gave_output or record.get("notebook") or record.get("call")):
        text += " It gave no output: print the answer, or assign it to `result`."
    return text


def notebook_lines(record: Any) -> list[str]:
    """What a cell found of its notebook's variables, and what it leaves of them."""
    cell = record.get("notebook")
    if cell is None or cell["state"] is None:
        return []
    what = "All their variables are" if cell["first_cell"] == cell["cell"] else "What they made of these is"
    found = {
        "kept": "has the earlier cells' variables and files.",
        "new": "starts with no variables. What it makes lasts for later calls.",
        "rebuilt": "has the earlier cells' files, and their variables rebuilt and checked.",
        "lost": f"has the earlier cells' files, but their sandbox had ended. {what} lost, and must be computed again, "
        f"never recalled: {listing(cell['lost'], 3000) or 'their names are not known'}.",
    }[cell["state"]]
    left = ""
    if cell["is_aside"]:
        found = "was run again apart from the notebook, which it leaves unchanged."
    elif (record.get("call") or {}).get("command") or record["status"] in ("queued", "running"):
        pass
    elif cell["on_rebuild"] == "drop":
        left = " The interpreter ended with it, so the next cell finds none of its changes to variables."
    elif record["status"] != "succeeded":
        left = " What it changed before it ended is kept."
    if not cell["is_aside"] and (numbers := listing(map(plain, cell["skipped"]), 200)):
        found += f" Not run again, so any options, random state or processes from there are gone: cell {numbers}."
    return [f"Notebook cell {plain(cell['cell'])} {found}{left}"]


def earlier_lines(record: Any) -> list[str]:
    names = [
        f"{each['name']} (cell {plain(each['cell'])})" for each in (record.get("notebook") or {}).get("earlier", [])
    ]
    line = (
        f"Read by this cell, and from earlier rows that were not queried again: {listing(names, 2000)}. If the "
        "question is about current rows, compute these again from those. Otherwise say that the answer uses the "
        "earlier ones."
    )
    return [line] if names else []


def source_lines(record: Any) -> Iterator[str]:
    sources = record["sources"]
    if sources["tool_call_ids"]:
        data = "undefined" if sources["data_ref"] is None else sources["data_ref"]
        yield f"Sources: {listing(sources['tool_call_ids'], 1500)} (`data` is {data})."
    if earlier := sources.get("earlier"):
        yield (
            f"Given from earlier turns, and not queried again: {listing(earlier, 1500)}. If the answer uses those "
            "rows, say that they are the earlier ones."
        )
    if sources["partial"]:
        ids = listing(sources["partial"], 1000)
        yield f"The data is incomplete: {ids} held only part of the rows (partial or truncated). Say so in the answer."
    if sources["left_out"]:
        ids = listing(sources["left_out"], 1000)
        yield f"The data is incomplete: {ids} did not fit and was left out of `results`."
    if absent := [id for id in sources["missing"] if id not in sources["left_out"]]:
        yield f"Missing from `results`, because failed or pending: {listing(absent, 1000)}."


def cuts(record: Any) -> Iterator[str]:
    if record["output_incomplete"]:
        parts = (
            f"{cut['part']} ({dump(cut['kept'])} of {dump(cut['total'])} {cut['unit']} kept)"
            for cut in record["truncation"]
        )
        yield f"The output was cut: {listing(parts, 2000)}."


def warnings(record: Any) -> Iterator[str]:
    if "runner" not in record:
        if record["warnings"]:
            yield clip("\n".join(f"Warning: {clip(warning, 500)}" for warning in record["warnings"]), 3000)
        return
    of_rows = record["sources"].get("warnings", [])
    for about_rows in (True, False):
        group = [warning for warning in record["warnings"] if (warning in of_rows) == about_rows]
        used = 0
        for index, warning in enumerate(group):
            line = "Warning: " + re.sub("[\n\r]", " ", clip(warning, 1000))
            if (used := used + length(line)) > 3000:
                yield f"Warning: {len(group) - index} more are not shown."
                break
            yield line


def closing_lines(record: Any) -> Iterator[str]:
    def cited(row: Any) -> str:
        table = row.get("table_name")
        if row["rid"] is None:
            return f"{table or row['tool_call_id'] or 'data'}[{dump(row['position'])}]"
        return plain(row["rid"]) + (f" of {table}" if table else "")

    for title, files in (("Figures", record["figures"]), ("Files", record["files"])):
        if files:
            names = (f"{file['name']} ({size(int(file['bytes']))}, id {file['id']})" for file in files)
            yield f"{title}: {listing(names, 2500)}"
    if record["citations"]:
        yield f"Cited rows: {listing(map(cited, record['citations']), 1500)}"
    if error := record["error"]:
        yield f"Hint: {clip(error.get('model_hint', error['hint']), 4000)}"


def markdown(table: Any, whole_if_short: bool) -> str:
    def line(cells: Any) -> str:
        return "| " + " | ".join(clip(plain(cell), 200).replace("|", "\\|").replace("\n", " ") for cell in cells) + " |"

    total = int(table["total_rows"])
    rows = table["rows"] if whole_if_short and total <= 100 else table["rows"][:20]
    title = f"{table['name']} ({f'first {len(rows)} of ' if len(rows) < total else ''}{total} rows)"
    return "\n".join([title, *map(line, [table["columns"], ["---"] * len(table["columns"]), *rows])])


def size(count: int) -> str:
    for scale, unit in ((1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")):
        if count >= scale:
            return f"{math.floor(count / scale * 10 + 0.5) / 10:g} {unit}"
    return f"{count} bytes"
