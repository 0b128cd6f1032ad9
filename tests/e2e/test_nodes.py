"""Several control-plane nodes, each with its own copy of the directory."""

import json
import signal
import time

import pytest

from tests.support.cluster import eventually, never
from tests.support.objects import MODE, config_map, level
from tests.support.proxy import HANG_UP, PASS


@pytest.fixture
def nodes(site):
    """Two nodes with the same files, which neither has synced yet."""
    both = site, site.other_node("b")
    for node in both:
        node.write("a.yaml", level(1))
        node.write("other.yaml", level(1, "other"))
    return both


def lease_of(site):
    return site.cluster.get("Lease", f"addonmgr.{site.name}", "kube-system")


def test_a_stale_node_undoes_no_upgrade_and_repairs_the_rest(nodes):
    a, b = nodes
    a.sync()
    a.write("a.yaml", level(2))
    a.sync()
    a.edit("ConfigMap", "other", {"data": {"level": "9"}})

    done = b.sync()
    assert done.actions == {"other": "repaired"} and a.data() == {"level": "2"}
    assert (
        "node a" in done.objects["settings"]["message"]
        and "--authoritative" in done.objects["settings"]["message"]
    )
    assert b.status().json["stale"] and not a.status().json["stale"]

    b.write("a.yaml", level(3))
    assert b.sync().actions == {"settings": "updated"}
    assert a.sync().actions == {}


def test_rolling_back(nodes):
    a, b = nodes
    for number in (1, 2, 1, 2):
        a.write("a.yaml", level(number))
        a.sync()
        assert a.data() == {"level": str(number)}
    assert b.sync("--authoritative").actions == {"settings": "updated"}
    assert a.sync().actions == {} and a.data() == {"level": "1"}


def test_a_stale_node_does_not_undo_the_switch_to_ensure_exists(nodes):
    a, b = nodes
    b.sync()
    a.write("a.yaml", level(1, mode="EnsureExists"))
    a.sync()
    a.edit("ConfigMap", "settings", {"data": {"level": "raised"}})
    b.sync()
    b.remove("a.yaml")
    b.sync()
    assert a.data() == {"level": "raised"}
    assert a.get("ConfigMap", "settings")["metadata"]["labels"][MODE] == "EnsureExists"


def test_a_stale_node_does_not_bring_a_pruned_object_back(nodes):
    a, b = nodes
    a.sync()
    a.remove("a.yaml")
    a.sync()
    assert b.sync().actions == {} and a.data() is None
    a.write("a.yaml", level(1))
    assert a.sync().actions == {"settings": "created"}
    assert b.sync().objects["settings"]["state"] == "synced"


def test_an_object_whose_new_manifest_is_refused_is_repaired_from_any_node(nodes):
    a = nodes[0]
    a.sync()
    a.write("a.yaml", level(2, unknown="field"))
    a.sync(code=1)
    for node in nodes:
        a.edit("ConfigMap", "settings", {"data": {"level": "9"}})
        assert node.sync(code=1).actions == {"settings": "repaired"} and a.data() == {"level": "1"}


def test_a_half_filled_node_prunes_only_what_it_once_held(nodes):
    a, b = nodes
    a.sync()
    b.remove("a.yaml")
    assert "--authoritative" in b.sync().objects["settings"]["message"]
    b.write("c.yaml", level(1, "c"))
    b.remove("other.yaml")
    assert b.sync().actions == {"c": "created", "other": "pruned"}
    assert b.sync("--authoritative").actions == {"settings": "pruned"}


def test_a_follower_proposes_and_writes_no_object_until_the_leader_stops(nodes):
    a, b = nodes
    leader = a.daemon()
    b.write("new.yaml", level(1, "new"))
    follower = b.daemon(until="following")
    leader.wait_for("created", "new")
    assert a.status().json["leader"] == "a" and not follower.logged("created")
    assert leader.stop() == 0
    follower.wait_for("leading", timeout=12)


def test_a_crashed_leader_is_replaced_only_when_its_lease_has_lapsed_whatever_its_clock_said(nodes):
    a, b = nodes
    leader = a.daemon()
    follower = b.daemon(until="following")
    leader.stop(signal.SIGKILL)
    a.cluster.patch(
        "Lease", f"addonmgr.{a.name}", "kube-system", {"spec": {"renewTime": "2001-01-01T00:00:00.000000Z"}}
    )
    never(lambda: follower.logged("leading"), 12)
    follower.wait_for("leading")


def test_a_lease_renewed_in_the_future_lapses_too(site):
    site.write("a.yaml", level(1))
    spec = {"holderIdentity": "z_1", "leaseDurationSeconds": 15, "renewTime": "2099-01-01T00:00:00.000000Z"}
    metadata = {"name": f"addonmgr.{site.name}", "namespace": "kube-system"}
    site.cluster.create(
        {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec}
    )
    site.daemon(until="following").wait_for("created")


def test_a_restarted_daemon_takes_its_own_lease_back_but_a_twin_does_not(site):
    site.write("a.yaml", level(1))
    first = site.daemon()
    twin = site.daemon(until="following")
    never(lambda: twin.logged("leading"), 2)
    first.stop(signal.SIGKILL)
    twin.wait_for("leading", timeout=10)


def test_a_frozen_leader_writes_no_object_when_it_wakes(nodes):
    a, b = nodes
    frozen = a.daemon()
    successor = b.daemon(until="following")
    frozen.send(signal.SIGSTOP)
    b.write("a.yaml", level(2))
    successor.wait_for("updated")
    a.remove("other.yaml")
    time.sleep(0.5)
    mark = a.cluster.mark()
    frozen.send(signal.SIGCONT)
    frozen.wait_for("following")
    time.sleep(2)
    assert not [each for each in a.cluster.writes(mark) if each["objectRef"].get("namespace") == a.namespace]
    assert a.levels() == {"settings": 2, "other": 1}


def test_a_leader_that_cannot_renew_stops_before_another_starts(nodes, proxy):
    a, b = nodes
    cut_off = a.daemon()
    successor = b.daemon(until="following")
    proxy.fault = lambda method, path: HANG_UP if "/leases" in path else "pass"
    stopped = cut_off.wait_for("not leading")
    a.write("new.yaml", level(1, "new"))
    assert stopped["timestamp"] < successor.wait_for("leading")["timestamp"]
    successor.wait_for("created", "new")
    assert not cut_off.logged("created", "new")


def test_deleting_the_lease_makes_no_second_leader(nodes):
    a, b = nodes
    a.daemon()
    follower = b.daemon(until="following")
    a.cluster.delete("Lease", f"addonmgr.{a.name}", "kube-system")
    eventually(lambda: lease_of(a))
    never(lambda: follower.logged("leading"), 3)


@pytest.mark.parametrize("lag", ["stale", "half-filled"])
def test_a_leader_that_is_behind_repairs_everything_and_says_that_it_is(nodes, lag):
    a, b = nodes
    a.sync()
    a.write("a.yaml", level(2))
    a.sync()
    if lag == "half-filled":
        b.remove("a.yaml")
    behind = b.daemon()
    behind.wait_for("stale" if lag == "stale" else "kept", "--authoritative")
    eventually(lambda: a.status().json["leaderIsStale"])
    a.edit("ConfigMap", "settings", {"data": {"level": "9"}})
    behind.wait_for("repaired")
    a.daemon(until="following")
    behind.wait_for("problem", "stale for, or lacks")
    b.write("a.yaml", level(2))
    behind.wait_for("resolved")
    assert a.leader() == "b" and a.data() == {"level": "2"}


def test_a_sync_beside_a_daemon_is_not_undone(nodes):
    a, b = nodes
    daemon = a.daemon()
    for number in (2, 3):
        b.write("a.yaml", config_map(data={f"key{number}": "1"}))
        b.sync()
        never(lambda: a.data() != {f"key{number}": "1"}, 0.7)  # noqa: B023
    b.remove("a.yaml")
    done = b.sync()
    assert not a.data(), done.text
    never(a.data, 1.5)
    assert daemon.logged("stale") and not daemon.logged("repaired")


def test_a_repair_stops_if_another_node_upgrades_while_it_compares(nodes, proxy):
    a, b = nodes
    daemon = a.daemon()
    b.write("a.yaml", level(2))

    def upgrade_first(method, path):
        if "dryRun" in path:
            proxy.heal()
            b.sync()
        return PASS

    proxy.fault = upgrade_first
    # An edit under our own name changes no owner, so it takes a dry run to see what differs.
    edited = json.dumps(level(9, labels=a.get("ConfigMap", "settings")["metadata"]["labels"]))
    path = a.cluster.path("ConfigMap", "settings", a.namespace)
    a.cluster.request("PATCH", path, edited, "application/apply-patch+yaml", fieldManager="addonmgr")
    daemon.wait_for("stale")
    assert a.data()["level"] == "2" and not daemon.logged("repaired")


def test_a_node_that_lacks_a_new_ignore_does_not_reset_the_field(nodes):
    a, b = nodes
    b.sync()
    a.settings(ignore=[{"target": {"name": "settings"}, "paths": ["/data/level"]}])
    a.sync()
    a.edit("ConfigMap", "settings", {"data": {"level": "raised"}})
    assert b.sync().actions == {}


def test_two_writers_that_name_a_file_differently_come_to_rest(nodes):
    a, b = nodes
    (b.path / "a.yaml").rename(b.path / "renamed.yaml")
    for node in nodes:
        node.daemon("--no-leader-elect")
    time.sleep(1)
    mark = a.cluster.mark()
    never(lambda: a.cluster.writes(mark), 2)
