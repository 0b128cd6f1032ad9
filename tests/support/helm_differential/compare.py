"""Every way in which one step went differently under the two tools."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from tests.support.helm_differential.story import FAILING, Step
from tests.support.helm_differential.witness import Seen


class Aspect(StrEnum):
    SUCCESS = "whether the step passed, or failed at the hook that is to fail"
    COUNT = "how many are there"
    FIELD = "a field"
    CREATED_FIELD = "a field, as it was created"
    WRITES = "what was done to it"
    TURN = "the hooks that were made before it was written"
    ORDER = "the order of the hooks"


@dataclass(frozen=True)
class Difference:
    aspect: Aspect
    helm: Any
    ours: Any
    key: str = ""
    path: tuple = ()

    @property
    def kind(self):
        return self.key.partition(" ")[0]

    def __str__(self):
        subject = " ".join(filter(None, (self.key, ".".join(map(str, self.path)))))
        return f"{subject or 'the release'}: {self.aspect}\n    helm: {self.helm!r}\n    ours: {self.ours!r}"


@dataclass(frozen=True)
class Comparison:
    step: Step
    helm: Seen
    ours: Seen
    earlier: tuple["Comparison", ...] = field(repr=False)

    @property
    def has_parted(self):
        """A tool did not end the step as the story has it, so nothing more can be compared."""
        return not (self._is_as_planned(self.helm) and self._is_as_planned(self.ours))

    @property
    def hooks(self):
        return self.helm.hooks | self.ours.hooks

    def differences(self):
        if self.has_parted:
            return [
                Difference(Aspect.SUCCESS, self._is_as_planned(self.helm), self._is_as_planned(self.ours))
            ]
        found = (*self._objects(), *self._writes(), *self._order())
        return [each for each in found if each.helm != each.ours]

    def new_differences(self):
        """An object that differs just as it did after the step before has been judged already."""
        known = list(self.earlier[-1]._objects()) if self.earlier else []
        return [each for each in self.differences() if each not in known]

    def account(self):
        lines = []
        for name, side in {"helm": self.helm, "ours": self.ours}.items():
            lines.append(f"{name} did: {side.events}")
            if side.done.code:
                lines.append(f"{name} said: {side.done.text}")
        return "\n".join(lines)

    def _is_as_planned(self, side):
        if not self.step.fails_at:
            return side.done.code == 0
        return side.done.code != 0 and any(event.key.endswith(f" {FAILING}") for event in side.events)

    def _objects(self):
        helm, ours = self.helm, self.ours
        for key in sorted(helm.objects.keys() | ours.objects.keys()):
            theirs, mine = helm.objects.get(key, []), ours.objects.get(key, [])
            yield Difference(Aspect.COUNT, len(theirs), len(mine), key)
            if theirs and mine:
                yield from _fields(Aspect.FIELD, key, theirs[-1], mine[-1])
        for key in sorted(helm.created.keys() & ours.created.keys() & self.hooks):
            yield from _fields(Aspect.CREATED_FIELD, key, helm.created[key][0], ours.created[key][0])

    def _writes(self):
        """Helm also writes objects that have not changed, so an update counts only for a hook."""
        for key in sorted({event.key for event in (*self.helm.events, *self.ours.events)}):
            verbs = [_verbs(side, key) for side in (self.helm, self.ours)]
            if key not in self.hooks:
                verbs = [[verb for verb in each if verb != "update"] for each in verbs]
            yield Difference(Aspect.WRITES, *verbs, key)

    def _order(self):
        """Of what both tools did. The rest is a difference in what was done to that hook."""
        sides = [self._hook_events(side) for side in (self.helm, self.ours)]
        common = {event for event in sides[0] if sides[0].count(event) == sides[1].count(event)}
        theirs, mine = ([event for event in side if event in common] for side in sides)
        if theirs != mine:
            yield Difference(Aspect.ORDER, theirs, mine)
            return
        written = [{event.key for event in side.events} for side in (self.helm, self.ours)]
        for key in sorted((written[0] & written[1]) - self.hooks):
            yield Difference(
                Aspect.TURN, *(_before(side, key, common) for side in (self.helm, self.ours)), key
            )

    def _hook_events(self, side):
        return [_as_run(event) for event in side.events if event.key in self.helm.hooks & self.ours.hooks]


def _as_run(event):
    """A hook has had its turn, whether it was created or applied over an object."""
    return event._replace(verb="run") if event.verb in ("create", "update") else event


def _before(side, key, among):
    first = [event.key for event in side.events].index(key)
    return [event for event in map(_as_run, side.events[:first]) if event in among]


def _verbs(side, key):
    return [event.verb for event in side.events if event.key == key]


def _fields(aspect, key, theirs, mine):
    for path in sorted(theirs.keys() | mine.keys(), key=str):
        yield Difference(aspect, theirs.get(path), mine.get(path), key, path)
