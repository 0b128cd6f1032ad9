"""Helm's hooks: what their annotations mean, when one has passed, and what one may replace."""

from contextlib import suppress
from typing import Any

from addonmgr.core.health.conditions import Condition, health
from addonmgr.core.model import JOB, SET_LABEL, Hook, Json, Manifest, Ref
from addonmgr.core.object.live import summarise
from addonmgr.core.object.normalise import mappings_at
from addonmgr.core.prune.rules import PROTECTED

HOOK = "helm.sh/hook"
RUN = frozenset({"pre-install", "post-install", "pre-upgrade", "post-upgrade"})
"""The events on the way to a new revision."""
KEPT = RUN | {"pre-rollback", "post-rollback", "pre-delete", "post-delete"}
NOT_FOR_INSTALL = (KEPT - RUN) | {"test", "test-success", "test-failure"}
AWAITED = (JOB, ("", "Pod"))
"""A hook of any other kind has passed once it is created."""


def annotation(body: Any, key: str) -> str:
    return str(next(mappings_at(body, "metadata", "annotations"), {}).get(key) or "")


def events(body: Any) -> frozenset[str]:
    """Empty for an object that is no hook."""
    return _words(annotation(body, HOOK))


def as_hook(manifest: Manifest, body: Any) -> Hook:
    """With Helm's defaults."""
    weight = 0
    with suppress(ValueError):
        weight = int(annotation(body, f"{HOOK}-weight"))
    policies = _words(annotation(body, f"{HOOK}-delete-policy")) or frozenset({"before-hook-creation"})
    return Hook(manifest, events(body) & KEPT, weight, policies)


def result(ref: Ref, obj: Json) -> str | None:
    """For a Job or a Pod: why it failed, "" if it passed, and None while it runs."""
    if ref.group_kind != JOB:
        status = obj.get("status", {})
        failure = f"it has failed: {status.get('message') or 'see its log'}"
        return {"Succeeded": "", "Failed": failure}.get(status.get("phase", ""))
    # A Job that is being deleted still has its conditions.
    found = health(JOB, obj | {"metadata": {}})
    return {Condition.HEALTHY: "", Condition.FAILED: found.message}.get(found.condition)


def is_running(ref: Ref, obj: Json) -> bool:
    """One whose pod cannot start is not."""
    status = obj.get("status", {}) if ref.group_kind in AWAITED else {}
    return bool(status.get("ready")) or any(each["ready"] for each in status.get("containerStatuses", ()))


def may_overwrite(ref: Ref, obj: Json, set_name: str) -> bool:
    """An earlier hook, what this set applied before the chart made it one, or a kind that others share."""
    holder = obj["metadata"].get("labels", {}).get(SET_LABEL)
    return ref.group_kind in PROTECTED or (holder == set_name if holder else bool(annotation(obj, HOOK)))


def may_delete(ref: Ref, obj: Json) -> bool:
    """Helm would delete the others too, and with them other people's objects or data."""
    live = summarise(obj)
    return not (ref.group_kind in PROTECTED or live.opted_out or live.set_name)


def _words(text: str) -> frozenset[str]:
    return frozenset(filter(None, (word.strip().lower() for word in text.split(","))))
