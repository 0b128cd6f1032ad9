"""The name and the content of the Addon object that shows one addon's status to kubectl."""

import re
from collections.abc import Iterator

from addonmgr.core.addon.status import AddonStatus
from addonmgr.core.health.conditions import Condition
from addonmgr.core.model import FIELD_MANAGER, Json, short_hash
from addonmgr.core.object.outcome import State
from addonmgr.core.text import printable
from addonmgr.daemon.addon_crd import ADDONS

_LABEL = "addonmgr/reports-on"
"""Names the set. The set label would make these look like objects that it had applied."""
_CONDITIONS = {"Ready": Condition.HEALTHY, "Reconciling": Condition.PROGRESSING, "Stalled": Condition.FAILED}
_LONGEST_MESSAGE = 1000
_NAME = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")


def is_valid_name(addon: str) -> bool:
    return len(addon) <= 253 and bool(_NAME.fullmatch(addon))


def own_name(set_name: str, addon: str) -> str:
    """For an addon whose name is not valid, or is another set's too."""
    words = "-".join(re.findall("[a-z0-9]+", addon.lower()))[:50].rstrip("-")
    return f"{words or 'addon'}-{short_hash(f'{set_name} {addon!a}')}"


def set_of(obj: Json) -> str:
    """The set that it reports on: "" if its label was removed, and "?" if it was made by hand."""
    metadata = obj["metadata"]
    is_report = any(each.get("manager") == FIELD_MANAGER for each in metadata.get("managedFields", ()))
    return str(metadata.get("labels", {}).get(_LABEL, "" if is_report else "?"))


def addon_object(
    name: str, set_name: str, status: AddonStatus, old: Json, written: list[Json], now: str
) -> Json:
    """`old` is the object in the cluster, if any, and `written` the conditions that we last gave it.

    Others' labels and annotations stay.
    """
    metadata, message = old.get("metadata", {"name": name}), printable(status.message)[:_LONGEST_MESSAGE]
    return {
        "apiVersion": ADDONS.api_version,
        "kind": ADDONS.kind,
        "metadata": metadata | {"labels": metadata.get("labels", {}) | {_LABEL: set_name}},
        "spec": {"set": set_name, "addon": printable(status.name)},
        "status": {
            "state": status.state.value,
            "health": status.health.value if status.health else "unknown",
            "version": printable(status.version),
            "revision": status.revision,
            "objects": status.objects,
            "readyObjects": status.ready,
            "ready": f"{status.ready}/{status.objects}",
            "message": message,
            "conditions": list(_conditions(status, message, _unedited_conditions(old) or written, now)),
        },
    }


def _unedited_conditions(obj: Json) -> list[Json]:
    """Another daemon's times stand, or two without an election would correct each other for ever."""
    is_edited = any(
        each.get("manager") != FIELD_MANAGER
        and "f:conditions" in each.get("fieldsV1", {}).get("f:status", ())
        for each in obj.get("metadata", {}).get("managedFields", ())
    )
    return [] if is_edited else obj.get("status", {}).get("conditions", [])


def _conditions(status: AddonStatus, message: str, before: list[Json], now: str) -> Iterator[Json]:
    since = {(each.get("type"), each.get("status")): each.get("lastTransitionTime") for each in before}
    for kind, health in _CONDITIONS.items():
        value = str(status.health is health) if status.health else "Unknown"
        yield {
            "type": kind,
            "status": value,
            "reason": _reason(status),
            "message": message if kind == "Ready" or value == "True" else "",
            "lastTransitionTime": since.get((kind, value)) or now,
        }


def _reason(status: AddonStatus) -> str:
    if status.state is State.FAILED:
        return "SyncFailed"
    if status.health is Condition.FAILED:
        return "Unhealthy"
    return (status.health if status.health and status.state is not State.BLOCKED else status.state).title()
