"""Judges how two runs' outputs differ, and why they might.

Parts are `close` only when every difference is a floating-point number within the tolerance or a time stamp that a
library embeds. Whatever cannot be shown to be so, because it is unknown, damaged or too large, is `different`.
The file stands alone on the standard library: it runs as a job's code in a sandbox, and inside a package's run.py.
"""

import array
import ast
import base64
import functools
import gzip
import hashlib
import io
import json
import math
import os
import re
import sys
import tarfile
import time
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, zip_longest
from typing import Any

# There is no absolute tolerance: any would let p = 1e-20 pass for p = 1e-40.
RELATIVE_TOLERANCE = 1e-9

MAX_DIFFERENCES = 50
MAX_HELD_BYTES = 64 << 20
MAX_PARSED_JSON_BYTES = 4 << 20
MAX_READ_BYTES = 1 << 30
MAX_MEMBERS = 10_000
MAX_NESTING = 3

# A number that stands alone: not part of a word, a name such as `ID-1.5`, or a dotted version or address.
NUMBER = re.compile(rb"(?<![\w.])(?<![A-Za-z]-)-?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?(?!\w|\.\d)")
FLOAT_MARK = re.compile(rb"\.|[eE][-+]")
LINE = re.compile(rb"[^\n]*\n|[^\n]+")
ADDRESS = re.compile(rb"\bat 0x[0-9a-fA-F]{6,}")
PLOTLY_ARRAY_KEYS = ('["dtype", "bdata"]', '["dtype", "bdata", "shape"]')

# What lies between a label and its value in text, HTML, LaTeX, CSV or JSON.
GAP = rb"(?:\\n|</?t[dh]>|[\s,&|\"}\\]){1,120}"
MODEL = rb"(?:Model|Method):.{0,900}?"
DAY, HOUR, ISO = rb"\w{3}, \d\d,? \w{3},? \d{4}", rb"\d\d:\d\d:\d\d", rb"\d{4}-\d\d-\d\d[T ][\d:.+Z-]{5,30}"

# Who embeds a stamp, the names of the files where it may, and a pattern whose groups are the stamps.
STAMPS = (
    ("statsmodels' summary()", "", rb"%sDate:%s(%s).{0,400}?Time:%s(%s)" % (MODEL, GAP, DAY, GAP, HOUR)),
    ("statsmodels' summary2()", "", rb"Dependent Variable:.{0,400}?Date:%s(%s)" % (GAP, ISO)),
    ("lifelines' summary", "", rb"time fit was run(?: =|%s) ?(%s) UTC" % (GAP, ISO)),
    (
        "Office document properties (xlsx, docx)",
        "docProps/core.xml",
        rb"<dcterms:(?:created|modified)[^>]{0,200}>(%s)" % ISO,
    ),
    ("PDF metadata", ".pdf", rb"/(?:Creation|Mod)Date ?\((D:[\d+'Z-]{4,30})\)"),
    ("PDF metadata", ".pdf", rb"<xmp:(?:Create|Modify|Metadata)Date>(%s)" % ISO),
    ("SVG metadata", ".svg", rb"<dc:date>(%s)" % ISO),
    ("a Stata file's header", ".dta", rb"\A.{0,500}?(\d\d \w{3} \d{4} \d\d:\d\d)"),
    ("a MATLAB file's header", ".mat", rb"\AMATLAB .{0,60}Created on: ([\w :]{24})"),
)

CLOCK = "the code reads the clock"
UNSEEDED = "the code uses randomness that no seed governs"
# Each cause, and the dotted names that point to it. A call with N arguments also appears as `name(N)`, and one that
# is given "now" or "today" as `name(now)`.
CAUSES_IN_CODE = {
    CLOCK: r"time\.(time|monotonic|perf_counter|process_time|thread_time|clock_gettime)(_ns)?"
    r"|time\.((localtime|gmtime|ctime|asctime)\(0\)|strftime\(1\))"
    r"|(datetime|pandas|arrow|pendulum)\.(\w+\.)?(now|utcnow|today)|(pandas|numpy)\.\w+\(now\)"
    r"|timeit\.\w+|os\.times|os\.path\.get[acm]time|resource\.getrusage|uuid\.uuid[167]",
    UNSEEDED: r"os\.(urandom|getrandom)|uuid\.uuid4|secrets\.\w+"
    r"|random\.SystemRandom|tempfile\.(mk[sd]?temp|NamedTemporaryFile|TemporaryDirectory)",
    "the order in which processes or threads run can vary": r"(threading|multiprocessing|concurrent|joblib)\.[\w.]+",
    "the code uses object addresses or process ids, which vary": r"builtins\.id\(1\)|os\.getp?pid",
}

CAUSES_IN_COMMAND = {
    CLOCK: r"(?:^|[;&|(`])\s*(date|time|uptime|ls +-\w*l)\b|\$\{?(SECONDS|EPOCH\w+)",
    UNSEEDED: r"\$\{?(S?RANDOM)|\b(mktemp|shuf|uuidgen)\b|(/dev/u?random)",
    "the command uses process ids, which vary": r"(\$[$!]|\$\{?(?:PPID|BASHPID))",
}
REMOVED = "removed.json"


class Mismatch(Exception):
    """The first difference that is not close. `causes` are those that the values themselves suggest."""

    def __init__(self, detail: str, kind: str = "content", causes: Sequence[str] = ()) -> None:
        super().__init__(detail)
        self.kind, self.causes = kind, list(causes)


class Number(bytes):
    """A JSON number as it was written."""


def compare(parts: Sequence[Mapping[str, Any]], code: str, facts: Mapping[str, Any]) -> dict[str, Any]:
    """`parts` are those whose hashes differ, as `{name, original, replay}`: a path each, or None where it is absent.

    In `facts`, `command` says that `code` is for the shell. For a notebook's cell, `earlier_cells` holds the
    `{cell, code}` that ran before it, and `skipped_cells` the numbers of those that were left out.
    """
    in_code = causes_in_command(code) if facts.get("command") else causes_in_code(code)
    for earlier in (facts.get("earlier_cells") or ()) if parts else ():
        in_code = causes_in_code(earlier["code"], f"cell {earlier['cell']}, ") | in_code
    changes = changes_between(facts.get("original") or {}, facts.get("replay") or {})
    suspects = [*in_code.values(), *changes]
    if skipped := facts.get("skipped_cells"):
        listed = ", ".join(map(str, skipped[:20])) + (" and more" if skipped[20:] else "")
        suspects.append(f"the variables that these cells made are missing, since they were not run again: {listed}")
    if facts.get("network"):
        suspects.append("the code may use the network, whose answers are not recorded")
    if facts.get("secrets"):
        suspects.append("the code was given secrets, whose values are not recorded")
    differences: list[dict[str, Any]] = []
    reader = Reader()

    def add(part: str, kind: str, close: bool, detail: str, causes: Sequence[str]) -> None:
        causes = causes or ["no cause was found in the code or the environment"]
        differences.append({"part": part, "kind": kind, "close": close, "detail": detail, "causes": list(causes)})

    for part in parts:
        name, original, replay = part["name"], part["original"], part["replay"]
        if name == REMOVED and (detail := other_files_removed(original, replay)):
            add(name, "content", False, detail, suspects)
            continue
        if original is None:
            add(name, "added", False, "only the replay made this part", suspects)
            continue
        if replay is None:
            add(name, "missing", False, "the replay did not make this part", suspects)
            continue
        comparison = Comparison(reader)
        try:
            with open(original, "rb") as old, open(replay, "rb") as new:
                comparison.content(name, "", reader.read(old), reader.read(new), 0)
        except Mismatch as mismatch:
            add(name, mismatch.kind, False, str(mismatch), [*mismatch.causes, *suspects])
            continue
        if comparison.numbers and CLOCK in in_code:
            # Two readings of the clock agree to many digits, and nothing tells them from rounding.
            add(name, "numbers", False, comparison.first_number, suspects)
        elif comparison.numbers:
            detail = f"{comparison.first_number} ({comparison.numbers} in all, within the tolerance)"
            add(name, "numbers", True, detail, ["floating-point rounding", *changes])
        if comparison.stamps:
            causes = [f"a time stamp is embedded in {source}" for source in comparison.stamps]
            add(name, "timestamps", True, "; ".join(f"{k}: {v}" for k, v in comparison.stamps.items()), causes)

    differences.sort(key=lambda difference: difference["close"])
    causes = list(dict.fromkeys(cause for difference in differences for cause in difference["causes"]))
    if len(differences) > MAX_DIFFERENCES:
        differences[MAX_DIFFERENCES - 1]["detail"] += f" (and {len(differences) - MAX_DIFFERENCES} more differences)"
    return {
        "verdict": "identical" if not differences else "close" if differences[0]["close"] else "different",
        "differences": differences[:MAX_DIFFERENCES],
        "causes": causes,
        "tolerance": {"relative": RELATIVE_TOLERANCE, "absolute": 0.0},
    }


class Reader:
    """Bounds what one comparison reads and unpacks in all, and what it holds at once."""

    OVERSIZE = b"\0too large to hold, with the hash "

    def __init__(self) -> None:
        self._left = MAX_READ_BYTES

    def read(self, stream: Any) -> bytes:
        """The stream's bytes or, if they are too many, a stand-in that is equal for equal bytes."""
        held, digest, size = io.BytesIO(), hashlib.sha256(), 0
        while piece := stream.read(1 << 20):
            size += len(piece)
            self._left -= len(piece)
            if self._left < 0:
                raise Mismatch("the bytes differ, and the outputs are too large to compare further")
            digest.update(piece)
            if size <= MAX_HELD_BYTES:
                held.write(piece)
        return held.getvalue() if size <= MAX_HELD_BYTES else self.OVERSIZE + digest.digest()


class Comparison:
    """Walks two versions of one part. It notes what is close and raises `Mismatch` at anything else."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._noted = 0
        self.numbers, self.first_number = 0, ""
        self.stamps: dict[str, str] = {}

    def content(self, name: str, where: str, old: bytes, new: bytes, depth: int) -> None:
        """`where` is empty or ends with a separator, and names the place inside archives."""
        if old == new:
            return
        if old.startswith(Reader.OVERSIZE) or new.startswith(Reader.OVERSIZE) or depth > MAX_NESTING:
            raise Mismatch(f"{where}the bytes differ, and are too large or too deeply packed to compare further")
        noted = self._noted
        try:
            self._by_format(name, where, old, new, depth)
        except Mismatch:
            raise
        except Exception as error:  # A job's files are arbitrary bytes, and each parser fails in its own ways.
            raise Mismatch(f"{where}the bytes differ, and could not be read ({type(error).__name__})") from error
        if self._noted == noted:
            raise Mismatch(f"{where}the same values are written or packed differently")

    def _by_format(self, name: str, where: str, old: bytes, new: bytes, depth: int) -> None:
        def both(magic: bytes, offset: int = 0) -> bool:
            return old.startswith(magic, offset) and new.startswith(magic, offset)

        if both(b"\x1f\x8b\x08"):
            self._stamp("the gzip header", *(int.from_bytes(side[4:8], "little") for side in (old, new)))
            unpacked = (self._reader.read(gzip.GzipFile(fileobj=io.BytesIO(side))) for side in (old, new))
            self.content(name.removesuffix(".gz"), where, next(unpacked), next(unpacked), depth + 1)
        elif both(b"PK\x03\x04"):
            self._members("zip entries", where, zip_members(old), zip_members(new), depth)
        elif both(b"ustar", 257):
            self._members("tar entries", where, tar_members(old), tar_members(new), depth)
        elif both(b"\x93NUMPY\x01"):
            self._array(where, old, new)
        else:
            (old, old_stamps), (new, new_stamps) = without_stamps(name, old), without_stamps(name, new)
            if old == new:
                pass
            elif b"\0" in old or b"\0" in new or both(b"%PDF"):
                raise Mismatch(f"{where}the bytes differ from offset {common_length(old, new)}")
            elif name.endswith(".json") and (values := parsed_json(old, new)):
                self._json(f"{where}$", *values)
            else:
                self._text(where, old, new)
            for (source, before), (_, after) in zip(old_stamps, new_stamps, strict=True):
                self._stamp(source, before, after)

    def _members(self, source: str, where: str, old: "Members", new: "Members", depth: int) -> None:
        for count, (before, after) in enumerate(zip_longest(old, new, fillvalue=("nothing", "", "", None))):
            if count == MAX_MEMBERS:
                raise Mismatch(f"{where}the bytes differ, and the archive has too many entries to compare")
            if before[:2] != after[:2]:
                raise Mismatch(
                    f"{where}entry {count + 1}: {change(*(f'{e[0]} {e[1]}'.encode() for e in (before, after)))}"
                )
            self._stamp(source, before[2], after[2])
            if before[3] and after[3]:
                read, name = self._reader.read, before[0]
                self.content(name, f"{where}{name[:80]!r}, ", read(before[3]), read(after[3]), depth + 1)

    def _array(self, where: str, old: bytes, new: bytes) -> None:
        start = 10 + int.from_bytes(old[8:10], "little")
        doubles = b"{'descr': '<f8'" in old[:start] and sys.byteorder == "little"
        if old[:start] != new[:start] or len(old) != len(new) or not doubles:
            raise Mismatch(f"{where}the arrays differ from offset {common_length(old, new)}")
        self._doubles(where, old[start:], new[start:])

    def _plotly_array(self, path: str, old: dict[str, Any], new: dict[str, Any]) -> None:
        """plotly writes an array of numbers as base64, in which text that looks like a number is none."""
        before, after = (base64.b64decode(side.pop("bdata"), validate=True) for side in (old, new))
        if old != new or len(before) != len(after):
            raise Mismatch(f"{path}: the arrays differ in type or size")
        if old["dtype"] == "f8" and sys.byteorder == "little":
            self._doubles(f"{path}, ", before, after)
        elif before != after:
            raise Mismatch(f"{path}: the arrays differ from offset {common_length(before, after)}")

    def _doubles(self, where: str, old: bytes, new: bytes) -> None:
        for index, pair in enumerate(zip(array.array("d", old), array.array("d", new), strict=True)):
            if pair[0] != pair[1]:
                self._number(f"{where}element {index}", repr(pair[0]).encode(), repr(pair[1]).encode())

    def _json(self, path: str, old: Any, new: Any) -> None:
        if isinstance(old, Number) and isinstance(new, Number):
            self._number(path, old, new)
        elif isinstance(old, str) and isinstance(new, str):
            if old != new:
                self._text(f"{path}, ", old.encode(errors="surrogatepass"), new.encode(errors="surrogatepass"))
        elif isinstance(old, list) and isinstance(new, list):
            if len(old) != len(new):
                raise Mismatch(f"{path}: {len(old)} items became {len(new)}")
            for index, pair in enumerate(zip(old, new, strict=True)):
                self._json(f"{path}[{index}]", *pair)
        elif isinstance(old, tuple) and isinstance(new, tuple):
            keys = [json.dumps([key for key, _ in side], ensure_ascii=False) for side in (old, new)]
            if keys[0] != keys[1]:
                raise Mismatch(f"{path}: the keys {change(*(side.encode(errors='replace') for side in keys))}")
            if keys[0] in PLOTLY_ARRAY_KEYS and old != new:
                self._plotly_array(path, dict(old), dict(new))
                return
            for (key, before), (_, after) in zip(old, new, strict=True):
                self._json(f"{path}.{key[:40]}" if key.isidentifier() else f"{path}[{key[:40]!r}]", before, after)
        elif old is not new:
            raise Mismatch(f"{path}: {json_summary(old)} became {json_summary(new)}")

    def _text(self, where: str, old: bytes, new: bytes) -> None:
        lines = ((match[0] for match in LINE.finditer(side)) for side in (old, new))
        for line, (before, after) in enumerate(zip_longest(*lines, fillvalue=b""), 1):
            if before == after:
                continue
            place = f"{where}line {line}"
            for (gap, number), (new_gap, new_number) in zip_longest(
                *map(tokens, (before, after)), fillvalue=(b"", b"")
            ):
                if gap != new_gap or bool(number) != bool(new_number):
                    moved = ADDRESS.findall(gap)[:9] != ADDRESS.findall(new_gap)[:9]
                    causes = ["the output shows object addresses, which vary"] if moved else []
                    raise Mismatch(f"{place}: {change(before, after)}", causes=causes)
                self._number(place, number, new_number)

    def _number(self, place: str, old: bytes, new: bytes) -> None:
        if old == new:
            return
        before, after = float(old), float(new)
        detail = f"{place}: {old[:40].decode()} became {new[:40].decode()}"
        # Whole numbers are counts and ids, even where a column of floats gives them a `.0`.
        whole = before.is_integer() and after.is_integer() and b"e" not in (old + new).lower()
        rounded = before != after and not whole and math.isclose(before, after, rel_tol=RELATIVE_TOLERANCE)
        signed_zero = before == 0 and old.lstrip(b"-") == new.lstrip(b"-")
        if after > 1e9 and any(abs(after / scale - time.time()) < 3600 for scale in (1, 1e3, 1e6, 1e9)):
            raise Mismatch(detail, "numbers", ["a number looks like a reading of the clock"])
        if not ((rounded or signed_zero) and FLOAT_MARK.search(old + b" " + new)):
            tiny = abs(before) < 1e-12 and abs(after) < 1e-12
            raise Mismatch(detail, "numbers", ["both values are near zero, and may be rounding noise"] if tiny else [])
        self._noted += 1
        self.numbers += 1
        self.first_number = self.first_number or detail

    def _stamp(self, source: str, old: object, new: object) -> None:
        if old != new:
            self._noted += 1
            self.stamps.setdefault(source, f"{old} became {new}")


# An archive's entries: name, other attributes that must match, time, and a stream of the content if there is any.
Members = Iterator[tuple[str, str, str, Any]]


def zip_members(content: bytes) -> Members:
    if content.count(b"PK\x01\x02") > MAX_MEMBERS:
        raise Mismatch("the bytes differ, and the archive has too many entries to compare")
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        for entry in archive.infolist():
            if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise NotImplementedError("zipfile unpacks other methods without a bound")
            comments = (archive.comment + entry.comment).decode(errors="replace")
            yield (
                entry.filename,
                comments,
                "{}-{:02}-{:02} {:02}:{:02}:{:02}".format(*entry.date_time),
                archive.open(entry),
            )


def tar_members(content: bytes) -> Members:
    with tarfile.open(fileobj=io.BytesIO(content), mode="r:") as archive:
        for entry in archive:
            attributes = f"type {entry.type!r} mode {entry.mode:o} owner {entry.uid}:{entry.gid} {entry.linkname}"
            yield entry.name, attributes, str(entry.mtime), archive.extractfile(entry) if entry.isfile() else None


def without_stamps(name: str, content: bytes) -> tuple[bytes, list[tuple[str, str]]]:
    """The content with each library's time stamps blanked out, and those stamps with their sources."""
    stamps = []
    for source, suffix, pattern in STAMPS:
        if not name.lower().endswith(suffix.lower()):
            continue
        pieces, position = [], 0
        for match in islice(re.finditer(pattern, content, re.DOTALL), MAX_MEMBERS):
            for group, stamp in enumerate(match.groups(), 1):
                stamps.append((source, stamp.decode()))
                pieces.append(content[position : match.start(group)])
                position = match.end(group)
        content = b"(time stamp)".join([*pieces, content[position:]])
    return content, stamps


def parsed_json(*sides: bytes) -> list[Any] | None:
    """Objects become tuples of pairs, which keeps their order and repeated keys. None if text must do."""
    if any(len(side) > MAX_PARSED_JSON_BYTES for side in sides):
        return None
    hooks: dict[str, Any] = dict.fromkeys(("parse_int", "parse_float", "parse_constant"), lambda s: Number(s.encode()))
    try:
        return [json.loads(side, object_pairs_hook=tuple, **hooks) for side in sides]
    except (ValueError, RecursionError):
        return None


def json_summary(value: Any) -> str:
    if isinstance(value, list | tuple):
        return "a list" if isinstance(value, list) else "an object"
    return (value.decode() if isinstance(value, Number) else json.dumps(value))[:60]


def tokens(line: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Each number with the text before it, then the rest of the line with no number."""
    position = 0
    for match in NUMBER.finditer(line):
        yield line[position : match.start()], match[0]
        position = match.end()
    yield line[position:], b""


def common_length(old: bytes, new: bytes) -> int:
    start, block = 0, 4096
    while start < len(old) and old[start : start + block] == new[start : start + block]:
        start += block
    return start + len(os.path.commonprefix([old[start : start + block], new[start : start + block]]))


def change(old: bytes, new: bytes) -> str:
    """Both texts around their first difference, with control characters escaped."""
    start = max(0, common_length(old, new) - 40)
    shown = (
        ("…" if start else "")
        + side[start : start + 100].decode(errors="ignore")
        + ("…" if side[start + 100 :] else "")
        for side in (old, new)
    )
    return " became ".join(repr(text) if text else "nothing" for text in shown)


def changes_between(original: Mapping[str, Any], replay: Mapping[str, Any]) -> list[str]:
    """How the environment changed. What either side does not know is not a change."""
    labels = {"image": "the image", "backend": "the backend", "python": "Python", "arch": "the CPU architecture"}
    changes = [
        f"{label} changed from {original[key]} to {replay[key]}"
        for key, label in labels.items()
        if original.get(key) and replay.get(key) and original[key] != replay[key]
    ]
    # A record that names no runner is older than all that do.
    if replay.get("runner") and original.get("runner") != replay["runner"]:
        before, after = (runner_name(side.get("runner")) for side in (original, replay))
        changes.append(f"the runner changed from {before} to {after}, and may have corrected a fault")
    old, new = original.get("packages"), replay.get("packages")
    if old is not None and new is not None:
        names = sorted(
            (name for name in {*old, *new} if old.get(name) != new.get(name)), key=lambda n: (n not in old, n)
        )
        listed = [f"{name} {old.get(name, 'absent')} to {new.get(name, 'absent')}" for name in names[:20]]
        if listed:
            changes.append(
                f"packages changed: {', '.join(listed)}" + (f" and {len(names) - 20} more" if names[20:] else "")
            )
    return changes


def runner_name(runner: Mapping[str, str] | None) -> str:
    return f"Tallybox {runner['version']} (guest {runner['guest_sha256'][:12]})" if runner else "an earlier Tallybox"


def other_files_removed(original: Any, replay: Any) -> str:
    """Which files only one of the runs deleted, given the paths of the two lists. Empty if that cannot be told."""

    def listed(path: Any) -> set[str]:
        if path is None:
            return set()
        with open(path, "rb") as file:
            return set(map(str, json.loads(file.read(MAX_PARSED_JSON_BYTES))))

    try:
        old, new = listed(original), listed(replay)
    except (ValueError, TypeError, RecursionError):
        return ""
    return "; ".join(
        f"only the {run} deleted {', '.join(repr(path[:100]) for path in sorted(paths)[:5])}"
        + (f" and {len(paths) - 5} more" if len(paths) > 5 else "")
        for run, paths in (("original", old - new), ("replay", new - old))
        if paths
    )


def causes_in_command(command: str) -> dict[str, str]:
    matches = {cause: re.search(pattern, command, re.MULTILINE) for cause, pattern in CAUSES_IN_COMMAND.items()}
    return {cause: f"{cause} ({match[match.lastindex or 0]})" for cause, match in matches.items() if match}


@functools.cache
def causes_in_code(code: str, place: str = "") -> dict[str, str]:
    """Maps each cause that the syntax tree shows to its description, with the first place where it shows."""
    uses = sorted(names_used(syntax_tree(code)))
    found = {}
    for cause, pattern in CAUSES_IN_CODE.items():
        for line, name in islice((use for use in uses if re.fullmatch(pattern, use[1])), 1):
            found[cause] = f"{cause} ({name.partition('(')[0].removeprefix('builtins.')}, {place}line {line})"
    return found


def syntax_tree(code: str) -> ast.Module:
    """Drops the lines that are not Python, since code may come with a Markdown fence, prose or notebook commands."""
    lines = re.split(r"\r\n?|\n", code.removeprefix("\ufeff"))
    for _ in range(50):
        try:
            return ast.parse("\n".join(lines))
        except SyntaxError as error:
            at = min(error.lineno or 1, len(lines)) - 1
            if error.msg == "unexpected indent":
                indent = lines[at].removesuffix(lines[at].lstrip())
                lines[at:] = [line.removeprefix(indent) for line in lines[at:]]
            else:
                lines[at] = ""
        except (ValueError, RecursionError, MemoryError):
            break
    return ast.parse("")


def names_used(tree: ast.AST) -> Iterator[tuple[int, str]]:
    """The line and full dotted name of everything imported that the code mentions. Scopes are ignored."""
    nodes = list(ast.walk(tree))
    aliases: dict[str, set[str]] = {"id": {"builtins.id"}}
    starred: set[str] = set()

    def resolve(node: ast.AST) -> set[str]:
        match node:
            case ast.Name(id=name):
                return aliases.get(name, set()) | {f"{module}.{name}" for module in starred}
            case (
                ast.Attribute(value=owner, attr=name)
                | ast.Call(func=ast.Name(id="getattr"), args=[owner, ast.Constant(value=str(name)), *_])
            ):
                return {f"{prefix}.{name}" for prefix in resolve(owner)}
            case ast.Call(
                func=ast.Name(id="__import__") | ast.Attribute(attr="import_module"), args=[ast.Constant(str(name))]
            ):
                return {name}
        return set()

    for node in nodes:
        if isinstance(node, ast.Import):
            for alias in node.names:
                top = alias.name.partition(".")[0]
                aliases.setdefault(alias.asname or top, set()).add(alias.name if alias.asname else top)
        elif isinstance(node, ast.ImportFrom) and node.module:
            for alias in node.names:
                if alias.name == "*":
                    starred.add(node.module)
                aliases.setdefault(alias.asname or alias.name, set()).add(f"{node.module}.{alias.name}")
    for assignment in sorted((node for node in nodes if isinstance(node, ast.Assign)), key=lambda node: node.lineno):
        for target in assignment.targets:
            if isinstance(target, ast.Name) and len(aliases.setdefault(target.id, set())) < 8:
                aliases[target.id] |= resolve(assignment.value)
    for node in nodes:
        if isinstance(node, ast.expr):
            yield from ((node.lineno, name) for name in resolve(node))
        if isinstance(node, ast.Call):
            values = [*node.args, *(keyword.value for keyword in node.keywords)]
            now = any(isinstance(value, ast.Constant) and value.value in ("now", "today") for value in values)
            yield from ((node.lineno, f"{name}({'now' if now else len(values)})") for name in resolve(node.func))
