import threading

import pytest

from addonmgr.kube.client import Client
from addonmgr.kube.errors import Unwatchable
from addonmgr.kube.kubeconfig import Kubeconfig
from addonmgr.kube.watch import Watch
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


@pytest.mark.parametrize("answer", [status(405), status(403), (200, {"kind": "List", "items": []}, {})])
def test_a_kind_that_cannot_be_watched_is_listed_on_request_and_reported_once(
    cluster, namespace, tmp_path, answer
):
    proxy, seen = Proxy(cluster), Observer()
    proxy.fault = lambda method, path: answer if "watch=true" in path else PASS
    client = Client(Kubeconfig.find(str(cluster.kubeconfig_for(tmp_path / "config", proxy.url)), None))
    path = cluster.path("ConfigMap", None, namespace)
    watch = Watch(client, path, {"labelSelector": "mine"}, seen, follow=True)
    thread = threading.Thread(target=watch.run, daemon=True)
    thread.start()
    eventually(lambda: seen.errors)
    cluster.create(config_map("a", namespace=namespace, labels={"mine": "1"}))
    never(lambda: len(seen.lists) > 1, 0.5)
    watch.relist(at_once=False)
    eventually(lambda: len(proxy.seen) == 4)
    assert seen.lists == [[], ["a"]]

    proxy.heal()
    watch.relist(at_once=False)
    eventually(lambda: len(seen.lists) == 3)
    cluster.create(config_map("b", namespace=namespace, labels={"mine": "1"}))
    eventually(lambda: seen.changes == ["b"])
    watch.stop()
    thread.join(10)
    proxy.close()
    assert list(map(type, seen.errors)) == [Unwatchable] and not thread.is_alive()
