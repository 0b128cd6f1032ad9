"""What a change does to one addon, in the terms that a reviewer decides on."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from addonmgr.core.lookup import mappings_at
from addonmgr.core.model import CRD, ROLLED
from addonmgr.core.object.drift import is_version_label
from addonmgr.core.object.images import image_change
from addonmgr.core.object.outcome import Action, Outcome, State
from addonmgr.core.text import count

_RBAC = "rbac.authorization.k8s.io"
_IMAGE = re.compile(r".*[cC]ontainers/\d+/image")
DELETIONS = (Action.PRUNED.value, Action.RECREATED.value)


class AddonChanges(NamedTuple):
    name: str
    versions: tuple[str, str]
    """Before and after."""
    outcomes: Sequence[Outcome]
    """Each has something to show. One without an action is paused, kept or refused, or is a hook (`GONE`)."""
    hooks: Sequence[str] = ()
    """Those that would run."""
    encrypted: Sequence[str] = ()
    """What has become of each encrypted file that cannot be read."""
    restarts: Sequence[str] = ()
    """The workloads that restart although no outcome shows it."""
    settings: Sequence[str] = ()

    @property
    def is_sent(self) -> bool:
        """More than settings differ."""
        return bool(self.outcomes or self.hooks or self.encrypted or self.restarts)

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
        real = [each for each in acts if each.action not in DELETIONS and not is_version_only(each)]
        hooks = [e for e in self.outcomes if e.state is State.GONE and not (e.action or is_version_only(e))]
        rbac = [each for each in (*real, *hooks) if each.ref.group == _RBAC]
        crds = [each for each in (*real, *hooks) if each.ref.group_kind == CRD]
        others = [each for each in real if each.ref.group != _RBAC and each.ref.group_kind != CRD]
        images = (line for each in (*acts, *hooks) for line in _images(each))
        old, new = self.versions
        labelled = len(acts) - len(deleted) - len(real)
        lines = {
            "version": [f"{old or '(none)'} -> {new or '(none)'}"] if old != new else [],
            "image": list(dict.fromkeys(images)),
            **{action: _names(e for e in deleted if e.action == action) for action in DELETIONS},
            "restarts": sorted({*_names(filter(_restarts, acts)), *self.restarts}),
            "hook": [*self.hooks, *(f"{e.ref} ({_what(e)})" for e in hooks if not (e in rbac or e in crds))],
            "rbac": [f"{each.ref} ({_what(each)})" for each in rbac],
            "crd": [f"{each.ref.name} ({_what(each)})" for each in crds],
            "encrypted": list(self.encrypted),
            "settings": list(self.settings),
            "refused": _names(each for each in self.outcomes if each.state is State.FAILED),
            "kept": _names(each for each in self.outcomes if each.state is State.KEPT),
            "paused": _names(each for each in self.outcomes if each.state is State.PAUSED),
            **{a.value: _names(e for e in others if e.action is a) for a in Action if a not in DELETIONS},
            "labels": [f"only version labels change in {count(labelled, 'object')}"] if labelled else [],
        }
        return {topic: each for topic, each in lines.items() if each}


def is_version_only(outcome: Outcome) -> bool:
    is_edit = (
        outcome.fields and outcome.action is not Action.RECREATED and not (outcome.drift or outcome.warnings)
    )
    return bool(is_edit) and all(map(is_version_label, outcome.fields))


def _what(outcome: Outcome) -> str:
    return outcome.action or f"a hook, {outcome.message}"


def _images(outcome: Outcome) -> list[str]:
    """An object that an encrypted file has flowed into tells none."""
    is_hidden = not outcome.images and any(map(_IMAGE.fullmatch, outcome.fields)) and not outcome.drift
    return [f"(hidden) in {outcome.ref}"] if is_hidden else [image_change(*pair) for pair in outcome.images]


def _names(outcomes: Iterable[Outcome]) -> list[str]:
    return [str(each.ref) for each in outcomes]


def _restarts(outcome: Outcome) -> bool:
    if outcome.ref.group_kind not in ROLLED or not (outcome.before and outcome.after):
        return False
    on_delete = any(e.get("type") == "OnDelete" for e in mappings_at(outcome.after, "spec", "updateStrategy"))
    is_rolled = any(f"{each}/".startswith("/spec/template/") for each in outcome.fields) and not on_delete
    return is_rolled or outcome.action is Action.RECREATED
