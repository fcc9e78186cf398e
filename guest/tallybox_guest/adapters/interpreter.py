"""Sets up the interpreter as a job finds it. A rehearsed worker and a cold one go through the same steps."""

from __future__ import annotations

import codecs
import os
import sys
import warnings

from ..job import paths
from ..job.import_hooks import after_import, before_import, import_without_collecting
from ..results import outputs
from ..shared.origin import IS_WASI
from . import determinism

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# The modules that write the time, or a random id, into a file.
_DATING_MODULES = (
    "docx.comments",
    "docx.opc.parts.coreprops",
    "docx.opc.phys_pkg",
    "openpyxl.packaging.core",
    "openpyxl.writer.excel",
    "xlsxwriter.core",
)
_NAMING_MODULES = (
    "plotly.io._html",
    "pypdf._writer",
    "pypdf.actions._actions",
    "pypdf.annotations._markup_annotations",
)
_LARGE_MODULES = """numpy pandas matplotlib matplotlib.pyplot scipy.stats seaborn sklearn statsmodels.api
statsmodels.formula.api lifelines plotnine plotly.express sympy"""

_installed = False


def install() -> None:
    """Register every adapter, once. No library is imported here: each is patched when something imports it."""
    global _installed
    if _installed:
        return
    _installed = True
    os.environ["SOURCE_DATE_EPOCH"] = determinism.EMBEDDED_DATE
    os.environ["MPLBACKEND"] = "agg"
    if hasattr(sys, "set_int_max_str_digits"):
        sys.set_int_max_str_digits(0)  # The deadline already bounds what this limit guards against.
    _print_any_text()
    _shorten_warning_paths()
    determinism.install()
    import_without_collecting(*_LARGE_MODULES.split())
    after_import("multiprocessing.context", _always_fork)
    after_import("traceback", _shorten_traceback_paths)
    after_import("threading", _report_thread_failures)
    after_import("pandas", lambda module: _printing().print_frames_whole(module))
    after_import("numpy", lambda module: _printing().print_arrays_whole(module))
    after_import("duckdb", _stop_duckdb_threads)
    after_import("socket", _resolve_localhost)
    after_import("PIL.Image", _show_images_as_figures)
    after_import("requests.adapters", _raise_on_refusal)
    after_import("numpy", lambda module: _renames().numpy(module))
    after_import("matplotlib.pyplot", lambda module: _renames().pyplot(module))
    before_import("matplotlib", lambda: _plotting().copy_font_cache())
    after_import("matplotlib", lambda module: _plotting().fix_embedded_ids(module))
    after_import("matplotlib.font_manager", lambda module: _plotting().add_fallback_fonts(module))
    after_import("matplotlib.text", lambda module: _plotting().adapt_text(module))
    after_import("matplotlib._tight_bbox", lambda module: _plotting().bound_tight_boxes(module))
    after_import("matplotlib.figure", lambda module: _plotting().adapt_figure(module))
    after_import("matplotlib.pyplot", lambda module: _plotting().adapt_pyplot(module))
    after_import("plotnine", lambda module: _plotting().adapt_plotnine(module))
    after_import("plotly.io._renderers", lambda module: _plotly_figures().capture_shown(module))
    after_import("plotly.io._kaleido", lambda module: _plotly_figures().explain_missing_export(module))
    after_import("plotly.offline.offline", lambda module: _plotly_figures().stand_in_for_notebook(module))
    after_import("reportlab.pdfbase.pdfmetrics", lambda module: _pdf_text().adapt_widths(module.Font))
    after_import("reportlab.pdfbase.ttfonts", lambda module: _pdf_text().adapt_truetype(module))
    after_import("reportlab.pdfgen.textobject", lambda module: _pdf_text().adapt_text_object(module))
    for name in _DATING_MODULES:
        after_import(name, lambda module: _documents().stop_clock(module))
    for name in _NAMING_MODULES:
        after_import(name, lambda module: _documents().seed_ids(module))


def _documents() -> Any:
    from . import documents

    return documents


def _pdf_text() -> Any:
    from . import pdf_text

    return pdf_text


def _plotly_figures() -> Any:
    from . import plotly_figures

    return plotly_figures


def _plotting() -> Any:
    from . import plotting

    return plotting


def _printing() -> Any:
    from . import printing

    return printing


def _renames() -> Any:
    from . import renames

    return renames


def _print_any_text() -> None:
    """Text that was cut inside an emoji holds a lone surrogate. Printing a row must not fail on it."""

    def replace(error: Any) -> tuple[bytes, int]:
        point = ord(error.object[error.start])
        # This range stands for bytes that could not be decoded, as in a file's name.
        return bytes([point & 0xFF]) if 0xDC80 <= point <= 0xDCFF else "\ufffd".encode(), error.start + 1

    codecs.register_error("tallybox", replace)
    stdout: Any = sys.stdout
    stdout.reconfigure(errors="tallybox")


def _raise_on_refusal(adapters: Any) -> None:
    """Over plain HTTP, requests would hand the proxy's refusal to the code as if it were the server's answer."""
    original = adapters.HTTPAdapter.send

    def send(self: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        response = original(self, request, *args, **kwargs)
        if response.status_code == 403 and str(response.reason).startswith("Blocked host "):
            raise adapters.ProxyError(f"403 {response.reason}", request=request, response=response)
        return response

    adapters.HTTPAdapter.send = send


def _stop_duckdb_threads(duckdb: Any) -> None:
    """Before version 2, the import opens a connection with a thread for each core, and threads count as processes."""
    if duckdb.__version__.startswith(("0.", "1.")):
        duckdb.execute("SET threads = 1").fetchall()


def _shorten_warning_paths() -> None:
    original = warnings.formatwarning

    def formatwarning(
        message: Warning | str, category: type[Warning], filename: str, lineno: int, line: str | None = None
    ) -> str:
        if filename.startswith("<tallybox>"):  # A library blames its caller, as when a figure is captured.
            return paths.portable(f"{category.__name__}: {message}\n")
        return paths.portable(original(message, category, filename, lineno, line))

    warnings.formatwarning = formatwarning


def _shorten_traceback_paths(traceback: Any) -> None:
    original = traceback.StackSummary.format

    def format_stack(self: Any, *args: Any, **kwargs: Any) -> list[str]:
        return [paths.portable(entry) for entry in original(self, *args, **kwargs) if '"<tallybox>/' not in entry]

    traceback.StackSummary.format = format_stack


def _report_thread_failures(threading: Any) -> None:
    def excepthook(failure: Any) -> None:
        from ..diagnosis import tracebacks

        if failure.exc_type is not SystemExit:
            sys.stderr.write(f"Exception in a thread:\n{tracebacks.render(failure.exc_value)}")

    threading.excepthook = excepthook


def _always_fork(context: Any) -> None:
    # The other start methods import the main module again from its file, and the submitted code has none.
    if hasattr(os, "fork"):
        fork = context._concrete_contexts["fork"]
        context._concrete_contexts.update(spawn=fork, forkserver=fork)
        context._default_context._default_context = fork


def _resolve_localhost(socket: Any) -> None:
    try:
        is_listed = os.path.getsize("/etc/hosts") > 0
    except OSError:
        is_listed = False
    if not is_listed and not IS_WASI:
        from . import loopback

        loopback.resolve_localhost(socket)


def _show_images_as_figures(pillow: Any) -> None:
    def show(self: Any, title: str | None = None) -> None:
        outputs.of_running_job().gallery().show(self)

    pillow.Image.show = show
