"""How each addon stands. Every view of an addon reads this."""

from collections.abc import Callable, Sequence
from enum import StrEnum
from typing import NamedTuple

from addonmgr.core.addon.commands import pause_words, rollback_words
from addonmgr.core.addon.state import AddonState, Command
from addonmgr.core.block import BlockKind
from addonmgr.core.health.conditions import Condition
from addonmgr.core.model import Problem, Ref
from addonmgr.core.object.grouping import is_failed_hook, is_refused_upgrade, is_withheld
from addonmgr.core.object.outcome import Action, Outcome, State, shown
from addonmgr.core.text import count

WORST_FIRST = (
    State.FAILED,
    State.BLOCKED,
    State.MISSING,
    State.DRIFTED,
    State.UNKNOWN,
    State.PAUSED,
    State.KEPT,
    State.CUSTOMISED,
    State.SYNCED,
    State.SKIPPED,
    State.GONE,
)
WRONG = WORST_FIRST[:5]
PUT_OFF = "it is paused, so its manifest is not applied"

_NOT_ASKED_FOR = (State.SKIPPED, State.GONE, State.KEPT, State.ABSENT, State.HELD)
_NOT_IN_FORCE = (State.PAUSED, State.STALE, State.BLOCKED, State.ABSENT, State.HELD)
_COMING = (State.BLOCKED, State.MISSING, State.WAITING)


class Wait(StrEnum):
    """Why a wanted revision does not run."""

    ROLLED_BACK = "rolled-back"
    REFUSED = "refused"
    HOOK_FAILED = "hook-failed"
    BLOCKED = "blocked"
    """By `dependsOn`, or a hook that is under way."""
    PAUSED = "paused"
    NOT_SYNCED = "not-synced"
    """It is only in this directory."""
    STARTING = "starting"


class Wanted(NamedTuple):
    revision: str
    """Empty for a removal, and for a chart that has yet to be rendered."""
    version: str
    reason: Wait = Wait.STARTING


class AddonStatus(NamedTuple):
    name: str
    revision: str
    """The one that runs, if any."""
    state: State
    """That of its worst object, or `failed` if one of its files has an error."""
    objects: int
    ready: int = 0
    health: Condition | None = None
    """That of the worst object that runs. One that cannot be applied has failed. None if some is unknown."""
    version: str = ""
    message: str = ""
    """Why it is not healthy, or else what is unusual about it. Then what waits."""
    culprit: Outcome | None = None
    """The object that the message begins with."""
    in_force: bool = False
    """The cluster has been given this revision, whatever came of that, and no other is about to follow."""
    since: str = ""
    """When the revision was applied or the health last changed, as far as the history knows."""
    wanted: Wanted | None = None
    """None if that is what runs."""
    rollback: Command | None = None
    pause: Command | None = None
    why_no_rollback: str = ""
    is_paused: bool = False
    """Some of it is, in whatever way."""

    @property
    def is_healthy(self) -> bool:
        return self.health is Condition.HEALTHY

    @property
    def is_ready(self) -> bool:
        return self.is_healthy and not (self.wanted or self.rollback)

    def waits(self, *reasons: Wait) -> bool:
        return self.wanted is not None and self.wanted.reason in reasons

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
        ref = outcome.ref
        is_fine = outcome.state is State.SYNCED and not (outcome.is_unhealthy or _note(outcome))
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

    def unusual(self) -> list[Outcome]:
        return sorted(self.others.values(), key=lambda outcome: outcome.ref)


def addon_status(
    name: str, revision: str, tally: Tally, errors: Sequence[Problem] = (), *, unfinished: str = ""
) -> AddonStatus:
    """`errors` are those of its files. `unfinished` is what a chart or a rendering still waits for."""
    others = tally.unusual()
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
        is_paused=State.PAUSED in states,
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
    unusual = unusual or list(filter(_note, others))
    return _because_of(unusual, status) if unusual else status


def before_upgrade(status: AddonStatus, tally: Tally, has_run: Callable[[Ref], bool]) -> AddonStatus:
    """An upgrade that has not started says nothing of the health of what runs."""
    running = Tally()
    running.fine = tally.fine
    running.others = {ref: _as_it_runs(each) for ref, each in tally.others.items() if has_run(ref)}
    old = addon_status(status.name, status.revision, running)
    return old._replace(state=status.state, is_paused=status.is_paused, in_force=False)


def _as_it_runs(outcome: Outcome) -> Outcome:
    is_upgraded = outcome.state in (State.BLOCKED, State.DRIFTED) or outcome.is_put_off
    if is_upgraded or outcome.runs or is_refused_upgrade(outcome):
        return outcome._replace(state=State.SYNCED, message="", action=None, is_put_off=False)
    return outcome


def with_wanted(status: AddonStatus, wanted: Wanted, tally: Tally) -> AddonStatus:
    """`wanted` has the reason that stands unless an object gives one."""
    others = tally.unusual()
    causes = {
        Wait.REFUSED: [o for o in others if is_refused_upgrade(o) and o.state is State.FAILED],
        Wait.HOOK_FAILED: list(filter(is_failed_hook, others)),
        Wait.BLOCKED: [o for o in others if o.state is State.BLOCKED],
        Wait.PAUSED: [o for o in others if o.is_put_off],
    }
    reason = next((reason for reason, group in causes.items() if group), wanted.reason)
    status = status._replace(wanted=wanted._replace(reason=reason), in_force=False)
    if not status.revision:
        return status
    named = f"{wanted.revision} ({wanted.version})" if wanted.revision and wanted.version else ""
    words = f"{named or wanted.revision or wanted.version or 'an upgrade'} does not run yet"
    if not (group := causes.get(reason)):
        why = ", as it is only in this directory" if reason is Wait.NOT_SYNCED else ""
        return _adding(status, words + why)
    first = max(group, key=is_hook)
    # The pods of any other object are those of the revision that runs.
    cause = first.health.message if is_hook(first) and first.remedy and first.health else first.message
    return _adding(status._replace(culprit=status.culprit or first), f"{words}: {first.ref}: {cause}")


def with_commands(status: AddonStatus, addon: AddonState) -> AddonStatus:
    name, pause = status.name, addon.pause
    status = status._replace(rollback=addon.rollback, pause=pause, why_no_rollback=addon.why_no_rollback)
    if addon.rollback:
        stored = addon.stored(addon.wanted)
        undone = Wanted(addon.wanted, stored.version if stored else "", Wait.ROLLED_BACK)
        status = _adding(status._replace(wanted=status.wanted or undone), rollback_words(name, addon))
    if pause:
        status = _adding(status._replace(is_paused=True), pause_words(name, pause))
    return _adding(status, addon.why_no_rollback)


def is_hook(outcome: Outcome) -> bool:
    return outcome.block is not None and outcome.block.kind in (BlockKind.HOOK, BlockKind.HOOK_FAILED)


def _adding(status: AddonStatus, words: str) -> AddonStatus:
    if words in status.message:
        return status
    return status._replace(message=f"{status.message}; {words}" if status.message else words)


def _note(outcome: Outcome) -> str:
    return outcome.health.message if outcome.health and not outcome.is_unhealthy else ""


def _is_held_back(outcome: Outcome) -> bool:
    return outcome.state in _NOT_IN_FORCE or is_withheld(outcome)


def _condition(outcome: Outcome) -> Condition | None:
    if outcome.state is State.FAILED:
        return Condition.FAILED
    if outcome.state in _COMING or (outcome.is_put_off and not outcome.has_failed_health):
        return Condition.PROGRESSING
    return outcome.health and outcome.health.condition


def _because_of(outcomes: list[Outcome], status: AddonStatus) -> AddonStatus:
    """An object whose pods have given a reason says the most."""
    first = max(outcomes, key=lambda outcome: bool(outcome.remedy))
    is_about_health = first.remedy or (first.is_unhealthy and shown(first.state) not in WRONG[:3])
    reason = first.health.message if first.health and is_about_health else first.message or _note(first)
    if first.is_put_off:
        reason = f"{reason}; {PUT_OFF}" if is_about_health else f"{PUT_OFF}: {reason}"
    more = f" (and {count(len(outcomes) - 1, 'more object')})" if outcomes[1:] else ""
    return status._replace(message=f"{first.ref}{more}: {reason}", culprit=first)
