"""Captures plots and images as `figures/figure-N.png`: never a blank one, and never the same one twice.

A plotly figure takes its number from the same count, and is `figures/figure-N.plotly.json`.
Showing a figure closes it, as in a notebook, so the next plotting call starts a new one.
"""

from __future__ import annotations

import sys
import weakref

from ..job import paths
from . import png

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .sender import Sender

# Deep enough for the lists of artists in the tuples and dicts that plotting calls return.
_MAX_NESTING = 3
# What the font engine raises for a text at a huge coordinate, such as a time stamp on an axis of categories.
_OVERFLOWS = (RuntimeError, TypeError, OverflowError)


class Gallery:
    """The figures of one job. `total` counts them all, and `kept` those that were sent."""

    def __init__(self, sender: Sender, last: Any) -> None:
        self.kept = 0
        self.total = 0
        self._sender = sender
        self.last = last
        self._shown: weakref.WeakKeyDictionary[Any, tuple[str | None, int]] = weakref.WeakKeyDictionary()
        self._plot: tuple[Any, Any, Any] | None = None
        self._saved: png.Saved | None = None
        self._names: dict[int, str | None] = {}

    def show_open(self, *, strict: bool = True) -> None:
        managers = sys.modules["matplotlib._pylab_helpers"].Gcf.get_all_fig_managers()
        for manager in sorted(managers, key=lambda manager: manager.num):
            self.show(manager.canvas.figure, strict=strict)

    def show(self, figure: Any, *, strict: bool = True) -> str | None:
        """Capture `figure` and return its name. Unless `strict`, one that cannot be drawn only costs a warning."""
        if not self._sender.in_job_process():
            return None
        if _is_picture(figure):
            return self._show_picture(figure, strict=strict)
        if _is_plotly_figure(figure):
            return self.show_plotly(figure, strict=strict)
        if _is_blank(figure):
            if not figure.axes:  # Empty axes may still be drawn on.
                _close(figure)
            return None
        with self._sender.lock:
            try:
                if figure not in self._shown or figure.stale:
                    self._capture(figure)
            except Exception as error:
                if strict:
                    raise
                self._warn(error)
                return None
            finally:
                _close(figure)
            figure.stale = False
            self.last = figure
            return self._shown[figure][0]

    def _capture(self, figure: Any) -> None:
        sender = self._sender
        content = b""
        if self.kept < sender.limits["figures"]:
            try:
                content = png.render(figure, self._saved)
            except _OVERFLOWS:
                if not self._hide_undrawable_labels(figure):
                    raise
                content = png.render(figure, None)
        if figure in self._shown and self._shown[figure][1] == hash(content):
            return
        self._shown[figure] = self._send(content), hash(content)

    def _show_picture(self, picture: Any, *, strict: bool) -> str | None:
        from . import pictures

        try:
            content = pictures.to_png(picture)
        except Exception as error:
            if strict:
                raise
            self._warn(error)
            return None
        return self._send_once(content, "png")

    def show_plotly(self, figure: Any, *, strict: bool = True) -> str | None:
        """Like `show`, for a plotly figure or its dict."""
        from . import plotly_json

        if not self._sender.in_job_process():
            return None
        try:
            content = plotly_json.encode(figure, self._sender.warn)
        except Exception as error:
            if strict:
                raise
            self._warn(error)
            return None
        return None if content is None else self._send_once(content, "plotly.json")

    def _send_once(self, content: bytes, ending: str) -> str | None:
        with self._sender.lock:
            if hash(content) not in self._names:
                self._names[hash(content)] = self._send(content, ending)
            return self._names[hash(content)]

    def _send(self, content: bytes, ending: str = "png") -> str | None:
        sender = self._sender
        self.total += 1
        if not content or len(content) > sender.room or self.kept >= sender.limits["figures"]:
            return None
        self.kept += 1
        name = f"figure-{self.kept}.{ending}"
        sender.send(f"figures/{name}", content)
        return name

    def _hide_undrawable_labels(self, figure: Any) -> bool:
        from . import far_labels

        return far_labels.hide_undrawable(figure, self._sender.warn)

    def _warn(self, error: Exception) -> None:
        reason = paths.portable(" ".join(str(error).split()))[:300]
        self._sender.warn(f"A figure could not be drawn: {type(error).__name__}: {reason}")

    def save(self, figure: Any, savefig: Callable[..., Any], *args: Any, **options: Any) -> None:
        # `plt.savefig` after `plt.show` finds a new, empty figure, but means the one just shown.
        if self.last is not None and not figure.axes and _is_blank(figure):
            figure = self.last
        stale = figure.stale
        try:
            savefig(figure, *args, **options)
        except _OVERFLOWS:
            if not self._hide_undrawable_labels(figure):
                raise
            savefig(figure, *args, **options)
        is_png = options.get("format") == "png" or (not options and args and str(args[0]).endswith(".png"))
        self._saved = png.Saved(figure) if is_png and len(options) <= 1 else None
        if figure in self._shown:
            figure.stale = stale  # Saving is no change that would make it worth showing again.

    def figure_of(self, value: Any) -> Any:
        """The figure that an artist, a seaborn grid or a plotnine plot belongs to, else None.

        An image and a plotly figure are their own.
        """
        if _is_picture(value) or _is_plotly_figure(value):
            return value
        if _is_artist(value):
            figure = value.figure
            while figure is not None and figure.figure is not figure:  # A subfigure.
                figure = figure.figure
            return figure
        if _is_plotnine_plot(value):
            # `+=` adds a layer or a label to the same object.
            state = len(getattr(value, "layers", ())), repr(getattr(value, "labels", None))
            if self._plot is None or self._plot[0] is not value or self._plot[1] != state:
                self._plot = value, state, _draw_copy(value)
            return self._plot[2]
        owner = _owner(value)
        return None if owner is None else self.figure_of(owner)

    def show_if_drawing(self, value: Any, *, strict: bool = False) -> bool:
        """If `value` holds nothing but what plotting calls return, capture its figures."""
        drawn: list[Any] = []
        if not _holds_only_drawing(value, drawn, _MAX_NESTING) or not drawn:
            return False
        for item in drawn:
            try:
                figure = self.figure_of(item)
            except Exception as error:
                if strict:
                    raise
                self._warn(error)
            else:
                if figure is not None:
                    self.show(figure, strict=strict)
        return True


def _is_artist(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("matplotlib.artist"), "Artist", ()))


def _is_picture(value: Any) -> bool:
    modules = ("PIL.Image", "tallybox_guest.notebook", "IPython.core.display")
    return any(isinstance(value, getattr(sys.modules.get(module), "Image", ())) for module in modules)


def _is_plotly_figure(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("plotly.basedatatypes"), "BaseFigure", ()))


def _package(value: Any) -> str:
    return str(type(value).__module__).partition(".")[0]


def _owner(value: Any) -> Any:
    """An artist of a seaborn grid, a colour bar, a pie or a scikit-learn display, none of which is one itself."""
    if _package(value) not in ("seaborn", "matplotlib", "sklearn"):
        return None
    owners = [getattr(value, name) for name in ("figure", "figure_", "ax") if hasattr(value, name)]
    return next(iter(owners or getattr(value, "wedges", [])), None)


def _is_plotnine_plot(value: Any) -> bool:
    return _package(value) == "plotnine" and hasattr(value, "draw") and hasattr(value, "save")


def _draw_copy(plot: Any) -> Any:
    import copy

    return copy.deepcopy(plot).draw(show=False)


def _holds_only_drawing(value: Any, drawn: list[Any], nesting: int) -> bool:
    array: Any = getattr(sys.modules.get("numpy"), "ndarray", ())
    if isinstance(value, array) and value.dtype != object:
        return True  # `hist` and `xticks` return their numbers beside their artists.
    if isinstance(value, (list, tuple, dict, array)):
        items = value.values() if isinstance(value, dict) else value.flat if hasattr(value, "flat") else value
        return nesting > 0 and all(item is None or _holds_only_drawing(item, drawn, nesting - 1) for item in items)
    kinds = (_is_artist, _is_picture, _is_plotly_figure, _is_plotnine_plot)
    is_drawing = any(is_kind(value) for is_kind in kinds) or _owner(value) is not None
    if is_drawing:
        drawn.append(value)
    return is_drawing


def _is_blank(figure: Any) -> bool:
    if figure.texts or figure.images or figure.lines or figure.patches or figure.artists or figure.legends:
        return False
    return not any(
        axes.has_data() or axes.texts or axes.tables or axes.artists or axes.child_axes or axes.get_legend()
        or axes.get_title() or axes.get_xlabel() or axes.get_ylabel()
        for axes in figure.axes
    )  # fmt: skip


def _close(figure: Any) -> None:
    if "matplotlib.pyplot" in sys.modules:
        sys.modules["matplotlib.pyplot"].close(figure)
