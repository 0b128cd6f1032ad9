"""`rollback`, `retry`, `pause` and `resume`, and `sync ADDON`."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.e2e.test_charts import PASSWORD, WORD, install, password, set_word
from tests.e2e.test_hooks import created, end_job, hook
from tests.support import nodes
from tests.support.cluster import eventually, never
from tests.support.objects import (
    container_of,
    crd,
    dead_webhook,
    deployment,
    level,
    namespace_object,
    obj,
)
from tests.support.site import addonmgr
from tests.support.workloads import running, set_pod


def do(site, *args, code=0):
    """From a machine with no files, and no helm."""
    __tracebackhide__ = True
    place = "--kubeconfig", site.kubeconfig, "--name", site.name
    return addonmgr(*args, *place, env={"PATH": "/nonexistent"}, code=code)


def release(site, *objects, args=()):
    site.write("dns/a.yaml", *objects)
    return site.sync(*args)


def claim(name="data", size="1Gi", **more):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}}
    return obj("v1", "PersistentVolumeClaim", name, spec=spec | more.pop("spec", {}), **more)


def test_a_rollback_restores_and_prunes_and_holds_until_retry(site):
    release(site, level(1), level(1, "dropped"))
    site.cluster.create(level(0, "adopted", namespace=site.namespace))
    release(site, level(2), level(2, "added"), level(2, "adopted"))
    upgraded, mark = site.levels(), site.cluster.mark()
    assert "+  level: '1'" in do(site, "rollback", "dns", "--dry-run").out
    assert not site.cluster.writes(mark, dry_runs=False)

    done = do(site, "rollback", "dns", "-o", "json")
    assert done.actions == {"settings": "updated", "dropped": "created", "added": "pruned"}
    assert "did not create it" in done.objects["adopted"]["message"]
    assert site.levels() == (old := {"settings": 1, "dropped": 1, "adopted": 2})

    site.edit("ConfigMap", "settings", {"data": {"level": "9"}})
    assert "addonmgr retry dns" in site.sync(code=1).text
    assert site.levels() == old
    status = site.command("status", code=1).text
    assert done.json["from"]["revision"] in status and done.json["to"]["revision"] in status

    do(site, "retry", "dns")
    assert site.levels() == upgraded
    site.status()


def test_settings_count_while_it_holds_and_only_other_manifests_end_it(site):
    for number in (1, 2):
        release(site, level(number))
    do(site, "rollback", "dns")
    site.settings("dns", onFailure="rollback")
    assert "addonmgr retry dns" in site.sync(code=1).text and site.levels() == {"settings": 1}

    site.edit("ConfigMap", "settings", {"data": {"level": "9"}})
    ignored = [{"target": {}, "paths": ["/data/level"]}]
    for keys, left in (({"paused": True}, 9), ({"ignore": ignored}, 9), ({}, 1)):
        site.settings("dns", **keys)
        site.sync(code=1)
        assert site.levels() == {"settings": left}

    site.settings("dns", patches=[{"target": {}, "patch": {"data": {"level": "3"}}}])
    site.sync()
    assert site.levels() == {"settings": 3}


def test_it_ends_when_the_setting_that_it_undid_is_taken_back(site):
    release(site, level(1))
    site.settings("dns", handEdits="revert")
    site.sync()
    do(site, "rollback", "dns")
    site.remove("dns/addonmgr.yaml")
    assert site.sync().json["addons"][0]["rollback"] is None


def test_a_chart_that_stays_rolled_back_runs_its_hooks_only_at_the_retry(site, programs):
    install(site, {"a.yaml": WORD, "b.yaml": PASSWORD, "c.yaml": hook("migrate", "pre-upgrade")})
    site.sync()
    first = password(site)
    set_word(site, "bad")
    site.sync()
    do(site, "rollback", "app")
    set_word(site, "bad", recreate=True)
    assert site.sync(code=1).actions == {} and site.data() == {"word": "default"}
    assert do(site, "retry", "app", "-o", "json").actions.keys() == {"migrate", "settings"}
    assert site.data() == {"word": "bad"} and password(site) == first


def test_it_holds_across_restarts_and_leaders_until_another_revision_is_taken(site):
    other = site.other_node("b")
    for node in (site, other):
        node.write("dns/a.yaml", level(1), level(1, "dropped"))
    nodes.start([site, other])
    for node in (site, other):
        node.write("dns/a.yaml", level(2), level(2, "added"))
    eventually(lambda: site.levels() == {"settings": 2, "added": 2})
    done = do(site, "rollback", "dns", "-o", "json")
    assert done.actions == {"settings": "updated", "dropped": "created", "added": "pruned"}

    site.log.stop()
    other.log.wait_for("watching")
    site.daemon(until="following")
    site.delete("ConfigMap", "dropped")
    eventually(lambda: site.levels() == {"settings": 1, "dropped": 1})
    assert nodes.positions(site) == {"a": [], "b": []}

    for node in (site, other):
        node.write("dns/a.yaml", level(3), level(3, "added"))
    eventually(lambda: site.levels() == {"settings": 3, "added": 3})


def test_it_goes_to_the_last_good_revision_or_to_the_one_named(site):
    first = release(site, level(1)).json["addons"][0]["revision"]
    assert "no stored revision that ran before" in do(site, "rollback", "dns", code=1).err
    release(site, level(2), args=["--wait"])
    release(site, level(3))
    last = release(site, level(4)).json["addons"][0]["revision"]
    do(site, "rollback", "dns/")
    assert site.levels() == {"settings": 2}
    assert "already" in do(site, "rollback", "dns").out and site.levels() == {"settings": 2}
    do(site, "rollback", "dns", "--to", first[:6])
    assert site.levels() == {"settings": 1}
    assert "addonmgr retry dns" in do(site, "rollback", "dns", "--to", last, code=1).err
    assert first in do(site, "rollback", "dns", "--to", "nonsense", code=1).err
    assert "it has dns" in do(site, "rollback", "typo", code=2).err


def test_it_never_returns_by_itself_to_a_revision_that_was_rolled_back_from(site):
    for number in (1, 2):
        release(site, level(number), args=["--wait"])
    do(site, "rollback", "dns")
    release(site, level(3))
    do(site, "rollback", "dns")
    assert site.levels() == {"settings": 1}


def test_a_claim_that_a_refused_upgrade_drops_outlasts_a_rollback(site):
    may_go = {"annotations": {"addonmgr/prune": "true"}}
    first = release(site, level(1), claim(labels={"v": "1"}, **may_go)).json["addons"][0]["revision"]
    release(site, level(2), claim(labels={"v": "2"}, **may_go))
    site.write("dns/a.yaml", level(3), level(3, "bad") | {"unknown": 1})
    site.sync(code=1)
    do(site, "rollback", "dns", "--to", first)
    assert site.levels() == {"settings": 1}
    assert "deletionTimestamp" not in site.get("PersistentVolumeClaim", "data")["metadata"]


def test_what_it_ran_is_repaired_while_the_next_upgrade_is_refused(site):
    def role(version):
        return obj("rbac.authorization.k8s.io/v1", "ClusterRole", site.namespace, labels={"v": version})

    release(site, level(1), role("1"))
    site.settings("dns", ignore=[{"target": {"kind": "ConfigMap"}, "paths": ["/data/other"]}])
    release(site, level(2), role("2"))
    do(site, "rollback", "dns")
    site.write("dns/a.yaml", level(3) | {"unknown": 1}, role("3"))
    site.sync(code=1)
    site.delete("ConfigMap", "settings")
    site.cluster.delete("ClusterRole", site.namespace)
    site.sync(code=1)
    assert site.levels() == {"settings": 1}
    assert site.cluster.get("ClusterRole", site.namespace)["metadata"]["labels"]["v"] == "1"


def test_it_fails_if_an_object_is_paused_by_its_annotation(site):
    release(site, level(1))
    release(site, level(2))
    site.edit("ConfigMap", "settings", {"metadata": {"annotations": {"addonmgr/paused": "true"}}})
    assert "it is paused" in do(site, "rollback", "dns", code=1).err


def test_the_only_set_is_used_and_two_need_a_name(lone_site):
    site, place = lone_site, ("--kubeconfig", lone_site.kubeconfig)
    assert "it has none" in addonmgr("rollback", "dns", *place, code=1).err
    release(site, level(1))
    release(site, level(2))
    assert "set lone, the only one" in addonmgr("rollback", "dns", *place).out
    assert site.levels() == {"settings": 1}
    addonmgr("retry", "dns", *place, "--name", "typo", code=2)
    site.name = "second"
    release(site, level(1, "theirs"))
    assert "lone, second" in addonmgr("retry", "dns", *place, code=2).err


def test_what_a_rollback_never_undoes(site, group):
    may_go = {"annotations": {"addonmgr/prune": "true"}}
    home, wider = f"{site.namespace}-new", {"colour": {"type": "string"}}
    site.write("other/a.yaml", level(1, "moved-in"), level(1, "stays"))
    release(site, crd(group), level(1), level(1, "moved-out"), level(1, "tuned"), deployment())
    site.write("other/a.yaml", level(2, "moved-out"), level(1, "stays"))
    site.settings("dns", ignore=[{"target": {"kind": "Deployment"}, "paths": ["/spec/replicas"]}])
    new = (
        crd(group, properties=wider),
        claim(**may_go),
        namespace_object(home, **may_go),
        level(1, "moved-in"),
    )
    tuned = level(2, "tuned", mode="EnsureExists")
    release(site, *new, level(2), tuned, deployment(image="app:2", spec={"replicas": 1}))
    site.edit("ConfigMap", "tuned", {"data": {"level": "7"}})
    site.edit("Deployment", "web", {"spec": {"replicas": 3}})

    done = do(site, "rollback", "dns")
    assert f"EnsureExists: ConfigMap {site.namespace}/tuned" in done.err
    assert site.levels() == {"settings": 1, "moved-in": 1, "moved-out": 2, "stays": 1, "tuned": 7}
    assert "colour" in str(site.cluster.get("CustomResourceDefinition", f"widgets.{group}")["spec"])
    for kept in (site.get("PersistentVolumeClaim", "data"), site.cluster.get("Namespace", home)):
        assert "deletionTimestamp" not in kept["metadata"]
    web = site.get("Deployment", "web")
    assert (container_of(web)["image"], web["spec"]["replicas"]) == ("app:1", 3)
    assert site.sync(code=1).actions == {}


def test_it_brings_back_a_removed_addon_and_follows_a_rename(site):
    site.write("other.yaml", level(1, "other"))
    release(site, level(1))
    release(site, level(2))
    (site.path / "dns").rename(site.path / "coredns")
    site.sync()
    do(site, "rollback", "coredns")
    assert site.levels()["settings"] == 1
    shutil.rmtree(site.path / "coredns")
    site.sync()
    assert site.levels() == {"other": 1}
    do(site, "rollback", "coredns")
    site.sync(code=1)
    assert site.levels() == {"other": 1, "settings": 1}
    do(site, "retry", "coredns")
    assert site.levels() == {"other": 1}


@pytest.mark.usefixtures("programs")
def test_a_charts_rollback_hooks_run_and_its_password_stays(site):
    hooks = {f"{name}.yaml": hook(name, name) for name in ("pre-rollback", "post-rollback", "pre-upgrade")}
    install(site, {"main.yaml": WORD, "login.yaml": PASSWORD, **hooks})
    site.sync()
    first = password(site)
    set_word(site, "two")
    site.sync()
    mark = site.cluster.mark()
    do(site, "rollback", "app")
    assert created(site, mark) == ["pre-rollback", "settings", "post-rollback"]
    assert password(site) == first
    mark = site.cluster.mark()
    site.sync(code=1)
    assert created(site, mark) == []
    do(site, "retry", "app")
    assert created(site, mark)[0] == "pre-upgrade" and site.data() == {"word": "two"}


@pytest.mark.usefixtures("programs")
def test_a_failed_hook_is_retried_or_skipped(site):
    install(site, {"main.yaml": WORD, "hook.yaml": hook("migrate", "pre-upgrade,pre-rollback", kind="Job")})
    daemon = site.daemon()
    set_word(site, "two")
    end_job(site, "migrate", "Failed")
    daemon.wait_for("failed", "addonmgr retry app")
    daemon.stop()
    with ThreadPoolExecutor() as pool:
        retrying = pool.submit(do, site, "retry", "app")
        end_job(site, "migrate")
        retrying.result()
        assert site.data() == {"word": "two"}
        rolling_back = pool.submit(do, site, "rollback", "app", "-o", "json", code=1)
        end_job(site, "migrate", "Failed")
        failed = rolling_back.result()
    assert "--no-hooks" in failed.text and site.data() == {"word": "two"}
    do(site, "rollback", "app", "--no-hooks")
    assert site.data() == {"word": "default"}


def test_neither_a_rollback_nor_old_files_wait_for_a_dependency(site):
    site.settings("dns", dependsOn=["base"])
    site.write("base/a.yaml", level(1, "base"))
    for number in (1, 2, 3):
        release(site, level(number), level(number, "second"))
    site.write("base/a.yaml", level(1, "base"), deployment())
    site.daemon()
    site.write("dns/a.yaml", level(4), level(4, "second"))
    never(lambda: site.levels()["settings"] == 4, 2)
    site.write("dns/a.yaml", level(1), level(1, "second"))
    eventually(lambda: site.levels()["settings"] == 1)
    do(site, "rollback", "dns")
    assert site.levels()["settings"] == 3


@pytest.mark.parametrize("is_new", [False, True])
def test_a_rollback_mends_a_cluster_that_refuses_secrets(lone_site, dead_url, is_new):
    site = lone_site
    harmless, fatal = (dead_webhook("judge", dead_url, [each]) for each in ("limitranges", "secrets"))
    release(site, level(1), *[harmless] * (not is_new))
    site.daemon()
    site.write("dns/a.yaml", level(2), fatal)
    probe = "create", "secret", "generic", "probe", "--dry-run=server"
    eventually(lambda: "webhook" in site.cluster.kubectl(*probe, check=False))
    do(site, "rollback", "dns")
    assert nodes.stored_state(site)["addons"]["dns"]["rollback"]
    site.edit("ConfigMap", "settings", {"data": {"level": "9"}})
    eventually(lambda: site.levels() == {"settings": 1})
    assert bool(site.cluster.get("ValidatingWebhookConfiguration", "judge")) is not is_new
    site.cluster.kubectl(*probe)


def test_a_pause_stops_every_write_but_a_rollbacks(site):
    release(site, level(1), level(1, "dropped"))
    release(site, level(2), level(1, "dropped"))
    daemon = site.daemon()
    do(site, "pause", "dns", "--reason", "a hot-fix")
    daemon.wait_for("paused", "a hot-fix")
    site.edit("ConfigMap", "settings", {"data": {"level": "9"}})
    site.write("dns/a.yaml", level(3), level(3, "added"))
    eventually(lambda: len(nodes.stored_state(site)["addons"]["dns"]["revisions"]) == 3)
    site.sync()
    assert "it is paused, so its manifest is not applied" in site.command("sync", "--wait", code=1).err
    assert "-  level: '9'\n+  level: '3'" in site.command("diff").out
    never(lambda: site.levels() != {"settings": 9, "dropped": 1}, 2)

    assert "resume dns" in do(site, "retry", "dns", code=1).err
    do(site, "rollback", "dns")
    assert site.levels() == {"settings": 2, "dropped": 1}
    site.edit("ConfigMap", "settings", {"data": {"level": "8"}})
    never(lambda: site.levels()["settings"] != 8, 1)
    do(site, "resume", "dns")
    assert site.levels()["settings"] == 2
    assert "nothing to resume" in do(site, "resume", "dns").out


def test_a_pause_follows_an_object_into_another_addon(site):
    release(site, level(1), level(1, "moved"))
    do(site, "pause", "dns")
    site.write("other/a.yaml", level(2, "moved"))
    for _ in range(2):
        release(site, level(1))
        assert site.levels()["moved"] == 1
    do(site, "resume", "dns")
    site.sync()
    assert site.levels()["moved"] == 2


def test_a_pause_runs_out(site):
    release(site, level(1))
    assert "more than a year" in do(site, "pause", "dns", "--for", "99999999h", code=2).err
    daemon = site.daemon()
    do(site, "pause", "dns", "--for", "3s")
    site.write("dns/a.yaml", level(2))
    daemon.wait_for("updated")
    assert "pause" not in nodes.stored_state(site)["addons"]["dns"]


def test_a_paused_object_keeps_its_addons_new_revision_from_being_good(site):
    release(site, level(1), level(1, "second"), args=["--wait"])
    site.edit("ConfigMap", "settings", {"metadata": {"annotations": {"addonmgr/paused": "true"}}})
    site.sync("--wait")
    site.write("dns/a.yaml", level(2), level(2, "second"))
    site.sync("--wait", code=1)
    revisions = nodes.stored_state(site)["addons"]["dns"]["revisions"]
    assert [each.get("is_good", False) for each in revisions] == [True, False]


def test_sync_of_one_addon_writes_and_waits_for_no_other(site):
    site.write("slow/a.yaml", deployment(), level(1, "slow"))
    site.write("gone.yaml", level(1, "gone"))
    release(site, level(1))
    site.write("slow/a.yaml", deployment(), level(2, "slow"))
    site.remove("gone.yaml")
    site.write("broken.yaml", "kind: [")
    site.edit("ConfigMap", "gone", {"data": {"level": "9"}})
    assert release(site, level(2), args=["dns", "--wait"]).actions == {"settings": "updated"}
    assert site.levels() == {"settings": 2, "slow": 1, "gone": 9}
    assert "no addon 'typo'" in site.sync("typo", code=2).err


def test_sync_of_one_addon_waits_for_its_dependency(site):
    site.write("base/a.yaml", deployment())
    site.settings("dns", dependsOn=["base"])
    site.write("dns/a.yaml", level(1))
    assert "have to be synced first" in site.sync("dns", code=1).text
    site.sync("base")
    with ThreadPoolExecutor() as pool:
        syncing = pool.submit(site.sync, "dns")
        never(site.levels, 2)
        set_pod(site, "web", running())
        assert syncing.result().actions == {"settings": "created"}
