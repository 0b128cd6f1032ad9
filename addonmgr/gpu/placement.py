"""Why a DaemonSet puts no pod on a node, by the DaemonSet controller's rules."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from addonmgr.core.model import Json
from addonmgr.gpu.nodes import Node, Taint
from addonmgr.gpu.workloads import node_selector_terms

# The controller adds these tolerations to every pod that it makes.
_ALWAYS_TOLERATED = {
    ("node.kubernetes.io/not-ready", "NoExecute"),
    ("node.kubernetes.io/unreachable", "NoExecute"),
    ("node.kubernetes.io/disk-pressure", "NoSchedule"),
    ("node.kubernetes.io/memory-pressure", "NoSchedule"),
    ("node.kubernetes.io/pid-pressure", "NoSchedule"),
    ("node.kubernetes.io/unschedulable", "NoSchedule"),
}
_TOLERATED_ON_HOST_NETWORK = ("node.kubernetes.io/network-unavailable", "NoSchedule")


class Requirement(NamedTuple):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    @property
    def excludes(self) -> bool:
        return self.operator in ("NotIn", "DoesNotExist")

    def met_by(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "In" | "NotIn":
                return (value in self.values) == (self.operator == "In")
            case "Exists" | "DoesNotExist":
                return (value is not None) == (self.operator == "Exists")
        if not (value and value.isdecimal() and self.values[0].removeprefix("-").isdecimal()):
            return False
        return int(value) > int(self.values[0]) if self.operator == "Gt" else int(value) < int(self.values[0])


@dataclass(frozen=True, slots=True)
class Obstacles:
    taints: tuple[Taint, ...]
    labels: tuple[Requirement, ...]
    names_other_nodes: bool
    """It picks nodes by name, or no term of its affinity could match any."""

    def __len__(self) -> int:
        return len(self.taints) + len(self.labels) + self.names_other_nodes


def obstacles(pod_spec: Json, node: Node) -> Obstacles:
    """Of the affinity's alternatives, the first that is nearest to being met."""
    unmet = [requirement for requirement in _node_selector(pod_spec) if not requirement.met_by(node.labels)]
    elsewhere = pod_spec.get("nodeName", node.name) != node.name
    if (terms := node_selector_terms(pod_spec)) is not None:
        alternatives = [
            _unmet(term.get("matchExpressions", []), node.labels)
            for term in terms
            if term and not _unmet(term.get("matchFields", []), {"metadata.name": node.name})
        ]
        unmet = unmet + min(alternatives or [[]], key=len)
        elsewhere = elsewhere or not alternatives
    taints = tuple(taint for taint in node.taints if not _tolerates(pod_spec, taint))
    return Obstacles(taints, tuple(unmet), elsewhere)


def may_share_a_node(one: Json, other: Json) -> bool:
    """Whether some set of labels would bring both pods to a node."""
    return any(_can_be_met(a + b) for a, b in product(_alternatives(one), _alternatives(other)))


def _alternatives(pod_spec: Json) -> list[list[Requirement]]:
    terms = node_selector_terms(pod_spec) or [{}]
    return [_node_selector(pod_spec) + _requirements(term.get("matchExpressions", [])) for term in terms]


def _can_be_met(requirements: list[Requirement]) -> bool:
    """Each key is tried absent, with each value that is named and its neighbours, and with another."""
    named = {value for requirement in requirements for value in requirement.values}
    near = {str(int(value) + step) for value in named if value.isdecimal() for step in (-1, 1)}
    return all(
        any(
            all(requirement.met_by(labels) for requirement in requirements if requirement.key == key)
            for labels in ({}, *({key: value} for value in (*named, *near, "(another)")))
        )
        for key in {requirement.key for requirement in requirements}
    )


def _node_selector(pod_spec: Json) -> list[Requirement]:
    return [Requirement(key, "In", (value,)) for key, value in pod_spec.get("nodeSelector", {}).items()]


def _requirements(expressions: list[Json]) -> list[Requirement]:
    return [Requirement(e["key"], e["operator"], tuple(e.get("values", ()))) for e in expressions]


def _unmet(expressions: list[Json], labels: Mapping[str, str]) -> list[Requirement]:
    return [requirement for requirement in _requirements(expressions) if not requirement.met_by(labels)]


def _tolerates(pod_spec: Json, taint: Taint) -> bool:
    kind = taint.key, taint.effect
    if kind in _ALWAYS_TOLERATED or (kind == _TOLERATED_ON_HOST_NETWORK and pod_spec.get("hostNetwork")):
        return True
    return any(
        toleration.get("key", taint.key) == taint.key
        and toleration.get("effect", taint.effect) == taint.effect
        and (toleration.get("operator") == "Exists" or toleration.get("value", "") == taint.value)
        for toleration in pod_spec.get("tolerations", ())
    )
