"""Keeps a label that lies far outside its figure from stretching the picture until memory runs out."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_MARGIN_INCHES = 4
_PADDING_INCHES = 0.1
_UNDRAWABLE_PIXELS = 1_000_000
_WARNING = (
    "A label lies far outside its figure and is not shown. Give it coordinates within the axes' limits; "
    "categories are at 0, 1, 2 and so on, whatever they are called."
)


def box_without_far_labels(figure: Any, warn: Callable[[str], None]) -> Any:
    """The tight box of `figure`, in inches, around only what is on it or near it."""
    boxes = sys.modules["matplotlib.transforms"].Bbox
    near = figure.bbox.padded(_MARGIN_INCHES * figure.dpi)
    far = [artist for artist in figure.get_default_bbox_extra_artists() if _is_beyond(artist, near)]
    for artist in far:
        artist.set_in_layout(False)
    try:
        box = figure.get_tightbbox().padded(_PADDING_INCHES)
    finally:
        for artist in far:
            artist.set_in_layout(True)
    warn(_WARNING)
    # Titles and tick labels count whether or not they are in the layout.
    return boxes.intersection(box, figure.bbox_inches.padded(_MARGIN_INCHES)) or figure.bbox_inches


def hide_undrawable(figure: Any, warn: Callable[[str], None]) -> bool:
    """Hide each text whose position is too large a number for the font engine. Returns whether there was one."""
    hidden = False
    for text in figure.findobj(sys.modules["matplotlib.text"].Text):
        if text.get_visible() and text.get_text():
            try:
                position = text.get_transform().transform(text.get_unitless_position())
            except (TypeError, ValueError):  # Not a position at all, which the first error already says.
                continue
            if max(abs(position)) > _UNDRAWABLE_PIXELS:
                text.set_visible(False)
                hidden = True
    if hidden:
        warn(_WARNING)
    return hidden


def _is_beyond(artist: Any, near: Any) -> bool:
    if hasattr(artist, "get_default_bbox_extra_artists"):  # Axes are only as large as what they hold.
        return False
    box = artist.get_tightbbox()
    return box is not None and (box.x0 < near.x0 or box.y0 < near.y0 or box.x1 > near.x1 or box.y1 > near.y1)
