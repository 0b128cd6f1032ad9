"""Seeded runs of the model. ADDONMGR_TEST_SEEDS=0-2000 runs more."""

import pytest

from addonmgr.core.addon import behind, removal
from addonmgr.core.prune import rules
from addonmgr.core.prune.delay import PruneDelay
from tests.simulation.model import Model
from tests.simulation.trials import Trials, always, seeds


@pytest.fixture
def trials(tmp_path):
    return Trials(Model, tmp_path, length=60)


@pytest.mark.parametrize("seed", seeds("0-39"))
def test_the_rules_hold_after_every_step(trials, seed):
    assert not (failure := trials.shrunk_failure(seed)), failure


def without(rule):
    return {"core.prune.rules.RULES": tuple(each for each in rules.RULES if each is not rule)}


def whoever_held_it_may_go_back(addon, name, copy, me, rule=behind._may_not_go_back):
    return None if addon.copies.get(me.node, copy).held == addon.serial else rule(addon, name, copy, me)


def being_behind_is_no_reason_to_wait(addon, name, ref, lack, present, rule=removal.awaited_node):
    return rule(addon, name, ref, lack._replace(was_behind=False), present)


ALL_IS_KNOWN = {"engine.addons.review.Review.unknown": always(None)}
GUARDS = {
    "rule 1": ({"core.addon.behind._may_not_go_back": whoever_held_it_may_go_back}, "downgrade"),
    "rule 2, the order of files": ({"core.addon.behind.files_go_back": always(False)}, "downgrade"),
    "rule 2, replaced manifests": ({"engine.addons.review.marks_of": always(())}, "downgrade"),
    "rule 2, never held": (
        dict.fromkeys(["core.addon.behind.has_held", "engine.addons.removals.has_held"], always(True))
        | {"core.addon.removal.awaited_node": being_behind_is_no_reason_to_wait},
        "no node that held it",
    ),
    "rule 3": ({"core.addon.removal.awaited_node": always(None)}, "still holds it"),
    "a file that cannot be parsed": (
        {"source.directory.DirectoryScanner.hold": always("")} | ALL_IS_KNOWN,
        "parsed",
    ),
    "a source that cannot be built": (ALL_IS_KNOWN, "be built"),
    "the prune delay": ({"engine.addons.removals.PruneDelay": lambda _: PruneDelay(0)}, "whole delay"),
    "EnsureExists is never pruned": (without(rules.is_ensured), "it asks to be kept"),
}
"""What to replace, and the words of the complaint."""

WAIT = "wait", "a", 0
A_FALLS_SILENT = ("stop", "a", 0), ("outage", "a", 5)
LIKELY = {
    "rule 1": [("release", "a", 821), ("roll_out", "a", 782), WAIT, ("restore", "b", 64)],
    "rule 2, the order of files": [
        ("release", "a", 821),
        ("copy", "a", 0),
        WAIT,
        ("release", "a", 782),
        ("copy_part", "b", 64),
        WAIT,
    ],
    "rule 2, replaced manifests": [
        ("release", "a", 779),
        ("copy", "a", 0),
        *A_FALLS_SILENT,
        ("rename_a_file", "b", 483),
        ("sync", "b", 0),
    ],
    "rule 2, never held": [
        ("release", "a", 771),
        ("copy", "a", 0),
        *A_FALLS_SILENT,
        ("lose_a_file", "b", 839),
        ("sync", "b", 0),
    ],
    "rule 3": [WAIT, ("lose_a_file", "b", 137), WAIT],
    "a file that cannot be parsed": [("spoil", "a", 96), ("lose_a_file", "a", 499), WAIT, WAIT],
    "a source that cannot be built": [("lose_a_file", "a", 867), ("lose_a_file", "a", 821), WAIT, WAIT],
    "the prune delay": [("lose_a_file", "a", 137), WAIT],
    "EnsureExists is never pruned": [
        ("release", "a", 938),
        ("roll_out", "a", 902),
        ("lose_a_file", "a", 390),
        WAIT,
    ],
}
"""For each guard, steps that are likely to show its lack. If they do not, seeded ones are tried."""


@pytest.mark.parametrize("guard", GUARDS)
def test_the_model_notices_a_missing_guard(trials, guard):
    assert trials.notices(*GUARDS[guard], LIKELY[guard])
