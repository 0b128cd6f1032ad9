"""Recognising device plugins and driver installers, and reading how their pods are doing."""

import re
from dataclasses import dataclass

from addonmgr.core.model import Json
from addonmgr.core.timestamps import seconds

# Nothing in the API marks a device plugin as one, so they are known by their makers' names and images.
_PLUGINS = {
    "nvidia": re.compile(r"nvidia[-/](gpu-|k8s-)?device-plugin"),
    "amd": re.compile(r"rocm/k8s-device-plugin|amdgpu-device-plugin"),
    "intel": re.compile(r"intel-gpu-plugin"),
    "habana": re.compile(r"habanalabs-(k8s-)?device-plugin"),
    "directx": re.compile(r"directx-device-plugin"),
}
_SHARES_THE_PLUGINS_IMAGE = re.compile(r"feature-discovery|mps-control|validator|-gfd\b")
_INSTALLER = re.compile(r"(nvidia|gpu)[-/](driver-)?installer|nvidia[-/]driver(-daemonset|[:@]|$)")

PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")


@dataclass(frozen=True, slots=True)
class Role:
    plugin_for: str
    """The maker of the GPUs that it offers, or empty if it is no device plugin."""
    installs_driver: bool


@dataclass(frozen=True, slots=True)
class DaemonSet:
    namespace: str
    name: str
    uid: str
    labels: dict[str, str]
    selector: str
    pod_spec: Json
    role: Role
    min_ready_seconds: int

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


@dataclass(frozen=True, slots=True)
class Container:
    name: str
    image: str
    waiting: str
    """The kubelet's reason, if it is waiting."""
    exit_code: int | None
    """Of its latest run that has ended."""
    oom_killed: bool
    failed: bool
    """It ended in an error, and has not started again."""
    installing: bool
    """It is a driver installer's init container, and has not succeeded."""
    resources: Json
    stopped: bool
    """It is meant to be running, and is not."""
    started_at: float
    """When its present run began, by the node's clock. 0 if there is none."""


@dataclass(frozen=True, slots=True)
class Pod:
    namespace: str
    name: str
    node: str
    daemon_set: DaemonSet | None
    role: Role
    phase: str
    ready: bool
    eviction: str | None
    """The kubelet's account, if it was evicted."""
    pending_because: str
    containers: tuple[Container, ...]
    main: str
    """The container that does its work."""
    terminating: bool
    has_memory_limit: bool
    """As a whole, apart from its containers."""
    outdated: bool
    """Its status is from before its node's restart."""

    @property
    def workload(self) -> str:
        """The same on every node, so that like nodes fold together."""
        return str(self.daemon_set or f"{self.namespace}/{self.name}")


@dataclass(frozen=True, slots=True)
class Eviction:
    """From an Event, which outlasts the pod: the DaemonSet controller deletes failed pods at once."""

    node: str
    daemon_set: DaemonSet
    message: str


def role_of(name: str, pod_spec: Json) -> Role:
    signs = [name, *(container.get("image", "") for container in pod_spec["containers"])]
    makers = (maker for maker, pattern in _PLUGINS.items() if any(map(pattern.search, signs)))
    plugin_for = "" if _SHARES_THE_PLUGINS_IMAGE.search(name) else next(makers, "")
    containers = [*pod_spec.get("initContainers", ()), *pod_spec["containers"]]
    installs = bool(_INSTALLER.search(name)) or any(map(_is_installer, containers))
    return Role(plugin_for, installs)


def _is_installer(container: Json) -> bool:
    return bool(_INSTALLER.search(container["name"]) or _INSTALLER.search(container.get("image", "")))


def read_daemon_set(daemon_set: Json) -> DaemonSet:
    metadata, spec = daemon_set["metadata"], daemon_set["spec"]
    return DaemonSet(
        namespace=metadata["namespace"],
        name=metadata["name"],
        uid=metadata["uid"],
        labels=metadata.get("labels", {}),
        # Leaving out matchExpressions only widens the list: a pod's owner decides whose it is.
        selector=",".join(f"{key}={value}" for key, value in spec["selector"].get("matchLabels", {}).items()),
        pod_spec=spec["template"]["spec"],
        role=role_of(metadata["name"], spec["template"]["spec"]),
        min_ready_seconds=spec.get("minReadySeconds", 0),
    )


def read_pod(pod: Json, daemon_set: DaemonSet | None, outdated: bool = False) -> Pod:
    metadata, spec, status = pod["metadata"], pod["spec"], pod.get("status", {})
    reports = {
        r["name"]: r for key in ("initContainerStatuses", "containerStatuses") for r in status.get(key, ())
    }
    containers = [(container, True) for container in spec.get("initContainers", ())]
    containers += [(container, False) for container in spec["containers"]]
    return Pod(
        namespace=metadata["namespace"],
        name=metadata["name"],
        node=spec.get("nodeName") or _meant_for(spec),
        daemon_set=daemon_set,
        role=daemon_set.role if daemon_set else role_of(metadata["name"], spec),
        phase=status.get("phase", "Pending"),
        ready=all(reports.get(container["name"], {}).get("ready") for container in spec["containers"]),
        eviction=status.get("message", "") if status.get("reason") == "Evicted" else None,
        pending_because=why_pending(pod),
        containers=tuple(_read_container(c, init, reports.get(c["name"], {})) for c, init in containers),
        # NVIDIA's chart puts a sidecar first.
        main=min((c["name"] for c in spec["containers"]), key=lambda name: "sidecar" in name),
        terminating="deletionTimestamp" in metadata,
        has_memory_limit="memory" in spec.get("resources", {}).get("limits", {}),
        outdated=outdated,
    )


def _meant_for(spec: Json) -> str:
    """Until it is scheduled, a DaemonSet's pod names its node only in its affinity."""
    for term in node_selector_terms(spec) or ():
        for field in term.get("matchFields", ()):
            if field["operator"] == "In":
                return str(field["values"][0])
    return ""


def node_selector_terms(pod_spec: Json) -> list[Json] | None:
    affinity = pod_spec.get("affinity", {}).get("nodeAffinity", {})
    required = affinity.get("requiredDuringSchedulingIgnoredDuringExecution")
    return required["nodeSelectorTerms"] if required else None


def _read_container(container: Json, init: bool, report: Json) -> Container:
    state = report.get("state", {})
    ended = state.get("terminated") or report.get("lastState", {}).get("terminated") or {}
    exit_code = ended.get("exitCode")
    return Container(
        name=container["name"],
        image=container.get("image", ""),
        waiting=state.get("waiting", {}).get("reason", ""),
        exit_code=exit_code,
        oom_killed=ended.get("reason") == "OOMKilled",
        failed="terminated" in state and exit_code != 0,
        installing=init and exit_code != 0 and _is_installer(container),
        resources=container.get("resources", {}),
        stopped=not init and "running" not in state,
        started_at=seconds(state.get("running", {}).get("startedAt")),
    )


def why_pending(pod: Json) -> str:
    """The scheduler's reason, or else the kubelet's. Empty if there is none."""
    status = pod.get("status", {})
    for condition in status.get("conditions", ()):
        if condition["type"] == "PodScheduled" and condition["status"] == "False":
            return str(condition.get("message") or condition.get("reason", ""))
    if not pod["spec"].get("nodeName"):
        return "no scheduler has looked at it"
    reports = (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
    return next(filter(None, (r.get("state", {}).get("waiting", {}).get("reason") for r in reports)), "")
