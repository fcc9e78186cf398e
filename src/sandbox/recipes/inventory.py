"""Lists what an environment holds. It runs as an ordinary job's code, so it sees exactly what jobs see."""

import platform
import re
from importlib import metadata

packages: dict[str, str] = {}
for distribution in metadata.distributions():
    fields = distribution.metadata
    if fields and "Name" in fields and "Version" in fields:
        # Of two copies, the first on `sys.path` is the one that an import finds.
        packages.setdefault(re.sub(r"[-_.]+", "-", fields["Name"]).lower(), fields["Version"])

result = {"python": platform.python_version(), "arch": platform.machine(), "packages": dict(sorted(packages.items()))}
