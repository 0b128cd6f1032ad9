"""Helm's hooks: what their annotations mean, when one has passed, and what one may replace."""

import re
from collections.abc import Iterable
from typing import Any

from addonmgr.core.health.conditions import Condition, health
from addonmgr.core.lookup import mapping_at
from addonmgr.core.model import JOB, POD, SET_LABEL, Hook, Json, Manifest, Ref
from addonmgr.core.object.live import summarise
from addonmgr.core.prune.rules import PROTECTED

HOOK = "helm.sh/hook"
INSTALL = ("pre-install", "post-install")
UPGRADE = ("pre-upgrade", "post-upgrade")
ROLLBACK = ("pre-rollback", "post-rollback")
DELETE = ("pre-delete", "post-delete")
RUN = frozenset({*INSTALL, *UPGRADE})
"""The events on the way to a new revision."""
KEPT = RUN | {*ROLLBACK, *DELETE}
NOT_FOR_INSTALL = (KEPT - RUN) | {"test", "test-success", "test-failure"}
AWAITED = (JOB, POD)
"""A hook of any other kind has passed once it is created."""
_STARTING = ("ContainerCreating", "PodInitializing")


def annotation(body: Any, key: str) -> str:
    return str(mapping_at(body, "metadata", "annotations").get(key) or "")


def events(body: Any) -> frozenset[str]:
    """Empty for an object that is no hook."""
    return _words(annotation(body, HOOK))


def as_hook(manifest: Manifest, body: Any) -> Hook:
    """With Helm's defaults."""
    number = re.fullmatch(r"[+-]?[0-9]{1,18}", annotation(body, f"{HOOK}-weight"))
    weight = int(number[0]) if number else 0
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


def is_at_work(ref: Ref, obj: Json, pods: Iterable[Json] = ()) -> bool:
    """A Job with its pods, or a Pod. One that cannot start, or waits to be restarted, is not."""
    if result(ref, obj) is not None:
        return False
    if ref.group_kind != JOB:
        return _is_at_work(obj.get("status", {}))
    status = obj.get("status", {})
    is_partly_done = status.get("succeeded") and not status.get("failed")
    return bool(status.get("ready") or is_partly_done) or any(_is_at_work(e.get("status", {})) for e in pods)


def _is_at_work(status: Json) -> bool:
    containers = [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]
    states = [each.get("state", {}) for each in containers]
    if status.get("phase") in ("Succeeded", "Failed"):
        return False
    if any(each.get("ready") for each in status.get("containerStatuses", ())) or any(
        "running" in e for e in states
    ):
        return True
    has_begun = status.get("phase") == "Running" or any("terminated" in each for each in states)
    return has_begun and all(e["waiting"].get("reason") in _STARTING for e in states if "waiting" in e)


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
