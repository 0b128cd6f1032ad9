"""What would become of each object, in a cluster that goes from one directory's contents to another's."""

import secrets
from collections import defaultdict
from collections.abc import Iterator

from addonmgr.core.addon.hooks import DELETE, events
from addonmgr.core.addon.value import Addon
from addonmgr.core.identity import Identity
from addonmgr.core.model import Json, Mode, Ref
from addonmgr.core.object import record as records
from addonmgr.core.object.catalog import Desired
from addonmgr.core.object.drift import changed_fields
from addonmgr.core.object.ignored import take_live_values
from addonmgr.core.object.immutable import immutable_fields
from addonmgr.core.object.live import Live, summarise
from addonmgr.core.object.outcome import Action, Outcome, State
from addonmgr.core.object.redact import hide_values
from addonmgr.core.prune.rules import Candidate, Context, Keep, Uninstalled, reason_to_keep
from addonmgr.core.text import some
from addonmgr.engine.apply import recreate
from addonmgr.engine.apply.change import images_between
from addonmgr.engine.offline.contents import Contents, without_key
from addonmgr.source.restart_on_change import with_stamps

_SET = Identity("set", "")
_KEY = secrets.token_bytes(32)
"""In place of the set's, so that no hash in the output confirms a guess."""


def outcomes_of(base: Contents, head: Contents) -> Iterator[Outcome]:
    old = _stamped(base, {})
    new = _stamped(head, old)
    yield from filter(None, (_changed(old.get(key), want) for key, want in new.items()))
    declared = set(map(_key, head.declared))
    broken = {head.addon_at(each.file) for each in without_key(head) if each.error}
    hooks, uninstalled = {each.ref for each in head.hooks}, _uninstalled(base, head)
    context = Context(_SET, paused=head.is_paused, hooks=hooks, uninstalled=uninstalled)

    def is_known(want: Desired) -> bool:
        """What cannot be read may still hold it."""
        file = head.files.get(want.manifest.file)
        return not (file and file.unknown) and broken.isdisjoint(("", want.manifest.addon))

    yield from (_removed(e, head, context) for key, e in old.items() if key not in declared and is_known(e))
    before, after = ({(e.ref, events(e.manifest.body())): e for e in side.hooks} for side in (base, head))
    for key, want in after.items():
        if outcome := _difference(before.get(key), want):
            yield outcome._replace(state=State.GONE, message="changed" if key in before else "new")
    for key, want in before.items():
        if key not in after and want.manifest.addon in head.addons and is_known(want):
            yield _last_seen(want, State.GONE, "gone")


def _key(ref: Ref) -> Ref:
    """A set's default namespace is its kubeconfig's, which is usually this one."""
    return ref._replace(namespace=ref.namespace or "default")


def _stamped(contents: Contents, before: dict[Ref, Desired]) -> dict[Ref, Desired]:
    """With what `restartOnChange` adds."""
    by_addon: defaultdict[str, list[Desired]] = defaultdict(list)
    for want in contents.objects:
        by_addon[want.manifest.addon].append(want)
    stamped: dict[Ref, Desired] = {}
    for name, wants in by_addon.items():
        wanted = Addon(
            name, "", objects=tuple(old.manifest for e in wants if (old := before.get(_key(e.ref))))
        )
        manifests = with_stamps([each.manifest for each in wants], _KEY, wanted)
        stamped |= {_key(e.ref): e._replace(manifest=m) for e, m in zip(wants, manifests, strict=True)}
    return stamped


def _difference(old: Desired | None, new: Desired) -> Outcome | None:
    """What is ignored is set only when the object is created."""
    if old and (old.manifest.content, old.manifest.marks) == (new.manifest.content, new.manifest.marks):
        return None
    before, after = old and old._replace(ref=new.ref).in_namespace(), new.in_namespace()
    if before:
        take_live_values(after, before, new.ignored)
    fields = changed_fields(before, after) if before else ()
    if before and not fields:
        return None
    sensitive = new.manifest.sensitive or bool(old and old.manifest.sensitive)
    shown = hide_values(before, after, sensitive=sensitive)
    images = () if sensitive or new.manifest.defines else images_between(before, after)
    state = State.DRIFTED if old else State.MISSING
    return new.outcome(state)._replace(before=shown[0], after=shown[1], fields=fields, images=images)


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
    before, after = old.in_namespace(), new.in_namespace()
    take_live_values(after, before, new.ignored)
    if not (fixed := immutable_fields(before, after)):
        return outcome._replace(action=Action.UPDATED, message="its manifest has changed")
    message = f"{some(fixed)} cannot be changed once it exists"
    if not (why_not := recreate.forbidden(new, _as_live(before))):
        return outcome._replace(action=Action.RECREATED, message=message)
    if old.manifest.runs_once:
        warning = f"{message}, so the upgrade is refused unless it has deleted itself; {why_not}"
        return outcome._replace(action=Action.CREATED, message="it runs again", warnings=(warning,))
    return outcome._replace(state=State.FAILED, message=f"{message}; {why_not}")


def _as_live(body: Json) -> Live:
    marks = {key: body["metadata"].get(key) for key in ("labels", "annotations")}
    return summarise({"metadata": marks})._replace(uid="uid", set_name=_SET.set_name, managed=True)


def _last_seen(want: Desired, state: State, message: str) -> Outcome:
    before, _ = hide_values(want.in_namespace(), None, sensitive=want.manifest.sensitive)
    return want.outcome(state, message)._replace(before=before)


def _removed(want: Desired, head: Contents, context: Context) -> Outcome:
    """By the rules of a real prune, as far as the manifest tells."""
    manifest, live = want.manifest, _as_live(want.in_namespace())
    keep = reason_to_keep(
        Candidate(want.ref, records.synced(None, want, "", live), live, context, addon=manifest.addon)
    )
    if (file := head.files.get(manifest.file)) and file.doubt:
        keep = Keep(f"{manifest.file} {file.doubt.message}")
    if keep:
        return _last_seen(want, keep.state, keep.reason)
    return _last_seen(want, State.DRIFTED, "its manifest is gone")._replace(action=Action.PRUNED)


def _uninstalled(base: Contents, head: Contents) -> dict[str, list[Uninstalled]]:
    found: defaultdict[str, list[Uninstalled]] = defaultdict(list)
    for release in base.charts.keys() - head.charts.keys():
        file = base.files[base.charts[release].chart.origin.file]
        pre, post = (
            tuple(f"{e.manifest.kind} {e.manifest.name}" for e in file.hooks if event in e.events)
            for event in DELETE
        )
        found[file.addon].append(Uninstalled(release, file.addon not in head.addons, pre, post))
    return found
