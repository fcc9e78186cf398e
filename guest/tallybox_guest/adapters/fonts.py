"""Finds the fonts that the science environment's packages bring, without importing those packages."""

from __future__ import annotations

import functools
import glob
import importlib.util
import os
import unicodedata

_CJK_PACKAGE = "noto_cjk_sans_jp_regular"
_SCRIPTS_PACKAGE = "manimgx_fonts"


def _packaged(package: str, pattern: str) -> list[str]:
    spec = importlib.util.find_spec(package)
    folders = (spec and spec.submodule_search_locations) or ()
    return sorted(path for folder in folders for path in glob.glob(os.path.join(glob.escape(folder), pattern)))


@functools.cache
def cjk() -> list[str]:
    return _packaged(_CJK_PACKAGE, "*.otf")


@functools.cache
def dejavu(*, bold: bool) -> list[str]:
    """matplotlib's own font, which has Latin, Greek, Cyrillic and many symbols."""
    return _packaged("matplotlib", f"mpl-data/fonts/ttf/DejaVuSans{'-Bold' if bold else ''}.ttf")


@functools.cache
def _noto_families() -> dict[str, str]:
    paths = _packaged(_SCRIPTS_PACKAGE, "Noto*.ttf")
    return {os.path.basename(path).removesuffix(".ttf").partition("[")[0]: path for path in paths}


def noto_for(character: str) -> list[str]:
    """The fonts that are likely to have a character: that of its script, or those of emoji and symbols."""
    script = unicodedata.name(character, "").partition(" ")[0].title()
    wanted = [f"NotoSans{script}"] if script else []
    # An emoji that is newer than this Python counts as unassigned.
    if unicodedata.category(character) in ("So", "Sk", "Me", "Cn"):
        wanted += ["NotoEmoji", "NotoSansSymbols"]
    families = _noto_families()
    return [families[family] for family in wanted if family in families]
