"""Every test is cut off from the developer's clusters, and can have a real one of its own."""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest

from addonmgr.sandbox.plane import DEFAULT_VERSION
from addonmgr.sandbox.programs import cache_home, fetch_renderers
from tests.support import forks
from tests.support.cluster import Cluster, eventually, new_cluster

_SETTINGS = re.compile(r"KUBECONFIG$|SOPS_|KUBERNETES_SERVICE_|ADDONMGR_(?!TEST_)|ADDON_|KUBECTL_|TEST_")


def pytest_configure(config: pytest.Config) -> None:
    """Before collection, as the kubernetes client reads KUBECONFIG when it is imported."""
    environment = pytest.MonkeyPatch()
    config.add_cleanup(environment.undo)
    environment.setenv("XDG_CACHE_HOME", str(cache_home()))
    for name in list(filter(_SETTINGS.match, os.environ)):
        environment.delenv(name)
    environment.setenv("ADDONMGR_SETTINGS_FILE", "")
    # Containers often set this. Each start of the command would then compile the package anew.
    environment.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    environment.setattr(sys, "dont_write_bytecode", False)
    forks.prepare()
    config.add_cleanup(forks.close)


def pytest_itemcollected(item: pytest.Function) -> None:
    if {"kubernetes_version", "programs"} & set(item.fixturenames):
        item.add_marker("slow")


@pytest.fixture(scope="session", autouse=True)
def _home_of_wider_fixtures(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    with pytest.MonkeyPatch.context() as environment:
        environment.setenv("HOME", str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture(autouse=True)
def _empty_home(tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("home")))


@pytest.fixture(scope="session")
def kubernetes_version() -> str:
    return os.environ.get("ADDONMGR_TEST_K8S") or DEFAULT_VERSION


@pytest.fixture(scope="session")
def cluster(kubernetes_version: str) -> Iterator[Cluster]:
    """Shared by a worker's tests, which keep to their own namespaces and names."""
    with new_cluster(kubernetes_version) as made:
        yield made


@pytest.fixture
def fresh_cluster(kubernetes_version: str) -> Iterator[Cluster]:
    """For a test that breaks the cluster, or needs it empty."""
    with new_cluster(kubernetes_version) as made:
        yield made


@pytest.fixture
def namespace(cluster: Cluster) -> str:
    made = cluster.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"generateName": "test-"}})
    name = made["metadata"]["name"]
    # Controllers add these, and a command can be quicker than they are.
    eventually(lambda: cluster.get("ServiceAccount", "default", name))
    eventually(lambda: cluster.get("ConfigMap", "kube-root-ca.crt", name))
    return name


@pytest.fixture
def programs(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> Path:
    """Puts helm, kustomize, sops and age first on PATH. An indirect parameter picks Helm's major version."""
    folder = fetch_renderers(getattr(request, "param", "4"))
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    return folder


@pytest.fixture(scope="session")
def corpus() -> Path:
    if not (path := os.environ.get("ADDONMGR_TEST_CORPUS")):
        pytest.skip("set ADDONMGR_TEST_CORPUS to a folder of vendors' manifests")
    return Path(path)
