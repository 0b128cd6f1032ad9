"""Which hooks a chart owes when another rendering of it is to run."""

from typing import NamedTuple

from addonmgr.core.addon.hooks import AWAITED, DELETE, INSTALL, UPGRADE
from addonmgr.core.addon.state import Release
from addonmgr.core.addon.value import Addon
from addonmgr.core.model import Hook, Ref, Rendering

ANOTHER = "another"
"""For `Release.applied`, where what is applied has no render key, or has that of the new rendering."""


class PriorInstall(NamedTuple):
    """What the cluster has of a release before the set first runs it."""

    owed: tuple[str, ...] = INSTALL
    """The install's events that are not known to have passed."""
    is_other_version: bool = False
    earlier: tuple[Ref, ...] = ()
    """The Jobs and Pods that Helm did not see finish."""


NOTHING = PriorInstall()


def with_rendering(
    release: Release | None,
    addon: Addon,
    chart: Rendering,
    run: str,
    *,
    exists: bool,
    found: PriorInstall = NOTHING,
) -> Release:
    """`exists` says that the set holds the chart's objects.

    An install that did not finish still owes its hooks. Once its objects exist, the upgrade's run with them.
    """
    is_regenerated = release and chart.regenerated > release.regenerated
    is_forced = is_regenerated or (release and release.owes_upgrade and chart.upgrades)
    if release and release.key == chart.key and not is_forced:
        return release_of(addon, chart, release, release)
    old = release or Release(earlier=found.earlier)
    if release:
        owed = {each for event in old.events for each in event.split(",")}.intersection(INSTALL)
        owed.update(() if old.applied else INSTALL[exists:])
        is_upgrade = bool(is_forced or (old.applied != chart.key and INSTALL[0] not in owed))
    else:
        owed, is_upgrade = (
            set() if exists and found.owed == INSTALL else set(found.owed),
            found.is_other_version,
        )
    applied = ANOTHER if old.applied in ("", chart.key) and not owed else old.applied
    number = max(chart.number, old.number + 1) if is_upgrade or old.applied else chart.number
    new = Release(applied=applied, run=run, taken_over=old.taken_over, number=number, earlier=given_up(old))
    new = release_of(addon, chart, new, old)._replace(
        regenerated=chart.regenerated, owes_upgrade=(is_upgrade or old.owes_upgrade) and not chart.upgrades
    )
    if old.applied == chart.key and not is_forced:
        return new._replace(applied=chart.key)
    steps = (
        _step(addon, chart, [*owed & {one}, *([other] if is_upgrade and chart.upgrades else [])])
        for one, other in zip(INSTALL, UPGRADE, strict=True)
    )
    if not (events := tuple(filter(None, steps))):
        return new._replace(applied=chart.key)
    return new._replace(events=events, applied=ANOTHER if new.applied == chart.key else new.applied)


def _step(addon: Addon, chart: Rendering, events: list[str]) -> str:
    """Two events are one step, so that a hook of both runs once."""
    events = [event for event in events if addon.hooks_of(chart, event)]
    is_first_enough = events and addon.hooks_of(chart, events[0]) == addon.hooks_of(chart, ",".join(events))
    return events[0] if is_first_enough else ",".join(events)


def given_up(release: Release) -> tuple[Ref, ...]:
    """For `Release.earlier`, once the hook that it is at is no longer waited for."""
    attempt = release.attempt
    last = [attempt.hook] if attempt and not attempt.failure and attempt.hook.group_kind in AWAITED else []
    return tuple(dict.fromkeys((*release.earlier, *last)))


def release_of(addon: Addon, chart: Rendering, progress: Release, running: Release) -> Release:
    pre, post = (
        tuple(f"{hook.manifest.kind} {hook.manifest.name}" for hook in _main(addon.hooks_of(chart, event)))
        for event in DELETE
    )
    pre, post = running.pre_delete or pre, running.post_delete or post
    return progress._replace(addon=addon.name, key=chart.key, pre_delete=pre, post_delete=post)


def _main(hooks: list[Hook]) -> list[Hook]:
    """Without the accounts and roles that a Job needs."""
    return [hook for hook in hooks if hook.manifest.group_kind in AWAITED] or hooks
