"""These files run in the clients' own environments, against the service that test_clients.py starts."""

import os

import httpx
import pytest

URL, KEY = os.environ["TALLYBOX_URL"], os.environ["TALLYBOX_KEY"]
assert URL.startswith("http://127.0.0.1:"), "a client's default is a public host"
os.environ.update(E2B_API_URL=URL, E2B_SANDBOX_URL=URL, E2B_API_KEY="e2b_" + KEY.partition("_")[2])


@pytest.fixture(scope="session")
def url():
    return URL


@pytest.fixture(scope="session")
def key():
    return KEY


@pytest.fixture(scope="session")
def api():
    """Tallybox's own API."""
    with httpx.Client(base_url=URL, headers={"Authorization": f"Bearer {KEY}"}, timeout=120, trust_env=False) as client:
        yield client
