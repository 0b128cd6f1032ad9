"""What a cluster that runs one directory's contents would do with another's."""

import secrets
from collections import defaultdict
from collections.abc import Iterator

from addonmgr.core.addon import hooks as helm_hooks
from addonmgr.core.addon.changes import AddonChanges
from addonmgr.core.addon.releases import DELETE, INSTALL, UPGRADE
from addonmgr.core.addon.value import Addon
from addonmgr.core.addon.version import version_of
from addonmgr.core.identity import Identity
from addonmgr.core.model import Json, Manifest, Mode, Ref
from addonmgr.core.object import record as records
from addonmgr.core.object.catalog import Desired
from addonmgr.core.object.drift import changed_fields, take_live_values
from addonmgr.core.object.immutable import immutable_fields
from addonmgr.core.object.live import Live, summarise
from addonmgr.core.object.outcome import Action, Outcome, State
from addonmgr.core.object.redact import hide_values
from addonmgr.core.prune.rules import Candidate, Context, Uninstalled, reason_to_keep
from addonmgr.core.text import some
from addonmgr.engine.apply import recreate
from addonmgr.engine.apply.change import images_between
from addonmgr.engine.apply.job import outcome_of
from addonmgr.engine.offline.contents import Contents
from addonmgr.source.restarts import with_stamps

_SET = Identity("set", "")
_KEY = secrets.token_bytes(32)
"""In place of the set's, so that no hash in the output confirms a guess."""


def compare(base: Contents, head: Contents) -> list[AddonChanges]:
    """Of the addons that change."""
    old = _stamped(base, {})
    new = _stamped(head, old)
    outcomes = [_changed(old.get(ref), want) for ref, want in new.items()]
    # What could not be read may hold anything, so the cluster would prune nothing either.
    if not any(file.unknown and not file.locked for file in head.files.values()):
        unsure = {f.addon for f in head.files.values() if f.locked}
        unsure |= {head.addon_at(each.file) for each in head.problems if each.error}
        context = Context(_SET, hooks={e.ref for e in head.hooks}, uninstalled=_uninstalled(base, head))
        gone = (want for ref, want in old.items() if ref not in new and want.manifest.addon not in unsure)
        outcomes += (_removed(want, head, context) for want in gone)
    earlier = {(e.ref, helm_hooks.events(e.manifest.body())): e for e in base.hooks}
    outcomes += (_hook(earlier.get((e.ref, helm_hooks.events(e.manifest.body()))), e) for e in head.hooks)

    by_addon: defaultdict[str, list[Outcome]] = defaultdict(list)
    for outcome in sorted(filter(None, outcomes), key=lambda each: each.ref):
        by_addon[outcome.addon].append(outcome)
    due, sealed, renewed = _due_hooks(base, head), _changed_sealed(base, head), _renewed(base, head)
    return [
        AddonChanges(
            name,
            (_version(name, base), _version(name, head)),
            by_addon[name],
            due[name],
            sealed[name],
            renewed[name],
        )
        for name in sorted({*by_addon, *due, *sealed, *renewed})
    ]


def _version(addon: str, contents: Contents) -> str:
    return version_of(addon, (file for file in contents.files.values() if file.addon == addon))


def _stamped(contents: Contents, before: dict[Ref, Desired]) -> dict[Ref, Desired]:
    """With what `restartOnChange` adds."""
    by_addon: defaultdict[str, list[Desired]] = defaultdict(list)
    for want in contents.objects:
        by_addon[want.manifest.addon].append(want)
    stamped: dict[Ref, Desired] = {}
    for name, wants in by_addon.items():
        wanted = Addon(name, "", objects=tuple(before[e.ref].manifest for e in wants if e.ref in before))
        manifests = with_stamps([each.manifest for each in wants], _KEY, wanted)
        stamped |= {e.ref: e._replace(manifest=m) for e, m in zip(wants, manifests, strict=True)}
    return stamped


def _body(want: Desired) -> Json:
    body = want.manifest.marked_body()
    body["metadata"] |= {"namespace": want.ref.namespace} if want.ref.namespace else {}
    return body


def _difference(old: Desired | None, new: Desired) -> Outcome | None:
    """What is ignored is set only when the object is created."""
    if old and (old.manifest.content, old.manifest.marks) == (new.manifest.content, new.manifest.marks):
        return None
    before, after = old and _body(old), _body(new)
    if before:
        take_live_values(after, before, new.ignored)
    fields = changed_fields(before, after) if before else ()
    if before and not fields:
        return None
    sensitive = new.manifest.sensitive or bool(old and old.manifest.sensitive)
    shown = hide_values(before, after, sensitive=sensitive)
    images = () if sensitive or new.manifest.defines else images_between(before, after)
    state = State.DRIFTED if old else State.MISSING
    return outcome_of(new, state)._replace(before=shown[0], after=shown[1], fields=fields, images=images)


def _changed(old: Desired | None, new: Desired) -> Outcome | None:
    if not (outcome := _difference(old, new)):
        return None
    if new.manifest.policy.paused:
        return outcome._replace(state=State.PAUSED)
    if not old:
        return outcome._replace(action=Action.CREATED, message="the base does not have it")
    if new.manifest.mode is Mode.ENSURE_EXISTS:
        message = "it is EnsureExists, so only a cluster that lacks it gets this"
        return outcome._replace(state=State.KEPT, message=message)
    if not (fixed := immutable_fields(_body(old), outcome.fields)):
        return outcome._replace(action=Action.UPDATED, message="its manifest has changed")
    if why_not := recreate.forbidden(new, summarise(_body(old))):
        warning = f"while it exists, {some(fixed)} cannot be changed, so the upgrade is refused; {why_not}"
        return outcome._replace(
            action=Action.UPDATED, message="its manifest has changed", warnings=(warning,)
        )
    return outcome._replace(action=Action.RECREATED, message=f"{some(fixed)} cannot be changed")


def _hook(old: Desired | None, new: Desired) -> Outcome | None:
    outcome = _difference(old, new)
    return outcome and outcome._replace(state=State.GONE, message="it is a hook")


def _removed(want: Desired, head: Contents, context: Context) -> Outcome:
    """By the rules of a real prune, as far as the manifest tells."""
    manifest, body = want.manifest, _body(want)
    live: Live = summarise(body)._replace(uid="uid", set_name=_SET.set_name, managed=True)
    record = records.synced(None, want, "", live)
    keep = reason_to_keep(Candidate(want.ref, record, live, context, addon=manifest.addon))
    reason = keep and keep.reason
    if (file := head.files.get(manifest.file)) and file.doubt:
        reason = f"{manifest.file} {file.doubt.message}"
    before, _ = hide_values(body, None, sensitive=manifest.sensitive)
    outcome = outcome_of(want, State.KEPT if reason else State.DRIFTED, reason or "its manifest is gone")
    return outcome._replace(action=None if reason else Action.PRUNED, before=before)


def _uninstalled(base: Contents, head: Contents) -> dict[str, list[Uninstalled]]:
    found: defaultdict[str, list[Uninstalled]] = defaultdict(list)
    for release in base.charts.keys() - head.charts.keys():
        file = base.files[base.charts[release].chart.origin.file]
        pre, post = (tuple(_name(e.manifest) for e in file.hooks if event in e.events) for event in DELETE)
        found[file.addon].append(Uninstalled(release, file.addon not in head.addons, pre, post))
    return found


def _name(hook: Manifest) -> str:
    return f"{hook.kind} {hook.name}"


def _new_renderings(base: Contents, head: Contents) -> Iterator[tuple[str, bool]]:
    """Each release that is installed or upgraded, and whether that is an upgrade."""
    for release, made in head.charts.items():
        old, scope = base.charts.get(release), made.chart.origin.scope
        is_upgraded = old and old.chart.inputs != made.chart.inputs and scope.mode is not Mode.ENSURE_EXISTS
        if (is_upgraded or not old) and not scope.paused:
            yield release, bool(old)


def _due_hooks(base: Contents, head: Contents) -> defaultdict[str, list[str]]:
    due: defaultdict[str, list[str]] = defaultdict(list)
    objects = {want.ref for want in head.objects}
    also_objects = {id(want.manifest) for want in head.hooks if want.ref in objects}
    for release, is_upgrade in _new_renderings(base, head):
        file = head.files[head.charts[release].chart.origin.file]
        for event in UPGRADE if is_upgrade else INSTALL:
            for hook in (e for e in file.hooks if event in e.events and id(e.manifest) not in also_objects):
                due[file.addon].append(f"{_name(hook.manifest)} ({event})")
    return due


def _renewed(base: Contents, head: Contents) -> defaultdict[str, list[str]]:
    """The workloads with a generated value in their pods' template, such as `rollme` or a checksum."""
    found: defaultdict[str, list[str]] = defaultdict(list)
    for release, is_upgrade in _new_renderings(base, head):
        made = head.charts[release]
        places = (e for e in made.generated if is_upgrade and e.path[:3] == ("spec", "template", "metadata"))
        for owner in sorted({each.owner.replace("/", " ", 1) for each in places}):
            found[made.chart.origin.addon].append(owner)
    return found


def _changed_sealed(base: Contents, head: Contents) -> defaultdict[str, list[str]]:
    old, new = (
        {f: data for each in side.sealed.values() for f, data in each.items()} for side in (base, head)
    )
    found: defaultdict[str, list[str]] = defaultdict(list)
    for file in sorted(file for file in {*old, *new} if old.get(file) != new.get(file)):
        what = "is new" if file not in old else "has changed" if file in new else "is gone"
        found[(head if file in new else base).addon_at(file)].append(f"{file} {what}")
    return found
