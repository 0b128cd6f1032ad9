"""Every object's latest outcome."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from addonmgr.core.health.conditions import Condition
from addonmgr.core.model import Ref
from addonmgr.core.object.live import Live
from addonmgr.core.object.outcome import Outcome, State
from addonmgr.kube.errors import KubeError

Listener = Callable[[Outcome | None, Outcome], None]
"""Told an object's last outcome and its new one."""

_NO_PROGRESS = (State.FAILED, State.WAITING, State.DRIFTED)


class Result(NamedTuple):
    """What a task hands back."""

    outcome: Outcome
    known: bool = False
    """Whether `live` is what the cluster now holds."""
    live: Live | None = None
    error: KubeError | None = None
    repair: Outcome | None = None
    """The manifest was held back or refused, and the one before was put back over an edit."""
    again: bool = False
    """It was kept for a reason that can end without an event."""


class Outcomes(dict[Ref, Outcome]):
    def __init__(self, listener: Listener) -> None:
        self.states: Counter[State] = Counter()
        self.progressing: set[Ref] = set()
        self.unsynced: set[Ref] = set()
        self.version = 0
        """Moves when any object's state or health does."""
        self.versions: dict[str, int] = {}
        """By addon, the version at which it last moved."""
        self.progress = 0
        """Moves with anything that is not just another try."""
        self.changes = 0
        """Counts the writes that are no repairs."""
        self._listener = listener

    def state(self, ref: Ref) -> State | None:
        return self[ref].state if ref in self else None

    def in_state(self, state: State) -> list[Ref]:
        """For any state but `synced`."""
        return sorted(ref for ref in self.unsynced if self[ref].state is state) if self.states[state] else []

    def enter(self, outcome: Outcome) -> None:
        ref, old = outcome.ref, self.get(outcome.ref)
        if outcome == old and not outcome.action:
            return
        self._remove(ref)
        self[ref] = outcome
        self.changes += bool(outcome.action and not outcome.drift)
        self.states[outcome.state] += 1
        if outcome.state is not State.SYNCED:
            self.unsynced.add(ref)
        if outcome.health and outcome.health.condition is Condition.PROGRESSING:
            self.progressing.add(ref)
        if not old or outcome.action or (old.state, old.health) != (outcome.state, outcome.health):
            self.version = self.versions[outcome.addon] = self.version + 1
            self.progress += not old or not (outcome.drift or outcome.state in _NO_PROGRESS)
        self._listener(old, outcome)

    def drop(self, ref: Ref) -> None:
        if (old := self.get(ref)) and old.state not in (State.GONE, State.KEPT):
            self.enter(Outcome(ref, State.GONE, file=old.file, addon=old.addon))
        self._remove(ref)

    def reset(self) -> None:
        self.versions.clear()
        for ref in list(self):
            self._remove(ref)

    def _remove(self, ref: Ref) -> None:
        if old := self.pop(ref, None):
            self.states[old.state] -= 1
            self.progressing.discard(ref)
            self.unsynced.discard(ref)
