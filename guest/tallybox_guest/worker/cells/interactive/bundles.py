"""A value's forms by media type, from the methods that IPython asks objects for."""

from __future__ import annotations

import binascii
import re

from ....job import paths
from ....results import dataframes, encoding, values

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_METHODS = {
    "text/html": "_repr_html_",
    "text/markdown": "_repr_markdown_",
    "text/latex": "_repr_latex_",
    "image/svg+xml": "_repr_svg_",
    "image/png": "_repr_png_",
    "image/jpeg": "_repr_jpeg_",
    "application/pdf": "_repr_pdf_",
    "application/json": "_repr_json_",
    "application/javascript": "_repr_javascript_",
}
# An object's address would differ in a replay.
_ADDRESS = re.compile(r",? at 0x[0-9a-fA-F]{6,}(?=>)")
_NO_LIMIT = 1 << 60


def of(value: Any, warn: Callable[[str], None], *, as_data: bool, room: int) -> dict[str, Any]:
    """With `as_data`, a list, a dict and a frame also come as JSON, which is E2B's addition."""
    forms: dict[str, Any] = {"text/plain": text_of(value, repr)}
    for kind, method in _METHODS.items():
        forms[kind] = _call(value, method, warn)
    if isinstance(more := _call(value, "_repr_mimebundle_", warn, include=None, exclude=None), dict):
        forms.update(more)
    bundle = plain(forms)
    if as_data:
        frame = dataframes.as_frame(value)
        is_frame = frame is not None and frame.ndim == 2
        if is_frame or isinstance(value, (list, dict)):
            converter = values.Converter(room, warn)
            data = converter.convert(_columns(frame, room) if is_frame else value)
            if converter.skipped or data is None:
                warn("A value was not returned as data: it is over the limit (`result_bytes`).")
            else:
                bundle["e2b/data" if is_frame else "application/json"] = data
    return bundle


def plain(forms: dict[str, Any]) -> dict[str, Any]:
    """As JSON data, with bytes in base64."""
    converter = values.Converter(_NO_LIMIT, lambda _: None)
    return {
        str(kind): binascii.b2a_base64(form, newline=False).decode()
        if isinstance(form, bytes)
        else converter.convert(form)
        for kind, form in forms.items()
        if form is not None
    }


def text_of(value: Any, describe: Callable[[Any], str]) -> str:
    try:
        text = describe(value)
    except Exception as error:
        return f"<{type(value).__name__} object, whose {describe.__name__}() raised {type(error).__name__}>"
    return encoding.well_formed(paths.virtual(text if isinstance(value, str) else _ADDRESS.sub("", text)))


def _columns(frame: Any, room: int) -> dict[str, Any] | None:
    """A repeated name gets a number. None if it cannot fit, as each cell takes at least two bytes."""
    if 2 * frame.size > room:
        return None
    columns: dict[str, Any] = {}
    for label, column in frame.items():
        name, count = str(label), 1
        while name in columns:
            name = f"{label} ({(count := count + 1)})"
        columns[name] = column.tolist()
    return columns


def _call(value: Any, name: str, warn: Callable[[str], None], **arguments: Any) -> Any:
    # It is looked for on the class, since some objects answer to any attribute.
    if not callable(getattr(type(value), name, None)):
        return None
    try:
        form = getattr(value, name)(**arguments)
    except NotImplementedError:
        return None
    except Exception as error:
        warn(f"{type(value).__name__}.{name} raised {type(error).__name__}.")
        return None
    # The second of a pair is metadata.
    return form[0] if isinstance(form, tuple) and len(form) == 2 else form
