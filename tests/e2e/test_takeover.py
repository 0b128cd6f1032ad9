"""From kube-addon-manager, whose kubectl commands are run for real here."""

import shlex

import pytest
import yaml

from tests.support.cluster import eventually
from tests.support.objects import (
    MODE,
    config_map,
    container_of,
    crd,
    deployment,
    job,
    namespace_object,
    obj,
    secret,
    service,
    widget,
)
from tests.support.site import Daemon, addonmgr

OLD_WAYS = [("apply",), ("create",), ("apply", "--server-side")]


@pytest.mark.parametrize("verb", OLD_WAYS, ids=" ".join)
def test_adoption_restarts_nothing_and_later_drops_fields(site, verb):
    env = [{"name": "KEPT", "value": "1"}, {"name": "DROPPED", "value": "1"}]
    objects = [
        deployment(container={"env": env}, mode="Reconcile"),
        service("svc", {"type": "NodePort"}),
        job(mode="Reconcile"),
    ]
    site.kubectl(*verb, "-f", "-", documents=objects)
    site.kubectl("set", "env", "deployment/web", "BY_HAND=1")
    site.kubectl("rollout", "restart", "deployment/web")
    names = [("Deployment", "web"), ("Service", "svc"), ("Job", "once")]
    before = [site.get(*name) for name in names]

    site.write("a.yaml", *objects)
    changed = [line for line in site.command("diff", code=1).out.splitlines() if line[:2] in ("+ ", "- ")]
    assert all("addonm" in line or "labels:" in line for line in changed), changed
    assert set(site.sync().actions.values()) == {"adopted"}
    for old, new in zip(before, (site.get(*name) for name in names), strict=True):
        assert (new["metadata"]["uid"], new["spec"]) == (old["metadata"]["uid"], old["spec"])

    site.write("a.yaml", deployment(container={"env": env[:1]}), *objects[1:])
    site.sync()
    live = site.get("Deployment", "web")
    assert [each["name"] for each in container_of(live)["env"]] == ["KEPT", "BY_HAND"]
    assert "kubectl.kubernetes.io/restartedAt" in live["spec"]["template"]["metadata"]["annotations"]


def test_the_way_back_restarts_nothing(site):
    path = site.write("a.yaml", deployment(mode="Reconcile"))
    site.sync()
    before = site.get("Deployment", "web")
    site.kubectl(
        "apply", "-f", path, "--prune", "-l", f"{MODE}=Reconcile", "--prune-allowlist=apps/v1/Deployment"
    )
    after = site.get("Deployment", "web")
    assert (after["metadata"]["uid"], after["spec"]) == (before["metadata"]["uid"], before["spec"])
    assert "kubectl.kubernetes.io/last-applied-configuration" in after["metadata"]["annotations"]


def test_a_field_dropped_before_the_adoption_goes_and_diff_foresees_it(site):
    site.kubectl("apply", "-f", "-", documents=[config_map(data={"a": "1", "dropped": "1"})])
    site.write("a.yaml", config_map(data={"a": "1"}))
    assert "-  dropped: '1'" in site.command("diff", code=1).out
    site.sync()
    assert site.data() == {"a": "1"}


def test_only_the_hand_edit_that_makes_the_apply_fail_is_removed(site):
    site.write("a.yaml", deployment(container={"env": [{"name": "A", "value": "1"}]}))
    site.sync()
    env = [
        {"name": "A", "value": None, "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
        {"name": "B", "value": "2"},
    ]
    patch = {"spec": {"template": {"spec": {"containers": [{"name": "main", "env": env}]}}}}
    site.kubectl("patch", "deployment", "web", "-p", yaml.safe_dump(patch))
    assert site.status(code=1).objects["web"]["state"] == "drifted"

    daemon = site.daemon()
    daemon.wait_for("repaired", "hand edit made the apply fail", "valueFrom")
    assert container_of(site.get("Deployment", "web"))["env"] == [
        {"name": "A", "value": "1"},
        {"name": "B", "value": "2"},
    ]


def test_a_bad_manifest_costs_no_hand_edit(site):
    site.write("a.yaml", deployment())
    site.sync()
    site.kubectl("set", "env", "deployment/web", "BY_HAND=1")
    site.write("a.yaml", deployment(spec={"replicas": -1}))
    site.sync(code=1)
    site.write("a.yaml", deployment(image="app:2"))
    site.sync()
    assert container_of(site.get("Deployment", "web"))["env"] == [{"name": "BY_HAND", "value": "1"}]


@pytest.mark.parametrize("adopted", [False, True])
def test_a_switch_to_the_recreate_strategy(site, adopted):
    site.write("a.yaml", deployment())
    site.kubectl("apply", "-f", "-", documents=[deployment()]) if adopted else site.sync()
    uid = site.uid("Deployment", "web")
    site.write("a.yaml", deployment(spec={"strategy": {"type": "Recreate"}}))
    assert "+    type: Recreate" in site.command("diff", code=1).out
    site.sync()
    assert site.get("Deployment", "web")["spec"]["strategy"] == {"type": "Recreate"}
    assert site.uid("Deployment", "web") == uid and site.sync().actions == {}


def test_repeated_env_names_and_nulls_keep_working(site):
    env = [{"name": "A", "value": "1"}, {"name": "A", "value": "2"}]
    manifest = deployment(container={"env": env, "resources": None}, spec={"strategy": None})
    site.kubectl("apply", "-f", "-", documents=[manifest])
    site.write("a.yaml", manifest)
    assert site.sync().actions == {"web": "adopted"}
    assert container_of(site.get("Deployment", "web"))["env"][-1] == env[-1]
    assert site.sync().actions == {}


def test_replicas_dropped_from_the_file_are_not_reset(site):
    site.write("a.yaml", deployment(spec={"replicas": 3}))
    site.sync()
    site.write("a.yaml", deployment())
    site.sync()
    assert site.get("Deployment", "web")["spec"]["replicas"] == 3
    site.kubectl("scale", "deployment/web", "--replicas=2")
    assert site.sync().actions == {}
    assert site.get("Deployment", "web")["spec"]["replicas"] == 2


def test_what_the_old_tool_left_is_reported_and_deleted_only_on_request(lone_site):
    site = lone_site
    left = [
        config_map("left", mode="Reconcile"),
        config_map("older", labels={"kubernetes.io/cluster-service": "true"}),
        config_map("opted-out", mode="Reconcile", annotations={"addonmgr/prune": "false"}),
        config_map("ensured", mode="EnsureExists", labels={"kubernetes.io/cluster-service": "true"}),
        config_map("plain"),
        namespace_object("spare", mode="Reconcile"),
        config_map("wanted", mode="Reconcile"),
    ]
    site.kubectl("apply", "-f", "-", documents=left)
    site.kubectl("create", "-f", "-", documents=[config_map("created", mode="Reconcile")])
    site.cluster.kubectl(
        "apply", "-n", "spare", "-f", "-", input=yaml.safe_dump(config_map("far", mode="Reconcile"))
    )
    site.write("a.yaml", config_map("wanted"))

    done = site.sync()
    assert {name for name, each in done.objects.items() if each["state"] == "kept"} == {
        "left",
        "older",
        "opted-out",
        "spare",
        "far",
    }
    assert "--prune-legacy" in done.objects["left"]["message"]
    daemon = site.daemon()
    daemon.wait_for("kept", "--prune-legacy")
    daemon.stop()

    site.write("b.yaml", "[")
    assert site.sync("--prune-legacy", code=1).actions == {}
    site.write("b.yaml", "")
    assert site.sync("--prune-legacy").actions == {}
    site.remove("b.yaml")
    assert site.sync("--prune-legacy").actions == {"left": "pruned", "older": "pruned"}


def test_the_prune_lists_limit_the_kinds(site):
    site.write("a.yaml", config_map(), secret(data={"a": "b"}), service())
    site.sync()
    site.remove("a.yaml")
    env = {
        "KUBECTL_PRUNE_WHITELIST_OVERRIDE": "core/v1/Secret apps/v1/Deployment",
        "KUBECTL_EXTRA_PRUNE_WHITELIST": "core/v1/Service",
    }
    done = site.sync("--allow-empty", env=env)
    assert (
        done.actions == {"login": "pruned", "web": "pruned"} and done.objects["settings"]["state"] == "kept"
    )
    assert site.sync("--allow-empty", env={"KUBECTL_EXTRA_PRUNE_WHITELIST": "core/v1/Service"}).actions == {
        "settings": "pruned"
    }


def test_the_old_variables_need_no_flag(site):
    site.write("a.yaml", config_map())
    env = {
        "ADDON_PATH": str(site.path),
        "KUBECTL_OPTS": f"--kubeconfig {shlex.quote(str(site.kubeconfig))} --v=2",
        "TEST_ADDON_CHECK_INTERVAL_SEC": "1",
        "ADDON_MANAGER_LEADER_ELECTION": "false",
        "ADDONMGR_ADMISSION_PATH": str(site.admission),
    }
    mark = site.cluster.mark()
    daemon = Daemon(["--log-format=json", "--log-level=debug"], env)
    try:
        daemon.wait_for("notice", "ignored in KUBECTL_OPTS: --v=2")
        daemon.wait_for("resync", times=2)
        daemon.wait_for("created")
    finally:
        daemon.stop()
    assert not any("leases" in request["requestURI"] for request in site.cluster.requests(mark))
    env["KUBECTL_OPTS"] += " --context=nope"
    assert "no context 'nope'" in addonmgr("sync", env=env, code=1).err


def test_admission_controls_go_first_and_are_never_pruned(site):
    site.admission.mkdir()
    limits = obj("v1", "LimitRange", site.namespace, mode="Reconcile", spec={"limits": []})
    (site.admission / "limits.yaml").write_text(yaml.safe_dump(limits))
    site.write("a.yaml", config_map())
    mark = site.cluster.mark()
    site.sync()
    written = [write["objectRef"]["resource"] for write in site.cluster.writes(mark)]
    assert [name for name in written if name != "secrets"] == ["limitranges", "configmaps"]

    (site.admission / "limits.yaml").unlink()
    assert site.sync().objects[site.namespace]["state"] == "kept"
    assert site.cluster.get("LimitRange", site.namespace, "default")


def test_another_sets_object_is_not_fought_over_until_it_is_let_go(site):
    site.write("a.yaml", config_map(annotations={"addonmgr/prune": "false"}))
    site.sync()
    rival = site.other_node("rival")
    rival.name += "-rival"
    rival.write("a.yaml", config_map(data={"level": "2"}))
    assert f"set {site.name} holds it" in rival.sync(code=1).objects["settings"]["message"]
    daemon = rival.daemon()
    uid = site.uid("ConfigMap", "settings")
    assert site.data() == {"level": "1"}

    site.remove("a.yaml")
    site.sync("--allow-empty")
    eventually(lambda: site.data() == {"level": "2"})
    site.sync("--allow-empty")
    assert site.sync("--allow-empty").json["objects"] == []
    assert site.uid("ConfigMap", "settings") == uid and not daemon.logged("pruned")


def test_a_moved_directory_keeps_its_set_by_name(site):
    site.write("a.yaml", config_map("a"), config_map("b"))
    site.sync()
    site.path = site.path.rename(site.path.with_name("elsewhere"))
    site.write("a.yaml", config_map("a"))
    assert site.sync().actions == {"b": "pruned"}


def test_a_refusal_that_no_hand_edit_causes_touches_none(site, group):
    size = {
        "type": "integer",
        "x-kubernetes-validations": [{"rule": "self >= oldSelf", "message": "it only grows"}],
    }
    site.write("crd.yaml", crd(group, properties={"size": size}))
    site.write("a.yaml", widget(group, spec={"size": 5}))
    site.sync()
    before = site.edit(f"Widget.{group}", "gadget", {"metadata": {"labels": {"by-hand": "1"}}})
    site.write("a.yaml", widget(group, spec={"size": 4}))
    assert "only grows" in site.sync(code=1).objects["gadget"]["message"]
    assert site.get(f"Widget.{group}", "gadget") == before


@pytest.mark.parametrize("port", [{"name": "http", "port": 80}, {"port": 80}])
def test_a_port_number_edited_by_hand_is_put_back(site, port):
    site.write("a.yaml", service(spec={"ports": [port]}))
    site.sync()
    before = site.get("Service", "web")["spec"]
    site.edit("Service", "web", {"spec": {"ports": [port | {"port": 8080}]}})
    assert site.sync().actions == {"web": "repaired"}
    assert site.get("Service", "web")["spec"] == before
