"""A real cluster for each file of these tests. One is ready in seconds, and takes CPU for as long as it runs."""

import contextlib
import itertools

import pytest
from harness.cluster import Cluster, missing, tag_of
from harness.prerequisites import has_docker, require
from harness.service import checked_service
from harness.waiting import until


@pytest.fixture(scope="module")
def cluster():
    require(has_docker() and not missing(), f"a Docker engine, and to start a cluster {', '.join(missing())}")
    with Cluster() as running:
        yield running


@pytest.fixture(scope="module")
def base_image(cluster, service):
    """The image that `service` runs its jobs in on Docker, now on the node too."""
    cluster.load(tag := tag_of(service.exec("pass")))
    return tag


@pytest.fixture
def namespace(cluster):
    return cluster.new_namespace()


@contextlib.contextmanager
def serving_on(cluster, folder, namespace, image, **settings):
    """A service on this machine. Leaving the block fails if its pods stay."""
    with checked_service(folder, **cluster.settings(namespace, image) | settings) as service:
        own = f"tallybox.instance={service.instance}"
        service.namespace, service.pods = namespace, lambda: cluster.pods(namespace, own)
        yield service
    if service.process.returncode == 0:
        until(lambda: all("deletionTimestamp" in pod["metadata"] for pod in service.pods()), "its pods to be deleted")


@pytest.fixture(scope="module")
def serve_on_cluster(cluster, base_image, tmp_path_factory):
    def serve(**settings):
        return serving_on(cluster, tmp_path_factory.mktemp("service"), cluster.new_namespace(), base_image, **settings)

    return serve


@pytest.fixture
def start_on_cluster(cluster, base_image, namespace, tmp_path):
    numbers = itertools.count()
    with contextlib.ExitStack() as running:
        yield lambda **settings: running.enter_context(
            serving_on(cluster, tmp_path / str(next(numbers)), namespace, base_image, **settings)
        )
