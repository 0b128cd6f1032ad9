"""How each addon stands. Every view of an addon reads this."""

from collections.abc import Sequence
from typing import NamedTuple

from addonmgr.core.causes import is_failed_hook, is_withheld
from addonmgr.core.health.conditions import Condition
from addonmgr.core.model import Problem, Ref
from addonmgr.core.object.outcome import Action, Outcome, State, shown
from addonmgr.core.text import count

WORST_FIRST = (
    State.FAILED,
    State.BLOCKED,
    State.MISSING,
    State.DRIFTED,
    State.PAUSED,
    State.KEPT,
    State.CUSTOMISED,
    State.SYNCED,
    State.SKIPPED,
    State.GONE,
)
WRONG = WORST_FIRST[:4]

_NOT_ASKED_FOR = (State.SKIPPED, State.GONE, State.KEPT, State.ABSENT, State.HELD)
_NOT_IN_FORCE = (State.PAUSED, State.STALE, State.BLOCKED, State.ABSENT, State.HELD)
_COMING = (State.BLOCKED, State.MISSING, State.WAITING)


class AddonStatus(NamedTuple):
    name: str
    revision: str
    """Empty if the directory asks for nothing in it."""
    state: State
    """That of its worst object, or `failed` if one of its files has an error."""
    objects: int
    ready: int = 0
    health: Condition | None = None
    """That of its worst object. One that cannot be applied has failed. None if some health is unknown."""
    version: str = ""
    message: str = ""
    """Why it is not healthy, or else what is unusual about it."""
    culprit: Outcome | None = None
    """The object that the message is about."""
    in_force: bool = False
    """The cluster has been given this revision, whatever came of that."""
    since: str = ""
    """When the revision was applied or the health last changed, as far as the history knows."""

    @property
    def is_healthy(self) -> bool:
        return self.health is Condition.HEALTHY

    def shows_as(self, other: "AddonStatus | None") -> bool:
        """The culprit has details that no view shows, such as its last action."""
        return other is not None and self._replace(culprit=other.culprit) == other

    def inherits_failure(self, old: "AddonStatus") -> bool:
        """It is another revision, and has been unhealthy ever since the one before failed."""
        is_unhealthy = self.health is old.health is Condition.FAILED and self.state is not State.FAILED
        return is_unhealthy and self.revision != old.revision


class Tally:
    """One addon's outcomes. Only the unusual ones are kept, so that a large addon is judged quickly."""

    def __init__(self) -> None:
        self.fine: set[Ref] = set()
        self.others: dict[Ref, Outcome] = {}

    def __len__(self) -> int:
        return len(self.fine) + len(self.others)

    def add(self, outcome: Outcome) -> bool:
        """Returns whether that may have changed the addon's status."""
        ref, is_fine = outcome.ref, outcome.state is State.SYNCED and not outcome.is_unhealthy
        if is_fine and ref in self.fine:
            return False
        self.remove(ref)
        if is_fine:
            self.fine.add(ref)
        elif outcome.state is not State.GONE:
            self.others[ref] = outcome
        return True

    def remove(self, ref: Ref) -> None:
        self.fine.discard(ref)
        self.others.pop(ref, None)


def addon_status(
    name: str, revision: str, tally: Tally, errors: Sequence[Problem] = (), *, unfinished: str = ""
) -> AddonStatus:
    """`errors` are those of its files. `unfinished` is what a chart or a rendering still waits for."""
    others = sorted(tally.others.values(), key=lambda outcome: outcome.ref)
    asked = [o for o in others if o.state not in _NOT_ASKED_FOR and o.action is not Action.PRUNED]
    objects = len(tally.fine) + len(asked)
    states = {shown(o.state) for o in others} | ({State.SYNCED} if tally.fine else set())
    state = min(states, key=WORST_FIRST.index, default=State.MISSING if unfinished else State.GONE)
    is_held_back = errors or unfinished or any(map(_is_held_back, others))
    status = AddonStatus(
        name,
        revision,
        State.FAILED if errors else state,
        objects,
        ready=len(tally.fine) + sum(_condition(o) is Condition.HEALTHY for o in asked),
        in_force=bool(revision) and (not is_held_back or any(map(is_failed_hook, others))),
    )
    if errors:
        return status._replace(health=Condition.FAILED, message=str(errors[0]))
    for condition in (Condition.FAILED, Condition.PROGRESSING, None):
        if worst := [o for o in asked if _condition(o) is condition]:
            return _because_of(worst, status._replace(health=condition))
    if unfinished:
        return status._replace(health=Condition.PROGRESSING, message=unfinished)
    status = status._replace(health=Condition.HEALTHY if objects else None)
    unusual = [o for o in others if shown(o.state) is state and o.message]
    return _because_of(unusual, status) if unusual else status


def _is_held_back(outcome: Outcome) -> bool:
    return outcome.state in _NOT_IN_FORCE or is_withheld(outcome)


def _condition(outcome: Outcome) -> Condition | None:
    if outcome.state is State.FAILED:
        return Condition.FAILED
    if outcome.state in _COMING:
        return Condition.PROGRESSING
    return outcome.health and outcome.health.condition


def _because_of(outcomes: list[Outcome], status: AddonStatus) -> AddonStatus:
    """An object whose pods have given a reason says the most."""
    first = max(outcomes, key=lambda outcome: bool(outcome.remedy))
    is_about_health = first.remedy or (first.is_unhealthy and shown(first.state) not in WRONG[:3])
    reason = first.health.message if first.health and is_about_health else first.message
    more = f" (and {count(len(outcomes) - 1, 'more object')})" if outcomes[1:] else ""
    return status._replace(message=f"{first.ref}{more}: {reason}", culprit=first)
