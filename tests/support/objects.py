"""Small manifests for tests. None has a mode or a namespace unless it is given one."""

import base64

MODE = "addonmanager.kubernetes.io/mode"


def obj(api_version, kind, name, *, mode=None, namespace=None, labels=None, annotations=None, **rest):
    labels = {**(labels or {}), **({MODE: mode} if mode else {})}
    metadata = {"name": name, "namespace": namespace, "labels": labels, "annotations": annotations}
    return {
        "apiVersion": api_version,
        "kind": kind,
        "metadata": {k: v for k, v in metadata.items() if v},
        **rest,
    }


def config_map(name="settings", data=None, **more):
    return obj("v1", "ConfigMap", name, data={"level": "1"} if data is None else data, **more)


def level(number, name="settings", **more):
    return config_map(name, {"level": str(number)}, **more)


def secret(name="login", data=None, **more):
    encoded = {key: base64.b64encode(value.encode()).decode() for key, value in data.items()}
    return obj("v1", "Secret", name, data=encoded, **more)


def pod_template(name, image="app:1", restart=None, **container):
    spec = {"containers": [{"name": "main", "image": image, **container}]}
    return {
        "metadata": {"labels": {"app": name}},
        "spec": spec | ({"restartPolicy": restart} if restart else {}),
    }


def deployment(name="web", image="app:1", spec=None, container=None, **more):
    base = {
        "selector": {"matchLabels": {"app": name}},
        "template": pod_template(name, image, **(container or {})),
    }
    return obj("apps/v1", "Deployment", name, spec=base | (spec or {}), **more)


def job(name="once", image="app:1", spec=None, **more):
    return obj(
        "batch/v1", "Job", name, spec={"template": pod_template(name, image, "Never"), **(spec or {})}, **more
    )


def service(name="web", spec=None, **more):
    return obj("v1", "Service", name, spec={"ports": [{"port": 80}], **(spec or {})}, **more)


def namespace_object(name, **more):
    return obj("v1", "Namespace", name, **more)


def crd(group, scope="Namespaced", properties=None, **more):
    """Defines Widget in this group."""
    spec = {"type": "object", "properties": properties or {"size": {"type": "integer"}}}
    status = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {
        "name": "v1",
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "schema": {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec, "status": status}}},
    }
    names = {"kind": "Widget", "plural": "widgets"}
    definition = {"group": group, "scope": scope, "names": names, "versions": [version]}
    return obj(
        "apiextensions.k8s.io/v1", "CustomResourceDefinition", f"widgets.{group}", spec=definition, **more
    )


def widget(group, name="gadget", spec=None, **more):
    return obj(f"{group}/v1", "Widget", name, spec=spec or {"size": 1}, **more)


def dead_webhook(name, url, resources, group="", operations=("CREATE", "UPDATE"), **selectors):
    rule = {
        "apiGroups": [group],
        "apiVersions": ["*"],
        "operations": list(operations),
        "resources": resources,
    }
    hook = {
        "name": "dead.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"url": url},
        "rules": [rule],
        **selectors,
    }
    return obj("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", name, webhooks=[hook])


def container_of(workload):
    return workload["spec"]["template"]["spec"]["containers"][0]
