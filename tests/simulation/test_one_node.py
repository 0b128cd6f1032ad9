"""Ordinary accidents on one node, with the real delays."""

import json

import pytest

from addonmgr.core.addon.lifecycle import GOOD_AFTER
from tests.simulation.fleet import Fleet, Spec, text_of
from tests.simulation.world import DELAY
from tests.support.objects import obj, widget


@pytest.fixture
def fleet(tmp_path):
    made = Fleet(tmp_path, 1, names="a")
    made.put("a", {"anchor.yaml": {"anchor": 1}})
    return made


def run(fleet, files, **options):
    fleet.put("a", files)
    fleet.start("a", **options)
    return fleet.nodes["a"].daemon


def many(prefix, count):
    return {f"{prefix}{number}": 1 for number in range(count)}


@pytest.mark.parametrize("folder", ["dns/", ""])
def test_no_slow_copy_deletes_anything_even_while_an_object_is_kept(fleet, folder):
    files = {f"{folder}{name}.yaml": {name: 1} for name in many("o", 30)}
    run(fleet, files | {"kept.yaml": {"kept": Spec(mode="EnsureExists")}})
    for _ in range(2):
        fleet.remove_directory("a")
        for file, objects in files.items():
            fleet.wait(0.8)
            fleet.put("a", {file: objects})
        fleet.put("a", {"anchor.yaml": {"anchor": 1}})
        fleet.wait(2)
    fleet.wait(2 * DELAY)
    assert fleet.deleted == []


@pytest.mark.parametrize(
    "change",
    [lambda n: {"busy": n}, lambda n: {"busy": 1} if n % 2 else None, lambda n: '{"event": 1}\n' * 10 * n],
    ids=["rewritten", "comes and goes", "a log"],
)
def test_a_file_that_keeps_changing_or_vanishing_stops_no_other_prune(fleet, change):
    run(fleet, {"busy.yaml": {"busy": 1}, "old.yaml": {"old": 1}})
    fleet.put("a", {"old.yaml": None})
    for number in range(60):
        fleet.put("a", {"busy.yaml": change(number)})
        fleet.wait(0.2)
    assert fleet.deleted == ["old"]


def test_removals_within_one_delay_count_together_against_the_limit(fleet):
    daemon = run(fleet, {"x.yaml": many("x", 3), "y.yaml": many("y", 3)}, max_prune=5)
    fleet.put("a", {"x.yaml": None})
    fleet.wait(DELAY - 1)
    fleet.put("a", {"y.yaml": None})
    fleet.wait(10 * DELAY)
    assert fleet.deleted == [] and "sync --max-prune 0" in daemon.engine.hold
    assert fleet.nodes["a"].sync().hold and fleet.deleted == []
    fleet.nodes["a"].sync(max_prune=0)
    fleet.wait(1)
    assert len(fleet.deleted) == 6 and not daemon.engine.hold


def test_a_file_that_was_cut_changes_nothing_until_a_newline_confirms_it(fleet):
    run(fleet, {"a.json": {"first": 1, "second": 1}})
    cut = text_of({"first": 2}).strip().ljust(4096)
    fleet.put("a", {"a.json": cut})
    fleet.wait(2 * DELAY)
    assert fleet.versions == {"anchor": 1, "first": 1, "second": 1}
    fleet.put("a", {"a.json": cut + "\n"})
    fleet.wait(2 * DELAY)
    assert fleet.versions == {"anchor": 1, "first": 2}


def test_a_forgotten_copy_is_not_applied_when_the_real_file_breaks(fleet):
    run(fleet, {"app.yaml": {"app": 2}})
    for change in ({"app-old.yaml": {"app": 1}}, {"app.yaml": "a: ["}):
        fleet.put("a", change)
        fleet.wait(2)
    fleet.nodes["a"].sync()
    assert fleet.versions["app"] == 2


def test_an_addon_prunes_nothing_while_its_new_manifest_is_refused(fleet):
    run(fleet, {"app/a.yaml": {"v1": 1}, "other.yaml": {"other": 1}})
    fleet.put("a", {"app/a.yaml": {"v2": Spec(is_refused=True)}, "other.yaml": None})
    fleet.wait(10 * DELAY)
    assert fleet.deleted == ["other"]
    fleet.put("a", {"app/a.yaml": {"v2": 1}})
    fleet.wait(2)
    assert fleet.deleted == ["other", "v1"]


def test_what_a_pod_uses_is_kept_without_a_write_and_pruned_once_the_pod_has_gone(fleet):
    run(fleet, {"a.yaml": {"used": 1}})
    pod = obj("v1", "Pod", "p", namespace="default", spec={"volumes": [{"configMap": {"name": "used"}}]})
    fleet.server.store(None, "pods", None, pod)
    fleet.put("a", {"a.yaml": None})
    fleet.wait(DELAY + GOOD_AFTER)
    writes = len(fleet.writes)
    fleet.wait(200)
    assert fleet.writes[writes:] == [] and "used" in fleet.live
    fleet.server.store(None, "pods", pod, None)
    fleet.wait(61)
    assert fleet.deleted == ["used"]


def finalized(name):
    manifest = widget("example.com", name, mode="Reconcile")
    manifest["metadata"]["finalizers"] = ["example.com/cleanup"]
    return json.dumps(manifest)


def finalize(fleet, name):
    old = fleet.server.objects["widgets"]["default", name]
    assert old["metadata"]["deletionTimestamp"]
    fleet.server.store(None, "widgets", old, None)


@pytest.mark.parametrize("gap", [0, 3])
@pytest.mark.parametrize("order", [("widget.yaml", "operator.yaml"), ("operator.yaml", "widget.yaml")])
def test_an_operator_outlives_its_custom_resource_and_holds_up_no_later_prune(fleet, order, gap):
    run(fleet, {"widget.yaml": finalized("w"), "operator.yaml": {"operator": 1}, "later.yaml": {"later": 1}})
    for file in order:
        fleet.put("a", {file: None})
        fleet.wait(gap)
    fleet.wait(2 * DELAY)
    fleet.put("a", {"later.yaml": None})
    fleet.wait(2 * DELAY)
    assert fleet.deleted == ["later"]
    finalize(fleet, "w")
    fleet.wait(2)
    assert fleet.deleted == ["later", "operator"]


def test_sync_waits_for_finalizers_as_long_as_they_make_progress(fleet):
    fleet.put("a", files := {f"{name}.yaml": finalized(name) for name in "xyz"} | {"o.yaml": {"operator": 1}})
    fleet.nodes["a"].sync()
    fleet.put("a", dict.fromkeys(files))
    operator = fleet.bystander()
    for seconds, name in zip((20, 40, 60), "xyz", strict=True):
        operator.after(seconds, lambda name=name: finalize(fleet, name))
    assert not fleet.nodes["a"].sync().hold and fleet.deleted == ["operator"]
