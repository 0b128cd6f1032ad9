"""Follows each addon's status for one term as the leader, for the log, the history and the publisher."""

import math
from collections.abc import Iterator

from addonmgr.core.addon.state import SetState
from addonmgr.core.addon.status import AddonStatus
from addonmgr.core.addon.status_throttle import StatusThrottle
from addonmgr.core.model import Problem
from addonmgr.core.object.outcome import Outcome, State
from addonmgr.daemon.journal import Journal
from addonmgr.daemon.publisher import Publisher
from addonmgr.engine.engine import Engine
from addonmgr.engine.report.addons import AddonStatuses
from addonmgr.engine.report.diagnoses import Diagnoses
from addonmgr.engine.report.history import History
from addonmgr.kube.errors import Refused

_SAVE_EVERY = 10.0
"""During a bulk apply."""
_FIRST_LOOK = 5.0
_INHERITED_FOR = 5.0
"""A new revision is not blamed for the last one's failure until that has lasted this long."""


class Reporter:
    def __init__(self, engine: Engine, journal: Journal, publisher: Publisher | None) -> None:
        self.statuses: dict[str, AddonStatus] = {}
        self._engine = engine
        self._journal = journal
        self._publisher = publisher
        self._addons = AddonStatuses(engine)
        self._diagnoses = Diagnoses(engine, self._enter)
        self._history = History(engine.store, engine.settings.me, engine.cache.scheduler, self._addons)
        self._throttle = StatusThrottle()
        self._inherited: dict[str, tuple[float, AddonStatus]] = {}
        """Failed statuses that are held back, and until when."""
        self._pass_due = math.inf
        self._has_passed = False
        self._saved_at = 0.0
        self._state: SetState | None = None
        """The last one whose commands have been logged."""
        self._history.load()

    @property
    def due(self) -> float:
        if not self._has_passed or self._engine.obstacle or not self._engine.ready:
            return math.inf
        return min(
            self._diagnoses.due,
            self._history.due,
            self._throttle.due,
            self._publisher.due if self._publisher else math.inf,
            *(until for until, _ in self._inherited.values()),
        )

    @property
    def saved(self) -> bool:
        return self._has_passed and self._history.saved and (not self._publisher or self._publisher.saved)

    def problems(self) -> Iterator[Problem]:
        # The inventory is in Secrets too, and its error says it all.
        if isinstance(error := self._history.error, Refused) and not self._engine.store.write_error:
            yield Problem("", 0, f"the history cannot be written: {error}", error=False)
        yield from self._publisher.problems() if self._publisher else ()

    def note(self, old: Outcome | None, new: Outcome) -> None:
        if new.state in (State.STALE, State.KEPT, State.HELD) and (new.runs or new.state is State.STALE):
            # The reports are about the cluster, and not about this node's files.
            new = new._replace(state=State.SYNCED if new.runs else State.GONE, message="", block=None)
        if new.state is State.DRIFTED and old and not new.health:
            new = new._replace(health=old.health)
        self._history.record_action(new)
        self._diagnoses.note(new)
        self._enter(new)

    def _enter(self, outcome: Outcome) -> None:
        self._addons.note(self._diagnoses.explained(outcome))

    def retry(self) -> None:
        if self._publisher:
            self._publisher.retry()

    def close(self) -> None:
        if self._publisher:
            self._publisher.close()

    def save(self, now: float) -> bool:
        """Before the process ends. Returns whether the history is stored."""
        self._history.step(now)
        return self._history.saved

    def step(self, now: float) -> None:
        engine = self._engine
        if engine.obstacle or not engine.ready:
            return
        self._log_commands()
        # Until the first pass ends, the object of an addon that has yet to be judged would look left over.
        if not self._has_passed and self._history.is_loaded and engine.has_tried_everything:
            # A new leader must not take back the pods' reasons that the last one had published.
            self._pass_due = min(self._pass_due, now + _FIRST_LOOK)
            self._diagnoses.hurry()
            self._diagnoses.step(now)
            self._has_passed = self._diagnoses.is_current or now > self._pass_due
        if self._has_passed:
            self._follow(now)
            self._write(now)
        if not engine.in_bulk or now > self._saved_at + _SAVE_EVERY:
            self._saved_at = now
            self._history.step(now)

    def _log_commands(self) -> None:
        """Those from before this term are another leader's to log."""
        old, new = self._state or self._engine.store.state.state, self._engine.store.state.state
        self._state = new
        if new is not old:
            told = {each.command for each in old.addons.values()}
            for name, addon in new.addons.items():
                if addon.command and addon.command not in told:
                    self._journal.command(name, addon, self._culprit(name))

    def _culprit(self, name: str) -> Outcome | None:
        status = self.statuses.get(name)
        own = (each for each in self._engine.outcomes.values() if each.addon == name)
        return (status and status.culprit) or max(own, key=lambda each: each.is_unhealthy, default=None)

    def _follow(self, now: float) -> None:
        statuses: dict[str, AddonStatus | None] = {name: each for name, (_, each) in self._inherited.items()}
        for name, status in (statuses | dict(self._addons.changes())).items():
            self._take(name, status, now)
        self._diagnoses.step(now)

    def _take(self, name: str, new: AddonStatus | None, now: float) -> None:
        old = self.statuses.get(name)
        until, _ = self._inherited.pop(name, (now + _INHERITED_FOR, None))
        # A revision is recorded before it is applied, so another node's rollback shows before its effect.
        if new and old and new.inherits_failure(old) and now < until:
            self._inherited[name] = until, new
        elif new and not new.shows_as(old):
            self.statuses[name] = new
            self._tell(name, new)
        elif old and not new:
            del self.statuses[name]
            self._tell(name, None)

    def _tell(self, name: str, status: AddonStatus | None) -> None:
        self._journal.addon(name, status)
        self._throttle.offer(name, status)

    def _write(self, now: float) -> None:
        self._history.record_commands()
        if self._engine.has_tried_everything:
            self._history.record_departures()
        for name, status in self._throttle.take(now):
            if status:
                self._history.record_health(status)
            if self._publisher:
                self._publisher.show(name, status)
        if self._publisher:
            self._publisher.step(now)
