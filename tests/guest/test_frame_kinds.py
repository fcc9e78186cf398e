"""The protocol's kinds of frame are written in four places, which must agree with the table in docs/protocol.md."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
# The guest numbers the kinds that pass only between its own processes from here.
FIRST_PRIVATE_KIND = 0xF5


def documented(*senders):
    """Each kind's number by its name, for the frames that one of `senders` sends."""
    text = (ROOT / "docs/protocol.md").read_text(encoding="utf-8")
    kinds = {}
    for numbers, names, sender in re.findall(r"^\| ([\d, ]+) \| (.+?) \| (\w+) \|", text, re.M):
        if sender in (*senders, "both"):
            kinds.update(zip(re.findall(r"\w+", names), map(int, numbers.split(",")), strict=True))
    return kinds


def test_the_documented_kinds_are_numbered_from_one_with_no_gap_or_repeat():
    numbers = sorted(documented("host", "guest").values())
    assert numbers and numbers == list(range(1, len(numbers) + 1))


@pytest.mark.parametrize("path", ["guest/tallybox_guest/shared/frames.py", "src/replication/driver.py"])
def test_the_python_constants_are_the_documented_kinds(path):
    kinds = {
        name.title().replace("_", ""): value
        for name, value in runpy.run_path(str(ROOT / path)).items()
        if type(value) is int and value < FIRST_PRIVATE_KIND and not name.endswith(("_BYTES", "_SECONDS"))
    }
    assert kinds == documented("host", "guest")


@pytest.mark.parametrize(
    ("sender", "match_arm"),
    [
        ("host", r"HostMessage::(?P<name>\w+)[^=\n]*=>[\s{]*\((?P<number>\d+),"),
        ("guest", r"(?P<number>\d+) => Self::(?P<name>\w+)"),
    ],
)
def test_the_host_writes_and_reads_the_documented_kinds(sender, match_arm):
    source = (ROOT / "src/sandbox/protocol.rs").read_text(encoding="utf-8")
    kinds = {arm["name"]: int(arm["number"]) for arm in re.finditer(match_arm, source)}
    # This kind wraps a message, and is none itself.
    kinds["Tagged"] = int(re.search(r"const TAGGED: u8 = (\d+);", source)[1])
    assert kinds == documented(sender)
