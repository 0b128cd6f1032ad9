"""Picks and reads the revision that a rollback runs, and enters it in the set's state."""

import shlex
from collections.abc import Iterable
from dataclasses import replace

from addonmgr.core.addon import commands, rollback
from addonmgr.core.addon.regenerated import with_new_values
from addonmgr.core.addon.state import AddonState, Command, SetState, StoredRevision
from addonmgr.core.addon.value import Addon
from addonmgr.core.model import Ref
from addonmgr.core.object.order import is_foundation
from addonmgr.core.text import some
from addonmgr.engine.addons.running import Running
from addonmgr.kube.errors import Permanent
from addonmgr.store.store import Store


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


def rollback_target(name: str, addon: AddonState, to: str) -> StoredRevision:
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
