"""Daemons on several nodes, which tell each other what they hold."""

import shutil
from pathlib import Path

import pytest
import yaml

from tests.support.cluster import ApiError, eventually, never
from tests.support.nodes import fall_silent, positions, publishing, recorded, start
from tests.support.objects import config_map, level, obj

TWENTY = [level(1, f"o{number}") for number in range(20)]


def give(node, *manifests, file="dns/a.yaml"):
    with publishing(node):
        node.write(file, *manifests)


def two_nodes(site):
    both = site, site.other_node("b")
    for node in both:
        node.write("shipped.yaml", level(1, "shipped"))
        node.write("dns/a.yaml", level(1, "dns"))
    start(both)
    return both


@pytest.fixture
def nodes(site):
    """Both run a daemon, and the first leads."""
    return two_nodes(site)


def upgrade(node, number):
    give(node, level(number, "dns"))
    eventually(lambda: node.levels()["dns"] == number)


def restart_as_leader(node, other):
    """Both have been stopped, and `other` still counts as present."""
    node.log = node.daemon()
    node.log.wait_for("problem", "stale for, or lacks")
    assert node.leader() == node.node and other.node_lease()


def test_a_node_that_is_reinstalled_under_its_old_name_prunes_nothing_and_repairs_everything(nodes):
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
    a.delete("ConfigMap", "o0")
    a.log.wait_for("created", "/o0")
    assert len(a.levels()) == 22


def test_a_large_removal_waits_until_the_others_have_dropped_it_too(nodes):
    a, b = nodes
    for node in nodes:
        give(node, *TWENTY, file="big/a.yaml")
    eventually(lambda: len(a.levels()) == 22)
    a.remove("big/a.yaml")
    a.log.wait_for("kept", "large removal")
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
    a.sync()
    assert not a.get("ConfigMap", "dns")


def test_the_node_that_upgraded_is_restored_from_a_snapshot_and_repairs_what_it_brought(nodes):
    a, b = nodes
    upgrade(a, 2)
    give(b, level(2, "dns"))
    b.log.stop()
    a.log.stop()
    a.write("dns/a.yaml", level(1, "dns"))
    assert a.sync().actions == {}
    restart_as_leader(a, b)
    assert positions(a) == {"a": ["dns"], "b": []}
    fall_silent(b)
    a.edit("ConfigMap", "dns", {"data": {"level": "9"}})
    a.log.wait_for("repaired")
    never(lambda: a.levels()["dns"] != 2, 2)


def test_old_files_at_a_start_are_a_rollback_if_this_node_alone_had_the_new_ones(nodes):
    a, b = nodes
    upgrade(a, 2)
    eventually(lambda: b.log.logged("problem", "stale for, or lacks"))
    a.log.stop()
    a.write("dns/a.yaml", level(1, "dns"))
    a.sync()
    assert a.levels()["dns"] == 1
    b.log.wait_for("resolved", "stale for, or lacks")


def test_a_revision_that_only_a_follower_had_is_earlier_than_the_leaders_next(nodes):
    a, b = nodes
    give(b, level(2, "dns"))
    upgrade(a, 3)
    a.log.stop()
    b.log.wait_for("stale", "dns")
    assert b.sync().actions == {} and a.levels()["dns"] == 3


def test_a_node_twelve_versions_behind_repairs_the_latest_and_five_are_stored(nodes):
    a, b = nodes
    for node in nodes:
        give(node, level(1, "same"), file="dns/same.yaml")
    for number in range(2, 14):
        upgrade(a, number)
    a.log.stop()
    b.log.wait_for("stale", "dns")
    a.edit("ConfigMap", "dns", {"data": {"level": "9"}})
    b.log.wait_for("repaired", "dns")
    assert b.levels() == {"shipped": 1, "dns": 13, "same": 1}
    fall_silent(a)
    shown = b.status().json["nodes"]
    assert [(node["name"], node["present"], node["behind"]) for node in shown] == [
        ("a", False, False),
        ("b", True, True),
    ]
    eventually(lambda: sum(".revision-" in each["metadata"]["name"] for each in a.shards()) == 5 + 1)


def test_a_follower_rolls_back_and_it_stays_so(nodes):
    a, b = nodes
    upgrade(a, 2)
    give(b, level(2, "dns"))
    give(b, level(1, "dns"))
    eventually(lambda: a.levels()["dns"] == 1)
    a.log.stop()
    b.log.stop()
    restart_as_leader(a, b)
    assert a.sync().actions == {} and a.levels()["dns"] == 1


@pytest.mark.parametrize("falls_behind", [False, True])
def test_a_followers_removal_is_pruned_when_the_leader_goes_and_costs_no_write_at_rest(nodes, falls_behind):
    a, b = nodes
    with publishing(b):
        b.remove("dns/a.yaml")
    b.log.wait_for("problem", "a removal from dns waits", "node a")
    # It says so a moment before it has stored that.
    eventually(lambda: positions(a)["b"] == ["dns"])
    mark = a.cluster.mark()
    never(lambda: a.cluster.writes(mark), 3)
    if falls_behind:
        upgrade(a, 2)
        upgrade(a, 1)
    a.log.stop()
    if falls_behind:
        b.log.wait_for("kept", "a node that was behind")
        fall_silent(a)
        # A daemon that has just started gives the others 90 s more.
        b.sync()
    eventually(lambda: not b.get("ConfigMap", "dns"))


def test_a_change_on_a_follower_is_applied_at_once_by_the_leader(nodes):
    a, b = nodes
    give(b, level(2, "dns"))
    a.log.wait_for("updated", timeout=10)
    eventually(lambda: a.command("history", "dns", "-o", "json").json["history"][-1]["node"] == "b")
    assert a.leader() == "a"


def test_a_leader_whose_directory_is_gone_goes_on_repairing(nodes):
    a, _ = nodes
    shutil.move(a.path, a.path.with_name("away"))
    a.log.wait_for("pruning held")
    a.edit("ConfigMap", "dns", {"data": {"level": "9"}})
    a.log.wait_for("repaired")
    assert a.leader() == "a"


def test_a_node_whose_lease_is_deleted_stays_present(nodes):
    a, b = nodes
    b.log.stop()
    a.cluster.delete("Lease", b.node_lease()["metadata"]["name"], "kube-system")
    a.remove("shipped.yaml", "dns/a.yaml")
    a.write("new.yaml", level(1, "new"))
    a.log.wait_for("kept", "node b")
    assert a.sync().actions == {} and len(a.levels()) == 3


def test_a_sync_keeps_the_limit_of_the_daemons_and_status_shows_the_hold(site):
    site.write("stays.yaml", level(1))
    site.write("big/a.yaml", *(level(1, f"o{number}") for number in range(62)))
    start([site], "--max-prune", "30")
    site.remove("big/a.yaml")
    site.log.wait_for("pruning held", "62 objects")
    assert "--max-prune 30 of node a" in site.sync(code=1).json["pruningHeld"]
    assert "62 objects" in site.status(code=None).json["pruningHeld"] and len(site.levels()) == 63
    site.sync("--max-prune", "0")
    assert len(site.levels()) == 1


def test_a_node_that_missed_a_version_stays_behind_when_a_variable_changes_everywhere(site, tmp_path):
    nodes = site, site.other_node("b"), site.other_node("c")
    (variables := tmp_path / "vars.yaml").write_text("WHERE: one")

    def manifest(number):
        return config_map("dns", {"level": str(number), "where": "${WHERE}"})

    for node in nodes:
        node.settings(substitute=True)
        node.write("dns/a.yaml", manifest(1))
    start(nodes[::-1], "--vars-file", variables)
    for node in nodes[:2]:
        give(node, manifest(2))
    variables.write_text("WHERE: two")
    eventually(lambda: site.data("dns") == {"level": "2", "where": "two"})
    never(lambda: site.levels() != {"dns": 2}, 2)
    assert positions(site) == {"a": [], "b": [], "c": ["dns"]} and site.leader() == "c"


def test_a_node_that_missed_a_bad_version_leads_during_the_rollback(site):
    nodes = a, b, c = site, site.other_node("b"), site.other_node("c")
    for node in nodes:
        node.write("dns/a.yaml", level(1, "dns"))
    start((c, a, b))
    for number in (2, 1):
        for node in (a, b):
            give(node, level(number, "dns"))
        eventually(lambda: site.levels() == {"dns": number})  # noqa: B023
    eventually(lambda: positions(site) == {"a": [], "b": [], "c": []})


@pytest.mark.parametrize("change", ["another file name", "a comment"])
def test_a_stale_manifest_stays_stale_in_any_disguise(nodes, change):
    a, b = nodes
    upgrade(a, 2)
    b.log.wait_for("problem", "stale for")
    with publishing(b):
        if change == "a comment":
            b.write("dns/a.yaml", "# new\n" + (b.path / "dns/a.yaml").read_text())
        else:
            (b.path / "dns/a.yaml").rename(b.path / "other.yaml")
    never(lambda: a.levels()["dns"] != 2, 2)
    assert b.sync().actions == {}


def test_a_higher_release_waits_with_a_large_removal_too(nodes):
    third = nodes[0].other_node("c")
    third.settings(release=1)
    third.write("new.yaml", level(1, "new"))
    done = third.sync()
    assert "large removal" in done.objects["dns"]["message"]
    assert third.levels() == {"shipped": 1, "dns": 1, "new": 1}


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


def test_an_upgrade_under_a_quota_on_secrets_is_not_undone_and_is_stored_later(lone_site):
    a, b = two_nodes(lone_site)
    cluster = a.cluster
    cluster.create(obj("v1", "ResourceQuota", "q", namespace="kube-system", spec={"hard": {"secrets": "0"}}))

    def is_in_force():
        try:
            cluster.create(obj("v1", "Secret", "probe", namespace="kube-system"), dryRun="All")
        except ApiError as error:
            return "exceeded quota" in str(error)

    eventually(is_in_force)
    a.write("dns/a.yaml", level(2, "dns"), *TWENTY)
    eventually(lambda: len(a.levels()) == 22 and a.levels()["dns"] == 2)
    a.log.wait_for("problem", "inventory cannot be written")
    a.log.stop()
    b.log.wait_for("stale", "dns")
    b.log.wait_for("problem", "no node repairs dns")
    cluster.delete("ResourceQuota", "q", "kube-system")
    never(lambda: a.levels()["dns"] != 2, 3)
    a.daemon(until="following")
    b.log.wait_for("resolved", "no node repairs dns")
    eventually(lambda: len(recorded(a)) == 22)
    a.write("dns/a.yaml", level(3, "dns"))
    eventually(lambda: a.levels() == {"shipped": 1, "dns": 3})


@pytest.mark.parametrize("may_list_pods", [True, False])
def test_the_shipped_rights_suffice_and_without_the_right_to_list_pods_an_object_is_kept(
    site, tmp_path, may_list_pods
):
    documents = list(yaml.safe_load_all((Path(__file__).parents[2] / "deploy/rbac.yaml").read_text()))
    for each in documents:
        each["metadata"]["name"] = site.name
        for part in (each.get("roleRef", {}), *each.get("subjects", ())):
            part["name"] = site.name
        for rule in each.get("rules", ()):
            if rule["resources"] == ["pods"] and not may_list_pods:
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
    daemon.wait_for(*(["pruned"] if may_list_pods else ["kept", "may not list them"]))
    assert "node a" in b.command("sync").err
    assert a.levels() == {"settings": 2} | ({} if may_list_pods else {"x": 1})
    assert a.node_lease() and not daemon.logged("problem") and not daemon.logged(None, '"error"')
