"""Gathers what this process has to add to the set's history, and sends it."""

import math

from addonmgr.core.addon.history import HistoryUpdate
from addonmgr.core.addon.state import Command, Verb
from addonmgr.core.addon.status import AddonStatus, Wait
from addonmgr.core.health.conditions import Condition
from addonmgr.core.identity import Identity
from addonmgr.core.model import Json
from addonmgr.core.object.outcome import Action, Outcome, State
from addonmgr.core.pacing import backoff
from addonmgr.core.timestamps import timestamp
from addonmgr.engine.report.addons import AddonStatuses
from addonmgr.engine.runtime.background import Background
from addonmgr.engine.runtime.scheduler import Scheduler
from addonmgr.kube.errors import KubeError
from addonmgr.store import history as stored
from addonmgr.store.store import Store

_LONGEST_DELAY = 300.0
_BACKLOG = 20_000


def _verdict(status: AddonStatus) -> tuple[str, str]:
    """The revision of which a status tells, and its health."""
    if status.wanted and status.waits(Wait.HOOK_FAILED):
        return status.wanted.revision, Condition.FAILED
    if status.wanted and not status.revision:
        return status.wanted.revision, status.health or ""
    is_the_last_ones = status.culprit and status.culprit.is_put_off and not status.wanted
    return status.revision, Condition.PROGRESSING if is_the_last_ones else status.health or ""


class History:
    def __init__(self, store: Store, me: Identity, scheduler: Scheduler, addons: AddonStatuses) -> None:
        self.is_loaded = False
        """Or that has failed."""
        self.latest: dict[str, Json] = {}
        """Each addon's last entry, as of the last exchange."""
        self.error: KubeError | None = None
        self._store = store
        self._me = me
        self._scheduler = scheduler
        self._addons = addons
        self._changes: list[HistoryUpdate] = []
        self._open: dict[str, HistoryUpdate] = {}
        """For each addon, the unsent change to which its next action is added."""
        self._early: dict[str, list[Outcome]] = {}
        """What was applied so that a chart could be rendered counts for the revision that has the chart."""
        self._commands: dict[str, Command] = {}
        self._sending: list[HistoryUpdate] = []
        self._token = ""
        self._exchange = Background(scheduler, self._send, self._take)
        self._failures = 0
        self._not_before = 0.0

    @property
    def saved(self) -> bool:
        """True once saved, or once saving has failed."""
        return not self._exchange.pending and bool(
            self.error or not self._changes or self._store.is_migrating
        )

    @property
    def due(self) -> float:
        has_work = self._changes or self._sending or self._exchange.pending
        return (
            self._not_before
            if has_work and not (self._exchange.running or self._store.is_migrating)
            else math.inf
        )

    def load(self) -> None:
        self._exchange.ask()

    def record_action(self, outcome: Outcome) -> None:
        """Only one that a change to the directory called for counts, and no repair or hook."""
        addon = outcome.addon
        is_hook = outcome.action is Action.CREATED and outcome.state is State.GONE
        if not (outcome.action and addon) or outcome.drift or is_hook:
            return
        self._early.setdefault(addon, []).append(outcome)
        if not self._addons.is_interim(addon):
            self._count(addon)

    def _count(self, addon: str) -> None:
        self._add_command(addon)
        change = self._open.get(addon)
        if not change or change.revision != self._addons.revision(addon):
            change = self._open[addon] = self._add_current(addon)
        for outcome in self._early.pop(addon):
            change.count(outcome)

    def record_departures(self) -> None:
        """An addon can go with no action to count: by a rename, or if all its objects are kept."""
        for addon in [addon for addon in self._early if not self._addons.is_interim(addon)]:
            self._count(addon)
        for addon in self._addons.take_departures():
            self._add_current(addon)

    def record_commands(self) -> None:
        """`onFailure` and the end of a pause are in the history even if they write no object."""
        for addon, each in self._store.state.state.addons.items():
            if each.command and self._addons.stored(addon).command == each.command:
                self._add_command(addon)

    def _add_command(self, addon: str) -> None:
        stored = self._addons.stored(addon)
        if (command := stored.command) and self._commands.get(addon) != command:
            self._commands[addon] = command
            revision = stored.running if command.verb is Verb.PAUSE and stored.running else stored.target
            change = self._add(addon, revision, self._addons.version(addon, revision))
            change.command, change.in_force = command, False
            self._open.pop(addon, None)

    def record_health(self, status: AddonStatus) -> None:
        name, (revision, health) = status.name, _verdict(status)
        # With no object to blame, the error is in files that have not been taken.
        if health == Condition.FAILED and not status.culprit and self._addons.stored(name).is_installed:
            return
        entry = self.latest.get(name)
        is_stored = entry and (entry["revision"], entry["health"]) == (revision, health)
        if (
            revision
            and (not is_stored or self._changes or self._sending)
            and not self._addons.is_interim(name)
        ):
            self._add_command(name)
            change = self._add(name, revision, self._addons.version(name, revision))
            is_tried = status.in_force or status.waits(Wait.HOOK_FAILED)
            change.health, change.in_force = health, is_tried and revision == self._addons.revision(name)

    def _add_current(self, addon: str) -> HistoryUpdate:
        self._add_command(addon)
        revision = self._addons.revision(addon)
        return self._add(addon, revision, self._addons.version(addon, revision))

    def _add(self, addon: str, revision: str, version: str) -> HistoryUpdate:
        stored, now = self._addons.stored(addon), timestamp(self._store.client.server_time())
        commit = stored.commit if revision == stored.wanted else ""
        change = HistoryUpdate(addon, revision, now, stored.by or self._me.node, version, commit)
        self._changes.append(change)
        if len(self._changes) > 2 * _BACKLOG:
            del self._changes[:_BACKLOG]
        return change

    def step(self, now: float) -> None:
        if self.due > now or self._store.is_migrating:
            return
        if not self._sending:
            self._sending, self._changes, self._open = self._changes, [], {}
            self._token = f"{self._scheduler.dice.getrandbits(48):x}"
        self._exchange.ask()
        self._exchange.step(now)

    def _send(self) -> dict[str, Json] | KubeError:
        """The error is returned, as `Background` would try again much sooner."""
        try:
            return stored.add(self._store.documents, self._sending, self._token)
        except KubeError as error:
            return error

    def _take(self, answer: dict[str, Json] | KubeError) -> None:
        now = self._scheduler.now()
        if isinstance(answer, KubeError):
            self.error, self._failures = answer, self._failures + 1
            self._not_before = now + 1 + backoff(self._failures, _LONGEST_DELAY, dice=self._scheduler.dice)
        else:
            self.latest, self.error, self._failures, self._sending = answer, None, 0, []
            # Each write sends it whole, so a long one is written less often.
            self._not_before = now + len(answer) / 500
        self.is_loaded = True
