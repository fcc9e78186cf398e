"""Renders a matplotlib figure as a PNG with no label cut off, drawing it only once unless something sticks out."""

from __future__ import annotations

import io
import struct
import sys
import zlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MAX_SIDE_PIXELS = 4000
SIGNATURE = b"\x89PNG\r\n\x1a\n"
_FASTEST = 1
_SHORT_LABEL = 5


class Saved:
    """The pixels that `savefig` has just drawn, which spare a second drawing if the figure then stays as it is."""

    def __init__(self, figure: Any) -> None:
        self._figure = figure
        self._renderer = getattr(figure.canvas, "renderer", None)
        # Not every artist tells its figure when it changes, so each one is watched.
        self._artists = figure.findobj()
        for artist in self._artists:
            artist.stale = False

    def drawing_of(self, figure: Any) -> tuple[Any, Any] | None:
        settings = sys.modules["matplotlib"].rcParams
        if figure is not self._figure or self._renderer is None or any(artist.stale for artist in self._artists):
            return None
        if settings["savefig.dpi"] != "figure" or settings["savefig.bbox"] or settings["savefig.transparent"]:
            return None
        return sys.modules["numpy"].asarray(self._renderer.buffer_rgba()), self._renderer


def render(figure: Any, saved: Saved | None) -> bytes:
    dpi = min(figure.dpi, MAX_SIDE_PIXELS / max(figure.get_size_inches()))
    if dpi == figure.dpi:
        pixels, renderer = (saved and saved.drawing_of(figure)) or _draw(figure)
        if not _touches_edge(pixels) and not _has_label_outside(figure, renderer):
            return _encode(pixels)
    buffer = io.BytesIO()
    options = {"metadata": {"Software": None}, "pil_kwargs": {"compress_level": _FASTEST}}
    figure.savefig(buffer, format="png", dpi=dpi, bbox_inches="tight", **options)
    return buffer.getvalue()


def _draw(figure: Any) -> tuple[Any, Any]:
    __import__("matplotlib.backends.backend_agg")
    agg = sys.modules["matplotlib.backends.backend_agg"].FigureCanvasAgg
    canvas = figure.canvas if isinstance(figure.canvas, agg) else agg(figure)
    canvas.draw()
    return sys.modules["numpy"].asarray(canvas.buffer_rgba()), canvas.get_renderer()


def _touches_edge(pixels: Any) -> bool:
    return any((edge != pixels[0, 0]).any() for edge in (pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]))


def _has_label_outside(figure: Any, renderer: Any) -> bool:
    labels = [*figure.texts, *figure.legends]
    for axes in figure.axes:
        labels += [text for text in (axes.title, axes.xaxis.label, axes.yaxis.label, *axes.texts) if text.get_text()]
        labels += _long_tick_labels(axes)
        legend = axes.get_legend()
        if (
            legend is not None and legend.get_bbox_to_anchor() is not axes.bbox
        ):  # Any other is inside, and slow to place.
            labels.append(legend)
    boxes = (label.get_window_extent(renderer) for label in labels if label.get_visible())
    width, height = figure.bbox.size
    return any(box.x0 < -1 or box.y0 < -1 or box.x1 > width + 1 or box.y1 > height + 1 for box in boxes)


def _long_tick_labels(axes: Any) -> list[Any]:
    """The figure's edge may pass between two letters of a long label, and then no pixel shows that it was cut."""
    return [
        tick.label1
        for axis in (axes.xaxis, axes.yaxis)
        if axes.axison and axis.get_visible()
        for tick in axis.majorTicks
        if len(tick.label1.get_text()) > _SHORT_LABEL
        and min(axis.get_view_interval()) <= tick.get_loc() <= max(axis.get_view_interval())
    ]


def _encode(pixels: Any) -> bytes:
    """A PNG of unfiltered RGBA rows.

    Pillow would write other bytes, and figures are hashed, so recorded jobs would not replay as identical. It also
    searches for a filter for each row, which adds about an eighth to the CPU time of a line plot.
    """
    height, width, _ = pixels.shape
    rows = sys.modules["numpy"].zeros((height, 1 + width * 4), "uint8")
    rows[:, 1:] = pixels.reshape(height, -1)
    chunks = (
        b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 6, 0, 0, 0),
        b"IDAT" + zlib.compress(rows, _FASTEST),
        b"IEND",
    )
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return SIGNATURE + b"".join(framed)
