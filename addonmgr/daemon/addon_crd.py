"""The CRD of the Addon objects, and the role that lets viewers read them."""

from addonmgr.core.model import Json
from addonmgr.kube.client import METADATA, Client
from addonmgr.kube.errors import KubeError, Refused
from addonmgr.kube.resource import CRDS, Resource

ADDONS = Resource("addonmgr.internal", "v1", "Addon", "addons", namespaced=False)
_ROLES = Resource("rbac.authorization.k8s.io", "v1", "ClusterRole", "clusterroles", namespaced=False)
_EDITION = "addonmgr/edition"
"""Only a higher one replaces the CRD or the role, so that two releases do not take turns."""
_TEXT, _NUMBER = {"type": "string"}, {"type": "integer"}


def _fields(description: str, **properties: Json) -> Json:
    return {"type": "object", "description": description, "properties": properties}


_CONDITION = _fields(
    "A standard condition.", type=_TEXT, status=_TEXT, reason=_TEXT, message=_TEXT, lastTransitionTime=_TEXT
)
_COMMAND = dict.fromkeys(("by", "time", "reason"), _TEXT)
_SCHEMA = _fields(
    "A report on one addon. Editing or deleting it changes nothing: addonmgr puts it back.",
    spec=_fields("Which addon this is.", set=_TEXT, addon=_TEXT),
    status=_fields(
        "What `addonmgr status` shows for it.",
        **dict.fromkeys(("state", "health", "version", "revision", "ready", "message"), _TEXT),
        wanted=_fields(
            "What is wanted and does not run, and why.", revision=_TEXT, version=_TEXT, reason=_TEXT
        ),
        rollback=_fields("The rollback that holds.", **_COMMAND, automatic={"type": "boolean"}),
        pause=_fields("The pause that `addonmgr pause` has set.", **_COMMAND, until=_TEXT),
        whyNoRollback=_TEXT,
        columns=_fields("Cut to fit `kubectl get`. Not for scripts.", version=_TEXT, summary=_TEXT),
        objects=_NUMBER,
        readyObjects=_NUMBER,
        conditions={"type": "array", "items": _CONDITION},
    ),
)
_COLUMNS = [
    {"name": "Ready", "type": "string", "jsonPath": '.status.conditions[?(@.type=="Ready")].status'},
    {"name": "Version", "type": "string", "jsonPath": ".status.columns.version"},
    {"name": "Revision", "type": "string", "jsonPath": ".status.revision"},
    {"name": "Objects", "type": "string", "jsonPath": ".status.ready"},
    {"name": "Status", "type": "string", "jsonPath": ".status.columns.summary"},
    {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
    {"name": "Set", "type": "string", "jsonPath": ".spec.set", "priority": 1},
    {"name": "Addon", "type": "string", "jsonPath": ".spec.addon", "priority": 1},
    {"name": "Message", "type": "string", "jsonPath": ".status.message", "priority": 1},
]
_DEFINITION: Json = {
    "apiVersion": CRDS.api_version,
    "kind": CRDS.kind,
    "metadata": {"name": ADDONS.crd_name, "annotations": {_EDITION: "2"}},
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
_VIEW_ROLE: Json = {
    "apiVersion": _ROLES.api_version,
    "kind": _ROLES.kind,
    "metadata": {
        "name": "addonmgr-view",
        "labels": {"rbac.authorization.k8s.io/aggregate-to-view": "true"},
        "annotations": {_EDITION: "1"},
    },
    "rules": [{"apiGroups": [ADDONS.group], "resources": [ADDONS.plural], "verbs": ["get", "list", "watch"]}],
}


def install(client: Client) -> Refused | None:
    """Raises KubeError unless Addon objects can then be listed. Returns a refusal of the role."""
    denial = _ensure(client, CRDS, _DEFINITION)
    try:
        client.get(ADDONS.path(), {"limit": "1"})
    except Refused as refusal:
        raise denial or refusal from None
    return _ensure(client, _ROLES, _VIEW_ROLE)


def _ensure(client: Client, resource: Resource, body: Json) -> Refused | None:
    """Returns a refusal, since an administrator may have installed it for us."""
    path, edition = resource.path(name=body["metadata"]["name"]), body["metadata"]["annotations"][_EDITION]
    try:
        old = client.find(path, accept=METADATA) or {"metadata": {}}
        theirs = old["metadata"].get("annotations", {}).get(_EDITION, "")
        if not (theirs.isdecimal() and int(theirs) >= int(edition)):
            client.apply(path, body)
            if theirs and resource is CRDS:
                raise KubeError("the server may still drop the new fields of the Addon objects")
    except Refused as refusal:
        return refusal
    return None
