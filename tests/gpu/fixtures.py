"""Nodes are cluster-wide, so these tests share a control plane only with each other."""

import pytest

from addonmgr.sandbox.plane import Sandbox
from tests.gpu.fleet import Fleet
from tests.support.cluster import Cluster


@pytest.fixture(scope="module")
def own_cluster(kubernetes_version):
    with Sandbox(kubernetes_version, audit=True) as sandbox:
        yield Cluster(sandbox)


@pytest.fixture
def fleet(own_cluster):
    fleet = Fleet(own_cluster)
    fleet.clear()
    return fleet
