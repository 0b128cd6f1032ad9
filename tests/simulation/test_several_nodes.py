"""Rollouts and accidents on several nodes, with the real timeouts."""

import pytest

from addonmgr.core.node import PRESENT_FOR
from tests.simulation.fleet import Fleet, Spec
from tests.simulation.world import DELAY

ANCHOR = {"anchor.yaml": {"anchor": 1}}
TWENTY = {"big/a.yaml": {f"o{number}": 1 for number in range(20)}}


def dns(version, **more):
    return {"dns/a.yaml": {"dns": version, **more}}


@pytest.fixture(params=range(2))
def fleet(request, tmp_path):
    """Node a leads."""
    made = Fleet(tmp_path, request.param)
    made.put("ab", ANCHOR | dns(1))
    made.start("ab")
    return made


def roll_out(fleet, nodes, files, seconds=2):
    fleet.put(nodes, files)
    fleet.wait(seconds)


def hand_over(fleet, to):
    """The others stop, and so count as present for a while."""
    fleet.start(to)
    for name in fleet.nodes.keys() - {to}:
        fleet.nodes[name].stop()
    fleet.wait(3 * DELAY)
    assert fleet.leader == to


def come_back_with(fleet, node, files):
    fleet.nodes[node].stop()
    fleet.wait(2)
    fleet.replace(node, files)
    hand_over(fleet, node)


def errors(fleet, node):
    return " ".join(problem.message for problem in fleet.nodes[node].daemon.problems() if problem.error)


def test_a_reinstalled_node_prunes_nothing_and_gives_way(fleet):
    roll_out(fleet, "ab", TWENTY)
    come_back_with(fleet, "a", ANCHOR)
    fleet.start("b")
    fleet.wait(5)
    assert fleet.deleted == [] and fleet.leader == "b"


def test_a_large_removal_waits_for_the_others(fleet):
    roll_out(fleet, "ab", TWENTY)
    roll_out(fleet, "a", dict.fromkeys(TWENTY), 100)
    assert fleet.deleted == []
    roll_out(fleet, "b", dict.fromkeys(TWENTY), DELAY + 2)
    assert len(fleet.deleted) == 20


def test_a_large_removal_waits_only_for_a_node_that_is_present(fleet):
    roll_out(fleet, "ab", TWENTY)
    fleet.nodes["b"].kill()
    roll_out(fleet, "a", dict.fromkeys(TWENTY), PRESENT_FOR - 70)
    assert fleet.deleted == []
    fleet.wait(150)
    assert len(fleet.deleted) == 20


def test_a_long_outage_makes_no_node_absent(fleet):
    roll_out(fleet, "ab", TWENTY)
    fleet.nodes["b"].kill()
    fleet.is_out = True
    roll_out(fleet, "a", dict.fromkeys(TWENTY), PRESENT_FOR + 10)
    fleet.is_out = False
    fleet.wait(60)
    assert fleet.deleted == []


def test_a_removal_is_large_by_what_is_still_missing_when_the_copy_has_ended(fleet):
    roll_out(fleet, "ab", TWENTY | {"x.yaml": {"x": 1}})
    fleet.nodes["b"].stop()
    fleet.remove_directory("a")
    fleet.wait(1)
    roll_out(fleet, "a", ANCHOR | dns(1) | TWENTY, DELAY + 2)
    assert fleet.deleted == ["x"]


def test_a_removal_stays_large_when_a_part_of_it_has_been_pruned(fleet):
    roll_out(fleet, "a", {"x.yaml": {"x": 1}})
    fleet.nodes["b"].stop()
    roll_out(fleet, "a", {"x.yaml": None, "dns/a.yaml": None}, 3 * DELAY)
    assert fleet.deleted == ["x"]


def test_a_small_removal_waits_if_the_daemon_did_not_see_it_but_sync_prunes(fleet):
    come_back_with(fleet, "a", ANCHOR)
    assert fleet.deleted == []
    fleet.nodes["a"].sync()
    assert fleet.deleted == ["dns"]


def test_a_followers_removal_is_no_reason_to_give_way_and_is_pruned_when_it_leads(fleet):
    roll_out(fleet, "b", {"dns/a.yaml": None}, 100)
    assert fleet.leader == "a" and fleet.deleted == []
    hand_over(fleet, "b")
    assert fleet.deleted == ["dns"]


def test_the_node_that_upgraded_is_restored_from_a_snapshot(fleet):
    roll_out(fleet, "ab", dns(2))
    come_back_with(fleet, "a", ANCHOR | dns(1))
    assert "no node repairs" not in errors(fleet, "a")
    fleet.wait(PRESENT_FOR + 60)
    assert fleet.versions["dns"] == 2 and "no node repairs" in errors(fleet, "a")


def test_old_files_at_a_start_are_a_rollback_if_no_other_node_holds_the_new(fleet):
    roll_out(fleet, "a", dns(2))
    come_back_with(fleet, "a", ANCHOR | dns(1))
    assert fleet.versions["dns"] == 1


def test_a_revision_that_was_never_applied_is_still_earlier(fleet):
    roll_out(fleet, "b", dns(2))
    roll_out(fleet, "a", dns(3))
    hand_over(fleet, "b")
    assert fleet.versions["dns"] == 3


def test_a_node_twelve_versions_behind_changes_and_prunes_nothing_and_repairs_the_rest(fleet):
    roll_out(fleet, "ab", dns(1, same=1))
    for version in range(2, 14):
        roll_out(fleet, "a", dns(version, same=1, new=1), 0.5)
    hand_over(fleet, "b")
    fleet.edit("same")
    fleet.wait(1)
    assert fleet.versions == {"anchor": 1, "dns": 13, "same": 1, "new": 1}


@pytest.mark.parametrize("with_sync", [True, False])
def test_a_follower_rolls_back_and_it_stays_so(fleet, with_sync):
    roll_out(fleet, "ab", dns(2, new=1))
    roll_out(fleet, "b", dns(1))
    if with_sync:
        fleet.nodes["b"].sync()
        assert fleet.versions == {"anchor": 1, "dns": 1}
    fleet.wait(80)
    assert fleet.leader == "b"
    hand_over(fleet, "a")
    assert fleet.versions == {"anchor": 1, "dns": 1}


def test_a_canary_that_is_reverted_leaves_nobody_behind(fleet):
    roll_out(fleet, "b", dns(2), 70)
    assert fleet.versions["dns"] == 2
    roll_out(fleet, "b", dns(1), 5)
    assert fleet.versions["dns"] == 1
    assert not any(fleet.nodes[name].daemon.engine.rollout.behind for name in "ab")


@pytest.mark.parametrize("files", [dns(2), {"new.yaml": {"new": 2}}])
def test_a_leader_that_misses_a_rollout_gives_way_after_a_minute(fleet, files):
    roll_out(fleet, "b", files, 55)
    assert fleet.leader == "a"
    fleet.wait(15)
    assert fleet.leader == "b" and 2 in fleet.versions.values()


def test_a_leader_whose_directory_is_moved_away_gives_way_at_once(fleet):
    fleet.remove_directory("a")
    fleet.wait(DELAY - 1)
    assert fleet.leader == "b"


def test_a_refused_revision_puts_nobody_behind(fleet):
    roll_out(fleet, "a", dns(Spec(2, is_refused=True)))
    assert not fleet.nodes["b"].daemon.engine.rollout.behind


def test_nodes_that_differ_for_good_leave_the_lease_at_rest(fleet):
    roll_out(fleet, "a", {"x.yaml": {"x": 1}})
    roll_out(fleet, "b", {"y.yaml": {"y": 1}}, 80)
    leader = fleet.leader
    for _ in range(30):
        fleet.wait(3)
        assert fleet.leader == leader
    assert fleet.deleted == []


def test_a_folder_that_is_renamed_on_one_node_deletes_nothing_and_undoes_no_upgrade(fleet):
    roll_out(fleet, "a", {"dns/a.yaml": None, "coredns/a.yaml": {"dns": 2}})
    hand_over(fleet, "b")
    assert fleet.versions["dns"] == 2 and fleet.deleted == []


def test_a_release_states_the_order(tmp_path):
    fleet = Fleet(tmp_path, 0)
    for node, release, files in (("a", 1, dns(1)), ("b", 2, dns(2) | TWENTY), ("c", 3, dns(1))):
        fleet.put(node, files | {"addonmgr.yaml": f"release: {release}"})
        fleet.nodes[node].sync()
    assert "dns" in fleet.nodes["b"].sync().behind and fleet.versions == {"dns": 1}


def test_an_upgrade_that_could_not_be_recorded_is_not_undone_and_leaves_no_orphan(fleet):
    fleet.secrets_quota = True
    roll_out(fleet, "a", dns(2, new=1), 5)
    hand_over(fleet, "b")
    assert errors(fleet, "b")
    fleet.secrets_quota = False
    fleet.wait(10)
    assert fleet.versions["dns"] == 2 and fleet.live.keys() == fleet.recorded


def test_a_daemon_that_missed_a_file_event_takes_no_sync_beside_it_for_a_rollback(fleet):
    fleet.loss_rate = 1
    fleet.put("b", dns(2))
    fleet.loss_rate = 0
    fleet.nodes["b"].sync()
    fleet.wait(2)
    assert not any(
        entry.rollback for entry in fleet.nodes["a"].daemon.engine.rollout.timeline.entries.values()
    )
