"""What a tool did in one step, by the server's account: its audit log, its watches and its objects."""

import json
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from itertools import islice, pairwise
from typing import NamedTuple

from tests.support.cluster import ApiError
from tests.support.helm_differential.kubelet import ending_pods
from tests.support.helm_differential.story import LABEL, NAME, PLACE
from tests.support.site import Done

HOOK = "helm.sh/hook"
_BUILT_IN = {
    "ConfigMap": "/api/v1/configmaps",
    "Secret": "/api/v1/secrets",
    "ServiceAccount": "/api/v1/serviceaccounts",
    "Service": "/api/v1/services",
    "Pod": "/api/v1/pods",
    "PersistentVolumeClaim": "/api/v1/persistentvolumeclaims",
    "Namespace": "/api/v1/namespaces",
    "Deployment": "/apis/apps/v1/deployments",
    "Job": "/apis/batch/v1/jobs",
    "Role": "/apis/rbac.authorization.k8s.io/v1/roles",
    "ClusterRole": "/apis/rbac.authorization.k8s.io/v1/clusterroles",
    "CustomResourceDefinition": "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
}
_CUSTOM = {kind: f"/apis/{PLACE}.example.com/v1/{kind.lower()}s" for kind in ("Widget", "Gadget", "Gizmo")}
_KINDS = {path.rpartition("/")[2]: kind for kind, path in (_BUILT_IN | _CUSTOM).items()}
_BY_THE_SERVER = {
    "clusterIP",
    "clusterIPs",
    "controller-uid",
    "batch.kubernetes.io/controller-uid",
    "job-name",
    "batch.kubernetes.io/job-name",
    "deployment.kubernetes.io/revision",
}


class Event(NamedTuple):
    verb: str
    """`create`, `update` or `delete`; or `end`, for a hook's pod."""
    key: str
    """Such as `Job migrate`."""

    def __repr__(self):
        return f"{self.verb} {self.key}"


@dataclass(frozen=True)
class Seen:
    done: Done
    events: list[Event]
    objects: dict[str, list[dict]]
    """What is there afterwards, by key. Only `generateName` gives a key several."""
    created: dict[str, list[dict]]
    """As they were created, which is all that is left of a hook that was deleted."""
    hooks: frozenset[str]
    """The keys that have been a hook, in this step or an earlier one."""


class Witness:
    def __init__(self, cluster, tool):
        self._cluster, self._tool, self._place = cluster, tool, tool.namespace
        self._selector = f"{LABEL}={self._place}"
        self._keys, self._hooks, self._passwords = {}, set(), {}

    def watch(self, step):
        cluster = self._cluster
        mark = cluster.mark()
        version = cluster.request("GET", "/api/v1/namespaces", limit=1)["metadata"]["resourceVersion"]
        with ending_pods(cluster, self._place) as ended:
            done = self._tool.take(step)
        live = [each for kind in _BUILT_IN | _CUSTOM for each in self._list(kind)]
        writes = list(filter(self._is_to_the_chart, cluster.writes(mark, self._tool.agent, dry_runs=False)))
        writes.sort(key=lambda write: write["requestReceivedTimestamp"])
        writes = [write for write, after in pairwise([*writes, None]) if not _prepares(write, after)]
        created = [each for kind in _BUILT_IN for each in self._created(kind, writes, version)]
        for each in (*created, *live):
            self._learn(each)
        unnamed = [each for each in created if "generateName" in each["metadata"]]
        events = [(_time(write), self._event(write, unnamed)) for write in writes]
        events += [(time, Event("end", key)) for time, key in ended]
        in_order = [event for _, event in sorted(events)]
        created, live = self._by_key(created), self._by_key(live)
        return Seen(done, in_order, live, created, frozenset(self._hooks))

    def _list(self, kind):
        path = (_BUILT_IN | _CUSTOM)[kind].replace(PLACE, self._place)
        try:
            found = self._cluster.request("GET", path, labelSelector=self._selector)["items"]
        except ApiError as error:
            assert error.status == 404 and kind in _CUSTOM, error
            return []
        return [each | {"kind": kind} for each in found if "deletionTimestamp" not in each["metadata"]]

    def _is_to_the_chart(self, write):
        target = write["objectRef"]
        name = target.get("name", "")
        return (
            write["responseStatus"]["code"] < 300
            and self._place in f"{target.get('namespace')} {name}"
            and target.get("namespace") != "kube-system"
            and target["resource"] != "events"
            and not name.startswith("sh.helm.release.")
        )

    def _created(self, kind, writes, version):
        """The audit log has no bodies, so these come from a watch that starts before the step."""
        if not (count := sum(_kind(write) == kind and _verb(write) == "create" for write in writes)):
            return []
        query = {"resourceVersion": version, "labelSelector": self._selector, "timeoutSeconds": 20}
        with closing(self._cluster.watch(_BUILT_IN[kind], **query)) as stream:
            added = (each["object"] for each in map(json.loads, stream) if each["type"] == "ADDED")
            found = list(islice(added, count))
        assert len(found) == count, f"{self._tool.agent} created a {kind} that is not the chart's"
        return found

    def _learn(self, obj):
        annotations, name = obj["metadata"].get("annotations", {}), obj["metadata"]["name"]
        key = annotations.get(NAME) or f"{obj['kind']} {name}".replace(self._place, PLACE)
        self._keys[obj["kind"], name] = key
        if HOOK in annotations:
            self._hooks.add(key)

    def _event(self, write, unnamed):
        kind, name = _kind(write), write["objectRef"].get("name")
        if not name:
            # It is logged before the server names it.
            unnamed.remove(made := next(each for each in unnamed if each["kind"] == kind))
            name = made["metadata"]["name"]
        return Event(_verb(write), self._keys.get((kind, name), f"{kind} {name}".replace(self._place, PLACE)))

    def _by_key(self, objects):
        found = {}
        for each in sorted(objects, key=lambda each: int(each["metadata"]["resourceVersion"])):
            found.setdefault(self._keys[each["kind"], each["metadata"]["name"]], []).append(
                self._fields(each)
            )
        return found

    def _fields(self, obj):
        """By their paths. A random password becomes a number, which tells whether it was seen before."""
        metadata = {key: obj["metadata"].get(key) for key in ("namespace", "labels", "annotations")}
        body = {key: value for key, value in obj.items() if key not in ("apiVersion", "status")}
        body = json.loads(json.dumps(body | {"metadata": metadata}).replace(self._place, PLACE))
        fields = dict(_leaves(body))
        if password := fields.get(path := ("data", "password")):
            seen = self._passwords.setdefault(obj["metadata"]["name"], {})
            fields[path] = seen.setdefault(password, len(seen) + 1)
        return fields


def _leaves(value, path=()):
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if key not in _BY_THE_SERVER:
                yield from _leaves(item, (*path, key))
    elif value is not None:
        yield path, value


def _prepares(write, after):
    """A patch that takes over an object's fields is one update with the apply that follows it."""
    if not after or write["verb"] != "patch" or "force=" in write["requestURI"]:
        return False
    path, _, query = after["requestURI"].partition("?")
    return path == write["requestURI"].partition("?")[0] and "force=true" in query


def _kind(write):
    return _KINDS[write["objectRef"]["resource"]]


def _verb(write):
    if write["verb"] == "delete":
        return "delete"
    return "create" if write["responseStatus"]["code"] == 201 else "update"


def _time(write):
    return datetime.fromisoformat(write["requestReceivedTimestamp"])
