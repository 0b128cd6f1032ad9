"""After each fault: no crash, no wrong delete, no orphan, and convergence."""

import itertools
import random
import signal
import time

import pytest

from tests.support import forks
from tests.support.cluster import ApiError, eventually, never
from tests.support.objects import config_map, crd, dead_webhook, obj, service, widget
from tests.support.proxy import HANG_UP, LOSE_ANSWER, PASS, status

BEFORE = ("steady", "changed", "edited", "removed")
AFTER = {"steady": "1", "changed": "2", "edited": "1", "added": "1"}


def start(site, *args):
    for name in BEFORE:
        site.write(f"{name}.yaml", config_map(name))
    daemon = site.daemon("--interval", "1h", *args)
    daemon.uid = site.uid("ConfigMap", "steady")
    return daemon


def change_files(site):
    site.write("changed.yaml", config_map("changed", {"level": "2"}))
    site.write("added.yaml", config_map("added"))
    site.remove("removed.yaml")


def edit(site):
    site.edit("ConfigMap", "edited", {"data": {"level": "9"}})


def levels(site):
    found = site.cluster.list("ConfigMap", site.namespace, labelSelector="addonmgr/set")
    return {each["metadata"]["name"]: each["data"]["level"] for each in found}


def assert_recovers(site, daemon):
    healed = time.monotonic()
    eventually(lambda: levels(site) == AFTER)
    print(f"converged {time.monotonic() - healed:.1f} s after the fault")
    assert site.uid("ConfigMap", "steady") == daemon.uid
    # What was created during the fault is no orphan.
    site.remove("added.yaml")
    eventually(lambda: "added" not in levels(site))
    assert daemon.stop() == 0


@pytest.mark.parametrize("seconds", [1, 13], ids=["briefly", "past the lease"])
def test_the_api_server_restarts(lone_site, seconds):
    daemon = start(lone_site)
    lone_site.cluster.sandbox.stop_apiserver()
    change_files(lone_site)
    daemon.wait_for("problem", "no answer")
    time.sleep(seconds)
    lone_site.cluster.sandbox.start_apiserver()
    edit(lone_site)
    assert_recovers(lone_site, daemon)


def test_the_api_server_is_not_there_yet(site, proxy):
    proxy.fault = lambda method, path: HANG_UP
    site.write("a.yaml", config_map())
    daemon = site.daemon(until="problem")
    assert "no answer" in site.command("status", code=1).err
    proxy.heal()
    daemon.wait_for("created")


def test_a_watch_goes_silent(site, proxy):
    daemon = start(site)
    eventually(lambda: proxy.silence_watches() >= 2)
    edit(site)
    change_files(site)
    assert_recovers(site, daemon)


def test_a_watch_has_expired(site, proxy):
    daemon = start(site)
    proxy.fault = lambda method, path: status(410) if "watch=true" in path else PASS
    proxy.cut_watches()
    eventually(lambda: any(isinstance(fault, tuple) for *_, fault in proxy.seen))
    edit(site)
    change_files(site)
    proxy.heal()
    assert_recovers(site, daemon)


def test_retry_after_is_honoured(site, proxy):
    daemon = start(site)
    times = []

    def throttle(method, path):
        if method == "PATCH" and "/changed" in path:
            times.append(time.monotonic())
        return PASS if method == "GET" or "/kube-system/" in path else status(429, Retry_After=2)

    proxy.fault = throttle
    edit(site)
    change_files(site)
    eventually(lambda: len(times) >= 3)
    proxy.heal()
    assert all(later - earlier >= 2 for earlier, later in itertools.pairwise(times))
    assert_recovers(site, daemon)


@pytest.mark.parametrize("share", [1, 0.5])
def test_the_server_answers_5xx(site, proxy, share):
    daemon = start(site)
    dice = random.Random(1)
    proxy.fault = lambda method, path: (
        status(dice.choice([500, 502, 503, 504])) if dice.random() < share else PASS
    )
    proxy.cut_watches()
    edit(site)
    change_files(site)
    time.sleep(4)
    proxy.heal()
    assert_recovers(site, daemon)


def test_writes_land_but_their_answers_are_lost(site, proxy):
    daemon = start(site)
    proxy.fault = lambda method, path: PASS if method == "GET" or "/leases" in path else LOSE_ANSWER
    edit(site)
    change_files(site)
    site.write("brief.yaml", config_map("brief"))
    eventually(lambda: "brief" in levels(site))
    site.remove("brief.yaml")
    time.sleep(2)
    proxy.heal()
    assert_recovers(site, daemon)


def account(site, name, rules):
    """A service account's token, with these rules everywhere."""
    cluster, rbac = site.cluster, "rbac.authorization.k8s.io"
    cluster.create(obj("v1", "ServiceAccount", name, namespace=site.namespace))
    cluster.create(obj(f"{rbac}/v1", "ClusterRole", f"{site.namespace}-{name}", rules=rules))
    binding = {
        "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": f"{site.namespace}-{name}"},
        "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": site.namespace}],
    }
    cluster.create(obj(f"{rbac}/v1", "ClusterRoleBinding", f"{site.namespace}-{name}", **binding))
    return site.kubectl("create", "token", name)


def allow(*resources):
    return [{"apiGroups": ["*"], "resources": list(resources), "verbs": ["*"]}]


def test_the_token_in_a_token_file_rotates(site, tmp_path):
    token = tmp_path / "token"
    token.write_text(account(site, "old", allow("*")).strip() + "\n")
    site.kubeconfig = site.cluster.kubeconfig_for(tmp_path / "config", user={"tokenFile": str(token)})
    daemon = start(site)
    site.delete("ServiceAccount", "old")
    daemon.wait_for("problem", "credentials", timeout=45)
    edit(site)
    change_files(site)
    token.write_text(account(site, "new", allow("*")))
    assert_recovers(site, daemon)


def test_the_client_certificate_rotates(site, tmp_path):
    cluster = site.cluster
    site.kubeconfig = cluster.kubeconfig_for(tmp_path / "config", user=cluster.certificate("old"))
    daemon = start(site)
    mark = cluster.mark()
    cluster.kubeconfig_for(site.kubeconfig, user=cluster.certificate("new"))
    eventually(lambda: any(request["user"]["username"] == "new" for request in cluster.requests(mark)))
    mark = cluster.mark()
    edit(site)
    change_files(site)
    assert_recovers(site, daemon)
    assert {write["user"]["username"] for write in cluster.writes(mark)} == {"new"}


def test_rbac_denies_one_kind(site, tmp_path):
    site.write("svc.yaml", service("kept"))
    site.write("old.yaml", service("old"))
    site.sync()
    site.kubeconfig = site.cluster.kubeconfig_for(
        tmp_path / "config",
        token=account(site, "some", allow("configmaps", "secrets", "leases", "pods")).strip(),
    )
    site.remove("old.yaml")
    site.write("svc.yaml", service("kept"), service("new"))
    daemon = start(site)
    daemon.wait_for("failed", "/new", "forbidden")
    daemon.wait_for("failed", "/old", "forbidden")
    edit(site)
    change_files(site)
    eventually(lambda: levels(site) == AFTER)

    site.cluster.patch("ClusterRole", f"{site.namespace}-some", None, {"rules": allow("*")})
    eventually(lambda: site.get("Service", "new") and not site.get("Service", "old"))
    assert site.get("Service", "kept")
    assert_recovers(site, daemon)


def test_one_groups_discovery_fails(lone_site):
    site, group = lone_site, "flaky.example.com"
    site.write("widgets.yaml", crd(group), widget(group, "kept"))
    site.write("old.yaml", widget(group, "old"))
    site.sync()
    # It names a Service that does not exist, so the server has nowhere to dial.
    down = {"spec": {"service": {"namespace": "lone", "name": "none"}, "insecureSkipTLSVerify": True}}
    managed = {"metadata": {"labels": {"kube-aggregator.kubernetes.io/automanaged": None}}}
    site.cluster.patch("APIService", f"v1.{group}", None, down | managed)
    eventually(lambda: "ServiceNotFound" in str(site.cluster.get("APIService", f"v1.{group}")["status"]))
    eventually(
        lambda: (
            group
            not in site.cluster.kubectl("api-resources", "-o=name", "--cached=false", check=False).partition(
                "error"
            )[0]
        )
    )
    site.remove("old.yaml")
    daemon = start(site)
    daemon.wait_for("failed", "/old")
    edit(site)
    change_files(site)
    eventually(lambda: levels(site) == AFTER)

    # The server then registers the CRD's own again.
    site.cluster.delete("APIService", f"v1.{group}")
    daemon.wait_for("pruned", "/old")
    assert eventually(lambda: site.get(f"Widget.{group}", "kept"))
    assert_recovers(site, daemon)


def refuses(site, probe):
    try:
        site.cluster.create(probe, dryRun="All")
    except ApiError as error:
        return "webhook" in str(error)
    return False


def test_a_webhook_is_down(site, dead_url):
    daemon = start(site)
    here = {"matchLabels": {"kubernetes.io/metadata.name": site.namespace}}
    site.cluster.create(dead_webhook(site.name, dead_url, ["configmaps"], namespaceSelector=here))
    eventually(lambda: refuses(site, config_map("probe", namespace=site.namespace)))
    change_files(site)
    daemon.wait_for("failed", "/changed", "webhook")
    daemon.wait_for("pruned", "/removed")
    site.cluster.delete("ValidatingWebhookConfiguration", site.name)
    assert_recovers(site, daemon)
    assert len(daemon.logged("failed", "/changed")) == 1


def test_the_inventory_cannot_be_written(site, dead_url):
    daemon = start(site)
    ours = {"addonmgr/inventory": site.name}
    site.cluster.create(dead_webhook(site.name, dead_url, ["secrets"], objectSelector={"matchLabels": ours}))
    eventually(lambda: refuses(site, obj("v1", "Secret", "probe", namespace="kube-system", labels=ours)))
    edit(site)
    change_files(site)
    daemon.wait_for("pruning held", "inventory cannot be written")
    eventually(lambda: levels(site) == AFTER | {"removed": "1"})
    never(lambda: "removed" not in levels(site), 2)
    site.cluster.delete("ValidatingWebhookConfiguration", site.name)
    assert_recovers(site, daemon)


def test_a_sync_can_mend_the_webhook_that_blocks_its_inventory(site, dead_url):
    ours = {"addonmgr/inventory": site.name}
    hook = dead_webhook(site.name, dead_url, ["secrets"], objectSelector={"matchLabels": ours})
    site.kubectl("create", "-f", "-", documents=[hook])
    eventually(lambda: refuses(site, obj("v1", "Secret", "probe", namespace="kube-system", labels=ours)))
    hook["webhooks"][0]["failurePolicy"] = "Ignore"
    site.write("a.yaml", hook, config_map())
    site.sync()
    site.remove("a.yaml")
    assert len(site.sync("--allow-empty").actions) == 2


@pytest.mark.parametrize("ours", [True, False], ids=["in the directory", "someone else's"])
def test_a_crd_is_deleted_and_made_again(site, group, ours):
    site.write("widget.yaml", widget(group))
    site.write("crd.yaml", crd(group)) if ours else site.cluster.create(crd(group))
    daemon = start(site)
    old = eventually(lambda: site.uid(f"Widget.{group}", "gadget"))
    site.cluster.delete("CustomResourceDefinition", f"widgets.{group}")
    change_files(site)
    if not ours:
        eventually(lambda: not site.cluster.get("CustomResourceDefinition", f"widgets.{group}"))
        time.sleep(2)
        site.cluster.create(crd(group))
    eventually(lambda: site.uid(f"Widget.{group}", "gadget") not in (None, old))
    site.edit(f"Widget.{group}", "gadget", {"spec": {"size": 9}})
    daemon.wait_for("repaired", "gadget")
    assert_recovers(site, daemon)


@pytest.mark.parametrize("damage", ["deleted", "corrupt"])
def test_the_inventory_is_damaged_under_a_daemon(site, damage):
    daemon = start(site)
    time.sleep(0.5)
    if damage == "deleted":
        site.lose_inventory()
    else:
        for shard in site.shards():
            site.cluster.patch(
                "Secret", shard["metadata"]["name"], "kube-system", {"stringData": {"inventory": "x"}}
            )
        daemon.wait_for("problem", "corrupt")
    change_files(site)
    assert_recovers(site, daemon)
    assert site.sync().json["problems"] == []


def test_a_corrupt_inventory_is_rebuilt_by_a_sync_that_deletes_nothing(site):
    site.write("a.yaml", config_map("a"), config_map("b"))
    site.sync()
    for shard in site.shards():
        site.cluster.patch("Secret", shard["metadata"]["name"], "kube-system", {"data": {"inventory": None}})
    site.write("a.yaml", config_map("a"))
    assert "corrupt" in site.command("sync").err and site.data("b")
    assert site.sync().json["problems"] == []


@pytest.mark.parametrize("when", [HANG_UP, LOSE_ANSWER], ids=["before a write", "after a write"])
def test_sigkill_at_each_write_of_a_sync_leaves_no_orphan(site, proxy, when):
    site.write("steady.yaml", config_map("steady"))
    direct = ["--kubeconfig", site.cluster.kubeconfig]
    site.sync(*direct)
    uid = site.uid("ConfigMap", "steady")
    for fatal in range(20):
        site.write("a.yaml", config_map("old"))
        assert site.sync(*direct).objects.keys() == {"steady", "old"}
        assert levels(site).keys() == {"steady", "old"}
        site.write("a.yaml", config_map("new"))
        writes = itertools.count()
        process = forks.start("sync", *site.args)

        def kill_at(method, path, process=process, writes=writes, fatal=fatal):
            if method != "GET" and next(writes) >= fatal:
                process.send_signal(signal.SIGKILL)
                return when
            return PASS

        proxy.fault = kill_at
        code = process.wait(60)
        time.sleep(0.2)
        site.remove("a.yaml")
        site.sync(*direct)
        assert levels(site).keys() == {"steady"} and site.uid("ConfigMap", "steady") == uid
        if code == 0:
            break
    assert 4 <= fatal < 19


def test_a_sync_that_runs_out_of_time_does_not_claim_success(site, proxy):
    site.write("a.yaml", *(config_map(f"c{number}") for number in range(100)))
    site.sync()
    proxy.fault = lambda method, path: time.sleep(7 * ("/secrets" in path)) or PASS
    assert "too slowly" in site.command("sync", code=1).err


def test_a_sync_goes_on_for_as_long_as_revisions_are_being_stored(site, proxy):
    """They go 4 at a time, so that takes 32 s, in which no object is applied."""
    for number in range(128):
        site.write(f"{number}.yaml", config_map(f"c{number}"))
    slow = itertools.repeat(1, 128)
    proxy.fault = lambda method, path: (
        time.sleep(method == "POST" and "/secrets" in path and next(slow, 0)) or PASS
    )
    assert len(site.sync().actions) == 128
