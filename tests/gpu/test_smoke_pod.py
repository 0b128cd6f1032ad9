"""What the smoke test's pod asks for, and when it has passed."""

import pytest

from addonmgr.gpu.nodes import read_node
from addonmgr.gpu.smoke_pod import outcome_of, progress_of, smoke_pod
from tests.gpu.objects import RUNNING, SUCCEEDED, node, pod_status

GPU, MIG, AMD = "nvidia.com/gpu", "nvidia.com/mig-1g.10gb", "amd.com/gpu"
FAILED = {"state": {"terminated": {"exitCode": 1, "message": "no CUDA-capable device"}}}


@pytest.mark.parametrize(
    ("offers", "image", "cap", "asked"),
    [
        ([(GPU, 8)], None, None, [GPU, GPU]),
        ([(GPU, 1), (GPU, 1)], None, None, [GPU]),
        ([(GPU, 1), (GPU, 2)], None, None, [GPU, GPU]),
        ([(GPU, 8)], None, 1, [GPU]),
        ([(GPU, 8)], None, 4, [GPU, GPU]),
        ([(MIG, 7), (GPU, 1)], None, None, [GPU]),
        ([(AMD, 8), (MIG, 7)], "mine", None, [MIG, MIG]),
        ([(AMD, 1)], "rocm", None, [AMD]),
        ([(AMD, 1)], None, None, []),
        ([], None, None, []),
    ],
)
def test_it_has_one_container_for_each_gpu(offers, image, cap, asked):
    nodes = [read_node(node(gpus=gpus, resource=resource)) for resource, gpus in offers]

    pod = smoke_pod("smoke", nodes, image, cap, 60)

    containers = pod["spec"]["containers"] if pod else []
    assert [container["resources"]["limits"] for container in containers] == [{name: "1"} for name in asked]


def test_it_tolerates_gpu_pools_taints_but_not_a_sick_nodes():
    taints = [{"key": key, "effect": "NoSchedule"} for key in ("sku", "node.kubernetes.io/disk-pressure")]

    pod = smoke_pod("smoke", [read_node(node(gpus=1, taints=taints))], None, None, 60)

    assert [toleration["key"] for toleration in pod["spec"]["tolerations"]] == [GPU, "sku"]


@pytest.mark.parametrize(
    ("phase", "reports", "passed"),
    [
        ("Pending", [], None),
        ("Running", [SUCCEEDED, RUNNING], None),
        ("Succeeded", [SUCCEEDED, SUCCEEDED], True),
        ("Running", [RUNNING, FAILED], False),
        ("Failed", [SUCCEEDED, FAILED], False),
        ("Failed", [], False),
        ("Succeeded", [], False),
    ],
)
def test_it_passes_only_if_every_container_exits_0(phase, reports, passed):
    pod = smoke_pod("smoke", [read_node(node(gpus=2))], None, None, 60)

    outcome = outcome_of(pod | {"status": pod_status(pod["spec"], phase, *reports)})

    assert (outcome and outcome.passed) is passed


@pytest.mark.parametrize(
    ("reason", "message", "warning", "is_hopeless"),
    [
        ("InvalidImageName", "must be lowercase", "", True),
        ("ErrImageNeverPull", "not present", "", True),
        ("ErrImagePull", "failed to resolve reference: mine: not found", "", True),
        ("ErrImagePull", "lookup registry.example: no such host", "", False),
        ("ImagePullBackOff", "Back-off pulling image", "", False),
        ("ContainerCreating", "", 'no runtime for "nvidia" is configured', True),
        ("ContainerCreating", "", "failed to setup network", False),
    ],
)
def test_it_names_the_image_and_why_it_waits_and_gives_up_if_that_cannot_mend(
    reason, message, warning, is_hopeless
):
    pod = smoke_pod("smoke", [read_node(node(gpus=1))], "mine", None, 60)
    pod["status"] = pod_status(
        pod["spec"], "Pending", {"state": {"waiting": {"reason": reason, "message": message}}}
    )

    outcome = outcome_of(pod, warning)

    assert (outcome and outcome.passed) is (False if is_hopeless else None)
    said = outcome.message if outcome else progress_of(pod, warning)
    assert "image mine" in said and f"{reason}: {message or warning}" in said
