"""What becomes of the stored state when a revision is taken, and what of it is kept."""

from collections.abc import Collection, Mapping, Set
from dataclasses import replace
from typing import TypeVar

from addonmgr.core.addon.releases import release_of
from addonmgr.core.addon.state import AddonState, Release, SetState, StoredRevision, fingerprint
from addonmgr.core.addon.value import Addon
from addonmgr.core.model import SETTINGS_FILE, Ref, within

Value = TypeVar("Value")

RAN = 5
"""How many of the revisions that ran are kept."""
WITH_LEFTOVERS = 3
"""How many more are kept, to repair what they have left in the cluster, and for its passwords."""
VERSIONS = 20
"""How many are remembered of each input file."""
REMOVED_FILES = 500
MARKS = 2000
"""How many earlier revisions and replaced manifests are remembered of each addon."""
FORMER_NAMES = 10


def seen(addon: AddonState, inputs: Mapping[str, str]) -> AddonState:
    """Some node has these files. The versions that are new to the cluster are the latest."""
    order = dict(addon.order)
    for path, version in inputs.items():
        theirs = addon.inputs.get(path, "")
        if version != theirs and version not in (versions := order.get(path) or _so_far(addon, path)):
            order[path] = _latest((*versions, version), theirs)
    return addon if order == addon.order else replace(addon, order=_trimmed(order, addon.inputs))


def _so_far(addon: AddonState, path: str) -> tuple[str, ...]:
    """To lack a settings file is an older version of it. To lack a manifest is to lack its objects."""
    theirs = addon.inputs.get(path, "")
    return (theirs,) if theirs or (addon.wanted and path.endswith(SETTINGS_FILE)) else ()


def with_inputs(addon: AddonState, inputs: Mapping[str, str]) -> AddonState:
    """These are the cluster's files now. One that goes back, or is removed, is later than all others."""
    order = dict(seen(addon, inputs).order)
    for path in {*inputs, *addon.inputs}:
        new, old = inputs.get(path, ""), addon.inputs.get(path, "")
        if new == old:
            continue
        versions = order.pop(path, (old,))
        if new not in versions or (old in versions and versions.index(new) < versions.index(old)):
            versions = (*(each for each in versions if each != new), new)
        if len(versions) > 1:
            order[path] = _latest(versions, new)
    return replace(addon, inputs=inputs, order=_trimmed(order, inputs))


def _latest(versions: tuple[str, ...], current: str) -> tuple[str, ...]:
    recent = versions[-VERSIONS:]
    return recent if current in recent or current not in versions else (current, *recent[1:])


def _trimmed(order: dict[str, tuple[str, ...]], inputs: Mapping[str, str]) -> dict[str, tuple[str, ...]]:
    for path in [path for path in order if path not in inputs][:-REMOVED_FILES]:
        del order[path]
    return order


def with_revision(addon: AddonState, new: Addon, id_: str) -> AddonState:
    """Its place is last. One that is stored already keeps what is known of it."""
    keys = tuple(chart.key for chart in new.charts)
    old = addon.stored(new.revision) or StoredRevision(new.revision, "")
    stored = old._replace(
        id=id_, layout=new.layout, render_keys=keys, is_partial=new.is_partial, version=new.version
    )
    return replace(addon, revisions=(*(each for each in addon.revisions if each is not old), stored))


def taken(
    addon: AddonState,
    revision: str,
    node: str,
    *,
    before: Set[Ref],
    after: Set[Ref],
    leaving: Set[Ref],
    keeps_rollback: bool = False,
) -> AddonState:
    """An empty revision is a removal.

    `before` and `after` are the wanted objects, and `leaving` those that left earlier."""
    serial, added = addon.serial + 1, dict(addon.added)
    if before - after:
        addon = addon.marking(addon.wanted, has_leftovers=True)
    if before != after:
        known = set(map(fingerprint, before | leaving))
        added = dict.fromkeys(map(fingerprint, before - after), 1) | {
            f: n for f, n in added.items() if f in known
        }
        added |= dict.fromkeys(map(fingerprint, after - before), serial) if addon.serial else {}
    if revision != addon.wanted and not keeps_rollback:
        stored = addon.stored(revision)
        is_return = bool(addon.target and stored and stored.has_run)
        addon = replace(afresh(addon), command=None, is_return=is_return)
    addon = replace(addon, serial=serial, wanted=revision, by=node, added=added, gone_at=0.0)
    return _retained(addon if addon.target else replace(addon, running=""))


def afresh(addon: AddonState) -> AddonState:
    """With nothing left of the last try at an upgrade."""
    return replace(addon, rollback=None, awaits_dry_run=False, why_no_rollback="")


def replacing(addon: AddonState, marks: Collection[str]) -> AddonState:
    """Files that give one of these go back from now on."""
    return replace(addon, replaced=tuple(dict.fromkeys((*addon.replaced, *marks)))[-MARKS:])


def started(addon: AddonState) -> AddonState:
    addon = addon.marking(addon.target, has_run=True, later_hook="", is_rejected=False)
    return _retained(replace(addon, running=addon.target))


def with_started(state: SetState, value: Addon) -> SetState:
    """From now on, the delete hooks that count are those of this revision alone."""
    for chart in value.charts:
        if (release := state.releases.get(chart.release)) and release.key == chart.key:
            state = state.with_release(chart.release, release_of(value, chart, release, Release()))
    return state.with_addon(value.name, started(state.addon(value.name)))


def past_hook(addon: AddonState, hook: str) -> AddonState:
    """It has run to its end, and may have changed data that the other revisions need."""
    others = (e if e.revision == addon.target else e._replace(later_hook=hook) for e in addon.revisions)
    return replace(addon, revisions=tuple(others))


def _retained(addon: AddonState) -> AddonState:
    """The last revision stays in any case: it has a removed addon's passwords."""
    ran = [each.revision for each in addon.revisions if each.has_run][-RAN:]
    left = [each.revision for each in addon.revisions if each.has_leftovers][-WITH_LEFTOVERS:]
    last = [each.revision for each in addon.revisions[-1:]]
    kept = {addon.wanted, addon.running, addon.good, *ran, *left, *last}
    return replace(addon, revisions=tuple(each for each in addon.revisions if each.revision in kept))


def without_marks(state: SetState, marks: Collection[str]) -> SetState:
    """What is wanted again is no longer replaced, in whichever addon that happened."""
    for name, addon in state.addons.items():
        if addon.replaced and not addon.replaced_marks.isdisjoint(marks):
            kept = tuple(mark for mark in addon.replaced if mark not in marks)
            state = state.with_addon(name, replace(addon, replaced=kept))
    return state


def in_folder(by_path: Mapping[str, Value], old: str, new: str) -> dict[str, Value]:
    """The files of one addon, with the paths that they have under another name."""
    return {new + path[len(old) :]: each for path, each in by_path.items() if within(f"{path}/", old)}


def renamed(state: SetState, old: str, new: str) -> SetState:
    """Its files keep their order. An addon that had the new name before leaves what it knows of old files."""
    addon, earlier = state.addon(old), state.addon(new)
    order = {path: (version,) for path, version in addon.inputs.items()} | dict(addon.order)
    addon = replace(
        addon,
        former_names=(*(name for name in addon.former_names if name != new), old)[-FORMER_NAMES:],
        replaced=(*earlier.replaced, *addon.replaced)[-MARKS:],
        order={**earlier.order, **in_folder(order, old, new), **addon.order},
    )
    addons = {name: each for name, each in state.addons.items() if name != old}
    return replace(state, addons=addons | {new: addon})
