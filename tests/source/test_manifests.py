import json

import pytest

from addonmgr.core.block import Block, BlockKind
from addonmgr.core.model import MODE_LABEL, Mode, digest
from addonmgr.source.manifests import parse_file
from addonmgr.source.settings.scope import Scope
from tests.source.samples import manifest


def parse(text, file="f.yaml", **scope):
    return parse_file(text.encode(), file, Scope(**scope)).file


@pytest.mark.parametrize("text", ["", "# later\n", "---\n---\n", "apiVersion: v1\nkind: List\nitems: []"])
def test_a_file_with_no_object_is_blank(text):
    file = parse(text)
    assert (file.manifests, file.problems, file.doubt, file.unreadable) == (
        (),
        (),
        Block(BlockKind.DOUBT, "is blank"),
        False,
    )


@pytest.mark.parametrize(
    ("text", "message", "error"),
    [
        ("replicas: 2", "no apiVersion and no kind", False),
        ("apiVersion: v2\nname: chart", "no kind", False),
        ("apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization", "kustomize", False),
        (manifest("b").replace("apiVersion", "apiversion"), "should 'apiversion' be 'apiVersion'", False),
        ("mode: Reconcile", "read only from addonmgr.yaml", False),
        ("- a", "it is a list", False),
        ("text", "not a mapping", False),
        (manifest(""), "has no name", True),
        (manifest("b").replace("name:", "generateName:"), "generateName", True),
        (manifest("12"), "not a string", True),
        (manifest("b", "  namespace: no"), "not a string", True),
        (manifest("b", "  namespace: .."), "'..'", True),
        (manifest("a/b"), "'a/b'", True),
        (manifest("a%2Fb"), "'a%2Fb'", True),
        (manifest("b", api_version="../v1"), "apiVersion", True),
        (manifest("b", kind="[a]"), "kind must be one word", True),
        (manifest("b", kind="ConfigMap."), "kind must be one word", True),
    ],
)
def test_a_document_that_is_no_usable_manifest_casts_doubt_and_spares_the_rest(text, message, error):
    file = parse(manifest("a") + "---\n" + text)
    (problem,) = file.problems
    assert message in problem.message
    assert (problem.file, problem.line, problem.error) == ("f.yaml", 6, error)
    assert [m.name for m in file.manifests] == ["a"]
    assert file.doubt and not file.unreadable


def test_a_values_file_that_no_chart_names_says_how_to_name_it():
    assert "helm.valuesFiles" in parse("replicas: 2", "dns/prod-values.yaml").problems[0].message
    assert "helm.valuesFiles" not in parse("replicas: 2", "values/notes.yaml").problems[0].message


def test_a_lost_separator_casts_doubt_as_the_first_object_vanishes():
    file = parse(manifest("a") + manifest("b"))
    assert [m.name for m in file.manifests] == ["b"]
    assert file.doubt and "---" in file.problems[0].message


def test_lists_are_unpacked_with_each_items_line():
    items = "items:\n- metadata: {name: a}\n- {apiVersion: v1, kind: Secret, metadata: {name: b}}\n"
    file = parse("apiVersion: v1\nkind: ConfigMapList\n" + items + "---\n" + manifest("c", kind="AllowList"))
    found = [(m.kind, m.name, m.line) for m in file.manifests]
    assert found == [("ConfigMap", "a", 4), ("Secret", "b", 5), ("AllowList", "c", 7)]
    assert not file.doubt


def test_the_digest_depends_on_meaning_alone():
    (one,) = parse(
        manifest("a", "stringData: {k: é}", "Secret"), mode=Mode.RECONCILE, namespace="n"
    ).manifests
    metadata = {"namespace": "n", "name": "a", "labels": {MODE_LABEL: "reconcile"}}
    same = {"data": {"k": "w6k="}, "metadata": metadata, "kind": "Secret", "apiVersion": "v1"}
    (other,) = parse(json.dumps(same, indent="\t"), "other.json").manifests
    assert one.digest == other.digest == digest(one.content)
    assert one.namespace == other.namespace == "n"
    assert one.body()["metadata"] == {"name": "a", "labels": {MODE_LABEL: "Reconcile"}}


def test_an_object_that_must_not_be_applied_keeps_its_identity():
    file = parse(manifest("a", f"  labels: {{{MODE_LABEL}: Reconsile}}"), mode=Mode.RECONCILE, namespace="n")
    (withheld,) = file.manifests
    assert (withheld.name, withheld.namespace, withheld.mode) == ("a", "n", None)
    assert "'Reconsile'" in withheld.error.message
    assert not file.problems


def test_what_the_planner_needs_is_known_without_the_body():
    target = "spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: d}}\n"
    names = "spec: {group: example.com, names: {kind: Widget}, scope: Namespaced}\n"
    texts = [
        manifest("once", "spec: {ttlSecondsAfterFinished: 0}\n", "Job", "batch/v1"),
        manifest("job", "spec: {ttlSecondsAfterFinished: null}\n", "Job", "batch/v1"),
        manifest("h", target, "HorizontalPodAutoscaler", "autoscaling/v2"),
        manifest("c", names, "CustomResourceDefinition", "apiextensions.k8s.io/v1"),
    ]
    once, job, autoscaler, crd = parse("---\n".join(texts)).manifests
    assert once.runs_once and not job.runs_once
    assert autoscaler.scales == ("apps", "Deployment", "d")
    assert crd.defines == (("example.com", "Widget"), True)
