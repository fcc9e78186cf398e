"""Adapts plotly, as it is imported, to a sandbox with no browser."""

from __future__ import annotations

from ..results import outputs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def capture_shown(renderers: Any) -> None:
    """Every way to show a figure ends in this function, whichever renderer the code chose."""

    def show(fig: Any, renderer: Any = None, validate: bool = True, **options: Any) -> None:
        figure = renderers.validate_coerce_fig_to_dict(fig, validate)
        if size := {side: options[side] for side in ("width", "height") if options.get(side)}:
            figure = {**figure, "layout": {**figure.get("layout", {}), **size}}
        outputs.of_running_job().gallery().show_plotly(figure)

    renderers.show = show


def stand_in_for_notebook(offline: Any) -> None:
    def iplot(figure_or_data: Any, *_args: Any, **_options: Any) -> None:
        figure = offline.tools.return_figure_from_figure_or_data(figure_or_data, True)
        outputs.of_running_job().gallery().show_plotly(figure)

    offline.init_notebook_mode = lambda connected=False: None
    offline.iplot = iplot


def explain_missing_export(kaleido: Any) -> None:
    """plotly's own message says to install a package, which a job cannot do."""
    kaleido.KALEIDO_REQUIRED_MSG = (
        "A plotly figure cannot be saved as an image here, since that takes a browser. Return it with `fig.show()`, "
        "save it with `fig.write_html(name)`, or draw it with matplotlib for a PNG or a report."
    )
