"""Why a node's GPUs are not usable, or may not stay so. One rule for each cause."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from addonmgr.gpu.advice import Finding, Kubectl
from addonmgr.gpu.memory import free_memory, raise_memory
from addonmgr.gpu.nodes import DRA_DRIVER, Node, State
from addonmgr.gpu.placement import Requirement, obstacles
from addonmgr.gpu.workloads import PULL_FAILURES, DaemonSet, Eviction, Pod

_NOT_ABOUT_MEMORY = re.compile(r"ephemeral|EmptyDir|Disk|inodes|\bpids\b|PIDPressure")
STARTING_SECONDS = 10
"""The kubelet reports its GPUs this often, so for so long after a plugin's start they tell nothing of it."""


@dataclass(frozen=True, slots=True)
class Scene:
    """One node, and what runs on it or should."""

    node: Node
    pods: Sequence[Pod]
    evictions: Sequence[Eviction]
    plugins: Sequence[DaemonSet]
    kubectl: Kubectl
    now: float

    @property
    def plugin_pods(self) -> list[Pod]:
        return [pod for pod in self.pods if pod.role.plugin_for and not pod.terminating]

    @property
    def unserved(self) -> list[Pod]:
        """The plugins' pods for those allocatable GPUs that no running plugin stands behind."""
        pods = [pod for pod in self.pods if pod.role.plugin_for in self.node.makers]
        served = {pod.role.plugin_for for pod in pods if self._serves(pod)}
        return [pod for pod in pods if pod.role.plugin_for not in served]

    @property
    def is_stale(self) -> bool:
        return self.node.silent or any(pod.outdated for pod in self.plugin_pods)

    @property
    def is_in_doubt(self) -> bool:
        return self.is_stale or bool(self.unserved)

    def is_starting(self, pod: Pod) -> bool:
        """A plugin that keeps crashing runs for a moment at each start."""
        seconds = max(STARTING_SECONDS, pod.daemon_set.min_ready_seconds if pod.daemon_set else 0)
        return any(c.started_at and self.now < c.started_at + seconds for c in pod.containers)

    def _serves(self, pod: Pod) -> bool:
        is_stopped = pod.terminating or any(container.stopped for container in pod.containers)
        return pod.phase == "Running" and pod.ready and not is_stopped and not self.is_starting(pod)

    def command(self, pod: Pod, verb: str, *flags: str) -> str:
        return "\n  " + self.kubectl("-n", pod.namespace, verb, f"pod/{pod.name}", *flags)


def diagnose(scene: Scene, state: State, all_nodes: bool) -> list[Finding]:
    node = scene.node
    if state is State.SKIPPED:
        return []
    if scene.is_stale and node.ready and state is not State.NO_GPU:
        remedy = "Wait for it. If it stays so, read the kubelet's log on the node:\n  journalctl -u kubelet"
        return [
            Finding("stale-status", "the node has restarted or fallen silent, so its status is old", remedy)
        ]
    if state is State.DRA:
        return list(nothing_published(scene))
    # Many plugins run on every node, and fail harmlessly on those without a GPU.
    if state is State.NO_GPU and not (all_nodes or node.capacity):
        return [finding for pod in scene.plugin_pods for finding in out_of_memory(scene, pod)]
    if not node.ready:
        remedy = f"Look at its conditions:\n  {scene.kubectl('describe', 'node', node.name)}"
        return [Finding("node-not-ready", "the node is not Ready", remedy)]
    found = [*unfinished_installers(scene), *evictions(scene), *two_plugins(scene)]
    for pod in scene.plugin_pods:
        found += list(out_of_memory(scene, pod)) or not_running(scene, pod)
    if node.allocatable:
        return [*found, *being_replaced(scene), *some_unhealthy(scene)]
    if not scene.plugin_pods:
        return found + list(no_plugin_pod(scene))
    # An earlier eviction, or a twin, does not explain why a running plugin offers nothing.
    if all(finding.cause in ("evicted", "two-plugins") for finding in found):
        found += nothing_advertised(scene)
    return found


def nothing_published(scene: Scene) -> Iterator[Finding]:
    if not scene.node.gpus:
        yield Finding(
            "no-dra-devices",
            f"no {DRA_DRIVER} ResourceSlice lists a device here, so its GPUs are not counted",
            f"Check that the DRA driver runs on the node:\n  {scene.kubectl('get', 'resourceslices')}",
        )


def being_replaced(scene: Scene) -> Iterator[Finding]:
    for pod in scene.unserved:
        if pod.terminating:
            remedy = "If no new pod follows, its events say why:" + scene.command(pod, "describe")
            yield Finding("stopped", f"the plugin {pod.workload} is being stopped", remedy)


def some_unhealthy(scene: Scene) -> Iterator[Finding]:
    node = scene.node
    if node.gpus < node.capacity:
        logs = [scene.command(pod, "logs") for pod in scene.plugin_pods if pod.role.plugin_for in node.makers]
        yield Finding(
            "unhealthy-gpus",
            f"only {node.gpus} of {node.capacity} GPUs can be used; the plugin reports the rest as unhealthy",
            "On the node, look for the GPU's errors in the kernel's log."
            + (f" The plugin's log names the device:{logs[0]}" if logs else ""),
        )


def unfinished_installers(scene: Scene) -> Iterator[Finding]:
    for pod in (pod for pod in scene.pods if not pod.terminating):
        if pod.role.plugin_for:
            # GKE's plugin installs the driver in an init container.
            unfinished = pod.phase == "Pending" and any(c.installing for c in pod.containers)
        else:
            unfinished = pod.role.installs_driver and pod.phase != "Succeeded" and not pod.ready
        if unfinished:
            detail = pod.pending_because if pod.pending_because not in ("", "PodInitializing") else pod.phase
            yield Finding(
                "driver-installing",
                f"the driver installer {pod.workload} has not finished ({detail})",
                "It takes minutes. If it stays so, read its log:"
                + scene.command(pod, "logs", "--all-containers"),
            )


def evictions(scene: Scene) -> Iterator[Finding]:
    accounts = {str(e.daemon_set): (e.daemon_set, e.message) for e in scene.evictions} | {
        pod.workload: (pod.daemon_set, pod.eviction) for pod in scene.plugin_pods if pod.eviction is not None
    }
    for workload, (daemon_set, account) in accounts.items():
        if _NOT_ABOUT_MEMORY.search(account):
            message = f"the plugin {workload} was evicted for lack of disk space or process ids"
            remedy = f"Free some on the node:\n  {scene.kubectl('describe', 'node', scene.node.name)}"
        else:
            message, remedy = (
                f"the plugin {workload} was evicted",
                raise_memory(daemon_set, None, scene.kubectl),
            )
        yield Finding("evicted", message, remedy)


def two_plugins(scene: Scene) -> Iterator[Finding]:
    live = [pod for pod in scene.plugin_pods if pod.phase != "Failed"]
    for maker in sorted({pod.role.plugin_for for pod in live}):
        if len(names := sorted({pod.workload for pod in live if pod.role.plugin_for == maker})) > 1:
            yield Finding(
                "two-plugins",
                f"more than one plugin runs here, and they compete for the GPUs: {', '.join(names)}",
                "Remove all but one. This keeps the shipped plugin off the node:\n  "
                + scene.kubectl("label", "node", scene.node.name, "addonmgr/skip-nvidia-device-plugin=true"),
            )


def out_of_memory(scene: Scene, pod: Pod) -> Iterator[Finding]:
    if killed := next((container for container in pod.containers if container.oom_killed), None):
        message = f"the plugin {pod.workload} was OOMKilled"
        if "memory" in killed.resources.get("limits", {}):
            remedy = raise_memory(pod.daemon_set, killed, scene.kubectl)
        elif pod.has_memory_limit:
            remedy = "Raise the limit for the whole pod, in the DaemonSet's spec.template.spec.resources."
        else:
            message += " without a memory limit, so the node ran out of memory"
            remedy = free_memory(pod.daemon_set, scene.node.name, scene.kubectl)
        yield Finding("oom-killed", message, remedy)


def not_running(scene: Scene, pod: Pod) -> Iterator[Finding]:
    plugin = f"the plugin {pod.workload}"
    if pod.eviction is not None:
        return
    if stuck := next((c for c in pod.containers if c.waiting in PULL_FAILURES), None):
        yield Finding(
            "image-pull",
            f"{plugin} cannot pull its image {stuck.image}",
            "Check the image's name and the node's way to the registry, or use a mirror:"
            + scene.command(pod, "describe"),
        )
    elif crashed := next((c for c in pod.containers if c.waiting == "CrashLoopBackOff" or c.failed), None):
        status = "" if crashed.exit_code is None else f" with exit status {crashed.exit_code}"
        run = () if crashed.failed else ("--previous",)
        yield Finding(
            "crash-loop",
            f"{plugin} is crash-looping{status}",
            f"{_check_the_node(pod)} Its log says more:"
            + scene.command(pod, "logs", "-c", crashed.name, *run),
        )
    elif pod.phase != "Running" and not any(container.installing for container in pod.containers):
        yield Finding(
            "pending",
            f"{plugin} is {pod.phase}" + (f": {pod.pending_because}" if pod.pending_because else ""),
            "If it stays so, its events say what it waits for:" + scene.command(pod, "describe"),
        )
    elif pod.phase == "Running" and (stopped := next((c for c in pod.containers if c.stopped), None)):
        yield Finding(
            "stopped",
            f"{plugin} has stopped" + (f" ({stopped.waiting})" if stopped.waiting else ""),
            "The kubelet starts it again. If it stays so, its events say why:"
            + scene.command(pod, "describe"),
        )
    elif pod.phase == "Running" and (scene.is_starting(pod) or not pod.ready):
        standing = "has only just started" if scene.is_starting(pod) else "runs but is not Ready"
        yield Finding(
            "starting",
            f"{plugin} {standing}",
            "If it stays so, read its log:" + scene.command(pod, "logs"),
        )


def nothing_advertised(scene: Scene) -> Iterator[Finding]:
    if pod := next((pod for pod in scene.plugin_pods if pod.phase == "Running"), None):
        # The kubelet marks the devices in the same way when a plugin hangs up.
        lost = "has lost its connection to the kubelet, or reports every GPU as unhealthy"
        offer = lost if scene.node.capacity else "advertises no GPU"
        yield Finding(
            "nothing-advertised",
            f"the plugin {pod.workload} runs but {offer}",
            f"{_check_the_node(pod)} Its log says more:" + scene.command(pod, "logs"),
        )


def _check_the_node(pod: Pod) -> str:
    if pod.role.plugin_for != "nvidia":
        return "On the node, check the GPU's driver and the container runtime."
    return (
        "On the node, check that nvidia-smi lists the GPUs (the driver), and that the container runtime "
        "has nvidia (the container toolkit) as its default, or as the plugin's RuntimeClass."
    )


def no_plugin_pod(scene: Scene) -> Iterator[Finding]:
    """Of several DaemonSets, the one that is nearest to landing here is taken to be meant."""
    if not scene.plugins:
        yield Finding(
            "no-daemonset",
            "the device plugin's DaemonSet is missing from the cluster",
            "Add the shipped one to the addons directory:\n  addonmgr init /etc/kubernetes/addons",
        )
        return
    candidates = ((plugin, obstacles(plugin.pod_spec, scene.node)) for plugin in scene.plugins)
    plugin, found = min(candidates, key=lambda candidate: len(candidate[1]))
    absent = f"the plugin {plugin} has no pod here"
    for taint in found.taints:
        yield Finding(
            "taint",
            f"{absent}: it does not tolerate the taint {taint}",
            "Add this to the DaemonSet's tolerations:\n"
            f'  {{key: "{taint.key}", operator: Exists, effect: {taint.effect}}}',
        )
    # Where a label rules the plugin out, adding those that the node lacks would be the wrong remedy.
    for requirement in [r for r in found.labels if r.excludes] or found.labels:
        yield _label_finding(scene, absent, requirement)
    if not (found.taints or found.labels):
        reason = "it selects other nodes" if found.names_other_nodes else "no taint or label keeps it off"
        yield Finding(
            "no-pod",
            f"{absent}: {reason}",
            "See its settings, and its events for a quota or policy that refuses its pods:\n  "
            + scene.kubectl("-n", plugin.namespace, "describe", f"daemonset/{plugin.name}"),
        )


def _label_finding(scene: Scene, absent: str, requirement: Requirement) -> Finding:
    key, operator, values = requirement
    relabel = ("label", "node", scene.node.name)
    if requirement.excludes:
        return Finding(
            "label",
            f"{absent}: the node's label {key}={scene.node.labels[key]} rules it out",
            "If something else serves its GPUs (GKE, kOps, the GPU Operator, a DRA driver), look there. "
            f"If not:\n  {scene.kubectl(*relabel, f'{key}-')}",
        )
    if operator in ("Gt", "Lt"):
        bound = f"{'above' if operator == 'Gt' else 'below'} {values[0]}"
        remedy = "Change the label or the DaemonSet's affinity."
        return Finding("label", f"{absent}: the node lacks a label {key} {bound}", remedy)
    return Finding(
        "label",
        f"{absent}: the node lacks the label {key}" + (f"={' or '.join(values)}" if values else ""),
        "If the node has a GPU, give its node group the label, or for now:\n  "
        + scene.kubectl(*relabel, "--overwrite", f"{key}={values[0] if values else 'true'}"),
    )
