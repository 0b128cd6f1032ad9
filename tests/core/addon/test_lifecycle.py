from dataclasses import replace

import pytest

from addonmgr.core.addon.lifecycle import Move, Observed, Phase, next_step
from addonmgr.core.addon.state import AddonState, Command, Release, StoredRevision, Verb


def addon(wanted="v2", running="v2", **facts):
    revisions = StoredRevision("v1", "1", was_healthy=True, is_good=True), StoredRevision("v2", "2", **facts)
    return AddonState(2, wanted, running, revisions)


TAKEN, STARTED, CAME_UP, GOOD = addon(running="v1"), addon(), addon(was_healthy=True), addon(is_good=True)
UNTRIED = replace(TAKEN, awaits_dry_run=True)
ROLLED_BACK = replace(TAKEN, rollback=Command(Verb.ROLLBACK, "me", 1.0, revision="v1", id="1"))
PLAIN = Release()
BEFORE = Release(key="new", applied="old", events=("pre-upgrade", "post-upgrade"))
BETWEEN = BEFORE._replace(events=("post-upgrade",))
AFTER = BETWEEN._replace(applied="new")
DONE = AFTER._replace(events=())

STEPS = [
    (addon("", ""), BEFORE, Observed(), Phase.REMOVED, Move.NONE),
    (TAKEN, BEFORE, Observed(is_readable=False), Phase.LOST, Move.NONE),
    (TAKEN, BEFORE, Observed(is_paused=True, has_failed_hook=True), Phase.PAUSED, Move.NONE),
    (TAKEN, PLAIN, Observed(awaits_dependency=True), Phase.WAITING, Move.NONE),
    (STARTED, BEFORE, Observed(awaits_dependency=True), Phase.WAITING, Move.NONE),
    (TAKEN, BEFORE, Observed(has_foundations=False), Phase.FOUNDATIONS, Move.NONE),
    (TAKEN, BEFORE, Observed(is_applied=False), Phase.PRE_HOOKS, Move.RUN_HOOKS),
    (TAKEN, BEFORE, Observed(has_failed_hook=True), Phase.HOOK_FAILED, Move.NONE),
    (STARTED, AFTER, Observed(has_failed_hook=True, is_healthy=True), Phase.HOOK_FAILED, Move.NONE),
    (TAKEN, PLAIN, Observed(), Phase.APPLYING, Move.MARK_RUNNING),
    (TAKEN, BETWEEN, Observed(), Phase.APPLYING, Move.MARK_RUNNING),
    (STARTED, BETWEEN, Observed(is_applied=False, is_pruned=False), Phase.APPLYING, Move.NONE),
    (STARTED, BETWEEN, Observed(is_pruned=False), Phase.PRUNING, Move.NONE),
    (STARTED, BETWEEN, Observed(), Phase.APPLYING, Move.MARK_APPLIED),
    (STARTED, AFTER, Observed(is_healthy=True), Phase.POST_HOOKS, Move.RUN_HOOKS),
    (GOOD, AFTER, Observed(awaits_dependency=True), Phase.POST_HOOKS, Move.RUN_HOOKS),
    (STARTED, DONE, Observed(), Phase.VERIFYING, Move.NONE),
    (STARTED, DONE, Observed(is_healthy=True), Phase.VERIFYING, Move.MARK_HEALTHY),
    (CAME_UP, PLAIN, Observed(is_healthy=True), Phase.VERIFYING, Move.NONE),
    (CAME_UP, PLAIN, Observed(is_healthy=True, has_stayed_healthy=True), Phase.VERIFYING, Move.MARK_GOOD),
    (UNTRIED, BEFORE, Observed(is_paused=True), Phase.PAUSED, Move.NONE),
    (UNTRIED, PLAIN, Observed(awaits_dependency=True), Phase.WAITING, Move.NONE),
    (UNTRIED, BEFORE, Observed(), Phase.DRY_RUN, Move.DRY_RUN),
    (UNTRIED, BEFORE, Observed(is_refused=True), Phase.REFUSED, Move.NONE),
    (UNTRIED, BEFORE, Observed(is_refused=False), Phase.DRY_RUN, Move.MARK_PASSED),
    (ROLLED_BACK, PLAIN, Observed(awaits_dependency=True), Phase.READY, Move.NONE),
    (replace(ROLLED_BACK, wanted=""), PLAIN, Observed(), Phase.READY, Move.NONE),
    (GOOD, DONE, Observed(awaits_dependency=True, has_failed_hook=True), Phase.READY, Move.NONE),
]


@pytest.mark.parametrize(("stored", "release", "seen", "phase", "move"), STEPS)
def test_the_next_step(stored, release, seen, phase, move):
    assert next_step(stored, release, seen) == (phase, move)


def test_every_phase_and_move_is_in_the_table():
    assert {each for row in STEPS for each in row[3:]} == {*Phase, *Move}
