"""The lower bound on a job's time: the code alone, on rows that are already parsed.

It runs inside a container. Each line of its standard input is one job, and it prints a line with the time and answer.
"""

import base64
import functools
import json
import os
import shutil
import sys
import time
from pathlib import Path
from typing import Any


@functools.cache
def rows(count: int) -> Any:
    return json.loads(Path(f"/rows/{count}.json").read_bytes())


shutil.copytree(os.environ["TALLYBOX_FONT_CACHE"], os.environ["MPLCONFIGDIR"])
for line in sys.stdin:
    code, count, draws = json.loads(line)
    names = {"data": rows(count)} if count else {}
    started = time.perf_counter()
    exec(code, names)
    png = Path("plot.png").read_bytes() if draws else b""
    took = (time.perf_counter() - started) * 1000
    print(json.dumps([took, names["result"], base64.b64encode(png).decode()]), flush=True)
