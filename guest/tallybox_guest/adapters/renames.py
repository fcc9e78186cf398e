"""Keeps names that libraries have only renamed, and that models still write. Each means what its successor does."""

from __future__ import annotations

import functools

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def numpy(module: Any) -> None:
    names = vars(module)
    for old, new in (("NaN", "nan"), ("Inf", "inf"), ("trapz", "trapezoid")):
        if new in names:
            names.setdefault(old, names[new])


def pyplot(module: Any) -> None:
    vars(module.cm).setdefault("get_cmap", module.get_cmap)
    styles = module.style.library
    for name in list(styles):
        styles.setdefault(name.replace("seaborn-v0_8", "seaborn"), styles[name])
    if module.matplotlib.__version_info__ >= (3, 9):
        for owner in (module, module.Axes):
            owner.boxplot = _accepting_labels(owner.boxplot)


def _accepting_labels(boxplot: Any) -> Any:
    @functools.wraps(boxplot)
    def renaming(*args: Any, **options: Any) -> Any:
        if "labels" in options and options.get("tick_labels") is None:
            options["tick_labels"] = options.pop("labels")
        return boxplot(*args, **options)

    return renaming
