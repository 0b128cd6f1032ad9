"""What a change does to one addon, in the terms that a reviewer decides on."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from addonmgr.core.addon.version import image_change
from addonmgr.core.model import CRD
from addonmgr.core.object.normalise import mappings_at
from addonmgr.core.object.outcome import Action, Outcome, State
from addonmgr.core.text import count

_RBAC = "rbac.authorization.k8s.io"
_ROLLING = {("apps", "Deployment"), ("apps", "DaemonSet"), ("apps", "StatefulSet")}
_VERSION_LABEL = re.compile(
    r"(/spec/jobTemplate)?(/spec/template)?/metadata/labels/(helm\.sh~1chart|chart|([^/]+~1)?version)"
)
DELETIONS = (Action.PRUNED.value, Action.RECREATED.value)


class AddonChanges(NamedTuple):
    name: str
    versions: tuple[str, str]
    """Before and after."""
    outcomes: Sequence[Outcome]
    """Each has something to show. One without an action is paused, is kept as it is, or is a hook."""
    hooks: Sequence[str] = ()
    """Those that would run."""
    encrypted: Sequence[str] = ()
    """What has become of each encrypted file that cannot be read."""
    restarts: Sequence[str] = ()
    """The workloads that restart although no outcome shows it."""

    @property
    def counts(self) -> str:
        counts = Counter(each.action for each in self.outcomes)
        return (
            ", ".join(f"{counts[each]} {each}" for each in Action if counts[each]) or "no object is written"
        )

    def summary(self) -> dict[str, list[str]]:
        """Its lines by their topic, the weightiest first."""
        acts = [each for each in self.outcomes if each.action]
        deleted = [each for each in acts if each.action in DELETIONS]
        real = [each for each in acts if each not in deleted and not is_version_only(each)]
        rbac = [each for each in real if each.ref.group == _RBAC]
        crds = [each for each in real if each.ref.group_kind == CRD]
        others = [each for each in real if each.ref.group != _RBAC and each.ref.group_kind != CRD]
        images = (pair for each in self.outcomes if each.action or self._runs(each) for pair in each.images)
        old, new = self.versions
        labelled = len(acts) - len(deleted) - len(real)
        lines = {
            "version": [f"{old or '(none)'} -> {new or '(none)'}"] if old != new else [],
            "image": list(dict.fromkeys(image_change(*pair) for pair in images)),
            **{action: _names(e for e in deleted if e.action == action) for action in DELETIONS},
            "restarts": sorted({*_names(filter(_restarts, acts)), *self.restarts}),
            "hook": list(self.hooks),
            "rbac": [f"{each.ref} ({each.action})" for each in rbac],
            "crd": [f"{each.ref.name} ({each.action})" for each in crds],
            "encrypted": list(self.encrypted),
            "kept": _names(each for each in self.outcomes if each.state is State.KEPT),
            "paused": _names(each for each in self.outcomes if each.state is State.PAUSED),
            **{a.value: _names(e for e in others if e.action is a) for a in Action if a not in DELETIONS},
            "labels": [f"only version labels change in {count(labelled, 'object')}"] if labelled else [],
        }
        return {topic: each for topic, each in lines.items() if each}

    def _runs(self, outcome: Outcome) -> bool:
        return any(each.startswith(f"{outcome.ref.kind} {outcome.ref.name} (") for each in self.hooks)


def is_version_only(outcome: Outcome) -> bool:
    is_edit = (
        outcome.fields and outcome.action is not Action.RECREATED and not (outcome.drift or outcome.warnings)
    )
    return bool(is_edit) and all(map(_VERSION_LABEL.fullmatch, outcome.fields))


def _names(outcomes: Iterable[Outcome]) -> list[str]:
    return [str(each.ref) for each in outcomes]


def _restarts(outcome: Outcome) -> bool:
    if outcome.ref.group_kind not in _ROLLING or not (outcome.before and outcome.after):
        return False
    on_delete = any(e.get("type") == "OnDelete" for e in mappings_at(outcome.after, "spec", "updateStrategy"))
    is_rolled = any(f"{each}/".startswith("/spec/template/") for each in outcome.fields) and not on_delete
    return is_rolled or outcome.action is Action.RECREATED
