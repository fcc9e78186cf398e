"""Copies characters of an OpenType font into a small TrueType one, which is the only kind that reportlab embeds."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import io

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# In font units, of which an em has about a thousand.
_CURVE_TOLERANCE = 1


def is_possible() -> bool:
    return all(importlib.util.find_spec(package) for package in ("uharfbuzz", "fontTools"))


@functools.cache
def _open(path: str) -> Any:
    harfbuzz = importlib.import_module("uharfbuzz")
    return harfbuzz.Font(harfbuzz.Face(harfbuzz.Blob.from_file_path(path)))


def has(path: str, character: str) -> bool:
    return bool(_open(path).get_nominal_glyph(ord(character)))


def _outline(font: Any, glyph: int) -> Any:
    pen = importlib.import_module("fontTools.pens.ttGlyphPen").TTGlyphPen(None)
    to_quadratic = importlib.import_module("fontTools.pens.cu2quPen").Cu2QuPen
    font.draw_glyph_with_pen(glyph, to_quadratic(pen, _CURVE_TOLERANCE, reverse_direction=True))
    return pen.glyph()


def excerpt(path: str, characters: list[str], name: str) -> io.BytesIO:
    font = _open(path)
    names = {ord(character): f"u{ord(character):04X}" for character in characters}
    glyphs = {".notdef": 0} | {glyph: font.get_nominal_glyph(point) for point, glyph in names.items()}
    outlines = {glyph: _outline(font, number) for glyph, number in glyphs.items()}
    extents = font.get_font_extents("ltr")

    builder = importlib.import_module("fontTools.fontBuilder").FontBuilder(font.face.upem, isTTF=True)
    builder.setupGlyphOrder(list(glyphs))
    builder.setupCharacterMap(names)
    builder.setupGlyf(outlines)
    builder.setupHorizontalMetrics(
        {glyph: (font.get_glyph_h_advance(number), outlines[glyph].xMin) for glyph, number in glyphs.items()}
    )
    builder.setupHorizontalHeader(ascent=extents.ascender, descent=extents.descender)
    builder.setupNameTable({"familyName": name, "styleName": "Regular", "psName": name})
    builder.setupOS2(fsType=0)
    builder.setupPost()
    content = io.BytesIO()
    builder.save(content)
    content.seek(0)
    return content
