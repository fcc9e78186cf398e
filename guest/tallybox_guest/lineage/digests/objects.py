"""Encodes other objects: small values by their text, and the rest, in part, by their attributes."""

from __future__ import annotations

import sys

from ..known_calls import names_in
from . import containers, members
from .writer import GLANCE, ITEM_COST

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .writer import Writer


# Their `repr` says all about them, and has no address in it.
_BY_REPR = {
    "builtins": names_in("range ellipsis"),
    "datetime": names_in("date timedelta timezone"),
    "decimal": names_in("Decimal"),
    "fractions": names_in("Fraction"),
    "pandas": names_in("Timedelta Period NaTType NAType Interval"),
    "pathlib": names_in("PosixPath PurePosixPath"),
    "uuid": names_in("UUID"),
    "zoneinfo": names_in("ZoneInfo"),
}
_MOMENTS = {"datetime": names_in("datetime time"), "pandas": names_in("Timestamp")}
# All the state of these classes, which keep it in C.
_STATES: dict[tuple[str, str], Callable[[Any], Any]] = {
    ("builtins", "slice"): lambda it: (it.start, it.stop, it.step),
    ("re", "Pattern"): lambda it: (it.pattern, it.flags),
    ("re", "Match"): lambda it: (it.re, it.regs, it.string),
    ("functools", "partial"): lambda it: (it.func, it.args, it.keywords),
    ("random", "Random"): lambda it: type(it).getstate(it),
    ("random", "SystemRandom"): lambda _: None,
    ("numpy", "Generator"): lambda it: it.bit_generator.state,
    ("numpy", "RandomState"): lambda it: type(it).get_state(it, legacy=False),
    ("array", "array"): lambda it: (it.typecode, it.tobytes()),
}
# The same, but only some of it.
_PARTS: dict[tuple[str, str], Callable[[Any], Any]] = {
    ("sklearn", "Tree"): lambda it: (it.feature, it.threshold, it.value),
    ("_io", "StringIO"): lambda it: it.closed or (it.tell(), it.getvalue()),
    ("_io", "BytesIO"): lambda it: it.closed or it.getbuffer().nbytes > 0,
    **dict.fromkeys(
        [("_io", name) for name in ("TextIOWrapper", "BufferedReader", "BufferedWriter")], lambda it: it.closed
    ),
}
# The attributes that matter in these libraries' objects. The others are caches, links to parents and bookkeeping.
_CHOSEN = {
    "statsmodels": names_in(
        "_results params nobs df_resid cov_type normalized_cov_params cov_params_default endog exog _observed _trend"
    ),
    "matplotlib": names_in(
        "_localaxes _suptitle _children title xaxis yaxis label _text _xorig _yorig _x0 _y0 _width _height _offsets _A"
    ),
    "seaborn": names_in("_figure"),
    "plotly": names_in("_data _orphan_props"),
    "openpyxl": names_in("_sheets _cells _value _WorkbookChild__title"),
    "docx": names_in("_element"),
    "logging": names_in("name level"),
    "tallybox_guest": frozenset(),
    "pptx": names_in("_element"),
    "pandas": names_in("keys _selection window obj data"),
}
# Their results have no parameters, and are plain holders of numbers.
_STATSMODELS_TESTS = ("statsmodels.stats.", "statsmodels.sandbox.stats.")
# CoxPHFitter keeps its fit here.
_PRIVATE_BUT_STEADY = names_in("_model _shape")
# Their objects stand for something outside the process's values.
_OPAQUE = names_in(
    "_thread threading multiprocessing concurrent asyncio subprocess socket ssl tempfile sqlite3 duckdb _duckdb"
    " sqlalchemy http urllib urllib3 requests httpx polars weakref"
)


class Opaque(Exception):
    """Nothing of the value can be seen."""


def write(writer: Writer, value: Any, is_own: Callable[[str], bool], allowance: int) -> None:
    cls = type(value)
    library, name = members.library_of(cls), members.name_of(cls)
    if name in _BY_REPR.get(library, ()):
        writer.label(None if writer.is_in_library else repr(value))
    elif name in _MOMENTS.get(library, ()):
        if is_own(members.module_of(type(value.tzinfo))):
            raise Opaque
        writer.label(None if writer.is_in_library else value.isoformat())
    elif state := _STATES.get((library, name)):
        writer.value(state(value), allowance)
    elif part := _PARTS.get((library, name)):
        writer.is_partial = True
        writer.value(part(value), allowance)
    elif library == "builtins" and name in ("dict_keys", "dict_values", "dict_items"):
        writer.value(list(value) if len(value) * ITEM_COST <= allowance else writer.sample(len(value)), allowance)
    elif "lxml.etree" in sys.modules and issubclass(cls, sys.modules["lxml.etree"]._Element):
        _element(writer, value, allowance)
    else:
        _instance(writer, value, is_own, allowance)


def _element(writer: Writer, element: Any, allowance: int) -> None:
    """A document's text. Its markup has ids, and its properties have the time."""
    writer.is_partial = True
    if not members.name_of(type(element)).endswith("CoreProperties"):
        writer.value(sys.modules["lxml.etree"].tostring(element, method="text", encoding="utf-8"), allowance)


def _instance(writer: Writer, value: Any, is_own: Callable[[str], bool], allowance: int) -> None:
    cls = type(value)
    base = next((base for base in containers.BASES if issubclass(cls, base)), None)
    attributes = members.attributes_of(value)
    modules = [members.module_of(each) for each in members.bases_of(cls)]
    libraries = [module.partition(".")[0] for module in modules if not is_own(module)]
    libraries = [
        each for each in libraries if each not in ("builtins", "abc", "typing", "collections", "enum", "types")
    ]
    if (base is None and attributes is None) or not _OPAQUE.isdisjoint(libraries):
        raise Opaque
    if issubclass(cls, BaseException):
        attributes = {"args": vars(BaseException)["args"].__get__(value)}
    wrapped = (attributes or {}).get("__wrapped__")
    attributes = {name: each for name, each in (attributes or {}).items() if not members.is_special(name)}
    if wrapped is not None:
        attributes["wrapped"] = wrapped
    writer.is_partial |= base is None or bool(attributes or libraries)
    was_in_library = writer.is_in_library
    try:
        if libraries:
            writer.is_in_library = True
            attributes = _of_library(attributes, libraries[0], modules[0])
            # A group-by is made at no cost from a table that may be huge.
            allowance = min(allowance, GLANCE) if libraries[0] == "pandas" else allowance
        # The rows of a statsmodels summary hold the time.
        if base and not modules[0].startswith("statsmodels.iolib"):
            containers.write(writer, value, base, allowance)
        names = sorted(attributes)
        writer.label(names)
        containers.items(writer, [attributes[name] for name in names], allowance)
    finally:
        writer.is_in_library = was_in_library


def _of_library(attributes: dict[str, Any], library: str, module: str) -> dict[str, Any]:
    is_test_result = module.startswith(_STATSMODELS_TESTS) and "params" not in attributes
    if library not in _CHOSEN or is_test_result:
        is_shown = (name for name in attributes if not name.startswith("_") or name in _PRIVATE_BUT_STEADY)
        return {name: attributes[name] for name in is_shown if containers.is_steady(name)}
    chosen = {name: attributes[name] for name in _CHOSEN[library] & attributes.keys()}
    if type(cells := chosen.get("_cells")) is dict:
        chosen["_cells"] = list(cells.values())
    return chosen
