"""Which revision a rollback goes to, and what of that it runs."""

import json
from collections.abc import Callable
from dataclasses import replace

from addonmgr.core.addon.state import AddonState, StoredRevision
from addonmgr.core.addon.value import Addon, declared_digest
from addonmgr.core.model import CRD, MODE_LABEL, NAMESPACE, Manifest, Ref
from addonmgr.core.prune.rules import PROTECTED


def runnable(addon: AddonState) -> list[StoredRevision]:
    """Those that a rollback may name: they have run, and are stored whole."""
    return [each for each in addon.revisions if each.has_run and not each.is_partial]


def earlier(addon: AddonState) -> list[StoredRevision]:
    """Those to which the wanted revision may be rolled back, the latest first."""
    return [e for e in reversed(runnable(addon)) if e.revision != addon.wanted and not e.is_rejected]


def last_good(addon: AddonState) -> StoredRevision | None:
    return next((each for each in earlier(addon) if each.is_good), None)


def to_run(
    name: str,
    old: Addon,
    wanted: Addon | None,
    locate: Callable[[Manifest], Ref],
    applied: Callable[[Ref], str],
) -> Addon:
    """`applied` gives the digest of the manifest that an object has now.

    A CRD that goes back loses its objects' new fields, and a claim cannot shrink. So those stay as they are.
    """
    old = renamed(old, name)
    newer = {locate(each): each for each in wanted.objects} if wanted else {}
    objects = {ref: _with_mode(each, newer.get(ref)) for each in old.objects if (ref := locate(each))}
    for ref in [ref for ref in {**objects, **newer} if ref.group_kind in PROTECTED and applied(ref)]:
        if ref.group_kind == NAMESPACE and ref in objects:
            continue
        if ref in newer and newer[ref].digest == applied(ref):
            objects[ref] = newer[ref]
        elif ref in objects and objects[ref].digest != applied(ref):
            del objects[ref]
    return with_policies(replace(old, objects=tuple(objects.values())), wanted, locate)


def with_policies(value: Addon, wanted: Addon | None, locate: Callable[[Manifest], Ref]) -> Addon:
    """What a rollback runs follows the settings of the wanted revision, also of one that is taken later."""
    newer = {locate(each): each.policy for each in wanted.objects} if wanted else {}
    paused = {chart.release for chart in wanted.charts if chart.policy.paused} if wanted else set()
    objects = (
        replace(e, policy=replace(newer.get(locate(e)) or replace(e.policy, paused=False), depends_on=()))
        for e in value.objects
    )
    charts = (
        e._replace(policy=replace(e.policy, paused=e.release in paused, depends_on=())) for e in value.charts
    )
    return replace(value, objects=tuple(objects), charts=tuple(charts))


def goes_on(addon: AddonState, wanted: Addon | None, new: Addon | None) -> bool:
    """Whether a rollback outlasts a new revision, as that would send what was rolled back from."""
    if not (addon.rollback and wanted and new) or new.revision == addon.rollback.revision:
        return False
    before, after = _sent(wanted), _sent(new)
    # `ignore` changes only the digest, and `restartOnChange` only the content.
    return before.keys() == after.keys() and all(
        each.content == after[key].content
        or declared_digest(each.digest) == declared_digest(after[key].digest)
        for key, each in before.items()
    )


def _sent(addon: Addon) -> dict[tuple[object, ...], Manifest]:
    both = (*((e, None) for e in addon.objects), *((e.manifest, e.events) for e in addon.hooks))
    return {(e.group_kind, e.namespace, e.name, events): e for e, events in both}


def _with_mode(old: Manifest, new: Manifest | None) -> Manifest:
    """The mode says what people may have changed in the cluster since, so it stays."""
    if not new:
        return old
    same = new if old.content == new.content else old
    changed = replace(same, file=old.file, mode=new.mode)
    if old.mode is not new.mode:
        # The digest stays, so that a record still names a manifest of a stored revision.
        body = old.body()
        body["metadata"].setdefault("labels", {})[MODE_LABEL] = new.mode
        changed = replace(changed, content=json.dumps(body).encode())
    return changed


def renamed(addon: Addon, name: str) -> Addon:
    if addon.name == name:
        return addon

    def path(file: str) -> str:
        return name + file.removeprefix(addon.name) if file.startswith(addon.name) else file

    def moved(manifest: Manifest) -> Manifest:
        return replace(manifest, addon=name, file=path(manifest.file))

    return replace(
        addon,
        name=name,
        objects=tuple(map(moved, addon.objects)),
        hooks=tuple(replace(hook, manifest=moved(hook.manifest)) for hook in addon.hooks),
        charts=tuple(chart._replace(file=path(chart.file)) for chart in addon.charts),
    )


def migrated_crd(old: Addon, running: Addon) -> str:
    """One whose objects are stored in another version than under the old revision."""
    now = {each.name: each for each in running.objects if each.group_kind == CRD}
    crds = (each for each in old.objects if each.group_kind == CRD)
    return next((e.name for e in crds if e.name in now and _stored(e) != _stored(now[e.name])), "")


def _stored(crd: Manifest) -> list[str]:
    versions = crd.body().get("spec", {}).get("versions", ())
    return [each.get("name") for each in versions if each.get("storage")]
