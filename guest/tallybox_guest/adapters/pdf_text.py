"""Sets the characters that a reportlab font lacks in a font that has them, where reportlab would draw boxes.

Text that its own font can set is left to reportlab, so it keeps its bytes.
"""

from __future__ import annotations

import functools
import importlib
import itertools
import os
import re
import unicodedata

from ..results import outputs
from . import fonts, truetype

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_JOINERS = ("Mn", "Mc", "Me", "Cf")

# The fonts that have been made of the CJK font's characters, by character.
_excerpts: dict[str, Any] = {}


def _reportlab(module: str) -> Any:
    return importlib.import_module(f"reportlab.pdfbase.{module}")


def _warn(text: str) -> None:
    outputs.of_running_job().sender.warn(text)


def _register(name: str, source: Any) -> Any:
    _reportlab("pdfmetrics").registerFont(_reportlab("ttfonts").TTFont(name, source))
    return _reportlab("pdfmetrics").getFont(name)


@functools.cache
def _load(path: str) -> Any:
    return _register(f"Fallback-{os.path.basename(path)}", path)


def _has(font: Any, character: str) -> bool:
    if font._dynamicFont:
        return ord(character) in font.face.charToGlyph
    return font._multiByte or any(character.encode(each.encName, "ignore") for each in (font, *font.substitutionFonts))


@functools.cache
def _fallback(character: str, *, bold: bool) -> Any:
    noto, dejavu = fonts.noto_for(character), fonts.dejavu(bold=bold)
    # DejaVu's symbols suit text better than emoji do.
    paths = dejavu + noto if unicodedata.category(character) == "So" else noto + dejavu
    return next((font for font in map(_load, paths) if _has(font, character)), None)


def _make_excerpts(characters: list[str]) -> None:
    """Converting the whole CJK font would take minutes, so each text gets a font of the characters that are new."""
    for path in fonts.cjk() if characters and truetype.is_possible() else ():
        if new := [each for each in dict.fromkeys(characters) if each not in _excerpts and truetype.has(path, each)]:
            name = f"NotoSansCJK-{len(_excerpts)}"
            _excerpts.update(dict.fromkeys(new, _register(name, truetype.excerpt(path, new, name))))


def _is_right_to_left(character: str) -> bool:
    return unicodedata.bidirectional(character) in ("R", "AL")


def _is_invisible(character: str) -> bool:
    return unicodedata.category(character) == "Cf" or "\ufe00" <= character <= "\ufe0f"


def _choose_fonts(text: str, own: Any) -> list[Any]:
    chosen: list[Any] = []
    for index, character in enumerate(text):
        category, previous = unicodedata.category(character), (chosen[-1] if chosen else None) or own
        # Words that are set from right to left are put in order only within one run.
        joins_words = character == " " and all(map(_is_right_to_left, text[max(index - 1, 0) : index + 2 : 2]))
        if previous is not own and (category in _JOINERS or joins_words) and _has(previous, character):
            chosen.append(previous)
        elif character.isascii() or category == "Cc" or character == "\xa0" or _has(own, character):
            chosen.append(own)
        else:
            chosen.append(_fallback(character, bold="bold" in own.fontName.lower()))
    _make_excerpts([character for character, font in zip(text, chosen, strict=True) if font is None])
    return [font or _excerpts.get(character) for character, font in zip(text, chosen, strict=True)]


def _runs(text: Any, own: Any) -> list[tuple[Any, str]] | None:
    """`text` in pieces, each with its font or with None if no font has it. None if `own` can set it all."""
    if not isinstance(text, str) or text.isascii() or hasattr(text, "__shapeData__"):
        return None
    chosen = _choose_fonts(text, own)
    if all(font is own for font in chosen):
        return None
    pairs = [(font, each) for font, each in zip(chosen, text, strict=True) if font or not _is_invisible(each)]
    groups = itertools.groupby(pairs, key=lambda pair: pair[0])
    return [(font, "".join(character for _, character in group)) for font, group in groups]


def _shaped(text: str, font: Any) -> Any:
    """Indic, Thai and Arabic letters change their form and order, which takes uharfbuzz."""
    shape = getattr(_reportlab("ttfonts"), "shapeStr", None)
    return shape(text, font.fontName, 10, force=True) if shape else text


def adapt_widths(font_class: Any) -> None:
    original = font_class.stringWidth

    @functools.wraps(original)
    def string_width(self: Any, text: Any, size: float, *args: Any, **kwargs: Any) -> Any:
        if (runs := _runs(text, self)) is None:
            return original(self, text, size, *args, **kwargs)
        total = 0.0
        for font, piece in runs:
            if font is None or font is self:
                total += original(self, piece, size)
            elif glyphs := getattr(_shaped(piece, font), "__shapeData__", None):
                total += sum(glyph.x_advance for glyph in glyphs) * size / 1000
            else:
                total += font.stringWidth(piece, size)
        return total

    font_class.stringWidth = string_width


def adapt_truetype(module: Any) -> None:
    """The table by which a reader copies text must be in UTF-16, which reportlab's is not for an emoji."""
    original = module.makeToUnicodeCMap

    def in_utf16(found: re.Match[str]) -> str:
        return f"<{chr(int(found[1], 16)).encode('utf-16-be').hex().upper()}>"

    module.makeToUnicodeCMap = lambda *args: re.sub(r"<([0-9A-F]{5,6})>", in_utf16, original(*args))
    adapt_widths(module.TTFont)


def adapt_text_object(module: Any) -> None:
    original = module.PDFTextObject._formatText

    def select(text_object: Any, font: Any) -> str:
        """Returns the operator that selects `font`, unless reportlab writes one with the next text."""
        text_object._fontname, text_object._curSubset = font.fontName, -1
        if font._dynamicFont:
            return ""
        name = text_object._canvas._doc.getInternalFontName(font.fontName)
        return f"{name} {module.fp_str(text_object._fontsize)} Tf"

    def format_text(self: Any, text: Any) -> Any:
        own = _reportlab("pdfmetrics").getFont(self._fontname)
        if (runs := _runs(text, own)) is None:
            return original(self, text)
        _warn_of_faults(runs, own)
        operators = []
        for font, piece in runs:
            operators.append(select(self, font or own))
            operators.append(original(self, piece if font is None or font is own else _shaped(piece, font)))
        return " ".join(filter(None, [*operators, select(self, own)]))

    module.PDFTextObject._formatText = format_text


def _warn_of_faults(runs: list[tuple[Any, str]], own: Any) -> None:
    if any(font is None for font, _ in runs):
        _warn(
            f"The PDF shows boxes for characters that neither {own.fontName} nor a fallback font has. Stage a TrueType "
            "font for their script, such as its Noto Sans, and use it after "
            "`pdfmetrics.registerFont(TTFont(name, path))`."
        )
    borrowed = "".join(piece for font, piece in runs if font is not None and font is not own)
    if any(map(_is_right_to_left, borrowed)):
        _warn("The PDF has right-to-left text, whose words may be out of order. python-docx leaves that to the reader.")
