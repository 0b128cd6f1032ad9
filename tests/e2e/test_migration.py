"""What the two releases of format 1 stored opens whole, and nodes are upgraded one at a time."""

import base64
import itertools
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from tests.e2e.test_charts import PASSWORD, WORD, install, password, set_word
from tests.e2e.test_hooks import end_job, hook
from tests.source.samples import manifest
from tests.support import forks
from tests.support.cluster import eventually, never
from tests.support.nodes import backdate
from tests.support.objects import config_map, deployment, level, secret, service
from tests.support.proxy import HANG_UP, LOSE_ANSWER, PASS
from tests.support.releases import FIRST, SECOND, old_release
from tests.support.site import addonmgr

ONLY_FORMAT_1 = "this addonmgr knows 1"


@pytest.fixture(params=[FIRST, SECOND])
def old(request, tmp_path_factory):
    return old_release(request.param, tmp_path_factory)


@pytest.fixture
def second(tmp_path_factory, programs):
    """The one with charts, history, vars files and release numbers."""
    return old_release(SECOND, tmp_path_factory)


def roll_out(number, *nodes):
    """Each version changes some objects, adds one and drops one."""
    for node in nodes:
        node.write("dns/a.yaml", level(number, "dns"), level(number, f"only-{number}"))
        node.write("app/a.yaml", deployment(image=f"app:{number}"), secret(data={"password": f"p{number}"}))
        node.write("ensured.yaml", level(1, "ensured", mode="EnsureExists"))


def has(site, number):
    return site.levels() == {"dns": number, f"only-{number}": number, "ensured": 1}


def stored(site, kind="Secret"):
    """By name, with or without a label."""
    found = {each["metadata"]["name"]: each for each in site.cluster.list(kind, "kube-system")}
    return {name: each for name, each in found.items() if name.split(".")[:2] == ["addonmgr", site.name]}


def is_migrated(site):
    secrets, leases = stored(site), stored(site, "Lease")
    formats = {base64.b64decode(each["data"].get("format", "")) for each in secrets.values()}
    labels = [each["metadata"].get("labels") for each in (*secrets.values(), *leases.values())]
    return (
        formats == {b"2"}
        and all(each == {"addonmgr/inventory": site.name} for each in labels)
        and f"addonmgr.{site.name}.revisions" not in leases
    )


def stop_old_leader(site, daemon):
    """On a busy machine it gives up resigning, and a new `sync` would be refused until its Lease lapses."""
    daemon.stop()
    site.cluster.patch("Lease", f"addonmgr.{site.name}", "kube-system", {"spec": {"holderIdentity": ""}})


def written(site, mark):
    """The objects in the site's namespace."""
    refs = (each["objectRef"] for each in site.cluster.writes(mark, dry_runs=False))
    return {e["name"] for e in refs if e.get("namespace") == site.namespace and e["resource"] != "events"}


def history(site, **options):
    entries = addonmgr(
        "history", "--kubeconfig", site.kubeconfig, "--name", site.name, "-o", "json", **options
    ).json["history"]
    return sorted(
        (e["addon"], e["time"], e["node"], e["created"], e["changed"], e["pruned"]) for e in entries
    )


def is_stale(node, name):
    return "this node is stale" in node.sync().objects[name]["message"]


def repairs(site, number):
    site.edit("ConfigMap", "dns", {"data": {"level": "99"}})
    return eventually(lambda: has(site, number), 60)


def test_a_set_opens_whole_and_one_label_drops_it(site, old):
    site.admission.mkdir()
    early = config_map("early", {}, mode="Reconcile", namespace=site.namespace)
    (site.admission / "a.yaml").write_text(yaml.safe_dump(early))
    site.settings("app", recreate=True)
    site.write("kept.yaml", config_map("kept", {}, annotations={"addonmgr/prune": "false"}))
    roll_out(1, site)
    stop_old_leader(site, site.daemon(env=old))
    site.remove("kept.yaml")
    roll_out(2, site)
    site.sync(env=old)
    before, mark = history(site), site.cluster.mark()

    done = site.sync()
    assert done.actions == {} and done.json["problems"] == [] and not written(site, mark)
    assert is_migrated(site) and history(site) == before
    assert {each["name"] for each in site.status(code=None).json["addons"]} >= {"app", "dns", "ensured.yaml"}
    site.daemon().stop()
    assert not written(site, mark) and (not before or history(site) == before)
    assert ONLY_FORMAT_1 in site.command("sync", env=old, code=1).text

    roll_out(3, site)
    assert site.sync().actions["only-2"] == "pruned" and has(site, 3)
    assert site.get("ConfigMap", "kept") and site.get("ConfigMap", "early")
    site.cluster.kubectl(
        "-n", "kube-system", "delete", "secret,lease", "-l", f"addonmgr/inventory={site.name}"
    )
    assert not stored(site) and not stored(site, "Lease")


def test_a_prune_that_was_pending_happens(site, old):
    roll_out(1, site)
    site.write("whole.yaml", level(1, "whole"))
    site.sync(env=old)
    site.remove("whole.yaml")
    site.write("dns/a.yaml", level(1, "dns"))
    assert site.sync().actions == {"whole": "pruned", "only-1": "pruned"} and is_migrated(site)


def test_nodes_that_were_behind_stay_behind(site, old):
    edited, removed, lacking = nodes = [site.other_node(name) for name in "bcd"]
    site.write("dns/a.yaml", level(1, "dns"), level(1, "more"))
    site.write("gone.yaml", level(1, "gone"))
    site.sync(env=old)
    for node in (edited, *nodes):
        node.write("dns/a.yaml", level(2, "dns"), level(1, "more"))
    edited.write("gone.yaml", level(1, "gone"))
    edited.sync(env=old)
    site.write("dns/a.yaml", level(2, "dns"), level(2, "more"), level(1, "new"))
    site.remove("gone.yaml")
    site.sync(env=old)
    edited.remove("gone.yaml")
    removed.write("gone.yaml", level(1, "gone"))
    lacking.write("dns/a.yaml", level(2, "dns"), level(2, "more"))
    mark = site.cluster.mark()

    for node in (*nodes, site, *nodes):
        assert node.sync(code=None).actions == {}
    assert not written(site, mark) and is_migrated(site)
    assert is_stale(edited, "more") and is_stale(removed, "gone")


def test_of_two_nodes_that_have_each_replaced_a_manifest_the_earlier_is_behind(site, old):
    other = site.other_node("b")
    for node, one, two in ((site, 1, 1), (site, 2, 1), (other, 2, 2)):
        node.write("a.yaml", level(one, "one"), level(two, "two"))
        node.sync(env=old)
    assert site.sync().actions == other.sync().actions == {} and site.levels() == {"one": 2, "two": 2}


def test_a_revision_that_was_never_applied_stays_behind(site, second):
    missed = site.other_node("b")
    site.write("a.yaml", level(1))
    site.sync(env=second)
    missed.write("a.yaml", level(2))
    missed.settings(paused=True)
    assert missed.sync(env=second).actions == {}
    missed.settings()
    site.write("a.yaml", level(3))
    site.sync(env=second)

    for node in (missed, site, missed):
        assert node.sync().actions == {} and site.levels() == {"settings": 3}


def test_a_vars_file_and_a_release_number_are_still_needed(site, second, tmp_path):
    site.settings(release=5)
    site.settings("plain", substitute=True, vars={"WHERE": "dev"})
    site.write("plain/a.yaml", manifest("where", 'data: {k: "${WHERE}"}'))
    site.write("a.yaml", level(1))
    (prod := tmp_path / "prod.yaml").write_text("WHERE: prod")
    site.sync("--vars-file", prod, env=second)

    site.settings(release=4)
    site.write("a.yaml", level(2))
    assert "release 5" in site.sync("--vars-file", prod).objects["settings"]["message"] and is_migrated(site)
    site.settings(release=5)
    done = site.sync(code=1)
    assert "--vars-file" in done.text and done.actions == {"settings": "updated"}
    assert site.sync("--vars-file", prod).actions == {} and site.data("where") == {"k": "prod"}


def test_an_object_in_the_middle_of_a_recreation_keeps_its_backup(site, proxy, old):
    site.settings(recreate=True)
    site.write("a.yaml", service("it"), service("other"))
    site.sync(env=old)
    before, taken = site.get("Service", "it"), site.get("Service", "other")["spec"]["clusterIP"]
    site.write("a.yaml", service("it", {"clusterIP": taken}), service("other"))
    process = forks.start("sync", *site.args, env=old)

    def kill_at_the_delete(method, path):
        if method == "DELETE" and "/services/" in path:
            process.kill()
        return PASS

    proxy.fault = kill_at_the_delete
    process.wait(60)
    eventually(lambda: not site.get("Service", "it"))

    # A node without the manifest migrates, so the backup has to outlast the clean-up.
    other = site.other_node("b")
    other.write("b.yaml", level(1))
    other.sync(code=None)
    assert is_migrated(site) and any(".saved-" in name for name in stored(site))
    assert "put back" in site.sync(code=1).objects["it"]["message"]
    assert site.get("Service", "it")["spec"] == before["spec"]
    assert not any(".saved-" in name for name in stored(site))


@pytest.mark.parametrize("has_key", [True, False])
def test_a_chart_keeps_its_rendering_and_its_history(site, second, has_key):
    hooks = {"in.yaml": hook("in", "pre-install"), "up.yaml": hook("up", "pre-upgrade,post-upgrade")}
    install(site, {"a.yaml": PASSWORD, "b.yaml": WORD, "c.yaml": yaml.safe_dump(deployment())} | hooks)
    site.sync(env=second)
    set_word(site, "two")
    site.sync(env=second)
    if not has_key:
        site.cluster.delete("Secret", f"addonmgr.{site.name}.key", "kube-system")
    before = password(site), site.get("Deployment", "web")["spec"]
    entries, mark = history(site, env=second), site.cluster.mark()

    site.sync()
    site.daemon().stop()
    assert is_migrated(site) and written(site, mark) == {"login", "settings", "web"}
    assert (password(site), site.get("Deployment", "web")["spec"]) == before
    assert not site.cluster.requests(mark, agent="Helm")
    assert not has_key or [each[:3] for each in history(site)] == [each[:3] for each in entries]

    set_word(site, "three")
    assert site.sync().actions.keys() == {"up", "settings"}
    assert not has_key or len(history(site)) == len(entries) + 1


def test_a_chart_with_ignored_files_is_not_upgraded_by_the_migration(site, second):
    install(site, {"a.yaml": PASSWORD, "up.yaml": hook("up", "pre-upgrade"), "ci/values.yaml": "a: b"})
    site.write("app/chart/.helmignore", "ci/\n")
    site.sync(env=second)
    first, mark = password(site), site.cluster.mark()
    site.sync()
    site.write("app/chart/ci/values.yaml", "a: c")
    assert not site.sync().actions and not site.cluster.requests(mark, agent="Helm")
    assert password(site) == first and not site.get("ConfigMap", "up")


def test_earlier_values_that_rendered_the_same_stay_behind(site, second):
    other = site.other_node("b")
    for node in (site, other):
        install(node, {"a.yaml": manifest("same"), "up.yaml": hook("up", "pre-upgrade")})
        node.sync(env=second)
    set_word(site, "unused")
    site.sync(env=second)
    mark = site.cluster.mark()
    for node in (other, site, other):
        node.sync()
    assert written(site, mark) == {"same"}


@pytest.mark.parametrize("event", ["pre-install", "pre-upgrade", "post-upgrade"])
def test_a_hook_that_is_running_is_not_started_again(site, second, event):
    hooks = {"first.yaml": hook("first", event, -1), "job.yaml": hook("slow", event, kind="Job")}
    install(site, {"a.yaml": PASSWORD, "b.yaml": WORD} | hooks)
    if event != "pre-install":
        site.sync(env=second)
    set_word(site, "two")
    daemon = site.daemon(env=second, until=None)
    daemon.wait_for(None, "has not finished")
    stop_old_leader(site, daemon)
    before, mark = site.data(), site.cluster.mark()

    with ThreadPoolExecutor() as pool:
        syncing = pool.submit(site.sync)
        eventually(lambda: is_migrated(site) or (syncing.done() and syncing.result()))
        assert site.data() == before and not syncing.done()
        end_job(site, "slow")
        syncing.result()
    assert site.data() == {"word": "two"} and written(site, mark) == {"login", "settings"}
    assert not site.cluster.requests(mark, agent="Helm")


def test_a_hook_that_has_failed_stays_failed_and_the_old_values_keep_their_password(site, second):
    install(
        site, {"a.yaml": PASSWORD, "b.yaml": WORD, "job.yaml": hook("migrate", "pre-upgrade", kind="Job")}
    )
    daemon = site.daemon(env=second)
    set_word(site, "two")
    end_job(site, "migrate", "Failed")
    daemon.wait_for("failed", "BackoffLimitExceeded")
    daemon.stop()
    before, mark = password(site), site.cluster.mark()

    daemon = site.daemon()
    daemon.wait_for("failed", "BackoffLimitExceeded")
    eventually(lambda: is_migrated(site))
    assert not written(site, mark)
    site.settings("app", helm={"chart": "chart"})
    eventually(
        lambda: "meta.helm.sh/release-name" in site.get("Secret", "login")["metadata"].get("annotations", {})
    )
    site.sync()
    assert password(site) == before and site.data() == {"word": "default"}
    assert "migrate" not in written(site, mark)


def test_sigkill_at_each_write_of_the_migration_loses_nothing(site, proxy, old, programs):
    direct, behind = ["--kubeconfig", site.cluster.kubeconfig], site.other_node("b")
    if SECOND in old["PYTHONPATH"]:
        install(site, {"a.yaml": PASSWORD, "up.yaml": hook("up", "pre-install,pre-upgrade")})
    behind.write("a.yaml", level(1))
    behind.sync(env=old)
    site.write("a.yaml", level(2))
    site.sync(*direct, env=old)
    before = password(site), [each[:3] for each in history(site)]
    snapshot = [each for kind in ("Secret", "Lease") for each in stored(site, kind).values()]

    for fatal in range(40):
        writes, mark = itertools.count(), site.cluster.mark()
        process = forks.start("sync", *site.args)

        def kill_at(method, path, process=process, writes=writes, fatal=fatal):
            if method == "GET" or "/kube-system/" not in path or (number := next(writes)) < fatal:
                return PASS
            process.kill()
            return LOSE_ANSWER if number == fatal else HANG_UP

        proxy.fault = kill_at
        code = process.wait(60)
        proxy.heal()
        time.sleep(0.2)
        assert is_stale(behind, "settings") and is_migrated(site)
        site.sync(*direct)
        assert (password(site), [each[:3] for each in history(site)]) == before
        assert written(site, mark) <= {"login"}
        if code == 0:
            break
        restore(site, snapshot)
    assert 4 <= fatal < 39


def restore(site, objects):
    for kind in ("Secret", "Lease"):
        for name in stored(site, kind):
            site.cluster.delete(kind, name, "kube-system")
    for each in objects:
        kept = {
            key: value for key, value in each["metadata"].items() if key in ("name", "labels", "annotations")
        }
        kind = "Lease" if "spec" in each else "Secret"
        site.cluster.request("POST", site.cluster.path(kind, None, "kube-system"), each | {"metadata": kept})


def test_only_a_leader_or_a_sync_without_an_old_leader_migrates(site, old):
    new = site.other_node("b")
    roll_out(1, site, new)
    new.sync(env=old)
    roll_out(2, new)
    leader = site.daemon(env=old)
    mark, secrets = site.cluster.mark(), stored(site).keys()

    follower = new.daemon(until="following")
    assert "app:2" in new.command("diff", code=1).text
    assert site.status(code=None).objects["dns"]["state"] == "synced"
    history(new)
    said = new.command("sync", code=1).text
    assert "node a leads this set with an older addonmgr" in said
    follower.stop()
    assert stored(site).keys() == secrets and has(site, 1) and not written(site, mark)
    assert repairs(site, 1) and not leader.logged(None, ONLY_FORMAT_1)

    stop_old_leader(site, leader)
    before = stored(site)
    site.command("diff")
    site.status(code=None)
    assert stored(site) == before
    new.sync()
    assert has(site, 2) and is_migrated(site)


@pytest.fixture
def fleet(site, old):
    """Three old daemons, of which the first leads."""
    nodes = site, site.other_node("b"), site.other_node("c")
    roll_out(1, *nodes)
    fleet = {node: node.daemon(env=old, until="watching" if node is site else "following") for node in nodes}
    if old["PYTHONPATH"].endswith(SECOND):
        # One that has yet to say what it holds would write its Lease of revisions again after the migration.
        eventually(lambda: all(node.node_lease() for node in nodes))
    return fleet


def upgrade(fleet, node, until):
    fleet[node].stop()
    fleet[node] = node.daemon(until=until)


def deleted(site):
    refs = (each["objectRef"] for each in site.cluster.writes() if each["verb"] == "delete")
    return [each["name"] for each in refs if each.get("namespace") == site.namespace]


def test_the_leader_is_upgraded_first(fleet):
    a, b, c = fleet
    # Otherwise one of them would have the Lease before the new daemon has started.
    for node in (b, c):
        fleet[node].send(signal.SIGSTOP)
    upgrade(fleet, a, "watching")
    for node in (b, c):
        fleet[node].send(signal.SIGCONT)
    for node in (b, c):
        fleet[node].wait_for(None, ONLY_FORMAT_1)
    assert repairs(a, 1)
    roll_out(2, a, b, c)
    eventually(lambda: has(a, 2))

    fleet[a].stop()
    eventually(lambda: a.leader() in ("b", "c"))
    fleet[a] = a.daemon()
    assert a.leader() == "a" and repairs(a, 2)

    upgrade(fleet, b, "following")
    fleet[a].stop()
    assert repairs(a, 2) and a.leader() == "b"
    upgrade(fleet, c, "following")
    roll_out(3, b, c)
    eventually(lambda: has(a, 3))
    assert deleted(a) == ["only-1", "only-2"] and is_migrated(a)


def test_a_lease_that_an_old_daemon_writes_again_changes_nothing_and_goes_after_a_day(site, second):
    roll_out(1, site)
    site.sync(env=second)
    name = f"addonmgr.{site.name}.revisions"
    before = stored(site, "Lease")[name]["metadata"]
    roll_out(2, site)
    site.sync()
    assert is_migrated(site)

    kept = {key: before[key] for key in ("name", "labels", "annotations")}
    path = site.cluster.path("Lease", None, "kube-system")
    site.cluster.request("POST", f"{path}?fieldManager=addonmgr", {"metadata": kept})
    mark = site.cluster.mark()
    site.sync()
    assert not site.cluster.writes(mark) and has(site, 2)

    backdate(site.cluster, stored(site, "Lease")[name], 25 * 3600)
    site.daemon()
    eventually(lambda: is_migrated(site))


def test_the_leader_is_upgraded_last(fleet):
    a, b, c = fleet
    upgrade(fleet, b, "following")
    assert repairs(a, 1)
    roll_out(2, a, b)
    eventually(lambda: has(a, 2))
    upgrade(fleet, c, "following")
    assert repairs(a, 2) and not fleet[a].logged(None, ONLY_FORMAT_1)

    mark = a.cluster.mark()
    upgrade(fleet, a, None)
    eventually(lambda: is_migrated(a))
    assert a.leader() != "c"
    fleet[c].wait_for(None, "stale")
    never(lambda: written(a, mark), 1)
    assert repairs(a, 2)

    for node in (a, b):
        fleet[node].stop()
    assert repairs(a, 2) and a.leader() == "c" and deleted(a) == ["only-1"]


def test_an_old_leader_that_is_behind_gives_way_to_a_new_daemon(site, old):
    behind = site.other_node("b")
    roll_out(1, site, behind)
    for node in (site, behind):
        node.sync(env=old)
    roll_out(2, site)
    site.sync(env=old)
    leader = behind.daemon(env=old)
    site.daemon(until=None)
    assert repairs(site, 2) and site.leader() == "a"
    leader.wait_for(None, ONLY_FORMAT_1)


def test_a_node_that_was_current_stays_current(site, old):
    other = site.other_node("b")
    roll_out(1, site, other)
    for node in (other, site):
        stop_old_leader(node, node.daemon(env=old))
    site.sync()
    assert not any(node["behind"] for node in site.status(code=None).json["nodes"])
    roll_out(2, other)
    other.sync()
    assert other.levels()["dns"] == 2


def test_a_sync_that_takes_back_a_failed_upgrade_does_not_try_its_hook_again(site, second):
    install(site, {"b.yaml": WORD, "job.yaml": hook("migrate", "pre-upgrade", kind="Job")})
    daemon = site.daemon(env=second)
    set_word(site, "two")
    end_job(site, "migrate", "Failed")
    daemon.wait_for("failed", "BackoffLimitExceeded")
    daemon.stop()
    site.daemon().stop()
    mark = site.cluster.mark()
    site.settings("app", helm={"chart": "chart"})
    site.sync()
    assert "migrate" not in written(site, mark)
