"""What to do about an object that has a manifest."""

from enum import Enum, auto
from typing import NamedTuple

from addonmgr.core.identity import Identity
from addonmgr.core.model import PAUSED_ANNOTATION, SETTINGS_FILE, Mode
from addonmgr.core.object.catalog import Desired
from addonmgr.core.object.live import Live
from addonmgr.core.object.outcome import Action, State
from addonmgr.core.object.record import Record, is_left

PAUSED_FOLDER = f"its folder has `paused: true` in {SETTINGS_FILE}; remove that to resume"
PAUSED_OBJECT = f"it is annotated {PAUSED_ANNOTATION}=true; remove the annotation to resume"


class Step(Enum):
    CREATE = auto()
    APPLY = auto()
    RELABEL = auto()
    MARK = auto()
    """Add Helm's ownership marks, and touch nothing else."""
    VERIFY = auto()
    """Compare it with its manifest, and apply only if they differ."""


class Act(NamedTuple):
    step: Step
    action: Action
    reason: str
    drift: bool = False


class Rest(NamedTuple):
    """There is nothing to send."""

    state: State
    reason: str = ""


_EDITED = "it was edited in the cluster"
_UNMARKED = "it lacked Helm's ownership marks"


def hands_off(want: Desired) -> Rest | None:
    """The reason to leave an object alone that needs no look at it."""
    reason = PAUSED_FOLDER if want.manifest.policy.paused else want.pause
    return Rest(State.PAUSED, reason) if reason else None


def decide(
    want: Desired, record: Record | None, live: Live | None, me: Identity, blocker: str = ""
) -> Act | Rest:
    """`blocker` names a dependency or a hook that is not done. It stops a new manifest, never a repair."""
    if rest := hands_off(want):
        return rest
    record = record or Record()
    if live is None:
        decision = _for_missing(want, record)
    elif live.paused:
        return Rest(State.PAUSED, PAUSED_OBJECT)
    elif live.terminating:
        return Rest(State.WAITING, "it is being deleted, and is created again once its finalizers let it go")
    elif want.manifest.mode is Mode.ENSURE_EXISTS:
        decision = _for_ensured(want, record, live, me)
    else:
        decision = _for_reconciled(want, record, live)
    if blocker and isinstance(decision, Act) and record.digest != want.manifest.digest:
        return Rest(State.BLOCKED, blocker)
    return decision


def _for_missing(want: Desired, record: Record) -> Act | Rest:
    if record.digest != want.manifest.digest:
        return Act(Step.CREATE, Action.CREATED, "it does not exist")
    if want.manifest.runs_once and record.uid:
        return Rest(State.SYNCED, "it has run and deleted itself")
    return Act(Step.CREATE, Action.CREATED, "it was deleted from the cluster", drift=True)


def _lacks_marks(want: Desired, live: Live) -> bool:
    manifest = want.manifest
    release = manifest.chart_namespace, manifest.chart_release
    return bool(manifest.chart_release) and live.helm_release != release


def _for_ensured(want: Desired, record: Record, live: Live, me: Identity) -> Act | Rest:
    # Without a record, our label on an object that we applied shows the same thing.
    was_reconciled = record.fields if record.uid == live.uid else live.fields
    if was_reconciled and live.set_name == me.set_name and live.mode != Mode.ENSURE_EXISTS.lower():
        return Act(Step.RELABEL, Action.RELABELLED, "its mode changed from Reconcile to EnsureExists")
    if live.set_name == me.set_name and _lacks_marks(want, live):
        return Act(Step.MARK, Action.UPDATED, _UNMARKED)
    return Rest(State.SYNCED)


def _for_reconciled(want: Desired, record: Record, live: Live) -> Act | Rest:
    if record.uid == live.uid and record.refused == want.manifest.digest:
        return Rest(
            State.FAILED,
            "recreating it failed and the old object was put back; "
            "it is not tried again until the manifest changes",
        )
    if is_left(record, want, live):
        return Rest(State.SYNCED)
    if record.left and record.uid == live.uid and live.fields:
        return Act(Step.APPLY, Action.UPDATED, "it had been left as it was")
    if record.uid != live.uid or record.left:
        if live.fields and record.uid == "":
            return Act(Step.APPLY, Action.UPDATED, "the inventory had no record of it")
        return Act(Step.APPLY, Action.ADOPTED, "it exists, and this set had not applied it")
    if record.digest != want.manifest.digest:
        return Act(Step.APPLY, Action.UPDATED, "its manifest changed")
    if record.ignored != want.ignored:
        return Act(Step.VERIFY, Action.UPDATED, "its ignored fields changed")
    if live.hand_edited and want.manifest.policy.revert_hand_edits:
        return Act(
            Step.APPLY, Action.REPAIRED, f"{_EDITED}, and its folder has `handEdits: revert`", drift=True
        )
    if record.fields == live.fields and _lacks_marks(want, live):
        # A new stamp may hide an edit, which marks alone would pass off as synced.
        return Act(Step.MARK if record.stamp == live.stamp else Step.APPLY, Action.UPDATED, _UNMARKED)
    if record.fields != live.fields or record.stamp != live.stamp:
        # An edit to an ignored field changes the hash too.
        certain = record.fields != live.fields and not want.ignored
        return Act(Step.APPLY if certain else Step.VERIFY, Action.REPAIRED, _EDITED, drift=True)
    return Rest(State.SYNCED)
