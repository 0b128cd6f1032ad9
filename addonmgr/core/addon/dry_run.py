"""Which refusals of a dry run hold an upgrade back. It cannot judge what the same upgrade may cure."""

import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

from addonmgr.core.model import NAMESPACE, Ref
from addonmgr.core.object.order import is_custom
from addonmgr.core.prune.rules import can_refuse_others

_VERSION_LABELS = ("app.kubernetes.io~1version", "helm.sh~1chart")
_CONSULTED = ("rbac.authorization.k8s.io", "storage.k8s.io", "scheduling.k8s.io", "node.k8s.io")
"""The groups whose objects the server's own admission looks at."""


class Upgrade(NamedTuple):
    changed: Collection[Ref] = ()
    """The objects that it changes in substance."""
    created: Collection[Ref] = ()
    pruned: Collection[Ref] = ()
    webhooks: Collection[str] = ()
    """The names of those that its addon serves."""


class Refusal(NamedTuple):
    ref: Ref
    message: str
    is_permanent: bool = True
    is_forbidden: bool = False
    is_denial: bool = False
    """By a webhook or an admission policy."""
    parameter: str = ""
    """The name of the object that the policy takes its parameters from."""
    crd: Ref | None = None


def is_substantial(ref: Ref, fields: Iterable[str]) -> bool:
    """Vendors put the version in each object's labels. But a namespace's other labels choose its policies."""
    if ref.group_kind == NAMESPACE:
        return any(not each.endswith(_VERSION_LABELS) for each in fields)
    return any(not each.startswith("/metadata/") for each in fields)


def holds_back(refusal: Refusal, upgrade: Upgrade) -> bool:
    ref, message = refusal.ref, refusal.message
    freeing = [each for each in (*upgrade.changed, *upgrade.pruned) if each != ref]
    others = [*freeing, *(each for each in upgrade.created if each != ref)]
    if refusal.crd in others:
        return False
    changes_rules = any(can_refuse_others(e) or e == Ref(*NAMESPACE, "", ref.namespace) for e in others)
    if refusal.is_denial:
        return refusal.is_permanent and not (changes_rules or _changes_the_judge(refusal, upgrade, others))
    # An address, a share of a quota, or being the default class.
    may_be_freed = any(each.group_kind == ref.group_kind for each in freeing)
    if "already allocated" in message:
        return not may_be_freed
    if refusal.is_forbidden:
        is_consulted = "exceeded quota" not in message and any(each.group in _CONSULTED for each in others)
        return not (changes_rules or may_be_freed or is_consulted or "terminat" in message)
    return refusal.is_permanent


def _changes_the_judge(refusal: Refusal, upgrade: Upgrade, others: list[Ref]) -> bool:
    """A policy's parameters, a policy engine's custom resource, or the pods behind a webhook."""
    words = set(re.findall(r"[\w.-]*\w", refusal.message)) - {refusal.ref.name}
    is_own_webhook = not words.isdisjoint(upgrade.webhooks)
    return any(
        each.name == refusal.parameter
        or (is_custom(each.group_kind) and each.name in words)
        or (is_own_webhook and each.group == "apps")
        for each in others
    )
