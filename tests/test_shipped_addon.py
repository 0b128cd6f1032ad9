"""The NVIDIA device plugin's manifest, and where the real DaemonSet controller puts it."""

from pathlib import Path

import yaml

from tests.support.cluster import Cluster, eventually

MANIFEST = Path(__file__).parents[1] / "addons/nvidia-device-plugin/daemonset.yaml"

SIGNS = [
    {"nvidia.com/gpu.present": "true"},
    {"feature.node.kubernetes.io/pci-10de.present": "true"},
    {"feature.node.kubernetes.io/pci-0300_10de.present": "true"},
    {"feature.node.kubernetes.io/pci-0302_10de.present": "true"},
    {"k8s.amazonaws.com/accelerator": "nvidia-tesla-t4"},
    {"karpenter.k8s.aws/instance-gpu-manufacturer": "nvidia"},
    {"kubernetes.azure.com/accelerator": "nvidia"},
]
NO_SIGNS = [
    {},
    {"nvidia.com/gpu.present": "false"},
    {"karpenter.k8s.aws/instance-gpu-manufacturer": "amd"},
    {"kubernetes.azure.com/accelerator": "amd"},
    {"kops.k8s.io/gpu": "0"},
    {"kops.k8s.io/gpu": "1"},
]
EXCLUSIONS = [
    {"kops.k8s.io/gpu": "1"},
    {"cloud.google.com/gke-accelerator": "nvidia-l4"},
    {"nvidia.com/gpu.deploy.device-plugin": "true"},
    {"nvidia.com/gpu.deploy.dra-driver": "true"},
    {"addonmgr/skip-nvidia-device-plugin": "true"},
    {"kubernetes.io/os": "windows"},
]
TAINTS = [
    {"key": "nvidia.com/gpu", "value": "present", "effect": "NoSchedule"},
    {"key": "sku", "value": "gpu", "effect": "NoSchedule"},
    {"key": "dedicated", "value": "training", "effect": "NoExecute"},
]


def test_it_is_ensure_exists_unprivileged_and_without_limits():
    manifest = yaml.safe_load(MANIFEST.read_text())
    pod = manifest["spec"]["template"]["spec"]
    (container,) = pod["containers"]

    assert manifest["metadata"]["labels"]["addonmanager.kubernetes.io/mode"] == "EnsureExists"
    assert manifest["spec"]["minReadySeconds"] == 10
    assert pod["automountServiceAccountToken"] is False
    assert pod["priorityClassName"] == "system-node-critical"
    assert container["resources"] == {"requests": {"cpu": "50m", "memory": "64Mi"}}
    assert container["securityContext"] == {
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
    }
    assert [volume["hostPath"]["path"] for volume in pod["volumes"]] == ["/var/lib/kubelet/device-plugins"]


def test_it_lands_on_gpu_nodes_that_nothing_else_serves(fresh_cluster: Cluster):
    def join(labels, taints=()):
        metadata = {"generateName": "node-", "labels": {"kubernetes.io/os": "linux", **labels}}
        node = {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "spec": {"taints": taints}}
        return fresh_cluster.create(node)["metadata"]["name"]

    wanted = [join(sign) for sign in SIGNS] + [join(SIGNS[0], [taint]) for taint in TAINTS]
    for labels in NO_SIGNS + [sign | exclusion for sign in SIGNS for exclusion in EXCLUSIONS]:
        join(labels)

    fresh_cluster.kubectl("create", "--validate=strict", "-f", MANIFEST)

    def status():
        return fresh_cluster.get("DaemonSet", "nvidia-device-plugin-daemonset", "kube-system")["status"]

    eventually(lambda: status()["currentNumberScheduled"] >= len(wanted))
    assert status()["desiredNumberScheduled"] == len(wanted)
    assert sorted(map(node_of, fresh_cluster.list("Pod", "kube-system"))) == sorted(wanted)


def node_of(pod):
    """With no scheduler, the controller's choice shows only in the pod's affinity."""
    required = pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    return required["nodeSelectorTerms"][0]["matchFields"][0]["values"][0]
