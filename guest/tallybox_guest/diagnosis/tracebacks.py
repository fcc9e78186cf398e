"""Writes a traceback for a model to read: the job's own frames, where a library raised, and nothing of the runner.

The standard module is not used because its layout changes with the Python version and shows this machine's paths.
"""

from __future__ import annotations

import linecache
import re
import sys

from ..job import paths
from ..results import encoding

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType

    Step = tuple[FrameType, int]

_MAX_MESSAGE = 2000
_MAX_SOURCE_LINE = 300
_MAX_ENTRIES = 20
_MAX_EXCEPTIONS = 3
_MAX_TEXT = 12_000
_REMOTE_FRAME = re.compile(r'File "(<code>|<cell \d+>)", line (\d+), in (\S+)')


def steps(error: BaseException) -> list[Step]:
    """The frames that `error` passed through from the job's first one on, outermost first, each with its line."""
    found: list[Step] = []
    link = error.__traceback__
    while link is not None:
        frame = link.tb_frame
        module = str(frame.f_globals.get("__name__")).partition(".")[0]
        hidden = module in ("tallybox", "tallybox_guest") or frame.f_code.co_filename.startswith("<frozen importlib")
        if not hidden and (found or _is_own(frame)):
            found.append((frame, link.tb_lineno or frame.f_code.co_firstlineno))
        link = link.tb_next
    return found


def _is_own(frame: FrameType) -> bool:
    return paths.is_own(frame.f_code.co_filename)


def deepest_own_step(error: BaseException) -> Step | None:
    """In a notebook this may be in a function of an earlier cell."""
    return next((step for step in reversed(steps(error)) if paths.is_submitted(step[0].f_code.co_filename)), None)


def deepest_line(error: BaseException) -> int | None:
    """The deepest line of the submitted code, even if that ran in a pool's worker or in one task of a group."""
    if remote := [line for filename, line, _ in _remote_frames(error) if filename == paths.code_file]:
        return int(remote[-1])
    step = next((step for step in reversed(steps(error)) if step[0].f_code.co_filename == paths.code_file), None)
    inner = (deepest_line(member) for member in members(error))
    return next(filter(None, inner), step[1] if step else None)


def members(error: BaseException) -> tuple[BaseException, ...]:
    group = getattr(sys.modules["builtins"], "BaseExceptionGroup", ())
    return getattr(error, "exceptions", ())[:_MAX_EXCEPTIONS] if isinstance(error, group) else ()


def cause(error: BaseException) -> BaseException | None:
    return error.__cause__ or (None if error.__suppress_context__ else error.__context__)


def _remote_frames(error: BaseException) -> list[tuple[str, str, str]]:
    remote = error.__cause__
    return _REMOTE_FRAME.findall(str(remote)) if type(remote).__name__.endswith("RemoteTraceback") else []


def message(error: BaseException) -> str:
    try:
        text = str(error)
    except Exception:
        text = "<the exception's __str__ failed>"
    return _bounded(encoding.well_formed(paths.portable(text[: 2 * _MAX_MESSAGE])), _MAX_MESSAGE)


def render(error: BaseException) -> str:
    sections = [_section(error)]
    sections += (f"\nOne of the group's exceptions:\n\n{_section(member)}" for member in members(error))
    for _ in range(_MAX_EXCEPTIONS - 1):
        earlier = cause(error)
        if earlier is None or not steps(earlier):  # A library raised and caught it, which says nothing new.
            break
        link = "That caused" if error.__cause__ else "While that was being handled, there was"
        sections.insert(0, f"{_section(earlier)}\n{link} another exception:\n\n")
        error = earlier
    return encoding.well_formed("".join(sections))[-_MAX_TEXT:]


def render_syntax_error(error: SyntaxError, lines: list[str]) -> str:
    text = f"{type(error).__name__}: {error.msg}\n"
    if not error.lineno or error.lineno > len(lines):
        return text
    column = max((error.offset or 1) - 1, 0)
    line = lines[error.lineno - 1]
    start = max(len(line) - len(line.lstrip()), column - _MAX_SOURCE_LINE // 2)
    excerpt = line[start : start + _MAX_SOURCE_LINE]
    return f'  File "{paths.code_file}", line {error.lineno}\n    {excerpt}\n    {" " * (column - start)}^\n{text}'


def _section(error: BaseException) -> str:
    passed = steps(error)
    entries: list[str] = []
    skipped = 0
    for number, (frame, line) in enumerate(passed, 1):
        if not _is_own(frame) and number < len(passed):
            skipped += 1
            continue
        if skipped:
            entries.append(f"  [{skipped} library frame{'s' if skipped > 1 else ''}]\n")
            skipped = 0
        entries.append(_entry(frame.f_code.co_filename, line, frame.f_code.co_name))
    entries += (_entry(filename, int(line), name) for filename, line, name in _remote_frames(error))
    if len(entries) > _MAX_ENTRIES:
        half = _MAX_ENTRIES // 2
        entries[half:-half] = [f"  [{len(entries) - _MAX_ENTRIES} more frames]\n"]
    text = message(error)
    notes = [_bounded(paths.portable(str(note)), _MAX_SOURCE_LINE) for note in getattr(error, "__notes__", ())[:5]]
    last = "\n".join([f"{type(error).__name__}: {text}" if text else type(error).__name__, *notes])
    return f"Traceback (most recent call last):\n{''.join(entries)}{last}\n"


def _entry(filename: str, line: int, function: str) -> str:
    text = _bounded(linecache.getline(filename, line).strip(), _MAX_SOURCE_LINE)
    return f'  File "{paths.portable(filename)}", line {line}, in {function}\n' + (f"    {text}\n" if text else "")


def _bounded(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"
