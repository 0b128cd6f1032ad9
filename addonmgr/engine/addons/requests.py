"""Enters a command for one addon in the set's state, or says why it cannot be."""

import shlex
from collections.abc import Iterable
from dataclasses import replace

from addonmgr.core.addon import commands, rollback
from addonmgr.core.addon.regenerated import with_new_values
from addonmgr.core.addon.state import AddonState, Command, SetState, StoredRevision, Verb
from addonmgr.core.addon.value import Addon
from addonmgr.core.model import Mode, Ref
from addonmgr.core.object.order import is_foundation
from addonmgr.core.object.outcome import Action, Outcome, State
from addonmgr.core.object.record import Record
from addonmgr.core.text import some
from addonmgr.engine.addons.running import Running
from addonmgr.engine.cluster.presence import Presence
from addonmgr.engine.settings import Request, Settings
from addonmgr.kube.errors import Permanent
from addonmgr.store.store import Store

_BY_THE_LEADER = "done by the leader"


class Declined(Permanent):
    """A command cannot be carried out as it was given."""


def stored_value(store: Store, stored: StoredRevision) -> Addon | None:
    """None until it has been read."""
    if not (value := store.revisions.get(stored.id)) and store.revisions.is_lost(stored.id):
        raise Declined(f"the Secret of revision {stored.revision} is missing or corrupt")
    return value


def old_value(store: Store, among: Iterable[StoredRevision], stored: StoredRevision) -> Addon | None:
    """To go back to, with what `--regenerate` has applied since. None until all that has been read."""
    old, revisions = stored_value(store, stored), store.revisions
    others = {e.id: revisions.get(e.id) for e in among if e.has_run and e.render_keys and stored.render_keys}
    if not old or not all(value or revisions.is_lost(id_) for id_, value in others.items()):
        return None
    return with_new_values(old, filter(None, others.values()))


def to_run(running: Running, store: Store, name: str, old: Addon) -> Addon:
    def applied(ref: Ref) -> str:
        record = store.inventory.get(ref)
        return record.digest if record else ""

    catalog = running.catalog
    value = rollback.to_run(name, old, running.wanted.get(name), catalog.locate, applied)
    own = (
        e for e in value.objects if all(claim.addon == name for claim in catalog.claims(catalog.locate(e)))
    )
    return replace(value, objects=tuple(own))


def rolled_back(
    state: SetState, running: Running, store: Store, value: Addon, command: Command, *, hooks: bool = True
) -> SetState:
    """What a rollback runs is stored as a revision of its own, unless it is the old one as it was."""
    stored = state.addon(value.name).stored(value.revision)
    assert stored
    id_ = stored.id
    if store.revisions.loaded.get(id_) != value:
        id_ = f"{value.revision}-{commands.token(command)}"
        store.revisions.offer(id_, value)
    refs = list(map(running.catalog.locate, value.objects))
    records = (store.inventory.get(ref) for ref in refs if not is_foundation(ref.group_kind))
    exists = bool(state.addon(value.name).target) or any(each and not each.released for each in records)
    # One that is still there may be waiting for other nodes, and a rollback must not end that wait.
    restored = [ref for ref in refs if ref not in running.wanted_catalog and ref not in store.inventory]
    command = command._replace(revision=value.revision, id=id_)
    return commands.rolled_back(state, value, command, restored, hooks=hooks, exists=exists)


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
        if not (old := old_value(store, addon.revisions, _target(name, addon, request.to))):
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


def _target(name: str, addon: AddonState, to: str) -> StoredRevision:
    whole = rollback.runnable(addon)
    known = some(
        [addon.named(each.revision) for each in reversed(whole) if each.revision != addon.wanted], 10
    )
    if not addon.revisions:
        raise Declined(f"{name} was removed, and the cluster no longer has its revisions; put its files back")
    if not to and addon.rollback and (held := addon.stored(addon.target)):
        # Two people may give the command at once, or one may give it again after an interruption.
        return held
    if not to:
        if found := rollback.last_good(addon) or next(iter(rollback.earlier(addon)), None):
            return found
        remedy = f"; choose one with --to: {known}" if known else ""
        raise Declined(f"{name} has no stored revision that ran before this one{remedy}")
    matches = [each for each in whole if each.version == to or each.revision.startswith(to)]
    if others := [each for each in matches if each.revision != addon.wanted]:
        if others[1:]:
            raise Declined(
                f"{to!r} could be {some([addon.named(e.revision) for e in others])}; give a revision"
            )
        return others[0]
    if matches:
        raise Declined(
            f"{to} is what the files of {name} ask for; `addonmgr retry {shlex.quote(name)}` runs it"
        )
    raise Declined(f"{name} has no stored revision {to!r}; it can go back to {known or 'none'}")
