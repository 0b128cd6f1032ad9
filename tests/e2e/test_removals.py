"""On one node: files that are not all there yet, upgrades that fail, and removals that have an order."""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.cluster import ApiError, eventually, never
from tests.support.objects import (
    config_map,
    crd,
    dead_webhook,
    deployment,
    level,
    namespace_object,
    obj,
    secret,
    service,
    widget,
)
from tests.support.proxy import PASS

PRUNE = "addonmgr/prune"


def deletes(site, mark):
    return [w["objectRef"]["name"] for w in site.cluster.writes(mark) if w["verb"] == "delete"]


@pytest.mark.parametrize("folder", ["dns/", ""], ids=["one addon", "many"])
def test_a_directory_that_is_copied_back_slowly_loses_nothing(site, folder):
    files = {f"{folder}{number}.yaml": level(1, f"o{number}") for number in range(30)}
    for file, manifest in files.items():
        site.write(file, manifest)
    daemon = site.daemon("--prune-delay", "3s")
    mark = site.cluster.mark()
    shutil.rmtree(site.path)
    daemon.wait_for("pruning held")
    site.settings()
    for file, manifest in files.items():
        time.sleep(0.24)
        site.write(file, manifest)
    never(lambda: deletes(site, mark), 1)
    site.remove(f"{folder}0.yaml")
    assert daemon.wait_for("pruned")["object"].endswith("/o0")


def test_a_prune_past_the_limit_is_held_whole_until_someone_consents(site):
    site.write("stays.yaml", level(1))
    for part in "ab":
        site.write(f"big/{part}.yaml", *(level(1, f"{part}{number}") for number in range(20)))
    limit = {"ADDONMGR_MAX_PRUNE": "30"}
    daemon = site.daemon("--prune-delay", "3s", env=limit)
    site.remove("big/a.yaml")
    daemon.wait_for("absent")
    site.remove("big/b.yaml")
    site.edit("ConfigMap", "b0", {"metadata": {"labels": {"addonmgr/set": None}}})
    daemon.wait_for("pruning held", "sync --max-prune 0")
    assert "sync --max-prune 0" in site.command("sync", env=limit, code=1).err
    assert len(site.levels()) == 41
    site.sync("--max-prune", "0", env=limit)
    assert len(site.levels()) == 1
    daemon.wait_for("pruning resumed")


def test_a_file_that_a_full_disk_cut_is_an_error_until_a_newline_confirms_it(site):
    def document(number):
        head = f"---\napiVersion: v1\nkind: ConfigMap\nmetadata: {{name: c{number}}}\ndata:\n  text: |\n"
        return head + f"    {'x' * 70}\n" * 20

    whole = "".join(map(document, range(10)))
    site.write("a.yaml", whole)
    site.write("b.yaml", level(1))
    daemon = site.daemon()
    mark = site.cluster.mark()
    site.write("a.yaml", whole[:4096])
    site.remove("b.yaml")
    daemon.wait_for("problem", "a.yaml", "final newline")
    daemon.wait_for("pruning held", "a.yaml")
    assert "final newline" in site.command("sync", code=1).err
    written = (write["objectRef"] for write in site.cluster.writes(mark, dry_runs=False))
    assert [each["name"] for each in written if each["resource"] == "configmaps"] == []

    site.write("a.yaml", whole[:4096] + "\n")
    daemon.wait_for("updated", "/c2")
    daemon.wait_for("pruned", times=8)


def test_a_forgotten_copy_is_not_applied_when_the_real_file_breaks(site):
    site.write("app.yaml", level(2))
    daemon = site.daemon()
    site.write("app-old.yaml", level(1))
    daemon.wait_for("failed", "both declare")
    site.write("app.yaml", "a: [")
    daemon.wait_for("failed", "app.yaml defined it too")
    daemon.stop()
    assert site.sync(code=1).actions == {} and site.levels() == {"settings": 2}
    site.remove("app.yaml")
    assert site.sync().actions == {"settings": "updated"}


def test_an_addon_prunes_nothing_while_a_new_manifest_is_refused(site):
    site.write("app/a.yaml", deployment("app-v1"))
    site.write("other.yaml", level(1))
    daemon = site.daemon()
    site.write("app/a.yaml", deployment("app-v2", spec={"replicas": -1}))
    site.remove("other.yaml")
    daemon.wait_for("kept", "app-v1", "has not started")
    daemon.wait_for("pruned", "settings")
    assert site.sync(code=1).objects["app-v1"]["state"] == "kept"
    site.write("app/a.yaml", deployment("app-v2"))
    daemon.wait_for("pruned", "app-v1")


@pytest.mark.parametrize("taken", ["address", "port"])
def test_a_service_that_has_what_its_successor_asks_for_is_pruned(site, taken):
    site.write("app/a.yaml", service("old", {"type": "NodePort"}), service("bystander"))
    site.sync()
    spec = site.get("Service", "old")["spec"]
    asked = {"clusterIP": spec["clusterIP"]} if taken == "address" else {"ports": spec["ports"]}
    site.write("app/a.yaml", service("new", {"type": "NodePort", **asked}))
    mark = site.cluster.mark()
    assert site.sync().actions == {"old": "pruned", "new": "created", "bystander": "pruned"}
    assert deletes(site, mark) == ["old", "bystander"]


def is_refused(site, manifest):
    try:
        site.cluster.create(manifest, dryRun="All")
    except ApiError:
        return True
    return False


@pytest.mark.parametrize("obstacle", ["webhook", "policy", "quota"])
def test_what_refuses_its_successor_is_pruned_and_one_sync_is_enough(site, obstacle, dead_url):
    here = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": site.namespace}}}
    rule = {"apiGroups": [""], "apiVersions": ["*"], "operations": ["CREATE"], "resources": ["services"]}
    policy = {"matchConstraints": here | {"resourceRules": [rule]}, "validations": [{"expression": "false"}]}
    binding = {"policyName": site.name, "validationActions": ["Deny"]}
    api = "admissionregistration.k8s.io/v1"
    manifests = {
        "webhook": [dead_webhook(site.name, dead_url, ["services"], **here)],
        "policy": [
            obj(api, "ValidatingAdmissionPolicy", site.name, spec=policy),
            obj(api, "ValidatingAdmissionPolicyBinding", site.name, spec=binding),
        ],
        "quota": [obj("v1", "ResourceQuota", site.name, spec={"hard": {"services": "0"}})],
    }
    if obstacle == "policy" and site.cluster.request("GET", "/version")["minor"] == "29":
        pytest.skip("Kubernetes 1.29 does not serve admission policies by default")
    site.write("app/a.yaml", *manifests[obstacle], level(1))
    site.sync()
    eventually(lambda: is_refused(site, service(namespace=site.namespace)))
    site.write("app/a.yaml", service())
    assert site.sync().actions == {site.name: "pruned", "web": "created", "settings": "pruned"}


def workload_with_its_inputs(version):
    name = f"v{version}"
    sources = [{"configMapRef": {"name": f"config-{name}"}}, {"secretRef": {"name": f"login-{name}"}}]
    workload = deployment(container={"envFrom": sources})
    workload["spec"]["template"]["spec"]["serviceAccountName"] = f"account-{name}"
    account = obj("v1", "ServiceAccount", f"account-{name}")
    return workload, config_map(f"config-{name}"), secret(f"login-{name}", {}), account


def test_what_running_pods_use_is_kept_until_they_are_replaced_or_their_workload_goes(site):
    def pods(count):
        return len(site.cluster.list("Pod", site.namespace)) == count

    site.write("stays.yaml", level(1))
    site.write("app/a.yaml", *workload_with_its_inputs(1), config_map("unused"))
    daemon = site.daemon()
    eventually(lambda: pods(1))
    # No kubelet runs, so the rollout stalls.
    site.write("app/a.yaml", *workload_with_its_inputs(2))
    daemon.wait_for("kept", f"pods of Deployment {site.namespace}/web")
    daemon.wait_for("pruned", "unused")
    assert site.sync().actions == {} and len(daemon.logged("pruned")) == 1

    site.edit("Deployment", "web", {"spec": {"strategy": {"type": "Recreate", "rollingUpdate": None}}})
    daemon.wait_for("pruned", "-v1", times=3)
    daemon.stop()
    eventually(lambda: pods(1))
    site.remove("app/a.yaml")
    assert len(site.sync().actions) == 4


@pytest.fixture
def operator(site, group):
    """It is synced, with a custom resource that has a finalizer. Gives the function that lets that go."""
    role = obj("rbac.authorization.k8s.io/v1", "Role", "rights", rules=[])
    finalized = widget(group)
    finalized["metadata"]["finalizers"] = ["example.com/cleanup"]
    site.write("crd.yaml", crd(group))
    site.write("operator/a.yaml", deployment("operator"), obj("v1", "ServiceAccount", "account"), role)
    site.write("widget.yaml", finalized)
    site.sync()

    def finalize():
        eventually(lambda: "deletionTimestamp" in site.get(f"Widget.{group}", "gadget")["metadata"])
        never(lambda: not site.get("Deployment", "operator"), 2)
        site.edit(f"Widget.{group}", "gadget", {"metadata": {"finalizers": None}})

    return finalize


def test_sync_waits_for_a_custom_resource_to_go_before_its_operator(site, operator):
    site.remove("operator/a.yaml", "widget.yaml")
    with ThreadPoolExecutor() as pool:
        sync = pool.submit(site.sync)
        operator()
    assert sync.result().actions.keys() == {"gadget", "operator", "account", "rights"}


def test_a_custom_resource_that_hangs_is_named_and_keeps_its_operator_for_a_later_daemon_too(site, operator):
    site.remove("operator/a.yaml", "widget.yaml")
    done = site.sync(code=1)
    assert done.actions == {"gadget": "pruned"}
    assert all(word in done.json["pruningHeld"] for word in ("gadget", "example.com/cleanup"))
    daemon = site.daemon()
    daemon.wait_for("pruning held", "gadget")
    operator()
    daemon.wait_for("pruned", times=3)


@pytest.mark.parametrize("holder", ["Namespace", "CRD"])
def test_contents_are_judged_afresh_just_before_their_holder_is_deleted(site, proxy, group, holder):
    inner, consent = f"{site.namespace}-inner", {PRUNE: "true"}
    outer, kind, content = {
        "Namespace": (namespace_object(inner, annotations=consent), "ConfigMap", level(1, namespace=inner)),
        "CRD": (crd(group, annotations=consent), f"Widget.{group}", widget(group, namespace=site.namespace)),
    }[holder]
    where = kind, content["metadata"]["name"], content["metadata"]["namespace"]
    site.write("a.yaml", outer, content)
    site.sync()
    site.remove("a.yaml")

    def annotate_first(method, path):
        if method == "DELETE":
            proxy.heal()
            site.cluster.patch(*where, {"metadata": {"annotations": {PRUNE: "false"}}})
        return PASS

    proxy.fault = annotate_first
    done = site.sync("--allow-empty")
    assert done.actions == {} and "still has objects" in done.objects[outer["metadata"]["name"]]["message"]
    assert site.cluster.get(*where)
