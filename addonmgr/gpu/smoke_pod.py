"""The smoke test's pod: what it asks for, and what its status means."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from addonmgr.core.model import Json
from addonmgr.core.text import count
from addonmgr.gpu.nodes import NVIDIA_GPU, Node
from addonmgr.gpu.workloads import why_pending

CUDA_IMAGE = "nvcr.io/nvidia/k8s/cuda-sample:vectoradd-cuda12.5.0"
MOST_GPUS = 2

# Kubernetes and the autoscalers mark sick and departing nodes with these.
_WARNING_TAINTS = ("node.kubernetes.io/", "karpenter.sh/", "ToBeDeletedByClusterAutoscaler")
_DAY = 24 * 60 * 60
# The kubelet keeps trying after these, but only a change to the pod or the node would help.
_HOPELESS = re.compile(
    r"^(InvalidImageName|ErrImageNeverPull|CreateContainerConfigError)"
    r"|code = NotFound|: not found$|manifest unknown|no match for platform"
    r"|no runtime for \S+ is configured|failed to find runtime handler"
)


class Verdict(StrEnum):
    """In the order in which they are shown."""

    FAILED = "failed"
    SKIPPED = "skipped"
    PASSED = "passed"


@dataclass(frozen=True, slots=True)
class NodeResult:
    name: str
    result: Verdict
    message: str


@dataclass(frozen=True, slots=True)
class SmokeResult:
    passed: bool
    message: str
    nodes: tuple[NodeResult, ...] | None = None
    """With --each-node."""


def resource_for(nodes: Sequence[Node], image: str | None) -> str | None:
    """None if none of the nodes offers one that the image can use."""
    offered = {resource for node in nodes for resource in node.allocatable}
    usable = [resource for resource in offered if image or resource.startswith("nvidia.com/")]
    return min(usable, key=lambda r: (r != NVIDIA_GPU, not r.startswith("nvidia.com/"), r), default=None)


def smoke_pod(
    name: str,
    nodes: Sequence[Node],
    image: str | None,
    cap: int | None,
    timeout: float,
    runtime_class: str | None = None,
    on: str = "",
) -> Json | None:
    """`on` names the one node that it may run on."""
    if not (resource := resource_for(nodes, image)):
        return None
    nodes = [node for node in nodes if resource in node.allocatable]
    gpus = min(MOST_GPUS, cap or MOST_GPUS, max(node.allocatable[resource] for node in nodes))
    # Tolerating everything would let it onto cordoned nodes.
    taints = {t.key for node in nodes for t in node.taints if not t.key.startswith(_WARNING_TAINTS)}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": {"app.kubernetes.io/name": "addonmgr-gpu-smoke"}},
        "spec": {
            **({"runtimeClassName": runtime_class} if runtime_class else {}),
            **({"affinity": _only_on(on)} if on else {}),
            "restartPolicy": "Never",
            "automountServiceAccountToken": False,
            "terminationGracePeriodSeconds": 0,
            # Frees the GPUs even if this process is killed before it can delete the pod.
            "activeDeadlineSeconds": math.ceil(min(timeout, _DAY)) + 60,
            "tolerations": [{"key": key, "operator": "Exists"} for key in sorted(taints | {NVIDIA_GPU})],
            "containers": [
                {
                    "name": f"gpu-{index}",
                    "image": image or CUDA_IMAGE,
                    "resources": {"limits": {resource: "1"}},
                    "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
                    # The pod's logs go with it, and this puts their end into its status.
                    "terminationMessagePolicy": "FallbackToLogsOnError",
                }
                for index in range(gpus)
            ],
        },
    }


def _only_on(node: str) -> Json:
    """Not `nodeName`, which would skip the scheduler that the node's real pods have to pass."""
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}


def is_unschedulable(pod: Json) -> bool:
    conditions = pod.get("status", {}).get("conditions", ())
    return any(c["type"] == "PodScheduled" and c.get("reason") == "Unschedulable" for c in conditions)


def outcome_of(pod: Json, warning: str = "") -> SmokeResult | None:
    """None while it is undecided. `warning` is the kubelet's latest Event of that type about the pod."""
    status, where = pod.get("status", {}), pod["spec"].get("nodeName", "no node")
    states = {report["name"]: report.get("state", {}) for report in status.get("containerStatuses", ())}
    ended = {name: state["terminated"] for name, state in states.items() if "terminated" in state}
    for name, end in ended.items():
        if end["exitCode"] != 0:
            detail = (end.get("message") or end.get("reason") or "it left no message").strip()
            if end.get("reason") == "StartError":
                return SmokeResult(False, f"the image {_image(pod)} cannot start on {where}: {detail}")
            return SmokeResult(
                False, f"container {name} exited with status {end['exitCode']} on {where}: {detail}"
            )
    if all(container["name"] in ended for container in pod["spec"]["containers"]):
        return SmokeResult(True, f"{count(len(ended), 'container')}, each with one GPU, exited 0 on {where}")
    if status.get("phase") in ("Failed", "Succeeded"):
        detail = status.get("message") or status.get("reason") or "not every container ran"
        return SmokeResult(False, f"the pod ended on {where}: {detail}")
    if _HOPELESS.search(reason := _why_waiting(pod, warning)):
        return SmokeResult(False, f"the image {_image(pod)} cannot start on {where}: {reason}")
    return None


def progress_of(pod: Json, warning: str = "") -> str:
    phase = pod.get("status", {}).get("phase", "Pending")
    if reason := _why_waiting(pod, warning):
        return f"the pod is {phase}: the image {_image(pod)} has not started: {reason}"
    if phase == "Running":
        return f"the pod is Running: the image {_image(pod)} has not exited"
    return f"the pod is {phase}" + (f": {reason}" if (reason := why_pending(pod)) else "")


def _image(pod: Json) -> str:
    return str(pod["spec"]["containers"][0]["image"])


def _why_waiting(pod: Json, warning: str) -> str:
    """Only an Event says why a sandbox cannot be made."""
    for report in pod.get("status", {}).get("containerStatuses", ()):
        if waiting := report.get("state", {}).get("waiting"):
            return ": ".join(filter(None, (waiting.get("reason"), waiting.get("message") or warning)))
    return ""
