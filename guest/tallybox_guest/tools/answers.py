"""Where a job's calls get their answers: from the application, or from the record of an earlier run.

Either way an answer is the parts in one folder `tools/N`, so the code cannot tell which it was.
"""

from __future__ import annotations

import _thread
import sys
import time

from ..sources.catalog import COLUMNAR_FILES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..job.channel import Channel
    from ..sources.content import Content

    # By the names that they have within their folder.
    Parts = dict[str, bytes | Content]

ERROR = "error.txt"
_CALL = "call.json"
_BATCH_BYTES = 2 << 20
# A thread's call waits until no other has come for this long.
_LINGER_SECONDS = 0.005


class Call:
    """`text` is its part `call.json`. It has been answered once it has `parts`."""

    def __init__(self, name: str, text: bytes) -> None:
        self.name = name
        self.text = text
        self.folder = ""
        self.parts: Parts = {}


class Answers:
    """Gathers calls until one of them is needed, and then has them all answered."""

    def __init__(self) -> None:
        self._unsent: list[Call] = []
        self._asking = _thread.RLock()

    def _ask(self, batch: list[Call]) -> None:
        raise NotImplementedError

    def add(self, call: Call) -> None:
        self._unsent.append(call)

    def withdraw(self, call: Call) -> None:
        with self._asking:
            if call in self._unsent:
                self._unsent.remove(call)

    def settle(self, call: Call) -> None:
        with self._asking:
            if call in self._unsent:
                self._linger()
            while call in self._unsent:
                self._ask(self._next_batch())
        call.parts = call.parts or {ERROR: b"the job is ending"}

    def _linger(self) -> None:
        threading, count = sys.modules.get("threading"), 0
        if threading and threading.current_thread() is not threading.main_thread():
            while count != (count := len(self._unsent)):
                time.sleep(_LINGER_SECONDS)

    def _next_batch(self) -> list[Call]:
        batch, size = [], 0
        while self._unsent and size < _BATCH_BYTES:
            batch.append(self._unsent.pop(0))
            size += len(batch[-1].text)
        return batch


class Recorded(Answers):
    """Goes by a call's name and arguments, since threads make their calls in no fixed order."""

    def __init__(self, parts: Parts) -> None:
        super().__init__()
        folders: dict[int, Parts] = {}
        for name, content in parts.items():
            if name.startswith("tools/"):
                _, number, file_name = name.split("/")
                folders.setdefault(int(number), {})[file_name] = content
        # The answers to equal calls, the first one last.
        self._unused: dict[object, list[tuple[str, Parts]]] = {}
        for at in sorted(folders, reverse=True):
            self._unused.setdefault(folders[at].pop(_CALL), []).append((f"tools/{at}", folders[at]))

    def _ask(self, batch: list[Call]) -> None:
        for call in batch:
            if unused := self._unused.get(call.text):
                call.folder, call.parts = unused.pop()
            call.parts = call.parts or {
                ERROR: b"this run is answered from the record of another, which lacks this call"
            }


class Application(Answers):
    def __init__(self, channel: Channel, tmp: str) -> None:
        super().__init__()
        self._channel = channel
        self._tmp = tmp
        self._sent = 0

    def _ask(self, batch: list[Call]) -> None:
        for call in batch:
            self._sent += 1
            call.folder = f"tools/{self._sent}"
        pieces: dict[str, list[bytes]] = {}
        files: dict[str, Content] = {}

        def take(name: str, piece: bytes) -> None:
            if name.rpartition("/")[2] not in COLUMNAR_FILES:
                pieces.setdefault(name, []).append(piece)
                return
            if name not in files:
                from ..sources.content import Content

                files[name] = Content(self._tmp)
            files[name].write(piece)

        if not self._channel.ask(b"[%b]" % b",".join(call.text for call in batch), take):
            return
        by_folder = {call.folder: call for call in batch}
        for name in [*pieces, *files]:
            folder, _, file_name = name.rpartition("/")
            if name in files:
                files[name].finish()
            by_folder[folder].parts[file_name] = files.get(name) or b"".join(pieces.pop(name))
