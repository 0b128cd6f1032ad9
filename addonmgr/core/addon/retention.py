"""What the stored state lets go of, so that it stays bounded."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace

from addonmgr.core.addon.releases import given_up
from addonmgr.core.addon.state import NO_ADDON, AddonState, NodeState, Release, SetState, Verb, fingerprint
from addonmgr.core.model import Ref
from addonmgr.core.object.record import Record

KEEP_FOR = 7 * 24 * 3600
"""A removed addon's last revision, after its last object has gone."""
REMOVED_ADDONS = 1000
NODES = 32
"""Names that change at each start would otherwise fill the state."""


def tidied(state: SetState, left: Mapping[Ref, Record], now: float, restored: Iterable[Ref] = ()) -> SetState:
    """`left` are the recorded objects that no addon runs, and `restored` those that only a rollback does.

    `now` is by the API server's clock.
    """
    occupied = {state.name_now(record.addon) for record in left.values()}
    leaving = {state.name_now(record.addon) for record in left.values() if not record.released}
    addons = {name: each if name in occupied else _vacated(each, now) for name, each in state.addons.items()}
    gone = [name for name, e in addons.items() if _is_forgettable(e)]
    for name in sorted(gone, key=lambda name: addons[name].gone_at)[:-REMOVED_ADDONS]:
        del addons[name]
    leaving |= {name for name, addon in addons.items() if addon.revisions and _is_being_removed(addon)}
    in_use = {key for addon in addons.values() for key in _keys_in_use(addon)}
    releases = {
        name: release
        for name, release in state.releases.items()
        if release.key in in_use or state.name_now(release.addon) in leaving
    }
    for name, release in state.releases.items():
        # If its files come back, the next hook must not start beside this one.
        if name not in releases and given_up(release) and addons.get(release.addon, NO_ADDON).revisions:
            releases[name] = Release(release.addon, earlier=given_up(release))
    dropped = state.dropped.intersection([*left, *restored])
    tidy = replace(state, addons=addons, releases=releases, dropped=dropped)
    return state if tidy == state else tidy


def _vacated(addon: AddonState, now: float) -> AddonState:
    """Nothing that it has dropped is left in the cluster."""
    if not addon.target:
        return _expiring(addon, now)
    if not any(each.has_leftovers for each in addon.revisions):
        return addon
    return replace(addon, revisions=tuple(each._replace(has_leftovers=False) for each in addon.revisions))


def _is_being_removed(addon: AddonState) -> bool:
    return bool(addon.command and addon.command.verb is Verb.REMOVE)


def _is_forgettable(addon: AddonState) -> bool:
    return bool(addon.gone_at or not addon.serial) and not any(copy.files for copy in addon.copies.values())


def _keys_in_use(addon: AddonState) -> Iterator[str]:
    """A partial revision may lack a chart only for now."""
    target = addon.stored(addon.target)
    for each in addon.revisions:
        if each is target or (each.is_partial if not target else target.is_partial):
            yield from each.render_keys


def _expiring(addon: AddonState, now: float) -> AddonState:
    if not addon.gone_at:
        return replace(addon, gone_at=now) if addon.serial else addon
    return replace(addon, revisions=()) if now > addon.gone_at + KEEP_FOR else addon


def with_dropped(state: SetState, name: str, refs: Collection[Ref]) -> SetState:
    addon, gone = state.addon(name), set(map(fingerprint, refs))
    added = {each: serial for each, serial in addon.added.items() if each not in gone}
    return replace(state.with_addon(name, replace(addon, added=added)), dropped=state.dropped.union(refs))


def with_node(state: SetState, name: str, node: NodeState) -> SetState:
    """Past the limit, the node that came first goes, unless it runs a daemon."""
    nodes = {**state.nodes, name: node}
    by_age = sorted(nodes, key=lambda each: each == name or nodes[each].max_prune is not None)
    for old in by_age[:-NODES]:
        del nodes[old]
    addons = {
        each: replace(addon, copies={n: copy for n, copy in addon.copies.items() if n in nodes})
        if addon.copies.keys() - nodes.keys()
        else addon
        for each, addon in state.addons.items()
    }
    return replace(state, nodes=nodes, addons=addons)


def without_copies(state: SetState, node: str) -> SetState:
    for name, addon in state.addons.items():
        if node in addon.copies:
            state = state.with_addon(
                name, replace(addon, copies={n: e for n, e in addon.copies.items() if n != node})
            )
    return state
