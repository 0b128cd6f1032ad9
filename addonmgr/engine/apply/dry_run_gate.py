"""When an upgrade's dry run is made, and when its refusals count."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from addonmgr.core.addon.value import Addon
from addonmgr.core.block import Block, BlockKind
from addonmgr.core.model import GroupKind, Problem, Ref
from addonmgr.core.object.live import Live
from addonmgr.core.object.outcome import Outcome, State
from addonmgr.core.text import count
from addonmgr.engine.addons.progress import Progress
from addonmgr.engine.apply.dry_run import DryRun
from addonmgr.engine.apply.task import SCHEMA_LAG
from addonmgr.engine.cluster.cache import Cache
from addonmgr.engine.runtime.background import Background
from addonmgr.engine.settings import Purpose, Settings

_CALM = 2.0
"""A refusal counts only this long after the set's last change, which may have been the cure."""
_NAMED = 20


@dataclass
class _Attempt:
    serial: int
    work: "Background[dict[Ref, Outcome]]" = field(init=False)
    next: Callable[[], dict[Ref, Outcome]] = dict
    found: dict[Ref, Outcome] | None = None
    refusals: dict[Ref, Outcome] | None = None
    """What was found, once it counts."""


class DryRuns:
    def __init__(
        self,
        settings: Settings,
        progress: Progress,
        cache: Cache,
        redefined: Mapping[GroupKind, float],
        changed: Callable[[], None],
    ) -> None:
        self.version = 0
        self._settings = replace(settings, purpose=Purpose.DIFF)
        self._progress, self._running, self._cache = progress, progress.running, cache
        self._calm = 0.0 if settings.preview else _CALM
        self._redefined, self._changed = redefined, changed
        self._attempts: dict[str, _Attempt] = {}
        self._changes, self._changed_at = 0, -math.inf

    @property
    def due(self) -> float:
        return min((each.work.due for each in self._attempts.values()), default=math.inf)

    @property
    def is_busy(self) -> bool:
        return any(each.work.pending for each in self._attempts.values())

    def refusals(self, name: str) -> Mapping[Ref, Outcome] | None:
        """None until they are known."""
        found = self._attempts.get(name)
        return found.refusals if found and found.serial == self._running.state.addon(name).serial else None

    def is_about_to_tell(self, name: str) -> bool:
        addon = self._running.addons.get(name) if self._running.awaits_dry_run(name) else None
        return bool(addon and not (self.refusals(name) or self._progress.before_the_dry_run(addon)))

    def blocker(self, name: str, ref: Ref) -> str | None:
        """Why a new manifest has to wait. None if that is about to be known."""
        if not (refusals := self.refusals(name)):
            return None
        if ref in refusals:
            return refusals[ref].message
        return f"withheld, as the server refuses {min(refusals)} and an addon changes whole"

    def explained(self, blocked: Outcome) -> Outcome:
        if not (refusals := self.refusals(blocked.addon)):
            return blocked
        state = State.FAILED if blocked.ref in refusals else State.BLOCKED
        return blocked._replace(state=state, block=Block(BlockKind.REFUSED, blocked.message, blocked.addon))

    def problems(self) -> Iterator[Problem]:
        for name in sorted(self._attempts):
            if refusals := [each for _, each in sorted((self.refusals(name) or {}).items())]:
                addon = self._running.state.addon(name)
                causes = [f"{each.source}: {each.ref}: {each.message}" for each in refusals[:_NAMED]]
                if len(refusals) > _NAMED:
                    causes.append(f"and {len(refusals) - _NAMED} more")
                message = (
                    f"nothing of {addon.named(addon.wanted)} is applied, and {addon.named(addon.running)} "
                    f"stays, as the server refuses {count(len(refusals), 'change')}: {' | '.join(causes)}"
                )
                yield Problem(name, 0, message)

    def ask(self, addon: Addon) -> None:
        serial, old = self._running.state.addon(addon.name).serial, self._attempts.get(addon.name)
        if not old or old.serial != serial:
            new = self._attempts[addon.name] = _Attempt(serial)
            new.work = Background(self._cache.scheduler, lambda: new.next(), partial(self._take, new))
            new.work.ask()

    def retry(self) -> None:
        for each in self._attempts.values():
            if each.refusals:
                each.work.ask()

    def reconsider(self, ref: Ref, live: Live | None) -> None:
        """To delete an object is one remedy for an immutable field, so it must not be repaired first."""
        for each in self._attempts.values():
            refusal = (each.refusals or {}).get(ref)
            if refusal and refusal.uid and (not live or live.uid != refusal.uid):
                each.found = each.refusals = None
                each.work.ask()
                self._tell()

    def clear(self) -> None:
        self._attempts.clear()

    def step(self, now: float) -> None:
        running, progress = self._running, self._progress
        if self._changes != progress.outcomes.changes:
            self._changes, self._changed_at = progress.outcomes.changes, now
        for name, each in list(self._attempts.items()):
            is_current = running.awaits_dry_run(name) and each.serial == running.state.addon(name).serial
            if not is_current or name not in running.addons:
                del self._attempts[name]
                continue
            if each.found and each.work.started < self._changed_at + self._calm and not each.work.running:
                each.work.ask(self._changed_at + self._calm)
            if each.work.due <= now:
                each.next = self._prepare(running.addons[name], now)
                each.work.step(now)
        is_calm = not progress.queue.untried and all(
            e.found and not e.work.pending for e in self._attempts.values()
        )
        for each in self._attempts.values():
            if each.found != each.refusals and (is_calm or each.found == {}):
                each.refusals = each.found
                self._tell()

    def _take(self, done: _Attempt, found: dict[Ref, Outcome]) -> None:
        done.found = found

    def _tell(self) -> None:
        self.version += 1
        self._changed()

    def _prepare(self, addon: Addon, now: float) -> Callable[[], dict[Ref, Outcome]]:
        # Another addon's CRD has changed, and the server may still judge by the old one.
        redefined = {kind for kind, at in list(self._redefined.items()) if now < at + SCHEMA_LAG}
        return DryRun(self._settings, self._progress, self._cache, addon, redefined).run
