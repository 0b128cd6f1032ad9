"""Runs a model: by seed, shrinking a failure, or with one of the product's guards taken out."""

import itertools
import os

import pytest


def seeds(default):
    first, last = map(int, os.environ.get("ADDONMGR_TEST_SEEDS", default).split("-"))
    return range(first, last + 1)


def always(value):
    return lambda *_, **__: value


class Trials:
    def __init__(self, model, folder, length):
        self._model, self._length = model, length
        self._folders = (folder / str(number) for number in itertools.count())

    def failure(self, seed, steps):
        model = self._model(next(self._folders), seed)
        try:
            model.run_steps(steps)
        except AssertionError as error:
            return "\n".join([*model.log[-60:], str(error)])
        return ""

    def shrunk_failure(self, seed):
        if not self.failure(seed, steps := self._model.draw(seed, self._length)):
            return ""
        for size in (16, 8, 4, 2, 1, 1):
            for start in reversed(range(0, len(steps), size)):
                if self.failure(seed, fewer := steps[:start] + steps[start + size :]):
                    steps = fewer
        return f"seed {seed}, shrunk to {steps}\n{self.failure(seed, steps)}"

    def notices(self, replacements, complaint, likely):
        """Whether some run has this complaint with the replacements, and none without them."""
        runs = [(0, likely), *((seed, self._model.draw(seed, self._length)) for seed in range(100))]
        with pytest.MonkeyPatch.context() as patch:
            for target, replacement in replacements.items():
                patch.setattr(f"addonmgr.{target}", replacement)
            caught = next((run for run in runs if complaint in self.failure(*run).rpartition("\n")[2]), None)
        return bool(caught) and not self.failure(*caught)
