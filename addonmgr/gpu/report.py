"""From a survey to each node's state and findings, and to the verdict on the cluster."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from addonmgr.core.text import count
from addonmgr.gpu.advice import Finding
from addonmgr.gpu.causes import diagnose
from addonmgr.gpu.context import NodeContext
from addonmgr.gpu.nodes import GpuState, Label, Node, state_of
from addonmgr.gpu.survey import Survey
from addonmgr.gpu.workloads import Eviction, Pod
from addonmgr.kube.kubectl import Kubectl


@dataclass(frozen=True, slots=True)
class Criteria:
    min_gpus: int = 0
    all_nodes: bool = False
    gpu_labels: tuple[Label, ...] = ()
    confirmed: bool = False
    """A node is not ready on its own word: its status must be fresh, and its plugin must be running."""


@dataclass(frozen=True, slots=True)
class NodeReport:
    node: Node
    state: GpuState
    findings: tuple[Finding, ...]

    @property
    def usable(self) -> int:
        return self.node.gpus if self.state in (GpuState.READY, GpuState.DRA) else 0


@dataclass(frozen=True, slots=True)
class GpuReport:
    nodes: Sequence[NodeReport]
    """Problems first."""
    failures: Sequence[str]
    """Each criterion that is not met."""
    unchecked: Sequence[str] = ()

    @property
    def usable(self) -> int:
        return sum(report.usable for report in self.nodes)

    @property
    def summary(self) -> str:
        states = Counter(report.state for report in self.nodes)
        nodes = ", ".join(f"{states[state]} {state}" for state in GpuState if states[state]) or "none"
        return f"{count(self.usable, 'GPU')} usable. Nodes: {nodes}."


def assess(survey: Survey, criteria: Criteria, kubectl: Kubectl) -> GpuReport:
    pods: dict[str, list[Pod]] = defaultdict(list)
    evictions: dict[str, list[Eviction]] = defaultdict(list)
    for pod in survey.pods:
        pods[pod.node].append(pod)
    for eviction in survey.evictions:
        evictions[eviction.node].append(eviction)
    reports = []
    for node in survey.nodes:
        state = state_of(node, criteria.gpu_labels)
        context = NodeContext(
            node, pods[node.name], evictions[node.name], survey.plugins, kubectl, survey.now
        )
        if criteria.confirmed and state in (GpuState.READY, GpuState.DRA) and context.is_in_doubt:
            state = GpuState.WAITING
        # Two pods of one DaemonSet, as during a surge, would say the same twice.
        findings = {finding.message: finding for finding in diagnose(context, state, criteria.all_nodes)}
        reports.append(NodeReport(node, state, tuple(findings.values())))
    order = list(GpuState)
    reports.sort(key=lambda report: (not report.findings, order.index(report.state), report.node.name))
    return GpuReport(reports, _failures(reports, criteria), survey.unchecked)


def _failures(reports: Sequence[NodeReport], criteria: Criteria) -> list[str]:
    states = Counter(report.state for report in reports)
    usable = sum(report.usable for report in reports)
    failures = []
    if states[GpuState.WAITING]:
        failures.append(f"{count(states[GpuState.WAITING], 'node')} waiting")
    if criteria.all_nodes and states[GpuState.NO_GPU]:
        failures.append(f"{count(states[GpuState.NO_GPU], 'node')} without a GPU (--all-nodes)")
    if usable < criteria.min_gpus:
        failures.append(f"fewer than {count(criteria.min_gpus, 'GPU')} usable (--min-gpus)")
    return failures


def fold(reports: Sequence[NodeReport]) -> list[list[NodeReport]]:
    """Nodes of which the same is to be said, in the order of their first."""
    groups: dict[object, list[NodeReport]] = defaultdict(list)
    for report in reports:
        messages = (finding.message for finding in report.findings)
        groups[report.state, report.node.gpus, *messages].append(report)
    return list(groups.values())
