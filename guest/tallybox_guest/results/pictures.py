"""Encodes a Pillow image or a notebook's `Image` as a PNG."""

from __future__ import annotations

import io

from .png import MAX_SIDE_PIXELS, SIGNATURE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")


def to_png(picture: Any) -> bytes:
    if not hasattr(picture, "getbands"):
        if not isinstance(picture.data, bytes):
            raise ValueError("an image on the web cannot be shown; pass its bytes or a file's name")
        if picture.data.startswith(SIGNATURE):
            return picture.data
        picture = _decode(picture.data)
    if picture.mode in ("I", "F"):
        picture = _as_grey(picture)
    elif picture.mode not in _PNG_MODES:
        picture = picture.convert("RGBA" if picture.mode[-1] in "Aa" else "RGB")
    if (scale := MAX_SIDE_PIXELS / max(*picture.size, 1)) < 1:
        picture = picture.resize([max(1, round(side * scale)) for side in picture.size])
    buffer = io.BytesIO()
    picture.save(buffer, format="png")
    return buffer.getvalue()


def _decode(content: bytes) -> Any:
    try:
        pillow = __import__("PIL.Image").Image
    except ImportError:
        raise ValueError("only a PNG image can be shown here, since Pillow is not installed") from None
    return pillow.open(io.BytesIO(content))


def _as_grey(picture: Any) -> Any:
    """Numbers of any range, stretched from black to white. Converting alone would cut them off at 0 and 255."""
    low, high = picture.getextrema()
    scale = 255 / (high - low) if high > low else 1
    return picture.convert("F").point(lambda value: value * scale - low * scale).convert("L")
