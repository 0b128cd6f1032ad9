"""Seeded runs of bad releases and commands. ADDONMGR_TEST_SEEDS=0-2000 runs more."""

from dataclasses import replace

import pytest

from addonmgr.core.addon import rollback, take
from addonmgr.core.prune import rules
from addonmgr.engine.addons.failures import Failures
from tests.simulation.incidents import Incidents
from tests.simulation.trials import Trials, always, seeds


@pytest.fixture
def trials(tmp_path):
    return Trials(Incidents, tmp_path, length=30)


@pytest.mark.parametrize("seed", seeds("0-11"))
def test_the_rules_hold_after_every_step(trials, seed):
    assert not (failure := trials.shrunk_failure(seed)), failure


def test_a_rename_on_one_node_while_a_removal_waits_removes_no_addon(trials):
    assert not (failure := trials.failure(58, [("upgrade", "a", 31), ("rename", "c", 101)])), failure


def any_earlier(addon):
    return next(iter(rollback.earlier(addon)), None)


def good_ones_too(failures, rule=Failures._find_unproven):
    running = failures._running
    state = running.state
    for name, addon in state.addons.items():
        running.state = running.state.with_addon(name, addon.marking(addon.wanted, is_good=False))
    found, running.state = list(rule(failures)), state
    return found


def rolled_back_again_and_again(failures, state, rule=Failures.entered):
    for name, addon in state.addons.items() if failures._rollouts.active else ():
        if addon.rollback and (now := failures._store.client.server_time()) > addon.rollback.at + 5:
            return state.with_addon(name, replace(addon, rollback=addon.rollback._replace(at=now)))
    return rule(failures, state)


def renamed_without(field, rule=take.renamed):
    def renamed(state, old, new):
        return rule(state.with_addon(old, replace(state.addon(old), **{field: None})), old, new)

    return {"core.addon.take.renamed": renamed}


def outlasts_if(**changes):
    """The rule for what a rollback deletes, with some of what it sees replaced."""

    def rule(candidate):
        is_undone = candidate.created_by_upgrade is not None
        return rules.outlasts_a_rollback(candidate._replace(**changes)) if is_undone else None

    return {
        "core.prune.rules.RULES": tuple(rule if e is rules.outlasts_a_rollback else e for e in rules.RULES)
    }


def restless(failures, state):
    """Its reason has the time in it."""
    minute = str(failures._store.client.server_time() // 60)
    addon = replace(state.addon("dns"), why_no_rollback=minute)
    return state.with_addon("dns", addon) if failures._rollouts.active and addon.serial else state


SOUND = "upgrade", "a", 20
REFUSED = "upgrade", "a", 22
REFUSED_CHART = "upgrade", "a", 770
CRASHING = "upgrade", "a", 230
ADOPTING = "upgrade", "a", 2327
CLAIMING = "upgrade", "a", 240
WATCH = "watch", "a", 0
PAUSE = "pause", "a", 1
BREAK = "break", "a", 4
RENAME = "rename", "a", 1
"""Each seed draws what its name says, for the addon dns unless it says otherwise."""

NO_DRY_RUN = {"engine.apply.dry_run.holds_back": always(False)}
GUARDS = {
    "only to a good one": (
        {"core.addon.rollback.last_good": any_earlier},
        "never good",
        [SOUND, CRASHING, WATCH],
    ),
    "never from a good one": (
        {"engine.addons.failures.Failures._find_unproven": good_ones_too},
        "which was good",
        [SOUND, WATCH, BREAK],
    ),
    "once": (
        {"engine.addons.failures.Failures.entered": rolled_back_again_and_again},
        "a second time",
        [CRASHING, WATCH],
    ),
    "a rollback outlasts a rename": (
        renamed_without("rollback"),
        "ends a rollback",
        [CRASHING, WATCH, RENAME],
    ),
    "a rollback is what runs": (
        {"engine.addons.running.Running._without_others": lambda self, name, old: self.wanted.get(name, old)},
        "never goes back",
        [CRASHING, WATCH],
    ),
    "sync obeys a rollback": (
        {
            "engine.addons.running.Running._without_others": lambda self, name, old: (
                self.wanted[name] if not self._settings.daemon and self._settings.has_files else old
            )
        },
        "while a rollback to 1 holds",
        [CRASHING, WATCH, ("sync", "b", 0)],
    ),
    "a pause": ({"engine.addons.running.Running.pause_of": always("")}, "is paused", [PAUSE, WATCH, SOUND]),
    "a pause outlasts a rename": (renamed_without("pause"), "is paused", [PAUSE, RENAME, SOUND]),
    "the dry run": (NO_DRY_RUN, "the dry run of 2 is refused", [REFUSED]),
    "the dry run precedes hooks": (NO_DRY_RUN, "migrate was written", [REFUSED_CHART, WATCH]),
    "only what the upgrade created": (
        outlasts_if(created_by_upgrade=True),
        "did not create it",
        [ADOPTING, WATCH],
    ),
    "never a claim": (
        outlasts_if(created_by_upgrade=None, is_rolled_back=False) | {"core.addon.rollback.PROTECTED": ()},
        "never deletes that kind",
        [CLAIMING, WATCH],
    ),
    "rest": (
        {"engine.addons.failures.Failures.entered": restless},
        "a write at rest",
        [],
    ),
}
"""What to replace, the words of the complaint, and steps that are likely to bring it."""


@pytest.mark.parametrize("guard", GUARDS)
def test_the_model_notices_a_missing_guard(trials, guard):
    assert trials.notices(*GUARDS[guard])
