"""Returns an environment's plotly.js as a file, fit to stand inside a script element. It runs as a job's code."""

import importlib.util
import re
from pathlib import Path

package = importlib.util.find_spec("plotly")
if package is None or package.origin is None:
    raise LookupError("plotly is not installed")
script = (Path(package.origin).parent / "package_data/plotly.min.js").read_bytes()
# These can only be in strings, patterns and comments, where the escape means the same.
Path("plotly.js").write_bytes(re.sub(rb"(?i)<(?=/?script|!--)", rb"\\x3C", script))
