"""Enters a command for one addon in the set's state, or says why it cannot be."""

import shlex
from dataclasses import replace

from addonmgr.core.addon import commands
from addonmgr.core.addon.state import Command, SetState, Verb
from addonmgr.core.addon.value import Addon
from addonmgr.core.model import Mode, Ref
from addonmgr.core.object.outcome import Action, Outcome, State
from addonmgr.core.object.record import Record
from addonmgr.core.text import some
from addonmgr.engine.addons.rollbacks import (
    Declined,
    old_value,
    rollback_target,
    rolled_back,
    stored_value,
    to_run,
)
from addonmgr.engine.addons.running import Running
from addonmgr.engine.cluster.presence import Presence
from addonmgr.engine.settings import Request, Settings
from addonmgr.store.store import Store

_BY_THE_LEADER = "done by the leader"


class RequestEntry:
    def __init__(self, settings: Settings, running: Running, store: Store, presence: Presence) -> None:
        self.error: Declined | None = None
        self.left: list[Ref] = []
        """The EnsureExists objects that a rollback leaves as they are."""
        self._request, self._name = settings.request, settings.only
        self._is_preview = settings.preview
        self._running, self._store, self._presence = running, store, presence
        self._at = 0.0
        self._before: dict[Ref, Record] | None = None
        self._is_done = not settings.request

    @property
    def is_pending(self) -> bool:
        """While Secrets are refused it is only in memory, and another process's write can displace it."""
        if self._is_done:
            return False
        self._is_done = self._is_in(self._store.state.stored) and self._running.is_current
        return not (self._is_done or self._is_in(self._running.state))

    def _is_in(self, state: SetState | None) -> bool:
        command = state and state.addon(self._name).command
        return bool(command and command.at == self._at)

    def entered(self, state: SetState) -> SetState:
        """The same state while a revision has yet to be read."""
        assert self._request
        self._at = self._at or self._store.client.server_time()
        self._before = self._store.inventory.records()
        try:
            return self._entered(state, self._request)
        except Declined as error:
            self.error = error
            return state

    def credited(self, outcome: Outcome) -> Outcome:
        """The leader acts on the command too, and may have been first."""
        if self._before is None or self._is_preview or outcome.action:
            return outcome
        old, new = self._before.get(outcome.ref), self._store.inventory.get(outcome.ref)
        if old and old.uid and not new and outcome.state is State.GONE:
            return outcome._replace(action=Action.PRUNED, message=_BY_THE_LEADER)
        is_written = new and new.mode == Mode.RECONCILE and new.digest != (old and old.digest)
        if is_written and outcome.state is State.SYNCED:
            return outcome._replace(action=Action.UPDATED if old else Action.CREATED, message=_BY_THE_LEADER)
        return outcome

    def _entered(self, state: SetState, request: Request) -> SetState:
        name, addon = self._name, state.addon(self._name)
        if not addon.serial:
            raise Declined(f"the set has no addon {name!r}")
        if addon.pause and addon.pause.has_run_out(self._at):
            state = state.with_addon(name, addon := replace(addon, pause=None))
        if request.planned_on is not None and addon.target not in ("", request.planned_on):
            raise Declined(f"{name} has changed since that list was made, so nothing was removed")
        until = self._at + request.duration if request.duration else 0.0
        command = Command(request.verb, request.by, self._at, request.reason, until)
        if request.verb is Verb.ROLLBACK:
            return self._rolled_back(state, request, command)
        if request.verb is Verb.RESUME and not addon.pause:
            self._is_done = True
            return state
        if request.verb in (Verb.PAUSE, Verb.RESUME):
            return commands.with_pause(state, name, command)
        if addon.pause:
            raise Declined(f"{name} is paused; run `addonmgr resume {shlex.quote(name)}` first")
        wanted = self._running.wanted.get(name)
        if request.verb is Verb.REMOVE:
            return self._removed(state, wanted, command)
        if addon.wanted and not wanted:
            raise Declined(f"the Secret of revision {addon.wanted} is missing or corrupt; sync its files")
        return commands.retried(state, name, wanted, command)

    def _rolled_back(self, state: SetState, request: Request, command: Command) -> SetState:
        running, store, name = self._running, self._store, self._name
        addon = state.addon(name)
        if not (old := old_value(store, addon.revisions, rollback_target(name, addon, request.to))):
            return state
        value = to_run(running, store, name, old)
        before = {running.catalog.locate(each): each.content for each in old.objects}
        self.left = [
            ref
            for each in (running.wanted.get(name) or value).objects
            if each.mode is Mode.ENSURE_EXISTS
            and (ref := running.catalog.locate(each)) in store.inventory
            and before.get(ref, each.content) != each.content
        ]
        return rolled_back(state, running, store, value, command, hooks=request.runs_hooks)

    def _removed(self, state: SetState, wanted: Addon | None, command: Command) -> SetState:
        running, name, addon = self._running, self._name, state.addon(self._name)
        holders = (node for node, copy in sorted(addon.copies.items()) if copy.lacks is not None)
        daemons = (node for node in holders if node in state.nodes and state.nodes[node].has_lease)
        if present := list(filter(self._presence.is_present, daemons)):
            raise Declined(f"the files of {name} are still on node {some(present)}; delete them there first")
        values = [stored_value(self._store, each) for each in addon.revisions[-1:]]
        if not all(values):
            return state
        releases = {chart.release for value in values if value for chart in value.charts}
        for other, chart, _ in running.releases():
            if other.name != name and chart.release in releases:
                raise Declined(
                    f"addon {other.name} runs its release {chart.namespace}/{chart.name} now, "
                    "so its delete hooks would harm that"
                )
        own = running.records_of(name)
        objects = [
            ref for ref in own if all(each.addon == name for each in running.wanted_catalog.claims(ref))
        ]
        return commands.removed(state, name, wanted, command, objects)
