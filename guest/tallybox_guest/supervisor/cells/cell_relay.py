"""The relay for one request of a notebook.

Code of earlier cells can write to the pipe at any time, so here even the message that precedes the code is checked.
"""

from __future__ import annotations

import json

from ...shared import frames
from ..relay import Relay, checked_report, checked_usage

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ...shared.messages import Lineage, Started
    from ..host import Outlet

# The rest of `Exit` must fit in the frame too.
_REPORT_BYTES = frames.LINEAGE_BYTES + (1 << 20)


class CellRelay(Relay):
    def __init__(self, fd: int, host: Outlet) -> None:
        super().__init__(fd, host)
        self.lineage: Lineage | None = None
        self.has_threads = False
        self.may_map_files = False

    def _accept(self, kind: int, payload: bytearray) -> None:
        if kind == frames.STARTED and not self.started:
            self.started = _checked_start(json.loads(payload.decode()))
        elif kind == frames.REPORT and len(payload) <= _REPORT_BYTES:
            sent = json.loads(payload.decode())
            if "cell" in sent:
                self.lineage = _checked_lineage(sent["cell"]["lineage"])
                self.has_threads = bool(sent["cell"]["has_threads"])
                self.may_map_files = bool(sent["cell"]["may_map_files"])
            self.report = checked_report(sent)
        elif kind == frames.REPORT:
            raise frames.ProtocolError
        elif kind != frames.READY:  # A command's worker sends this, and the host has had it from the interpreter.
            super()._accept(kind, payload)


def _checked_start(sent: Any) -> Started:
    return {
        "usage": checked_usage(sent["usage"]),
        "clock_ns": int(sent["clock_ns"]),
        "fingerprints": {
            name: (int(size), int(staged_ns), int(changed_ns), int(checksum))
            for name, (size, staged_ns, changed_ns, checksum) in dict(sent["fingerprints"]).items()
        },
        "is_command": bool(sent["is_command"]),
    }


def _checked_lineage(sent: Any) -> Lineage:
    return {
        "read": list(map(str, sent["read"])),
        "changed": {
            name: {
                "from": list(map(str, change["from"])),
                "digest": None if change["digest"] is None else str(change["digest"]),
            }
            for name, change in dict(sent["changed"]).items()
        },
        "deleted": list(map(str, sent["deleted"])),
    }
