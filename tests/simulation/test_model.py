"""Seeded runs of the model. ADDONMGR_TEST_SEEDS=0-2000 runs more."""

import itertools
import os

import pytest

from addonmgr.core.prune import rules
from tests.simulation.model import Model, draw

FIRST, LAST = map(int, os.environ.get("ADDONMGR_TEST_SEEDS", "0-11").split("-"))
LENGTH = 60


def failure(folders, seed, steps):
    model = Model(next(folders), seed)
    try:
        model.run_steps(steps)
    except AssertionError as error:
        return "\n".join([*model.log[-60:], str(error)])
    return ""


def shrunk(folders, seed, steps):
    for size in (16, 8, 4, 2, 1, 1):
        for start in reversed(range(0, len(steps), size)):
            if failure(folders, seed, fewer := steps[:start] + steps[start + size :]):
                steps = fewer
    return steps


@pytest.fixture
def folders(tmp_path):
    return (tmp_path / str(number) for number in itertools.count())


@pytest.mark.parametrize("seed", range(FIRST, LAST + 1))
def test_the_rules_hold_after_every_step(folders, seed):
    if failure(folders, seed, steps := draw(seed, LENGTH)):
        steps = shrunk(folders, seed, steps)
        pytest.fail(f"seed {seed}, shrunk to {steps}\n{failure(folders, seed, steps)}", pytrace=False)


def without(rule):
    return "addonmgr.core.prune.rules.RULES", tuple(each for each in rules.RULES if each is not rule)


GUARDS = {
    "EnsureExists is never pruned": (*without(rules.is_ensured), "it asks to be kept", 19),
    "a node prunes only what it held": (*without(rules.was_never_here), "never held it", 8),
    "the prune delay": ("addonmgr.core.prune.delay.Returns.due", lambda _, since: since, "whole delay", 0),
    "a broken file holds pruning": ("addonmgr.source.directory.Directory.hold", lambda _: "", "parsed", 7),
    "an earlier revision is behind": ("addonmgr.core.behind.conflicts", lambda *_: [], "downgrade", 1),
}
"""What to replace, by what, the words of the complaint, and a seed that is likely to show it."""


@pytest.mark.parametrize(("target", "replacement", "complaint", "likely"), GUARDS.values(), ids=GUARDS)
def test_the_model_notices_a_missing_guard(folders, monkeypatch, target, replacement, complaint, likely):
    monkeypatch.setattr(target, replacement)
    failures = (failure(folders, seed, draw(seed, LENGTH)) for seed in (likely, *range(200)))
    assert any(complaint in text.rpartition("\n")[2] for text in failures)
