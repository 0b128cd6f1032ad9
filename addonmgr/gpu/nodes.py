"""What a node says about its GPUs, and the state that follows from it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from addonmgr.core.model import Json
from addonmgr.kube.quantity import amount

NVIDIA_GPU = "nvidia.com/gpu"

_MAKERS = {
    NVIDIA_GPU: "nvidia",
    "nvidia.com/gpu.shared": "nvidia",
    "microsoft.com/directx": "directx",
    "amd.com/gpu": "amd",
    "habana.ai/gaudi": "habana",
    "gpu.intel.com/i915": "intel",
    "gpu.intel.com/xe": "intel",
}
_MIG_PREFIX = "nvidia.com/mig-"
_AMD_PARTITION = re.compile(r"amd\.com/[a-z]px_nps\d+")
_CONTROL_PLANE_LABELS = {"node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"}


class GpuState(StrEnum):
    """In the order in which they are shown."""

    WAITING = "waiting"
    READY = "ready"
    DRA = "dra"
    NO_GPU = "no-gpu"
    SKIPPED = "skipped"


class Label(NamedTuple):
    key: str
    value: str | None = None
    """None stands for any value."""

    def on(self, labels: Mapping[str, str]) -> bool:
        return self.key in labels and self.value in (None, labels[self.key])


GPU_LABELS = (
    Label("nvidia.com/gpu.present", "true"),
    Label("feature.node.kubernetes.io/pci-10de.present", "true"),
    Label("feature.node.kubernetes.io/pci-0300_10de.present", "true"),
    Label("feature.node.kubernetes.io/pci-0302_10de.present", "true"),
    Label("k8s.amazonaws.com/accelerator"),
    Label("karpenter.k8s.aws/instance-gpu-manufacturer", "nvidia"),
    Label("kubernetes.azure.com/accelerator", "nvidia"),
    Label("kops.k8s.io/gpu", "1"),
    Label("cloud.google.com/gke-accelerator"),
)
_DRA_LABEL = Label("cloud.google.com/gke-gpu-dra-driver", "true")


class Taint(NamedTuple):
    key: str
    value: str
    effect: str

    def __str__(self) -> str:
        return f"{self.key}={self.value}:{self.effect}" if self.value else f"{self.key}:{self.effect}"


class Device(NamedTuple):
    """A GPU in a ResourceSlice."""

    name: str
    taints: tuple[Taint, ...] = ()
    """Only those that keep pods off."""


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    labels: Mapping[str, str]
    taints: tuple[Taint, ...]
    """Only those that keep pods off."""
    cordoned: bool
    ready: bool
    allocatable: Mapping[str, int]
    """The GPU resources that are above 0."""
    capacity: int
    """The GPUs that a plugin has found, healthy or not."""
    dra_devices: Sequence[Device] | None
    """None without a ResourceSlice."""
    silent: bool = False
    """Its kubelet has missed a report, or has made none since a restart. The status then keeps its GPUs."""

    @property
    def makers(self) -> set[str]:
        return set(map(_maker_of, self.allocatable))

    @property
    def uses_dra(self) -> bool:
        return self.dra_devices is not None or _DRA_LABEL.on(self.labels)

    @property
    def has_gpus(self) -> bool:
        return self.uses_dra or bool(self.allocatable or self.capacity)

    @property
    def gpus(self) -> int:
        return sum(self.allocatable.values()) or sum(not each.taints for each in self.dra_devices or ())


def read_node(node: Json, dra_devices: Sequence[Device] | None = None, silent: bool = False) -> Node:
    spec, status = node.get("spec", {}), node.get("status", {})
    return Node(
        name=node["metadata"]["name"],
        labels=node["metadata"].get("labels", {}),
        taints=tuple(
            Taint(taint["key"], taint.get("value", ""), taint["effect"])
            for taint in spec.get("taints", ())
            if taint["effect"] != "PreferNoSchedule"
        ),
        cordoned=spec.get("unschedulable", False),
        ready=any(c["type"] == "Ready" and c["status"] == "True" for c in status.get("conditions", ())),
        allocatable=_gpu_resources(status.get("allocatable", {})),
        capacity=sum(_gpu_resources(status.get("capacity", {})).values()),
        dra_devices=dra_devices,
        silent=silent,
    )


def _maker_of(resource: str) -> str:
    if _AMD_PARTITION.fullmatch(resource):
        return "amd"
    return "nvidia" if resource.startswith(_MIG_PREFIX) else _MAKERS.get(resource, "")


def _gpu_resources(resources: Mapping[str, str]) -> dict[str, int]:
    return {
        name: count
        for name, quantity in resources.items()
        if _maker_of(name) and (count := amount(quantity)) > 0
    }


def state_of(node: Node, extra_labels: Sequence[Label] = ()) -> GpuState:
    labelled = any(label.on(node.labels) for label in (*GPU_LABELS, *extra_labels))
    has_gpus = labelled or node.has_gpus
    if node.cordoned or (not has_gpus and not _CONTROL_PLANE_LABELS.isdisjoint(node.labels)):
        return GpuState.SKIPPED
    if node.ready and node.allocatable:
        return GpuState.READY
    if node.ready and node.uses_dra:
        return GpuState.WAITING if node.dra_devices and not node.gpus else GpuState.DRA
    if labelled or (has_gpus and not node.ready):
        return GpuState.WAITING
    return GpuState.NO_GPU
