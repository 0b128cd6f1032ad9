"""From a seed to a story."""

import itertools
import random
from dataclasses import replace

from tests.support.helm_differential.parts import failing_hook, parts, values_files
from tests.support.helm_differential.story import Edition, Step, Verb

_CHART = """\
apiVersion: v2
name: app
version: 1.{}.0
dependencies:
- {{name: sub, version: 1.0.0, condition: sub.enabled, import-values: [shared]}}
- {{name: sub, version: 1.0.0, alias: twin, tags: [extra]}}
"""


class _Editions:
    def __init__(self, dice):
        self._dice, self._numbers = dice, itertools.count(1)
        self._parts = parts(dice)
        self._files = [part.draw() if part.stays or dice.random() < 0.75 else {} for part in self._parts]
        self._packing = dice.random() < 0.4, ("sub",) * (dice.random() < 0.4)

    def changed(self):
        self._files = list(map(self._changed, self._parts, self._files))
        return self.again()

    def again(self):
        """The same parts, under a new version and new values."""
        number = next(self._numbers)
        files = {name: text for files in self._files for name, text in files.items()}
        files["Chart.yaml"] = _CHART.format(number)
        return Edition(files, values_files(self._dice, number), *self._packing)

    def _changed(self, part, files):
        roll = self._dice.random()
        if roll < 0.2 and files and not part.stays:
            return {}
        return part.draw() if roll < 0.6 else files


def story(seed):
    dice = random.Random(seed)
    editions = _Editions(dice)

    def failing(step):
        event = f"{dice.choice(['pre', 'post'])}-{step.verb}"
        edition = replace(step.edition, files=step.edition.files | failing_hook(dice, event))
        return Step(step.verb, edition, fails_at=event)

    steps = [Step(Verb.INSTALL, editions.again())]
    if dice.random() < 0.1:
        install = failing(steps[0])
        # With no object yet, Helm would mend it by an upgrade and we by an install.
        return [install, Step(Verb.UPGRADE, editions.again())] if "post" in install.fails_at else [install]
    if dice.random() < 0.3:
        steps.append(Step(Verb.UPGRADE, editions.changed()))
    last_good, upgrade = len(steps) - 1, Step(Verb.UPGRADE, editions.changed())
    steps.append(failing(upgrade) if dice.random() < 0.35 else upgrade)
    if steps[-1].fails_at and dice.random() < 0.6:
        steps.append(Step(Verb.UPGRADE, editions.again()))
    to = dice.randint(0, last_good)
    steps.append(Step(Verb.ROLLBACK, steps[to].edition, to))
    if dice.random() < 0.4:
        steps.append(Step(Verb.UPGRADE, editions.changed()))
    return [*steps, Step(Verb.REMOVE, steps[-1].edition)]
