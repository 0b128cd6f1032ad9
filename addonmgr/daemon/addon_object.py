"""The name and the content of the Addon object that shows one addon's status to kubectl."""

import re
from collections.abc import Iterator

from addonmgr.core.addon.state import Command, Verb
from addonmgr.core.addon.status import AddonStatus, Wait, Wanted
from addonmgr.core.addon.status_json import what_waits
from addonmgr.core.columns import cut
from addonmgr.core.health.conditions import Condition
from addonmgr.core.model import FIELD_MANAGER, Json, short_hash
from addonmgr.core.object.outcome import State
from addonmgr.core.text import printable
from addonmgr.core.timestamps import seconds
from addonmgr.daemon.addon_crd import ADDONS

_LABEL = "addonmgr/reports-on"
"""Names the set. The set label would make these look like objects that it had applied."""
_LONGEST_MESSAGE = 2000
_VERSION_WIDTH, _SUMMARY_WIDTH = 18, 24
"""With these, `kubectl get addons` fits 120 columns while no name is longer than 31."""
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
    metadata, message = old.get("metadata", {"name": name}), _text(status.message)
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
            **_storable(what_waits(status)),
            "columns": {
                "version": cut(printable(status.version), _VERSION_WIDTH),
                "summary": cut(printable(_summary(status)), _SUMMARY_WIDTH),
            },
            "conditions": list(_conditions(status, message, _unedited_conditions(old) or written, now)),
        },
    }


def _storable(fields: Json) -> Json:
    """The server drops nulls, and an object that differs from what we sent would be written again."""
    return {
        key: _storable(value)
        if isinstance(value, dict)
        else _text(value)
        if isinstance(value, str)
        else value
        for key, value in fields.items()
        if value is not None
    }


def _text(words: str) -> str:
    return printable(words)[:_LONGEST_MESSAGE]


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
    is_stalled = status.health is Condition.FAILED or status.waits(
        Wait.ROLLED_BACK, Wait.REFUSED, Wait.HOOK_FAILED
    )
    truths = {
        "Ready": status.is_ready,
        "Reconciling": not (status.is_ready or is_stalled),
        "Stalled": is_stalled,
    }
    for kind, is_true in truths.items():
        value = str(is_true) if status.health or status.wanted else "Unknown"
        yield {
            "type": kind,
            "status": value,
            "reason": _reason(status),
            "message": message if kind == "Ready" or value == "True" else "",
            "lastTransitionTime": since.get((kind, value)) or now,
        }


def _reason(status: AddonStatus) -> str:
    if status.rollback:
        return "RolledBack"
    if status.waits(Wait.REFUSED):
        return "Refused"
    if status.state is State.FAILED:
        return "SyncFailed"
    if status.health is Condition.FAILED:
        return "Unhealthy"
    if status.waits(Wait.PAUSED) or (status.culprit and status.culprit.is_put_off):
        return "Paused"
    if not status.health or status.state is State.BLOCKED:
        return status.state.title()
    return "Healthy" if status.is_ready else "Progressing"


def _summary(status: AddonStatus) -> str:
    """The pods' reason, or else that of the conditions."""
    culprit = status.culprit
    if culprit and culprit.health and culprit.remedy and not status.rollback:
        return culprit.health.message.partition(":")[0]
    return "Paused" if status.is_ready and status.is_paused else _reason(status)


def status_of(obj: Json) -> AddonStatus:
    """What an Addon object says. Anyone may have edited it, and then it says nothing."""
    name, said = obj.get("spec", {}).get("addon") or obj["metadata"]["name"], obj.get("status", {})
    try:
        wanted = said.get("wanted")
        return AddonStatus(
            name,
            said["revision"],
            State(said["state"]),
            said["objects"],
            said["readyObjects"],
            None if said["health"] == "unknown" else Condition(said["health"]),
            said["version"],
            said["message"],
            wanted=Wanted(wanted.get("revision", ""), wanted.get("version", ""), Wait(wanted["reason"]))
            if wanted
            else None,
            rollback=_command(Verb.ROLLBACK, said.get("rollback")),
            pause=_command(Verb.PAUSE, said.get("pause")),
            why_no_rollback=said.get("whyNoRollback", ""),
        )
    except (KeyError, ValueError):
        return AddonStatus(name, "", State.UNKNOWN, 0, message="its Addon object cannot be understood")


def _command(verb: Verb, said: Json | None) -> Command | None:
    if not said:
        return None
    return Command(
        verb, said["by"], seconds(said["time"]), said.get("reason", ""), seconds(said.get("until"))
    )
