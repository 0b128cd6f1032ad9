"""Our account of where a DaemonSet lands, against the real controller's."""

import json

from addonmgr.gpu.nodes import read_node
from addonmgr.gpu.placement import obstacles
from tests.gpu.objects import node
from tests.support.cluster import eventually


def affinity(*terms):
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    return {"affinity": {"nodeAffinity": required}}


def term(key, operator, *values, field="matchExpressions"):
    return {field: [{"key": key, "operator": operator, "values": values}]}


def tainted(key, effect, value=""):
    return {"taints": [{"key": key, "value": value, "effect": effect}]}


NODES = [
    node("plain", {}),
    node("two", {"cards": "2"}),
    node("eight", {"cards": "8"}),
    node("many", {"cards": "many"}),
    node("gpu-taint", {}, **tainted("gpu", "NoSchedule", "present")),
    node("gpu-evicts", {}, **tainted("gpu", "NoExecute", "other")),
    node("reluctant", {}, **tainted("gpu", "PreferNoSchedule")),
    node("full", {}, **tainted("node.kubernetes.io/disk-pressure", "NoSchedule")),
    node("offline", {}, **tainted("node.kubernetes.io/network-unavailable", "NoSchedule")),
    node("unready", {}, **tainted("node.kubernetes.io/not-ready", "NoSchedule")),
]
POD_SPECS = [
    {},
    {"hostNetwork": True},
    {"nodeName": "two"},
    {"nodeSelector": {"cards": "2"}},
    {"tolerations": [{"operator": "Exists"}]},
    {"tolerations": [{"operator": "Exists", "effect": "NoExecute"}]},
    {"tolerations": [{"key": "gpu", "value": "present"}]},
    {"tolerations": [{"key": "gpu", "operator": "Exists", "effect": "NoSchedule"}]},
    affinity(term("cards", "In", "2", "8")),
    affinity(term("cards", "NotIn", "2")),
    affinity(term("cards", "Exists")),
    affinity(term("cards", "DoesNotExist")),
    affinity(term("cards", "Gt", "2")),
    affinity(term("cards", "Lt", "8"), term("cards", "In", "many")),
    affinity(term("metadata.name", "In", "eight", field="matchFields")),
    affinity({}, term("cards", "In", "2")),
]


def test_there_is_an_obstacle_exactly_where_the_controller_makes_no_pod(fresh_cluster):
    nodes = [read_node(fresh_cluster.create(each)) for each in NODES]
    for index, spec in enumerate(POD_SPECS):
        labels = {"case": str(index)}
        template = {
            "metadata": {"labels": labels},
            "spec": spec | {"containers": [{"name": "c", "image": "i"}]},
        }
        daemon_set = fresh_cluster.create(
            {
                "apiVersion": "apps/v1",
                "kind": "DaemonSet",
                "metadata": {"name": f"case-{index}"},
                "spec": {"selector": {"matchLabels": labels}, "template": template},
            }
        )
        expected = {
            each.name for each in nodes if not obstacles(daemon_set["spec"]["template"]["spec"], each)
        }

        assert chosen_nodes(fresh_cluster, index, nodes) == expected, spec


def chosen_nodes(cluster, index, nodes):
    def settled():
        status = cluster.get("DaemonSet", f"case-{index}", "default")["status"]
        return status["desiredNumberScheduled"] == status["currentNumberScheduled"] > 0

    eventually(settled)
    affinities = json.dumps(
        [pod["spec"]["affinity"] for pod in cluster.list("Pod", labelSelector=f"case={index}")]
    )
    return {each.name for each in nodes if json.dumps([each.name]) in affinities}
