"""Rollouts and accidents on several nodes, with the real timeouts."""

import pytest

from addonmgr.engine import status
from addonmgr.engine.cluster.presence import PRESENT_FOR
from tests.simulation.fleet import Fleet, Spec, chart, encrypted, kustomization, settings, text_of, variables
from tests.simulation.world import DELAY, RESYNC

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


def behind(fleet, node):
    return status.behind(fleet.nodes[node].daemon.engine)


def repairs(fleet, name):
    before = fleet.versions[name]
    fleet.edit(name)
    fleet.wait(1)
    return fleet.versions[name] == before


def test_a_reinstalled_node_prunes_nothing_and_repairs_everything(fleet):
    roll_out(fleet, "ab", TWENTY)
    come_back_with(fleet, "a", ANCHOR)
    fleet.start("b")
    fleet.wait(5)
    assert fleet.deleted == [] and fleet.leader == "a" and repairs(fleet, "o1")


def test_a_large_removal_waits_for_the_others(fleet):
    roll_out(fleet, "ab", TWENTY)
    roll_out(fleet, "a", dict.fromkeys(TWENTY), 100)
    assert fleet.deleted == []
    roll_out(fleet, "b", dict.fromkeys(TWENTY), DELAY + 2)
    assert len(fleet.deleted) == 20


@pytest.mark.parametrize("seed", range(40))
def test_every_node_keeps_up_with_a_removal_that_the_leader_and_sync_both_prune(tmp_path, seed):
    fleet, said = Fleet(tmp_path, seed), set()
    fleet.put("abc", ANCHOR | TWENTY)
    fleet.start("abc")
    daemons = [node.daemon for node in fleet.nodes.values()]
    fleet.server.observers.append(lambda *_: said.update(p.message for d in daemons for p in d.problems()))

    for name in fleet.dice.sample("abc", 3):
        fleet.wait(fleet.dice.choice([0, 0.05, 0.2]))
        fleet.put(name, dict.fromkeys(TWENTY))
    fleet.wait(DELAY + fleet.dice.uniform(0, 0.4))
    synced = fleet.nodes["a"].sync()
    # A resync would make up for an event that was missed.
    fleet.wait(RESYNC / 3)

    assert len(fleet.deleted) == 20 and fleet.recorded == {"anchor"}
    assert [node.behind for node in fleet.nodes["c"].status().nodes] == [[], [], []]
    said |= {outcome.message for outcome in synced.outcomes} | set(fleet.log)
    assert not [each for each in said if "never held" in each or "no stored revision" in each]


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


def test_a_followers_removal_waits_for_the_leader_and_is_pruned_when_it_leads(fleet):
    roll_out(fleet, "b", {"dns/a.yaml": None}, 100)
    assert fleet.leader == "a" and fleet.deleted == [] and repairs(fleet, "dns")
    hand_over(fleet, "b")
    assert fleet.deleted == ["dns"]


def test_the_node_that_upgraded_is_restored_from_a_snapshot(fleet):
    roll_out(fleet, "ab", dns(2))
    come_back_with(fleet, "a", ANCHOR | dns(1))
    fleet.wait(PRESENT_FOR + 60)
    assert fleet.versions["dns"] == 2 and behind(fleet, "a") == ["dns"] and repairs(fleet, "dns")


def test_old_files_at_a_start_are_a_rollback_if_no_other_node_holds_the_new(fleet):
    roll_out(fleet, "a", dns(2))
    come_back_with(fleet, "a", ANCHOR | dns(1))
    assert fleet.versions["dns"] == 1


def test_a_followers_revision_that_was_overtaken_is_earlier(fleet):
    roll_out(fleet, "b", dns(2))
    roll_out(fleet, "a", dns(3))
    hand_over(fleet, "b")
    assert fleet.versions["dns"] == 3


def test_a_node_twelve_versions_behind_changes_and_prunes_nothing_and_repairs_all(fleet):
    roll_out(fleet, "ab", dns(1, same=1))
    for version in range(2, 14):
        roll_out(fleet, "a", dns(version, same=1, new=1), 0.5)
    hand_over(fleet, "b")
    fleet.edit("same")
    fleet.edit("dns")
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
    assert fleet.leader == "a"
    hand_over(fleet, "b")
    hand_over(fleet, "a")
    assert fleet.versions == {"anchor": 1, "dns": 1}


def test_a_canary_that_is_reverted_leaves_nobody_behind(fleet):
    roll_out(fleet, "b", dns(2))
    assert fleet.versions["dns"] == 2
    roll_out(fleet, "b", dns(1), 5)
    assert fleet.versions["dns"] == 1
    assert not any(behind(fleet, name) for name in "ab")


@pytest.mark.parametrize("files", [dns(2), {"new.yaml": {"new": 2}}])
def test_a_followers_change_is_applied_at_once(fleet, files):
    roll_out(fleet, "b", files, 0.5)
    assert 2 in fleet.versions.values()
    fleet.wait(100)
    assert fleet.leader == "a" and 2 in fleet.versions.values()


def test_a_leader_whose_directory_is_moved_away_goes_on(fleet):
    fleet.remove_directory("a")
    roll_out(fleet, "b", dns(2), 10 * DELAY)
    assert fleet.leader == "a" and fleet.versions == {"anchor": 1, "dns": 2} and repairs(fleet, "dns")


def test_a_leader_with_no_directory_and_no_programs_does_everything(fleet):
    roll_out(fleet, "ab", chart() | kustomization({"mesh": 1}) | {"key.json": encrypted({"key": 1})}, 10)
    fleet.remove_directory("c")
    fleet.nodes["c"].can_build = False
    hand_over(fleet, "c")
    assert all(repairs(fleet, name) for name in ("dns", "web", "mesh", "key"))
    fleet.start("b")
    roll_out(fleet, "b", chart(2) | {"dns/a.yaml": None}, 2 * DELAY)
    assert fleet.leader == "c" and fleet.hooks == [(1, 1), (2, 1)] and fleet.deleted == ["dns"]


@pytest.mark.parametrize("node", "ab")
def test_either_node_can_mend_a_refused_revision(fleet, node):
    roll_out(fleet, "a", dns(Spec(2, is_refused=True)))
    assert fleet.versions["dns"] == 1
    roll_out(fleet, node, dns(3))
    assert fleet.versions["dns"] == 3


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


def test_an_upgrade_that_could_not_be_stored_is_not_undone_and_what_it_added_is_reported(fleet):
    fleet.secrets_quota = True
    roll_out(fleet, "a", dns(2, new=1), 10)
    hand_over(fleet, "b")
    assert errors(fleet, "b")
    fleet.secrets_quota = False
    fleet.wait(10 * DELAY)
    assert fleet.versions == {"anchor": 1, "dns": 2, "new": 1}
    assert [ref.name for ref in fleet.nodes["b"].status().orphans] == ["new"]
    fleet.start("a")
    assert fleet.live.keys() == fleet.recorded and repairs(fleet, "dns") and not errors(fleet, "b")


def test_a_daemon_that_missed_a_file_event_takes_no_sync_beside_it_for_a_rollback(fleet):
    fleet.loss_rate = 1
    fleet.put("b", dns(2))
    fleet.loss_rate = 0
    fleet.nodes["b"].sync()
    fleet.wait(2)
    assert fleet.history("dns") == [1, 2] and behind(fleet, "a") == ["dns"]


def test_a_restored_node_whose_old_manifest_has_another_file_name_is_behind(fleet):
    roll_out(fleet, "ab", dns(2))
    come_back_with(fleet, "a", ANCHOR | {"dns/old.yaml": {"dns": 1}})
    assert fleet.history("dns") == [1, 2] and behind(fleet, "a") == ["dns"]


def test_a_stale_file_that_only_gains_a_comment_is_still_stale(fleet):
    roll_out(fleet, "a", dns(2))
    roll_out(fleet, "b", {"dns/a.yaml": "# Checked.\n" + text_of({"dns": 1})})
    hand_over(fleet, "b")
    assert fleet.history("dns") == [1, 2] and behind(fleet, "b") == ["dns"]


def test_a_node_that_never_held_an_object_does_not_remove_it(fleet):
    roll_out(fleet, "a", {"dns/b.yaml": {"new": 1}})
    roll_out(fleet, "b", dns(2))
    hand_over(fleet, "b")
    assert fleet.versions == {"anchor": 1, "dns": 1, "new": 1} and behind(fleet, "b") == ["dns"]


def test_a_node_that_missed_a_version_does_not_bring_the_old_one_back_with_a_variable(tmp_path):
    fleet = Fleet(tmp_path, 0)
    substituting = {"dns/addonmgr.yaml": settings(substitute=True)}
    fleet.put("abc", variables(1) | substituting | dns(Spec(1, uses_variable=True)))
    fleet.start("abc")
    roll_out(fleet, "ab", dns(Spec(2, uses_variable=True)))
    for node in "cab":
        roll_out(fleet, node, variables(2))
    hand_over(fleet, "c")
    assert fleet.history("dns") == [1, 2] and fleet.live["dns"]["data"]["level"] == "2"


def test_a_copy_of_a_chart_that_breaks_off_runs_no_old_migration(fleet):
    roll_out(fleet, "ab", chart(1, 1), 10)
    roll_out(fleet, "a", new := chart(2, 2), 10)
    roll_out(fleet, "b", {file: text for file, text in new.items() if file.endswith("Chart.yaml")}, 10)
    hand_over(fleet, "b")
    assert fleet.hooks == [(1, 1), (2, 2)] and fleet.history("web", "value") == [1, 2]


def test_a_followers_patch_is_applied_and_does_not_replace_a_later_one(fleet):
    roll_out(fleet, "ab", chart(patch=1), 10)
    password = fleet.password
    roll_out(fleet, "b", chart(patch=2))
    assert fleet.live["web"]["data"]["patch"] == "2"
    assert [node.behind for node in fleet.nodes["b"].status().nodes] == [["web"], []]
    roll_out(fleet, "a", chart(patch=3))
    hand_over(fleet, "b")
    fleet.start("a")
    assert fleet.history("web", "patch") == [1, 2, 3] and (fleet.password, len(fleet.hooks)) == (password, 1)


def test_a_node_that_missed_a_bad_version_wins_the_lease_during_the_rollback(fleet):
    fleet.put("c", ANCHOR | dns(1))
    roll_out(fleet, "ab", dns(2))
    hand_over(fleet, "c")
    fleet.start("b")
    fleet.put("ab", dns(1))
    fleet.start("a")
    assert fleet.history("dns") == [1, 2, 1] and not any(behind(fleet, node) for node in "abc")


@pytest.mark.parametrize("order", ["ab", "ba"])
@pytest.mark.parametrize(
    "files",
    [
        lambda version: {"app/a.json": encrypted({"app": version})},
        lambda version: kustomization({"app": version}),
        lambda version: chart(objects={"app": version}),
    ],
    ids=["sops", "kustomize", "helm"],
)
def test_a_follower_that_cannot_build_holds_up_no_version(fleet, files, order):
    fleet.nodes["b"].can_build = False
    for version in (1, 2):
        for node in order:
            roll_out(fleet, node, files(version), 10)
        assert fleet.versions["app"] == version
    hand_over(fleet, "b")
    assert fleet.deleted == [] and repairs(fleet, "app")


def test_a_plain_sync_keeps_the_daemons_limit(fleet):
    roll_out(fleet, "ab", TWENTY)
    for node in "ab":
        fleet.nodes[node].stop()
        fleet.start(node, max_prune=10)
    roll_out(fleet, "ab", dict.fromkeys(TWENTY), 3 * DELAY)
    assert all("--max-prune 10" in each.hold for each in (fleet.nodes["b"].sync(), fleet.nodes["b"].status()))
    assert fleet.deleted == []
    fleet.nodes["b"].sync(max_prune=0)
    assert len(fleet.deleted) == 20


def test_a_copy_in_progress_on_one_node_does_not_release_a_removal_on_another(fleet):
    files = {f"big/{number}.yaml": {f"o{number}": 1} for number in range(20)}
    roll_out(fleet, "ab", files)
    fleet.nodes["a"].kill()
    fleet.replace("a", ANCHOR)
    fleet.start("a")
    fleet.wait(3 * DELAY)
    fleet.remove_directory("b")
    for file, objects in (files | ANCHOR | dns(1)).items():
        fleet.wait(0.8)
        fleet.put("b", {file: objects})
    fleet.wait(3 * DELAY)
    assert fleet.deleted == []


def test_a_leader_whose_directory_stays_away_holds_up_no_removal(fleet):
    fleet.remove_directory("a")
    roll_out(fleet, "b", {"dns/a.yaml": None}, DELAY + 2)
    assert fleet.deleted == ["dns"]


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_a_node_that_missed_a_version_is_still_behind_once_the_folder_is_renamed(fleet, order):
    roll_out(fleet, "ab", chart(1, 1), 10)
    roll_out(fleet, "a", chart(1, 2), 10)
    renamed = {"a": chart(1, 2, folder="site"), "b": chart(2, 1, folder="site")}
    for node in order:
        roll_out(fleet, node, dict.fromkeys(chart()) | renamed[node], 10)
    assert fleet.history("web", "value") == [1, 2] and behind(fleet, "b") == ["site"]


def test_a_stale_node_that_copies_its_files_afresh_does_not_become_current_on_the_way(tmp_path):
    fleet = Fleet(tmp_path, 0)
    files = dns(Spec(uses_variable=True)) | {"dns/addonmgr.yaml": settings(substitute=True)}
    fleet.put("ab", variables(1) | files)
    fleet.start("ab")
    roll_out(fleet, "a", variables(2))
    fleet.remove_directory("b")
    for file, text in files.items():
        roll_out(fleet, "b", {file: text})
    assert fleet.history("dns", "level") == [1, 2]


@pytest.mark.parametrize("files", [dns(2), {"dns/a.yaml": None, "coredns/a.yaml": {"dns": 2}}])
def test_each_sync_while_secrets_are_refused_keeps_what_the_earlier_ones_applied(fleet, files):
    fleet.nodes["a"].stop()
    fleet.secrets_quota = True
    fleet.wait(5)
    for change in (files, dict.fromkeys(files) | {"anchor.yaml": {"anchor": 2}}):
        fleet.put("a", change)
        fleet.nodes["a"].sync()
        fleet.wait(2 * DELAY)
    assert (fleet.history("dns"), fleet.history("anchor")) == ([1, 2], [1, 2])
