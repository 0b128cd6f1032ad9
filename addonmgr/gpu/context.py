"""One node's part of a survey, and whether the GPUs in its status can be believed."""

from collections.abc import Sequence
from dataclasses import dataclass

from addonmgr.gpu.nodes import Node
from addonmgr.gpu.workloads import DaemonSet, Eviction, Pod
from addonmgr.kube.kubectl import Kubectl

STARTING_SECONDS = 10
"""The kubelet reports its GPUs this often, so for so long after a plugin's start they tell nothing of it."""


@dataclass(frozen=True, slots=True)
class NodeContext:
    node: Node
    pods: Sequence[Pod]
    evictions: Sequence[Eviction]
    plugins: Sequence[DaemonSet]
    """All of the cluster's, whether or not they have a pod here."""
    kubectl: Kubectl
    now: float

    @property
    def plugin_pods(self) -> list[Pod]:
        return [pod for pod in self.pods if pod.role.plugin_for and not pod.terminating]

    @property
    def not_serving(self) -> list[Pod]:
        """Plugins' pods whose maker's GPUs are allocatable, although none of its plugins is running."""
        pods = [pod for pod in self.pods if pod.role.plugin_for in self.node.makers]
        served = {pod.role.plugin_for for pod in pods if self._serves(pod)}
        return [pod for pod in pods if pod.role.plugin_for not in served]

    @property
    def is_stale(self) -> bool:
        return self.node.silent or any(pod.outdated for pod in self.plugin_pods)

    @property
    def is_in_doubt(self) -> bool:
        return self.is_stale or bool(self.not_serving)

    def is_starting(self, pod: Pod) -> bool:
        """A plugin that keeps crashing runs for a moment at each start."""
        seconds = max(STARTING_SECONDS, pod.daemon_set.min_ready_seconds if pod.daemon_set else 0)
        return any(c.started_at and self.now < c.started_at + seconds for c in pod.containers)

    def _serves(self, pod: Pod) -> bool:
        is_stopped = pod.terminating or any(container.stopped for container in pod.containers)
        return pod.phase == "Running" and pod.ready and not is_stopped and not self.is_starting(pod)

    def command(self, pod: Pod, verb: str, *flags: str) -> str:
        """A kubectl command about the pod, on a line of its own."""
        return "\n  " + self.kubectl("-n", pod.namespace, verb, f"pod/{pod.name}", *flags)
