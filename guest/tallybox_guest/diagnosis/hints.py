"""Tells a model how to get past the failure that it just met.

A hint may name variables, columns, keys and files. It never holds a value from a row.
"""

from __future__ import annotations

import errno
import os
import re
import sys

from ..job import paths, source
from . import missing_rows, tracebacks
from .failing_statement import FailingStatement, listing, nearest

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from .failed_job import FailedJob

_USUAL_IMPORTS = {
    "pd": "import pandas as pd",
    "np": "import numpy as np",
    "plt": "import matplotlib.pyplot as plt",
    "sns": "import seaborn as sns",
    "sm": "import statsmodels.api as sm",
    "smf": "import statsmodels.formula.api as smf",
    "stats": "from scipy import stats",
    "Counter": "from collections import Counter",
    "defaultdict": "from collections import defaultdict",
    "Decimal": "from decimal import Decimal",
    "Path": "from pathlib import Path",
    "datetime": "from datetime import datetime",
    "date": "from datetime import date",
    "timedelta": "from datetime import timedelta",
    "tallybox": "import tallybox",
    "cite": "from tallybox import cite",
    "progress": "from tallybox import progress",
    "sql": "from tallybox import sql",
    "ToolError": "from tallybox import ToolError",
}
_JSON_WORDS = {"null": "None", "true": "True", "false": "False", "NaN": "float('nan')"}
_MAKE_A_FRAME = "`data` is a list of dicts, one per row, not a DataFrame. Make one: `df = pd.DataFrame(data)`."
_AS_TEXT = "Some values are text. Convert them first, with `float(x)` or `pd.to_numeric(column, errors='coerce')`."
# Each pattern is matched against "TypeName: message"; the first match wins.
_BY_MESSAGE = (
    (
        r"^CatalogException: .*extension",
        "That needs an extension of DuckDB, and a job cannot load any. Use a built-in function, or pandas.",
    ),
    (
        r"^(Binder|Parser|Catalog|Conversion)Exception",
        "The SQL is DuckDB's: put text in 'single' quotes and odd column names in \"double\" ones. "
        "`tallybox.sql('DESCRIBE data')` lists a table's columns and types.",
    ),
    (
        r"^TypeError: .*'decimal\.Decimal'|^TypeError: no numeric data to plot",
        "A column may hold exact Decimals, as SQL returns them, or text. Convert it with `.astype(float)` first.",
    ),
    (
        r"boolean value of NA is ambiguous|cannot convert NA to|float\(\) argument.*NAType",
        "A column of integers or booleans has missing values. Use `dropna()`, `pd.isna(x)` or `.astype(float)`.",
    ),
    (
        r"\.str accessor|'Timestamp' object (is not subscriptable|has no attribute '(split|startswith)')",
        "That column is not text: dates and numbers in `df` have their own types. Use `.dt`, or `.astype(str)`.",
    ),
    (r"^EOFError: EOF when reading", "Nobody can answer input(). Put the value in the code."),
    (
        r"^TypeError: (unsupported operand|.* not supported between|.* real number|.*convert type|bad operand)"
        r".*NoneType|^TypeError: float\(\) argument.*NoneType|^TypeError: unsupported format string.*NoneType",
        "A value is None, as empty cells are. Leave those out first (`if row[key] is not None`, or `dropna()`), and "
        "say how many you left out.",
    ),
    (r"'NoneType' object", "A value is None: an empty cell, or the result of a call that works in place."),
    (
        r"^TypeError: (unsupported operand|.* not supported between).*'str'|can only concatenate str"
        r"|[Cc]ould not convert (string|.* to numeric)|invalid literal for int|can't convert type 'str'"
        r"|can't multiply sequence|Unknown format code .* 'str'",
        _AS_TEXT,
    ),
    (
        r"agg function failed|does not support (operation|reduction)|Cannot perform reduction",
        "A column is not numeric. Select the numeric ones (`numeric_only=True`) or convert it with `pd.to_numeric`.",
    ),
    (
        r"\.dt accessor|Only valid with DatetimeIndex|'str' object has no attribute '(year|month|day|date|strftime)'",
        "Dates arrive as text. Convert them first, with `pd.to_datetime(column)` or `datetime.fromisoformat(text)`.",
    ),
    (
        r"time data .* (does not|doesn't) match format|Invalid isoformat",
        "Some dates have another format. Print a few, then fix the format or use `pd.to_datetime(c, format='mixed')`.",
    ),
    (
        r"offset-naive and offset-aware|tz-naive and tz-aware|Invalid comparison between dtype=datetime",
        "Give both sides the same type and time zone, for instance with `pd.to_datetime(value, utc=True)`.",
    ),
    (r"Invalid frequency", "pandas renamed some frequencies: use 'ME', 'QE', 'YE', 'h', 'min' and 's'."),
    (r"truth value of an? (Series|DataFrame|array)", "Combine conditions as `(a > 0) & (b > 0)`, or use `.any()`."),
    (r"'DataFrame' object has no attribute 'append'", "pandas removed DataFrame.append. Use `pd.concat([a, b])`."),
    (r"is not JSON serializable", "Assign the value to `result`, which encodes numpy, pandas and date values itself."),
    (r"contains? (NaN|inf)|infs or NaNs|non-finite", "Some values are missing or infinite. Drop or fill them first."),
    (
        r"^ZeroDivisionError|^StatisticsError|(arg is an|argument is) empty|of an empty sequence|zero-size array",
        "A count or a divisor is zero. Check whether a filter matched no rows, by printing the values it looks for.",
    ),
    (r"^UnicodeDecodeError", "The file is not UTF-8 text. Pass `encoding=` (cp1252, utf-16), or read it as bytes."),
    (r"^RecursionError", "The recursion has no end or goes too deep. Check its base case, or use a loop."),
    (r"running event loop|loop is already running", "With top-level await a loop is already running: just `await`."),
    (r"[Cc]an't (pickle|get) (local|<function <lambda)", "A process pool can only run functions defined at top level."),
    (
        r"^ImportError: cannot import name|unexpected keyword argument",
        "The name is misspelt, or not in the installed version. `help(function)` or `dir(module)` prints what is.",
    ),
    (
        r"^ValueError: cannot cite",
        "Cite only rows of `data` or `results`, or their own `rid` values. From `df` or SQL, cite whole rows as they "
        "were selected (`df[condition]`, `SELECT * ... WHERE`), before converting them or resetting the index. Or keep "
        "each row's position from the start: `df = pd.DataFrame(data); df['at'] = df.index`, then "
        "`cite([data[at] for at in chosen['at']])`.",
    ),
    (rf"\[Errno {errno.EMFILE}\]", "Too many files are open. Close each one, with a `with` block."),
)


def for_syntax_error(error: SyntaxError, lines: list[str], *, is_notebook: bool) -> str:
    line = lines[error.lineno - 1].strip() if error.lineno and error.lineno <= len(lines) else ""
    if any("\\" in text or "&" in text for text in lines):
        from . import escapes

        if hint := escapes.syntax_hint(error, lines):
            return hint
    if re.match(r"[!%]?\s*(pip3?|conda) install\b", line):
        return "A job cannot install packages. Remove this line and use those that are installed."
    if line.startswith(("!", "%")):
        what = "This is plain Python, not IPython" if is_notebook else "This is a script, not a notebook"
        return f"{what}: `!` and `%` lines do not work. Use Python instead, or remove the line."
    if line.startswith(">>>"):
        return "Remove the `>>>` prompts and send only the code."
    if line.startswith("```"):
        return "Send the code without Markdown fences."
    if "'return' outside function" in error.msg:
        return "The code is a script, not a function body. Assign the answer to `result`."
    if re.match(r"library\(\w+\)|[\w.]+ <- |(?i:select)\s.+\s(?i:from)\s", line):
        return "Only Python runs here. Rewrite the code in Python."
    if "invalid character" in error.msg or "non-printable" in error.msg:
        return "Replace the typographic character with plain ASCII, such as a straight quote, a hyphen or a space."
    if "f-string" in error.msg:
        version = ".".join(map(str, sys.version_info[:2]))
        return (
            f"This is Python {version}. Compute the value before the f-string, or use other quotes inside its braces."
        )
    if isinstance(error, IndentationError):
        return "None of the code ran. Indent each block by four spaces, with no tabs, and send it all again."
    return "None of the code ran. Fix this line, or an unclosed bracket or quote before it, and send it all again."


def for_return_var(name: str, job: FailedJob) -> str:
    names = _variables(job)
    return f"{nearest(name, names)}Assign it at top level. The code defined: {listing(names)}."


def for_function_name(name: str, job: FailedJob) -> str:
    names = [name for name, value in job.namespace.items() if getattr(value, "__globals__", None) is job.namespace]
    return f"{nearest(name, names)}The functions that are defined: {listing(names)}."


def for_exception(error: BaseException, job: FailedJob) -> str:
    error = next(iter(tracebacks.members(error)), error)
    text = f"{type(error).__name__}: {tracebacks.message(error)}"
    if "&" in (line := _failing_line(error, job)):
        from . import escapes

        if hint := escapes.failure_hint(error, text, line):
            return hint
    statement = FailingStatement(error, job)
    try:
        hint = _misused_rows(text, statement) or statement.wrong_name(text) or _undefined(error, job, statement)
    except Exception:  # Looking at the job's objects can run its code; the failure itself must still be reported.
        hint = None
    hint = hint or next((advice for pattern, advice in _BY_MESSAGE if re.search(pattern, text)), None)
    return hint or _misspelt_attribute(error) or _how_to_go_on(job)


def _how_to_go_on(job: FailedJob) -> str:
    if job.inputs.is_notebook:
        return "Fix the line shown and go on from there: what the lines before it did to variables and files is kept."
    return "Fix the line shown and send the whole code again: no state is kept."


def _misused_rows(text: str, statement: FailingStatement) -> str | None:
    if re.search(r"'list' object has no attribute|list indices must be", text):
        if statement.involves(statement.job.inputs.results):
            return "`results` is a list with one dict per query; the first one's rows are `results[0]['data']`."
        if statement.job.inputs.has_data and statement.involves(statement.job.inputs.data):
            return f"{_MAKE_A_FRAME} Columns: {listing(statement.data_columns())}."
    if re.search(r"the JSON object must be str.* not list|Invalid file path or buffer object type.*list", text):
        return f"The rows are already parsed. {_MAKE_A_FRAME}"
    if (
        re.search(r"string indices must be|All arrays must be of the same length", text)
        and "data.json" in statement.job.text
    ):
        return "data.json holds an object; the rows are under its key 'data'. They are also in the variable `data`."
    return None


def _undefined(error: BaseException, job: FailedJob, statement: FailingStatement) -> str | None:
    name = missing_rows.undefined_name(error)
    if name is None:
        return None
    if hint := missing_rows.hint_for_name(name, job):
        return hint
    if name in ("data", "df") and not job.inputs.has_data:
        hint = f"`{name}` is not defined because this request has no rows. Run a query first."
        return f"{hint} {_files(job)}" if job.inputs.staged else hint
    if name in _JSON_WORDS:
        return f"In Python, write {_JSON_WORDS[name]} for {name}."
    if name in statement.data_columns():
        return f"{name!r} is a column, not a variable. Write `row[{name!r}]` or `df[{name!r}]`."
    declared = job.inputs.tool_parts.get("tools.json")
    if isinstance(declared, bytes) and f'{{"name":"{name}",'.encode() in declared:
        return f"That is a tool: `import tallybox`, then `tallybox.tools.call({name!r}, x=1)` with its arguments."
    if name in _USUAL_IMPORTS or name in sys.stdlib_module_names:
        return f"Add `{_USUAL_IMPORTS.get(name, f'import {name}')}`: nothing is imported for you."
    kept = "No earlier call left that variable." if job.inputs.is_notebook else "Nothing is kept from earlier runs."
    if name == "rows" and job.inputs.has_data:
        return f"{kept} {_MAKE_A_FRAME}"
    names = _variables(job)
    close = nearest(name, [*names, *statement.local_names(), *dir(sys.modules["builtins"])])
    return f"{close}{kept} Defined so far: {listing(names)}."


def _misspelt_attribute(error: BaseException) -> str | None:
    if not isinstance(error, AttributeError) or not error.name:
        return None
    owner = error.obj if isinstance(error.obj, (type, type(sys))) else type(error.obj)
    return nearest(error.name, [name for name in dir(owner) if name[0] != "_" and name != error.name]).strip() or None


def _variables(job: FailedJob) -> list[str]:
    return [
        name
        for name, value in job.namespace.items()
        if not str(name).startswith("__") and name != "display" and not isinstance(value, type(sys))
    ]


def for_missing_file(error: OSError, job: FailedJob) -> str:
    if was_starting_a_process(error):
        return f"The program {error.filename!r} is not installed in the sandbox. Use a Python library instead."
    wanted = os.fsdecode(error.filename) if isinstance(error.filename, (str, bytes, os.PathLike)) else ""
    # pandas and numpy name the path only in their message.
    if not wanted and (named := re.search(r"non-existent directory: '(.+)'$|^(.+) not found\.$", str(error))):
        wanted = f"{named[1]}/" if named[1] else named[2]
    names = list(_workspace_files(job))
    parts = [nearest(re.split(r"[/\\]", wanted)[-1], names) + _files(job)]
    folder = os.path.dirname(paths.virtual(wanted))
    if re.match(r"~|[A-Za-z]:[/\\]|/(?!(workspace|tmp|mnt/data)(/|$))", folder or wanted):
        parts.append(f"The sandbox cannot see anyone's own computer; read and write files in {paths.WORKSPACE}.")
    elif folder and not os.path.isdir(os.path.dirname(wanted)):
        parts.append(f"To write into a new folder below {paths.WORKSPACE}, create it first with os.makedirs.")
    if job.inputs.is_notebook:
        parts.append(f"Files that earlier calls saved in {paths.WORKSPACE} are kept: `os.listdir()` names them.")
    else:
        parts.append("No file is kept from earlier runs: make it again in this code if you need it.")
    if job.inputs.has_data:
        parts.append("The query's rows are already in `data`.")
    if wanted.endswith("data.json"):
        parts.append("Large rows are written to that file only for code that spells out its name.")
    return " ".join(parts)


def _files(job: FailedJob) -> str:
    whom = "this notebook" if job.inputs.is_notebook else "this job"
    if not job.inputs.staged:
        return f"{whom.capitalize()} was given no files."
    return f"The files given to {whom}, in {paths.WORKSPACE}: {listing(job.inputs.staged)}."


def _workspace_files(job: FailedJob) -> Iterator[str]:
    yield from job.inputs.staged
    # Names that the code made from row values, such as one file per patient, stay out.
    code = job.inputs.earlier_code + job.text
    yield from (name for name in sorted(os.listdir(job.inputs.workspace)) if name in code)


def was_starting_a_process(error: BaseException) -> bool:
    passed = tracebacks.steps(error)
    if not passed:
        return False
    names = passed[-1][0].f_code.co_names
    return any(name.startswith(("fork", "_fork", "posix_spawn")) for name in names)


def _failing_line(error: BaseException, job: FailedJob) -> str:
    line = tracebacks.deepest_line(error)
    return "".join(source.split_lines(job.text)[line - 1 : line]) if line else ""


def host_on_failing_line(error: BaseException, job: FailedJob) -> str | None:
    match = re.search(r"""['"](?:\w+://)?([\w-]+(?:\.[\w-]+)+)""", _failing_line(error, job))
    return match[1] if match else None
