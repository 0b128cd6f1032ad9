"""What a daemon asks of the server while nothing changes."""

import signal
from collections import Counter

from tests.support.cluster import eventually
from tests.support.objects import config_map, deployment, obj, service

KINDS = {"configmaps", "deployments", "services", "serviceaccounts", "limitranges", "roles"}


def test_kinds_take_turns_to_be_listed_and_sighup_lists_them_all(site):
    others = [
        obj("v1", "ServiceAccount", "a"),
        obj("v1", "LimitRange", "a"),
        obj("rbac.authorization.k8s.io/v1", "Role", "a"),
    ]
    site.write("a.yaml", config_map(), deployment(), service("a"), *others)

    def listed(mark):
        lists = (each for each in site.cluster.requests(mark) if each["verb"] == "list")
        ours = (each["objectRef"]["resource"] for each in lists if f"%3D{site.name}" in each["requestURI"])
        return Counter(resource for resource in ours if resource in KINDS)

    daemon = site.daemon("--interval", "3s", "--log-level", "debug")
    resyncs, mark = len(daemon.logged("resync")), site.cluster.mark()
    eventually(lambda: listed(mark).keys() == KINDS, timeout=120)
    # One resync may have been logged before the mark, and have listed after it.
    assert listed(mark).total() <= len(daemon.logged("resync")) - resyncs + 1
    assert daemon.stop() == 0

    daemon = site.daemon("--interval", "1h")
    mark = site.cluster.mark()
    daemon.send(signal.SIGHUP)
    eventually(lambda: listed(mark).keys() == KINDS)
