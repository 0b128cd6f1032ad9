"""How far the engine has come with the wanted objects, and so whether what depends on them may start."""

from collections.abc import Iterable
from dataclasses import dataclass

from addonmgr.core.addon.value import Addon
from addonmgr.core.health.conditions import Condition
from addonmgr.core.model import Ref, within
from addonmgr.core.object.catalog import Desired
from addonmgr.core.object.outcome import State
from addonmgr.core.object.record import is_applied
from addonmgr.engine.addons.running import Running
from addonmgr.engine.outcomes import Outcomes, Result
from addonmgr.engine.runtime.queue import Queue
from addonmgr.store.store import Store

_QUIET_TRIES = 5
"""A new CRD takes a moment to be served, which is not worth telling."""
_NOT_THERE = (State.FAILED, State.BLOCKED, State.MISSING, State.WAITING, State.GONE)


@dataclass
class Progress:
    running: Running
    store: Store
    queue: Queue[Ref, Result]
    outcomes: Outcomes

    def obstacle(self, folders: Iterable[str], *, now: bool = False) -> str:
        """Why a dependent has to wait, or "". Unless `now`, it is enough that they have been healthy."""
        lacks = ((folder, self._lack_in(folder, now)) for folder in folders)
        return next((f"it depends on {folder}, where {why}" for folder, why in lacks if why), "")

    def _lack_in(self, folder: str, now: bool) -> str:
        running = self.running
        if lost := running.lost.intersection(running.around(folder)):
            return f"the stored revision of {min(lost)} is lost"
        for _, chart, release in running.releases():
            if release.events and within(chart.file, folder) and not chart.policy.paused:
                return f"{chart.file} is not done: its chart's {release.events[0]} hooks have not passed"
        came_up = not now and running.has_been_healthy(folder)
        for ref, manifest in running.catalog.below(folder):
            outcome = self.outcomes.get(ref)
            if came_up and (record := self.store.inventory.get(ref)) and record.digest == manifest.digest:
                continue
            is_skipped = outcome and outcome.is_put_off and not running.covers(manifest.addon)
            if (
                not (outcome and outcome.health and self.is_applied(ref))
                or is_skipped
                or outcome.state is State.FAILED
            ):
                return f"{ref} is not applied"
            if outcome.health.condition is not Condition.HEALTHY:
                return f"{ref} is not healthy: {outcome.health.message}"
        return ""

    def changes(self, addon: Addon) -> list[Desired]:
        """Its manifests that have yet to be applied."""
        catalog = self.running.catalog
        wants = filter(None, (catalog.desired(catalog.locate(each)) for each in addon.objects))
        return [want for want in wants if not is_applied(self.store.inventory.get(want.ref), want)]

    def before_the_dry_run(self, addon: Addon) -> str:
        """The other addons that its changes depend on come first, unless they wait for this one too."""
        running = self.running
        folders = {folder for want in self.changes(addon) for folder in running.dependencies(want.manifest)}
        return self.obstacle(
            folder
            for folder in sorted(folders)
            if not any(addon.name in (other, *running.needs(other)) for other in running.around(folder))
        )

    def is_applied(self, ref: Ref) -> bool:
        """Or paused. The outcome alone may be that of the manifest before."""
        want, outcome = self.running.catalog.desired(ref), self.outcomes.get(ref)
        if not want or not outcome or outcome.state is State.PAUSED:
            return bool(outcome) or not want
        return (outcome.runs or outcome.state not in _NOT_THERE) and is_applied(
            self.store.inventory.get(ref), want
        )

    def is_stuck(self, ref: Ref) -> bool:
        has_waited = self.queue.backoff.attempts(ref) >= _QUIET_TRIES
        return has_waited or self.outcomes.state(ref) in (State.FAILED, State.BLOCKED)
