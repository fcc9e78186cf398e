"""Recovers Python from text that does not compile as it is: Markdown fences, notebook lines, a common indent.

Lines are blanked and never removed, so line numbers stay true to the submitted text.
"""

from __future__ import annotations

import re
import textwrap
import warnings

from ..job import source

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    # Gives the Python for a line that is none, if it knows it.
    Translate = Callable[[str], str | None]

_FENCE = re.compile(r"\s*(`{3,}|~{3,})\s*\{?\.?([\w+-]*)[^`]*$")
_ONE_LINE = re.compile(r"(\s*)(`+)(?:(?:python3?|py)\s+)?(.+?)\2\s*$")
_PYTHON = {"python", "python3", "py", "py3", "ipython", "ipython3"}
_DISPLAY_MAGIC = re.compile(r"(\s*)(%(matplotlib|config|load_ext|reload_ext|autoreload)|%%time)\b")
_INSTALL = re.compile(r"(\s*)[!%]\s*(python3? -m |uv )?(pip3?|conda|mamba) install\b")


def repair(text: str, translate: Translate = lambda _: None) -> tuple[str, list[str]]:
    """The first repaired form of `text` that parses, with warnings; else the likeliest, to report its error."""
    lines = source.split_lines(text.removeprefix("\ufeff"))
    attempts = [_without_notebook_lines(candidate, translate) for candidate in _candidates(lines)]
    return next((attempt for attempt in attempts if _first_error(attempt[0]) is None), attempts[0])


def _first_error(text: str) -> SyntaxError | None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            source.parse(text)
        except SyntaxError as error:
            return error
    return None


def _candidates(lines: list[str]) -> list[list[str]]:
    if inline := _ONE_LINE.match("\n".join(lines)):
        return [source.split_lines(inline[1] + inline[3])]
    fences = [number for number, line in enumerate(lines) if _FENCE.match(line)]
    if not fences or _ends_inside_a_string(lines[: fences[0]]):
        return [_keep(lines, [range(len(lines))])]
    if len(fences) == 1 and not "".join(lines[fences[0] + 1 :]).strip():
        return [_keep(lines, [range(fences[0])])]
    if len(fences) == 1:
        lines = source.split_lines("\n".join(lines).rstrip().removesuffix("```"))
    blocks = _blocks(lines, fences)
    code = [span for language, span in blocks if language in _PYTHON]
    code = code or [span for language, span in blocks if not language]
    return [_keep(lines, code)] if code else [lines]


def _ends_inside_a_string(lines: list[str]) -> bool:
    text = "\n".join(lines)
    if '"""' not in text and "'''" not in text:
        return False
    error = _first_error(textwrap.dedent(text))
    if error is None or "unterminated triple-quoted" in error.msg:
        return error is not None
    return text.count('"""') % 2 == 1 or text.count("'''") % 2 == 1


def _blocks(lines: list[str], fences: list[int]) -> list[tuple[str, range]]:
    """Each fenced block's language and lines. A fence inside one of the block's strings does not close it."""
    blocks = []
    start, marker, language = -1, "", ""
    for number in fences:
        fence = _FENCE.match(lines[number])
        assert fence is not None
        if not marker:
            start, marker, language = number + 1, fence[1], fence[2].lower()
        elif fence[1].startswith(marker) and not fence[2] and not _ends_inside_a_string(lines[start:number]):
            blocks.append((language, range(start, number)))
            marker = ""
    if marker:
        blocks.append((language, range(start, len(lines))))
    return blocks


def _keep(lines: list[str], spans: list[range]) -> list[str]:
    kept = [""] * len(lines)
    for span in filter(None, spans):
        block = lines[span.start : span.stop]
        first = next((line for line in block if line.strip()), "")
        # Dedenting also empties blank lines, which would alter strings in code that has no common indent.
        kept[span.start : span.stop] = textwrap.dedent("\n".join(block)).split("\n") if first[:1].isspace() else block
    return kept


def _without_notebook_lines(lines: list[str], translate: Translate) -> tuple[str, list[str]]:
    """Only lines that the parser rejects are touched, so a string that looks like one stays as it is."""
    lines, notes = list(lines), []
    while (error := _first_error("\n".join(lines))) and error.lineno and error.lineno <= len(lines):
        line = lines[error.lineno - 1]
        match = _DISPLAY_MAGIC.match(line) or _INSTALL.match(line)
        if match is None:
            end = error.lineno
            while lines[end - 1].endswith("\\") and end < len(lines):
                end += 1
            continued = lines[error.lineno - 1 : end]
            if (python := translate(" ".join(each.removesuffix("\\") for each in continued))) is None:
                break
            lines[error.lineno - 1 : end] = [python] + [""] * (len(continued) - 1)
            continue
        if match.re is _INSTALL:
            notes.append(f"Line {error.lineno} was skipped: a job cannot install packages.")
        lines[error.lineno - 1] = match[1] + "pass" if match[1] else ""
    return "\n".join(lines), notes
