"""Daemons on several nodes, which tell each other what they hold."""

import base64
import gzip
import json
import shutil
import signal
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml

from tests.support.admission import Webhook
from tests.support.cluster import ApiError, eventually, never
from tests.support.objects import level, obj

TWENTY = [level(1, f"o{number}") for number in range(20)]


def published(node):
    if lease := node.node_lease():
        content = lease["metadata"]["annotations"]["addonmgr/content"]
        addons = json.loads(gzip.decompress(base64.b64decode(content)))["addons"]
        return {name: held[0] for name, held in addons.items()}
    return None


@contextmanager
def publishing(node):
    """Waits until the others can know of what is done to its directory here."""
    before = published(node)
    yield
    eventually(lambda: published(node) != before)


def give(node, *manifests, file="dns/a.yaml"):
    with publishing(node):
        node.write(file, *manifests)


def start(node, until):
    node.log = node.daemon(until=until)
    eventually(lambda: published(node))


def two_nodes(site):
    both = site, site.other_node("b")
    for node, until in zip(both, ("watching", "following"), strict=True):
        node.write("shipped.yaml", level(1, "shipped"))
        node.write("dns/a.yaml", level(1, "dns"))
        start(node, until)
    return both


@pytest.fixture
def nodes(site):
    """Both run a daemon, and the first leads."""
    return two_nodes(site)


def upgrade(node, number):
    give(node, level(number, "dns"))
    eventually(lambda: node.levels()["dns"] == number)


def fall_silent(node):
    """As if its daemon's last sign of life were more than 5 minutes old."""
    metadata = node.node_lease()["metadata"]
    # After a day, another node would delete its Lease.
    long_ago = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() - 3600))
    entries = [entry | {"time": long_ago} for entry in metadata["managedFields"]]
    # The server ignores a change to nothing but these times.
    patch = {"metadata": {"managedFields": entries, "annotations": {"silent": "true"}}}
    node.cluster.patch("Lease", metadata["name"], "kube-system", patch)


def restart_as_leader(node, other):
    """Both have been stopped, so `other` is present and cannot ask for the Lease."""
    node.log = node.daemon()
    node.log.wait_for("problem", "stale for, or lacks")
    assert node.leader() == node.node and other.node_lease()


def test_a_node_that_is_reinstalled_under_its_old_name_prunes_nothing_and_gives_way(nodes):
    a, b = nodes
    for node in nodes:
        give(node, *TWENTY, file="big/a.yaml")
    eventually(lambda: len(a.levels()) == 22)
    b.log.stop()
    a.log.stop()
    a.remove("big/a.yaml", "dns/a.yaml")
    restart_as_leader(a, b)
    for addon in ("big", "dns"):
        a.log.wait_for("kept", "node b", addon)
    b.daemon()
    assert len(a.levels()) == 22


def test_a_large_removal_waits_until_the_others_have_dropped_it_too(nodes):
    a, b = nodes
    for node in nodes:
        give(node, *TWENTY, file="big/a.yaml")
    eventually(lambda: len(a.levels()) == 22)
    a.remove("big/a.yaml")
    b.log.wait_for("leading")
    done = a.sync()
    assert done.actions == {} and "--authoritative" in done.objects["o0"]["message"]
    assert len(a.levels()) == 22
    b.remove("big/a.yaml")
    eventually(lambda: len(a.levels()) == 2)


@pytest.mark.parametrize("way", ["authoritative", "the other node is not present"])
def test_a_removal_from_two_addons_is_large_and_there_are_two_ways_past_it(nodes, way):
    a, b = nodes
    b.log.stop()
    a.log.stop()
    a.remove("shipped.yaml", "dns/a.yaml")
    a.write("new.yaml", level(1, "new"))
    assert a.sync().actions == {"new": "created"}
    if way != "authoritative":
        fall_silent(b)
    assert a.sync(*["--authoritative"] * (way == "authoritative")).actions == {
        "shipped": "pruned",
        "dns": "pruned",
    }


def test_a_daemon_waits_with_a_small_removal_only_if_it_did_not_see_it(nodes):
    a, b = nodes
    give(b, level(1, "x"), file="x.yaml")
    give(a, level(1, "x"), file="x.yaml")
    a.log.wait_for("created", "x.yaml")
    a.remove("x.yaml")
    a.log.wait_for("pruned", "x.yaml")
    b.log.stop()
    a.log.stop()
    a.remove("dns/a.yaml")
    a.daemon().wait_for("kept", "was not running")
    assert a.sync().actions == {"dns": "pruned"}


def test_the_node_that_upgraded_is_restored_from_a_snapshot_and_says_that_nobody_repairs(nodes):
    a, b = nodes
    upgrade(a, 2)
    give(b, level(2, "dns"))
    b.log.stop()
    a.log.stop()
    a.write("dns/a.yaml", level(1, "dns"))
    assert a.sync().actions == {}
    restart_as_leader(a, b)
    shown = eventually(
        lambda: (found := a.status().json["nodes"]) and any(n["behind"] for n in found) and found
    )
    assert {node["name"]: node["behind"] for node in shown} == {"a": True, "b": False}

    fall_silent(b)
    assert a.log.wait_for("problem", "no node repairs", "--authoritative")["level"] == "error"
    assert a.levels()["dns"] == 2
    b.daemon()
    a.log.wait_for("resolved", "no node repairs")


def test_old_files_at_a_start_are_a_rollback_if_this_node_alone_had_the_new_ones(nodes):
    a, b = nodes
    upgrade(a, 2)
    eventually(lambda: b.log.logged("problem", "stale for, or lacks"))
    a.log.stop()
    a.write("dns/a.yaml", level(1, "dns"))
    assert a.sync().actions == {"dns": "updated"}
    b.log.wait_for("resolved", "stale for, or lacks")


def test_a_revision_that_only_a_follower_had_is_earlier_than_the_leaders_next(nodes):
    a, b = nodes
    give(b, level(2, "dns"))
    upgrade(a, 3)
    a.log.stop()
    b.log.wait_for("stale", "dns")
    assert b.sync().actions == {} and a.levels()["dns"] == 3


def test_a_node_twelve_versions_behind_only_repairs_and_says_so_when_it_is_alone(nodes):
    a, b = nodes
    for node in nodes:
        give(node, level(1, "same"), file="dns/same.yaml")
    for number in range(2, 14):
        upgrade(a, number)
    a.log.stop()
    b.log.wait_for("stale", "dns")
    a.edit("ConfigMap", "same", {"data": {"level": "9"}})
    b.log.wait_for("repaired", "same")
    assert b.levels() == {"shipped": 1, "dns": 13, "same": 1}

    fall_silent(a)
    assert b.log.wait_for("problem", "no node repairs")["level"] == "error"
    shown = b.status(code=1).json["nodes"]
    assert [
        (node["name"], node["present"], node["behind"]) for node in sorted(shown, key=lambda n: n["name"])
    ] == [
        ("a", False, False),
        ("b", True, True),
    ]
    assert "no node repairs" in b.command("sync").err


def test_a_follower_rolls_back_and_it_stays_so(nodes):
    a, b = nodes
    upgrade(a, 2)
    give(b, level(2, "dns"))
    give(b, level(1, "dns"))
    assert b.sync().actions == {"dns": "updated"}
    b.log.wait_for("leading")
    b.log.stop()
    a.log.wait_for("leading", times=2)
    assert a.sync().actions == {} and a.levels()["dns"] == 1


def test_a_followers_removal_is_pruned_when_the_leader_stops_and_it_costs_no_write_at_rest(nodes):
    a, b = nodes
    mark = a.cluster.mark()
    with publishing(b):
        b.remove("dns/a.yaml")
    never(lambda: a.leader() != "a" or a.cluster.writes(mark), 4)
    a.log.stop()
    b.log.wait_for("pruned", "dns")


def test_a_leader_that_misses_a_rollout_gives_way_after_a_minute(nodes):
    a, b = nodes
    give(b, level(2, "dns"))
    a.edit("ConfigMap", "dns", {"data": {"level": "9"}})
    a.log.wait_for("repaired")
    never(lambda: b.log.logged("leading"), 45)
    b.log.wait_for("updated", timeout=60)


def test_a_leader_whose_directory_is_gone_gives_way_but_not_while_a_write_may_land(nodes):
    a, b = nodes
    arrived, answer = threading.Event(), threading.Event()

    def review(request):
        if request["name"] == "slow":
            arrived.set()
            answer.wait(60)

    with Webhook(a.cluster, a.namespace, review):
        a.write("slow.yaml", level(1, "slow"))
        assert arrived.wait(30)
        shutil.move(a.path, a.path.with_name("away"))
        a.log.wait_for("not leading")
        never(lambda: a.leader() != "a", 1)
        answer.set()
    b.log.wait_for("leading")
    a.edit("ConfigMap", "dns", {"data": {"level": "9"}})
    b.log.wait_for("repaired")


def test_a_refused_revision_puts_nobody_behind_and_nodes_that_are_equally_behind_keep_the_lease_still(nodes):
    a, b = nodes
    give(a, level(2, "dns", unknown="field"))
    a.log.wait_for("failed", "dns")
    eventually(
        lambda: not (shown := b.status().json)["stale"] and not any(n["behind"] for n in shown["nodes"])
    )

    third = a.other_node("c")
    third.write("dns/a.yaml", level(3, "dns"))
    assert third.sync().actions == {"dns": "updated"}
    for node in nodes:
        node.log.wait_for("problem", "no node repairs")
    leader = a.leader()
    never(lambda: a.leader() != leader, 5)


def test_a_higher_release_waits_with_a_large_removal_too(nodes):
    third = nodes[0].other_node("c")
    third.settings(release=1)
    third.write("new.yaml", level(1, "new"))
    done = third.sync()
    assert done.actions == {"new": "created"} and "large removal" in done.objects["dns"]["message"]


def test_a_release_states_the_order_for_nodes_that_are_replaced(site):
    def node(name, release, *manifests):
        made = site.other_node(name)
        made.settings(release=release)
        for manifest in manifests:
            made.write(f"{manifest['metadata']['name']}/a.yaml", manifest)
        return made

    node("first", 1, level(1, "dns")).sync()
    second = node("second", 2, level(2, "dns"), level(2, "extra"))
    second.sync()
    assert node("third", 3, level(1, "dns")).sync().actions == {"dns": "updated", "extra": "pruned"}
    assert "release 3" in second.sync().objects["dns"]["message"]

    unnumbered = node("fourth", None, level(4, "dns"))
    assert unnumbered.sync().actions == {} and site.levels() == {"dns": 1}
    assert unnumbered.sync("--authoritative").actions == {"dns": "updated"}
    assert node("fifth", None, level(5, "dns")).sync().actions == {"dns": "updated"}


def test_an_upgrade_under_a_quota_on_secrets_is_not_undone_and_leaves_no_orphan(lone_site):
    a, b = two_nodes(lone_site)
    cluster = a.cluster
    cluster.create(obj("v1", "ResourceQuota", "q", namespace="kube-system", spec={"hard": {"secrets": "0"}}))

    def is_in_force():
        try:
            cluster.create(obj("v1", "Secret", "probe", namespace="kube-system"), dryRun="All")
        except ApiError as error:
            return "exceeded quota" in str(error)

    eventually(is_in_force)
    give(a, level(2, "dns"), *TWENTY)
    eventually(lambda: len(a.levels()) == 22 and a.levels()["dns"] == 2)
    a.log.wait_for("problem", "inventory cannot be written")
    a.log.stop()
    b.log.wait_for("stale", "dns")
    b.log.wait_for("problem", "inventory cannot be written")

    cluster.delete("ResourceQuota", "q", "kube-system")
    b.log.wait_for("resolved", "inventory cannot be written")
    assert a.levels()["dns"] == 2
    b.write("dns/a.yaml", level(3, "dns"))
    b.log.stop()
    b.sync("--authoritative")
    assert a.levels() == {"shipped": 1, "dns": 3}


@pytest.mark.parametrize("rights", ["shipped", "of the first release"])
def test_it_works_under_the_shipped_rights_and_warns_once_under_the_old_ones(site, tmp_path, rights):
    documents = list(yaml.safe_load_all((Path(__file__).parents[2] / "deploy/rbac.yaml").read_text()))
    is_old = rights != "shipped"
    for each in documents:
        each["metadata"]["name"] = site.name
        for part in (each.get("roleRef", {}), *each.get("subjects", ())):
            part["name"] = site.name
        for rule in each.get("rules", ()) if is_old else ():
            if rule["resources"] == ["leases"]:
                rule["verbs"] = ["get", "create", "update"]
            elif rule["resources"] in (["pods"], ["replicasets"]):
                rule["verbs"] = ["watch"]
        site.cluster.create(each)
    user = site.cluster.certificate(site.name, group="nobody")
    a, b = site, site.other_node("b")
    for node in (a, b):
        node.kubeconfig = site.cluster.kubeconfig_for(tmp_path / "limited", user=user)
        node.write("a.yaml", level(1))
        node.write("x.yaml", level(1, "x"))

    daemon = a.daemon()
    a.write("a.yaml", level(2))
    a.remove("x.yaml")
    daemon.send(signal.SIGHUP)
    daemon.wait_for("pruned")
    done = b.command("sync")
    assert a.levels() == {"settings": 2} and "node a" in done.err
    assert len(daemon.logged("problem", "deploy/rbac.yaml")) == done.err.count("deploy/rbac.yaml") == is_old
    assert bool(a.node_lease()) != is_old and not daemon.logged(None, '"error"')
