"""A node's state, row by row."""

import pytest

from addonmgr.gpu.nodes import GPU_LABELS, Device, Label, Taint, read_node, state_of
from addonmgr.kube.quantity import amount
from tests.gpu.objects import HAS_GPU, node, shipped_plugin

CONTROL_PLANE = {"node-role.kubernetes.io/control-plane": ""}
GKE = {"cloud.google.com/gke-accelerator": "nvidia-l4"}
GKE_DRA = GKE | {"cloud.google.com/gke-gpu-dra-driver": "true"}
FINE, TAINTED = Device("gpu-0"), Device("gpu-1", (Taint("gpu.nvidia.com/xid", "79", "NoSchedule"),))
RESOURCES = [
    "nvidia.com/gpu",
    "nvidia.com/gpu.shared",
    "nvidia.com/mig-1g.10gb",
    "microsoft.com/directx",
    "amd.com/gpu",
    "amd.com/cpx_nps4",
    "amd.com/spx_nps1",
    "habana.ai/gaudi",
    "gpu.intel.com/i915",
    "gpu.intel.com/xe",
]


@pytest.mark.parametrize(
    ("settings", "dra_devices", "state"),
    [
        ({"gpus": 8, "unschedulable": True}, None, "skipped"),
        ({"unschedulable": True, "ready": False}, None, "skipped"),
        ({"labels": CONTROL_PLANE}, None, "skipped"),
        ({"labels": {"node-role.kubernetes.io/master": ""}}, None, "skipped"),
        ({"labels": CONTROL_PLANE, "gpus": 1}, None, "ready"),
        ({"labels": CONTROL_PLANE | HAS_GPU}, None, "waiting"),
        ({"labels": CONTROL_PLANE}, [FINE], "dra"),
        *[({"labels": {}, "gpus": 1, "resource": resource}, None, "ready") for resource in RESOURCES],
        ({"labels": GKE_DRA, "gpus": 1}, [FINE], "ready"),
        ({"labels": GKE_DRA}, None, "dra"),
        ({}, [FINE, TAINTED], "dra"),
        ({"labels": {}}, [TAINTED], "waiting"),
        ({"labels": GKE_DRA | {"cloud.google.com/gke-gpu-dra-driver": "false"}}, None, "waiting"),
        ({}, None, "waiting"),
        ({"gpus": 0}, None, "waiting"),
        ({"gpus": 0, "capacity": 4}, None, "waiting"),
        ({"labels": GKE}, None, "waiting"),
        ({"labels": {}, "gpus": 4, "ready": False}, None, "waiting"),
        ({"labels": {}, "gpus": 0, "capacity": 4, "ready": "Unknown"}, None, "waiting"),
        ({"labels": {}, "ready": False}, [FINE], "waiting"),
        ({"labels": {}}, None, "no-gpu"),
        ({"labels": {}, "ready": False}, None, "no-gpu"),
        ({"labels": {}, "gpus": 0}, None, "no-gpu"),
        ({"labels": {"nvidia.com/gpu.present": "false"}}, None, "no-gpu"),
        ({"labels": {}, "gpus": 1, "resource": "nvidia.com/hostdev"}, None, "no-gpu"),
        ({"labels": {}, "gpus": 1, "resource": "amd.com/nic"}, None, "no-gpu"),
    ],
)
def test_the_first_row_that_fits_gives_the_state(settings, dra_devices, state):
    assert state_of(read_node(node(**settings), dra_devices)) == state


@pytest.mark.parametrize(
    ("label", "state"),
    [
        (Label("pool"), "waiting"),
        (Label("pool", "gpu"), "waiting"),
        (Label("pool", "cpu"), "no-gpu"),
        (Label("pool", ""), "no-gpu"),
        (Label("other"), "no-gpu"),
    ],
)
def test_an_operators_own_label_means_a_gpu(label, state):
    assert state_of(read_node(node(labels={"pool": "gpu"})), [label]) == state


def test_a_node_that_has_not_reported_yet_is_read():
    assert state_of(read_node({"metadata": {"name": "new", "labels": HAS_GPU}})) == "waiting"


def test_the_labels_are_the_shipped_addons_and_those_of_gke_and_kops():
    affinity = shipped_plugin()["spec"]["template"]["spec"]["affinity"]["nodeAffinity"]
    terms = affinity["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
    signs = {
        Label(sign["key"], *sign.get("values", ())) for sign in (t["matchExpressions"][0] for t in terms)
    }

    assert set(GPU_LABELS) == signs | {
        Label("cloud.google.com/gke-accelerator"),
        Label("kops.k8s.io/gpu", "1"),
    }


@pytest.mark.parametrize(
    ("quantity", "value"),
    [("0", 0), ("8", 8), ("1k", 1000), ("1e3", 1000), ("64Mi", 2**26), ("1G", 10**9), ("1500m", 2)],
)
def test_quantities(quantity, value):
    assert amount(quantity) == value
