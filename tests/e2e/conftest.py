import socket

import pytest

from tests.support.objects import namespace_object
from tests.support.proxy import Proxy
from tests.support.site import Site


@pytest.fixture
def site(cluster, namespace, tmp_path):
    made = Site(cluster, tmp_path / "addons", namespace)
    yield made
    made.close()


@pytest.fixture
def lone_site(fresh_cluster, tmp_path):
    """On a cluster that no other test shares."""
    fresh_cluster.create(namespace_object("lone"))
    made = Site(fresh_cluster, tmp_path / "addons", "lone")
    yield made
    made.close()


@pytest.fixture
def proxy(site, tmp_path):
    """The site's commands go through it."""
    made = Proxy(site.cluster)
    site.kubeconfig = site.cluster.kubeconfig_for(tmp_path / "through-proxy", server=made.url)
    yield made
    made.close()


@pytest.fixture
def group(namespace):
    """An API group that no other test has."""
    return f"{namespace}.example.com"


@pytest.fixture
def dead_url():
    """On a loopback port that is ours, and on which nothing listens."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"https://127.0.0.1:{holder.getsockname()[1]}"
