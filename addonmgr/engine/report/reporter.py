"""The leader's reports: each addon's status, the history, and the Addon objects."""

import math
from collections.abc import Callable, Iterator

from addonmgr.core.addon import AddonStatus
from addonmgr.core.model import Problem
from addonmgr.core.outcome import Outcome, State
from addonmgr.engine.cluster.watches import Watches
from addonmgr.engine.engine import Engine
from addonmgr.engine.report.addons import Addons
from addonmgr.engine.report.allowance import Allowance
from addonmgr.engine.report.diagnoses import Diagnoses
from addonmgr.engine.report.history import History
from addonmgr.engine.report.publisher import Publisher
from addonmgr.kube.errors import Refused

_SAVE_EVERY = 10.0
"""During a bulk apply."""
_NEWS = ("readiness", "failure", "reason", "progress")
_FIRST_LOOK = 5.0
_RELOAD_AFTER = 2.0
"""Another node's `sync` adds to the history just after it has applied."""
_REFILL = 120.0
"""Seconds in which an addon earns one more write. A new revision starts with a full burst."""

Watcher = Callable[[AddonStatus | None, AddonStatus | None], None]
"""Told an addon's last status and its new one. None stands for an addon that is not there."""


class Reporter:
    """For one term as the leader."""

    def __init__(self, engine: Engine, watcher: Watcher, watches: Watches | None) -> None:
        """`watches` are the engine's. Without them, no Addon objects are published."""
        client, scheduler, me = engine.cache.client, engine.cache.scheduler, engine.settings.me
        self.statuses: dict[str, AddonStatus] = {}
        self._engine = engine
        self._watcher = watcher
        self._addons = Addons(engine)
        self._diagnoses = Diagnoses(engine, self._enter)
        self._history = History(client, me, scheduler)
        self._publisher = Publisher(watches, me.set_name) if watches else None
        self._written: dict[str, AddonStatus] = {}
        self._unwritten: dict[str, float] = {}
        """When each may be written."""
        self._allowance = Allowance(_REFILL)
        self._not_run: dict[str, AddonStatus] = {}
        """As this node's files have them, the addons for which the history knows better."""
        self._latest = self._history.latest
        self._reload_due = self._pass_due = math.inf
        self._has_passed = False
        self._saved_at = 0.0
        self._history.load()

    @property
    def due(self) -> float:
        if not self._has_passed or self._engine.obstacle or not self._engine.ready:
            return math.inf
        publishing = self._publisher.due if self._publisher else math.inf
        return min(
            self._diagnoses.due, self._history.due, self._reload_due, publishing, *self._unwritten.values()
        )

    @property
    def saved(self) -> bool:
        return self._has_passed and self._history.saved and (not self._publisher or self._publisher.saved)

    def problems(self) -> Iterator[Problem]:
        # The inventory is in Secrets too, and its error says it all.
        if isinstance(error := self._history.error, Refused) and not self._engine.inventory.write_error:
            yield Problem("", 0, f"the history cannot be written: {error}", error=False)
        yield from self._publisher.problems() if self._publisher else ()

    def note(self, old: Outcome | None, new: Outcome) -> None:
        if new.state is State.DRIFTED and old and not new.health:
            new = new._replace(health=old.health)
        self._history.count(new, self._engine.rollout.revision, self._addons.version)
        self._diagnoses.note(new)
        self._enter(new)

    def _enter(self, outcome: Outcome) -> None:
        self._addons.note(self._diagnoses.explained(outcome))

    def retry(self) -> None:
        if self._publisher:
            self._publisher.retry()

    def close(self) -> None:
        self._diagnoses.clear()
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
        # Until the first pass ends, the object of an addon that has yet to be judged would look left over.
        if not self._has_passed and self._history.is_loaded and engine.has_tried_everything:
            # A new leader must not take back the pods' reasons that the last one had published.
            self._pass_due = min(self._pass_due, now + _FIRST_LOOK)
            self._diagnoses.hurry()
            self._diagnoses.step(now)
            self._has_passed = self._diagnoses.is_current or now > self._pass_due
        if self._has_passed:
            self._report(now)
        if not engine.in_bulk or now > self._saved_at + _SAVE_EVERY:
            self._saved_at = now
            self._history.step(now)

    def _report(self, now: float) -> None:
        for name, status in self._addons.changes():
            self._not_run.pop(name, None)
            is_behind = name in self._engine.rollout.behind
            if status and (is_behind or status.state is State.PAUSED):
                self._not_run[name] = status
            if is_behind:
                self._reload_due = min(self._reload_due, now + _RELOAD_AFTER)
            self._take(name, status and self._as_it_runs(status))
        if now >= self._reload_due:
            self._reload_due = math.inf
            self._history.load()
        if self._latest is not self._history.latest:
            self._latest = self._history.latest
            for name, status in self._not_run.items():
                self._take(name, self._as_it_runs(status))
        for name in [name for name, due in self._unwritten.items() if due <= now]:
            self._write(name, now)
        self._diagnoses.step(now)
        if self._publisher:
            self._publisher.step(now)

    def _as_it_runs(self, status: AddonStatus) -> AddonStatus:
        """Files that are behind, or paused, are not what the cluster has."""
        entry = self._history.latest.get(status.name)
        if entry and status.name in self._not_run:
            return status._replace(revision=entry["revision"], version=entry["version"], in_force=False)
        return status

    def _take(self, name: str, new: AddonStatus | None) -> None:
        old = self.statuses.pop(name, None)
        if new:
            self.statuses[name] = new
        if _gist(old) == _gist(new):
            return
        self._watcher(old, new)
        written = self._written.get(name)
        if not (new and written and new.revision == written.revision):
            for news in _NEWS:
                self._allowance.forget((name, news))
        self._unwritten[name] = self._allowance.due(self._account(name))

    def _account(self, name: str) -> tuple[str, str]:
        """A long rollout's progress must not use up the write that tells of its end, or of a pod's reason."""
        new, written = self.statuses.get(name), self._written.get(name)
        if not (new and written and new.is_healthy is written.is_healthy):
            return name, _NEWS[0]
        if new.health is not written.health:
            return name, _NEWS[1]
        return name, _NEWS[2] if new.culprit and new.culprit.remedy else _NEWS[3]

    def _write(self, name: str, now: float) -> None:
        status, account = self.statuses.get(name), self._account(name)
        del self._unwritten[name]
        if status and _gist(status) == _gist(self._written.get(name)):
            return
        self._written.pop(name, None)
        if status:
            self._written[name] = status
            self._allowance.spend(account, now)
            self._history.record_health(status)
        if self._publisher:
            self._publisher.show(name, status)


def _gist(status: AddonStatus | None) -> AddonStatus | None:
    return status and status._replace(culprit=None)
