"""Adapts matplotlib and plotnine, as they are imported, to a sandbox with no screen.

`show` is replaced on pyplot itself and not in a backend, since much code selects a backend of its own.
"""

from __future__ import annotations

import atexit
import functools
import logging
import os
import re
import shutil
import tempfile

from ..job.import_hooks import after_import
from ..results import outputs
from . import fonts

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ..results.figures import Gallery

_CJK_FAMILY = re.compile(
    r"CJK|Source Han|WenQuanYi|Noto Sans (SC|TC|JP|KR)|Droid Sans Fallback|IPA(ex|P)?Gothic|Nanum|Arial Unicode"
)
_MAX_FALLBACKS = 3
_FIRST_CJK = 0x2E80
_DEVANAGARI_TO_KHMER = range(0x0900, 0x1800)
# A figure grows to fit its labels up to this side and this area, or to twice its own if that is more.
_GROWN_INCHES = 40
_GROWN_PIXELS = 25_000_000
_WINDOWED = re.compile(r"tk|qt|gtk|wx|macosx|nbagg|notebook|webagg|inline|module://(matplotlib_inline|ipympl)", re.I)

_cache_copies: list[str] = []
# The fonts behind whichever ones a text asks for. Each costs time to open, so a script's font joins at its first use.
_fallbacks: list[str] = []


def _gallery() -> Gallery:
    return outputs.of_running_job().gallery()


def copy_font_cache() -> None:
    """matplotlib ignores a cache in a read-only folder, so it gets a copy for as long as it takes to load it."""
    # Missing families fall back silently, and the notice about building the cache depends on timing.
    logging.getLogger("matplotlib.font_manager").setLevel(logging.ERROR)
    if "MPLCONFIGDIR" in os.environ:
        return
    folder = os.environ["MPLCONFIGDIR"] = tempfile.mkdtemp(prefix="matplotlib-")
    _cache_copies.append(folder)
    cache = os.environ.get("TALLYBOX_FONT_CACHE", "")
    for name in os.listdir(cache) if os.path.isdir(cache) else ():
        if name.endswith(".json"):
            shutil.copyfile(os.path.join(cache, name), os.path.join(folder, name))


def fix_embedded_ids(matplotlib: Any) -> None:
    # Styles and `rcdefaults` restore from the last two of these.
    for settings in (matplotlib.rcParams, matplotlib.rcParamsDefault, matplotlib.rcParamsOrig):
        settings["svg.hashsalt"] = "tallybox"


def add_fallback_fonts(font_manager: Any) -> None:
    """Put the fallbacks behind whichever fonts a text asks for; a setting would not survive a style or a theme."""
    while _cache_copies:
        shutil.rmtree(_cache_copies.pop(), ignore_errors=True)
        os.environ.pop("MPLCONFIGDIR", None)
    cjk = [font for font in font_manager.fontManager.ttflist if _CJK_FAMILY.search(font.name)]
    cjk.sort(key=lambda font: (font.weight != 400, font.name, font.fname))
    # The cache lacks the packaged font where the packages were installed without one, as for a replication.
    _fallbacks[:0] = list(dict.fromkeys(font.fname for font in cjk))[:_MAX_FALLBACKS] or fonts.cjk()
    original = getattr(font_manager.FontManager, "_find_fonts_by_props", None)
    if original is None:
        return

    def find_fonts(self: Any, *args: Any, **kwargs: Any) -> list[str]:
        found = original(self, *args, **kwargs)
        return [*found, *(path for path in _fallbacks if path not in found)]

    font_manager.FontManager._find_fonts_by_props = find_fonts
    after_import("matplotlib._mathtext", _add_fallbacks_to_formulas)


def _add_fallbacks_for(text: Any) -> None:
    if isinstance(text, str) and not text.isascii():
        for character in dict.fromkeys(text):
            _fallbacks.extend(path for path in fonts.noto_for(character) if path not in _fallbacks)


def _add_fallbacks_to_formulas(mathtext: Any) -> None:
    """A label with any `$…$` in it is set by another engine, which has a choice of fonts of its own."""

    def falling_back(original: Any) -> Any:
        def get_glyph(self: Any, name: str, font_class: str, symbol: str, *rest: Any) -> Any:
            if len(symbol) == 1 and (ord(symbol) >= _FIRST_CJK or ord(symbol) in _DEVANAGARI_TO_KHMER):
                for font in map(mathtext.get_font, _fallbacks):
                    if font.get_char_index(ord(symbol)):
                        return font, ord(symbol), False
            return original(self, name, font_class, symbol, *rest)

        return get_glyph

    mathtext.UnicodeFonts._get_glyph = falling_back(mathtext.UnicodeFonts._get_glyph)


def adapt_figure(module: Any) -> None:
    save = module.Figure.savefig

    @functools.wraps(save)
    def savefig(self: Any, *args: Any, **kwargs: Any) -> None:
        _gallery().save(self, save, *args, **kwargs)

    def show(self: Any, warn: bool = True) -> None:
        _gallery().show(self)

    module.Figure.savefig = savefig
    module.Figure.show = show


def bound_tight_boxes(module: Any) -> None:
    """Limit how far `bbox_inches="tight"` enlarges a figure. `module` does that just before pixels are allocated."""
    resize = module.adjust_bbox

    def adjust_bbox(figure: Any, box: Any, *args: Any, **kwargs: Any) -> Any:
        if _is_overgrown(box, figure):
            from ..results import far_labels

            box = far_labels.box_without_far_labels(figure, outputs.of_running_job().sender.warn)
        return resize(figure, box, *args, **kwargs)

    module.adjust_bbox = adjust_bbox


def _is_overgrown(box: Any, figure: Any) -> bool:
    width, height = figure.get_size_inches()
    most_area = max(_GROWN_PIXELS / figure.dpi**2, 2 * width * height)
    too_long = box.width > max(_GROWN_INCHES, 2 * width) or box.height > max(_GROWN_INCHES, 2 * height)
    return bool(too_long or box.width * box.height > most_area)


def adapt_text(module: Any) -> None:
    """Dollar signs that mean money are set as they are, and each script gets its font."""
    preprocess, is_math_text = module.Text._preprocess_math, module.cbook.is_math_text

    def escaped(text: Any) -> Any:
        if not isinstance(text, str) or text.count("$") < 2 or text.startswith(r"$\mathdefault"):
            return text
        from . import dollars

        return dollars.escape_money(text)

    def preprocess_math(self: Any, text: str) -> Any:
        _add_fallbacks_for(text)
        return preprocess(self, escaped(text) if self.get_parse_math() and not self.get_usetex() else text)

    module.Text._preprocess_math = preprocess_math
    module.cbook.is_math_text = lambda text: is_math_text(escaped(text))


def adapt_pyplot(pyplot: Any) -> None:
    switch = pyplot.switch_backend

    def show(*_args: Any, **_kwargs: Any) -> None:
        """Return every open figure to the caller as a PNG, and close it."""
        _gallery().show_open()

    @functools.wraps(pyplot.savefig)
    def savefig(*args: Any, **kwargs: Any) -> Any:
        return pyplot.gcf().savefig(*args, **kwargs)  # pyplot's own would draw again, for a screen.

    @functools.wraps(switch)
    def switch_backend(newbackend: Any) -> None:
        switch("agg" if isinstance(newbackend, str) and _WINDOWED.match(newbackend) else newbackend)

    atexit.unregister(pyplot._pylab_helpers.Gcf.destroy_all)  # There are no windows, and every job would pay for it.
    pyplot.show = show
    pyplot.savefig = savefig
    pyplot.switch_backend = switch_backend


def adapt_plotnine(plotnine: Any) -> None:
    def show(self: Any) -> None:
        _gallery().show_if_drawing(self, strict=True)

    def show_when_printed(self: Any) -> str:
        """`print(plot)` was long the way to draw one, and much code still expects it."""
        show(self)
        return "<ggplot>"

    plotnine.ggplot.show = show
    plotnine.ggplot.__str__ = show_when_printed
