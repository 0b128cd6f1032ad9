"""The Addon objects, which show each addon's status to kubectl: their CRD, their names and their content."""

import re

from addonmgr.core.addon import AddonStatus
from addonmgr.core.health import Condition
from addonmgr.core.model import Json
from addonmgr.core.outcome import State
from addonmgr.core.revision import short_hash
from addonmgr.core.text import printable
from addonmgr.kube.resource import CRDS, Resource

ADDONS = Resource("addonmgr.internal", "v1", "Addon", "addons", namespaced=False)
ROLES = Resource("rbac.authorization.k8s.io", "v1", "ClusterRole", "clusterroles", namespaced=False)
REPORT_LABEL = "addonmgr/reports-on"
"""Names the set. The set label would make these look like objects that it had applied."""
EDITION = "addonmgr/edition"
"""Of the CRD and the role. Only a higher one replaces them, so that two releases do not take turns."""

_LONGEST_MESSAGE = 1000
_NAME = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
_TEXT, _NUMBER = {"type": "string"}, {"type": "integer"}


def _fields(description: str, **properties: Json) -> Json:
    return {"type": "object", "description": description, "properties": properties}


_CONDITION = _fields(
    "A standard condition.", type=_TEXT, status=_TEXT, reason=_TEXT, message=_TEXT, lastTransitionTime=_TEXT
)
_SCHEMA = _fields(
    "A report on one addon. Editing or deleting it changes nothing: addonmgr puts it back.",
    spec=_fields("Which addon this is.", set=_TEXT, addon=_TEXT),
    status=_fields(
        "What `addonmgr status` shows for it.",
        **dict.fromkeys(("state", "health", "version", "revision", "ready", "message"), _TEXT),
        objects=_NUMBER,
        readyObjects=_NUMBER,
        conditions={"type": "array", "items": _CONDITION},
    ),
)
_COLUMNS = [
    {"name": "Ready", "type": "string", "jsonPath": '.status.conditions[?(@.type=="Ready")].status'},
    {"name": "Version", "type": "string", "jsonPath": ".status.version"},
    {"name": "Revision", "type": "string", "jsonPath": ".status.revision"},
    {"name": "Objects", "type": "string", "jsonPath": ".status.ready"},
    {"name": "Message", "type": "string", "jsonPath": ".status.message"},
    {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
    {"name": "Set", "type": "string", "jsonPath": ".spec.set", "priority": 1},
    {"name": "Addon", "type": "string", "jsonPath": ".spec.addon", "priority": 1},
]
DEFINITION: Json = {
    "apiVersion": CRDS.api_version,
    "kind": CRDS.kind,
    "metadata": {"name": f"{ADDONS.plural}.{ADDONS.group}", "annotations": {EDITION: "1"}},
    "spec": {
        "group": ADDONS.group,
        "scope": "Cluster",
        "names": {"kind": ADDONS.kind, "plural": ADDONS.plural, "singular": "addon"},
        "versions": [
            {
                "name": ADDONS.version,
                "served": True,
                "storage": True,
                "schema": {"openAPIV3Schema": _SCHEMA},
                "additionalPrinterColumns": _COLUMNS,
            }
        ],
    },
}
VIEW_ROLE: Json = {
    "apiVersion": ROLES.api_version,
    "kind": ROLES.kind,
    "metadata": {
        "name": "addonmgr-view",
        "labels": {"rbac.authorization.k8s.io/aggregate-to-view": "true"},
        "annotations": {EDITION: "1"},
    },
    "rules": [{"apiGroups": [ADDONS.group], "resources": [ADDONS.plural], "verbs": ["get", "list", "watch"]}],
}


def is_valid_name(addon: str) -> bool:
    return len(addon) <= 253 and bool(_NAME.fullmatch(addon))


def own_name(set_name: str, addon: str) -> str:
    """For an addon whose name is not valid, or is another set's too."""
    words = "-".join(re.findall("[a-z0-9]+", addon.lower()))[:50].rstrip("-")
    return f"{words or 'addon'}-{short_hash(f'{set_name} {addon!a}')}"


def addon_object(name: str, set_name: str, status: AddonStatus, old: Json, now: str) -> Json:
    """`old` is the object in the cluster, if any. Others' labels and annotations stay."""
    message = printable(status.message)[:_LONGEST_MESSAGE]
    before = {each.get("type"): each for each in old.get("status", {}).get("conditions", ())}
    conditions = []
    for kind, condition in (
        ("Ready", Condition.HEALTHY),
        ("Reconciling", Condition.PROGRESSING),
        ("Stalled", Condition.FAILED),
    ):
        value = str(status.health is condition) if status.health else "Unknown"
        was = before.get(kind, {})
        conditions.append(
            {
                "type": kind,
                "status": value,
                "reason": _reason(status),
                "message": message if kind == "Ready" or value == "True" else "",
                "lastTransitionTime": (was.get("status") == value and was.get("lastTransitionTime")) or now,
            }
        )
    metadata = old.get("metadata", {"name": name})
    return {
        "apiVersion": ADDONS.api_version,
        "kind": ADDONS.kind,
        "metadata": metadata | {"labels": metadata.get("labels", {}) | {REPORT_LABEL: set_name}},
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
            "conditions": conditions,
        },
    }


def _reason(status: AddonStatus) -> str:
    if status.state is State.FAILED:
        return "SyncFailed"
    if status.health is Condition.FAILED:
        return "Unhealthy"
    return (status.health if status.health and status.state is not State.BLOCKED else status.state).title()
