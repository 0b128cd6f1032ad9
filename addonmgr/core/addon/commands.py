"""What `rollback`, `retry`, `pause`, `resume` and `remove` do to the stored state."""

import shlex
from collections.abc import Collection
from dataclasses import replace

from addonmgr.core.addon import releases, retention, take
from addonmgr.core.addon.hooks import ROLLBACK
from addonmgr.core.addon.state import ON_FAILURE, AddonState, Command, Release, SetState, Verb
from addonmgr.core.addon.value import Addon
from addonmgr.core.model import Ref, short_hash
from addonmgr.core.timestamps import timestamp


def _commanded(addon: AddonState, command: Command) -> AddonState:
    """The new serial stops each write that was planned before. The nodes hold what they held."""
    serial = addon.serial + 1
    copies = {n: c._replace(held=serial) if c.held == addon.serial else c for n, c in addon.copies.items()}
    return replace(addon, serial=serial, copies=copies, command=command)


def token(command: Command) -> str:
    """Marks what is made for this command."""
    return short_hash(repr(command))[:8]


def with_pause(state: SetState, name: str, command: Command) -> SetState:
    """For `pause` and `resume`."""
    pause = command if command.verb is Verb.PAUSE else None
    return state.with_addon(name, replace(_commanded(state.addon(name), command), pause=pause))


def rolled_back(
    state: SetState, value: Addon, command: Command, restored: Collection[Ref], *, hooks: bool, exists: bool
) -> SetState:
    """`restored` are the objects that it creates again, and that go when the hold ends.

    `exists` is false for a removed addon that has been pruned. Its charts are installed anew.
    """
    old = state.addon(value.name)
    has_run = any(each.has_run for each in old.revisions[-1:])
    for chart in value.charts:
        release = state.releases.get(chart.release)
        is_untouched = release and old.awaits_dry_run and release.applied in (chart.key, releases.ANOTHER)
        is_stuck = release and release.attempt and release.attempt.failure
        is_called_off = release and release.regenerated > chart.regenerated and not has_run
        new = releases.release_of(value, chart, Release(applied=chart.key, run=token(command)), Release())
        if not (exists and release):
            new = releases.with_rendering(None, value, chart, new.run, exists=False)
        elif release.key == chart.key and not (is_stuck or is_called_off):
            new = release
        elif events := tuple(e for e in ROLLBACK if value.hooks_of(chart, e) and not is_untouched):
            # `applied` must differ from the key, so that the post hooks wait for the objects.
            new = new._replace(events=events, applied=releases.ANOTHER) if chart.upgrades else new
        if not hooks:
            new = new._replace(events=(), passed=(), attempt=None, applied=chart.key)
        if release and new is not release:
            regenerated = chart.regenerated if is_called_off else release.regenerated
            new = new._replace(
                number=release.number + 1, regenerated=regenerated, earlier=releases.given_up(release)
            )
        state = state.with_release(chart.release, new)
    addon = old.marking(old.wanted, is_rejected=True).marking(old.running, is_rejected=True)
    addon = replace(_commanded(take.afresh(addon), command), rollback=command, gone_at=0.0)
    state = replace(state.with_addon(value.name, addon), dropped=state.dropped.union(restored))
    return take.with_started(state, value)


def retried(state: SetState, name: str, wanted: Addon | None, command: Command) -> SetState:
    """`wanted` is None for a removed addon that a rollback has brought back."""
    addon = _commanded(take.afresh(state.addon(name)), command)
    if not wanted:
        return state.with_addon(name, replace(addon, running=""))
    for chart in wanted.charts:
        old = state.releases.get(chart.release)
        release = releases.with_rendering(old, wanted, chart, token(command), exists=False)
        is_stuck = release.attempt and release.attempt.failure
        state = state.with_release(chart.release, release._replace(attempt=None) if is_stuck else release)
    is_upgrade = addon.running not in ("", addon.wanted) or state.addon(name).awaits_dry_run
    return state.with_addon(name, replace(addon, awaits_dry_run=is_upgrade))


def removed(
    state: SetState, name: str, wanted: Addon | None, command: Command, objects: Collection[Ref]
) -> SetState:
    """As if a node had seen its files go. Those that still have them are behind from now on."""
    addon = take.afresh(state.addon(name))
    if addon.wanted:
        marks = (wanted.outline, wanted.revision) if wanted else (addon.wanted,)
        addon = take.replacing(addon, marks)
        addon = take.taken(addon, "", addon.by, before=set(objects), after=set(), leaving=set())
    addon = replace(_commanded(addon, command), running="")
    return retention.with_dropped(state.with_addon(name, addon), name, objects)


def pause_words(name: str, pause: Command) -> str:
    until = f" until {timestamp(pause.until)}" if pause.until else ""
    reason = f" ({pause.reason})" if pause.reason else ""
    return f"{pause.by} has paused its addon{until}{reason}; `addonmgr resume {shlex.quote(name)}` ends that"


def rollback_words(name: str, addon: AddonState) -> str:
    assert addon.rollback
    rollback, before = addon.rollback, addon.named(addon.wanted) or "its removal"
    who = "automatically" if rollback.by == ON_FAILURE else f"by {rollback.by}"
    reason = f": {rollback.reason}" if rollback.reason else ""
    return (
        f"it was rolled back {who} from {before} to {addon.named(rollback.revision)}{reason}; "
        f"that holds until its manifests change, or you run `addonmgr retry {shlex.quote(name)}`"
    )
