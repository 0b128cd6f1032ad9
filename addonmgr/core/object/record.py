"""What the inventory remembers about one object, and how that changes."""

from typing import NamedTuple

from addonmgr.core.model import CRD, Mode
from addonmgr.core.object.catalog import Desired
from addonmgr.core.object.crd_origin import CrdOrigin
from addonmgr.core.object.live import Live


class Record(NamedTuple):
    """The names of these fields are the stored format."""

    file: str = ""
    plural: str = ""
    """Names the kind's CRD, whose absence alone proves that the object went with it."""
    mode: str = Mode.RECONCILE.value
    admission: bool = False
    uid: str = ""
    """Empty from just before the object is created until it is seen."""
    digest: str = ""
    """Of the manifest that was last synced."""
    fields: str = ""
    """`Live.fields` after the last apply. Empty for an object that is not being reconciled."""
    stamp: str = ""
    """`Live.stamp` when the object last matched its manifest."""
    ignored: tuple[str, ...] = ()
    scales: tuple[str, ...] = ()
    """An autoscaler's target. That one's replicas stay its own until the autoscaler is pruned."""
    saved: bool = False
    """It is being recreated, and the old object has a backup."""
    refused: str = ""
    """The digest of a manifest for which recreating the object failed."""
    released: bool = False
    """Its manifest is gone and it was kept, so another set may take it."""
    addon: str = ""
    warnings: tuple[str, ...] = ()
    """What the server warned of when it took the manifest."""
    sensitive: bool = False
    after_finalizers: bool = False
    """Its manifest went together with that of a custom resource, which has to be gone first."""
    creator: str = ""
    """The addon that created it. Empty for one that was adopted."""
    origin: tuple[str, ...] = ()
    """For a CRD of this set: the `CrdOrigin` of what it holds, if that is known."""
    left: bool = False
    """Its manifest is a copy from crds/, which was not written over it. `warnings` says why."""


def is_applied(record: Record | None, want: Desired) -> bool:
    """Whether this manifest is the one that was last applied."""
    return bool(record and record.digest and record.digest == want.manifest.digest)


def noted(record: Record | None, want: Desired, plural: str) -> Record:
    """A stored revision has the object. This is stored before it is created, so a kill leaves no orphan."""
    record = record or Record()
    manifest = want.manifest
    # Only a successful apply may make an object that exists a candidate for pruning.
    mode = manifest.mode if manifest.mode is Mode.ENSURE_EXISTS or not record.uid else record.mode
    return record._replace(
        file=manifest.file,
        plural=plural,
        mode=str(mode),
        admission=manifest.admission,
        scales=manifest.scales or (),
        released=False,
        addon=manifest.addon,
        sensitive=manifest.sensitive,
        after_finalizers=False,
    )


def synced(record: Record | None, want: Desired, plural: str, live: Live) -> Record:
    manifest, record = want.manifest, noted(record, want, plural)
    reconciled = manifest.mode is Mode.RECONCILE
    if not reconciled and manifest.runs_once and record.digest and record.uid == live.uid:
        # The changed manifest has yet to run.
        return record._replace(fields="")
    origin = record.origin if record.uid == live.uid else ()
    # A revision that an earlier release stored does not say which chart a copy is from.
    if reconciled and manifest.group_kind == CRD and (manifest.chart_version or not manifest.is_from_crds):
        origin = CrdOrigin.of(manifest)
    return record._replace(
        mode=str(manifest.mode),
        uid=live.uid,
        digest=manifest.digest,
        fields=live.fields if reconciled else "",
        stamp=live.stamp if reconciled else "",
        ignored=want.ignored,
        refused="",
        creator=record.creator if record.uid in ("", live.uid) else "",
        warnings=record.warnings if record.digest == manifest.digest and not record.left else (),
        origin=origin,
        left=False,
    )


def left(record: Record, want: Desired, live: Live, origin: CrdOrigin | None, reason: str) -> Record:
    """It counts as applied, so that nothing waits for it. Without an `origin` it is someone else's."""
    return record._replace(
        uid=live.uid,
        digest=want.manifest.digest,
        fields="" if origin is None else record.fields,
        stamp=_judged(want, live),
        creator="" if origin is None else record.creator,
        warnings=(reason,),
        origin=origin if origin and origin.file else (),
        left=True,
    )


def is_left(record: Record | None, want: Desired, live: Live) -> bool:
    """Whether it was left, and nothing that bears on that has changed since."""
    if not (record and record.left and is_applied(record, want)):
        return False
    return (record.uid, record.stamp) == (live.uid, _judged(want, live))


def _judged(want: Desired, live: Live) -> str:
    return " ".join((live.resource_version, want.release, *CrdOrigin.of(want.manifest)))


def at_rest(record: Record | None, want: Desired, plural: str, in_sync: Live | None) -> Record | None:
    """When there is nothing to send, which can also mean that the object is paused or blocked."""
    if in_sync and not is_left(record, want, in_sync):
        return synced(record, want, plural, in_sync)
    return record and (record if want.pause else noted(record, want, plural))


def merged(base: Record | None, mine: Record | None, theirs: Record | None) -> Record | None:
    """Combines a change that we have yet to store with one that another process stored meanwhile."""
    if theirs is None or same(theirs, base):
        return mine
    if mine is None:
        return theirs
    base = base or Record()
    winner = mine if mine.uid and (mine.uid, mine.digest) != (base.uid, base.digest) else theirs
    if mine.uid == theirs.uid:
        winner = winner._replace(creator=mine.creator or theirs.creator)
    # Whose write came last is unknown, so the object is compared with its manifest again.
    return winner if mine.stamp == theirs.stamp else winner._replace(stamp="")


def same(one: Record | None, other: Record | None) -> bool:
    """A new stamp alone is not worth a write: losing it costs one read."""
    return one == other or bool(one and other and one._replace(stamp=other.stamp) == other)
