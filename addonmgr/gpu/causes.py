"""Why a node's GPUs are not usable, or may not stay so. One rule for each cause."""

import re
from collections.abc import Iterator

from addonmgr.core.text import some
from addonmgr.gpu.advice import Finding, Log
from addonmgr.gpu.context import NodeContext
from addonmgr.gpu.dra import DRA_DRIVER
from addonmgr.gpu.memory import free_memory, raise_memory
from addonmgr.gpu.nodes import GpuState
from addonmgr.gpu.placement import Requirement, obstacles
from addonmgr.gpu.workloads import PULL_FAILURES, Pod

_NOT_ABOUT_MEMORY = re.compile(r"ephemeral|EmptyDir|Disk|inodes|\bpids\b|PIDPressure")


def diagnose(context: NodeContext, state: GpuState, all_nodes: bool) -> list[Finding]:
    node = context.node
    if state is GpuState.SKIPPED:
        return []
    if context.is_stale and node.ready and state is not GpuState.NO_GPU:
        return [stale_status()]
    if node.ready and node.uses_dra and not node.allocatable:
        return [*nothing_published(context), *tainted_devices(context)]
    # Many plugins run on every node, and fail harmlessly on those without a GPU.
    if state is GpuState.NO_GPU and not (all_nodes or node.capacity):
        return [finding for pod in context.plugin_pods for finding in out_of_memory(context, pod)]
    if not node.ready:
        return [node_not_ready(context)]
    found = [*unfinished_installers(context), *evictions(context), *two_plugins(context)]
    for pod in context.plugin_pods:
        found += list(out_of_memory(context, pod)) or not_running(context, pod)
    if node.allocatable:
        return [*found, *being_replaced(context), *some_unhealthy(context), *tainted_devices(context)]
    if not context.plugin_pods:
        return found + list(no_plugin_pod(context))
    # An earlier eviction, or a twin, does not explain why a running plugin offers nothing.
    if all(finding.cause in ("evicted", "two-plugins") for finding in found):
        found += nothing_advertised(context)
    return found


def stale_status() -> Finding:
    return Finding(
        "stale-status",
        "the node has restarted or fallen silent, so its status is old",
        "Wait for it. If it stays so, read the kubelet's log on the node:\n  journalctl -u kubelet",
    )


def node_not_ready(context: NodeContext) -> Finding:
    remedy = f"Look at its conditions:\n  {context.kubectl('describe', 'node', context.node.name)}"
    return Finding("node-not-ready", "the node is not Ready", remedy)


def nothing_published(context: NodeContext) -> Iterator[Finding]:
    if not context.node.dra_devices:
        yield Finding(
            "no-dra-devices",
            f"no {DRA_DRIVER} ResourceSlice lists a device here, so its GPUs are not counted",
            f"Check that the DRA driver runs on the node:\n  {context.kubectl('get', 'resourceslices')}",
        )


def tainted_devices(context: NodeContext) -> Iterator[Finding]:
    devices = context.node.dra_devices or ()
    for taint in sorted({taint for device in devices for taint in device.taints}):
        names = [device.name for device in devices if taint in device.taints]
        slices = (
            "get",
            "resourceslices",
            f"--field-selector=spec.nodeName={context.node.name}",
            "-o",
            "yaml",
        )
        yield Finding(
            "device-taint",
            f"the taint {taint} keeps pods off {len(names)} of {len(devices)} DRA devices",
            f"It is on {some(names, 8)}. If the driver has set it, mend the GPU, and see the driver's log. "
            f"If this does not show it, it comes from a DeviceTaintRule:\n  {context.kubectl(*slices)}",
        )


def being_replaced(context: NodeContext) -> Iterator[Finding]:
    for pod in context.not_serving:
        if pod.terminating:
            remedy = "If no new pod follows, its events say why:" + context.command(pod, "describe")
            yield Finding("stopped", f"the plugin {pod.workload} is being stopped", remedy)


def some_unhealthy(context: NodeContext) -> Iterator[Finding]:
    node = context.node
    if node.gpus < node.capacity:
        pod = next((pod for pod in context.plugin_pods if pod.role.plugin_for in node.makers), None)
        command = pod and context.command(pod, "logs", "-c", pod.main)
        yield Finding(
            "unhealthy-gpus",
            f"only {node.gpus} of {node.capacity} GPUs can be used; the plugin reports the rest as unhealthy",
            "On the node, look for the GPU's errors in the kernel's log."
            + (f" The plugin's log names the device:{command}" if pod else ""),
            _log(pod, pod.main) if pod else None,
        )


def unfinished_installers(context: NodeContext) -> Iterator[Finding]:
    for pod in (pod for pod in context.pods if not pod.terminating):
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
                + context.command(pod, "logs", "--all-containers"),
            )


def evictions(context: NodeContext) -> Iterator[Finding]:
    accounts = {str(e.daemon_set): (e.daemon_set, e.message) for e in context.evictions} | {
        pod.workload: (pod.daemon_set, pod.eviction)
        for pod in context.plugin_pods
        if pod.eviction is not None
    }
    for workload, (daemon_set, account) in accounts.items():
        if _NOT_ABOUT_MEMORY.search(account):
            message = f"the plugin {workload} was evicted for lack of disk space or process ids"
            remedy = f"Free some on the node:\n  {context.kubectl('describe', 'node', context.node.name)}"
        else:
            message = f"the plugin {workload} was evicted"
            remedy = raise_memory(daemon_set, None, context.kubectl)
        yield Finding("evicted", message, remedy)


def two_plugins(context: NodeContext) -> Iterator[Finding]:
    live = [pod for pod in context.plugin_pods if pod.phase != "Failed"]
    for maker in sorted({pod.role.plugin_for for pod in live}):
        if len(names := sorted({pod.workload for pod in live if pod.role.plugin_for == maker})) > 1:
            yield Finding(
                "two-plugins",
                f"more than one plugin runs here, and they compete for the GPUs: {', '.join(names)}",
                "Remove all but one. This keeps the shipped plugin off the node:\n  "
                + context.kubectl(
                    "label", "node", context.node.name, "addonmgr/skip-nvidia-device-plugin=true"
                ),
            )


def out_of_memory(context: NodeContext, pod: Pod) -> Iterator[Finding]:
    if killed := next((container for container in pod.containers if container.oom_killed), None):
        message = f"the plugin {pod.workload} was OOMKilled"
        if "memory" in killed.resources.get("limits", {}):
            remedy = raise_memory(pod.daemon_set, killed, context.kubectl)
        elif pod.has_memory_limit:
            remedy = "Raise the limit for the whole pod, in the DaemonSet's spec.template.spec.resources."
        else:
            message += " without a memory limit, so the node ran out of memory"
            remedy = free_memory(pod.daemon_set, context.node.name, context.kubectl)
        yield Finding("oom-killed", message, remedy)


def not_running(context: NodeContext, pod: Pod) -> Iterator[Finding]:
    plugin = f"the plugin {pod.workload}"
    if pod.eviction is not None:
        return
    if stuck := next((c for c in pod.containers if c.waiting in PULL_FAILURES), None):
        yield Finding(
            "image-pull",
            f"{plugin} cannot pull its image {stuck.image}",
            "Check the image's name and the node's way to the registry, or use a mirror:"
            + context.command(pod, "describe"),
        )
    elif crashed := next((c for c in pod.containers if c.waiting == "CrashLoopBackOff" or c.failed), None):
        status = "" if crashed.exit_code is None else f" with exit status {crashed.exit_code}"
        run = () if crashed.failed else ("--previous",)
        yield Finding(
            "crash-loop",
            f"{plugin} is crash-looping{status}",
            f"{_check_the_node(pod)} Its log says more:"
            + context.command(pod, "logs", "-c", crashed.name, *run),
            _log(pod, crashed.name),
        )
    elif pod.phase != "Running" and not any(container.installing for container in pod.containers):
        yield Finding(
            "pending",
            f"{plugin} is {pod.phase}" + (f": {pod.pending_because}" if pod.pending_because else ""),
            "If it stays so, its events say what it waits for:" + context.command(pod, "describe"),
        )
    elif pod.phase == "Running" and (stopped := next((c for c in pod.containers if c.stopped), None)):
        yield Finding(
            "stopped",
            f"{plugin} has stopped" + (f" ({stopped.waiting})" if stopped.waiting else ""),
            "The kubelet starts it again. If it stays so, its events say why:"
            + context.command(pod, "describe"),
        )
    elif pod.phase == "Running" and (context.is_starting(pod) or not pod.ready):
        standing = "has only just started" if context.is_starting(pod) else "runs but is not Ready"
        yield Finding(
            "starting",
            f"{plugin} {standing}",
            "If it stays so, read its log:" + context.command(pod, "logs"),
        )


def nothing_advertised(context: NodeContext) -> Iterator[Finding]:
    if pod := next((pod for pod in context.plugin_pods if pod.phase == "Running"), None):
        # The kubelet marks the devices in the same way when a plugin hangs up.
        lost = "has lost its connection to the kubelet, or reports every GPU as unhealthy"
        offer = lost if context.node.capacity else "advertises no GPU"
        yield Finding(
            "nothing-advertised",
            f"the plugin {pod.workload} runs but {offer}",
            f"{_check_the_node(pod)} Its log says more:" + context.command(pod, "logs", "-c", pod.main),
            _log(pod, pod.main),
        )


def _log(pod: Pod, container: str) -> Log | None:
    return Log(pod, container) if pod.role.plugin_for == "nvidia" else None


def _check_the_node(pod: Pod) -> str:
    if pod.role.plugin_for != "nvidia":
        return "On the node, check the GPU's driver and the container runtime."
    return (
        "On the node, check that nvidia-smi lists the GPUs (the driver), and that the container runtime "
        "has nvidia (the container toolkit) as its default, or as the plugin's RuntimeClass."
    )


def no_plugin_pod(context: NodeContext) -> Iterator[Finding]:
    """Of several DaemonSets, the one that is nearest to landing here is taken to be meant."""
    if not context.plugins:
        yield Finding(
            "no-daemonset",
            "the device plugin's DaemonSet is missing from the cluster",
            "Add the shipped one to the addons directory:\n  addonmgr init /etc/kubernetes/addons",
        )
        return
    candidates = ((plugin, obstacles(plugin.pod_spec, context.node)) for plugin in context.plugins)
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
        yield _label_finding(context, absent, requirement)
    if not (found.taints or found.labels):
        reason = "it selects other nodes" if found.names_other_nodes else "no taint or label keeps it off"
        yield Finding(
            "no-pod",
            f"{absent}: {reason}",
            "See its settings, and its events for a quota or policy that refuses its pods:\n  "
            + context.kubectl("-n", plugin.namespace, "describe", f"daemonset/{plugin.name}"),
        )


def _label_finding(context: NodeContext, absent: str, requirement: Requirement) -> Finding:
    key, operator, values = requirement
    relabel = ("label", "node", context.node.name)
    if requirement.excludes:
        return Finding(
            "label",
            f"{absent}: the node's label {key}={context.node.labels[key]} rules it out",
            "If something else serves its GPUs (GKE, kOps, the GPU Operator, a DRA driver), look there. "
            f"If not:\n  {context.kubectl(*relabel, f'{key}-')}",
        )
    if operator in ("Gt", "Lt"):
        bound = f"{'above' if operator == 'Gt' else 'below'} {values[0]}"
        remedy = "Change the label or the DaemonSet's affinity."
        return Finding("label", f"{absent}: the node lacks a label {key} {bound}", remedy)
    return Finding(
        "label",
        f"{absent}: the node lacks the label {key}" + (f"={' or '.join(values)}" if values else ""),
        "If the node has a GPU, give its node group the label, or for now:\n  "
        + context.kubectl(*relabel, "--overwrite", f"{key}={values[0] if values else 'true'}"),
    )
