"""The one life cycle of an addon. A plain addon is a chart without hooks."""

from enum import Enum, StrEnum, auto
from typing import NamedTuple

from addonmgr.core.addon.state import AddonState, Release

GOOD_AFTER = 30.0
"""A revision that has been healthy for this long is good."""


class Phase(StrEnum):
    REMOVED = "removed"
    LOST = "lost"
    """The revision cannot be read, so nothing is done until a node supplies it."""
    PAUSED = "paused"
    WAITING = "waiting"
    """For `dependsOn`."""
    DRY_RUN = "dry-run"
    REFUSED = "refused"
    """The dry run has failed, so the running revision stays."""
    FOUNDATIONS = "foundations"
    """CRDs and Namespaces go before the first hook."""
    PRE_HOOKS = "pre-hooks"
    HOOK_FAILED = "hook-failed"
    APPLYING = "applying"
    PRUNING = "pruning"
    POST_HOOKS = "post-hooks"
    VERIFYING = "verifying"
    READY = "ready"


class Move(Enum):
    """Applying and pruning are no moves: each object takes its own path, unless a phase bars it."""

    NONE = auto()
    DRY_RUN = auto()
    MARK_PASSED = auto()
    RUN_HOOKS = auto()
    MARK_RUNNING = auto()
    MARK_APPLIED = auto()
    MARK_HEALTHY = auto()
    MARK_GOOD = auto()


class Observed(NamedTuple):
    is_readable: bool = True
    is_paused: bool = False
    awaits_dependency: bool = False
    is_refused: bool | None = None
    """By the dry run. None until that has ended."""
    has_foundations: bool = True
    has_failed_hook: bool = False
    is_applied: bool = True
    is_pruned: bool = True
    is_healthy: bool = False
    has_stayed_healthy: bool = False


def next_step(addon: AddonState, release: Release, seen: Observed) -> tuple[Phase, Move]:
    stored = addon.stored(addon.target)
    if not stored:
        return Phase.REMOVED, Move.NONE
    if not seen.is_readable:
        return Phase.LOST, Move.NONE
    if seen.is_paused:
        return Phase.PAUSED, Move.NONE
    if release.events and seen.has_failed_hook:
        return Phase.HOOK_FAILED, Move.NONE
    if seen.awaits_dependency and (release.awaits_pre_hooks or not addon.has_started):
        return Phase.WAITING, Move.NONE
    if addon.awaits_dry_run:
        if seen.is_refused is None:
            return Phase.DRY_RUN, Move.DRY_RUN
        return (Phase.REFUSED, Move.NONE) if seen.is_refused else (Phase.DRY_RUN, Move.MARK_PASSED)
    if release.awaits_pre_hooks:
        return (Phase.PRE_HOOKS, Move.RUN_HOOKS) if seen.has_foundations else (Phase.FOUNDATIONS, Move.NONE)
    if not addon.has_started:
        return Phase.APPLYING, Move.MARK_RUNNING
    if release.applied != release.key:
        if not seen.is_applied:
            return Phase.APPLYING, Move.NONE
        return (Phase.APPLYING, Move.MARK_APPLIED) if seen.is_pruned else (Phase.PRUNING, Move.NONE)
    if release.events:
        return Phase.POST_HOOKS, Move.RUN_HOOKS
    if stored.is_good:
        return Phase.READY, Move.NONE
    if seen.has_stayed_healthy:
        return Phase.VERIFYING, Move.MARK_GOOD
    return Phase.VERIFYING, Move.MARK_HEALTHY if seen.is_healthy and not stored.was_healthy else Move.NONE
