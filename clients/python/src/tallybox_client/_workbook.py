"""Lists the sheets of an xlsx file. Their cells are read by the service."""

import posixpath
import re
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from xml.etree import ElementTree

from .errors import EncodingError

# No more of any part is unpacked, whatever size it claims.
_MAX_PART_BYTES = 4 << 20
_CELL_CONTENT = re.compile(rb"<(\w+:)?(v|is|f)[\s>]")


def choose_sheets(path: Path, wanted: Iterable[str] | None) -> list[str]:
    """The `wanted` sheets, or else the visible ones that hold cells."""
    names = _filled_sheets(path) if wanted is None else [wanted] if isinstance(wanted, str) else list(wanted)
    if not names:
        raise EncodingError(f"{path.name} has no visible sheet with cells" if wanted is None else "`sheets` is empty")
    return names


def _filled_sheets(path: Path) -> list[str]:
    try:
        with zipfile.ZipFile(path) as archive:
            return [name for name, part in _visible_sheets(archive) if _holds_cells(_start_of(archive, part))]
    except (zipfile.BadZipFile, zlib.error, KeyError, ElementTree.ParseError) as error:
        raise EncodingError(f"{path.name} is not an xlsx workbook: {error}") from error


def _visible_sheets(archive: zipfile.ZipFile) -> Iterable[tuple[str, str]]:
    """Each one's name, and the part of the archive that holds it."""
    worksheets = {
        link.attrib["Id"]: posixpath.normpath(posixpath.join("/xl", link.attrib["Target"])).lstrip("/")
        for link in ElementTree.fromstring(_start_of(archive, "xl/_rels/workbook.xml.rels"))
        if link.attrib["Type"].endswith("/worksheet")
    }
    for sheet in ElementTree.fromstring(_start_of(archive, "xl/workbook.xml")).iterfind("{*}sheets/{*}sheet"):
        link_id = next((value for name, value in sheet.items() if name.endswith("}id")), None)
        if sheet.get("state", "visible") == "visible" and link_id in worksheets:
            yield sheet.attrib["name"], worksheets[link_id]


def _holds_cells(start: bytes) -> bool:
    return len(start) == _MAX_PART_BYTES or _CELL_CONTENT.search(start) is not None


def _start_of(archive: zipfile.ZipFile, part: str) -> bytes:
    with archive.open(part) as file:
        return file.read(_MAX_PART_BYTES)
