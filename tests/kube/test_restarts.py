import math
import time

import pytest

from addonmgr.kube import restarts
from addonmgr.kube.client import Client
from addonmgr.kube.kubeconfig import Kubeconfig
from tests.support.objects import obj


@pytest.mark.parametrize(
    ("machine", "boot", "uptime", "ago"),
    [
        ("this", "before", 40, -math.inf),
        # The kubelet has reported the new boot, and its Event is still in its queue.
        ("this", "now", 40, 40),
        ("this", "now", 4000, None),
        ("namesake", "before", 40, None),
    ],
)
def test_a_node_knows_of_its_own_restart(
    cluster, namespace, tmp_path, monkeypatch, machine, boot, uptime, ago
):
    for name, text in {"_MACHINE_ID": "this", "_BOOT_ID": "now", "_UPTIME": f"{uptime}.0 1.0"}.items():
        (tmp_path / name).write_text(f"{text}\n")
        monkeypatch.setattr(restarts, name, tmp_path / name)
    cluster.create(obj("v1", "Node", namespace, status={"nodeInfo": {"machineID": machine, "bootID": boot}}))
    try:
        before = time.time()
        found = restarts.recent_restarts(Client(Kubeconfig.find(str(cluster.kubeconfig), None)), namespace)
    finally:
        cluster.delete("Node", namespace)

    if ago is None:
        assert namespace not in found
    else:
        assert before - ago <= found[namespace] <= time.time() - ago
