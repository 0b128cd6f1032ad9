"""The text of a chart's objects."""

import json

from tests.support.helm_differential.story import ENDS, LABEL, NAME, PLACE

GROUP = f"{PLACE}.example.com"
_RBAC = "rbac.authorization.k8s.io/v1"
_API_VERSIONS = {
    "Deployment": "apps/v1",
    "Job": "batch/v1",
    "Role": _RBAC,
    "ClusterRole": _RBAC,
    "CustomResourceDefinition": "apiextensions.k8s.io/v1",
    **dict.fromkeys(("Widget", "Gadget", "Gizmo"), f"{GROUP}/v1"),
}
_POD = {
    "restartPolicy": "Never",
    "automountServiceAccountToken": False,
    "containers": [{"name": "main", "image": "example.test/hook", "args": ["{{ .Values.edition }}"]}],
}


def manifest(kind, name, body="", annotations=None, labels=None, generate_name=""):
    """With `generate_name`, the name is only the one by which the test knows it."""
    annotations = (annotations or {}) | ({NAME: f"{kind} {name}"} if generate_name else {})
    lines = [
        f"apiVersion: {_API_VERSIONS.get(kind, 'v1')}",
        f"kind: {kind}",
        "metadata:",
        f"  generateName: {generate_name}" if generate_name else f"  name: {name}",
        f"  labels: {json.dumps({LABEL: PLACE} | (labels or {}))}",
        f"  annotations: {json.dumps(annotations)}" if annotations else "",
        body,
    ]
    return "".join(f"{line}\n" for line in lines if line)


def facts(name, expressions, **more):
    """A ConfigMap that shows what the template saw."""
    lines = (f"  {key}: {{{{ {expression} | toJson | quote }}}}" for key, expression in expressions.items())
    return manifest("ConfigMap", name, "\n".join(["data:", *lines]), **more)


def crd(kind, fields, **more):
    spec = {"type": "object", "properties": {name: {"type": "integer"} for name in fields}}
    schema = {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}}
    version = {"name": "v1", "served": True, "storage": True, "schema": schema}
    names = {"kind": kind, "plural": f"{kind.lower()}s"}
    body = {"group": GROUP, "scope": "Namespaced", "names": names, "versions": [version]}
    return manifest("CustomResourceDefinition", f"{names['plural']}.{GROUP}", _spec(body), **more)


def runner(kind, name, ends="Succeeded", annotations=None, **more):
    """A Job or a Pod, whose pod the test ends in this phase."""
    marks = {NAME: f"{kind} {name}", ENDS: ends}
    if kind == "Pod":
        return manifest(kind, name, _spec(_POD), (annotations or {}) | marks, **more)
    return job(name, marks, annotations=annotations, **more)


def job(name, pod_annotations=None, **more):
    template = {"metadata": {"annotations": pod_annotations or {}}, "spec": _POD}
    return manifest("Job", name, _spec({"backoffLimit": 0, "template": template}), **more)


def drawn(dice, kind, name, **more):
    """Of any other kind, with fields that come and go from one drawing to the next."""

    def some(*choices):
        return dice.sample(choices, dice.randint(1, len(choices)))

    words = {key: dice.choice(["x", "y", "{{ .Values.edition }}"]) for key in some("a", "b", "c")}
    if kind == "ConfigMap":
        body = f"data: {json.dumps(words)}"
    elif kind == "Secret":
        body = "\n".join(
            ["data:", *(f"  {k}: {{{{ tpl {json.dumps(v)} . | b64enc }}}}" for k, v in words.items())]
        )
    elif kind == "ServiceAccount":
        body = dice.choice(["", "automountServiceAccountToken: false"])
    elif kind in ("Role", "ClusterRole"):
        rule = {"apiGroups": [""], "resources": some("pods", "services"), "verbs": some("get", "list")}
        body = f"rules: {json.dumps([rule])}"
    elif kind == "Service":
        body = _spec({"selector": words, "ports": [{"name": f"p{n}", "port": n} for n in some(80, 81, 82)]})
    elif kind == "Deployment":
        env = [{"name": key, "value": value} for key, value in words.items()]
        pod = {
            "containers": [{"name": "main", "image": f"example.test/app:{dice.randint(1, 2)}", "env": env}]
        }
        template = {"metadata": {"labels": {"app": name}}, "spec": pod}
        spec = {"replicas": dice.randint(0, 1), "selector": {"matchLabels": {"app": name}}}
        body = _spec(spec | {"template": template} | dice.choice([{}, {"minReadySeconds": 5}]))
    elif kind == "PersistentVolumeClaim":
        body = _spec({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}})
    else:
        body = _spec({"size": dice.randint(1, 3)})
    return manifest(kind, name, body, labels=dice.choice([{}, {"tier": dice.choice("ab")}]), **more)


def when(condition, text):
    return f"{{{{- if {condition} }}}}\n{text}{{{{- end }}}}\n"


def _spec(body):
    return f"spec: {json.dumps(body)}"
