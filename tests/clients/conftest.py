"""Clients for the real service. A test that takes `connect`, `client` or `chat` runs once blocking and once async."""

import asyncio
import functools
import importlib.util
import inspect
import os
import subprocess
import sys
import uuid
from contextlib import ExitStack
from pathlib import Path

import fault_proxy
import pytest
from harness import prerequisites
from harness.service import BINARY, Service

ROOT = Path(__file__).parents[2]
SOURCE = ROOT / "clients/python/src"
sys.path.insert(0, str(SOURCE))

from tallybox_client import AsyncClient, AsyncConversation, AsyncNotebook, Client, Retry  # noqa: E402

QUICK = Retry(attempts=3, backoff=0.001)


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    """Nothing here depends on what confines a job, and a process starts much sooner than a container."""
    prerequisites.require(BINARY.exists(), "the binary (cargo build)")
    limits = dict.fromkeys(("TALLYBOX_STANDARD_LIMITS", "TALLYBOX_HEAVY_LIMITS"), "rows_bytes=1MiB")
    with Service(tmp_path_factory.mktemp("clients"), TALLYBOX_BACKEND="process", **limits) as running:
        yield running


class Awaited:
    """An async client, conversation or notebook behind the blocking one's interface."""

    def __init__(self, target, loop):
        self.target = target
        self.loop = loop

    def __getattr__(self, name):
        member = getattr(self.target, name)
        return (lambda *args, **kwargs: self.wait_for(member(*args, **kwargs))) if callable(member) else member

    def wait_for(self, value):
        if inspect.isasyncgen(value):
            return self.drain(value)
        if isinstance(value, AsyncConversation):
            return Awaited(value, self.loop)
        value = self.loop.run_until_complete(value)
        return Awaited(value, self.loop) if isinstance(value, AsyncNotebook) else value

    def __enter__(self):
        self.wait_for(self.target.__aenter__())
        return self

    def __exit__(self, *failure):
        return self.wait_for(self.target.__aexit__(*failure))

    def drain(self, events):
        try:
            while event := self.loop.run_until_complete(anext(events, None)):
                yield event
        finally:
            self.loop.run_until_complete(events.aclose())

    def query(self, function=None, **options):
        if function is None:
            return functools.partial(self.query, **options)

        @self.target.query(**options)
        @functools.wraps(function)
        async def recorded(*args, **kwargs):
            return function(*args, **kwargs)

        return lambda *args, **kwargs: self.wait_for(recorded(*args, **kwargs))


@pytest.fixture(params=["blocking", "async"])
def connect(request, service):
    with ExitStack() as cleanup:

        def connect(url=service.url, key=service.key, retry=QUICK, **options):
            if request.param == "blocking":
                return cleanup.enter_context(Client(url, key, retry=retry, **options))
            loop = asyncio.new_event_loop()
            cleanup.callback(loop.close)
            cleanup.callback(lambda: loop.run_until_complete(loop.shutdown_asyncgens()))
            client = Awaited(AsyncClient(url, key, retry=retry, **options), loop)
            cleanup.callback(client.aclose)
            return client

        yield connect


@pytest.fixture
def proxy(service):
    with fault_proxy.running(service.url) as proxy:
        yield proxy


@pytest.fixture
def client(connect, proxy):
    return connect(proxy.url)


@pytest.fixture
def conversation_id():
    return f"test-{uuid.uuid4().hex}"


@pytest.fixture
def chat(client, conversation_id):
    chat = client.conversation(conversation_id)
    chat.start_turn("a question")
    return chat


@pytest.fixture
def direct(service):
    """Another process's view of the service, past the proxy."""
    with Client(service.url, service.key) as client:
        yield client


@pytest.fixture
def observer(direct, conversation_id):
    return direct.conversation(conversation_id)


@pytest.fixture
def require():
    def require(module):
        prerequisites.require(importlib.util.find_spec(module), f"the package {module}")
        return importlib.import_module(module)

    return require


@pytest.fixture
def web_proxy(monkeypatch):
    """Names a proxy in the environment, and lists the URLs that it is asked for. It forwards nothing."""
    asked = []

    class Handler(fault_proxy.QuietHandler):
        def do_GET(self):
            self.read_body()
            asked.append(self.path)
            self.reply(418, b"", {})

        do_POST = do_GET

    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with fault_proxy.serving(Handler) as url:
        monkeypatch.setenv("HTTP_PROXY", url)
        monkeypatch.setenv("ALL_PROXY", url)
        yield asked


@pytest.fixture
def run_example(service):
    def run(script, *arguments):
        settings = {"TALLYBOX_URL": service.url, "TALLYBOX_API_KEY": service.key or "", "PYTHONPATH": str(SOURCE)}
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("OPENAI_")}
        command = [sys.executable, ROOT / "examples" / script, *arguments]
        return subprocess.run(command, env=inherited | settings, capture_output=True, text=True, timeout=180)

    return run
