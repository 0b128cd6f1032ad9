"""`onFailure: rollback`, with the real delays. The rules of incident_rules.py are checked throughout."""

import pytest

from tests.simulation.controllers import DEADLINE, POD_TAKES
from tests.simulation.editions import CHART, FAIL_AFTER, FOUNDATIONS, ON_FAILURE, Edition
from tests.simulation.incident_rules import GOOD_AFTER, Watched

SOON = 10.0
PROVEN = GOOD_AFTER + 2 * SOON
FAILED = FAIL_AFTER + SOON
TAKEOVER = 25.0


class Site(Watched):
    def release(self, edition, seconds, nodes="ab", **keys):
        self.give(nodes, edition.addon, edition, **ON_FAILURE | keys)
        self.wait(seconds)

    def runs(self, addon="dns"):
        return self.written[f"{addon}-pods"]

    def rollbacks(self, addon="dns"):
        return [(each.rejected, each.target) for each in self.stories[addon].rollbacks]

    def reason(self, addon="dns"):
        return self.stories[addon].stored["rollback"]["reason"]

    def why_not(self, addon="dns"):
        return self.stories[addon].stored.get("why_no_rollback", "")

    def change_leader(self):
        old = self.nodes[self.leader]
        old.kill()
        self.wait(TAKEOVER)
        assert self.leader
        old.start()


@pytest.fixture
def empty(tmp_path):
    site = Site(tmp_path, 1, names="ab")
    site.put("ab", {"anchor/a.yaml": {"anchor": 1}})
    site.start("ab")
    yield site
    assert not site.violations


@pytest.fixture
def site(empty):
    empty.release(Edition("dns"), PROVEN)
    return empty


@pytest.mark.parametrize(
    ("image", "reason"), [("crash", "CrashLoopBackOff"), ("pull", "ImagePullBackOff"), ("oom", "OOMKilled")]
)
def test_new_pods_that_fail_are_undone_after_fail_after_and_once(site, image, reason):
    site.release(Edition("dns", 2, image), FAIL_AFTER - 1)
    assert site.runs() == 2
    site.wait(SOON)
    assert site.runs() == 1 and reason in site.reason()
    site.change_leader()
    site.sync("a")
    site.wait(2 * FAILED)
    assert site.history("dns-config") == [1, 2, 1] and site.rollbacks() == [(2, 1)]


def test_pods_that_are_only_unready_are_undone_at_the_deadline(site):
    site.release(Edition("dns", 2, "unready"), DEADLINE)
    assert site.runs() == 2
    site.wait(2 * SOON)
    assert site.runs() == 1 and "deadline" in site.reason()


def test_an_object_that_passes_the_dry_run_and_is_then_refused_is_evidence(site):
    site.release(Edition("dns", 2, "refused late"), 2 * SOON)
    assert site.runs() == 1 and "dns-config was refused" in site.reason()


def test_a_refused_dry_run_leaves_nothing_to_undo(site):
    site.release(Edition("dns", 2, "refused"), 2 * FAILED)
    assert site.runs() == 1 and not site.rollbacks()


def test_by_default_a_failure_is_kept(site):
    site.release(Edition("dns", 2, "crash"), 2 * DEADLINE, onFailure="keep", failAfter=None)
    assert site.runs() == 2 and not site.rollbacks()


def test_each_retry_is_undone_once(site):
    site.release(Edition("dns", 2, "crash"), FAILED)
    site.tell("retry", "dns")
    site.wait(FAIL_AFTER - 1)
    assert site.runs() == 2
    site.wait(2 * FAILED)
    assert site.history("dns-config") == [1, 2, 1, 2, 1]


def test_a_slow_rollout_that_makes_progress_is_never_undone(site):
    assert POD_TAKES < FAIL_AFTER < 2 * POD_TAKES
    site.release(Edition("dns", 2, "slow"), 3 * POD_TAKES + PROVEN)
    assert site.runs() == 2 and not site.rollbacks()


def test_it_holds_back_while_the_old_pods_fail_too(site):
    site.deployments.set_broken("app:1")
    site.release(Edition("dns", 2, "crash"), 2 * FAILED)
    assert site.runs() == 2 and "old pods of" in site.why_not()
    site.deployments.set_broken("app:1", False)
    site.wait(SOON)
    assert site.runs() == 1 and not site.why_not()


def test_it_holds_back_while_a_dependency_fails(site):
    site.release(Edition("cni", 5), PROVEN)
    site.deployments.set_broken("app:5")
    site.release(Edition("dns", 2, "crash"), 2 * FAILED, dependsOn=["cni"])
    assert site.runs() == 2 and "it depends on cni" in site.why_not()
    site.deployments.set_broken("app:5", False)
    site.wait(SOON)
    assert (site.runs(), site.runs("cni")) == (1, 5)


def test_a_revision_that_was_good_and_breaks_later_stays(site):
    site.release(Edition("dns", 2), PROVEN)
    site.deployments.set_broken("app:2")
    site.wait(FAILED)
    site.change_leader()
    site.wait(2 * FAILED)
    assert site.runs() == 2 and not site.rollbacks()


def test_a_failed_first_install_is_left_as_it_is(empty):
    empty.release(Edition("dns", 1, "crash"), 2 * FAILED)
    empty.release(Edition("dns", 2, "crash"), 2 * FAILED)
    assert empty.runs() == 2 and not empty.rollbacks() and not empty.deleted


@pytest.mark.parametrize(("is_interrupted", "target"), [(False, 2), (True, 1)])
def test_ill_health_starts_the_thirty_seconds_anew(site, is_interrupted, target):
    site.release(Edition("dns", 2), 20)
    site.deployments.set_broken("app:2", is_interrupted)
    site.wait(2)
    site.deployments.set_broken("app:2", False)
    site.wait(20)
    site.release(Edition("dns", 3, "crash"), FAILED)
    assert site.rollbacks() == [(3, target)]


def test_a_wait_that_has_passed_makes_a_revision_good_at_once(site):
    site.release(Edition("dns", 2), 0)
    assert not site.sync("a", wait=True, only="dns").unready
    site.release(Edition("dns", 3, "crash"), FAILED)
    assert site.rollbacks() == [(3, 2)]


@pytest.mark.parametrize("past_hooks", [False, True])
def test_a_hook_that_has_run_to_its_end_stops_it(empty, past_hooks):
    empty.release(Edition(CHART), PROVEN)
    empty.release(Edition(CHART, 2, "crash"), FAILED + 2 * SOON, rollbackPastHooks=past_hooks)
    assert empty.runs(CHART) == (1 if past_hooks else 2)
    assert ("Job migrate has run to its end" in empty.why_not(CHART)) is not past_hooks


def test_a_failed_hook_is_undone_and_not_run_again(empty):
    empty.release(Edition(CHART), PROVEN)
    empty.failing_hooks.add(2)
    empty.release(Edition(CHART, 2), 2 * SOON)
    assert "hook" in empty.reason(CHART)
    empty.sync("b")
    assert empty.hooks == [(1, 1), (2, 1)] and empty.history("web-config") == [1]


@pytest.mark.parametrize("past_hooks", [False, True])
def test_a_changed_storage_version_stops_it(empty, past_hooks):
    empty.release(Edition("dns", extras=("crd",)), PROVEN)
    upgrade = Edition("dns", 2, "crash", ("crd",), stored_version="v2")
    empty.release(upgrade, FAILED, rollbackPastHooks=past_hooks)
    assert empty.runs() == (1 if past_hooks else 2) and empty.written["widgets.dns.example.com"] == 2
    assert ("the stored version of CRD" in empty.why_not()) is not past_hooks


@pytest.mark.parametrize(("flaw", "history"), [("crash", [1, 2, 1, 3]), ("refused", [1, 3])])
def test_a_chart_that_brings_a_new_kind_mends_a_bad_upgrade_without_going_through_it(empty, flaw, history):
    empty.release(Edition(CHART, extras=("old",)), PROVEN)
    empty.release(Edition(CHART, 2, flaw, ("new",)), FAILED + 2 * SOON, rollbackPastHooks=True)
    empty.release(Edition(CHART, 3, extras=("crd",)), PROVEN)
    assert empty.history("web-config") == history and set(empty.live) == {"anchor", "web-config"}


def test_it_deletes_only_what_the_upgrade_created_and_restores_what_that_dropped(empty):
    empty.release(Edition("dns", extras=("old",)), PROVEN)
    empty.make_by_hand("dns-theirs")
    empty.release(Edition("dns", 2, "crash", ("new", "theirs", *FOUNDATIONS)), FAILED + SOON)
    assert empty.deleted == ["dns-old", "dns-new"] and empty.versions["dns-old"] == 1
    kinds = ("persistentvolumeclaims", "namespaces", "customresourcedefinitions")
    assert all(empty.server.objects[each] for each in kinds)


def test_a_new_leader_takes_over_the_watch(site):
    site.release(Edition("dns", 2, "crash"), FAIL_AFTER / 2)
    site.change_leader()
    site.wait(FAILED)
    assert site.rollbacks() == [(2, 1)] and site.runs() == 1


@pytest.mark.parametrize("writes", range(4))
def test_a_new_leader_finishes_a_rollback(site, writes):
    site.release(Edition("dns", 2, "crash", ("new",)), FAIL_AFTER - 5)
    site.nodes["a"].daemon.doomed_after = writes
    site.wait(TAKEOVER + 2 * SOON)
    assert site.leader == "b" and site.rollbacks() == [(2, 1)]
    assert (site.runs(), site.history("dns-config"), site.deleted) == (1, [1, 2, 1], ["dns-new"])


@pytest.fixture(params=["onFailure", "command"])
def unstored(request, site):
    """A rollback that was made while Secrets were refused, by a process that has gone."""
    site.release(Edition("dns", 2, "crash"), 5, failAfter="30s" if request.param == "onFailure" else "1h")
    site.secrets_quota = site.stories["dns"].is_unsure = True
    if request.param == "command":
        site.tell("rollback", "dns")
    site.wait(FAILED)
    assert site.runs() == 1
    site.change_leader()
    return site


def test_a_rollback_while_secrets_are_refused_is_not_undone(unstored):
    unstored.sync("a")
    unstored.wait(FAILED)
    unstored.secrets_quota = False
    unstored.wait(2 * FAILED)
    unstored.sync("b")
    assert unstored.history("dns-config") == [1, 2, 1]


def test_nor_is_one_from_a_revision_that_was_never_stored(site):
    site.secrets_quota = True
    site.release(Edition("dns", 2, "crash"), FAILED + SOON)
    site.change_leader()
    site.secrets_quota = False
    site.wait(2 * FAILED)
    assert site.history("dns-config") == [1, 2, 1]


@pytest.mark.parametrize("end", ["retry", "new files"])
def test_such_a_rollback_ends_as_any_other(unstored, end):
    unstored.secrets_quota = False
    unstored.wait(FAILED)
    if end == "retry":
        unstored.tell("retry", "dns")
    else:
        unstored.release(Edition("dns", 3), 0, nodes=unstored.leader)
    unstored.wait(SOON)
    assert unstored.runs() == (2 if end == "retry" else 3)


@pytest.mark.parametrize("verb", ["pause", "retry"])
def test_another_command_that_cannot_be_stored_leaves_the_addon_in_care(site, verb):
    site.secrets_quota = True
    assert site.tell(verb, "dns").has_errors
    site.secrets_quota = False
    site.edit("dns-config")
    site.wait(FAILED)
    assert site.versions["dns-config"] == 1


@pytest.mark.parametrize("addon", ["dns", CHART])
def test_a_renamed_addon_keeps_its_rollback_and_its_pause(empty, addon):
    empty.release(Edition(addon), PROVEN)
    empty.release(bad := Edition(addon, 2, "crash"), FAILED + 2 * SOON, rollbackPastHooks=True)
    empty.tell("pause", addon)
    empty.edit(config := f"{addon}-config")
    for node in "ba":
        empty.release(bad._replace(folder=f"{addon}2"), 2 * SOON, node, rollbackPastHooks=True)
    empty.change_leader()
    assert empty.folder_of(addon) == f"{addon}2" and empty.versions[config] == 0
    empty.tell("resume", addon)
    assert empty.versions[config] == 1 and empty.history(config) == [1, 2, 1] and not empty.deleted
