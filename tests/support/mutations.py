"""Seeded sequences of manifests, and of edits that other managers make in between."""

import copy

from tests.support.objects import crd, obj

SCALARS = {"type": "object", "properties": {"heal": {"type": "boolean"}, "level": {"type": "integer"}}}
_ITEM = {
    "type": "object",
    "required": ["name"],
    "properties": {"name": {"type": "string"}, "size": {"type": "integer", "default": 1}},
}
_PROPERTIES = {
    "auto": SCALARS,
    "deep": {"type": "object", "properties": {"auto": SCALARS}},
    "free": {"type": "object", "x-kubernetes-preserve-unknown-fields": True},
    "names": {"type": "object", "additionalProperties": {"type": "string"}},
    "items": {
        "type": "array",
        "items": _ITEM,
        "x-kubernetes-list-type": "map",
        "x-kubernetes-list-map-keys": ["name"],
    },
    "tags": {"type": "array", "items": {"type": "string"}, "x-kubernetes-list-type": "set"},
    "plain": {"type": "array", "items": {"type": "string"}},
    "mode": {"type": "string", "default": "slow"},
    "theirs": {"type": "string"},
}


def widgets(group):
    return crd(group, properties=_PROPERTIES)


class OneOf:
    def __init__(self, *choices):
        self.choices = choices


class Maybe(OneOf):
    """A field that may also be left out."""


class Some(OneOf):
    """A list of any of these, in any order."""


def draw(shape, dice):
    if isinstance(shape, Some):
        return [draw(each, dice) for each in dice.sample(shape.choices, dice.randint(0, len(shape.choices)))]
    if isinstance(shape, OneOf):
        return draw(dice.choice(shape.choices), dice)
    if isinstance(shape, dict):
        return {k: draw(v, dice) for k, v in shape.items() if not isinstance(v, Maybe) or dice.random() < 0.5}
    return [draw(each, dice) for each in shape] if isinstance(shape, list) else shape


def mutate(value, shape, dice):
    """Most fields stay. Some are added, changed, emptied or dropped."""
    if isinstance(shape, Maybe) and len(shape.choices) == 1 and dice.random() < 0.7:
        shape = shape.choices[0]
    if isinstance(shape, list):
        return [mutate(*pair, dice) for pair in zip(value, shape, strict=True)]
    if not isinstance(shape, dict):
        return draw(shape, dice) if dice.random() < 0.4 else copy.deepcopy(value)
    changed = {}
    for key, below in shape.items():
        flips = isinstance(below, Maybe) and dice.random() < 0.25
        if (key in value) != flips:
            changed[key] = mutate(value[key], below, dice) if key in value else draw(below, dice)
    return changed


_WORDS = Maybe({"a": Maybe("1", "2", ""), "b": Maybe("1", "2")})
_PROBE = Maybe({"httpGet": {"port": 80}}, {"tcpSocket": {"port": 80}}, {"exec": {"command": ["true"]}})
_FROM_FIELD = {"fieldRef": {"fieldPath": "metadata.name"}}
_CONTAINER = {
    "name": "main",
    "image": OneOf("app:1", "app:2"),
    "args": Maybe(Some("-a", "-b")),
    "env": Maybe(
        Some(
            OneOf({"name": "A", "value": "one"}, {"name": "A", "valueFrom": _FROM_FIELD}),
            {"name": "B", "value": Maybe("$(A)", "")},
            OneOf({"name": "C", "value": "3"}, {"name": "A", "value": "$(A)-two"}),
        )
    ),
    "ports": Maybe(
        Some(
            {"name": "http", "containerPort": OneOf(80, 8080)},
            {"name": "metrics", "containerPort": OneOf(8080, 9090), "protocol": Maybe("TCP", "UDP")},
        )
    ),
    "resources": Maybe(
        {"requests": Maybe({"cpu": Maybe("0.5", "100m")}), "limits": Maybe({"cpu": Maybe(1)})}
    ),
    "readinessProbe": _PROBE,
    "securityContext": Maybe({"runAsUser": Maybe(0, 1), "capabilities": Maybe({"drop": Maybe(Some("ALL"))})}),
}
_POD = {
    "containers": [_CONTAINER],
    "initContainers": Maybe(Some({"name": "one", "image": "init:1"}, {"name": "two", "image": "init:1"})),
    "serviceAccountName": Maybe("one", "two"),
    "nodeSelector": _WORDS,
    "hostAliases": Maybe(Some(*({"ip": OneOf("192.0.2.1", "192.0.2.2"), "hostnames": [h]} for h in "ab"))),
    "imagePullSecrets": Maybe(Some({"name": "one"}, {"name": OneOf("one", "two")})),
    "tolerations": Maybe(Some({"operator": "Exists"}, {"key": "a", "value": "b"})),
    "volumes": Maybe(
        Some(OneOf({"name": "v", "emptyDir": {}}, {"name": "v", "configMap": {"name": "c"}})),
    ),
}
_TEMPLATE = {"metadata": {"labels": {"app": "x"}, "annotations": _WORDS}, "spec": _POD}
_WORKLOAD = {"selector": {"matchLabels": {"app": "x"}}, "template": _TEMPLATE}
_ROLLING = {"type": Maybe("RollingUpdate"), "rollingUpdate": Maybe({"maxUnavailable": Maybe(1, "50%")})}
_RULE = {"apiGroups": [""], "resources": [OneOf("pods", "secrets")], "verbs": OneOf(["get"], ["get", "list"])}
_AUTO = Maybe({"heal": Maybe(True, False), "level": Maybe(0, 1)})
_RBAC = "rbac.authorization.k8s.io"


def shapes(group):
    """By kind: the API version, and what the manifest may hold."""
    return {
        "Deployment": (
            "apps/v1",
            {"spec": _WORKLOAD | {"replicas": 0, "strategy": Maybe(_ROLLING, {"type": "Recreate"})}},
        ),
        "DaemonSet": (
            "apps/v1",
            {"spec": _WORKLOAD | {"updateStrategy": Maybe(_ROLLING, {"type": "OnDelete"})}},
        ),
        "StatefulSet": (
            "apps/v1",
            {"spec": _WORKLOAD | {"replicas": 0, "updateStrategy": Maybe({}, {"type": "OnDelete"})}},
        ),
        "Service": (
            "v1",
            {
                "spec": {
                    "type": Maybe("ClusterIP", "NodePort"),
                    "selector": _WORDS,
                    "sessionAffinity": Maybe("None", "ClientIP"),
                    "ports": OneOf(
                        [{"name": "web", "port": OneOf(80, 81), "targetPort": Maybe(8080, "http")}],
                        [{"name": "web", "port": 53}, {"name": "dns", "port": 53, "protocol": "UDP"}],
                    ),
                }
            },
        ),
        "ConfigMap": ("v1", {"data": _WORDS}),
        "ServiceAccount": (
            "v1",
            {"secrets": Maybe(Some({"name": "a"}, {"name": OneOf("a", "b")})), "imagePullSecrets": Maybe([])},
        ),
        "Role": (f"{_RBAC}/v1", {"rules": Maybe(Some(_RULE, _RULE))}),
        "RoleBinding": (
            f"{_RBAC}/v1",
            {
                "roleRef": {"kind": "Role", "name": "r", "apiGroup": _RBAC},
                "subjects": Maybe(Some({"kind": "User", "name": "a"}, {"kind": "Group", "name": "b"})),
            },
        ),
        "Widget": (
            f"{group}/v1",
            {
                "spec": {
                    "auto": _AUTO,
                    "deep": Maybe({"auto": _AUTO}),
                    "free": Maybe({"x": _WORDS}),
                    "names": _WORDS,
                    "items": Maybe(Some({"name": "a", "size": Maybe(2)}, {"name": "b"})),
                    "tags": Maybe(Some("a", "b")),
                    "plain": Maybe(Some("a", "a", "b")),
                    "mode": Maybe("slow", "fast"),
                }
            },
        ),
    }


def manifest(kind, name, shape, fields):
    return obj(shape[0], kind, name, **copy.deepcopy(fields))


def addition(kind):
    """A merge patch that sets only what no manifest does."""
    spec = {"Widget": {"theirs": "1"}, "Service": {"publishNotReadyAddresses": True}}.get(kind)
    if kind in ("Deployment", "DaemonSet", "StatefulSet"):
        spec = {"minReadySeconds": 5, "template": {"spec": {"priorityClassName": "theirs"}}}
    return {"metadata": {"labels": {"theirs": "1"}}} | ({"spec": spec} if spec else {})
