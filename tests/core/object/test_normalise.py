import copy
import random

import pytest

from addonmgr.core.model import LAST_APPLIED_ANNOTATION, MODE_LABEL, SET_LABEL, Mode
from addonmgr.core.object.normalise import Invalid, normalise

CRD = "apiextensions.k8s.io/v1 CustomResourceDefinition"
ROLE = "rbac.authorization.k8s.io/v1 ClusterRole"
WEBHOOK = "admissionregistration.k8s.io/v1 ValidatingWebhookConfiguration"
CUSTOM = "example.com/v1 Widget"
REPEATS = {"containers": [{"env": [{"name": "A"}, {"name": "A"}]}], "ports": [{"port": 1}, {"port": 1}]}


def make(type_, fields):
    api_version, kind = type_.split()
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": "x"}} | copy.deepcopy(fields)


@pytest.mark.parametrize(
    ("type_", "before", "after"),
    [
        (
            "v1 Secret",
            {"data": {"a": "b2xk", "b": "Yg\n==\n"}, "stringData": {"a": "é", "c": None}},
            {"data": {"a": "w6k=", "b": "Yg=="}},
        ),
        (
            WEBHOOK,
            {"webhooks": [{"clientConfig": {"caBundle": ca}} for ca in ("", None, "Yg==")]},
            {
                "webhooks": [
                    {"clientConfig": {}},
                    {"clientConfig": {}},
                    {"clientConfig": {"caBundle": "Yg=="}},
                ]
            },
        ),
        ("apiregistration.k8s.io/v1 APIService", {"spec": {"caBundle": ""}}, {"spec": {}}),
        (
            CRD,
            {"spec": {"conversion": {"webhook": {"clientConfig": {"caBundle": ""}}}}},
            {"spec": {"conversion": {"webhook": {"clientConfig": {}}}}},
        ),
        (ROLE, {"aggregationRule": {}, "rules": []}, {"aggregationRule": {}}),
        (ROLE, {"aggregationRule": None, "rules": []}, {"rules": []}),
        ("v1 Pod", {"spec": {"a": None, "b": [{"c": None}]}, "status": {}}, {"spec": {"b": [{}]}}),
        (
            CRD,
            {"spec": {"properties": {"default": {"type": None, "default": {"a": None}, "enum": [None]}}}},
            {"spec": {"properties": {"default": {"default": {"a": None}, "enum": [None]}}}},
        ),
        (CUSTOM, {"spec": {"typed": None, "values": {"a": None}}}, {"spec": {"values": {"a": None}}}),
    ],
)
def test_what_server_side_apply_would_misread_is_rewritten(type_, before, after):
    body = make(type_, before)
    assert normalise(body) == (None, [])
    assert body == make(type_, after)


@pytest.mark.parametrize("kind", ["Secret", "Service", "Pod", "ClusterRole", "APIService"])
def test_a_custom_resource_that_looks_like_a_built_in_kind_is_left_alone(kind):
    fields = {"stringData": {"a": 1}, "aggregationRule": {}, "rules": [], "spec": {"caBundle": "", **REPEATS}}
    body = make(f"example.com/v1 {kind}", fields)
    normalise(body)
    assert body == make(f"example.com/v1 {kind}", fields)


def test_an_exported_object_loses_what_the_cluster_added_and_gains_its_mode():
    metadata = {
        "name": "x",
        "namespace": "n",
        "uid": "u",
        "resourceVersion": "1",
        "managedFields": [],
        "creationTimestamp": None,
        "labels": {SET_LABEL: "other", MODE_LABEL: "ensureexists"},
        "annotations": {LAST_APPLIED_ANNOTATION: "{}"},
    }
    body = make("v1 ConfigMap", {"metadata": metadata})
    assert normalise(body, Mode.RECONCILE) == (Mode.ENSURE_EXISTS, [])
    assert body["metadata"] == {"name": "x", "labels": {MODE_LABEL: "EnsureExists"}}


def test_repeated_keys_are_kept_as_kubectl_keeps_them():
    body = make("v1 Pod", {"spec": REPEATS})
    assert normalise(body) == (None, [])
    assert body["spec"] == REPEATS


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"metadata": {"labels": ["a"]}}, "labels must be a mapping"),
        ({"metadata": {"labels": {"v": 1}}}, "'v' in metadata.labels is not a string"),
        ({"metadata": {"labels": {MODE_LABEL: "Reconsile"}}}, "'Reconsile' is not a mode"),
        ({"metadata": {"annotations": {"addonmgr/prune": "no"}}}, "addonmgr/prune is 'no'"),
        ({"metadata": {"annotations": {"addonmgr/prune": None}}}, "addonmgr/prune is None"),
        ({"metadata": {"annotations": {"addonmgr/paused": True}}}, "in quotes"),
        ({"data": {"k": "hunter2!"}}, "'k' in data is not base64"),
        ({"data": {"k": "hunter2é"}}, "'k' in data is not base64"),
        ({"stringData": {"k": ["hunter2"]}}, "'k' in stringData is not a string"),
        ({"stringData": "hunter2"}, "stringData must be a mapping"),
    ],
)
def test_an_error_names_the_field_and_no_secret_value(fields, message):
    with pytest.raises(Invalid, match=message) as caught:
        normalise(make("v1 Secret", fields))
    assert "hunter2" not in str(caught.value)


def test_any_shape_is_refused_or_normalised_once_and_for_all():
    rng = random.Random(1)
    keys = [
        "spec",
        "containers",
        "env",
        "ports",
        "name",
        "port",
        "data",
        "webhooks",
        "clientConfig",
        "caBundle",
    ]

    def value(depth):
        shape = rng.randrange(4) if depth else 0
        if shape == 0:
            return rng.choice([None, "", "Yg==", 1, True])
        if shape == 1:
            return [value(depth - 1) for _ in range(3)]
        return {key: value(depth - 1) for key in rng.sample(keys, 4)}

    accepted = 0
    for _ in range(500):
        type_ = rng.choice([CRD, WEBHOOK, CUSTOM, "v1 Pod", "v1 Service", "v1 Secret"])
        body = make(type_, {key: value(4) for key in ("spec", "data", "webhooks")})
        try:
            normalise(body, Mode.RECONCILE)
        except Invalid:
            continue
        again = copy.deepcopy(body)
        assert normalise(again) == (Mode.RECONCILE, [])
        assert again == body
        accepted += 1
    assert accepted > 400
