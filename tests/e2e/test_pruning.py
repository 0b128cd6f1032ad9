import itertools
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
import yaml

from addonmgr.kube.client import Client
from addonmgr.kube.kubeconfig import Kubeconfig
from tests.support.cluster import ApiError, eventually, never
from tests.support.objects import MODE, config_map, crd, deployment, job, namespace_object, obj, widget
from tests.support.proxy import PASS

PRUNE = "addonmgr/prune"


@pytest.fixture
def pair(site):
    """Two objects in two files, synced."""
    site.write("a.yaml", config_map("a"))
    site.write("b.yaml", config_map("b"))
    site.sync()
    return site


def test_any_kind_is_pruned_in_reverse_order(site, group):
    role = obj("rbac.authorization.k8s.io/v1", "ClusterRole", site.namespace, rules=[])
    site.write("a.yaml", role, widget(group), crd(group, annotations={PRUNE: "true"}), job())
    site.sync()
    eventually(lambda: site.cluster.list("Pod", site.namespace))
    site.remove("a.yaml")
    mark = site.cluster.mark()
    assert set(site.sync("--allow-empty").actions.values()) == {"pruned"}
    deletes = [w["objectRef"]["resource"] for w in site.cluster.writes(mark) if w["verb"] == "delete"]
    assert deletes[2:] == ["clusterroles", "customresourcedefinitions"]
    eventually(lambda: not site.cluster.list("Pod", site.namespace))
    eventually(lambda: site.sync("--allow-empty").json["objects"] == [])


def test_a_label_alone_is_no_proof(pair):
    labels = pair.get("ConfigMap", "a")["metadata"]["labels"]
    pair.cluster.create(config_map("copy", labels=labels, namespace=pair.namespace))
    pair.delete("ConfigMap", "a")
    pair.cluster.create(config_map("a", labels=labels, namespace=pair.namespace), fieldManager="addonmgr")
    pair.remove("a.yaml")
    assert "UID" in pair.sync().objects["a"]["message"]
    assert set(pair.sync().objects) == {"b"}
    assert pair.data("a") and pair.data("copy")


def test_an_object_that_lost_our_label_is_still_pruned(pair):
    pair.edit("ConfigMap", "a", {"metadata": {"labels": {"addonmgr/set": None}}})
    pair.remove("a.yaml")
    assert pair.sync().actions == {"a": "pruned"}


@pytest.mark.parametrize(
    "metadata",
    [{"labels": {MODE: "EnsureExists"}}, {"annotations": {PRUNE: "false"}}, {"annotations": {PRUNE: "no"}}],
)
def test_a_live_object_can_ask_to_be_kept(pair, metadata):
    pair.edit("ConfigMap", "a", {"metadata": metadata})
    pair.remove("a.yaml")
    assert pair.sync().objects["a"]["state"] == pair.sync().objects["a"]["state"] == "kept"

    pair.edit("ConfigMap", "a", {"metadata": {"labels": {"addonmgr/set": None}}})
    pair.sync()
    assert set(pair.sync().objects) == {"b"}
    assert pair.data("a")


@pytest.mark.parametrize(
    "breakage",
    [
        lambda path: (path / "c.yaml").write_text("a: [unclosed"),
        lambda path: os.mkfifo(path / "c.yaml"),
        lambda path: (path / "c.yaml").symlink_to("nowhere"),
    ],
    ids=["syntax", "fifo", "dangling"],
)
def test_an_unreadable_file_holds_pruning_but_not_applying(pair, breakage):
    breakage(pair.path)
    pair.remove("a.yaml")
    pair.write("b.yaml", config_map("b", {"level": "2"}))
    done = pair.sync(code=1)
    assert "c.yaml" in done.json["pruningHeld"] and done.actions == {"b": "updated"}
    pair.remove("c.yaml")
    assert pair.sync().actions == {"a": "pruned"}


def test_an_empty_or_missing_directory_holds_pruning(pair):
    pair.remove("a.yaml", "b.yaml")
    assert "--allow-empty" in pair.command("sync", code=1).err
    away = pair.path.rename(pair.path.with_name("away"))
    assert "missing" in pair.sync("--allow-empty", code=1).json["pruningHeld"]
    assert pair.data("a")
    away.rename(pair.path)
    assert pair.sync("--allow-empty").actions == {"a": "pruned", "b": "pruned"}


def a_with(**changes):
    return yaml.safe_dump(config_map("a") | changes)


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("", 0),
        ("# all commented out\n", 0),
        (a_with().replace("apiVersion", "apiversion") + "---\n" + json.dumps(config_map("new")), 0),
        (a_with(metadata={"name": "a", "labels": {MODE: "Reconcil"}}), 1),
        (a_with(kind="Configmap"), 1),
        (a_with(apiVersion="v2"), 1),
        (a_with(apiVersion="core/v1"), 1),
        (a_with(metadata={}), 1),
        (a_with(unknown="field"), 1),
        (a_with() + "---\n" + a_with(data={}), 1),
    ],
    ids=[
        "blank",
        "comments",
        "apiversion",
        "mode",
        "kind",
        "version",
        "group",
        "nameless",
        "refused",
        "twice",
    ],
)
def test_a_slip_in_a_file_keeps_its_object_and_blocks_no_other_prune(pair, text, code):
    pair.write("a.yaml", text)
    pair.write("c.yaml", config_map("c"))
    pair.remove("b.yaml")
    assert pair.sync(code=code).actions.get("b") == "pruned"
    assert pair.data("a")
    pair.remove("a.yaml")
    assert pair.sync().actions["a"] == "pruned"


def test_losing_the_settings_file_prunes_nothing(pair):
    pair.write("c.yaml", config_map("c", mode="Reconcile", namespace=pair.namespace))
    pair.remove("addonmgr.yaml")
    assert pair.sync().actions == {"c": "created"}
    assert pair.data("a") and pair.data("b")


def test_a_mistyped_namespace_keeps_the_object_in_the_old_one(pair):
    daemon = pair.daemon()
    pair.write("a.yaml", config_map("a", namespace="kube-sytem"))
    daemon.wait_for("kept", "kube-sytem")
    pair.write("a.yaml", config_map("a", namespace="kube-public") | {"metadata": {"name": pair.namespace}})
    daemon.wait_for("pruned")


def test_a_move_between_files_is_remembered(pair):
    (pair.path / "a.yaml").rename(pair.path / "moved.yaml")
    assert pair.sync().actions == {}
    pair.write("moved.yaml", "")
    assert pair.sync().objects["a"]["state"] == "kept"


def test_what_holds_user_data_needs_an_annotation(site, group):
    inner = f"{site.namespace}-inner"
    storage = {"accessModes": ["ReadWriteOnce"]}
    claim = obj(
        "v1", "PersistentVolumeClaim", "claim", spec=storage | {"resources": {"requests": {"storage": "1Gi"}}}
    )
    volume_spec = storage | {"capacity": {"storage": "1Mi"}, "hostPath": {"path": "/x"}}
    site.write(
        "a.yaml",
        namespace_object(inner),
        crd(group),
        claim,
        obj("v1", "PersistentVolume", group, spec=volume_spec),
    )
    site.write("b.yaml", deployment(namespace=inner))
    site.sync()
    site.remove("a.yaml")
    done = site.sync()
    assert [each["state"] for each in done.json["objects"]].count("kept") == 4
    assert PRUNE in done.objects[inner]["message"]

    site.cluster.patch("Namespace", inner, None, {"metadata": {"annotations": {PRUNE: "true"}}})
    assert "still has objects" in site.sync().objects[inner]["message"]
    site.remove("b.yaml")
    assert site.sync("--allow-empty").actions == {"web": "pruned", inner: "pruned"}


def test_an_accepted_delete_is_done_and_is_not_sent_again(pair):
    pair.edit("ConfigMap", "a", {"metadata": {"finalizers": ["example.com/hold"]}})
    pair.remove("a.yaml")
    assert pair.sync().actions == {"a": "pruned"}
    mark = pair.cluster.mark()
    assert pair.sync().actions == {}
    assert pair.cluster.writes(mark) == []


def test_another_directory_is_another_set(pair):
    laptop = pair.other_node("laptop")
    laptop.name += "-laptop"
    laptop.write("c.yaml", config_map("c"))
    assert laptop.sync().actions == {"c": "created"}
    assert pair.sync().actions == {}


def test_a_lost_inventory_deletes_nothing(pair):
    pair.lose_inventory()
    pair.remove("a.yaml")
    assert pair.sync().actions == {}
    assert pair.data("a")
    pair.remove("b.yaml")
    assert pair.sync("--allow-empty").actions == {"b": "pruned"}


def test_an_inventory_from_a_newer_format_is_refused(pair):
    for shard in pair.shards():
        pair.cluster.patch(
            "Secret", shard["metadata"]["name"], "kube-system", {"stringData": {"format": "3"}}
        )
    pair.write("a.yaml", config_map("new"))
    mark = pair.cluster.mark()
    assert "upgrade addonmgr" in pair.command("sync", code=1).err
    pair.daemon(until=None).wait_for("problem", "upgrade addonmgr")
    assert pair.cluster.writes(mark) == []


def test_a_namespace_is_kept_for_as_long_as_something_in_it_is(pair):
    inner = f"{pair.namespace}-inner"
    pair.write("ns.yaml", namespace_object(inner, annotations={PRUNE: "true"}))
    pair.write("c.yaml", config_map("c", namespace=inner))
    pair.sync()
    pair.remove("ns.yaml")
    pair.write("c.yaml", "")
    assert f"ConfigMap {inner}/c" in pair.sync().objects[inner]["message"]
    daemon = pair.daemon()
    pair.remove("c.yaml")
    daemon.wait_for("pruned", f"Namespace {inner}")


def test_a_namespace_stays_while_discovery_leaves_out_what_it_holds(site, proxy, group):
    """As a server that is starting may."""
    (user,) = yaml.safe_load(site.kubeconfig.read_text())["users"]
    proxy.headers = {"Authorization": f"Bearer {user['user']['token']}"}
    inner = f"{site.namespace}-inner"
    site.write("crd.yaml", crd(group))
    site.write("app/ns.yaml", namespace_object(inner))
    site.write("data.yaml", widget(group, namespace=inner, mode="EnsureExists"))
    site.sync()
    site.remove("data.yaml")
    site.sync()
    site.remove("app/ns.yaml")
    accept = "application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList"
    client = Client(Kubeconfig((str(site.cluster.kubeconfig),)))
    groups = client.get("/apis", accept=f"{accept.replace('beta1', '')},{accept}")["items"]
    answer = {"items": [each for each in groups if each["metadata"]["name"] != group]}
    proxy.fault = lambda _, path: (200, answer, {}) if path == "/apis" else PASS

    done = site.command("remove", "app", "--namespace", "--yes", code=None)
    assert f"does not list widgets.{group}" in done.text
    assert "deletionTimestamp" not in site.cluster.get("Namespace", inner)["metadata"]


def test_moving_the_last_file_of_a_namespace_does_not_cost_the_namespace(pair):
    inner = f"{pair.namespace}-inner"
    pair.write("ns.yaml", namespace_object(inner, annotations={PRUNE: "true"}))
    pair.write("c.yaml", config_map("c", namespace=inner))
    daemon = pair.daemon("--prune-delay", "3s")
    pair.remove("ns.yaml")
    daemon.wait_for("kept", inner)
    time.sleep(3.5)
    pair.remove("c.yaml")
    daemon.wait_for("absent", f"{inner}/c")
    time.sleep(0.5)
    pair.write("moved.yaml", config_map("c", namespace=inner))
    never(lambda: daemon.logged("pruned"), 4)


def test_a_namespace_is_kept_for_a_paused_object_that_lost_our_label(pair):
    inner = f"{pair.namespace}-inner"
    pair.write(
        "c.yaml", namespace_object(inner, annotations={PRUNE: "true"}), config_map("c", namespace=inner)
    )
    pair.sync()
    metadata = {"labels": {"addonmgr/set": None}, "annotations": {"addonmgr/paused": "true"}}
    pair.cluster.patch("ConfigMap", "c", inner, {"metadata": metadata})
    pair.remove("c.yaml")
    assert pair.sync().actions == {}


@pytest.mark.parametrize("make", [config_map, deployment])
@pytest.mark.parametrize(
    ("annotations", "state"),
    [({PRUNE: "false"}, "kept"), ({"addonmgr/paused": "true"}, "paused"), ({"unrelated": "x"}, "gone")],
)
def test_a_change_just_before_the_delete_is_judged_too(pair, proxy, make, annotations, state):
    pair.write("c.yaml", manifest := make("c"))
    pair.sync()
    pair.remove("c.yaml")

    def annotate_first(method, path):
        if method == "DELETE":
            proxy.heal()
            pair.edit(manifest["kind"], "c", {"metadata": {"annotations": annotations}})
        return PASS

    proxy.fault = annotate_first
    assert pair.sync().objects["c"]["state"] == state
    assert bool(pair.get(manifest["kind"], "c")) == (state != "gone")


def test_the_state_is_checked_again_if_an_apply_beat_the_delete(pair, proxy):
    other = pair.other_node("b")
    other.write("a.yaml", config_map("a", {"level": "2"}))
    pair.remove("a.yaml")

    def apply_first(method, path):
        if method == "DELETE":
            proxy.heal()
            other.sync()
        return PASS

    proxy.fault = apply_first
    assert pair.sync().actions.get("a") != "pruned" and pair.data("a") == {"level": "2"}


def test_an_object_whose_status_keeps_changing_is_pruned(pair, proxy):
    pair.write("c.yaml", deployment("c"))
    pair.sync()
    pair.remove("c.yaml")
    proxy.fault = lambda method, path: time.sleep(0.05) or PASS
    with ThreadPoolExecutor() as pool:
        sync = pool.submit(pair.sync)
        with suppress(ApiError):
            for replicas in itertools.takewhile(lambda _: not sync.done(), itertools.count()):
                pair.edit("Deployment", "c", {"status": {"replicas": replicas}}, subresource="status")
                time.sleep(0.1)
    assert sync.result().actions == {"c": "pruned"}
