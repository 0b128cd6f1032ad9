"""Seeded runs of the model. ADDONMGR_TEST_SEEDS=0-2000 runs more."""

import itertools
import os

import pytest

from tests.simulation.model import Model, draw

FIRST, LAST = map(int, os.environ.get("ADDONMGR_TEST_SEEDS", "0-19").split("-"))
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
