"""How to give a plugin more memory, and whether the raise will last; or how to spare it a full node."""

import json
import math

from addonmgr.core.model import SETTINGS_FILE, Mode
from addonmgr.core.object.modes import UnknownMode, mode_of
from addonmgr.gpu.workloads import Container, DaemonSet
from addonmgr.kube.kubectl import Kubectl
from addonmgr.kube.quantity import amount

_MEBIBYTE = 1024 * 1024
_LEAST_RAISE = 256 * _MEBIBYTE


def raise_memory(daemon_set: DaemonSet | None, killed: Container | None, kubectl: Kubectl) -> str:
    """Without a container that was killed, the raise is for the first one."""
    if daemon_set is None:
        return "Raise the memory in the manifest that makes this pod; no DaemonSet does."
    places = {
        container["name"]: (f"/spec/template/spec/{key}/{index}/resources", container.get("resources", {}))
        for key in ("containers", "initContainers")
        for index, container in enumerate(daemon_set.pod_spec.get(key, ()))
    }
    name = killed.name if killed and killed.name in places else next(iter(places))
    pointer, declared = places[name]
    # The pod's can differ from the template's, through a LimitRange or a rollout under way.
    present = [
        (kind, amount(resources[kind]["memory"]))
        for resources in (declared, killed.resources if killed else {})
        for kind in ("requests", "limits")
        if "memory" in resources.get(kind, {})
    ]
    size = math.ceil(max([_LEAST_RAISE, *(2 * value for _, value in present)]) / _MEBIBYTE)
    kinds = ["requests", "limits"] if any(kind == "limits" for kind, _ in present) else ["requests"]
    command = kubectl(
        *("-n", daemon_set.namespace, "set", "resources", f"daemonset/{daemon_set.name}", "-c", name),
        *(f"--{kind}=memory={size}Mi" for kind in kinds),
    )
    return f"Raise its memory:\n  {command}\n{_outlook(daemon_set, pointer)}"


def free_memory(daemon_set: DaemonSet | None, node: str, kubectl: Kubectl) -> str:
    """A larger request would not help: it reserves nothing against pods that use more than theirs."""
    remedy = (
        "Set memory limits on the node's other pods, and raise the kubelet's systemReserved and "
        f"evictionHard. This shows which pods have no limit:\n  {kubectl('describe', 'node', node)}"
    )
    if daemon_set and daemon_set.pod_spec.get("priorityClassName") == "system-node-critical":
        return remedy
    return f"Give it priorityClassName: system-node-critical, so that it is killed last.\n{remedy}"


def _outlook(daemon_set: DaemonSet, pointer: str) -> str:
    try:
        mode = mode_of(daemon_set.labels)
    except UnknownMode as error:
        return f"Whether that will stick depends on the DaemonSet's mode label, but {error}."
    match mode:
        case Mode.ENSURE_EXISTS:
            return "That will stick, because the DaemonSet is EnsureExists."
        case Mode.RECONCILE:
            # YAML would read a name such as `no` or `1` as something else.
            target = f"{{kind: DaemonSet, name: {json.dumps(daemon_set.name)}}}"
            return (
                "That will be reverted, because the DaemonSet is Reconcile, "
                f"unless the {SETTINGS_FILE} in its folder has:\n"
                f"  ignore: [{{target: {target}, paths: [{pointer}]}}]"
            )
    return "The DaemonSet is no addon, so make the same change in whatever installed it."
