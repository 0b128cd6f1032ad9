"""A small in-memory API server. It finds orderings, and proves nothing about the real one."""

import itertools
import json
import re
from datetime import UTC, datetime

import jsonpatch

from addonmgr.kube.errors import Refused

KINDS = {
    "configmaps": "ConfigMap",
    "secrets": "Secret",
    "pods": "Pod",
    "leases": "Lease",
    "jobs": "Job",
    "widgets": "Widget",
    "events": "Event",
    "nodes": "Node",
    "deployments": "Deployment",
    "replicasets": "ReplicaSet",
    "persistentvolumeclaims": "PersistentVolumeClaim",
    "namespaces": "Namespace",
    "customresourcedefinitions": "CustomResourceDefinition",
}
_CLUSTER_WIDE = ("namespaces", "customresourcedefinitions")
_FIRST_STATUS = {
    "persistentvolumeclaims": {"phase": "Bound"},
    "namespaces": {"phase": "Active"},
    "customresourcedefinitions": {"conditions": [{"type": "Established", "status": "True"}]},
}
REFUSED = "refused"
"""A ConfigMap with this key is invalid."""
REFUSED_LATE = "refusedLate"
"""One with this key is too, but passes a dry run."""


def _group(name, *plurals):
    scopes = {plural: "Cluster" if plural in _CLUSTER_WIDE else "Namespaced" for plural in plurals}
    resources = [{"resource": p, "scope": scopes[p], "responseKind": {"kind": KINDS[p]}} for p in plurals]
    return {"metadata": {"name": name}, "versions": [{"version": "v1", "resources": resources}]}


def _defined_group(crd):
    group = _group(crd["spec"]["group"], "widgets")
    group["versions"][0]["version"] = crd["spec"]["versions"][0]["name"]
    return group


DISCOVERY = {
    "/api": {"items": [_group("", "configmaps", "secrets", "pods", "persistentvolumeclaims", "namespaces")]},
    "/apis": {
        "items": [
            _group("coordination.k8s.io", "leases"),
            _group("batch", "jobs"),
            _group("apps", "deployments", "replicasets"),
            _group("apiextensions.k8s.io", "customresourcedefinitions"),
            _group("example.com", "widgets"),
        ]
    },
    "/version": {"gitVersion": "v1.34.0"},
}


def parse(path):
    """The plural, the namespace and the name."""
    parts = path.partition("/v1/")[2].split("/")
    namespace, parts = (parts[1], parts[2:]) if parts[0] == "namespaces" and parts[2:] else ("", parts)
    return parts[0], namespace, "".join(parts[1:])


def selects(query, namespace, obj):
    metadata = obj["metadata"]
    labels = metadata.get("labels", {})
    for term in filter(None, query.get("labelSelector", "").split(",")):
        key, _, value = term.replace("!=", "=").lstrip("!").partition("=")
        if (labels.get(key) == value if value else key in labels) == ("!" in term):
            return False
    _, operator, name = re.search(r"(metadata.name)(!?=)([^,]*)|$", query.get("fieldSelector", "")).groups()
    is_named = not operator or (metadata["name"] == name) == (operator == "=")
    return is_named and namespace in ("", metadata["namespace"])


def copy(value):
    return json.loads(json.dumps(value))


def merged(value, patch):
    if not isinstance(patch, dict):
        return patch
    value = value if isinstance(value, dict) else {}
    both = value | {key: merged(value.get(key), each) for key, each in patch.items()}
    return {key: each for key, each in both.items() if each is not None}


class Server:
    def __init__(self, clock):
        self.objects = {plural: {} for plural in KINDS}
        self.observers = []
        """Each is told who changed which plural, and the object before and after."""
        self._clock = clock
        self._versions = itertools.count(100)

    def list(self, plural, namespace, query):
        return [obj for obj in self.objects[plural].values() if selects(query, namespace, obj)]

    def handle(self, who, method, path, query, body, content_type=""):
        if path == "/apis":
            defined = map(_defined_group, self.objects["customresourcedefinitions"].values())
            return {"items": [*DISCOVERY[path]["items"], *defined]}
        if path in DISCOVERY:
            return copy(DISCOVERY[path])
        plural, namespace, name = parse(path)
        if method == "GET" and not name:
            return copy({"metadata": {}, "items": self.list(plural, namespace, query)})
        name = name or body["metadata"]["name"]
        old = self.objects[plural].get((namespace, name))
        if not old and method != "POST" and "apply" not in content_type:
            raise Refused(404, f"{name} not found", reason="NotFound", about=(plural, name))
        if method == "GET":
            return copy(old)
        if method == "POST" and old:
            raise Refused(409, f"{name} already exists", reason="AlreadyExists")
        if isinstance(body, list):
            body = jsonpatch.apply_patch(old, body)
        guard = body["preconditions"] if method == "DELETE" else body.get("metadata", {})
        for key in ("uid", "resourceVersion") if old else ("uid",):
            if guard.get(key) and guard[key] != (old and old["metadata"][key]):
                raise Refused(409, f"the {key} of {name} has changed", reason="Conflict")
        new = None if method == "DELETE" else self._written(method, content_type, old, copy(body))
        if not new and old["metadata"].get("finalizers"):
            new = merged(copy(old), {"metadata": {"deletionTimestamp": "now"}})
        if new:
            new["metadata"] |= {
                "namespace": namespace,
                "uid": old["metadata"]["uid"] if old else self._next(),
                "creationTimestamp": old["metadata"].get("creationTimestamp") if old else self._stamp(),
            }
            new["metadata"]["resourceVersion"] = old["metadata"]["resourceVersion"] if old else ""
            if status := (old or {}).get("status") or _FIRST_STATUS.get(plural):
                new["status"] = status
            if plural == "deployments":
                generation = old["metadata"]["generation"] if old else 0
                new["metadata"]["generation"] = generation + (not old or old["spec"] != new["spec"])
            if REFUSED in (data := new.get("data", {})) or (REFUSED_LATE in data and "dryRun" not in query):
                raise Refused(422, f"{name} is invalid", reason="Invalid")
        if new != old and "dryRun" not in query:
            self.store(who, plural, old, new)
        return copy(new or {})

    def _next(self):
        return str(next(self._versions))

    def _stamp(self):
        return datetime.fromtimestamp(int(self._clock()), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")

    def _written(self, method, content_type, old, body):
        stamp = self._stamp()
        fields = {"f:data": {f"f:{key}": {} for key in body.get("data", {})}}
        entry = {"manager": "addonmgr", "operation": "Update", "time": stamp, "fieldsV1": fields}
        if "merge" in content_type:
            return merged(copy(old), body)
        if "apply" in content_type:
            entry["operation"] = "Apply"
            if old:
                metadata = merged(copy(old["metadata"]), body["metadata"])
                same = body | {"metadata": metadata} | {key: old[key] for key in old.keys() & {"status"}}
                if same == old and [each | {"time": stamp} for each in metadata["managedFields"]] == [entry]:
                    return same
                body = same
        elif method != "POST" and "managedFields" in body["metadata"]:
            return body
        body["metadata"]["managedFields"] = [entry]
        return body

    def store(self, who, plural, old, new):
        metadata = (new or old)["metadata"]
        if new:
            metadata["resourceVersion"] = self._next()
            self.objects[plural][metadata["namespace"], metadata["name"]] = new
        else:
            del self.objects[plural][metadata["namespace"], metadata["name"]]
        for observe in list(self.observers):
            observe(who, plural, old, new)
