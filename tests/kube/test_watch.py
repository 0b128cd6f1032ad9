import threading
import time

import pytest

from addonmgr.kube import watch as watching
from addonmgr.kube.client import Client
from addonmgr.kube.errors import Unreachable, Unwatchable
from addonmgr.kube.kubeconfig import Kubeconfig
from addonmgr.kube.watch import Sentinel, Watch
from tests.support.cluster import eventually, never
from tests.support.objects import config_map
from tests.support.proxy import PASS, Proxy, status


class Observer:
    def __init__(self):
        self.lists, self.changes, self.errors = [], [], []
        self.failed = self.errors.append

    def listed(self, objects):
        self.lists.append([each["metadata"]["name"] for each in objects])

    def changed(self, obj, deleted):
        self.changes.append(obj["metadata"]["name"])


@pytest.fixture
def proxy(cluster):
    made = Proxy(cluster)
    yield made
    made.close()


@pytest.fixture
def start(cluster, namespace, proxy, tmp_path):
    """Starts a watch of the namespace's labelled ConfigMaps. Each has to end when it is stopped."""
    client = Client(Kubeconfig.find(str(cluster.kubeconfig_for(tmp_path / "config", proxy.url)), None))
    path, sentinel, threads = cluster.path("ConfigMap", None, namespace), Sentinel(), {}

    def start(*, opens=True):
        seen = Observer()
        watch = Watch(client, path, {"labelSelector": "mine"}, seen, sentinel, follow=True)
        threads[watch] = threading.Thread(target=watch.run, daemon=True)
        threads[watch].start()
        eventually(lambda: watch in sentinel.watches or not opens)
        return watch, seen

    yield start
    for watch, thread in threads.items():
        watch.stop()
        thread.join(10)
        assert not thread.is_alive()


@pytest.fixture
def create(cluster, namespace):
    return lambda name: cluster.create(config_map(name, namespace=namespace, labels={"mine": "1"}))


@pytest.mark.parametrize("answer", [status(405), status(403), (200, {"kind": "List", "items": []}, {})])
def test_a_kind_that_cannot_be_watched_is_listed_on_request_and_reported_once(proxy, start, create, answer):
    proxy.fault = lambda method, path: answer if "watch=true" in path else PASS
    watch, seen = start(opens=False)
    eventually(lambda: seen.errors)
    create("a")
    never(lambda: len(seen.lists) > 1, 0.5)
    watch.relist()
    eventually(lambda: len(proxy.seen) == 4)
    assert seen.lists == [[], ["a"]]

    proxy.heal()
    watch.relist()
    eventually(lambda: len(seen.lists) == 3)
    create("b")
    eventually(lambda: seen.changes == ["b"])
    assert list(map(type, seen.errors)) == [Unwatchable]


def test_one_watch_is_short_and_its_silence_restarts_the_others(proxy, start, create, monkeypatch):
    monkeypatch.setattr(watching, "SPAN", 600)
    monkeypatch.setattr(watching, "SENTINEL_SPAN", 4)
    observers = [start()[1] for _ in range(3)]
    spans = [path.partition("timeoutSeconds=")[2] for _, path, _ in proxy.seen if "watch=true" in path]
    assert spans[0] == "4" and spans.count("600") == 2

    eventually(lambda: proxy.silence_watches() == 3)
    create("a")

    eventually(lambda: all(["a"] in seen.lists for seen in observers))


def test_a_watch_that_goes_silent_alone_is_noticed_when_it_fails_to_end(proxy, start, create, monkeypatch):
    monkeypatch.setattr(watching, "SPAN", 3)
    monkeypatch.setattr(watching, "SENTINEL_SPAN", 600)
    (_, short), (_, seen) = start(), start()
    eventually(lambda: proxy.silence_watches() == 2)
    create("a")

    eventually(lambda: ["a"] in seen.lists)

    assert list(map(type, seen.errors)) == [Unreachable]
    assert short.lists == [[]]


def test_a_watch_that_a_load_balancer_cuts_goes_on_without_a_list(proxy, start, create):
    _, seen = start()
    time.sleep(watching.GRACE + 0.1)
    eventually(proxy.silence_watches)
    create("a")

    proxy.cut_watches()

    eventually(lambda: seen.changes == ["a"])
    assert (seen.lists, seen.errors) == ([[]], [])
