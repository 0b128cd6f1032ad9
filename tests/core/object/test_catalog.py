import random

import pytest

from addonmgr.core.model import Ref
from addonmgr.core.object.catalog import REPLICAS, Catalog, CrdOwner
from addonmgr.core.object.crd_origin import CrdOrigin
from tests.core.values import REF, crd_copy, manifest


def file(*manifests):
    return manifests


def test_only_what_changed_is_reported():
    catalog = Catalog("default")
    catalog.update({"a.yaml": file(manifest(), manifest("other", line=5))})
    assert catalog.update({"a.yaml": file(manifest(body="v2"), manifest("other", line=9))}) == [REF]


def test_a_kind_that_turns_out_cluster_scoped_loses_its_namespace():
    catalog = Catalog("default")
    catalog.update({"a.yaml": file(manifest(namespace="x"))})
    assert set(catalog.learn_scopes({("", "ConfigMap"): False})) == {
        REF._replace(namespace=n) for n in ("x", "")
    }
    assert list(catalog) == [REF._replace(namespace="")]


def test_an_autoscaler_touches_its_target():
    catalog, target = Catalog("default"), Ref("apps", "Deployment", "default", "web")
    catalog.update({"a.yaml": file(manifest("web", kind="Deployment", api_version="apps/v1"))})
    assert target in catalog.update(
        {"b.yaml": file(manifest(file="b.yaml", scales=("apps", "Deployment", "web")))}
    )
    assert catalog.desired(target).ignored == (REPLICAS,)
    assert target in catalog.update({"b.yaml": ()})
    assert catalog.desired(target).ignored == ()


A, B = crd_copy("a", "the longer"), crd_copy("b", "short", chart="other")
TEMPLATE = crd_copy("c", "third", chart_release="demo")


@pytest.mark.parametrize(
    ("claims", "owner", "winner", "passed_over"),
    [
        ((A, B), None, A, ("b",)),
        ((A, B), CrdOwner(CrdOrigin.of(B), "a", A.digest), B, ("a",)),
        ((A, B), CrdOwner(file="b"), B, ("a",)),
        ((A, B), CrdOwner(CrdOrigin("renamed"), "renamed", B.digest), B, ("a",)),
        ((A, B), CrdOwner(CrdOrigin("renamed", "other"), "renamed", "upgraded"), B, ("a",)),
        ((A, B, TEMPLATE), CrdOwner(CrdOrigin.of(B)), TEMPLATE, ("a", "b")),
        ((B, crd_copy("b", "a subchart's")), None, B, ("b",)),
        ((B, crd_copy("a", "short")), CrdOwner(file="b"), B, ()),
    ],
)
def test_a_crd_has_one_owner(claims, owner, winner, passed_over):
    catalog = Catalog("default")
    catalog.update({"all": claims})
    (ref,) = catalog
    before = catalog.desired(ref)
    assert catalog.note_owner(ref, owner) == ([] if before.manifest is winner else [ref])
    assert catalog.desired(ref).manifest is winner
    assert tuple(each.file for each in catalog.unused_copies()) == passed_over
    assert not any(map(catalog.why_not, claims))


def test_any_history_gives_what_a_fresh_read_would_and_misses_no_change():
    dice, catalog, files = random.Random(1), Catalog("default"), {}

    def view(of):
        return {
            ref: (want.manifest.digest, want.manifest.file, want.problem)
            for ref in of
            if (want := of.desired(ref))
        }

    for _ in range(500):
        path, before = dice.choice("abc"), view(catalog)
        manifests = [
            manifest(
                dice.choice("xyz"),
                file=path,
                line=line,
                body=dice.choice("12"),
                namespace=dice.choice(["", "default", "n"]),
            )
            for line in range(dice.randrange(4))
        ]
        files[path] = file(*manifests) if dice.random() < 0.8 else ()
        changed = catalog.update({path: files[path]})
        fresh = Catalog("default")
        fresh.update(files)
        after = view(fresh)
        assert view(catalog) == after
        assert {ref for ref in before | after if before.get(ref) != after.get(ref)} <= set(changed)
