"""The one life cycle of an addon. A plain addon is a chart without hooks."""

from enum import Enum, StrEnum, auto
from typing import NamedTuple

from addonmgr.core.addon.state import AddonState, Release


class Phase(StrEnum):
    REMOVED = "removed"
    LOST = "lost"
    """The wanted revision cannot be read, so nothing is done until a node supplies it."""
    PAUSED = "paused"
    WAITING = "waiting"
    """For `dependsOn`."""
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
    """Applying and pruning are no moves: each object takes its own path, unless pre hooks bar it."""

    NONE = auto()
    RUN_HOOKS = auto()
    MARK_RUNNING = auto()
    MARK_APPLIED = auto()
    MARK_GOOD = auto()


class Observed(NamedTuple):
    is_readable: bool = True
    is_paused: bool = False
    awaits_dependency: bool = False
    has_foundations: bool = True
    has_failed_hook: bool = False
    is_applied: bool = True
    is_pruned: bool = True
    is_healthy: bool = False


def next_step(addon: AddonState, release: Release, seen: Observed) -> tuple[Phase, Move]:
    stored = addon.stored(addon.wanted)
    if not stored:
        return Phase.REMOVED, Move.NONE
    if not seen.is_readable:
        return Phase.LOST, Move.NONE
    if seen.is_paused:
        return Phase.PAUSED, Move.NONE
    if release.events and seen.has_failed_hook:
        return Phase.HOOK_FAILED, Move.NONE
    if seen.awaits_dependency and (release.awaits_pre_hooks or addon.running != addon.wanted):
        return Phase.WAITING, Move.NONE
    if release.awaits_pre_hooks:
        return (Phase.PRE_HOOKS, Move.RUN_HOOKS) if seen.has_foundations else (Phase.FOUNDATIONS, Move.NONE)
    if addon.running != addon.wanted:
        return Phase.APPLYING, Move.MARK_RUNNING
    if release.applied != release.key:
        if not seen.is_applied:
            return Phase.APPLYING, Move.NONE
        return (Phase.APPLYING, Move.MARK_APPLIED) if seen.is_pruned else (Phase.PRUNING, Move.NONE)
    if release.events:
        return Phase.POST_HOOKS, Move.RUN_HOOKS
    if stored.was_healthy:
        return Phase.READY, Move.NONE
    return Phase.VERIFYING, Move.MARK_GOOD if seen.is_healthy else Move.NONE
