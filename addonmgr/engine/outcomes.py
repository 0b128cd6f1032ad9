"""Every object's latest outcome."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from addonmgr.core.health import Condition
from addonmgr.core.live import Live
from addonmgr.core.model import Ref
from addonmgr.core.outcome import Outcome, State
from addonmgr.kube.errors import KubeError

_NO_HEADWAY = (State.FAILED, State.WAITING, State.DRIFTED)


class Result(NamedTuple):
    """What a task hands back."""

    outcome: Outcome
    known: bool = False
    """Whether `live` is what the cluster now holds."""
    live: Live | None = None
    error: KubeError | None = None


class Ledger:
    def __init__(self, listener: Callable[[Outcome | None, Outcome], None]) -> None:
        self.outcomes: dict[Ref, Outcome] = {}
        self.states: Counter[State] = Counter()
        self.progressing: set[Ref] = set()
        self.revision = 0
        """Moves when any object's state or health does."""
        self.headway = 0
        """Moves with anything that is not just another try."""
        self._listener = listener

    def state(self, ref: Ref) -> State | None:
        return self.outcomes[ref].state if ref in self.outcomes else None

    def enter(self, outcome: Outcome) -> None:
        old = self.outcomes.get(outcome.ref)
        if outcome == old and not outcome.action:
            return
        if old:
            self.states[old.state] -= 1
        self.outcomes[outcome.ref] = outcome
        self.states[outcome.state] += 1
        if outcome.health and outcome.health.condition is Condition.PROGRESSING:
            self.progressing.add(outcome.ref)
        else:
            self.progressing.discard(outcome.ref)
        if not old or outcome.action or (old.state, old.health) != (outcome.state, outcome.health):
            self.revision += 1
            self.headway += not old or not (outcome.drift or outcome.state in _NO_HEADWAY)
        self._listener(old, outcome)

    def drop(self, ref: Ref) -> None:
        if old := self.outcomes.get(ref):
            if old.state not in (State.GONE, State.KEPT):
                self.enter(Outcome(ref, State.GONE, file=old.file))
            self.states[self.outcomes.pop(ref).state] -= 1
            self.progressing.discard(ref)

    def clear(self) -> None:
        self.outcomes.clear()
        self.states.clear()
        self.progressing.clear()
