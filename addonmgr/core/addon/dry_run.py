"""Which refusals of a dry run hold an upgrade back. It cannot judge what the same upgrade may cure."""

import re
from collections.abc import Collection
from typing import NamedTuple

from addonmgr.core.model import NAMESPACE, Ref
from addonmgr.core.object.order import is_custom
from addonmgr.core.prune.rules import SERVICE, can_refuse_others

_RBAC = "rbac.authorization.k8s.io"


class Upgrade(NamedTuple):
    changed: Collection[Ref]
    """The objects that it creates or changes."""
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


def holds_back(refusal: Refusal, upgrade: Upgrade) -> bool:
    ref, message = refusal.ref, refusal.message
    others = [each for each in (*upgrade.changed, *upgrade.pruned) if each != ref]
    # A namespace's labels choose its policies.
    changes_rules = any(can_refuse_others(e) or e == Ref(*NAMESPACE, "", ref.namespace) for e in others)
    if refusal.is_denial:
        return refusal.is_permanent and not (changes_rules or _changes_the_judge(refusal, upgrade, others))
    if "already allocated" in message:
        return not any(each.group_kind == SERVICE for each in others)
    if "exceeded quota" in message:
        return not (changes_rules or any(_may_free_quota(each, ref, upgrade) for each in others))
    if refusal.is_forbidden:
        return not (changes_rules or "terminat" in message or any(each.group == _RBAC for each in others))
    return refusal.is_permanent


def _may_free_quota(other: Ref, ref: Ref, upgrade: Upgrade) -> bool:
    return (other.group_kind, other.namespace) == (ref.group_kind, ref.namespace) and other in upgrade.pruned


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
