"""What the cluster keeps of each addon, for how long, and what that is good for."""

import base64
import json
import random

import pytest

from addonmgr.core.addon.lifecycle import GOOD_AFTER
from addonmgr.core.addon.retention import KEEP_FOR
from addonmgr.engine.cluster import persistence
from addonmgr.store.documents import LABEL
from tests.simulation.fleet import Fleet, Spec, chart
from tests.simulation.world import DELAY, JOB_TAKES, RESYNC, SET
from tests.support.objects import config_map

HOOKED = 3 + JOB_TAKES + 5
"""Long enough for the quiet, the hook and the apply."""


@pytest.fixture(params=range(2))
def fleet(request, tmp_path):
    made = Fleet(tmp_path, request.param, names="ab")
    made.put("ab", {"anchor.yaml": {"anchor": 1}} | chart())
    made.start("ab")
    made.wait(HOOKED)
    return made


def roll_out(fleet, files, seconds=HOOKED, nodes="ab"):
    fleet.put(nodes, files)
    fleet.wait(seconds)


def restart(fleet):
    for node in fleet.nodes.values():
        node.kill()
    fleet.start("ab")
    fleet.wait(20 + HOOKED)


def revisions(fleet):
    return [name for name in fleet.stored if name.startswith("revision-")]


@pytest.mark.parametrize("node", "ab")
def test_hooks_start_once_the_inputs_have_been_still(fleet, node):
    roll_out(fleet, chart(2, 1), 1.8, node)
    roll_out(fleet, chart(2, 2), 2.9, node)
    assert fleet.hooks == [(1, 1)]
    fleet.wait(HOOKED)
    assert fleet.hooks == [(1, 1), (2, 2)]


def test_a_change_that_runs_no_hook_does_not_wait(fleet):
    roll_out(fleet, chart(patch=1), 0.5)
    assert fleet.history("web", "patch") == [1]


def test_a_renamed_chart_keeps_its_password_and_runs_no_hook(fleet):
    password = fleet.password
    for node in "ba":
        roll_out(fleet, dict.fromkeys(chart()) | chart(folder="site"), 2 * DELAY, node)
    restart(fleet)
    assert (fleet.password, fleet.hooks, fleet.deleted) == (password, [(1, 1)], [])


@pytest.mark.parametrize(("edits", "is_kept"), [(1, True), (4, True), (5, False)])
def test_the_last_five_that_ran_bring_their_passwords_back(fleet, edits, is_kept):
    password = fleet.password
    for value in range(2, 2 + edits):
        roll_out(fleet, chart(value=value))
    restart(fleet)
    roll_out(fleet, chart())
    assert fleet.live["web"]["data"]["value"] == "1" and (fleet.password == password) is is_kept


def test_the_last_good_one_outlasts_any_number_of_bad_ones(fleet):
    password = fleet.password
    fleet.wait(GOOD_AFTER)
    for version in range(2, 10):
        roll_out(fleet, chart(objects={"web": Spec(version, is_refused_late=True)}))
    assert fleet.password != password
    restart(fleet)
    roll_out(fleet, chart())
    assert fleet.password == password


@pytest.mark.parametrize(("days", "is_kept"), [(6.9, True), (7.1, False)])
def test_a_removed_addon_keeps_its_password_for_seven_days(fleet, days, is_kept):
    password = fleet.password
    roll_out(fleet, dict.fromkeys(chart()), 2 * DELAY)
    assert fleet.deleted == ["web"]
    fleet.time += days / 7 * KEEP_FOR
    restart(fleet)
    assert len(revisions(fleet)) == 1 + is_kept
    roll_out(fleet, chart())
    assert (fleet.password == password) is is_kept and len(fleet.hooks) == 2


def test_the_seven_days_begin_when_the_last_kept_object_has_gone(fleet):
    roll_out(fleet, files := chart(objects={"web": 1, "claim": Spec(mode="EnsureExists")}))
    password = fleet.password
    roll_out(fleet, dict.fromkeys(files), 2 * DELAY)
    fleet.time += 2 * KEEP_FOR
    restart(fleet)
    roll_out(fleet, files)
    assert fleet.password == password


@pytest.mark.parametrize("nodes", ["a", "b", "ab"])
def test_a_stream_of_edits_leaves_a_bounded_number_of_secrets(fleet, nodes):
    before, sizes = len(revisions(fleet)), []
    for version in range(2, 100):
        roll_out(fleet, {"anchor.yaml": {"anchor": version}}, 0.2, nodes)
        sizes.append(len(revisions(fleet)))
    fleet.wait(1)
    assert fleet.versions["anchor"] == 99 and len(revisions(fleet)) == before + 4 and max(sizes) < 10


def test_a_stream_of_large_edits_is_slowed_down_and_the_last_one_lands(fleet, monkeypatch):
    monkeypatch.setattr(persistence, "BURST", 100_000)
    restart(fleet)
    noise = random.Random(1).randbytes(100_000).hex()
    fleet.writes.clear()
    for version in range(2, 102):
        large = config_map("anchor", {"version": str(version), "noise": noise}, mode="Reconcile")
        roll_out(fleet, {"anchor.yaml": json.dumps(large)}, 0.05, "a")
    fleet.wait(1)
    stored = (new["data"]["inventory"] for _, plural, _, new in fleet.writes if plural == "secrets" and new)
    assert sum(len(base64.b64decode(each)) for each in stored) < 8 * persistence.BYTES_A_SECOND
    assert fleet.versions["anchor"] == 101


@pytest.mark.parametrize("survivor", "ab")
def test_a_daemon_stores_again_what_a_restore_of_etcd_has_lost(fleet, survivor):
    snapshot = fleet.snapshot()
    roll_out(fleet, chart(2) | {"anchor.yaml": {"anchor": 2}}, nodes="a")
    password = fleet.password
    fleet.nodes["ab".replace(survivor, "")].kill()
    fleet.restore(snapshot)
    fleet.wait(20)
    restart(fleet)
    assert (fleet.password, fleet.hooks, fleet.versions["anchor"]) == (password, [(1, 1), (2, 1)], 2)


def test_an_object_that_a_restore_of_etcd_brings_back_is_reported_and_can_be_pruned(fleet):
    roll_out(fleet, {"old.yaml": {"old": 1}}, 1)
    snapshot = fleet.snapshot()
    roll_out(fleet, {"old.yaml": None}, 2 * DELAY)
    fleet.restore(snapshot)
    fleet.wait(2 * DELAY)
    assert any("--authoritative" in each.message for each in fleet.nodes["a"].status().outcomes)
    fleet.nodes["a"].sync(authoritative=True)
    assert "old" not in fleet.live


def test_after_a_restore_that_no_daemon_outlives_the_files_are_taken_again(fleet):
    snapshot = fleet.snapshot()
    roll_out(fleet, chart(2) | {"anchor.yaml": {"anchor": 2}}, nodes="b")
    for node in fleet.nodes.values():
        node.kill()
    fleet.restore(snapshot)
    restart(fleet)
    assert (fleet.live["web"]["data"]["chart"], fleet.versions["anchor"], fleet.deleted) == ("2", 2, [])


@pytest.mark.parametrize("cause", ["no directory", "follower"])
def test_a_cleanup_that_fails_does_not_keep_a_daemon_awake(fleet, cause):
    metadata = {
        "name": f"addonmgr.{SET}.revision-corrupt",
        "namespace": "kube-system",
        "labels": {LABEL: SET},
    }
    fleet.server.store(None, "secrets", None, {"metadata": metadata | {"uid": "1"}, "data": {}})
    fleet.secrets_quota = True
    fleet.wait(RESYNC)
    daemon = fleet.nodes["a"].daemon
    leads = daemon.election.leads
    if cause == "follower":
        daemon.election.leads = lambda: False
    else:
        fleet.remove_directory("a")
    fleet.wait(10)
    assert daemon.engine.due > fleet.time and "revision-corrupt" in fleet.stored

    daemon.election.leads = leads
    fleet.secrets_quota = False
    fleet.wait(RESYNC + 20)
    assert "revision-corrupt" not in fleet.stored
