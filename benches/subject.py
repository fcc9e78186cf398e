"""The service under measurement, and a client lean enough to add little to its figures."""

import functools
import http.client
import json
import os
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from harness.postgres import Postgres  # type: ignore[import-not-found, unused-ignore]
from harness.service import Service  # type: ignore[import-not-found, unused-ignore]
from harness.waiting import until  # type: ignore[import-not-found, unused-ignore]

from .machine import QUIET
from .works import SECOND_ENVIRONMENT, Answer, Work, encoded_rows, expect

# Not the system's temporary folder, which may be in memory and would make commits look free.
SCRATCH = Path(__file__).resolve().parents[1] / "target"


class Client:
    """One keep-alive connection, for one thread."""

    def __init__(self, url: str, key: str | None) -> None:
        self.connection = http.client.HTTPConnection(url.removeprefix("http://"), timeout=900, blocksize=1 << 18)
        self.headers = {"Authorization": f"Bearer {key}"} if key else {}

    def send(
        self, method: str, path: str, body: bytes | BinaryIO | None = None, **headers: str
    ) -> http.client.HTTPResponse:
        self.connection.request(method, path, body, self.headers | headers)
        reply = self.connection.getresponse()
        if reply.status >= 300:
            raise RuntimeError(f"{method} {path}: {reply.status} {reply.read().decode()}")
        return reply

    def call(self, method: str, path: str, body: bytes | BinaryIO | None = None) -> Any:
        return json.loads(self.send(method, path, body).read())

    def exec(self, code: str, **fields: object) -> Any:
        return self.call("POST", "/v1/exec", json.dumps({"code": code, **fields}).encode())

    def reconnect(self) -> None:
        """The service closes a connection that has been idle for long."""
        self.connection.close()
        self.send("GET", "/healthz").read()


@functools.cache
def _query_result(count: int) -> bytes:
    return b'{"tool_call_id":"query","data":' + encoded_rows(count) + b"}"


class Turn:
    """A new conversation, for one workload."""

    def __init__(self, client: Client, work: Work) -> None:
        self.client, self.work, self.id = client, work, uuid.uuid4().hex
        self.rows = _query_result(work.count)
        self.request = json.dumps({"code": work.code, "conversation_id": self.id, **work.fields}).encode()
        self.record: Any = None

    def post_rows(self) -> None:
        self.client.call("POST", f"/v1/conversations/{self.id}/results", self.rows)

    def run(self) -> Answer:
        record = self.record = self.client.call("POST", "/v1/exec", self.request)
        expect(record["status"] == "succeeded", record["text"])
        if not self.work.draws:
            return Answer(record["result"])
        picture = (record["figures"] + record["files"])[0]
        return Answer(record["result"], self.client.send("GET", f"/v1/files/{picture['id']}").read())

    def run_anew(self) -> Answer:
        """Runs the job in another new conversation, after posting its rows."""
        turn = Turn(self.client, self.work)
        turn.post_rows()
        answer = turn.run()
        self.record = turn.record
        return answer

    @property
    def start(self) -> str:
        """Where the last job's sandbox came from."""
        return str(self.record["metrics"]["start"])


class Subject:
    def __init__(self, service: Any) -> None:
        self.service = service
        ready = service.call("GET", "/readyz")
        has_stack = ready["environment"] == "science" or ready["backend"] == "wasm"
        expect(has_stack, f"the science environment is missing: {ready['note']}")
        self.pool_size = 0 if service.env.get("TALLYBOX_POOL_SIZE") == "0" else self._learn_pool_size()

    def client(self) -> Client:
        return Client(self.service.url, self.service.key)

    def pooled(self, *states: str) -> int:
        return sum(int(self.service.metric(f'tallybox_pool_sandboxes{{state="{state}"}}')) for state in states)

    def _is_full(self) -> bool:
        """Loaded sandboxes count too, since each one occupies a preload slot."""
        return self.pooled("waiting", "loaded") >= self.pool_size and not self._is_starting()

    def _is_starting(self) -> bool:
        return bool(self.service.metric("tallybox_pool_starting_sandboxes"))

    def _learn_pool_size(self) -> int:
        """The pool counts as full once its size has not changed for a second and no sandbox is still starting."""
        last, deadline = 0, time.monotonic() + 300
        while (size := self.pooled("waiting")) == 0 or size != last or self._is_starting():
            expect(time.monotonic() < deadline, "the pool did not fill")
            last = size
            time.sleep(1)
        return size

    def settle(self) -> None:
        """Waits for a full pool on a quiet machine."""
        deadline = time.monotonic() + 300
        while True:
            while not self._is_full():
                expect(time.monotonic() < deadline, "the pool did not fill")
                time.sleep(0.05)
            QUIET.wait()
            # Loading rows ahead may have taken a sandbox meanwhile.
            if self._is_full():
                return

    def add_second_environment(self) -> None:
        path = f"/v1/environments/{SECOND_ENVIRONMENT}"
        wanted = {"name": SECOND_ENVIRONMENT, "extends": "science", "packages": ["iniconfig"]}
        self.service.call("POST", "/v1/environments", json=wanted)
        until(lambda: self.service.call("GET", path)["status"] != "building", "the second environment", 900)
        expect((built := self.service.call("GET", path))["status"] == "ready", built)

    def mebibytes(self, peak: bool = False) -> float:
        return float(self.service.memory("VmHWM" if peak else "VmRSS")) / 2**20

    def descriptors(self) -> int:
        return len(os.listdir(f"/proc/{self.service.process.pid}/fd"))


def once_calm(count: Callable[[], int], allowed: int = 0) -> int:
    """Returns `count()` once it has fallen to `allowed`, or after a minute, since clean-up follows the last reply."""
    deadline = time.monotonic() + 60
    while (now := count()) > allowed and time.monotonic() < deadline:
        time.sleep(0.5)
    return now


@contextmanager
def new_database(kind: str) -> Iterator[str | None]:
    """The `DATABASE_URL` of an empty database. SQLite needs none."""
    if kind == "sqlite":
        yield None
    else:
        with Postgres(is_durable=True) as server:
            yield server.url


@contextmanager
def serving(**settings: object) -> Iterator[Subject]:
    """Starts the binary on a new SQLite file, with its default settings apart from `settings`."""
    SCRATCH.mkdir(exist_ok=True)
    defaults = {"TALLYBOX_POOL_SIZE": None, "TALLYBOX_DEFAULT_ENVIRONMENT": None}
    with (
        tempfile.TemporaryDirectory(prefix="bench-", dir=SCRATCH) as folder,
        Service(folder, **defaults | settings) as service,
    ):
        yield Subject(service)
