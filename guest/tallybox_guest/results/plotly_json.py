"""Encodes a plotly figure as the JSON that plotly.js draws."""

from __future__ import annotations

import re

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_MAP_TRACE = re.compile(r"choropleth|scattergeo|(choropleth|scatter|density)map(box)?")


def encode(figure: Any, warn: Callable[[str], None]) -> bytes | None:
    """`figure` is a figure or its dict. None if it is blank."""
    fields = figure if isinstance(figure, dict) else figure.to_dict()
    traces, layout = fields.get("data") or (), fields.get("layout") or {}
    if not traces and not fields.get("frames") and not any(name != "template" for name in layout):
        return None
    if any(_MAP_TRACE.fullmatch(trace.get("type", "")) for trace in traces):
        warn("A plotly map takes its outlines or tiles from the web, so the console cannot draw them.")
    # The other engine is used only where it is installed, and writes other bytes.
    text: str = __import__("plotly.io").io.to_json(fields, validate=False, engine="json")
    return text.encode()
