"""What addonmgr.yaml can ask for, and pausing."""

import signal
import subprocess
import time

import pytest

from tests.support.cluster import eventually, never
from tests.support.objects import config_map, container_of, crd, deployment, job, obj, service, widget
from tests.support.site import ADDONMGR

RESOURCES = "/spec/template/spec/containers/0/resources"
PAUSE = {"metadata": {"annotations": {"addonmgr/paused": "true"}}}


def test_a_failing_patch_neither_applies_nor_prunes_the_object(site):
    site.write("a.yaml", config_map())
    site.settings(patches=[{"target": {"kind": "ConfigMap"}, "patch": {"data": {"level": "patched"}}}])
    site.sync()
    for broken in (
        {"target": {"kind": "ConfigMap"}, "patch": [{"op": "remove", "path": "/data/none"}]},
        {"target": {"name": "setings"}, "patch": {"data": {"level": "patched"}}},
    ):
        site.settings(patches=[broken])
        assert site.sync(code=1).actions == {}
        assert site.data() == {"level": "patched"}


def test_ignored_fields_are_set_once_and_then_left_alone(site):
    small = {"resources": {"requests": {"memory": "64Mi"}}}
    site.write("a.yaml", deployment(container=small, spec={"replicas": 2}))
    site.settings(ignore=[{"target": {"kind": "Deployment"}, "paths": [RESOURCES, "/spec/replicas"]}])
    daemon = site.daemon()
    site.write("a.yaml", deployment(image="app:2", container={"resources": {}}, spec={"replicas": 5}))
    daemon.wait_for("updated")
    live = site.get("Deployment", "web")
    assert (container_of(live)["resources"], live["spec"]["replicas"]) == (small["resources"], 2)

    site.kubectl("set", "resources", "deployment/web", "--requests=memory=1Gi", "--limits=memory=2Gi")
    site.write("a.yaml", deployment(image="app:3", container=small))
    daemon.wait_for("updated", times=2)
    assert container_of(site.get("Deployment", "web"))["resources"]["requests"] == {"memory": "1Gi"}
    assert not daemon.logged("repaired") and site.status().objects["web"]["state"] == "synced"

    site.settings()
    eventually(
        lambda: container_of(site.get("Deployment", "web"))["resources"]["requests"] == {"memory": "64Mi"}
    )


def test_replicas_are_left_to_an_autoscaler_in_the_directory(site):
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
    site.write("a.yaml", deployment(spec={"replicas": 2}))
    site.write(
        "hpa.yaml",
        obj(
            "autoscaling/v2",
            "HorizontalPodAutoscaler",
            "hpa",
            spec={"scaleTargetRef": target, "maxReplicas": 9},
        ),
    )
    site.sync()
    site.edit("Deployment", "web", {"spec": {"replicas": 7}}, manager="autoscaler", subresource="scale")
    site.write("a.yaml", deployment(image="app:2", spec={"replicas": 2}))
    site.sync()
    assert site.get("Deployment", "web")["spec"]["replicas"] == 7
    site.remove("hpa.yaml")
    site.sync()
    assert site.get("Deployment", "web")["spec"]["replicas"] == 2


def test_hand_edits_can_be_reverted_but_not_controllers_fields_or_a_restart(site):
    site.write("a.yaml", deployment())
    site.settings(handEdits="revert")
    site.sync()
    site.kubectl("rollout", "restart", "deployment/web")
    site.edit("Deployment", "web", {"metadata": {"labels": {"operator": "1"}}}, manager="some-operator")
    site.kubectl("annotate", "deployment/web", "addonmgr/prune=false")
    site.kubectl("set", "env", "deployment/web", "BY_HAND=1")
    assert "-        - name: BY_HAND" in site.command("diff", code=1).out

    daemon = site.daemon()
    site.kubectl("label", "deployment/web", "by-hand=1")
    daemon.wait_for("repaired", "by-hand", "kubectl-label")
    live = site.get("Deployment", "web")
    assert "env" not in container_of(live) and "by-hand" not in live["metadata"]["labels"]
    assert "operator" in live["metadata"]["labels"] and "addonmgr/prune" in live["metadata"]["annotations"]
    assert live["spec"]["template"]["metadata"]["annotations"]
    assert site.sync().actions == {}


def binding(role):
    reference = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role}
    return obj("rbac.authorization.k8s.io/v1", "RoleBinding", "it", roleRef=reference)


def selecting(app):
    return deployment(app) | {"metadata": {"name": "it"}}


@pytest.mark.parametrize(
    ("old", "new", "field"),
    [
        (job("it"), job("it", "app:2"), "spec.template"),
        (selecting("one"), selecting("two"), "spec.selector"),
        (binding("view"), binding("edit"), "roleRef"),
        (config_map("it", immutable=True), config_map("it", {"level": "2"}, immutable=True), "data"),
        (
            service("it", {"clusterIP": "7"}),
            service("it", {"clusterIP": "8"}),
            "spec.clusterIPs[0]",
        ),
    ],
    ids=lambda value: value["kind"] if isinstance(value, dict) else "",
)
def test_an_immutable_field_needs_recreate(site, old, new, field):
    if new["kind"] == "Service":
        first = site.cluster.get("Service", "kubernetes", "default")["spec"]["clusterIP"]
        for each in (old, new):
            each["spec"]["clusterIP"] = f"{first.rpartition('.')[0]}.{each['spec']['clusterIP']}"
    site.write("a.yaml", old)
    site.sync()
    uid = site.uid(old["kind"], "it")
    site.write("a.yaml", new)
    message = site.sync(code=1).objects["it"]["message"]
    assert field in message and "recreate: true" in message

    site.settings(recreate=True)
    assert "would be recreated" in site.command("diff", code=1).out
    assert site.uid(old["kind"], "it") == uid
    assert site.sync().actions == {"it": "recreated"}
    assert site.uid(old["kind"], "it") != uid and site.sync().actions == {}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (service("it"), service("it", {"clusterIP": "192.0.2.1"})),
        (job("it"), job("it", "app:2", {"backoffLimit": -1})),
        (job("it", annotations={"addonmgr/prune": "false"}), job("it", "app:2")),
        (job("it"), job("it", "app:2", annotations={"addonmgr/prune": "false"})),
    ],
    ids=["outside the range", "another mistake", "asked to be kept", "asks to be kept"],
)
def test_a_bad_manifest_never_costs_the_live_object(site, old, new):
    site.settings(recreate=True)
    site.write("a.yaml", old)
    site.sync()
    uid = site.uid(old["kind"], "it")
    site.write("a.yaml", new)
    site.sync(code=1)
    assert site.uid(old["kind"], "it") == uid


def test_a_failed_recreation_is_put_back_and_not_tried_again(site):
    site.settings(recreate=True)
    site.write("a.yaml", service("it"), service("other"))
    site.sync()
    site.kubectl("label", "service/it", "by-hand=1")
    before, taken = site.get("Service", "it"), site.get("Service", "other")["spec"]["clusterIP"]
    site.write("a.yaml", service("it", {"clusterIP": taken}), service("other"))
    assert "put back" in site.sync(code=1).objects["it"]["message"]
    assert site.get("Service", "it")["spec"] == before["spec"]

    mark = site.cluster.mark()
    site.sync(code=1)
    assert site.cluster.writes(mark) == []
    site.write("a.yaml", service("it", {"sessionAffinity": "ClientIP"}), service("other"))
    assert site.sync().actions == {"it": "updated"}
    assert "by-hand" in site.get("Service", "it")["metadata"]["labels"]


def test_recreation_waits_for_finalizers(site):
    site.settings(recreate=True)
    site.write("a.yaml", config_map(immutable=True))
    daemon = site.daemon()
    site.edit("ConfigMap", "settings", {"metadata": {"finalizers": ["example.com/hold"]}})
    site.write("a.yaml", config_map(data={"level": "2"}, immutable=True))
    daemon.wait_for("waiting")
    site.edit("ConfigMap", "settings", {"metadata": {"finalizers": None}})
    daemon.wait_for("recreated")


def test_a_protected_kind_is_never_recreated(site, group):
    site.settings(recreate=True)
    site.write("a.yaml", crd(group))
    site.sync()
    site.write("a.yaml", crd(group, "Cluster", annotations={"addonmgr/prune": "true"}))
    assert "never recreated" in site.command("sync", code=1).err


def set_ready(site, group, value):
    status = {"status": {"conditions": [{"type": "Ready", "status": value, "reason": "Testing"}]}}
    site.edit(f"Widget.{group}", "gadget", status, manager="operator", subresource="status")


def test_a_folder_is_blocked_until_its_dependencies_are_healthy(site, group):
    site.write("base/a.yaml", crd(group), widget(group))
    site.sync()
    set_ready(site, group, "False")
    site.write("app/a.yaml", config_map("app"))
    site.settings("app", dependsOn=["base"])
    site.write("top/a.yaml", config_map("top"))
    site.settings("top", dependsOn=["app"])
    site.write("free/a.yaml", config_map("free"))
    daemon = site.daemon("--interval", "1h")
    daemon.wait_for("blocked", "/app", "Ready is False")
    assert site.data("free") and not site.data("app") and not site.data("top")
    set_ready(site, group, "True")
    daemon.wait_for("created", "/top")

    # What is there already is still repaired, and what a blocked rename would replace stays.
    set_ready(site, group, "False")
    site.write("base/more.yaml", config_map("more"))
    daemon.wait_for("created", "/more")
    site.edit("ConfigMap", "app", {"data": {"level": "9"}})
    daemon.wait_for("repaired")
    site.write("app/a.yaml", config_map("renamed"))
    daemon.wait_for("kept", "has not started")
    set_ready(site, group, "True")
    daemon.wait_for("pruned", "/app")


def test_one_sync_walks_a_chain_of_dependencies_and_stops_at_a_failure(site):
    for folder, needs in (("c", ["b"]), ("b", ["a"]), ("a", [])):
        site.write(f"{folder}/x.yaml", config_map(folder))
        site.settings(folder, dependsOn=needs)
    assert len(site.sync().actions) == 3

    site.write("a/x.yaml", config_map("a", unknown=1))
    site.write("b/x.yaml", config_map("b", {"level": "2"}))
    assert site.sync(code=1).objects["b"]["state"] == "blocked"
    assert site.data("b") == {"level": "1"}


def test_sync_wait(site):
    site.write("a.yaml", deployment(), config_map())
    err = site.command("sync", "--wait", "--timeout", "4s", code=1).err
    assert (
        f"Deployment {site.namespace}/web is not ready: 0 of 1 pods are available" in err
        and "settings" not in err
    )

    with subprocess.Popen(
        [ADDONMGR, "sync", "--wait", "--timeout", "1m", *site.args], stdout=subprocess.DEVNULL
    ) as waiting:
        never(lambda: waiting.poll() is not None, 3)
        (pod,) = site.cluster.list("Pod", site.namespace)
        ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        site.edit("Pod", pod["metadata"]["name"], {"status": ready}, manager="kubelet", subresource="status")
        assert waiting.wait(60) == 0


def test_a_paused_folder_is_neither_written_nor_pruned(site):
    site.write("app/a.yaml", config_map("a"), config_map("b"))
    site.sync()
    site.settings("app", paused=True)
    site.write("app/a.yaml", config_map("a", {"level": "2"}), config_map("c"))
    mark = site.cluster.mark()
    assert {each["state"] for each in site.sync().json["objects"]} == {"paused"}
    assert {write["objectRef"]["namespace"] for write in site.cluster.writes(mark)} == {"kube-system"}

    daemon = site.daemon()
    site.remove("app/addonmgr.yaml")
    daemon.wait_for("pruned", "/b")
    assert site.data("a") == {"level": "2"} and site.data("c")


def test_a_disabled_folder_is_as_if_it_were_not_there(site):
    site.write("app/a.yaml", config_map("a"))
    site.write("b.yaml", config_map("b"))
    site.sync()
    site.settings("app", enabled=False)
    site.write("app/broken.yaml", "[")
    assert site.sync().actions == {"a": "pruned"}


def test_an_annotation_pauses_one_object(site):
    site.write("a.yaml", config_map("a"), config_map("b"))
    daemon = site.daemon("--interval", "1h")
    for name in "ab":
        site.edit("ConfigMap", name, PAUSE | {"data": {"level": "hot fix"}})
    site.write("a.yaml", config_map("a", {"level": "2"}))
    daemon.wait_for("paused", "/b", "no manifest")
    time.sleep(2)
    assert site.data("a") == site.data("b") == {"level": "hot fix"}

    site.kubectl("annotate", "configmap", "a", "b", "addonmgr/paused-")
    eventually(lambda: site.data("a") == {"level": "2"} and not site.data("b"))


@pytest.mark.parametrize("broken", ["[", ""])
def test_replicas_stay_an_autoscalers_while_its_file_is_broken(site, broken):
    spec = {
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"},
        "maxReplicas": 9,
    }
    site.write("a.yaml", deployment(spec={"replicas": 1}))
    site.write("hpa.yaml", obj("autoscaling/v2", "HorizontalPodAutoscaler", "hpa", spec=spec))
    site.sync()
    site.edit("Deployment", "web", {"spec": {"replicas": 5}}, manager="autoscaler", subresource="scale")
    site.write("hpa.yaml", broken)
    assert site.sync(code=None).actions == {}
    assert site.get("Deployment", "web")["spec"]["replicas"] == 5


def test_the_old_object_is_put_back_even_after_a_crash(site):
    site.settings(recreate=True)
    site.write("a.yaml", service("it"), service("other"))
    daemon = site.daemon()
    before = site.edit("Service", "it", {"metadata": {"finalizers": ["example.com/hold"]}})
    site.write(
        "a.yaml",
        service("it", {"clusterIP": site.get("Service", "other")["spec"]["clusterIP"]}),
        service("other"),
    )
    daemon.wait_for("waiting")
    daemon.stop(signal.SIGKILL)
    site.edit("Service", "it", {"metadata": {"finalizers": None}})
    assert "put back" in site.sync(code=1).objects["it"]["message"]
    assert site.get("Service", "it")["spec"] == before["spec"]
    names = [each["metadata"]["name"] for each in site.cluster.list("Secret", "kube-system")]
    assert not any(f"{site.name}.saved" in name for name in names)


def test_a_dependency_is_judged_by_its_present_manifest_and_health(site, group):
    site.write("base/a.yaml", crd(group), widget(group))
    site.sync()
    set_ready(site, group, "False")
    site.write("app/a.yaml", config_map("app"))
    site.settings("app", dependsOn=["base"])
    daemon = site.daemon()
    site.write("base/a.yaml", crd(group), widget(group, mode="typo"))
    daemon.wait_for("blocked", "is not applied")
    site.write("base/a.yaml", crd(group), widget(group))
    daemon.wait_for("blocked", "Ready is False", times=2)

    # Losing the Lease makes it start afresh.
    site.cluster.patch("Lease", f"addonmgr.{site.name}", "kube-system", {"spec": {"holderIdentity": "z_1"}})
    daemon.wait_for("not leading")
    site.cluster.patch("Lease", f"addonmgr.{site.name}", "kube-system", {"spec": {"holderIdentity": ""}})
    daemon.wait_for("watching", times=2)
    assert not site.data("app")


def test_an_upgrade_walks_down_a_chain_of_dependencies(site):
    def write(level):
        for folder, needs in (("c", ["b"]), ("b", ["a"]), ("a", [])):
            site.write(f"{folder}/x.yaml", *(config_map(f"{folder}{n}", {"level": level}) for n in range(4)))
            site.settings(folder, dependsOn=needs)

    write("1")
    site.sync()
    write("2")
    mark = site.cluster.mark()
    site.sync()
    order = [
        w["objectRef"]["name"][0]
        for w in site.cluster.writes(mark, dry_runs=False)
        if w["objectRef"]["resource"] == "configmaps"
    ]
    assert "".join(order) == "aaaabbbbcccc"


def test_sync_wait_with_no_time_still_applies_and_prunes(site):
    site.write("a.yaml", config_map("old"))
    site.sync()
    site.write("a.yaml", config_map("new"))
    assert site.sync("--wait", "--timeout", "0").actions == {"new": "created", "old": "pruned"}
