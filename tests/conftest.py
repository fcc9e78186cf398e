"""Fixtures for the tests that talk to a real service."""

import contextlib
import itertools

import pytest
from harness.engine_proxy import EngineProxy
from harness.postgres import Postgres, find_binaries
from harness.prerequisites import has_docker, require
from harness.service import checked_service


@pytest.fixture
def new_engine():
    """Makes a proxy in front of the engine, which can fake its faults."""
    with contextlib.ExitStack() as running:

        def make(**options):
            require(has_docker(), "a Docker engine")
            return running.enter_context(EngineProxy(**options))

        yield make


@pytest.fixture
def engine(new_engine):
    return new_engine()


# It asks for `new_engine` so that services stop before the proxies that they use.
@pytest.fixture
def start_service(tmp_path, new_engine):
    """Starts a service with these settings, in `base` and with no pool unless they say otherwise."""
    numbers = itertools.count()
    with contextlib.ExitStack() as running:
        yield lambda **settings: running.enter_context(checked_service(tmp_path / str(next(numbers)), **settings))


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    """One service in `base`, for tests that need no settings of their own."""
    with checked_service(tmp_path_factory.mktemp("service")) as running:
        yield running


@pytest.fixture(scope="session")
def science(tmp_path_factory):
    """One service whose default environment is `science`. Its image is built once for each engine."""
    with checked_service(tmp_path_factory.mktemp("science"), TALLYBOX_DEFAULT_ENVIRONMENT=None) as running:
        ready = running.call("GET", "/readyz")
        require(ready["environment"] == "science", f"the science environment ({ready['note']})")
        yield running


@pytest.fixture(scope="session")
def postgres():
    require(find_binaries(), "PostgreSQL's server binaries")
    with Postgres() as server:
        yield server
